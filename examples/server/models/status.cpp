// GET /v1/models and /metrics
#include "server/models/status.hpp"

#include "common/strings.hpp"

namespace programs {
namespace {

Json model_object(const ModelStatus& status) {
  return {{"id", status.name},
          {"object", "model"},
          {"created", status.start_time},
          {"owned_by", "chaku"},
          {"max_model_len", status.context}};
}

std::string model_label(const std::string& name) {
  return concat("{model=\"", replace_all(replace_all(replace_all(name, "\\", "\\\\"), "\"", "\\\""), "\n", "\\n"),
                "\"}");
}

}  // namespace

Answer list_models(const Models& models, const Call& /*call*/) {
  Json data = Json::array();
  for (const ModelStatus& status : models.statuses()) data.push_back(model_object(status));
  return {to_text({{"object", "list"}, {"data", data}})};
}

Answer show_model(const Models& models, const Call& call) {
  for (const ModelStatus& status : models.statuses()) {
    if (call.path == "/v1/models/" + status.name) return {to_text(model_object(status))};
  }
  throw models.not_found();
}

Answer metrics(const Models& models, const Call& /*call*/) {
  const std::vector<ModelStatus> statuses = models.statuses();
  const bool has_several = statuses.size() > 1;
  std::string text;
  const auto add_of = [&](std::string_view name, const auto& value_of, const char* help) {
    text += concat("# HELP chaku_", name, " ", help, "\n# TYPE chaku_", name,
                   name.ends_with("_total") ? " counter\n" : " gauge\n");
    for (const ModelStatus& status : statuses) {
      text +=
          concat("chaku_", name, has_several ? model_label(status.name) : "", " ", std::invoke(value_of, status), "\n");
    }
  };
  const auto add = [&](std::string_view name, auto member, const char* help) {
    add_of(
        name, [&](const ModelStatus& status) { return status.stats.*member; }, help);
  };
  using Stats = chaku::EngineStats;
  add("requests_running", &Stats::running, "Sequences in the batch.");
  add("requests_waiting", &Stats::waiting, "Sequences that are queued or paused.");
  add("requests_finished_total", &Stats::finished, "Sequences that have ended, in any way.");
  add("requests_cancelled_total", &Stats::cancelled, "Those whose clients left.");
  add("requests_failed_total", &Stats::failed, "Those that ended in an error.");
  add("pauses_total", &Stats::pauses, "Times that a sequence was paused for want of memory.");
  add("steps_total", &Stats::steps, "Steps of the engine. Each gives every stream at least one token.");
  add("prompt_tokens_total", &Stats::prompt_tokens, "Tokens of the prompts of sequences that have begun.");
  add("cached_tokens_total", &Stats::cached_tokens, "Those that came from the prefix cache.");
  add("generated_tokens_total", &Stats::new_tokens, "New tokens.");
  add("cache_used_bytes", &Stats::cache_bytes, "Memory of KV pages and of the prefix cache.");
  add_of("cache_limit_bytes", &ModelStatus::cache_memory, "The budget of requests and the prefix cache.");
  add("disk_read_tokens_total", &Stats::disk_read_tokens, "Tokens whose cache was read from --cache-dir.");
  add("disk_written_bytes_total", &Stats::disk_written_bytes, "What was written there.");
  add("disk_errors_total", &Stats::disk_errors, "Writes that failed, and files that were damaged or gone.");
  add("disk_used_bytes", &Stats::disk_bytes, "All the files of --cache-dir, as last seen.");
  add("disk_writes_waiting", &Stats::disk_writes_waiting, "Caches that are yet to be written there.");
  if (has_several) {
    add_of("model_loaded", &ModelStatus::is_loaded, "1 while the model is in memory.");
    add_of("model_loads_total", &ModelStatus::loads, "Times that it was loaded.");
    add_of("model_waiting", &ModelStatus::waiting, "Requests that wait for it to be loaded.");
  }
  return {text, "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace programs
