#pragma once

#include <utility>

#include "chaku/io/json.hpp"
#include "chaku/text/chat.hpp"

namespace chaku {

CHAKU_INLINE Chat::Chat(LanguageModel llm, const ChatOptions& options)
    : llm_(std::move(llm)),
      format_(options.formatter ? ChatFormat(llm_.tokenizer(), options.formatter)
                                : ChatFormat(llm_.tokenizer(), options.format)),
      session_(llm_.model(), options.session),
      messages_(options.history) {
  detail::require(!options.formatter || options.format.empty(), "give a chat format's name or a formatter, not both");
  set_system(options.system);
  for (const Message& message : messages_) detail::require_utf8(message.content, "the message");
}

CHAKU_INLINE Chat::Chat(const Chat& other)
    : llm_(other.llm_),
      format_(other.format_),
      session_(other.settled_session()),
      messages_(other.messages_),
      prompt_(other.prompt_),
      reply_bytes_(other.reply_bytes_) {}

CHAKU_INLINE Chat& Chat::operator=(Chat other) {
  require_no_reply();
  llm_ = std::move(other.llm_);
  format_ = std::move(other.format_);
  session_ = std::move(other.session_);
  messages_ = std::move(other.messages_);
  prompt_ = std::move(other.prompt_);
  reply_bytes_ = other.reply_bytes_;
  return *this;
}

CHAKU_INLINE void Chat::require_no_reply() const {
  detail::require(before_reply_ == nullptr,
                  "a callback cannot change the chat that is calling it. It may copy or save it");
}

CHAKU_INLINE Completion Chat::reply(std::string_view message, const OnText& on_text, TextOptions options) {
  require_no_reply();
  std::vector<Message> messages = messages_;
  messages.push_back({Role::user, std::string(message)});
  ChatPrompt prompt = format_.write(messages);
  if (const std::string& end = format_.end_of_turn_;
      !end.empty() && !llm_.tokenizer().find(end) && !options.generation.ignore_end_tokens) {
    options.stop.push_back(end);  // a model that has no such token spells it out
  }
  Session earlier = session_.fork();
  before_reply_ = &earlier;
  try {
    feed(prompt);
    const int start = session_.size();
    Completion result = llm_.generate_one(session_, on_text, options, false);
    messages.push_back({Role::assistant, result.text});
    reply_bytes_ = keep_reply(start, result);
    messages_ = std::move(messages);
    prompt_ = std::move(prompt.text_);
    before_reply_ = nullptr;
    return result;
  } catch (...) {
    before_reply_ = nullptr;
    session_ = std::move(earlier);
    throw;
  }
}

CHAKU_INLINE void Chat::save(const std::filesystem::path& path) const {
  detail::JsonDocument note;
  note.root["chat"] = 1;
  note.root["prompt"] = prompt_;
  note.root["reply_bytes"] = reply_bytes_;
  detail::Json& list = note.root["messages"] = detail::Json::array();
  for (const auto& [role, content] : messages_) {
    detail::Json& message = list.emplace_back(detail::Json::object());
    message["role"] = to_string(role);
    message["content"] = content;
  }
  save_session(settled_session(), path, note.root.dump());
}

CHAKU_INLINE Chat Chat::restore(LanguageModel llm, const std::filesystem::path& path, const ChatOptions& options) {
  Chat chat(std::move(llm), options);
  RestoredSession restored = restore_session(chat.llm_.model(), path, options.session);
  detail::with_json_errors(path.string(), [&] { chat.read_note(restored.note, path.string()); });
  chat.session_ = std::move(restored.session);
  chat.set_system(options.system);
  return chat;
}

CHAKU_INLINE void Chat::set_system(const std::optional<std::string>& content) {
  if (!content) return;
  if (messages_.empty() || messages_.front().role != Role::system) {
    messages_.insert(messages_.begin(), {Role::system});
  }
  messages_.front().content = *content;
}

CHAKU_INLINE void Chat::feed(const ChatPrompt& prompt) {
  const auto rest =
      prompt_.empty() ? std::nullopt : prompt.continuation(prompt_, messages_.back().content, reply_bytes_);
  if (rest) {
    session_.append(format_.encode(*rest, true));
  } else {
    session_.assign(format_.encode(prompt, false));
  }
}

CHAKU_INLINE std::size_t Chat::keep_reply(int start, const Completion& reply) {
  TextStream stream = llm_.tokenizer().stream();
  std::size_t bytes = 0;
  std::size_t kept_bytes = 0;
  int kept = 0;
  for (int i = 0; i < std::ssize(reply.tokens); ++i) {
    const std::size_t more = reply.tokens[i] < llm_.tokenizer().size() ? stream.push(reply.tokens[i]).size() : 0;
    bytes += more;
    if (bytes > reply.text.size()) break;
    if (more == 0 || !TextStream(stream).finish().empty()) continue;
    kept = i + 1;
    kept_bytes = bytes;
  }
  session_.rewind(start + kept);
  return kept_bytes;
}

CHAKU_INLINE void Chat::read_note(const std::string& text, const std::string& name) {
  const auto document = text.starts_with("{\"chat\":") ? detail::parse_json(text, name) : detail::JsonDocument();
  const detail::Json& note = document.root;
  if (note.value("chat", 0) != 1) {
    detail::fail(ErrorCode::bad_file, name, " holds a session, but no conversation that this chaku's Chat saved");
  }
  messages_.clear();
  for (const detail::Json& message : note.at("messages")) {
    const auto role = message.at("role").get<std::string>();
    messages_.push_back({role == "system" ? Role::system
                         : role == "user" ? Role::user
                                          : Role::assistant,
                         message.at("content").get<std::string>()});
  }
  note.at("prompt").get_to(prompt_);
  const detail::Json& bytes = note.at("reply_bytes");
  if (!bytes.is_number_unsigned() ||
      (!prompt_.empty() && (messages_.empty() || messages_.back().role != Role::assistant ||
                            bytes.get<std::size_t>() > messages_.back().content.size()))) {
    detail::fail(ErrorCode::bad_file, name, " is damaged: its conversation is not consistent");
  }
  bytes.get_to(reply_bytes_);
}

}  // namespace chaku
