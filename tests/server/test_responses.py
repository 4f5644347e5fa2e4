"""The Responses API, with OpenAI's own client, which checks every object and event against the specification."""

import json

import openai
import pydantic
import pytest
from agent_model import (
    ANSWER_JSON,
    CALL,
    CHAT_TOOLS,
    CITY,
    CUSTOM,
    ENDLESS,
    GREET,
    IN_NAMESPACE,
    PATH,
    READ,
    THINK,
    THOUGHT,
    TWO_CALLS,
    events_of,
    has_cached,
)
from running import Server

TOOLS = [{"type": "function", "name": "read", "description": "Reads.", "parameters": READ, "strict": False}]
ARGUMENTS = {"path": PATH, "line": 123456789012345678901}


def client_of(server, key="none"):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, max_retries=0, _strict_response_validation=True)


@pytest.fixture
def responses(agent_server):
    return client_of(agent_server).responses


@pytest.fixture(params=["whole", "streamed"])
def create(request, responses):
    def streamed(**fields):
        *_, last = responses.create(model="any", stream=True, **fields)
        assert last.type == f"response.{last.response.status}"
        return last.response

    return streamed if request.param == "streamed" else lambda **fields: responses.create(model="any", **fields)


def test_a_text_is_answered_with_its_usage_and_settings(create):
    response = create(input=GREET, instructions="Be brief", temperature=0.7, metadata={"a": "b"})
    assert (response.status, response.output_text) == ("completed", "Hi there STOP and more")
    assert (response.instructions, response.temperature, response.metadata) == ("Be brief", 0.7, {"a": "b"})
    prompt = f"think= verbosity=\n<system\n[]Be brief>\n<user\n[]{GREET}>\n<{GREET}"  # a byte or a marker to a token
    assert (response.usage.input_tokens, response.usage.output_tokens) == (len(prompt), 3)


def test_reasoning_text_and_a_call_are_items_in_order(create):
    response = create(input=THINK, tools=TOOLS)
    reasoning, message, call = response.output
    assert [part.text for part in reasoning.content] == [THOUGHT]
    assert message.content[0].text == "I will read."
    assert (call.name, json.loads(call.arguments), call.status) == ("read", ARGUMENTS, "completed")
    assert response.usage.output_tokens_details.reasoning_tokens == 3


def test_events_come_in_the_specifications_order_and_add_up(agent_server):
    events = events_of(agent_server, "/v1/responses", {"input": THINK, "tools": TOOLS})
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    types = [event["type"].removeprefix("response.") for event in events]
    once = [name for name, before in zip(types, ["", *types], strict=False) if name != before]

    def item(*within):
        return ["output_item.added", *within, "output_item.done"]

    def part(name):
        return item("content_part.added", f"{name}.delta", f"{name}.done", "content_part.done")

    arguments = item("function_call_arguments.delta", "function_call_arguments.done")
    assert once == ["created", "in_progress", *part("reasoning_text"), *part("output_text"), *arguments, "completed"]
    output = events[-1]["response"]["output"]
    assert output == [event["item"] for event in events if event["type"] == "response.output_item.done"]
    for index, one in enumerate(output):
        deltas = [event for event in events if "delta" in event and event["output_index"] == index]
        assert {event["item_id"] for event in deltas} == {one["id"]}
        assert "".join(event["delta"] for event in deltas) == (one.get("arguments") or one["content"][0]["text"])


def test_the_clients_helpers_parse_a_structured_answer(responses):
    class Place(pydantic.BaseModel):
        city: str

    assert responses.parse(model="any", input=ANSWER_JSON, text_format=Place).output_parsed == Place(city="Lima")
    with responses.stream(model="any", input=ANSWER_JSON, text_format=Place) as stream:
        assert stream.get_final_response().output_parsed == Place(city="Lima")
    only_yes = {"format": {"type": "json_schema", "name": "answer", "schema": {"const": "yes"}}}
    assert json.loads(responses.create(model="any", input=GREET, text=only_yes, temperature=0).output_text) == "yes"


