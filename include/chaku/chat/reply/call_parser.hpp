#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chaku/base/loops.hpp"
#include "chaku/chat/message_json.hpp"
#include "chaku/chat/reply/markers.hpp"

// Reads tool calls from marked text, in any `CallForm`.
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
[[gnu::cold]] inline jinja::Value take_json(std::string_view& marked, const Markers& markers) {
  const std::string_view json = marked.substr(0, json_size(marked));
  marked.remove_prefix(json.size());
  return jinja::from_json(markers.unmarked(json), "a tool call");
}

/// The arguments of a call that a model has just written. Throws unless they are an object.
[[gnu::cold]] inline std::string new_arguments(const jinja::Value& given) {
  return jinja::to_json(read_arguments(given).dict());
}

/// Models mix up the two keys for arguments, so either is read.
[[gnu::cold]] inline ToolCall read_tool_call(const jinja::Value& object) {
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

/// Takes the calls in this form that `marked` begins with, after their opener; none if they are malformed or cut short.
/// One object is read where a list is due, and the other way round.
[[gnu::cold]] inline std::vector<ToolCall> read_calls(std::string_view& marked, const CallForm& form,
                                                      const Markers& markers) try {
  std::vector<ToolCall> calls;
  marked = trim_left(marked);
  if (form.body == CallForm::named) {
    ToolCall& call = calls.emplace_back(ToolCall{take_identifier(marked)});
    if (markers.accept(marked, form.before_id)) call.id = take_identifier(marked);
    markers.accept(marked, form.before_arguments);
    call.arguments = new_arguments(take_json(marked = trim_left(marked), markers));
  } else {
    const jinja::Value json = take_json(marked, markers);
    for (const jinja::Value& one : json.has_items() ? json.items() : jinja::List{json})
      calls.push_back(read_tool_call(one));
  }
  for (const ToolCall& call : calls) {
    if (call.name.empty()) return {};
  }
  return calls;
} catch (const Error&) {
  return {};
}

/// Takes any form's opener from the front of `marked`, or several that stand in a row. Returns whether there was one.
inline bool accept_openers(std::string_view& marked, const Markers& markers) {
  std::string_view last;
  for (const CallForm* const form : markers.dialect().calls) {
    if (form->open != last && markers.accept(marked, form->open)) last = form->open;
  }
  return !last.empty();
}

/// Takes the calls that `marked` begins with, in the first of the dialect's forms that reads any. A bare one counts
/// only if it names one of `tools`.
[[gnu::cold]] inline std::vector<ToolCall> take_tool_calls(std::string_view& marked, const Markers& markers,
                                                           std::span<const std::string> tools) {
  for (const CallForm* const form : markers.dialect().calls) {
    std::string_view rest = marked;
    const bool is_bare = !accept_openers(rest, markers);
    if (is_bare ? !form->may_be_bare : !marked.starts_with(markers.marked(form->open))) continue;
    std::vector<ToolCall> calls = read_calls(rest, *form, markers);
    bool counts = !calls.empty();
    for (const ToolCall& call : calls) counts = counts && (!is_bare || includes(tools, call.name));
    if (!counts) continue;
    rest = trim_left(rest);
    for (const CallForm* const any : markers.dialect().calls) {  // models mix up their endings too
      if (markers.accept(rest, any->close) || markers.accept(rest, any->separator)) break;
    }
    marked = trim_left(rest);
    return calls;
  }
  return {};
}

/// Whether more text could change what `take_tool_calls` makes of `marked`.
inline bool may_be_unfinished_call(std::string_view marked, const Markers& markers) {
  const auto may_begin = [&](std::string_view text, std::string_view CallForm::*marker) {
    return any_of(markers.dialect().calls,
                  [&](const CallForm* form) { return markers.marked(form->*marker).starts_with(text); });
  };
  if (may_begin(marked, &CallForm::open)) return true;
  const bool is_bare = !accept_openers(marked, markers);
  marked = trim_left(marked);
  if (!marked.starts_with('[') && !marked.starts_with('{')) {
    if (is_bare) return false;
    marked.remove_prefix(std::min(marked.find('{'), marked.size()));  // a name and an id
  }
  return may_begin(trim_left(marked.substr(json_size(marked))), &CallForm::close);
}

/// Nine letters and digits, as some templates demand.
inline std::string tool_call_id(std::uint64_t bits) {
  std::string id;
  for (; id.size() < 9; bits /= 62) id += "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"[bits % 62];
  return id;
}

}  // namespace chaku::detail
