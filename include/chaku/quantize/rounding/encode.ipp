#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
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

/// An error in a large weight is taken to cost somewhat more.
inline void set_costs_by_size(int size, WeightGroup& group) {
  LaneFloats mean{};
  for (int j = 0; j < size; ++j) {
    for (int l = 0; l < block_lanes; ++l) mean[l] += std::abs(group.weights[j][l]) / static_cast<float>(size);
  }
  for (int j = 0; j < size; ++j) {
    for (int l = 0; l < block_lanes; ++l) {
      const float relative = group.weights[j][l] / (mean[l] + 1e-30F);
      group.costs[j][l] = 3 + relative * relative;
    }
  }
}

CHAKU_INLINE void encode_rows(Format format, std::span<const float> rows, std::byte* out,
                              std::span<const float> costs) {
  if (!can_encode(format)) fail(ErrorCode::unsupported, "chaku reads ", to_string(format), " but cannot write it");
  const FormatInfo& spec = info(format);
  require(rows.size() % spec.block == 0, rows.size(), " weights cannot be stored as ", spec.name,
          ", which needs a multiple of ", spec.block);
  if (spec.is_float()) return quantize_floats(format, rows.data(), static_cast<int>(rows.size()), out);

  BlockRounder rounder(format);
  WeightGroup& group = rounder.group;
  std::vector<float> weights(std::size_t{block_lanes} * spec.block);  // [weight][lane]
  std::array<std::uint8_t, 256> places;
  std::iota(places.begin(), places.end(), 0);
  for (std::size_t done = 0; !rows.empty(); done += std::size_t{block_lanes} * spec.block) {
    const auto blocks = static_cast<int>(std::min<std::size_t>(block_lanes, rows.size() / spec.block));
    for (int l = 0; l < blocks; ++l, rows = rows.subspan(spec.block)) {
      for (int j = 0; j < spec.block; ++j) weights[j * block_lanes + l] = rows[j];
    }
    if (spec.two_level()) rounder.choose_factors(weights.data(), block_lanes);
    for (int first = 0; first < spec.block; first += spec.group) {
      for (int j = 0; j < spec.group; ++j) {
        std::copy_n(&weights[(first + j) * block_lanes], block_lanes, group.weights[j].begin());
      }
      set_costs_by_size(spec.group, group);
      for (int l = 0; !costs.empty() && l < blocks; ++l) {
        const float* const own = &costs[(done + l * spec.block) % costs.size() + first];
        for (int j = 0; j < spec.group; ++j) group.costs[j][l] *= own[j];
      }
      rounder.round<false>(&places[first]);
    }
    for (int l = 0; l < blocks; ++l, out += spec.block_bytes) rounder.store(l, out);
  }
}

}  // namespace chaku::detail
