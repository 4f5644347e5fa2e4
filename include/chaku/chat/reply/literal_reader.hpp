#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "chaku/chat/reply/scanner.hpp"
#include "chaku/jinja/json.hpp"

namespace chaku::detail {

/// Appends `text` as it stands within a JSON string.
[[gnu::noinline]] inline void append_escaped(std::string& json, std::string_view text) {
  for (const char byte : text) {
    if (const std::size_t at = std::string_view("\"\\\n\r\t\b\f").find(byte); at != std::string_view::npos) {
      json.append({'\\', "\"\\nrtbf"[at]});
    } else if (static_cast<unsigned char>(byte) < 0x20) {
      json.append("\\u00").append({"01"[byte / 16], "0123456789abcdef"[byte % 16]});
    } else {
      json += byte;
    }
  }
}

/// Reads one value as its text arrives, and writes it as JSON with the spacing of Python's `json.dumps`. A closing
/// bracket is written only once it has been read.
class LiteralReader {
 public:
  enum Syntax {
    json,
    python,  ///< also single quotes, Python's escapes, True, False, None, tuples and a last comma
  };

  explicit LiteralReader(Syntax syntax = json) : is_lenient_(syntax == python) {}

  /// For the arguments of a form whose body is `literals`, after their opening bracket. It writes no brace for that.
  explicit LiteralReader(const CallForm& form)
      : is_lenient_(true), form_(&form), state_{.due = Due::item, .open = {arguments}} {}

  [[gnu::noinline]] Progress read(Scanner& in, std::string& out) {
    while (state_.due != Due::nothing) {
      if (state_.due != Due::text) in.skip_blanks();
      const State before = state_;
      const std::string_view rest = in.rest;
      const std::size_t size = out.size();
      const Progress progress = in.verdict(step(in, out));
      if (progress == Progress::done) continue;
      state_ = before;
      in.rest = rest;
      out.resize(size);
      return progress;
    }
    return Progress::done;
  }

 private:
  enum class Due { value, item, colon, comma, text, nothing };

  struct State {
    Due due = Due::value;
    std::string open{};        // for each open container, its closing bracket or `arguments`
    bool is_first = true;      // the innermost has no item yet
    bool is_key = false;       // the string is one
    std::string_view quote{};  // which ends the string, as marked text
  };

  static constexpr char arguments = 'A';
  static constexpr std::size_t max_number_bytes = 4300;  // as in Python

  bool step(Scanner& in, std::string& out) {
    switch (state_.due) {
      case Due::value:
        return open_container(in, out) || open_string(in, out, false) || read_word(in, out);
      case Due::item:
        return ((state_.is_first || is_lenient_) && close_container(in, out)) || open_item(in, out);
      case Due::colon:
        out += ": ";
        state_.due = Due::value;
        return in.accept(after_key());
      case Due::comma:
        state_.due = Due::item;
        return in.accept(",") || close_container(in, out);
      default:
        return read_text(in, out);
    }
  }

  std::string_view own_quote() const { return form_ != nullptr ? form_->pairs.quote : ""; }
  bool is_in_arguments() const { return state_.open.size() == 1 && state_.open.front() == arguments; }
  bool is_in_object() const { return is_in_arguments() || state_.open.back() == '}'; }
  std::string_view after_key() const { return is_in_arguments() ? form_->pairs.before_value : ":"; }

  bool end_value() {
    state_.due = state_.open.empty() ? Due::nothing : Due::comma;
    state_.is_first = false;
    return true;
  }

  bool open_container(Scanner& in, std::string& out) {
    const std::size_t kind = in.at_end() ? 3 : std::string_view("{[(").find(in.rest.front());
    if (kind >= (is_lenient_ ? 3 : 2) || state_.open.size() == JsonLimits::depth) return false;
    in.take(1);
    out += kind == 0 ? '{' : '[';
    state_.open += "}])"[kind];
    state_.is_first = true;
    state_.due = Due::item;
    return true;
  }

  bool close_container(Scanner& in, std::string& out) {
    if (!in.accept(is_in_arguments() ? form_->after_arguments : std::string_view(&state_.open.back(), 1))) return false;
    out += is_in_object() ? '}' : ']';
    state_.open.pop_back();
    return end_value();
  }

  bool open_item(Scanner& in, std::string& out) {
    if (!state_.is_first) out += ", ";
    state_.due = Due::value;
    if (!is_in_object() || open_string(in, out, true)) return true;
    if (!is_in_arguments() && own_quote().empty()) return false;
    const std::string_view key = bare_key(in);
    append_escaped(out += '"', key);
    out += "\": ";
    return !key.empty();
  }

  std::string_view bare_key(Scanner& in) const {
    return in.key_before(after_key(), own_quote().empty() ? "\"'()[]{}," : "{}");
  }

