#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/jinja/print.hpp"
#include "chaku/jinja/value.hpp"

namespace chaku::detail::jinja {

/// A word of a template's source. (A token, everywhere else, is the model's.)
struct Lexeme {
  enum Kind {
    data,     // text outside the tags
    literal,  // a string or a number
    name,
    symbol,  // an operator, a bracket, or a tag's "{{", "}}", "{%" or "%}"
    end,
  };

  Kind kind;
  int line;
  std::string spelling{};  // of a name or a symbol
  Value value{};           // of data or a literal
};

template <class... Pieces>
[[noreturn, gnu::always_inline]] inline void syntax_error(const Pieces&... pieces) {
  fail(ErrorCode::bad_file, pieces...);
}

/// Cuts a template into lexemes, with transformers' settings `trim_blocks` and `lstrip_blocks`: a statement or a
/// comment takes the blanks before it on its line, and one line end after it.
class Lexer {
 public:
  /// `line` follows the work, for the message of an error.
  [[gnu::cold]] static std::vector<Lexeme> read(std::string_view source, int& line) {
    if (source.starts_with("\uFEFF")) source.remove_prefix(3);  // an editor's, and no part of the prompt
    const Text text = markup(replace_all(replace_all(source, "\r\n", "\n"), "\r", "\n"));
    Lexer lexer(View(text).substr(0, text.size() - (text.ends_with(U'\n') ? 1 : 0)), line);
    while (!lexer.rest_.empty()) lexer.read_data_and_tag();
    lexer.add(Lexeme::end, "the end");
    return std::move(lexer.lexemes_);
  }

 private:
  Lexer(View source, int& line) : rest_(source), line_(line) {}

  [[gnu::noinline]] void add(Lexeme::Kind kind, std::string_view spelling, const Value& value = {}) {
    lexemes_.push_back({kind, line_, std::string(spelling), value});
  }

  char32_t peek(std::size_t ahead = 0) const { return ahead < rest_.size() ? code_of(rest_[ahead]) : 0; }

  View take(std::size_t count) {
    const View taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    for (const char32_t character : taken) line_ += code_of(character) == U'\n' ? 1 : 0;
    if (!taken.empty()) starts_line_ = taken.ends_with(U'\n');
    return taken;
  }

  bool accept(View words) { return rest_.starts_with(words) && !take(words.size()).empty(); }
  void skip_blanks() { take(rest_.size() - strip(rest_, Ends::left).size()); }

  /// Takes the data before the tag at `at`, less the white space that the tag takes.
  void read_data(std::size_t at) {
    const bool at_line_start = starts_line_;
    View data = take(at);
    const std::size_t last_line = data.rfind(U'\n') + 1;
    if (peek(2) == U'-') {
      data = strip(data, Ends::right);
    } else if (!rest_.empty() && peek(1) != U'{' && peek(2) != U'+' && (last_line > 0 || at_line_start) &&
               strip(data.substr(last_line)).empty()) {
      data = data.substr(0, last_line);
    }
    if (!data.empty()) add(Lexeme::data, {}, data);
  }

  /// Takes `close` with its sign, if it comes next, and the white space that it takes.
  bool accept_close(View close) {
    const bool is_block = close != U"}}";
    const char32_t sign = peek() == U'-' || (is_block && peek() == U'+') ? peek() : 0;
    if (!rest_.substr(sign != 0 ? 1 : 0).starts_with(close)) return false;
    take(sign != 0 ? 3 : 2);
    if (sign == U'-') skip_blanks();
    if (sign == 0 && is_block) accept(U"\n");
    return true;
  }

  /// If `text` begins with the statement `word` alone: how far it is to that tag's close. Otherwise 0.
  static std::size_t bare_statement(View text, View word) {
    if (!text.starts_with(U"{%")) return 0;
    View rest = strip(text.substr(text.substr(2, 1).find_first_of(U"+-") == 0 ? 3 : 2), Ends::left);
    if (!rest.starts_with(word)) return 0;
    rest = strip(rest.substr(word.size()), Ends::left);
    return rest.starts_with(U"%}") || rest.starts_with(U"-%}") || rest.starts_with(U"+%}") ? text.size() - rest.size()
                                                                                           : 0;
  }

  [[gnu::cold]] void read_raw() {
    if (!accept(U"%}")) accept_close(U"%}");  // this one tag leaves a line end after it
    std::size_t at = 0;
    while (at < rest_.size() && bare_statement(rest_.substr(at), U"endraw") == 0) ++at;
    if (at == rest_.size()) syntax_error("a raw block has no end");
    read_data(at);
    take(bare_statement(rest_, U"endraw"));
    accept_close(U"%}");
  }

