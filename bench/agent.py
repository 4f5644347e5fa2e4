#!/usr/bin/env python3
"""Time an agent's work on servers with OpenAI's Chat Completions API.

    bench/agent.py chaku='build/examples/serve -m FILE' peer='llama-server -m FILE --jinja' other=http://localhost:8080

The work is an opening of tools, a system message and a task, and then steps that each add a call and its result. Every
server gets the same messages, and writes the same number of tokens for each request. What it writes is dropped, and the
history gets a scripted call. The servers take turns at each request, so that a machine's drift affects them alike.

A command is started afresh for each round, with `--port N` added. Ratios are to the first server's time.
"""

import argparse
import json
import random
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/server"))
from running import wait_until

Json = dict[str, Any]

# After a space, each is one token in the usual vocabularies. Many are needed, or a model's experts would not all run.
WORDS = """
the of and to in is that for it as with was on be by at this have from or had not but what all were when we there can
an your which their said if do will each about how up out them then many some so these would other into has more two
like see time could no make than first been its who now people my made over did down only way find use may water long
little very after words called just where most know get through back much before go good new write our used me man too
any day same right look think also around another came come work three word must because does part even place well
such here take why things help put years different away again off went old number great tell men say small every found
still between name should home big give air line set own under read last never us left end along while might next
sound below saw something thought both few those always show large often together asked house world going want school
important until form food keep children feet land side without boy once animal life enough took four head above kind
began almost live page got earth need far hand high year light parts country let night following picture being study
second eyes soon times story since white days ever paper hard near sentence better best across during today others
sure means knew try told young miles sun ways thing whole hear example heard several change answer room sea against
top turned learn point city play toward five using usually file test error value function class return list code type
data build
""".split()  # noqa: SIM905
TOOLS = {
    "read_file": ("path",),
    "write_file": ("path", "content"),
    "edit_file": ("path", "old_text", "new_text"),
    "list_folder": ("path",),
    "search": ("pattern", "path"),
    "run": ("command", "folder"),
}
# Replies are held to these, which are pieces of words in a byte-level vocabulary. So none ends early (llama.cpp refuses
# ignore_eos with tools), and random weights write no broken UTF-8 or half-made calls, which some servers fail on.
PLAIN_TOKENS = range(1000, 1032)

open_url = build_opener(ProxyHandler({})).open


def prose(rng: random.Random, tokens: int) -> str:
    return " ".join(rng.choices(WORDS, k=tokens))


def tool(rng: random.Random, name: str, parameters: tuple[str, ...]) -> Json:
    properties = {one: {"type": "string", "description": prose(rng, 15)} for one in parameters}
    schema = {"type": "object", "properties": properties, "required": parameters}
    return {"type": "function", "function": {"name": name, "description": prose(rng, 40), "parameters": schema}}


def opening(rng: random.Random, system_tokens: int) -> Json:
    """No two have more than a few tokens of prefix in common."""
    task = {"role": "user", "content": prose(rng, 100)}
    return {
        "tools": [tool(rng, name, parameters) for name, parameters in TOOLS.items()],
        "messages": [{"role": "system", "content": prose(rng, system_tokens)}, task],
    }


def step(rng: random.Random, number: int, result_tokens: int) -> list[Json]:
    function = {"name": "read_file", "arguments": json.dumps({"path": f"src/{rng.choice(WORDS)}.py"})}
    call = {"id": f"call{number:05}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": prose(rng, result_tokens)},
    ]


@dataclass
class Cost:
    seconds: float
    prompt_tokens: int
    cached_tokens: int


def ask(url: str, conversation: Json, new_tokens: int, model: str) -> Cost:
    body = conversation | {"model": model, "max_tokens": new_tokens, "temperature": 0}
    body["logit_bias"] = dict.fromkeys(PLAIN_TOKENS, 100)
    request = Request(f"{url}/v1/chat/completions", json.dumps(body).encode(), {"Content-Type": "application/json"})
    start = time.monotonic()
    try:
        with open_url(request) as response:
            usage = json.load(response)["usage"]
    except HTTPError as error:
        sys.exit(f"{url}: {error.code} {error.read().decode()}")
    seconds = time.monotonic() - start
    if usage["completion_tokens"] != new_tokens:
        sys.exit(f"{url} wrote {usage['completion_tokens']} tokens, and not {new_tokens}")
    return Cost(seconds, usage["prompt_tokens"], (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0))


