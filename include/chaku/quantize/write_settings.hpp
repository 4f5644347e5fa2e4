#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "chaku/families/windows.hpp"
#include "chaku/io/gguf_extras.hpp"
#include "chaku/io/transformers_config.hpp"
#include "chaku/quantize/layout.hpp"
#include "chaku/quantize/metadata.hpp"

// A model's `Config` as GGUF's keys: the inverse of io/gguf_config.hpp.
namespace chaku::detail {

/// All of a file but the plan's tensors.
struct GgufContents {
  std::string architecture;
  GgufMetadata metadata{};
  std::map<std::string, FileTensor> tensors{};  ///< that hold settings, or that are only copied
};

class ArchitectureWriter final : public GgufSettingsWriter {
 public:
  explicit ArchitectureWriter(GgufContents& contents) : contents_(contents) {}

  [[gnu::cold]] void set(std::string_view key, const Value& value) override {
    erase(key);
    items_[std::string(key)].push_back({value.kind, value.number, std::string(value.text)});
  }

  [[gnu::cold]] void append(std::string_view key, const Value& value) override {
    if (!includes(lists_, key)) {
      erase(key);
      lists_.emplace_back(key);
    }
    items_[std::string(key)].push_back({value.kind, value.number, std::string(value.text)});
  }

  [[gnu::cold]] void erase(std::string_view key) override {
    items_.erase(std::string(key));
    std::erase(lists_, key);
  }

  [[gnu::cold]] void set_tensor(std::string_view name, std::span<const float> values) override {
    require(!values.empty(), "the tensor ", name, " has no values");
    contents_.tensors[std::string(name)] =
        tensor_of_floats(std::string(name), {values.size()}, {values.begin(), values.end()});
  }

  /// Puts the keys in the metadata.
  [[gnu::cold]] void finish() {
    for (const auto& entry : items_) {
      const std::vector<Item>& items = entry.second;
      const std::string key = concat(contents_.architecture, ".", entry.first);
      const auto store = [&](auto convert) {
        std::vector<decltype(convert(items.front()))> values;
        values.reserve(items.size());
        for (const Item& item : items) values.push_back(convert(item));
        includes(lists_, entry.first) ? contents_.metadata.set(key, values)
                                      : contents_.metadata.set(key, convert(items.front()));
      };
      const auto kind = items.front().kind;
      if (kind == Value::boolean) store([](const Item& item) { return item.number != 0; });
      if (kind == Value::integer) store([](const Item& item) { return static_cast<int>(item.number); });
      if (kind == Value::floating) store([](const Item& item) { return static_cast<float>(item.number); });
      if (kind == Value::string) store([](const Item& item) { return item.text; });
    }
  }

 private:
  struct Item {
    decltype(Value::kind) kind;
    double number;
    std::string text;
  };

