#include "common/files.hpp"

#include <cerrno>
#include <cstdio>
#include <memory>
#include <span>
#include <system_error>

#include "chaku/base/unicode.hpp"
#include "common/strings.hpp"

namespace programs {
namespace {

/// Several times the text of a million tokens.
constexpr std::size_t max_text_bytes = std::size_t{16} << 20;

void check(bool succeeded, const std::string& name, const char* problem) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), name + problem);
}

/// Reads up to and with the byte `last`, or to the end.
std::string read_until(std::FILE* file, int last, const std::string& name) {
  std::string text;
  for (int byte = 0; byte != last && (byte = std::getc(file)) != EOF;) {
    require(text.size() < max_text_bytes, name, " is longer than the limit of ", max_text_bytes >> 20, " MiB");
    text += static_cast<char>(byte);
  }
  check(std::ferror(file) == 0, name, " cannot be read");
  chaku::require_utf8(text, name);
  require(text.find('\0') == std::string::npos, name, " is not UTF-8 text: it holds a zero byte, as UTF-16 does");
  if (text.starts_with("\uFEFF")) text.erase(0, 3);
  return replace_all(text, "\r\n", "\n");
}

}  // namespace

std::string read_text(const std::string& path) {
  if (path == "-") return read_until(stdin, EOF, "standard input");
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  check(file != nullptr, path, " cannot be opened");
  return read_until(file.get(), EOF, path);
}

std::optional<std::string> read_line() {
  std::string line = read_until(stdin, '\n', "the message");
  if (line.empty()) return std::nullopt;
  if (line.back() == '\n') line.pop_back();
  return line;
}

bool is_same_file(const std::filesystem::path& first, const std::filesystem::path& second) {
  namespace fs = std::filesystem;
  if (first.empty() || second.empty()) return false;
  std::error_code error;
  if (fs::exists(first, error)) return fs::is_regular_file(first, error) && fs::equivalent(first, second, error);
  const fs::path place = fs::weakly_canonical(fs::absolute(first), error);
  return !error && place == fs::weakly_canonical(fs::absolute(second), error);
}

void write_npy_header(chaku::OutputFile& file, long rows, long cols) {
  // The magic, version 1.0, and a length of 118 bytes for the dictionary, which puts the data at byte 128.
  std::string header("\x93NUMPY\x01\x00\x76\x00", 10);
  header += concat("{'descr': '<f4', 'fortran_order': False, 'shape': (", rows, ", ", cols, ")}");
  header.resize(127, ' ');
  file.write(header + '\n');
}

void write_floats(chaku::OutputFile& file, const float* values, long count) {
  file.write(std::as_bytes(std::span(values, count)));
}

}  // namespace programs
