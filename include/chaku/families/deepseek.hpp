#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/families/family.hpp"
#include "chaku/families/hf_rope.hpp"
#include "chaku/layers/latent_attention.hpp"
#include "chaku/layers/shared_expert.hpp"
#include "chaku/model/pre_norm_layer.hpp"

namespace chaku::families {

/// Adds what the families of latent attention have in common to one's own traits. Files fuse the matrices that the
/// paper and `LatentWeights` have apart.
constexpr FamilyTraits with_deepseek_traits(FamilyTraits traits) {
  const auto add = []<class T>(T* list, std::string_view T::*key, std::initializer_list<T> items) {
    while (!(list->*key).empty()) ++list;
    for (const T& item : items) *list++ = item;
  };
  traits.gguf_pairing = RopePairing::neighbours;
  traits.attention_bias = traits.has_experts = true;
  add(traits.defaults, &JsonDefault::key, {{"head_dim", 64}, {"kv_lora_rank", 512}, {"qk_rope_head_dim", 64}});
  add(traits.hf_names, &TensorName::module,
      {{"self_attn.q_{nope,rope}_proj", "self_attn.q_proj"},
       {"self_attn.q_b_{nope,rope}_proj", "self_attn.q_b_proj"},
       {"self_attn.{kv_a,k_rope}_proj", "self_attn.kv_a_proj_with_mqa"},
       {"self_attn.k_b_proj", "self_attn.kv_b_proj"},
       {"self_attn.v_b_proj", "self_attn.kv_b_proj"},
       {"mlp.shared_expert", "mlp.shared_experts"}});
  add(traits.gguf_names, &TensorName::module,
      {{"self_attn.q_a_proj", "attn_q_a"},
       {"self_attn.q_a_layernorm", "attn_q_a_norm"},
       {"self_attn.q_{nope,rope}_proj", "attn_q"},
       {"self_attn.q_b_{nope,rope}_proj", "attn_q_b"},
       {"self_attn.{kv_a,k_rope}_proj", "attn_kv_a_mqa"},
       {"self_attn.kv_a_layernorm", "attn_kv_a_norm"},
       {"self_attn.k_b_proj", "attn_k_b"},
       {"self_attn.v_b_proj", "attn_v_b"},
       {"self_attn.k_b_proj", "attn_kv_b"},  // files from before April 2025
       {"self_attn.v_b_proj", "attn_kv_b"},
       {"mlp.gate.e_score_correction_bias", "exp_probs_b.bias"}});
  return traits;
}

/// DeepSeek-V2 and V2-Lite: latent attention and, after the first layers, experts with a shared one beside them. The
/// config's `kv_heads` and `head_dim` are those of the cache: one head of the latent and the rotated key.
struct DeepseekV2 : Family {
  template <class Ffn>
  using LatentLayer = PreNormLayer<LatentAttention, Ffn>;

  static constexpr FamilyTraits traits =
      with_deepseek_traits(FamilyTraits{.name = "deepseek_v2",
                                        .class_name = "DeepseekV2ForCausalLM",
                                        .gguf_name = "deepseek2",
                                        .defaults = {{"max_position_embeddings", 2048},
                                                     {"q_lora_rank", 1536},
                                                     {"qk_nope_head_dim", 128},
                                                     {"v_head_dim", 128},
                                                     {"n_routed_experts", 64},
                                                     {"n_shared_experts", 2},
                                                     {"moe_intermediate_size", 1407}},
                                        .heads_divide_hidden = true});

  int q_rank = 0;  ///< 0 if the queries come straight from the hidden state
  int latent_dim = 0;
  int nope_dim = 0;
  int rope_dim = 0;
  int value_dim = 0;
  RopePairing pairing = RopePairing::neighbours;
  int shared_experts = 0;  ///< which are one block of that many times the width
  bool has_choice_bias = false;

  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override {
    read_hf_common(json, config);
    // transformers ignores these two, and the model's own code follows them.
    if (json.text_or("scoring_func", "softmax") != "softmax") json.refuse_value("scoring_func");
    if (json.is_on("norm_topk_prob")) json.refuse_value("norm_topk_prob");
    const std::string method = json.text_or("topk_method", "greedy");
    if (method != "greedy" && method != "group_limited_greedy") json.refuse_value("topk_method");
    if (json.is_on("mlp_bias")) json.refuse_value("mlp_bias");
    read_hf_experts(json, config, leading(json.get<int>("first_k_dense_replace").value_or(0), config),
                    {.normalize = false}, method != "greedy");
  }

