#pragma once

#include "chaku/families/gguf_settings.hpp"
#include "chaku/formats/json_object.hpp"
#include "chaku/model/config.hpp"

// The settings that all mixtures of experts have. An expert is as wide as `Shape::ffn`, unless the family says
// otherwise.
namespace chaku::detail {

inline void read_hf_experts(const JsonObject& json, Config& config) {
  // transformers takes either key, in any family.
  const int count = json.at<int>(json.has("num_experts") ? "num_experts" : "num_local_experts");
  config.experts = {count, config.shape.ffn, {json.at<int>("num_experts_per_tok")}};
  config.ffn_bias = false;
  if (count == 0) fail(ErrorCode::bad_file, json.name(), " gives 0 for the count of experts. Mend it");
}

inline void read_gguf_experts(GgufSettings& settings, Config& config) {
  config.experts = {settings.at<int>("expert_count"), config.shape.ffn, {settings.at<int>("expert_used_count")}};
}

inline void write_hf_experts(const Config& config, const char* count_key, Json& json) {
  json[count_key] = config.experts.count;
  json["num_experts_per_tok"] = config.experts.routing.chosen;
}

}  // namespace chaku::detail
