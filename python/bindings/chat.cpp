// Conversations.
#include "bindings.hpp"

namespace chaku::python {
namespace {

using SharedChat = Exclusive<Chat>;

SharedChat make_chat(const LanguageModel& llm, const nb::kwargs& keywords) {
  const ChatOptions options = read_chat_options(Arguments(keywords));
  return {without_gil([&] { return Chat(llm, options); }), "chat"};
}

SharedChat restore_chat(const LanguageModel& llm, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const auto path = given.get<std::filesystem::path>("path");
  const ChatOptions options = read_chat_options(given);
  return {without_gil([&] { return Chat::restore(llm, path, options); }), "chat"};
}

Fields reply_to(SharedChat& shared, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  const auto message = given.get<std::string>("message");
  const OnText on_text = read_on_text(given, "on_text");
  const TextOptions options = read_text_options(given);
  const auto chat = shared.change();
  return fields_of(without_gil([&] { return chat->reply(message, on_text, options); }));
}

/// `respond`, `regenerate` or `resume`.
template <Reply (Chat::*Turn)(const OnReply&, const TextOptions&)>
Fields take_turn(SharedChat& shared, const nb::kwargs& keywords) {
  const Arguments given(keywords);
  OnReply on_reply{read_on_text(given, "on_answer"), read_on_text(given, "on_reasoning"),
                   read_on_text(given, "on_text")};
  if (given.has("on_event")) {
    on_reply.event = [show = given.get<Callback>("on_event")](const ReplyEvent& event) {
      return show([&] { return nb::make_tuple(fields_of(event)); });
    };
  }
  const TextOptions options = read_text_options(given);
  const auto chat = shared.change();
  return fields_of(without_gil([&] { return ((*chat).*Turn)(on_reply, options); }));
}

Fields prefill_chat(SharedChat& shared, const nb::kwargs& keywords) {
  const Cancel cancel = read_cancel(Arguments(keywords));
  const auto chat = shared.change();
  return fields_of(without_gil([&] { return chat->prefill(cancel); }));
}

void save_chat(SharedChat& shared, const nb::kwargs& keywords) {
  const auto path = Arguments(keywords).get<std::filesystem::path>("path");
  const auto chat = shared.read();
  without_gil([&] { chat->save(path); });
}

}  // namespace

void bind_chat(nb::module_& module) {
  nb::class_<SharedChat>(module, "Chat")
      .def_static("make", make_chat)
      .def_static("restore", restore_chat)
      .def("reply", reply_to)
      .def("respond", take_turn<&Chat::respond>)
      .def("regenerate", take_turn<&Chat::regenerate>)
      .def("resume", take_turn<&Chat::resume>)
      .def("prefill", prefill_chat)
      .def("save", save_chat)
      .def("add",
           [](SharedChat& shared, const nb::kwargs& keywords) {
             auto message = Arguments(keywords).get<Message>("message");
             shared.change()->add(std::move(message));
           })
      .def("assign",
           [](SharedChat& shared, const nb::kwargs& keywords) {
             auto messages = Arguments(keywords).get<std::vector<Message>>("messages");
             shared.change()->assign(std::move(messages));
           })
      .def("set_prompt_options",
           [](SharedChat& shared, const nb::kwargs& keywords) {
             PromptOptions options = read_prompt_options(Arguments(keywords));
             shared.change()->set_prompt_options(std::move(options));
           })
      .def("undo", [](SharedChat& shared) { return shared.change()->undo(); })
      .def("fork", [](SharedChat& shared) { return SharedChat(*shared.read(), "chat"); })
      .def("messages", [](SharedChat& shared) { return fields_of_each(shared.read()->messages()); })
      .def("format", [](SharedChat& shared) { return ChatFormat(shared.read()->format()); })
      .def("session", [](SharedChat& shared) { return SharedSession(shared.read()->session(), "session"); });
}

}  // namespace chaku::python
