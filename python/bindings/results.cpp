#include "results.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <limits>

#include "arrays.hpp"

namespace chaku::python {

Fields fields_of(const Config& config) {
  nb::dict shape;
  shape["vocab"] = config.shape.vocab;
  shape["hidden"] = config.shape.hidden;
  shape["layers"] = config.shape.layers;
  shape["heads"] = config.shape.heads;
  shape["kv_heads"] = config.shape.kv_heads;
  shape["head_dim"] = config.shape.head_dim;
  shape["ffn"] = config.shape.ffn;
  Fields fields;
  fields["shape"] = shape;
  fields["family"] = config.family;
  fields["context"] = config.context;
  fields["bos_token"] = config.bos_token;
  fields["end_tokens"] = config.end_tokens;
  fields["embeds_only"] = config.embeds_only;
  fields["has_mtp"] = config.has_mtp;
  return fields;
}

Fields fields_of(const GenerateOptions& options) {
  Fields fields;
  fields["temperature"] = options.sampling.temperature;
  fields["top_k"] = options.sampling.top_k;
  fields["top_p"] = options.sampling.top_p;
  fields["min_p"] = options.sampling.min_p;
  fields["repetition_penalty"] = options.repetition_penalty;
  fields["repetition_window"] = options.repetition_window;
  fields["frequency_penalty"] = options.frequency_penalty;
  fields["presence_penalty"] = options.presence_penalty;
  if (options.max_tokens < std::numeric_limits<int>::max()) fields["max_tokens"] = options.max_tokens;
  if (!options.logit_bias.empty()) fields["logit_bias"] = options.logit_bias;
  if (!options.end_tokens.empty()) fields["end_tokens"] = options.end_tokens;
  return fields;
}

Fields fields_of(const Message& message) {
  nb::list calls;
  for (const ToolCall& call : message.tool_calls) calls.append(nb::make_tuple(call.name, call.arguments, call.id));
  Fields fields;
  fields["role"] = to_string(message.role);
  fields["content"] = message.content;
  fields["reasoning"] = message.reasoning;
  fields["tool_calls"] = calls;
  fields["tool_call_id"] = message.tool_call_id;
  fields["name"] = message.name;
  fields["source"] = message.source;
  return fields;
}

Fields fields_of(const ReplyEvent& event) {
  constexpr const char* kinds[] = {"reasoning", "text", "call", "arguments", "call_dropped", "end"};
  Fields fields;
  fields["kind"] = kinds[static_cast<int>(event.kind)];
  fields["text"] = event.text;
  fields["call_id"] = event.call_id;
  if (event.kind == ReplyEvent::Kind::end) fields["stop_reason"] = to_string(event.stop_reason);
  return fields;
}

Fields fields_of(const Usage& usage) {
  Fields fields;
  fields["prompt_tokens"] = usage.prompt_tokens;
  fields["cached_tokens"] = usage.cached_tokens;
  fields["new_tokens"] = usage.new_tokens;
  return fields;
}

Fields fields_of(const Generation& generation) {
  Fields fields;
  fields["tokens"] = generation.tokens;
  fields["log_probabilities"] = generation.log_probabilities;
  fields["stop_reason"] = to_string(generation.stop_reason);
  fields["guesses"] = generation.guesses;
  fields["right_guesses"] = generation.right_guesses;
  return fields;
}

Fields fields_of(const Completion& completion) {
  Fields fields = fields_of(static_cast<const Generation&>(completion));
  fields["text"] = completion.text;
  return fields;
}

Fields fields_of(const Reply& reply) {
  Fields fields = fields_of(static_cast<const Completion&>(reply));
  fields["message"] = fields_of(reply.message);
  fields["usage"] = fields_of(reply.usage);
  fields["dropped_messages"] = reply.dropped_messages;
  fields["stop_string"] = reply.stop_string;
  return fields;
}

Fields fields_of(const ScoredToken& token) {
  nb::list top;
  for (const TokenScore& other : token.top) top.append(nb::make_tuple(other.id, other.log_probability));
  Fields fields;
  fields["id"] = token.id;
  fields["log_probability"] = token.log_probability;
  fields["top"] = top;
  return fields;
}

Fields fields_of(const Update& update) {
  Fields fields;
  fields["text"] = update.text;
  fields["reasoning"] = update.reasoning;
  fields["answer"] = update.answer;
  fields["events"] = fields_of_each(update.events);
  fields["scores"] = fields_of_each(update.scores);
  fields["prompt_scores"] = fields_of_each(update.prompt_scores);
  return fields;
}

Fields fields_of(const Response& response) {
  Fields fields = fields_of(static_cast<const Reply&>(response));
  fields["scores"] = fields_of_each(response.scores);
  fields["prompt_scores"] = fields_of_each(response.prompt_scores);
  fields["embedding"] = copy_to_array<float>(response.embedding);
  fields["reasoning_tokens"] = response.reasoning_tokens;
  return fields;
}

Fields fields_of(const EngineStats& stats) {
  Fields fields;
  fields["running"] = stats.running;
  fields["waiting"] = stats.waiting;
  fields["cache_bytes"] = stats.cache_bytes;
  fields["finished"] = stats.finished;
  fields["cancelled"] = stats.cancelled;
  fields["failed"] = stats.failed;
  fields["pauses"] = stats.pauses;
  fields["steps"] = stats.steps;
  fields["prompt_tokens"] = stats.prompt_tokens;
  fields["cached_tokens"] = stats.cached_tokens;
  fields["new_tokens"] = stats.new_tokens;
  fields["disk_read_tokens"] = stats.disk_read_tokens;
  fields["disk_written_bytes"] = stats.disk_written_bytes;
  fields["disk_errors"] = stats.disk_errors;
  fields["disk_bytes"] = stats.disk_bytes;
  fields["disk_writes_waiting"] = stats.disk_writes_waiting;
  return fields;
}

}  // namespace chaku::python
