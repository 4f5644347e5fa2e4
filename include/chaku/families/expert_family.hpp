#pragma once

#include "chaku/families/family.hpp"
#include "chaku/model/expert_layer.hpp"

namespace chaku {

/// A base for the families whose feed-forward blocks are mixtures of experts, each as wide as `Shape::ffn`.
struct ExpertFamily : Family {
  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override {
    // transformers takes either key, in any family.
    const int count = json.at<int>(json.has("num_experts") ? "num_experts" : "num_local_experts");
    if (count == 0) detail::fail(ErrorCode::bad_file, json.name(), " gives 0 for the count of experts. Fix it");
    config.experts = {count, config.shape.ffn, {json.at<int>("num_experts_per_tok")}};
    config.ffn_bias = false;
  }

  [[gnu::cold]] void read_gguf(GgufSettings& gguf, Config& config) override {
    config.experts = {gguf.at<int>("expert_count"), config.shape.ffn, {gguf.at<int>("expert_used_count")}};
  }

  [[gnu::cold]] void write_hf(const Config& config, std::span<const AnyLayer> /*layers*/,
                              JsonWriter json) const override {
    json.set("num_local_experts", config.experts.count);
    json.set("num_experts_per_tok", config.experts.routing.chosen);
  }

  [[gnu::cold]] AnyLayer layer(const LayerReader& read) const override {
    if (!detail::has_experts(read.config(), read.index())) return read.decoder_layer();
    return ExpertLayer{read.norm("input_layernorm"), read.attention(), read.norm("post_attention_layernorm"),
                       read.experts()};
  }
};

}  // namespace chaku
