"""The Messages API, with Anthropic's own client, which checks every object and event against the specification."""

import json

import anthropic
import pydantic
import pytest
from agent_model import (
    ANSWER_JSON,
    CALL,
    CHAT_TOOLS,
    CITY,
    ENDLESS,
    GREET,
    PATH,
    READ,
    THINK,
    THOUGHT,
    TWO_CALLS,
    events_of,
    has_cached,
)
from running import Server

TOOLS = [{"name": "read", "description": "Reads.", "input_schema": READ}]
THINKING = {"type": "enabled", "budget_tokens": 1024}


def messages_of(server, **keys):
    keys = keys or {"api_key": "none"}
    return anthropic.Anthropic(base_url=server.url, max_retries=0, _strict_response_validation=True, **keys).messages


def user(content):
    return {"role": "user", "content": content}


def text(words, **more):
    return {"type": "text", "text": words} | more


@pytest.fixture
def messages(agent_server):
    return messages_of(agent_server)


@pytest.fixture(params=["whole", "streamed"])
def create(request, messages):
    def create(*turns, **fields):
        turns = [user(turn) if isinstance(turn, str) else turn for turn in turns]
        fields = {"model": "any", "max_tokens": 2000, "messages": turns} | fields
        if request.param == "whole":
            return messages.create(**fields)
        with messages.stream(**fields) as stream:
            return stream.get_final_message()

    return create


def test_a_reply_has_its_stop_reason(create):
    def ending(*turns, **fields):
        message = create(*turns, **fields)
        return "".join(block.text for block in message.content), message.stop_reason, message.stop_sequence

    assert ending(GREET) == ("Hi there STOP and more", "end_turn", None)
    assert ending(GREET, stop_sequences=["more", "STOP", "never"]) == ("Hi there ", "stop_sequence", "STOP")
    assert ending(GREET, stop_sequences=["i the", "Hi there"]) == ("H", "stop_sequence", "i the")  # it ends first
    assert ending(ENDLESS, max_tokens=3) == (3 * ENDLESS, "max_tokens", None)
    assert ending(GREET, max_tokens=0) == ("", "max_tokens", None)
    assert ending("a" * 8100 + ENDLESS)[1] == "model_context_window_exceeded"
    assert ending(GREET, {"role": "assistant", "content": [text("The capital:")]}) == (" Paris", "end_turn", None)


def test_usage_counts_cached_tokens_apart(create, messages, request):
    fields = {"system": "Be brief", "metadata": {"user_id": request.node.name}}
    size = len(f"think=False verbosity=\n<system\n[]Be brief>\n<user\n[]{GREET}>\n<{GREET}")  # a marker is one token
    usages = [create(GREET, **fields).usage for _ in range(2)]
    counts = [(one.input_tokens, one.cache_read_input_tokens, one.output_tokens) for one in usages]
    assert counts == [(size, 0, 3), (0, size, 3)]
    assert messages.count_tokens(model="any", system="Be brief", messages=[user(GREET)]).input_tokens == size


def test_thinking_text_and_a_call_are_blocks_in_order(create):
    message = create(THINK, tools=TOOLS, thinking=THINKING)
    thinking, words, call = message.content
    assert (thinking.thinking, words.text, message.stop_reason) == (THOUGHT, "I will read.", "tool_use")
    assert (call.name, call.input) == ("read", {"path": PATH, "line": 123456789012345678901})
    assert message.usage.output_tokens_details.thinking_tokens == 3


def test_events_come_in_the_specifications_order(agent_server):
    body = {"messages": [user(THINK)], "max_tokens": 99, "tools": TOOLS, "thinking": THINKING}
    types = [
        event.get("delta", {}).get("type", event["type"]) for event in events_of(agent_server, "/v1/messages", body)
    ]
    once = [name for name, before in zip(types, ["", *types], strict=False) if name != before]
    blocks = [["thinking_delta", "signature_delta"], ["text_delta"], ["input_json_delta"]]
    within = [name for block in blocks for name in ("content_block_start", *block, "content_block_stop")]
    assert once == ["message_start", *within, "message_delta", "message_stop"]


def test_tool_choice_holds(create):
    def calls(**choice):
        tools = [*TOOLS, {"name": "other", "input_schema": CITY}]
        return [one.input for one in create(TWO_CALLS, tools=tools, tool_choice=choice).content if one.type != "text"]

    assert calls(type="auto") == calls(type="any") == [{"path": "a"}, {"path": "b"}]
    assert calls(type="any", disable_parallel_tool_use=True) == calls(type="tool", name="read") == [{"path": "a"}]
    assert calls(type="none") == []


def test_a_call_that_is_cut_short_is_never_given_as_one(messages):
    message = messages.create(model="any", messages=[user(CALL)], tools=TOOLS, max_tokens=2)
    assert ([block.type for block in message.content], message.stop_reason) == (["text"], "max_tokens")


def test_the_clients_helper_parses_a_structured_answer(messages):
    class Place(pydantic.BaseModel):
        city: str

    fields = {"model": "any", "max_tokens": 99, "extra_body": {"temperature": 0}}
    assert messages.parse(**fields, messages=[user(ANSWER_JSON)], output_format=Place).parsed_output.city == "Lima"
    only_yes = {"format": {"type": "json_schema", "schema": {"const": "yes"}}}
    assert (
        json.loads(messages.create(**fields, messages=[user(GREET)], output_config=only_yes).content[0].text) == "yes"
    )


