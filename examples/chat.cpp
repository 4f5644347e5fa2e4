// A conversation in the terminal, or a reply to each line of piped input.
#include "chaku/chat/chat.hpp"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "common/conversation.hpp"
#include "common/files.hpp"
#include "common/flags.hpp"
#include "common/line_editor.hpp"
#include "common/loading.hpp"
#include "common/memory_check.hpp"
#include "common/session_lock.hpp"
#include "common/strings.hpp"
#include "common/terminal.hpp"

namespace programs {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<bool> replying = false;
std::atomic<bool> interrupted = false;

/// Ctrl-C stops a reply. Between replies it takes two to leave, as one may have been meant for a reply that just ended.
void on_interrupt(int signal) {
  const bool again = interrupted.exchange(true);
  if (replying) return;
  LineEditor::got_ctrl_c = true;
  const std::string_view hint = again ? "\n" : "\n(Ctrl-C again, or Ctrl-D, to leave)";
  [[maybe_unused]] const auto written = write(STDERR_FILENO, hint.data(), hint.size());
  if (again) _exit(128 + signal);
}

void catch_interrupts() {
  struct sigaction action {};
  action.sa_handler = on_interrupt;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
}

/// Takes each setting that no flag gives from the model's files, and names those that have a flag. If the files ask for
/// what chaku lacks, that is an error, unless the user has chosen a temperature.
void sample_as_suggested(ChatFlags& flags, const chaku::LanguageModel& llm) {
  chaku::GenerateOptions suggested;
  try {
    suggested = llm.suggested_options();
  } catch (const chaku::Error& error) {
    require(flags.sampling_flags.contains("--temperature"), error.what(), ". Here, give --temperature");
  }
  chaku::GenerateOptions& options = flags.reply.options;
  options.repetition_window = suggested.repetition_window;
  options.frequency_penalty = suggested.frequency_penalty;
  options.presence_penalty = suggested.presence_penalty;
  options.logit_bias = suggested.logit_bias;
  options.end_tokens = suggested.end_tokens;
  std::string taken;
  const auto take = [&](const char* flag, auto& value, auto suggestion) {
    if (flags.sampling_flags.contains(flag) || value == suggestion) return;
    value = suggestion;
    taken += concat(' ', flag, ' ', value);
  };
  if (suggested.sampling.temperature > 0)
    take("--temperature", options.sampling.temperature, suggested.sampling.temperature);
  if (options.sampling.temperature > 0) {
    take("--top-k", options.sampling.top_k, suggested.sampling.top_k);
    take("--top-p", options.sampling.top_p, suggested.sampling.top_p);
    take("--min-p", options.sampling.min_p, suggested.sampling.min_p);
  }
  take("--repetition-penalty", options.repetition_penalty, suggested.repetition_penalty);
  if (const auto most = llm.model().config().sampling.max_tokens) take("--max-tokens", options.max_tokens, *most);
  if (!taken.empty()) report("As the model suggests:" + taken);
}

/// Also settles the flags' options: the draft model, and at a terminal the model's own sampling.
chaku::Chat open_chat(ChatFlags& flags, bool interactive) {
  const chaku::Tokenizer tokenizer = *open_model(flags.model, true);
  const chaku::ChatOptions options{.system = flags.reply.system,
                                   .format = open_chat_format(tokenizer, flags.reply).name(),
                                   .session = flags.model.session,
                                   .prompt = flags.reply.prompt,
                                   .drop_oldest = flags.drop_oldest};
  const int shared_tokens = open_draft(flags.model, flags.reply, tokenizer);
  fit_guessing_to_chat(flags.model, flags.reply);
  check_memory_for_chat(flags.model, flags.reply);
  const chaku::LanguageModel llm(load_model(flags.model), tokenizer);
  flags.reply.options = with_draft(flags.model, flags.reply, llm.model(), shared_tokens);
  flags.reply.options.cancel = [] { return interrupted.load(); };
  if (interactive) sample_as_suggested(flags, llm);
  if (flags.session.empty()) return chaku::Chat(llm, options);
  if (std::filesystem::exists(flags.session)) return chaku::Chat::restore(llm, flags.session, options);
  chaku::Chat chat(llm, options);
  chat.save(flags.session);  // a path that cannot be written should show now, not after the first reply
  return chat;
}

/// The chat, and how its replies are shown and kept.
class Talk {
 public:
  Talk(ChatFlags flags, bool interactive)
      : flags_(std::move(flags)), interactive_(interactive), chat_(open_chat(flags_, interactive)) {
    if (interactive && !chat_.messages().empty() && chat_.session().size() > 0) {
      report(concat("Going on from ", chat_.messages().size(), " messages in ", flags_.session));
    }
  }

  void answer(const std::string& message) {
    if (trim(message).empty()) return;
    chaku::Chat next = chat_;
    next.add({chaku::Role::user, message});
    take_reply(std::move(next));
  }

  void retry() {
    require(!chat_.messages().empty() && chat_.messages().back().role == chaku::Role::assistant,
            "there is no reply to retry");
    ++flags_.reply.options.sampling.seed;
    take_reply(chat_);
    if (flags_.reply.options.sampling.temperature == 0) report("(at --temperature 0 every try is the same)");
  }

  void undo() {
    require(chat_.undo(), "there is nothing to undo");
    save_what_is_left();
    report("(your last message and its reply are taken back)");
  }