def test_tool_choice_and_parallel_calls_hold(create):
    def calls(text, **fields):
        output = create(input=text, tools=[*TOOLS, TOOLS[0] | {"name": "other", "parameters": CITY}], **fields).output
        return [json.loads(item.arguments) for item in output if item.type == "function_call"]

    assert calls(TWO_CALLS) == [{"path": "a"}, {"path": "b"}]
    assert calls(TWO_CALLS, parallel_tool_calls=False) == [{"path": "a"}]
    assert calls(TWO_CALLS, tool_choice={"type": "function", "name": "read"}) == [{"path": "a"}]
    assert calls(TWO_CALLS, tool_choice="none") == []
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "read"}]}
    assert len(calls(TWO_CALLS, tool_choice=allowed)) == 2


def test_tools_in_a_namespace_and_custom_tools_keep_their_own_forms(create):
    tools = [
        {"type": "namespace", "name": "files", "description": "On disk.", "tools": TOOLS},
        {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "regex", "definition": "-a\n.b"}},
    ]
    [call] = create(input=IN_NAMESPACE, tools=tools).output
    assert (call.type, call.namespace, call.name) == ("function_call", "files", "read")
    [call] = create(input=CUSTOM, tools=tools).output
    assert (call.type, call.name, call.input) == ("custom_tool_call", "patch", "-a\n+b")
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "done"}
    assert create(input=[{"role": "user", "content": CUSTOM}, call, result], tools=tools).output_text == "Thanks"


