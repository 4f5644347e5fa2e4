#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/text/schema/dialect.hpp"
#include "chaku/text/schema/limits.hpp"
#include "chaku/text/tokenizers/pattern.hpp"

namespace chaku::detail::schema {

/// A search for a `pattern`, a character at a time, by PCRE2's DFA matcher. After a partial match, that matcher leaves
/// the paths that it is following in its workspace, and can restart from them.
class Search {
 public:
  /// The paths, sorted: each is a place in the compiled pattern and a count of repeats. None before the first
  /// character.
  using State = std::vector<std::pair<int, int>>;

  [[gnu::cold]] Search(std::string_view pattern, Budget& budget) : budget_(&budget) {
    budget.spend(4096 + 256 * pattern.size());
    const Pcre2Spelling spelling(pattern);
    cuts_ = spelling.cuts();
    const std::string whole = "(?s:.*)(?:" + spelling.text() + ")(?s:.*)";
    budget.spend(8 * whole.size());
    int error = 0;
    PCRE2_SIZE offset = 0;
    constexpr std::uint32_t options =
        PCRE2_UTF | PCRE2_ANCHORED | PCRE2_DOLLAR_ENDONLY | PCRE2_NO_AUTO_POSSESS | PCRE2_NO_START_OPTIMIZE;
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

  /// As `Pcre2Spelling::cuts`.
  const std::set<char32_t>& cuts() const { return cuts_; }

  /// Whether a string that ends here has a match.
  bool accepts(const State& state) { return state == found() || run(state, "", 0) >= 0; }

  /// Once a match is found that does not need the string to end, there is one state, whatever follows.
  State settled(const State& state) { return state == found() || run(state, "", PCRE2_NOTEOL) >= 0 ? found() : state; }

  State next(const State& state, char32_t code) {
    if (state == found()) return state;
    std::string character;
    append_character(character, static_cast<std::int32_t>(code));
    // The leading `.*` takes any character, so this is always a partial match.
    run(state, character, PCRE2_PARTIAL_HARD);
    State paths(workspace_[1]);
    const int* path = &workspace_[header + workspace_[0] * capacity_ * path_size];
    for (std::size_t i = 0; i < paths.size(); ++i, path += path_size) paths[i] = {path[0], path[1]};
    std::sort(paths.begin(), paths.end());
    paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
    return paths;
  }

 private:
  // The workspace is two lists of paths, after a header: which of them is current, and its length.
  static constexpr std::size_t header = 2;
  static constexpr std::size_t path_size = 3;

  static const State& found() {
    static const State state{{-1, 0}};
    return state;
  }

  int run(const State& state, std::string_view text, std::uint32_t options) {
    if (!state.empty()) options |= PCRE2_DFA_RESTART | PCRE2_NOTBOL;
    // The matcher takes time quadratic in its paths, and the least workspace that it needs tells how many they are.
    for (capacity_ = 16 + 2 * state.size();; capacity_ *= 2) {
      budget_->spend(64 + 4 * capacity_ + capacity_ * capacity_ / 16);
      load(state);
      const int status = pcre2_dfa_match_8(code_.get(), reinterpret_cast<PCRE2_SPTR8>(text.data()), text.size(), 0,
                                           options, match_.get(), nullptr, workspace_.data(), workspace_.size());
      if (status == PCRE2_ERROR_DFA_WSSIZE) continue;
      const bool is_expected =
          (options & PCRE2_PARTIAL_HARD) != 0 ? status == PCRE2_ERROR_PARTIAL : status >= PCRE2_ERROR_NOMATCH;
      if (!is_expected) fail(ErrorCode::unsupported, "PCRE2 cannot follow it: ", pcre2_message(status));
      return status;
    }
  }

  void load(const State& state) {
    workspace_.assign(header + 2 * capacity_ * path_size, 0);
    workspace_[1] = static_cast<int>(state.size());
    for (std::size_t i = 0; i < state.size(); ++i) {
      workspace_[header + i * path_size] = state[i].first;
      workspace_[header + i * path_size + 1] = state[i].second;
    }
  }

  Budget* budget_;
  std::set<char32_t> cuts_;
  std::shared_ptr<pcre2_code_8> code_;
  std::shared_ptr<pcre2_match_data_8> match_;
  std::vector<int> workspace_;
  std::size_t capacity_ = 0;  // of each list
};

}  // namespace chaku::detail::schema
