#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "chaku/layers/embedding.hpp"
#include "chaku/model/decoder_layer.hpp"
#include "chaku/model/model.hpp"
#include "chaku/model/part_reader.hpp"
#include "chaku/model/validate.hpp"

namespace chaku {

namespace detail {

template <Shape S>
class Stack final : public Network {
 public:
  Stack(const Config& settings, const Runtime& threads, PartReader parts)
      : Network(settings, threads),
        embedding_(parts.matrix(Role::embedding)),
        final_norm_(parts.vector(Role::final_norm), config.norm_eps),
        output_(parts.affine(config.tied_output ? Role::embedding : Role::output)) {
    for (int layer = 0; layer < config.shape.layers; ++layer) layers_.push_back(make_layer(parts, layer));
    weight_bytes = parts.bytes();
    bytes_per_pass = weight_bytes - (config.tied_output ? 0 : parts.matrix(Role::embedding).bytes());
    fingerprint = parts.fingerprint();
  }

  void forward(Pass& pass, std::span<const Entry> entries, Rows hidden, const Cancel& cancel,
               const Probe* probe) const override {
    const auto count = static_cast<int>(entries.size());
    List<int> lengths(pass, count);
    List<int> wanted(pass, count);
    int tokens = 0;
    for (const Entry& entry : entries) {
      lengths.push_back(entry.caches.front().size());
      wanted.push_back(entry.wanted);
      tokens += static_cast<int>(entry.tokens.size());
    }

    Scratch x(pass, tokens, config.shape.hidden);
    const Scratch turns(pass, tokens, 2 * config.shape.head_dim);
    for (int i = 0, row = 0; i < count; ++i) {
      const auto rows = static_cast<int>(entries[i].tokens.size());
      embedding_.forward(pass, entries[i].tokens, {x.row(row), rows, x.cols});
      layers_.front().rope.tabulate(pass, lengths[i], {turns.row(row), rows, turns.cols});
      row += rows;
    }

    try {
      const auto depth = static_cast<int>(entries.front().caches.size());
      for (int layer = 0; layer < depth; ++layer) {
        if (cancel && cancel()) fail(ErrorCode::cancelled, "the pass was cancelled");
        List<Sequence> sequences(pass, count);
        for (const Entry& entry : entries)
          sequences.push_back({&entry.caches[layer], static_cast<int>(entry.tokens.size())});
        const Batch batch{sequences, turns, layer, layer + 1 == depth ? wanted : std::span<const int>(), probe};
        x.rows = layers_[layer].forward(pass, batch, x).rows;
      }
      final_norm_.forward(pass, x, hidden);
    } catch (...) {
      for (int i = 0; i < count; ++i) {
        for (KvPages& cache : entries[i].caches) cache.truncate(lengths[i]);
      }
      throw;
    }
  }

  void project(Pass& pass, Rows hidden, Rows logits) const override {
    if (hidden.rows > 0) output_.forward(pass, hidden, logits);
  }

 private:
  using Layer = DecoderLayer<S>;

  Layer make_layer(PartReader& parts, int layer) const {
    const Shape& shape = config.shape;
    const auto head_norm = [&](Role role) -> std::optional<RmsNorm<S.head_dim>> {
      if (!config.qk_norm) return std::nullopt;
      return RmsNorm<S.head_dim>(parts.vector(role, layer), config.norm_eps);
    };
    return {.attention_norm = RmsNorm<S.hidden>(parts.vector(Role::attention_norm, layer), config.norm_eps),
            .q_proj = Linear<S.hidden, Layer::q_width>(parts.affine(Role::q, layer)),
            .k_proj = Linear<S.hidden, Layer::kv_width>(parts.affine(Role::k, layer)),
            .v_proj = Linear<S.hidden, Layer::kv_width>(parts.affine(Role::v, layer)),
            .q_norm = head_norm(Role::q_norm),
            .k_norm = head_norm(Role::k_norm),
            .rope = Rope<S.head_dim>(config.rope, shape.head_dim),
            .attention = {shape.heads, shape.kv_heads, shape.head_dim, window_of(config, layer)},
            .o_proj = Linear<Layer::q_width, S.hidden>(parts.affine(Role::o, layer)),
            .ffn_norm = RmsNorm<S.hidden>(parts.vector(Role::ffn_norm, layer), config.norm_eps),
            .ffn = {Linear<S.hidden, S.ffn>(parts.affine(Role::gate, layer)),
                    Linear<S.hidden, S.ffn>(parts.affine(Role::up, layer)),
                    Linear<S.ffn, S.hidden>(parts.affine(Role::down, layer))}};
  }

  Embedding<S.vocab, S.hidden> embedding_;
  std::vector<Layer> layers_;
  RmsNorm<S.hidden> final_norm_;
  Linear<S.hidden, S.vocab> output_;
};

constexpr Shape with_layers(Shape shape, int layers) {
  shape.layers = layers;
  return shape;
}

}  // namespace detail

/// The whole model: an embedding, `DecoderLayer`s, a last norm and the output matrix. `load` and `random_model` make
/// one, and a `Session` runs it. `Decoder<>` has any shape.
template <Shape S = Shape{}>
class Decoder : public Model {
  static_assert(detail::is_size(S.vocab) && detail::is_size(S.hidden) && detail::is_size(S.layers) &&
                    detail::is_size(S.heads) && detail::is_size(S.kv_heads) && detail::is_size(S.head_dim) &&
                    detail::is_size(S.ffn),
                "each size of a Shape must be positive or Dynamic");
  static_assert(sizeof(DecoderLayer<S>) > 0);  // so that naming a wrong shape is enough to hear the layers' complaints

 public:
  static constexpr Shape shape = S;

  /// Of an F16 cache, over all layers; 0 where a size that it depends on is `Dynamic`.
  static constexpr std::size_t cache_bytes_per_token = S.layers == Dynamic || DecoderLayer<S>::kv_width == Dynamic
                                                           ? 0
                                                           : std::size_t{4} * S.layers * DecoderLayer<S>::kv_width;

  /// The same sizes with another depth, which may be `Dynamic`.
  template <int Layers>
  using WithLayers = Decoder<detail::with_layers(S, Layers)>;

  Decoder(const Config& config, const detail::TensorSource& source, const LoadOptions& options)
      : Model(build(config, source, options)) {}

 private:
  static std::shared_ptr<const detail::Network> build(const Config& config, const detail::TensorSource& source,
                                                      const LoadOptions& options) {
    detail::validate(config, S);
    const Runtime runtime = options.runtime ? *options.runtime : Runtime();
    return std::make_shared<detail::Stack<S>>(config, runtime, detail::PartReader(config, source, options, runtime));
  }
};

}  // namespace chaku
