"""Runs the manual's Python, and checks it and the package against their types."""

import contextlib
import inspect
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import chaku
import pytest
from small_models import ROOT, require_real_model

PAGES = [page for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if "```python\n" in page.read_text()]


def blocks_of(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.S | re.M)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_blocks_run_and_print_what_their_comments_say(page, tmp_path, monkeypatch):
    require_real_model()
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks_of(page):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(block, names)
        for promised in re.findall(r"# prints (.*)", block):
            assert promised in printed.getvalue()
    assert "chaku" in names


def test_the_types_accept_the_package_and_the_manual_and_refuse_mistakes(tmp_path):
    mistakes = [
        "chaku.Chat(llm).reply('a', max_tokns=1)",
        "chaku.Chat(llm).reply('a', temperature='hot')",
        "chaku.Chat(llm).reply('a').txt",
        "chaku.Session(llm)",
        "next(llm.stream('a')) + 1",
    ]
    (tmp_path / "wrong.py").write_text("\n".join(["import chaku; llm = chaku.LanguageModel.load('a')", *mistakes]))
    for page in PAGES:
        (tmp_path / f"page_{page.stem.replace('-', '_')}.py").write_text("\n".join(blocks_of(page)))
    package = Path(chaku.__file__).parent
    assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
    (tmp_path / "chaku").symlink_to(package)  # mypy shows no error within an installed package
    # The generated stub leaves the types of its keyword arguments open.
    (tmp_path / "mypy.ini").write_text("[mypy]\nstrict = True\n[mypy-chaku._core]\nignore_errors = True\n")
    command = [sys.executable, "-m", "mypy", "--output=json", f"--cache-dir={ROOT}/build/checks/python/mypy", "."]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    errors = [json.loads(line) for line in done.stdout.splitlines()]
    found = sorted({(error["file"], error["line"]) for error in errors})
    assert found == [("wrong.py", line + 2) for line in range(len(mistakes))], done.stdout + done.stderr


def test_all_that_is_public_has_a_docstring():
    public = [getattr(chaku, name) for name in chaku.__all__ if name != "__version__"]
    members = [one for kind in public if inspect.isclass(kind) for name, one in vars(kind).items() if name[0] != "_"]
    functions = [one for one in members if isinstance(one, property | classmethod) or inspect.isfunction(one)]
    assert len(functions) > 50 and [one for one in public + functions if not one.__doc__] == []


def test_the_version_is_the_librarys():
    assert f"project(chaku VERSION {chaku.__version__} " in (ROOT / "CMakeLists.txt").read_text()
