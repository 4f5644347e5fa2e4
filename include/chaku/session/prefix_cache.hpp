#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "chaku/base/loops.hpp"
#include "chaku/session/prefix_query.hpp"

namespace chaku::detail {

/// The caches of sequences that have ended or are paused, for the engine and for draft models. They share memory with
/// each other and with running sequences, as forks do, and keep their sessions' checkpoints. A session that uses an
/// entry comes back as a newer one, which keeps just the pages that it used.
class PrefixCache {
 public:
  /// A search reads every entry.
  explicit PrefixCache(std::size_t most_entries = 1024) : most_entries_(most_entries) {}

  /// The memory of the entries' tokens and page tables, which they do not share. Their pages are the pool's to count.
  std::size_t bytes() const { return bytes_; }

  /// Keeps what a client's session has computed, as the most recently used. `ends` are as for `PrefixQuery::hit_in`.
  /// The entry takes the place of those whose texts it goes on from, if it can go back to their ends.
  void keep(const std::string& client, const Session& session, std::vector<int> ends = {}) {
    if (session.computed() == 0) return;
    const auto tokens = session.tokens().first(session.computed());
    Entry entry{client, {tokens.begin(), tokens.end()}, std::move(ends), session.states()};
    entry.cache.cut(session.computed());
    entry.cache.shrink_to_fit();
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto old = next++;
      const int size = old->cache.size();
      if (old->client != client || common_prefix(old->tokens, tokens) < size) continue;
      if (old->cache.is_long() != entry.cache.is_long() || entry.cache.resume_point(size) < size) continue;
      for (const int end : old->ends) {
        if (!includes(entry.ends, end)) entry.ends.push_back(end);
      }
      erase(old);
    }
    forget_lost_ends(entry);
    entry.bytes = sizeof(Entry) + entry.client.capacity() + entry.tokens.capacity() * sizeof(Token) +
                  entry.ends.capacity() * sizeof(int) + entry.cache.table_bytes();
    bytes_ += entries_.emplace_front(std::move(entry)).bytes;
    if (entries_.size() > most_entries_) erase(std::prev(entries_.end()));
  }

  /// The longest hit that is here. It is valid until this object next changes.
  PrefixMatch find(const PrefixQuery& query) const {
    PrefixMatch match;
    for (const Entry& entry : entries_) {
      if (entry.client != query.client || !query.can_use(entry.cache)) continue;
      query.offer(entry.cache, query.hit_in(entry.tokens, entry.ends), match);
    }
    return match;
  }

  /// Cuts this many pages from the end of the least recently used entry, whose start may yet serve, and more if its
  /// layers cannot resume there. Returns false if there is no entry.
  bool evict(std::size_t pages) {
    if (entries_.empty()) return false;
    Entry& oldest = entries_.back();
    const auto held = ceil_div<std::size_t>(oldest.tokens.size(), page_positions);
    oldest.cache.truncate(static_cast<int>(held - std::min(held, pages)) * page_positions);
    oldest.cache.cut(oldest.cache.size());
    oldest.tokens.resize(oldest.cache.size());
    forget_lost_ends(oldest);
    if (oldest.cache.size() == 0) erase(std::prev(entries_.end()));
    return true;
  }

 private:
  struct Entry {
    std::string client;
    std::vector<Token> tokens;
    std::vector<int> ends;
    SessionCache cache;
    std::size_t bytes = 0;
  };

  /// An end beyond its tokens would pass to an entry with another text there, and let a hit end in mid-message.
  static void forget_lost_ends(Entry& entry) {
    erase_where(entry.ends, [&](int end) { return end > std::ssize(entry.tokens); });
  }

  void erase(std::list<Entry>::iterator entry) {
    bytes_ -= entry->bytes;
    entries_.erase(entry);
  }

  std::size_t most_entries_;
  std::list<Entry> entries_;  // the most recently used first
  std::size_t bytes_ = 0;
};

}  // namespace chaku::detail
