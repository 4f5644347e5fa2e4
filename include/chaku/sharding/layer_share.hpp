#pragma once

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>

#include "chaku/model/any_layer.hpp"
#include "chaku/sharding/reducer.hpp"

// A rank's share of a layer is the family's own layer, built with fewer heads and a narrower FFN. Every rank has all of
// the hidden state. Only the matrix that ends each block needs the others: its product is a sum with a term from each.
namespace chaku::detail {

/// Attention's and the FFN's.
inline constexpr int all_reduces_per_layer = 2;

/// Megatron-LM's row-parallel product, for a rank's columns of `o_proj` or `down_proj`.
class RowParallel final : public SplitProduct {
 public:
  /// The rank has `width` of the inputs. Its columns are whole blocks of weights, and so may begin `padding` before
  /// those inputs, and end after them.
  RowParallel(std::shared_ptr<Reducer> ranks, int width, int padding = 0)
      : SplitProduct(width), ranks_(std::move(ranks)), padding_(padding) {}

  Scratch multiply(const Scratch& x, const Affine& affine) const override {
    Pass& pass = x.pass();
    return ranks_->sum_of(pass, [&](const Rows& zeros) {
      check_shape("a sharded product", zeros, x.rows, affine.weights.rows());
      if (x.cols == affine.weights.cols()) return multiply_add(pass, LazyRows(x), affine, zeros);
      const Scratch padded(pass, x.rows, affine.weights.cols());
      std::fill(padded.data, padded.row(padded.rows), 0.0F);
      for (int row = 0; row < x.rows; ++row) std::copy_n(x.row(row), x.cols, padded.row(row) + padding_);
      multiply_add(pass, LazyRows(padded), affine, zeros);
    });
  }

 private:
  std::shared_ptr<Reducer> ranks_;
  int padding_;
};

/// The ranks' orders count on each layer's all-reduces, and on a KV cache being its only state.
[[gnu::cold]] inline void check_layer_share(const AnyLayer& layer, int index) {
  int products = 0;
  for_each_member(layer, [&](std::string_view /*path*/, const Member& member) {
    if (const auto* linear = member.get_if<Linear<>>()) products += linear->affine().split != nullptr;
  });
  if (products == all_reduces_per_layer && layer.cache_shape() != CacheShape{} && layer.has_fill_cache()) return;
  fail(ErrorCode::unsupported, "layer ", index,
       " cannot be sharded: that takes one attention block, one dense FFN, a visit() and a fill_cache()");
}

}  // namespace chaku::detail
