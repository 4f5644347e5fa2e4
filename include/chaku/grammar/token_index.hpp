#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/grammar/reply_matcher.hpp"
#include "chaku/grammar/text_tokens.hpp"
#include "chaku/grammar/token_groups.hpp"
#include "chaku/grammar/token_trie.hpp"
#include "chaku/tokenizer/tokenizer.hpp"
#include "chaku/tokenizer/vocabulary.hpp"

namespace chaku::detail::schema {

/// A token that a graph's words refer to by `text`, which no other token has.
struct MarkedToken {
  Token token;
  std::string_view text;
};

/// A vocabulary, arranged for masks. Inside a string and in free text nearly every token is allowed, and a walk of the
/// whole trie would be slow. So for each of the two, the few tokens that can change the matcher's course have a trie of
/// their own, and the rest are settled together.
template <class = void>
class TokenIndex {
 public:
  /// The first call for a tokenizer, or for any copy of it, builds it. `markers` must be the same in each.
  static std::shared_ptr<const TokenIndex> of(const Tokenizer& tokenizer, std::span<const MarkedToken> markers) {
    const std::lock_guard lock(tokenizer.lazy_->mutex);
    std::shared_ptr<const TokenIndex>& index = tokenizer.lazy_->index;
    if (!index) index = std::make_shared<const TokenIndex>(tokenizer.vocabulary(), markers);
    return index;
  }

  static constexpr std::uint16_t not_plain = std::numeric_limits<std::uint16_t>::max();

  [[gnu::cold]] TokenIndex(const Vocabulary& vocabulary, std::span<const MarkedToken> markers) {
    std::vector<TokenTrie<>::Entry> entries;
    texts.reserve(vocabulary.entries.size());
    for (const Vocabulary::Entry& entry : vocabulary.entries) {
      const auto token = static_cast<Token>(texts.size());
      const std::string& text = texts.emplace_back(marked_text(token, entry, markers));
      if (!text.empty()) entries.push_back({text, token});
      is_control.push_back(entry.control);
      is_free_text.push_back(text.empty() ? entry.control
                                          : text.find_first_of(ReplyMatcher<>::free_text_stops) == std::string::npos);
    }
    std::sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) { return a.bytes < b.bytes; });
    all = TokenTrie<>(entries);
    index_strings(entries);
    std::erase_if(entries, [&](const TokenTrie<>::Entry& entry) { return is_free_text[entry.token] != 0; });
    leaving_free_text = TokenTrie<>(entries);
  }

  /// The groups depend only on the DFA's alphabet, so all sequences and constraints share them. Those that were used
  /// last are kept, within `most_group_bytes`.
  std::shared_ptr<const TokenGroups<>> groups_for(const Dfa<>& dfa) const {
    const std::lock_guard lock(groups_mutex_);
    const auto found =
        std::ranges::find_if(groups_, [&](const auto& one) { return one->alphabet() == dfa.alphabet(); });
    if (found != groups_.end()) {
      groups_.splice(groups_.begin(), groups_, found);
      return groups_.front();
    }
    groups_.push_front(std::make_shared<const TokenGroups<>>(dfa, texts.size(), plain, characters));
    group_bytes_ += groups_.front()->bytes();
    for (; groups_.size() > 1 && (group_bytes_ > most_group_bytes || groups_.size() > most_groups);
         groups_.pop_back()) {
      group_bytes_ -= groups_.back()->bytes();
    }
    return groups_.front();
  }

  /// They are built at their first use. A format has only a few kinds of stops, so all are kept.
  const TextTokens<>& text_tokens(const TextStops& stops) const {
    const std::lock_guard lock(text_mutex_);
    const auto found = std::ranges::find(text_tokens_, stops, &TextTokens<>::stops);
    return found != text_tokens_.end() ? *found : text_tokens_.emplace_back(stops, texts);
  }

  std::vector<std::string> texts;  // each token's marked text; a control token that is no marker has none
  std::vector<bool> is_control;
  TokenTrie<> all;

  std::vector<std::uint8_t> is_free_text;
  TokenTrie<> leaving_free_text;

  std::vector<std::uint16_t> plain_lengths;  // each token's, in characters
  std::vector<PlainToken> plain;             // sorted by their bytes
  std::u32string characters;                 // their whole ones, in a row
  TokenTrie<> other_in_strings;              // those with a quote or an escape

 private:
  static constexpr std::size_t most_group_bytes = std::size_t{128} << 20;
  static constexpr std::size_t most_groups = 256;  // so that the list is quick to search

  /// A token with the byte that marks a marker has no text, and so is never allowed.
  static std::string marked_text(Token token, const Vocabulary::Entry& entry, std::span<const MarkedToken> markers) {
    for (const MarkedToken& marker : markers) {
      if (marker.token == token) return std::string(marker.text);
    }
    if (entry.control || contains(entry.bytes, "\xFF")) return {};
    return entry.marker ? "\xFF" + entry.bytes : entry.bytes;
  }

  void index_strings(const std::vector<TokenTrie<>::Entry>& entries) {
    plain_lengths.assign(texts.size(), not_plain);
    std::vector<TokenTrie<>::Entry> others;
    for (const TokenTrie<>::Entry& entry : entries) {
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
    other_in_strings = TokenTrie<>(others);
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

  mutable std::mutex text_mutex_;
  mutable std::list<TextTokens<>> text_tokens_;
  mutable std::mutex groups_mutex_;
  mutable std::list<std::shared_ptr<const TokenGroups<>>> groups_;  // the latest first
  mutable std::size_t group_bytes_ = 0;
};

}  // namespace chaku::detail::schema
