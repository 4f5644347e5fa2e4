// Answers one question with the small model, and says how fast. The script `ask` builds and runs it. It loads only that
// model's family and has no flags, so that it compiles much sooner than the program `decode`.
#include <chaku/chat.hpp>
#include <chaku/families/llama.hpp>
#include <chrono>
#include <cmath>
#include <iostream>
#include <optional>
#include <stdexcept>

int main(int argc, char** argv) try {
  if (argc != 2 || *argv[1] == '\0') throw std::invalid_argument("give one question");
  const char* const name = "HuggingFaceTB/SmolLM2-135M-Instruct";
  const chaku::LanguageModel llm(chaku::load_only<chaku::families::Llama>(name), chaku::Tokenizer::load(name));

  chaku::Chat chat(llm);
  using Clock = std::chrono::steady_clock;
  std::optional<Clock::time_point> start;  // of decoding, which follows the first token
  const auto show = [&](std::string_view text) {
    if (!start) start = Clock::now();
    std::cout << text << std::flush;
  };
  const chaku::Reply reply = chat.reply(argv[1], show, {.generation = {.max_tokens = 256}});
  std::cout << '\n';
  if (reply.stop_reason == chaku::StopReason::max_tokens) std::cerr << "stopped at the limit of tokens\n";

  if (!start || reply.usage.new_tokens < 2) return 0;
  const double seconds = std::chrono::duration<double>(Clock::now() - *start).count();
  const chaku::Runtime& runtime = llm.model().runtime();
  std::cerr << reply.usage.new_tokens << " tokens at " << std::lround((reply.usage.new_tokens - 1) / seconds)
            << " tokens/s (" << runtime.backend() << ", threads: " << runtime.threads() << ")\n";
} catch (const std::exception& error) {
  std::cerr << "ask: " << error.what() << '\n';
  return 1;
}
