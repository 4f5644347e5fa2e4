#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/formats/tensor_table.hpp"
#include "chaku/io/model_plan.hpp"

// From the names that layers give their tensors to those in files.
namespace chaku::detail {

/// Beside the names themselves.
inline constexpr TensorName usual_hf_names[]{
    {"mlp.experts.#.{gate,up}_proj.weight", "mlp.experts.gate_up_proj"},
    {"mlp.experts.#.down_proj.weight", "mlp.experts.down_proj"},
};

inline constexpr TensorName usual_gguf_names[]{
    {"embed_tokens", "token_embd"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.{q,k,v}_proj", "attn_qkv"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"mlp.gate", "ffn_gate_inp"},
    {"mlp.experts.#.gate_proj", "ffn_gate_exps"},
    {"mlp.experts.#.up_proj", "ffn_up_exps"},
    {"mlp.experts.#.down_proj", "ffn_down_exps"},
    {"mlp.experts.#.{gate,up}_proj", "ffn_gate_up_exps"},
    {"mlp.experts.#.gate_proj", "ffn_gate.#"},  // the first files of Mixtral
    {"mlp.experts.#.up_proj", "ffn_up.#"},
    {"mlp.experts.#.down_proj", "ffn_down.#"},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
    {"linear_attn.in_proj_qkv", "attn_qkv"},
    {"linear_attn.in_proj_z", "attn_gate"},
    {"linear_attn.in_proj_{qkv,z}", "attn_qkv_gate"},
    {"linear_attn.in_proj_b", "ssm_beta"},
    {"linear_attn.in_proj_a", "ssm_alpha"},
    {"linear_attn.in_proj_{b,a}", "ssm_beta_alpha"},
    {"linear_attn.conv1d", "ssm_conv1d"},
    {"linear_attn.A_log", "ssm_a"},
    {"linear_attn.dt_bias", "ssm_dt.bias"},
    {"linear_attn.norm", "ssm_norm"},
    {"linear_attn.out_proj", "ssm_out"},
    {"mtp.pre_fc_norm_embedding", "nextn.enorm"},
    {"mtp.pre_fc_norm_hidden", "nextn.hnorm"},
    {"mtp.fc", "nextn.eh_proj"},
    {"mtp.norm", "nextn.shared_head_norm"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
};

/// What may come before the names of a decoder's tensors in a Hugging Face folder: in a causal language model, in the
/// class without an output matrix, and in a multimodal model as transformers 5 and 4 have it.
inline constexpr std::string_view hf_roots[]{"model.", "", "model.language_model.", "language_model.model."};

/// Finds where one format stores a plan's tensors.
class TensorLocator {
 public:
  static TensorLocator hf(const ModelPlan& plan, std::string_view root = hf_roots[0]) { return {plan, root, false}; }
  static TensorLocator gguf(const ModelPlan& plan) { return {plan, "", true}; }

  bool is_gguf() const { return is_gguf_; }

  /// Each way that a file may store the tensor. The first is the one to write.
  [[gnu::cold]] std::vector<TensorSlice> slices(const PlannedTensor& tensor) const {
    std::vector<TensorSlice> found = named_slices(tensor);
    for (TensorSlice& slice : found) {
      slice.order = plan_.family->order_in(slice.name, tensor.name, plan_.config);
      require(!slice.order.is_transposed || tensor.is_matrix(), tensor.name, " is no matrix, and cannot be transposed");
      if (!slice.order.rows.empty() || !slice.order.columns.empty()) slice.first -= slice.first % slice.one_size();
      if (slice.order.is_transposed) std::swap(slice.shape.end()[-2], slice.shape.back());
      if (!slice.order.shape.empty()) slice.shape = slice.order.shape;
    }
    return found;
  }

  /// Whether the family says that a stored tensor of this name changes no result.
  [[gnu::cold]] bool is_ignored(const std::string& stored) const {
    const std::string prefix = concat(root_, is_gguf_ ? "blk." : "layers.");
    if (!stored.starts_with(prefix)) return false;
    char* end = nullptr;
    const long layer = std::strtol(stored.c_str() + prefix.size(), &end, 10);
    return *end == '.' && layer >= 0 && layer < plan_.config.shape.layers &&
           plan_.family->ignores(static_cast<int>(layer), end + 1);
  }

 private:
  TensorLocator(const ModelPlan& plan, std::string_view root, bool is_gguf)
      : plan_(plan), root_(root), is_gguf_(is_gguf) {}

  [[gnu::cold]] std::vector<TensorSlice> named_slices(const PlannedTensor& tensor) const {
    const FamilyTraits& traits = *plan_.family->type().traits;
    std::vector<TensorSlice> found;
    for (const TensorName& name : is_gguf_ ? traits.gguf_names : traits.hf_names) add_slice(tensor, name, found);
    if (!found.empty()) return found;
    const TensorSlice unchanged{prefix_of(tensor) + tensor.name.substr(scope_of(tensor)), tensor.shape};
    if (!is_gguf_) found.push_back(unchanged);
    using Names = std::span<const TensorName>;
    for (const TensorName& name : is_gguf_ ? Names(usual_gguf_names) : Names(usual_hf_names))
      add_slice(tensor, name, found);
    if (found.empty()) found.push_back(unchanged);
    return found;
  }

  /// The length of "layers.3.".
  static std::size_t scope_of(const PlannedTensor& tensor) {
    if (tensor.name.starts_with(mtp_scope))
      return tensor.name.starts_with(mtp_layer_scope) ? mtp_layer_scope.size() : 0;
    return tensor.layer < 0 ? 0 : tensor.name.find('.', 7) + 1;
  }

  [[gnu::cold]] std::string prefix_of(const PlannedTensor& tensor) const {
    if (!is_gguf_ && tensor.name.starts_with(mtp_scope)) return tensor.name.substr(0, scope_of(tensor));
    std::string prefix(tensor.name.starts_with("lm_head.") ? "" : root_);
    if (tensor.layer >= 0)
      prefix.append(is_gguf_ ? "blk." : "layers.").append(std::to_string(tensor.layer)).append(".");
    return prefix;
  }

  [[gnu::cold]] static std::string with_expert(std::string_view pattern, int expert) {
    std::string text(pattern);
    const std::size_t at = text.find('#');
    return at != std::string::npos ? text.replace(at, 1, std::to_string(expert)) : text;
  }

  /// "a{b,c}d" gives "abd" and "acd".
  [[gnu::cold]] static std::vector<std::string> expand_braces(const std::string& pattern) {
    const std::size_t open = pattern.find('{');
    const std::size_t close = pattern.find('}', open);
    if (close == std::string::npos) return {pattern};
    std::vector<std::string> items;
    for (std::size_t at = open + 1, end = 0; at <= close; at = end + 1) {
      end = pattern.find_first_of(",}", at);
      items.push_back(pattern.substr(0, open) + pattern.substr(at, end - at) + pattern.substr(close + 1));
    }
    return items;
  }

  /// Adds nothing unless `name` is for the tensor's module.
  [[gnu::cold]] void add_slice(const PlannedTensor& tensor, const TensorName& name,
                               std::vector<TensorSlice>& found) const {
    const std::size_t scope = scope_of(tensor);
    const std::string_view own = std::string_view(tensor.name).substr(scope);
    if (name.module.empty() || !own.starts_with(name.module.substr(0, name.module.find_first_of("{#")))) return;
    if (name.module == "norm" && tensor.layer >= 0) return;  // that is the last norm
    const std::vector<std::string> modules = expand_braces(with_expert(name.module, tensor.expert));
    for (const std::string& module : modules) {
      const std::string rest(own.substr(std::min(module.size(), own.size())));
      if (!own.starts_with(module) || !(rest.empty() || rest.front() == '.')) continue;
      TensorSlice slice{prefix_of(tensor) + with_expert(name.stored, tensor.expert) + rest, tensor.shape};
      const std::uint64_t width = std::uint64_t{1} * tensor.rows * tensor.cols / tensor.shape[0];
      slice.shape[0] = 0;
      for (const std::string& fused : modules) {
        if (fused == module) slice.first = slice.shape[0] * width;
        const PlannedTensor* const other = plan_.find(tensor.name.substr(0, scope).append(fused).append(rest));
        if (other == nullptr) return;
        slice.shape[0] += other->shape[0];
      }
      if (name.module.find('#') != std::string_view::npos && name.stored.find('#') == std::string_view::npos) {
        slice.first += tensor.expert * slice.shape[0] * width;
        slice.shape.insert(slice.shape.begin(), plan_.config.experts.count);
        slice.is_stacked = true;
      }
      if (name.stored.starts_with('/') && tensor.layer >= 0) {
        slice.name = concat(root_, name.stored.substr(1), rest);
        slice.first += tensor.layer * slice.shape[0] * width;
        slice.shape[0] *= plan_.config.shape.layers;
      }
      found.push_back(slice);
    }
  }

  const ModelPlan& plan_;
  std::string_view root_;  // before every name but the output matrix's
  bool is_gguf_;
};

/// Whether RoPE's pairing decides the order of the tensor's rows, or of a vector's values.
inline bool follows_rope_pairing(const PlannedTensor& tensor) {
  const auto is = [&](const char* module) { return tensor.name.find(module) != std::string::npos; };
  return is(".q_proj.") || is(".k_proj.") || is(".q_norm.") || is(".k_norm.");
}

}  // namespace chaku::detail
