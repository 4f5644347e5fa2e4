#pragma once

#include <cstddef>
#include <iterator>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "chaku/jinja/syntax.hpp"

namespace chaku::detail::jinja {

/// As in a Python function, a variable that a scope assigns belongs to it from its start. Until the assignment, the
/// scopes within find it undefined, even if the template was given one of that name. Jinja excepts a name that the
/// scope reads first, assigns first under an `if`, or shares with a scope around it.
class Hoister {
 public:
  /// Puts an assignment of nothing to each such variable at the start of `block`, and so in every scope within.
  [[gnu::cold]] static void hoist(Node& block, Node* parameters = nullptr, const Hoister* outer = nullptr) {
    Hoister scope(outer);
    if (parameters != nullptr) {
      for (const Node& parameter : parameters->children) scope.names_.insert(parameter.name);
      scope.visit(*parameters, true);
    }
    scope.visit(block, false);
    for (const auto& [inner, its_parameters] : scope.inner_) hoist(*inner, its_parameters, &scope);
    block.children.insert(block.children.begin(), std::make_move_iterator(scope.hoisted_.begin()),
                          std::make_move_iterator(scope.hoisted_.end()));
  }

 private:
  explicit Hoister(const Hoister* outer) : outer_(outer) {}

  bool knows(const std::string& name) const {
    return names_.contains(name) || (outer_ != nullptr && outer_->knows(name));
  }

  void visit_target(const Node& target) {
    if (target.kind == Node::variable && !knows(target.name)) {
      hoisted_.push_back(
          Node{Node::assign, target.line}.add(Node(target)).add({.value = Value::undefined(target.value)}));
    }
    for (const Node& part : target.children) {
      if (target.kind == Node::tuple) visit_target(part);
    }
  }

  void visit(Node& node, bool is_conditional) {
    std::vector<Node>& parts = node.children;
    if (node.kind == Node::variable) names_.insert(node.name);
    if (node.kind == Node::assign) {
      visit(parts[1], is_conditional);
      if (!is_conditional) visit_target(parts[0]);
      visit(parts[0], is_conditional);
    } else if (node.kind == Node::capture || node.kind == Node::scope) {
      inner_.emplace_back(parts.data(), nullptr);
    } else if (node.kind == Node::function) {
      inner_.emplace_back(&parts[1], parts.data());
    } else if (node.kind == Node::loop || node.kind == Node::with) {
      visit(parts[1], is_conditional);
      inner_.emplace_back(&parts[node.kind == Node::loop ? 3 : 2], parts.data());
      if (node.kind == Node::loop) visit(parts[4], is_conditional);
    } else {
      for (Node& part : parts) visit(part, is_conditional || node.kind == Node::branch);
    }
  }

  const Hoister* outer_;
  std::set<std::string> names_;
  std::vector<std::pair<Node*, Node*>> inner_;  // each scope's block, and its parameters
  std::vector<Node> hoisted_;
};

}  // namespace chaku::detail::jinja
