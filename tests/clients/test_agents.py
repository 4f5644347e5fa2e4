"""Each agent, set up as docs/clients.md says, has a scripted model read a file and then correct a word in it."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import agents
import claude_agent_sdk
import codex_cli_bin
import pydantic_ai
import pytest
from running import PATIENCE, Server
from scripted import TEMPLATE, write_model

ROOT = Path(__file__).resolve().parents[2]
PUBLISHED = ROOT.parent / "shared/data/chat-templates.jsonl"
TASK = "Correct the spelling in notes.txt."
BEFORE, AFTER = "Helo, wrld <&>\n", "Hello, wrld <&>\n"
DONE = "The spelling is corrected."
# The model's next token depends on the last alone, so the template ends with one that says what it has been shown. It
# edits only once the file's text has come back as a result.
STEP = (
    "{% if add_generation_prompt %}{% set shown = messages | map(attribute='content') | join %}"
    "{% set calls = messages | selectattr('role', 'eq', 'assistant') | list | length %}"
    "{{ '<|read|>' if calls == 0 else '<|lost|>' if 'wrld' not in shown"
    " else '<|edit|>' if calls == 1 else '<|done|>' }}{% endif %}"
)


def hermes_call(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def qwen_call(name, arguments):
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


@pytest.fixture(params=["Hermes", "Qwen3.5"])
def serve(request, tmp_path):
    """Serves a model that makes these calls, and then answers or makes the last one."""
    template, write_call = TEMPLATE, hermes_call
    if request.param == "Qwen3.5":
        if not PUBLISHED.exists():
            pytest.skip(f"needs {PUBLISHED}")
        published = map(json.loads, PUBLISHED.read_text().splitlines())
        template = next(one["template"] for one in published if "Qwen3.5" in one["name"])
        template, write_call = "{% set enable_thinking = false %}" + template, qwen_call

    def serve(read, edit, last=None):
        script = {"<|read|>": [write_call(*read)], "<|edit|>": [write_call(*edit)], "<|lost|>": ["I saw no file."]}
        script["<|done|>"] = [write_call(*last) if last else DONE]
        files = {"tokenizer_config.json": {"chat_template": template + STEP}}
        write_model(tmp_path / "model", script, files=files, context=1 << 17)  # a token to a byte
        return Server("-m", str(tmp_path / "model"), "--api-key", "sesame")

    return serve


@pytest.fixture
def notes(tmp_path):
    """The test fails unless the file was corrected."""
    path = tmp_path / "project/notes.txt"
    path.parent.mkdir()
    path.write_text(BEFORE)
    yield path
    assert path.read_text() == AFTER


def from_the_manual(heading, language, server):
    """The first block of code under a heading, with this server's address."""
    section = (ROOT / "docs/clients.md").read_text().split(f"\n### {heading}\n")[1]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1].replace("http://localhost:8080", server.url)


def run_in_shell(script, notes, *programs):
    """With a home of its own, and nothing of this environment that could point the agent elsewhere."""
    home = notes.parents[1] / "home"
    home.mkdir(exist_ok=True)
    path = os.pathsep.join(map(str, [*programs, Path(sys.executable).parent, "/usr/bin", "/bin"]))
    environment = {"HOME": str(home), "PATH": path, "KEY": "sesame", "MODEL": "model", "TASK": TASK}
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    result = subprocess.run(
        ["bash", "-ec", script], cwd=notes.parent, env=environment, timeout=PATIENCE, check=False, **options
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def assert_all_went_to(server, path):
    assert set(re.findall(r"\b(\d{3}) (/\S*) [\d.]+ s$", server.log(), re.MULTILINE)) == {("200", path)}, server.log()


def assert_the_opening_was_computed_once(server):
    """Of three prompts that are mostly the same opening, two thirds can come from the cache."""
    assert server.metric("cached_tokens_total") > 0.6 * server.metric("prompt_tokens_total")


def file_tools(notes):
    def read_file(path: str) -> str:
        """The text of a file."""
        return (notes.parent / path).read_text()

    def write_file(path: str, text: str) -> str:
        """Replaces the text of a file."""
        return str((notes.parent / path).write_text(text))

    return [read_file, write_file]


FILE_CALLS = ("read_file", {"path": "notes.txt"}), ("write_file", {"path": "notes.txt", "text": AFTER})


def set_environment(monkeypatch, server):
    for name, value in re.findall(r"(\w+)=(\S+)", from_the_manual("Python frameworks", "sh", server)):
        monkeypatch.setenv(name, value.replace("$KEY", "sesame"))


@pytest.mark.parametrize("way", ["whole", "streamed", "previous response"])
def test_openai_agents_sdk(serve, notes, monkeypatch, way):
    async def run(agent):
        if way != "streamed":
            return await agents.Runner.run(agent, TASK, auto_previous_response_id=way != "whole")
        result = agents.Runner.run_streamed(agent, TASK)
        async for _ in result.stream_events():
            pass
        return result

    with serve(*FILE_CALLS) as server:
        set_environment(monkeypatch, server)
        agent = agents.Agent("editor", model="model", tools=[agents.function_tool(one) for one in file_tools(notes)])
        assert asyncio.run(run(agent)).final_output == DONE
        assert_all_went_to(server, "/v1/responses")


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(("provider", "path"), [("openai", "/v1/responses"), ("anthropic", "/v1/messages")])
def test_pydantic_ai(serve, notes, monkeypatch, provider, path, streams):
    with serve(*FILE_CALLS) as server:
        set_environment(monkeypatch, server)
        agent = pydantic_ai.Agent(f"{provider}:model", tools=file_tools(notes))
        assert (agent.run_stream_sync(TASK).get_output() if streams else agent.run_sync(TASK).output) == DONE
        assert_all_went_to(server, path)


def test_codex(serve, notes):
    patch = f"*** Begin Patch\n*** Update File: notes.txt\n@@\n-{BEFORE}+{AFTER}*** End Patch"
    calls = ("exec_command", {"cmd": "cat notes.txt"}), ("exec_command", {"cmd": f"apply_patch <<'END'\n{patch}\nEND"})
    with serve(*calls) as server:
        config = notes.parents[1] / "home/.codex/config.toml"
        config.parent.mkdir(parents=True)
        config.write_text(from_the_manual("Codex", "toml", server))
        script = "git init --quiet\n" + from_the_manual("Codex", "sh", server)
        assert DONE in run_in_shell(script, notes, Path(codex_cli_bin.__file__).parent / "bin")
        assert_all_went_to(server, "/v1/responses")
        assert_the_opening_was_computed_once(server)


def test_mini_swe_agent(serve, notes):
    commands = ["cat notes.txt", "sed -i s/Helo/Hello/ notes.txt", "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"]
    with serve(*(("bash", {"command": command}) for command in commands)) as server:
        script = from_the_manual("mini-swe-agent", "sh", server)
        run_in_shell(script.rstrip() + " --yolo --exit-immediately", notes)
        assert_all_went_to(server, "/v1/messages")
        assert_the_opening_was_computed_once(server)


def test_claude_code(serve, notes):
    edit = {"file_path": str(notes), "old_string": "Helo", "new_string": "Hello"}
    with serve(("Read", {"file_path": str(notes)}), ("Edit", edit)) as server:
        script = from_the_manual("Claude Code", "sh", server).rstrip() + " --permission-mode acceptEdits"
        assert DONE in run_in_shell(script, notes, Path(claude_agent_sdk.__file__).parent / "_bundled")
        assert_all_went_to(server, "/v1/messages")
        assert_the_opening_was_computed_once(server)
