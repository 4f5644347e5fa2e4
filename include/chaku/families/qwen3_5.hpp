#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/families/qwen3.hpp"
#include "chaku/families/windows.hpp"
#include "chaku/layers/gated_attention.hpp"
#include "chaku/layers/gated_delta_net.hpp"
#include "chaku/layers/shared_expert.hpp"
#include "chaku/model/pre_norm_layer.hpp"

namespace chaku::families {

/// Adds what Qwen3.5 and Qwen3-Next have in common to a family's own traits. Their files hold attention's gate in the
/// tensor of Q. The experts are saved stacked, as a header with a tensor to each of Qwen3-Next's would be too long.
constexpr FamilyTraits with_qwen35_traits(FamilyTraits traits) {
  const auto add = []<class T>(T* list, std::string_view T::*key, std::initializer_list<T> items) {
    while (!(list->*key).empty()) ++list;
    for (const T& item : items) *list++ = item;
  };
  traits.windows = Windows::own;
  traits.partial_rope = traits.attention_bias = traits.qk_norm = traits.has_mtp = true;
  add(traits.defaults, &JsonDefault::key,
      {{"max_position_embeddings", 32768}, {"head_dim", 256}, {"partial_rotary_factor", 0.25}});
  add(traits.hf_names, &TensorName::module,
      {{"self_attn.{q,gate}_proj", "self_attn.q_proj"},
       {"mlp.experts.#.{gate,up}_proj.weight", "mlp.experts.gate_up_proj"},
       {"mlp.experts.#.down_proj.weight", "mlp.experts.down_proj"},
       {"mlp.experts.#", "mlp.experts.#"}});
  add(traits.gguf_names, &TensorName::module,
      {{"post_attention_layernorm", "post_attention_norm"},
       {"self_attn.{q,gate}_proj", "attn_q"},
       {"self_attn.k_proj", "attn_k"},
       {"self_attn.v_proj", "attn_v"},
       {"self_attn.{q,gate,k,v}_proj", "attn_qkv"}});
  return traits;
}

/// Qwen3.5 and its successors. Three layers in four are Gated DeltaNet, and the fourth is Qwen3's attention with a gate
/// on its output, and RoPE on a quarter of each head.
struct Qwen35 : Family {
  template <class Ffn = SwiGlu<>>
  using DeltaLayer = PreNormLayer<GatedDeltaNet<>, Ffn>;
  template <class Ffn = SwiGlu<>>
  using AttentionLayer = PreNormLayer<GatedAttention, Ffn>;

  static constexpr FamilyTraits traits = with_qwen35_traits(FamilyTraits{
      .name = "qwen3_5_text",
      .class_name = "Qwen3_5ForCausalLM",
      .other_class = "Qwen3_5TextModel",
      .gguf_name = "qwen35",
      .defaults = {{"num_key_value_heads", 4}},
      .multimodal = {.name = "qwen3_5", .class_name = "Qwen3_5ForConditionalGeneration", .has_mrope = true}});

  std::vector<bool> is_delta;  ///< for each layer
  DeltaShape delta{16, 32, 128, 128};
  int shared_ffn = 0;  ///< the width of the shared expert, in the families that have experts

  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override {
    const auto types = detail::read_layer_types(json, config.shape.layers, "linear_attention");
    is_delta = types ? *types : by_interval(json.name(), json.get<int>("full_attention_interval"), config.shape.layers);
    for (const auto& [size, key, gguf_key, limit] : delta_sizes) {
      delta.*size = checked(json.name(), key, json.get<int>(key).value_or(delta.*size), limit);
    }
    check_heads(json.name(), delta_sizes[1].hf_key, delta_sizes[0].hf_key);
    // transformers ignores these two, and other engines follow them.
    if (!json.get<bool>("attn_output_gate").value_or(true)) json.refuse_value("attn_output_gate");
    const std::string gate = json.text_or("output_gate_type", "silu");
    if (gate != "silu" && gate != "swish") json.refuse_value("output_gate_type");
  }

