// Every way to a reply gives the same stream of events.
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "chaku/engine.hpp"
#include "support/small_llm.hpp"

namespace chaku::test {
namespace {

/// A line for each run of events of one kind.
std::string transcript_of(const std::vector<ReplyEvent>& events) {
  ReplyPiece joined;
  for (const ReplyEvent& event : events) joined.add(event);
  constexpr const char* kinds[] = {"reasoning", "text", "call", "arguments", "call_dropped", "end"};
  std::string text;
  for (const ReplyEvent& event : joined.events) {
    text += detail::concat(kinds[static_cast<int>(event.kind)], ":", event.text, event.call_id,
                           event.kind == ReplyEvent::Kind::end ? to_string(event.stop_reason) : "\n");
  }
  return text;
}

TEST(ReplyEvents, AreTheSameFromAChatASessionAndTheEngine) {
  const Tokenizer tokenizer = tokenizer_with({"<think>", "</think>"}, false, chatml_template());
  const LanguageModel llm = small_llm(tokenizer);
  const Conversation talk{{{Role::user, "U"}}, {.tools = R"([{"name": "f"}])"}};
  const auto script = [&] {
    return saying(spelled(tokenizer, R"(${<think>}why${</think>}So E<tool_call>{"name": "f", "id": "1", )"
                                     R"("arguments": {"a":1}}</tool_call><tool_call>{"name": "g", "id": "2"})"
                                     "</tool_call> then END more"),
                  {"END"});
  };
  const std::string expected =
      "reasoning:why\ntext:So E\ncall:f1\narguments:{\"a\": 1}\ncall:g2\narguments:{}\ntext:then \nend:stop_string";
  std::vector<ReplyEvent> events;
  const auto keep = [&](std::size_t, const ReplyPiece& piece) {
    events.insert(events.end(), piece.events.begin(), piece.events.end());
  };
  const auto expect_events_of = [&](const Reply& reply) {
    EXPECT_EQ(transcript_of(events), expected);
    Message sum{Role::assistant};
    for (const ReplyEvent& event : events) event.add_to(sum);
    EXPECT_EQ(to_json(sum), to_json(reply.message));
    events.clear();
  };

  Chat chat(llm, {.history = talk.messages, .prompt = talk.options});
  expect_events_of(chat.respond({.event = [&](const ReplyEvent& event) { events.push_back(event); }}, script()));

  Session session(llm.model());
  session.append(chat.format().encode(talk.messages, talk.options));
  expect_events_of(
      llm.reply({&session, 1}, chat.format().reply_options(talk.messages, talk.options), keep, script()).at(0));

  Engine engine(llm);
  ResponseStream stream = engine.submit({talk, script()});
  while (const auto update = stream.next()) keep(0, *update);
  expect_events_of(stream.get());
}

TEST(ReplyEvents, OfAPlainTextAreAllTextAndEndOnce) {
  const Tokenizer tokenizer = tokenizer_with({"<think>"}, false);
  ReplyStream stream(tokenizer, {}, {.is_plain = true});
  std::vector<ReplyEvent> events;
  for (const Token token : spelled(tokenizer, "${<think>}a")) events.push_back(stream.push(token).events.at(0));
  Reply reply;
  reply.stop_reason = StopReason::cancelled;
  events.push_back(stream.finish(reply).events.at(0));
  EXPECT_EQ(transcript_of(events), "text:<think>a\nend:cancelled");
  EXPECT_EQ(reply.message.content, "<think>a");
  EXPECT_TRUE(stream.finish().empty());
}

TEST(ReplyEvents, ACallbackThatStopsGetsNoMore) {
  int calls = 0;
  Chat chat(small_llm(), {.history = {{Role::user, "U"}}});
  const Reply reply = chat.respond({.event = [&](const ReplyEvent&) { return ++calls < 2; }}, some_letters());
  EXPECT_EQ(calls, 2);
  EXPECT_EQ(reply.stop_reason, StopReason::callback);
}

}  // namespace
}  // namespace chaku::test
