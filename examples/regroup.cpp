// Gives a model fewer KV heads, shows what that costs, and writes it as a Hugging Face folder.
#include "chaku/regroup.hpp"

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "chaku/generate/score_text.hpp"
#include "chaku/io/load.hpp"
#include "chaku/io/save_model.hpp"
#include "common/flags.hpp"
#include "common/loading.hpp"
#include "common/stopwatch.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"

namespace programs {
namespace {

using chaku::Token;

struct Texts {
  std::vector<Token> calibration;
  std::vector<Token> held_out;  ///< for the perplexity; empty if there is no text
};

/// Holds out the end of the text, so that the perplexity is not on what the model was fitted to.
Texts split_text(const RegroupFlags& flags) {
  if (!flags.text) return {};
  const chaku::Tokenizer tokenizer = chaku::Tokenizer::load(flags.model.name, flags.model.lora);
  Texts texts{.calibration = tokenizer.encode(*flags.text, {.eos = false}),
              .held_out = tokenizer.encode("", {.eos = false})};  // a BOS, or nothing
  const std::size_t wanted = flags.options.method == chaku::RegroupMethod::fit ? flags.options.tokens : 0;
  const std::size_t length = texts.calibration.size();
  const std::size_t least = std::clamp(flags.options.tokens / 16, 16, 512);
  require(length >= wanted + least, "too little text: it has ", length, " tokens, and needs ", wanted,
          " to calibrate on and ", least, " more for the perplexity. Give a longer one",
          wanted > 0 ? ", or fewer --tokens" : "");
  const auto start = texts.calibration.end() - static_cast<int>(std::min<std::size_t>(length - wanted, 2048));
  texts.held_out.insert(texts.held_out.end(), std::max(start, texts.calibration.begin() + std::ssize(texts.held_out)),
                        texts.calibration.end());
  texts.calibration.erase(start, texts.calibration.end());
  return texts;
}

/// A save that is cancelled at once leaves nothing, but has checked the folder, and that it can hold such a model.
void check_can_save(const chaku::Model& model, const std::string& folder) {
  try {
    chaku::save_model(model, folder, {.progress = [](double) { return false; }});
  } catch (const chaku::Error& error) {
    if (error.code() != chaku::ErrorCode::cancelled) throw;
  }
}

void print_perplexity(const char* when, const chaku::Model& model, std::span<const Token> text) {
  if (text.empty()) return;
  const chaku::Score score = [&] {
    ProgressBar bar("scoring");
    return chaku::score_text(chaku::Session(model, {.cache = chaku::CacheType::f32}), text,
                             {.window = std::min(512, model.config().context), .progress = bar.callback()});
  }();
  print(concat(when, ": ", model.config().shape.kv_heads, " KV heads, perplexity ", fixed(score.perplexity(), 2),
               " on ", score.losses.size(), " held-out tokens\n"));
}

void regroup(const RegroupFlags& flags) {
  const chaku::Config config = chaku::inspect(flags.model.name, load_options(flags.model)).config;
  chaku::check_regroup(config, flags.options.tokens, flags.options);
  const Texts texts = split_text(flags);
  const chaku::Model model = load_model(flags.model);
  check_can_save(model, flags.output);
  print_perplexity("before", model, texts.held_out);

  Stopwatch watch;
  chaku::RegroupOptions options = flags.options;
  options.progress = [&, shown = 0, seconds = 0.0](double fraction) mutable {
    seconds += watch.lap();
    const int percent = static_cast<int>(20 * fraction) * 5;
    if (std::exchange(shown, percent) < percent) report(concat(percent, "% done, after ", fixed(seconds, 0), " s"));
    return true;
  };
  const chaku::Model result = chaku::regroup(model, texts.calibration, options);
  {
    ProgressBar bar("saving");
    chaku::save_model(result, flags.output, {.progress = bar.callback()});
  }
  report(concat("wrote ", flags.output));
  print_perplexity("after", result, texts.held_out);
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  return programs::run([&] { programs::regroup(programs::parse_regroup(argc, argv)); });
}
