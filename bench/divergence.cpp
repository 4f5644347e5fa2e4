// Prints a table of each model file's size, and its mean KL divergence from the original on each of some texts.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "chaku/generate/softmax.hpp"
#include "chaku/io/load.hpp"
#include "chaku/session/session.hpp"
#include "chaku/tokenizer/tokenizer.hpp"

namespace {

using chaku::Token;
using Window = std::vector<Token>;

/// Windows of 512 tokens from all over the text. If that begins with the model's BOS, so does each.
std::vector<Window> windows_of(const std::vector<Token>& text, const chaku::Config& config, std::size_t count) {
  const auto length = static_cast<std::size_t>(std::min(512, config.context));
  chaku::detail::require(text.size() >= count * length, "a text of ", text.size(), " tokens has no ", count,
                         " windows of ", length);
  std::vector<Window> windows;
  for (std::size_t i = 0; i < count; ++i) {
    const auto some = std::span(text).subspan(i * (text.size() / count), length);
    windows.emplace_back(some.begin(), some.end());
    if (config.bos_token == text.front()) windows.back().front() = text.front();
  }
  return windows;
}

/// Calls `visit` with the logits at each position of each window.
template <class Visit>
void for_each_position(const chaku::Model& model, const std::vector<Window>& windows, const Visit& visit) {
  for (const Window& window : windows) {
    chaku::Session(model).evaluate(window, [&](const chaku::Outputs& outputs) {
      for (int row = 0; row < outputs.logits.rows(); ++row)
        visit(chaku::Logits(outputs.logits.row(row).data(), outputs.logits.cols()));
    });
  }
}

/// A text, and what the original predicts at each position.
struct Reference {
  Reference(const chaku::Model& original, std::vector<Window> text) : windows(std::move(text)) {
    for_each_position(original, windows,
                      [&](const chaku::Logits& row) { logits.emplace_back(row.begin(), row.end()); });
  }

  double mean_divergence(const chaku::Model& model) const {
    double total = 0;
    auto expected = logits.begin();
    for_each_position(model, windows, [&](const chaku::Logits& row) {
      total += chaku::kl_divergence(chaku::Logits(expected->data(), std::ssize(*expected)), row);
      ++expected;
    });
    return total / static_cast<double>(logits.size());
  }

  std::vector<Window> windows;
  std::vector<std::vector<float>> logits;
};

}  // namespace

int main(int argc, char** argv) try {
  std::string original;
  std::vector<std::filesystem::path> files;
  std::vector<std::filesystem::path> texts;
  std::size_t count = 8;
  int threads = 0;
  CLI::App app("Measures how far quantised GGUF files are from their original. All of its logits are held in memory.");
  app.add_option("-m,--model", original, "the original, whose tokenizer reads the texts")->required();
  app.add_option("-f,--file", texts, "a text; give it again for more")
      ->required()
      ->allow_extra_args(false)
      ->check(CLI::ExistingFile);
  app.add_option("files", files, "the GGUF files")->required()->check(CLI::ExistingFile);
  app.add_option("--windows", count, "of 512 tokens, from each text")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  app.add_option("--threads", threads, "default: one to each core that this process may use");
  CLI11_PARSE(app, argc, argv);

  const chaku::LoadOptions options{.runtime = chaku::Runtime({.threads = threads})};
  std::vector<Reference> references;
  std::cout << "| file | MB |";
  {
    const chaku::Tokenizer tokenizer = chaku::Tokenizer::load(original);
    const chaku::Model model = chaku::load(original, options);
    for (const std::filesystem::path& text : texts) {
      const std::vector<Token> ids = tokenizer.encode(chaku::detail::File(text).contents(1 << 30), {.eos = false});
      references.emplace_back(model, windows_of(ids, model.config(), count));
      std::cout << ' ' << text.filename().string() << " |";
    }
  }
  std::cout << "\n| --- | --- |";
  for (std::size_t i = 0; i < texts.size(); ++i) std::cout << " --- |";
  std::cout << '\n' << std::fixed;
  for (const std::filesystem::path& file : files) {
    const chaku::Model model = chaku::load(file, options);
    std::cout << "| " << file.filename().string() << " | " << std::setprecision(1)
              << static_cast<double>(std::filesystem::file_size(file)) / 1e6 << " |" << std::setprecision(5);
    for (const Reference& reference : references) std::cout << ' ' << reference.mean_divergence(model) << " |";
    std::cout << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
