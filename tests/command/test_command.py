"""`chaku NAME ...`"""

import shutil
from pathlib import Path

import pytest
from user import CHAKU, CHAT_MODEL, PROGRAMS, ROOT

ALWAYS_BUILT = ["pull", "list", "chat", "decode", "prefill", "tokenize", "quantize", "regroup"]


def test_the_help_has_a_line_for_each_program(user):
    text = user.run("--help").stdout
    listed = [line.split()[0] for line in text.split("Commands:\n")[1].split("\n\n")[0].splitlines()]
    assert sorted(listed) == sorted([*ALWAYS_BUILT, "serve", "sharded"])
    assert sorted(listed) == sorted(link.name.removeprefix("chaku-") for link in PROGRAMS.glob("chaku-*"))
    assert user.run().stdout == user.run("help").stdout == user.run("-h").stdout == text


def test_the_version_is_the_project_s(user):
    version = (ROOT / "CMakeLists.txt").read_text().split("project(chaku VERSION ")[1].split()[0]
    for command in [], ["pull"], ["list"], ["chat"]:
        assert user.run(*command, "--version").stdout == f"chaku {version}\n"


@pytest.mark.parametrize("name", ALWAYS_BUILT)
def test_a_program_calls_itself_what_it_was_called(user, name):
    assert f"Usage: chaku {name}" in user.run("help", name).stdout
    assert f"Usage: {name}" in user.run("--help", program=PROGRAMS / name).stdout
    model = [] if name in ("pull", "list") else ["-m", CHAT_MODEL]
    assert f"chaku {name} " in user.error(name, *model, "--no-such-flag")


def test_arguments_arrive_as_they_are(user):
    arguments = ["-m", CHAT_MODEL, "--json", "-p", "--help 'a'  $b"]
    assert user.run("tokenize", *arguments).stdout == user.run(*arguments, program=PROGRAMS / "tokenize").stdout


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("caht", "chat"),
        ("Chat", "chat"),
        ("run", "chat"),
        ("server", "serve"),
        ("quantise", "quantize"),
        ("tok", "tokenize"),
        ("pul", "pull"),
        ("ls", "list"),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(user, typed, meant):
    assert user.error(typed) == f"error: there is no command '{typed}'. Did you mean `chaku {meant}`?\n"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("chat a/b", "'a/b' follows no flag. To name a model, write -m a/b."),
        ("chat -- a/b", "'a/b' follows no flag. To name a model, write -m a/b."),
        ("chat --modle x", "there is no flag --modle. Did you mean --model?"),
        ("decode -m x --max_tokens 3", "there is no flag --max_tokens. Did you mean --max-tokens?"),
        ("decode -m x --repet=2", "there is no flag --repet. Did you mean --repetition-penalty?"),
        ("tokenize --nonsense", "there is no flag --nonsense."),
        ("tokenize -m x -p a b", "'b' follows no flag. Put its flag before it, and quote a value that has spaces."),
        ("chat", "--model is required."),
    ],
)
def test_a_word_that_no_flag_takes_is_named_first(user, line, words):
    assert user.error(*line.split()) == f"error: {words} See chaku {line.split()[0]} --help\n"


def test_other_names_are_only_refused(user):
    for name in "train", "", "hello", "../examples/chat":
        assert user.error(name) == f"error: there is no command '{name}'. See chaku --help\n"
    assert "'\\x1b[2J'" in user.error("\x1b[2J")
    assert "a command comes before its flags" in user.error("-m", "model")


@pytest.fixture
def installed(tmp_path) -> Path:
    """A folder with chaku, chaku-list, and another project's `serve`."""
    folder = tmp_path / "any where/bin"
    folder.mkdir(parents=True)
    shutil.copy(CHAKU, folder)
    shutil.copy(PROGRAMS / "list", folder / "chaku-list")
    shutil.copy(PROGRAMS / "list", folder / "serve")
    return folder


def test_installed_programs_are_found_through_path_and_through_a_link(user, installed):
    (user.home / "llm").symlink_to(installed / "chaku")
    assert "Usage: chaku list" in user.run("list", "--help", program=user.home / "llm").stdout
    assert "Usage: chaku list" in user.run("list", "--help", program="chaku", PATH=installed).stdout


def test_a_program_that_was_left_out_says_what_it_needs(user, installed):
    error = user.error("serve", program=installed / "chaku", PATH=PROGRAMS)
    assert f"`chaku serve` was not built: there is no {installed}/chaku-serve. It needs Boost's headers" in error
    lines = user.run(program=installed / "chaku").stdout.splitlines()
    assert [line.endswith("(not built)") for line in lines if line.startswith(("  list", "  serve"))] == [False, True]
