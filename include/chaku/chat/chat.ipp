#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "chaku/base/hash.hpp"
#include "chaku/chat/chat.hpp"
#include "chaku/chat/divergence_points.hpp"
#include "chaku/chat/note.hpp"
#include "chaku/chat/prompt/prompt_cache.hpp"
#include "chaku/chat/sampled_tokens.hpp"
#include "chaku/chat/text_size.hpp"

namespace chaku {

[[gnu::cold]] CHAKU_INLINE Chat::Chat(LanguageModel llm, const ChatOptions& options)
    : llm_(std::move(llm)),
      format_(options.formatter ? ChatFormat(llm_.tokenizer(), options.formatter)
                                : ChatFormat(llm_.tokenizer(), options.format)),
      session_(llm_.model(), options.session),
      state_{{}, options.prompt, options.drop_oldest} {
  detail::require(!options.formatter || options.format.empty(), "give a chat format's name or a formatter, not both");
  assign(options.history);
  set_system(options.system);
}

CHAKU_INLINE Chat::Chat(const Chat& other)
    : llm_(other.llm_), format_(other.format_), session_(other.settled_session()), state_(other.state_) {}

CHAKU_INLINE Chat& Chat::operator=(Chat other) {
  require_idle();
  llm_ = std::move(other.llm_);
  format_ = std::move(other.format_);
  session_ = std::move(other.session_);
  state_ = std::move(other.state_);
  return *this;
}

CHAKU_INLINE void Chat::require_idle() const {
  detail::require(before_call_ == nullptr,
                  "a callback cannot change the chat that is calling it. It may copy or save it");
}

CHAKU_INLINE void Chat::add(Message message) {
  require_idle();
  detail::repair_message(message);
  state_.messages.push_back(std::move(message));
}

CHAKU_INLINE void Chat::assign(std::vector<Message> messages) {
  require_idle();
  for (Message& message : messages) detail::repair_message(message);
  state_.messages = std::move(messages);
}

CHAKU_INLINE bool Chat::undo() {
  require_idle();
  std::vector<Message>& messages = state_.messages;
  std::size_t count = messages.size();
  while (count > 0 && messages[count - 1].role != Role::user) --count;
  if (count == 0) return false;
  while (messages.size() >= count) messages.pop_back();
  return true;
}

CHAKU_INLINE void Chat::set_prompt_options(PromptOptions options) {
  require_idle();
  state_.prompt = std::move(options);
}

CHAKU_INLINE void Chat::set_system(const std::optional<std::string>& content) {
  if (!content) return;
  require_utf8(*content, "the message");
  std::vector<Message>& messages = state_.messages;
  const Message system{Role::system};
  if (messages.empty() || messages.front().role != Role::system)
    messages = detail::copy_messages({&system, 1}, messages);
  messages.front().content = *content;
}

CHAKU_INLINE Reply Chat::reply(std::string_view message, const OnText& on_text, const TextOptions& options) {
  const Message next{Role::user, std::string(message)};
  return take_turn(detail::copy_messages(state_.messages, {&next, 1}), PromptEnd::new_reply,
                   {.text = std::cref(on_text)}, options);
}

CHAKU_INLINE Reply Chat::respond(const OnReply& on_reply, const TextOptions& options) {
  return take_turn(state_.messages, PromptEnd::new_reply, on_reply, options);
}

CHAKU_INLINE Reply Chat::regenerate(const OnReply& on_reply, const TextOptions& options) {
  std::vector<Message> messages = state_.messages;
  if (!messages.empty() && messages.back().role == Role::assistant) messages.pop_back();
  return take_turn(std::move(messages), PromptEnd::new_reply, on_reply, options);
}

CHAKU_INLINE Reply Chat::resume(const OnReply& on_reply, const TextOptions& options) {
  std::vector<Message> messages = state_.messages;
  if (!messages.empty()) {  // a reply that was cut within a character ends in U+FFFD
    constexpr std::string_view cut = "\uFFFD";
    std::string& text = messages.back().content.empty() ? messages.back().reasoning : messages.back().content;
    if (text.ends_with(cut)) text.resize(text.size() - cut.size());
  }
  return take_turn(std::move(messages), PromptEnd::unfinished, on_reply, options);
}

template <class Work>
auto Chat::undoing_on_failure(const Work& work) {
  require_idle();
  Session earlier = session_.fork();
  // In a pool, the fork's checkpoints could not give way to the reply. The session's own then bring it back.
  const bool holds_only_tokens = session_.options().pool && session_.states().rewind_margin() != LayerState::unlimited;
  if (holds_only_tokens) earlier.clear_cache();
  before_call_ = &earlier;
  try {
    auto result = work();
    before_call_ = nullptr;
    return result;
  } catch (...) {
    before_call_ = nullptr;
    if (holds_only_tokens) {
      session_.assign(earlier.tokens());
    } else {
      session_ = std::move(earlier);
    }
    throw;
  }
}

CHAKU_INLINE Usage Chat::prefill(const Cancel& cancel) {
  std::vector<Message> messages = state_.messages;
  const bool awaits_user =
      messages.empty() || messages.back().role == Role::system || messages.back().role == Role::assistant;
  if (awaits_user) messages.push_back({Role::user, "a"});
  std::vector<Token> prompt = encode(messages);
  if (awaits_user) {  // what is settled is what two different messages would share
    messages.back().content = "1";
    prompt.resize(detail::common_prefix(prompt, encode(messages)));
  }
  return undoing_on_failure([&] {
    std::vector<bool> is_sampled;
    feed(messages, prompt, is_sampled);
    const Usage usage{.prompt_tokens = session_.size(), .cached_tokens = session_.computed()};
    if (session_.computed() < session_.size()) session_.logits(cancel);
    state_.is_sampled = std::move(is_sampled);
    return usage;
  });
}

CHAKU_INLINE std::vector<Token> Chat::encode(std::span<const Message> messages, PromptEnd end) {
  std::size_t bytes = 0;  // of the contents that must fit
  for (const Message& message : messages) bytes = (state_.drops_oldest ? 0 : bytes) + message.content.size();
  detail::check_long_text_size(bytes, session_.options().context);
  state_.last_prompt = format_.encode_after(state_.last_prompt.get(), messages, state_.prompt, end);
  return state_.last_prompt->encoded.tokens();
}

[[gnu::cold]] CHAKU_INLINE std::vector<Token> Chat::fitted_prompt(std::vector<Message>& messages, PromptEnd end,
                                                                  int max_tokens) {
  std::vector<Token> prompt = encode(messages, end);
  const int context = session_.options().context;
  if (!state_.drops_oldest || std::ssize(prompt) <= context - std::min(max_tokens, context / 4)) return prompt;
  // A turn runs from one user's message to the next. The system messages in front stay, and so does the last turn.
  const std::span<const Message> all = messages;
  int first = 0;
  while (first < std::ssize(all) && all[first].role == Role::system) ++first;
  std::vector<int> turns;
  for (int i = first + 1; i < std::ssize(all); ++i) {
    if (all[i].role == Role::user) turns.push_back(i);
  }
  if (turns.empty()) return prompt;
  const auto from = [&](int turn) { return detail::copy_messages(all.first(first), all.subspan(turn)); };
  const auto is_too_long = [&](int turn) {
    return std::ssize(format_.encode(from(turn), state_.prompt, end)) > context / 2;
  };
  messages = from(*std::partition_point(turns.begin(), turns.end() - 1, is_too_long));
  return encode(messages, end);
}

CHAKU_INLINE void Chat::feed(std::span<const Message> messages, std::span<const Token> prompt,
                             std::vector<bool>& is_sampled) {
  detail::SampledTokens next =
      detail::keep_sampled_tokens(prompt, session_.tokens(), state_.is_sampled, format_.vocabulary());
  session_.assign(next.tokens);
  session_.age_checkpoints();
  const detail::Landmarks landmarks = detail::find_landmarks(llm_, format_, messages, state_.prompt, prompt);
  for (const auto [position, priority] : detail::divergence_points(session_, llm_.message_ends(), landmarks)) {
    session_.add_checkpoint(position, priority);
  }
  is_sampled = std::move(next.is_sampled);
}

[[gnu::cold]] CHAKU_INLINE Reply Chat::take_turn(std::vector<Message> messages, PromptEnd end, const OnReply& on_reply,
                                                 const TextOptions& options) {
  const auto show = [&](std::size_t, const ReplyPiece& piece) {
    const auto goes_on = [](const OnText& callback, const std::string& text) { return text.empty() || callback(text); };
    bool wants_more = goes_on(on_reply.text, piece.text) && goes_on(on_reply.reasoning, piece.reasoning) &&
                      goes_on(on_reply.answer, piece.answer);
    for (const ReplyEvent& event : piece.events) wants_more = wants_more && on_reply.event(event);
    return wants_more;
  };
  return undoing_on_failure([&] {
    const std::size_t given = messages.size();
    const std::vector<Token> prompt = fitted_prompt(messages, end, options.generation.max_tokens);
    ReplyStreamOptions reading = format_.reply_options(messages, state_.prompt, end);
    reading.id_seed = detail::hash(std::as_bytes(std::span(prompt)));  // whichever tokens the session keeps
    std::vector<bool> is_sampled;
    feed(messages, prompt, is_sampled);
    Reply reply = std::move(llm_.reply({&session_, 1}, reading, show, options).front());
    reply.dropped_messages = static_cast<int>(given - messages.size());
    session_.rewind(reply.usage.prompt_tokens + tokens_of_text(reply));
    is_sampled.resize(session_.size(), true);
    if (end == PromptEnd::unfinished) messages.pop_back();
    messages.push_back(reply.message);
    state_.messages = std::move(messages);
    state_.is_sampled = std::move(is_sampled);
    return reply;
  });
}

CHAKU_INLINE int Chat::tokens_of_text(const Completion& reply) const {
  TextStream stream = llm_.tokenizer().stream();
  std::size_t bytes = 0;
  int whole = 0;
  for (int i = 0; i < std::ssize(reply.tokens); ++i) {
    const std::size_t more = reply.tokens[i] < llm_.tokenizer().size() ? stream.push(reply.tokens[i]).size() : 0;
    bytes += more;
    if (bytes > reply.text.size()) break;
    if (more > 0 && TextStream(stream).finish().empty()) whole = i + 1;
  }
  return whole;
}

CHAKU_INLINE void Chat::save(const std::filesystem::path& path) const {
  save_session(settled_session(), path, detail::ChatNote{state_.messages, state_.is_sampled}.write());
}

CHAKU_INLINE Chat Chat::restore(LanguageModel llm, const std::filesystem::path& path, const ChatOptions& options) {
  Chat chat(std::move(llm), options);
  RestoredSession restored = restore_session(chat.llm_.model(), path, options.session);
  detail::ChatNote note = detail::ChatNote::read(restored.note, restored.session.size(), path.string());
  chat.session_ = std::move(restored.session);
  chat.state_.messages = std::move(note.messages);
  chat.state_.is_sampled = std::move(note.is_sampled);
  chat.set_system(options.system);
  return chat;
}

}  // namespace chaku
