#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "chaku/base/loops.hpp"
#include "chaku/jinja/object.hpp"
#include "chaku/jinja/syntax.hpp"

namespace chaku::detail {

/// Proves from its syntax that a template is *turnwise*: it writes the messages in one loop, and what it writes for
/// each depends only on that message, on whether its index is odd, on whether it is the last, and on the first
/// `head` messages. So taking a turn out of the middle of a conversation takes out just that turn's text.
class TurnwiseCheck {
 public:
  /// Each slice moves the list's front by at most one, and an index reaches at most two further.
  static constexpr int most_slices = 3;
  static constexpr int head = most_slices + 3;

  [[gnu::cold]] static bool passes(const jinja::Node& root) {
    TurnwiseCheck check;
    check.allows(root, Scope::top);  // which finds the list's other names, even for a macro that stands before them
    check.loops_ = check.slices_ = 0;
    return check.allows(root, Scope::top) && check.loops_ == 1 && check.slices_ <= most_slices;
  }

 private:
  using Node = jinja::Node;
  /// `top` runs at most once, and writes straight to the output. `turn` is within the loop over the messages.
  enum class Scope { top, turn, other };

  static bool is_within(const Node& node, std::int64_t least, std::int64_t most) {
    return node.kind == Node::constant && node.value.is(jinja::Type::integer) && node.value.integer() >= least &&
           node.value.integer() <= most;
  }
  static bool is_none(const Node& node) { return node.kind == Node::constant && node.value.is(jinja::Type::none); }
  static bool is_of_loop(const Node& node, std::string_view attributes) {
    return node.kind == Node::attribute && jinja::is_among(node.name, attributes) &&
           node.children[0].kind == Node::variable && node.children[0].name == "loop";
  }
  bool is_list(const Node& node) const { return node.kind == Node::variable && jinja::is_among(node.name, lists_); }

  /// The list, or the list from its second message on.
  [[gnu::cold]] bool takes_list(const Node& node) {
    const auto& children = node.children;
    if (node.kind != Node::slice) return is_list(node);
    const bool is_tail =
        is_list(children[0]) && is_within(children[1], 0, 1) && is_none(children[2]) && is_none(children[3]);
    slices_ += is_tail ? 1 : 0;
    return is_tail;
  }

  /// A condition may also ask whether the list is empty.
  [[gnu::cold]] bool allows_condition(const Node& node, Scope scope) {
    if (node.kind != Node::logical && node.kind != Node::negation) return is_list(node) || allows(node, scope);
    return !any_of(node.children, [&](const Node& child) { return !allows_condition(child, scope); });
  }

  [[gnu::cold]] bool allows(const Node& node, Scope scope) {
    const auto& children = node.children;
    const Scope inner = scope == Scope::top && node.kind != Node::block ? Scope::other : scope;
    if (is_of_loop(node, " first last ") ||
        (node.kind == Node::item && is_list(children[0]) && is_within(children[1], 0, 1)))
      return true;
    if (children.size() == 2 && is_of_loop(children[0], " index0 index ")) {
      if (node.kind == Node::comparison) return is_within(children[1].children[0], 0, 2);
      return node.kind == Node::arithmetic && node.name == "%" && is_within(children[1], 2, 2);
    }
    // The clock, a namespace, a joiner and a generator are state that could pass from one message to the next.
    if (node.kind == Node::variable)
      return !is_list(node) && !jinja::is_among(node.name, " loop strftime_now namespace joiner ");
    if (node.kind == Node::filter && scope != Scope::turn &&
        jinja::is_among(node.name, " batch items map reject rejectattr reverse select selectattr unique "))
      return false;
    if (node.kind == Node::jump) return node.name == "continue";
    if (node.kind == Node::assign && children[0].kind == Node::variable) {
      if (!takes_list(children[1])) return allows(children[1], inner);
      if (!is_list(children[0])) lists_ += children[0].name + " ";
      return scope == Scope::top;
    }
    if (node.kind == Node::loop && takes_list(children[1])) {
      ++loops_;
      return scope == Scope::top && node.name.empty() && children[2].kind == Node::constant &&
             allows(children[3], Scope::turn) && allows(children[4], Scope::other);
    }
    for (std::size_t i = 0; i < children.size(); ++i) {
      const bool is_branch = node.kind == Node::branch;
      if (!(is_branch && i % 2 == 0 ? allows_condition(children[i], inner)
                                    : allows(children[i], is_branch ? scope : inner)))
        return false;
    }
    return true;
  }

  std::string lists_ = " messages ";  // the names that the list of messages may have
  int loops_ = 0;
  int slices_ = 0;
};

}  // namespace chaku::detail
