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

/// Positions in a prompt, which tell a later turn of its conversation from another branch. All are 0 if they are not
/// known, or if the model's checkpoints hold no states, so that an old turn costs little.
struct Turn {
  int query = 0;    ///< the checkpoint after the user's last message
  int opening = 0;  ///< the checkpoint before the reply; later than that if tools have been called since
  int end = 0;
};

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
  /// The entry takes the place of those that it supersedes.
  ///
  /// A session that stopped within its prompt, whose length is the first of `ends`, leaves the rest of that block's
  /// tokens too. A text that has those as well gets all that was computed, though no hit could otherwise end there.
  void keep(const std::string& client, const Session& session, std::vector<int> ends = {}, Turn turn = {}) {
    if (session.computed() == 0) return;
    const int known = std::min(round_up(session.computed(), hit_block), ends.empty() ? 0 : ends.front());
    const auto tokens = session.tokens().first(std::max(session.computed(), known));
    Entry entry{client, {tokens.begin(), tokens.end()}, std::move(ends), session.states(), turn};
    entry.cache.cut(session.computed());
    entry.cache.shrink_to_fit();
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto old = next++;
      if (old->client != client || old->cache.is_long() != entry.cache.is_long()) continue;
      const int common = common_prefix(old->tokens, tokens);
      if (!supersedes(entry, *old, common)) continue;
      for (const int end : old->ends) {
        if (end <= common && !includes(entry.ends, end)) entry.ends.push_back(end);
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
      query.offer(entry.cache, std::min(query.hit_in(entry.tokens, entry.ends), entry.cache.size()), match);
    }
    return match;
  }

  /// Frees something of the entry whose age is greatest, once weighted by how little its cheapest part is missed. So a
  /// few conversations give up their spare checkpoints, and then their last replies, before any loses its prompt, but
  /// one that is long idle goes first. An entry with nothing to spare loses this many pages from its end, since its
  /// start may yet serve, or one checkpoint's stretch if it is recurrent.
  ///
  /// Returns false if all that is left is worth more than a checkpoint of `highest` priority in the newest entry.
  bool evict(std::size_t pages, Priority highest = Priority::vital) {
    auto victim = entries_.end();
    int greatest = age_weight(highest);
    int age = 0;
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (const int weighted = ++age * age_weight(entry->lowest_priority()); weighted >= greatest) {
        victim = entry;
        greatest = weighted;
      }
    }
    if (victim == entries_.end()) return false;
    SessionCache& cache = victim->cache;
    if (cache.free_checkpoint(Priority::likely)) return true;
    const auto held = ceil_div<std::size_t>(cache.size(), page_positions);
    cache.truncate(victim->has_reply()          ? victim->turn.opening
                   : cache.rewind_margin() == 0 ? cache.size() - 1
                                                : static_cast<int>(held - std::min(held, pages)) * page_positions);
    cache.cut(cache.size());
    victim->tokens.resize(cache.size());
    forget_lost_ends(*victim);
    if (cache.size() == 0) erase(victim);
    return true;
  }

 private:
  struct Entry {
    std::string client;
    std::vector<Token> tokens;  // those of the cache, and perhaps the rest of their block
    std::vector<int> ends;
    SessionCache cache;
    Turn turn;
    std::size_t bytes = 0;

    bool has_reply() const { return turn.opening > 0 && cache.size() > turn.opening; }
    Priority lowest_priority() const {
      Priority lowest = has_reply() ? Priority::likely : Priority::vital;
      for (const SessionCheckpoint& one : cache.checkpoints()) {
        if (one.holds_states()) lowest = std::min(lowest, one.priority);
      }
      return lowest;
    }
  };

  static int age_weight(Priority priority) {
    return priority == Priority::vital ? 1 : priority == Priority::likely ? 4 : 16;
  }

  /// Whether `entry`, whose text has `common` tokens of the old one's, can go back to its end. Or whether it is a later
  /// turn of that conversation, where the old replies would otherwise keep their states until memory ran out. If the
  /// template has rewritten the old prompt, no next turn can use them. If not, the old reply may be one of several
  /// choices, and gets a turn's grace.
  static bool supersedes(const Entry& entry, const Entry& old, int common) {
    const bool has_all = common == std::ssize(old.tokens);
    common = std::min({common, old.cache.size(), entry.cache.size()});
    if (has_all && entry.cache.resume_point(common) == old.cache.size()) return true;
    const int replies = entry.turn.query > common ? old.turn.query : old.turn.opening;
    if (replies == 0 || common < replies || entry.cache.resume_point(common) < replies) return false;
    int later_turns = 0;
    for (const SessionCheckpoint& one : entry.cache.checkpoints()) {
      later_turns += one.is_lasting && one.position > common ? 1 : 0;
    }
    return later_turns > (common < old.turn.end ? 0 : 1);
  }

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
