#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/base/types.hpp"
#include "chaku/text/unicode.hpp"
#include "chaku/text/vocabulary.hpp"

namespace chaku {

/// How tokens become text.
struct DecodeOptions {
  bool special = false;             ///< spell out control tokens, which are otherwise left out
  std::vector<std::string> stop{};  ///< the text ends before the first of these that is complete
};

/// Turns tokens into text as they arrive; `Tokenizer::stream` makes one. Each part is whole UTF-8 characters, with
/// U+FFFD for bytes that make none, and the parts add up to what `Tokenizer::decode` gives.
class TextStream {
 public:
  /// The text that `token` settles. Half a character, and what may begin a stop string, are held back.
  std::string push(Token token) {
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

  /// The text that is still held back, once there are no more tokens.
  std::string finish() { return stopped_ ? std::string() : release(true); }

  /// Whether a stop string has come. No more text follows then.
  bool stopped() const { return stopped_; }

 private:
  friend class Tokenizer;

  TextStream(std::shared_ptr<const detail::Vocabulary> vocabulary, DecodeOptions options, std::span<const Token> before)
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

  std::string release(bool last) {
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

  /// Where the longest end of the text that begins a stop string lies.
  std::size_t possible_stop() const {
    std::size_t at = 0;
    const auto begins_here = [&](const std::string& stop) {
      return stop.starts_with(std::string_view(text_).substr(at));
    };
    while (at < text_.size() && std::ranges::none_of(options_.stop, begins_here)) ++at;
    return at;
  }

  std::shared_ptr<const detail::Vocabulary> vocabulary_;
  DecodeOptions options_;
  std::string bytes_;  // of a partial character
  std::string text_;   // held back
  bool strip_space_ = false;
  bool stopped_ = false;
};

}  // namespace chaku
