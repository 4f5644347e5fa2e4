// `chat`, and `decode` with a conversation.
#include <gmock/gmock.h>

#include <sstream>
#include <string>
#include <vector>

#include "chaku/text.hpp"
#include "programs/fixture.hpp"
#include "support/real_model.hpp"

namespace chaku::test {
namespace {

TEST_F(Programs, DecodeWrapsAChatAndKeepsItsMessagePlain) {
  const std::vector<int> ids{0, 20, 23, 20, 21, 13, 16, 4,  10, 2,  4,   // system: b
                             0, 22, 20, 13, 19, 4,  6,  20, 7,  2,  4,   // user: <s>
                             0, 9,  20, 20, 15, 20, 21, 9,  17, 21, 4};  // assistant:
  EXPECT_EQ(json_of(decode + Command{"--chat", "--system", "b", "-p", "<s>", "-n", "1"})["prompt_ids"], json(ids));
}

TEST_F(Programs, PipedChatPrintsOnlyRepliesAndSurvivesARestart) {
  const Command capped = chat + Command{"-n", "20"};
  const std::string replies = output_of(capped, "\uFEFFhi\r\n\r\nand then");
  ASSERT_THAT(replies, testing::MatchesRegex("[a-y]{20}\n[a-y]{20}\n"));
  EXPECT_EQ(replies.substr(0, 21), output_of(decode + Command{"--chat", "-p", "hi", "-n", "20"}));
  EXPECT_NE(replies.substr(21), output_of(capped, "and then\n"));

  const Command saving = capped + Command{"--session", folder / "talk"};
  EXPECT_EQ(output_of(saving, "hi\n"), replies.substr(0, 21));
  EXPECT_EQ(output_of(saving, "and then\n"), replies.substr(21));

  const std::string cut = read_file(folder / "talk").substr(0, 500);
  write_file(folder / "talk", cut);
  expect_program_error(run(saving, "hi\n"), "cut off");
  EXPECT_EQ(read_file(folder / "talk"), cut);
}

TEST_F(Programs, ChatReportsAFullContextAndKeepsWhatFitted) {
  const Command command = chat + Command{"--session", folder / "talk", "--context"};
  expect_program_error(run(command + Command{"30"}, std::string(40, 'a')), "context is full");
  const Outcome cut = run(command + Command{"30"}, "hi\nnot read\n");
  expect_program_error(cut, "cut the reply short. Raise --context");
  const std::string first = output_of(chat + Command{"-n", "9"}, "hi\n");
  EXPECT_EQ(cut.out, first);
  EXPECT_EQ(first + output_of(command + Command{"99", "-n", "9"}, "more\n"),
            output_of(chat + Command{"-n", "9"}, "hi\nmore\n"));
}

TEST_F(Programs, CtrlCStopsTheReplyAndKeepsTheConversation) {
  const std::string opening = output_of(chat + Command{"-n", "8"}, "hi\n").substr(0, 8);
  const Command command = chat + Command{"-n", "900000", "--session", folder / "talk"};
  OnTerminal talk(command);
  talk.read_until("\n> ");
  talk.type("hi\n");
  talk.read_until(opening);
  talk.type("\3");
  talk.read_until("(stopped)");
  talk.read_until("\n> ");
  talk.type("\x1b[200~\xff\x1b[201~\n");
  talk.read_until("not UTF-8");
  talk.read_until("\n> ");
  talk.type("\3");
  talk.read_until("to leave)");
  talk.read_until("\n> ");
  talk.type("\4");
  EXPECT_EQ(talk.status(), 0);
  EXPECT_THAT(read_file(folder / "talk"), HasSubstr(opening));
  OnTerminal(command).read_until("Going on from 2 messages");
}

TEST_F(Programs, TwoCtrlCsLeaveAPipedChat) {
  OnTerminal talk(chat + Command{"-n", "900000"}, file("messages", "hi\nhi\nhi\n"));
  talk.read_until(output_of(chat + Command{"-n", "8"}, "hi\n").substr(0, 8));
  talk.type("\3");
  talk.read_until("to leave)\r\n");
  talk.type("\3");
  ASSERT_THAT(talk.read_until("(stopped)"), testing::EndsWith("(stopped)"));
  EXPECT_EQ(talk.status(), 130);
}

TEST_F(Programs, ASecondChatOnOneSessionFileIsTold) {
  std::filesystem::create_symlink("talk", folder / "link");
  OnTerminal first(chat + Command{"-n", "4", "--session", folder / "talk"});
  first.read_until("\n> ");
  first.type("hi\n");
  first.read_until("-n 4)");
  first.read_until("\n> ");
  for (const char* name : {"talk", "link"}) {
    expect_program_error(run(chat + Command{"-n", "4", "--session", folder / name}, "hi\n"), "in use by another chat");
  }
  first.type("\4");
  EXPECT_EQ(first.status(), 0);
  output_of(chat + Command{"-n", "4", "--session", folder / "talk"}, "hi\n");
  EXPECT_THAT(names_in(folder.path()), testing::ElementsAre("link", "model", "talk"));
}

TEST_F(Programs, DecodeRefusesToolsWhoseCallsItCannotRead) {
  write_file(model / "chat_template.jinja",
             "{{ tools }}{% for m in messages %}{{ m.content }}{% for call in m.tool_calls %}"
             "call:{{ call.function.name }}{{ call.function.arguments }}{% endfor %}{% endfor %}");
  const std::string request =
      file("request.json", R"({"messages": [{"role": "user", "content": "a"}], "tools": [{"name": "b"}]})");
  expect_program_error(run(decode + Command{"--messages", request}), "call:probe");
}

TEST_F(Programs, DecodeTakesMessagesToolsAndVariables) {
  write_file(model / "chat_template.jinja",
             "{{ (tools or [])|map(attribute='function.name')|join }}{{ 'o' if enable_thinking else 'u' }}{{ mode }}"
             "{% for m in messages %}<|im_start|>{{ m.content }}{% for call in m.tool_calls %}"
             "<tool_call>{{ call.function|tojson }}</tool_call>{% endfor %}<|im_end|>{% endfor %}");
  const std::string request = file("request.json",
                                   "\uFEFF"
                                   R"({"messages": [
    {"role": "user", "content": [{"type": "text", "text": "a"}]},
    {"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "b", "arguments": "{\"city\": \"c\"}"}}]},
    {"role": "tool", "content": "d"}, {"role": "assistant", "content": "e"}],
    "tools": [{"type": "function", "function": {"name": "b"}}], "chat_template_kwargs": {"mode": "m"}})");
  const auto prompt = [&](const Command& flags) {
    const json ids = json_of(decode + Command{"--messages", request, "-n", "2"} + flags)["prompt_ids"];
    return output_of(tokenize + Command{"--special", "--ids", ids.dump()});
  };
  const std::string call = "<tooca>name b aruments city c<tooca>";  // the characters of it that the vocabulary has
  const std::string turns =
      "<|im_start|>a<|im_end|><|im_start|>" + call + "<|im_end|><|im_start|>d<|im_end|><|im_start|>e";
  EXPECT_EQ(prompt({}), "bum" + turns + "<|im_end|>\n");
  EXPECT_EQ(prompt({"--think", "on", "--variables", R"({"mode": "n"})", "--continue"}), "bon" + turns + "\n");
  EXPECT_EQ(prompt({"--think", "off", "--system", "s"}), "bum<|im_start|>s<|im_end|>" + turns + "<|im_end|>\n");
  const json reply = json_of(decode + Command{"--messages", request, "--continue", "-n", "2"});
  EXPECT_EQ(reply["answer"], "e" + reply["text"].get<std::string>());

  expect_program_error(run(decode + Command{"--messages", request, "-p", "a"}), "give one input");
  expect_program_error(run(decode + Command{"--messages", file("bad.json", R"([{"role": "robot"}])")}),
                       "messages[0]: the role");
  EXPECT_THAT(prompt({"--chat-format", "zephyr"}), HasSubstr("in this"));
  write_file(model / "chat_template.jinja", "a");
  EXPECT_THAT(run(decode + Command{"--messages", request, "--think", "on", "-n", "1"}).err,
              HasSubstr("--think does nothing"));
}