  /// All three families have this architecture.
  [[gnu::cold]] void read_gguf(GgufSettings& gguf, Config& config) override {
    const auto size = [&](const char* key, int limit) { return checked(gguf.name(), key, gguf.at<int>(key), limit); };
    Shape& shape = config.shape;
    const char* const predicting = "nextn_predict_layers";
    if (gguf.get<int>(predicting).value_or(0) != 0) shape.layers -= size(predicting, shape.layers - 1);

    const char* const rank = "attention.q_lora_rank";
    q_rank = gguf.get<int>(rank).value_or(0) != 0 ? size(rank, max_rank) : 0;
    latent_dim = size("attention.kv_lora_rank", detail::max_head_dim);
    rope_dim = size("rope.dimension_count", detail::max_head_dim);
    const bool has_whole_kv_b = !gguf.get<int>("attention.key_length_mla");
    const char* const key_length = has_whole_kv_b ? "attention.key_length" : "attention.key_length_mla";
    nope_dim = size(key_length, detail::max_head_dim) - rope_dim;
    if (nope_dim < 1) gguf.refuse_value(key_length, nope_dim + rope_dim);
    value_dim = size(has_whole_kv_b ? "attention.value_length" : "attention.value_length_mla", detail::max_head_dim);
    gguf.ignore("attention.value_length");
    for (int layer = 0; layer < shape.layers; ++layer) {  // some files have both forms, and the keys say which counts
      const std::string block = detail::concat("blk.", layer, ".attn_");
      gguf.ignore_tensor(block + (has_whole_kv_b ? "k_b.weight" : "kv_b.weight"));
      if (has_whole_kv_b) gguf.ignore_tensor(block + "v_b.weight");
    }

    // The file has a tenth of mscale_all_dim, and not mscale, which is the same in each published model.
    const double all_dims = 10 * gguf.get<double>("rope.scaling.yarn_log_multiplier").value_or(0);
    if (all_dims != 0 && config.rope.scaling == RopeScaling::yarn) {
      gguf.expect("rope.scaling.attn_factor", 1.0);
      config.rope.attention_factor = std::max(gguf.get<double>("rope.scaling.yarn_attn_factor").value_or(1), 1.0);
    }
    describe_attention(config, all_dims);
    read_gguf_experts(gguf, config);
  }

  [[gnu::cold]] void write_gguf(const Config& config, GgufSettingsWriter& gguf) const override {
    gguf.set("attention.q_lora_rank", q_rank);
    gguf.set("attention.kv_lora_rank", latent_dim);
    gguf.set("attention.value_length", latent_dim);
    gguf.set("attention.key_length_mla", nope_dim + rope_dim);
    gguf.set("attention.value_length_mla", value_dim);
    gguf.set("rope.dimension_count", rope_dim);
    if (const double all_dims = mscale_all_dim_of(config.rope, *config.scoring.scale, nope_dim + rope_dim);
        all_dims != 0) {
      gguf.set("rope.scaling.yarn_log_multiplier", all_dims / 10);
      gguf.erase("rope.scaling.attn_factor");
      const double amplitude = detail::rope_amplitude(config.rope);
      if (amplitude != 1) gguf.set("rope.scaling.yarn_attn_factor", amplitude);
    }
    const ExpertsConfig& experts = config.experts;
    gguf.set("leading_dense_block_count",
             experts.count > 0 ? static_cast<int>(experts.dense_layers.size()) : config.shape.layers);
    gguf.set("expert_feed_forward_length", experts.ffn);
    gguf.set("expert_shared_count", shared_experts);
    if (experts.count == 0) return;
    gguf.set("expert_gating_func", experts.routing.sigmoid ? 2 : 1);
    gguf.set("expert_weights_scale", experts.routing.scale);
    gguf.set("expert_weights_norm", experts.routing.normalize);
    gguf.set("expert_group_count", experts.routing.groups);
    gguf.set("expert_group_used_count", experts.routing.chosen_groups);
  }

