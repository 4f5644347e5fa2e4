#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/grammar/alphabet.hpp"
#include "chaku/grammar/limits.hpp"
#include "chaku/grammar/nfa.hpp"
#include "chaku/grammar/pattern_parser.hpp"

namespace chaku::detail::schema {

/// A search for a `pattern`, a character at a time, which follows all the paths of its NFA at once.
template <class = void>
class Search {
 public:
  /// What lies on one side of a position in the string.
  enum class Side : std::uint8_t { edge, word, other, unknown };

  struct State {
    /// Sorted: the nodes that wait for the next character. Once a match is found, only the NFA's end, whatever follows.
    std::vector<int> nodes;
    Side before;

    auto operator<=>(const State&) const = default;
  };

  [[gnu::cold]] Search(std::string_view pattern, Reading reading, Budget& budget) : budget_(&budget) {
    budget.spend(4096 + 256 * pattern.size());
    const PatternParser<> parser(pattern, reading, budget);
    std::vector<CharacterSet> sets = parser.sets();
    sets.push_back(parser.words());
    alphabet_ = Alphabet<>::telling_apart(sets, budget);
    for (const CharacterSet& set : sets) members_.push_back(classes_of(set));
    nfa_ = parser.nfa();
    visits_.resize(nfa_.size());
  }

  const Alphabet<>& alphabet() const { return alphabet_; }

  State start() { return state_at({0}, Side::edge); }

  /// Whether a string that ends here has a match.
  bool accepts(const State& state) { return is_found(closure(state.nodes, state.before, Side::edge)); }

  State next(const State& state, int character_class) {
    if (is_found(state.nodes)) return state;
    const Side side = members_.back()[character_class] ? Side::word : Side::other;
    std::vector<int> nodes = closure(state.nodes, state.before, side);
    if (!is_found(nodes)) {
      std::erase_if(nodes, [&](int node) { return !members_[nfa_[node].argument][character_class]; });
      for (int& node : nodes) ++node;
    }
    return state_at(std::move(nodes), side);
  }

 private:
  int end() const { return static_cast<int>(nfa_.size()); }
  bool is_found(const std::vector<int>& nodes) const { return !nodes.empty() && nodes[0] == end(); }

  State state_at(std::vector<int> nodes, Side before) {
    nodes = closure(std::move(nodes), before, Side::unknown);
    std::sort(nodes.begin(), nodes.end());
    if (is_found(nodes)) before = Side::other;
    return {std::move(nodes), before};
  }

  /// Where these nodes lead without taking a character. An assertion waits if it needs to know what comes `after`.
  std::vector<int> closure(std::vector<int> pending, Side before, Side after) {
    budget_->spend(64);
    ++visit_;
    std::vector<int> waiting;
    while (!pending.empty()) {
      const int node = pending.back();
      pending.pop_back();
      if (node == end()) return {node};
      if (std::exchange(visits_[node], visit_) == visit_) continue;
      budget_->spend(4);
      const auto [kind, argument] = nfa_[node];
      if (kind == NfaNode::fork || kind == NfaNode::jump) pending.push_back(node + argument);
      if (kind == NfaNode::character || (kind >= NfaNode::end && after == Side::unknown)) {
        waiting.push_back(node);
      } else if (goes_on(kind, before, after)) {
        pending.push_back(node + 1);
      }
    }
    return waiting;
  }

  static bool goes_on(NfaNode::Kind kind, Side before, Side after) {
    const bool is_boundary = (before == Side::word) != (after == Side::word);
    return kind == NfaNode::fork || (kind == NfaNode::start && before == Side::edge) ||
           (kind == NfaNode::end && after == Side::edge) ||
           kind == (is_boundary ? NfaNode::word_boundary : NfaNode::no_word_boundary);
  }

  /// For each class, whether it is in the set.
  std::vector<bool> classes_of(const CharacterSet& set) const {
    budget_->spend(alphabet_.cuts.size() + 8 * set.size());
    std::vector<bool> has(alphabet_.cuts.size());  // there are no more classes than runs
    for (const auto& [first, last] : set) {
      for (auto run = alphabet_.run_of(first), end = alphabet_.run_of(last); run <= end; ++run) {
        has[alphabet_.classes[run]] = true;
      }
    }
    return has;
  }

  Budget* budget_;
  Nfa nfa_;
  Alphabet<> alphabet_;
  std::vector<std::vector<bool>> members_;  // [sets, classes]; the last set is the characters of words
  std::vector<int> visits_;                 // for each node, the last closure that reached it
  int visit_ = 0;
};

}  // namespace chaku::detail::schema