std::vector<json> json_lines(const std::string& text) {
  std::vector<json> objects;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) objects.push_back(json::parse(line));
  return objects;
}

TEST_F(Programs, PipedChatGivesAnObjectAReplyAndTakesNoCommands) {
  const std::vector<json> replies = json_lines(output_of(chat + Command{"-n", "5", "--json"}, "hi\n/exit\nso\n"));
  ASSERT_EQ(replies.size(), 3);
  EXPECT_EQ(replies[0]["answer"].get<std::string>() + "\n", output_of(chat + Command{"-n", "5"}, "hi\n"));
  EXPECT_EQ(replies[0]["stop_reason"], "max_tokens");
  EXPECT_EQ(replies[0]["prompt_tokens"], 21);
  EXPECT_EQ(replies[0]["cached_tokens"], 0);
  EXPECT_EQ(replies[0]["new_tokens"], 5);
  EXPECT_EQ(replies[1]["cached_tokens"], 25);  // a reply's last token has not been computed
}

TEST_F(Programs, ChatDropsOldTurnsOnlyIfAsked) {
  const Command command = chat + Command{"-n", "5", "--json", "--context", "70"};
  expect_program_error(run(command, "a\nb\nc\nd\n"), "--drop-oldest");
  const std::vector<json> replies = json_lines(output_of(command + Command{"--drop-oldest"}, "a\nb\nc\nd\n"));
  ASSERT_EQ(replies.size(), 4);
  EXPECT_EQ(replies[2]["dropped_messages"], 4);
}

