#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/grammar/json_matcher.hpp"
#include "chaku/grammar/pair_format.hpp"
#include "chaku/grammar/string_ends.hpp"

namespace chaku::detail::schema {

/// Reads an object in a `PairFormat` a byte at a time, and refuses the first byte after which it cannot be finished. It
/// translates the bytes to JSON, which a `JsonMatcher` checks. Where they can mean several things, as 7 may be a string
/// and `<` may begin a tag, it follows each *reading*. A reading gives its matcher the meaning of a phrase before the
/// phrase is written, so one that leads nowhere is never begun.
template <class = void>
class PairMatcher {
 public:
  PairMatcher() = default;

  /// One of `ends` follows the last pair. All the arguments must outlive it.
  PairMatcher(const Grammar<>& grammar, NodeId object, const PairFormat& format, const Words& ends)
      : format_(&format), ends_(&ends) {
    Reading first{{grammar, object}};
    first.json.read('{');
    if (format.has_tags()) {
      offer_tags(first, "\"", readings_);
    } else {
      offer_key(first, "\"", "", readings_);
      readings_.push_back(std::move(first));
    }
  }

  /// Once this has returned false, the matcher is of no more use.
  bool read(char byte) {
    Readings born;
    std::size_t kept = 0;
    bool has_ended_value = false;
    for (Reading& one : readings_) {
      // Of a literal and a string with the same text, the literal counts, and it comes first.
      const bool ends_value = one.phrase.size() == 1 && one.phrase.front() == byte && is_before_tags(one);
      if ((ends_value && std::exchange(has_ended_value, true)) || !step(one, byte, born)) continue;
      if (&one != &readings_[kept]) readings_[kept] = std::move(one);
      ++kept;
    }
    readings_.erase(readings_.begin() + kept, readings_.end());
    for (Reading& one : born) readings_.push_back(std::move(one));
    // A quote with a comma or a bracket is text only where it might have ended the string. Elsewhere the model has
    // most likely left out a key, or adds one too many.
    if (readings_.size() == 1 && (byte == ',' || byte == ')')) return !readings_[0].quotes.is_at_punctuation();
    return !readings_.empty();
  }

  /// The one of `ends` that has just been read, or null.
  const Words::Word* end() const {
    for (const Reading& one : readings_) {
      if (one.mode == Mode::end && one.phrase.empty()) return one.end;
    }
    return nullptr;
  }

  /// Whether the two accept the same text from here on. It sees that only within a string value.
  bool reads_like(const PairMatcher& other) const {
    return std::ranges::equal(readings_, other.readings_, [](const Reading& a, const Reading& b) {
      return a.mode == b.mode && a.phrase == b.phrase && a.quote == b.quote && a.tags == b.tags &&
             a.quotes == b.quotes && a.json.reads_like(b.json);
    });
  }

  /// If it is in a string that has no pattern and no near limit: every token of UTF-8 is allowed, but for these.
  std::optional<TextStops> free_text_stops() const {
    for (const Reading& one : readings_) {
      if (is_in_text(one) && one.json.takes_any(TextStops::max_token_bytes)) return stops_of(one);
    }
    return std::nullopt;
  }

  /// If it is in any other string: does as `JsonMatcher::split_off_open_strings`, and gives the tokens to which that
  /// does not apply.
  template <class Take>
  std::optional<TextStops> split_off_open_strings(const Take& take) {
    const auto one = std::ranges::find_if(readings_, [&](const Reading& any) {
      return is_in_text(any) && !any.takes_blanks && any.json.has_open_string();
    });
    if (one == readings_.end()) return std::nullopt;
    TextStops stops = stops_of(*one);
    stops.bytes += escaped_bytes();
    if (one->mode == Mode::raw) stops.bytes += format_->tag().front();
    if (!one->json.split_off_open_strings(take)) readings_.erase(one);
    return stops;
  }

  bool may_run_out() const {
    return std::ranges::any_of(readings_, [](const Reading& one) { return one.json.may_run_out(); });
  }

 private:
  enum class Mode : std::uint8_t {
    key,             // a bare one
    literal,         // in a value, or between two, but in no string
    raw,             // a string without escapes
    quoted,          // one with them
    lone_backslash,  // in that, after one that stands for itself
    // These last only as long as their phrase:
    before_value,
    after_raw,
    after_literal,
    end
  };

  struct Reading {
    JsonMatcher<> json;
    Mode mode = Mode::literal;
    std::string_view phrase{};  // what must be written before the mode begins
    bool takes_blanks = false;  // before the phrase; or one, before a key
    Gap gap{};
    const Words::Word* end = nullptr;
    char quote = 0;
    std::uint8_t key_size = 0;
    bool is_after_space = false;  // in a key
    TagWatch<> tags{};
    QuoteWatch quotes{};
  };
  using Readings = std::vector<Reading>;

  static constexpr std::string_view escape_letters = "\"'\\/bfnrtuxU";

