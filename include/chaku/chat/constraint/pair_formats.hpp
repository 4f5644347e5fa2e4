#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/chat/reply/markers.hpp"
#include "chaku/grammar/pair_format.hpp"

// From a form's `PairSyntax` to what the matcher needs of it.
namespace chaku::detail::schema {

inline bool has_pairs(const CallForm& form) { return form.body == CallForm::tagged || form.body == CallForm::literals; }

/// They hold nothing that the parser could take for the end of a key or a value.
template <class = void>
[[gnu::cold]] BareKeys bare_keys(const CallForm& form) {
  const bool is_python = form.body == CallForm::literals && form.pairs.quote.empty();
  const std::string_view brackets = form.body == CallForm::tagged ? "" : is_python ? "'{}()[]," : "'{}";
  return {concat(escaped_bytes(), '<', brackets, form.pairs.before_value.front())};
}

template <class = void>
[[gnu::cold]] PairFormat pair_format(const CallForm& form, const Markers& markers) {
  const auto marked = [&](std::string_view phrase) { return std::string(markers.marked(phrase)); };
  const PairSyntax& pairs = form.pairs;
  PairFormat format{.keys = bare_keys(form),
                    .before_value = marked(pairs.before_value),
                    .has_python_words = pairs.has_python_words || form.body == CallForm::literals,
                    .before_key = marked(pairs.before_key),
                    .after_value = std::string(trim_right(marked(pairs.after_value))),
                    .quote = marked(pairs.quote)};
  std::vector<Words::Word> followers;
  for (const std::string_view phrase : {pairs.before_key, form.after_arguments, form.close}) {
    if (format.has_tags() && !phrase.empty()) followers.push_back({std::string(trim(marked(phrase)))});
  }
  format.after_tag = Words(std::move(followers));
  return format;
}

}  // namespace chaku::detail::schema
