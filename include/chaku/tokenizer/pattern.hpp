#pragma once

#pragma push_macro("PCRE2_CODE_UNIT_WIDTH")
#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>
#pragma pop_macro("PCRE2_CODE_UNIT_WIDTH")

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <new>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/base/unicode.hpp"

namespace chaku::detail {

/// `list` has a space between its words.
inline bool is_one_of(std::string_view word, std::string_view list) {
  return !contains(word, " ") && contains(concat(" ", list, " "), concat(" ", word, " "));
}

inline std::string pcre2_message(int error) {
  std::array<PCRE2_UCHAR8, 256> text{};
  pcre2_get_error_message_8(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

/// A regular expression that cuts text into words. Threads may share one.
class Pattern {
 public:
  /// `source` is in Oniguruma's syntax, as tokenizer.json has it. Unless it `keeps_gaps`, what lies between its
  /// matches is dropped.
  [[gnu::cold]] explicit Pattern(std::string_view source, bool keeps_gaps = true)
      : source_(source), keeps_gaps_(keeps_gaps) {
    const std::string pattern = to_pcre2(source);
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(
        pcre2_compile_8(reinterpret_cast<PCRE2_SPTR8>(pattern.data()), pattern.size(),
                        PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr),
        pcre2_code_free_8);
    if (!code_ && error == PCRE2_ERROR_HEAP_FAILED) throw std::bad_alloc();
    if (!code_) fail(ErrorCode::unsupported, "the split pattern does not compile: ", pcre2_message(error));
    pcre2_jit_compile_8(code_.get(), PCRE2_JIT_COMPLETE);
  }

  const std::string& source() const { return source_; }

  /// Cuts each of `texts`, which must be valid UTF-8, before and after every match.
  std::vector<std::string_view> split(const std::vector<std::string_view>& texts) const {
    const std::unique_ptr<pcre2_match_data_8, decltype(&pcre2_match_data_free_8)> match(
        pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8);
    const std::unique_ptr<pcre2_match_context_8, decltype(&pcre2_match_context_free_8)> context(
        pcre2_match_context_create_8(nullptr), pcre2_match_context_free_8);
    if (!match || !context) throw std::bad_alloc();
    pcre2_set_heap_limit_8(context.get(), max_heap_kib);
    std::vector<std::string_view> words;
    for (const std::string_view text : texts) {
      // Real patterns backtrack a few times over a word; the limit grows with the text and stops only runaway ones.
      pcre2_set_match_limit_8(context.get(), std::min<std::uint64_t>(100'000 + 32 * std::uint64_t{text.size()},
                                                                     std::numeric_limits<std::uint32_t>::max()));
      std::size_t at = 0;
      while (at < text.size()) {
        // PCRE2 would otherwise check the whole text at every call.
        const int status = pcre2_match_8(code_.get(), reinterpret_cast<PCRE2_SPTR8>(text.data()), text.size(), at,
                                         PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), context.get());
        if (status == PCRE2_ERROR_NOMATCH) break;
        if (status == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
        if (status < 0) fail(ErrorCode::unsupported, "the tokenizer's split pattern fails: ", pcre2_message(status));
        const PCRE2_SIZE* range = pcre2_get_ovector_pointer_8(match.get());
        if (keeps_gaps_ && range[0] > at) words.push_back(text.substr(at, range[0] - at));
        words.push_back(text.substr(range[0], range[1] - range[0]));
        at = range[1];
      }
      if (keeps_gaps_ && at < text.size()) words.push_back(text.substr(at));
    }
    return words;
  }

 private:
  static constexpr std::uint32_t max_heap_kib = 64 * 1024;

  /// Expands `\s`, to which PCRE2 adds U+180E, and refuses what the two engines read differently.
  [[gnu::cold]] static std::string to_pcre2(std::string_view source) {
    const std::string spaces = R"(\t-\r\x{85}\p{Z})";
    std::string pattern;
    bool in_class = false;
    while (!source.empty()) {
      const std::string_view item = source.substr(0, source.front() == '\\' ? 2 : 1);
      const auto is_next = [&](std::string_view text) { return source.starts_with(text); };
      if (is_one_of(item, R"(\h \H \K \Q)") ||
          (in_class ? is_next("[") || is_next("&&") : is_next("(*") || is_next("(?m"))) {
        fail(ErrorCode::unsupported, "the split pattern uses '", source.substr(0, 2), "', which is not supported");
      }
      if (item == "[" || item == "]") in_class = item == "[";
      if (item == "\\s") {
        pattern += in_class ? spaces : "[" + spaces + "]";
      } else if (item == "\\S" && !in_class) {
        pattern += "[^" + spaces + "]";
      } else {
        pattern += item;
      }
      source.remove_prefix(item.size());
    }
    return pattern;
  }

  std::string source_;
  bool keeps_gaps_;
  std::shared_ptr<pcre2_code_8> code_;
};

/// The split of GPT-2, which tokenizer.json's `ByteLevel` implies.
inline constexpr std::string_view gpt2_pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

}  // namespace chaku::detail
