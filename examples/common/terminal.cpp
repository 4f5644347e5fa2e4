#include "common/terminal.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <iomanip>
#include <new>
#include <nlohmann/json.hpp>
#include <system_error>
#include <utility>

#include "common/strings.hpp"

namespace programs {
namespace {

void write_out(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) != bytes.size() || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "standard output cannot be written");
  }
}

std::string escaped(char byte) {
  if (const auto at = std::string_view("\n\r\t").find(byte); at != std::string_view::npos) return {'\\', "nrt"[at]};
  constexpr std::string_view digits = "0123456789abcdef";
  return {'\\', 'x', digits[byte >> 4 & 15], digits[byte & 15]};
}

/// Of the terminal that is standard error.
int terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

/// At once, as destructors in the JSON library allocate, and would abort the program on the way out.
[[noreturn]] void exit_out_of_memory() {
  std::fputs("error: out of memory. Try --quantize, a smaller model, a shorter text or a smaller --chunk\n", stderr);
  std::_Exit(1);
}

}  // namespace

std::string printable(std::string_view text, std::string_view kept) {
  std::string result;
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    const bool is_control = code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0xfffe || code == 0xffff;
    const bool is_shown = !is_control || kept.find(text.front()) != std::string_view::npos;
    result += is_shown ? std::string(text.substr(0, size)) : escaped(text.front());
    text.remove_prefix(is_shown ? size : 1);
  }
  return result;
}

void print(std::string_view text) {
  static const bool is_terminal = isatty(STDOUT_FILENO) != 0;
  write_out(is_terminal ? printable(text, "\n\t") : std::string(text));
}

void print_json_line(const nlohmann::json& value) {
  write_out(value.dump(-1, ' ', /*ensure_ascii=*/isatty(STDOUT_FILENO) != 0) + '\n');
}

bool can_shade() { return isatty(STDOUT_FILENO) != 0 && std::getenv("NO_COLOR") == nullptr; }

void print_shaded(std::string_view text, double heat) {
  constexpr std::array colours{231, 230, 229, 222, 215, 209, 203};  // of the 256 that terminals share
  const int colour = colours[static_cast<std::size_t>(std::clamp(heat, 0.0, 1.0) * (colours.size() - 1))];
  // A background that is still on at a line's end would fill the next line.
  const std::string on = concat("\x1b[38;5;16;48;5;", colour, "m");
  write_out(on + replace_all(printable(text, "\n\t"), "\n", "\\n\x1b[0m\n" + on) + "\x1b[0m");
}

void print_aside(std::string_view text) {
  const bool is_faint = isatty(STDERR_FILENO) != 0 && std::getenv("NO_COLOR") == nullptr;
  std::fprintf(stderr, is_faint ? "\x1b[2m%s\x1b[0m" : "%s", printable(text, "\n\t").c_str());
}

void report(std::string_view text) { std::fprintf(stderr, "%s\n", printable(text, "\n").c_str()); }

std::string fixed(double value, int decimals) { return concat(std::fixed, std::setprecision(decimals), value); }

std::string comma_list(std::span<const int> numbers, std::string_view comma) {
  std::string list;
  for (const int number : numbers) list.append(list.empty() ? "" : comma).append(std::to_string(number));
  return list;
}

ProgressBar::ProgressBar(std::string label, Style style) : label_(std::move(label)), style_(style) {}

ProgressBar::~ProgressBar() { hide(); }

void ProgressBar::hide() {
  if (std::exchange(percent_, -1) >= 0) std::fputs("\r\x1b[K", stderr);
}

void ProgressBar::show(double fraction, const std::string& note) {
  const int percent = std::clamp(static_cast<int>(100 * fraction), 0, 100);
  if (style_ == or_lines && percent / 10 > tenths_ && isatty(STDERR_FILENO) == 0) {
    tenths_ = percent / 10;
    report(concat(label_, ": ", percent, "%", note));
  }
  if ((percent == percent_ && note == note_) || isatty(STDERR_FILENO) == 0) return;
  percent_ = percent;
  const char* const erase_rest = note.size() < note_.size() ? "\x1b[K" : "";
  note_ = note;
  const int columns = terminal_columns();
  const int width = std::clamp(columns - 55, 5, 25);  // the longest label and note fit beside it
  const std::string line = concat(label_, " [", std::left, std::setw(width), std::string(percent * width / 100, '#'),
                                  "] ", std::right, std::setw(3), percent, '%', note);
  std::fprintf(stderr, "\r%.*s%s", columns - 1, line.c_str(), erase_rest);  // a line that wraps cannot be redrawn
}

int run(const std::function<void()>& body) noexcept {
  std::set_new_handler(exit_out_of_memory);
  try {
    body();
    return 0;
  } catch (const Finished&) {
    return 0;
  } catch (const std::bad_alloc&) {
    exit_out_of_memory();
  } catch (const std::exception& error) {
    report(std::string("error: ") + error.what());
  }
  return 1;
}

}  // namespace programs
