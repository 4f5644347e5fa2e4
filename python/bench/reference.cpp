// The C++ side of beside_cpp.py: for each line of input, it decodes some tokens, and prints the seconds and the ids.
//
//   reference MODEL PROMPT TOKENS
#include <chaku/engine.hpp>
#include <chrono>
#include <iostream>
#include <string>
#include <vector>

int main(int /*argc*/, char** argv) try {
  const auto llm = chaku::LanguageModel::load(argv[1]);
  const std::string text = argv[2];
  chaku::Session prompt(llm.model());
  prompt.prefill(llm.tokenizer().encode(text, {.eos = false}));
  const chaku::TextOptions options{.generation = {.max_tokens = std::stoi(argv[3]), .ignore_end_tokens = true}};
  chaku::Engine engine(llm);
  engine.submit({text, {.generation = {.max_tokens = 1}}}).get();

  const auto from_session = [&] {
    chaku::Session session = prompt.fork();
    return llm.generate(session, {}, options).tokens;
  };
  const auto from_engine = [&] {
    chaku::ResponseStream stream = engine.submit({text, options});
    while (stream.next()) {
    }
    return stream.get().tokens;
  };
  for (std::string line; std::getline(std::cin, line);) {
    const auto start = std::chrono::steady_clock::now();
    const std::vector<chaku::Token> tokens = line.find("Engine") == std::string::npos ? from_session() : from_engine();
    std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    for (const chaku::Token token : tokens) std::cout << ' ' << token;
    std::cout << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