  /// The converter puts the value heads in tiled order, and `block_count` includes the layers that predict further
  /// tokens.
  [[gnu::cold]] void read_gguf(GgufSettings& gguf, Config& config) override {
    Shape& shape = config.shape;
    const auto recurrent = gguf.by_layer<bool>("attention.recurrent_layers", shape.layers);
    const auto interval = gguf.get<int>("full_attention_interval");
    const int predicting = gguf.get<int>("nextn_predict_layers").value_or(0);
    if (predicting != 0) shape.layers -= checked(gguf.name(), "nextn_predict_layers", predicting, shape.layers - 1);
    is_delta = recurrent ? *recurrent : by_interval(gguf.name(), interval, shape.layers);
    is_delta.resize(shape.layers);
    for (const auto& [size, hf_key, key, limit] : delta_sizes) {
      const int heads = size == &DeltaShape::value_dim ? delta.value_heads : 1;
      const int total = gguf.at<int>(key);
      if (total % heads != 0) reject(gguf.name(), key, total, "a multiple of ssm.time_step_rank");
      delta.*size = checked(gguf.name(), key, total, limit * heads) / heads;
    }
    check_heads(gguf.name(), delta_sizes[1].gguf_key, delta_sizes[0].gguf_key);
    if (delta.key_heads > 1 && delta.value_heads > delta.key_heads) delta.order = HeadOrder::tiled;
  }

