#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "chaku/model/layer_view.hpp"
#include "chaku/session/trace.hpp"

namespace chaku {
namespace detail {

inline LayerView view_of(const Model& model, int index) {
  impl_of(model).refuse_if_sharded("looking into attention");
  if (index >= 0 && index < model.config().shape.layers) {
    if (const std::optional<LayerView> view = view_of(impl_of(model).layers[index])) return *view;
  }
  fail(ErrorCode::bad_argument, "there is no layer ", index, " of one of the library's own types: the model has 0 to ",
       model.config().shape.layers - 1);
}

/// Stands in for a layer, and shows what its attention works on.
struct AttentionProbe {
  struct View {
    const Rows& x;
    const Rows& normed;
    const Rows& q;  ///< after RoPE
    const Rows& mixed;
    const Sequence& sequence;
  };

  RmsNorm<> norm;
  AttentionBlock layer;
  std::function<void(const View&)> look;

  CacheShape cache_shape() const { return layer.cache_shape(); }

  void forward(Pass& pass, Rows x, Batch& batch) const {
    const Scratch normed = norm(pass, x);
    const Scratch q = layer.q_proj(pass, normed);
    if (layer.q_norm) layer.q_norm->apply(pass, q);
    layer.rope.apply(pass, q, batch);
    cache_keys_and_values(pass, layer, normed, batch);
    const Scratch mixed = layer.attention(pass, q, batch);
    batch.for_each_sequence([&](const Sequence& sequence) { look({x, normed, q, mixed, sequence}); });
  }
};

/// Runs `tokens` through the layers up to `index` in a new session, and calls `look` there for each chunk.
inline void probe_attention(const Model& model, std::span<const Token> tokens, int index, const SessionOptions& options,
                            std::function<void(const AttentionProbe::View&)> look) {
  const LayerView layer = view_of(model, index);
  ModelParts stack = impl_of(model);
  stack.layers.erase(stack.layers.begin() + index, stack.layers.end());
  stack.layers.emplace_back(AttentionProbe{layer.attention_norm, layer.attention_block, std::move(look)});
  std::erase_if(stack.hooks, [&](const PlacedHook& hook) { return hook.layer >= index; });
  Session(Model(std::move(stack)), options).prefill(tokens);
}

}  // namespace detail

CHAKU_INLINE std::vector<Step> trace(const Model& model, std::span<const Token> tokens, const SessionOptions& options) {
  std::vector<Step> steps;
  const detail::LayerView layer = detail::view_of(model, 0);
  const Scoring scoring = layer.attention_block.attention.scoring();
  const bool is_gemma = layer.is_gemma();
  detail::probe_attention(model, tokens, 0, options, [&](const detail::AttentionProbe::View& view) {
    const KvCache<>& cache = *view.sequence.cache;
    const auto flat = [&](const Rows& x) { return std::vector{view.sequence.position + x.rows, x.cols}; };
    const auto heads = [&](const Rows& x) {
      return std::vector{x.cols / cache.head_dim(), view.sequence.position + x.rows, cache.head_dim()};
    };
    const std::vector q = heads(view.q);
    const std::vector kv{cache.kv_heads(), cache.size(), cache.head_dim()};
    const std::vector scores{q[0], q[1], cache.size()};
    const auto add = [&](const char* name, std::vector<std::vector<int>> shapes) {
      steps.push_back({static_cast<int>(steps.size()), name, std::move(shapes)});
    };
    steps.clear();
    add("X = E[ids]", {flat(view.x)});
    add("N = RMSNorm(X)", {flat(view.normed)});
    add("Q, K, V = N Wq, N Wk, N Wv", {q, kv, kv});
    add("RoPE turns Q and K, not V", {q, kv, kv});
    add("append K and V to the cache", {kv, kv});
    add(scoring.soft_cap > 0 ? "S = soft_cap(Q K^T * scale)"
        : scoring.scale      ? "S = Q K^T * scale"
                             : "S = Q K^T / sqrt(head_dim)",
        {scores});
    add("causal mask", {scores});
    add("P = softmax(S)", {scores});
    add("O = P V", {heads(view.mixed)});
    add(is_gemma ? "X += RMSNorm(O Wo)" : "X += O Wo", {flat(view.x)});
    add(is_gemma       ? "X += RMSNorm(GeGLU(RMSNorm(X)))"
        : layer.router ? "X += Experts(RMSNorm(X))"
                       : "X += SwiGLU(RMSNorm(X))",
        {flat(view.x)});
  });
  return steps;
}

CHAKU_INLINE Matrix attention_weights(const Model& model, std::span<const Token> tokens, int layer, int head,
                                      const SessionOptions& options) {
  const GroupedAttention<> attention = detail::view_of(model, layer).attention_block.attention;
  detail::require(head >= 0 && head < attention.heads(), "there is no head ", head, ": the layer has 0 to ",
                  attention.heads() - 1);
  const int head_dim = attention.head_dim();
  const int kv_head = head / (attention.heads() / attention.kv_heads());
  Matrix weights;
  Matrix keys;
  detail::probe_attention(model, tokens, layer, options, [&](const detail::AttentionProbe::View& view) {
    const int start = view.sequence.position;
    if (start == 0) {  // the tokens have been checked by now
      weights.setZero(std::ssize(tokens), std::ssize(tokens));
      keys.resize(std::ssize(tokens), attention.kv_heads() * head_dim);
    }
    view.sequence.cache->pages().read(start, false, detail::rows_of<Dynamic>(keys).middle(start, view.q.rows));
    for (int i = start; i < start + view.q.rows; ++i) {
      const int first = attention.window() > 0 ? std::max(0, i + 1 - attention.window()) : 0;
      const float* const query = view.q.row(i - start) + head * head_dim;
      const std::span<float> row(&weights(i, first), i + 1 - first);
      for (int j = first; j <= i; ++j) {
        const double score = std::inner_product(query, query + head_dim, &keys(j, kv_head * head_dim), 0.0);
        const double scaled = score * attention.scoring().scale_for(head_dim);
        const double cap = attention.scoring().soft_cap;
        row[j - first] = static_cast<float>(cap > 0 ? cap * std::tanh(scaled / cap) : scaled);
      }
      const float highest = *std::max_element(row.begin(), row.end());
      double total = 0;
      for (float& weight : row) total += weight = std::exp(weight - highest);
      for (float& weight : row) weight = static_cast<float>(weight / total);
    }
  });
  return weights;
}

}  // namespace chaku
