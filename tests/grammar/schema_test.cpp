// What a schema admits, and which schemas are refused.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <initializer_list>
#include <string>
#include <utility>

#include "chaku/chat/constraint.hpp"
#include "support/errors.hpp"
#include "support/small_tokenizer.hpp"
#include "support/strings.hpp"

namespace chaku::test {
namespace {

using JsonTexts = std::initializer_list<std::string_view>;

void expect_admits(const std::string& schema, JsonTexts accepted, JsonTexts refused,
                   SchemaMode mode = SchemaMode::exact) {
  const Constraint constraint = Constraint::json_schema(schema, {mode});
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

TEST(Schema, AgreesWithTheTestSuite) {
  REQUIRE_PATH(shared_data("json-schema"));
  int compiled = 0;
  int instances = 0;
  for (const std::string& name : names_in(shared_data("json-schema"))) {
    if (!name.ends_with(".json")) continue;
    for (const auto& group : nlohmann::ordered_json::parse(read_file(shared_data("json-schema") / name))) {
      SCOPED_TRACE(group["schema"].dump());
      try {
        const Constraint lenient = Constraint::json_schema(group["schema"].dump(), {SchemaMode::lenient});
        for (const auto& one : group["tests"])
          EXPECT_TRUE(one["valid"] == false || lenient.accepts(one["data"].dump())) << one;
        const Constraint exact = Constraint::json_schema(group["schema"].dump());
        for (const auto& one : group["tests"])
          EXPECT_EQ(exact.accepts(one["data"].dump()), one["valid"] == true) << one;
        ++compiled;
        instances += static_cast<int>(group["tests"].size());
      } catch (const Error& error) {
        const bool has_valid =
            std::ranges::any_of(group["tests"], [](const auto& one) { return one["valid"] == true; });
        EXPECT_TRUE(error.code() == ErrorCode::unsupported || !has_valid) << error.what();
      }
    }
  }
  EXPECT_GE(compiled, 151);
  EXPECT_GE(instances, 501);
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
  for (const std::string& text :
       {Json::parse(R"({"a": [[[{"b": 1}]]]})").dump(8), times(32, "[") + times(32, "]"), std::string("\r\n{\r\n}\r\n"),
        std::string("1 \n"), times(308, "9"), "0." + times(399, "1")}) {
    EXPECT_TRUE(any.accepts(text)) << text;
  }
  for (const std::string& text : {"[" + times(17, " ") + "]", "[" + times(5, "\n") + "]", times(9, " ") + "1",
                                  "{}" + times(9, " "), times(309, "9"), "0." + times(400, "1"), times(25, "1") + "e1",
                                  std::string("2e308"), times(33, "[") + times(33, "]")}) {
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
  expect_admits(R"({"type": "integer", "minimum": 9223372036854775806})",
                {"9223372036854775807", "9223372036854775808"}, {"9223372036854775805"});
  expect_admits(R"({"enum": [0, 1000000000000000000000001], "exclusiveMinimum": 1000000000000000000000000})",
                {"1000000000000000000000001"}, {"1e24", "0"});
}

TEST(Schema, NumberRangesHoldForTheNearestDouble) {
  expect_admits(R"({"exclusiveMinimum": 0, "exclusiveMaximum": 1})", {"0.5", "5e-324", "0.9999999999999999", "50E-02"},
                {"0", "0.0", "1", "1.0", "-0.5", "0.99999999999999999", "5e1", "1e-400"});
  expect_admits(R"({"minimum": -0.1, "maximum": 0.3})", {"-0.1", "0.30", "0", "-0.0"},
                {"-0.11", "0.30000000000000004"});
  expect_admits(R"({"minimum": -1e300, "maximum": 1e-300})", {"0", "-5.5", "1e-300"}, {"0.00000000000001", "-1e301"});
  expect_admits(R"({"minimum": 0, "exclusiveMinimum": true})", {"1"}, {"0"});
}

TEST(Schema, ANumberMayHaveAnySpellingUnlessStrict) {
  const std::string digit = R"({"type": "integer", "minimum": 0, "maximum": 10})";
  expect_admits(digit, {"1.0", "1e1", "0.1e+1", "100e-1", "-0", "0e9"}, {"1.5", "1e-1", "1e2"});
  expect_admits(digit, {"0", "10"}, {"1.0", "1e1", "-0", "1 "}, SchemaMode::strict);
  expect_admits(R"({"enum": [1, -2.5]})", {"1.00", "-25e-1"}, {"10", "2.5"});
  expect_admits(R"({"multipleOf": 0.01})", {"19.99", "0.07", "1e30"}, {"0.001"});
  expect_admits(R"({"type": "integer", "multipleOf": 1.5})", {"3", "-6.0"}, {"1.5", "4"});
}

TEST(Schema, PropertiesComeInAnyOrderAndOnlyOnce) {
  const std::string listed =
      R"("properties": {"z": {"type": "integer"}, "a": {"type": "null"}, "m": {}}, "required": ["a"])";
  expect_admits("{" + listed + "}", {R"({"m": 2, "a": null, "z": 1})", R"({"b": 1, "\u0061": null})"},
                {"{}", R"({"z": 1})", R"({"a": null, "\u0061": null})"});
  expect_admits("{" + listed + R"(, "additionalProperties": {"type": "string"}})",
                {R"({"b": "", "a": null, "zz": ""})"},
                {R"({"a": null, "b": 1})", R"({"a": null, "z": ""})", R"({"a": null, "\u007a": ""})",
                 R"({"a": null, "b": "", "c": "", "b": ""})"});
  expect_admits(R"({"minProperties": 2, "maxProperties": 2})", {R"({"a": 1, "b": 1})"},
                {R"({"a": 1})", R"({"a": 1, "a": 1})", R"({"a": 1, "b": 1, "c": 1})"});
}

TEST(Schema, StrictKeepsToTheListedPropertiesAndOrdersThemIfAllAreRequired) {
  const std::string listed = R"({"properties": {"why": {}, "answer": {}}, "required": )";
  expect_admits(listed + R"(["answer", "why"]})", {R"({"why": 1, "answer": 2})"},
                {R"({"answer": 2, "why": 1})", R"({"why": 1, "answer": 2, "more": 3})"}, SchemaMode::strict);
  expect_admits(listed + R"(["answer"]})", {R"({"answer": 2, "why": 1})"}, {R"({"answer": 2, "more": 3})"},
                SchemaMode::strict);
}

TEST(Schema, StrictEscapesNoPrintableAsciiInANameOrAConstant) {
  const std::string schema = R"({"properties": {"a/": {"enum": ["é\"b", "é\nb"]}, "s": {"type": "string"}}})";
  expect_admits(schema, {R"({"\u0061\/": "é\"\u0062"})"}, {});
  expect_admits(schema, {R"({"a/": "\u00e9\"b", "s": "\u0061"})", R"({"a/": "é\u000ab"})"},
                {R"({"\u0061/": "é\"b"})", R"({"a\/": "é\"b"})", R"({"a/": "é\"\u0062"})"}, SchemaMode::strict);
}

