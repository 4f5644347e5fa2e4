#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/base/loops.hpp"
#include "chaku/base/types.hpp"
#include "chaku/base/unicode.hpp"
#include "chaku/tokenizer/added_tokens.hpp"
#include "chaku/tokenizer/bpe.hpp"
#include "chaku/tokenizer/byte_level.hpp"
#include "chaku/tokenizer/pattern.hpp"

namespace chaku::detail {

inline constexpr int max_tokenizer_tokens = 1 << 22;
inline constexpr std::size_t max_token_bytes = 2048;
inline constexpr std::size_t max_split_patterns = 16;

/// SentencePiece's symbol for a space.
inline constexpr std::string_view space_mark = "\u2581";

/// Files often leave a chat format's tokens unmarked, so the shape `<|name|>` makes an added token a control token too.
/// DeepSeek writes it with wide bars. Without a name it is an operator, as in Haskell. Gemma's two have no bars.
inline bool looks_like_control(std::string_view content) {
  const auto is_between = [&](std::string_view open, std::string_view close) {
    return content.size() > open.size() + close.size() && content.starts_with(open) && content.ends_with(close);
  };
  return is_between("<|", "|>") || is_between("<\uFF5C", "\uFF5C>") || content == "<start_of_turn>" ||
         content == "<end_of_turn>";
}

/// Chat formats have tokens that are no control tokens, so that a reply shows them: `<think>`, `[THINK]`, `◁think▷`.
/// Only the shape, a name in brackets, tells them from added words and operators.
inline bool looks_like_marker(std::string_view content) {
  constexpr std::array<std::array<std::string_view, 2>, 5> brackets{
      {{"<", ">"}, {"[", "]"}, {"◁", "▷"}, {"⟨", "⟩"}, {"【", "】"}}};
  content = trim(content);
  const auto is_in_name = [](unsigned char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c >= 0x80; };
  for (const auto& [open, close] : brackets) {
    if (!content.starts_with(open) || !content.ends_with(close)) continue;
    return any_of(content.substr(open.size(), content.size() - open.size() - close.size()), is_in_name);
  }
  return false;
}

/// Gemma has added tokens for these tags, and was trained on documents that hold them. They are words, and no markers.
inline bool is_html_tag(std::string_view content) {
  constexpr std::string_view names =
      "a b bbox blockquote body caption code div em footer h1 h2 h3 h4 h5 h6 html i iframe img li s span strong sub "
      "sup table tbody td tfoot th thead tr u ul";
  if (!content.starts_with('<') || !content.ends_with('>')) return false;
  content.remove_suffix(1);
  return is_one_of(content.substr(content.starts_with("</") ? 2 : 1), names);
}

/// A token that shows a vocabulary to have HTML's tags. In any other, `</s>` or `<code>` belongs to the chat format.
inline constexpr const char* sign_of_html = "<table>";

/// Which stretches of text, between added tokens, get a space in front.
enum class SpacePrefix {
  none,
  first,     // the one that opens the text, unless it has one
  each,      // each, unless it has one
  always,    // each, even if it has one
  unstated,  // a GGUF does not say: `always`, but `each` in a chat, where a template may write the space itself
};

/// A whole tokenizer, whichever file it came from. The readers set the rules first, and then add the tokens.
struct Vocabulary {
  struct Entry {
    std::string bytes{};  // what the token decodes to
    bool control = false;
    bool marker = false;  // plain text, but in a chat only the format can write it, as if it were a control token
  };

  bool byte_level = false;  // else SentencePiece
  bool nfc = false;
  bool has_html_tags = false;
  bool marks_in_normalizer = false;  // spaces become marks before `normalized_tokens` are looked for, not after
  SpacePrefix space_prefix = SpacePrefix::none;
  bool strip_first_space = false;  // when decoding
  std::vector<Pattern> patterns{};
  std::vector<Pattern> letter_patterns{};  // applied after those, to a byte-level word in its letters
  bool cut_at_marks = false;               // each mark opens a word
  bool marks_lead = true;                  // no piece has a mark after another character, so no merge joins two words
  bool add_bos = false;
  std::optional<Token> bos{};
  std::optional<Token> eos{};
  std::optional<Token> appended{};  // what the model asks for at the end of a text; not always `eos`
  std::string chat_template{};
  std::string tool_template{};                        // the one named "tool_use", for conversations with tools
  std::map<std::string, std::string> named_tokens{};  // a template's variables, such as "bos_token", and their texts

  std::vector<Entry> entries{};  // by id
  Bpe bpe{};
  AddedTokens raw_tokens{};          // looked for in the text as given
  AddedTokens normalized_tokens{};   // and in what the normalizer makes of the rest
  AddedTokens normalized_markers{};  // the markers among those, as they stand before the normalizer