  /// RoPE's sections for time, height and width share its pairs evenly, as in the published models.
  [[gnu::cold]] void write_gguf(const Config& config, GgufSettingsWriter& gguf) const override {
    for (const bool is_recurrent : is_delta) gguf.append("attention.recurrent_layers", is_recurrent);
    if (config.has_mtp) gguf.append("attention.recurrent_layers", false);
    for (const DeltaSize& field : delta_sizes) {
      gguf.set(field.gguf_key, delta.*field.size * (field.size == &DeltaShape::value_dim ? delta.value_heads : 1));
    }
    const int pairs = detail::rotated_dims(config.rope, config.shape.head_dim) / 2;
    for (const int section : {(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0})
      gguf.append("rope.dimension_sections", section);
  }

  [[gnu::cold]] void write_hf(const Config& /*config*/, std::span<const AnyLayer> layers,
                              JsonWriter json) const override {
    for (const AnyLayer& layer : layers) {
      const DeltaShape* const shape = delta_shape_of(layer);
      json.append("layer_types", shape != nullptr ? "linear_attention" : "full_attention");
      if (shape == nullptr) continue;
      for (const DeltaSize& field : delta_sizes) json.set(field.hf_key, shape->*field.size);
    }
  }

  [[gnu::cold]] AnyLayer layer(const LayerReader& read) const override { return layer_with(read, read.ffn()); }

  float hf_offset(std::string_view tensor) const override {
    if (tensor.starts_with("mtp.pre_fc_norm_")) return 1;
    return tensor.ends_with("norm.weight") && !tensor.ends_with("linear_attn.norm.weight") ? 1 : 0;
  }

  /// GGUF holds `-exp(A_log)`, which may have been rounded to 0.
  Decoding gguf_decoding(std::string_view tensor) const override {
    if (!tensor.ends_with(".A_log")) return nullptr;
    return [](float stored) { return stored == 0 ? -128.0F : static_cast<float>(std::log(-double{stored})); };
  }

  Decoding gguf_encoding(std::string_view tensor) const override {
    if (!tensor.ends_with(".A_log")) return nullptr;
    return [](float value) { return static_cast<float>(-std::exp(double{value})); };
  }

  [[gnu::cold]] TensorOrder order_in(std::string_view stored, std::string_view tensor,
                                     const Config& config) const override {
    const auto is = [&](const char* module) { return tensor.find(module) != std::string_view::npos; };
    TensorOrder order;
    if (is("self_attn.q_proj.") || is("self_attn.gate_proj.")) {  // each head's Q, and then its gate
      const int width = config.shape.head_dim;
      add_runs(tensor.ends_with(".bias") ? order.columns : order.rows, is("q_proj.") ? 0 : width, width, 2 * width,
               config.shape.heads);
    } else if (delta.order == HeadOrder::tiled && stored.find("linear_attn.") != std::string_view::npos) {
      const int keys = 2 * delta.key_heads * delta.key_dim;
      if (is("in_proj_qkv.")) order.rows = tiled_heads(keys, delta.value_dim);
      if (is("in_proj_z.")) order.rows = tiled_heads(0, delta.value_dim);
      if (is("in_proj_b.") || is("in_proj_a.")) order.rows = tiled_heads(0, 1);
      if (is("conv1d.")) order.columns = tiled_heads(keys * delta.taps, delta.value_dim * delta.taps);
      if (is("A_log") || is("dt_bias")) order.columns = tiled_heads(0, 1);
      if (is("out_proj.")) order.columns = tiled_heads(0, delta.value_dim);
    }
    return order;
  }

  [[gnu::cold]] void take_order_of(std::span<const AnyLayer> layers) override {
    for (const AnyLayer& layer : layers) {
      if (const DeltaShape* const shape = delta_shape_of(layer)) delta.order = shape->order;
    }
  }

 protected:
  /// A layer beyond the model's own, as one that predicts a further token is, has attention.
  template <class Ffn>
  [[gnu::cold]] AnyLayer layer_with(const LayerReader& read, const Ffn& ffn) const {
    const RmsNorm<> first = read.norm("input_layernorm");
    const RmsNorm<> second = read.norm("post_attention_layernorm");
    if (read.index() < std::ssize(is_delta) && is_delta[read.index()]) {
      return DeltaLayer<Ffn>{first, read_delta_net(read), second, ffn};
    }
    const AttentionBlock block = read.attention();
    const Linear<> gate =
        read.linear("self_attn.gate_proj", block.q_proj.in(), block.q_proj.out(), read.config().qkv_bias);
    return AttentionLayer<Ffn>{first, {block, gate}, second, ffn};
  }

  /// Adds `runs` runs of `length` consecutive numbers, which begin `stride` apart.
  [[gnu::cold]] static void add_runs(std::vector<int>& list, int first, int length, int stride = 0, int runs = 1) {
    for (int i = 0; i < runs * length; ++i) list.push_back(first + i / length * stride + i % length);
  }

  [[gnu::cold]] static int checked(const std::string& file, std::string_view key, int value, int limit) {
    if (value < 1 || value > limit) reject(file, key, value, detail::concat("from 1 to ", limit));
    return value;
  }

 private:
  /// A field of `DeltaShape`, with a limit that is well above any real model's.
  struct DeltaSize {
    int DeltaShape::*size;
    std::string_view hf_key;
    std::string_view gguf_key;
    int limit;
  };

  static constexpr DeltaSize delta_sizes[]{
      {&DeltaShape::key_heads, "linear_num_key_heads", "ssm.group_count", 256},
      {&DeltaShape::value_heads, "linear_num_value_heads", "ssm.time_step_rank", 256},
      {&DeltaShape::key_dim, "linear_key_head_dim", "ssm.state_size", 256},
      {&DeltaShape::value_dim, "linear_value_head_dim", "ssm.inner_size", 256},  // GGUF's is that of all the heads
      {&DeltaShape::taps, "linear_conv_kernel_dim", "ssm.conv_kernel", 8},
  };

  [[noreturn, gnu::cold]] static void reject(const std::string& file, std::string_view key, int value,
                                             std::string_view wanted) {
    detail::fail(ErrorCode::bad_file, file, " has ", key, " = ", value, ", which must be ", wanted);
  }

  [[gnu::cold]] void check_heads(const std::string& file, std::string_view values, std::string_view keys) const {
    if (delta.value_heads % delta.key_heads == 0) return;
    reject(file, values, delta.value_heads, detail::concat("a multiple of ", keys, ", ", delta.key_heads));
  }

  [[gnu::cold]] static std::vector<bool> by_interval(const std::string& file, std::optional<int> given, int layers) {
    const int interval = checked(file, "full_attention_interval", given.value_or(4), 1 << 30);
    std::vector<bool> result(layers);
    for (int layer = 0; layer < layers; ++layer) result[layer] = (layer + 1) % interval != 0;
    return result;
  }

  static const DeltaShape* delta_shape_of(const AnyLayer& layer) {
    if (const auto* const dense = layer.get_if<DeltaLayer<>>()) return &dense->mixer.shape();
    const auto* const sparse = layer.get_if<DeltaLayer<SharedExpertMixture>>();
    return sparse != nullptr ? &sparse->mixer.shape() : nullptr;
  }

  /// Where a grouped tensor has the values of a tiled one: `before` of them as they are, and then heads of `width`.
  [[gnu::cold]] std::vector<int> tiled_heads(int before, int width) const {
    const int group = delta.value_heads / delta.key_heads;
    std::vector<int> places;
    add_runs(places, 0, before);
    for (int member = 0; member < group; ++member) {
      add_runs(places, before + member * width, width, group * width, delta.key_heads);
    }
    return places;
  }

  [[gnu::cold]] GatedDeltaNet<> read_delta_net(const LayerReader& read) const {
    const int hidden = read.config().shape.hidden;
    const int values = delta.value_heads * delta.value_dim;
    return {delta,
            {read.linear("linear_attn.in_proj_qkv", hidden, delta.channels()),
             read.linear("linear_attn.in_proj_z", hidden, values),
             read.linear("linear_attn.in_proj_b", hidden, delta.value_heads),
             read.linear("linear_attn.in_proj_a", hidden, delta.value_heads),
             read.parameter("linear_attn.conv1d.weight", {delta.channels(), 1, delta.taps}),
             read.parameter("linear_attn.A_log", {delta.value_heads}),
             read.parameter("linear_attn.dt_bias", {delta.value_heads}), read.norm("linear_attn.norm", delta.value_dim),
             read.linear("linear_attn.out_proj", values, hidden)}};
  }
};

/// The same with Qwen3's experts, and a shared one.
struct Qwen35Moe : Qwen35 {
  static constexpr FamilyTraits traits = with_qwen35_traits(FamilyTraits{
      .name = "qwen3_5_moe_text",
      .class_name = "Qwen3_5MoeForCausalLM",
      .other_class = "Qwen3_5MoeTextModel",
      .gguf_name = "qwen35moe",
      .defaults = {{"num_key_value_heads", 2},
                   {"intermediate_size", 512},  // which no layer has
                   {"num_local_experts", 256},
                   {"num_experts_per_tok", 8},
                   {"moe_intermediate_size", 512},
                   {"norm_topk_prob", 1}},
      .has_experts = true,
      .multimodal = {.name = "qwen3_5_moe", .class_name = "Qwen3_5MoeForConditionalGeneration", .has_mrope = true}});

