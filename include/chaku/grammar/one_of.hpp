#pragma once

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/grammar/expander.hpp"

namespace chaku::detail::schema {

/// Makes each branch of a `oneOf` exclude the others. Most do already, by a *tag*: a constant that is the value, or one
/// of its required properties. An index of the tags shows that without comparing each pair.
template <class = void>
class OneOf {
 public:
  OneOf(Expander<>& expander, Budget& budget) : expander_(expander), budget_(budget) {}

  /// The terms of each alternative, with no choice left to enforce.
  [[gnu::cold]] std::vector<Terms> settle(Expander<>::Alternatives pending) {
    std::vector<Terms> settled;
    while (!pending.empty()) {
      Expander<>::Alternative alternative = std::move(pending.back());
      pending.pop_back();
      const std::vector<Expander<>::Choice> choices = std::exchange(alternative.choices, {});
      if (choices.empty()) {
        settled.push_back(std::move(alternative.terms));
        continue;
      }
      Expander<>::Alternatives cases{alternative};
      for (const auto [one_of, taken] : choices) {
        for (const Json* other : rivals(alternative.terms, field(*one_of, "oneOf"))) {
          if (other != taken && may_meet(alternative.terms, *other)) expander_.exclude(cases, *other, *one_of);
        }
      }
      std::move(cases.begin(), cases.end(), std::back_inserter(pending));
    }
    return settled;
  }

 private:
  using TagKey = std::optional<std::string_view>;  // of a tag: a property, or else the value
  using Branches = std::set<const Json*>;

  struct Index {
    std::map<std::string, Branches> tagged;
    Branches untagged;
  };

  bool may_meet(const Terms& terms, const Json& branch) {
    return !std::ranges::all_of(expander_.expand_roughly({{&branch}}, terms), [&](const Expander<>::Alternative& both) {
      return expander_.is_impossible(both.terms);
    });
  }

  /// The branches that no tag tells from the terms.
  Branches rivals(const Terms& terms, const Json& branches) {
    std::vector<TagKey> tag_keys{std::nullopt};
    if (allowed_types(terms) == object_type) {
      for (const std::string_view name : required_names(terms)) tag_keys.emplace_back(name);
    }
    std::optional<Branches> fewest;
    for (const TagKey& tag_key : tag_keys) {
      std::set<std::string> own;
      if (!add_tags(own, terms, tag_key)) continue;
      Index& index = index_of(branches, tag_key);
      Branches some = index.untagged;
      for (const std::string& tag : own) some.insert(index.tagged[tag].begin(), index.tagged[tag].end());
      budget_.spend(32 * some.size());
      if (!fewest || some.size() < fewest->size()) fewest = std::move(some);
      if (fewest->size() <= 1) break;
    }
    if (fewest) return *fewest;
    Branches all;
    for (const Json& branch : branches) all.insert(&branch);
    return all;
  }

  Index& index_of(const Json& branches, const TagKey& tag_key) {
    const auto [entry, is_new] = indexes_.try_emplace({&branches, tag_key});
    for (auto branch = branches.begin(); is_new && branch != branches.end(); ++branch) {
      std::set<std::string> tags;
      const auto has_tags = [&](const Expander<>::Alternative& one) { return add_tags(tags, one.terms, tag_key); };
      if (!std::ranges::all_of(expander_.expand_roughly({{&*branch}}), has_tags))
        entry->second.untagged.insert(&*branch);
      for (const std::string& tag : tags) entry->second.tagged[tag].insert(&*branch);
    }
    return entry->second;
  }

  /// Returns false unless the terms list all the values under that key.
  bool add_tags(std::set<std::string>& tags, const Terms& terms, const TagKey& tag_key) {
    budget_.spend(64 * terms.size());
    if (tag_key) {
      return std::ranges::all_of(expander_.expand_roughly(property_terms(terms, tag_key)),
                                 [&](const Expander<>::Alternative& one) { return add_tags(tags, one.terms, {}); });
    }
    if (!lists_values(terms)) return false;
    for (const Json* value : expander_.values().of(terms)) tags.insert(expander_.values().canonical_text(*value));
    return true;
  }

  Expander<>& expander_;
  Budget& budget_;
  std::map<std::pair<const Json*, TagKey>, Index> indexes_;
};

}  // namespace chaku::detail::schema
