#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "chaku/base/types.hpp"

namespace chaku::detail::schema {

/// Some tokens by their bytes, so that a prefix that they share is read once, and one that is refused ends them all.
template <class = void>
class TokenTrie {
 public:
  struct Entry {
    std::string_view bytes;  // not empty
    Token token;
  };

  TokenTrie() = default;

  /// The entries are sorted by their bytes.
  explicit TokenTrie(std::span<const Entry> entries) {
    std::vector<std::size_t> path;  // the nodes of the last entry
    const auto leave_to = [&](std::size_t depth) {
      for (; path.size() > depth; path.pop_back()) nodes_[path.back()].next_sibling = static_cast<int>(nodes_.size());
    };
    std::string_view last;
    for (const auto& [bytes, token] : entries) {
      leave_to(std::mismatch(last.begin(), last.end(), bytes.begin(), bytes.end()).first - last.begin());
      while (path.size() < bytes.size()) {
        nodes_.push_back({.first_token = static_cast<int>(tokens_.size()), .byte = bytes[path.size()]});
        path.push_back(nodes_.size() - 1);
      }
      tokens_.push_back(token);
      last = bytes;
    }
    leave_to(0);
    nodes_.push_back({.first_token = static_cast<int>(tokens_.size())});
    place_matchers();
  }

  /// Sets `allowed[token]` for each token that the matcher `stack[0]` can read. The rest of the stack is scratch.
  template <class Matcher>
  void mark_readable(std::vector<Matcher>& stack, std::span<std::uint8_t> allowed) const {
    for (std::size_t at = 0; at + 1 < nodes_.size();) {
      if (!read(nodes_[at], stack)) {
        at = nodes_[at].next_sibling;
        continue;
      }
      for (int i = nodes_[at++].first_token; i < nodes_[at].first_token; ++i) allowed[tokens_[i]] = 1;
    }
  }

  /// Clears it for each token that is refused while `is_in_doubt(matcher)` holds.
  template <class Matcher, class Test>
  void unmark_refused(std::vector<Matcher>& stack, std::span<std::uint8_t> allowed, const Test& is_in_doubt) const {
    for (std::size_t at = 0; at + 1 < nodes_.size();) {
      const Node& node = nodes_[at];
      const bool is_read = read(node, stack);
      for (int i = node.first_token; !is_read && i < nodes_[node.next_sibling].first_token; ++i)
        allowed[tokens_[i]] = 0;
      at = is_read && is_in_doubt(stack[node.level]) ? at + 1 : node.next_sibling;
    }
  }

 private:
  struct Node {
    int next_sibling = 0;     // or else the first node after its subtree
    int first_token = 0;      // those that end here run up to the next node's
    std::uint16_t level = 1;  // of its matcher in the stack
    bool is_copy = true;      // of its parent's matcher; a last child takes that one over
    char byte = 0;
  };

  template <class Matcher>
  static bool read(const Node& node, std::vector<Matcher>& stack) {
    if (node.level == stack.size()) stack.push_back(stack.back());
    if (node.is_copy) stack[node.level] = stack[node.level - 1];
    return stack[node.level].read(node.byte);
  }

  void place_matchers() {
    for (int parent = 0; parent < std::ssize(nodes_); ++parent) {
      const int end = nodes_[parent].next_sibling;
      for (int child = parent + 1; child < end; child = nodes_[child].next_sibling) {
        nodes_[child].is_copy = nodes_[child].next_sibling < end;
        nodes_[child].level = nodes_[parent].level + (nodes_[child].is_copy ? 1 : 0);
      }
    }
  }

  std::vector<Node> nodes_;  // in preorder, with one more at the end
  std::vector<Token> tokens_;
};

}  // namespace chaku::detail::schema