  static bool feed(Reading& one, std::string_view json) {
    return std::ranges::all_of(json, [&](char byte) { return one.json.read(byte); });
  }

  /// Gives the matcher one byte of a string's own text.
  static bool feed_text(Reading& one, char byte) {
    if (byte == '"' || byte == '\\') return one.json.read('\\') && one.json.read(byte);
    if (static_cast<unsigned char>(byte) >= 0x20) return one.json.read(byte);
    return feed(one, "\\u00") && one.json.read("01"[byte / 16]) && one.json.read("0123456789abcdef"[byte % 16]);
  }

  bool is_python() const { return !format_->has_tags() && format_->quote.empty(); }
  static bool is_outermost(const Reading& one) { return one.json.depth() == 1; }
  /// Whether a quoted string may hold line ends, quotes and backslashes as they are.
  bool is_unescaped(const Reading& one) const { return is_python() && is_outermost(one); }
  bool is_before_tags(const Reading& one) const {
    return format_->has_tags() && (one.mode == Mode::after_raw || one.mode == Mode::after_literal);
  }

  /// Adds a reading that means `json`, and is in `mode` after `phrase`, if the schema allows it.
  void branch(const Reading& from, std::string_view json, std::string_view phrase, Mode mode, Readings& born) const {
    Reading one{.json = from.json, .mode = mode, .phrase = phrase, .quote = from.quote};
    if (feed(one, json) && (!phrase.empty() || arrive(one, born))) born.push_back(std::move(one));
  }

  void offer_key(const Reading& from, std::string_view json, std::string_view phrase, Readings& born) const {
    Reading one{.json = from.json, .mode = Mode::key, .phrase = phrase, .takes_blanks = format_->quote.empty()};
    if (feed(one, json) && one.json.keep_names(&format_->keys)) born.push_back(std::move(one));
  }

  /// Those of the `ends` that begin with `written`.
  void offer_ends(const Reading& from, std::string_view written, Readings& born) const {
    const Words::Prefix ends = ends_->after(ends_->all(), written);
    Reading one{.json = from.json, .mode = Mode::end, .takes_blanks = written.empty()};
    if (!one.json.read('}')) return;
    for (int i = ends.begin; i < ends.end; ++i) {
      one.end = &(*ends_)[i];
      one.phrase = std::string_view(one.end->text).substr(written.size());
      born.push_back(one);
    }
  }

  void offer_tags(const Reading& from, std::string_view before_key, Readings& born) const {
    offer_key(from, before_key, format_->before_key, born);
    offer_ends(from, "", born);
  }

  /// At the end of its phrase. This and the functions that read a byte return whether the reading itself goes on.
  bool arrive(Reading& one, Readings& born) const {
    if (one.mode == Mode::after_raw) one.json.read('"');
    if (is_before_tags(one)) return offer_tags(one, ",\"", born), false;
    if (one.mode == Mode::before_value && format_->has_tags()) {
      branch(one, "", "", Mode::literal, born);
      branch(one, "\"", "", Mode::raw, born);
      return false;
    }
    if (one.mode == Mode::before_value || one.mode == Mode::after_raw) one.mode = Mode::literal;
    return true;
  }

  bool step(Reading& one, char byte, Readings& born) const {
    if (!one.phrase.empty()) {
      if (one.takes_blanks && is_blank(byte)) return one.gap.extend(byte, 0);
      one.takes_blanks = false;
      if (byte != one.phrase.front()) return false;
      one.phrase.remove_prefix(1);
      return !one.phrase.empty() || arrive(one, born);
    }
    switch (one.mode) {
      case Mode::key:
        return read_key(one, byte, born);
      case Mode::literal:
        return read_literal(one, byte, born);
      case Mode::raw:
        return read_raw(one, byte, born);
      case Mode::lone_backslash:
        one.mode = Mode::quoted;
        return escape_letters.find(byte) == std::string_view::npos && read_quoted(one, byte, born);
      default:
        return read_quoted(one, byte, born);
    }
  }

  bool read_key(Reading& one, char byte, Readings& born) const {
    if (std::exchange(one.takes_blanks, false) && byte == ' ') return true;
    const bool has_edge = one.key_size > 0 && !one.is_after_space;
    if (byte == format_->before_value.front()) {
      if (!has_edge || !feed(one, "\":")) return false;
      one.json.keep_names(nullptr);
      return branch(one, "", std::string_view(format_->before_value).substr(1), Mode::before_value, born), false;
    }
    one.is_after_space = byte == ' ';
    const std::size_t size = ++one.key_size + (one.is_after_space ? 1 : 0);
    return (size <= BareKeys::max_bytes || !one.json.is_in_string()) && !(one.is_after_space && one.key_size == 1) &&
           format_->keys.excluded.find(byte) == std::string::npos && one.json.read(byte);
  }

