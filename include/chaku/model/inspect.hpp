#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "chaku/layers/kv_cache.hpp"
#include "chaku/model/session.hpp"

namespace chaku {

/// One step of a layer, numbered as in docs/attention.md, and the shapes of its results.
struct Step {
  int number;
  std::string name;
  std::vector<std::vector<int>> shapes;
};

namespace detail {

/// Runs `tokens` through the layers up to `layer` in a new session, and calls `look(values, cache)` on that layer's
/// results for each chunk.
template <class Look>
void look_at_layer(const Model& model, std::span<const Token> tokens, int layer, const SessionOptions& options,
                   const Look& look) {
  require(!tokens.empty(), "the prompt is empty: give at least one token");
  Session session(model, options);
  session.append(tokens);
  const std::span<KvPages> caches = SessionAccess::caches(session).first(layer + 1);
  const Probe probe = [&](const LayerValues& values) {
    if (values.layer == layer) look(values, caches.back());
  };
  while (const int count = std::min(options.chunk, session.size() - caches.back().size())) {
    const Entry entry{caches, tokens.subspan(caches.back().size(), count), count};
    Pass pass(model.runtime());
    const Scratch hidden(pass, count, model.config().shape.hidden);
    network_of(model).forward(pass, {&entry, 1}, hidden, {}, &probe);
  }
}

}  // namespace detail

/// Runs the first layer on `tokens` in one pass, and lists its steps with the shapes of the buffers that they filled.
/// Steps 5 to 7 are computed a tile at a time; their shape is that of the queries by the cached positions.
inline std::vector<Step> trace(const Model& model, std::span<const Token> tokens) {
  std::vector<Step> steps;
  const auto look = [&](const detail::LayerValues& values, const detail::KvPages& cache) {
    const auto flat = [](detail::Rows x) { return std::vector{x.rows, x.cols}; };
    const auto heads = [&](detail::Rows x) { return std::vector{x.cols / cache.head_dim(), x.rows, cache.head_dim()}; };
    const std::vector cached{cache.kv_heads(), cache.size(), cache.head_dim()};
    const std::vector scores{heads(values.q)[0], values.q.rows, cache.size()};
    const auto add = [&](const char* name, std::vector<std::vector<int>> shapes) {
      steps.push_back({static_cast<int>(steps.size()), name, std::move(shapes)});
    };
    add("X = E[ids]", {flat(values.x)});
    add("N = RMSNorm(X)", {flat(values.normed)});
    add("Q, K, V = N Wq, N Wk, N Wv", {heads(values.q), heads(values.k), heads(values.v)});
    add("RoPE turns Q and K, not V", {heads(values.q), heads(values.k), heads(values.v)});
    add("append K and V to the cache", {cached, cached});
    add("S = Q K^T / sqrt(head_dim)", {scores});
    add("causal mask", {scores});
    add("P = softmax(S)", {scores});
    add("O = P V", {heads(values.mixed)});
    add("X += O Wo", {flat(values.x)});
    add("X += SwiGLU(RMSNorm(X))", {flat(values.x)});
  };
  detail::look_at_layer(model, tokens, 0, {.chunk = std::max(1, static_cast<int>(tokens.size()))}, look);
  return steps;
}

/// One head's attention weights, [tokens, tokens]: row `i` says how much position `i` takes from each position, and
/// sums to 1. Layers and heads count from 0.
inline Matrix attention_weights(const Model& model, std::span<const Token> tokens, int layer, int head,
                                const SessionOptions& options = {}) {
  const Shape& shape = model.config().shape;
  detail::require(layer >= 0 && layer < shape.layers, "there is no layer ", layer, ": the model has 0 to ",
                  shape.layers - 1);
  detail::require(head >= 0 && head < shape.heads, "there is no head ", head, ": the model has 0 to ", shape.heads - 1);
  const int window = detail::window_of(model.config(), layer);
  const int head_dim = shape.head_dim;
  Matrix weights;
  Matrix keys;
  const auto look = [&](const detail::LayerValues& values, const detail::KvPages& cache) {
    const int start = cache.size() - values.q.rows;
    if (start == 0) {  // the tokens have been checked by now
      weights.setZero(std::ssize(tokens), std::ssize(tokens));
      keys.resize(std::ssize(tokens), values.k.cols);
    }
    detail::read_cache(cache, start, false, {&keys(start, 0), values.q.rows, values.k.cols});
    for (int i = start; i < cache.size(); ++i) {
      const int first = window > 0 ? std::max(0, i + 1 - window) : 0;
      const float* const query = values.q.row(i - start) + head * head_dim;
      const std::span<float> row(&weights(i, first), i + 1 - first);
      for (int j = first; j <= i; ++j) {
        const float* const key = &keys(j, head / (shape.heads / shape.kv_heads) * head_dim);
        row[j - first] =
            static_cast<float>(std::inner_product(query, query + head_dim, key, 0.0) / std::sqrt(head_dim));
      }
      const float highest = *std::max_element(row.begin(), row.end());
      double total = 0;
      for (float& weight : row) total += weight = std::exp(weight - highest);
      for (float& weight : row) weight = static_cast<float>(weight / total);
    }
  };
  detail::look_at_layer(model, tokens, layer, options, look);
  return weights;
}

}  // namespace chaku
