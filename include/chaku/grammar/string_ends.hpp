#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "chaku/grammar/json_matcher.hpp"
#include "chaku/grammar/pair_format.hpp"

// Where nothing is escaped, a string may hold its own delimiter, and what follows that tells whether it has ended.
// These watch a string's bytes, and refuse the one after which a reader would take it to have ended.
namespace chaku::detail::schema {

/// ASCII's white space, which a reader skips between a delimiter and what follows it.
inline bool is_skipped(char byte) { return is_blank(byte) || byte == '\v' || byte == '\f'; }

/// For raw text.
template <class = void>
class TagWatch {
 public:
  bool read(char byte, const PairFormat& format) {
    if (follower_.is_live() && !read_follower(byte, format)) return false;
    const std::string_view tag = format.tag();
    matched_ = byte == tag[matched_] ? matched_ + 1 : byte == tag.front() ? 1 : 0;
    if (matched_ <= 1) opens_line_ = matched_ == 1 && is_after_line_end_;
    is_after_line_end_ = byte == '\n' && format.closing().front() == '\n';
    if (matched_ < tag.size()) return true;
    matched_ = 0;
    follower_ = format.after_tag.all();
    is_closing_ = std::exchange(opens_line_, false);
    return format.has_tags();
  }

  /// Whether the last byte was the white space that belongs to a tag.
  bool is_after_line_end() const { return is_after_line_end_; }
  bool is_after_tag() const { return follower_.is_live(); }
  bool is_after_closing_tag() const { return is_closing_; }
  bool operator==(const TagWatch&) const = default;

 private:
  /// A tag with its own line end is hardly ever text if another tag follows. So there the string ends at once, and the
  /// mask can steer the model to a key that is still missing.
  bool read_follower(char byte, const PairFormat& format) {
    const bool may_be_space = static_cast<unsigned char>(byte) >= 0x80 && byte != '\xFF';
    if (follower_.size == 0 && (is_skipped(byte) || may_be_space)) return true;
    follower_ = format.after_tag.after(follower_, byte);
    if (follower_.is_live()) return !is_closing_ && format.after_tag.whole(follower_) == nullptr;
    follower_ = {};
    is_closing_ = false;
    return true;
  }

  Words::Prefix follower_{};
  std::size_t matched_ = 0;  // bytes of the tag
  bool is_after_line_end_ = false;
  bool opens_line_ = false;  // the tag that is being matched
  bool is_closing_ = false;  // the last whole tag did
};

/// For an argument's string in Python's syntax, in which templates leave quotes as they are. A quote ends it before
/// `, key=`, `),` or `)]`.
class QuoteWatch {
 public:
  /// The bytes that matter after a quote.
  static constexpr std::string_view stops = ",)=]";

  bool read(char byte) {
    const bool has_key = state_ == key;
    if (state_ == idle || (is_skipped(byte) && !has_key)) return true;
    if (state_ == bracket) {
      state_ = idle;
      return byte != ',' && byte != ']';
    }
    if (has_key && byte == '=') return false;
    if (byte == ')' && !has_key) {
      state_ = bracket;
    } else if (state_ == quote) {
      state_ = byte == ',' ? comma : idle;
    } else {
      state_ = std::string_view("\"'()[]{},\n").find(byte) == std::string_view::npos ? key : idle;
    }
    return true;
  }

  void see_quote() { state_ = quote; }
  bool is_idle() const { return state_ == idle; }
  /// Whether the quote has had a comma or a bracket after it, and nothing else.
  bool is_at_punctuation() const { return state_ == comma || state_ == bracket; }
  bool operator==(const QuoteWatch&) const = default;

 private:
  enum State : std::uint8_t { idle, quote, comma, key, bracket };

  State state_ = idle;
};

}  // namespace chaku::detail::schema
