#pragma once

#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>

// Standard output and standard error. Text from a file or a model never reaches a terminal as an escape code.
namespace programs {

/// `text` with control characters, and bytes that are not UTF-8, spelled as in C. `kept` lists those to leave alone.
std::string printable(std::string_view text, std::string_view kept = "");

/// Writes to standard output at once, made printable if that is a terminal. Throws if it cannot.
void print(std::string_view text);

/// Prints a line of JSON. On a terminal it is ASCII, so that control characters are spelled as JSON spells them.
void print_json_line(const nlohmann::json& value);

/// Whether standard output is a terminal whose user has not turned colour off.
bool can_shade();

/// Prints on a background that runs from white, at a `heat` of 0, to red at 1.
void print_shaded(std::string_view text, double heat);

/// Writes to standard error at once, and faintly if that is a terminal with colour.
void print_aside(std::string_view text);

/// Writes a line to standard error.
void report(std::string_view text);

/// `value` with this many decimals.
std::string fixed(double value, int decimals);

std::string comma_list(std::span<const int> numbers, std::string_view comma = ",");

/// A bar on standard error, if that is a terminal, until this object ends.
class ProgressBar {
 public:
  /// For work that takes minutes, `or_lines` gives a log a line for each tenth.
  enum Style { terminal_only, or_lines };

  explicit ProgressBar(std::string label, Style style = terminal_only);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  /// `note` follows the percentage.
  void show(double fraction, const std::string& note = "");
  /// Takes the bar off the screen until the next `show`, to make way for a message.
  void hide();
  /// For the library's `progress` options. It never cancels.
  std::function<bool(double)> callback() {
    return [this](double fraction) {
      show(fraction);
      return true;
    };
  }

 private:
  std::string label_;
  Style style_;
  int percent_ = -1;
  std::string note_;
  int tenths_ = 0;  // that a log has been told of
};

/// Thrown to end a program that has nothing more to do, as after --help.
struct Finished {};

/// Runs a program's body and returns its exit status: 1, with a message, if it throws.
int run(const std::function<void()>& body) noexcept;

}  // namespace programs
