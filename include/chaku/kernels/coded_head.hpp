#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "chaku/base/half.hpp"
#include "chaku/kernels/hadamard.hpp"
#include "chaku/kernels/kernels.hpp"

namespace chaku::detail {

/// One position's key or value in one KV head of a quantised cache. After `spread_head`, value `i` is
/// `scale * (codes[i] - centre)`. Each position is rounded on its own, so its bits do not depend on how it came.
template <int Bits>
class CodedHead {
 public:
  static constexpr float centre = ((1 << Bits) - 1) / 2.0F;

  std::uint16_t scale;  ///< in BF16, which has F32's range
  std::array<std::uint8_t, max_head_dim> codes;

  /// Returns false if a value is a NaN, or so large that sums of such would overflow.
  [[gnu::noinline]] bool encode(const float* head, int head_dim) {
    std::array<float, max_head_dim> x;
    std::copy_n(head, head_dim, x.data());
    spread_head(x.data(), head_dim);
    const std::int32_t magnitude = largest_magnitude(x.data(), head_dim);
    if (magnitude > std::bit_cast<std::int32_t>(1e30F)) return false;

    const auto largest = std::bit_cast<float>(magnitude);
    const bool is_zero = largest < 1e-30F;
    scale = is_zero ? 0 : float_to_bf16(best_scale(x.data(), head_dim, largest));
    const float inverse = is_zero ? 0 : 1 / bf16_to_float(scale);
    for (int i = 0; i < head_dim; i += 4) {
      const Ints4 four = nearest_codes(read_as<Floats4>(&x[i]) * inverse);
      const auto pairs = std::bit_cast<std::array<std::uint64_t, 2>>(four);
      write_as(&codes[i], static_cast<std::uint16_t>(pairs[0] | pairs[0] >> 24));
      write_as(&codes[i + 2], static_cast<std::uint16_t>(pairs[1] | pairs[1] >> 24));
    }
    return true;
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

 private:
  /// As bits, in which a NaN is above every number.
  static std::int32_t largest_magnitude(const float* x, int count) {
    Ints4 largest{};
    for (int i = 0; i < count; i += 4) {
      const Ints4 magnitudes = read_as<Ints4>(x + i) & 0x7fffffff;
      largest = magnitudes > largest ? magnitudes : largest;
    }
    return std::max({largest[0], largest[1], largest[2], largest[3]});
  }

  /// `x` is in units of the scale.
  static Ints4 nearest_codes(Floats4 x) {
    constexpr Floats4 top = 2 * centre - Floats4{};
    x += centre + 0.5F;
    x = x > 0 ? x : Floats4{};
    return __builtin_convertvector(x < top ? x : top, Ints4);
  }

  /// Few levels serve best if they clip the largest values a little. This tries a few such ranges, and returns the
  /// least-squares scale of the one that leaves the least error.
  static float best_scale(const float* x, int count, float largest) {
    if constexpr (Bits == 8) return largest / centre;
    float best_fit = 0;
    float best = 0;
    for (const float range : {1.0F, 0.94F, 0.88F, 0.82F}) {
      const float inverse = centre / (range * largest);
      Floats4 products{};
      Floats4 squares{};
      for (int i = 0; i < count; i += 4) {
        const Floats4 scaled = read_as<Floats4>(x + i) * inverse;
        const Floats4 levels = __builtin_convertvector(nearest_codes(scaled), Floats4) - centre;
        products += levels * scaled;
        squares += levels * levels;
      }
      const float product = range * (products[0] + products[1] + products[2] + products[3]);
      const float ratio = product / (squares[0] + squares[1] + squares[2] + squares[3]);
      if (product * ratio <= best_fit) continue;
      best_fit = product * ratio;
      best = ratio;
    }
    return best * (largest / centre);
  }
};

}  // namespace chaku::detail
