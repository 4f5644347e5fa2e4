#pragma once

#include <cstddef>
#include <ctime>
#include <string>
#include <string_view>

#include "chaku/base/loops.hpp"
#include "chaku/jinja/hoist.hpp"
#include "chaku/jinja/interpreter.hpp"
#include "chaku/jinja/parser.hpp"

namespace chaku::detail::jinja {

/// A Jinja template, as transformers runs it. It is immutable, so threads may share it.
///
/// An error names the line. It is `unsupported` for what is not implemented, `bad_file` for wrong syntax or a limit
/// that is passed, and `bad_argument` where the template fails on its input, or refuses it.
class Template {
 public:
  [[gnu::cold]] explicit Template(std::string_view source) {
    if (source.size() > max_source_bytes) {
      fail(ErrorCode::bad_file, "the chat template has ", source.size(), " bytes, and the limit is ", max_source_bytes);
    }
    if (!is_utf8(source)) fail(ErrorCode::bad_file, "the chat template is not UTF-8");
    naming_line([&](int& line) { root_ = Parser::parse(source, line); });
    Hoister::hoist(root_);
    source_ = source;
  }

  /// `now` is the time for `strftime_now`. The steps are added to `spent`, and the limit is on that sum.
  [[gnu::cold]] Text render(const Dict& variables, std::time_t now, std::size_t& spent) const {
    std::size_t size = 0;
    for (const auto& variable : variables) size += size_of(variable.value);
    Text text;
    naming_line([&](int& line) {
      const Budget budget(max_steps(size), spent);
      text = Interpreter(variables, now, max_output(size), line).run(root_);
    });
    return text;
  }

  const Node& syntax() const { return root_; }
  std::string_view source() const { return source_; }

  /// Whether it has a variable of this name anywhere.
  bool mentions(std::string_view name) const { return mentions(root_, name); }

  /// Whether its source has these characters anywhere.
  bool spells(std::string_view words) const { return detail::contains(source_, words); }

 private:
  template <class Work>
  static void naming_line(const Work& work) {
    int line = 1;
    try {
      work(line);
    } catch (const Error& error) {
      fail(error.code(), "the chat template, line ", line, ": ", error.what());
    }
  }

  /// The characters in a value, and 64 more for each value, for the work that a template does on even an empty message.
  static std::size_t size_of(const Value& value) {
    std::size_t size = 64 + (value.is_string() ? value.text().size() : 0);
    if (value.has_items()) {
      for (const Value& item : value.items()) size += size_of(item);
    } else if (value.is(Type::dict)) {
      for (const auto& [key, item] : value.dict()) size += size_of(key) + size_of(item);
    }
    return size;
  }

  [[gnu::cold]] static bool mentions(const Node& node, std::string_view name) {
    return (node.kind == Node::variable && node.name == name) ||
           any_of(node.children, [&](const Node& child) { return mentions(child, name); });
  }

  Node root_;
  std::string source_;
};

}  // namespace chaku::detail::jinja
