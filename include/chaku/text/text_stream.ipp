#pragma once

#include <algorithm>
#include <utility>

#include "chaku/text/text_stream.hpp"
#include "chaku/text/tokenizers/vocabulary.hpp"
#include "chaku/text/unicode.hpp"

namespace chaku {

CHAKU_INLINE TextStream::TextStream(std::shared_ptr<const detail::Vocabulary> vocabulary, DecodeOptions options,
                                    std::span<const Token> before)
    : vocabulary_(std::move(vocabulary)), options_(std::move(options)) {
  for (const std::string& stop : options_.stop) {
    detail::require(!stop.empty(), "a stop string is empty");
    detail::require_utf8(stop, "a stop string");
  }
  const auto& entries = vocabulary_->entries;
  strip_space_ = vocabulary_->strip_first_space && std::ranges::all_of(before, [&](Token token) {
                   return token >= 0 && token < std::ssize(entries) && entries[token].control && !options_.special;
                 });
}

CHAKU_INLINE std::string TextStream::push(Token token) {
  const detail::Vocabulary::Entry& entry = vocabulary_->at(token);
  if (stopped_) return {};
  if (entry.control && !options_.special) {
    if (std::ranges::find(options_.stop, entry.bytes) == options_.stop.end()) return {};
    std::string rest = finish();
    stopped_ = true;
    return rest;
  }
  std::string_view bytes = entry.bytes;
  if (!bytes.empty() && std::exchange(strip_space_, false) && bytes.front() == ' ') bytes.remove_prefix(1);
  bytes_ += bytes;
  return release(false);
}

CHAKU_INLINE std::string TextStream::release(bool last) {
  detail::take_characters(bytes_, text_, last);
  // The match that ends first wins, so that the result does not depend on how the text is cut into tokens.
  std::pair match(std::string::npos, text_.size());  // its end and its beginning
  for (const std::string& stop : options_.stop) {
    if (const auto at = text_.find(stop); at != std::string::npos) match = std::min(match, {at + stop.size(), at});
  }
  stopped_ = match.first != std::string::npos;
  std::string settled = text_.substr(0, stopped_ || last ? match.second : possible_stop());
  text_.erase(0, settled.size());
  return settled;
}

CHAKU_INLINE std::size_t TextStream::possible_stop() const {
  std::size_t at = 0;
  const auto begins_here = [&](const std::string& stop) {
    return stop.starts_with(std::string_view(text_).substr(at));
  };
  while (at < text_.size() && std::ranges::none_of(options_.stop, begins_here)) ++at;
  return at;
}

}  // namespace chaku
