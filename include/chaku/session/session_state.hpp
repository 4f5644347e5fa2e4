#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "chaku/cache/cache_pool.hpp"
#include "chaku/model/model.hpp"

namespace chaku {

/// How a `Session` is set up.
struct SessionOptions {
  CacheType cache = CacheType::f16;
  int context = 0;  ///< the most tokens that the session may hold; 0 for the model's. A limit, not an allocation.
  int chunk = 512;  ///< the most tokens in one pass, which bounds the scratch memory
  /// Where the cache's pages come from; null for no limit. Set it to a pool's address: `.pool = &pool`.
  CachePoolPtr pool{};
  int checkpoints = 8;  ///< the most that it keeps; see `Session::checkpoint`
};

namespace detail {

/// Says that a session is in the middle of something, and has called out to the user's code. A copy is not.
class BusyFlag {
 public:
  BusyFlag() = default;
  BusyFlag(const BusyFlag& /*other*/) noexcept {}
  BusyFlag& operator=(const BusyFlag&) = default;

  bool is_set() const { return is_set_; }
  void set(bool is_set) { is_set_ = is_set; }

  void require_clear() const {
    require(!is_set_, "a callback or a hook cannot change or run the session that is calling it. ",
            "It may read, fork or save it");
  }

 private:
  bool is_set_ = false;
};

/// Sets a flag for as long as it lives.
class Busy {
 public:
  explicit Busy(BusyFlag& flag) : flag_(flag) {
    flag.require_clear();
    flag.set(true);
  }
  Busy(const Busy&) = delete;
  Busy& operator=(const Busy&) = delete;
  ~Busy() { flag_.set(false); }

 private:
  BusyFlag& flag_;
};

/// What a `Session` holds. Only it and the scheduler work on this. Whenever the user's code runs it
/// is whole: the cache holds the first of the tokens, and the logits, if there are any, follow the last.
struct SessionState {
  Model model;
  SessionOptions options;
  SessionCache cache;
  std::vector<float> logits;
  std::vector<Token> tokens{};
  bool has_logits = false;
  BusyFlag busy{};
  int planned_size = 0;  ///< of a text that comes in pieces, all of which are to take the whole's LongRoPE table

  int size() const { return static_cast<int>(tokens.size()); }
  /// Empties the cache if the tokens have come to call for LongRoPE's other table.
  void fit_cache() noexcept { cache.fit(std::max(size(), planned_size)); }
};

}  // namespace detail
}  // namespace chaku
