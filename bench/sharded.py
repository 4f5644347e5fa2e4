#!/usr/bin/env python3
"""Measure the program sharded on this machine, with Open MPI, and compute what several machines should reach.

    bench/sharded.py speed|forecast [--rounds N] -m FILE

speed     two ranks of one thread, over shared memory and over TCP, in turns with one process of two threads
forecast  what the busiest rank sends for a token, as Open MPI counts it, with a file of Llama 2 7B's shapes; and from
          that, a 70B model's tokens a second on 2, 4 and 8 machines, in decode and in brackets in prefill
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import median

PROGRAMS = Path(__file__).resolve().parents[1] / "build/examples"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
TCP = ["--mca", "pml", "ob1", "--mca", "btl", "tcp,self", "--mca", "btl_tcp_if_include", "lo"]

# Llama 3 70B in Q4_0, with its output matrix in Q6_K. A token reads all the weights but the embedding's.
LAYERS, HIDDEN, FFN, KV_WIDTH, VOCAB = 80, 8192, 28672, 1024, 128256
LAYER_WEIGHTS = HIDDEN * (2 * HIDDEN + 2 * KV_WIDTH + 3 * FFN)
WEIGHT_BYTES = LAYERS * LAYER_WEIGHTS * 18 / 32 + VOCAB * HIDDEN * 210 / 256
# What is assumed of each machine, and of each network: its Gbit/s, and the seconds that a message takes.
MEMORY_BYTES_A_SECOND, MULTIPLY_ADDS_A_SECOND = 80e9, 1e12
NETWORKS = {1: 100e-6, 10: 30e-6, 100: 5e-6}


def text(prompt: int, new: int) -> list[str]:
    ids = json.dumps(list(range(1000, 1000 + prompt)))
    return ["--ids", ids, "-n", str(new), "--ignore-eos", "--speculate", "0", "--json"]


def measure(command: list[str]) -> tuple[float, float, int]:
    """The speeds of prefill and of decode, and the peak resident set of the largest process."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        assert process.stdout
        answer = json.load(process.stdout)
        peak = 1024 * os.wait4(process.pid, 0)[2].ru_maxrss
    return answer["prefill_tokens_per_second"], answer["decode_tokens_per_second"], peak


def speed(flags: list[str], rounds: int) -> None:
    ranks = ["-n", "2", str(PROGRAMS / "sharded"), "--threads", "1"]
    commands = {
        "one process": [str(PROGRAMS / "decode"), "--threads", "2"],
        "shared memory": MPIRUN + ranks,
        "TCP": MPIRUN + TCP + ranks,
    }
    turns = [{name: measure(own + flags + text(512, 64)) for name, own in commands.items()} for _ in range(rounds)]
    for name in commands:
        figures = []
        for index, work in enumerate(("prefill", "decode")):
            ratios = [turn[name][index] / turn["one process"][index] for turn in turns]
            figures.append(
                f"{work} {median(turn[name][index] for turn in turns):.1f} tokens/s, "
                f"ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            )
        print(f"{name}: {'; '.join(figures)}; peak {max(turn[name][2] for turn in turns) / 1e9:.3f} GB")


def sent(ranks: int, flags: list[str]) -> list[tuple[int, int]]:
    """Each rank's bytes and messages, over a whole job."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"enable": "1", "enable_output": "3", "filename": f"{folder}/sent"}
        monitor = [word for name, value in settings.items() for word in ("--mca", f"pml_monitoring_{name}", value)]
        program = ["-n", str(ranks), str(PROGRAMS / "sharded"), *flags]
        subprocess.run([*MPIRUN, "--mca", "pml", "ob1,monitoring", *monitor, *program], check=True, capture_output=True)
        files = [Path(folder, f"sent.{rank}.prof").read_text().splitlines() for rank in range(ranks)]
    peers = [[line.split() for line in lines if line.startswith("E\t")] for lines in files]
    return [(sum(int(peer[3]) for peer in own), sum(int(peer[5]) for peer in own)) for own in peers]


def sent_a_token(ranks: int, flags: list[str]) -> tuple[float, float, float]:
    """The most that a rank sends for one more token: bytes in prefill, and bytes and messages in decode."""
    more = 16
    base = sent(ranks, flags + text(1, 1))

    def gain(longer: list[tuple[int, int]], index: int) -> float:
        return max(new[index] - old[index] for old, new in zip(base, longer, strict=True)) / more

    prefill, decode = sent(ranks, flags + text(1 + more, 1)), sent(ranks, flags + text(1, 1 + more))
    return gain(prefill, 0), gain(decode, 0), gain(decode, 1)


def forecast(flags: list[str], _rounds: int) -> None:
    """Computing and sending do not overlap, and each message waits for the one before it."""
    reading, multiplying = WEIGHT_BYTES / MEMORY_BYTES_A_SECOND, LAYERS * LAYER_WEIGHTS / MULTIPLY_ADDS_A_SECOND
    more_messages = (2 * LAYERS + 1) / (2 * 32 + 1)  # the ratio of all-reduces to Llama 2 7B's
    more_bytes = more_messages * HIDDEN / 4096
    print(f"one machine: {1 / reading:.1f} ({1 / multiplying:.0f})")
    for ranks in (2, 4, 8):
        prefill_bytes, decode_bytes, messages = sent_a_token(ranks, flags)
        print(
            f"{ranks} ranks, measured: {prefill_bytes / 1e6:.2f} MB a token in prefill; "
            f"{decode_bytes / 1e6:.2f} MB and {messages:.0f} messages in decode"
        )
        for gigabits, latency in NETWORKS.items():
            seconds_a_byte = more_bytes * 8 / (gigabits * 1e9)
            decode = reading / ranks + decode_bytes * seconds_a_byte + messages * more_messages * latency
            prefill = multiplying / ranks + prefill_bytes * seconds_a_byte
            print(f"  {gigabits} Gbit/s, computed: {1 / decode:.1f} ({1 / prefill:.0f})", flush=True)


if __name__ == "__main__":
    benchmarks = {one.__name__: one for one in (speed, forecast)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--rounds", type=int, default=5)
    arguments, model_flags = parser.parse_known_args()
    benchmarks[arguments.benchmark](model_flags, arguments.rounds)
