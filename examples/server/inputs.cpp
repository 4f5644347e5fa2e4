#include "server/inputs.hpp"

#include <algorithm>
#include <charconv>
#include <limits>
#include <map>
#include <random>
#include <utility>

#include "common/strings.hpp"
#include "server/api_error.hpp"
#include "server/limits.hpp"

namespace programs {
namespace {

int vocabulary_size(const Service& service) {
  const chaku::LanguageModel& llm = service.engine.llm();
  return std::min(llm.model().config().shape.vocab, llm.tokenizer().size());
}

InputText read_one_text(const Service& service, const Fields& fields, const std::string& name, const Json& value,
                        chaku::Request request, const std::function<void(chaku::Request&)>& prepare) {
  const int size = vocabulary_size(service);
  const std::string given = value.is_string() ? value.get<std::string>() : "";
  if (value.is_string()) {
    request.prompt = given;
  } else if (auto ids = token_ids(value, size)) {
    request.prompt = std::move(*ids);
  } else {
    fields.refuse(name, concat("must be a string or a list of token ids from 0 to ", size - 1));
  }
  request.prompt = blaming(name, [&] {
    prepare(request);
    return service.engine.encode(request);
  });
  return {given, std::move(request)};
}

std::vector<std::string> read_stop(Fields& fields, const std::string& key) {
  const Json& given = fields.get(key);  // a string is walked as a list of one, and null as a list of none
  const auto is_fit = [](const Json& stop) {
    return stop.is_string() && !stop.get_ref<const std::string&>().empty() &&
           stop.get_ref<const std::string&>().size() <= limits::stop_bytes;
  };
  if (given.is_object() || given.size() > limits::stop_strings || !std::all_of(given.begin(), given.end(), is_fit)) {
    fields.refuse(key, concat("must be a string or a list of at most ", limits::stop_strings, ", each of 1 to ",
                              limits::stop_bytes, " bytes"));
  }
  return {given.begin(), given.end()};
}

std::map<chaku::Token, float> read_logit_bias(const Service& service, Fields& fields) {
  Fields biases = fields.object("logit_bias");
  std::map<chaku::Token, float> result = service.generation.logit_bias;
  for (const auto& item : fields.get("logit_bias").items()) {
    const std::string& key = item.key();
    chaku::Token id = -1;
    if (std::from_chars(key.data(), key.data() + key.size(), id).ptr != key.data() + key.size() || id < 0 ||
        id >= vocabulary_size(service)) {
      fields.refuse("logit_bias",
                    concat("must have token ids from 0 to ", vocabulary_size(service) - 1, " as its keys"));
    }
    result[id] = biases.number(key, -100, 100).value_or(0);
  }
  return result;
}

/// Settings of vLLM and llama.cpp that chaku lacks, which clients send with the value that turns them off.
void allow_neutral_settings(Fields& fields) {
  for (const char* key : {"typical_p", "tfs_z", "length_penalty"}) fields.allow_only(key, 1);
  for (const char* key : {"mirostat", "min_tokens", "top_a", "dry_multiplier", "xtc_probability", "dynatemp_range"})
    fields.allow_only(key, 0);
  for (const char* key : {"use_beam_search", "include_stop_str_in_output"}) fields.allow_only(key, false);
  for (const char* key : {"stop_token_ids", "functions"}) fields.allow_only(key, Json::array());
  fields.allow_only("skip_special_tokens", true);
}

void read_repetition_penalty(Fields& fields, chaku::GenerateOptions& options) {
  const auto penalty = fields.number("repetition_penalty", 0.01, 100);
  const auto alias = fields.number("repeat_penalty", 0.01, 100);
  if (penalty && alias && penalty != alias) fields.refuse("repeat_penalty", "differs from repetition_penalty");
  options.repetition_penalty = penalty.value_or(alias.value_or(options.repetition_penalty));
  // In llama.cpp, -1 is the whole text, and 0 none of it.
  if (const auto window = fields.integer("repeat_last_n", -1, std::numeric_limits<int>::max())) {
    options.repetition_window = std::max(0, static_cast<int>(*window));
    if (window == 0) options.repetition_penalty = 1;
  }
}

}  // namespace

Json read_openai_user(Fields& fields) {
  fields.ignore({"metadata", "store", "service_tier", "prompt_cache_key", "prompt_cache_options",
                 "prompt_cache_retention", "cache_prompt", "keep_alive", "request_id"});
  return Json::array({fields.get("user"), fields.get("safety_identifier")});
}

std::optional<std::vector<chaku::Token>> token_ids(const Json& value, int vocabulary_size) {
  const auto is_id = [&](const Json& id) {
    return id.is_number_unsigned() && std::cmp_less(id.get<std::uint64_t>(), vocabulary_size);
  };
  if (!value.is_array() || !std::all_of(value.begin(), value.end(), is_id)) return std::nullopt;
  return value.get<std::vector<chaku::Token>>();
}

std::vector<InputText> read_texts(const Service& service, Fields& fields, const std::string& key, std::size_t most,
                                  const chaku::Request& request, const std::function<void(chaku::Request&)>& prepare) {
  const Json& given = fields.require(key);
  if (!given.is_array() || given.empty() || given.front().is_number())
    return {read_one_text(service, fields, key, given, request, prepare)};
  if (given.size() > most) fields.refuse(key, concat("has more than the limit of ", most, " texts"));
  std::vector<InputText> texts;
  for (const Json& one : given)
    texts.push_back(read_one_text(service, fields, concat(key, "[", texts.size(), "]"), one, request, prepare));
  return texts;
}

std::optional<int> read_max_tokens(Fields& fields, std::initializer_list<const char*> keys, int least) {
  constexpr int no_limit = std::numeric_limits<int>::max();
  std::optional<int> first;
  for (const char* key : keys) {
    const auto given = fields.get(key) == -1 ? no_limit : fields.integer(key, least, no_limit);
    if (given && !first) first = static_cast<int>(*given);
  }
  return first;
}

chaku::TextOptions read_text_options(const Service& service, Fields& fields, const std::string& stop_key) {
  using Wide = std::numeric_limits<std::int64_t>;
  chaku::GenerateOptions options = service.generation;
  chaku::SamplerOptions& sampling = options.sampling;
  if (!service.unmet_suggestion.empty() && fields.get("temperature").is_null()) {
    fields.refuse("temperature",
                  "is needed, to sample otherwise than the model's files ask: " + service.unmet_suggestion);
  }
  sampling.temperature = fields.number("temperature", 0, 2).value_or(sampling.temperature);
  sampling.top_p = fields.number("top_p", 0, 1).value_or(sampling.top_p);
  const auto seed = fields.integer("seed", Wide::min(), Wide::max());
  std::random_device entropy;
  sampling.seed = seed ? *seed : std::uniform_int_distribution<std::uint64_t>()(entropy);
  options.frequency_penalty = fields.number("frequency_penalty", -2, 2).value_or(options.frequency_penalty);
  options.presence_penalty = fields.number("presence_penalty", -2, 2).value_or(options.presence_penalty);
  options.logit_bias = read_logit_bias(service, fields);
  // These are not OpenAI's, but vLLM's and llama.cpp's. For both, a top_k of -1 keeps all.
  const auto top_k = fields.integer("top_k", -1, std::numeric_limits<int>::max());
  sampling.top_k = std::max(0, static_cast<int>(top_k.value_or(sampling.top_k)));
  sampling.min_p = fields.number("min_p", 0, 1).value_or(sampling.min_p);
  read_repetition_penalty(fields, options);
  allow_neutral_settings(fields);
  options.ignore_end_tokens = fields.flag("ignore_eos").value_or(false);
  return {.generation = std::move(options), .stop = read_stop(fields, stop_key)};
}

}  // namespace programs