TEST(Schema, UniqueItemsAreComparedByValue) {
  expect_admits(R"({"uniqueItems": true, "items": {"type": ["number", "string", "null"]}})",
                {R"([1, "1", null, "null", 10])"}, {"[1, 1.0]", "[0, -0]", R"(["a", "\u0061"])", "[null, 1, null]"});
  expect_admits(R"({"anyOf": [{"uniqueItems": true, "items": {"type": "null"}}, {"maxItems": 2}]})", {"[null, null]"},
                {"[null, null, null]"});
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

TEST(Schema, OneOfAdmitsWhatMeetsJustOneBranch) {
  const std::string branches = R"("oneOf": [{"type": "object", "properties": {"is": {"const": 1}}},
                                            {"type": "object", "properties": {"is": {"const": 2}}}])";
  expect_admits("{" + branches + "}", {R"({"is": 2})"}, {"{}", R"({"is": 3})"});
  expect_admits(R"({"oneOf": [{"type": "null"}, {"const": 1}, {"enum": [1, 2, 3]}]})", {"null", "3"}, {"1", "4"});
  expect_admits(R"({"oneOf": [{"type": "integer"}, {"const": 1.0}]})", {"2"}, {"1"});
  expect_admits(R"({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]})", {R"({"b": 1})"},
                {"1", "{}", R"({"a": 1, "b": 1})"});
  expect_admits(R"({"oneOf": [{"properties": {"is": {"const": 1}}}], "discriminator": {"propertyName": "is"}})",
                {R"({"is": 1})"}, {"{}"});
}

