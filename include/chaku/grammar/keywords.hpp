#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>

#include "chaku/grammar/policy.hpp"

// JSON Schema's keywords, and what their values must be. Any other key of a schema is an annotation.
namespace chaku::detail::schema {

/// A set of JSON's types. A number is an integer or a fraction.
enum Types : unsigned {
  null_type = 1,
  boolean_type = 2,
  integer_type = 4,
  fraction_type = 8,
  number_type = integer_type | fraction_type,
  string_type = 16,
  array_type = 32,
  object_type = 64,
  all_types = 127
};

/// None if `name` is no type's.
inline unsigned types_named(const Json& name) {
  constexpr std::array<std::string_view, 7> names{"null", "boolean", "integer", "number", "string", "array", "object"};
  const unsigned type = 1U << (std::find(names.begin(), names.end(), string_in(name)) - names.begin()) & all_types;
  return type == fraction_type ? number_type : type;
}

inline unsigned type_of(const Json& value) {
  if (value.is_number()) return value.get<double>() == std::floor(value.get<double>()) ? integer_type : fraction_type;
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
inline constexpr ValueKind boolean{"a boolean", [](const Json& value) { return value.is_boolean(); }};
/// Draft 4 has a boolean here, which makes `minimum` or `maximum` exclusive.
inline constexpr ValueKind exclusive{"a number",
                                     [](const Json& value) { return value.is_number() || value.is_boolean(); }};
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
inline constexpr ValueKind dependents{
    "an object of schemas or of arrays of strings", [](const Json& value) {
      return value.is_object() && std::all_of(value.begin(), value.end(),
                                              [](const Json& one) { return !one.is_array() || names.holds(one); });
    }};
inline constexpr ValueKind types{"the name of a JSON type, or an array of them", [](const Json& value) {
                                   return !value.is_null() && !value.is_object() && value.size() <= 7 &&
                                          std::all_of(value.begin(), value.end(), types_named);
                                 }};
}  // namespace kinds

struct Keyword {
  enum Role {
    assertion,   // it says something of a value itself
    applicator,  // it brings in other schemas for the same value
    unsupported
  };

  std::string_view name;
  const ValueKind* kind = &kinds::any;
  unsigned types = all_types;  // any other value meets it
  Role role = assertion;
};

inline constexpr Keyword keywords[] = {{"type", &kinds::types},
                                       {"enum", &kinds::array},
                                       {"const"},
                                       {"minLength", &kinds::count, string_type},
                                       {"maxLength", &kinds::count, string_type},
                                       {"pattern", &kinds::string, string_type},
                                       {"format", &kinds::string, string_type},
                                       {"minimum", &kinds::number, number_type},
                                       {"maximum", &kinds::number, number_type},
                                       {"exclusiveMinimum", &kinds::exclusive, number_type},
                                       {"exclusiveMaximum", &kinds::exclusive, number_type},
                                       {"multipleOf", &kinds::positive, number_type},
                                       {"items", &kinds::any, array_type},
                                       {"prefixItems", &kinds::array, array_type},
                                       {"minItems", &kinds::count, array_type},
                                       {"maxItems", &kinds::count, array_type},
                                       {"uniqueItems", &kinds::boolean, array_type},
                                       {"properties", &kinds::object, object_type},
                                       {"patternProperties", &kinds::object, object_type},
                                       {"additionalProperties", &kinds::any, object_type},
                                       {"propertyNames", &kinds::any, object_type},
                                       {"required", &kinds::names, object_type},
                                       {"minProperties", &kinds::count, object_type},
                                       {"maxProperties", &kinds::count, object_type},
                                       {"$ref", &kinds::string, all_types, Keyword::applicator},
                                       {"allOf", &kinds::schemas, all_types, Keyword::applicator},
                                       {"anyOf", &kinds::schemas, all_types, Keyword::applicator},
                                       {"oneOf", &kinds::schemas, all_types, Keyword::applicator},
                                       {"not", &kinds::any, all_types, Keyword::applicator},
                                       {"if", &kinds::any, all_types, Keyword::applicator},
                                       {"dependentRequired", &kinds::dependents, object_type, Keyword::applicator},
                                       {"dependentSchemas", &kinds::dependents, object_type, Keyword::applicator},
                                       {"dependencies", &kinds::dependents, object_type, Keyword::applicator},
                                       {"contains", &kinds::any, array_type, Keyword::unsupported},
                                       {"unevaluatedItems", &kinds::any, array_type, Keyword::unsupported},
                                       {"unevaluatedProperties", &kinds::any, object_type, Keyword::unsupported},
                                       {"$dynamicRef", &kinds::any, all_types, Keyword::unsupported},
                                       {"$recursiveRef", &kinds::any, all_types, Keyword::unsupported}};

/// Null for an annotation.
template <class = void>
const Keyword* find_keyword(std::string_view name) {
  for (const Keyword& keyword : keywords) {
    if (keyword.name == name) return &keyword;
  }
  return nullptr;
}

/// What a look at a schema's own keywords finds.
enum class Checked { malformed, asserts_nothing, asserts };

template <class = void>
[[gnu::cold]] Checked check_keywords(const Json& schema, const Policy& policy) {
  if (!schema.is_object()) {
    policy.fault(schema, "a schema must be an object or a boolean");
    return Checked::malformed;
  }
  Checked checked = Checked::asserts_nothing;
  for (const auto& [name, value] : schema.get_ref<const Json::object_t&>()) {
    const Keyword* const keyword = find_keyword(name);
    if (keyword == nullptr) continue;
    if (!keyword->kind->holds(value)) {
      policy.fault(schema, concat(in_quotes(name), " must be ", keyword->kind->description));
      return Checked::malformed;
    }
    if (keyword->role == Keyword::unsupported) policy.give_up(schema, concat("the keyword ", in_quotes(name)));
    if (keyword->role == Keyword::assertion) checked = Checked::asserts;
  }
  return checked;
}

}  // namespace chaku::detail::schema