  /// Its class has no such settings, and other engines follow them.
  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override {
    read_hf_with_experts(json, config);
    if (!config.experts.routing.normalize) json.refuse_value("norm_topk_prob");
    if (json.is_on("mlp_only_layers")) json.refuse_value("mlp_only_layers");
    if (json.get<int>("decoder_sparse_step").value_or(1) != 1) json.refuse_value("decoder_sparse_step");
  }

  [[gnu::cold]] void read_gguf(GgufSettings& gguf, Config& config) override {
    Qwen35::read_gguf(gguf, config);
    const char* const key = "expert_shared_feed_forward_length";
    shared_ffn = checked(gguf.name(), key, gguf.size(key, config.shape.ffn), widest_ffn);
    Qwen3Moe().read_gguf(gguf, config);
  }

  [[gnu::cold]] void write_gguf(const Config& config, GgufSettingsWriter& gguf) const override {
    Qwen35::write_gguf(config, gguf);
    Qwen3Moe().write_gguf(config, gguf);
    gguf.set("expert_shared_feed_forward_length", shared_ffn);
  }

  [[gnu::cold]] void write_hf(const Config& config, std::span<const AnyLayer> layers, JsonWriter json) const override {
    Qwen35::write_hf(config, layers, json);
    Qwen3Moe().write_hf(config, layers, json);
    for (const AnyLayer& layer : layers) {
      const auto* const recurrent = layer.get_if<DeltaLayer<SharedExpertMixture>>();
      const auto* const attending = layer.get_if<AttentionLayer<SharedExpertMixture>>();
      if (recurrent == nullptr && attending == nullptr) continue;
      json.set("shared_expert_intermediate_size",
               (recurrent != nullptr ? recurrent->ffn : attending->ffn).shared().ffn());
    }
  }

