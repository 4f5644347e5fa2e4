#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "chaku/base/half.hpp"
#include "chaku/base/wide_vectors.hpp"
#include "chaku/quantize/rounding/encode_block.hpp"

namespace chaku::detail {

using LaneFloats = std::array<float, block_lanes>;

/// The weights that share a scale and a minimum, in each lane. They are rounded from the last to the first.
struct WeightGroup {
  static constexpr int largest = 32;

  std::array<LaneFloats, largest> weights;
  std::array<LaneFloats, largest> costs;  ///< of each weight's squared error
  /// [largest, largest]: weight `i`'s error, times `feedback[j][i]`, is added to each weight `j < i`.
  const float* feedback = nullptr;
};

/// Rounds blocks of any format whose weight is `scale * level(code) + minimum`. For each group it tries a few dozen
/// scales and minimums that the format can store, and the least-squares fit to the codes that each one gives.
class BlockRounder {
 public:
  explicit BlockRounder(Format format)
      : format_(format),
        spec_(info(format)),
        lowest_level_(static_cast<float>(format == Format::q8_0 ? -127 : spec_.level(0))),  // -128 overflows in engines
        highest_level_(static_cast<float>(spec_.level((1 << spec_.bits) - 1))),
        lowest_multiple_(spec_.has_minimum        ? 0.0F
                         : format == Format::q6_k ? -128.0F
                                                  : -32.0F),
        highest_multiple_(spec_.has_minimum ? 63 : -lowest_multiple_ - 1),
        blocks_(block_lanes) {
    for (int code = 0; code < 1 << spec_.bits; ++code) code_of_[spec_.level(code) + 128] = code;
    if (spec_.has_minimum) {
      for (int low = -1; low <= 3; ++low) {
        for (int high = -1; high <= 3; ++high) reaches_.push_back({0.25F * float(low), 0.25F * float(high)});
      }
      return;
    }
    // The extreme weight goes to either end of the levels, or somewhat short of it or beyond.
    const float step = spec_.nonlinear ? 20 : 1;
    const float first = spec_.bits == 4 ? -1.4F : -2.2F;
    for (int i = 0; i < 15; ++i) reaches_.push_back({lowest_level_ - step * (first + 0.2F * float(i)), 0});
    for (int i = 0; i < (spec_.nonlinear ? 12 : format == Format::q8_0 ? 0 : 8); ++i) {
      reaches_.push_back({highest_level_ + step * ((spec_.bits == 4 ? 1.2F : 0.6F) - 0.2F * float(i)), 0});
    }
  }

  /// Begins a block of a two-level format, by choosing the factors that its groups share. `weights` is [block][lane],
  /// with `stride` floats from each weight to the next.
  void choose_factors(const float* weights, std::ptrdiff_t stride) {
    LaneFloats widest{};  // of the scales, with its sign
    LaneFloats deepest{};
    for (int first = 0; first < spec_.block; first += spec_.group) {
      const Range range = range_of(weights + first * stride, stride);
      for (int l = 0; l < block_lanes; ++l) {
        const float scale =
            spec_.has_minimum ? (range.high[l] - range.low[l]) / highest_level_ : range.extreme(l) / lowest_level_;
        if (std::abs(scale) > std::abs(widest[l])) widest[l] = scale;
        deepest[l] = std::min(deepest[l], range.low[l]);
      }
    }
    for (int l = 0; l < block_lanes; ++l) {
      blocks_[l].factor = f16_away_from_zero(widest[l] / (spec_.has_minimum ? highest_multiple_ : lowest_multiple_));
      blocks_[l].minimum_factor = f16_away_from_zero(-deepest[l] / highest_multiple_);
      factors_.scale[l] = f16_to_float(blocks_[l].factor);
      factors_.minimum[l] = -f16_to_float(blocks_[l].minimum_factor);
      inverse_factors_.scale[l] = inverse_of(factors_.scale[l]);
      inverse_factors_.minimum[l] = inverse_of(factors_.minimum[l]);
    }
  }

