#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace chaku::detail::schema {

/// Some byte strings, each with a number of the caller's. They are sorted, so those with one prefix are a range.
class Words {
 public:
  struct Word {
    std::string text;
    int value = 0;
  };

  /// The words that begin with the `size` bytes read so far.
  struct Prefix {
    int begin = 0;
    int end = 0;
    int size = 0;

    bool is_live() const { return begin < end; }
    bool operator==(const Prefix&) const = default;
  };

  Words() = default;
  template <class = void>
  explicit Words(std::vector<Word> words) : words_(std::move(words)) {
    std::sort(words_.begin(), words_.end(), [](const Word& a, const Word& b) { return a.text < b.text; });
  }

  const Word& operator[](int index) const { return words_[index]; }
  Prefix all() const { return {0, static_cast<int>(words_.size())}; }

  template <class = void>
  Prefix after(const Prefix& prefix, char byte) const {
    const auto next_byte = [&](const Word& word) {
      return prefix.size < std::ssize(word.text) ? static_cast<unsigned char>(word.text[prefix.size]) : -1;
    };
    const auto range = std::ranges::equal_range(words_.begin() + prefix.begin, words_.begin() + prefix.end,
                                                int{static_cast<unsigned char>(byte)}, {}, next_byte);
    return {static_cast<int>(range.begin() - words_.begin()), static_cast<int>(range.end() - words_.begin()),
            prefix.size + 1};
  }

  template <class = void>
  Prefix after(Prefix prefix, std::string_view bytes) const {
    for (const char byte : bytes) prefix = after(prefix, byte);
    return prefix;
  }

  /// Those of the words that go on with anything from `first` to `last`.
  template <class = void>
  Prefix between(const Prefix& prefix, std::string_view first, std::string_view last) const {
    const auto first_where = [&](const auto& test) {
      const auto is_before = [&](const Word& word) { return !test(std::string_view(word.text).substr(prefix.size)); };
      return static_cast<int>(
          std::partition_point(words_.begin() + prefix.begin, words_.begin() + prefix.end, is_before) - words_.begin());
    };
    return {first_where([&](std::string_view rest) { return rest >= first; }),
            first_where([&](std::string_view rest) { return rest.substr(0, last.size()) > last; }), prefix.size};
  }

  template <class Test>
  bool any_of(const Prefix& prefix, const Test& test) const {
    return std::any_of(words_.begin() + prefix.begin, words_.begin() + prefix.end, test);
  }

  /// The word that is just this prefix, or null.
  const Word* whole(const Prefix& prefix) const {
    return prefix.is_live() && std::ssize(words_[prefix.begin].text) == prefix.size ? &words_[prefix.begin] : nullptr;
  }

 private:
  std::vector<Word> words_;
};

}  // namespace chaku::detail::schema
