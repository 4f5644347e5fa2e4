"""A scripted model for the tests of the agents' APIs. The last character of the last message picks its reply."""

import itertools
import json
from pathlib import Path
from typing import Any

from running import Server
from scripted import ASKED, TOLD, write_model

GREET, THINK, CALL, TWO_CALLS, IN_NAMESPACE, CUSTOM, ANSWER_JSON, ENDLESS = ".?!&#@$~"
THOUGHT = "Let me look, café."
PATH = 'a "b"\n<c>.txt'
READ: dict[str, Any] = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "line": {"type": "integer"}},
    "required": ["path"],
    "additionalProperties": False,
}
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
CHAT_TOOLS = [{"type": "function", "function": {"name": "read", "description": "Reads.", "parameters": READ}}]
# It shows all that a request can set, but leaves tools to chaku's own description of them.
TEMPLATE = (
    "think={{ enable_thinking }} verbosity={{ verbosity }}\n"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n[{{ m.reasoning_content }}]{{ m.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}{% set last = messages[-1] %}"
    "{{ '<|told|>' if last.role == 'tool' or '<tool_response>' in last.content else '<|asked|>' ~ last.content[-1:] }}"
    "{% endif %}"
)


def call_of(name: str, arguments: dict[str, Any]) -> str:
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def chain(*tokens: str) -> dict[str, list[str]]:
    return {one: [following] for one, following in itertools.pairwise(tokens)}


def write_agent_model(folder: Path) -> list[str]:
    """Returns the flags that serve it."""
    call = call_of("read", {"path": PATH, "line": 123456789012345678901})
    cuts = [call.index("{", 20), call.index("<c>"), call.index('"line"')]
    pieces = [call[start:end] for start, end in itertools.pairwise([0, *cuts, len(call)])]
    script = (
        chain(GREET, "Hi ", "there STOP and more")
        | chain(THINK, "<think>", THOUGHT[:7], THOUGHT[7:], "</think>", "I will read.", *pieces)
        | chain(CALL, *pieces)
        | chain(TWO_CALLS, call_of("read", {"path": "a"}), "\n" + call_of("read", {"path": "b"}))
        | chain(IN_NAMESPACE, call_of("files__read", {"path": "a"}))
        | chain(CUSTOM, call_of("patch", {"input": "-a\n+b"}))
        | chain(ANSWER_JSON, '{"city": ', '"Lima"}')
        | chain(ENDLESS, ENDLESS)
        | chain(TOLD, "Thanks")
        | chain(ASKED, "Hello")
        | chain(":", " Paris")
    )
    write_model(folder, script, files={"tokenizer_config.json": {"chat_template": TEMPLATE}}, context=8192)
    return ["-m", str(folder)]


def events_of(server: Server, path: str, body: dict[str, Any]) -> list[dict[str, Any]]:
    """Of a stream whose events have names, each of which must be its data's type."""
    with server.send(path, body | {"stream": True}).getresponse() as response:
        text = response.read().decode()
    assert response.status == 200, text
    events = []
    for event in text.removesuffix("\n\n").split("\n\n"):
        name, data = event.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events


def has_cached(server: Server, user: str, messages: list[dict[str, Any]], **fields: Any) -> bool:
    """Whether this user's last prompts had exactly the tokens that a chat completion with these fields has."""
    body = {"messages": messages, "user": user, "max_tokens": 1} | fields
    status, answer = server.call("/v1/chat/completions", body, {"x-api-key": "none"})
    assert status == 200, answer
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"] == answer["usage"]["prompt_tokens"]
