#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "chaku/base/types.hpp"
#include "chaku/base/unicode.hpp"

namespace chaku::detail {

/// A token that is found in the text by its text, before BPE sees what lies around it.
struct AddedToken {
  std::string content{};
  Token id = 0;
  bool control = false;
  bool lstrip = false;  // takes the white space before it
  bool rstrip = false;  // and after it
  bool marker = false;  // as in `Vocabulary::Entry`
};

/// Finds added tokens: the leftmost first, and of those the longest.
class AddedTokens {
 public:
  /// The text is valid UTF-8 and not empty.
  [[gnu::cold]] void add(AddedToken token) {
    Node root;
    Node* node = &root;
    for (const char byte : token.content)
      node =
          &edges_.try_emplace(key(node->id, byte), Node{static_cast<std::uint32_t>(edges_.size() + 1)}).first->second;
    first_bytes_.set(static_cast<unsigned char>(token.content.front()));
    node->token = static_cast<int>(tokens_.size());
    tokens_.push_back(std::move(token));
  }

  const std::vector<AddedToken>& tokens() const { return tokens_; }

  const AddedToken* longest_prefix(std::string_view text) const {
    if (text.empty() || !first_bytes_[static_cast<unsigned char>(text.front())]) return nullptr;
    const AddedToken* longest = nullptr;
    std::size_t node = 0;
    for (const char byte : text) {
      const auto edge = edges_.find(key(node, byte));
      if (edge == edges_.end()) break;
      node = edge->second.id;
      if (edge->second.token >= 0) longest = &tokens_[edge->second.token];
    }
    return longest;
  }

  /// Appends the tokens that it finds and that `allow(token, offset)` accepts, and calls `between(text, offset)` with
  /// each stretch of text that they leave.
  template <class Allow, class Between>
  void split(std::string_view text, std::vector<Token>& tokens, const Allow& allow, const Between& between) const {
    std::size_t done = 0;
    for (std::size_t at = 0; at < text.size();) {
      const AddedToken* token = longest_prefix(text.substr(at));
      if (token == nullptr || !allow(*token, at)) {
        ++at;
        continue;
      }
      std::string_view before = text.substr(done, at - done);
      if (token->lstrip) before = trim_right(before);
      if (!before.empty()) between(before, done);
      tokens.push_back(token->id);
      at += token->content.size();
      if (token->rstrip) at = text.size() - trim_left(text.substr(at)).size();
      done = at;
    }
    if (done < text.size()) between(text.substr(done), done);
  }

 private:
  struct Node {
    std::uint32_t id = 0;
    int token = -1;  // the one of `tokens_` that ends here
  };

  static std::uint64_t key(std::uint64_t node, char byte) { return node << 8 | static_cast<unsigned char>(byte); }

  std::bitset<256> first_bytes_;
  std::unordered_map<std::uint64_t, Node> edges_;  // a trie, whose root is node 0
  std::vector<AddedToken> tokens_;
};

}  // namespace chaku::detail
