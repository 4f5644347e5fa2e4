#pragma once

#include <cstddef>
#include <ctime>
#include <optional>
#include <utility>

#include "chaku/base/handle.hpp"
#include "chaku/base/loops.hpp"
#include "chaku/chat/chat_format.hpp"
#include "chaku/chat/dialects/named_formats.hpp"
#include "chaku/chat/prompt/call_probe.hpp"
#include "chaku/chat/prompt/prompt_cache.hpp"
#include "chaku/chat/prompt/template_input.hpp"
#include "chaku/chat/reply/markers.hpp"
#include "chaku/formats/diagnose.hpp"
#include "chaku/jinja/template.hpp"
#include "chaku/tokenizer/encoder.hpp"

namespace chaku {

namespace detail {

/// A tenth of the steps is plenty for a sample, and a runaway template should not be waited for again and again.
inline constexpr std::size_t steps_spent_before_a_sample = jinja::max_steps(0) / 10 * 9;

inline ChatPrompt prompt_of(const jinja::Text& text) {
  ChatPrompt prompt;
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    const char32_t origin = text[begin] & jinja::markup_bit;
    while (end < text.size() && (text[end] & jinja::markup_bit) == origin) ++end;
    const std::string run_of_text = jinja::to_utf8({text.data() + begin, end - begin});
    origin != 0 ? prompt.markup(run_of_text) : prompt.text(run_of_text);
  }
  return prompt;
}

}  // namespace detail

[[gnu::cold]] CHAKU_INLINE ChatFormat::ChatFormat(Tokenizer tokenizer, std::string_view name)
    : tokenizer_(std::move(tokenizer)) {
  const bool is_named = !name.empty() && name != "template";
  const detail::NamedFormat* format = nullptr;
  for (const detail::NamedFormat& one : detail::named_formats) format = one.name == name ? &one : format;
  detail::require(!is_named || format != nullptr, "there is no chat format ", detail::in_quotes(name), "; name one of ",
                  detail::chat_format_names);
  try {
    if (vocabulary().chat_template.empty()) {
      detail::fail(ErrorCode::unsupported, "the model has no chat template, so it may not be made for chat");
    }
    template_ = detail::make_handle<const detail::jinja::Template>(vocabulary().chat_template);
    is_models_template_ = true;
    keeps_plain_turns_ = keeps_sample_turns();
  } catch (const Error& error) {
    if (!is_named) {
      detail::fail(error.code(), error.what(), ". Name a format (", detail::chat_format_names,
                   ") with --chat-format or ChatOptions::format, or pass your own as ChatOptions::formatter");
    }
  }
  const detail::NamedFormat* const own = is_models_template_ ? format_of_template() : nullptr;
  if (!is_named) format = own;
  if (format != own) {
    template_ = detail::template_of(*format);
    is_models_template_ = false;
    keeps_plain_turns_ = true;
  }
  is_turnwise_ = keeps_plain_turns_ && detail::TurnwiseCheck::passes(template_->syntax());
  name_ = format != nullptr ? format->name : "template";
  end_of_turn_ = format != nullptr ? format->end_of_turn : "";
}

CHAKU_INLINE ChatFormat::ChatFormat(Tokenizer tokenizer, ChatFormatter formatter)
    : tokenizer_(std::move(tokenizer)), formatter_(std::move(formatter)) {
  detail::require(formatter_ != nullptr, "the chat formatter is empty");
}

[[gnu::cold]] CHAKU_INLINE const detail::NamedFormat* ChatFormat::format_of_template() const try {
  const auto turns_of = [](const ChatFormat& format) {
    const Message probe[] = {{Role::user, "@1"}, {Role::assistant, "@2"}, {Role::user, "@3"}};
    const ChatPrompt prompt = format.render(probe, {}, true, detail::steps_spent_before_a_sample);
    std::string text = detail::replace_all(detail::replace_all(prompt.str(), " ", ""), "\n", "");
    return text.erase(0, text.find("@1"));
  };
  const std::string own = turns_of(*this);
  ChatFormat other = *this;  // with the same names for the tokens
  other.keeps_plain_turns_ = true;
  for (const detail::NamedFormat& format : detail::named_formats) {
    other.template_ = detail::template_of(format);
    if (own.starts_with(turns_of(other))) return &format;
  }
  return nullptr;
} catch (const Error&) {
  return nullptr;
}

