#include "common/loading.hpp"

#include "chaku/io/load.hpp"
#include "chaku/model/llama2.hpp"
#include "chaku/model/random.hpp"
#include "common/strings.hpp"

namespace programs {

chaku::Tokenizer load_tokenizer(const std::string& name) { return chaku::Tokenizer::load(name); }

std::optional<chaku::Tokenizer> open_model(const ModelFlags& flags, bool needed) {
  if (!flags.random.empty()) return std::nullopt;
  chaku::inspect(flags.name, {.quantize = flags.quantize});
  try {
    return load_tokenizer(flags.name);
  } catch (const chaku::Error&) {
    if (needed) throw;
    return std::nullopt;
  }
}

chaku::Model load_model(const ModelFlags& flags) {
  const chaku::Runtime runtime(flags.runtime);
  if (!flags.random.empty()) {
    const chaku::RandomOptions options{
        .format = flags.quantize.value_or(chaku::Format::f16), .layers = flags.layers, .runtime = runtime};
    if (flags.random == "llama2-7b-gqa")
      return chaku::random_model<chaku::Llama2_7B_Gqa::WithLayers<chaku::Dynamic>>(options);
    if (flags.random == "llama2-7b-mqa")
      return chaku::random_model<chaku::Llama2_7B_Mqa::WithLayers<chaku::Dynamic>>(options);
    return chaku::random_model<chaku::Llama2_7B::WithLayers<chaku::Dynamic>>(options);
  }
  ProgressBar bar("loading");
  const auto show = [&](double fraction) {
    bar.show(fraction);
    return true;
  };
  return chaku::load(flags.name, {.quantize = flags.quantize, .runtime = runtime, .progress = show});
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