TEST(Schema, ALongOneOfIsNoMoreWorkThanItsBranches) {
  Json constants;
  Json models;
  for (int i = 0; i < 5000; ++i) constants.push_back({{"const", i}});
  for (int i = 0; i < 500; ++i)
    models.push_back({{"type", "object"}, {"required", {"is"}}, {"properties", {{"is", {{"const", i}}}}}});
  expect_admits(Json{{"oneOf", constants}}.dump(), {"4999"}, {"5000"});
  expect_admits(Json{{"oneOf", models}}.dump(), {R"({"is": 499})"}, {R"({"is": 500})"});
}

TEST(Schema, AWordBoundaryIsOneInBothDialects) {
  expect_matches(R"(\bab\b)", {"ab", "x ab€", "abc ab"}, {"abc", "_ab", "éab"});
  expect_matches(R"(^a\B.$)", {"ab"}, {"a-", "aé"});
}

TEST(Schema, CommonEmailPatternsCompile) {
  for (const char* pattern :
       {R"(^[a-zA-Z0-9._%+-]+@[a-zA-Z0-9.-]+\.[a-zA-Z]{2,}$)", R"(\b[\w.%+-]+@[A-Za-z0-9.-]+\.[A-Z|a-z]{2,7}\b)",
        R"(^\w+([.-]?\w+)*@\w+([.-]?\w+)*(\.\w{2,3})+$)", R"(^[\w.+-]{1,64}@[\w.-]{1,255}\.[a-z]{2,}$)",
        R"(^(?=.{1,254}$)(?=.{1,64}@)[\w+-]+(\.[\w+-]+)*@[a-z\d]([a-z\d-]{0,61}[a-z\d])?(\.[a-z]{2,63})+$)"}) {
    expect_matches(pattern, {"ada.l@example.org"}, {"ada", "ada@", "@example.org"});
  }
}

TEST(Schema, LookAheadsAtTheStartAreEnforced) {
  expect_matches(R"(^(?=.*\d)(?![)(]|.*\.\.)[\w.()]{2,}$)", {"a1", "1.(."}, {"ab", "(1", "1..", "1"});
  expect_matches(R"(^(?!\w).)", {"€"}, {"a", "é"});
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
  expect_matches(R"(^\p{Lu}\P{L}$)", {"É1"}, {"é1", "Éa"});
  expect_matches(R"(^\w\W$)", {"a ", "a€", "a😀"}, {"é ", "aé"});
  expect_matches(R"(^\s\S$)", {" é", "\u3000a"}, {"\u0085a", " \u0085", "\uFEFFa", " \uFEFF"});
  expect_matches("^.$", {"a"}, {"\n", "\r", "\u2028"});
}

