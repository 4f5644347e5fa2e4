#!/usr/bin/env python3
"""Time the program serve from its clients' side, on loopback.

    bench/serve.py throughput|latency|long_prompt|capacity|memory [--rounds N] [--length N] FLAGS OF SERVE...

throughput   eight streaming clients with prompts of their own, in turns with `decode --parallel 8`
latency      the time to the first token on an idle server, with a new prompt and a cached one
long_prompt  the waits of a running stream while a prompt of --length tokens arrives, by default 4,000
capacity     how many 2,048-token conversations 4 GB of cache holds, for each type
memory       what the process grows by: under a budget of 128 MiB, and for an answer with many log-probabilities
"""

import argparse
import json
import random
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from pathlib import Path
from statistics import mean, median

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/server"))
from running import PROGRAMS, Server, with_model

CLIENTS = 8
NEW_TOKENS = 128
NO_GUESSES = ["--speculate", "0"]  # a text that follows random ids often repeats itself, and guesses would hide a step


def new_prompt(length: int) -> list[int]:
    return random.choices(range(1000, 30000), k=length)


def token_times(server: Server, prompt: list[int], count: int) -> Iterator[float]:
    """When each token came. With log-probabilities, even one that is half a character has its event."""
    body = {"prompt": prompt, "max_tokens": count, "ignore_eos": True, "stream": True, "logprobs": 0}
    with server.send("/v1/completions", body).getresponse() as response:
        assert response.status == 200, response.read()
        for line in response:
            if line.startswith(b"data: {"):
                scores = json.loads(line[6:])["choices"][0]["logprobs"]  # none in a chunk that only shows life
                yield from [time.monotonic()] * len(scores["tokens"] if scores else [])


def throughput(flags: list[str], rounds: int) -> None:
    command = [str(PROGRAMS / "decode"), *with_model(flags), "--ids", json.dumps(new_prompt(16)), "--json"]
    command += ["--parallel", str(CLIENTS), "-n", str(NEW_TOKENS), "--ignore-eos", "--temperature", "1"]
    flags = [*flags, *NO_GUESSES]
    command += NO_GUESSES
    with Server(*flags) as server, ThreadPoolExecutor(CLIENTS) as clients:
        for _ in range(rounds):
            alone = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))["decode_tokens_per_second"]
            start = time.monotonic()
            times = list(clients.map(lambda _: list(token_times(server, new_prompt(16), NEW_TOKENS)), range(CLIENTS)))
            firsts, end = [own[0] for own in times], max(own[-1] for own in times)
            whole = CLIENTS * NEW_TOKENS / (end - start)
            running = sum(moment > max(firsts) for own in times for moment in own) / (end - max(firsts))
            print(
                f"decode {alone:.1f} tokens/s; serve {running:.1f} ({running / alone:.2f}) once all run, {whole:.1f} "
                f"({whole / alone:.2f}) with the prompts; first token after {median(firsts) - start:.2f} s, "
                f"at most {max(firsts) - start:.2f} s",
                flush=True,
            )


def first_token_seconds(server: Server, prompt: list[int]) -> float:
    start = time.monotonic()
    return list(token_times(server, prompt, 1))[0] - start


def latency(flags: list[str], rounds: int) -> None:
    with Server(*flags) as server:
        for length in (16, 512):
            prompts = [new_prompt(length) for _ in range(rounds)]
            new, cached = (median(first_token_seconds(server, prompt) for prompt in prompts) for _ in range(2))
            print(f"{length} tokens: {new:.3f} s new, {cached:.3f} s cached")


def long_prompt(flags: list[str], rounds: int, length: int) -> None:
    with Server(*flags, *NO_GUESSES) as server, ThreadPoolExecutor(1) as other_client:
        for _ in range(rounds):
            alone = first_token_seconds(server, new_prompt(length))
            stream = token_times(server, new_prompt(16), 100_000)
            times = list(islice(stream, 40))
            plain = median(later - earlier for earlier, later in pairwise(times))
            arrival = other_client.submit(first_token_seconds, server, new_prompt(length))
            while not arrival.done():
                times.append(next(stream))
            del stream
            waits = [(later - earlier) / plain for earlier, later in pairwise(times[39:])]
            print(
                f"a plain step takes {1000 * plain:.1f} ms; of {len(waits)} waits the mean is {mean(waits):.2f} steps, "
                f"the median {median(waits):.2f} and the longest {max(waits):.1f}; the prompt took "
                f"{arrival.result():.1f} s, {arrival.result() / alone:.2f} times its {alone:.1f} s alone",
                flush=True,
            )


def capacity(flags: list[str], _rounds: int) -> None:
    for cache in ("f32", "f16", "q8", "q4"):
        with Server(*flags, "--cache", cache, "--cache-memory", str(4 * 10**9)) as server:
            tokens = int(re.findall(r"the cache holds (\d+) tokens", server.log())[0])
            print(f"{cache}: {tokens // 2048} conversations, of {tokens} tokens in all")


def memory(flags: list[str], _rounds: int) -> None:
    with Server(*flags, "--cache", "q4", "--cache-memory", "128M") as server:
        opening = new_prompt(4000)
        first_token_seconds(server, new_prompt(512))  # takes the scratch memory of a pass
        before = server.resident_bytes()
        for _ in range(1000):
            first_token_seconds(server, opening + new_prompt(2))
        print(f"1,000 endings of one 4,000-token prompt: {(server.resident_bytes() - before) >> 20} MiB")
    with Server(*flags, "--cache", "q4", "--cache-memory", "128M") as server:
        before = server.resident_bytes()
        body = {"messages": [{"role": "user", "content": "Hello"}], "n": 32, "max_tokens": 256, "ignore_eos": True}
        with server.send("/v1/chat/completions", body | {"logprobs": True, "top_logprobs": 20}).getresponse() as answer:
            size = len(answer.read())
        peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[0]) << 10
        print(
            f"32 choices of 256 tokens, with 20 top_logprobs: {(peak - before) >> 20} MiB, for {size >> 20} MiB of JSON"
        )


if __name__ == "__main__":
    benchmarks: dict[str, Callable[[list[str], int], None]] = {
        "throughput": throughput,
        "latency": latency,
        "long_prompt": lambda flags, rounds: long_prompt(flags, rounds, length),
        "capacity": capacity,
        "memory": memory,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--length", type=int, default=4000)
    arguments, serve_flags = parser.parse_known_args()
    length: int = arguments.length
    benchmarks[arguments.benchmark](serve_flags, arguments.rounds)
