"""What a request asks for takes effect, on a model whose words are known."""

import json
from collections import Counter

import openai
import pytest
from running import Server
from scripted import ASKED, END, TEMPLATE, TOLD, write_model

HELLO = [{"role": "user", "content": "Hello"}]
PREFIX, SUFFIX, MIDDLE = "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"
CALL = '<tool_call>\n{"name": "read", "arguments": {"limit": 5, "path": "a", "offset": 2}}\n</tool_call>'
READ = {"type": "object", "properties": {"path": {"type": "string"}, "offset": {"type": "integer"}, "limit": {}}}
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": READ}}]
SCRIPT = {
    ASKED: ["Hi there"],
    TOLD: ["Thanks"],
    ":": [" Paris"],
    "!": [CALL],
    "x": ["x", END],
    "?": ["<think>"],
    "<think>": ["say STOP."],
    "say STOP.": ["</think>"],
    "</think>": ["Go on STOP and more"],
    PREFIX: [SUFFIX],
    MIDDLE: ["a + b"],
    "a + b": ["<|endoftext|>"],
    "<|endoftext|>": ["x"],
}


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripted")
    tell = "{% if tell %}{{ raise_exception(verbosity or messages[0].content) }}{% endif %}"
    write_model(folder, SCRIPT, files={"tokenizer_config.json": {"chat_template": tell + TEMPLATE}}, context=2048)
    with Server("-m", str(folder)) as server:
        yield openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0), server


def reply(scripted, messages=HELLO, **fields):
    return scripted[0].chat.completions.create(model="any", messages=messages, extra_body=fields)


def after(opening):
    return [*HELLO, {"role": "assistant", "content": opening}]


def test_an_assistants_last_message_is_continued(scripted):
    assert reply(scripted, after("Answer:")).choices[0].message.content == " Paris"
    chunks = scripted[0].chat.completions.create(model="any", messages=after("Answer:"), tools=TOOLS, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == " Paris"
    for fields in ({"add_generation_prompt": True}, {"continue_final_message": False}):
        assert reply(scripted, after("Answer:"), **fields).choices[0].message.content == "Hi there"


def test_a_continuation_is_whole_where_the_template_trims_the_message(tmp_path):
    trimming = TEMPLATE.replace("{{ m.content }}", "{{ m.content | trim }}")
    write_model(tmp_path, SCRIPT, files={"tokenizer_config.json": {"chat_template": trimming}})
    with Server("-m", str(tmp_path)) as server:
        _, answer = server.call("/v1/chat/completions", {"messages": after("Answer:\n\n")})
    assert answer["choices"][0]["message"]["content"] == " Paris"


def test_a_calls_keys_may_come_in_any_order(scripted):
    [call] = reply(scripted, after("Now!"), tools=TOOLS).choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {"path": "a", "offset": 2, "limit": 5}


def test_text_that_was_cut_short_does_not_end_a_conversation(scripted):
    call = {"id": "call_1", "type": "function", "function": {"name": "read", "arguments": '{"path": "a.t'}}
    messages = [*HELLO, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "call_1"}]
    counts = set()
    for result in (b"\\ud83d", b"\xf0\x9f", b"\\ufffd"):
        body = json.dumps({"messages": [*messages[:2], messages[2] | {"content": "RESULT"}], "tools": TOOLS})
        status, answer = scripted[1].call("/v1/chat/completions", body.encode().replace(b"RESULT", result))
        assert (status, answer["choices"][0]["message"]["content"]) == (200, "Thanks")
        counts.add(answer["usage"]["prompt_tokens"])
    assert len(counts) == 1


