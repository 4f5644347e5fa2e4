#pragma once

#include <algorithm>
#include <utility>

#include "chaku/base/loops.hpp"
#include "chaku/base/unicode.hpp"
#include "chaku/tokenizer/text_stream.hpp"
#include "chaku/tokenizer/vocabulary.hpp"

namespace chaku {

CHAKU_INLINE detail::StopFilter::StopFilter(std::vector<std::string> stop) : stop_(std::move(stop)) {
  for (const std::string& one : stop_) {
    require(!one.empty(), "a stop string is empty");
    require_utf8(one, "a stop string");
  }
}

CHAKU_INLINE std::string detail::StopFilter::push(std::string_view text, bool last) {
  held_ += text;
  if (stopped()) return {};
  // The match that ends first wins, so that the result does not depend on how the text is cut into tokens.
  std::pair match(std::string::npos, held_.size());  // its end and its beginning
  for (const std::string& stop : stop_) {
    if (const auto at = held_.find(stop); at != std::string::npos) match = std::min(match, {at + stop.size(), at});
  }
  if (match.first != std::string::npos) match_ = held_.substr(match.second, match.first - match.second);
  std::string settled = held_.substr(0, stopped() || last ? match.second : possible_stop());
  held_.erase(0, settled.size());
  return settled;
}

CHAKU_INLINE std::size_t detail::StopFilter::possible_stop() const {
  std::size_t at = 0;
  for (; at < held_.size(); ++at) {
    for (const std::string& stop : stop_) {
      if (stop.starts_with(std::string_view(held_).substr(at))) return at;
    }
  }
  return at;
}

CHAKU_INLINE TextStream::TextStream(std::shared_ptr<const detail::Vocabulary> vocabulary, DecodeOptions options,
                                    std::span<const Token> before)
    : vocabulary_(std::move(vocabulary)), special_(options.special), filter_(std::move(options.stop)) {
  const auto& entries = vocabulary_->entries;
  strip_space_ = vocabulary_->strip_first_space;
  for (std::size_t i = 0; strip_space_ && i < before.size(); ++i)
    strip_space_ = before[i] >= 0 && before[i] < std::ssize(entries) && entries[before[i]].control && !special_;
}

CHAKU_INLINE std::string TextStream::push(Token token) {
  const detail::Vocabulary::Entry& entry = vocabulary_->at(token);
  if (stopped()) return {};
  if (entry.control && !special_) {
    if (!detail::includes(filter_.strings(), entry.bytes)) return {};
    std::string rest = finish();
    stop_token_ = entry.bytes;
    return rest;
  }
  std::string_view bytes = entry.bytes;
  if (!bytes.empty() && std::exchange(strip_space_, false) && bytes.front() == ' ') bytes.remove_prefix(1);
  bytes_ += bytes;
  return release(false);
}

CHAKU_INLINE std::string TextStream::release(bool last) {
  std::string text;
  detail::take_characters(bytes_, text, last);
  return filter_.push(text, last);
}

}  // namespace chaku
