#include "common/siblings.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __APPLE__
#include <mach-o/dyld.h>
#endif

#include <cerrno>
#include <climits>
#include <cstdint>
#include <system_error>

extern "C" char** environ;  // NOLINT(readability-redundant-declaration): only glibc's headers declare it

namespace programs {
namespace {

std::filesystem::path running_program() {
#ifdef __APPLE__
  char path[PATH_MAX] = "";
  std::uint32_t size = sizeof path;
  _NSGetExecutablePath(path, &size);
  return std::filesystem::canonical(path);
#else
  return std::filesystem::read_symlink("/proc/self/exe");
#endif
}

/// Puts "chaku NAME" first, which the program then calls itself in its help and its errors.
std::vector<char*> argument_vector(const std::string& name, std::vector<std::string>& arguments) {
  arguments.insert(arguments.begin(), "chaku " + name);
  std::vector<char*> pointers(arguments.size() + 1);
  for (std::size_t i = 0; i < arguments.size(); ++i) pointers[i] = arguments[i].data();
  return pointers;
}

[[noreturn]] void fail_to_start(int error, const std::filesystem::path& path) {
  throw std::system_error(error, std::generic_category(), path.string() + " cannot be started");
}

}  // namespace

std::filesystem::path sibling_path(const std::string& name) {
  return running_program().replace_filename("chaku-" + name);
}

bool has_sibling(const std::string& name) { return std::filesystem::exists(sibling_path(name)); }

void exec_sibling(const std::string& name, std::vector<std::string> arguments) {
  const std::filesystem::path path = sibling_path(name);
  execv(path.c_str(), argument_vector(name, arguments).data());
  fail_to_start(errno, path);
}

bool run_sibling(const std::string& name, std::vector<std::string> arguments) {
  const std::filesystem::path path = sibling_path(name);
  const std::vector<char*> argv = argument_vector(name, arguments);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error = posix_spawn(&child, path.c_str(), &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail_to_start(error, path);
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace programs