  [[gnu::cold]] void write_hf(const Config& config, std::span<const AnyLayer> layers, JsonWriter json) const override {
    write_hf_common(config, layers, json);
    json.set("topk_method", config.experts.routing.groups > 1 ? "group_limited_greedy" : "greedy");
  }

  [[gnu::cold]] AnyLayer layer(const LayerReader& read) const override {
    const RmsNorm<> first = read.norm("input_layernorm");
    const LatentAttention attention = read_attention(read);
    const RmsNorm<> second = read.norm("post_attention_layernorm");
    if (!detail::has_experts(read.config(), read.index())) {
      return LatentLayer<SwiGlu<>>{first, attention, second, read.ffn()};
    }
    const ExpertsConfig& experts = read.config().experts;
    PerExpert per_expert;
    if (has_choice_bias) per_expert.choice_bias = read.parameter("mlp.gate.e_score_correction_bias", {experts.count});
    const SwiGlu<> shared = read.ffn("mlp.shared_expert", shared_experts * experts.ffn);
    return LatentLayer<SharedExpertMixture>{first, attention, second, {read.experts("mlp", per_expert), shared}};
  }

  /// A fused tensor holds all that belongs to one head, and then the next one's.
  [[gnu::cold]] TensorOrder order_in(std::string_view stored, std::string_view tensor,
                                     const Config& config) const override {
    const auto is = [&](const char* module) { return tensor.ends_with(std::string(module) + "_proj.weight"); };
    const int heads = config.shape.heads;
    TensorOrder order;
    const auto pick = [&](int first, int length, int stride) {
      for (int i = 0; i < heads * length; ++i) order.rows.push_back(first + i / length * stride + i % length);
    };
    const auto shape = [](auto... sizes) { return std::vector{static_cast<std::uint64_t>(sizes)...}; };
    if (is("q_nope") || is("q_b_nope")) pick(0, nope_dim, nope_dim + rope_dim);
    if (is("q_rope") || is("q_b_rope")) pick(nope_dim, rope_dim, nope_dim + rope_dim);
    if (!is("k_b") && !is("v_b")) return order;
    if (stored.find("kv_b") == std::string_view::npos) {
      order.shape = is("k_b") ? shape(heads, latent_dim, nope_dim) : shape(heads, value_dim, latent_dim);
      return order;
    }
    order.shape = shape(heads * (nope_dim + value_dim), latent_dim);
    is("k_b") ? pick(0, nope_dim, nope_dim + value_dim) : pick(nope_dim, value_dim, nope_dim + value_dim);
    order.transposed_heads = is("k_b") ? heads : 0;
    return order;
  }

 protected:
  [[gnu::cold]] void read_hf_common(const JsonObject& json, Config& config) {
    const auto size = [&](const char* key, int limit) { return checked(json.name(), key, json.at<int>(key), limit); };
    q_rank = json.is_null("q_lora_rank") ? 0 : size("q_lora_rank", max_rank);
    latent_dim = size("kv_lora_rank", detail::max_head_dim);
    nope_dim = size("qk_nope_head_dim", detail::max_head_dim);
    rope_dim = size("qk_rope_head_dim", detail::max_head_dim);
    value_dim = size("v_head_dim", detail::max_head_dim);
    const auto rope = detail::find_rope_parameters(json);
    describe_attention(config, rope ? rope->get<double>("mscale_all_dim").value_or(0) : 0);
    if (json.get<int>("moe_layer_freq").value_or(1) != 1) json.refuse_value("moe_layer_freq");
  }

  [[gnu::cold]] void read_hf_experts(const JsonObject& json, Config& config, std::vector<int> dense_layers,
                                     Routing routing, bool has_groups) {
    config.ffn_bias = false;
    if (std::ssize(dense_layers) == config.shape.layers) return;
    const auto size = [&](const char* key, int limit) { return checked(json.name(), key, json.at<int>(key), limit); };
    routing.chosen = json.at<int>("num_experts_per_tok");
    routing.scale = to_scale(json.get<double>("routed_scaling_factor").value_or(1));
    if (has_groups) routing.groups = json.at<int>("n_group");
    if (has_groups) routing.chosen_groups = json.at<int>("topk_group");
    config.experts = {size("n_routed_experts", 1 << 16), json.at<int>("moe_intermediate_size"), routing,
                      std::move(dense_layers)};
    shared_experts = size("n_shared_experts", max_shared_experts);
  }

