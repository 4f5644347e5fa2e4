// Generation with a drafter beside plain generation, on a real model. The two take turns, a few tokens at a time.
#include <algorithm>
#include <array>
#include <optional>

#include "chaku/chat/chat_format.hpp"
#include "chaku/chat/language_model.hpp"
#include "fixtures.hpp"

namespace bench {
namespace {

using chaku::Generator;

struct Prompt {
  const char* name;
  const char* text;
};

constexpr std::array<Prompt, 6> prompts{{
    {"story", "Write a short story about a shepherd who loses her way in the mountains."},
    {"essay", "Explain why the sky is blue, and why sunsets are red."},
    {"python", "Write a Python function that merges two sorted lists, with a docstring and tests."},
    {"cpp", "Write a C++ class for a stack of integers, with push, pop and size."},
    {"sum",
     "A shop sells 14 boxes of 36 pencils at 25 cents a pencil, and pays 48 dollars in rent. Work out its profit, step "
     "by step."},
    {"equation", "Solve 3x + 7 = 5x - 11 and then 2y^2 - 8 = 0, step by step."},
}};

constexpr int new_tokens = 128;

/// `sequences` forks of one prompt, generating together.
struct Forks {
  Forks(const chaku::Session& prompt, int sequences, chaku::GenerateOptions options) : sessions(sequences, prompt) {
    for (chaku::Session& session : sessions) {
      ++options.sampling.seed;
      generators.emplace_back(session, options);
    }
  }

  /// Until each has this many tokens, or has ended.
  void run_to(int tokens) {
    const auto is_behind = [&](const Generator& one) {
      return !one.done() && std::ssize(one.result().tokens) < tokens;
    };
    seconds += seconds_of([&] {
      while (std::ranges::any_of(generators, is_behind)) chaku::step(generators);
    });
  }

  std::vector<chaku::Session> sessions;
  std::vector<Generator> generators;
  double seconds = 0;
};

/// The draft model's own reading of the prompt counts as part of its time.
void draft(benchmark::State& state, const Settings& settings, const chaku::Runtime& runtime, const Prompt& prompt,
           float temperature, int sequences) {
  static const chaku::LanguageModel llm(model_for(settings, variants_of(settings).front(), runtime),
                                        chaku::Tokenizer::load(settings.model));
  static const auto small =
      chaku::LanguageModel::load(settings.draft, {.quantize = settings.quantize, .runtime = runtime});
  chaku::Session session(llm.model());
  session.prefill(
      chaku::ChatFormat(llm.tokenizer()).encode(std::vector<chaku::Message>{{chaku::Role::user, prompt.text}}));
  chaku::GenerateOptions options{
      .max_tokens = new_tokens, .sampling = {.temperature = temperature}, .end_tokens = llm.end_tokens()};
  Forks plain(session, sequences, options);
  options.drafter = llm.drafter(small);
  Forks drafted(session, sequences, options);
  while (state.KeepRunning()) {
    for (int tokens = 8; tokens <= new_tokens; tokens += 8) {
      plain.run_to(tokens);
      drafted.run_to(tokens);
    }
  }
  for (int i = 0; i < sequences; ++i) {
    const chaku::Generation& result = drafted.generators[i].result();
    if (result.tokens != plain.generators[i].result().tokens) return state.SkipWithError("the texts differ");
    state.counters["tokens"] += static_cast<double>(result.tokens.size());
    state.counters["guesses"] += result.guesses;
    state.counters["right_guesses"] += result.right_guesses;
  }
  state.counters["plain_tokens/s"] = state.counters["tokens"] / plain.seconds;
  state.counters["speed_up"] = plain.seconds / drafted.seconds;
}

}  // namespace

void register_drafts(const Settings& settings, const chaku::Runtime& runtime) {
  for (const int sequences : {1, 4}) {
    for (const float temperature : {0.0F, 0.7F}) {
      for (const Prompt& prompt : prompts) {
        add(chaku::detail::concat("draft/", sequences, temperature > 0 ? "/sampled/" : "/greedy/", prompt.name),
            [=](benchmark::State& state) { draft(state, settings, runtime, prompt, temperature, sequences); })
            ->Iterations(1);
      }
    }
  }
}

}  // namespace bench
