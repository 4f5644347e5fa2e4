#!/usr/bin/env python3
"""Time decode from Python beside the program `decode`, and print each way's speed as a ratio to C++'s.

    python/bench/beside_cpp.py build/examples/decode MODEL

Each round runs every way once, in a new order, on a model that is loaded anew. As in the program, the first token does
not count. The C++ program runs twice, so its second row shows the noise.
"""

import argparse
import json
import random
import statistics
import subprocess
import time
from collections.abc import Callable

import chaku

PROMPT = "Once upon a time"


def in_cpp(program: str, model: str, tokens: int) -> tuple[float, list[int]]:
    flags = ["-m", model, "-p", PROMPT, "-n", str(tokens), "--ignore-eos", "--speculate", "0", "--json"]
    result = json.loads(subprocess.run([program, *flags], capture_output=True, check=True).stdout)
    return result["decode_tokens_per_second"], result["ids"]


def ways_in_python(llm: chaku.LanguageModel, tokens: int) -> dict[str, Callable[[], list[int]]]:
    """Each begins with the prompt computed, so that its first token costs no pass."""
    prompt = chaku.Session(llm.model)
    prompt.prefill(llm.tokenizer.encode(PROMPT, eos=False))
    options: chaku.options.TextOptions = {"max_tokens": tokens, "ignore_end_tokens": True}
    engine = chaku.Engine(llm)
    engine.submit(PROMPT, max_tokens=1).get()

    def own_loop() -> list[int]:
        session = prompt.fork()
        ids = [int(session.logits().argmax())]
        while len(ids) < tokens:
            ids.append(int(session.decode(ids[-1]).argmax()))
        return ids

    def from_engine() -> list[int]:
        stream = engine.submit(PROMPT, **options)
        list(stream)
        return stream.get().tokens

    return {
        "generate": lambda: llm.generate(prompt.fork(), **options).tokens,
        "generate, with a callback": lambda: llm.generate(prompt.fork(), [""].append, **options).tokens,
        "stream": lambda: llm.stream(prompt.fork(), **options).get().tokens,
        "Session.decode in a loop": own_loop,
        "Engine, streamed": from_engine,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("model")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=20)
    arguments = parser.parse_args()

    speeds: dict[str, list[float]] = {}
    texts = set()
    for _ in range(arguments.rounds):
        ways = ways_in_python(chaku.LanguageModel.load(arguments.model), arguments.tokens)
        names = ["C++", "C++ again", *ways]
        speeds = speeds or {name: [] for name in names}
        for name in random.sample(names, len(names)):
            if name in ways:
                start = time.perf_counter()
                ids = ways[name]()
                speed = (len(ids) - 1) / (time.perf_counter() - start)
            else:
                speed, ids = in_cpp(arguments.program, arguments.model, arguments.tokens)
            speeds[name].append(speed)
            texts.add(tuple(ids))
    if len(texts) > 1:
        raise SystemExit("the ways gave different tokens")

    print(f"{'':26} {'tokens/s':>8} {'to C++':>7}  quartiles")
    for name, own in speeds.items():
        low, median, high = statistics.quantiles([one / cpp for one, cpp in zip(own, speeds["C++"], strict=True)])
        print(f"{name:26} {statistics.median(own):8.1f} {median:7.3f}  {low:.3f} to {high:.3f}")


if __name__ == "__main__":
    main()
