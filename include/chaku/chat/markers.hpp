#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "chaku/base/unicode.hpp"
#include "chaku/tokenizer/tokenizer.hpp"

namespace chaku::detail {

/// Granite 3.2 puts these words before its reasoning and its answer, and 3.3 puts the answer after its reasoning in
/// these tags. They count only for a model whose template spells them.
inline constexpr std::string_view granite_thoughts = "Here is my thought process:";
inline constexpr std::string_view granite_response = "Here is my response:";
inline constexpr std::string_view response_tag = "<response>";
inline constexpr std::string_view response_end_tag = "</response>";

/// The markers that give a reply its parts. Where the vocabulary has a token for one, only that token counts, so a
/// model that quotes a user's "</think>" has not ended its reasoning. In *marked* text such a token is a byte that
/// UTF-8 never has, and then its spelling.
class Markers {
 public:
  /// Each that opens reasoning is followed by the one that closes it.
  enum Name {
    think,
    think_end,
    mistral_think,
    mistral_think_end,
    tool_call,
    tool_call_end,
    python_tag,
    tool_calls,
    call_id,
    args,
    granite_call
  };
  static constexpr std::array<std::string_view, 11> spellings{
      "<think>",        "</think>",     "[THINK]",   "[/THINK]", "<tool_call>",  "</tool_call>",
      "<|python_tag|>", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]",   "<|tool_call|>"};
  static constexpr std::array call_openers{tool_call, python_tag, tool_calls, granite_call};

  explicit Markers(const Tokenizer& tokenizer) {
    for (std::size_t i = 0; i < spellings.size(); ++i) {
      const auto token = tokenizer.find(spellings[i]);
      markers_[i] = {token.value_or(-1), concat(token ? "\xFF" : "", spellings[i]),
                     token && tokenizer.decode({&*token, 1}).empty() ? "" : spellings[i]};
    }
  }

  struct Marker {
    Token token;  // -1 if there is none
    std::string marked;
    std::string_view shown;  // in a reply's text; a control token is not
  };

  const Marker& operator[](Name name) const { return markers_[name]; }

  /// Null for any other token.
  const Marker* find(Token token) const {
    for (const Marker& marker : markers_) {
      if (marker.token == token) return &marker;
    }
    return nullptr;
  }

  /// Takes the marker from the front of `text`, if it is there.
  bool accept(std::string_view& text, Name name) const {
    if (!text.starts_with(markers_[name].marked)) return false;
    text.remove_prefix(markers_[name].marked.size());
    return true;
  }

  /// The end of a prompt: as much as tells where its reply begins.
  static std::span<const Token> tail_of(std::span<const Token> prompt) {
    return prompt.last(std::min<std::size_t>(prompt.size(), 16));
  }

  /// The same as marked text.
  std::string marked_tail(const Tokenizer& tokenizer, std::span<const Token> prompt) const {
    std::string tail;
    for (const Token token : tail_of(prompt)) {
      const Marker* const marker = find(token);
      tail += marker != nullptr ? marker->marked : token < tokenizer.size() ? tokenizer.bytes(token) : "";
    }
    return tail;
  }

  std::string unmarked(std::string_view marked) const {
    std::string text(marked);
    for (const Marker& marker : markers_) {
      if (marker.token >= 0) text = replace_all(text, marker.marked, marker.shown);
    }
    return text;
  }

 private:
  std::array<Marker, spellings.size()> markers_;
};

}  // namespace chaku::detail
