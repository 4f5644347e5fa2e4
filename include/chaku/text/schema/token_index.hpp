#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/text/schema/reply_matcher.hpp"
#include "chaku/text/schema/token_trie.hpp"
#include "chaku/text/tokenizer.hpp"
#include "chaku/text/tokenizers/vocabulary.hpp"

namespace chaku::detail::schema {

/// A vocabulary, arranged for masks. Inside a string and in free text nearly every token is allowed, and a walk of the
/// whole trie would be slow. So for each of the two, the few tokens that can change the matcher's course have a trie of
/// their own, and the rest are settled together.
class TokenIndex {
 public:
  /// The first call for a tokenizer, or for any copy of it, builds it.
  static std::shared_ptr<const TokenIndex> of(const Tokenizer& tokenizer) {
    const std::lock_guard lock(tokenizer.lazy_->mutex);
    std::shared_ptr<const TokenIndex>& index = tokenizer.lazy_->index;
    if (!index) index = std::make_shared<const TokenIndex>(*tokenizer.vocabulary_, Markers(tokenizer));
    return index;
  }

  /// A *plain* token is characters that a JSON string holds as they are. It may end within one.
  struct PlainToken {
    Token token;
    int whole_characters;
    std::pair<char32_t, char32_t> partial{};  // the first and the last that such a one may become, or zeros
  };

  static constexpr std::uint16_t not_plain = std::numeric_limits<std::uint16_t>::max();

  [[gnu::cold]] TokenIndex(const Vocabulary& vocabulary, const Markers& markers) {
    std::vector<TokenTrie::Entry> entries;
    texts.reserve(vocabulary.entries.size());
    for (const Vocabulary::Entry& entry : vocabulary.entries) {
      const auto token = static_cast<Token>(texts.size());
      const std::string& text = texts.emplace_back(marked_text(entry, markers.find(token)));
      if (!text.empty()) entries.push_back({text, token});
      is_control.push_back(entry.control);
      is_free_text.push_back(text.empty() ? entry.control
                                          : text.find_first_of(ReplyMatcher::free_text_stops) == std::string::npos);
    }
    std::ranges::sort(entries, {}, &TokenTrie::Entry::bytes);
    all = TokenTrie(entries);
    index_strings(entries);
    std::erase_if(entries, [&](const TokenTrie::Entry& entry) { return is_free_text[entry.token] != 0; });
    leaving_free_text = TokenTrie(entries);
  }

  std::vector<std::string> texts;  // each token's marked text; a control token that is no marker has none
  std::vector<bool> is_control;
  TokenTrie all;

  std::vector<std::uint8_t> is_free_text;
  TokenTrie leaving_free_text;

  std::vector<std::uint16_t> plain_lengths;  // each token's, in characters
  std::vector<PlainToken> plain;             // sorted by their bytes
  std::u32string characters;                 // their whole ones, in a row
  TokenTrie other_in_strings;                // those with a quote or an escape

 private:
  /// A token with the byte that marks a marker has no text, and so is never allowed.
  static std::string marked_text(const Vocabulary::Entry& entry, const Markers::Marker* marker) {
    if (marker != nullptr) return marker->marked;
    if (entry.control || contains(entry.bytes, "\xFF")) return {};
    return entry.marker ? "\xFF" + entry.bytes : entry.bytes;
  }

  void index_strings(const std::vector<TokenTrie::Entry>& entries) {
    plain_lengths.assign(texts.size(), not_plain);
    std::vector<TokenTrie::Entry> others;
    for (const TokenTrie::Entry& entry : entries) {
      StringReader reader;
      StringReader::Event event = StringReader::partial;
      std::u32string own;
      for (const char byte : entry.bytes) {
        event = reader.read(byte);
        if (event == StringReader::invalid || event == StringReader::end) break;
        if (event == StringReader::character) own += reader.code();
      }
      if (event == StringReader::invalid) continue;
      if (event == StringReader::end || contains(entry.bytes, "\\")) {
        others.push_back(entry);
      } else {
        add_plain(entry.token, own, reader);
      }
    }
    other_in_strings = TokenTrie(others);
  }

  void add_plain(Token token, std::u32string_view whole, const StringReader& reader) {
    characters += whole;
    PlainToken& added = plain.emplace_back(PlainToken{token, static_cast<int>(whole.size())});
    plain_lengths[token] = whole.size() + (reader.is_between_characters() ? 0 : 1);
    if (reader.is_between_characters()) return;
    reader.could_be([&](char32_t first, char32_t last) {
      added.partial = {first, last};
      return true;
    });
  }
};

}  // namespace chaku::detail::schema