/// `chat` at a terminal, whose conversation is read from its session file.
class ChatAtATerminal : public Programs {
 protected:
  Command saving(const Command& flags = {}) const {
    return chat + Command{"-n", "6", "--session", folder / "talk"} + flags;
  }

  /// What it shows, up to the next prompt.
  static std::string send(const OnTerminal& talk, std::string_view keys, std::string_view last_words = "-n 6)") {
    talk.type(keys);
    std::string shown = talk.read_until(last_words);
    return shown + talk.read_until("\n> ");
  }

  std::vector<std::string> said(Role speaker = Role::user) const {
    const Chat saved = Chat::restore(LanguageModel::load(model), folder / "talk");
    std::vector<std::string> texts;
    for (const Message& message : saved.messages()) {
      if (message.role == speaker) texts.push_back(message.content);
    }
    return texts;
  }
};

TEST_F(ChatAtATerminal, EditsLinesAndRecallsThem) {
  OnTerminal talk(saving());
  talk.read_until("\n> ");
  send(talk, "acx\x7f\x1b[Db\r");
  send(talk, "\x1b[A\té\r");
  send(talk, "dropped\3", "to leave)");
  send(talk, std::string(5000, 'a') + "\r");  // more than a terminal's own line holds
  EXPECT_THAT(said(), testing::ElementsAre("abc", "abc\té", std::string(5000, 'a')));
  send(talk, "\3", "to leave)");
  talk.type("\3");
  EXPECT_EQ(talk.status(), 130);
}

TEST_F(ChatAtATerminal, TakesPastedLinesAsOneMessage) {
  OnTerminal talk(saving());
  talk.read_until("\n> ");
  send(talk, "\x1b[200~/clear\r\rb\r/exit\x1b[201~\r");
  send(talk, "a\r/exit\rc\r");  // from a terminal that does not bracket a paste
  talk.type("d\r/exit\r");
  EXPECT_EQ(talk.status(), 0);
  EXPECT_THAT(said(), testing::ElementsAre("/clear\n\nb\n/exit", "a\n/exit\nc", "d"));
}

