#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/unicode.hpp"

namespace chaku::detail {

/// What stands before and after one section of a reply.
struct Tags {
  std::string_view open{};
  std::string_view close{};
  std::string_view after_open{};  ///< the white space that a model writes there
};

/// How a model writes tool calls. It is plain data, from which `read_calls` parses them and `ReplyGraphBuilder`
/// constrains them. White space may stand between the pieces.
struct CallForm {
  enum Body {
    object,  ///< {"name": "f", "arguments": {...}}
    list,    ///< a JSON array of those
    named,   ///< f, perhaps `before_id` and an id, `before_arguments`, and {...}
  };

  std::string_view open;
  Body body;
  std::string_view close{};
  std::string_view other_open{};  ///< another form's opener, which the constraint allows too
  std::string_view before_id{};
  std::string_view before_arguments{};
  std::string_view arguments_key = "arguments";
  std::string_view separator{};  ///< plain text that may follow a call
  bool may_have_type = false;    ///< "type": "function", beside the name
  bool may_be_bare = false;      ///< a call that is the whole answer needs no opener
  bool is_single = false;        ///< the templates take only one call to a reply
};

/// What a family of models writes around its text. Each file here has a function that gives its dialect for a chat
/// template's source, and list.hpp joins those that apply.
struct Dialect {
  /// The id of a conversation's call number `index`.
  using CallId = std::string (*)(const std::string& name, std::size_t index);

  /// Whether it is recognised in the template. It is always true of a dialect whose tokens and markers cannot mean
  /// anything else: fine-tunes borrow those, and `ChatFormat` can name another format than the template's.
  bool applies = false;

  // To read replies:
  std::vector<std::string_view> end_tokens{};  ///< model files often leave these out of their own list
  std::vector<Tags> reasoning{};               ///< markers, which may be tokens
  Tags reasoning_words{};                      ///< plain text that does the same
  Tags answer{};                               ///< plain text around an answer that follows reasoning
  std::vector<const CallForm*> calls{};
  std::string_view unreadable_calls{};  ///< the opener of a form that is not implemented

  // To write prompts:
  const CallForm* calls_in_content = nullptr;  ///< the form that a template asks for, but does not write itself
  std::string_view reasoning_instruction{};    ///< words of the default system message that turn reasoning on
  CallId call_id = nullptr;                    ///< if the template needs ids of its own
};

}  // namespace chaku::detail
