#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "chaku/text/schema/terms.hpp"

namespace chaku::detail::schema {

/// Multiplies out `$ref`, `allOf`, `anyOf` and `oneOf`, into disjunctive normal form: a value is valid if it meets the
/// assertions of all the terms of any one alternative.
class Expander {
 public:
  /// `base` is the schema within which a `$ref` points.
  Expander(const Document& document, const Json& base, Budget& budget)
      : document_(document), base_(base), budget_(budget) {}

  /// Throws `unsupported` for a `oneOf` that is not provably an `anyOf`.
  [[gnu::cold]] std::vector<Terms> alternatives(const Terms& terms) {
    std::vector<Terms> result;
    for (Alternative& alternative : expand(terms, true)) {
      for (const Choice& choice : alternative.choices) check_excludes_others(alternative.terms, choice);
      result.push_back(std::move(alternative.terms));
    }
    return result;
  }

  /// The values that an alternative's `const`, `enum` and `type` allow; unset if it lists none.
  [[gnu::cold]] std::optional<std::vector<const Json*>> listed_values(const Terms& terms) {
    std::vector<const Json*> constants = given(terms, "const");
    for (const auto [json, kind] : terms) {
      if (kind == Term::value) constants.push_back(json);
    }
    const std::vector<const Json*> enums = given(terms, "enum");
    if (constants.empty() && enums.empty()) return std::nullopt;
    std::vector<const Json*> values;
    const unsigned types = allowed_types(terms);
    const auto offer = [&](const Json& value) {
      const std::string text = spelling(value);
      budget_.spend(terms.size() * (8 + text.size() / 8));
      if ((type_of(value) & types) != 0 &&
          std::ranges::all_of(constants, [&](const Json* constant) { return spelling(*constant) == text; }) &&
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

  std::string spelling(const Json& value) {
    std::string text = value.dump();
    budget_.spend(32 + 2 * text.size());
    return text;
  }

 private:
  /// The branch of a `oneOf` that an alternative has taken.
  struct Choice {
    const Json* schema;
    const Json* branch;
  };

  struct Alternative {
    Terms terms;
    std::vector<Choice> choices;
  };
  using Alternatives = std::vector<Alternative>;

  /// A validator ignores a `discriminator`, so a proof of what it refuses must do without the tags.
  Alternatives expand(const Terms& terms, bool adds_tags, Alternatives so_far = {{}}) {
    for (const Term& term : terms) {
      if (term.kind == Term::schema) {
        conjoin(so_far, *term.json, adds_tags);
      } else {
        add(so_far, term);
      }
    }
    return so_far;
  }

  void add(Alternatives& so_far, const Term& term) {
    for (Alternative& alternative : so_far) {
      budget_.spend(8 + alternative.terms.size());
      if (std::ranges::count(alternative.terms, term) == 0) alternative.terms.push_back(term);
    }
  }

  [[gnu::cold]] void conjoin(Alternatives& so_far, const Json& schema, bool adds_tags, int depth = 0) {
    if (depth > max_reference_depth) {
      document_.reject(
          ErrorCode::bad_argument, schema,
          concat("\"$ref\" and the like go in a circle, or deeper than the limit of ", max_reference_depth));
    }
    budget_.spend(64 + 4 * string_in(field(schema, "$ref")).size());
    if (schema == false) so_far.clear();
    if (schema.is_boolean()) return;
    if (asserts(schema)) add(so_far, {&schema});
    if (const Json& tag = field(field(schema, "discriminator"), "propertyName"); adds_tags && tag.is_string()) {
      add(so_far, {&tag, Term::tag});
    }
    if (schema.contains("$ref")) conjoin(so_far, document_.resolve(schema, base_), adds_tags, depth + 1);
    for (const Json& part : field(schema, "allOf")) conjoin(so_far, part, adds_tags, depth + 1);
    if (schema.contains("anyOf")) so_far = branch(so_far, field(schema, "anyOf"), nullptr, adds_tags, depth);
    if (schema.contains("oneOf")) so_far = branch(so_far, field(schema, "oneOf"), &schema, adds_tags, depth);
  }

  /// `one_of` is the schema whose `oneOf` the branches are, or null.
  Alternatives branch(const Alternatives& so_far, const Json& branches, const Json* one_of, bool adds_tags, int depth) {
    Alternatives all;
    for (const Json& branch : branches) {
      Alternatives some = so_far;
      for (Alternative& alternative : some) {
        budget_.spend(64 + 4 * (alternative.terms.size() + alternative.choices.size()));
        if (one_of != nullptr) alternative.choices.push_back({one_of, &branch});
      }
      conjoin(some, branch, adds_tags, depth + 1);
      budget_.spend(4 * some.size());
      std::ranges::move(some, std::back_inserter(all));
    }
    return all;
  }

  bool asserts(const Json& schema) {
    auto found = asserts_.find(&schema);
    if (found == asserts_.end())
      found = asserts_.emplace(&schema, check_keywords(document_, schema, &schema == &base_)).first;
    return found->second;
  }

  const std::set<std::string>& members(const Json& list) {
    const auto [found, is_new] = members_.try_emplace(&list);
    for (std::size_t i = 0; is_new && i < list.size(); ++i) found->second.insert(spelling(list[i]));
    return found->second;
  }

  [[gnu::cold]] void check_excludes_others(const Terms& terms, const Choice& choice) {
    for (const Json& other : field(*choice.schema, "oneOf")) {
      const auto is_impossible = [&](const Alternative& both) {
        return has_no_value(both.terms) || lacks_required_value(both.terms);
      };
      if (&other == choice.branch || std::ranges::all_of(expand({{&other}}, false, {{terms, {}}}), is_impossible))
        continue;
      document_.reject(ErrorCode::unsupported, *choice.schema,
                       "\"oneOf\" is supported only where a type, a constant or a required property's constant tells "
                       "the branches apart. Use \"anyOf\"");
    }
  }

  bool has_no_value(const Terms& terms) {
    budget_.spend(64 * terms.size());
    const auto values = listed_values(terms);
    return values ? values->empty() : allowed_types(terms) == 0;
  }

  bool lacks_required_value(const Terms& terms) {
    if (allowed_types(terms) != object_type) return false;
    const std::vector<std::string_view> names = required_names(terms);
    budget_.spend(names.size());
    return std::ranges::any_of(names, [&](std::string_view name) {
      budget_.spend(terms.size() * (16 + name.size() / 8));
      return std::ranges::all_of(expand(property_terms(terms, name), false),
                                 [&](const Alternative& property) { return has_no_value(property.terms); });
    });
  }

  const Document& document_;
  const Json& base_;
  Budget& budget_;
  std::map<const Json*, bool> asserts_;                   // of the schemas that have been checked
  std::map<const Json*, std::set<std::string>> members_;  // the spellings of each `enum`
};

}  // namespace chaku::detail::schema
