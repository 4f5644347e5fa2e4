#pragma once

#include <cstdint>
#include <optional>

#include "chaku/base/compiled.hpp"
#include "chaku/io/model_plan.hpp"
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

/// Tells a tensor's role from the others in its layer. Seeded weights depend on these numbers.
CHAKU_INLINE int role_number(const ModelPlan& plan, const PlannedTensor& tensor);

/// Uniform values of unit gain for a matrix, around 1 for a norm's gain, and else around 0.
CHAKU_INLINE Tensor random_tensor(const PlannedTensor& tensor, int role, std::uint64_t seed);

/// A plan of the layers that the config describes, whose tensors are random.
CHAKU_INLINE ModelPlan random_plan(Config config, const RandomOptions& options = {});

}  // namespace detail

/// A model with seeded random weights, for timing and for tests.
template <class D = Decoder<>>
D random_model(const Config& config, const RandomOptions& options = {}) {
  const LoadOptions load_options{.quantize = options.format, .runtime = options.runtime};
  return D(Model(detail::assemble(detail::random_plan(config, options), load_options, D::shape)));
}

/// The same for a decoder of fixed sizes, with Llama 2's settings: `random_model<Llama2_7B_Gqa>()`.
template <class D>
D random_model(const RandomOptions& options = {}) {
  return random_model<D>(Config{.shape = D::shape}, options);
}

}  // namespace chaku

#ifndef CHAKU_COMPILED
#include "chaku/io/random.ipp"
#endif
