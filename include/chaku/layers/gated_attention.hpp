#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "chaku/layers/self_attention.hpp"

namespace chaku {

/// Attention whose heads pass a gate on their way out: `y = o_proj(attention(q, k, v) * sigmoid(gate_proj(x)))`. It is
/// a mixer for `PreNormLayer`.
struct GatedAttention {
  static constexpr std::string_view name = "self_attn";

  AttentionBlock block;
  Linear<> gate_proj;  ///< of `q_proj`'s size

  LazyProduct operator()(Pass& pass, const LazyRows& x, Batch& batch) const {
    const auto [q, gate, k, v] = project(pass, x, block.q_proj, gate_proj, block.k_proj, block.v_proj);
    batch.append(pass, rotate_heads(pass, block.k_norm, block.rope, k, batch), v);
    Scratch heads = block.attention(pass, rotate_heads(pass, block.q_norm, block.rope, q, batch), batch);
    detail::check_shape("attention's gate", gate, heads.rows, heads.cols);
    pass.for_each(heads.rows, heads.cols, [&, &gates = gate](int row) {
      pass.kernels().sigmoid_gate(gates.row(row), heads.cols, heads.row(row));
    });
    return block.o_proj.lazy(std::move(heads));
  }
  void fill_cache(Pass& pass, const LazyRows& x, Batch& batch) const { block.fill_cache(pass, x, batch); }

  CacheShape cache_shape() const { return block.cache_shape(); }
  void check_sizes(int hidden) const {
    block.check_sizes(hidden);
    detail::check_size("the width of gate_proj's weight", gate_proj.in(), hidden);
    detail::check_size("the height of gate_proj's weight", gate_proj.out(), block.q_proj.out());
  }

  void visit(Visitor& visitor) const {
    block.visit(visitor);
    visitor("gate_proj", gate_proj);
  }
  std::size_t weight_bytes() const { return weight_bytes_of(*this); }
  std::uint64_t fingerprint() const { return fingerprint_of_members(*this); }
};

template <>
inline constexpr TypeId type_id<GatedAttention> = make_type_id("GatedAttention");

}  // namespace chaku
