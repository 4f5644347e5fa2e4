#pragma once

#include <string>
#include <vector>

#include "chaku/chat/dialects/list.hpp"
#include "chaku/grammar/grammar.hpp"

namespace chaku::detail::schema {

/// What a constraint allows of a reply, for any tokenizer.
struct ReplyRules {
  struct Tool {
    std::string name;
    NodeId arguments;
  };

  Grammar<> grammar{};
  NodeId answer = no_value;  // the JSON that a reply with no call may be
  bool allows_text = false;  // in place of that, any
  bool allows_trailing_blanks = true;

  std::vector<Tool> tools{};
  const CallForm* form = &fallback_calls;
  NodeId call = no_value;      // one, as an object with its name
  NodeId calls = no_value;     // all the JSON after the form's opening marker
  NodeId naming = no_value;    // any object whose "name" is a tool's, which is read as a call
  NodeId unmarked = no_value;  // the answer, or where a call may be bare and there is no text, that or a call
  bool allows_calls = false;
  bool allows_more_calls = false;
};

}  // namespace chaku::detail::schema
