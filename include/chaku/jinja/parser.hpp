#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "chaku/jinja/expression_parser.hpp"

namespace chaku::detail::jinja {

/// Jinja's statements, with the two extensions that transformers turns on: loop controls, and `generation`.
class Parser : ExpressionParser {
 public:
  /// `line` follows the work, for the message of an error.
  [[gnu::cold]] static Node parse(std::string_view source, int& line) {
    Parser parser(Lexer::read(source, line), line);
    return parser.statements("");
  }

 private:
  using ExpressionParser::ExpressionParser;

  /// Up to a tag that begins with one of `ends`, whose word then comes next; with none, up to the template's end.
  [[gnu::cold]] Node statements(std::string_view ends) {
    const Nested nested(depth_, max_nesting);
    Node block = node(Node::block);
    while (peek().kind != Lexeme::end) {
      if (peek().kind == Lexeme::data) {
        block.add(output(constant(take().value)));
      } else if (accept("{{")) {
        block.add(output(expressions()));
        expect("}}");
      } else {
        expect("{%");
        if (sees(ends)) return block;
        block.add(statement());
        expect("%}");
      }
    }
    if (!ends.empty()) reject(concat("one of", ends.substr(0, ends.size() - 1)));
    return block;
  }

  /// The rest of a tag, and the statements after it.
  [[gnu::cold]] Node body(std::string_view ends) {
    accept(":");
    expect("%}");
    return statements(ends);
  }

  /// The same, and the word that ends them. A `break` in them cannot leave them.
  [[gnu::cold]] Node closed_body(std::string_view end) {
    const bool in_loop = std::exchange(in_loop_, false);
    Node block = body(end);
    take();
    in_loop_ = in_loop;
    return block;
  }

  [[gnu::cold]] Node output(Node value) const { return node(Node::output).add(std::move(value)); }
  [[gnu::cold]] Node captured(std::string_view end) { return node(Node::capture).add(closed_body(end)); }

  [[gnu::cold]] Node statement() {
    const std::string word = named(Node::variable).name;
    if (word == "if") return branch();
    if (word == "for") return loop();
    if (word == "set") return assignment();
    if (word == "with") return with();
    if (word == "macro") {
      Node macro = node(Node::assign).add(named(Node::variable));
      expect("(");
      return macro.add(function(parameters(), " endmacro "));
    }
    if (word == "call") {
      Node list = accept("(") ? parameters() : node(Node::tuple);
      Node call = expression();
      if (call.kind != Node::call) reject("a call");
      Node caller = node(Node::argument, "caller");
      caller.value = U"caller";
      return output(call.add(caller.add(function(std::move(list), " endcall "))));
    }
    if (word == "filter") return output(filtered_body(" endfilter "));
    if (word == "generation") return output(captured(" endgeneration "));  // it only marks the text, for training
    if (word == "print") return output(expression());
    if (word == "break" || word == "continue") {
      if (!in_loop_) not_implemented(word, " outside a loop, or within a block that captures its output,");
      return node(Node::jump, word);
    }
    if (is_among(word, " include import from extends block autoescape do ")) not_implemented("the statement ", word);
    syntax_error("the statement ", in_quotes(word), " is unknown or out of place");
  }

  [[gnu::cold]] Node branch() {
    Node result = node(Node::branch);
    do {
      result.add(expressions(false));
      result.add(body(" elif else endif "));
    } while (accept("elif"));
    if (accept("else")) result.add(constant(true)).add(body(" endif "));
    take();
    return result;
  }

  [[gnu::cold]] Node loop() {
    Node result = node(Node::loop).add(targets());
    expect("in");
    result.add(expressions(false));
    result.add(accept("if") ? expression() : constant(true));
    if (accept("recursive")) result.name = "recursive";
    const bool in_loop = std::exchange(in_loop_, true);
    result.add(body(" else endfor "));
    in_loop_ = in_loop && result.name.empty();
    result.add(node(Node::scope).add(accept("else") ? body(" endfor ") : node(Node::block)));
    in_loop_ = in_loop;
    take();
    return result;
  }

  /// What can be assigned to: a name, a namespace's attribute, or several of them.
  [[gnu::cold]] Node targets() {
    const Nested nested(depth_, max_nesting);
    Node tuple = node(Node::tuple);
    do {
      if (!tuple.children.empty() && sees(" ) = in ")) break;
      const bool in_brackets = accept("(");
      Node target = in_brackets ? targets() : named(Node::variable);
      if (in_brackets) expect(")");
      if (accept(".")) target = named(Node::attribute).add(std::move(target));
      if (tuple.children.empty() && !sees(" , ")) return target;
      tuple.add(std::move(target));
    } while (accept(","));
    return tuple;
  }

  [[gnu::cold]] Node assignment() {
    Node result = node(Node::assign).add(targets());
    return result.add(accept("=") ? expressions() : accept("|") ? filtered_body(" endset ") : captured(" endset "));
  }

  /// Filters, and then the statements whose output they take.
  [[gnu::cold]] Node filtered_body(std::string_view end) {
    const std::size_t first = at_;
    filters(constant({}));
    Node subject = captured(end);
    const std::size_t after = std::exchange(at_, first);
    Node result = filters(std::move(subject));
    at_ = after;
    return result;
  }

  [[gnu::cold]] Node with() {
    Node names = node(Node::tuple);
    Node values = node(Node::tuple);
    while (!sees(" %} ")) {
      if (!names.children.empty()) expect(",");
      names.add(targets());
      expect("=");
      values.add(expression());
    }
    Node result = node(Node::with).add(std::move(names)).add(std::move(values)).add(body(" endwith "));
    take();
    return result;
  }

  /// After the opening bracket.
  [[gnu::cold]] Node parameters() {
    Node list = node(Node::tuple);
    while (has_more(")", list.children.empty())) {
      Node parameter = named(peek(1).spelling == "=" ? Node::argument : Node::variable);
      if (accept("=")) parameter.add(expression());
      list.add(std::move(parameter));
    }
    return list;
  }

  /// A macro takes `caller`, `varargs` and `kwargs` only if it mentions them. The node's name lists those.
  [[gnu::cold]] Node function(Node parameters, std::string_view end) {
    const std::size_t first = at_;
    Node result = node(Node::function, " ").add(std::move(parameters)).add(closed_body(end));
    for (std::size_t i = first; i < at_; ++i) {
      const std::string& word = lexemes_[i].spelling;
      if (is_among(word, " caller varargs kwargs ") && !is_among(word, result.name)) result.name += word + ' ';
    }
    return result;
  }

  bool in_loop_ = false;
};

}  // namespace chaku::detail::jinja