  bool read_literal(Reading& one, char byte, Readings& born) const {
    const bool has_own_quote = !format_->quote.empty();
    if (format_->has_python_words) {
      for (const auto& [word, json] :
           {std::pair<std::string_view, const char*>{"True", "true"}, {"False", "false"}, {"None", "null"}}) {
        if (byte == word.front()) return branch(one, json, word.substr(1), Mode::literal, born), false;
      }
    }
    if (has_own_quote && byte == format_->quote.front())
      return branch(one, "\"", std::string_view(format_->quote).substr(1), Mode::raw, born), false;
    if (is_outermost(one) && (format_->has_tags() ? read_tag(one, byte, born) : read_end(one, byte, born)))
      return false;
    if (byte == '"' || byte == '\'') {
      if (has_own_quote || (is_outermost(one) && (format_->has_tags() || one.json.expects_key()))) return false;
      one.mode = Mode::quoted;
      one.quote = byte;
      return one.json.read('"');
    }
    if ((is_blank(byte) && (has_own_quote || is_outermost(one))) || !one.json.read(byte)) return false;
    if (!one.json.expects_key() || !(has_own_quote || is_outermost(one))) return true;
    offer_key(one, "\"", "", born);
    return has_own_quote;  // a key that cannot be bare may stand in those
  }

  /// This and the next return whether the byte is their business, at the outermost level.
  bool read_tag(Reading& one, char byte, Readings& born) const {
    const std::string_view closing = byte == format_->closing().front() ? format_->closing() : format_->tag();
    if (byte != closing.front()) return byte == ',' || byte == '}';
    if (one.json.read(' ') && one.json.has_ended_property())
      branch(one, "", closing.substr(1), Mode::after_literal, born);
    return true;
  }

  bool read_end(const Reading& one, char byte, Readings& born) const {
    if (byte != (*ends_)[0].text.front()) return byte == '}';
    offer_ends(one, {&byte, 1}, born);
    return true;
  }

  /// The quote of a reading that ends the string is left until its phrase has ended, so that `reads_like` sees it.
  bool read_raw(Reading& one, char byte, Readings& born) const {
    const std::string_view closing =
        byte == format_->closing().front() || one.tags.is_after_line_end() ? format_->closing() : format_->tag();
    if (byte == closing.front() && may_end_raw(one)) branch(one, "", closing.substr(1), Mode::after_raw, born);
    return one.tags.read(byte, *format_) && feed_text(one, byte);
  }

  /// A string may end in its own tag, unless that would keep the mask from steering to a key that is missing.
  static bool may_end_raw(const Reading& one) {
    if (!one.tags.is_after_closing_tag()) return one.json.may_end_string();
    Reading last = one;
    return feed(last, "\"}");
  }

  bool read_quoted(Reading& one, char byte, Readings& born) const {
    if (!one.quotes.read(byte)) return false;
    if (!one.json.is_in_string()) return one.json.read(byte);  // within an escape or a character
    if (byte == one.quote) {
      branch(one, "\"", "", Mode::literal, born);
      one.quotes.see_quote();
      return is_unescaped(one) && feed_text(one, byte);
    }
    if (byte != '\\') return (is_unescaped(one) || static_cast<unsigned char>(byte) >= 0x20) && feed_text(one, byte);
    const std::size_t others = born.size();
    branch(one, "'", "'", Mode::quoted, born);
    branch(one, "\\u00", "x", Mode::quoted, born);
    if (is_unescaped(one)) branch(one, "\\\\", "", Mode::lone_backslash, born);
    for (std::size_t i = others; i < born.size(); ++i) born[i].quotes = one.quotes;
    return one.json.read(byte);
  }

  static bool is_in_text(const Reading& one) {
    return one.phrase.empty() && one.json.is_in_string() &&
           one.key_size + TextStops::max_token_bytes < static_cast<int>(BareKeys::max_bytes);
  }

  /// The tokens that may end this reading, whatever its schema.
  TextStops stops_of(const Reading& one) const {
    TextStops stops;
    if (one.mode == Mode::key) {
      stops.bytes = format_->keys.excluded;
      if (one.key_size == 0) stops.starts = {one.takes_blanks ? "  " : " "};
    } else if (one.mode == Mode::raw) {
      stops.bytes = format_->tag().back();
      for (int i = 0; one.tags.is_after_tag() && i < format_->after_tag.all().end; ++i)
        stops.bytes.append({format_->after_tag[i].text.front(), format_->after_tag[i].text.back()});
    } else {
      stops.bytes = is_unescaped(one) ? "\\" : escaped_bytes();
      stops.bytes.append({one.quote}).append(one.quotes.is_idle() ? "" : QuoteWatch::stops);
      for (const char letter : one.mode == Mode::lone_backslash ? escape_letters : "") stops.starts.push_back({letter});
    }
    return stops;
  }

  const PairFormat* format_ = nullptr;
  const Words* ends_ = nullptr;
  Readings readings_;
};

}  // namespace chaku::detail::schema
