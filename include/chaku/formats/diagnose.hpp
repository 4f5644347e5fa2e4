#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "chaku/base/loops.hpp"
#include "chaku/os/file.hpp"

// Messages about files that are not what their names promise, or that chaku cannot run.
namespace chaku::detail {

/// The most that one model may have, in any file format.
inline constexpr std::size_t max_tensors = 1 << 17;

inline constexpr std::string_view use_plain_weights =
    "Use a GGUF file of the model, or its F32, F16, BF16 or FP8 safetensors, which chaku can quantise as it loads them";
inline constexpr std::string_view would_answer_wrongly =
    "The model would answer wrongly without it, so use another model or another engine";

inline constexpr std::string_view may_answer_wrongly =
    "chaku does not know what it does, and the model may answer wrongly without it. Remove it if it means nothing";
/// The remedy for a file that is whole. Only one that is incomplete is to be downloaded again.
inline constexpr std::string_view compare_with_source =
    "If its checksum is that of its source, the tool that wrote it is at fault";

/// Throws `unsupported`.
[[noreturn, gnu::cold]] inline void refuse(std::string_view file, std::string_view what, std::string_view remedy) {
  fail(ErrorCode::unsupported, file, ": ", what, " is not supported. ", remedy);
}

[[noreturn, gnu::cold]] inline void throw_damaged(const File& file, const WritePiece* writers, Addresses pieces) {
  file.reject("is damaged: ", join(writers, pieces), ". ", compare_with_source);
}

template <class... Pieces>
[[noreturn, gnu::always_inline]] inline void reject_damaged(const File& file, const Pieces&... pieces) {
  throw_damaged(file, writers_of<Pieces...>, {&pieces...});
}

/// Text from a file, made fit for a message: short, and printable ASCII only.
[[gnu::cold]] inline std::string printable(std::string_view text, std::size_t limit = 100) {
  std::string shown(text.substr(0, limit));
  for (char& c : shown) c = c < ' ' || c > '~' ? '?' : c;
  if (text.size() > limit) shown += "...";
  return shown;
}

/// ASCII letters in capitals, whatever the locale.
inline std::string upper_case(std::string text) {
  for (char& c : text) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return text;
}

inline bool is_one_of(std::string_view name, std::span<const std::string_view> names) { return includes(names, name); }

[[gnu::cold]] inline std::string in_quotes(std::string_view text) { return concat("\"", printable(text), "\""); }

/// `part` names what lies past the end of the file.
[[noreturn, gnu::cold]] inline void reject_cut_off(const File& file, std::string_view part) {
  file.reject("is cut off: it ends at byte ", file.size(), ", before the end of ", part, ". Download it again");
}

/// Throws if the file's first bytes show it to be one of the things that people get in place of a model's file.
/// Readers call this once they have failed to recognise the file themselves.
[[gnu::cold]] inline void reject_known_impostor(const File& file) {
  const std::string head = file.head(512);
  std::string_view text = head;
  const auto starts = [&](std::initializer_list<std::string_view> prefixes) {
    return any_of(prefixes, [&](std::string_view prefix) { return text.starts_with(prefix); });
  };
  if (head.empty()) file.reject("is empty. Download it again");
  if (head.find_first_not_of('\0') == std::string::npos) {
    file.reject("begins with zeros, as an unfinished download does. Download it again");
  }
  if (starts({"PK\x03\x04", "\x80\x02\x8a\x0a"})) {
    file.reject("is a zip archive or a PyTorch pickle, which chaku does not read. Use the model's safetensors or GGUF ",
                "files; transformers' save_pretrained writes safetensors");
  }
  if (starts({"tjgg", "lmgg", "fmgg"})) {
    file.reject("is in the GGML format, which GGUF has replaced. Download a GGUF file of the model");
  }
  if (starts({"\xff\xfe", "\xfe\xff"})) file.reject("is UTF-16 text. Save it as UTF-8");
  if (starts({"\xef\xbb\xbf"})) text.remove_prefix(3);
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  if (starts({"version https://git-lfs"})) {
    file.reject("is a Git LFS pointer, not the file itself. Run `git lfs pull`, or fetch the model with ",
                "`chaku pull` or `hf download`");
  }
  if (starts({"<!", "<html", "<HTML", "<head", "<?xml"})) {
    file.reject("is an HTML or XML page that a server sent in place of the file. Fetch the model with ",
                "`chaku pull` or `hf download`, with a token in HF_TOKEN if it is gated");
  }
  if (starts({"Entry not found", "Repository not found", "Invalid username", "Access to model", "{\"error\""})) {
    file.reject("holds a server's error message, ", in_quotes(text), ". Fetch the model with `chaku pull` or ",
                "`hf download`, with a token in HF_TOKEN if it is gated");
  }
}

}  // namespace chaku::detail
