#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "chaku/grammar/limits.hpp"

// Thompson's construction. A mask needs a pattern's automaton, and matching libraries keep theirs private.
namespace chaku::detail::schema {

struct NfaNode {
  enum Kind : std::uint8_t {
    character,  // takes one character of the set numbered `argument`
    fork,       // goes on, and also jumps
    jump,       // by `argument` nodes
    start,      // `^`
    end,        // `$`. This and the next two depend on what follows
    word_boundary,
    no_word_boundary,
  };

  Kind kind;
  int argument = 0;
};

/// A match starts at the first node, and is found once it passes the last. Jumps are relative, so NFAs can be joined
/// and repeated by copying.
using Nfa = std::vector<NfaNode>;

template <class = void>
void append(Nfa& nfa, const Nfa& more, Budget& budget) {
  budget.spend(4 + sizeof(NfaNode) * more.size());
  nfa.insert(nfa.end(), more.begin(), more.end());
}

/// `a|b|c`
template <class = void>
[[gnu::cold]] Nfa alternation(const std::vector<Nfa>& alternatives, Budget& budget) {
  std::size_t size = 2 * (alternatives.size() - 1);
  for (const Nfa& alternative : alternatives) size += alternative.size();
  Nfa nfa;
  for (const Nfa& alternative : alternatives) {
    const bool is_last = &alternative == &alternatives.back();
    if (!is_last) nfa.push_back({NfaNode::fork, static_cast<int>(alternative.size()) + 2});
    append(nfa, alternative, budget);
    if (!is_last) nfa.push_back({NfaNode::jump, static_cast<int>(size - nfa.size())});
  }
  return nfa;
}

/// `body{min,max}`
template <class = void>
[[gnu::cold]] Nfa repeated(const Nfa& body, int min, int max, Budget& budget) {
  const int size = static_cast<int>(body.size());
  const int copies = max != unlimited ? max : min > 0 ? min : 1;
  budget.spend(sizeof(NfaNode) * copies * (body.size() + 1));
  Nfa nfa;
  for (int copy = 0; copy < copies; ++copy) {
    if (copy >= min) nfa.push_back({NfaNode::fork, (copies - copy) * (size + 1) + (max == unlimited ? 1 : 0)});
    nfa.insert(nfa.end(), body.begin(), body.end());
  }
  if (max == unlimited) nfa.push_back({NfaNode::fork, -size});
  return nfa;
}

}  // namespace chaku::detail::schema
