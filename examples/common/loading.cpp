#include "common/loading.hpp"

#include "chaku/chat/language_model.hpp"
#include "chaku/io/load.hpp"
#include "chaku/io/lora.hpp"
#include "chaku/model/llama2.hpp"
#include "common/strings.hpp"

namespace programs {

chaku::LoadOptions load_options(const ModelFlags& flags) {
  return {.quantize = flags.quantize, .lora = flags.lora, .memory_limit = flags.memory_limit, .mtp = flags.mtp};
}

chaku::Config random_config(const ModelFlags& flags) {
  if (flags.random == "llama2-7b-gqa") return {.shape = chaku::Llama2_7B_Gqa::shape};
  if (flags.random == "llama2-7b-mqa") return {.shape = chaku::Llama2_7B_Mqa::shape};
  return {.shape = chaku::Llama2_7B::shape};
}

chaku::RandomOptions random_options(const ModelFlags& flags, const chaku::Runtime& runtime) {
  return {.format = flags.quantize.value_or(chaku::Format::f16), .layers = flags.layers, .runtime = runtime};
}

chaku::Tokenizer load_tokenizer(const std::string& name, const std::string& lora) {
  return chaku::Tokenizer::load(name, lora);
}

std::optional<chaku::Tokenizer> open_model(const ModelFlags& flags, bool needed) {
  if (!flags.random.empty()) return std::nullopt;
  chaku::inspect(flags.name, load_options(flags));
  try {
    return load_tokenizer(flags.name, flags.lora);
  } catch (const chaku::Error&) {
    if (needed) throw;
    return std::nullopt;
  }
}

ModelFlags second_model(const ModelFlags& first, const std::string& name) {
  ModelFlags flags;
  flags.name = name;
  flags.memory_limit = first.memory_limit;
  flags.progress = first.progress;
  return flags;
}

ModelFlags draft_flags(const ModelFlags& model, const ReplyFlags& reply) {
  ModelFlags flags = second_model(model, reply.draft);
  flags.quantize = reply.draft_quantize ? reply.draft_quantize : model.quantize;
  return flags;
}

chaku::Model read_weights(const ModelFlags& flags, const chaku::Runtime& runtime) {
  ProgressBar bar("loading");
  chaku::LoadOptions options = load_options(flags);
  options.runtime = runtime;
  options.progress = flags.progress ? flags.progress : bar.callback();
  return chaku::load(flags.name, options);
}

chaku::Model load_model(const ModelFlags& flags) {
  const chaku::Runtime runtime(flags.runtime);
  if (!flags.random.empty()) return chaku::random_model(random_config(flags), random_options(flags, runtime));
  return read_weights(flags, runtime);
}

int open_draft(const ModelFlags& model, const ReplyFlags& reply, const std::optional<chaku::Tokenizer>& tokenizer) {
  if (reply.draft.empty()) return 0;
  const auto own = open_model(draft_flags(model, reply), false);
  return own && tokenizer ? chaku::check_draft_vocabulary(*tokenizer, *own) : 0;
}

std::size_t weight_bytes(const ModelFlags& model, const ReplyFlags& reply) {
  const auto bytes = [](const ModelFlags& one) { return chaku::inspect(one.name, load_options(one)).weight_bytes; };
  return bytes(model) + (reply.draft.empty() ? 0 : bytes(draft_flags(model, reply)));
}

chaku::GenerateOptions with_draft(const ModelFlags& flags, const ReplyFlags& reply, const chaku::Model& model,
                                  int shared_tokens) {
  chaku::GenerateOptions options = reply.options;
  if (!reply.draft.empty()) {
    options.drafter.emplace(read_weights(draft_flags(flags, reply), model.runtime()), shared_tokens);
  } else if (model.config().has_mtp) {
    report("guessing with the model's MTP layer and by prompt lookup");
  } else if (options.speculate > 0 && !reply.guesses_by_default) {
    report("guessing by prompt lookup");
  }
  return options;
}

chaku::Cancel follow(const chaku::Session& session, ProgressBar& bar) {
  return [&session, &bar, layers_begun = 0.0]() mutable {
    const int chunks = (session.size() - 1) / session.options().chunk + 1;
    bar.show(layers_begun++ / chunks / session.model().config().shape.layers);
    return false;
  };
}

std::string describe_runtime(const chaku::Model& model) {
  const int threads = model.runtime().threads();
  return concat(model.runtime().backend(), ", ", threads, threads == 1 ? " thread" : " threads");
}

}  // namespace programs
