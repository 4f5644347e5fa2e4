#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/base/types.hpp"

namespace chaku {

namespace detail {

struct Vocabulary;

/// Ends a growing text before its first stop string.
class StopFilter {
 public:
  CHAKU_INLINE explicit StopFilter(std::vector<std::string> stop);

  /// What is settled once `text` is added. Unless it is the `last`, what may begin a stop string is held back.
  CHAKU_INLINE std::string push(std::string_view text, bool last);

  const std::vector<std::string>& strings() const { return stop_; }
  bool stopped() const { return !match_.empty(); }
  /// The stop string that has come; empty if none has.
  const std::string& match() const { return match_; }
  /// The bytes that have been pushed and not returned. After a stop, they begin with the stop string.
  std::size_t held() const { return held_.size(); }

 private:
  /// Where the longest end of the text that begins a stop string lies.
  CHAKU_INLINE std::size_t possible_stop() const;

  std::vector<std::string> stop_;
  std::string held_;
  std::string match_;
};

}  // namespace detail

/// How tokens become text.
struct DecodeOptions {
  bool special = false;             ///< write control tokens, which are otherwise left out
  std::vector<std::string> stop{};  ///< the text ends before the first of these that is complete
};

/// Turns tokens into text as they arrive; `Tokenizer::stream` makes one. Each part is whole UTF-8 characters, with
/// U+FFFD for bytes that make none, and the parts add up to what `Tokenizer::decode` gives.
class TextStream {
 public:
  /// The text that `token` settles. Half a character, and what may begin a stop string, are held back.
  CHAKU_INLINE std::string push(Token token);

  /// The text that is still held back, once there are no more tokens.
  std::string finish() { return stopped() ? std::string() : release(true); }

  /// Whether a stop string has come. No more text follows then.
  bool stopped() const { return !stop_string().empty(); }
  /// That string, or else an empty one.
  const std::string& stop_string() const { return filter_.stopped() ? filter_.match() : stop_token_; }

 private:
  friend class Tokenizer;

  CHAKU_INLINE TextStream(std::shared_ptr<const detail::Vocabulary> vocabulary, DecodeOptions options,
                          std::span<const Token> before);

  CHAKU_INLINE std::string release(bool last);

  std::shared_ptr<const detail::Vocabulary> vocabulary_;
  bool special_;
  detail::StopFilter filter_;
  std::string bytes_;  // of a partial character
  bool strip_space_ = false;
  std::string stop_token_;  // the text of a control token that has come, and is a stop string
};

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/tokenizer/text_stream.ipp"
#endif
