#include <gmock/gmock.h>

#include <string>
#include <utility>
#include <vector>

#include "chaku/jinja/template.hpp"
#include "support/errors.hpp"
#include "support/small_tokenizer.hpp"
#include "support/strings.hpp"

namespace chaku::test {
namespace {

namespace jinja = detail::jinja;

jinja::Text rendered(const std::string& source, const std::string& variables = "{}", std::size_t steps = 0) {
  return jinja::Template(source).render(jinja::from_json(variables, "the variables").dict(), 1'720'180'800, steps);
}

TEST(Jinja, GivesWhatTransformersDoesOrSaysWhatIsNotImplemented) {
  REQUIRE_PATH(generated("templates/language.json"));
  const Json cases = read_json_file(generated("templates/language.json"));
  int unimplemented = 0;
  for (const std::string group : {"written", "random"}) {
    ASSERT_GT(cases[group].size(), 300);
    for (std::size_t i = 0; i < (group == "random" ? cases_to_run(cases[group].size()) : cases[group].size()); ++i) {
      const Json& one = cases[group][i];
      try {
        EXPECT_EQ(Json(jinja::to_utf8(rendered(one[0], cases["variables"]))), one[1]) << one[0];
      } catch (const Error& error) {
        if (one[1].is_null()) continue;
        EXPECT_TRUE(group == "random" && error.code() == ErrorCode::unsupported) << one[0] << error.what();
        ++unimplemented;
      }
    }
  }
  EXPECT_LT(unimplemented, cases["random"].size() / 200);
}

TEST(Jinja, NamesTheLineAndTheCauseOfAnError) {
  using enum ErrorCode;
  const std::vector<std::tuple<std::string, ErrorCode, std::string>> cases{
      {"a\n{{ 'a'|wordwrap }}", unsupported, "line 2: the filter \"wordwrap\" is not implemented"},
      {"{{ 1 is filter }}", unsupported, "the test \"filter\""},
      {"{{ 'a'.expandtabs() }}", unsupported, "the string method expandtabs"},
      {"{{ lipsum() }}", unsupported, "the function lipsum"},
      {"{{ 2 ** 64 }}", unsupported, "more than 63 bits"},
      {"{% include '/etc/hostname' %}", unsupported, "the statement include"},
      {"{% import 'a' as b %}", unsupported, "the statement import"},
      {"{{ ''.__class__.__mro__ }}", bad_argument, "\"__class__\" is undefined"},
      {"\n\n{{ raise_exception('No \x1b[m') }}", bad_argument, "line 3: No ?[m"},
      {"{{ [].append(1) }}", bad_argument, "append, which would change a value"},
      {"{% if a %}\n{% endfor %}", bad_file, "line 2: the statement \"endfor\""},
      {"\xff", bad_file, "not UTF-8"}};
  for (const auto& one : cases) {
    EXPECT_THAT([&] { rendered(std::get<0>(one)); }, fails(std::get<1>(one), std::get<2>(one))) << std::get<0>(one);
  }
}

TEST(Jinja, KeepsInputApartFromTheTemplatesOwnWords) {
  // The input is made of "x", and the template's own words of "o".
  for (const std::string expression : {"'o' + a",
                                       "a ~ 'o'",
                                       "(a + 'o')[::-1]",
                                       "(a ~ 'o').split()|join",
                                       "'o'.join(a)",
                                       "a.replace(' ', 'o')",
                                       "(a + 'o')|upper|lower|title|trim",
                                       "[a, 'o']|tojson",
                                       "{a: 'o'}",
                                       "'o%s' % a",
                                       "(a + '%s') % 'o'",
                                       "'{}o'.format(a)",
                                       "(a + '{}').format('o')",
                                       "('o' + a).partition('x')|join",
                                       "[a, 'x', 'o']|unique|sort|join",
                                       "(a + 'o')|e|indent",
                                       "(a + 'o')|list|batch(2)|list",
                                       "{a: 1, 'x x': 'o'}|dictsort",
                                       "strftime_now(a) ~ strftime_now('o')",
                                       "a * 2 ~ 'o'"}) {
    const jinja::Text text =
        rendered("{% macro f() %}{{ " + expression + " }}{% endmacro %}{% set y %}{{ f() }}{% endset %}{{ y }}",
                 R"({"a": "x x"})");
    const auto count = [&](char32_t character) { return std::ranges::count(text, character); };
    EXPECT_GT(count(U'x') + count(U'X'), 0) << expression;
    EXPECT_GT(count(U'o' | jinja::markup_bit), 0) << expression;
    const int own_x = detail::contains(expression, "[a, 'x'") ? 1 : 0;
    EXPECT_EQ(count(U'x' | jinja::markup_bit) + count(U'X' | jinja::markup_bit), own_x) << expression;
  }
}

TEST(Jinja, RefusesATemplateThatPassesALimit) {
  const auto growing = [](const std::string& first, const std::string& next, int turns, const std::string& then = "") {
    return "{% set n = namespace(x=" + first + ") %}{% for i in range(" + std::to_string(turns) +
           ") %}{% set n.x = " + next + " %}{% endfor %}" + then;
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {times(1 << 18, "a") + "a", "the limit is 262144"},
      {"{{ " + times(200, "(") + times(200, ")") + " }}", "nests deeper"},
      {"{{ " + times(200, "not ") + "1 }}", "nests deeper"},
      {"{{ " + times(200, "-") + "1 }}", "nests deeper"},
      {"{{ 1" + times(500, "+1") + " }}", "nests deeper"},
      {"{{ a" + times(500, "|d") + " }}", "nests deeper"},
      {"{% for " + times(200, "(") + times(200, ")") + " %}", "nests deeper"},
      {times(200, "{% if 1 %}"), "nests deeper"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests deeper"},
      {"{% for i in [1] recursive %}{{ loop([1]) }}{% endfor %}", "nests deeper"},
      {growing("[]", "[n.x]", 1000), "nests deeper"},
      {"{{ range(10 ** 9) }}", "a range is longer"},
      {"{% for i in range(2000) %}{{ 'a' * 1000 }}{% endfor %}", "writes more"},
      {"{{ 'ab' * 9223372036854775807 }}", "steps"},
      {"{{ [1, 2] * 10 ** 12 }}", "steps"},
      {"{{ 'a'.center(10 ** 12) }}", "steps"},
      {"{{ [[1]]|tojson(indent=10 ** 12) }}", "steps"},
      {"{{ ('a' * 10 ** 5).replace('a', 'a' * 10 ** 5) }}", "steps"},
      {"{{ ('a' * 10 ** 5 + 'b') in 'a' * 10 ** 6 }}", "steps"},
      {growing("'a'", "n.x + n.x", 99), "steps"},
      {growing("[]", "[n.x, n.x]", 60, "{{ n.x == n.x }}"), "steps"},
      {"{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "steps"}};
  const std::size_t spent = jinja::max_steps(0) / 10 * 9;  // the rest is enough to build each case's operands
  for (const auto& one : cases) {
    EXPECT_THAT([&] { rendered(one.first, "{}", spent); }, fails(ErrorCode::bad_file, one.second))
        << one.first.substr(0, 100);
  }
}

TEST(Jinja, AllowsMoreForALongerInput) {
  const std::string text = times(1'100'000, "a");
  EXPECT_EQ(rendered("{{ a|trim + a }}", Json{{"a", text}}.dump()).size(), 2 * text.size());
}

}  // namespace
}  // namespace chaku::test
