// `chaku NAME ...` runs the program of that name.
#include <algorithm>
#include <iomanip>
#include <stdexcept>
#include <string>
#include <vector>

#include "command/arguments.hpp"
#include "common/siblings.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"

namespace programs::command {
namespace {

struct Command {
  const char* name;
  const char* summary;
  const char* synonym = "";  ///< what other tools call it
  const char* needs = "";    ///< without which the build leaves it out
};

constexpr Command commands[]{
    {"pull", "download a model from Hugging Face", "download", "libcurl and OpenSSL"},
    {"list", "list the models that are on this machine", "ls"},
    {"chat", "talk to a model", "run"},
    {"serve", "serve models over HTTP, with the APIs of OpenAI and Anthropic", "", "Boost's headers, OpenSSL and zlib"},
    {"decode", "continue a text, or answer one question", "generate"},
    {"prefill", "score a text: each token's loss, and the perplexity", "perplexity"},
    {"tokenize", "turn text into token ids, or ids into text"},
    {"quantize", "write a model as a GGUF file, with its weights rounded", "convert"},
    {"regroup", "give a model fewer KV heads"},
    {"sharded", "decode on several machines, over MPI", "", "MPI"},
};

void print_help() {
  std::string help = "Runs language models on CPUs.\nUsage: chaku COMMAND [ARGUMENTS]\n\nCommands:\n";
  for (const Command& command : commands) {
    const char* const remark = has_sibling(command.name) ? "" : " (not built)";
    help += concat("  ", std::left, std::setw(10), command.name, command.summary, remark, '\n');
  }
  print(help + R"(
`chaku help COMMAND` lists a command's flags, and `chaku --version` prints the version.

Example:
  chaku pull HuggingFaceTB/SmolLM2-135M-Instruct
  chaku chat -m HuggingFaceTB/SmolLM2-135M-Instruct
)");
}

/// The command that was most likely meant, or an empty string.
std::string closest_command(const std::string& typed) {
  std::vector<std::string> names;
  for (const Command& command : commands) {
    if (!typed.empty() && typed == command.synonym) return command.name;
    names.emplace_back(command.name);
  }
  return closest_word(typed, names);
}

const Command& command_named(const std::string& name) {
  for (const Command& command : commands) {
    if (name == command.name) return command;
  }
  require(!name.starts_with('-'), "a command comes before its flags, as in `chaku chat -m MODEL`. See chaku --help");
  const std::string meant = closest_command(lower_case(name));
  throw std::invalid_argument(concat("there is no command '", name, "'. ",
                                     meant.empty() ? "See chaku --help" : concat("Did you mean `chaku ", meant, "`?")));
}

void dispatch(std::vector<std::string> arguments) {
  const auto is_help = [](const std::string& word) { return word == "help" || word == "--help" || word == "-h"; };
  if (std::ranges::all_of(arguments, is_help)) return print_help();
  if (arguments.front() == "--version" || arguments.front() == "version") return print_version();
  if (is_help(arguments.front())) arguments = {arguments[1], "--help"};
  const Command& command = command_named(arguments.front());
  require(has_sibling(command.name), "`chaku ", command.name, "` was not built: there is no ",
          sibling_path(command.name).string(), ". ",
          *command.needs == '\0' ? "Build" : concat("It needs ", command.needs, ". Install what is missing, and build"),
          " all of chaku's programs");
  exec_sibling(command.name, {arguments.begin() + 1, arguments.end()});
}

}  // namespace
}  // namespace programs::command

int main(int argc, char** argv) {
  return programs::run([&] { programs::command::dispatch({argv + 1, argv + argc}); });
}
