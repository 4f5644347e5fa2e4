#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/formats/gguf.hpp"
#include "chaku/formats/json.hpp"
#include "chaku/formats/json_object.hpp"
#include "chaku/model/config.hpp"

// A model's own settings for generation. A number that no sampler could take is left unset. A method that chaku lacks
// is refused when the suggestions are asked for, and the model loads.
namespace chaku::detail {

inline constexpr std::string_view remove_suggestion =
    "Remove it from the file, or set the sampling yourself in place of LanguageModel::suggested_options";

inline std::optional<float> real_within(std::optional<double> value, double lowest, double highest) {
  if (!value || *value < lowest || *value > highest) return std::nullopt;
  return static_cast<float>(*value);
}

inline std::optional<int> count_from(std::optional<double> value, int lowest) {
  if (!real_within(value, lowest, 1 << 24) || *value != std::floor(*value)) return std::nullopt;
  return static_cast<int>(*value);
}

/// `number(key)` gives a setting if it is there and finite. The formats name two of the keys differently.
template <class Number>
SuggestedSampling read_sampling(const Number& number, const char* temperature, const char* penalty) {
  return {.temperature = real_within(number(temperature), 0, 100),
          .top_k = count_from(number("top_k"), 0),
          .top_p = real_within(number("top_p"), 0, 1),
          .min_p = real_within(number("min_p"), 0, 1),
          .repetition_penalty = real_within(number(penalty), 0.01, 100)};
}

/// Throws for the first of transformers' settings that would change the tokens, and that chaku lacks.
[[gnu::cold]] inline void refuse_other_decoding(const JsonObject& json, bool samples) {
  const auto refuse_unless = [&](const char* key, double neutral) {
    if (json.is_on(key) && number_in(field(json.as<Json>(), key)) != neutral) json.refuse_value(key, remove_suggestion);
  };
  for (const char* key : {"no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "min_new_tokens",
                          "begin_suppress_tokens", "sequence_bias", "force_words_ids", "forced_bos_token_id",
                          "forced_eos_token_id", "exponential_decay_length_penalty", "penalty_alpha", "dola_layers",
                          "token_healing", "watermarking_config", "max_time"}) {
    refuse_unless(key, 0);
  }
  for (const char* key : {"num_beams", "min_length", "guidance_scale", "encoder_repetition_penalty"})
    refuse_unless(key, 1);
  if (!samples) return;
  for (const char* key : {"epsilon_cutoff", "eta_cutoff", "top_h"}) refuse_unless(key, 0);
  refuse_unless("typical_p", 1);
}

/// `suppress_tokens`, and the `bad_words_ids` of one token each.
[[gnu::cold]] inline std::vector<Token> read_suppressed_tokens(const JsonObject& json, int vocab) {
  std::vector<Token> tokens = json.get<std::vector<Token>>("suppress_tokens").value_or(std::vector<Token>());
  for (const Json& word : items_in(field(json.as<Json>(), "bad_words_ids"))) {
    if (!word.is_array() || word.size() != 1 || !items_in(word)[0].is_number_integer())
      json.refuse_value("bad_words_ids", remove_suggestion);
    if (const double id = *number_in(items_in(word)[0]); id >= 0 && id < vocab)
      tokens.push_back(static_cast<Token>(id));
  }
  erase_where(tokens, [&](Token token) { return token < 0 || token >= vocab; });
  return tokens;
}

/// transformers uses the temperature only with `do_sample`.
[[gnu::cold]] inline SuggestedSampling read_hf_sampling(const JsonObject& file, int vocab) {
  const Json& json = file.as<Json>();
  const auto number = [&](const char* key) { return number_in(field(json, key)); };
  SuggestedSampling sampling = read_sampling(number, "temperature", "repetition_penalty");
  const Json& do_sample = field(json, "do_sample");
  if (!do_sample.is_boolean()) {
    sampling.temperature.reset();
  } else if (!file.is_on("do_sample")) {
    sampling.temperature = 0;
  } else if (field(json, "temperature").is_null()) {
    sampling.temperature = 1;
  }
  sampling.frequency_penalty = real_within(number("frequency_penalty"), -100, 100);
  sampling.presence_penalty = real_within(number("presence_penalty"), -100, 100);
  sampling.max_tokens = count_from(number("max_new_tokens"), 1);
  try {
    sampling.suppressed_tokens = read_suppressed_tokens(file, vocab);
    sampling.stop_strings = file.get<std::vector<std::string>>("stop_strings").value_or(std::vector<std::string>());
    refuse_other_decoding(file, sampling.temperature > 0);
  } catch (const Error& error) {
    sampling.problem = error.what();
  }
  return sampling;
}

[[gnu::cold]] inline SuggestedSampling read_gguf_sampling(const Gguf& gguf) {
  const auto number = [&](const char* key) { return gguf.number(concat("general.sampling.", key)); };
  SuggestedSampling sampling = read_sampling(number, "temp", "penalty_repeat");
  // In llama.cpp, -1 is the whole text, and 0 turns the penalty off.
  sampling.repetition_window = count_from(number("penalty_last_n"), 1);
  if (number("penalty_last_n") == 0) sampling.repetition_penalty.reset();
  try {
    for (const char* key : {"mirostat", "xtc_probability"}) {
      if (number(key) > 0) refuse(gguf.file().name(), concat("general.sampling.", key), remove_suggestion);
    }
  } catch (const Error& error) {
    sampling.problem = error.what();
  }
  return sampling;
}

}  // namespace chaku::detail
