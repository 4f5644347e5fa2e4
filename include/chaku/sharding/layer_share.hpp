#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>
#include <variant>

#include "chaku/layers/self_attention.hpp"
#include "chaku/layers/swiglu.hpp"
#include "chaku/sharding/reducer.hpp"

namespace chaku::detail {

/// A rank's columns of O. They are whole blocks, and so may begin before its heads and end after them.
struct PaddedLinear {
  Linear<> linear;
  int padding;  ///< the columns before the heads'

  LazyProduct lazy(Scratch heads) const {
    if (heads.cols == linear.in()) return linear.lazy(std::move(heads));
    Scratch padded(heads.pass(), heads.rows, linear.in());
    std::fill(padded.data, padded.row(padded.rows), 0.0F);
    for (int row = 0; row < heads.rows; ++row) std::copy_n(heads.row(row), heads.cols, padded.row(row) + padding);
    return linear.lazy(std::move(padded));
  }
};

/// One rank's share of Llama's layer, or of Gemma's. Every rank has all of `x`, and each block's result is a sum with a
/// term from each rank. Attention needs nothing from the others, as a KV head and its query heads are on one rank.
struct LayerShare {
  static constexpr int all_reduces = 2;

  RmsNorm<> attention_norm;
  Linear<> q_proj;
  Linear<> k_proj;
  Linear<> v_proj;
  std::optional<RmsNorm<>> q_norm;
  std::optional<RmsNorm<>> k_norm;
  Rope<> rope;
  GroupedAttention<> attention;
  PaddedLinear o_proj;
  std::optional<RmsNorm<>> post_attention_norm{};  ///< Gemma's
  RmsNorm<> ffn_norm;
  std::variant<SwiGlu<>, GeGlu<>> ffn;
  std::optional<RmsNorm<>> post_ffn_norm{};  ///< Gemma's

  void forward(Pass& pass, Rows x, Batch& batch, Reducer& ranks) const {
    const auto feed_forward = [&](const auto& block) { return block(pass, ffn_norm.lazy(x)); };
    add(x, post_attention_norm, ranks.sum(pass, self_attention(pass, *this, attention_norm.lazy(x), batch)));
    add(x, post_ffn_norm, ranks.sum(pass, std::visit(feed_forward, ffn)));
  }

  void fill_cache(Pass& pass, Rows x, Batch& batch) const {
    cache_keys_and_values(pass, *this, attention_norm.lazy(x), batch);
  }

  void visit(Visitor& visitor) const {
    visitor("input_layernorm", attention_norm);
    visitor("k_proj", k_proj);
  }

  std::size_t weight_bytes() const {
    return (post_ffn_norm ? 4 : 2) * attention_norm.weight_bytes() + (q_norm ? 2 * q_norm->weight_bytes() : 0) +
           q_proj.weight_bytes() + k_proj.weight_bytes() + v_proj.weight_bytes() + o_proj.linear.weight_bytes() +
           std::visit([](const auto& block) { return block.weight_bytes(); }, ffn);
  }

 private:
  static void add(const Rows& x, const std::optional<RmsNorm<>>& norm, const Scratch& y) {
    norm ? x += (*norm)(y.pass(), y) : x += y;
  }
};

}  // namespace chaku::detail
