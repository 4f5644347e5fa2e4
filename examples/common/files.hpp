#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "chaku/os/output_file.hpp"

// The files that the programs read and write. Every failure throws, with the file's name and the cause.
namespace programs {

/// The UTF-8 text of a file or pipe ("-" for standard input), without a byte order mark and with LF for CRLF.
std::string read_text(const std::string& path);

/// The next line of standard input, cleaned in the same way and without its end; nothing after the last.
std::optional<std::string> read_line();

/// Whether two names lead to one regular file, through any links, or would once it is written. No file has an empty
/// name.
bool is_same_file(const std::filesystem::path& first, const std::filesystem::path& second);

/// Begins a NumPy .npy file of a float32 matrix, whose rows `write_floats` then adds.
void write_npy_header(chaku::OutputFile& file, long rows, long cols);
void write_floats(chaku::OutputFile& file, const float* values, long count);

}  // namespace programs
