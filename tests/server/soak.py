#!/usr/bin/env python3
"""Send mixed requests to a server with a tight budget: whole and streamed, cancelled, dropped and malformed.

    tests/server/soak.py [REQUESTS]

Every finished answer must equal its lone run, on another server and with no prefix cached. It prints the outcomes, and
the server's resident memory along the way.
"""

import json
import random
import re
import socket
import struct
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from running import Server, wait_until

Case = tuple[str, dict[str, Any]]

CLIENTS = 12
FLAGS = ["--context", "192", "--quantize", "q8_0"]
TIGHT = ["--cache-memory", "7M", "--max-requests", "18"]  # 304 tokens, for all clients together
WORDS = ["the", "llama", "ticket", "café", "is", "late", "🦙", "why", "refund", "and", "so", "broken"]
SCHEMA = {"properties": {"urgent": {"type": "boolean"}}, "required": ["urgent"], "additionalProperties": False}


def cases_of_each_kind(rng: random.Random) -> list[Case]:
    text = rng.choice(["", "A customer of our shop has written to us. " * 3])
    text += " ".join(rng.choices(WORDS, k=rng.randint(1, 20)))
    options = {"seed": rng.getrandbits(32), "max_tokens": rng.randint(1, 64), "n": rng.choice([1, 1, 2])}
    options_of_some: list[dict[str, Any]] = [{}, {"stop": "."}, {"frequency_penalty": 1}, {"top_p": 0.5}]
    body = options | rng.choice(options_of_some)
    chat = body | {"messages": [{"role": "user", "content": text}]}
    sampling = {"seed": options["seed"], "top_p": rng.choice([0.5, 1])}
    as_json = {"type": "json_schema", "json_schema": {"name": "ticket", "schema": SCHEMA | {"type": "object"}}}
    return [
        ("/v1/chat/completions", chat | {"logprobs": True}),
        ("/v1/chat/completions", chat | {"response_format": as_json}),
        ("/v1/completions", body | {"prompt": text, "logprobs": 1}),
        ("/v1/completions", body | {"prompt": text, "logprobs": 1, "echo": True}),
        ("/v1/embeddings", {"input": [text, text[::-1]]}),
        ("/v1/responses", sampling | {"input": text, "max_output_tokens": options["max_tokens"]}),
        ("/v1/messages", sampling | {"messages": chat["messages"], "max_tokens": options["max_tokens"]}),
        ("/v1/messages/count_tokens", {"messages": chat["messages"]}),
        ("/tokenize", {"prompt": text}),
        ("/detokenize", {"tokens": list(text.encode())}),
    ]


def substance(path: str, parts: list[dict[str, Any]]) -> Any:
    """Of a whole answer or of a stream's events: what must be the same whatever else the server does."""
    if path == "/v1/responses":
        response = parts[-1].get("response", parts[-1])
        return [item["content"] for item in response["output"]], response["status"], response["usage"]["output_tokens"]
    if path == "/v1/messages":
        pieces = [piece for part in parts for piece in part.get("content") or [part.get("delta", {})]]
        end = next(part for part in reversed(parts) if "usage" in part)
        text = "".join(piece.get("text", "") for piece in pieces)
        return text, end.get("delta", end)["stop_reason"], end["usage"]["output_tokens"]
    if "choices" not in parts[0]:
        return parts[0]
    return choices_of(parts)


def choices_of(parts: list[dict[str, Any]]) -> Any:
    """Each choice's text, log-probabilities and finish reason."""
    choices: dict[int, Any] = {}
    for choice in (choice for part in parts for choice in part["choices"]):
        text, scores, _ = choices.get(choice["index"], ("", [], None))
        more = choice.get("text") or choice.get("message", choice.get("delta", {})).get("content") or ""
        logprobs = choice["logprobs"] or {}
        scores = scores + logprobs.get("token_logprobs", []) + logprobs.get("content", [])
        choices[choice["index"]] = (text + more, scores, choice["finish_reason"])
    return choices


def run_alone(cases: list[Case]) -> list[Any]:
    """One at a time, and each as a client of its own, who shares no prefix."""
    with Server(*FLAGS) as server:
        answers = [server.call(path, body | {"cache_salt": str(index)}) for index, (path, body) in enumerate(cases)]
    assert {status for status, _ in answers} == {200}, answers
    assert not re.search(r'"(cached|cache_read_input)_tokens": [1-9]', json.dumps(answers))
    return [substance(path, [answer]) for (path, _), (_, answer) in zip(cases, answers, strict=True)]


def misbehave(server: Server, rng: random.Random, case: Case) -> str:
    path, body = case
    text = json.dumps(body).encode()
    kind = rng.choice(["bad body", "half a body", "dropped", "reset", "cancelled"])
    if kind == "bad body":
        bad = rng.choice([text[: rng.randrange(len(text))], b"[" * 99, body | {"n": 0}, body | {"typo": 1}])
        assert server.call(path, bad)[0] == 400
    elif kind == "half a body":
        server.send(path, text[: len(text) // 2], {"Content-Length": str(len(text))}).close()
    elif kind == "cancelled" and "seed" in body:
        with server.send(path, body | {"stream": True}).getresponse() as response:
            response.readline()
    else:
        connection = server.send(path, body)
        if kind == "reset":
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        time.sleep(rng.uniform(0, 0.3))
        connection.close()
    return kind


def behave(server: Server, rng: random.Random, case: Case, expected: Any) -> str:
    path, body = case
    streams = "seed" in body and rng.random() < 0.5
    with server.send(path, body | {"stream": True} if streams else body).getresponse() as response:
        text = response.read().decode()
    if response.status == 429:
        time.sleep(0.2)
        return "queue full"
    assert response.status == 200, text
    parts = re.findall(r"^data: ({.*)$", text, re.MULTILINE) if streams else [text]
    assert substance(path, [json.loads(part) for part in parts]) == expected, body
    return "equal"


def run(count: int) -> tuple[Counter[str], list[int]]:
    """Returns the outcomes, and the resident megabytes at each tenth of the run."""
    drawn = [cases_of_each_kind(random.Random(seed)) for seed in range(min(count // 8, 250))]
    cases = [kinds[number % len(kinds)] for number, kinds in enumerate(drawn)]
    expected = run_alone(cases)
    megabytes = []
    with Server(*FLAGS, *TIGHT) as server, ThreadPoolExecutor(CLIENTS) as clients:

        def one(number: int) -> str:
            rng = random.Random(count + number)
            if number % (count // 10) == count // 10 - 1:
                megabytes.append(server.resident_bytes() >> 20)
            index = rng.randrange(len(cases))
            if rng.random() < 0.3:
                return misbehave(server, rng, cases[index])
            return behave(server, rng, cases[index], expected[index])

        outcomes = Counter(clients.map(one, range(count)))
        wait_until(lambda: server.metric("requests_running") + server.metric("requests_waiting") == 0)
        assert server.metric("requests_failed_total") == 0
        outcomes["pauses"] = server.metric("pauses_total")
        server.process.terminate()
        assert server.process.wait() == 0, server.log()
    return outcomes, megabytes


if __name__ == "__main__":
    counts, memory = run(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
    print(f"outcomes: {dict(counts)}\nresident MiB: {memory}")
