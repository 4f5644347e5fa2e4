#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <queue>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "chaku/base/types.hpp"
#include "chaku/base/unicode.hpp"

namespace chaku::detail {

/// SentencePiece's token for one byte: `<0x0A>`.
inline std::string byte_piece(unsigned char byte) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  return {'<', '0', 'x', digits[byte / 16], digits[byte % 16], '>'};
}

/// Byte-pair encoding of one word: its characters merge, the pair of lowest rank first, in O(n log n).
class Bpe {
 public:
  bool ignore_merges = false;      // a word that is a piece needs no merging
  bool byte_fallback = false;      // a character that is no piece becomes byte tokens
  std::optional<Token> unknown{};  // failing that it becomes this, or is dropped
  bool fuse_unknown = false;

  void add_piece(std::string_view content, Token id) { pieces_.insert_or_assign(std::string(content), id); }

  [[gnu::noinline]] std::optional<Token> find(std::string_view content) const {
    const auto found = pieces_.find(content);
    return found == pieces_.end() ? std::nullopt : std::optional(found->second);
  }

  /// Does nothing unless both halves and their union are pieces.
  bool add_merge(std::string_view left, std::string_view right, int rank) {
    const auto first = find(left);
    const auto second = first ? find(right) : std::nullopt;
    const auto whole = second ? find(std::string(left).append(right)) : std::nullopt;
    if (whole) merges_.insert_or_assign(key(*first, *second), Merge{rank, *whole});
    return whole.has_value();
  }

  /// Calls `on_piece(content, id)` for each, in no order.
  template <class OnPiece>
  void for_each_piece(const OnPiece& on_piece) const {
    for (const auto& [content, id] : pieces_) on_piece(content, id);
  }

  /// Calls `on_merge(rank, left, right, result)` for each, in no order.
  template <class OnMerge>
  void for_each_merge(const OnMerge& on_merge) const {
    for (const auto& [pair, merge] : merges_)
      on_merge(merge.rank, static_cast<Token>(pair >> 32), static_cast<Token>(pair), merge.result);
  }

  /// Appends the tokens of `word`, which is valid UTF-8. No merge makes a token for which `is_barred` holds.
  template <class IsBarred>
  void encode(std::string_view word, std::vector<Token>& tokens, const IsBarred& is_barred) const {
    if (const auto whole = ignore_merges ? find(word) : std::nullopt; whole && !is_barred(*whole)) {
      return tokens.push_back(*whole);
    }
    std::vector<Symbol> symbols = characters(word);
    const auto end = static_cast<int>(symbols.size());
    const auto merge_at = [&](int at) -> const Merge* {
      if (at < 0 || symbols[at].id == merged_away || symbols[at].next == end) return nullptr;
      const auto found = merges_.find(key(symbols[at].id, symbols[symbols[at].next].id));
      return found == merges_.end() ? nullptr : &found->second;
    };
    std::priority_queue<Candidate> queue;
    const auto offer = [&](int at) {
      const Merge* merge = merge_at(at);
      if (merge != nullptr && !is_barred(merge->result)) queue.push({merge->rank, at, merge->result});
    };
    for (int at = 0; at < end; ++at) offer(at);
    while (!queue.empty()) {
      const auto [rank, at, result] = queue.top();
      queue.pop();
      const Merge* merge = merge_at(at);
      if (merge == nullptr || merge->result != result) continue;  // a neighbour has merged since
      Symbol& left = symbols[at];
      Symbol& right = symbols[left.next];
      left = {result, left.previous, right.next};
      right.id = merged_away;
      if (left.next != end) symbols[left.next].previous = at;
      offer(left.previous);
      offer(at);
    }
    for (int at = 0; at < end; at = symbols[at].next) tokens.push_back(symbols[at].id);
  }

 private:
  static constexpr Token merged_away = -1;

  struct Merge {
    int rank;
    Token result;
  };
  struct Candidate {
    int rank, position;
    Token result;

    /// Whether it merges later.
    bool operator<(const Candidate& other) const {
      return rank != other.rank ? rank > other.rank : position > other.position;
    }
  };
  struct Symbol {
    Token id;
    int previous, next;
  };
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  static std::uint64_t key(Token left, Token right) {
    return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
  }

  std::vector<Symbol> characters(std::string_view word) const {
    std::vector<Symbol> symbols;
    symbols.reserve(word.size());
    const auto push = [&](Token id) {
      const auto at = static_cast<int>(symbols.size());
      symbols.push_back({id, at - 1, at + 1});
    };
    const auto byte_token = [&](char byte) { return find(byte_piece(byte)); };
    while (const std::size_t size = first_character(word).size) {
      const std::string_view character = word.substr(0, size);
      word.remove_prefix(size);
      if (const auto id = find(character)) {
        push(*id);
      } else if (byte_fallback &&
                 std::count_if(character.begin(), character.end(), byte_token) == std::ssize(character)) {
        for (const char byte : character) push(*byte_token(byte));
      } else if (unknown && !(fuse_unknown && !symbols.empty() && symbols.back().id == *unknown)) {
        push(*unknown);
      }
    }
    return symbols;
  }

  std::unordered_map<std::string, Token, Hash, std::equal_to<>> pieces_;
  std::unordered_map<std::uint64_t, Merge> merges_;
};

}  // namespace chaku::detail
