#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "chaku/io/assemble.hpp"
#include "chaku/model/decoder.hpp"

namespace chaku {

/// How `random_model` makes its weights.
struct RandomOptions {
  Format format = Format::f16;  ///< as `LoadOptions::quantize`
  int layers = 0;               ///< if not 0, in place of the config's; the decoder's must then be that or `Dynamic`
  std::uint64_t seed = 0;
  std::optional<Runtime> runtime{};
};

namespace detail {

/// Uniform values of unit gain for a matrix, around 1 for a norm's gain, and around 0 for a bias. Each row has a
/// generator of its own, Knuth's linear congruential one, so threads may read rows in any order.
inline Tensor random_tensor(const Part& part, std::uint64_t seed) {
  const float centre = part.is_matrix() || part.is_bias ? 0 : 1;
  const float reach = part.is_matrix() ? std::sqrt(3.0F / static_cast<float>(part.cols)) : 0.25F;
  const auto read = [=](int first, int count, std::byte* out) {
    for (int row = first; row < first + count; ++row) {
      const std::array<std::int32_t, 4> key{static_cast<int>(part.kind), part.layer, part.is_bias ? 1 : 0, row};
      std::uint64_t state = hash(std::as_bytes(std::span(key)), seed + (std::uint64_t{1} << 32) * (part.expert + 1));
      for (int col = 0; col < part.cols; ++col, out += sizeof(float)) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        write_as(out, centre + static_cast<float>(static_cast<std::int32_t>(state >> 32)) * (reach * 0x1p-31F));
      }
    }
  };
  return {Format::f32, part.rows, part.cols, read};
}

inline TensorSource random_source(std::uint64_t seed) {
  return [=](const Part& part) { return random_tensor(part, seed); };
}

}  // namespace detail

/// A model with seeded random weights, for timing and for tests.
template <class D = Decoder<>>
D random_model(Config config, const RandomOptions& options = {}) {
  if (options.layers != 0) config.shape.layers = options.layers;
  const detail::TensorSource source = detail::random_source(options.seed);
  return D(Model(detail::assemble(config, source, {.quantize = options.format, .runtime = options.runtime}, D::shape)));
}

/// The same for a decoder of fixed sizes, with Llama 2's settings: `random_model<Llama2_7B_Gqa>()`.
template <class D>
D random_model(const RandomOptions& options = {}) {
  return random_model<D>(Config{.shape = D::shape}, options);
}

}  // namespace chaku
