#include "command/arguments.hpp"

#include <getopt.h>

#include <filesystem>

#include "common/strings.hpp"
#include "common/terminal.hpp"

namespace programs::command {

void print_version() { print("chaku " CHAKU_PROGRAM_VERSION "\n"); }

std::vector<std::string> read_arguments(int argc, char** argv, std::string_view usage) {
  const std::string program = std::filesystem::path(argv[0]).filename().string();
  constexpr option options[]{{"help", no_argument, nullptr, 'h'}, {"version", no_argument, nullptr, 'v'}, {}};
  opterr = 0;
  const int flag = getopt_long(argc, argv, "h", options, nullptr);
  if (flag == -1) return {argv + optind, argv + argc};
  require(flag != '?', program, " takes no flag but --help and --version");
  flag == 'h' ? print(concat("Usage: ", program, usage)) : print_version();
  throw Finished();
}

}  // namespace programs::command
