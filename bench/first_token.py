#!/usr/bin/env python3
"""Time a new process from its start to its first token, with the model's file in the page cache.

    bench/first_token.py [--rounds N] [--pause SECONDS] [--peer COMMAND]... FLAGS OF DECODE...

    bench/first_token.py -m 7b.gguf -p 'Why is the sky blue?' --threads 2 --peer \\
        "llama-cli -m 7b.gguf -p 'Why is the sky blue?' -t 2 -c 256 -n 1 --temp 0 --no-warmup --no-display-prompt"

The clock stops at the first byte of standard output, so a peer must print nothing there before its first token. The
programs take turns. Each timed run follows an untimed one of the same command, so that their order does not matter.

Some virtual machines give free memory back to their host within seconds, and are slow to get it again. Use --pause to
time that: without it, the timed run reuses the memory of the one before.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/server"))
from running import PROGRAMS


def first_token(command: list[str]) -> tuple[float, bytes]:
    """The seconds until it prints, and all that it prints."""
    with tempfile.TemporaryFile() as log:
        start = time.monotonic()
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log) as process:
            assert process.stdout is not None
            text = process.stdout.read(1)
            seconds = time.monotonic() - start
            text += process.stdout.read()
        if process.returncode != 0 or not text:
            log.seek(0)
            sys.exit(f"{shlex.join(command)} failed, or printed nothing:\n{log.read().decode(errors='replace')}")
    return seconds, text


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--pause", type=float, default=0, help="seconds to wait before each timed run")
    parser.add_argument("--peer", action="append", default=[], metavar="COMMAND", help="another program's command line")
    arguments, flags = parser.parse_known_args()
    commands = [[str(PROGRAMS / "decode"), *flags, "-n", "1"], *map(shlex.split, arguments.peer)]
    texts = [b""] * len(commands)
    times: list[list[float]] = [[] for _ in commands]
    for _ in range(arguments.rounds):
        for index, command in enumerate(commands):
            texts[index] = first_token(command)[1]
            time.sleep(arguments.pause)
            times[index].append(first_token(command)[0])
    for command, seconds, text in zip(commands, times, texts, strict=True):
        print(shlex.join(command))
        print(
            f"  {median(seconds):.3f} s, from {min(seconds):.3f} to {max(seconds):.3f}; "
            f"decode takes {median(times[0]) / median(seconds):.2f} times that; "
            f"it printed {text.decode(errors='replace')[:40]!r}"
        )


if __name__ == "__main__":
    main()
