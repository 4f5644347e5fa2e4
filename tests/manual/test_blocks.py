"""Every code block of the manual is run here, or by the test that `OTHER_TESTS` names."""

import json
import re
import shlex
from contextlib import closing

import pytest
from commands import COMMANDS, SHORT_REPLIES, SMALL_MODEL, Elsewhere
from pages import PAGES, ROOT, blocks_of
from reader import Reader
from running import Server, wait_until

OTHER_TESTS = {"cpp": "tests/package/run", "python": "python/tests"}
BLOCKS = [block for page in PAGES for block in blocks_of(page)]
ASSIGNMENT = re.compile(r"""(export )?\w+=('[^']*'|"[^"]*"|\S*)""")


def is_for_an_agent(block):
    """tests/clients runs the first block of a language under a heading of clients.md, if it asks for it."""
    asked = f'from_the_manual("{block.heading}", "{block.language}"'
    if block.page != "docs/clients.md" or asked not in (ROOT / "tests/clients/test_agents.py").read_text():
        return False
    return block == next(
        one for one in blocks_of(block.page) if (one.heading, one.language) == (block.heading, block.language)
    )


def blocks_in(language):
    return [block for block in BLOCKS if block.language == language and not is_for_an_agent(block)]


def commands_of(block):
    """A line each, without continuations and comments."""
    lines = (re.sub(r"(^|\s+)# .*", "", line) for line in re.sub(r"\s*\\\n\s*", " ", block.text).splitlines())
    return [line for line in lines if line]


@pytest.fixture
def reader(tmp_path):
    reader = Reader(tmp_path)
    yield reader
    reader.stop_server()


@pytest.fixture(scope="session")
def already_run():
    return set()


def test_every_block_has_a_test():
    def is_tested(block):
        if block.language in OTHER_TESTS:
            return (ROOT / OTHER_TESTS[block.language]).exists() and f"\n```{block.language}\n{block.text}```" in (
                ROOT / block.page
            ).read_text()
        return block.language in ("sh", "cmake", "json", "text") or is_for_an_agent(block)

    assert [str(block) for block in BLOCKS if not is_tested(block)] == []


def check_command(reader, row, variables, command):
    script = "; ".join([*variables, command])
    for pattern, replacement in row.replace.items():
        script, count = re.subn(pattern, replacement, script, count=1)
        assert count == 1, f"{command} has no {pattern}"
    if row.add and row.add.split()[0] not in set(shlex.split(command)) - {"&&"}:
        script += " " + row.add
    if "localhost:8080" in script:
        if not reader.server:  # the page takes for granted that one is running
            reader.serve(f"chaku serve -m {SMALL_MODEL} {SHORT_REPLIES}")
        script = script.replace("localhost:8080", reader.address)
    printed = (reader.serve if row.serves else reader.run)(script, row.model)
    assert re.search(row.prints, printed, re.MULTILINE | re.DOTALL), f"{script}\n{printed}"


@pytest.mark.parametrize("page", dict.fromkeys(block.page for block in blocks_in("sh")))
def test_the_commands_of_a_page_work_in_order(page, reader, already_run):
    variables, unbuilt = [], set()
    for command in (command for block in blocks_in("sh") if block.page == page for command in commands_of(block)):
        if ASSIGNMENT.fullmatch(command):
            variables.append(command)
            continue
        row = next((row for row in COMMANDS if re.match(row.pattern, command)), None)
        assert row, f"tests/manual/commands.py has no row for: {command}"
        if isinstance(row, Elsewhere):
            assert re.search(row.line, (ROOT / row.script).read_text()), f"{row.script} does not run: {command}"
        elif not (ROOT / row.needs).exists():
            unbuilt.add(row.needs)
        elif not (row.once and command in already_run):
            check_command(reader, row, variables, command)
            already_run.add(command)
    if unbuilt:
        pytest.skip(f"some commands need {', '.join(unbuilt)}")


@pytest.mark.parametrize("block", blocks_in("cmake"), ids=str)
def test_a_project_configures_with_the_block_and_its_program_finds_chaku(block, reader):
    """tests/package/run builds and runs such projects."""
    if "find_package" in block.text:
        reader.run("cmake -B build -DCHAKU_BUILD_PROGRAMS=OFF && cmake --install build --prefix ~/.local")
    commit = reader.run(f"git -C {shlex.quote(str(ROOT))} rev-parse HEAD").strip()
    text = re.sub(r"GIT_REPOSITORY (<.*?>|\S+) GIT_TAG main", f'GIT_REPOSITORY "{ROOT}" GIT_TAG {commit}', block.text)
    assert "GIT_REPOSITORY" not in text or text != block.text, "it would fetch from elsewhere"
    app = reader.home / "app"
    app.mkdir()
    opening = "cmake_minimum_required(VERSION 3.21)\nproject(app CXX)\nadd_executable(app app.cpp)\n"
    (app / "CMakeLists.txt").write_text(opening + text)
    (app / "app.cpp").write_text(
        "#if !__has_include(<chaku/chat.hpp>) || __cplusplus < 202002L\n#error\n#endif\nint main() {}\n"
    )
    reader.run("cd ~/app && cmake -B build -DCMAKE_PREFIX_PATH=$HOME/.local")
    assert "app.cpp.o" in reader.run("cmake --build ~/app/build --target CMakeFiles/app.dir/app.cpp.o")


def shape_of(value):
    return {key: shape_of(one) for key, one in value.items()} if isinstance(value, dict) else type(value)


@pytest.mark.parametrize("block", blocks_in("json"), ids=str)
def test_the_server_reports_progress_as_shown(block):
    shown = json.loads(block.text)
    assert list(shown) == ["prompt_progress"], "no test takes this block"
    request = {"prompt": "Hello", "max_tokens": -1, "ignore_eos": True, "stream": True}
    with Server("--parallel", "1", "--threads", "1") as server, closing(server.send("/v1/completions", request)):
        wait_until(lambda: server.metric("requests_running") == 1)
        with server.send("/v1/completions", request).getresponse() as queued:
            event = json.loads(queued.readline().removeprefix(b"data: "))
    assert shape_of(event["prompt_progress"]) == shape_of(shown["prompt_progress"])