  /// Returns the first layer's attention, if it is latent.
  [[gnu::cold]] static const LatentAttention* write_hf_common(const Config& config, std::span<const AnyLayer> layers,
                                                              JsonWriter json) {
    const ExpertsConfig& experts = config.experts;
    const LatentAttention* attention = nullptr;
    for (const AnyLayer& layer : layers) {
      const auto* const dense = layer.get_if<LatentLayer<SwiGlu<>>>();
      const auto* const sparse = layer.get_if<LatentLayer<SharedExpertMixture>>();
      if (attention == nullptr && dense != nullptr) attention = &dense->mixer;
      if (attention == nullptr && sparse != nullptr) attention = &sparse->mixer;
      if (sparse != nullptr) json.set("n_shared_experts", sparse->ffn.shared().ffn() / experts.ffn);
    }
    if (attention == nullptr) return nullptr;
    const std::optional<Linear<>>& q_a_proj = attention->weights().q_a_proj;
    json.erase("head_dim");
    json.set("num_key_value_heads", config.shape.heads);
    json.set("q_lora_rank", q_a_proj ? q_a_proj->out() : JsonWriter::Value());
    json.set("kv_lora_rank", attention->latent_dim());
    json.set("qk_nope_head_dim", attention->nope_dim());
    json.set("qk_rope_head_dim", attention->rope_dim());
    json.set("v_head_dim", attention->value_dim());
    json.set("num_nextn_predict_layers", 0);
    const double all_dims =
        mscale_all_dim_of(config.rope, *attention->scoring().scale, attention->nope_dim() + attention->rope_dim());
    if (all_dims != 0) json.child("rope_scaling").set("mscale_all_dim", all_dims);
    json.set("first_k_dense_replace",
             static_cast<int>(experts.count > 0 ? experts.dense_layers.size() : layers.size()));
    if (experts.count == 0) return attention;
    json.set("n_routed_experts", experts.count);
    json.set("moe_intermediate_size", experts.ffn);
    json.set("num_experts_per_tok", experts.routing.chosen);
    json.set("routed_scaling_factor", experts.routing.scale);
    json.set("n_group", experts.routing.groups);
    json.set("topk_group", experts.routing.chosen_groups);
    return attention;
  }

  /// The first `count` layers.
  [[gnu::cold]] static std::vector<int> leading(int count, const Config& config) {
    std::vector<int> layers(std::clamp(count, 0, config.shape.layers));
    for (int layer = 0; layer < std::ssize(layers); ++layer) layers[layer] = layer;
    return layers;
  }

 private:
  static constexpr int max_rank = 1 << 17;
  static constexpr int max_shared_experts = 64;
  /// Of the norms of the two latents, in transformers and in DeepSeek's own code, whatever `rms_norm_eps` is.
  static constexpr float latent_eps = 1e-6F;

  [[gnu::cold]] static int checked(const std::string& file, std::string_view key, int value, int limit) {
    if (value >= 1 && value <= limit) return value;
    detail::fail(ErrorCode::bad_file, file, " has ", key, " = ", value, ", which must be from 1 to ", limit);
  }

  /// YaRN's magnitude is `1 + mscale * step`.
  static double mscale_step(const RopeConfig& rope) {
    return rope.scaling != RopeScaling::none ? 0.1 * std::log(std::max(rope.factor, 1.0)) : 0;
  }

  /// The one that gives the scores this `scale`, in heads of `key_dim`.
  static double mscale_all_dim_of(const RopeConfig& rope, double scale, int key_dim) {
    const double mscale = std::sqrt(scale * std::sqrt(key_dim));
    return mscale_step(rope) > 0 && std::abs(mscale - 1) > 1e-7 ? (mscale - 1) / mscale_step(rope) : 0;
  }

  /// `mscale_all_dim` enlarges all of a query and a key, and not just the parts that RoPE turns.
  [[gnu::cold]] void describe_attention(Config& config, double mscale_all_dim) const {
    config.shape.kv_heads = 1;
    config.shape.head_dim = latent_dim + rope_dim;
    config.rope.pairing = pairing;
    const double mscale = 1 + mscale_all_dim * mscale_step(config.rope);
    config.scoring.scale = to_scale(mscale * mscale / std::sqrt(nope_dim + rope_dim));
  }

