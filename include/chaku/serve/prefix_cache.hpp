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

/// The caches of sequences that have ended or are paused. They share pages with each other and with running sequences,
/// as forks do. A request that uses an entry comes back as a newer one, which keeps just the pages that it used.
class PrefixCache {
 public:
  /// An entry has a pointer to each of its pages, and a search reads every entry.
  static constexpr std::size_t most_entries = 1024;

  /// Keeps what the session has computed, as the most recently used.
  void keep(const SessionState& session) {
    const auto tokens = std::span(session.tokens).first(session.cache.size());
    if (tokens.empty()) return;
    entries_.remove_if([&](const Entry& old) { return common_prefix(old.tokens, tokens) == std::ssize(old.tokens); });
    entries_.push_front({{tokens.begin(), tokens.end()}, session.cache});
    if (entries_.size() > most_entries) entries_.pop_back();
  }

  /// The longest prefix of `tokens` that is here. It is valid until this object next changes.
  Prefix find(std::span<const Token> tokens) const {
    Prefix best;
    for (const Entry& entry : entries_) {
      if (const int length = common_prefix(entry.tokens, tokens); length > best.length) best = {&entry.cache, length};
    }
    return best;
  }

  /// Lets go of at most this many pages from the end of the least recently used entry, whose start may yet serve.
  /// Returns false if there is no entry.
  bool evict(std::size_t pages) {
    if (entries_.empty()) return false;
    Entry& oldest = entries_.back();
    const auto held = ceil_div<std::size_t>(oldest.tokens.size(), page_positions);
    oldest.tokens.resize((held - std::min(held, pages)) * page_positions);
    oldest.cache.truncate(static_cast<int>(oldest.tokens.size()));
    if (oldest.tokens.empty()) entries_.pop_back();
    return true;
  }

 private:
  struct Entry {
    std::vector<Token> tokens;
    SessionCache cache;
  };

  std::list<Entry> entries_;  // the most recently used first
};

}  // namespace chaku::detail
