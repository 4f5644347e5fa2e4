#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/unicode.hpp"
#include "chaku/chat/message.hpp"

namespace chaku {

namespace detail {
class EncodedPrompt;
}

/// A conversation written out for a model. It keeps the format's own words apart from the messages, so that no message
/// can write a control token.
class ChatPrompt {
 public:
  /// Appends the format's own words, in which a control token's text is that token.
  ChatPrompt& markup(std::string_view words) {
    text_ += words;
    return *this;
  }

  /// Appends a message's content, which stays plain text whatever it holds.
  ChatPrompt& text(std::string_view content) {
    plain_.push_back({text_.size(), text_.size() + content.size()});
    return markup(content);
  }

  /// All that has been appended.
  const std::string& str() const { return text_; }

 private:
  friend class ChatFormat;
  friend class detail::EncodedPrompt;

  struct Range {
    std::size_t begin, end;

    bool operator==(const Range&) const = default;
  };

  /// How many bytes at the front are the same in both, and markup in both or in neither.
  std::size_t shared_size(const ChatPrompt& other) const {
    std::size_t size =
        std::mismatch(text_.begin(), text_.end(), other.text_.begin(), other.text_.end()).first - text_.begin();
    const auto [own, others] = std::mismatch(plain_.begin(), plain_.end(), other.plain_.begin(), other.plain_.end());
    if (own != plain_.end()) size = std::min(size, own->begin);
    if (others != other.plain_.end()) size = std::min(size, others->begin);
    return size;
  }

  bool is_markup(std::size_t begin, std::size_t end) const {
    const auto next =
        std::partition_point(plain_.begin(), plain_.end(), [&](const Range& range) { return range.end <= begin; });
    return next == plain_.end() || next->begin >= end;
  }

  void truncate(std::size_t size) {
    text_.resize(size);
    while (!plain_.empty() && plain_.back().begin >= size) plain_.pop_back();
    if (!plain_.empty()) plain_.back().end = std::min(plain_.back().end, size);
  }

  std::string text_;
  std::vector<Range> plain_;  // in order
};

}  // namespace chaku
