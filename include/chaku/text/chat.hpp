#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chaku/base/error.hpp"
#include "chaku/io/json.hpp"
#include "chaku/io/session_file.hpp"
#include "chaku/text/chat_format.hpp"
#include "chaku/text/language_model.hpp"

namespace chaku {

/// How a conversation is set up.
struct ChatOptions {
  std::optional<std::string> system{};  ///< the system message; unset for the model's default, if it has one
  std::vector<Message> history{};       ///< turns that come before the first `reply`
  std::string format{};                 ///< a name, as for `ChatFormat`; empty for the model's own
  ChatFormatter formatter{};            ///< the caller's own format, in place of a name
  SessionOptions session{};
};

/// A conversation with a model. It keeps its cache, so each turn computes only its new tokens. A copy goes on from the
/// same point, and shares the cache as a fork does. One thread uses a chat at a time.
class Chat {
 public:
  explicit Chat(LanguageModel llm, const ChatOptions& options = {})
      : llm_(std::move(llm)),
        format_(options.formatter ? ChatFormat(llm_.tokenizer(), options.formatter)
                                  : ChatFormat(llm_.tokenizer(), options.format)),
        session_(llm_.model(), options.session),
        messages_(options.history) {
    detail::require(!options.formatter || options.format.empty(), "give a chat format's name or a formatter, not both");
    set_system(options.system);
    for (const Message& message : messages_) detail::require_utf8(message.content, "the message");
  }

  /// Adds the user's `message` and the model's reply. A reply that is cancelled, capped or ended by a full context is
  /// kept as far as it got, and the result says why. If this throws (`context_full` for a message that does not fit,
  /// or whatever a callback throws), the conversation is as it was.
  Completion reply(std::string_view message, const OnText& on_text = {}, TextOptions options = {}) {
    std::vector<Message> messages = messages_;
    messages.push_back({Role::user, std::string(message)});
    ChatPrompt prompt = format_.write(messages);
    const std::vector<Token> earlier(session_.tokens().begin(), session_.tokens().end());
    if (const std::string& end = format_.end_of_turn_;
        !end.empty() && !llm_.tokenizer().find(end) && !options.generation.ignore_end_tokens) {
      options.stop.push_back(end);  // a model that has no such token spells it out
    }
    try {
      feed(prompt);
      const int start = session_.size();
      Completion result = llm_.generate_one(session_, on_text, options, false);
      messages.push_back({Role::assistant, result.text});
      reply_bytes_ = keep_reply(start, result);
      messages_ = std::move(messages);
      prompt_ = std::move(prompt.text_);
      return result;
    } catch (...) {
      session_.assign(earlier);
      throw;
    }
  }

  /// The conversation so far. A model's default system message is not among them.
  std::span<const Message> messages() const { return messages_; }
  /// Its tokens and cache.
  const Session& session() const { return session_; }

  /// Saves the messages and the cache in a session file. If this throws, an old file at `path` is as it was.
  void save(const std::filesystem::path& path) const {
    detail::Json note{
        {"chat", 1}, {"prompt", prompt_}, {"reply_bytes", reply_bytes_}, {"messages", detail::Json::array()}};
    for (const auto& [role, content] : messages_) {
      note["messages"].push_back({{"role", to_string(role)}, {"content", content}});
    }
    save_session(session_, path, note.dump());
  }

  /// Goes on from a file that `save` wrote with the same model. The saved messages take the place of `options.history`.
  /// The format is not saved; with another, or with another system message, the next turn computes what has changed.
  static Chat restore(LanguageModel llm, const std::filesystem::path& path, const ChatOptions& options = {}) {
    Chat chat(std::move(llm), options);
    RestoredSession restored = restore_session(chat.llm_.model(), path, options.session);
    detail::with_json_errors(path.string(), [&] { chat.read_note(restored.note, path.string()); });
    chat.session_ = std::move(restored.session);
    chat.set_system(options.system);
    return chat;
  }

 private:
  void set_system(const std::optional<std::string>& content) {
    if (!content) return;
    if (messages_.empty() || messages_.front().role != Role::system) {
      messages_.insert(messages_.begin(), {Role::system});
    }
    messages_.front().content = *content;
  }

  /// Brings the session to the end of `prompt`. The last reply keeps the tokens that the model chose: encoding its text
  /// again could give others, and the cache would be lost from there on.
  void feed(const ChatPrompt& prompt) {
    const auto rest =
        prompt_.empty() ? std::nullopt : prompt.continuation(prompt_, messages_.back().content, reply_bytes_);
    if (rest) {
      session_.append(format_.encode(*rest, true));
    } else {
      session_.assign(format_.encode(prompt, false));
    }
  }

  /// Drops the reply's last tokens where they are not wholly its text: an end token, a stop string, half a character.
  /// Returns the bytes of the text that the remaining tokens hold.
  std::size_t keep_reply(int start, const Completion& reply) {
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

  void read_note(const std::string& text, const std::string& name) {
    const detail::Json note = text.starts_with("{\"chat\":") ? detail::parse_json(text, name) : detail::Json::object();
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

  LanguageModel llm_;
  ChatFormat format_;
  Session session_;
  std::vector<Message> messages_;
  // The session holds the tokens of the last turn's prompt, and then of this many bytes of its reply.
  std::string prompt_;
  std::size_t reply_bytes_ = 0;
};

}  // namespace chaku