def test_a_stop_string_ends_the_answer_and_not_the_reasoning(tmp_path):
    write_model(tmp_path, SCRIPT | {ASKED: ["<think>"]})
    with Server("-m", str(tmp_path)) as server:
        message = server.call("/v1/chat/completions", {"messages": HELLO, "stop": "STOP"})[1]["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("say STOP.", "Go on ")


def test_other_servers_fields_work(scripted):
    def length(**fields):
        return len(scripted[0].completions.create(model="any", prompt="x", extra_body=fields).choices[0].text)

    assert [length(), length(n_predict=3), length(max_tokens=-1)] == [16, 3, 2047]
    # The logits of "x" and of the end are 120 and 80.
    assert [length(repeat_penalty=3), length(repeat_penalty=1.1), length(repeat_penalty=3, repeat_last_n=0)] == [
        0,
        16,
        16,
    ]
    assert length(cache_prompt=True, typical_p=1.0, mirostat=0, stop_token_ids=[]) == 16
    assert reply(scripted, max_tokens=-1, verbosity="low").choices[0].message.content == "Hi there"
    with pytest.raises(openai.BadRequestError, match="medium"):
        reply(scripted, verbosity="medium", chat_template_kwargs={"tell": True})
    with pytest.raises(openai.BadRequestError, match="typical_p is not supported"):
        length(typical_p=0.5)


def test_the_model_is_shown_a_schema_that_leaves_room_for_the_conversation(scripted):
    def first_message(messages, **described):
        fields = {"response_format": {"type": "json_schema", "json_schema": {"name": "age"} | described}}
        with pytest.raises(openai.BadRequestError) as caught:
            reply(scripted, messages, chat_template_kwargs={"tell": True}, **fields)
        return caught.value.body["message"]

    assert "schema" not in first_message(HELLO, schema={"enum": list(range(200))})
    assert "In dog years" in first_message(HELLO, schema={"type": "integer"}, description="In dog years")
    shown = first_message([{"role": "system", "content": "Hi."}, *HELLO], schema={"items": {"description": "Years"}})
    assert "Hi." in shown
    assert '{"items":{"description":"Years"}}' in shown


def test_a_null_in_a_response_format_counts_as_absent(scripted):
    def size(**more):
        return reply(scripted, max_tokens=1, response_format={"type": "json_object"} | more).usage.prompt_tokens

    assert size(json_schema=None, schema=None) == size()


def test_a_suffix_is_filled_up_to_and_stays_text(scripted, client):
    prefix, suffix = "return ", f"  # {MIDDLE}"
    answer = scripted[0].completions.create(model="any", prompt=prefix, suffix=suffix)
    assert (answer.choices[0].text, answer.choices[0].finish_reason) == ("a + b", "stop")
    assert answer.usage.prompt_tokens == 3 + len(prefix + suffix)
    # The same tokens, as a caller writes them: all come from the cache.
    written = scripted[0].completions.create(model="any", prompt=f"{PREFIX}{prefix}{SUFFIX}rest{MIDDLE}", max_tokens=1)
    again = scripted[0].completions.create(model="any", prompt=prefix, suffix="rest")
    assert again.usage.prompt_tokens_details.cached_tokens == written.usage.prompt_tokens == 14
    with pytest.raises(openai.BadRequestError, match="suffix needs a model with"):
        client.completions.create(model="any", prompt=prefix, suffix=suffix)


@pytest.mark.parametrize(
    ("suggested", "fields", "expected"),
    [
        ({}, {}, "abcd"),
        ({"do_sample": False}, {}, "a"),
        ({"do_sample": True, "top_k": 2}, {}, "ab"),
        ({"do_sample": True, "top_k": 2}, {"top_k": 3}, "abc"),
        ({"do_sample": True, "temperature": 0.01}, {}, "a"),
        ({"do_sample": True, "temperature": 0.01, "top_p": 0.5}, {"temperature": 1}, "ab"),
    ],
)
def test_sampling_is_as_the_model_suggests_unless_the_request_says(tmp_path, suggested, fields, expected):
    """At a temperature of 1, the four letters' probabilities are 0.33, 0.27, 0.22 and 0.18."""
    write_model(tmp_path, {ASKED: list("abcd")}, step=0.2, files={"generation_config.json": suggested})
    with Server("-m", str(tmp_path)) as server:
        _, answer = server.call("/v1/chat/completions", {"messages": HELLO, "n": 64, "seed": 1} | fields)
    assert "".join(sorted(Counter(choice["message"]["content"] for choice in answer["choices"]))) == expected


def test_a_suggestion_that_cannot_be_followed_is_refused_unless_the_request_has_its_own(tmp_path):
    write_model(tmp_path, SCRIPT, files={"generation_config.json": {"num_beams": 4}})
    with Server("-m", str(tmp_path)) as server:
        assert "num_beams" in server.call("/v1/chat/completions", {"messages": HELLO})[1]["error"]["message"]
        assert server.call("/v1/chat/completions", {"messages": HELLO, "temperature": 0})[0] == 200


def test_a_prompt_that_is_too_long_is_named_as_clients_expect(scripted):
    call = {
        "id": "call_1",
        "type": "function",
        "function": {"name": "read", "arguments": json.dumps({"a": "b" * 10**6})},
    }
    for path, body in [
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "a" * 3000}]}),
        ("/v1/chat/completions", {"messages": [*HELLO, {"role": "assistant", "tool_calls": [call]}]}),
        ("/v1/completions", {"prompt": ["a", "a" * 3000]}),
        ("/v1/embeddings", {"input": "a" * 3000}),
    ]:
        error = scripted[1].call(path, body)[1]["error"]
        assert error["message"].startswith("This model's maximum context length is 2048 tokens.")
        assert error["code"] == "context_length_exceeded"
        assert ("32 bytes for each token" in error["message"]) == ("tool_calls" in str(body))


def test_the_default_memory_holds_the_context_and_a_cut_one_names_the_flag(tmp_path):
    write_model(tmp_path, {}, context=1 << 24)  # its cache takes 2 GiB in F16
    with Server("-m", str(tmp_path), "--cache", "f32") as server:
        free = int(open("/proc/meminfo").read().split("MemAvailable:")[1].split()[0]) << 10  # noqa: SIM115
        limit = server.metric("cache_limit_bytes")
        assert limit <= min(8 << 30, 0.6 * free)
        assert server.call("/v1/models")[1]["data"][0]["max_model_len"] == min(1 << 24, limit // 4096 * 16)
    with Server("-m", str(tmp_path), "--cache-memory", "128K") as server:
        assert "--cache-memory" in server.log()
        message = server.call("/v1/completions", {"prompt": "a" * 2000})[1]["error"]["message"]
        assert "is 1024 tokens" in message
        assert "--cache-memory" in message