  /// Rounds `group`, with its feedback or without. `places` says where in the block each of its weights lies.
  template <bool HasFeedback>
  void round(const std::uint8_t* places) {
    const Grid grid = with_wide_vectors([this]() __attribute__((always_inline)) {
      return spec_.nonlinear ? search<true, HasFeedback>() : search<false, HasFeedback>();
    });
    const int index = places[0] / spec_.group;
    for (int l = 0; l < block_lanes; ++l) {
      DecodedBlock& block = blocks_[l];
      if (spec_.two_level()) {
        block.scales[index] = static_cast<std::int8_t>(nearest(grid.scale[l] * inverse_factors_.scale[l]));
        block.minimums[index] = static_cast<std::uint8_t>(nearest(grid.minimum[l] * inverse_factors_.minimum[l]));
      } else {
        block.factor = float_to_f16(grid.scale[l]);
        block.minimum_factor = float_to_f16(grid.minimum[l]);
      }
      for (int j = 0; j < spec_.group; ++j) block.codes[places[j]] = code_of_[static_cast<int>(levels_[j][l]) + 128];
    }
  }

  /// The last group's weight `index`, less what it was rounded to.
  const LaneFloats& error(int index) const { return errors_[index]; }

  /// Writes a lane's block, once all its groups are rounded.
  void store(int lane, std::byte* out) const { encode_block(format_, blocks_[lane], out); }

  WeightGroup group{};  ///< the next to be rounded. As a member, it is known to overlap no other.

 private:
  /// A scale and a minimum in each lane.
  struct Grid {
    LaneFloats scale;
    LaneFloats minimum;
  };

  /// A grid to try. Without a minimum, `low` is the level that the extreme weight goes to. With one, the two say by how
  /// many steps the grid stops short of the lowest weight and of the highest.
  struct Reach {
    float low;
    float high;
  };

  struct Range {
    LaneFloats low;
    LaneFloats high;
    [[gnu::always_inline]] float extreme(int lane) const { return high[lane] > -low[lane] ? high[lane] : low[lane]; }
  };

  /// Sums over a group, weighted by the costs, where `e` is the error and `n` the level.
  struct Sums {
    LaneFloats ee, ne, nn, e, n;
  };

  struct Best {
    Best() { loss.fill(std::numeric_limits<float>::max()); }

    [[gnu::always_inline]] void offer(const Grid& other, const LaneFloats& other_loss) {
      for (int l = 0; l < block_lanes; ++l) {
        const std::array<float, 3> old{grid.scale[l], grid.minimum[l], loss[l]};
        const std::array<float, 3> offered{other.scale[l], other.minimum[l], other_loss[l]};
        const bool is_better = offered[2] < old[2];
        grid.scale[l] = is_better ? offered[0] : old[0];
        grid.minimum[l] = is_better ? offered[1] : old[1];
        loss[l] = is_better ? offered[2] : old[2];
      }
    }

    Grid grid{};
    LaneFloats loss;
  };

  /// g++ vectorises this only in a loop that does nothing further with the result.
  [[gnu::always_inline]] static float clamp(float x, float low, float high) {
    const float raised = x > low ? x : low;
    return raised < high ? raised : high;
  }
  /// For `x` above -256.
  [[gnu::always_inline]] static float nearest(float x) { return float(static_cast<int>(x + 256.5F) - 256); }
  /// 0 for 0.
  [[gnu::always_inline]] static float inverse_of(float x) { return x / (x * x + 1e-36F); }

  static std::uint16_t f16_away_from_zero(float x) {
    const std::uint16_t half = float_to_f16(x);
    const float size = std::abs(f16_to_float(half));
    return size < std::abs(x) && size < largest_f16 ? half + 1 : half;
  }

  [[gnu::always_inline]] Range range_of(const float* weights, std::ptrdiff_t stride) const {
    Range range{};  // from 0: a two-level format's minimum is never above that
    if (spec_.has_minimum && !spec_.two_level()) std::copy_n(weights, block_lanes, range.low.begin());
    range.high = range.low;
    for (int j = 0; j < spec_.group; ++j, weights += stride) {
      for (int l = 0; l < block_lanes; ++l) {
        range.low[l] = weights[l] < range.low[l] ? weights[l] : range.low[l];
        range.high[l] = weights[l] > range.high[l] ? weights[l] : range.high[l];
      }
    }
    return range;
  }

