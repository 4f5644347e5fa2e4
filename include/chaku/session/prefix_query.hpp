#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "chaku/base/loops.hpp"
#include "chaku/session/session.hpp"

namespace chaku::detail {

/// A hit may end at any multiple of this many tokens.
inline constexpr int hit_block = 64;

/// The last position in `text`, and at or after `floor`, at which a block or a message ends.
inline int last_boundary(std::span<const Token> text, std::span<const Token> end_tokens, int floor = 0) {
  auto end = static_cast<int>(text.size());
  floor = std::max(floor, end / hit_block * hit_block);
  while (end > floor && !includes(end_tokens, text[end - 1])) --end;
  return end;
}

/// The first `length` positions of a cache.
struct Prefix {
  const SessionCache* cache = nullptr;
  int length = 0;
};

/// What a text could begin from, among the caches that it is offered.
struct PrefixMatch {
  Prefix best{};
  int shared = 0;  ///< the longest hit in any of their texts: more than `best`, if their layers cannot go back to it
};

/// A session's search for a prefix that has been computed already.
///
/// A client can see the length of a hit, in its usage or in its timing. If a hit could end anywhere, it could read
/// another's prompt by guessing a token at a time. So only its own client's texts count, and since many people may
/// stand behind one client, a hit confirms nothing less than a whole block, message or sequence.
struct PrefixQuery {
  std::string_view client;
  const Session& session;
  int reusable;                         ///< the most that may come from another cache
  int held;                             ///< the most that its own cache has held, which tell it nothing new
  std::span<const Token> end_tokens{};  ///< each of which ends a message

  /// With LongRoPE, a short sequence's keys are not those of a long one.
  bool can_use(const SessionCache& cache) const {
    return cache.type() == session.options().cache && cache.serves(session.size());
  }

  /// How many tokens it may take from an earlier text of its client. `ends` are the lengths of the whole prompts and
  /// sequences that this text begins with.
  int hit_in(std::span<const Token> earlier, std::span<const int> ends) const {
    const int common = common_prefix(earlier, session.tokens());
    int hit = std::min(common, held);
    for (const int end : ends) hit = end <= common ? std::max(hit, end) : hit;
    return std::min(last_boundary(earlier.first(common), end_tokens, hit), reusable);
  }

  /// Adds to `match` a cache that has computed the first `length` tokens.
  void offer(const SessionCache& cache, int length, PrefixMatch& match) const {
    match.shared = std::max(match.shared, length);
    if (length <= match.best.length) return;
    length = length == session.size() ? cache.resume_point_for_logits(length) : cache.resume_point(length);
    if (length > match.best.length) match.best = {&cache, length};
  }
};

}  // namespace chaku::detail
