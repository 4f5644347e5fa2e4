#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "chaku/base/bytes.hpp"
#include "chaku/base/half.hpp"
#include "chaku/kernels/hadamard.hpp"
#include "chaku/kernels/kernels.hpp"
#include "chaku/quant/panel.hpp"

namespace chaku::detail {

/// Codes count from zero, and stand for levels that lie evenly about it.
constexpr float centre_of_codes(int bits) { return static_cast<float>((1 << bits) - 1) / 2; }
/// Sums of larger values might overflow. A head whose values are all below its inverse counts as zero.
inline constexpr float largest_coded = 1e30F;
/// Fewer than 8 bits serve best if they clip the largest values a little. These shares of the largest are tried.
inline constexpr std::array clipped_ranges{1.0F, 0.94F, 0.88F, 0.82F};

/// One position's key or value in one KV head of a quantised cache. After `spread_head`, value `i` is
/// `scale * (codes[i] - centre)`. Each position is rounded on its own, so its bits do not depend on how it came.
template <int Bits>
struct CodedHead {
  static constexpr float centre = centre_of_codes(Bits);

  std::uint16_t scale;  ///< in BF16, which has F32's range
  std::array<std::uint8_t, max_head_dim> codes;

  /// Returns false if a value is a NaN, or too large.
  bool encode(const Kernels& kernels, const float* head, int head_dim) {
    alignas(line_bytes) std::array<float, max_head_dim> x;
    std::copy_n(head, head_dim, x.data());
    spread_head(kernels.hadamard, x.data(), head_dim);
    return kernels.to_codes(x.data(), head_dim, Bits, codes.data(), scale);
  }

  float value(int i) const { return bf16_to_float(scale) * (static_cast<float>(codes[i]) - centre); }

  /// As a session file has it: the scale, and then the codes' bits, lowest first.
  void pack(int head_dim, std::byte* out) const {
    write_as(out, scale);
    out += sizeof scale;
    for (int first = 0; first < head_dim; first += 8, out += Bits) {
      std::uint64_t bits = 0;
      for (int i = 0; i < 8; ++i) bits |= std::uint64_t{codes[first + i]} << (i * Bits);
      std::memcpy(out, &bits, Bits);
    }
  }

  void unpack(const std::byte* in, int head_dim) {
    scale = read_as<std::uint16_t>(in);
    in += sizeof scale;
    for (int first = 0; first < head_dim; first += 8, in += Bits) {
      std::uint64_t bits = 0;
      std::memcpy(&bits, in, Bits);
      for (int i = 0; i < 8; ++i) codes[first + i] = bits >> (i * Bits) & ((1U << Bits) - 1);
    }
  }
};

}  // namespace chaku::detail
