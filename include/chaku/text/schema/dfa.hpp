#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "chaku/text/schema/search.hpp"

namespace chaku::detail::schema {

/// A table of all the states that some searches can be in together. It starts in state 0, and accepts a string in
/// which each finds a match. Characters that no state tells apart are of one *class*.
class Dfa {
 public:
  /// The state from which no string is accepted.
  static constexpr int dead = -1;

  [[gnu::cold]] Dfa(std::span<Search> searches, Budget& budget) {
    std::set<char32_t> cuts{0, first_surrogate, last_surrogate + 1};
    for (const Search& search : searches) cuts.insert(search.cuts().begin(), search.cuts().lower_bound(last_code + 1));
    cuts_.assign(cuts.begin(), cuts.end());
    std::vector<Column> columns = explore(searches, budget);
    measure_distances(columns);
    merge(std::move(columns));
    for (char32_t code = 0; code < ascii_classes_.size(); ++code) ascii_classes_[code] = classes_[run_of(code)];
  }

  int states() const { return static_cast<int>(distances_.size()); }
  int classes() const { return static_cast<int>(columns_.size()); }
  int class_of(char32_t code) const { return code < 128 ? ascii_classes_[code] : classes_[run_of(code)]; }
  int next(int state, int character_class) const { return columns_[character_class][state]; }
  /// For each state, the fewest characters that lead to acceptance, or `unlimited`.
  const std::vector<int>& distances() const { return distances_; }

  /// Whether `test` holds for the class of any code point from `first` to `last`.
  template <class Test>
  bool any_class(char32_t first, char32_t last, const Test& test) const {
    return std::any_of(classes_.begin() + run_of(first), classes_.begin() + run_of(last) + 1, test);
  }

  bool is_ever_allowed(int character_class) const {
    return std::ranges::any_of(columns_[character_class], [](int state) { return state != dead; });
  }

 private:
  using Column = std::vector<int>;  // where a character leads from each state
  using State = std::vector<Search::State>;

  /// A run is the code points from one cut up to the next.
  std::ptrdiff_t run_of(char32_t code) const { return std::ranges::upper_bound(cuts_, code) - cuts_.begin() - 1; }

  /// Returns a column for each run, and sets the distance of the accepting states.
  std::vector<Column> explore(std::span<Search> searches, Budget& budget) {
    std::map<State, int> ids;
    std::vector<State> states;
    const auto id_of = [&](State state) {
      if (const auto known = ids.find(state); known != ids.end()) return known->second;
      State settled = state;
      for (std::size_t i = 0; i < searches.size(); ++i) settled[i] = searches[i].settled(state[i]);
      const auto [entry, is_new] = ids.try_emplace(settled, states.size());
      if (is_new) states.push_back(std::move(settled));
      return ids[std::move(state)] = entry->second;
    };
    id_of(State(searches.size()));
    std::vector<Column> columns(cuts_.size());
    for (std::size_t id = 0; id < states.size(); ++id) {  // NOLINT(modernize-loop-convert): it grows
      bool accepts = true;
      for (std::size_t i = 0; i < searches.size(); ++i) accepts = accepts && searches[i].accepts(states[id][i]);
      distances_.push_back(accepts ? 0 : unlimited);
      for (std::size_t run = 0; run < cuts_.size(); ++run) {
        budget.spend(32 * searches.size());
        columns[run].push_back(cuts_[run] == first_surrogate ? dead : id_of(after(searches, states[id], cuts_[run])));
      }
    }
    return columns;
  }

  static State after(std::span<Search> searches, const State& state, char32_t code) {
    State next(searches.size());
    for (std::size_t i = 0; i < searches.size(); ++i) next[i] = searches[i].next(state[i], code);
    return next;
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

  void merge(std::vector<Column> columns) {
    std::map<Column, int> ids;
    for (Column& column : columns) {
      std::ranges::replace_if(
          column, [&](int state) { return state != dead && distances_[state] == unlimited; }, dead);
      const auto [entry, is_new] = ids.try_emplace(column, classes());
      if (is_new) columns_.push_back(std::move(column));
      classes_.push_back(entry->second);
    }
  }

  std::vector<char32_t> cuts_;
  std::vector<int> classes_;  // of the runs
  std::array<int, 128> ascii_classes_{};
  std::vector<Column> columns_;  // of the classes
  std::vector<int> distances_;
};

}  // namespace chaku::detail::schema