[[gnu::cold]] CHAKU_INLINE bool ChatFormat::keeps_sample_turns() const try {
  const Message sample[] = {{Role::system, "a"}, {Role::user, "b"}, {Role::assistant, "c"}, {Role::user, "d"}};
  detail::TemplateFitter fitter(*template_, detail::template_variables({}, true, named_tokens()), 0,
                                detail::steps_spent_before_a_sample);
  return fitter.keeps(detail::template_messages(sample));
} catch (const Error&) {
  return false;
}

CHAKU_INLINE bool ChatFormat::reads(std::string_view variable) const {
  if (variable == "enable_thinking" && is_models_template_ && detail::reads_thinking(*template_)) return true;
  if (variable == "enable_thinking" && is_models_template_ && !detail::dialect_of(template_->source()).efforts.empty())
    return true;
  if (variable == "tools" && is_models_template_ && !vocabulary().tool_template.empty()) return true;
  return is_models_template_ && template_->mentions(variable);
}

[[gnu::cold]] CHAKU_INLINE ChatPrompt ChatFormat::render(std::span<const Message> messages,
                                                         const PromptOptions& options, bool opens_reply,
                                                         std::size_t spent_steps) const {
  const bool is_for_tools = is_models_template_ && !options.tools.empty() && !vocabulary().tool_template.empty();
  const auto source =
      is_for_tools ? detail::make_handle<const detail::jinja::Template>(vocabulary().tool_template) : template_;
  return detail::prompt_of(
      detail::render_messages(*source, messages, detail::template_variables(options, opens_reply, named_tokens()),
                              options.now.value_or(std::time(nullptr)), spent_steps, keeps_plain_turns_));
}

[[gnu::cold]] CHAKU_INLINE std::map<std::string, std::string> ChatFormat::named_tokens() const {
  std::map<std::string, std::string> tokens = vocabulary().named_tokens;
  if (is_models_template_) return tokens;
  const auto text_of = [&](std::optional<Token> token) { return token ? tokenizer_.bytes(*token) : ""; };
  tokens["bos_token"] = text_of(vocabulary().add_bos ? vocabulary().bos : std::nullopt);
  tokens["eos_token"] = text_of(vocabulary().eos);
  return tokens;
}

[[gnu::cold]] CHAKU_INLINE ChatPrompt ChatFormat::run_formatter(std::span<const Message> messages,
                                                                const PromptOptions& options) const {
  namespace jinja = detail::jinja;
  std::vector<Message> given = detail::copy_messages(messages);
  bool has_calls = false;
  for (Message& message : given) {
    detail::repair_message(message);
    has_calls = has_calls || !message.tool_calls.empty();
  }
  const jinja::Value tools = detail::read_tools(options.tools);
  if (!tools.is_true() && !has_calls) return formatter_(given);
  // What the formatter writes of tools and calls shows once the contents, which may name them too, are out of the way.
  std::vector<Message> bare = detail::copy_messages(given);
  for (Message& message : bare) message.content = "?";
  const std::string written = formatter_(bare).str();
  const auto lacks_tool = [&](const jinja::Value& tool) {
    return !detail::contains(written, detail::text_member(detail::function_of(tool), U"name"));
  };
  const auto lacks_call = [&](const ToolCall& call) { return !detail::contains(written, call.name); };
  const bool lacks_tools = tools.is_true() && detail::any_of(tools.items(), lacks_tool);
  const bool lacks_calls =
      detail::any_of(given, [&](const Message& one) { return detail::any_of(one.tool_calls, lacks_call); });
  if (!lacks_tools && !lacks_calls) return formatter_(given);
  jinja::List list = detail::with_results_as_user(detail::with_calls_as_text(detail::template_messages(given)));
  if (lacks_tools) list = detail::with_tools_described(list, tools);
  return formatter_(detail::read_messages(std::move(list)));
}

