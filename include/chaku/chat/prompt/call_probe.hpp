#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/chat/message.hpp"
#include "chaku/chat/prompt/tools_as_text.hpp"
#include "chaku/chat/reply/call_parser.hpp"
#include "chaku/formats/diagnose.hpp"

// Finds the form of a format's calls by a round trip: the format writes a call, and the form is the one that reads it
// back. So no template is taken for another that has the same markers.
namespace chaku::detail {

inline constexpr std::string_view probe_arguments = R"({"key": 7391})";

/// A conversation with one call.
[[gnu::cold]] inline Conversation call_probe() {
  return parse_conversation(R"({"messages": [{"role": "user", "content": "@1"},
      {"role": "assistant", "content": "", "tool_calls": [{"id": "123456789", "type": "function",
          "function": {"name": "probe", "arguments": "{\"key\": 7391}"}}]},
      {"role": "tool", "content": "@2", "tool_call_id": "123456789", "name": "probe"}],
    "tools": [{"type": "function", "function": {"name": "probe", "description": "c", "parameters": {"type": "object",
      "properties": {"key": {"type": "integer", "description": "d"}}, "required": ["key"]}}}]})");
}

/// The form in which `sample`, the prompt for `call_probe`, has its call; null if none reads it.
[[gnu::cold]] inline const CallForm* form_of_probe(std::string_view sample, const Dialect& dialect) {
  // Such a model writes its own form, unless the prompt asks for another.
  if (!dialect.unreadable_calls.empty() && !contains(sample, tools_heading)) return nullptr;
  const std::string text = replace_all(sample, "&#34;", "\"");  // some templates escape their own quotes by mistake
  const Markers markers(dialect);
  for (const bool is_bare : {false, true}) {
    for (const CallForm* const form : dialect.calls) {
      if (is_bare && !form->may_be_bare) continue;
      const std::string_view open = is_bare ? "{" : form->open;
      // A template that is long, or hostile, gets only so many tries.
      for (std::size_t at = text.find(open), tries = 0; at != std::string::npos && tries < 64; ++tries) {
        const std::string_view body = std::string_view(text).substr(at + (is_bare ? 0 : open.size()), 1024);
        std::string_view rest = body;
        const std::vector<ToolCall> calls = read_calls(rest, *form, markers);
        const bool has_key =
            form->body == CallForm::named || contains(body.substr(0, body.size() - rest.size()), form->arguments_key);
        if (has_key && !calls.empty() && calls[0].name == "probe" && calls[0].arguments == probe_arguments) return form;
        at = text.find(open, at + 1);
      }
    }
  }
  return nullptr;
}

/// Shows the call as the template wrote it.
[[noreturn, gnu::cold]] inline void refuse_calls(std::string_view sample, const Dialect& dialect) {
  std::string_view call = sample.substr(0, sample.rfind("@2"));
  call.remove_prefix(contains(call, "@1") ? call.rfind("@1") + 2 : 0);
  const std::string shown = dialect.unreadable_calls.empty() ? printable(replace_all(trim(call), "\n", " "), 300)
                                                             : std::string(dialect.unreadable_calls);
  fail(ErrorCode::unsupported, "the chat template writes tool calls in a form that chaku cannot read: \"", shown,
       "\". Give this model no tools, or write its prompts with your own ChatOptions::formatter");
}

}  // namespace chaku::detail
