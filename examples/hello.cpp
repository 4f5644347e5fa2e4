#include <chaku/chat.hpp>
#include <iostream>

int main() {
  const auto llm = chaku::LanguageModel::load("HuggingFaceTB/SmolLM2-135M-Instruct");  // or a folder, or a .gguf
  chaku::Chat chat(llm);
  for (std::string line; std::getline(std::cin, line); std::cout << '\n') {
    chat.reply(line, [](std::string_view text) { std::cout << text << std::flush; });
  }
}
