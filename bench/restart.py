#!/usr/bin/env python3
"""Time a long system message against reading it from serve's --cache-dir after a restart.

    bench/restart.py [--tokens N] [--rounds N] [--folder FOLDER] FLAGS OF SERVE...

Each time is that of a request for one token, from a new server, and each is a new conversation. A cold round first
drops the cache's files from the system's page cache, which does nothing on a folder that lies in memory.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/server"))
import running
from running import Server

WORDS = ["read", "the", "file", "and", "then", "write", "a", "short", "note", "on", "each", "line", "of", "it"]


def ask(server: Server, words: int, question: str) -> tuple[float, int, int]:
    """The seconds, the prompt's tokens, and those of them that were cached."""
    system = " ".join(random.Random(1).choices(WORDS, k=words))
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    start = time.monotonic()
    status, answer = server.call("/v1/chat/completions", {"messages": messages, "max_tokens": 1})
    assert status == 200, answer
    usage = answer["usage"]
    return time.monotonic() - start, usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]


def words_for(tokens: int, flags: list[str]) -> int:
    with Server(*flags) as server:
        short, long = (ask(server, words, "Hello")[1] for words in (10, 60))
    return tokens * 50 // (long - short)


def ask_new_server(flags: list[str], words: int, question: str) -> tuple[float, int, int]:
    with Server(*flags) as server:
        result = ask(server, words, question)
        server.process.terminate()
        server.process.wait()
    return result


def drop_from_page_cache(files: list[Path]) -> None:
    for path in files:
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--tokens", type=int, default=4000, help="about how many the system message has")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", help="within which the cache is made and removed; default: the temporary one")
    arguments, flags = parser.parse_known_args()
    running.PATIENCE = 3600
    words = words_for(arguments.tokens, flags)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        flags += ["--cache-dir", folder]
        prefill, tokens, _ = ask_new_server(flags, words, "Hello")
        files = list(Path(folder).glob("*/*"))
        megabytes = sum(file.stat().st_size for file in files) / 1e6
        print(f"prefill of {tokens} tokens: {prefill:.2f} s; {megabytes:.0f} MB in {len(files)} files", flush=True)
        for state in ["warm", "cold"] if hasattr(os, "posix_fadvise") else ["warm"]:
            times = []
            for turn in range(arguments.rounds):
                if state == "cold":
                    drop_from_page_cache(files)
                seconds, tokens, cached = ask_new_server(flags, words, f"Hello, {state} {turn}")
                times.append(seconds)
            print(
                f"after a restart, with a {state} page cache: {median(times):.3f} s, {prefill / median(times):.0f} "
                f"times less; {cached} of {tokens} tokens were read",
                flush=True,
            )


if __name__ == "__main__":
    main()
