#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <span>
#include <utility>

#include "chaku/base/finite.hpp"
#include "chaku/model/cache_fitness.hpp"
#include "chaku/model/model_fingerprint.hpp"
#include "chaku/model/model_impl.hpp"
#include "chaku/model/stack_parts.hpp"
#include "chaku/model/validate.hpp"

namespace chaku::detail {

[[gnu::cold]] inline void check_parts_fit(const ModelParts& stack) {
  const int hidden = stack.embedding.hidden();
  require(!stack.layers.empty(), "a model needs at least one layer");
  for (int index = 0; index < std::ssize(stack.layers); ++index) {
    const std::optional<LayerView> layer = view_of(stack.layers[index]);
    if (!layer) continue;
    require(layer->attention_norm.width() == hidden, "the hidden size of layer ", index, " is ",
            layer->attention_norm.width(), ", but the embedding's is ", hidden);
  }
  check_size("the width of the last norm", stack.norm.width(), hidden);
  check_size("the width of the output matrix", stack.output.in(), hidden);
  check_size("the height of the output matrix", stack.output.out(), stack.embedding.vocab());
  validate_context(stack.config.context);
  validate_soft_cap("logit_soft_cap", stack.config.logit_soft_cap);
}

/// Where layers differ in what a config says once, the first of the library's own speaks for all.
[[gnu::cold]] inline void describe_layers(std::span<const AnyLayer> layers, Config& config) {
  Shape& shape = config.shape;
  std::vector<int> windows(layers.size());
  std::vector<RopeConfig> ropes(layers.size());
  std::vector<int> dense_layers;
  config.experts = {};
  for (int index = shape.layers; index-- > 0;) {
    const std::optional<LayerView> layer = view_of(layers[index]);
    if (!layer) continue;
    const AttentionBlock& block = layer->attention_block;
    shape.heads = block.attention.heads();
    shape.kv_heads = block.attention.kv_heads();
    shape.head_dim = block.attention.head_dim();
    config.scoring = block.attention.scoring();
    config.qk_norm = block.q_norm.has_value();
    config.residual_scale = layer->is_gemma() ? 1 : block.o_proj.scale();
    config.gemma_layers = layer->is_gemma();
    windows[index] = block.attention.window();
    ropes[index] = config.rope = block.rope.config();
    if (layer->router) {
      config.experts = {layer->router->out(), layer->ffn(), layer->routing};
    } else {
      dense_layers.insert(dense_layers.begin(), index);
    }
    if (!layer->router || dense_layers.empty()) shape.ffn = layer->ffn();
  }
  if (config.experts.count > 0) config.experts.dense_layers = dense_layers;
  if (windows != config.sliding_windows) set_windows(config, windows);
  for (int index = 0; index < shape.layers; ++index) {
    if (!view_of(layers[index])) ropes[index] = config.rope;
  }
  set_ropes(config, ropes);
}

/// The stack's config, brought up to date with its parts.
[[gnu::cold]] inline Config describe(const ModelParts& stack) {
  Config config = stack.config;
  Shape& shape = config.shape;
  shape.vocab = stack.embedding.vocab();
  shape.hidden = stack.embedding.hidden();
  shape.layers = static_cast<int>(stack.layers.size());
  config.norm_eps = stack.norm.eps();
  config.tied_output = stack.output.affine().weights.is_shared_with(stack.embedding.table());
  config.embedding_scale = stack.embedding.scale();
  config.logit_scale = stack.output.scale();
  describe_layers(stack.layers, config);

  config.qkv_bias = config.o_bias = config.ffn_bias = false;
  for (const FilledPart& filled : filled_parts(stack)) {
    const PartKind kind = filled.part.kind;
    if (!filled.part.is_bias || kind == PartKind::output) continue;
    (kind < PartKind::o ? config.qkv_bias : kind == PartKind::o ? config.o_bias : config.ffn_bias) = true;
  }
  return config;
}

/// Weights that stand in several places count once.
[[gnu::cold]] inline std::size_t count_weight_bytes(const ModelParts& stack) {
  std::size_t bytes = 0;
  std::set<const void*> seen;
  for (const auto& [part, matrix, vector, scale] : filled_parts(stack)) {
    if (matrix && seen.insert(matrix->panel(0)).second) bytes += matrix->bytes();
    if (seen.insert(vector.values().data()).second) bytes += vector.values().size_bytes();
  }
  for (const AnyLayer& layer : stack.layers) {
    if (!view_of(layer)) bytes += layer.weight_bytes();
  }
  return bytes;
}

/// LongRoPE's, or 0. A session's layers all change tables at one length.
[[gnu::cold]] inline int short_context_of(const Config& config) {
  int length = config.rope.short_context;
  for (const RopeConfig& rope : config.ropes) {
    require(length == 0 || rope.short_context == 0 || rope.short_context == length,
            "the layers with LongRoPE must have one short_context, not ", length, " and ", rope.short_context);
    length = std::max(length, rope.short_context);
  }
  return length;
}

CHAKU_INLINE ModelImpl::ModelImpl(ModelParts stack) : ModelParts(std::move(stack)) {
  check_parts_fit(*this);
  if (!other_ranks) config = describe(*this);
  weight_bytes = count_weight_bytes(*this);
  fingerprint = model_fingerprint(*this);
  const int short_context = short_context_of(config);
  if (short_context > 0) fingerprint = fingerprint_of(fingerprint, config.rope.long_frequency_divisors, short_context);
  const double bias = other_ranks ? other_ranks->key_bias_ratio() : key_bias_ratio(layers);
  for (const CacheLayout& layout : cache_layouts) {
    if (std::string reason = why_unfit(layout, layers, bias); !reason.empty()) {
      empty_caches.emplace_back(std::move(reason));
    } else {
      empty_caches.emplace_back(SessionCache(layers, layout.type, short_context));
    }
  }
}

CHAKU_INLINE const SessionCache& ModelImpl::empty_cache(CacheType type) const {
  const auto& cache = empty_caches[index_of(type, empty_caches.size(), "CacheType")];
  if (const auto* reason = std::get_if<std::string>(&cache)) fail(ErrorCode::unsupported, *reason);
  return std::get<SessionCache>(cache);
}

CHAKU_INLINE void ModelImpl::write_logits(Pass& pass, const Rows& hidden, const Rows& logits) const {
  if (other_ranks) {
    other_ranks->write_logits(pass, hidden, logits);
  } else {
    multiply(pass, LazyRows(hidden), std::array{&output.affine()}, {&logits, 1});
  }
  if (config.logit_soft_cap == 0) return;
  pass.for_each(logits.rows, logits.cols, [&](int row) {
    // A cap would hide an infinity, which is to be reported.
    if (all_finite({logits.row(row), logits.row(row + 1)}))
      pass.kernels().soft_cap(logits.row(row), config.logit_soft_cap, logits.cols);
  });
}

[[gnu::cold]] CHAKU_INLINE void ModelImpl::check_fits(const Shape& fixed) const {
  check_fixed_sizes(config.shape, fixed, "the model's");
  if (other_ranks) return;  // the layers have a share's sizes
  for (int index = 0; index < std::ssize(layers); ++index) {
    Shape shape;
    if (const CacheShape cache = layers[index].cache_shape(); cache != CacheShape{}) {
      shape = {.kv_heads = cache.kv_heads, .head_dim = cache.head_dim};
    }
    if (const std::optional<LayerView> layer = view_of(layers[index])) {
      shape.heads = layer->attention_block.attention.heads();
      if (!layer->router) shape.ffn = layer->ffn();
    }
    check_fixed_sizes(shape, fixed, concat("layer ", index, "'s"));
  }
}

}  // namespace chaku::detail
