#pragma once

#include <filesystem>
#include <string>
#include <vector>

// How one program starts another. They lie in one folder, and PATH is never searched, so versions are never mixed.
namespace programs {

/// The file chaku-NAME beside the running program, which need not exist. In the build folder it is a link to NAME.
std::filesystem::path sibling_path(const std::string& name);

bool has_sibling(const std::string& name);

/// Replaces this process with `chaku NAME ARGUMENTS...`. Throws if it cannot.
[[noreturn]] void exec_sibling(const std::string& name, std::vector<std::string> arguments);

/// Runs `chaku NAME ARGUMENTS...` without its standard output, and returns whether it succeeded.
bool run_sibling(const std::string& name, std::vector<std::string> arguments);

}  // namespace programs