@pytest.mark.parametrize("way", ["items", "opaque reasoning", "references", "previous response"])
def test_every_way_to_continue_gives_the_prompt_of_chat_completions(agent_server, responses, way):
    common = {"model": "any", "tools": TOOLS, "user": way, "include": ["reasoning.encrypted_content"]}
    common |= {"reasoning": {"effort": "high", "summary": "auto"}, "text": {"verbosity": "low"}}
    asked = [
        {
            "role": "developer",
            "content": [{"type": "input_text", "text": "One"}, {"type": "input_text", "text": "Two"}],
        },
        {"role": "user", "content": THINK},
    ]
    first = responses.create(input=asked, instructions="Only for the first", **common)
    reasoning, *rest, call = first.output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": [{"type": "input_text", "text": "7"}]}
    fields = {
        "items": {"input": [*asked, *first.output, result]},
        "opaque reasoning": {"input": [*asked, reasoning.model_copy(update={"content": None}), *rest, call, result]},
        "references": {"input": [*asked, *({"type": "item_reference", "id": one.id} for one in first.output), result]},
        "previous response": {"input": [result], "previous_response_id": first.id},
    }[way]
    second = responses.create(instructions="Rules", **fields, **common)
    assert second.output_text == "Thanks"
    counted = {key: common[key] for key in ("model", "tools", "reasoning", "text")}
    count = responses.input_tokens.count(instructions="Rules", **fields, **counted, extra_body={"user": way})
    assert count.input_tokens == second.usage.input_tokens

    function = {"name": "read", "arguments": call.arguments}
    reply = {"role": "assistant", "content": "I will read.", "reasoning_content": THOUGHT}
    messages = [
        {"role": "system", "content": "Rules"},
        {"role": "system", "content": "One\nTwo"},
        {"role": "user", "content": THINK},
        reply | {"tool_calls": [{"id": call.call_id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": call.call_id, "content": "7"},
    ]
    same = {"tools": CHAT_TOOLS, "reasoning_effort": "high", "verbosity": "low"}
    assert has_cached(agent_server, way, messages, **same)
    messages[3]["reasoning_content"] = ""
    assert not has_cached(agent_server, way, messages, **same)


def test_a_reply_that_runs_out_is_incomplete_and_so_is_its_call(create, responses):
    response = create(input=ENDLESS, max_output_tokens=3)
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (response.output_text, response.output[0].status) == (3 * ENDLESS, "incomplete")
    response = create(input=CALL, tools=TOOLS, max_output_tokens=2)
    assert {item.status for item in response.output} == {"incomplete"}
    assert response.output_text.startswith("<tool_call>")
    assert responses.create(model="any", input=GREET, previous_response_id=response.id).status == "completed"


def test_a_stored_response_belongs_to_its_client(agent_server):
    own, other = (client_of(agent_server, key).responses for key in ("a", "b"))
    first = own.create(model="any", input=GREET, user="one")
    assert own.retrieve(first.id) == first
    for use in (other.retrieve, other.delete):
        with pytest.raises(openai.NotFoundError):
            use(first.id)
    for responses, user in [(other, "one"), (own, "two")]:
        with pytest.raises(openai.BadRequestError, match="Previous response .* not found"):
            responses.create(model="any", input=GREET, previous_response_id=first.id, user=user)
        with pytest.raises(openai.NotFoundError):
            responses.create(model="any", input=[{"id": first.output[0].id}], user=user)
    own.create(model="any", input=GREET, previous_response_id=first.id, user="one")
    own.delete(first.id)
    for gone in (first, own.create(model="any", input=GREET, store=False)):
        with pytest.raises(openai.NotFoundError):
            own.retrieve(gone.id)


def test_the_store_is_bounded_and_one_client_cannot_empty_it(agent_flags):
    with Server(*agent_flags) as server:

        def store(user, size):
            body = {"input": GREET, "user": user, "metadata": {"padding": "a" * size}}
            return server.call("/v1/responses", body)[1]["id"]

        modest = store("modest", 0)
        greedy = [store("greedy", 7 << 20) for _ in range(10)]  # of which 64 MiB hold nine
        statuses = [server.call(f"/v1/responses/{one}")[0] for one in (modest, *greedy[:2], greedy[-1])]
    assert statuses == [200, 404, 200, 200]


IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AA=="}
LARK = {"type": "grammar", "syntax": "lark", "definition": "start: /a/"}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": None}, "input"),
        ({"input": 5}, "input"),
        ({"input": [{"role": "user", "content": [IMAGE]}]}, "input[0].content[0].type"),
        ({"input": [{"type": "function_call_output", "call_id": "a", "output": [IMAGE]}]}, "input[0].output[0].type"),
        ({"input": [{"type": "web_search_call", "id": "a"}]}, "input[0].type"),
        ({"input": [{"role": "robot", "content": "a"}]}, "input[0].role"),
        ({"tools": [*TOOLS, {"type": "web_search"}]}, "tools[1].type"),
        ({"tools": TOOLS * 2}, "tools[1].name"),
        ({"tools": [{"type": "custom", "name": "a", "format": LARK}]}, "tools[0].format.syntax"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "write"}}, "tool_choice"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"text": {"format": {"type": "json_schema", "name": "a", "schema": {"type": "date"}}}}, "text.format"),
        ({"background": True}, "background"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"include": ["message.output_text.logprobs"]}, "include"),
        ({"reasoning": {"mode": "pro"}}, "reasoning.mode"),
        ({"store": "no"}, "store"),
    ],
)
def test_what_cannot_work_is_refused_by_name(agent_server, fields, param):
    status, answer = agent_server.call("/v1/responses", {"input": GREET} | fields)
    assert (status, answer["error"]["param"]) == (400, param)


def test_a_hosted_tool_that_cannot_be_called_is_left_out(responses):
    tools = [*TOOLS, {"type": "web_search"}]
    assert responses.create(model="any", input=GREET, tools=tools, tool_choice="none").output_text.startswith("Hi")
    named = {"type": "function", "name": "read"}
    assert responses.create(model="any", input=CALL, tools=tools, tool_choice=named).output[0].name == "read"


def test_a_long_input_is_refused_in_the_words_that_clients_know(responses):
    with pytest.raises(openai.BadRequestError, match="maximum context length is 8192") as caught:
        responses.create(model="any", input="a" * 9000, truncation="auto", stream=True)
    assert caught.value.code == "context_length_exceeded"
    assert responses.input_tokens.count(model="any", input="a" * 9000).input_tokens > 9000
