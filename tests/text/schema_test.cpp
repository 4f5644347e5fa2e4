// What a schema admits, and which schemas are refused.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <initializer_list>
#include <string>

#include "chaku/text/constraint.hpp"
#include "support/errors.hpp"
#include "support/strings.hpp"
#include "text/small_tokenizer.hpp"

namespace chaku::test {
namespace {

using JsonTexts = std::initializer_list<std::string_view>;

void expect_admits(const std::string& schema, JsonTexts accepted, JsonTexts refused) {
  const Constraint constraint = Constraint::json_schema(schema);
  for (const std::string_view text : accepted) EXPECT_TRUE(constraint.accepts(text)) << schema << " refuses " << text;
  for (const std::string_view text : refused) EXPECT_FALSE(constraint.accepts(text)) << schema << " accepts " << text;
}

void expect_matches(const std::string& pattern, JsonTexts accepted, JsonTexts refused) {
  const Constraint constraint = Constraint::json_schema(Json{{"pattern", pattern}}.dump());
  for (const std::string_view text : accepted)
    EXPECT_TRUE(constraint.accepts(Json(text).dump())) << pattern << ' ' << text;
  for (const std::string_view text : refused)
    EXPECT_FALSE(constraint.accepts(Json(text).dump())) << pattern << ' ' << text;
}

auto compiling(const std::string& schema) {
  return [schema] { Constraint::json_schema(schema); };
}

TEST(Schema, AcceptsNoInvalidInstanceOfTheTestSuite) {
  REQUIRE_PATH(shared_data("json-schema"));
  int compiled = 0;
  int accepted = 0;
  for (const std::string& name : names_in(shared_data("json-schema"))) {
    if (!name.ends_with(".json")) continue;
    for (const auto& group : nlohmann::ordered_json::parse(read_file(shared_data("json-schema") / name))) {
      try {
        const Constraint constraint = Constraint::json_schema(group["schema"].dump());
        ++compiled;
        for (const auto& instance : group["tests"]) {
          if (!constraint.accepts(instance["data"].dump())) continue;
          EXPECT_TRUE(instance["valid"]) << group["schema"] << " accepts " << instance["data"];
          ++accepted;
        }
      } catch (const Error& error) {
        const bool has_valid =
            std::ranges::any_of(group["tests"], [](const auto& one) { return one["valid"] == true; });
        EXPECT_TRUE(error.code() == ErrorCode::unsupported || !has_valid) << error.what();
      }
    }
  }
  EXPECT_GE(compiled, 125);
  EXPECT_GE(accepted, 202);
}

TEST(Schema, AnyJsonIsJustJson) {
  expect_admits("{}",
                {"0", "-0.5e+10", "true", "null", R"("é\n\u00e9\ud83d\ude00\/")", "[]", R"([1, {"a": [null]}])",
                 " {\n  \"\": {}\n}"},
                {"",     "01",     "1.",      ".5",        "+1",       "1e",           "-",      "tru", "nulll",
                 "[1,]", "[,1]",   "[1 2]",   "[1}",       R"({"a"})", R"({"a": 1,})", "{a: 1}", "1 1", "1,",
                 "[]]",  "\"\n\"", R"("\x")", R"("\u12")", "NaN"});
  EXPECT_TRUE(Constraint::any_json().accepts("[1]"));
  EXPECT_TRUE(Constraint::json_object().accepts(R"({"a": [1]})"));
  EXPECT_FALSE(Constraint::json_object().accepts("[1]"));
}

TEST(Schema, AStringIsUnicode) {
  expect_admits("{}", {"\"\xF4\x8F\xBF\xBF\"", "\"\xED\x9F\xBF\""},
                {R"("\ud83d")", R"("\ude00")", R"("\ud83d\u0041")", "\"\xC0\x80\"", "\"\xE0\x9F\xBF\"",
                 "\"\xED\xA0\x80\"", "\"\xF4\x90\x80\x80\"", "\"\xC3\"", "\"\x80\"", "\"\xFF\""});
  expect_admits(R"({"minLength": 2, "maxLength": 2})", {R"("😀é")", R"("\ud83d\ude00\n")"}, {R"("😀")", R"("abc")"});
}

TEST(Schema, WhiteSpaceDigitsAndNestingAreBounded) {
  const Constraint any = Constraint::any_json();
  EXPECT_TRUE(any.accepts(Json::parse(R"({"a": [[[{"b": 1}]]]})").dump(4)));
  EXPECT_TRUE(any.accepts(times(32, "[") + times(32, "]")));
  for (const std::string& text :
       {"[" + times(9, " ") + "]", std::string("[\n\n\n]"), times(5, " ") + "1", std::string("{} "), times(20, "1"),
        "0." + times(21, "1"), std::string("1e100"), times(33, "[") + times(33, "]")}) {
    EXPECT_FALSE(any.accepts(text)) << text;
  }
}

TEST(Schema, IntegerRangesAreExact) {
  for (const int min : {-120, -10, -1, 0, 7, 99}) {
    for (const int width : {6, 10, 101}) {
      for (const int factor : {1, 7}) {
        const Json schema{
            {"type", "integer"}, {"minimum", min}, {"exclusiveMaximum", min + width + 0.5}, {"multipleOf", factor}};
        const Constraint constraint = Constraint::json_schema(schema.dump());
        for (int n = -130; n < 210; ++n) {
          EXPECT_EQ(constraint.accepts(std::to_string(n)), n >= min && n <= min + width && n % factor == 0)
              << schema << n;
        }
      }
    }
  }
  expect_admits(R"({"type": "integer", "minimum": 9223372036854775806})", {"9223372036854775807"},
                {"9223372036854775805", "9223372036854775808"});
}

TEST(Schema, NumberRangesHoldForTheNearestDouble) {
  expect_admits(R"({"exclusiveMinimum": 0, "exclusiveMaximum": 1})", {"0.5", "0.00000000000001", "0.99999999999999"},
                {"0", "0.0", "1", "1.0", "-0.5", "0.99999999999999999", "5e1"});
  expect_admits(R"({"minimum": -0.1, "maximum": 0.3})", {"-0.1", "0.30", "0"}, {"-0.11", "0.30000000000001"});
  expect_admits(R"({"minimum": -1e300, "maximum": 1e-300})", {"0", "-5.5"}, {"0.00000000000001"});
  expect_admits(R"({"maximum": 1e20})", {"5.5"}, {"1e21"});
}

TEST(Schema, PropertiesComeInOrderAndOnlyOnce) {
  const std::string listed =
      R"("properties": {"z": {"type": "integer"}, "a": {"type": "null"}, "m": {}}, "required": ["a"])";
  expect_admits("{" + listed + "}", {R"({"a": null})", R"({"z": 1, "a": null, "m": 2})"},
                {"{}", R"({"z": 1})", R"({"a": null, "z": 1})", R"({"a": null, "a": null})", R"({"a": null, "b": 1})"});
  expect_admits("{" + listed + R"(, "additionalProperties": {"type": "string"}})",
                {R"({"a": null, "b": "", "zz": ""})"},
                {R"({"a": null, "b": 1})", R"({"a": null, "z": ""})", R"({"a": null, "\u007a": ""})",
                 R"({"a": null, "b": "", "c": "", "b": ""})"});
  expect_admits(R"({"minProperties": 2, "maxProperties": 2})", {R"({"a": 1, "b": 1})"},
                {R"({"a": 1})", R"({"a": 1, "a": 1})", R"({"a": 1, "b": 1, "c": 1})"});
}

TEST(Schema, AlternativesAreNotMixed) {
  expect_admits(
      R"({"anyOf": [{"prefixItems": [{"const": 1}, {"const": "a"}]}, {"prefixItems": [{"maximum": 12}, {"const": "b"}]}]})",
      {R"([1, "a"])", R"([1, "b"])", R"([12, "b"])"}, {R"([12, "a"])", R"([13, "b"])"});
  expect_admits(R"({"type": "string", "maxLength": 1, "enum": ["a", "bc", 1]})", {R"("a")"}, {R"("bc")", "1"});
  expect_admits(R"({"enum": [[1], ["a"], {"k": 1}, {"j": 1}], "items": {"type": "string"}, "required": ["k"]})",
                {R"([ "a" ])", R"({"k":1})"}, {"[1]", R"({"j": 1})", "[]", "{}"});
}

TEST(Schema, AmbiguousRecursionDoesNotMultiply) {
  const Constraint constraint = Constraint::json_schema(R"({"anyOf": [
      {"type": "array", "items": {"$ref": "#"}}, {"type": "array", "items": {"$ref": "#"}, "maxItems": 5}]})");
  EXPECT_TRUE(constraint.accepts(times(32, "[") + times(32, "]")));
}

