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

inline constexpr std::string_view probe_arguments = R"({"key": 7391, "text": "a b"})";

/// A conversation with one call.
[[gnu::cold]] inline Conversation call_probe() {
  return parse_conversation(R"({"messages": [{"role": "user", "content": "@1"},
      {"role": "assistant", "content": "", "tool_calls": [{"id": "123456789", "type": "function",
          "function": {"name": "probe", "arguments": "{\"key\": 7391, \"text\": \"a b\"}"}}]},
      {"role": "tool", "content": "@2", "tool_call_id": "123456789", "name": "probe"}],
    "tools": [{"type": "function", "function": {"name": "probe", "description": "c", "parameters": {"type": "object",
      "properties": {"key": {"type": "integer", "description": "d"}, "text": {"type": "string", "description": "e"}},
      "required": ["key"]}}}]})");
}

/// Whether `text` begins with the call of `call_probe`, in this form.
[[gnu::cold]] inline bool reads_probe(std::string_view text, const CallForm& form, const Markers& markers) {
  const ToolSchemas tools(R"([{"name": "probe"}])");
  std::string rest(text);
  std::vector<ReplyEvent> events;
  CallParser(markers, tools, {&form}).read(rest, true, events);
  Message message;
  for (const ReplyEvent& event : events) event.add_to(message);
  const bool has_key = (form.body != CallForm::object && form.body != CallForm::list) ||
                       contains(text.substr(0, text.size() - rest.size()), form.arguments_key);
  return has_key && !message.tool_calls.empty() && message.tool_calls[0].name == "probe" &&
         message.tool_calls[0].arguments == probe_arguments;
}

/// The form in which `sample`, the prompt that the template `source` writes for `call_probe`, has its call; null if
/// none reads it.
[[gnu::cold]] inline const CallForm* form_of_probe(std::string_view sample, std::string_view source) {
  const std::string text = replace_all(sample, "&#34;", "\"");  // some templates escape their own quotes by mistake
  const Markers markers(dialect_of(source));
  // A template that has a form of its own may have been given this call as text. Its model still writes its own, unless
  // the prompt asks for the other.
  const bool writes_calls = contains(source, "tool_calls") && contains(source, "arguments");
  const bool may_be_fallback =
      !writes_calls || contains(source, fallback_calls.open) || contains(sample, tools_heading);
  for (const bool is_bare : {false, true}) {
    for (const CallForm* const form : markers.dialect().calls) {
      if ((is_bare && !form->may_be_bare) || (form == &fallback_calls && !may_be_fallback)) continue;
      const std::string_view open = is_bare ? "{" : form->open;
      // A template that is long, or hostile, gets only so many tries.
      for (std::size_t at = text.find(open), tries = 0; at != std::string::npos && tries < 64; ++tries) {
        if (reads_probe(std::string_view(text).substr(at, 1024), *form, markers)) return form;
        at = text.find(open, at + 1);
      }
    }
  }
  return nullptr;
}

/// Shows the call as the template wrote it, unless it lost so much of it that it was given the call as text.
[[noreturn, gnu::cold]] inline void refuse_calls(std::string_view sample) {
  std::string_view call = sample.substr(0, sample.rfind("@2"));
  call.remove_prefix(contains(call, "@1") ? call.rfind("@1") + 2 : 0);
  const bool is_own = !contains(call, R"({"name": "probe", "arguments")") || !contains(call, fallback_calls.open);
  const std::string shown = is_own ? ": \"" + printable(replace_all(trim(call), "\n", " "), 300) + "\"" : "";
  fail(ErrorCode::unsupported, "the chat template writes tool calls in a form that chaku cannot read", shown,
       ". Give this model no tools, or write its prompts with your own ChatOptions::formatter");
}

}  // namespace chaku::detail
