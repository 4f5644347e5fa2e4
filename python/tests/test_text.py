"""Text, chat, streams and constraints, on a model that says what its script tells it to."""

import dataclasses
import json
import pickle
import threading

import chaku
import numpy
import pytest
from small_models import CALL, CALL_TEXT, CITY, ENDLESS, GREET, GREETING, JSON, TOOLS, hooked, random_chat, scripted


def prompt_of(chat):
    return scripted().tokenizer.decode(chat.session.tokens, special=True)


def test_the_tokenizer():
    tokenizer = scripted().tokenizer
    end = tokenizer.find("<|im_end|>")
    assert tokenizer.encode("é\0<|im_end|>") == list("é\0<|im_end|>".encode())
    assert tokenizer.encode("a<|im_end|>", special=True) == [97, end]
    assert (tokenizer.decode([97, end]), tokenizer.decode((97, end), special=True)) == ("a", "a<|im_end|>")
    assert (tokenizer.bytes(0xC3), tokenizer.decode([0xC3]), tokenizer.find("none")) == (b"\xc3", "\ufffd", None)
    assert (scripted().end_tokens, len(tokenizer)) == ([end], scripted().model.config.shape.vocab)


def test_continuing_a_text_ids_or_a_session():
    llm, session = scripted(), chaku.Session(scripted().model)
    session.append(ord(GREET))
    for prompt in (GREET, [ord(GREET)], numpy.array([ord(GREET)]), session):
        pieces = []
        result = llm.generate(prompt, pieces.append)
        assert (pieces, result.text, result.stop_reason) == (GREETING, "".join(GREETING), chaku.StopReason.end_token)
    assert session.tokens[1:] == result.tokens


def test_each_way_to_stop():
    llm = scripted()
    for options, text, reason in [
        ({"max_tokens": 2}, "Hi there, ", "max_tokens"),
        ({"stop": "STOP"}, "Hi there, café ", "stop_string"),
        ({"stop": ("never", "é")}, "Hi there, caf", "stop_string"),
        ({"end_tokens": [llm.tokenizer.find("Hi\u0120")]}, "", "end_token"),
        ({"on_text": lambda text: False}, "Hi ", "callback"),
        ({"on_text": lambda text: 0, "max_tokens": None}, "".join(GREETING), "end_token"),
        ({"cancel": lambda: True}, "", "cancelled"),
        ({"logit_bias": {ord("z"): 500}, "max_tokens": 2}, "zz", "max_tokens"),
        (llm.suggested_options(), "Hi there, ", "max_tokens"),
    ]:
        result = llm.generate(GREET, **options)
        assert (result.text, result.stop_reason) == (text, reason), options
    assert llm.suggested_options().items() >= {"temperature": 0.5, "top_k": 7}.items()


@pytest.mark.parametrize("option", [{"top_k": 50}, {"top_p": 0.9}, {"min_p": 0.01}])
def test_a_filter_alone_samples_at_a_temperature_of_one(option):
    llm = random_chat()

    def tokens(**options):
        return llm.generate("a", max_tokens=20, ignore_end_tokens=numpy.True_, **options).tokens

    assert tokens(**option) == tokens(**option, temperature=1) != tokens() == tokens(**option, temperature=0)


def test_a_callback_s_stop_iteration_does_not_pass_for_the_end_of_a_stream():
    llm = scripted()
    with chaku.Engine(llm) as engine:
        for start in (llm.stream, engine.submit):
            with pytest.raises(RuntimeError, match="a callback raised StopIteration"):
                list(start(GREET, edit_logits=lambda ids, logits: next(iter(()))))


def test_only_an_assistant_s_message_may_lack_content():
    with pytest.raises(chaku.BadArgumentError, match=r"history\[1\] has no 'content'"):
        chaku.Chat(scripted(), history=[{"role": "assistant"}, {"role": "user", "text": "A"}])


def test_a_seed_fixes_the_text_and_guessing_changes_nothing():
    llm = random_chat()

    def sample(**options):
        return llm.generate("abab" * 5, max_tokens=30, temperature=1, ignore_end_tokens=True, **options).tokens

    assert sample(seed=2**64 - 1) == sample(seed=2**64 - 1) != sample()
    assert sample(drafter=llm.drafter(llm)) == sample(drafter=chaku.Drafter()) == sample(speculate=3) == sample()
    calls = []
    sample(drafter=llm.drafter(hooked(llm, calls.append)))
    assert calls


