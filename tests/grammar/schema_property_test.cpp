// The mask against the `jsonschema` package, on the schemas and values of tests/generators/check_answers.py.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <optional>
#include <random>
#include <string>

#include "grammar/masked_walk.hpp"
#include "support/child.hpp"

namespace chaku::test {
namespace {

/// Unset if it is refused, for a reason that a random schema may give.
std::optional<Constraint> compile_case(const Json& one, SchemaMode mode) try {
  return Constraint::json_schema(one["schema"].get<std::string>(), {mode});
} catch (const Error& error) {
  const bool is_empty =
      detail::contains(error.what(), "admits no value") && (mode == SchemaMode::strict || one["valid"].empty());
  const bool is_named = mode != SchemaMode::lenient && error.code() == ErrorCode::unsupported;
  EXPECT_TRUE((is_empty || is_named) && one["is_emitted"] == false) << one["schema"].get<std::string>() << '\n'
                                                                    << error.what();
  return std::nullopt;
}

TEST(SchemaProperty, AdmitsTheValidValuesAndWritesNoOthers) {
  const std::filesystem::path python = generated("../venv/bin/python");
  REQUIRE_PATH(python);
  const TempFolder folder;
  const auto run_script = [&](const char* command) {
    const char* const script = CHAKU_SOURCE_DIR "/tests/generators/check_answers.py";
    return in_child([&] {
      return execl(python.c_str(), python.c_str(), script, command, (folder / "cases.json").c_str(), nullptr) == 0;
    });
  };
  ASSERT_EQ(run_script("write"), 0);
  const LanguageModel llm = small_llm(json_tokenizer());
  std::mt19937 bits(1);
  Json cases = read_json_file(folder / "cases.json");
  std::size_t compiled = 0;
  std::size_t valid = 0;
  for (Json& one : cases) {
    SCOPED_TRACE(one["schema"].get<std::string>());
    const bool is_enforceable = compile_case(one, SchemaMode::exact).has_value();
    compiled += is_enforceable ? 1 : 0;
    valid += one["valid"].size();
    for (const SchemaMode mode : {SchemaMode::exact, SchemaMode::lenient, SchemaMode::strict}) {
      const std::optional<Constraint> constraint = compile_case(one, mode);
      if (!constraint) continue;
      for (const std::string text : one["valid"])
        EXPECT_TRUE(mode == SchemaMode::strict || constraint->accepts(text)) << text;
      for (const std::string text : one["invalid"]) EXPECT_FALSE(is_enforceable && constraint->accepts(text)) << text;
      if (mode == SchemaMode::lenient && is_enforceable) {
        EXPECT_TRUE(one["valid"].empty() || MaskedWalk(llm, *constraint).write(one["valid"][0].get<std::string>()));
        continue;
      }
      MaskedWalk walk(llm, *constraint);
      if (walk.finish(bits, one["is_emitted"] == true ? 1000 : 200) && is_enforceable)
        one["answers"][mode == SchemaMode::strict ? "strict" : "exact"] = walk.text();
    }
  }
  EXPECT_GT(compiled, cases.size() / 2);
  EXPECT_GT(valid, 5 * cases.size());
  write_file(folder / "cases.json", cases.dump());
  EXPECT_EQ(run_script("check"), 0);
}

}  // namespace
}  // namespace chaku::test
