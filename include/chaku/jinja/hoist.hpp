#pragma once

#include <cstddef>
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
    for (Node* const inner : scope.inner_) {
      const bool has_parameters = inner->kind != Node::capture && inner->kind != Node::scope;
      const std::size_t body = inner->kind == Node::loop ? 3 : inner->children.size() - 1;
      hoist(inner->children[body], has_parameters ? inner->children.data() : nullptr, &scope);
    }
    for (Node& statement : block.children) scope.hoisted_.push_back(std::move(statement));
    block.children.swap(scope.hoisted_);
  }

 private:
  explicit Hoister(const Hoister* outer) : outer_(outer) {}

  bool knows(const std::string& name) const {
    return names_.contains(name) || (outer_ != nullptr && outer_->knows(name));
  }

  [[gnu::cold]] void visit_target(const Node& target) {
    if (target.kind == Node::variable && !knows(target.name)) {
      hoisted_.push_back(Node{Node::assign, target.line}
                             .add({Node::variable, target.line, target.name, target.value})
                             .add({.value = Value::undefined(target.value)}));
    }
    for (const Node& part : target.children) {
      if (target.kind == Node::tuple) visit_target(part);
    }
  }

  [[gnu::cold]] void visit(Node& node, bool is_conditional) {
    std::vector<Node>& parts = node.children;
    if (node.kind == Node::variable) names_.insert(node.name);
    if (node.kind == Node::assign) {
      visit(parts[1], is_conditional);
      if (!is_conditional) visit_target(parts[0]);
      visit(parts[0], is_conditional);
    } else if (node.kind == Node::capture || node.kind == Node::scope || node.kind == Node::function) {
      inner_.push_back(&node);
    } else if (node.kind == Node::loop || node.kind == Node::with) {
      visit(parts[1], is_conditional);
      inner_.push_back(&node);
      if (node.kind == Node::loop) visit(parts[4], is_conditional);
    } else {
      for (Node& part : parts) visit(part, is_conditional || node.kind == Node::branch);
    }
  }

  const Hoister* outer_;
  std::set<std::string> names_;
  std::vector<Node*> inner_;  // the nodes that open a scope
  std::vector<Node> hoisted_;
};

}  // namespace chaku::detail::jinja
