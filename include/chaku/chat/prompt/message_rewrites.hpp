#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/hash.hpp"
#include "chaku/chat/prompt/template_message.hpp"
#include "chaku/chat/reply/call_parser.hpp"
#include "chaku/jinja/methods.hpp"

// Other forms of a conversation, for a template that refuses it or drops a part of it. None drops any text.
namespace chaku::detail {

/// Each call with its arguments passed through `change`.
[[gnu::cold]] inline jinja::List with_arguments(const jinja::List& messages,
                                                jinja::Value (*change)(const jinja::Value&)) {
  return with_each_call(messages, [&](const jinja::Value& call) {
    return with_in_function(call, U"arguments", change(arguments_of(call)));
  });
}

/// Arguments as JSON text, which some templates want. Most want `read_arguments`.
[[gnu::cold]] inline jinja::Value text_arguments(const jinja::Value& given) {
  return jinja::to_text(arguments_as_text(given));
}

/// Arguments as a dict without fail: text that is no JSON object is a dict's one value.
[[gnu::cold]] inline jinja::Value dict_arguments(const jinja::Value& given) {
  const jinja::Value parsed = read_arguments(given);
  return parsed.is_string() ? jinja::Dict{{U"arguments", parsed}} : parsed;
}

/// Each content is a string, and an empty one in place of none. An empty list of calls is left out.
[[gnu::cold]] inline jinja::List with_text_content(jinja::List messages) {
  for (jinja::Value& message : messages) {
    if (!member(message, U"content").is_string()) message = with(message, U"content", content_of(message));
    if (!has_calls(message)) message = without(message, U"tool_calls");
  }
  return messages;
}

/// Each content is a list of one part, as a vision model's template may want it.
[[gnu::cold]] inline jinja::List with_content_parts(jinja::List messages) {
  for (jinja::Value& message : messages) {
    const jinja::Value part = jinja::Dict{{U"type", U"text"}, {U"text", content_of(message)}};
    message = with(message, U"content", jinja::List{part});
  }
  return messages;
}

/// The new id of the conversation's call number `index`: the dialect's, or else nine letters and digits.
[[gnu::cold]] inline jinja::Text new_call_id(Dialect::CallId own, const std::string& id, const std::string& name,
                                             std::size_t index) {
  if (own != nullptr) return jinja::to_text(own(name, index));
  jinja::Text text = jinja::to_text(id);
  if (id.size() == 9 && text.size() == 9 && *jinja::classify("isalnum", text)) return text;
  return jinja::to_text(tool_call_id(hash(std::as_bytes(std::span(id)), id.empty() ? index : 0)));
}

/// Each call has its `new_call_id`. The results after it are in the calls' order, each with its call's id and name.
/// A result that has no id answers the first call that is unanswered.
[[gnu::cold]] inline jinja::List with_paired_results(const jinja::List& messages, Dialect::CallId own_id = nullptr) {
  jinja::List list;
  std::size_t index = 0;
  for (auto next = messages.begin(); next != messages.end();) {
    const jinja::Value& message = *next++;
    const std::size_t position = list.size();
    list.push_back(message);
    if (!has_calls(message)) continue;
    std::vector<std::string> ids;
    while (next + std::ssize(ids) != messages.end() && has_role(next[std::ssize(ids)], U"tool"))
      ids.push_back(text_member(next[std::ssize(ids)], U"tool_call_id"));
    std::multimap<std::string_view, jinja::Value> results;  // by id, and then in their order
    for (const std::string& id : ids) results.emplace(id, *next++);
    jinja::List calls = calls_of(message);
    for (jinja::Value& call : calls) {
      const std::string id = text_member(call, U"id");
      const std::string name = text_member(function_of(call), U"name");
      const jinja::Value new_id = new_call_id(own_id, id, name, index++);
      call = with(call, U"id", new_id);
      const auto result = results.lower_bound(results.contains(id) ? std::string_view(id) : "");
      if (result == results.end() || (result->first != id && !result->first.empty())) continue;
      list.push_back(with(with(result->second, U"tool_call_id", new_id), U"name", jinja::to_text(name)));
      results.erase(result);
    }
    for (const auto& [id, result] : results) list.push_back(result);
    list[position] = with(message, U"tool_calls", std::move(calls));
  }
  return list;
}

/// What an assistant says beside its calls is a message of its own, before them.
[[gnu::cold]] inline jinja::List with_content_before_calls(const jinja::List& messages) {
  jinja::List list;
  for (const jinja::Value& message : messages) {
    const bool has_both = has_calls(message) && !is_blank(content_of(message));
    if (has_both) list.push_back(new_message("assistant", content_of(message)));
    list.push_back(has_calls(message) ? with(message, U"content", U"") : message);
  }
  return list;
}

/// Since the user's last message, what an assistant says beside its calls is the end of its reasoning. Before that,
/// where templates leave reasoning out, it takes the reasoning's place.
[[gnu::cold]] inline jinja::List with_content_in_reasoning(jinja::List messages) {
  bool is_current = true;
  for (std::size_t i = messages.size(); i-- > 0;) {
    jinja::Value& message = messages[i];
    is_current = is_current && !has_role(message, U"user");
    if (!has_calls(message) || is_blank(content_of(message))) continue;
    const jinja::Value text = joined(jinja::str(member(message, U"reasoning_content")), content_of(message));
    for (const jinja::View key : reasoning_keys)
      message = is_current ? with(message, key, text) : without(message, key);
    if (is_current) message = with(message, U"content", U"");
  }
  return messages;
}

/// Each call is a message of its own, followed by its result. The results must be paired already.
[[gnu::cold]] inline jinja::List with_single_calls(const jinja::List& messages) {
  jinja::List list;
  for (auto next = messages.begin(); next != messages.end();) {
    jinja::Value message = *next++;
    if (!has_calls(message)) list.push_back(message);
    for (const jinja::Value& call : calls_of(message)) {
      list.push_back(with(message, U"tool_calls", jinja::List{call}));
      message = new_message("assistant", {});  // the content and the reasoning go with the first call
      if (next != messages.end() && text_member(*next, U"tool_call_id") == text_member(call, U"id"))
        list.push_back(*next++);
    }
  }
  return list;
}

/// Makes one message of each run in which `belong_together` holds of all neighbours. It is the run's last, with all the
/// contents and blank lines between them.
[[gnu::cold]] inline jinja::List with_runs_joined(std::span<const jinja::Value> messages,
                                                  bool (*belong_together)(const jinja::Value&, const jinja::Value&)) {
  jinja::List list;
  jinja::Text earlier;
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (i + 1 < messages.size() && belong_together(messages[i], messages[i + 1])) {
      earlier = joined(std::move(earlier), content_of(messages[i]));
    } else if (earlier.empty()) {
      list.push_back(messages[i]);
    } else {
      list.push_back(with(messages[i], U"content", joined(std::exchange(earlier, {}), content_of(messages[i]))));
    }
  }
  return list;
}