TEST_F(ChatAtATerminal, ObeysItsCommands) {
  OnTerminal talk(saving({"--system", "s", "--temperature", "9"}));
  talk.read_until("\n> ");
  EXPECT_THAT(send(talk, "/help\r", "one message."), testing::AllOf(HasSubstr("/undo "), HasSubstr("/retry ")));
  send(talk, "/undo\r", "nothing to undo");
  send(talk, "/retry\r", "no reply to retry");
  send(talk, "/quit\r", "no command /quit");
  send(talk, " /quit\r", "\n");
  send(talk, "mistake\r", "\n");
  send(talk, "/undo\r", "taken back)");
  EXPECT_THAT(said(), testing::ElementsAre(" /quit"));
  const std::vector<std::string> first = said(Role::assistant);
  send(talk, "/retry\r", "\n");
  EXPECT_THAT(said(Role::assistant), testing::ElementsAre(testing::Ne(first.at(0))));
  send(talk, "/clear\r", "new conversation)");
  EXPECT_THAT(said(), testing::IsEmpty());
  EXPECT_THAT(said(Role::system), testing::ElementsAre("s"));
  const LanguageModel llm = LanguageModel::load(model);
  EXPECT_EQ(llm.tokenizer().decode(Chat::restore(llm, folder / "talk").session().tokens()), "system\ns\nuser\n");
  talk.type("/exit\r");
  EXPECT_EQ(talk.status(), 0);
}

TEST_F(ChatAtATerminal, SamplesAsTheModelSuggestsUnlessAFlagSaysOtherwise) {
  const Command piped = chat + Command{"-n", "6"};
  const std::string greedy = output_of(piped, "hi\n");
  write_file(model / "generation_config.json", R"({"do_sample": true, "temperature": 9, "top_k": 2})");
  EXPECT_EQ(output_of(piped, "hi\n"), greedy);
  OnTerminal talk(saving({"--top-k", "12"}));
  EXPECT_THAT(talk.read_until("\n> "), HasSubstr("As the model suggests: --temperature 9\r\n"));
  send(talk, "hi\r");
  const std::string sampled = said(Role::assistant).at(0) + "\n";
  EXPECT_EQ(sampled, output_of(piped + Command{"--temperature", "9", "--top-k", "12"}, "hi\n"));
  EXPECT_NE(sampled, greedy);
}

TEST_F(ChatAtATerminal, RefusesASuggestionThatItCannotFollowUnlessItIsGivenATemperature) {
  write_file(model / "generation_config.json", R"({"num_beams": 4})");
  OnTerminal refused(chat);
  EXPECT_THAT(refused.read_until("give --temperature"), HasSubstr("num_beams"));
  EXPECT_EQ(refused.status(), 1);
  OnTerminal(chat + Command{"--temperature", "0"}).read_until("\n> ");
}

TEST_F(ChatAtATerminal, ShowsReasoningFaintly) {
  json tokenizer = json::parse(read_file(model / "tokenizer.json"));
  tokenizer["added_tokens"][1] = {{"id", 1}, {"content", "<think>"}};
  write_file(model / "tokenizer.json", tokenizer.dump());
  write_file(model / "chat_template.jinja", "{{ messages[-1].content }}<think>");
  const json reply = json::parse(output_of(chat + Command{"-n", "6", "--json"}, "hi\n"));
  ASSERT_EQ(reply["reasoning"], reply["text"]);
  EXPECT_EQ(reply["answer"], "");
  OnTerminal talk(saving());
  talk.read_until("\n> ");
  EXPECT_THAT(send(talk, "hi\r"),
              HasSubstr("\x1b[2m" + reply["reasoning"].get<std::string>().substr(0, 1) + "\x1b[0m"));
}

TEST(RealModel, ChatAnswersAndRemembersAcrossARestart) {
  REQUIRE_PATH(real_model_folder());
  const TempFolder folder;
  const Command chat{"chat", "-m", real_model_name, "-n", "24", "--speculate", "4", "--session", folder / "talk"};
  // The replies are transformers'.
  EXPECT_EQ(output_of(chat, "What is the capital of France?\n"), "The capital of France is Paris.\n");
  EXPECT_EQ(output_of(chat, "And of Italy?\n"), "The capital of Italy is Rome.\n");
}

}  // namespace
}  // namespace chaku::test
