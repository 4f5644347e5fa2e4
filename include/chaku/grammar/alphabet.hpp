#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "chaku/grammar/character_set.hpp"
#include "chaku/grammar/limits.hpp"

namespace chaku::detail::schema {

/// All the code points, in *classes* that a pattern treats alike. A *run* is those from one cut up to the next. Classes
/// are numbered in the order of their first runs, so alphabets with the same classes are equal.
template <class = void>
struct Alphabet {
  /// `key_of(code)` is the same within a class, and changes only at `cuts`, which hold 0.
  template <class KeyOf>
  static Alphabet by_key(const std::set<char32_t>& cuts, const KeyOf& key_of) {
    Alphabet alphabet;
    std::map<decltype(key_of(0)), int> numbers;
    for (const char32_t cut : cuts) {
      const int number = numbers.try_emplace(key_of(cut), static_cast<int>(numbers.size())).first->second;
      if (!alphabet.classes.empty() && number == alphabet.classes.back()) continue;
      alphabet.cuts.push_back(cut);
      alphabet.classes.push_back(number);
    }
    return alphabet;
  }

  /// Each of the sets, which are sorted, is some whole classes. The surrogates are one.
  [[gnu::cold]] static Alphabet telling_apart(const std::vector<CharacterSet>& sets, Budget& budget) {
    std::set<CharacterSet> distinct(sets.begin(), sets.end());
    distinct.insert({{first_surrogate, last_surrogate}});
    std::set<char32_t> cuts{0};
    for (const CharacterSet& set : distinct) {
      for (const auto& [first, last] : set) cuts.insert({first, last + 1});
    }
    cuts.erase(last_code + 1);
    budget.spend(8 * cuts.size() * (distinct.size() + 8));
    return by_key(cuts, [&](char32_t code) {
      std::string memberships;
      for (const CharacterSet& set : distinct) {
        const auto range =
            std::partition_point(set.begin(), set.end(), [&](const auto& one) { return one.second < code; });
        memberships += range != set.end() && range->first <= code ? '1' : '0';
      }
      return memberships;
    });
  }

  std::ptrdiff_t run_of(char32_t code) const {
    return std::upper_bound(cuts.begin(), cuts.end(), code) - cuts.begin() - 1;
  }
  int class_of(char32_t code) const { return classes[run_of(code)]; }

  /// The first code point of each class.
  std::vector<char32_t> examples() const {
    std::vector<char32_t> codes;
    for (std::size_t run = 0; run < cuts.size(); ++run) {
      if (classes[run] == std::ssize(codes)) codes.push_back(cuts[run]);
    }
    return codes;
  }

  bool operator==(const Alphabet&) const = default;

  std::vector<char32_t> cuts;
  std::vector<int> classes;  // of the runs
};

}  // namespace chaku::detail::schema
