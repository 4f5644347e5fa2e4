#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "chaku/base/compiled.hpp"
#include "chaku/cache/delta_state.hpp"
#include "chaku/ops/scratch.hpp"

// All of a Gated DeltaNet that lies between its projections, as one job for the threads.
namespace chaku::detail {

/// Its small weights, laid out for the job.
struct DeltaConstants {
  /// `conv` is [channels, taps], or empty for a block that will not run. `a_log` and `dt_bias` are [value_heads], and
  /// `gain` is [value_dim].
  CHAKU_INLINE DeltaConstants(const DeltaShape& sizes, std::span<const float> conv, std::span<const float> a_log,
                              std::span<const float> dt_bias, std::span<const float> gain, float norm_eps);

  DeltaShape shape;
  std::vector<float> taps;   ///< [key_heads, taps, `DeltaTail::width`]
  std::vector<float> rates;  ///< -exp(a_log)
  std::vector<float> biases;
  std::vector<float> gains;  ///< of the norms of K, Q and the output, one after another
  float eps;
};

/// The projections of a batch's rows.
struct DeltaRows {
  Rows qkv;  ///< [rows, channels]
  Rows z;    ///< [rows, value_heads * value_dim]; the result takes its place
  Rows b;    ///< [rows, value_heads]
  Rows a;    ///< the same
};

/// An item is one key head of one sequence, which a thread takes through all the rows while its matrices are in cache.
class DeltaJob {
 public:
  CHAKU_INLINE DeltaJob(Pass& pass, const DeltaConstants& constants, const DeltaRows& rows, std::size_t sequences);

  /// Advances `state` by `count` rows, from `row` on. Its new floats are written by `run`.
  CHAKU_INLINE void add(DeltaState& state, int row, int count);
  CHAKU_INLINE void run();

 private:
  class Head;

  /// Where a state's floats go once it has taken in `end` of the pass's positions, or spans.
  struct Version {
    int end;
    float* floats;
  };
  struct Sequence {
    int row;
    int rows;
    int position;
    const float* tail;
    const float* matrices;  ///< null for zeros
    const Version* new_tails;
    const Version* new_matrices;
  };

  Pass& pass_;
  const DeltaConstants& constants_;
  DeltaRows rows_;
  List<Sequence> sequences_;
  List<Version> versions_;
};

}  // namespace chaku::detail

#ifndef CHAKU_COMPILED
#include "chaku/cache/delta_rule.ipp"
#endif
