#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/text/schema/keywords.hpp"

// What several schemas say together of one value.
namespace chaku::detail::schema {

/// One demand on a value.
struct Term {
  enum Kind {
    schema,  // it is valid for this schema
    value,   // it is this value: a part of a `const` or of an `enum`'s
    tag      // if it is an object, it has the key that this `discriminator` names
  };
  const Json* json;
  Kind kind = schema;

  auto operator<=>(const Term&) const = default;
};

/// All of them hold. Any value meets none.
using Terms = std::vector<Term>;

/// The values that the schemas give the keyword.
inline std::vector<const Json*> given(const Terms& terms, const char* keyword) {
  std::vector<const Json*> values;
  for (const auto [json, kind] : terms) {
    if (kind == Term::schema && json->contains(keyword)) values.push_back(&field(*json, keyword));
  }
  return values;
}

/// Null if no term is a value.
inline const Json* exact_value(const Terms& terms) {
  const auto found = std::ranges::find(terms, Term::value, &Term::kind);
  return found == terms.end() ? nullptr : found->json;
}

inline unsigned allowed_types(const Terms& terms) {
  unsigned types = all_types;
  for (const Json* names : given(terms, "type")) {
    unsigned named = 0;
    for (const Json& name : *names) named |= types_named(name);
    types &= named;
  }
  return types;
}

/// The limits on a length or a count.
struct Counts {
  int min = 0;
  int max = unlimited;
};

inline Counts allowed_counts(const Terms& terms, const char* min_keyword, const char* max_keyword) {
  const auto count = [](const Json* json) {
    return static_cast<int>(std::min<double>(json->get<double>(), unlimited));
  };
  Counts counts;
  for (const Json* min : given(terms, min_keyword)) counts.min = std::max(counts.min, count(min));
  for (const Json* max : given(terms, max_keyword)) counts.max = std::min(counts.max, count(max));
  return counts;
}

/// The terms for an array's item at `index`.
inline Terms item_terms(const Terms& terms, std::size_t index) {
  Terms item;
  for (const auto [json, kind] : terms) {
    if (kind == Term::value && index < json->size()) item.push_back({&(*json)[index], Term::value});
    if (kind != Term::schema) continue;
    if (const Json& prefix = field(*json, "prefixItems"); index < prefix.size()) {
      item.push_back({&prefix[index]});
    } else if (json->contains("items")) {
      item.push_back({&field(*json, "items")});
    }
  }
  return item;
}

/// The terms for an object's property; without a `name`, for those that no term names.
inline Terms property_terms(const Terms& terms, std::optional<std::string_view> name) {
  Terms property;
  for (const auto [json, kind] : terms) {
    const Json& named = kind == Term::value ? *json : field(*json, "properties");
    if (const auto found = name ? named.find(*name) : named.end(); kind != Term::tag && found != named.end()) {
      property.push_back({&*found, kind});
    } else if (kind == Term::schema && json->contains("additionalProperties")) {
      property.push_back({&field(*json, "additionalProperties")});
    }
  }
  return property;
}

/// A name may come more than once.
inline std::vector<std::string_view> required_names(const Terms& terms) {
  std::vector<std::string_view> names;
  for (const auto [json, kind] : terms) {
    if (kind == Term::tag) names.push_back(string_in(*json));
  }
  for (const Json* required : given(terms, "required")) {
    for (const Json& name : *required) names.push_back(string_in(name));
  }
  return names;
}

}  // namespace chaku::detail::schema
