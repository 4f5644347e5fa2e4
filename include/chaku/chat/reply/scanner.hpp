#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "chaku/chat/reply/markers.hpp"

namespace chaku::detail {

/// How far a reader has come with the text that it has.
enum class Progress { needs_more, done, failed };

/// Takes a tool's name, or a call's id, from the front of `text`.
inline std::string take_identifier(std::string_view& text) {
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
  const std::string_view word = text.substr(0, text.find_first_not_of(letters));
  text.remove_prefix(word.size());
  return std::string(word);
}

/// Takes words from the front of marked text that is still growing. It notes when an answer depended on where the text
/// ends. A reader then discards its step and repeats it with more text, so it does not matter how the text is cut.
struct Scanner {
  static constexpr std::size_t max_key_bytes = 256;

  const Markers& markers;
  std::string_view rest;
  bool is_last;  ///< no more text will come
  bool ran_out = false;

  bool needs_more() const { return ran_out && !is_last; }

  /// The outcome of a step that found what it looked for, or did not.
  Progress verdict(bool is_found) const {
    return needs_more() ? Progress::needs_more : is_found ? Progress::done : Progress::failed;
  }

  bool at_end() {
    ran_out = ran_out || rest.empty();
    return rest.empty();
  }

  void skip_blanks() { rest = trim_left(rest); }

  std::string_view take(std::size_t size) {
    const std::string_view front = rest.substr(0, size);
    rest.remove_prefix(front.size());
    return front;
  }

  /// Takes one byte, or else a marker's token, of which it gives what a reply shows.
  [[gnu::noinline]] std::string_view take_one() {
    for (const Markers::Marker& marker : markers.tokens()) {
      if (rest.front() != '\xFF' || !rest.starts_with(marker.marked)) continue;
      take(marker.marked.size());
      return marker.shown;
    }
    return take(1);
  }

  /// Takes this marked text if it comes next.
  [[gnu::noinline]] bool accept_exactly(std::string_view marked) {
    if (rest.starts_with(marked)) return take(marked.size()), true;
    ran_out = ran_out || marked.starts_with(rest);
    return false;
  }

  /// Takes a phrase, less the white space at its end. Any white space may stand before it, before its tags, and where
  /// it has some. A blank phrase is always there.
  [[gnu::noinline]] bool accept(std::string_view phrase) {
    const std::string_view start = rest;
    bool may_skip = true;
    for (const char byte : markers.marked(phrase)) {
      if (byte == ' ' || byte == '\n') {
        may_skip = true;
        continue;
      }
      if (std::exchange(may_skip, false) || byte == '<' || byte == '\xFF') skip_blanks();
      if (at_end() || take(1).front() != byte) return rest = start, false;
    }
    return true;
  }

  /// As `accept`, but a blank phrase never is.
  bool accept_some(std::string_view phrase) { return !trim(phrase).empty() && accept(phrase); }

  /// As `accept_some`, but it takes nothing.
  bool sees(std::string_view phrase) {
    const std::string_view start = rest;
    const bool is_there = accept_some(phrase);
    rest = start;
    return is_there;
  }

  /// Empty if there is none.
  std::string identifier() {
    skip_blanks();
    std::string word = take_identifier(rest);
    at_end();
    return word;
  }

  /// Takes a bare key and the phrase that ends it. Empty if there is none, or it has one of the `excluded` bytes.
  [[gnu::noinline]] std::string_view key_before(std::string_view phrase, std::string_view excluded = {}) {
    skip_blanks();
    const std::string_view start = rest;
    for (std::size_t size = 0; size <= max_key_bytes && !needs_more(); ++size) {
      if (accept(phrase)) return start.substr(0, size);
      if (at_end() || rest.front() == '\xFF' || rest.front() == '\n' || contains(excluded, take(1))) break;
    }
    return {};
  }
};

}  // namespace chaku::detail
