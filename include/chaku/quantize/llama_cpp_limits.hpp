#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/families/windows.hpp"
#include "chaku/quantize/layout.hpp"
#include "chaku/tokenizer/pattern.hpp"

// Settings that GGUF holds and chaku reads back, but that llama.cpp does not follow, whoever wrote the file.
namespace chaku::detail {

[[gnu::cold]] inline void add_llama_cpp_limits(const Config& config, const Gguf& gguf,
                                               std::span<const FileTensor> tensors,
                                               std::vector<std::string>& warnings) {
  const auto architecture = gguf.at<std::string>("general.architecture");
  const auto is = [&](std::string_view names) { return is_one_of(architecture, names); };
  const auto number = [&](const char* key) { return gguf.number(concat(architecture, ".", key)); };
  const auto has = [&](std::string_view ending) {
    return any_of(tensors, [&](const FileTensor& tensor) { return tensor.name.ends_with(ending); });
  };
  const auto ignores = [&](bool applies, std::string_view what) {
    if (applies)
      warnings.push_back(
          concat("llama.cpp's ", architecture, " ignores ", what, ", so its logits will differ from chaku's"));
  };
  const auto refuses = [&](bool applies, std::string_view what) {
    if (applies)
      warnings.push_back(
          concat("llama.cpp's ", architecture, " does not run a model with ", what, ", though chaku does"));
  };

  ignores(is("llama mistral3 phi3") && shared_window(config) != 0,
          concat("the sliding window of ", shared_window(config), " positions"));
  ignores(config.rope.scaling == RopeScaling::yarn && !config.rope.truncate, "YaRN's truncate = false");
  ignores(!is("mistral3") && config.rope.scaling == RopeScaling::yarn &&
              (config.rope.beta_fast != 32 || config.rope.beta_slow != 1),
          "YaRN's beta_fast and beta_slow");
  bool has_usual_pattern = true;
  for (int layer = 0; layer < config.shape.layers; ++layer)
    has_usual_pattern = has_usual_pattern && (rope_of(config, layer).partial_rotary_factor == 0) == (layer % 4 == 3);
  ignores(is("smollm3") && !has_usual_pattern, "which layers have no RoPE");
  const bool has_usual_mscale = number("rope.scaling.yarn_log_multiplier") && !number("rope.scaling.yarn_attn_factor");
  ignores(is("deepseek2") && config.rope.scaling == RopeScaling::yarn && !has_usual_mscale, "YaRN's own mscale");
  const Routing& routing = config.experts.routing;
  ignores(routing.groups > 1 && !routing.sigmoid, "that a group of experts is chosen by its best one");

  const bool takes_biases = is("llama mistral3 granite granitemoe gpt-oss");
  refuses(!takes_biases && (has("attn_output.bias") || has("ffn_up.bias")), "these biases");
  refuses(!is("llama mistral3 granite granitemoe gemma4") && has("rope_freqs.weight"), "Llama 3's RoPE");
  refuses(number("ssm.state_size") &&
              *number("ssm.inner_size") != *number("ssm.state_size") * *number("ssm.time_step_rank"),
          "keys and values of different sizes in Gated DeltaNet");
  const bool is_lite = config.shape.layers == 26 || config.shape.layers == 27;  // which it takes to have no q_lora_rank
  refuses(is("deepseek2") && is_lite && number("attention.q_lora_rank") > 0, "this count of layers and a q_lora_rank");
  refuses(is("gemma2") && !config.tied_output, "an output matrix of its own");
  refuses(is("gpt-oss") && config.tied_output, "no output matrix");
  refuses((!is("qwen3 lfm2 gemma3") && has("dense_2.weight")), "Dense modules");
}

}  // namespace chaku::detail