  void clear() {
    while (chat_.undo()) {
    }
    save_what_is_left();
    report("(a new conversation)");
  }

  /// The error's message, with what can be done about a full context.
  std::string explain(const chaku::Error& error) const {
    if (error.code() != chaku::ErrorCode::context_full) return error.what();
    const bool can_grow = chat_.session().options().context < chat_.session().model().config().context;
    return concat(error.what(), can_grow ? ". Raise --context, or start" : ". Start", " a new conversation",
                  flags_.drop_oldest ? "" : ", or pass --drop-oldest");
  }

 private:
  /// At a terminal the reasoning goes apart, to standard error. A pipe gets all that the model writes.
  chaku::OnReply show() {
    if (flags_.json) return {};
    if (!interactive_) return {.text = print};
    is_reasoning_ = false;
    return {.answer =
                [this](std::string_view text) {
                  if (std::exchange(is_reasoning_, false)) report("\n");
                  print(text);
                },
            .reasoning =
                [this](std::string_view text) {
                  is_reasoning_ = true;
                  print_aside(text);
                }};
  }

  /// `next` becomes the chat, with a new reply to its user's last message.
  void take_reply(chaku::Chat next) {
    const chaku::Reply reply = next.regenerate(
        show(), {.generation = flags_.reply.options, .reasoning_budget = flags_.reply.reasoning_budget});
    chat_ = std::move(next);
    if (flags_.json) {
      nlohmann::json object = to_json(reply);
      object.update(parts_as_json(reply.message));
      object.update({{"prompt_tokens", reply.usage.prompt_tokens},
                     {"cached_tokens", reply.usage.cached_tokens},
                     {"new_tokens", reply.usage.new_tokens},
                     {"dropped_messages", reply.dropped_messages}});
      print_json_line(object);
    } else {
      print("\n");
    }
    using enum chaku::StopReason;
    if (reply.dropped_messages > 0) report(concat("(the oldest ", reply.dropped_messages, " messages were dropped)"));
    if (reply.stop_reason == cancelled) report("(stopped)");
    if (reply.stop_reason == max_tokens) report(concat("(stopped at -n ", flags_.reply.options.max_tokens, ")"));
    if (!flags_.session.empty()) chat_.save(flags_.session);
    if (reply.stop_reason != context_full) return;
    const std::string full =
        concat("the context is full at ", chat_.session().options().context, " tokens, which cut the reply short");
    if (!flags_.drop_oldest) throw chaku::Error(chaku::ErrorCode::context_full, full);
    report(concat('(', full, ')'));
  }

  /// `prefill` drops the tokens of what was taken back, so that the file holds none of it.
  void save_what_is_left() {
    if (flags_.session.empty()) return;
    chat_.prefill();
    chat_.save(flags_.session);
  }

  ChatFlags flags_;
  bool interactive_;
  chaku::Chat chat_;
  bool is_reasoning_ = false;
};

constexpr std::string_view help = R"(/undo   take back your last message and its reply
/retry  have the last reply written again
/clear  start a new conversation, with the same system message
/exit   leave, as Ctrl-D does
/help   this list
Ctrl-C stops a reply. The arrows edit a line and bring back earlier ones. Pasted lines are one message.)";

void converse_at_terminal(Talk& talk) {
  report("/help lists the commands. Ctrl-C stops a reply; Ctrl-D leaves.");
  LineEditor editor;
  while (true) {
    interrupted = replying = false;
    const std::optional<std::string> line = editor.read();
    if (!line) return report("");
    replying = true;
    interrupted = false;
    try {
      const std::string_view command = LineEditor::command_in(*line);
      if (command.empty()) {
        talk.answer(*line);
      } else if (command == "/undo") {
        talk.undo();
      } else if (command == "/retry") {
        talk.retry();
      } else if (command == "/clear") {
        talk.clear();
      } else if (command == "/exit") {
        return;
      } else {
        require(command == "/help", "there is no command ", command,
                ". See /help, or put a space before it to send it");
        report(help);
      }
    } catch (const chaku::Error& error) {
      report("error: " + talk.explain(error));  // a person can try again, and the conversation is still whole
    }
  }
}

/// Every line is a message: piped text is never a command.
void converse_through_pipe(Talk& talk) try {
  Clock::time_point leave_by;  // a pipe starts the next reply at once, so there is no prompt to leave at
  while (true) {
    if (interrupted.exchange(false)) {
      if (Clock::now() < leave_by) std::exit(128 + SIGINT);
      leave_by = Clock::now() + std::chrono::seconds(2);
      report("(Ctrl-C again within two seconds to leave)");
    }
    replying = false;
    const auto message = read_line();
    if (!message) return;
    replying = true;
    if (Clock::now() >= leave_by) interrupted = false;
    talk.answer(*message);
  }
} catch (const chaku::Error& error) {
  throw chaku::Error(error.code(), talk.explain(error));
}

void converse(ChatFlags flags) {
  // Static, so that `std::exit` removes it too.
  static const auto lock = flags.session.empty() ? nullptr : std::make_unique<SessionLock>(flags.session);
  const bool interactive = isatty(STDIN_FILENO) != 0;
  Talk talk(std::move(flags), interactive);
  catch_interrupts();
  interactive ? converse_at_terminal(talk) : converse_through_pipe(talk);
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  return programs::run([&] { programs::converse(programs::parse_chat(argc, argv)); });
}
