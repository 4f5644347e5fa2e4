#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "chaku/families/family.hpp"
#include "chaku/families/hf_rope.hpp"
#include "chaku/families/windows.hpp"
#include "chaku/layers/borrowed_attention.hpp"
#include "chaku/layers/per_layer_embedding.hpp"

namespace chaku {

/// `AttentionBlock`, with a norm on V. Without `v_proj`, V is K as it was before K's norm and RoPE.
struct Gemma4Attention {
  Linear<> q_proj;
  Linear<> k_proj;
  std::optional<Linear<>> v_proj;
  std::optional<RmsNorm<>> q_norm;
  std::optional<RmsNorm<>> k_norm;
  float v_eps;  ///< of V's norm, which has no gain
  Rope<> rope;
  GroupedAttention<> attention;
  Linear<> o_proj;

  LazyProduct operator()(Pass& pass, const LazyRows& x, Batch& batch) const {
    const auto attend = [&](const Rows& q, const Rows& k, const Rows& v) {
      append(pass, k, v, batch);
      return o_proj.lazy(attention(pass, rotate_heads(pass, q_norm, rope, q, batch), batch));
    };
    if (!v_proj) {
      const auto [q, k] = project(pass, x, q_proj, k_proj);
      return attend(q, k, k);
    }
    const auto [q, k, v] = project(pass, x, q_proj, k_proj, *v_proj);
    return attend(q, k, v);
  }

  void fill_cache(Pass& pass, const LazyRows& x, Batch& batch) const {
    if (!v_proj) {
      const auto [k] = project(pass, x, k_proj);
      return append(pass, k, k, batch);
    }
    const auto [k, v] = project(pass, x, k_proj, *v_proj);
    append(pass, k, v, batch);
  }

  void visit(Visitor& visitor) const {
    visitor("q_proj", q_proj);
    visitor("k_proj", k_proj);
    visitor("v_proj", v_proj);
    visitor("q_norm", q_norm);
    visitor("k_norm", k_norm);
    visitor("v_norm.eps", v_eps);
    visitor("rope", rope);
    visitor("attention", attention);
    visitor("o_proj", o_proj);
  }

  [[gnu::cold]] void check_sizes(int hidden) const {
    detail::require_within("the eps of V's norm", v_eps, 0, 1);
    AttentionBlock{q_proj, k_proj, v_proj.value_or(k_proj), q_norm, k_norm, rope, attention, o_proj}.check_sizes(
        hidden);
  }

 private:
  void append(Pass& pass, const Rows& k, const Rows& v, Batch& batch) const {
    const Scratch values = rms_normalised(pass, v, attention.head_dim(), v_eps);
    batch.append(pass, rotate_heads(pass, k_norm, rope, k, batch), values);
  }
};

/// The experts that stand beside a layer's dense block. Both blocks' results are normalised, and then summed.
struct Gemma4Experts {
  RmsNorm<> post_dense_norm;
  RmsNorm<> router_norm;
  RmsNorm<> experts_norm;
  MixtureOf<GeGlu<>> mixture;
  RmsNorm<> post_experts_norm;

  /// Turns `dense`, the dense block's result for `x`, into that sum.
  void add_to(Pass& pass, const Rows& x, const Rows& dense) const {
    post_dense_norm.apply(pass, dense);
    add_normalised(dense, post_experts_norm, mixture(pass, experts_norm.lazy(x), router_norm.lazy(x)));
  }

  void visit(Visitor& visitor) const {
    visitor("post_feedforward_layernorm_1", post_dense_norm);
    visitor("router_norm", router_norm);
    visitor("pre_feedforward_layernorm_2", experts_norm);
    visitor("mlp", mixture);
    visitor("post_feedforward_layernorm_2", post_experts_norm);
  }
};

/// Gemma 3's layer, then perhaps an embedding of its own, and last a factor on the whole hidden state.
struct Gemma4Layer {
  RmsNorm<> attention_norm;
  std::variant<Gemma4Attention, BorrowedAttention> attention_block;
  RmsNorm<> post_attention_norm;
  RmsNorm<> ffn_norm;
  GeGlu<> ffn;
  std::optional<Gemma4Experts> experts;
  RmsNorm<> post_ffn_norm;
  std::optional<PerLayerEmbedding> embedding;
  std::optional<RmsNorm<>> post_embedding_norm;
  Parameter scalar;  ///< one value

