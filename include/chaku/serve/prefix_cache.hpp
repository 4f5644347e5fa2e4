#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <span>
#include <vector>

#include "chaku/model/session_state.hpp"

namespace chaku::detail {

inline int common_prefix(std::span<const Token> first, std::span<const Token> second) {
  return static_cast<int>(std::ranges::mismatch(first, second).in1 - first.begin());
}

/// The first `length` positions of a cache.
struct Prefix {
  const SessionCache* cache = nullptr;
  int length = 0;
};

/// What a text could begin from, among the caches that it is offered.
struct PrefixMatch {
  Prefix best{};
  int shared = 0;  ///< the most tokens that any has in common with it: more than `best`, if a window has moved on

  /// `cache` has computed the text's first `length` tokens.
  void offer(const SessionCache& cache, int length) {
    shared = std::max(shared, length);
    if (length > best.length && cache.can_resume_at(length)) best = {&cache, length};
  }
};

/// The caches of sequences that have ended or are paused. They share pages with each other and with running sequences,
/// as forks do. A request that uses an entry comes back as a newer one, which keeps just the pages that it used.
class PrefixCache {
 public:
  /// An entry has a pointer to each of its pages, and a search reads every entry.
  static constexpr std::size_t most_entries = 1024;

  /// Keeps the first `length` tokens that the session has computed, as the most recently used. The entry takes the
  /// place of those whose texts it could serve as well.
  void keep(const SessionState& session, int length) {
    if (length == 0 || !session.cache.can_resume_at(length)) return;
    const auto tokens = std::span(session.tokens).first(length);
    int shortest = length;
    entries_.remove_if([&](const Entry& old) {
      const bool is_covered =
          common_prefix(old.tokens, tokens) == std::ssize(old.tokens) && session.cache.can_resume_at(old.shortest);
      if (is_covered) shortest = std::min(shortest, old.shortest);
      return is_covered;
    });
    entries_.push_front({{tokens.begin(), tokens.end()}, session.cache, shortest});
    entries_.front().cache.truncate(length);
    if (entries_.size() > most_entries) entries_.pop_back();
  }
  void keep(const SessionState& session) { keep(session, session.cache.size()); }

  /// The longest prefix of `tokens` that is here. It is valid until this object next changes.
  PrefixMatch find(std::span<const Token> tokens) const {
    PrefixMatch match;
    for (const Entry& entry : entries_) match.offer(entry.cache, common_prefix(entry.tokens, tokens));
    return match;
  }

  /// Lets go of at most this many pages from the end of the least recently used entry, whose start may yet serve.
  /// An entry that is cut to behind its windows goes whole. Returns false if there is no entry.
  bool evict(std::size_t pages) {
    if (entries_.empty()) return false;
    Entry& oldest = entries_.back();
    const auto held = ceil_div<std::size_t>(oldest.tokens.size(), page_positions);
    oldest.tokens.resize((held - std::min(held, pages)) * page_positions);
    oldest.cache.truncate(static_cast<int>(oldest.tokens.size()));
    if (oldest.cache.size() == 0) entries_.pop_back();
    return true;
  }

 private:
  struct Entry {
    std::vector<Token> tokens;
    SessionCache cache;
    int shortest;  ///< the least of its own length and those of the entries whose place it has taken
  };

  std::list<Entry> entries_;  // the most recently used first
};

}  // namespace chaku::detail
