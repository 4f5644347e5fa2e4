#!/usr/bin/env python3
"""Time decode from Python beside C++, and print each way's speed as a ratio to C++'s.

    g++ -std=c++20 -O2 -DNDEBUG -DCHAKU_COMPILED -I include -I /usr/include/eigen3 python/bench/reference.cpp \\
        build/libchaku_{text,families,core,kernels}.a -lpcre2-8 -lutf8proc -o build/reference
    python/bench/beside_cpp.py build/reference MODEL

A machine's speed drifts by more than the difference, so the ways take short turns, in a random order. The speed also
depends on where a process's weights land in memory, so the processes are started several times. C++ has two, and its
second row shows the noise. Python's Engine is compared with C++'s.
"""

import argparse
import contextlib
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import chaku

PROMPT = "Once upon a time"
WAYS = ["generate", "generate, with a callback", "stream", "Session.decode in a loop", "Engine, streamed"]


def answer(model: str, text: str, tokens: int) -> None:
    """As reference.cpp does, in the way that each line names. With the prompt computed, a first token is free."""
    llm = chaku.LanguageModel.load(model)
    prompt = chaku.Session(llm.model)
    prompt.prefill(llm.tokenizer.encode(text, eos=False))
    options: chaku.options.TextOptions = {"max_tokens": tokens, "ignore_end_tokens": True}
    engine = chaku.Engine(llm)
    engine.submit(text, max_tokens=1).get()

    def own_loop() -> list[int]:
        session = prompt.fork()
        ids = [int(session.logits().argmax())]
        while len(ids) < tokens:
            ids.append(int(session.decode(ids[-1]).argmax()))
        return ids

    def from_engine() -> list[int]:
        stream = engine.submit(text, **options)
        list(stream)
        return stream.get().tokens

    ways: list[Callable[[], list[int]]] = [
        lambda: llm.generate(prompt.fork(), **options).tokens,
        lambda: llm.generate(prompt.fork(), [""].append, **options).tokens,
        lambda: llm.stream(prompt.fork(), **options).get().tokens,
        own_loop,
        from_engine,
    ]
    for line in sys.stdin:
        start = time.perf_counter()
        ids = ways[WAYS.index(line.strip())]()
        print(time.perf_counter() - start, *ids, flush=True)


def take_turns(reference: str, model: str, tokens: int, rounds: int) -> list[dict[str, float]]:
    """Each round's seconds for each way, from one start of the processes."""
    with contextlib.ExitStack() as stack:

        def start(*program: str) -> subprocess.Popen[str]:
            command = [*program, model, PROMPT, str(tokens)]
            return stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )

        processes = {"C++": start(reference), "C++ again": start(reference)}
        processes["C++'s Engine, streamed"] = processes["C++"]
        processes |= dict.fromkeys(WAYS, start(sys.executable, __file__, "--answer"))
        texts = set()

        def seconds_of(way: str) -> float:
            time.sleep(0.004)  # until the last one's threads have stopped spinning
            process = processes[way]
            assert process.stdin and process.stdout
            print(way, file=process.stdin, flush=True)
            seconds, *ids = process.stdout.readline().split()
            texts.add(tuple(ids))
            if len(texts) > 1:
                raise SystemExit(f"{way} gave other tokens")
            return float(seconds)

        times = [
            {way: seconds_of(way) for way in random.sample([*processes], len(processes))} for _ in range(1 + rounds)
        ]
        return times[1:]  # in the first, some are still loading


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference")
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, default=17, help="in a turn")
    parser.add_argument("--rounds", type=int, default=8, help="for each start")
    parser.add_argument("--starts", type=int, default=9)
    given = parser.parse_args()
    rounds = [
        one for _ in range(given.starts) for one in take_turns(given.reference, given.model, given.tokens, given.rounds)
    ]
    print(f"{'':26} {'tokens/s':>8} {'to C++':>7}  quartiles")
    for way in ["C++", "C++ again", "C++'s Engine, streamed", *WAYS]:
        like = "C++'s Engine, streamed" if way == "Engine, streamed" else "C++"
        speed = (given.tokens - 1) / statistics.median(one[way] for one in rounds)
        low, median, high = statistics.quantiles(one[like] / one[way] for one in rounds)
        print(f"{way:26} {speed:8.1f} {median:7.3f}  {low:.3f} to {high:.3f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--answer"]:
        answer(sys.argv[2], sys.argv[3], int(sys.argv[4]))
    else:
        main()