@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_a_conversation_has_the_prompt_of_chat_completions(agent_server, create, request, display):
    name = request.node.name
    system = [text("x-anthropic-billing-header: cc_version=1;"), text("One", cache_control={"type": "ephemeral"})]
    common = {"system": [*system, text("Two")], "tools": TOOLS, "metadata": {"user_id": name}}
    common |= {"thinking": {"type": "adaptive", "display": display}}
    first = create(THINK, **common)
    thinking, _, call = first.content
    assert thinking.thinking == (THOUGHT if display == "summarized" else "")
    document = {
        "type": "document",
        "title": "Notes",
        "source": {"type": "text", "media_type": "text/plain", "data": "N"},
    }
    result = {"type": "tool_result", "tool_use_id": call.id, "content": [text("No file")], "is_error": True}
    create(THINK, {"role": "assistant", "content": first.content}, user([result, document, text("Why")]), **common)

    function = {"name": "read", "arguments": json.dumps(call.input | {"line": 1.2345678901234568e20})}
    reply = {"role": "assistant", "content": "I will read.", "reasoning_content": THOUGHT}
    chat = [
        {"role": "system", "content": "One\nTwo"},
        user(THINK),
        reply | {"tool_calls": [{"id": call.id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": call.id, "content": "Error: No file"},
        user("Notes\nN\nWhy"),
    ]
    assert has_cached(agent_server, name, chat, tools=CHAT_TOOLS, chat_template_kwargs={"enable_thinking": True})


def test_a_deferred_tool_is_shown_once_the_conversation_refers_to_it(messages):
    def count(tools, *content):
        call = {"type": "tool_use", "id": "a", "name": "read", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "a", "content": list(content)}
        turns = [user("Hello"), {"role": "assistant", "content": [call]}, user([result])]
        return messages.count_tokens(model="any", messages=turns, tools=tools).input_tokens

    other = {"name": "other", "input_schema": CITY}
    deferred = [*TOOLS, other | {"defer_loading": True}]
    assert count(deferred) == count(TOOLS) < count([*TOOLS, other])
    reference = {"type": "tool_reference", "tool_name": "other"}
    assert count(deferred, reference) == count([*TOOLS, other], text("Loaded the tool other"))


def test_users_share_nothing_but_one_users_sessions_do(messages):
    def cached(user_id):
        fields = {"model": "any", "max_tokens": 1, "messages": [user("The same long question. " * 9)]}
        return messages.create(**fields, metadata={"user_id": user_id}).usage.cache_read_input_tokens

    def session(device, number):
        return json.dumps({"device_id": device, "session_id": number})

    assert [cached(one) for one in ("a", "b", session("a", 1), session("b", 1))] == [0] * 4
    assert min(cached("a"), cached(session("a", 2))) > 200


def test_the_key_may_come_in_either_header(agent_flags):
    fields = {"model": "any", "max_tokens": 1, "messages": [user(GREET)]}
    with Server(*agent_flags, "--api-key", "sesame") as server:
        for keys in ({"api_key": "sesame"}, {"auth_token": "sesame"}):
            assert messages_of(server, **keys).create(**fields).content[0].text == "Hi "
        assert server.call("/v1/messages", fields, {"x-api-key": "sesame", "Authorization": "Bearer other"})[0] == 200
        with pytest.raises(anthropic.AuthenticationError) as caught:
            messages_of(server, api_key="sesam").create(**fields)
        assert "sesam" not in server.log()
    assert pydantic.TypeAdapter(anthropic.types.ErrorResponse).validate_python(caught.value.body).error.type == (
        "authentication_error"
    )


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AA=="}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"max_tokens": None}, "max_tokens is missing"),
        ({"messages": []}, "messages must be a list"),
        ({"messages": "a"}, "messages must be a list"),
        ({"messages": [{"role": "tool", "content": "a"}]}, "messages[0].role must be"),
        ({"messages": [user([IMAGE])]}, 'messages[0].content[0].type is "image"'),
        (
            {"messages": [user([{"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}])]},
            "content[0].content[0]",
        ),
        ({"messages": [user([PDF])]}, "source.type must be"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0].type is"),
        ({"tools": [{"name": "a"}]}, "tools[0].input_schema is missing"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "write"}}, "not among the tools"),
        ({"thinking": {"type": "enabled"}}, "thinking.budget_tokens is missing"),
        ({"mcp_servers": [{"type": "url"}]}, "mcp_servers is not supported"),
        ({"context_management": {"edits": [{"type": "compact_20260112"}]}}, "edits[0].type is not supported"),
        ({"container": "a"}, "container is not a field"),
        ({"messages": [user("a" * 9000)]}, "prompt is too long"),
    ],
)
def test_what_cannot_work_is_refused_by_name(agent_server, fields, words):
    status, answer = agent_server.call("/v1/messages", {"max_tokens": 1, "messages": [user(GREET)]} | fields)
    error = anthropic.types.ErrorResponse.model_validate(answer).error
    assert (status, error.type) == (400, "invalid_request_error")
    assert words in error.message


def test_what_changes_nothing_is_accepted(messages):
    hosted = [{"type": "web_search_20250305", "name": "web_search"}]
    edits = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}
    foreign = [{"type": "redacted_thinking", "data": "a"}, {"type": "thinking", "thinking": "", "signature": "b"}]
    turns = [user("a"), {"role": "assistant", "content": [*foreign, text("b")]}, user(GREET)]
    fields = {"tools": hosted, "tool_choice": {"type": "none"}, "extra_body": {"context_management": edits}}
    plain = [user("a"), {"role": "assistant", "content": "b"}, user(GREET)]
    assert messages.count_tokens(model="any", messages=turns, **fields) == messages.count_tokens(
        model="any", messages=plain
    )
    assert messages.count_tokens(model="any", messages=[user("a" * 9000)]).input_tokens > 9000
