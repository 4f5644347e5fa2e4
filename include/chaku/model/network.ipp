#pragma once

#include <algorithm>
#include <set>
#include <utility>

#include "chaku/model/cache_fitness.hpp"
#include "chaku/model/model_fingerprint.hpp"
#include "chaku/model/network.hpp"
#include "chaku/model/stack_parts.hpp"
#include "chaku/model/validate.hpp"

namespace chaku::detail {

[[gnu::cold]] inline void check_parts_fit(const Stack& stack) {
  const int hidden = stack.embedding.hidden();
  require(!stack.layers.empty(), "a model needs at least one layer");
  for (int index = 0; index < std::ssize(stack.layers); ++index) {
    const auto* layer = stack.layers[index].get_if<DecoderLayer<>>();
    if (layer == nullptr) continue;
    require(layer->attention_norm.width() == hidden, "the hidden size of layer ", index, " is ",
            layer->attention_norm.width(), ", but the embedding's is ", hidden);
  }
  check_size("the width of the last norm", stack.norm.width(), hidden);
  check_size("the width of the output matrix", stack.output.in(), hidden);
  check_size("the height of the output matrix", stack.output.out(), stack.embedding.vocab());
  validate_context(stack.config.context);
}

/// The stack's config, brought up to date with its parts. Where layers differ, the first `DecoderLayer` speaks for all.
[[gnu::cold]] inline Config describe(const Stack& stack) {
  Config config = stack.config;
  Shape& shape = config.shape;
  shape.vocab = stack.embedding.vocab();
  shape.hidden = stack.embedding.hidden();
  shape.layers = static_cast<int>(stack.layers.size());
  config.norm_eps = stack.norm.eps();
  config.tied_output = stack.output.affine().weights.is_shared_with(stack.embedding.table());

  std::vector<int> windows(shape.layers);
  for (int index = shape.layers; index-- > 0;) {
    const auto* layer = stack.layers[index].get_if<DecoderLayer<>>();
    if (layer == nullptr) continue;
    shape.heads = layer->attention.heads();
    shape.kv_heads = layer->attention.kv_heads();
    shape.head_dim = layer->attention.head_dim();
    shape.ffn = layer->ffn.ffn();
    config.rope = layer->rope.config();
    config.qk_norm = layer->q_norm.has_value();
    windows[index] = layer->attention.window();
  }
  if (windows != config.sliding_windows) {
    config.sliding_windows = windows == std::vector<int>(shape.layers) ? std::vector<int>() : windows;
  }

  config.qkv_bias = config.o_bias = config.ffn_bias = false;
  for (const FilledPart& filled : filled_parts(stack)) {
    const PartKind kind = filled.part.kind;
    if (!filled.part.is_bias || kind == PartKind::output) continue;
    (kind < PartKind::o ? config.qkv_bias : kind == PartKind::o ? config.o_bias : config.ffn_bias) = true;
  }
  return config;
}

/// Weights that stand in several places count once.
[[gnu::cold]] inline std::size_t count_weight_bytes(const Stack& stack) {
  std::size_t bytes = 0;
  std::set<const void*> seen;
  for (const auto& [part, matrix, vector] : filled_parts(stack)) {
    if (matrix != nullptr && seen.insert(matrix->panel(0)).second) bytes += matrix->bytes();
    if (vector != nullptr && seen.insert(vector->values().data()).second) bytes += vector->values().size_bytes();
  }
  for (const AnyLayer& layer : stack.layers) {
    if (layer.get_if<DecoderLayer<>>() == nullptr) bytes += layer.weight_bytes();
  }
  return bytes;
}

CHAKU_INLINE Network::Network(Stack stack) : Stack(std::move(stack)) {
  check_parts_fit(*this);
  config = describe(*this);
  weight_bytes = count_weight_bytes(*this);
  fingerprint = model_fingerprint(*this);
  const double bias = key_bias_ratio(layers);
  for (const CacheLayout& layout : cache_layouts) {
    if (std::string reason = why_unfit(layout, layers, bias); !reason.empty()) {
      empty_caches.emplace_back(std::move(reason));
    } else {
      empty_caches.emplace_back(SessionCache(layers, layout.type));
    }
  }
}

CHAKU_INLINE const SessionCache& Network::empty_cache(CacheType type) const {
  const auto& cache = empty_caches[index_of(type, empty_caches.size(), "CacheType")];
  if (const auto* reason = std::get_if<std::string>(&cache)) fail(ErrorCode::unsupported, *reason);
  return std::get<SessionCache>(cache);
}

[[gnu::cold]] CHAKU_INLINE void Network::check_fits(const Shape& fixed) const {
  check_fixed_sizes(config.shape, fixed, "the model's");
  for (int index = 0; index < std::ssize(layers); ++index) {
    Shape shape;
    if (const CacheShape cache = layers[index].cache_shape(); cache != CacheShape{}) {
      shape = {.kv_heads = cache.kv_heads, .head_dim = cache.head_dim};
    }
    if (const auto* layer = layers[index].get_if<DecoderLayer<>>()) {
      shape.heads = layer->attention.heads();
      shape.ffn = layer->ffn.ffn();
    }
    check_fixed_sizes(shape, fixed, concat("layer ", index, "'s"));
  }
}

}  // namespace chaku::detail