def is_healthy(url: str) -> bool:
    try:
        with open_url(f"{url}/health"):
            return True
    except OSError:
        return False


@contextmanager
def served(url_or_command: str) -> Iterator[str]:
    if url_or_command.startswith(("http://", "https://")):
        yield url_or_command.rstrip("/").removesuffix("/v1")
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, command = f"http://127.0.0.1:{port}", [*shlex.split(url_or_command), "--port", str(port)]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_healthy(url))
            if process.poll() is not None:
                sys.exit(f"{url_or_command} ended:\n{Path(log.name).read_text(errors='replace')}")
            yield url
        finally:
            process.kill()


def run_round(urls: dict[str, str], arguments: argparse.Namespace) -> dict[str, list[Cost]]:
    """For each server, the opening's cost and then each step's."""
    rng = random.Random()

    def ask_all(conversation: Json) -> dict[str, Cost]:
        order = rng.sample(list(urls), len(urls))
        costs = {name: ask(urls[name], conversation, arguments.new_tokens, arguments.model) for name in order}
        sizes = {name: cost.prompt_tokens for name, cost in costs.items()}
        if max(sizes.values()) > 1.01 * min(sizes.values()):
            sys.exit(f"the prompts differ in length, so give the servers one chat template: {sizes}")
        return costs

    # This warms the servers up, and shows how many tokens the template, the tools and the task take.
    overhead = ask_all(opening(rng, 1))[next(iter(urls))].prompt_tokens - 1
    conversation = opening(rng, max(arguments.opening - overhead, 1))
    requests = [ask_all(conversation)]
    for number in range(arguments.steps):
        conversation["messages"] += step(rng, number, arguments.result)
        requests.append(ask_all(conversation))
    return {name: [costs[name] for costs in requests] for name in urls}


def total_seconds(costs: list[Cost]) -> float:
    return sum(cost.seconds for cost in costs)


def describe(costs: list[Cost]) -> str:
    cached = sum(cost.cached_tokens for cost in costs)
    return (
        f"{total_seconds(costs):.1f} s: {costs[0].seconds:.1f} for an opening of {costs[0].prompt_tokens} tokens, and "
        f"{total_seconds(costs[1:]):.1f} for the steps to {costs[-1].prompt_tokens}; "
        f"{sum(cost.prompt_tokens for cost in costs) - cached} prompt tokens computed, {cached} cached"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("servers", nargs="+", metavar="NAME=URL|NAME=COMMAND")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--opening", type=int, default=4000, help="its tokens, of which the tools take about 1,000")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--result", type=int, default=300, help="the tokens in each call's result")
    parser.add_argument("--new-tokens", type=int, default=32, help="written for each request: about a call's length")
    parser.add_argument("--model", default="model", help="the name in requests, for servers that have several")
    arguments = parser.parse_args()
    if not all("=" in server for server in arguments.servers):
        parser.error("a server is NAME=URL or NAME=COMMAND")
    servers = dict(server.split("=", 1) for server in arguments.servers)

    totals: dict[str, list[float]] = {name: [] for name in servers}
    for _ in range(arguments.rounds):
        with ExitStack() as stack:
            urls = {name: stack.enter_context(served(server)) for name, server in servers.items()}
            for name, costs in run_round(urls, arguments).items():
                totals[name].append(total_seconds(costs))
                print(f"{name}: {describe(costs)}", flush=True)
    first = next(iter(totals))
    for name, seconds in totals.items():
        ratio = median(own / base for own, base in zip(seconds, totals[first], strict=True))
        print(f"{name}: a median of {median(seconds):.1f} s, {ratio:.2f} times {first}'s")


if __name__ == "__main__":
    main()
