#pragma once

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

// These need <cstdio> before them.
#include <readline/history.h>
#include <readline/readline.h>

namespace programs {

/// Messages from a person at a terminal, through GNU Readline. It is all in this header so that only `chat` links that.
class LineEditor {
 public:
  LineEditor() {
    rl_readline_name = "chaku";
    rl_outstream = isatty(STDERR_FILENO) != 0 ? stderr : stdout;
    rl_change_environment = 0;  // other threads are running
    rl_inhibit_completion = 1;  // a tab is a tab
    rl_initialize();
    // Messages are UTF-8 whatever the locale, so no byte stands for the Meta key.
    rl_variable_bind("convert-meta", "off");
    rl_variable_bind("input-meta", "on");
    rl_variable_bind("output-meta", "on");
    rl_signal_event_hook = obey_ctrl_c;
    rl_getc_function = read_key;
  }

  /// For the handler of SIGINT to set.
  static inline std::atomic<bool> got_ctrl_c = false;

  /// The next message or command; nothing after Ctrl-D. Readline takes a paste as one line if the terminal brackets it.
  /// A terminal that does not sends the lines all at once, and so they are joined here.
  std::optional<std::string> read() {
    std::optional<std::string> text = typed_ahead_ ? std::exchange(typed_ahead_, {}) : read_line("\n> ");
    while (text && command_in(*text).empty() && has_input()) {
      const std::string line = read_line("  ").value_or("/exit");
      if (!command_in(line).empty() && !has_input()) {
        typed_ahead_ = line;
        break;
      }
      *text += '\n' + line;
    }
    if (text) text->erase(text->find_last_not_of('\n') + 1);
    if (text && !text->empty()) add_history(text->c_str());
    return text;
  }

  /// The line without its trailing spaces, if that is a slash and a word; otherwise nothing.
  static std::string_view command_in(std::string_view line) {
    line = line.substr(0, line.find_last_not_of(' ') + 1);
    const bool is_word =
        line.size() > 1 && line.find_first_not_of("abcdefghijklmnopqrstuvwxyz", 1) == std::string_view::npos;
    return is_word && line.starts_with('/') ? line : std::string_view();
  }

 private:
  /// Drops what has been typed, if Ctrl-C has come.
  static int obey_ctrl_c() {
    if (!got_ctrl_c.exchange(false)) return 0;
    rl_replace_line("", 1);
    rl_forced_update_display();
    return 0;
  }

  /// Readline's hook hears only of a signal that interrupts its wait for a key, and Ctrl-C can come just before that.
  static int read_key(std::FILE* stream) {
    pollfd input{STDIN_FILENO, POLLIN, 0};
    do {
      rl_check_signals();
      obey_ctrl_c();
    } while (poll(&input, 1, 100) <= 0);
    return rl_getc(stream);
  }

  static std::optional<std::string> read_line(const char* prompt) {
    const std::unique_ptr<char, void (*)(void*)> line(readline(prompt), std::free);
    return line ? std::optional<std::string>(line.get()) : std::nullopt;
  }

  static bool has_input() {
    pollfd input{STDIN_FILENO, POLLIN, 0};
    return poll(&input, 1, 10) > 0 && input.revents == POLLIN;
  }

  std::optional<std::string> typed_ahead_;  // a command that came with the last message
};

}  // namespace programs
