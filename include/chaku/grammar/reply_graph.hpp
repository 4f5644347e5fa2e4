#pragma once

#include <memory>
#include <vector>

#include "chaku/grammar/grammar.hpp"
#include "chaku/grammar/pair_format.hpp"

namespace chaku::detail::schema {

/// A text as a graph whose parts are JSON, fixed words or free text, and what leads from one part to the next.
struct ReplyGraph {
  static constexpr int forbidden = -1;

  /// After some white space, a part is one of its words or its JSON. Where one word begins another, the longer counts.
  struct Part {
    Words words{};  // each with the part that it leads to
    NodeId json = no_value;
    int after_json = forbidden;
    int otherwise = forbidden;  // where any other text leads
    /// If set, the JSON is text like any other until it has this node's required properties.
    NodeId tentative_until = no_value;
    NodeId pairs = no_value;    // if set, this object comes first, in the `pair_format`, and then one of the words
    bool is_joined = false;     // no white space comes first
    bool takes_blanks = false;  // even if nothing else may follow
    bool may_end = false;
  };

  std::shared_ptr<const Grammar<>> grammar;
  std::vector<Part> parts;
  PairFormat pair_format{};
};

}  // namespace chaku::detail::schema