  void forward(Pass& pass, Rows x, Batch& batch) const {
    const LazyRows normed = attention_norm.lazy(x);
    add_normalised(x, post_attention_norm, own() ? (*own())(pass, normed, batch) : (*borrowed())(pass, normed, batch));
    const Scratch fed = ffn(pass, ffn_norm.lazy(x));
    if (experts) experts->add_to(pass, x, fed);
    add_normalised(x, post_ffn_norm, fed);
    if (embedding) add_normalised(x, *post_embedding_norm, (*embedding)(pass, x, batch));
    const float factor = scalar.scale * scalar.vector.values().front();
    pass.for_each(x.rows, x.cols, [&](int row) { pass.kernels().scale(x.row(row), factor, x.cols, x.row(row)); });
  }

  void fill_cache(Pass& pass, Rows x, Batch& batch) const {
    if (own()) own()->fill_cache(pass, attention_norm.lazy(x), batch);
  }

  /// One of the two is null.
  const Gemma4Attention* own() const { return std::get_if<Gemma4Attention>(&attention_block); }
  const BorrowedAttention* borrowed() const { return std::get_if<BorrowedAttention>(&attention_block); }

  CacheShape cache_shape() const { return own() ? own()->attention.cache_shape() : CacheShape{}; }
  std::optional<BorrowedCache> borrowed_cache() const {
    return own() ? std::nullopt : std::optional(borrowed()->borrowed_cache());
  }

  void visit(Visitor& visitor) const {
    visitor("input_layernorm", attention_norm);
    own() ? visitor("self_attn", *own()) : visitor("self_attn", *borrowed());
    visitor("post_attention_layernorm", post_attention_norm);
    visitor("pre_feedforward_layernorm", ffn_norm);
    visitor("mlp", ffn);
    visitor("", experts);
    visitor("post_feedforward_layernorm", post_ffn_norm);
    visitor("", embedding);
    visitor("post_per_layer_input_norm", post_embedding_norm);
    visitor("layer_scalar", scalar);
  }

  void describe(Config& config) const {
    config.residual_scale = 1;  // the norms undo it
  }

