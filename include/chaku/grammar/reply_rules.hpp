#pragma once

#include <string>
#include <vector>

#include "chaku/grammar/grammar.hpp"

namespace chaku::detail::schema {

/// The styles of chat/tool_calls.hpp.
enum class CallStyle { hermes, llama3, mistral_list, mistral_named, granite };

/// What a constraint allows of a reply, for any tokenizer.
struct ReplyRules {
  struct Tool {
    std::string name;
    NodeId arguments;
  };

  Grammar grammar{};
  NodeId answer = no_value;  // the JSON that a reply with no call may be
  bool allows_text = false;  // in place of that, any
  bool allows_trailing_blanks = true;

  std::vector<Tool> tools{};
  CallStyle style = CallStyle::hermes;
  NodeId call = no_value;      // one, as an object with its name
  NodeId calls = no_value;     // all the JSON after the style's opening marker
  NodeId naming = no_value;    // any object whose "name" is a tool's, which is read as a call
  NodeId unmarked = no_value;  // the answer, or in Llama 3's style without text, that or a call
  bool allows_calls = false;
  bool allows_more_calls = false;
};

}  // namespace chaku::detail::schema
