#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/grammar/pair_format.hpp"
#include "chaku/grammar/string_reader.hpp"
#include "chaku/grammar/token_trie.hpp"

namespace chaku::detail::schema {

/// A vocabulary, divided for one kind of string in a `PairFormat`: the many tokens that only lengthen it, and the rest.
template <class = void>
struct TextTokens {
  /// `texts` has each token's marked text.
  [[gnu::cold]] TextTokens(TextStops given, std::span<const std::string> texts) : stops(std::move(given)) {
    std::array<bool, 256> is_stop{};
    for (const char byte : stops.bytes) is_stop[static_cast<unsigned char>(byte)] = true;
    std::vector<TokenTrie<>::Entry> entries;
    is_text.reserve(texts.size());
    for (const std::string& text : texts) {
      StringReader utf8;
      const auto is_text_byte = [&](unsigned char byte) {
        return !is_stop[byte] && utf8.read(byte < 0x80 ? 'a' : static_cast<char>(byte)) != StringReader::invalid;
      };
      const bool is_one =
          !text.empty() && std::ssize(text) <= TextStops::max_token_bytes && std::ranges::all_of(text, is_text_byte) &&
          std::ranges::none_of(stops.starts, [&](const std::string& one) { return text.starts_with(one); });
      if (!is_one && !text.empty()) entries.push_back({text, static_cast<Token>(is_text.size())});
      is_text.push_back(is_one ? 1 : 0);
    }
    std::sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) { return a.bytes < b.bytes; });
    others = TokenTrie<>(entries);
  }

  TextStops stops;
  std::vector<std::uint8_t> is_text;
  TokenTrie<> others;
};

}  // namespace chaku::detail::schema
