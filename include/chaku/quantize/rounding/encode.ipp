#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "chaku/quant/quantize.hpp"
#include "chaku/quantize/rounding/block_rounder.hpp"
#include "chaku/quantize/rounding/encode.hpp"

namespace chaku::detail {

CHAKU_INLINE void check_encodable(Format format, std::span<const float> weights, std::string_view name) {
  if (info(format).is_float() || !all_finite(weights)) check_in_range(format, weights, name, ErrorCode::bad_file);
  if (info(format).is_float() || all_within(weights, largest_f16)) return;
  fail(ErrorCode::bad_file, name, " holds a weight that is too large for ", to_string(format));
}

/// An error costs what its column's does, and in a large weight it is taken to cost somewhat more.
inline void set_costs(std::span<const float> columns, WeightGroup& group) {
  const auto size = static_cast<int>(columns.size());
  LaneFloats mean{};
  for (int j = 0; j < size; ++j) {
    for (int l = 0; l < block_lanes; ++l) mean[l] += std::abs(group.weights[j][l]) / static_cast<float>(size);
  }
  for (int j = 0; j < size; ++j) {
    for (int l = 0; l < block_lanes; ++l) {
      const float relative = group.weights[j][l] / (mean[l] + 1e-30F);
      group.costs[j][l] = columns[j] * (3 + relative * relative);
    }
  }
}

/// A row's blocks in the order of rounding. Each makes up for its share of the earlier ones' error along the inputs'
/// main direction. That is `ErrorFeedback` for a Hessian that is diagonal but for one direction, and needs no solver.
struct BlockOrder {
  BlockOrder(const ErrorCosts& given, int block) : costs(given.columns), shares(costs.size()) {
    const std::vector<float>& direction = given.direction;
    std::vector<std::pair<double, int>> reaches;  // how cheaply each block can move along the direction
    for (int first = 0; first < std::ssize(costs); first += block) {
      double reach = 0;
      for (int j = first; j < first + block; ++j) reach += direction[j] * direction[j] / costs[j];
      reaches.emplace_back(reach, first);
    }
    std::ranges::sort(reaches);
    double later = 1;
    for (const auto& [reach, first] : reaches) {
      for (int j = first; j < first + block; ++j) {
        shares[j] = static_cast<float>(direction[j] / costs[j] / (later + reach));
        costs[j] += static_cast<float>(direction[j] * direction[j] / later);
      }
      later += reach;
      firsts.push_back(first);
    }
    std::ranges::reverse(firsts);
  }

  std::vector<int> firsts;    ///< each block's first column
  std::vector<float> costs;   ///< of each column's error, once the later blocks have made up for it
  std::vector<float> shares;  ///< of the error so far, that each column's weight moves by
};

CHAKU_INLINE void encode_rows(Format format, std::span<const float> rows, std::byte* out, const ErrorCosts& costs) {
  if (!can_encode(format)) fail(ErrorCode::unsupported, "chaku reads ", to_string(format), " but cannot write it");
  const FormatInfo& spec = info(format);
  require(rows.size() % spec.block == 0, rows.size(), " weights cannot be stored as ", spec.name,
          ", which needs a multiple of ", spec.block);
  if (spec.is_float()) return quantize_floats(format, rows.data(), static_cast<int>(rows.size()), out);
  if (costs.columns.empty()) {  // each block is a row of its own
    return encode_rows(format, rows, out, {std::vector(spec.block, 1.0F), std::vector(spec.block, 0.0F)});
  }

  const std::size_t cols = costs.columns.size();
  const std::size_t row_bytes = stored_bytes(format, cols);
  const BlockOrder order(costs, spec.block);
  BlockRounder rounder(format);
  WeightGroup& group = rounder.group;
  std::vector<float> weights(std::size_t{block_lanes} * spec.block);  // [weight][lane]
  std::array<std::uint8_t, 256> places;
  std::iota(places.begin(), places.end(), 0);
  for (std::size_t top = 0; top < rows.size() / cols; top += block_lanes) {
    const auto lanes = static_cast<int>(std::min<std::size_t>(block_lanes, rows.size() / cols - top));
    LaneFloats error{};  // along the direction
    for (const int left : order.firsts) {
      for (int l = 0; l < lanes; ++l) {
        const float* const row = &rows[(top + l) * cols];
        const float so_far = error[l];
        for (int j = left; j < left + spec.block; ++j) {
          const float moved = std::clamp(row[j] + order.shares[j] * so_far, -largest_f16, largest_f16);
          weights[(j - left) * block_lanes + l] = moved;
          error[l] += costs.direction[j] * (row[j] - moved);
        }
      }
      if (spec.two_level()) rounder.choose_factors(weights.data(), block_lanes);
      for (int first = 0; first < spec.block; first += spec.group) {
        for (int j = 0; j < spec.group; ++j) {
          std::copy_n(&weights[(first + j) * block_lanes], block_lanes, group.weights[j].begin());
        }
        set_costs(std::span(order.costs).subspan(left + first, spec.group), group);
        rounder.round<false>(&places[first]);
        for (int j = 0; j < spec.group; ++j) {
          for (int l = 0; l < block_lanes; ++l) error[l] += costs.direction[left + first + j] * rounder.error(j)[l];
        }
      }
      for (int l = 0; l < lanes; ++l) rounder.store(l, out + (top + l) * row_bytes + stored_bytes(format, left));
    }
  }
}

}  // namespace chaku::detail