  bool open_string(Scanner& in, std::string& out, bool is_key) {
    for (const std::string_view quote : {in.markers.marked(own_quote()), {"\""}, {is_lenient_ ? "'" : ""}}) {
      if (quote.empty() || !in.accept_exactly(quote)) continue;
      out += '"';
      state_.due = Due::text;
      state_.is_key = is_key;
      state_.quote = quote;
      return true;
    }
    return false;
  }

  bool read_text(Scanner& in, std::string& out) {
    const auto is_plain = [&](char byte) {
      return byte != state_.quote.front() && byte != '\\' && byte != '\xFF' && static_cast<unsigned char>(byte) >= 0x20;
    };
    std::size_t size = 0;
    while (size < in.rest.size() && is_plain(in.rest[size])) ++size;
    if (size > 0) return append_escaped(out, in.take(size)), true;
    if (in.at_end()) return false;
    if (close_string(in)) {
      out += '"';
      return state_.is_key ? (state_.due = Due::colon, true) : end_value();
    }
    const bool has_escapes = state_.quote.size() == 1;
    if (has_escapes && in.rest.front() == '\\' && read_escape(in, out)) return true;
    if (!is_lenient_ && in.rest.front() != '\xFF') return false;
    append_escaped(out, in.take_one());  // as in Python, an unknown escape stands for itself
    return true;
  }

  /// Templates put an argument's string between quotes without escaping it, and models learn that. So there a quote
  /// ends the string only before the next key, the next call or the end of the calls.
  bool close_string(Scanner& in) const {
    const std::string_view start = in.rest;
    if (!in.accept_exactly(state_.quote)) return false;
    if (!is_in_arguments() || state_.is_key || !own_quote().empty()) return true;
    const std::string_view end = in.rest;
    const bool has_comma = in.accept(",");
    bool closes = false;
    if (!in.accept(form_->after_arguments)) {
      closes = has_comma && !bare_key(in).empty();
    } else if (const bool has_more = in.accept(form_->between_calls); in.accept(form_->before_close)) {
      closes = in.accept(form_->close);
    } else {
      closes = has_more && !in.identifier().empty() && in.accept(form_->before_arguments);
    }
    in.rest = closes ? end : start;
    return closes;
  }

  /// Takes `prefix` and so many hexadecimal digits, if they come next.
  static std::optional<std::uint32_t> take_code(Scanner& in, std::string_view prefix, std::size_t digits) {
    const std::string_view start = in.rest;
    if (!in.accept_exactly(prefix)) return std::nullopt;
    const std::string_view hex = in.take(digits);
    if (hex.size() < digits) in.at_end();
    std::uint32_t code = 0;
    const char* const end = std::from_chars(hex.data(), hex.data() + hex.size(), code, 16).ptr;
    if (static_cast<std::size_t>(end - hex.data()) == digits && code <= 0x10ffff) return code;
    in.rest = start;
    return std::nullopt;
  }

  bool read_escape(Scanner& in, std::string& out) const {
    std::optional<std::uint32_t> code = take_code(in, "\\u", 4);
    if (!code && is_lenient_) code = take_code(in, "\\x", 2);
    if (!code && is_lenient_) code = take_code(in, "\\U", 8);
    if (!code) {
      const std::string_view letters = is_lenient_ ? "\"\\/nrtbf'" : "\"\\/nrtbf";
      const std::size_t at = in.rest.size() > 1 ? letters.find(in.rest[1]) : std::string_view::npos;
      if (at == std::string_view::npos) return false;
      in.take(2);
      code = static_cast<unsigned char>("\"\\/\n\r\t\b\f'"[at]);
    }
    if (*code / 0x400 == 0xd800 / 0x400) {
      const std::string_view start = in.rest;
      const std::uint32_t low = take_code(in, "\\u", 4).value_or(0);
      if (low / 0x400 == 0xdc00 / 0x400) code = 0x10000 + *code % 0x400 * 0x400 + low % 0x400;
      if (*code < 0x10000) in.rest = start;
    }
    const bool is_half_a_pair = *code >= 0xd800 && *code < 0xe000;
    std::string character;
    append_character(character, is_half_a_pair ? 0xfffd : static_cast<std::int32_t>(*code));
    append_escaped(out, character);
    return true;
  }

  /// A number, or one of the three constants.
  bool read_word(Scanner& in, std::string& out) try {
    const std::string_view front = in.rest.substr(0, max_number_bytes);
    const std::string_view word =
        in.take(std::min(front.find_first_not_of("+-.0123456789EFNTaeflnorstu"), front.size()));
    in.at_end();
    if (in.needs_more() || word.empty()) return false;
    const std::string_view constant = word == "True"    ? "true"
                                      : word == "False" ? "false"
                                      : word == "None"  ? "null"
                                                        : word;
    out += jinja::to_json(jinja::from_json(is_lenient_ ? constant : word, "a value"));
    return end_value();
  } catch (const Error&) {
    return false;
  }

  bool is_lenient_;
  const CallForm* form_ = nullptr;
  State state_{};
};

}  // namespace chaku::detail
