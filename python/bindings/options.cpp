#include "options.hpp"

#include <nanobind/stl/string_view.h>

#include "arrays.hpp"

namespace chaku::python {
namespace {

void read_cache_type(const Arguments& given, CacheType& type) { given.read("cache", type, {"f16", "f32", "q8", "q4"}); }

}  // namespace

Cancel read_cancel(const Arguments& given) {
  if (given.at("cancel").value.is(Py_True)) return poll_signals();
  return given.has("cancel") ? poll(given.get<Callback>("cancel")) : Cancel();
}

OnText read_on_text(const Arguments& given, const char* name) {
  if (!given.has(name)) return {};
  return
      [show = given.get<Callback>(name)](std::string_view text) { return show([&] { return nb::make_tuple(text); }); };
}

PromptEnd read_prompt_end(const Arguments& given) {
  PromptEnd end = PromptEnd::new_reply;
  given.read("end", end, {"new_reply", "unfinished", "closed"});
  return end;
}

LoadOptions read_load_options(const Arguments& given) {
  LoadOptions options;
  if (given.has("quantize")) given.read("quantize", options.quantize.emplace(), {"f32", "f16", "bf16", "q8_0", "q4_0"});
  given.read_bound("runtime", options.runtime);
  if (given.has("progress")) {
    options.progress = [report = given.get<Callback>("progress")](double fraction) {
      return report([&] { return nb::make_tuple(fraction); });
    };
  }
  if (given.has("lora")) options.lora = given.get<std::filesystem::path>("lora");
  given.read("memory_limit", options.memory_limit);
  given.read("mtp", options.mtp);
  return options;
}

SessionOptions read_session_options(const Arguments& given) {
  SessionOptions options;
  read_cache_type(given, options.cache);
  given.read("context", options.context);
  given.read("chunk", options.chunk);
  given.read("checkpoints", options.checkpoints);
  return options;
}

SamplerOptions read_sampler_options(const Arguments& given) {
  SamplerOptions options;
  given.read("temperature", options.temperature);
  given.read("top_k", options.top_k);
  given.read("top_p", options.top_p);
  given.read("min_p", options.min_p);
  given.read("seed", options.seed);
  return options;
}

GenerateOptions read_generate_options(const Arguments& given) {
  GenerateOptions options{.sampling = read_sampler_options(given), .cancel = read_cancel(given)};
  given.read("max_tokens", options.max_tokens);
  given.read("repetition_penalty", options.repetition_penalty);
  given.read("repetition_window", options.repetition_window);
  given.read("frequency_penalty", options.frequency_penalty);
  given.read("presence_penalty", options.presence_penalty);
  given.read("logit_bias", options.logit_bias);
  given.read("end_tokens", options.end_tokens);
  given.read("ignore_end_tokens", options.ignore_end_tokens);
  given.read("log_probabilities", options.log_probabilities);
  given.read("speculate", options.speculate);
  given.read_bound("drafter", options.drafter);
  if (given.has("edit_logits")) {
    options.edit_logits = [edit = given.get<Callback>("edit_logits")](std::span<const Token> text,
                                                                      std::span<float> logits) {
      edit.edit(logits, {logits.size()}, [&](nb::handle array) { return nb::make_tuple(copy_to_array(text), array); });
    };
  }
  return options;
}

TextOptions read_text_options(const Arguments& given) {
  TextOptions options{.generation = read_generate_options(given)};
  given.read("stop", options.stop);
  given.read_bound("constraint", options.constraint);
  given.read("reasoning_budget", options.reasoning_budget);
  return options;
}

PromptOptions read_prompt_options(const Arguments& given) {
  PromptOptions options;
  given.read("tools", options.tools);
  given.read("think", options.think);
  given.read("variables", options.variables);
  given.read("now", options.now);
  return options;
}

ChatOptions read_chat_options(const Arguments& given) {
  ChatOptions options{.session = read_session_options(given), .prompt = read_prompt_options(given)};
  given.read("system", options.system);
  given.read("history", options.history);
  given.read("format", options.format);
  given.read("drop_oldest", options.drop_oldest);
  return options;
}

EmbedOptions read_embed_options(const Arguments& given) {
  EmbedOptions options;
  if (given.has("pooling")) given.read("pooling", options.pooling.emplace(), {"last_token", "mean"});
  given.read("normalize", options.normalize);
  given.read("dimensions", options.dimensions);
  given.read("prompt_name", options.prompt_name);
  given.read("prompt", options.prompt);
  given.read("max_length", options.max_length);
  given.read("skip_tokens", options.skip_tokens);
  return options;
}

EngineOptions read_engine_options(const Arguments& given) {
  EngineOptions options;
  given.read("cache_memory", options.cache_memory);
  read_cache_type(given, options.cache);
  given.read("context", options.context);
  given.read("chunk", options.chunk);
  given.read("max_running", options.max_running);
  given.read("max_requests", options.max_requests);
  given.read("chat_format", options.chat_format);
  given.read("checkpoints", options.checkpoints);
  if (given.has("cache_dir")) options.cache_dir = given.get<std::filesystem::path>("cache_dir");
  given.read("cache_dir_size", options.cache_dir_size);
  return options;
}

Request read_request(const Arguments& given) {
  Request request{.options = read_text_options(given), .end = read_prompt_end(given)};
  const PromptOptions prompt_options = read_prompt_options(given);
  if (given.has("messages")) {
    request.prompt = Conversation{given.get<std::vector<Message>>("messages"), prompt_options};
  } else if (nb::isinstance<nb::str>(given.at("prompt").value)) {
    request.prompt = given.get<std::string>("prompt");
  } else {
    request.prompt = given.get<std::vector<Token>>("prompt");
  }
  given.read("top_tokens", request.top_tokens);
  given.read("score_prompt", request.score_prompt);
  if (given.has("embed")) request.embed = read_embed_options(Arguments(nb::cast<nb::dict>(given.at("embed").value)));
  given.read("client", request.client);
  given.read("special", request.special);
  return request;
}

}  // namespace chaku::python