  [[gnu::cold]] AnyLayer layer(const LayerReader& read) const override {
    if (!detail::has_experts(read.config(), read.index())) return Qwen35::layer(read);
    const Parameter gate = read.parameter("mlp.shared_expert_gate.weight", {1, read.config().shape.hidden});
    const SwiGlu<> shared = read.ffn("mlp.shared_expert", shared_ffn);
    return layer_with(read, SharedExpertMixture(read.experts(), shared, gate));
  }

 protected:
  [[gnu::cold]] void read_hf_with_experts(const JsonObject& json, Config& config) {
    Qwen35::read_hf(json, config);
    Qwen3Moe().read_hf(json, config);
    const char* const key = "shared_expert_intermediate_size";
    shared_ffn = checked(json.name(), key, json.get<int>(key).value_or(512), widest_ffn);
  }

 private:
  static constexpr int widest_ffn = 1 << 19;
};

/// Qwen3-Next, which came before. It fuses DeltaNet's projections, and some layers may stay dense.
struct Qwen3Next : Qwen35Moe {
  static constexpr FamilyTraits traits =
      with_qwen35_traits(FamilyTraits{.name = "qwen3_next",
                                      .class_name = "Qwen3NextForCausalLM",
                                      .gguf_name = "qwen3next",
                                      .defaults = {{"num_key_value_heads", 2},
                                                   {"intermediate_size", 5632},
                                                   {"num_local_experts", 512},
                                                   {"num_experts_per_tok", 10},
                                                   {"moe_intermediate_size", 512},
                                                   {"norm_topk_prob", 1}},
                                      .has_experts = true,
                                      .hf_names = {{"linear_attn.in_proj_{qkv,z}", "linear_attn.in_proj_qkvz"},
                                                   {"linear_attn.in_proj_{b,a}", "linear_attn.in_proj_ba"}},
                                      .gguf_names = {{"linear_attn.in_proj_qkv", "attn_qkv"},
                                                     {"linear_attn.in_proj_z", "attn_gate"},
                                                     {"linear_attn.in_proj_{qkv,z}", "ssm_in"},  // the first files
                                                     {"linear_attn.in_proj_{b,a}", "ssm_ba"}}});

  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override { read_hf_with_experts(json, config); }

  [[gnu::cold]] void read_gguf(GgufSettings& gguf, Config& config) override {
    Qwen35Moe::read_gguf(gguf, config);
    delta.order = HeadOrder::grouped;
  }

  [[gnu::cold]] void write_gguf(const Config& config, GgufSettingsWriter& gguf) const override {
    Qwen35Moe::write_gguf(config, gguf);
    gguf.erase("rope.dimension_sections");
  }

  /// A fused tensor holds all that belongs to one key head, and then the next one's.
  [[gnu::cold]] TensorOrder order_in(std::string_view stored, std::string_view tensor,
                                     const Config& config) const override {
    const int group = delta.value_heads / delta.key_heads;
    TensorOrder order;
    if (stored.ends_with("_ba.weight")) {
      add_runs(order.rows, tensor.ends_with("_b.weight") ? 0 : group, group, 2 * group, delta.key_heads);
    } else if (stored.ends_with("_qkvz.weight") || stored.ends_with("ssm_in.weight")) {
      const int widths[]{delta.key_dim, delta.key_dim, group * delta.value_dim, group * delta.value_dim};  // Q, K, V, Z
      for (int part = 0, first = 0; part < 4; first += widths[part++]) {
        if ((part == 3) != tensor.ends_with("_z.weight")) continue;
        add_runs(order.rows, first, widths[part], 2 * (widths[0] + widths[2]), delta.key_heads);
      }
    } else {
      order = Qwen35::order_in(stored, tensor, config);
    }
    return order;
  }

  /// No file of this family has tiled heads.
  void take_order_of(std::span<const AnyLayer> /*layers*/) override {}
};

}  // namespace chaku::families