  void read_data_and_tag() {
    std::size_t at = 0;
    while (at < rest_.size() && (peek(at) != U'{' || View(U"{%#").find(peek(at + 1)) == npos)) ++at;
    read_data(at);
    if (rest_.empty()) return;
    if (!take(bare_statement(rest_, U"raw")).empty()) return read_raw();
    const char32_t kind = peek(1);
    take(peek(2) == U'-' || peek(2) == U'+' ? 3 : 2);
    if (kind != U'#') add(Lexeme::symbol, kind == U'{' ? "{{" : "{%");
    const View close = kind == U'{' ? U"}}" : kind == U'%' ? U"%}" : U"#}";
    for (brackets_ = 0; brackets_ > 0 || !accept_close(close);) {
      if (rest_.empty()) syntax_error("a tag is not closed with ", to_utf8(close));
      kind == U'#' || is_blank(peek()) ? static_cast<void>(take(1)) : read_lexeme();
    }
    if (kind != U'#') add(Lexeme::symbol, to_utf8(close));
  }

  void read_lexeme() {
    const char32_t first = peek();
    if (first == U'\'' || first == U'"') return read_string();
    if (is_digit(0)) return read_number();
    std::size_t size = 0;
    while (is_alphanumeric(peek(size)) || peek(size) == U'_') ++size;
    if (size > max_name_bytes) syntax_error("a name is longer than the limit of ", max_name_bytes, " characters");
    if (size > 0) return add(Lexeme::name, to_utf8(take(size)));
    for (const View pair : {U"//", U"**", U"==", U"!=", U"<=", U">="}) size += rest_.starts_with(pair) ? 1 : 0;
    if (View(U"([{").find(first) != npos) ++brackets_;
    if (View(U")]}").find(first) != npos) --brackets_;
    add(Lexeme::symbol, to_utf8(take(size + 1)));
  }

  bool is_digit(std::size_t at) const { return peek(at) - U'0' < 10; }

  [[gnu::cold]] void read_number() {
    std::size_t size = 0;
    const auto skip_digits = [&] {
      while (is_digit(size) || (peek(size) == U'_' && is_digit(size + 1))) ++size;
    };
    const std::size_t prefix = peek() == U'0' ? View(U"bBoOxX").find(peek(1)) : npos;
    skip_digits();
    while (prefix != npos && is_alphanumeric(peek(size))) ++size;
    const std::size_t whole = size;
    if (prefix == npos && lexemes_.back().spelling != ".") {  // "a.0.1" is two subscripts
      if (peek(size) == U'.' && is_digit(size + 1)) ++size, skip_digits();
      const std::size_t sign = peek(size + 1) == U'+' || peek(size + 1) == U'-' ? 1 : 0;
      if ((peek(size) | 32) == U'e' && is_digit(size + 1 + sign)) size += 1 + sign, skip_digits();
    }
    const std::string spelling = replace_all(to_utf8(take(size).substr(prefix == npos ? 0 : 2)), "_", "");
    const char* const end = spelling.data() + spelling.size();
    std::int64_t integer = 0;
    double real = 0;
    const int base = prefix == npos ? 10 : prefix < 2 ? 2 : prefix < 4 ? 8 : 16;
    const auto result = size == whole ? std::from_chars(spelling.data(), end, integer, base)
                                      : std::from_chars(spelling.data(), end, real);
    if (result.ec != std::errc() || result.ptr != end) not_implemented("the number ", printable(spelling));
    add(Lexeme::literal, {}, size == whole ? Value(integer) : Value(real));
  }

  /// The character that the next `count` digits give.
  [[gnu::cold]] char32_t read_code(std::size_t count, int base) {
    const std::string spelling = to_utf8(take(count));
    std::uint32_t code = 0;
    const char* const end = std::from_chars(spelling.data(), spelling.data() + spelling.size(), code, base).ptr;
    if (end != spelling.data() + count || !utf8proc_codepoint_valid(static_cast<std::int32_t>(code))) {
      syntax_error("a string has an escape that gives no character");
    }
    return code;
  }

  /// What follows a backslash, as Python's "unicode-escape" reads it.
  [[gnu::cold]] void read_escape(Text& text) {
    std::size_t octal = 0;
    while (octal < 3 && peek(octal) - U'0' < 8) ++octal;
    if (octal > 0) {
      text += read_code(octal, 8);
    } else if (const std::size_t size = View(U"xuU").find(peek()); size != npos) {
      take(1);
      text += read_code(2U << size, 16);
    } else if (const std::size_t at = View(U"ntrabfv\\'\"").find(peek()); at != npos) {
      take(1);
      text += U"\n\t\r\a\b\f\v\\'\""[at];
    } else if (peek() == U'N' || peek() > 127) {
      not_implemented("a backslash before N or before a character outside ASCII");
    } else if (!accept(U"\n")) {
      text += U'\\';
    }
  }

  void read_string() {
    const View quote = take(1);
    Text text;
    while (!accept(quote)) {
      if (rest_.empty()) syntax_error("a string is not closed");
      accept(U"\\") ? read_escape(text) : append(text, take(1));
    }
    for (char32_t& character : text) character |= markup_bit;
    add(Lexeme::literal, {}, std::move(text));
  }

  View rest_;
  int& line_;
  bool starts_line_ = true;
  int brackets_ = 0;  // a tag does not close inside brackets, so a dict may end in "}}"
  std::vector<Lexeme> lexemes_;
};

}  // namespace chaku::detail::jinja
