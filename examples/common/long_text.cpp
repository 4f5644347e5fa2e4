#include "common/long_text.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>

#include "chaku/generate/score_text.hpp"
#include "common/loading.hpp"
#include "common/stopwatch.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"

namespace programs {
namespace {

/// The quick steps, before either model's weights are read.
void open_reference(const PrefillFlags& flags, const ModelFlags& reference, const std::vector<chaku::Token>& ids) {
  const auto tokenizer = open_model(reference, flags.input.text.has_value());
  require(!flags.input.text || tokenizer->encode(*flags.input.text) == ids,
          "--reference: its tokenizer gives the text other tokens than the model's, so the two cannot be compared");
}

void print_comparison(const PrefillFlags& flags, const chaku::Model& model, std::span<const chaku::Token> ids,
                      const chaku::Comparison& result) {
  if (flags.json) {
    nlohmann::json object{{"ids", std::vector(ids.begin(), ids.end())},
                          {"losses", result.score.losses},
                          {"mean_loss", result.score.mean_loss()},
                          {"perplexity", result.score.perplexity()},
                          {"backend", model.runtime().backend()}};
    if (flags.has_reference()) {
      object.update({{"kl", result.divergences},
                     {"mean_kl", result.mean_divergence()},
                     {"reference_perplexity", result.reference.perplexity()}});
    }
    return print_json_line(object);
  }
  print(concat(result.score.losses.size(), " tokens: mean loss ", fixed(result.score.mean_loss(), 4),
               " nats, perplexity ", fixed(result.score.perplexity(), 3), '\n'));
  if (!flags.has_reference()) return;
  print(concat("the reference: perplexity ", fixed(result.reference.perplexity(), 3), "; mean KL divergence from it ",
               fixed(result.mean_divergence(), 6), " nats\n"));
}

}  // namespace

void score_long_text(const PrefillFlags& flags, const std::vector<chaku::Token>& ids) {
  const auto text = std::span(ids).first(std::min<std::size_t>(ids.size(), flags.tokens));
  require(text.size() >= 2, "there is nothing to score: the text has one token, and nothing predicts the first");
  const ModelFlags other = second_model(flags.model, flags.reference);
  if (!other.name.empty()) open_reference(flags, other, ids);
  const chaku::Model model = load_model(flags.model);
  const chaku::Session session(model, flags.model.session);
  chaku::SessionOptions options = flags.model.session;
  options.cache = flags.reference_cache.value_or(chaku::CacheType::f16);
  const chaku::Session reference(other.name.empty() ? model : read_weights(other, model.runtime()), options);
  const int context = std::min(session.options().context, reference.options().context);
  require(flags.window <= context, "--window: ", flags.window, " tokens do not fit in the context of ", context);

  Stopwatch watch;
  chaku::Comparison result;
  {
    ProgressBar bar("scoring");
    const chaku::WindowOptions windows{
        .window = flags.window > 0 ? flags.window : context, .overlap = flags.overlap, .progress = bar.callback()};
    result = flags.has_reference() ? chaku::compare_text(session, reference, text, windows)
                                   : chaku::Comparison{.score = chaku::score_text(session, text, windows)};
  }
  const double speed = static_cast<double>(text.size()) / watch.lap();
  print_comparison(flags, model, text, result);
  report(concat(fixed(speed, 1), " tokens/s (", describe_runtime(model), ")"));
}

}  // namespace programs
