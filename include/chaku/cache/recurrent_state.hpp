#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/cache/layer_state.hpp"

namespace chaku {

/// A fixed number of floats that sum up a sequence, such as a convolution's last inputs. They begin as zeros.
///
/// A pass reads the committed floats and writes others, which then take their place. So decode copies nothing, an undo
/// costs nothing, and forks share the committed floats. It cannot go back: the session's checkpoints do that.
class RecurrentState final : public LayerState {
 public:
  /// What a state's first step is given as `before`.
  enum class Start {
    zeros,
    nothing,  ///< an empty span, which spares a large state the writing and reading of zeros
  };

  CHAKU_INLINE explicit RecurrentState(int floats, Start start = Start::zeros);

  /// Takes in `count` positions. For each run of them, in order, it calls `step(first, count, before, after)`, which
  /// must write all of `after`. `first` counts from 0. The spans never overlap, and last until the next `advance`.
  /// There is one run, and one more for each of speculation's guesses.
  template <class Step>
  void advance(int count, const Step& step) {
    for (int first = 0; first < count;) {
      const Run run = begin_run(count - first);
      step(first, run.count, run.before, std::span<float>(run.after, floats_));
      first += run.count;
    }
  }

  int floats() const { return static_cast<int>(floats_); }
  /// The floats after `size()` positions; empty if that is 0.
  CHAKU_INLINE std::span<const float> values() const;

  /// Makes this state, which is empty and as large, a fork of `other`.
  CHAKU_INLINE void share(const RecurrentState& other);

  CHAKU_INLINE std::unique_ptr<LayerState> fork() const override;
  int size() const override { return versions_.empty() ? 0 : versions_.back().length; }
  CHAKU_INLINE void reserve(int count, int guesses) override;
  CHAKU_INLINE void commit(int length) noexcept override;
  CHAKU_INLINE void truncate(int length) noexcept override;
  int resume_point(int position) const noexcept override { return position == committed() ? position : 0; }
  int rewind_margin() const noexcept override { return 0; }

  CHAKU_INLINE double bytes() const override;
  /// The committed floats, and room for the next pass to write.
  std::size_t bytes_at(int positions) const override { return positions > 0 ? 2 * block_bytes() : 0; }
  CHAKU_INLINE std::size_t bytes_to_grow(int count, int chunk, int guesses) const override;
  CHAKU_INLINE std::size_t table_bytes() const override;
  void shrink_to_fit() override { spares_.clear(); }
  void draw_on(const CachePool& pool) override { budget_ = detail::budget_of(pool); }

  CHAKU_INLINE void save(StateWriter& file, int length) const override;
  CHAKU_INLINE void load(StateReader& file, int length) override;
  RecurrentState* recurrent_state() override { return this; }

 private:
  struct Block;
  /// The floats after `length` positions.
  struct Version {
    int length;
    std::shared_ptr<Block> block;
  };
  struct Run {
    int count;
    std::span<const float> before;
    float* after;
  };

  int committed() const { return versions_.empty() ? 0 : versions_.front().length; }
  std::size_t block_bytes() const { return floats_ * sizeof(float); }
  CHAKU_INLINE Run begin_run(int most);
  CHAKU_INLINE std::shared_ptr<Block> new_block() const;
  CHAKU_INLINE std::shared_ptr<Block> take_block();
  CHAKU_INLINE void recycle(std::shared_ptr<Block> block) noexcept;

  std::size_t floats_;
  Start start_;
  std::vector<Version> versions_;               // the committed one, and then those of the pass in hand
  std::vector<std::shared_ptr<Block>> spares_;  // which no fork holds
  int first_guess_ = unlimited;                 // a position of the pass in hand
  std::vector<float> copy_;                     // `before`, when a layer takes a pass's rows in two calls
  std::shared_ptr<detail::PageBudget> budget_;  // null for no limit
};

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/cache/recurrent_state.ipp"
#endif
