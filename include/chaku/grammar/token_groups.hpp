#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/types.hpp"
#include "chaku/grammar/string_rule.hpp"

namespace chaku::detail::schema {

/// A *plain* token is characters that a JSON string holds as they are. It may end within one.
struct PlainToken {
  Token token;
  int whole_characters;
  std::pair<char32_t, char32_t> partial{};  // the first and the last that such a one may become, or zeros
};

/// The plain tokens, in groups that a DFA cannot tell apart: their characters are of the same classes. For `[a-z]+`
/// there is a group for each length. The groups form a trie, so each costs one step of the DFA.
template <class = void>
class TokenGroups {
 public:
  /// `text` is the whole characters of the plain tokens, in a row.
  TokenGroups(const Dfa<>& dfa, std::size_t vocabulary, std::span<const PlainToken> tokens, std::u32string_view text)
      : alphabet_(dfa.alphabet()) {
    std::vector<int> group_of(vocabulary, never);
    const int dead_class = dfa.dead_class();
    std::vector<Links> links(groups_.size());
    const char32_t* characters = text.data();
    for (const PlainToken& plain : tokens) {
      int group = root;
      for (int i = 0; i < plain.whole_characters && group != never; ++i) {
        const int character_class = dfa.class_of(characters[i]);
        group = character_class != dead_class ? child(group, character_class, links) : never;
      }
      characters += plain.whole_characters;
      if (plain.partial.first == 0) group_of[plain.token] = group;
      if (plain.partial.first != 0 && group != never) partial_.emplace_back(group, plain);
    }
    groups_.shrink_to_fit();
    list_members(group_of);
  }

  const Alphabet<>& alphabet() const { return alphabet_; }

  std::size_t bytes() const {
    return groups_.capacity() * sizeof(Group) + members_.capacity() * sizeof(int) +
           partial_.capacity() * sizeof(partial_[0]);
  }

  /// Sets `allowed[token]` for the plain tokens that a string in `state` may take after `length` characters.
  void mark_readable(const StringRule<>& rule, int state, int length, std::span<std::uint8_t> allowed) const {
    std::vector<int> states(groups_.size(), Dfa<>::dead);
    states[root] = state;
    for (std::size_t i = root + 1; i < groups_.size(); ++i) {
      const Group& group = groups_[i];
      if (states[group.parent] == Dfa<>::dead) continue;
      states[i] = rule.dfa()->next(states[group.parent], group.last_class);
      if (!rule.is_live(states[i], length + group.length)) continue;
      for (const Token token : std::span(members_).first(group.end).subspan(groups_[i - 1].end)) allowed[token] = 1;
    }
    for (const auto& [group, plain] : partial_) {
      const auto [first, last] = plain.partial;
      if (states[group] != Dfa<>::dead && rule.may_take(states[group], length + plain.whole_characters, first, last)) {
        allowed[plain.token] = 1;
      }
    }
  }

 private:
  static constexpr int never = 0;
  static constexpr int root = 1;

  struct Group {
    int parent = never;
    std::uint16_t last_class = 0;
    std::uint16_t length = 0;
    int end = 0;  // of its members, which follow those of the group before
  };

  /// A group's place in the trie, while that is built.
  struct Links {
    int last_child = never;
    int elder_sibling = never;
  };

  int child(int parent, int character_class, std::vector<Links>& links) {
    for (int group = links[parent].last_child; group != never; group = links[group].elder_sibling) {
      if (groups_[group].last_class == character_class) return group;
    }
    groups_.push_back(
        {parent, static_cast<std::uint16_t>(character_class), static_cast<std::uint16_t>(groups_[parent].length + 1)});
    links.push_back({never, links[parent].last_child});
    return links[parent].last_child = static_cast<int>(groups_.size()) - 1;
  }

  /// A counting sort.
  void list_members(const std::vector<int>& group_of) {
    for (const int group : group_of) groups_[group].end += group != never ? 1 : 0;
    int count = 0;
    for (Group& group : groups_) count += std::exchange(group.end, count);
    members_.resize(count);
    for (Token token = 0; token < std::ssize(group_of); ++token) {
      if (group_of[token] != never) members_[groups_[group_of[token]].end++] = token;
    }
  }

  Alphabet<> alphabet_;
  std::vector<Group> groups_{2};                     // each after its parent
  std::vector<Token> members_;                       // by group, and then by id
  std::vector<std::pair<int, PlainToken>> partial_;  // those that end within a character, after a group
};

}  // namespace chaku::detail::schema
