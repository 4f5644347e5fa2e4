// reply MODEL TEXT: prints the start of the model's reply, which is the library's main job.
#include <chaku/chat.hpp>
#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) return 1;
  chaku::Chat chat(chaku::LanguageModel::load(argv[1]));
  std::cout << chat.reply(argv[2], {}, {.generation = {.max_tokens = 12}}).text << '\n';
}
