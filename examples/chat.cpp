// A conversation in the terminal, or a reply to each line of piped input.
#include "chaku/text/chat.hpp"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "common/files.hpp"
#include "common/flags.hpp"
#include "common/loading.hpp"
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
  const std::string_view hint = again ? "\n" : "\n(Ctrl-C again, or Ctrl-D, to leave)\n> ";
  [[maybe_unused]] const auto written = write(STDERR_FILENO, hint.data(), hint.size());
  if (again) _exit(128 + signal);
}

void catch_interrupts() {
  struct sigaction action {};
  action.sa_handler = on_interrupt;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
}

/// Also puts the draft model, if there is one, in the flags' options.
chaku::Chat open_chat(ChatFlags& flags) {
  const chaku::Tokenizer tokenizer = *open_model(flags.model, true);
  const chaku::ChatOptions options{.system = flags.reply.system,
                                   .format = chaku::ChatFormat(tokenizer, flags.reply.chat_format).name(),
                                   .session = flags.model.session};
  const int shared_tokens = open_draft(flags.model, flags.reply, tokenizer);
  const chaku::LanguageModel llm(load_model(flags.model), tokenizer);
  flags.reply.options = with_draft(flags.model, flags.reply, llm.model(), shared_tokens);
  if (flags.session.empty()) return chaku::Chat(llm, options);
  if (std::filesystem::exists(flags.session)) return chaku::Chat::restore(llm, flags.session, options);
  chaku::Chat chat(llm, options);
  chat.save(flags.session);  // a place that cannot be written should show now, not after the first reply
  return chat;
}

void answer(const ChatFlags& flags, chaku::Chat& chat, const std::string& message) {
  chaku::TextOptions options{.generation = flags.reply.options};
  options.generation.cancel = [] { return interrupted.load(); };
  const chaku::StopReason reason = chat.reply(message, print, options).stop_reason;
  print("\n");
  if (reason == chaku::StopReason::cancelled) report("(stopped)");
  if (reason == chaku::StopReason::max_tokens) report(concat("(stopped at -n ", options.generation.max_tokens, ")"));
  if (!flags.session.empty()) chat.save(flags.session);
  if (reason == chaku::StopReason::context_full) {
    throw chaku::Error(
        chaku::ErrorCode::context_full,
        concat("the context is full at ", chat.session().options().context, " tokens, which cut the reply short"));
  }
}

void converse(ChatFlags flags) {
  // Static, so that `std::exit` removes it too.
  static const auto lock = flags.session.empty() ? nullptr : std::make_unique<SessionLock>(flags.session);
  chaku::Chat chat = open_chat(flags);
  const bool interactive = isatty(STDIN_FILENO) != 0;
  if (interactive) {
    if (chat.session().size() > 0)
      report(concat("Going on from ", chat.messages().size(), " messages in ", flags.session));
    report("Ctrl-C stops a reply; Ctrl-D leaves.");
  }
  catch_interrupts();
  Clock::time_point leave_by;  // a pipe starts the next reply at once, so there is no prompt to leave at
  while (true) {
    if (interrupted.exchange(false) && !interactive) {
      if (Clock::now() < leave_by) std::exit(128 + SIGINT);
      leave_by = Clock::now() + std::chrono::seconds(2);
      report("(Ctrl-C again within two seconds to leave)");
    }
    replying = false;
    if (interactive) std::fputs("\n> ", stderr);
    try {
      const auto message = read_line();
      if (!message) break;
      replying = true;
      if (Clock::now() >= leave_by) interrupted = false;
      if (!trim(*message).empty()) answer(flags, chat, *message);
    } catch (const chaku::Error& error) {
      std::string text = error.what();
      if (error.code() == chaku::ErrorCode::context_full) {
        const bool can_grow = chat.session().options().context < chat.session().model().config().context;
        text += can_grow ? ". Raise --context, or start a new conversation" : ". Start a new conversation";
      }
      if (!interactive) throw chaku::Error(error.code(), text);
      report("error: " + text);  // a person can try again, and the conversation is still whole
    }
  }
  if (interactive) report("");
}

}  // namespace
}  // namespace programs

int main(int argc, char** argv) {
  return programs::run([&] { programs::converse(programs::parse_chat(argc, argv)); });
}
