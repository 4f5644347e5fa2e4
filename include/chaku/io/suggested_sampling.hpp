#pragma once

#include <cmath>
#include <optional>

#include "chaku/io/gguf.hpp"
#include "chaku/io/json.hpp"
#include "chaku/model/config.hpp"

// A model's own sampling settings. They are advice, so one that no sampler could take is left unset, and is no error.
namespace chaku::detail {

/// `number(key)` gives a setting if it is there and finite. The formats spell two of the keys differently.
template <class Number>
SuggestedSampling read_sampling(const Number& number, const char* temperature, const char* penalty) {
  const auto within = [&](const char* key, double lowest, double highest) -> std::optional<float> {
    const std::optional<double> value = number(key);
    if (!value || *value < lowest || *value > highest) return std::nullopt;
    return static_cast<float>(*value);
  };
  const std::optional<float> top_k = within("top_k", 0, 1 << 24);
  return {.temperature = within(temperature, 0, 100),
          .top_k = top_k && *top_k == std::floor(*top_k) ? std::optional(static_cast<int>(*top_k)) : std::nullopt,
          .top_p = within("top_p", 0, 1),
          .min_p = within("min_p", 0, 1),
          .repetition_penalty = within(penalty, 0.01, 100)};
}

/// transformers uses the temperature only with `do_sample`.
[[gnu::cold]] inline SuggestedSampling read_hf_sampling(const Json& json) {
  const auto number = [&](const char* key) {
    return field(json, key).is_number() ? std::optional(field(json, key).get<double>()) : std::nullopt;
  };
  SuggestedSampling sampling = read_sampling(number, "temperature", "repetition_penalty");
  const Json& do_sample = field(json, "do_sample");
  if (!do_sample.is_boolean()) {
    sampling.temperature.reset();
  } else if (!do_sample.get<bool>()) {
    sampling.temperature = 0;
  } else if (field(json, "temperature").is_null()) {
    sampling.temperature = 1;
  }
  return sampling;
}

[[gnu::cold]] inline SuggestedSampling read_gguf_sampling(const Gguf& gguf) {
  const auto number = [&](const char* key) { return gguf.number(concat("general.sampling.", key)); };
  return read_sampling(number, "temp", "penalty_repeat");
}

}  // namespace chaku::detail