TEST(Schema, OneOfNeedsBranchesThatExcludeEachOther) {
  const std::string branches = R"("oneOf": [{"type": "object", "properties": {"is": {"const": 1}}},
                                            {"type": "object", "properties": {"is": {"const": 2}}}])";
  expect_admits("{" + branches + R"(, "discriminator": {"propertyName": "is"}})", {R"({"is": 2})"},
                {"{}", R"({"is": 3})"});
  expect_admits("{" + branches + R"(, "required": ["is"]})", {R"({"is": 1})"}, {"{}"});
  expect_admits(R"({"oneOf": [{"type": "null"}, {"const": 1}, {"enum": [2, 3]}]})", {"null", "1", "3"}, {"4"});
  EXPECT_THAT(compiling("{" + branches + "}"), fails(ErrorCode::unsupported, "oneOf"));
  EXPECT_THAT(compiling(R"({"oneOf": [{"type": "integer"}, {"const": 1.0}]})"), fails(ErrorCode::unsupported, "oneOf"));
}

TEST(Schema, APatternIsASearchInTheDecodedString) {
  expect_matches("b+c", {"bc", "abbcd", "\nbc\n"}, {"", "b c"});
  expect_matches("^a|b$", {"ax", "xb"}, {"xa", "bx", "b\n", "\na"});
  expect_matches(R"(^(?P<n>ab|c){2,3}?[^"\n]\.é{2,}x{$)", {"abc😀.ééx{", "cccc.éééx{"},
                 {"ab1.ééx{", "cc\".ééx{", "cc1.éx{"});
  expect_matches(R"(^[\w-.]\x41[\t-\r]$)", {"-A\n", ".A\t"}, {",A\n", "-A "});
  expect_matches("", {"", "a"}, {});
  expect_admits(R"({"pattern": "^é😀$"})", {R"("\u00E9\ud83d\ude00")"}, {R"("\u00e8😀")"});
  expect_admits(R"({"allOf": [{"pattern": "a"}, {"pattern": "b"}]})", {R"("ba")"}, {R"("a")", R"("b")"});
}

TEST(Schema, APatternMatchesOnlyWhatBothDialectsDo) {
  for (const char* digit : {R"(^\d$)", R"(^[^\D]$)"}) expect_matches(digit, {"7"}, {"a", "٣"});
  for (const char* other : {R"(^\D$)", R"(^[^\d]$)"}) expect_matches(other, {"a", "中"}, {"7", "٣"});
  expect_matches(R"(^\w\W$)", {"a "}, {"é ", "aé"});
  expect_matches(R"(^\s\S$)", {" é", "\u3000a"}, {"\u0085a", " \u0085", "\uFEFFa", " \uFEFF"});
  expect_matches("^.$", {"a"}, {"\n", "\r", "\u2028"});
}

TEST(Schema, FormatsAreEnforced) {
  expect_admits(R"({"format": "date"})", {R"("2024-02-29")", R"("2000-02-29")", R"("0001-12-31")"},
                {R"("2023-02-29")", R"("1900-02-29")", R"("2024-04-31")", R"("0000-01-01")"});
  expect_admits(R"({"format": "date-time"})", {R"("2024-05-01T23:59:59.5+01:00")"}, {R"("2024-05-01T24:00:00Z")"});
  expect_admits(R"({"format": "ipv6"})", {R"("::")", R"("fe80::1")", R"("1:2:3:4:5:6:7:8")"}, {R"("1::2::3")"});
  expect_admits(R"({"format": "uri"})", {R"("https://a.org/b?c=%20#d")"}, {R"("a.org")", R"("http://a.org/ ")"});
}

TEST(Schema, WhatWouldBeIgnoredIsRefusedByNameAndPlace) {
  for (const std::string keyword :
       {"not", "if", "uniqueItems", "patternProperties", "propertyNames", "contains", "nullable", "$id"}) {
    EXPECT_THAT(compiling(R"({"properties": {"a": {"items": {")" + keyword + R"(": true}}}})"),
                fails(ErrorCode::unsupported, "at #/properties/a/items: the keyword \"" + keyword + '"'));
  }
  EXPECT_THAT(compiling(R"({"format": "colour"})"), fails(ErrorCode::unsupported, R"("format" "colour")"));
  EXPECT_THAT(compiling(R"({"multipleOf": 0.5})"), fails(ErrorCode::unsupported, "multipleOf"));
  EXPECT_THAT(compiling(R"({"items": [{}]})"), fails(ErrorCode::unsupported, "prefixItems"));
  EXPECT_THAT(compiling(R"({"const": 18446744073709551615})"), fails(ErrorCode::unsupported, "63 bits"));
  EXPECT_THAT(compiling(R"({"$ref": "other.json"})"), fails(ErrorCode::unsupported, "$ref"));
  for (const std::string part : {"(?=", "(?<!", "(?i", "\\b", "\\1", "\\p", "*+", "{,", "[]", "\\ud800"}) {
    EXPECT_THAT(compiling(Json{{"pattern", "a" + part + "a)"}}.dump()),
                fails(ErrorCode::unsupported, '"' + part + "\" is not supported"));
  }
}

TEST(Schema, AMalformedOneIsAnError) {
  for (const char* schema : {"",
                             "{",
                             "[]",
                             "1",
                             R"({"type": "text"})",
                             R"({"type": null})",
                             R"({"minLength": -1})",
                             R"({"maxItems": 1.5})",
                             R"({"required": true})",
                             R"({"anyOf": []})",
                             R"({"items": 1})",
                             R"({"multipleOf": 0})",
                             R"({"$ref": "#/a"})",
                             R"({"$ref": "#"})",
                             R"({"pattern": "("})",
                             R"({"pattern": "a)(b"})",
                             R"({"pattern": "*"})",
                             R"({"pattern": "[b-a]"})",
                             R"({"pattern": "a{2,1}"})",
                             R"({"exclusiveMinimum": true})"}) {
    EXPECT_THAT(compiling(schema), fails(ErrorCode::bad_argument, "the schema")) << schema;
  }
}

TEST(Schema, OneThatAdmitsNothingIsAnError) {
  for (const char* schema : {"false", R"({"enum": []})", R"({"type": "integer", "minimum": 0.1, "maximum": 0.9})",
                             R"({"type": "string", "pattern": "a^"})",
                             R"({"type": "string", "pattern": "^(aa)+$", "minLength": 3, "maxLength": 3})",
                             R"({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]})",
                             R"({"type": "array", "items": false, "minItems": 1})"}) {
    EXPECT_THAT(compiling(schema), fails(ErrorCode::bad_argument, "admits no value")) << schema;
  }
}

TEST(Schema, OnePastALimitIsAnError) {
  const auto is_past = [](const char* limit) { return fails(ErrorCode::bad_argument, limit); };
  EXPECT_THAT(compiling(times(1 << 20, " ") + "{}"), is_past("1048576 bytes"));
  EXPECT_THAT(compiling(R"({"enum": [)" + times(1 << 16, "0,") + "0]}"), is_past("65536 JSON values"));
  EXPECT_THAT(compiling(times(64, R"({"items":)") + "{}" + times(64, "}")), is_past("64 levels"));
  EXPECT_THAT(compiling(Json{{"pattern", times(2049, "a")}}.dump()), is_past("2048 bytes"));
  EXPECT_THAT(compiling(R"({"allOf": [)" + times(40, R"({"anyOf": [{}, {}]},)") + "{}]}"), is_past("too complex"));
  EXPECT_THAT(compiling(R"({"pattern": "^(\\w+\\s?){1,50}$"})"), is_past("too complex"));
  EXPECT_THAT(compiling(R"({"pattern": "a", "minLength": 2000000000})"), is_past("too complex"));
}

}  // namespace
}  // namespace chaku::test
