#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/text/unicode.hpp"

namespace chaku {

/// Who speaks.
enum class Role { system, user, assistant };

/// The role's name as it is spelled above.
constexpr std::string_view to_string(Role role) {
  constexpr std::string_view names[] = {"system", "user", "assistant"};
  return names[detail::index_of(role, std::size(names), "Role")];
}

/// One turn of a conversation.
struct Message {
  Role role = Role::user;
  std::string content{};

  bool operator==(const Message&) const = default;
};

/// A conversation written out for a model. It keeps the format's own words apart from the messages, so that no message
/// can spell a control token.
class ChatPrompt {
 public:
  /// Appends the format's own words, in which a control token's spelling is that token.
  ChatPrompt& markup(std::string_view words) {
    text_ += words;
    return *this;
  }

  /// Appends a message's content, which stays plain text whatever it spells.
  ChatPrompt& text(std::string_view content) {
    plain_.push_back({text_.size(), text_.size() + content.size()});
    return markup(content);
  }

  /// All that has been appended.
  const std::string& str() const { return text_; }

 private:
  friend class ChatFormat;
  friend class Chat;

  struct Range {
    std::size_t begin, end;
  };

  bool is_markup(std::size_t begin, std::size_t end) const {
    const auto next = std::ranges::upper_bound(plain_, begin, {}, &Range::end);
    return next == plain_.end() || next->begin >= end;
  }

  /// If this prompt is `earlier`, then `reply` as the next message, then more: the reply from byte `from`, and the
  /// more.
  std::optional<ChatPrompt> continuation(std::string_view earlier, std::string_view reply, std::size_t from) const {
    auto range = std::ranges::lower_bound(plain_, earlier.size(), {}, &Range::begin);
    const auto part = [&](std::size_t begin, std::size_t end) {
      return std::string_view(text_).substr(begin, end - begin);
    };
    if (!text_.starts_with(earlier) || range == plain_.end() ||
        !detail::trim(part(earlier.size(), range->begin)).empty() ||
        detail::trim(part(range->begin, range->end)) != detail::trim(reply)) {
      return std::nullopt;
    }
    ChatPrompt rest;
    rest.text(reply.substr(from));
    std::size_t at = range->end;
    while (++range != plain_.end()) {
      rest.markup(part(at, range->begin)).text(part(range->begin, range->end));
      at = range->end;
    }
    return rest.markup(part(at, text_.size()));
  }

  std::string text_;
  std::vector<Range> plain_;  // in order
};

}  // namespace chaku
