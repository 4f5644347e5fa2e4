// Text to token ids, and back.
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "common/flags.hpp"
#include "common/loading.hpp"
#include "common/terminal.hpp"

namespace programs {
namespace {

void tokenize(const TokenizeFlags& flags) {
  const chaku::Tokenizer tokenizer = load_tokenizer(flags.model);
  const Input& input = flags.input;
  const std::vector<chaku::Token> ids =
      input.text ? tokenizer.encode(*input.text, {.bos = !flags.no_bos, .special = flags.special}) : input.ids;
  const std::string text = tokenizer.decode(ids, {.special = flags.special});
  if (flags.json) {
    print_json_line({{"ids", ids}, {"text", text}});
  } else {
    print((input.text ? comma_list(ids) : text) + '\n');
  }
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  return programs::run([&] { programs::tokenize(programs::parse_tokenize(argc, argv)); });
}
