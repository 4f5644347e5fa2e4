#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/grammar/alphabet.hpp"
#include "chaku/grammar/drafts.hpp"
#include "chaku/grammar/limits.hpp"
#include "chaku/tokenizer/pattern.hpp"

namespace chaku::detail::schema {

/// A search for a `pattern`, a character at a time, by PCRE2's DFA matcher. After a partial match, that matcher leaves
/// the paths that it is following in its workspace, and can restart from them. PCRE2 sees one stand-in for each class
/// of characters.
class Search {
 public:
  struct State {
    /// Sorted. Each is a place in the compiled pattern and a count of repeats. None before the first character.
    std::vector<std::pair<int, int>> paths{};
    bool is_after_word = false;  // for `\b`

    auto operator<=>(const State&) const = default;
  };

  [[gnu::cold]] Search(std::string_view pattern, Reading reading, Budget& budget) : budget_(&budget) {
    budget.spend(4096 + 256 * pattern.size());
    const Pcre2Spelling spelling(pattern, reading, budget);
    std::vector<CharacterSet> sets = spelling.sets();
    sets.push_back(spelling.words());
    alphabet_ = Alphabet::telling_apart(sets, budget);
    word_classes_ = classes_of(spelling.words());
    std::string whole = "(?s:.*)(?:";
    auto set = spelling.sets().begin();
    for (const char byte : spelling.text())
      whole += byte == Pcre2Spelling::set_mark ? spell(*set++) : std::string(1, byte);
    whole += ")(?s:.*)";
    budget.spend(8 * whole.size());
    int error = 0;
    PCRE2_SIZE offset = 0;
    constexpr std::uint32_t options =
        PCRE2_UTF | PCRE2_UCP | PCRE2_ANCHORED | PCRE2_DOLLAR_ENDONLY | PCRE2_NO_AUTO_POSSESS | PCRE2_NO_START_OPTIMIZE;
    code_.reset(
        pcre2_compile_8(reinterpret_cast<PCRE2_SPTR8>(whole.data()), whole.size(), options, &error, &offset, nullptr),
        pcre2_code_free_8);
    match_.reset(pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8);
    if (!match_ || (!code_ && error == PCRE2_ERROR_HEAP_FAILED)) throw std::bad_alloc();
    if (!code_) fail(ErrorCode::bad_argument, pcre2_message(error));
    std::size_t compiled_bytes = 0;  // a repeated group is compiled to copies of it
    pcre2_pattern_info_8(code_.get(), PCRE2_INFO_SIZE, &compiled_bytes);
    budget.spend(4 * compiled_bytes);
  }

  const Alphabet& alphabet() const { return alphabet_; }

  /// Whether a string that ends here has a match.
  bool accepts(const State& state) { return state == found() || run(state, "", 0) >= 0; }

  /// Once a match is found that does not need the string to end, there is one state, whatever follows.
  State settled(const State& state) {
    return state == found() || (word_classes_.empty() && run(state, "", PCRE2_NOTEOL) >= 0) ? found() : state;
  }

  State next(const State& state, int character_class) {
    if (state == found()) return state;
    std::string character;
    append_character(character, stand_in(character_class));
    // The leading `.*` takes any character, so this is always a partial match.
    run(state, character, PCRE2_PARTIAL_HARD);
    std::vector<std::pair<int, int>> paths(workspace_[1]);
    const int* path = &workspace_[header + workspace_[0] * capacity_ * path_size];
    for (std::size_t i = 0; i < paths.size(); ++i, path += path_size) paths[i] = {path[0], path[1]};
    std::sort(paths.begin(), paths.end());
    paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
    return {std::move(paths), word_classes_.contains(character_class)};
  }

 private:
  // The workspace is two lists of paths, after a header: which of them is current, and its length.
  static constexpr std::size_t header = 2;
  static constexpr std::size_t path_size = 3;

  static const State& found() {
    static const State state{{{-1, 0}}};
    return state;
  }

  /// Where the pattern has `\b`, it is a Chinese letter for a word's character, and else one for private use.
  int stand_in(int character_class) const {
    return character_class + (word_classes_.empty() ? 0 : word_classes_.contains(character_class) ? 0x4E00 : 0xE000);
  }

  std::set<int> classes_of(const CharacterSet& set) const {
    budget_->spend(alphabet_.cuts.size());
    std::set<int> classes;
    for (const auto& [first, last] : set) {
      classes.insert(alphabet_.classes.begin() + alphabet_.run_of(first),
                     alphabet_.classes.begin() + alphabet_.run_of(last) + 1);
    }
    budget_->spend(32 * classes.size());
    return classes;
  }

  std::string spell(const CharacterSet& set) const {
    std::string members;
    for (const int character_class : classes_of(set)) {
      const int number = stand_in(character_class);
      std::array<char, 8> digits{};
      members.append("\\x{").append(digits.data(), std::to_chars(digits.data(), digits.data() + 8, number, 16).ptr) +=
          '}';
    }
    return members.empty() ? "[^\\x{0}-\\x{10ffff}]" : "[" + members + "]";
  }

  int run(const State& state, std::string_view text, std::uint32_t options) {
    if (!state.paths.empty()) options |= PCRE2_DFA_RESTART | PCRE2_NOTBOL;
    const std::size_t start = state.is_after_word ? 1 : 0;
    const std::string subject = std::string(start, 'a').append(text);
    // The matcher takes time quadratic in its paths, and the least workspace that it needs tells how many they are.
    for (capacity_ = 16 + 2 * state.paths.size();; capacity_ *= 2) {
      budget_->spend(64 + 4 * capacity_ + capacity_ * capacity_ / 16);
      load(state);
      const int status = pcre2_dfa_match_8(code_.get(), reinterpret_cast<PCRE2_SPTR8>(subject.data()), subject.size(),
                                           start, options, match_.get(), nullptr, workspace_.data(), workspace_.size());
      if (status == PCRE2_ERROR_DFA_WSSIZE) continue;
      const bool is_expected =
          (options & PCRE2_PARTIAL_HARD) != 0 ? status == PCRE2_ERROR_PARTIAL : status >= PCRE2_ERROR_NOMATCH;
      if (!is_expected) fail(ErrorCode::unsupported, "PCRE2 cannot follow it: ", pcre2_message(status));
      return status;
    }
  }

  void load(const State& state) {
    workspace_.assign(header + 2 * capacity_ * path_size, 0);
    workspace_[1] = static_cast<int>(state.paths.size());
    for (std::size_t i = 0; i < state.paths.size(); ++i) {
      workspace_[header + i * path_size] = state.paths[i].first;
      workspace_[header + i * path_size + 1] = state.paths[i].second;
    }
  }

  Budget* budget_;
  Alphabet alphabet_;
  std::set<int> word_classes_;  // none unless the pattern has `\b`
  std::shared_ptr<pcre2_code_8> code_;
  std::shared_ptr<pcre2_match_data_8> match_;
  std::vector<int> workspace_;
  std::size_t capacity_ = 0;  // of each list
};

}  // namespace chaku::detail::schema
