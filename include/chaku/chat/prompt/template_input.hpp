#pragma once

#include <cstddef>
#include <ctime>
#include <map>
#include <span>
#include <string>
#include <utility>

#include "chaku/chat/prompt/template_fitter.hpp"

// The variables that transformers' `apply_chat_template` gives a template. Only the roles and the tokens' texts are
// markup.
namespace chaku::detail {

/// Runs a template on the messages. `variables` has all the others, and `spent` is as for `Template::render`.
/// `keeps_plain_turns` allows `TemplateFitter::write_plain`.
[[gnu::cold]] inline jinja::Text render_messages(const jinja::Template& source, std::span<const Message> messages,
                                                 jinja::Dict variables, std::time_t now, std::size_t spent,
                                                 bool keeps_plain_turns = false) {
  TemplateFitter fitter(source, std::move(variables), now, spent);
  const jinja::List list = template_messages(messages);
  if (auto text = keeps_plain_turns ? fitter.write_plain(list) : std::nullopt) return std::move(*text);
  return fitter.write(list);
}

/// All but `messages`.
[[gnu::cold]] inline jinja::Dict template_variables(const PromptOptions& options, bool opens_reply,
                                                    const std::map<std::string, std::string>& named_tokens) {
  jinja::Dict variables{
      {U"add_generation_prompt", opens_reply}, {U"tools", read_tools(options.tools)}, {U"documents", nullptr}};
  for (const auto& [name, text] : named_tokens) add(variables, jinja::to_text(name), jinja::markup(text));
  if (!options.variables.empty()) {
    const jinja::Value given = jinja::from_json(options.variables, "the template's variables");
    require(given.is(jinja::Type::dict), "the template's variables must be a JSON object");
    for (const auto& [name, value] : given.dict()) {
      require(name.text() != U"messages", "\"messages\" cannot be set as a template's variable");
      jinja::put(variables, name, value);
    }
  }
  if (options.think) jinja::put(variables, U"enable_thinking", *options.think);
  return variables;
}

}  // namespace chaku::detail
