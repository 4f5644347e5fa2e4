// tokens MODEL TEXT: prints the ids, for which it needs PCRE2 and utf8proc.
#include <chaku/text.hpp>
#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) return 1;
  const char* separator = "";
  for (const chaku::Token id : chaku::Tokenizer::load(argv[1]).encode(argv[2])) {
    std::cout << separator << id;
    separator = ",";
  }
  std::cout << '\n';
}