  /// The nearest values that the block can store: F16s, or small multiples of `factors`.
  [[gnu::always_inline]] LaneFloats storable(const LaneFloats& values, const LaneFloats& factors,
                                             const LaneFloats& inverses) const {
    LaneFloats out;
    if (spec_.two_level()) {
      for (int l = 0; l < block_lanes; ++l)
        out[l] = clamp(values[l] * inverses[l], lowest_multiple_, highest_multiple_);
      for (int l = 0; l < block_lanes; ++l) out[l] = factors[l] * nearest(out[l]);
    } else {
      for (int l = 0; l < block_lanes; ++l) out[l] = f16_to_float(float_to_f16(values[l]));
    }
    return out;
  }

  /// The storable grid that is nearest to this one. If the scale must change, the levels keep their `centre`.
  [[gnu::always_inline]] Grid storable(Grid grid, const LaneFloats& centre) const {
    const LaneFloats scale = storable(grid.scale, factors_.scale, inverse_factors_.scale);
    if (!spec_.has_minimum) return {scale, {}};
    for (int l = 0; l < block_lanes; ++l) grid.minimum[l] += (grid.scale[l] - scale[l]) * centre[l];
    return {scale, storable(grid.minimum, factors_.minimum, inverse_factors_.minimum)};
  }

  [[gnu::always_inline]] Grid grid_for(const Range& range, const Reach& reach) const {
    Grid grid{};
    if (spec_.has_minimum) {
      for (int l = 0; l < block_lanes; ++l) {
        grid.scale[l] = (range.high[l] - range.low[l]) / (highest_level_ + reach.low + reach.high);
        grid.minimum[l] = range.low[l] + reach.low * grid.scale[l];
      }
    } else {
      for (int l = 0; l < block_lanes; ++l) grid.scale[l] = range.extreme(l);
      for (int l = 0; l < block_lanes; ++l) grid.scale[l] /= reach.low;
    }
    LaneFloats centre;
    centre.fill(highest_level_ / 2);
    return storable(grid, centre);
  }

  [[gnu::always_inline]] static float nearest_nonlinear_level(float x) {
    const auto level_of = [](int code) -> int { return nonlinear_levels[code]; };
    int level = level_of(0);
#pragma GCC unroll 15
    for (int code = 1; code < 16; ++code) {
      const int below = level_of(code - 1);
      const int above = level_of(code);
      level += -static_cast<int>(x > 0.5F * float(below + above)) & (above - below);
    }
    return float(level);
  }

  /// Weight `j`, with what is fed to it from those that are rounded already.
  [[gnu::always_inline]] void feed(int j, LaneFloats& target) const {
    float sums[block_lanes];  // unrolled, they stay in registers
#pragma GCC unroll 32
    for (int l = 0; l < block_lanes; ++l) sums[l] = group.weights[j][l];
    for (int i = spec_.group - 1; i > j; --i) {
      const float share = group.feedback[j * WeightGroup::largest + i];
#pragma GCC unroll 32
      for (int l = 0; l < block_lanes; ++l) sums[l] += share * errors_[i][l];
    }
#pragma GCC unroll 32
    for (int l = 0; l < block_lanes; ++l) target[l] = sums[l];
  }

