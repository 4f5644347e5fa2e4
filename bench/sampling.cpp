// What a decode step spends on its logits once they are computed: checks, copies, penalties and sampling.
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "chaku/generate/generate.hpp"
#include "fixtures.hpp"

namespace bench {
namespace {

/// Random weights give flat logits, on which top-p keeps most tokens. These biases make them peaked, as a trained
/// model's are.
void add_peaks(chaku::GenerateOptions& options, int vocab) {
  for (int rank = 1; rank <= 300; ++rank) {
    options.logit_bias[rank * 97 % vocab] = 22 - 2.5F * std::log(static_cast<float>(rank));
  }
}

/// The pass runs first, so that `step` only chooses. The pass's own check of the logits is timed again.
void choose_tokens(benchmark::State& state, const chaku::Model& model, const chaku::GenerateOptions& options) {
  chaku::Session session(model);
  session.prefill(some_ids(model, 128));
  chaku::Generator generator(session, options);
  std::vector<double> passes;
  std::vector<double> choices;
  while (state.KeepRunning()) {
    passes.push_back(seconds_of([&] { session.logits(); }));
    choices.push_back(seconds_of([&] {
      benchmark::DoNotOptimize(chaku::detail::all_finite(chaku::detail::span_of(session.logits())));
      chaku::step({&generator, 1});
    }));
  }
  state.counters["us/token"] = 1e6 * median(choices);
  state.counters["percent"] = 100 * median(choices) / (median(passes) + median(choices));
}

}  // namespace

void register_sampling(const Settings& settings, const chaku::Runtime& runtime) {
  const std::pair<std::string, chaku::GenerateOptions> ways[] = {
      {"greedy", {}},
      {"logprobs", {.log_probabilities = true}},
      {"repetition", {.repetition_penalty = 1.1F}},
      {"temperature", {.sampling = {.temperature = 1}}},
      {"top_k", {.sampling = {.temperature = 1, .top_k = 40}}},
      {"top_p", {.sampling = {.temperature = 1, .top_p = 0.95F}}},
      {"min_p", {.sampling = {.temperature = 1, .min_p = 0.05F}}},
      {"top_k_top_p_presence",
       {.sampling = {.temperature = 1, .top_k = 20, .top_p = 0.95F}, .presence_penalty = 1.5F}}};
  for (const auto& way : ways) {
    for (const bool is_peaked : {false, true}) {
      add("sampling/" + way.first + (is_peaked ? "/peaked" : "/own"), [=](benchmark::State& state) {
        const chaku::Model model = model_for(settings, variants_of(settings).front(), runtime);
        chaku::GenerateOptions options = way.second;
        options.ignore_end_tokens = true;
        if (is_peaked) add_peaks(options, model.config().shape.vocab);
        choose_tokens(state, model, options);
      })->Iterations(48);
    }
  }
}

}  // namespace bench