  [[gnu::cold]] void check_sizes() const {
    const int hidden = attention_norm.width();
    const auto check_norm = [&](const RmsNorm<>& norm) {
      detail::check_size("the width of a norm of Gemma4Layer", norm.width(), hidden);
    };
    own() ? own()->check_sizes(hidden) : borrowed()->check_sizes(hidden);
    for (const auto* norm : {&post_attention_norm, &ffn_norm, &post_ffn_norm}) check_norm(*norm);
    detail::check_size("the hidden size of ffn", ffn.hidden(), hidden);
    detail::check_size("the length of scalar", scalar.vector.size(), 1);
    if (experts) {
      const auto& [post_dense, router, pre, mixture, post] = *experts;
      for (const auto* norm : {&post_dense, &router, &pre, &post}) check_norm(*norm);
      detail::check_size("the hidden size of the experts", mixture.hidden(), hidden);
    }
    if (embedding) {
      detail::require(post_embedding_norm.has_value(), "a Gemma4Layer with an embedding needs a post_embedding_norm");
      embedding->check_sizes(hidden);
      check_norm(*post_embedding_norm);
    }
  }
};

template <>
inline constexpr TypeId type_id<Gemma4Layer> = make_type_id("Gemma4Layer");

namespace families {

/// Gemma 4: `Gemma4Layer`s, whose heads are wider where they have no sliding window.
struct Gemma4 : Family {
  static constexpr FamilyTraits traits{
      .name = "gemma4_text",
      .class_name = "Gemma4ForCausalLM",
      .other_class = "Gemma4TextModel",
      .gguf_name = "gemma4",
      .defaults = {{"max_position_embeddings", 131072},
                   {"sliding_window", 512},
                   {"hidden_size_per_layer_input", 256},
                   {"vocab_size_per_layer_input", 262144},
                   {"vocab_size", 262144},
                   {"hidden_size", 2304},
                   {"intermediate_size", 9216},
                   {"num_hidden_layers", 30},
                   {"num_attention_heads", 8},
                   {"num_key_value_heads", 4},
                   {"head_dim", 256},
                   {"global_head_dim", 512}},
      .windows = Windows::own,
      .own_rope = true,
      .attention_bias = true,
      .qk_norm = true,
      .has_experts = true,
      .sizes_by_layer = true,
      .own_keys = {"hidden_act", "final_logit_softcapping", "use_bidirectional_attention", "per_layer_config"},
      .hf_names = {{"per_layer_model_projection", "/per_layer_model_projection"},
                   {"router_norm.weight", "router.scale"},
                   {"mlp.gate", "router.proj"},
                   {"mlp.per_expert_scale", "router.per_expert_scale"},
                   {"mlp.experts.#.{gate,up}_proj.weight", "experts.gate_up_proj"},
                   {"mlp.experts.#.down_proj.weight", "experts.down_proj"}},
      .gguf_names = {{"post_attention_layernorm", "post_attention_norm"},
                     {"layer_scalar", "layer_output_scale.weight"},
                     {"embed_tokens_per_layer", "per_layer_token_embd"},
                     {"per_layer_model_projection", "/per_layer_model_proj"},
                     {"per_layer_projection_norm", "per_layer_proj_norm"},
                     {"per_layer_input_gate", "inp_gate"},
                     {"per_layer_projection", "proj"},
                     {"post_per_layer_input_norm", "post_norm"},
                     {"router_norm.weight", "ffn_gate_inp.scale"},
                     {"mlp.per_expert_scale", "ffn_down_exps.scale"},
                     {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
                     {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
                     {"post_feedforward_layernorm_2", "post_ffw_norm_2"}},
      .multimodal = {"gemma4", "Gemma4ForConditionalGeneration"}};

  struct LayerSizes {
    int kv_heads;
    int head_dim;
    int ffn;
  };

  std::vector<LayerSizes> sizes;  ///< each layer's
  int first_borrower = 0;         ///< from this layer on, each borrows the last cache of its own kind: windowed or not
  bool k_is_v = false;            ///< in the layers with no window
  int embedding_width = 0;        ///< of the embedding for each layer; 0 for none
  int table_rows = 0;

  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override {
    if (json.text_or("hidden_activation", "gelu_pytorch_tanh") != "gelu_pytorch_tanh") {
      json.refuse_value("hidden_activation");
    }
    if (json.text_or("use_bidirectional_attention", "vision") != "vision") {  // which leaves text causal
      json.refuse_value("use_bidirectional_attention");
    }
    if (json.is_on("rope_scaling")) json.refuse_value("rope_scaling", "Give it in rope_parameters");
    const Shape shape = config.shape;
    std::vector<bool> slides(shape.layers);
    for (int layer = 0; layer < shape.layers; ++layer) slides[layer] = (layer + 1) % 6 != 0;
    slides = detail::read_layer_types(json, shape.layers).value_or(slides);
    slides.back() = false;  // as transformers has it, whatever the file says

    k_is_v = json.get<bool>("attention_k_eq_v").value_or(false);
    set_borrowers(json.name(), json.get<int>("num_kv_shared_layers").value_or(0), shape.layers);
    read_sizes(json, shape, slides);
    embedding_width = json.get_or_off<int>("hidden_size_per_layer_input");
    if (embedding_width != 0) table_rows = json.at<int>("vocab_size_per_layer_input");
    if (json.get<bool>("enable_moe_block").value_or(false)) {
      const char* const old_key = "expert_intermediate_size";
      config.experts = {
          json.at<int>("num_experts"),
          json.at<int>(json.has("moe_intermediate_size") || !json.has(old_key) ? "moe_intermediate_size" : old_key),
          {json.at<int>("top_k_experts")}};
      if (config.experts.count == 0) json.refuse_value("num_experts", "Make it positive");
    }
    const auto cap = json.get_or_off<double>("final_logit_softcapping");
    config.logit_soft_cap = cap == 0 ? 0 : to_scale(cap);
    config.ffn_bias = false;
    const bool any_slides = std::count(slides.begin(), slides.end(), true) > 0;
    const RopeConfig local = any_slides ? read_rope(json, "sliding_attention", {}, config.context) : RopeConfig{};
    const RopeConfig global = read_rope(json, "full_attention", {.theta = 1e6, .proportion = 0.25}, config.context);
    set_layers(json.name(), slides, json.get_or_off<int>("sliding_window"), local, global, config);
  }

  /// The common keys are those of the layers with no window.
  [[gnu::cold]] void read_gguf(GgufSettings& gguf, Config& config) override {
    const Shape shape = config.shape;
    const auto slides = gguf.by_layer<bool>("attention.sliding_window_pattern", shape.layers);
    if (!slides) gguf.refuse_value("attention.sliding_window_pattern", "anything but a list");
    const int local_dim = gguf.at<int>("attention.key_length_swa");
    for (const std::string key : {"attention.value_length", "rope.dimension_count"}) {
      gguf.expect(key, shape.head_dim);
      gguf.expect(key + "_swa", local_dim);
    }
    const auto kv_heads = gguf.by_layer<int>("attention.head_count_kv", shape.layers);
    const auto ffn = gguf.by_layer<int>("feed_forward_length", shape.layers);
    set_borrowers(gguf.name(), gguf.get<int>("attention.shared_kv_layers").value_or(0), shape.layers);
    for (int layer = 0; layer < shape.layers; ++layer) {
      sizes.push_back({kv_heads ? (*kv_heads)[layer] : shape.kv_heads, (*slides)[layer] ? local_dim : shape.head_dim,
                       ffn ? (*ffn)[layer] : shape.ffn});
      const auto has = [&](const char* name) { return gguf.has_tensor(detail::concat("blk.", layer, name)); };
      k_is_v |= layer < first_borrower && !(*slides)[layer] && has(".attn_k.weight") && !has(".attn_v.weight");
    }
    embedding_width = gguf.get<int>("embedding_length_per_layer_input").value_or(0);
    table_rows = shape.vocab;
    const int expert_ffn = gguf.size("expert_feed_forward_length", 0);
    const int chosen = gguf.get<int>("expert_used_count").value_or(0);
    if (const int count = gguf.get<int>("expert_count").value_or(0); count != 0) {
      config.experts = {count, expert_ffn, {chosen}};
    }
    config.logit_soft_cap = gguf.get<float>("final_logit_softcapping").value_or(0);
    set_layers(gguf.name(), *slides, gguf.at<int>("attention.sliding_window"),
               {gguf.get<double>("rope.freq_base_swa").value_or(1e4)}, as_proportional(gguf, config.rope), config);
  }

  [[gnu::cold]] void write_gguf(const Config& config, GgufSettingsWriter& gguf) const override {
    detail::write_gguf_window_pattern(config, gguf);
    int local_dim = sizes.back().head_dim;
    for (int layer = 0; layer < config.shape.layers; ++layer) {
      gguf.append("attention.head_count_kv", sizes[layer].kv_heads);
      gguf.append("feed_forward_length", sizes[layer].ffn);
      if (detail::window_of(config, layer) != 0) local_dim = sizes[layer].head_dim;
    }
    for (const char* key : {"attention.key_length", "attention.value_length", "rope.dimension_count"}) {
      gguf.set(key, sizes.back().head_dim);
      gguf.set(detail::concat(key, "_swa"), local_dim);
    }
    gguf.set("attention.shared_kv_layers", config.shape.layers - first_borrower);
    gguf.set("embedding_length_per_layer_input", embedding_width);
    gguf.set("final_logit_softcapping", config.logit_soft_cap);
    if (config.experts.count > 0) gguf.set("expert_feed_forward_length", config.experts.ffn);
    std::vector<float> divisors;  // see `as_proportional`
    for (const double frequency :
         detail::rope_frequencies(detail::rope_of(config, config.shape.layers - 1), sizes.back().head_dim))
      divisors.push_back(frequency != 0 ? 1 : 1e30F);
    gguf.set_tensor("rope_freqs.weight", divisors);
  }

  [[gnu::cold]] void write_hf(const Config& config, std::span<const AnyLayer> layers, JsonWriter json) const override {
    for (const char* key : {"hidden_act", "rope_theta", "rope_scaling"}) json.erase(key);
    json.set("hidden_activation", "gelu_pytorch_tanh");
    json.set("final_logit_softcapping", config.logit_soft_cap != 0 ? config.logit_soft_cap : JsonWriter::Value());
    detail::write_hf_windows(config, Windows::by_layer, json);
    if (detail::shared_window(config) == 0) json.set("sliding_window", config.context);  // needed, used or not
    json.set("hidden_size_per_layer_input", 0);
    JsonWriter ropes = json.child("rope_parameters");
    int borrowers = 0;
    for (int index = 0; index < std::ssize(layers); ++index) {
      const auto* const layer = layers[index].get_if<Gemma4Layer>();
      if (layer == nullptr) continue;
      const bool slides = detail::window_of(config, index) != 0;
      write_rope(detail::rope_of(config, index), ropes.child(slides ? "sliding_attention" : "full_attention"));
      if (const Gemma4Attention* const own = layer->own()) {
        json.set(slides ? "head_dim" : "global_head_dim", own->attention.head_dim());
        json.set(slides || own->v_proj ? "num_key_value_heads" : "num_global_key_value_heads",
                 own->attention.kv_heads());
        if (!slides) json.set("attention_k_eq_v", !own->v_proj);
      } else {
        ++borrowers;
        json.set("use_double_wide_mlp", layer->ffn.ffn() == 2 * config.shape.ffn);
      }
      if (layer->embedding) {
        json.set("hidden_size_per_layer_input", layer->embedding->width());
        json.set("vocab_size_per_layer_input", layer->embedding->table.rows());
      }
    }
    json.set("num_kv_shared_layers", borrowers);
    if (config.experts.count == 0) return;
    json.set("enable_moe_block", true);
    json.set("num_experts", config.experts.count);
    json.set("top_k_experts", config.experts.routing.chosen);
    json.set("moe_intermediate_size", config.experts.ffn);
  }

  [[gnu::cold]] AnyLayer layer(const LayerReader& read) const override {
    const bool has_embedding = embedding_width != 0;
    return Gemma4Layer{read.norm("input_layernorm"),
                       attention(read),
                       read.norm("post_attention_layernorm"),
                       read.norm("pre_feedforward_layernorm"),
                       read.ffn<GeGlu<>>("mlp", sizes[read.index()].ffn),
                       read.config().experts.count > 0 ? std::optional(experts(read)) : std::nullopt,
                       read.norm("post_feedforward_layernorm"),
                       has_embedding ? std::optional(embedding(read)) : std::nullopt,
                       has_embedding ? std::optional(read.norm("post_per_layer_input_norm")) : std::nullopt,
                       read.parameter("layer_scalar", {1})};
  }

  /// The published files, and adapters from that time, have K and V for the layers that borrow too.
  [[gnu::cold]] bool ignores(int layer, std::string_view stored) const override {
    if (layer < first_borrower || layer >= std::ssize(sizes)) return false;
    for (const char* module : {"self_attn.k_proj.", "self_attn.v_proj.", "self_attn.k_norm.", "self_attn.v_norm.",
                               "attn_k.", "attn_v.", "attn_k_norm."}) {
      if (stored.starts_with(module)) return true;
    }
    return false;
  }

 private:
  [[gnu::cold]] std::variant<Gemma4Attention, BorrowedAttention> attention(const LayerReader& read) const {
    const Config& config = read.config();
    const int index = read.index();
    const int window = detail::window_of(config, index);
    const int head_dim = sizes[index].head_dim;
    const GroupedAttention<> heads(config.shape.heads, sizes[index].kv_heads, head_dim, window, config.scoring);
    const auto projection = [&](const char* name, int count) {
      return read.linear(name, config.shape.hidden, count * head_dim, config.qkv_bias);
    };
    const Linear<> q = projection("self_attn.q_proj", heads.heads());
    const RmsNorm<> q_norm = read.norm("self_attn.q_norm", head_dim);
    const Rope<> rope(detail::rope_of(config, index), head_dim);
    const Linear<> o = read.linear("self_attn.o_proj", q.out(), config.shape.hidden, config.o_bias);
    if (index >= first_borrower) {
      int lender = first_borrower - 1;
      while (lender >= 0 && detail::window_of(config, lender) != window) --lender;
      detail::require(lender >= 0, "layer ", index, " borrows a cache, but no layer of its type has one");
      return BorrowedAttention{lender, q, q_norm, rope, heads, o};
    }
    const Linear<> k = projection("self_attn.k_proj", heads.kv_heads());
    std::optional<Linear<>> v;
    if (window != 0 || !k_is_v) v = projection("self_attn.v_proj", heads.kv_heads());
    return Gemma4Attention{q, k, v, q_norm, read.norm("self_attn.k_norm", head_dim), config.norm_eps, rope, heads, o};
  }

  [[gnu::cold]] static Gemma4Experts experts(const LayerReader& read) {
    const Parameter scales = read.parameter("mlp.per_expert_scale", {read.config().experts.count});
    const auto plain = read.experts<GeGlu<>>("mlp", {.scale = scales});
    return {read.norm("post_feedforward_layernorm_1"),
            read.norm("router_norm"),
            read.norm("pre_feedforward_layernorm_2"),
            {plain.router().scaled(1 / read.config().embedding_scale), plain.experts(), plain.routing(),
             plain.per_expert()},
            read.norm("post_feedforward_layernorm_2")};
  }

  [[gnu::cold]] PerLayerEmbedding embedding(const LayerReader& read) const {
    const Shape& shape = read.config().shape;
    detail::require_within("hidden_size_per_layer_input", embedding_width, 1, 4096);
    detail::require(table_rows >= shape.vocab, "vocab_size_per_layer_input, ", table_rows,
                    ", is less than the vocabulary, ", shape.vocab);
    const Linear<> projection = read.linear("per_layer_model_projection", shape.hidden, embedding_width);
    return {read.table("/embed_tokens_per_layer", table_rows, shape.layers * embedding_width),
            read.index(),
            projection.scaled(1 / read.config().embedding_scale),
            read.norm("/per_layer_projection_norm", embedding_width),
            read.linear("per_layer_input_gate", shape.hidden, embedding_width),
            read.linear("per_layer_projection", embedding_width, shape.hidden)};
  }

  [[gnu::cold]] void set_borrowers(const std::string& file, int count, int layers) {
    if (count < 0 || count >= layers) {
      detail::refuse(file, detail::concat("a model in which ", count, " of ", layers, " layers share a KV cache"),
                     "Load the model whose caches they read");
    }
    first_borrower = layers - count;
  }

  /// Published configs have the `global_` keys. Later transformers write `per_layer_config` in their place.
  [[gnu::cold]] void read_sizes(const JsonObject& json, const Shape& shape, const std::vector<bool>& slides) {
    const bool is_doubled = json.get<bool>("use_double_wide_mlp").value_or(false);
    const auto by_layer = json.child("per_layer_config");
    for (int layer = 0; layer < shape.layers; ++layer) {
      sizes.push_back({shape.kv_heads, shape.head_dim, (is_doubled && layer >= first_borrower ? 2 : 1) * shape.ffn});
      if (slides[layer] || by_layer || json.is_null("per_layer_config")) continue;
      sizes.back().head_dim = json.at<int>("global_head_dim");
      if (k_is_v) sizes.back().kv_heads = json.get<int>("num_global_key_value_heads").value_or(shape.kv_heads);
    }
    for (const std::string& index : by_layer ? by_layer->keys() : std::vector<std::string>()) {
      char* end = nullptr;
      const long layer = std::strtol(index.c_str(), &end, 10);
      const auto own = by_layer->child(index);
      if (!own || index.empty() || *end != 0 || layer < 0 || layer >= shape.layers)
        json.refuse_value("per_layer_config");
      for (const std::string& key : own->keys()) {
        if (key != "head_dim" && key != "num_key_value_heads") own->refuse_value(key);
        (key == "head_dim" ? sizes[layer].head_dim : sizes[layer].kv_heads) = own->at<int>(key);
      }
    }
  }

  [[gnu::cold]] static RopeConfig read_rope(const JsonObject& json, const char* type, RopeConfig usual, int context) {
    const auto by_type = json.child("rope_parameters");
    if (!by_type) return usual;
    const auto own = by_type->child(type);
    if (!own) json.refuse_value("rope_parameters", "Give them for full_attention and for sliding_attention");
    const auto theta = own->at<double>("rope_theta");
    if (own->text_or(detail::rope_type_key(*own), "") != "proportional") {
      return detail::read_rope_parameters(json, *own, theta, context);
    }
    detail::refuse_unknown_rope_keys(*own, {});
    const double factor = own->get<double>("factor").value_or(1);
    return {.theta = theta,
            .scaling = factor != 1 ? RopeScaling::linear : RopeScaling::none,
            .factor = factor,
            .proportion = own->get<double>("partial_rotary_factor").value_or(1)};
  }

  /// Proportional RoPE can state the plain and the linear one too.
  [[gnu::cold]] static void write_rope(const RopeConfig& rope, JsonWriter json) {
    const bool is_linear = rope.scaling == RopeScaling::linear;
    json.set("rope_type", is_linear || rope.proportion != 1 ? "proportional" : "default");
    json.set("rope_theta", rope.theta);
    if (is_linear || rope.proportion != 1) json.set("partial_rotary_factor", rope.proportion);
    if (is_linear) json.set("factor", rope.factor);
  }

  /// GGUF stops the pairs that do not turn with a huge divisor.
  [[gnu::cold]] static RopeConfig as_proportional(const GgufSettings& gguf, RopeConfig rope) {
    const std::vector<float> divisors = std::exchange(rope.frequency_divisors, {});
    const auto turning = std::count(divisors.begin(), divisors.end(), 1.0F);
    if (divisors.empty() ||
        !std::all_of(divisors.begin() + turning, divisors.end(), [](float d) { return d >= 1e20F; })) {
      detail::refuse(gguf.name(), "a Gemma 4 whose rope_freqs.weight is missing or not that of proportional RoPE",
                     detail::would_answer_wrongly);
    }
    rope.proportion = static_cast<double>(turning) / static_cast<double>(divisors.size());
    return rope;
  }

  [[gnu::cold]] void set_layers(const std::string& file, const std::vector<bool>& slides, int window,
                                const RopeConfig& local, const RopeConfig& global, Config& config) const {
    std::vector<int> windows(slides.size());
    std::vector<RopeConfig> ropes(slides.size(), global);
    for (std::size_t layer = 0; layer < slides.size(); ++layer) {
      if (!slides[layer]) continue;
      if (window == 0) detail::fail(ErrorCode::bad_file, file, " has sliding layers, but no sliding_window. Fix it");
      windows[layer] = window;
      ropes[layer] = local;
    }
    detail::set_windows(config, windows);
    detail::set_ropes(config, ropes);
    config.shape.kv_heads = sizes.front().kv_heads;
    config.shape.head_dim = sizes.front().head_dim;
    config.embedding_scale = std::sqrt(static_cast<float>(config.shape.hidden));
    config.scoring.scale = 1;
  }
};

/// The text half of the models that have no encoders for images and sound. GGUF stores it as `Gemma4`.
struct Gemma4Unified : Gemma4 {
  static constexpr FamilyTraits traits = [] {
    FamilyTraits own = Gemma4::traits;
    own.name = "gemma4_unified_text";
    own.class_name = "Gemma4UnifiedForCausalLM";
    own.other_class = "Gemma4UnifiedTextModel";
    own.gguf_stored_as = own.gguf_name;
    own.gguf_name = {};
    own.multimodal.name = "gemma4_unified";
    own.multimodal.class_name = "Gemma4UnifiedForConditionalGeneration";
    own.has_experts = false;
    for (JsonDefault& usual : own.defaults) {
      if (usual.key == "max_position_embeddings") usual.value = 262144;
      if (usual.key == "sliding_window") usual.value = 1024;
      if (usual.key == "hidden_size_per_layer_input") usual.value = 0;
    }
    return own;
  }();

  [[gnu::cold]] void read_hf(const JsonObject& json, Config& config) override {
    for (const char* key : {"hidden_size_per_layer_input", "enable_moe_block"}) {
      if (json.is_on(key)) json.refuse_value(key, "Only a gemma4 model has that");
    }
    Gemma4::read_hf(json, config);
  }
};

}  // namespace families
}  // namespace chaku
