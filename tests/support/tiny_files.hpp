#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// One tiny Qwen2 model in each file format, written from the formats' specifications, for tests to bend and break.
namespace chaku::test {

template <class Number>
std::string little_endian(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

inline std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

struct TinyTensor {
  std::string hf_name;
  std::string gguf_name;
  std::vector<std::uint64_t> shape;
  std::string data{};           ///< F32
  std::uint32_t gguf_type = 0;  ///< what a GGUF header says of it
};

/// Vocabulary 24, hidden 32, one layer, 4 heads over 2 of width 8, FFN 64.
inline std::vector<TinyTensor> tiny_tensors() {
  const std::string layer = "model.layers.0.";
  std::vector<TinyTensor> tensors{{"model.embed_tokens.weight", "token_embd.weight", {24, 32}},
                                  {layer + "input_layernorm.weight", "blk.0.attn_norm.weight", {32}},
                                  {layer + "self_attn.q_proj.weight", "blk.0.attn_q.weight", {32, 32}},
                                  {layer + "self_attn.q_proj.bias", "blk.0.attn_q.bias", {32}},
                                  {layer + "self_attn.k_proj.weight", "blk.0.attn_k.weight", {16, 32}},
                                  {layer + "self_attn.k_proj.bias", "blk.0.attn_k.bias", {16}},
                                  {layer + "self_attn.v_proj.weight", "blk.0.attn_v.weight", {16, 32}},
                                  {layer + "self_attn.v_proj.bias", "blk.0.attn_v.bias", {16}},
                                  {layer + "self_attn.o_proj.weight", "blk.0.attn_output.weight", {32, 32}},
                                  {layer + "post_attention_layernorm.weight", "blk.0.ffn_norm.weight", {32}},
                                  {layer + "mlp.gate_proj.weight", "blk.0.ffn_gate.weight", {64, 32}},
                                  {layer + "mlp.up_proj.weight", "blk.0.ffn_up.weight", {64, 32}},
                                  {layer + "mlp.down_proj.weight", "blk.0.ffn_down.weight", {32, 64}},
                                  {"model.norm.weight", "output_norm.weight", {32}},
                                  {"lm_head.weight", "output.weight", {24, 32}}};
  std::mt19937 random(1);
  for (TinyTensor& tensor : tensors) {
    const std::uint64_t count = tensor.shape[0] * (tensor.shape.size() == 2 ? tensor.shape[1] : 1);
    for (std::uint64_t i = 0; i < count; ++i)
      tensor.data += little_endian(static_cast<float>(random() % 1024) / 1024 - 0.5F);
  }
  return tensors;
}

inline nlohmann::json tiny_config() {
  return nlohmann::json::parse(R"({"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"], "vocab_size": 24,
    "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2,
    "intermediate_size": 64, "max_position_embeddings": 256, "rms_norm_eps": 1e-5, "rope_theta": 1000.5,
    "tie_word_embeddings": false, "bos_token_id": 1, "eos_token_id": 2})");
}

struct SafetensorsBuilder {
  nlohmann::json header = {{"__metadata__", {{"format", "pt"}}}};
  std::string data;

  explicit SafetensorsBuilder(const std::vector<TinyTensor>& tensors = tiny_tensors()) {
    for (const TinyTensor& tensor : tensors) {
      const std::vector<std::size_t> offsets{data.size(), data.size() + tensor.data.size()};
      header[tensor.hf_name] = {{"dtype", "F32"}, {"shape", tensor.shape}, {"data_offsets", offsets}};
      data += tensor.data;
    }
  }

  /// The data begins `misalignment` bytes past a multiple of eight.
  std::string bytes(std::size_t misalignment = 0) const {
    std::string text = header.dump();
    while (text.size() % 8 != misalignment) text += ' ';
    return little_endian<std::uint64_t>(text.size()) + text + data;
  }
};

struct GgufBuilder {
  // A value is its type's number, then its bytes.
  static std::string counted(const std::string& text) { return little_endian<std::uint64_t>(text.size()) + text; }
  static std::string number(std::uint32_t value) { return little_endian(4) + little_endian(value); }
  static std::string real(float value) { return little_endian(6) + little_endian(value); }
  static std::string flag(bool value) { return little_endian(7) + little_endian(value); }
  static std::string text(const std::string& value) { return little_endian(8) + counted(value); }

  static std::string list(const std::vector<std::string>& values) {
    std::string bytes = little_endian(9) + values.front().substr(0, 4) + little_endian<std::uint64_t>(values.size());
    for (const std::string& value : values) bytes += value.substr(4);
    return bytes;
  }

  std::uint32_t version = 3;
  std::size_t alignment = 32;
  std::map<std::string, std::string> keys{{"general.architecture", text("qwen2")},
                                          {"qwen2.embedding_length", number(32)},
                                          {"qwen2.block_count", number(1)},
                                          {"qwen2.attention.head_count", number(4)},
                                          {"qwen2.attention.head_count_kv", number(2)},
                                          {"qwen2.feed_forward_length", number(64)},
                                          {"qwen2.context_length", number(256)},
                                          {"qwen2.attention.layer_norm_rms_epsilon", real(1e-5F)},
                                          {"qwen2.rope.freq_base", real(1000.5F)}};
  std::vector<TinyTensor> tensors = tiny_tensors();

  GgufBuilder& set(const std::string& key, const std::string& value) {
    keys[key] = value;
    return *this;
  }

  std::string bytes() const {
    const auto pad = [&](std::string& bytes) {
      bytes.append((alignment - bytes.size() % alignment) % alignment, '\0');
    };
    std::string header = "GGUF" + little_endian(version) + little_endian<std::uint64_t>(tensors.size()) +
                         little_endian<std::uint64_t>(keys.size());
    for (const auto& [key, value] : keys) header += counted(key) + value;
    std::string data;
    for (const TinyTensor& tensor : tensors) {
      pad(data);
      header += counted(tensor.gguf_name) + little_endian<std::uint32_t>(tensor.shape.size());
      for (auto size = tensor.shape.rbegin(); size != tensor.shape.rend(); ++size) header += little_endian(*size);
      header += little_endian(tensor.gguf_type) + little_endian<std::uint64_t>(data.size());
      data += tensor.data;
    }
    pad(header);
    return header + data;
  }
};

}  // namespace chaku::test