[[gnu::cold]] CHAKU_INLINE ChatPrompt ChatFormat::write_unfinished(std::span<const Message> messages,
                                                                   const PromptOptions& options) const {
  detail::require(!messages.empty() && messages.back().role == Role::assistant && messages.back().tool_calls.empty(),
                  "only an assistant's answer can be continued, and the last message is none");
  const Message& last = messages.back();
  require_utf8(last.content, "the message");
  if (last.content.empty() || formatter_) {
    ChatPrompt prompt = write(messages.first(messages.size() - 1), options);
    if (!last.content.empty() || last.reasoning.empty()) return prompt.text(last.content);
    const detail::Tags tags = detail::Markers(tokenizer_).reasoning_tags();
    if (!detail::trim_right(prompt.str()).ends_with(tags.open)) prompt.markup(tags.open).markup(tags.after_open);
    return prompt.text(last.reasoning);
  }
  // As transformers does it: write the message with a tag after it, and cut there. A template that trims takes the
  // tag's space, and would have taken the message's.
  constexpr std::string_view tag = "END_OF_THE_UNFINISHED_ANSWER";
  std::vector<Message> tagged = detail::copy_messages(messages);
  tagged.back().content.append(tag).append(" ");
  ChatPrompt prompt = render(tagged, options, false);
  const std::string_view text = prompt.str();
  const std::size_t at = text.rfind(tag);
  detail::require(at != std::string_view::npos,
                  "the chat template leaves out the last message, so it cannot be continued");
  prompt.truncate(text.substr(at + tag.size()).starts_with(' ') ? at : detail::trim_right(text.substr(0, at)).size());
  return prompt;
}

CHAKU_INLINE ChatPrompt ChatFormat::write(std::span<const Message> messages, const PromptOptions& options,
                                          PromptEnd end) const {
  const std::size_t bytes = prompt_bytes(messages, options);
  detail::require(bytes <= detail::max_text_bytes, "the text has ", bytes, " bytes, and the limit is ",
                  detail::max_text_bytes);
  if (end == PromptEnd::unfinished) return write_unfinished(messages, options);
  if (!formatter_) return render(messages, options, end == PromptEnd::new_reply);
  detail::require(end == PromptEnd::new_reply, "a formatter writes only prompts that open a reply");
  return run_formatter(messages, options);
}

CHAKU_INLINE std::vector<Token> ChatFormat::encode(std::span<const Message> messages, const PromptOptions& options,
                                                   PromptEnd end) const {
  const ChatPrompt prompt = write(messages, options, end);
  const auto is_markup = [&](std::size_t begin, std::size_t finish) { return prompt.is_markup(begin, finish); };
  const detail::Encoder encoder{.vocabulary = vocabulary(), .allow = is_markup, .chat = true};
  return encoder.encode(prompt.str(), vocabulary().add_bos && !is_models_template_);
}

[[gnu::cold]] CHAKU_INLINE ReplyStreamOptions ChatFormat::reply_options(std::span<const Message> messages,
                                                                        const PromptOptions& options,
                                                                        PromptEnd end) const {
  if (is_models_template_ && detail::read_tools(options.tools).is_true()) call_form();
  ReplyStreamOptions reading{.tools = options.tools, .end_of_turn = stop_string()};
  if (end == PromptEnd::unfinished && !messages.empty()) reading.unfinished = messages.back();
  return reading;
}

[[gnu::cold]] CHAKU_INLINE const detail::CallForm& ChatFormat::call_form() const {
  const std::lock_guard lock(found_->mutex);
  if (found_->form != nullptr) return *found_->form;
  std::string sample;
  try {
    const Conversation probe = detail::call_probe();
    sample = write(probe.messages, probe.options).str();
  } catch (const Error&) {  // it may yet take the caller's conversation, and if not, that error says more
    return detail::fallback_calls;
  }
  const detail::CallForm* const form = detail::form_of_probe(sample, is_models_template_ ? template_->source() : "");
  if (form == nullptr && !formatter_) detail::refuse_calls(sample);
  found_->form = form != nullptr ? form : &detail::fallback_calls;
  return *found_->form;
}

[[gnu::cold]] CHAKU_INLINE std::shared_ptr<const detail::PromptCache> ChatFormat::encode_after(
    const detail::PromptCache* earlier, std::span<const Message> messages, const PromptOptions& options,
    PromptEnd end) const {
  const detail::PromptCache none;
  if (earlier == nullptr) earlier = &none;
  auto cache = detail::make_handle<detail::PromptCache>();
  if (is_turnwise_ && end == PromptEnd::new_reply && options.tools.empty() &&
      prompt_bytes(messages, options) <= detail::max_text_bytes) {
    cache->text = earlier->extended(messages, options, [&](std::span<const Message> some) {
      return detail::TemplateFitter(*template_, detail::template_variables(options, true, named_tokens()), 0, 0)
          .write_plain(detail::template_messages(some));
    });
    cache->messages = detail::copy_messages(messages);
    cache->options = options;
  }
  cache->encoded = {cache->text ? detail::prompt_of(*cache->text) : write(messages, options, end), vocabulary(),
                    vocabulary().add_bos && !is_models_template_, earlier->encoded};
  return cache;
}

}  // namespace chaku