  [[gnu::cold]] void read_gguf_experts(GgufSettings& gguf, Config& config) {
    ExpertsConfig experts{gguf.get<int>("expert_count").value_or(0), gguf.size("expert_feed_forward_length", 0)};
    experts.dense_layers = leading(gguf.get<int>("leading_dense_block_count").value_or(0), config);
    has_choice_bias = gguf.has_tensor(detail::concat("blk.", experts.dense_layers.size(), ".exp_probs_b.bias"));
    // The converter leaves the function out if config.json does, as GLM's does. Only models with sigmoids have a bias.
    const int function = gguf.get<int>("expert_gating_func").value_or(0);
    if (function < 0 || function > 2) gguf.refuse_value("expert_gating_func", function);
    // The first converters left the groups out. Two published shapes have any: those of V2 and 2.5, and of V3 and R1.
    const bool is_v2 = experts.count == 160 && config.shape.vocab == 102400;
    const bool is_v3 = experts.count == 256 && config.shape.vocab == 129280;
    const double scale = gguf.get<double>("expert_weights_scale").value_or(0);
    experts.routing = {.chosen = gguf.get<int>("expert_used_count").value_or(0),
                       .normalize = gguf.get<bool>("expert_weights_norm").value_or(false),
                       .sigmoid = function == 0 ? has_choice_bias : function == 2,
                       .groups = gguf.get<int>("expert_group_count").value_or(is_v2 || is_v3 ? 8 : 1),
                       .chosen_groups = gguf.get<int>("expert_group_used_count")
                                            .value_or(is_v2   ? 3
                                                      : is_v3 ? 4
                                                              : 1),
                       .scale = scale != 0 ? to_scale(scale) : 1};
    if (experts.routing.groups <= 1) experts.routing.groups = experts.routing.chosen_groups = 1;
    shared_experts = gguf.at<int>("expert_shared_count");
    if (std::ssize(experts.dense_layers) == config.shape.layers) return;
    checked(gguf.name(), "expert_count", experts.count, 1 << 16);
    checked(gguf.name(), "expert_shared_count", shared_experts, max_shared_experts);
    config.experts = std::move(experts);
  }

  [[gnu::cold]] LatentAttention read_attention(const LayerReader& read) const {
    const Config& config = read.config();
    const int hidden = config.shape.hidden;
    const int heads = config.shape.heads;
    const auto linear = [&](const std::string& name, int in, int out, bool has_bias = false) {
      return read.linear("self_attn." + name + "_proj", in, out, has_bias);
    };
    const auto norm = [&](const char* name, int width) { return RmsNorm<>(read.norm(name, width).gain(), latent_eps); };
    const std::string q = q_rank > 0 ? "q_b" : "q";
    const int q_in = q_rank > 0 ? q_rank : hidden;
    LatentWeights weights{.q_nope_proj = linear(q + "_nope", q_in, heads * nope_dim),
                          .q_rope_proj = linear(q + "_rope", q_in, heads * rope_dim),
                          .kv_a_proj = linear("kv_a", hidden, latent_dim, config.o_bias),
                          .kv_a_layernorm = norm("self_attn.kv_a_layernorm", latent_dim),
                          .k_rope_proj = linear("k_rope", hidden, rope_dim, config.o_bias),
                          .k_b_proj = linear("k_b", nope_dim, heads * latent_dim),
                          .v_b_proj = linear("v_b", latent_dim, heads * value_dim),
                          .o_proj = linear("o", heads * value_dim, hidden, config.o_bias)};
    if (q_rank > 0) {
      weights.q_a_proj = linear("q_a", hidden, q_rank, config.o_bias);
      weights.q_a_layernorm = norm("self_attn.q_a_layernorm", q_rank);
    }
    RopeConfig rope = config.rope;
    rope.pairing = pairing;  // `save_model` gives the model's own config, and must see what config.json would build
    return {std::move(weights), Rope<>(rope, rope_dim), config.scoring};
  }
};

/// DeepSeek-V3, V3.1 and R1. The router takes sigmoids, and a bias that balances the experts' load.
struct DeepseekV3 : DeepseekV2 {
  static constexpr FamilyTraits traits =
      with_deepseek_traits(FamilyTraits{.name = "deepseek_v3",
                                        .class_name = "DeepseekV3ForCausalLM",
                                        .gguf_name = "deepseek2",
                                        .defaults = {{"max_position_embeddings", 4096},
                                                     {"q_lora_rank", 1536},
                                                     {"qk_nope_head_dim", 128},
                                                     {"v_head_dim", 128},
                                                     {"first_k_dense_replace", 3},
                                                     {"n_routed_experts", 256},
                                                     {"n_shared_experts", 1},
                                                     {"moe_intermediate_size", 2048},
                                                     {"num_experts_per_tok", 8},
                                                     {"n_group", 8},
                                                     {"topk_group", 4},
                                                     {"routed_scaling_factor", 2.5},
                                                     {"num_nextn_predict_layers", 1}}});

  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override {
    read_hf_with_sigmoids(json, config, leading(json.at<int>("first_k_dense_replace"), config));
  }

