#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "chaku/io/part_reader.hpp"
#include "chaku/layers/embedding.hpp"
#include "chaku/model/cache_fitness.hpp"
#include "chaku/model/gemma_layer.hpp"
#include "chaku/model/pre_norm_layer.hpp"
#include "chaku/sharding/layer_share.hpp"
#include "chaku/sharding/share.hpp"

namespace chaku::detail {

/// The weights that one rank holds, and what it computes with those outside the layers.
struct ModelShare {
  [[gnu::cold]] ModelShare(const Config& whole, const Share& share, const PartReader& parts, const Runtime& threads,
                           Communicator& communicator)
      : config(whole),
        runtime(threads),
        reducer(std::make_shared<Reducer>(communicator)),
        tokens(share.tokens),
        embedding(parts.matrix(PartKind::embedding), config.embedding_scale),
        norm(parts.gain(PartKind::final_norm), config.norm_eps),
        output(
            (config.tied_output ? embedding.as_linear() : parts.linear(PartKind::output)).scaled(config.logit_scale)) {
    for (int layer = 0; layer < config.shape.layers; ++layer) {
      layers.push_back(layer_of(share, parts, layer));
      check_layer_share(layers.back(), layer);
    }
  }

  /// Each token's row comes from the rank that holds it, and the others give zeros.
  Scratch embed(Pass& pass, std::span<const Token> ids) const {
    return reducer->sum_of(pass, [&](const Rows& zeros) {
      List<Token> own(pass, ids.size());
      const auto is_own = [&](Token id) { return id >= tokens.first && id < tokens.last; };
      for (const Token id : ids) {
        if (is_own(id)) own.push_back(id - tokens.first);
      }
      const Scratch rows = embedding(pass, own);
      for (int row = 0, next = 0; row < zeros.rows; ++row) {
        if (is_own(ids[row])) std::copy_n(rows.row(next++), zeros.cols, zeros.row(row));
      }
    });
  }

  /// The logits of this rank's tokens, [rows, tokens.size()], at the start of memory whose size is the same on every
  /// rank, as a gather needs.
  Scratch own_logits(Pass& pass, const Rows& hidden, int ranks) const {
    Scratch padded(pass, hidden.rows, ceil_div(config.shape.vocab, ranks));
    const Rows logits(padded.data, hidden.rows, tokens.size());
    std::fill(logits.row(logits.rows), padded.row(padded.rows), 0.0F);
    multiply(pass, LazyRows(hidden), std::array{&output.affine()}, {&logits, 1});
    return padded;
  }

  /// Every rank calls this, and gets the whole model's.
  double key_bias_ratio(Communicator& communicator) const {
    float power = 0;
    for (const AnyLayer& layer : layers) power += key_bias_power(layer);
    communicator.all_reduce({&power, 1});
    return std::sqrt(power / static_cast<float>(config.shape.layers * communicator.ranks()));
  }

  Config config;  ///< the whole model's
  Runtime runtime;
  std::shared_ptr<Reducer> reducer;  ///< which the layers hold too
  Interval tokens;
  Embedding<> embedding;
  std::vector<AnyLayer> layers;
  RmsNorm<> norm;
  Linear<> output;

 private:
  [[gnu::cold]] AnyLayer layer_of(const Share& share, const PartReader& parts, int layer) const {
    using enum PartKind;
    Config own = config;
    own.shape.heads = share.heads.size();
    own.shape.kv_heads = share.kv_heads.size();
    AttentionBlock block = attention_block_of(own, parts, layer);
    const auto norm_of = [&](PartKind kind) { return RmsNorm<>(parts.gain(kind, layer), config.norm_eps); };
    const auto row_parallel = [&](const Linear<>& linear, int width, int padding) {
      Affine affine = linear.affine();
      affine.split = std::make_shared<RowParallel>(reducer, width, padding);
      return Linear<>(affine);
    };
    const Interval columns = share.heads.times(share.head_dim);
    block.o_proj = row_parallel(block.o_proj, columns.size(), columns.first - share.o_columns[layer].first);
    const SwiGlu<> ffn = swiglu_of(config, parts, layer);
    const Linear<> summed = row_parallel(ffn.down(), ffn.ffn(), 0);
    if (config.gemma_layers) {
      return GemmaLayer{norm_of(attention_norm),        block,
                        norm_of(post_attention_norm),   norm_of(ffn_norm),
                        {ffn.gate(), ffn.up(), summed}, norm_of(post_ffn_norm)};
    }
    return PreNormLayer<AttentionBlock, SwiGlu<>>{
        norm_of(attention_norm), block, norm_of(ffn_norm), {ffn.gate(), ffn.up(), summed}};
  }
};

}  // namespace chaku::detail