TEST(Schema, FormatsAreEnforced) {
  expect_admits(R"({"format": "date"})", {R"("2024-02-29")", R"("2000-02-29")", R"("0001-12-31")"},
                {R"("2023-02-29")", R"("1900-02-29")", R"("2024-04-31")", R"("0000-01-01")"});
  expect_admits(R"({"format": "date-time"})", {R"("2024-05-01T23:59:59.5+01:00")"}, {R"("2024-05-01T24:00:00Z")"});
  expect_admits(R"({"format": "ipv6"})", {R"("::")", R"("fe80::1")", R"("1:2:3:4:5:6:7:8")"}, {R"("1::2::3")"});
  expect_admits(R"({"format": "colour"})", {R"("any")"}, {});
  expect_admits(R"({"format": "time", "pattern": "^\\d\\d:\\d\\d$"})", {R"("12:30")"}, {R"("noon")"});
}

TEST(Schema, AFormatAdmitsItsRareFormsToo) {
  const auto expect_format = [](const char* name, JsonTexts accepted, JsonTexts refused) {
    const Constraint constraint = Constraint::json_schema(Json{{"format", name}}.dump());
    for (const std::string_view text : accepted)
      EXPECT_TRUE(constraint.accepts(Json(text).dump())) << name << ' ' << text;
    for (const std::string_view text : refused)
      EXPECT_FALSE(constraint.accepts(Json(text).dump())) << name << ' ' << text;
  };
  expect_format("uri", {"http://localhost:3000/a", "ldap://[2001:db8::7]/c=GB?a?b", "tel:+1-816", "file:/a", "a:"},
                {"a.org", "//a.org", "http://a.org/ ", "http://a.org/%2", "http://[::g]", "http://é.org"});
  expect_format("uri-reference", {"", "../a?b", "//a.org", "#c", "a:b"}, {"\\a", "1:b"});
  expect_format("iri", {"http://é.org/中"}, {"/中"});
  expect_format("iri-reference", {"/中"}, {"中 "});
  expect_format("uri-template", {"/a/{id}{?b,c*}{d:3}"}, {"/a/{id"});
  expect_format(
      "email",
      {"a@b", "\"a @b\"@c.org", "~{a}@[127.0.0.1]", "a@[IPv6:::1]", times(64, "a") + "@" + times(63, "b") + ".org"},
      {"a", ".a@b", "a..b@c", "a@b-"});
  expect_format("hostname", {"1", "a--b.c", times(3, times(63, "a") + ".") + times(61, "a")},
                {"", "-a", "a_b", times(64, "a"), times(127, "a.") + "a"});
  expect_format("ipv6", {"::ffff:1.2.3.4", "1:2:3:4:5:6:1.2.3.4", "1:2:3:4:5:6:7::"},
                {"1:2:3:4:5:6:7:1.2.3.4", "::1.2.3"});
  expect_format("time", {"23:59:60Z", "01:02:03.0123456789z"}, {"22:59:60Z", "01:02:03"});
  expect_format("duration", {"P12345D", "P1Y2D", "PT1H0.5S", "P2W"}, {"P", "P1DT", "P1H", "P1Y2W"});
  expect_format("json-pointer", {"", "/a~1b/"}, {"a", "/~"});
  expect_format("relative-json-pointer", {"0#", "12/a"}, {"01", "/a"});
}

