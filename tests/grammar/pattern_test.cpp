// A pattern's DFA against PCRE2's matcher.
#include <gtest/gtest.h>

#include <memory>
#include <random>
#include <string>
#include <vector>

#include "chaku/grammar/dfa.hpp"
#include "chaku/tokenizer/pattern.hpp"

namespace chaku::test {
namespace {

// NOLINTNEXTLINE(misc-no-recursion)
std::string random_pattern(std::mt19937& random, int depth) {
  const auto pick = [&](const std::vector<std::string>& choices) { return choices[random() % choices.size()]; };
  std::string pattern;
  for (auto items = random() % 4; items > 0; --items) {
    if (random() % 4 == 0) {
      pattern += pick({"^", "^", "$", "$", "\\b", "\\B"});
      continue;
    }
    const bool is_group = depth > 0 && random() % 3 == 0;
    pattern += is_group ? "(" + random_pattern(random, depth - 1) + ")" : pick({"a", "b", "-", ".", "[ab]", "[^a]"});
    pattern += pick({"", "", "", "*", "+", "?", "*?", "{0}", "{2}", "{2,}", "{1,2}", "{0,3}"});
  }
  return depth > 0 && random() % 4 == 0 ? pattern + "|" + random_pattern(random, depth - 1) : pattern;
}

TEST(PatternDfa, AcceptsTheStringsInWhichPcre2FindsAMatch) {
  std::vector<std::string> texts{""};
  for (std::size_t i = 0; texts[i].size() < 4; ++i) {
    for (const char letter : {'a', 'b', '-'}) texts.push_back(texts[i] + letter);
  }
  const std::shared_ptr<pcre2_match_data_8> match(pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8);
  const auto bytes = [](const std::string& text) { return reinterpret_cast<PCRE2_SPTR8>(text.c_str()); };
  std::mt19937 random(1);
  int matches = 0;
  int misses = 0;
  for (int round = 0; round < 300; ++round) {
    const std::string body = random_pattern(random, 2);
    const std::string pattern = round % 2 == 0 ? body : "^(" + body + ")$";
    int error = 0;
    PCRE2_SIZE offset = 0;
    const std::shared_ptr<pcre2_code_8> code(
        pcre2_compile_8(bytes(pattern), pattern.size(), PCRE2_NO_START_OPTIMIZE | PCRE2_NO_DOTSTAR_ANCHOR, &error,
                        &offset, nullptr),
        pcre2_code_free_8);
    ASSERT_TRUE(code) << pattern;
    detail::schema::Budget budget;
    const detail::schema::Dfa<> dfa(detail::schema::Search<>(pattern, {}, budget), budget);
    for (const std::string& text : texts) {
      int state = 0;
      for (const char letter : text) state = state < 0 ? state : dfa.next(state, dfa.class_of(letter));
      const bool is_found = pcre2_match_8(code.get(), bytes(text), text.size(), 0, 0, match.get(), nullptr) >= 0;
      ASSERT_EQ(state >= 0 && dfa.distances()[state] == 0, is_found) << pattern << " in " << text;
      ++(is_found ? matches : misses);
    }
  }
  EXPECT_GT(matches, 10'000);
  EXPECT_GT(misses, 10'000);
}

}  // namespace
}  // namespace chaku::test
