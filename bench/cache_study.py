#!/usr/bin/env python3
"""Measure each way to shrink an MHA model's KV cache, for the table and chart of docs/attention.md. Needs matplotlib.

It runs the programs and the benchmarks of build/. Scores are kept in the work folder, so a second run goes on from the
first.
"""

import argparse
import json
import shutil
import statistics
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from report import MEMORY, STYLE, print_table

BUILD = Path(__file__).resolve().parent.parent / "build"
POSITIONS = 8192
SPEED_ROUNDS = 5
OTHER_TOKENS = 1025


@dataclass
class Choice:
    kv_heads: int | None = None  # None for the model's own
    method: str = ""
    cache: str = "f16"
    perplexity: float = 0
    divergence: float = 0
    others: dict[Path, float] = field(default_factory=dict)  # the perplexity on each other text
    runs: list[dict[str, float]] = field(default_factory=list)  # of the decode benchmark

    def name(self) -> str:
        return f"{self.kv_heads}-{self.method}" if self.kv_heads else self.cache

    def speed(self) -> float:
        return statistics.median(run["tokens/s"] for run in self.runs)

    def token_kib(self) -> float:
        return self.runs[0]["cache_bytes"] / self.runs[0]["positions"] / 1024

    def sequences(self) -> int:
        return int((MEMORY - self.runs[0]["weight_bytes"]) // (POSITIONS * 1024 * self.token_kib()))


def output_of(program: str, *flags: object) -> str:
    return subprocess.run([BUILD / program, *map(str, flags)], check=True, stdout=subprocess.PIPE, text=True).stdout


class Study:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.work: Path = arguments.work
        self.work.mkdir(parents=True, exist_ok=True)

    def model_of(self, choice: Choice) -> Path | str:
        if choice.kv_heads is None:
            return self.arguments.model
        folder = self.work / choice.name()
        if not folder.exists():
            text = ("-f", self.arguments.calibration) if choice.method == "fit" else ()
            flags = ("--kv-heads", choice.kv_heads, "--method", choice.method, *text, "-o", folder)
            output_of("examples/regroup", "-m", self.arguments.model, *flags)
        return folder

    def prefill(self, choice: Choice, name: str, *flags: object) -> Any:
        file = self.work / f"{name}.json"
        if not file.exists():
            model = ("-m", self.model_of(choice), "--cache", choice.cache)
            file.write_text(output_of("examples/prefill", *model, "--window", 512, *flags, "--json"))
        return json.loads(file.read_text())

    def score(self, choice: Choice) -> None:
        text = ("-f", self.arguments.test, "--tokens", self.arguments.tokens)
        reference = ("--reference", self.arguments.model, "--reference-cache", "f32")
        result = self.prefill(choice, choice.name(), *text, *reference)
        choice.perplexity, choice.divergence = result["perplexity"], result["mean_kl"]
        for other in self.arguments.other:
            result = self.prefill(choice, f"{choice.name()}-{other.name}", "-f", other, "--tokens", OTHER_TOKENS)
            choice.others[other] = result["perplexity"]
        if choice.method == "mean":  # `fit` has the same shapes, so it is timed for both
            shutil.rmtree(self.work / choice.name(), ignore_errors=True)

    def time(self, choice: Choice) -> None:
        backend = json.loads((self.work / f"{choice.name()}.json").read_text())["backend"]
        flags = ("-m", self.model_of(choice), "--format", "q4_0", "--cache", choice.cache, "--benchmark_format=json")
        output = output_of("bench/chaku_bench", *flags, f"--benchmark_filter=^decode/file/{backend}/{POSITIONS}/")
        choice.runs += json.loads(output)["benchmarks"]


def figures(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def worst_rise(choice: Choice, original: Choice) -> str:
    rise = max(perplexity / original.others[text] for text, perplexity in choice.others.items())
    return f"{rise:,.0f}" if rise >= 100 else f"{rise:.2f}"


def print_choices(choices: list[Choice], heads: str) -> None:
    """The first is the original."""
    header = ["KV heads", "cache", "KiB a token", "perplexity", "KL", "other text", "tokens/s", "sequences in 16 GB"]
    rows = [
        [f"{choice.kv_heads}, `{choice.method}`" if choice.kv_heads else heads, f"`{choice.cache}`"]
        + [f"{choice.token_kib():.0f}", figures(choice.perplexity)]
        + [f"{choice.divergence:.5f}" if choice.divergence < 0.1 else f"{choice.divergence:.2f}"]
        + [worst_rise(choice, choices[0]), f"{choice.speed():.1f}", str(choice.sequences())]
        for choice in choices
    ]
    print_table(header, rows)


def print_texts(choices: list[Choice], heads: str) -> None:
    header = ["KV heads", *(text.name for text in choices[0].others)]
    print_table(header, [[str(c.kv_heads or heads), *map(figures, c.others.values())] for c in choices])


def draw(choices: list[Choice], path: Path) -> None:
    plt.rcParams.update(STYLE)
    figure, (quality, speed) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    lines = {"": ("cache types", "#0072b2"), "fit": ("KV heads, fit", "#009e73"), "mean": ("KV heads, mean", "#d55e00")}

    def plot(axes: Any, method: str, values: list[float]) -> None:
        points = [(c, value) for c, value in zip(choices, values, strict=True) if c.method == method]
        label, colour = lines[method]
        axes.plot([c.token_kib() for c, _ in points], [value for _, value in points], "o-", color=colour, label=label)
        for choice, value in points:
            name = str(choice.kv_heads or choice.cache)
            offset = (4, 5) if method else (-14, -14)
            axes.annotate(name, (choice.token_kib(), value), offset, textcoords="offset points", color=colour)

    for method in lines:
        plot(quality, method, [choice.perplexity for choice in choices])
    for method in ("", "mean"):  # `fit` has the same speed
        plot(speed, method, [choice.speed() for choice in choices])
    for axes in (quality, speed):
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:.0f}")
        axes.set_xlabel("cache a token, KiB")
    quality.set(title="Perplexity: lower is better", yscale="log", ylim=(2, None))
    quality.legend(frameon=False)
    speed.set(title=f"Decode at {POSITIONS} positions, tokens/s", ylim=(0, None))
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="with 32 KV heads")
    parser.add_argument("calibration", type=Path, help="a text for regroup")
    parser.add_argument("test", type=Path, help="another text of that kind, to score")
    parser.add_argument("other", type=Path, nargs="+", help="texts of other kinds to score, each with its own name")
    parser.add_argument("--tokens", type=int, default=4097, help="to take from test")
    parser.add_argument("--work", type=Path, default=BUILD / "cache_study", help="needs room for four models")
    parser.add_argument("--chart", type=Path, required=True, help="the picture to write")
    arguments = parser.parse_args()

    study = Study(arguments)
    types = [Choice(cache=cache) for cache in ("f32", "f16", "q8", "q4")]
    means = [Choice(kv_heads, "mean") for kv_heads in (16, 8, 1)]
    fits = [Choice(mean.kv_heads, "fit", runs=mean.runs) for mean in means]
    for choice in types + means + fits:
        study.score(choice)
    for choice in (types + fits) * SPEED_ROUNDS:
        study.time(choice)
    print_choices(types + fits + means, "32")
    print_texts(types[:1] + fits, "32")
    draw(types + fits + means, arguments.chart)


if __name__ == "__main__":
    main()
