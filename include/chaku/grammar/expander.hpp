#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/loops.hpp"
#include "chaku/grammar/formats.hpp"
#include "chaku/grammar/listed_values.hpp"
#include "chaku/grammar/references.hpp"

namespace chaku::detail::schema {

/// Multiplies out `$ref`, `allOf`, `anyOf`, `not` and the like, into disjunctive normal form: a value is valid if it
/// meets all the terms of any one alternative. A negation is pushed down to single keywords, so leaving out a term can
/// only admit more. A `oneOf` is an `anyOf` here, and `OneOf` does the rest.
template <class = void>
class Expander {
 public:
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

  /// `root` is the schema within which a `$ref` points.
  Expander(const Json& root, const Policy& policy, Budget& budget)
      : policy_(policy), budget_(budget), references_(root, budget), values_(policy.document, budget) {}

  ListedValues<>& values() { return values_; }

  Alternatives expand(const Terms& terms) { return expand(terms, {}, {{}}); }

  /// Alternatives that admit at least what a validator does, for proofs of what it refuses. They are without negations,
  /// and without the key that a `discriminator` requires, which a validator ignores.
  Alternatives expand_roughly(const Terms& terms, const Terms& with = {}) {
    return expand(terms, {.is_rough = true}, {{with, {}}});
  }

  /// Keeps the values that are not valid for a branch of `one_of`'s `oneOf`.
  void exclude(Alternatives& so_far, const Json& branch, const Json& one_of) {
    split(so_far, one_of, "oneOf", {}, [&](Alternatives& some) { negate(some, branch, {}); });
  }

  /// Whether a type, a constant or a required property shows that no value meets the terms.
  [[gnu::cold]] bool is_impossible(const Terms& terms) {
    if (has_no_value(terms)) return true;
    if (allowed_types(terms) != object_type) return false;
    const std::vector<std::string_view> names = required_names(terms);
    budget_.spend(names.size());
    return std::ranges::any_of(names, [&](std::string_view name) {
      budget_.spend(terms.size() * (16 + name.size() / 8));
      return std::ranges::all_of(expand_roughly(property_terms(terms, name)),
                                 [&](const Alternative& property) { return has_no_value(property.terms); });
    });
  }

 private:
  struct Context {
    bool is_rough = false;
    int depth = 0;

    Context deeper() const { return {is_rough, depth + 1}; }
  };

  [[gnu::cold]] Alternatives expand(const Terms& terms, Context context, Alternatives so_far) {
    for (const Term& term : terms) {
      if (term.kind == Term::schema) {
        conjoin(so_far, *term.json, context);
      } else if (term.kind == Term::negated) {
        split(so_far, *term.json, "not", context, [&](Alternatives& some) { negate(some, *term.json, context); });
      } else {
        add(so_far, term);
      }
    }
    return so_far;
  }

  void add(Alternatives& so_far, const Term& term) {
    for (Alternative& alternative : so_far) {
      budget_.spend(32 + 2 * alternative.terms.size());
      if (!includes(alternative.terms, term)) alternative.terms.push_back(term);
    }
  }

  /// Adds to `all` what `change` makes of a copy of `so_far`.
  template <class Change>
  void add_case(Alternatives& all, const Alternatives& so_far, const Change& change) {
    for (const Alternative& one : so_far) budget_.spend(96 + 24 * (one.terms.size() + one.choices.size()));
    Alternatives some = so_far;
    change(some);
    budget_.spend(4 * some.size());
    std::move(some.begin(), some.end(), std::back_inserter(all));
  }

  /// Applies a keyword that has a negation in it, unless that makes too many cases.
  template <class Change>
  void split(Alternatives& so_far, const Json& schema, const char* keyword, Context context, const Change& change) {
    if (context.is_rough || policy_.skips_negations) return;
    Alternatives all;
    add_case(all, so_far, change);
    std::erase_if(all, [&](const Alternative& one) { return is_impossible(one.terms); });
    if (all.size() <= std::max(max_cases, so_far.size())) {
      so_far = std::move(all);
    } else {
      policy_.give_up(schema, concat(in_quotes(keyword), " with more than ", max_cases, " cases"));
    }
  }

  /// Whether the schema has keywords to read.
  bool enter(const Json& schema, Context context) {
    if (context.depth > max_reference_depth) {
      policy_.document.reject(
          ErrorCode::bad_argument, schema,
          concat("\"$ref\" and the like go in a circle, or deeper than the limit of ", max_reference_depth));
    }
    budget_.spend(96 + 4 * string_in(field(schema, "$ref")).size());
    return !schema.is_boolean() && check(schema) != Checked::malformed;
  }

  Checked check(const Json& schema) {
    auto found = checked_.find(&schema);
    if (found == checked_.end()) found = checked_.emplace(&schema, check_keywords(schema, policy_)).first;
    return found->second;
  }