  [[gnu::cold]] void write_hf(const Config& config, std::span<const AnyLayer> layers, JsonWriter json) const override {
    const LatentAttention* const attention = write_hf_common(config, layers, json);
    json.set("rope_interleave", attention == nullptr || attention->rope().config().pairing == RopePairing::neighbours);
    json.set("norm_topk_prob", config.experts.routing.normalize);
    json.set("scoring_func", "sigmoid");  // for other engines
    json.set("topk_method", "noaux_tc");
  }

 protected:
  [[gnu::cold]] void read_hf_with_sigmoids(const JsonObject& json, Config& config, std::vector<int> dense_layers) {
    const auto is_set = [&](const char* key) { return !json.is_null(key) && json.get<bool>(key).value_or(true); };
    pairing = is_set("rope_interleave") ? RopePairing::neighbours : RopePairing::halves;
    has_choice_bias = true;
    read_hf_common(json, config);
    // transformers ignores these two, and other engines follow them.
    if (json.text_or("scoring_func", "sigmoid") != "sigmoid") json.refuse_value("scoring_func");
    if (json.text_or("topk_method", "noaux_tc") != "noaux_tc") json.refuse_value("topk_method");
    read_hf_experts(json, config, std::move(dense_layers), {.normalize = is_set("norm_topk_prob"), .sigmoid = true},
                    true);
  }
};

/// GLM-4.7-Flash: DeepSeek-V3, with a list of its dense layers.
struct Glm4MoeLite : DeepseekV3 {
  static constexpr FamilyTraits traits =
      with_deepseek_traits(FamilyTraits{.name = "glm4_moe_lite",
                                        .class_name = "Glm4MoeLiteForCausalLM",
                                        .gguf_name = "deepseek2",
                                        .defaults = {{"max_position_embeddings", 202752},
                                                     {"rms_norm_eps", 1e-5},
                                                     {"q_lora_rank", 768},
                                                     {"qk_nope_head_dim", 192},
                                                     {"v_head_dim", 256},
                                                     {"n_routed_experts", 64},
                                                     {"n_shared_experts", 1},
                                                     {"moe_intermediate_size", 1536},
                                                     {"num_experts_per_tok", 4},
                                                     {"n_group", 1},
                                                     {"topk_group", 1},
                                                     {"routed_scaling_factor", 1.8},
                                                     {"num_nextn_predict_layers", 1}}});

  /// The published config.json has `first_k_dense_replace` in the list's place, with the class's default of 1.
  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override {
    const auto types = json.get<std::vector<std::string>>("mlp_layer_types");
    if (types && std::ssize(*types) != config.shape.layers)
      json.refuse_value("mlp_layer_types", "List each layer once");
    std::vector<int> dense_layers = leading(types ? 0 : json.get<int>("first_k_dense_replace").value_or(1), config);
    for (int layer = 0; types && layer < config.shape.layers; ++layer) {
      if ((*types)[layer] != "sparse") dense_layers.push_back(layer);
    }
    read_hf_with_sigmoids(json, config, std::move(dense_layers));
  }

  [[gnu::cold]] void write_hf(const Config& config, std::span<const AnyLayer> layers, JsonWriter json) const override {
    DeepseekV3::write_hf(config, layers, json);
    for (int layer = 0; layer < config.shape.layers; ++layer) {
      json.append("mlp_layer_types", detail::has_experts(config, layer) ? "sparse" : "dense");
    }
  }
};

}  // namespace chaku::families
