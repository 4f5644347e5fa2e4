#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "chaku/grammar/search.hpp"

namespace chaku::detail::schema {

/// A table of the states that a string can be in, by the class of its next character. It starts in state 0.
template <class = void>
class Dfa {
 public:
  /// The state from which no string is accepted.
  static constexpr int dead = -1;

  /// Accepts the strings in which the search finds a match.
  [[gnu::cold]] Dfa(Search<> search, Budget& budget) : alphabet_(search.alphabet()) {
    explore(
        search.start(), budget, [&](const Search<>::State& state) { return search.accepts(state); },
        [&](const Search<>::State& state, char32_t code) { return search.next(state, alphabet_.class_of(code)); });
  }

  /// Accepts the strings of `a` for which `b`'s answer is `b_accepts`.
  [[gnu::cold]] Dfa(const Dfa& a, const Dfa& b, bool b_accepts, Budget& budget) {
    std::set<char32_t> cuts(a.alphabet_.cuts.begin(), a.alphabet_.cuts.end());
    cuts.insert(b.alphabet_.cuts.begin(), b.alphabet_.cuts.end());
    budget.spend(64 * cuts.size());
    alphabet_ = Alphabet<>::by_key(cuts, [&](char32_t code) { return std::pair(a.class_of(code), b.class_of(code)); });
    using Both = std::pair<int, int>;
    explore(
        Both(0, 0), budget,
        [&](const Both& state) { return a.accepts(state.first) && b.accepts(state.second) == b_accepts; },
        [&](const Both& state, char32_t code) {
          const Both next(a.after(state.first, code), b.after(state.second, code));
          return next.first == dead || (b_accepts && next.second == dead) ? Both(dead, dead) : next;
        });
  }

  const Alphabet<>& alphabet() const { return alphabet_; }
  int states() const { return static_cast<int>(distances_.size()); }
  int classes() const { return static_cast<int>(columns_.size()); }
  int class_of(char32_t code) const { return code < 128 ? ascii_classes_[code] : alphabet_.class_of(code); }
  /// The class that leads to `dead` from every state.
  int dead_class() const { return class_of(first_surrogate); }
  int next(int state, int character_class) const { return columns_[character_class][state]; }
  /// For each state, the fewest characters that lead to acceptance, or `unlimited`.
  const std::vector<int>& distances() const { return distances_; }
  bool is_empty() const { return distances_[0] == unlimited; }

 private:
  using Column = std::vector<int>;  // where a class leads from each state

  bool accepts(int state) const { return state != dead && distances_[state] == 0; }
  int after(int state, char32_t code) const { return state == dead ? dead : next(state, class_of(code)); }

  /// Fills the table with all the states that `step(state, code)` leads to.
  template <class State, class Accepts, class Step>
  void explore(const State& start, Budget& budget, const Accepts& is_accepting, const Step& step) {
    std::map<State, int> ids{{start, 0}};
    std::vector<const State*> states{&ids.begin()->first};
    const auto id_of = [&](State state) {
      const auto [entry, is_new] = ids.try_emplace(std::move(state), static_cast<int>(states.size()));
      if (is_new) states.push_back(&entry->first);
      return entry->second;
    };
    const std::vector<char32_t> codes = alphabet_.examples();
    const int surrogates = alphabet_.class_of(first_surrogate);
    std::vector<Column> columns(codes.size());
    for (std::size_t id = 0; id < states.size(); ++id) {  // NOLINT(modernize-loop-convert): it grows
      budget.spend(64 + 24 * codes.size());
      distances_.push_back(is_accepting(*states[id]) ? 0 : unlimited);
      for (int i = 0; i < std::ssize(codes); ++i)
        columns[i].push_back(i == surrogates ? dead : id_of(step(*states[id], codes[i])));
    }
    measure_distances(columns);
    merge(std::move(columns));
  }

  /// Breadth first, back from the accepting states.
  void measure_distances(const std::vector<Column>& columns) {
    std::vector<std::vector<int>> sources(states());
    std::vector<int> queue;
    for (int state = 0; state < states(); ++state) {
      if (distances_[state] == 0) queue.push_back(state);
      for (const Column& column : columns) {
        if (column[state] != dead) sources[column[state]].push_back(state);
      }
    }
    for (std::size_t i = 0; i < queue.size(); ++i) {
      for (const int source : sources[queue[i]]) {
        if (distances_[source] != unlimited) continue;
        distances_[source] = distances_[queue[i]] + 1;
        queue.push_back(source);
      }
    }
  }

  /// Joins the classes that no state tells apart.
  void merge(std::vector<Column> columns) {
    std::map<Column, int> ids;
    std::vector<int> merged;  // each class's new number
    for (Column& column : columns) {
      std::ranges::replace_if(
          column, [&](int state) { return state != dead && distances_[state] == unlimited; }, dead);
      const auto [entry, is_new] = ids.try_emplace(column, classes());
      if (is_new) columns_.push_back(std::move(column));
      merged.push_back(entry->second);
    }
    alphabet_ = Alphabet<>::by_key({alphabet_.cuts.begin(), alphabet_.cuts.end()},
                                   [&](char32_t code) { return merged[alphabet_.class_of(code)]; });
    for (char32_t code = 0; code < ascii_classes_.size(); ++code) ascii_classes_[code] = alphabet_.class_of(code);
  }

  Alphabet<> alphabet_;
  std::array<int, 128> ascii_classes_{};
  std::vector<Column> columns_;  // of the classes
  std::vector<int> distances_;
};

}  // namespace chaku::detail::schema
