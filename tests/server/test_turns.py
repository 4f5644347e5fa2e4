"""A model like Qwen3.5 reads no prompt twice, and answers as a server does that has seen nothing."""

import itertools
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy
import pytest
from running import Server
from safetensors.numpy import load_file, save_file
from scripted import spelled

ROOT = Path(__file__).resolve().parents[2]
PUBLISHED = ROOT.parent / "shared/data/chat-templates.jsonl"
# Like Qwen3.5's, it opens a reply with reasoning, and leaves that out once the reply is history.
OWN_TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content|trim + '<|im_end|>\n' }}{% endfor %}"
    "{{ '<|im_start|>assistant\n<think>\n' }}{% if enable_thinking is false %}{{ '\n</think>\n\n' }}{% endif %}"
)
ADDED = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>", "<think>", "</think>"]
IDS = {text: 257 + index for index, text in enumerate(ADDED)}
# Replies are letters, with now and then an end to the reasoning or to the reply.
BIAS = dict.fromkeys(range(ord("a"), ord("z")), 50) | {IDS["</think>"]: 50, IDS["<|im_end|>"]: 48}
SYSTEM = {"role": "system", "content": "You help the customers of a bank. " * 60}
SPARE, MARKUP = 64, 48  # tokens; the second are those around a reply and a message, and of the next reply's opening
SALTS = itertools.count()


def template_named(name: str) -> str:
    if name == "own":
        return OWN_TEMPLATE
    if not PUBLISHED.exists():
        pytest.skip(f"needs {PUBLISHED}")
    return next(one["template"] for one in map(json.loads, PUBLISHED.read_text().splitlines()) if one["name"] == name)


def write_hybrid(folder: Path, template: str) -> None:
    """The tiny Qwen3.5, with a token for each byte, for two newlines, and for Qwen's markers."""
    tiny = ROOT / "tests/answers/models/tiny_qwen3_5_text"
    size = max(IDS.values()) + 1
    tensors = load_file(tiny / "model.safetensors")
    for name in {"model.embed_tokens.weight", "lm_head.weight"} & set(tensors):
        rows = numpy.random.default_rng(len(name)).normal(0, 0.1, (size, tensors[name].shape[1]))
        tensors[name] = rows.astype(numpy.float32)
    save_file(tensors, folder / "model.safetensors")
    newline = spelled(b"\n")
    vocabulary = {spelled(bytes([byte])): byte for byte in range(256)} | {2 * newline: 256}
    config = {"vocab_size": size, "max_position_embeddings": 16384, "eos_token_id": IDS["<|endoftext|>"]}
    files = {
        "config.json": json.loads((tiny / "config.json").read_text()) | config,
        "tokenizer.json": {
            "model": {"type": "BPE", "vocab": vocabulary, "merges": [f"{newline} {newline}"]},
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
            "decoder": {"type": "ByteLevel"},
            "added_tokens": [{"id": IDS[text], "content": text, "special": "|" in text} for text in ADDED],
        },
        "tokenizer_config.json": {"chat_template": template, "eos_token": "<|im_end|>"},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


@pytest.fixture(scope="module", params=["own", "Qwen/Qwen3.5-4B", "ollama qwen3-next:80b"])
def hybrid(request, tmp_path_factory) -> Iterator[Server]:
    folder = tmp_path_factory.mktemp("hybrid")
    write_hybrid(folder, template_named(request.param))
    with Server("-m", str(folder), "--threads", "1") as server:
        yield server


def user(letter: str) -> dict[str, str]:
    return {"role": "user", "content": letter * 100}


class Client:
    """It checks each answer against that for a client that has sent nothing before."""

    def __init__(self, server: Server, **fields: Any) -> None:
        self.server = server
        self.fields = {"max_tokens": 60, "seed": 1, "logit_bias": BIAS, "user": f"user {next(SALTS)}"} | fields

    def send(self, path: str, body: dict[str, Any]) -> tuple[int, Any]:
        """Returns how many of the prompt's tokens were computed, and the first choice."""
        status, answer = self.server.call(path, self.fields | body)
        assert status == 200, answer
        _, fresh = self.server.call(path, self.fields | body | {"cache_salt": str(next(SALTS))})
        assert computed(fresh["usage"]) == fresh["usage"]["prompt_tokens"] > 2000
        assert answer["choices"] == fresh["choices"]
        return computed(answer["usage"]), answer["choices"][0]

    def ask(self, messages: list[Any], **fields: Any) -> tuple[int, Any]:
        count, choice = self.send("/v1/chat/completions", {"messages": messages, "logprobs": True} | fields)
        return count, choice["message"]


def computed(usage: dict[str, Any]) -> int:
    return usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]


def size_of(*messages: dict[str, Any]) -> int:
    return sum(len(message["content"] or "") for message in messages) + MARKUP


@pytest.mark.parametrize("thinks", [True, False])
def test_the_next_turn_the_same_request_and_a_new_conversation(hybrid, thinks):
    client = Client(hybrid, chat_template_kwargs={"enable_thinking": thinks}, n=2 if thinks else 1)
    first = [SYSTEM, user("A")]
    talk = [*first, client.ask(first)[1], user("B")]
    count, reply = client.ask(talk, max_tokens=5)
    assert count <= size_of(*talk[2:])
    assert client.ask(talk, seed=2)[0] == 0
    talk += [{"role": "assistant", "content": reply["content"] or ""}, user("C")]  # without its reasoning
    assert client.ask(talk)[0] <= size_of(*talk[4:])
    assert client.ask([*talk[:-1], user("D")])[0] <= size_of(user("D"))
    assert max(client.ask(first)[0] for _ in range(2)) <= SPARE
    assert client.ask([SYSTEM, user("E")])[0] <= size_of(user("E"))

    streamed = client.fields | {"messages": talk, "stream": True, "stream_options": {"include_usage": True}}
    with hybrid.send("/v1/chat/completions", streamed).getresponse() as response:
        chunks = [json.loads(line[6:]) for line in response if line.startswith(b"data: {")]
    assert computed(chunks[-1]["usage"]) <= SPARE


def test_conversations_that_arrive_together_read_their_system_message_once(hybrid):
    client = Client(hybrid)
    with ThreadPoolExecutor(4) as pool:
        counts = sorted(pool.map(lambda letter: client.ask([SYSTEM, user(letter)])[0], "ABCD"))
    assert counts[-2] <= size_of(user("A"))


def test_a_conversation_that_the_client_writes_out(hybrid):
    def cost(*messages: dict[str, str]) -> int:
        text = "".join(f"<|im_start|>{one['role']}\n{one['content']}<|im_end|>\n" for one in messages)
        return client.send("/v1/completions", {"prompt": text + "<|im_start|>assistant\n<think>\n", "logprobs": 1})[0]

    client = Client(hybrid)
    reply = {"role": "assistant", "content": "Yes."}
    cost(SYSTEM, user("A"))
    assert cost(SYSTEM, user("A"), reply, user("B")) <= size_of(reply, user("B"))
    assert cost(SYSTEM, user("A")) <= SPARE
    assert cost(SYSTEM, user("C")) <= size_of(user("C"))