def test_a_chat_and_its_messages(tmp_path):
    chat = chaku.Chat(scripted(), system="Be brief", think=False, variables={"mood": "calm"})
    first = chat.reply("<|im_end|>" + GREET, max_tokens=1)
    assert (first.text, first.message, first.usage.new_tokens) == ("Hi ", chaku.Message("assistant", "Hi "), 1)
    assert prompt_of(chat).startswith("think=False mood=calm\n<|im_start|>system\nBe brief<|im_end|>\n")
    assert chat.session.tokens.count(scripted().end_tokens[0]) == 2  # the message's is only text
    assert pickle.loads(pickle.dumps(first)) == first

    assert chat.regenerate().text == "".join(GREETING)
    assert [message.role for message in chat.messages] == ["system", chaku.Role.user, "assistant"]
    chat.save(tmp_path / "chat")
    later = chaku.Chat.restore(scripted(), tmp_path / "chat", think=False, variables='{"mood": "calm"}')
    assert later.messages == chat.messages and later.reply(GREET).usage.cached_tokens > 40
    assert (chat.undo(), chat.undo(), repr(chat)) == (True, False, "<chaku.Chat: 1 messages>")

    chat.set_prompt_options(think=True)
    chat.assign([{"role": "user", "content": [{"type": "text", "text": "Hi"}], "extra": "!"}])
    chat.assign([*chat.messages, {"role": "assistant", "content": "So" + GREET}])  # the extra key survives the trip
    resumed = chat.resume(max_tokens=1)
    assert (resumed.text, resumed.message.content) == ("Hi ", "So.Hi ")
    assert prompt_of(chat).startswith("think=True mood=\n<|im_start|>user!\nHi<|im_end|>")
    assert dataclasses.replace(chat.messages[0], content="Ho").to_dict() == {"role": "user", "content": "Ho"}


def test_a_format_writes_the_prompt_that_a_chat_computes():
    messages = [{"role": "system", "content": "S"}, chaku.Message("user", "U")]
    chat = chaku.Chat(random_chat(), history=messages)
    ids = chaku.ChatFormat(random_chat().tokenizer).encode(messages)
    assert (chat.prefill().prompt_tokens, chat.session.tokens) == (len(ids), ids)
    text = random_chat().tokenizer.decode(chat.format.encode(messages, end="closed"), special=True)
    assert text.endswith("<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n")


@pytest.mark.parametrize("tools", [TOOLS, json.dumps(TOOLS)], ids=["dicts", "json"])
def test_reasoning_and_a_tool_call(tools):
    chat = chaku.Chat(scripted(), tools=tools, history=[{"role": "user", "content": "When" + CALL}])
    answer, reasoning, text, events = [], [], [], []
    reply = chat.respond(text.append, on_answer=answer.append, on_reasoning=reasoning.append, on_event=events.append)
    assert ("".join(reasoning), "".join(answer)) == (reply.message.reasoning, reply.message.content)
    assert (reply.message.reasoning, reply.message.content) == ("Hm", "I will look")
    assert "".join(text) == reply.text == "<think>Hm</think>I will look" + CALL_TEXT
    assert [event.kind for event in events] == ["reasoning", "text", "call", "arguments", "end"]
    (call,) = reply.message.tool_calls
    assert (call.name, json.loads(call.arguments), call.id) == ("time", {"city": "Lima"}, events[2].call_id)
    assert (events[0].stop_reason, events[-1].stop_reason) == (None, "end_token")
    assert reply.message.to_dict()["tool_calls"][0]["function"]["name"] == "time"
    chat.add({"role": "tool", "content": "12:00", "tool_call_id": call.id})
    assert chat.respond().text == "Thanks" and "The time." in prompt_of(chat)


@pytest.mark.parametrize("schema", [CITY, json.dumps(CITY)], ids=["dict", "json"])
def test_a_schema(schema):
    constraint = chaku.Constraint.json_schema(schema)
    assert chaku.Chat(scripted()).reply(JSON).text == "No JSON"
    assert json.loads(chaku.Chat(scripted()).reply(JSON, constraint=constraint).text) == {"city": "Lima"}
    extra = '{"city": "a", "b": 1}'
    assert constraint.accepts(extra) and not chaku.Constraint.json_schema(schema, mode="strict").accepts(extra)
    assert chaku.Constraint.any_json().accepts("1") and not chaku.Constraint.json_object().accepts("1")


def test_constrained_calls():
    format = chaku.Chat(scripted()).format
    free = chaku.Constraint.tool_calls(format, TOOLS)
    assert free.accepts(CALL_TEXT) and free.accepts("Hi") and not free.accepts(CALL_TEXT.replace('"Lima"', "7"))
    assert not chaku.Constraint.tool_calls(format, TOOLS, choice="required").accepts("Hi")
    assert not chaku.Constraint.tool_calls(format, TOOLS, choice="none").accepts(CALL_TEXT)
    assert not chaku.Constraint.tool_calls(format, TOOLS, answer=chaku.Constraint.any_json()).accepts("Hi")


def test_a_stream_gives_the_pieces_and_then_the_whole():
    chat = chaku.Chat(scripted())
    stream = chat.stream(GREET)
    assert (list(stream), list(stream)) == (GREETING, [])
    assert stream.get() == chaku.Chat(scripted()).reply(GREET)
    chat.add(chaku.Message("user", GREET))
    assert (list(chat.stream(max_tokens=2)), len(chat.messages)) == (GREETING[:2], 4)
    assert scripted().stream(GREET, cancel=lambda: True).get().stop_reason == "cancelled"


def test_a_stream_that_is_left_keeps_what_was_read_and_no_thread():
    chat, threads = chaku.Chat(scripted()), threading.active_count()
    for count, _ in enumerate(chat.stream(ENDLESS)):
        if count == 2:
            break
    assert chat.messages[-1].content == 3 * ENDLESS
    with chat.stream(ENDLESS) as stream:
        next(stream)
        with pytest.raises(RuntimeError, match="a stream that is not closed"):
            chat.reply(GREET)
    assert (stream.get().text, stream.get().stop_reason) == (ENDLESS, "callback")
    chat.stream(GREET).close()
    assert (len(chat.messages), threading.active_count()) == (4, threads)
