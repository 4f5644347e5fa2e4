// Serves a model over HTTP, with OpenAI's API.
#if __has_include(<malloc.h>)
#include <malloc.h>
#endif

#include <ctime>
#include <filesystem>
#include <memory>
#include <new>
#include <utility>

#include "common/conversation.hpp"
#include "common/flags.hpp"
#include "common/loading.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"
#include "server/routes.hpp"

namespace programs {
namespace {

/// Clients are told a file's or a folder's name, and not where it lies.
std::string model_id(const std::string& name) {
  if (!std::filesystem::exists(name)) return name;
  const std::filesystem::path path = std::filesystem::absolute(name).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

Json template_variables(const chaku::PromptOptions& prompt) {
  Json variables = prompt.variables.empty() ? Json::object() : Json::parse(prompt.variables, nullptr, false);
  require(variables.is_object(), "--variables must be a JSON object");
  if (prompt.think) variables["enable_thinking"] = *prompt.think;
  return variables;
}

void check_chat_format(const chaku::Tokenizer& tokenizer, const ReplyFlags& flags) try {
  open_chat_format(tokenizer, flags);
} catch (const chaku::Error& error) {
  report(concat("warning: chat completions will be refused: ", error.what()));
}

/// In sequences of the greatest length. With sliding windows, a token of a shorter one costs more.
std::size_t tokens_in_cache(const chaku::Engine& engine) {
  const chaku::EngineOptions& options = engine.options();
  const std::size_t sequence_bytes =
      chaku::peak_cache_bytes(engine.llm().model(), options.context, {.cache = options.cache, .chunk = options.chunk});
  return static_cast<std::size_t>(static_cast<double>(options.cache_memory) * options.context /
                                  static_cast<double>(sequence_bytes));
}

/// Adds what the model's files suggest to the flags' speculation, and OpenAI's defaults where they are silent.
void follow_suggestions(Service& service) {
  const chaku::LanguageModel& llm = service.engine.llm();
  chaku::GenerateOptions options;
  try {
    options = llm.suggested_options();
  } catch (const chaku::Error& error) {
    const std::string_view message = error.what();
    service.unmet_suggestion = message.substr(message.rfind('/') + 1);  // without the folder of the file that it names
  }
  options.sampling.temperature = llm.model().config().sampling.temperature.value_or(1);
  options.speculate = service.generation.speculate;
  options.drafter = service.generation.drafter;
  service.generation = std::move(options);
}

void serve(const ServeFlags& flags) {
#ifdef M_ARENA_MAX
  mallopt(M_ARENA_MAX, 1);  // or glibc keeps the free memory of one large request for each of many threads
#endif
  // The quick steps go first, so that no fault waits for the weights.
  Json variables = template_variables(flags.reply.prompt);
  const auto tokenizer = open_model(flags.model, true);
  const int shared_tokens = open_draft(flags.model, flags.reply, tokenizer);
  check_chat_format(*tokenizer, flags.reply);
  HttpServer server({flags.host, flags.port, flags.api_key, flags.max_connections});
  if (!server.is_loopback() && flags.api_key.empty()) {
    report("warning: there is no --api-key, so whoever can reach this address can use the model");
  }

  const chaku::Model model = load_model(flags.model);
  const chaku::GenerateOptions speculation = with_draft(flags.model, flags.reply, model, shared_tokens);
  chaku::Engine engine({model, *tokenizer}, flags.engine);  // last, as its default memory is a part of what is free
  Service service{engine, model_id(flags.model.name), std::time(nullptr), speculation, std::move(variables)};
  follow_suggestions(service);
  report(concat(service.model_id, " (", describe_runtime(model), "): the cache holds ", tokens_in_cache(engine),
                " tokens, and a sequence at most ", engine.options().context));
  const int wanted = flags.engine.context > 0 ? flags.engine.context : model.config().context;
  if (engine.options().context < wanted) report(concat("note: for a context of ", wanted, ", raise --cache-memory"));
  std::set_new_handler(nullptr);  // from here on, a request that finds no memory fails alone
  Models models(std::make_shared<const Service>(std::move(service)));
  server.run(routes_of(models));
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  return programs::run([&] { programs::serve(programs::parse_serve(argc, argv)); });
}
