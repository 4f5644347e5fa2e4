#!/usr/bin/env python3
"""Turn chaku_bench's JSON into the grouping tables and chart of docs/performance.md. Needs matplotlib."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

VARIANTS = ("mha", "gqa", "mqa")
DEPTHS = (512, 1024, 2048, 4096, 8192, 16384)
BATCHES = (1, 2, 4, 8, 16, 32)
MEMORY = 16e9
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "", "axes.spines.top": False, "axes.spines.right": False}


class Results:
    """The runs of one back end, by benchmark name without it: ("decode", "gqa", 512, 1)."""

    def __init__(self, files: list[Path], backend: str) -> None:
        self.runs: dict[tuple[str | int, ...], list[dict[str, float]]] = defaultdict(list)
        for file in files:
            for run in json.loads(file.read_text())["benchmarks"]:
                kind, variant, *rest = run["run_name"].removesuffix("/real_time").split("/")
                if kind in ("decode", "sequences") and rest[0] == backend and run["run_type"] == "iteration":
                    self.runs[(kind, variant, *map(int, rest[1:]))].append(run)

    def get(self, counter: str, *name: str | int) -> float:
        """The median over repetitions."""
        if name not in self.runs:
            raise SystemExit(f"The files hold no run of {'/'.join(map(str, name))} on this back end.")
        return statistics.median(run[counter] for run in self.runs[name])

    def speeds(self, variant: str) -> list[float]:
        return [self.get("tokens/s", "decode", variant, depth, 1) for depth in DEPTHS]

    def token_bytes(self, variant: str) -> float:
        return self.get("cache_bytes", "decode", variant, DEPTHS[0], 1) / DEPTHS[0]

    def sequences_that_fit(self, variant: str) -> int:
        weights = self.get("weight_bytes", "decode", variant, DEPTHS[0], 1)
        return int((MEMORY - weights) // (4096 * self.token_bytes(variant)))


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(cells) + " |")
    print()


def print_grouping(results: Results) -> None:
    rows = [["cache a token"] + [f"{results.token_bytes(variant) / 1024:.0f} KiB" for variant in VARIANTS]]
    for index, depth in enumerate(DEPTHS):
        rows.append([f"tokens/s at {depth}"] + [f"{results.speeds(variant)[index]:.1f}" for variant in VARIANTS])
    rows.append(["sequences of 4096 in 16 GB"] + [str(results.sequences_that_fit(variant)) for variant in VARIANTS])
    print_table(["", *map(str.upper, VARIANTS)], rows)


def print_sequences(results: Results) -> None:
    def cell(*name: str | int) -> str:
        return f"{results.get('tokens/s', *name):.0f} ({results.get('cache_bytes', *name) / 1e6:.0f})"

    rows = [
        [f"{variant.upper()} at {depth}"] + [cell("sequences", variant, depth, batch) for batch in BATCHES]
        for depth in (256, 2048)
        for variant in VARIANTS
    ]
    print_table(["sequences", *map(str, BATCHES)], rows)


def draw(results: Results, path: Path) -> None:
    plt.rcParams.update(STYLE)
    figure, (speed, size, count) = plt.subplots(1, 3, figsize=(10, 3.2), width_ratios=(2, 1, 1), layout="constrained")
    names = [variant.upper() for variant in VARIANTS]
    colours = ["#d55e00", "#0072b2", "#009e73"]
    for variant, name, colour, marker in zip(VARIANTS, names, colours, "os^", strict=True):
        speed.plot(list(map(str, DEPTHS)), results.speeds(variant), color=colour, marker=marker, label=name)
    speed.set(title="Decode, tokens/s", xlabel="positions in the cache", ylim=(0, None))
    speed.legend(frameon=False, loc="lower left")
    size.bar_label(size.bar(names, [results.token_bytes(variant) / 1024 for variant in VARIANTS], color=colours))
    size.set(title="Cache a token, KiB", yticks=[])
    count.bar_label(count.bar(names, [results.sequences_that_fit(variant) for variant in VARIANTS], color=colours))
    count.set(title="Sequences of 4096 in 16 GB", yticks=[])
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="written by --benchmark_out")
    parser.add_argument("--backend", default="avx512")
    parser.add_argument("--chart", type=Path, required=True, help="the picture to write")
    arguments = parser.parse_args()
    results = Results(arguments.files, arguments.backend)
    print_grouping(results)
    print_sequences(results)
    draw(results, arguments.chart)


if __name__ == "__main__":
    main()