/// Each system message is the start of the user's message after it, or else a user's message itself.
[[gnu::cold]] inline jinja::List with_system_as_user(std::span<const jinja::Value> messages) {
  const auto opens = [](const jinja::Value& first, const jinja::Value& second) {
    return has_role(first, U"system") && (has_role(second, U"system") || has_role(second, U"user"));
  };
  return with_role_renamed(with_runs_joined(messages, opens), U"system", "user");
}

/// The system messages in front are one, and any later one is the user's.
[[gnu::cold]] inline jinja::List with_one_system_message(std::span<const jinja::Value> messages) {
  std::size_t count = 0;
  while (count < messages.size() && has_role(messages[count], U"system")) ++count;
  jinja::List list =
      with_runs_joined(messages.first(count), [](const jinja::Value&, const jinja::Value&) { return true; });
  for (const jinja::Value& message : with_system_as_user(messages.subspan(count))) list.push_back(message);
  return list;
}

inline bool is_answer(const jinja::Value& message) { return has_role(message, U"assistant") && !has_calls(message); }

/// Neighbouring messages of the user, or answers of the assistant, are one. An empty answer goes.
[[gnu::cold]] inline jinja::List with_neighbours_joined(const jinja::List& messages) {
  jinja::List kept;
  for (const jinja::Value& message : messages) {
    if (!is_answer(message) || !is_blank(content_of(message))) kept.push_back(message);
  }
  return with_runs_joined(kept, [](const jinja::Value& first, const jinja::Value& second) {
    return (is_answer(first) && is_answer(second)) || (has_role(first, U"user") && has_role(second, U"user"));
  });
}

/// Empty messages make the turns alternate: the user's, then any calls and results, then the assistant's answer.
[[gnu::cold]] inline jinja::List with_alternating_turns(const jinja::List& messages) {
  jinja::List list;
  bool awaits_user = true;
  for (const jinja::Value& message : with_neighbours_joined(messages)) {
    const bool is_user = has_role(message, U"user");
    if (is_user || has_role(message, U"assistant")) {
      // Some templates write the tools before each message that equals the user's last, so no two may be equal.
      if (is_user != awaits_user)
        list.push_back(with(new_message(is_user ? "assistant" : "user", {}), U"index", list.size()));
      awaits_user = !is_user && !has_calls(message);
    }
    list.push_back(message);
  }
  return list;
}

/// The whole conversation as one message of the user's, with each role before its text. It must have no calls.
[[gnu::cold]] inline jinja::List as_transcript(const jinja::List& messages) {
  jinja::Text text;
  for (const jinja::Value& message : messages) {
    text.append(text.empty() ? U"" : U"\n\n").append(member(message, U"role").text()).append(U": ");
    text.append(content_of(message));
  }
  return {new_message("user", std::move(text))};
}

}  // namespace chaku::detail
