#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/unicode.hpp"
#include "chaku/quantize/layout.hpp"
#include "chaku/quantize/options.hpp"

// Which format each tensor gets. These are llama-quantize's choices, so that a type's name means one size everywhere.
namespace chaku::detail {

struct TypeInfo {
  Format format;  ///< of most matrices
  int file_type;  ///< llama.cpp's number
};

inline TypeInfo info(QuantizeType type) {
  using enum Format;
  constexpr TypeInfo types[]{{q8_0, 7}, {q6_k, 18},   {q5_k, 17}, {q4_k, 15},
                             {q4_0, 2}, {iq4_xs, 30}, {f16, 1},   {bf16, 32}};
  return types[index_of(type, std::size(types), "QuantizeType")];
}

class Mix {
 public:
  /// `gguf` has the file's settings. llama-quantize has other choices when it `is_calibrated`.
  [[gnu::cold]] Mix(QuantizeType type, bool is_calibrated, const Gguf& gguf, std::span<const FileTensor> tensors)
      : type_(type), is_calibrated_(is_calibrated) {
    const auto architecture = gguf.at<std::string>("general.architecture");
    const auto first = [&](const char* name, int absent) {
      const std::string key = concat(architecture, ".", name);
      return gguf.is_array(key) ? gguf.at<std::vector<int>>(key).at(0) : gguf.get<int>(key).value_or(absent);
    };
    blocks_ = first("block_count", 0);
    has_eight_experts_ = first("expert_count", 0) == 8;
    const int heads = first("attention.head_count", 0);
    const int kv_heads = first("attention.head_count_kv", heads);
    group_ = kv_heads > 0 ? heads / kv_heads : 0;
    is_70b_ = blocks_ == 80 && (architecture == "qwen2" || (architecture == "llama" && heads != kv_heads));
    for (const FileTensor& tensor : tensors) {
      is_tied_ = is_tied_ && tensor.name != "output.weight";
      if (holds_values(tensor.name)) value_blocks_.push_back(tensor.block());
    }
  }

  [[gnu::cold]] Format format_of(const FileTensor& tensor) const {
    const std::string& name = tensor.name;
    if (tensor.is_exact || tensor.rows() == 1 || !name.ends_with("weight") || name.ends_with("_norm.weight") ||
        name.ends_with("ffn_gate_inp.weight")) {
      return Format::f32;
    }
    const Format usual = info(type_).format;
    if (info(usual).is_float()) return usual;
    if (name == "per_layer_model_proj.weight") {
      const Format stored = tensor.sources.front().values.format;
      return stored == Format::f32 || stored == Format::f16 ? stored : Format::bf16;
    }
    return fitted(preferred(tensor, usual), tensor.cols());
  }

 private:
  static bool holds_values(std::string_view name) {
    return name.ends_with("attn_v.weight") || name.ends_with("attn_qkv.weight") ||
           name.ends_with("attn_qkv_gate.weight") || name.ends_with("attn_kv_b.weight");
  }

  /// Whether one of `count` layers gets more bits: the first and the last eighth do, and every third between.
  static bool is_favoured(int index, int count) {
    return index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
  }

  /// Where a format's blocks do not divide a row, one with blocks of 32 and at least its bits, and failing that F16.
  static Format fitted(Format format, int cols) {
    using enum Format;
    if (cols % info(format).block == 0) return format;
    if (cols % 32 != 0) return f16;
    return format == iq4_xs ? iq4_nl : format == q4_k ? q5_0 : format == q5_k ? q5_1 : q8_0;
  }

  [[gnu::cold]] Format preferred(const FileTensor& tensor, Format usual) const {
    using enum Format;
    const std::string& name = tensor.name;
    const bool is_medium = type_ == QuantizeType::q4_k_m || type_ == QuantizeType::q5_k_m;
    if (name == "output.weight" || (is_tied_ && name.ends_with("token_embd.weight")))
      return usual == q8_0 ? q8_0 : q6_k;
    if (has_eight_experts_ && (holds_values(name) || name.ends_with("attn_k.weight"))) return q8_0;
    if (has_eight_experts_ && name.ends_with("attn_output.weight") && (usual == q4_k || usual == iq4_xs)) return q5_k;
    if (holds_values(name)) {
      int before = 0;
      for (const int block : value_blocks_) before += block < tensor.block() ? 1 : 0;
      if (is_medium && is_favoured(before, static_cast<int>(value_blocks_.size()))) return q6_k;
      if ((usual == iq4_xs && group_ >= 4) || (usual == q4_k && is_70b_)) return q5_k;
    } else if (contains(name, "ffn_down")) {
      if (is_medium && is_favoured(tensor.block(), blocks_)) return q6_k;
      const bool is_early = tensor.block() < blocks_ / 8;
      if (is_early && usual == iq4_xs && !is_calibrated_) return q5_k;
      if (is_early && usual == q4_0 && is_calibrated_) return q4_1;
    }
    return usual;
  }

  QuantizeType type_;
  bool is_calibrated_;
  int blocks_ = 0;
  int group_ = 0;  // query heads to a KV head, in the first layer
  bool has_eight_experts_ = false;
  bool is_70b_ = false;
  bool is_tied_ = true;
  std::vector<int> value_blocks_;  // those with a matrix that makes V
};

}  // namespace chaku::detail