TEST(Schema, WhatCannotBeEnforcedIsRefusedByNameOrLoosenedAlone) {
  const std::pair<const char*, const char*> parts[] = {
      {R"("contains": {"const": 1})", R"(the keyword "contains")"},
      {R"("unevaluatedProperties": false)", R"(the keyword "unevaluatedProperties")"},
      {R"("format": "regex")", R"("format" "regex")"},
      {R"("$ref": "other.json")", "other.json"},
      {R"("uniqueItems": true)", "uniqueItems"},
      {R"("uniqueItems": true, "prefixItems": [{}])", "in a tuple"},
      {R"("multipleOf": 1234567890123456789)", "multipleOf"},
      {R"("not": {"items": {"type": "null"}, "type": "array"})", R"(negating "items")"},
      {R"("patternProperties": {"(a)\\1": false})", "\\1"},
      {R"("pattern": "(?i)a")", "(?i"}};
  for (const auto& [part, name] : parts) {
    const std::string schema =
        detail::concat(R"({"required": ["a"], "properties": {"a": {"maxLength": 1, )", part, "}}}");
    for (const SchemaMode mode : {SchemaMode::exact, SchemaMode::strict}) {
      EXPECT_THAT(
          [&] { Constraint::json_schema(schema, {mode}); },
          testing::AllOf(fails(ErrorCode::unsupported, "at #/properties/a"), fails(ErrorCode::unsupported, name)));
    }
    expect_admits(schema, {R"({"a": "A"})", R"({"a": [[], 1]})"}, {"{}", R"({"a": "AA"})"}, SchemaMode::lenient);
  }
  for (const std::string part : {"(?=", "(?<!", "(?i", "\\1", "\\p", "*+", "{,", "[]", "\\ud800"}) {
    EXPECT_THAT(compiling(Json{{"pattern", "a" + part + "a)"}}.dump()),
                fails(ErrorCode::unsupported, '"' + part + "\" is not supported"));
  }
  expect_admits(R"({"pattern": "^(?!x)\\w(?=\\d)\\w\\b$"})", {R"("a1")"}, {R"("x1")", R"("a")"}, SchemaMode::lenient);
  expect_admits(R"({"pattern": "^(\\w+ ?){1,500}$"})", {R"("a b")"}, {R"("a  b")"}, SchemaMode::lenient);
  expect_admits(R"({"pattern": "a.{40}$", "minLength": 1})", {R"("b")"}, {R"("")"}, SchemaMode::lenient);
}

TEST(Schema, TooManyCasesLoosenOnlyTheConditionsThatMakeThem) {
  Json schema{{"required", {"id"}}};
  for (char name = 'a'; name <= 'l'; ++name) schema["dependencies"][std::string(1, name)] = {"z"};
  EXPECT_THAT(compiling(schema.dump()), fails(ErrorCode::unsupported, "more than 512 cases"));
  expect_admits(schema.dump(), {R"({"id": 1, "l": 1, "z": 1})"}, {"{}", R"({"id": 1, "a": 1})"}, SchemaMode::lenient);
}

TEST(Schema, NullableAddsNullToItsType) {
  expect_admits(R"({"type": "string", "nullable": true})", {"null", R"("")"}, {"1"});
  expect_admits(R"({"type": "string", "nullable": false})", {R"("")"}, {"null"});
}

TEST(Schema, OtherKeysAreAnnotations) {
  expect_admits(R"({"type": "string", "x-order": 1, "id": "A", "$id": "a", "contentEncoding": "base64"})", {R"("")"},
                {"1"}, SchemaMode::strict);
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
                             R"({"exclusiveMinimum": "1"})"}) {
    EXPECT_THAT(compiling(schema), fails(ErrorCode::bad_argument, "the schema")) << schema;
  }
}

TEST(Schema, OneThatAdmitsNothingIsAnError) {
  for (const char* schema : {"false", R"({"enum": []})", R"({"type": "integer", "minimum": 0.1, "maximum": 0.9})",
                             R"({"type": "string", "pattern": "a^"})",
                             R"({"type": "string", "pattern": "^(aa)+$", "minLength": 3, "maxLength": 3})",
                             R"({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]})",
                             R"({"type": "array", "uniqueItems": true, "items": {"type": "boolean"}, "minItems": 3})",
                             R"({"type": "object", "propertyNames": {"pattern": "^[ab]$"}, "minProperties": 3})",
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
  EXPECT_THAT(compiling(R"({"pattern": "^(\\w+\\s?){1,500}$"})"), is_past("too complex"));
  EXPECT_THAT(compiling(R"({"pattern": "a", "minLength": 2000000000})"), is_past("too complex"));
}

}  // namespace
}  // namespace chaku::test
