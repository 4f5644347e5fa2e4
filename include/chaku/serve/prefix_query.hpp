#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "chaku/session/session_state.hpp"

namespace chaku::detail {

inline int common_prefix(std::span<const Token> first, std::span<const Token> second) {
  return static_cast<int>(std::ranges::mismatch(first, second).in1 - first.begin());
}

/// A hit may end at any multiple of this many tokens.
inline constexpr int hit_block = 64;

/// A request's search for a prefix that has been computed already.
///
/// A client can see the length of a hit, in its usage or in its timing. If a hit could end anywhere, it could read
/// another's prompt by guessing a token at a time. So only its own client's texts count, and since many people may
/// stand behind one client, a hit confirms nothing less than a whole block, message or sequence.
struct PrefixQuery {
  std::string_view client;
  std::span<const Token> tokens;
  int reusable;                       ///< the most that may come from another cache
  int held;                           ///< the most that its own cache has held, which tell it nothing new
  std::span<const Token> end_tokens;  ///< each of which ends a message

  /// With LongRoPE, a short sequence's keys are not those of a long one.
  bool can_use(const SessionCache& cache) const { return cache.serves(static_cast<int>(tokens.size())); }

  /// How many tokens it may take from an earlier text of its client. `ends` are the lengths of the whole prompts and
  /// sequences that this text begins with.
  int hit_in(std::span<const Token> earlier, std::span<const int> ends) const {
    const int common = common_prefix(earlier, tokens);
    int hit = std::max(common / hit_block * hit_block, std::min(common, held));
    for (const int end : ends) hit = end <= common ? std::max(hit, end) : hit;
    int message_end = common;
    while (message_end > hit && std::ranges::count(end_tokens, tokens[message_end - 1]) == 0) --message_end;
    return std::min(message_end, reusable);
  }
};

/// The first `length` positions of a cache.
struct Prefix {
  const SessionCache* cache = nullptr;
  int length = 0;
};

/// What a text could begin from, among the caches that it is offered.
struct PrefixMatch {
  Prefix best{};
  int shared = 0;  ///< the longest hit in any of their texts: more than `best`, if a window has moved on

  /// `cache` has computed the text's first `length` tokens.
  void offer(const SessionCache& cache, int length) {
    shared = std::max(shared, length);
    if (length > best.length && cache.can_resume_at(length)) best = {&cache, length};
  }
};

}  // namespace chaku::detail