  GgufContents& contents_;
  std::map<std::string, std::vector<Item>> items_;
  std::vector<std::string> lists_;  // the keys that hold one
};

/// The one that the common keys describe: that of a layer with no sliding window, if one has any.
[[gnu::cold]] inline const RopeConfig& main_rope(const Config& config) {
  for (const bool may_slide : {false, true}) {
    for (int layer = 0; layer < config.shape.layers; ++layer) {
      const RopeConfig& rope = rope_of(config, layer);
      if (rope.partial_rotary_factor != 0 && (may_slide || window_of(config, layer) == 0)) return rope;
    }
  }
  return config.rope;
}

[[gnu::cold]] inline void write_gguf_rope(const RopeConfig& rope, int head_dim, GgufSettingsWriter& gguf) {
  gguf.set("rope.freq_base", rope.theta);
  const int dims = rotated_dims(rope, head_dim);
  gguf.set("rope.dimension_count", dims > 0 ? dims : head_dim);
  if (rope.scaling == RopeScaling::linear || rope.scaling == RopeScaling::yarn) {
    gguf.set("rope.scaling.type", rope.scaling == RopeScaling::yarn ? "yarn" : "linear");
    gguf.set("rope.scaling.factor", rope.factor);
  }
  if (rope.scaling == RopeScaling::yarn) {
    const RopeConfig usual;
    gguf.set("rope.scaling.original_context_length", rope.original_context);
    if (rope.beta_fast != usual.beta_fast) gguf.set("rope.scaling.yarn_beta_fast", rope.beta_fast);
    if (rope.beta_slow != usual.beta_slow) gguf.set("rope.scaling.yarn_beta_slow", rope.beta_slow);
    if (!rope.truncate) gguf.set("rope.scaling.yarn_truncate", false);
  }
  if (rope.scaling == RopeScaling::llama3) {
    const std::vector<double> plain = rope_frequencies({.theta = rope.theta}, dims);
    const std::vector<double> slowed = rope_frequencies(rope, head_dim);
    std::vector<float> divisors(plain.size());
    for (std::size_t pair = 0; pair < plain.size(); ++pair)
      divisors[pair] = static_cast<float>(plain[pair] / slowed[pair]);
    gguf.set_tensor("rope_freqs.weight", divisors);
  }
  // Of GGUF's keys for the amplitude, this is the one that llama.cpp follows in every architecture.
  const double more = rope_amplitude(rope) / rope_amplitude({.scaling = rope.scaling, .factor = rope.factor});
  if (!is_near(more, 1)) gguf.set("rope.scaling.attn_factor", more);
}

[[gnu::cold]] inline void write_gguf_architecture(const Family& family, const Config& config, GgufContents& contents) {
  const Shape& shape = config.shape;
  contents.metadata.set("general.architecture", contents.architecture);
  contents.metadata.set("general.type", "model");
  ArchitectureWriter gguf(contents);
  gguf.set("vocab_size", shape.vocab);
  gguf.set("context_length", config.context);
  gguf.set("embedding_length", shape.hidden);
  gguf.set("block_count", shape.layers + (config.has_mtp ? 1 : 0));
  if (config.has_mtp) gguf.set("nextn_predict_layers", 1);
  gguf.set("feed_forward_length", shape.ffn);
  gguf.set("attention.head_count", shape.heads);
  gguf.set("attention.head_count_kv", shape.kv_heads);
  gguf.set("attention.key_length", shape.head_dim);
  gguf.set("attention.value_length", shape.head_dim);
  gguf.set("attention.layer_norm_rms_epsilon", config.norm_eps);
  if (shared_window(config) != 0) gguf.set("attention.sliding_window", shared_window(config));
  if (config.experts.count > 0) {
    gguf.set("expert_count", config.experts.count);
    gguf.set("expert_used_count", config.experts.routing.chosen);
  }
  write_gguf_rope(main_rope(config), shape.head_dim, gguf);
  family.write_gguf(config, gguf);
  gguf.finish();
}

[[gnu::cold]] inline void write_gguf_sampling(const SuggestedSampling& sampling, GgufMetadata& metadata) {
  const auto set = [&](const char* key, const auto& value) {
    metadata.erase_under(key);
    if (value) metadata.set(key, *value);
  };
  set("general.sampling.temp", sampling.temperature);
  set("general.sampling.top_k", sampling.top_k);
  set("general.sampling.top_p", sampling.top_p);
  set("general.sampling.min_p", sampling.min_p);
  set("general.sampling.penalty_repeat", sampling.repetition_penalty);
  set("general.sampling.penalty_last_n", sampling.repetition_window);
  set("chaku.sampling.frequency_penalty", sampling.frequency_penalty);
  set("chaku.sampling.presence_penalty", sampling.presence_penalty);
  set("chaku.sampling.max_tokens", sampling.max_tokens);
  metadata.erase_under(suppressed_tokens_key);
  if (!sampling.suppressed_tokens.empty()) metadata.set(suppressed_tokens_key, sampling.suppressed_tokens);
}

[[gnu::cold]] inline void write_gguf_pooling(const PoolingSettings& pooling, GgufContents& contents) {
  if (!pooling.problem.empty()) refuse_to_write_gguf("its pooling would be lost. " + pooling.problem);
  if (!pooling.is_from_files) return;
  GgufMetadata& metadata = contents.metadata;
  const std::string prefix = contents.architecture + ".";
  metadata.set(prefix + "pooling_type", pooling.method == Pooling::mean ? 1 : 3);
  if (pooling.dense.size() > 2) refuse_to_write_gguf("it has more than two Dense modules");
  std::erase_if(contents.tensors, [](const auto& entry) { return entry.first.starts_with("dense_"); });
  for (int number = 2; const DenseModule& dense : pooling.dense) {
    if (dense.has_tanh || dense.normalizes_input) {
      refuse_to_write_gguf("a Dense module has an activation, or a Normalize module before it");
    }
    const std::string name = concat("dense_", number++);
    const auto add = [&](const char* suffix, std::vector<std::uint64_t> shape, const std::vector<float>& values) {
      contents.tensors[name + suffix] = tensor_of_floats(name + suffix, std::move(shape), values);
    };
    add(".weight", {static_cast<std::uint64_t>(dense.out), static_cast<std::uint64_t>(dense.in)}, *dense.weight);
    if (!dense.bias.empty()) add(".bias", {dense.bias.size()}, dense.bias);
    metadata.set(concat(prefix, name, "_feat_in"), dense.in);
    metadata.set(concat(prefix, name, "_feat_out"), dense.out);
    metadata.set(prefix + "embedding_length_out", dense.out);
  }
}

/// Those that differ from what a file without them means.
[[gnu::cold]] inline void write_gguf_extras(const Config& config, GgufMetadata& metadata) {
  const Config usual;
  for_each_gguf_extra(config, [&]<class T>(std::string_view key, const T& value) {
    metadata.erase_under(key);
    for_each_gguf_extra(usual, [&]<class U>(std::string_view other, const U& absent) {
      if constexpr (std::is_same_v<T, U>) {
        if (other == key && value != absent) metadata.set(std::string(key), value);
      }
    });
  });
  std::vector<std::string> names;
  std::vector<std::string> prompts;
  for (const auto& [name, prompt] : config.pooling.prompts) {
    names.push_back(name);
    prompts.push_back(prompt);
  }
  if (names.empty()) return;
  metadata.set(prompt_names_key, names);
  metadata.set(prompts_key, prompts);
}

}  // namespace chaku::detail
