#pragma once

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "chaku/jinja/value.hpp"

namespace chaku::detail::jinja {

/// A node of a template's syntax tree. Each kind lists its children.
struct Node {
  enum Kind {
    // Expressions
    constant,
    variable,
    list,           // items
    tuple,          // items
    dict,           // keys and values in turn
    attribute,      // object
    item,           // object, key
    slice,          // object, start, stop, step
    call,           // function, arguments
    filter,         // subject, arguments
    test,           // subject, arguments
    argument,       // value; one that has a name, or is unpacked by `*` or `**`
    conditional,    // if true, condition, if false
    logical,        // left, right; named `and` or `or`
    negation,       // operand
    comparison,     // first operand, then an `argument` for each other, named by the operator before it
    arithmetic,     // left, right
    sign,           // operand
    concatenation,  // left, right
    capture,        // statements, whose output is the value
    function,       // parameters (each a `variable`, or an `argument` with its default), statements
    // Statements
    block,   // statements
    scope,   // a block that keeps its variables to itself
    output,  // value
    branch,  // conditions and blocks in turn
    loop,    // target, items, condition, block, block for `else`; named if it is recursive
    assign,  // target, value
    with,    // a `tuple` of targets, a `tuple` of values, block
    jump,    // named `break` or `continue`
  };

  Kind kind = constant;
  int line = 0;
  std::string name{};
  Value value{};  // of a constant; of a variable, an attribute or an argument, its name as a string
  std::vector<Node> children{};
  int height = 1;

  /// The limit on the height bounds every recursion over the tree, its destructor's too.
  [[gnu::noinline]] Node&& add(Node&& child) {
    height = std::max(height, child.height + 1);
    Nested::check(height, max_depth);
    children.push_back(std::move(child));
    return std::move(*this);
  }
};

}  // namespace chaku::detail::jinja