  std::string normalize(std::string_view text, bool prefix) const {
    std::string result = nfc ? detail::nfc(text) : std::string(text);
    if (!marks_in_normalizer) return result;
    return std::string(prefix ? space_mark : "") + replace_all(result, " ", space_mark);
  }

  /// Those that are added once `byte_level` is set are `letter_patterns`.
  [[gnu::cold]] void add_pattern(std::string_view source, bool keeps_gaps = true) {
    if (patterns.size() + letter_patterns.size() == max_split_patterns) {
      fail(ErrorCode::unsupported, "there are more than ", max_split_patterns, " split patterns");
    }
    (byte_level ? letter_patterns : patterns).emplace_back(source, keeps_gaps);
  }

  /// A token that BPE can make.
  void add_piece(Token id, std::string_view content) {
    entry(id, content).bytes = byte_level ? letters_to_bytes(content) : sentencepiece_bytes(content);
    bpe.add_piece(content, id);
    if (byte_level) return;
    while (content.starts_with(space_mark)) content.remove_prefix(space_mark.size());
    if (contains(content, space_mark)) marks_lead = false;
  }

  [[gnu::cold]] void add_token(AddedToken token, bool normalized) {
    if (!is_utf8(token.content)) fail(ErrorCode::bad_file, "the added token ", token.id, " is not UTF-8");
    if (token.content.empty()) return add_unused(token.id);
    // A control token must be found wherever a chat format puts it, so it is never normalized.
    normalized = normalized && !token.control;
    token.marker = !token.control && looks_like_marker(token.content) && !(has_html_tags && is_html_tag(token.content));
    if (normalized && token.marker) normalized_markers.add(token);
    if (normalized) token.content = normalize(token.content, space_prefix == SpacePrefix::always);
    Entry& added = entry(token.id, token.content);
    if (!byte_level) {
      added.bytes = token.control ? token.content : replace_all(token.content, space_mark, " ");
    } else if (bpe.find(token.content) != token.id) {  // a piece keeps the bytes from which BPE makes it
      added.bytes = token.content;
    }
    added.control = token.control;
    added.marker = token.marker;
    (normalized ? normalized_tokens : raw_tokens).add(std::move(token));
  }

  /// A token that is never made and decodes to nothing.
  void add_unused(Token id) { entry(id, {}) = {}; }

  /// Merges with a control token are left out, so BPE never makes one.
  void add_merge(std::string_view left, std::string_view right, int rank) {
    if (bpe.add_merge(left, right, rank)) return;
    if (find_added(left) || find_added(right) || find_added(std::string(left).append(right))) return;
    fail(ErrorCode::bad_file, "merge ", rank, " joins or makes a token that is not in the vocabulary");
  }

  /// A merge as most files list them: `left right`.
  void add_merge(std::string_view pair, int rank) {
    const std::size_t space = pair.find(' ', 1);
    if (space == std::string_view::npos) fail(ErrorCode::bad_file, "merge ", rank, " is not a pair of tokens");
    add_merge(pair.substr(0, space), pair.substr(space + 1), rank);
  }

  std::optional<Token> find_added(std::string_view content) const {
    for (const AddedTokens* tokens : {&raw_tokens, &normalized_tokens, &normalized_markers}) {
      const AddedToken* token = tokens->longest_prefix(content);
      if (token != nullptr && token->content == content) return token->id;
    }
    return std::nullopt;
  }

  std::optional<Token> find(std::string_view content) const {
    const auto added = find_added(content);
    return added ? added : bpe.find(content);
  }

  const Entry& at(Token id) const {
    require(id >= 0 && id < std::ssize(entries), "the token id ", id, " is outside the tokenizer's vocabulary of ",
            entries.size());
    return entries[id];
  }

 private:
  Entry& entry(Token id, std::string_view content) {
    if (id < 0 || id >= max_tokenizer_tokens) {
      fail(ErrorCode::bad_file, "the token id ", id, " is outside the limit of 0 to ", max_tokenizer_tokens - 1);
    }
    if (content.size() > max_token_bytes) {
      fail(ErrorCode::bad_file, "token ", id, " is longer than the limit of ", max_token_bytes, " bytes");
    }
    if (id >= std::ssize(entries)) entries.resize(id + 1);
    return entries[id];
  }

  std::string sentencepiece_bytes(std::string_view content) const {
    unsigned char byte = 0;
    if (bpe.byte_fallback && content.size() == 6) {
      std::from_chars(&content[3], &content[5], byte, 16);
      if (content == byte_piece(byte)) return {static_cast<char>(byte)};
    }
    return replace_all(content, space_mark, " ");
  }
};

}  // namespace chaku::detail
