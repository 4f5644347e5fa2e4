#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "chaku/text/schema/document.hpp"
#include "chaku/text/schema/formats.hpp"

// Which keywords a schema may have, and what their values must be.
namespace chaku::detail::schema {

/// A set of JSON's types. A number is an integer or a fraction.
enum Types : unsigned {
  null_type = 1,
  boolean_type = 2,
  integer_type = 4,
  fraction_type = 8,
  string_type = 16,
  array_type = 32,
  object_type = 64,
  all_types = 127
};

/// None if `name` is no type's.
inline unsigned types_named(const Json& name) {
  constexpr std::array<std::string_view, 7> names{"null", "boolean", "integer", "number", "string", "array", "object"};
  const unsigned type = 1U << (std::ranges::find(names, string_in(name)) - names.begin()) & all_types;
  return type == fraction_type ? integer_type | fraction_type : type;
}

inline unsigned type_of(const Json& value) {
  if (value.is_number()) return value.is_number_integer() ? integer_type : fraction_type;
  return types_named(value.type_name());
}

/// What a keyword's value must be.
struct ValueKind {
  const char* description;
  bool (*holds)(const Json&);
};

namespace kinds {
inline constexpr ValueKind any{"", [](const Json&) { return true; }};
inline constexpr ValueKind string{"a string", [](const Json& value) { return value.is_string(); }};
inline constexpr ValueKind number{"a number", [](const Json& value) { return value.is_number(); }};
inline constexpr ValueKind array{"an array", [](const Json& value) { return value.is_array(); }};
inline constexpr ValueKind object{"an object", [](const Json& value) { return value.is_object(); }};
inline constexpr ValueKind count{"a whole number that is not negative", [](const Json& value) {
                                   return value.is_number() && value >= (value.is_number_integer() ? 0 : 0x1p63);
                                 }};
inline constexpr ValueKind positive{"a number above 0",
                                    [](const Json& value) { return value.is_number() && value > 0; }};
inline constexpr ValueKind schemas{"an array of schemas",
                                   [](const Json& value) { return value.is_array() && !value.empty(); }};
inline constexpr ValueKind names{"an array of strings", [](const Json& value) {
                                   return value.is_array() && std::all_of(value.begin(), value.end(), string.holds);
                                 }};
inline constexpr ValueKind types{"the name of a JSON type, or an array of them", [](const Json& value) {
                                   return !value.is_null() && !value.is_object() && value.size() <= 7 &&
                                          std::all_of(value.begin(), value.end(), types_named);
                                 }};
}  // namespace kinds

struct Keyword {
  std::string_view name;
  const ValueKind* kind = &kinds::any;
};

/// Those that say something of a value themselves.
inline constexpr Keyword assertions[] = {{"type", &kinds::types},
                                         {"enum", &kinds::array},
                                         {"const"},
                                         {"minLength", &kinds::count},
                                         {"maxLength", &kinds::count},
                                         {"pattern", &kinds::string},
                                         {"format", &kinds::string},
                                         {"minimum", &kinds::number},
                                         {"maximum", &kinds::number},
                                         {"exclusiveMinimum", &kinds::number},
                                         {"exclusiveMaximum", &kinds::number},
                                         {"multipleOf", &kinds::positive},
                                         {"items"},
                                         {"prefixItems", &kinds::schemas},
                                         {"minItems", &kinds::count},
                                         {"maxItems", &kinds::count},
                                         {"properties", &kinds::object},
                                         {"required", &kinds::names},
                                         {"additionalProperties"},
                                         {"minProperties", &kinds::count},
                                         {"maxProperties", &kinds::count}};

/// Those that bring in other schemas, and annotations.
inline constexpr Keyword other_keywords[] = {{"$ref", &kinds::string},
                                             {"allOf", &kinds::schemas},
                                             {"anyOf", &kinds::schemas},
                                             {"oneOf", &kinds::schemas},
                                             {"discriminator", &kinds::object},
                                             {"$defs", &kinds::object},
                                             {"definitions", &kinds::object},
                                             {"$schema"},
                                             {"$comment"},
                                             {"title"},
                                             {"description"},
                                             {"default"},
                                             {"examples"},
                                             {"deprecated"},
                                             {"readOnly"},
                                             {"writeOnly"}};

/// Throws for the values that a supported keyword may have, but that cannot be enforced.
[[gnu::cold]] inline void check_supported_values(const Document& document, const Json& schema) {
  const auto refuse = [&](const std::string& what) {
    document.reject(ErrorCode::unsupported, schema, what + " is not supported");
  };
  if (const Json& format = field(schema, "format"); format.is_string() && find_format(string_in(format)) == nullptr) {
    refuse("\"format\" " + in_quotes(string_in(format)));
  }
  if (field(schema, "multipleOf").is_number_float()) refuse("a \"multipleOf\" that is no 64-bit integer");
  if (field(schema, "items").is_array()) refuse("an array of \"items\", in place of \"prefixItems\",");
}

/// Throws unless each keyword of `schema` is well-formed and will be enforced. Returns whether any is an assertion.
[[gnu::cold]] inline bool check_keywords(const Document& document, const Json& schema, bool is_root) {
  if (!schema.is_object()) document.reject(ErrorCode::bad_argument, schema, "a schema must be an object or a boolean");
  bool asserts = false;
  for (const auto& [name, value] : schema.get_ref<const Json::object_t&>()) {
    const bool says_nothing = (name == "$id" && is_root) || (name == "uniqueItems" && value == false);
    if (says_nothing) continue;
    const Keyword* keyword = std::ranges::find(assertions, name, &Keyword::name);
    if (keyword != std::end(assertions)) {
      asserts = true;
    } else if (keyword = std::ranges::find(other_keywords, name, &Keyword::name); keyword == std::end(other_keywords)) {
      document.reject(ErrorCode::unsupported, schema, concat("the keyword ", in_quotes(name), " is not supported"));
    }
    if (!keyword->kind->holds(value)) {
      document.reject(ErrorCode::bad_argument, schema,
                      concat(in_quotes(name), " must be ", keyword->kind->description));
    }
  }
  check_supported_values(document, schema);
  return asserts;
}

}  // namespace chaku::detail::schema
