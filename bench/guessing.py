#!/usr/bin/env python3
"""Time the program decode as it guesses by default, in turns with --speculate 0.

    bench/guessing.py [--rounds N] [--only NAME,NAME] FLAGS OF DECODE...

Three replies edit a text that is in their prompt, and two are prose. The model must be a trained one that can chat.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/server"))
from running import PROGRAMS, with_model

CODE = '''def read_prices(path):
    """Returns the price of each product in a file of comma-separated values."""
    res = {}
    with open(path, encoding="utf-8") as file:
        for number, line in enumerate(file, start=1):
            if not line.strip() or line.startswith("#"):
                continue
            name, price = line.rsplit(",", maxsplit=1)
            if name in res:
                raise ValueError(f"line {number}: {name} is listed twice")
            res[name] = float(price)
    return res'''

LETTER = """Dear customer,

Thank you for your letter of 3 March. We are sorry that the table which you ordered arived with a broken leg, and that \
nobody answered when you rang our shop. A new one will leave our warehouse on Monday, and the driver will take the old \
one away at no cost to you. We have also refunded the delivery charge, wich should reach your account within five \
days. If there is anything else that we can do, please write to me directly.

Yours sincerely,
The manager"""

SETTINGS = """{
  "name": "inventory",
  "host": "db.example.org",
  "port": 5432,
  "pool": {"smallest": 2, "largest": 16, "idle_seconds": 300},
  "logging": {"level": "info", "file": "/var/log/inventory.log", "rotate_daily": true},
  "backups": {"folder": "/srv/backups", "keep_days": 30, "compress": false}
}"""

PROMPTS = {
    "code": f"```python\n{CODE}\n```\n\nRewrite this function with `prices` in place of `res`.",
    "spelling": f"Correct the spelling in this letter, and change nothing else. Reply with all of it.\n\n{LETTER}",
    "settings": f"Set the port to 6000 and the level to debug. Reply with the whole file.\n\n```json\n{SETTINGS}\n```",
    "story": "Write a short story about a shepherd who loses her way in the mountains.",
    "essay": "Explain why the sky is blue, and why sunsets are red.",
}


def decode(prompt: str, flags: list[str]) -> Any:
    command = [str(PROGRAMS / "decode"), *with_model(flags), "--chat", "-p", prompt, "-n", "128", "--json"]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def compare(name: str, flags: list[str], rounds: int) -> None:
    plain_speeds, ratios = [], []
    for _ in range(rounds):
        plain = decode(PROMPTS[name], [*flags, "--speculate", "0"])
        guessing = decode(PROMPTS[name], flags)
        assert guessing["ids"] == plain["ids"], "the texts differ"
        plain_speeds.append(plain["decode_tokens_per_second"])
        ratios.append(guessing["decode_tokens_per_second"] / plain_speeds[-1])
    print(
        f"{name}: {median(ratios):.2f} times {median(plain_speeds):.1f} tokens/s; {len(plain['ids'])} tokens, "
        f"and {guessing['right_guesses']} of {guessing['guesses']} guesses were right",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default=",".join(PROMPTS), help="some of " + ", ".join(PROMPTS))
    arguments, decode_flags = parser.parse_known_args()
    for chosen in arguments.only.split(","):
        compare(chosen, decode_flags, arguments.rounds)
