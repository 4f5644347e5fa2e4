#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "chaku/grammar/terms.hpp"

namespace chaku::detail::schema {

/// Compares the values of `const` and `enum`.
template <class = void>
class ListedValues {
 public:
  ListedValues(const Document<>& document, Budget& budget) : document_(document), budget_(budget) {}

  /// The values that `const`, `enum` and `type` allow, of terms that list some.
  [[gnu::cold]] std::vector<const Json*> of(const Terms& terms) {
    std::vector<const Json*> constants = given(terms, "const");
    for (const Term& term : terms) {
      if (term.kind == Term::value) constants.push_back(term.json);
    }
    const std::vector<const Json*> enums = given(terms, "enum");
    std::set<std::string> excluded;
    for (const Json* value : excluded_values(terms)) excluded.insert(canonical_text(*value));
    std::vector<const Json*> values;
    const unsigned types = allowed_types(terms);
    const auto offer = [&](const Json& value) {
      const std::string text = canonical_text(value);
      budget_.spend(terms.size() * (8 + text.size() / 8));
      if ((type_of(value) & types) != 0 && !excluded.contains(text) &&
          std::ranges::all_of(constants, [&](const Json* constant) { return canonical_text(*constant) == text; }) &&
          std::ranges::all_of(enums, [&](const Json* list) { return members(*list).contains(text); })) {
        values.push_back(&value);
      }
    };
    if (constants.empty()) {
      for (const Json& member : *enums[0]) offer(member);
    } else {
      offer(*constants[0]);
    }
    return values;
  }

  /// It is the same for equal values.
  std::string canonical_text(const Json& value) {
    std::string text = value.is_number() ? document_.number(value).str() : value.dump();
    budget_.spend(32 + 2 * text.size());
    return text;
  }

 private:
  const std::set<std::string>& members(const Json& list) {
    const auto [found, is_new] = members_.try_emplace(&list);
    for (std::size_t i = 0; is_new && i < list.size(); ++i) found->second.insert(canonical_text(list[i]));
    return found->second;
  }

  const Document<>& document_;
  Budget& budget_;
  std::map<const Json*, std::set<std::string>> members_;  // the canonical texts of each `enum`
};

}  // namespace chaku::detail::schema
