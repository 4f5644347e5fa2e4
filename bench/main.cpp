#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <map>
#include <string>

#include "bench.hpp"

int main(int argc, char** argv) try {
  bench::Settings settings;
  const std::map<std::string, chaku::Format> formats{{"f32", chaku::Format::f32},
                                                     {"f16", chaku::Format::f16},
                                                     {"bf16", chaku::Format::bf16},
                                                     {"q8_0", chaku::Format::q8_0},
                                                     {"q4_0", chaku::Format::q4_0}};
  std::string format = "q4_0";
  CLI::App app("Times chaku's layers and models on each back end. Google Benchmark's --benchmark_* flags work too.");
  app.allow_extras();
  app.add_option("-m,--model", settings.model, "a model to time, in place of Llama-2-7B with random weights");
  app.add_option("--draft", settings.draft, "a smaller model, to guess for that one")->needs("--model");
  bool mtp = false;
  app.add_flag("--mtp", mtp, "also time the guesses of that model's MTP layer")->needs("--model");
  app.add_option("--format", format, "of the random weights; if given, files are rounded to it too")
      ->check(CLI::IsMember(formats))
      ->capture_default_str();
  std::map<std::string, chaku::CacheType> cache_types;
  for (const auto& layout : chaku::detail::cache_layouts) cache_types.emplace(layout.name, layout.type);
  std::string cache = "f16";
  app.add_option("--cache", cache, "of whole models")->check(CLI::IsMember(cache_types))->capture_default_str();
  app.add_option("--layers", settings.layers, "of the random models")->check(CLI::Range(1, 32))->capture_default_str();
  app.add_option("--tokens", settings.tokens, "in a prefill")->check(CLI::Range(2, 16384))->capture_default_str();
  app.add_option("--threads", settings.threads, "default: one to each core that this process may use");
  CLI11_PARSE(app, argc, argv);
  settings.format = formats.at(format);
  settings.cache = cache_types.at(cache);
  if (app.count("--format") > 0) settings.quantize = settings.format;

  benchmark::Initialize(&argc, argv);  // which removes the flags that it knows
  for (const std::string& extra : app.remaining()) {
    chaku::detail::require(std::find(argv, argv + argc, extra) == argv + argc, "unknown argument ", extra,
                           ": see --help");
  }
  if (settings.model.empty()) {
    benchmark::AddCustomContext("format", format);
    benchmark::AddCustomContext("layers", std::to_string(settings.layers));
  }
  const chaku::Runtime best({.threads = settings.threads});
  bench::register_ceilings(best);
  bench::register_templates();
  bench::register_turns(best);
  bench::register_constraints(settings, best);
  (settings.model.empty() ? bench::register_kinds : bench::register_sampling)(settings, best);
  bench::register_scaling(settings, best.backend());
  if (!settings.draft.empty()) bench::register_drafts(settings, best);
  if (mtp) bench::register_mtp(settings, best);
  for (const std::string_view backend : chaku::Runtime::backends()) {
    const chaku::Runtime runtime({.threads = settings.threads, .backend = std::string(backend)});
    if (settings.model.empty()) {
      bench::register_layers(settings, runtime);
      bench::register_products(settings, runtime);
    }
    bench::register_caches(settings, runtime);
    bench::register_models(settings, runtime);
  }
  benchmark::RunSpecifiedBenchmarks();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
