#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/jinja/lexer.hpp"
#include "chaku/jinja/object.hpp"
#include "chaku/jinja/syntax.hpp"

namespace chaku::detail::jinja {

/// Jinja's grammar of expressions, by recursive descent. The functions come in order from the loosest binding.
class ExpressionParser {
 protected:
  /// `line` follows the work, for the message of an error.
  ExpressionParser(std::vector<Lexeme> lexemes, int& line) : lexemes_(std::move(lexemes)), line_(line) {}

  const Lexeme& peek(std::size_t ahead = 0) const { return lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)]; }
  bool sees(std::string_view words) const { return is_among(peek().spelling, words); }

  const Lexeme& take() {
    const Lexeme& lexeme = peek();
    line_ = lexeme.line;
    ++at_;
    return lexeme;
  }

  [[gnu::noinline]] bool accept(std::string_view word) {
    if (peek().spelling != word) return false;
    take();
    return true;
  }

  [[noreturn]] void reject(std::string_view wanted) {
    const Lexeme& found = take();
    syntax_error(wanted, " should come, not ", found.spelling.empty() ? "a literal" : in_quotes(found.spelling));
  }

  [[gnu::noinline]] void expect(std::string_view word) {
    if (!accept(word)) reject(in_quotes(word));
  }

  [[gnu::noinline]] Node node(Node::Kind kind, std::string_view name = {}) const {
    return {kind, line_, std::string(name)};
  }
  [[gnu::noinline]] Node constant(const Value& value) const { return {Node::constant, line_, {}, value}; }

  /// A node that the next lexeme names.
  [[gnu::noinline]] Node named(Node::Kind kind) {
    if (peek().kind != Lexeme::name) reject("a name");
    const std::string& name = take().spelling;
    return {kind, line_, name, markup(name)};
  }

  /// Whether a list that ends in `close` has another item. It takes the comma before that, or else the `close`.
  bool has_more(std::string_view close, bool is_first) {
    if (!is_first && peek().spelling != close) expect(",");
    return !accept(close);
  }

  /// One expression, or several with commas and no brackets.
  [[gnu::cold]] Node expressions(bool with_conditional = true) {
    const auto one = [&] { return with_conditional ? expression() : binary(0); };
    Node first = one();
    if (peek().spelling != ",") return first;
    Node tuple = node(Node::tuple).add(std::move(first));
    while (accept(",") && !sees(" }} %} ) ")) tuple.add(one());
    return tuple;
  }

  [[gnu::cold]] Node expression() {
    const Nested nested(depth_, max_nesting);
    Node result = binary(0);
    while (accept("if")) {
      result = node(Node::conditional).add(std::move(result)).add(binary(0));
      result.add(accept("else") ? expression() : constant({}));
    }
    return result;
  }

  /// The filters that follow `subject`, after the first bar.
  [[gnu::cold]] Node filters(Node subject) {
    do {
      subject = named(Node::filter).add(std::move(subject));
      if (accept("(")) arguments(subject);
    } while (accept("|"));
    return subject;
  }

  std::vector<Lexeme> lexemes_;
  std::size_t at_ = 0;
  int depth_ = 0;

 private:
  static constexpr std::pair<std::string_view, Node::Kind> levels[] = {
      {" or ", Node::logical},     {" and ", Node::logical},     {" == != < <= > >= in ", Node::comparison},
      {" + - ", Node::arithmetic}, {" ~ ", Node::concatenation}, {" * / // % ", Node::arithmetic},
      {" ** ", Node::arithmetic}};

  /// Operators that bind at least as tightly as those of `lowest`, by precedence climbing. All associate to the left.
  [[gnu::cold]] Node binary(std::size_t lowest) {
    constexpr std::size_t comparisons = 2;
    const Nested nested(depth_, max_nesting);
    Node left = lowest <= comparisons && accept("not") ? node(Node::negation).add(binary(comparisons)) : unary(true);
    for (bool compares = false;;) {
      const bool is_not_in = peek().spelling == "not" && peek(1).spelling == "in";
      std::size_t level = lowest;
      while (level < std::size(levels) && !sees(levels[level].first) && !(is_not_in && level == comparisons)) ++level;
      if (level == std::size(levels)) return left;
      if (is_not_in) take();
      const std::string& op = take().spelling;
      if (level != comparisons) {
        left = node(levels[level].second, op).add(std::move(left)).add(binary(level + 1));
        continue;
      }
      if (!std::exchange(compares, true)) left = node(Node::comparison).add(std::move(left));
      left.add(node(Node::argument, is_not_in ? "not in" : op).add(binary(level + 1)));
    }
  }

  [[gnu::cold]] Node unary(bool with_filters) {
    Node result;
    if (sees(" - + ")) {
      const Nested nested(depth_, max_nesting);
      result = node(Node::sign, take().spelling);
      result.add(unary(false));
    } else {
      result = postfix(primary());
    }
    while (with_filters && sees(" | is ( ")) {
      result = accept("|")    ? filters(std::move(result))
               : accept("is") ? test(std::move(result))
                              : postfix(std::move(result));
    }
    return result;
  }

  [[gnu::cold]] Node test(Node subject) {
    const bool is_negated = accept("not");
    Node result = named(Node::test).add(std::move(subject));
    if (accept("(")) {
      arguments(result);
    } else if (peek().kind == Lexeme::literal || sees(" [ { ") ||
               (peek().kind == Lexeme::name && !sees(" else or and "))) {
      result.add(postfix(primary()));
    }
    if (is_negated) return node(Node::negation).add(std::move(result));
    return result;
  }

  [[gnu::cold]] Node postfix(Node object) {
    while (true) {
      if (accept("(")) {
        object = node(Node::call).add(std::move(object));
        arguments(object);
      } else if (accept("[")) {
        object = subscript(std::move(object));
      } else if (!accept(".")) {
        return object;
      } else if (peek().value.is(Type::integer)) {
        object = node(Node::item).add(std::move(object)).add(constant(take().value));
      } else {
        object = named(Node::attribute).add(std::move(object));
      }
    }
  }

  [[gnu::cold]] Node subscript(Node object) {
    Node result = node(Node::item).add(std::move(object));
    const auto bound = [&] { return sees(" : ] ") ? constant(nullptr) : expression(); };
    result.add(bound());
    if (accept(":")) {
      result.kind = Node::slice;
      result.add(bound());
      result.add(accept(":") ? bound() : constant(nullptr));
    }
    expect("]");
    return result;
  }

  /// After the opening bracket.
  [[gnu::cold]] void arguments(Node& call) {
    for (bool is_first = true; has_more(")", is_first); is_first = false) {
      if (sees(" * ** ")) {
        call.add(node(Node::argument, take().spelling).add(expression()));
      } else if (peek(1).spelling == "=") {
        Node argument = named(Node::argument);
        take();
        call.add(argument.add(expression()));
      } else {
        call.add(expression());
      }
    }
  }

  [[gnu::cold]] Node primary() {
    if (sees(" true True false False ")) return constant(take().spelling.size() == 4);
    if (accept("none") || accept("None")) return constant(nullptr);
    if (peek().kind == Lexeme::name) return named(Node::variable);
    if (peek().kind == Lexeme::literal) {
      if (!peek().value.is_string()) return constant(take().value);
      Text text;
      while (peek().kind == Lexeme::literal && peek().value.is_string()) text += take().value.text();
      return constant(std::move(text));
    }
    if (accept("(")) {
      Node inner = sees(" ) ") ? node(Node::tuple) : expressions();
      expect(")");
      return inner;
    }
    if (!sees(" [ { ")) reject("an expression");
    const bool is_dict = take().spelling == "{";
    Node result = node(is_dict ? Node::dict : Node::list);
    while (has_more(is_dict ? "}" : "]", result.children.empty())) {
      result.add(expression());
      if (!is_dict) continue;
      expect(":");
      result.add(expression());
    }
    return result;
  }

  int& line_;
};

}  // namespace chaku::detail::jinja
