#pragma once

#include "chaku/layers/grouped_attention.hpp"
#include "chaku/layers/linear.hpp"
#include "chaku/layers/rms_norm.hpp"
#include "chaku/layers/rope.hpp"

namespace chaku {

/// Any type that holds the parts of an attention block under these names, as `DecoderLayer` does: four `Linear`s, two
/// optional `RmsNorm`s, a `Rope` and a `GroupedAttention`.
template <class Parts>
concept AttentionParts = requires(const Parts& parts) {
  parts.q_proj;
  parts.k_proj;
  parts.v_proj;
  parts.q_norm;
  parts.k_norm;
  parts.rope;
  parts.attention;
  parts.o_proj;
};

/// The heads of Q or K, after their norm if they have one, and RoPE.
LazyRows rotate_heads(Pass& pass, const auto& norm, const auto& rope, const Rows& heads, Batch& batch) {
  return rope.lazy(pass, norm ? norm->lazy(heads) : LazyRows(heads), batch);
}

/// The attention block, from `Rows` or `LazyRows` of [tokens, hidden] to the same shape. The numbers are the steps of
/// docs/attention.md.
LazyProduct self_attention(Pass& pass, const AttentionParts auto& parts, const auto& x, Batch& batch) {
  const auto [q, k, v] = project(pass, x, parts.q_proj, parts.k_proj, parts.v_proj);  // 2
  const LazyRows queries = rotate_heads(pass, parts.q_norm, parts.rope, q, batch);    // 3
  const LazyRows keys = rotate_heads(pass, parts.k_norm, parts.rope, k, batch);
  batch.append(pass, keys, v);                                      // 4
  return parts.o_proj.lazy(parts.attention(pass, queries, batch));  // 5 to 8, then 9
}

/// Only what `self_attention` does to the caches, for tokens whose own output nobody needs.
void cache_keys_and_values(Pass& pass, const AttentionParts auto& parts, const auto& x, Batch& batch) {
  const auto [k, v] = project(pass, x, parts.k_proj, parts.v_proj);
  batch.append(pass, rotate_heads(pass, parts.k_norm, parts.rope, k, batch), v);
}

}  // namespace chaku