  /// Rounds the group to this grid, into `levels_` and `errors_`.
  template <bool IsNonlinear, bool HasFeedback>
  [[gnu::always_inline]] Sums round_to(const Grid& grid) {
    LaneFloats inverse;
    for (int l = 0; l < block_lanes; ++l) inverse[l] = inverse_of(grid.scale[l]);
    Sums sums{};
    for (int j = spec_.group; j-- > 0;) {
      LaneFloats fed;
      if constexpr (HasFeedback) feed(j, fed);
      LaneFloats x;
      for (int l = 0; l < block_lanes; ++l) {
        const float target = HasFeedback ? fed[l] : group.weights[j][l];
        x[l] = clamp((target - grid.minimum[l]) * inverse[l], lowest_level_, highest_level_);
      }
      for (int l = 0; l < block_lanes; ++l) {
        const float target = HasFeedback ? fed[l] : group.weights[j][l];
        const float n = IsNonlinear ? nearest_nonlinear_level(x[l]) : nearest(x[l]);
        const float value = grid.scale[l] * n + grid.minimum[l];
        levels_[j][l] = n;
        errors_[j][l] = group.weights[j][l] - value;
        const float e = target - value;
        const float weighted_e = group.costs[j][l] * e;
        const float weighted_n = group.costs[j][l] * n;
        sums.ee[l] += weighted_e * e;
        sums.ne[l] += weighted_n * e;
        sums.nn[l] += weighted_n * n;
        sums.e[l] += weighted_e;
        sums.n[l] += weighted_n;
      }
    }
    return sums;
  }

  /// Offers the least-squares grid for the levels that `grid` gave, with the loss that it would have at those levels.
  [[gnu::always_inline]] void refit(const Grid& grid, const Sums& sums, const LaneFloats& total_cost,
                                    Best& best) const {
    Grid fit = grid;
    LaneFloats centre{};
    if (spec_.has_minimum) {
      for (int l = 0; l < block_lanes; ++l) centre[l] = sums.n[l] / total_cost[l];
    }
    for (int l = 0; l < block_lanes; ++l) {
      const float spread = 1.0001F * sums.nn[l] - centre[l] * sums.n[l] + 1e-30F;  // positive, if all levels are alike
      const float change = (sums.ne[l] - centre[l] * sums.e[l]) / spread;
      fit.scale[l] += change;
      fit.minimum[l] += sums.e[l] / total_cost[l] - change * centre[l];
    }
    fit = storable(fit, centre);
    LaneFloats loss;
    for (int l = 0; l < block_lanes; ++l) {
      const float a = fit.scale[l] - grid.scale[l];
      const float b = fit.minimum[l] - grid.minimum[l];
      loss[l] = sums.ee[l] + a * (a * sums.nn[l] + 2 * (b * sums.n[l] - sums.ne[l])) +
                b * (b * total_cost[l] - 2 * sums.e[l]);
    }
    best.offer(fit, loss);
  }

  /// Leaves the group rounded to the grid that it returns.
  template <bool IsNonlinear, bool HasFeedback>
  [[gnu::always_inline]] Grid search() {
    const Range range = range_of(group.weights[0].data(), block_lanes);
    LaneFloats total_cost;
    total_cost.fill(1e-30F);
    for (int j = 0; j < spec_.group; ++j) {
      for (int l = 0; l < block_lanes; ++l) total_cost[l] += group.costs[j][l];
    }
    Best tried;
    Best fitted;  // feedback makes its loss an estimate, so it must be tried too
    const auto count = static_cast<int>(reaches_.size());
    constexpr int fits = 2;
    for (int i = 0;; ++i) {
      const Grid grid = i < count ? grid_for(range, reaches_[i]) : i < count + fits ? fitted.grid : tried.grid;
      const Sums sums = round_to<IsNonlinear, HasFeedback>(grid);
      if (i == count + fits) return grid;
      tried.offer(grid, sums.ee);
      refit(grid, sums, total_cost, fitted);
    }
  }

  Format format_;
  FormatInfo spec_;
  float lowest_level_;
  float highest_level_;
  float lowest_multiple_;  // of a two-level block's factor
  float highest_multiple_;
  std::array<std::uint8_t, 256> code_of_{};  // by level + 128
  std::vector<Reach> reaches_;
  std::vector<DecodedBlock> blocks_;
  Grid factors_{};
  Grid inverse_factors_{};
  std::array<LaneFloats, WeightGroup::largest> levels_{};
  std::array<LaneFloats, WeightGroup::largest> errors_{};
};

}  // namespace chaku::detail