  [[gnu::cold]] void conjoin(Alternatives& so_far, const Json& schema, Context context) {
    if (schema == false) so_far.clear();
    if (!enter(schema, context)) return;
    const Context inner = context.deeper();
    if (check(schema) == Checked::asserts) add(so_far, {&schema});
    if (const Json& tag = field(field(schema, "discriminator"), "propertyName"); !context.is_rough && tag.is_string()) {
      add(so_far, {nullptr, Term::present, string_in(tag)});
    }
    if (const Json* target = schema.contains("$ref") ? references_.resolve(schema, policy_) : nullptr) {
      conjoin(so_far, *target, inner);
    }
    for (const Json& part : field(schema, "allOf")) conjoin(so_far, part, inner);
    if (schema.contains("anyOf")) so_far = branch(so_far, field(schema, "anyOf"), nullptr, inner);
    if (schema.contains("oneOf")) so_far = branch(so_far, field(schema, "oneOf"), &schema, inner);
    if (const Json& other = field(schema, "not"); other == true || (other.is_object() && other.empty())) {
      so_far.clear();
    } else if (schema.contains("not")) {
      split(so_far, schema, "not", inner, [&](Alternatives& some) { negate(some, other, inner); });
    }
    if (schema.contains("if"))
      split(so_far, schema, "if", inner, [&](Alternatives& some) { choose(some, schema, inner); });
    for (const char* keyword : {"dependentRequired", "dependentSchemas", "dependencies"}) {
      const Json& all = field(schema, keyword);
      for (auto one = all.begin(); one != all.end(); ++one) {
        split(so_far, schema, keyword, inner, [&](Alternatives& some) { depend(some, one.key(), *one, inner); });
      }
    }
  }

  /// `one_of` is the schema whose `oneOf` the branches are, or null.
  Alternatives branch(const Alternatives& so_far, const Json& branches, const Json* one_of, Context context) {
    Alternatives all;
    for (const Json& branch : branches) {
      add_case(all, so_far, [&](Alternatives& some) {
        for (std::size_t i = 0; one_of != nullptr && i < some.size(); ++i) some[i].choices.push_back({one_of, &branch});
        conjoin(some, branch, context);
      });
    }
    return all;
  }

  /// `if`, `then` and `else`.
  [[gnu::cold]] void choose(Alternatives& so_far, const Json& schema, Context context) {
    Alternatives all;
    add_case(all, so_far, [&](Alternatives& some) {
      conjoin(some, field(schema, "if"), context);
      if (schema.contains("then")) conjoin(some, field(schema, "then"), context);
    });
    add_case(all, so_far, [&](Alternatives& some) {
      negate(some, field(schema, "if"), context);
      if (schema.contains("else")) conjoin(some, field(schema, "else"), context);
    });
    so_far = std::move(all);
  }

  /// An object with the key `name` needs some other keys, or a schema.
  [[gnu::cold]] void depend(Alternatives& so_far, std::string_view name, const Json& needs, Context context) {
    Alternatives all;
    add_case(all, so_far, [&](Alternatives& some) { add(some, {nullptr, Term::absent, name}); });
    add_case(all, so_far, [&](Alternatives& some) {
      add(some, {&object_schema()});
      add(some, {nullptr, Term::present, name});
      if (!needs.is_array()) return conjoin(some, needs, context);
      for (const Json& other : needs) add(some, {nullptr, Term::present, string_in(other)});
    });
    so_far = std::move(all);
  }

  /// There is a case for each way to break the schema.
  [[gnu::cold]] void negate(Alternatives& so_far, const Json& schema, Context context) {
    if (schema == true) so_far.clear();
    if (!enter(schema, context)) return;
    budget_.spend(16 * schema.size());
    Alternatives all;
    for (const auto& [name, value] : schema.get_ref<const Json::object_t&>()) {
      if (!says_nothing(name, value)) add_breaches(all, so_far, schema, name, context.deeper());
    }
    so_far = std::move(all);
  }

  static bool says_nothing(std::string_view keyword, const Json& value) {
    if (keyword == "format") return find_format(string_in(value)) == nullptr && !is_irregular_format(string_in(value));
    if (keyword == "uniqueItems") return value == false;
    if (keyword == "items" || keyword == "additionalProperties")
      return value == true || (value.is_object() && value.empty());
    return find_keyword(keyword) == nullptr || (keyword.starts_with("exclusiveM") && value.is_boolean());
  }

  /// Adds the cases in which one keyword is broken.
  [[gnu::cold]] void add_breaches(Alternatives& all, const Alternatives& so_far, const Json& schema,
                                  const std::string& keyword, Context context) {
    const Json& value = schema[keyword];
    const auto add_terms = [&](const Terms& terms) {
      add_case(all, so_far, [&](Alternatives& some) { some = expand(terms, context, std::move(some)); });
    };
    const auto add_negation = [&](const Json& part) {
      add_case(all, so_far, [&](Alternatives& some) { negate(some, part, context); });
    };
    if (keyword == "not") {
      add_terms({{&value}});
    } else if (keyword == "$ref") {
      const Json* const target = references_.resolve(schema, policy_);
      add_negation(target != nullptr ? *target : false_schema());
    } else if (keyword == "allOf") {
      for (const Json& part : value) add_negation(part);
    } else if (keyword == "anyOf") {
      add_case(all, so_far, [&](Alternatives& some) {
        for (const Json& part : value) negate(some, part, context);
      });
    } else if (keyword == "required") {
      for (const Json& name : value) add_terms({{&object_schema()}, {nullptr, Term::absent, string_in(name)}});
    } else if (keyword == "properties") {
      for (auto one = value.begin(); one != value.end(); ++one) {
        add_terms(
            {{&object_schema()}, {nullptr, Term::present, one.key()}, {&*one, Term::invalid_property, one.key()}});
      }
    } else {
      add_terms({{&schema, Term::broken, keyword}});
    }
  }

  bool has_no_value(const Terms& terms) {
    budget_.spend(64 * terms.size());
    return lists_values(terms) ? values_.of(terms).empty() : allowed_types(terms) == 0;
  }

  const Policy& policy_;
  Budget& budget_;
  References<> references_;
  ListedValues<> values_;
  std::map<const Json*, Checked> checked_;
};

}  // namespace chaku::detail::schema
