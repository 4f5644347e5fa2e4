"""The prefix cache on disk, across real processes. tests/serve/disk_cache_test.cpp has the rest."""

import subprocess
from pathlib import Path
from typing import Any

import pytest
from running import PATIENCE, PROGRAMS, Server, wait_until
from scripted import ASKED, write_model

SYSTEM = "You read files, and say in a few words what each of them is for. " * 6
MODEL = str(Path(__file__).resolve().parents[1] / "answers/lfm2_chat")  # recurrent, and quick to load


def ask(server: Server, question: str, **fields: Any) -> tuple[Any, int]:
    """The reply with its log-probabilities, and how many tokens were cached."""
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    body = {"messages": messages, "max_tokens": 4, "temperature": 0, "logprobs": True} | fields
    status, answer = server.call("/v1/chat/completions", body)
    assert status == 200, answer
    return answer["choices"], answer["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_restart_reads_the_system_message(tmp_path: Path, is_killed: bool) -> None:
    with Server("-m", MODEL) as plain:
        expected, _ = ask(plain, "And this one?")
        _, in_memory = ask(plain, "What is this?")
    assert in_memory > 64
    flags = ["-m", MODEL, "--cache-dir", str(tmp_path / "new" / "cache")]
    with Server(*flags) as first:
        assert ask(first, "What is this?")[1] == 0
        if is_killed:
            wait_until(lambda: first.metric("disk_writes_waiting") == 0)
        else:
            first.process.terminate()
            assert first.process.wait(PATIENCE) == 0
    with Server(*flags) as second:
        assert ask(second, "And this one?") == (expected, in_memory)
        assert second.metric("disk_read_tokens_total") == in_memory


def test_two_servers_share_a_folder_but_clients_do_not(tmp_path: Path) -> None:
    flags = ["-m", MODEL, "--cache-dir", str(tmp_path), "--cache-dir-size", "8M"]
    with Server(*flags) as first, Server(*flags) as second:
        expected, _ = ask(first, "What is this?", cache_salt="a private name")
        wait_until(lambda: first.metric("disk_writes_waiting") == 0)
        files = list(tmp_path.glob("*/*"))
        assert first.metric("disk_written_bytes_total") == sum(file.stat().st_size for file in files)
        assert not any(b"private" in file.read_bytes() for file in files)
        assert ask(second, "What is this?") == (expected, 0)
        reply, cached = ask(second, "What is this?", cache_salt="a private name")
        assert (reply, cached > 64) == (expected, True)
        assert second.metric("disk_errors_total") == 0


def test_a_model_that_is_loaded_again_reads_its_own_entries(tmp_path: Path) -> None:
    flags = ["--cache-memory", "16M", "--memory-limit", "40M", "--threads", "1", "--cache-dir", str(tmp_path)]
    for name, words in {"ash": ["ash"], "elm": ["an", "elm"]}.items():  # with as many words, the weights are the same
        write_model(tmp_path / name, {ASKED: words})
        flags += ["-m", str(tmp_path / name)]
    with Server(*flags) as server:
        first = {name: ask(server, "What is this?", model=name) for name in ("ash", "elm")}
        for name, (expected, cached_at_first) in first.items():
            reply, cached = ask(server, "What is this?", model=name)
            assert (reply, cached_at_first, cached > 64) == (expected, 0, True)
            assert f'chaku_model_loads_total{{model="{name}"}} 2' in server.metrics_text()


def test_an_unusable_folder_stops_the_start(tmp_path: Path) -> None:
    (tmp_path / "file").touch()
    command = [str(PROGRAMS / "serve"), "-m", MODEL, "--port", "0", "--cache-dir", str(tmp_path / "file")]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert result.returncode == 1
    assert "cannot be used: Not a directory" in result.stderr
