#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <functional>

namespace chaku::test {

/// The exit status, or minus the signal that ended it.
inline int wait_for_exit(pid_t child) {
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

/// Runs `body` in a forked process, and gives its exit status: 0 if it returned true. One that hangs gets SIGALRM.
inline int in_child(const std::function<bool()>& body) {
  if (const pid_t child = fork(); child != 0) return wait_for_exit(child);
  alarm(60);
  try {
    _exit(body() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

}  // namespace chaku::test
