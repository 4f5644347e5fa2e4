#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace programs::command {

void print_version();

/// The arguments of a program whose only flags are --help and --version; after those it throws `Finished`. Its help is
/// its name, and then `usage`.
std::vector<std::string> read_arguments(int argc, char** argv, std::string_view usage);

}  // namespace programs::command
