#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "chaku/io/model_plan.hpp"
#include "chaku/model/cache_fitness.hpp"
#include "chaku/sharding/layer_share.hpp"
#include "chaku/sharding/share.hpp"

namespace chaku::detail {

/// The weights that one rank holds, and what it computes with those outside the layers.
struct ModelShare {
  /// `tensors` are the share's.
  ModelShare(const ModelPlan& plan, const Share& share, LoadedTensors& tensors, const Runtime& threads,
             Communicator& communicator)
      : ModelShare(outer_parts(plan, tensors, threads), share, communicator) {
    Config own = config;
    own.shape.heads = share.heads.size();
    own.shape.kv_heads = share.kv_heads.size();
    own.shape.ffn = share.ffn.size();
    Supply supply(share, tensors, reducer);
    for (int layer = 0; layer < config.shape.layers; ++layer) {
      layers.push_back(plan.family->layer({own, layer, supply}));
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
  /// Makes the matrix that ends each block row-parallel.
  struct Supply final : TensorSupply {
    Supply(const Share& own, LoadedTensors& loaded, std::shared_ptr<Reducer> all)
        : share(own), tensors(loaded), ranks(std::move(all)) {}

    Parameter take(const TensorRequest& request) override {
      Parameter values = tensors.take(request);
      if (request.kind == TensorRequest::gain && values.cols() != request.cols) {
        fail(ErrorCode::unsupported, request.name, " is a norm over several ranks' values, and cannot be sharded");
      }
      return values;
    }

    std::shared_ptr<const SplitProduct> split(std::string_view module, int layer) override {
      if (module == "mlp.down_proj") return std::make_shared<RowParallel>(ranks, share.ffn.size());
      if (module != "self_attn.o_proj") return nullptr;
      const Interval columns = share.heads.times(share.head_dim);
      return std::make_shared<RowParallel>(ranks, columns.size(), columns.first - share.o_columns[layer].first);
    }

    const Share& share;
    LoadedTensors& tensors;
    std::shared_ptr<Reducer> ranks;
  };

  ModelShare(const ModelParts& outer, const Share& share, Communicator& communicator)
      : config(outer.config),
        runtime(outer.runtime),
        reducer(std::make_shared<Reducer>(communicator)),
        tokens(share.tokens),
        embedding(outer.embedding),
        norm(outer.norm),
        output(outer.output) {}
};

}  // namespace chaku::detail
