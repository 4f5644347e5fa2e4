#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/chat/markers.hpp"
#include "chaku/chat/message_json.hpp"

// Tool calls as models write them. The styles cannot be taken for each other, so all are read for any model.
//
//   Hermes, Qwen   <tool_call>{"name": "f", "arguments": {...}}</tool_call>
//   Llama 3        <|python_tag|>{"name": "f", "parameters": {...}}; {...}    with or without the tag
//   Mistral        [TOOL_CALLS][{"name": "f", "arguments": {...}, "id": "x"}]
//                  [TOOL_CALLS]f[CALL_ID]x[ARGS]{...}                         with or without the id
//   Granite 3      <|tool_call|>[{"name": "f", "arguments": {...}}]           or after <tool_call>
namespace chaku::detail {

/// The size of the JSON object or array that `text` begins with, by its brackets; all of it if they do not close.
inline std::size_t json_size(std::string_view text) {
  std::size_t size = 0;
  int depth = 0;
  for (bool in_string = false; size < text.size() && (size == 0 || depth > 0); ++size) {
    const char c = text[size];
    if (c == '"') in_string = !in_string;
    if (in_string && c == '\\') ++size;
    if (!in_string) depth += c == '{' || c == '[' ? 1 : c == '}' || c == ']' ? -1 : 0;
  }
  return std::min(size, text.size());
}

/// Takes the JSON object or array that `marked` begins with. Throws if it is not whole.
inline jinja::Value take_json(std::string_view& marked, const Markers& markers) {
  const std::string_view json = marked.substr(0, json_size(marked));
  marked.remove_prefix(json.size());
  return jinja::from_json(markers.unmarked(json), "a tool call");
}

/// The arguments of a call that a model has just written. Throws unless they are an object.
inline std::string new_arguments(const jinja::Value& given) { return jinja::to_json(read_arguments(given).dict()); }

inline ToolCall read_tool_call(const jinja::Value& object) {
  const jinja::Value arguments =
      member(object, member(object, U"parameters").is_defined() ? U"parameters" : U"arguments");
  return {text_member(object, U"name"), new_arguments(arguments), text_member(object, U"id")};
}

inline std::string take_identifier(std::string_view& text) {
  constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
  const std::string_view word = text.substr(0, text.find_first_not_of(letters));
  text.remove_prefix(word.size());
  return std::string(word);
}

/// The calls that `marked` begins with, which are taken from it; none if what stands there is malformed or cut short.
/// JSON with no marker before it is a call only if it names one of `tools`.
[[gnu::cold]] inline std::vector<ToolCall> take_tool_calls(std::string_view& marked, const Markers& markers,
                                                           std::span<const std::string> tools) try {
  std::string_view rest = marked;
  const bool is_mistral = rest.starts_with(markers[Markers::tool_calls].marked);
  for (const Markers::Name opener : Markers::call_openers) markers.accept(rest, opener);
  const bool is_bare = rest.size() == marked.size();
  std::vector<ToolCall> calls;
  rest = trim_left(rest);
  if (is_mistral && !rest.starts_with('[') && !rest.starts_with('{')) {
    ToolCall& call = calls.emplace_back(ToolCall{take_identifier(rest)});
    if (markers.accept(rest, Markers::call_id)) call.id = take_identifier(rest);
    markers.accept(rest, Markers::args);
    call.arguments = new_arguments(take_json(rest = trim_left(rest), markers));
  } else {
    const jinja::Value json = take_json(rest, markers);
    for (const jinja::Value& one : json.has_items() ? json.items() : jinja::List{json})
      calls.push_back(read_tool_call(one));
  }
  for (const ToolCall& call : calls) {
    if (call.name.empty() || (is_bare && std::ranges::count(tools, call.name) == 0)) return {};
  }
  rest = trim_left(rest);
  if (!markers.accept(rest, Markers::tool_call_end) && rest.starts_with(';')) rest.remove_prefix(1);
  if (!calls.empty()) marked = trim_left(rest);
  return calls;
} catch (const Error&) {
  return {};
}

/// Whether more text could change what `take_tool_calls` makes of `marked`.
inline bool may_be_unfinished_call(std::string_view marked, const Markers& markers) {
  std::string_view rest = marked;
  for (const Markers::Name opener : Markers::call_openers) {
    if (markers[opener].marked.starts_with(marked)) return true;
    markers.accept(rest, opener);
  }
  const bool is_bare = rest.size() == marked.size();
  rest = trim_left(rest);
  if (!rest.starts_with('[') && !rest.starts_with('{')) {
    if (is_bare) return false;
    rest.remove_prefix(std::min(rest.find('{'), rest.size()));  // Mistral's name and id
  }
  return markers[Markers::tool_call_end].marked.starts_with(trim_left(rest.substr(json_size(rest))));
}

/// Nine letters and digits, as Mistral's templates demand.
inline std::string tool_call_id(std::uint64_t bits) {
  std::string id;
  for (; id.size() < 9; bits /= 62) id += "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"[bits % 62];
  return id;
}

}  // namespace chaku::detail
