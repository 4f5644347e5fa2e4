#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/grammar/keywords.hpp"

// What several schemas say together of one value.
namespace chaku::detail::schema {

/// One demand on a value.
struct Term {
  enum Kind {
    schema,           // it is valid for this schema
    negated,          // it is not
    value,            // it is this value: a part of a `const` or of an `enum`'s
    broken,           // it breaks this schema's keyword `name`
    present,          // if it is an object, it has the key `name`
    absent,           // if it is an object, it has not
    invalid_property  // if it has the key `name`, that property is not valid for this schema
  };
  const Json* json = nullptr;
  Kind kind = schema;
  std::string_view name{};

  auto operator<=>(const Term&) const = default;
};

/// All of them hold. Any value meets none.
using Terms = std::vector<Term>;

/// The schema of any object.
inline const Json& object_schema() {
  static const Json schema = Json::object({{"type", "object"}});
  return schema;
}

/// The schema of no value.
inline const Json& false_schema() {
  static const Json schema = false;
  return schema;
}

/// The values that the schemas give the keyword.
template <class = void>
std::vector<const Json*> given(const Terms& terms, const char* keyword) {
  std::vector<const Json*> values;
  for (const Term& term : terms) {
    if (term.kind == Term::schema && term.json->contains(keyword)) values.push_back(&field(*term.json, keyword));
  }
  return values;
}

/// The values of the keyword that must not be met.
template <class = void>
std::vector<const Json*> broken(const Terms& terms, const char* keyword) {
  std::vector<const Json*> values;
  for (const Term& term : terms) {
    if (term.kind == Term::broken && term.name == keyword) values.push_back(&field(*term.json, keyword));
  }
  return values;
}

/// Null if no term is a value.
template <class = void>
const Json* exact_value(const Terms& terms) {
  for (const Term& term : terms) {
    if (term.kind == Term::value) return term.json;
  }
  return nullptr;
}

template <class = void>
bool lists_values(const Terms& terms) {
  return exact_value(terms) != nullptr || !given(terms, "const").empty() || !given(terms, "enum").empty();
}

/// The values that a `const` or an `enum` must not be.
template <class = void>
std::vector<const Json*> excluded_values(const Terms& terms) {
  std::vector<const Json*> values = broken(terms, "const");
  for (const Json* list : broken(terms, "enum")) {
    for (const Json& value : *list) values.push_back(&value);
  }
  return values;
}

template <class = void>
unsigned allowed_types(const Terms& terms) {
  const auto named_in = [](const Json& schema) {
    unsigned types = field(schema, "nullable") == true ? unsigned{null_type} : 0;
    for (const Json& name : field(schema, "type")) types |= types_named(name);
    return types;
  };
  unsigned types = all_types;
  for (const Term& term : terms) {
    if (term.kind == Term::schema && term.json->contains("type")) types &= named_in(*term.json);
    if (term.kind == Term::broken)
      types &= term.name == "type" ? ~named_in(*term.json) : find_keyword(term.name)->types;
  }
  return types;
}

/// The limits on a length or a count.
struct Counts {
  int min = 0;
  int max = unlimited;
};

template <class = void>
Counts allowed_counts(const Terms& terms, const char* min_keyword, const char* max_keyword) {
  const auto count = [](const Json* json, int offset = 0) {
    return static_cast<int>(std::min<double>(json->get<double>() + offset, unlimited));
  };
  Counts counts;
  for (const Json* min : given(terms, min_keyword)) counts.min = std::max(counts.min, count(min));
  for (const Json* max : given(terms, max_keyword)) counts.max = std::min(counts.max, count(max));
  for (const Json* max : broken(terms, max_keyword)) counts.min = std::max(counts.min, count(max, 1));
  for (const Json* min : broken(terms, min_keyword)) counts.max = std::min(counts.max, count(min, -1));
  return counts;
}

/// The schemas of an array's first items, which older drafts list in `items`.
inline const Json& prefix_items(const Json& schema) {
  return field(schema, field(schema, "items").is_array() ? "items" : "prefixItems");
}

/// The terms for an array's item at `index`.
template <class = void>
Terms item_terms(const Terms& terms, std::size_t index) {
  Terms item;
  for (const auto& [json, kind, name] : terms) {
    if (kind == Term::value && index < json->size()) item.push_back({&(*json)[index], Term::value});
    if (kind != Term::schema) continue;
    const char* const rest = field(*json, "items").is_array() ? "additionalItems" : "items";
    if (const Json& prefix = prefix_items(*json); index < prefix.size()) {
      item.push_back({&prefix[index]});
    } else if (json->contains(rest)) {
      item.push_back({&field(*json, rest)});
    }
  }
  return item;
}

/// Whether a property's name matches a key of `patternProperties`; unset if that is not known.
using MatchesPattern = std::function<std::optional<bool>(const std::string& pattern)>;

/// Adds what one schema says of a property.
template <class = void>
void add_property_terms(Terms& property, const Json& schema, std::optional<std::string_view> name,
                        const MatchesPattern& matches) {
  const Json& named = field(schema, "properties");
  const auto found = name ? named.find(*name) : named.end();
  bool is_additional = found == named.end();
  if (!is_additional) property.push_back({&*found});
  const Json& patterned = field(schema, "patternProperties");
  for (auto entry = patterned.begin(); entry != patterned.end(); ++entry) {
    const std::optional<bool> is_match = matches ? matches(entry.key()) : std::nullopt;
    if (is_match.value_or(false)) property.push_back({&*entry});
    if (is_match.value_or(true)) is_additional = false;
  }
  if (is_additional && schema.contains("additionalProperties"))
    property.push_back({&field(schema, "additionalProperties")});
}

/// The terms for an object's property; without a `name`, for those that no term names.
template <class = void>
Terms property_terms(const Terms& terms, std::optional<std::string_view> name, const MatchesPattern& matches = {}) {
  Terms property;
  for (const Term& term : terms) {
    if (term.kind == Term::schema) add_property_terms(property, *term.json, name, matches);
    if (!name) continue;
    if (term.kind == Term::value && term.json->contains(*name))
      property.push_back({&*term.json->find(*name), Term::value});
    if (term.kind == Term::absent && term.name == *name) property.push_back({&false_schema()});
    if (term.kind == Term::invalid_property && term.name == *name) property.push_back({term.json, Term::negated});
  }
  return property;
}

/// A name may come more than once.
template <class = void>
std::vector<std::string_view> required_names(const Terms& terms) {
  std::vector<std::string_view> names;
  for (const Term& term : terms) {
    if (term.kind == Term::present) names.push_back(term.name);
  }
  for (const Json* required : given(terms, "required")) {
    for (const Json& name : *required) names.push_back(string_in(name));
  }
  return names;
}

}  // namespace chaku::detail::schema
