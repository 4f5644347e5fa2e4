#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/io/model_files.hpp"
#include "chaku/io/safetensors.hpp"

namespace chaku::detail {

/// A LoRA adapter as PEFT saves it: adapter_config.json and adapter_model.safetensors. Only headers have been read.
class LoraAdapter {
 public:
  [[gnu::cold]] explicit LoraAdapter(const ModelFiles& files) : name_(files.name()), tensors_(name_) {
    if (files.is_gguf()) refuse(name_, "a LoRA adapter in GGUF", "Use the PEFT folder that it was made from");
    const auto file = files.find("adapter_config.json");
    if (!file) fail(ErrorCode::bad_file, name_, " is not a PEFT adapter: it has no adapter_config.json");
    const JsonDocument document = read_json(*file, max_config_values);
    const JsonObject json(document.root, file->name());
    refuse_other_kinds(json);
    base_ = json.get<std::string>("base_model_name_or_path").value_or("");
    alpha_ = json.get<double>("lora_alpha").value_or(8);
    is_rank_stabilised_ = json.get<bool>("use_rslora").value_or(false);
    if (const auto patterns = json.child("alpha_pattern")) read_alphas(*patterns, file->contents(max_json_bytes));
    covers_all_layers_ = names_no_layer(json);

    if (!files.find("adapter_model.safetensors") && files.find("adapter_model.bin")) {
      refuse(name_, "a PyTorch pickle (adapter_model.bin)",
             "Save the adapter again with PEFT, which now writes safetensors");
    }
    add_safetensors(tensors_, files.open("adapter_model.safetensors"));
    keep_the_decoder();
  }

  const std::string& name() const { return name_; }
  /// Under their modules' names.
  const TensorTable& tensors() const { return tensors_; }
  /// One of `hf_roots`.
  std::string_view root() const { return root_; }
  /// Whether what it does to one layer it does to all.
  bool covers_all_layers() const { return covers_all_layers_; }

  /// What `B A` is multiplied by.
  double scale(std::string_view module, int rank) const {
    double alpha = alpha_;
    for (const auto& [place, pattern] : alphas_) {
      if (module != pattern.name && (pattern.is_whole || !module.ends_with("." + pattern.name))) continue;
      alpha = pattern.alpha;
      break;
    }
    return alpha / (is_rank_stabilised_ ? std::sqrt(rank) : rank);
  }

  template <class... Pieces>
  [[noreturn]] void reject_other_base(const Pieces&... reason) const {
    fail(ErrorCode::bad_file, name_, " is an adapter for another base model",
         base_.empty() ? "" : ", " + in_quotes(base_), ": ", reason..., ". Load the model that it was trained on");
  }

 private:
  /// A key of `alpha_pattern`: a module's name, or what follows one of its dots.
  struct Pattern {
    std::string name;
    bool is_whole;
    double alpha;
  };

  [[gnu::cold]] static void refuse_other_kinds(const JsonObject& json) {
    constexpr std::string_view remedy =
        "chaku merges plain LoRA. Merge this adapter with PEFT's merge_and_unload, if it can be";
    if (json.at<std::string>("peft_type") != "LORA") json.refuse_value("peft_type", remedy);
    if (json.get<std::string>("bias").value_or("none") != "none") json.refuse_value("bias", remedy);
    for (const char* key :
         {"use_dora", "lora_bias", "trainable_token_indices", "target_parameters", "layer_replication",
          "alora_invocation_tokens", "use_bdlora", "use_qalora", "arrow_config", "kasa_config", "monteclora_config"}) {
      if (json.is_on(key)) json.refuse_value(key, remedy);
    }
    // PiSSA, OLoRA, LoftQ and their like change the base model's weights as they begin.
    constexpr std::array<std::string_view, 6> keep_the_base{"", "gaussian", "eva", "orthogonal", "mica", "nora"};
    if (std::ranges::count(keep_the_base, string_in(field(json.json(), "init_lora_weights"))) == 0) {
      json.refuse_value("init_lora_weights", remedy);
    }
    const std::string task = json.get<std::string>("task_type").value_or("CAUSAL_LM");
    if (task != "CAUSAL_LM" && task != "FEATURE_EXTRACTION")
      json.refuse_value("task_type", "Use an adapter for text generation");
  }

  static bool names_no_layer(const JsonObject& json) {
    if (!field(json.json(), "target_modules").is_array() || json.has("layers_to_transform") ||
        json.is_on("exclude_modules")) {
      return false;
    }
    return std::ranges::none_of(json.at<std::vector<std::string>>("target_modules"), [](const std::string& target) {
      return target.find_first_of("0123456789") != std::string::npos;
    });
  }

  /// The first key that matches counts. The parser has sorted them, so their order comes from the file's `text`.
  [[gnu::cold]] void read_alphas(const JsonObject& patterns, const std::string& text) {
    if (patterns.json().size() > 4096)
      refuse(patterns.name(), "a list of more than 4096 modules", would_answer_wrongly);
    const std::size_t start = text.find("\"alpha_pattern\"");
    for (const auto& item : patterns.json().items()) {
      const std::string& key = item.key();
      const std::string name = key.substr(key.starts_with('^') ? 1 : 0);
      if (name.find_first_of("\\^$*+?|()[]{}") != std::string::npos) {
        refuse(patterns.name(), "the regular expression " + in_quotes(key), "Name the modules one by one");
      }
      alphas_.emplace(text.find('"' + key + '"', start), Pattern{name, name != key, patterns.at<double>(key)});
    }
  }

  /// Takes PEFT's prefix off the names, and drops what is for a vision tower.
  [[gnu::cold]] void keep_the_decoder() {
    const auto without = [](std::string_view name, std::string_view prefix) {
      return std::string(name.substr(name.starts_with(prefix) ? prefix.size() : 0));
    };
    for (const std::string& stored : tensors_.names()) {
      std::string name = without(stored, "base_model.model.");
      if (name.starts_with("language_model.lm_head.")) name = without(name, "language_model.");
      tensors_.rename(stored, name);
      for (const char* tower : {"visual.", "vision_tower.", "multi_modal_projector."}) {
        if (without(name, "model.").starts_with(tower)) tensors_.erase(name);
      }
      for (const std::string_view root : hf_roots) {
        if (name.starts_with(concat(root, "layers.")) || name.starts_with(concat(root, "embed_tokens."))) root_ = root;
      }
    }
    if (tensors_.size() == 0)
      fail(ErrorCode::bad_file, name_, " holds no tensor for a language model, and would change nothing");
  }

  std::string name_;
  TensorTable tensors_;
  std::string_view root_ = hf_roots.front();
  std::string base_;
  double alpha_ = 0;
  std::multimap<std::size_t, Pattern> alphas_;  // by their places in the file
  bool is_rank_stabilised_ = false;
  bool covers_all_layers_ = false;
};

}  // namespace chaku::detail
