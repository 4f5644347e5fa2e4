#pragma once

#include <charconv>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/loops.hpp"
#include "chaku/chat/prompt/template_message.hpp"

namespace chaku::detail {

/// Tells whether a template drops any of its input. It gives each content, call and tool a numbered tag, and then looks
/// for all the tags in what the template has written. Reasoning gets none, as templates leave it out by design.
class LossProbe {
 public:
  [[gnu::cold]] jinja::List tag_messages(jinja::List messages) {
    for (jinja::Value& message : messages) {
      if (!is_blank(content_of(message))) message = with(message, U"content", tag_content(member(message, U"content")));
    }
    return with_each_call(std::move(messages), [&](const jinja::Value& call) { return tag_call(call); });
  }

  [[gnu::cold]] jinja::Value tag_tools(const jinja::Value& tools) {
    if (!tools.is_true()) return tools;
    jinja::List list = tools.items();
    for (jinja::Value& tool : list) tool = tag_name(tool);
    return list;
  }

  bool finds_all(const jinja::Text& output) const {
    const std::string text = jinja::to_utf8(output);
    std::vector<bool> is_found(tags_);
    for (std::size_t at = 0; (at = text.find(opening, at)) != std::string::npos;) {
      at += opening.size();
      std::size_t number = tags_;
      const char* const end = std::from_chars(text.data() + at, text.data() + text.size(), number).ptr;
      if (number < tags_ && *end == '~') is_found[number] = true;
    }
    return !includes(is_found, false);
  }

 private:
  static constexpr std::string_view opening = "~^~";  // no escaping, and no change of case, touches a tag

  /// The string with the next tag after it.
  [[gnu::cold]] jinja::Value tagged(const jinja::Value& string) {
    return string.text() + jinja::to_text(concat(opening, tags_++, '~'));
  }

  [[gnu::cold]] jinja::Value tag_content(const jinja::Value& content) {
    if (content.is_string()) return tagged(content);
    jinja::List parts = content.items();
    for (jinja::Value& part : parts) part = with(part, U"text", tagged(member(part, U"text")));
    return parts;
  }

  [[gnu::cold]] jinja::Value tag_name(const jinja::Value& entry) {
    return with_in_function(entry, U"name", tagged(jinja::str(member(function_of(entry), U"name"))));
  }

  [[gnu::cold]] jinja::Value tag_call(const jinja::Value& call) {
    // Some templates write only the id, which holds the name.
    const std::string name = text_member(function_of(call), U"name");
    const bool is_named_by_id = text_member(call, U"id").starts_with(concat("functions.", name, ':'));
    jinja::Value named = is_named_by_id ? call : tag_name(call);
    const jinja::Value arguments = read_arguments(arguments_of(call));
    if (!arguments.is_true()) return named;
    if (arguments.is_string()) return with_in_function(named, U"arguments", tagged(arguments));
    // The tag joins the first string among the values, or else is one more.
    for (const auto& [key, value] : arguments.dict()) {
      if (value.is_string()) return with_in_function(named, U"arguments", with(arguments, key.text(), tagged(value)));
    }
    return with_in_function(named, U"arguments", with(arguments, U"~", tagged(U"")));
  }

  std::size_t tags_ = 0;
};

}  // namespace chaku::detail
