#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "support/child.hpp"
#include "support/files.hpp"

namespace chaku::test {

/// A program's name in build/examples, then its arguments.
using Command = std::vector<std::string>;

/// Starts `command` in a session of its own, with these files as its standard input, output and error, and perhaps a
/// limit on its address space.
inline pid_t start(Command command, const std::array<std::string, 3>& files, rlim_t bytes = 0) {
  command.front() = CHAKU_BINARY_DIR "/examples/" + command.front();
  std::vector<char*> arguments;
  for (std::string& argument : command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  const pid_t child = fork();
  if (child != 0) return child;
  setsid();  // a terminal that it opens becomes its own, and sends it Ctrl-C
  unsetenv("NO_COLOR");
  for (int stream = 0; stream < 3; ++stream) dup2(open(files[stream].c_str(), O_RDWR | O_CREAT, 0600), stream);
  if (const rlimit limit{bytes, bytes}; bytes > 0) setrlimit(RLIMIT_AS, &limit);
  execv(arguments.front(), arguments.data());
  _exit(127);
}

struct Outcome {
  int status;
  std::string out;
  std::string err;
};

inline Outcome run(const Command& command, std::string_view input = "", const char* output = nullptr) {
  const TempFolder folder;
  write_file(folder / "in", input);
  const int status = wait_for_exit(start(command, {folder / "in", output ? output : folder / "out", folder / "err"}));
  return {status, read_file(folder / "out"), read_file(folder / "err")};
}

/// A program on a pseudo-terminal, which is its input too unless a file is given for that.
class OnTerminal {
 public:
  explicit OnTerminal(const Command& command, const std::string& input = "")
      : terminal_(posix_openpt(O_RDWR | O_NOCTTY)) {
    EXPECT_TRUE(grantpt(terminal_) == 0 && unlockpt(terminal_) == 0);
    const std::string name = ptsname(terminal_);
    child_ = start(command, {input.empty() ? name : input, name, name});
  }
  OnTerminal(const OnTerminal&) = delete;
  OnTerminal& operator=(const OnTerminal&) = delete;
  ~OnTerminal() {
    if (child_ > 0 && kill(child_, SIGKILL) == 0) wait_for_exit(child_);
    close(terminal_);
  }

  void type(std::string_view keys) const { EXPECT_EQ(write(terminal_, keys.data(), keys.size()), keys.size()); }

  /// What it shows next, up to and with `words`. If they never come, the test fails after a minute instead of hanging.
  std::string read_until(std::string_view words) const {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    std::string shown;
    pollfd waiting{terminal_, POLLIN, 0};
    while (!shown.ends_with(words) && std::chrono::steady_clock::now() < deadline) {
      char byte = 0;
      if (poll(&waiting, 1, 60'000) <= 0 || read(terminal_, &byte, 1) != 1) break;
      shown += byte;
    }
    EXPECT_TRUE(shown.ends_with(words)) << "'" << words << "' never came after: " << shown;
    return shown;
  }

  int status() { return wait_for_exit(std::exchange(child_, 0)); }

 private:
  int terminal_;
  pid_t child_ = 0;
};

}  // namespace chaku::test
