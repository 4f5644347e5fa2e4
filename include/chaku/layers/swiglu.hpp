#pragma once

#include "chaku/layers/gated_ffn.hpp"

namespace chaku {

/// Llama's feed-forward block, `y = down(silu(gate(x)) * up(x))`, on [tokens, Hidden].
template <int Hidden = Dynamic, int Ffn = Dynamic>
class SwiGlu : public GatedFfn<Activation::silu, Hidden, Ffn> {
 public:
  using GatedFfn<Activation::silu, Hidden, Ffn>::GatedFfn;
};

template <int Hidden, int Ffn>
SwiGlu(Linear<Hidden, Ffn>, Linear<Hidden, Ffn>, Linear<Ffn, Hidden>) -> SwiGlu<Hidden, Ffn>;
template <class Gate, class Up, class Down, class... Rest>
SwiGlu(const Eigen::MatrixBase<Gate>&, const Eigen::MatrixBase<Up>&, const Eigen::MatrixBase<Down>&, Rest...)
    -> SwiGlu<>;

template <>
inline constexpr TypeId type_id<SwiGlu<>> = make_type_id("SwiGlu");

}  // namespace chaku
