// What a model's own guesses cost, right or wrong, beside the same model without its MTP layer. The two take turns.
#include <optional>

#include "chaku/generate/generate.hpp"
#include "chaku/io/load.hpp"
#include "fixtures.hpp"

namespace bench {
namespace {

const chaku::Model& model_with_mtp(const Settings& settings, const chaku::Runtime& runtime) {
  static const chaku::Model model =
      chaku::load(settings.model, {.quantize = settings.quantize, .runtime = runtime, .mtp = true});
  chaku::detail::require(model.config().has_mtp, settings.model, " has no MTP layer");
  return model;
}

/// Appends a token, makes `guesses` guesses, checks them in one pass and drops them. Returns the time of the guessing.
double checked_step(chaku::Session& session, chaku::Token token, chaku::detail::SequenceDrafter* drafter, int guesses,
                    std::vector<float>& logits) {
  session.append(token);
  std::vector<chaku::Token> text(session.tokens().begin(), session.tokens().end());
  const double seconds = seconds_of([&] {
    for (int i = 0; i < guesses; ++i) {
      drafter->prepare(text, guesses + 1, {});
      const chaku::Guess guess = drafter->guess(text).value();
      text.push_back(guess.token);
    }
  });
  chaku::detail::StepRequest request{
      .session = &session, .draft = std::span(text).last(guesses + 1), .outputs = &logits};
  chaku::Pass pass(session.model().runtime());
  chaku::detail::run_step(pass, {&request, 1});
  if (request.error) std::rethrow_exception(request.error);
  session.drop_guesses();
  return seconds;
}

/// Counters are medians, in plain steps. The text's ids lie in the first `1 / share` of the vocabulary, which is then
/// all of the output matrix that a guess reads.
void mtp_steps(benchmark::State& state, const Settings& settings, const chaku::Model& model, int share) {
  constexpr int most_guesses = 4;
  const int ids = model.config().shape.vocab / share;
  const auto id_at = [&](int position) { return static_cast<chaku::Token>((position + 1) * 7919LL % ids); };
  chaku::Session plain(model.with_mtp(std::nullopt), {.cache = settings.cache});
  chaku::Session guessing(model, {.cache = settings.cache});
  for (chaku::Session* session : {&plain, &guessing}) {
    while (session->size() < settings.tokens) session->append(id_at(session->size()));
    session->logits();
  }
  const auto drafter = chaku::Drafter::mtp().start({guessing, {}, {1, 0}});
  std::vector<float> logits;
  std::vector<double> plain_seconds;
  std::array<std::vector<double>, most_guesses + 1> steps;
  std::vector<double> guesses;
  while (state.KeepRunning()) {
    for (int count = 0; count <= most_guesses; ++count) {
      double drafting = 0;
      plain_seconds.push_back(seconds_of([&] { checked_step(plain, id_at(plain.size()), nullptr, 0, logits); }));
      steps[count].push_back(
          seconds_of([&] { drafting = checked_step(guessing, id_at(guessing.size()), drafter.get(), count, logits); }));
      if (count > 0) guesses.push_back(drafting / count);
    }
  }
  const double unit = median(plain_seconds);
  state.counters["plain_ms"] = 1000 * unit;
  state.counters["one_guess"] = median(guesses) / unit;
  for (int count = 0; count <= most_guesses; ++count) {
    state.counters[chaku::detail::concat("step_with_", count)] = median(steps[count]) / unit;
  }
}

void mtp_prefill(benchmark::State& state, const Settings& settings, const chaku::Model& model) {
  const std::array models{model.with_mtp(std::nullopt), model};
  const std::vector<chaku::Token> ids = some_ids(model, settings.tokens);
  std::array<std::vector<double>, 2> seconds;
  while (state.KeepRunning()) {
    for (int i = 0; i < 2; ++i) {
      chaku::Session session(models[i], {.cache = settings.cache});
      seconds[i].push_back(seconds_of([&] { session.prefill(ids); }));
    }
  }
  state.counters["plain_tokens/s"] = settings.tokens / median(seconds[0]);
  state.counters["time_with_mtp"] = median(seconds[1]) / median(seconds[0]);
}

}  // namespace

void register_mtp(const Settings& settings, const chaku::Runtime& runtime) {
  for (const int share : {1, 4}) {
    add(share == 1 ? "mtp/steps/all_ids" : "mtp/steps/first_quarter", [=](benchmark::State& state) {
      mtp_steps(state, settings, model_with_mtp(settings, runtime), share);
    })->Iterations(16);
  }
  add("mtp/prefill", [=](benchmark::State& state) {
    mtp_prefill(state, settings, model_with_mtp(settings, runtime));
  })->Iterations(5);
}

}  // namespace bench
