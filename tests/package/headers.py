"""Checks the library's headers: each includes only folders below its own, compiles alone, and can be included twice.

    headers.py public|all WORK_FOLDER COMPILER FLAGS...

With `public`, only the headers that users include are compiled, which takes a sixth of the time.

The order of the folders is that of the table in docs/architecture.md. Headers are compiled with CHAKU_COMPILED, and
each .ipp on its own. That covers header-only builds too, as no header needs itself.
"""

import re
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
INCLUDE = ROOT / "include"
# Roughly, how many of our own headers take as long to compile.
COSTS = {"Eigen/Core": 40, "nlohmann/json.hpp": 30, "filesystem": 10, "immintrin.h": 10}


@cache
def includes(file: str) -> tuple[str, ...]:
    """What a file includes with CHAKU_COMPILED. Nothing for another library's."""
    if not file.startswith("chaku/"):
        return ()
    names = re.findall(r'^#include ["<](.+)[">]', (INCLUDE / file).read_text(), re.MULTILINE)
    return tuple(name for name in names if not name.endswith(".ipp"))


@cache
def closure(file: str) -> frozenset[str]:
    return frozenset(includes(file)).union(*map(closure, includes(file)))


def check_folders(files: list[str]) -> None:
    table = (ROOT / "docs/architecture.md").read_text()
    folders = re.findall(r"^\| `(\w+)/` \|", table, re.MULTILINE)
    assert set(folders) == {path.name for path in (INCLUDE / "chaku").iterdir() if path.is_dir()}, folders

    def height(file: str) -> int:
        name = file.split("/")[1].removesuffix(".hpp")
        return folders.index(name) if file.count("/") > 1 else len(folders)

    upward = [
        f"{file} includes {other}, from above its own folder"
        for file in files
        for other in includes(file)
        if other.startswith("chaku/") and height(other) > height(file)
    ]
    assert not upward, "\n".join(upward)


def check_cycles(files: list[str]) -> None:
    """Header-only, a header ends with its .ipp. Nothing that it includes at its top may then lead back to it."""
    for file in files:
        reached = set() if file.endswith(".ipp") else set(includes(file))
        pending = list(reached)
        while pending:
            other = pending.pop()
            implementation = other.replace(".hpp", ".ipp")
            more = {*includes(other), *(includes(implementation) if implementation in files else ())} - reached
            reached |= more
            pending += more
        assert file not in reached, f"{file} includes itself"


def check_alone(files: list[str], work: Path, compiler: list[str]) -> None:
    """Each file begins from the costliest of the headers that it includes, precompiled. That saves half the time."""

    def cost(file: str) -> tuple[int, str]:
        return sum(COSTS.get(name, 1) for name in closure(file)), file

    files = sorted((file for file in files if not file.endswith(".inc")), key=cost)
    bases = {file: max(closure(file).intersection(files), key=cost, default=None) for file in files}
    for file, base in bases.items():
        source = work / file.replace("/", "-")
        source.write_text(f"#include <{file}>\n" * 2)
        command = [*compiler, "-DCHAKU_COMPILED", "-x", "c++-header", str(source)]
        if base:
            command += ["-include-pch", f"{work / base.replace('/', '-')}.pch", "-Xclang", "-fno-validate-pch"]
        if file in bases.values():
            command += ["-fpch-instantiate-templates", "-o", f"{source}.pch"]
        else:
            command += ["-fsyntax-only"]
        subprocess.run(command, check=True)


def public(files: list[str]) -> list[str]:
    """The headers at the top, and the others that the manual's code includes."""
    manual = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    return [file for file in files if file.count("/") == 1 or f"#include <{file}>" in manual]


if __name__ == "__main__":
    all_files = sorted(str(path.relative_to(INCLUDE)) for path in INCLUDE.rglob("*.*"))
    check_cycles(all_files)
    check_folders(all_files)
    chosen = {"all": all_files, "public": public(all_files)}[sys.argv[1]]
    check_alone(chosen, Path(sys.argv[2]), sys.argv[3:])
