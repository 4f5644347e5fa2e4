"""The prefix cache on disk, across real processes. tests/serve/disk_cache_test.cpp has the rest."""

import os
import shutil
import subprocess
from collections.abc import Iterator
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


@pytest.fixture
def small_disk(tmp_path: Path) -> Iterator[Path]:
    """An empty file system of 4 MiB, mounted in the namespaces of a process that lasts until its input is closed."""
    script = 'mount -t tmpfs -o size=4m small "$0" && echo mounted && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, str(tmp_path)]
    if not shutil.which("unshare"):
        pytest.skip("needs unshare")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout or not holder.stdout.readline():
            pytest.skip("needs user namespaces")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}")


def test_the_cache_gives_way_on_a_full_disk(small_disk: Path) -> None:
    margin = shutil.disk_usage(small_disk).total // 20
    flags = ["-m", MODEL, "--cache-dir", str(small_disk)]

    def leave_free(size: int) -> None:
        with (small_disk / "other").open("ab") as other:
            os.posix_fallocate(other.fileno(), other.tell(), shutil.disk_usage(small_disk).free - size)

    def cached(server: Server, client: str) -> int:
        reply, count = ask(server, "What is this?", cache_salt=client)
        assert reply == expected
        wait_until(lambda: server.metric("disk_writes_waiting") == 0)
        return count

    with Server(*flags) as first:
        expected, _ = ask(first, "What is this?")
        cached(first, "old")
        leave_free(margin + 4096)
        cached(first, "new")
        assert shutil.disk_usage(small_disk).free >= margin
        assert first.metric("disk_errors_total") == 0
    with Server(*flags) as second:
        assert cached(second, "new") > 64
        assert cached(second, "") == 0
        leave_free(0)
        cached(second, "with no room")
        assert second.metric("disk_errors_total") > 0
        assert not list(small_disk.glob("*/*"))
        (small_disk / "other").unlink()
        cached(second, "with room")
    with Server(*flags) as third:
        assert cached(third, "with room") > 64


def test_an_unusable_folder_stops_the_start(tmp_path: Path) -> None:
    (tmp_path / "file").touch()
    command = [str(PROGRAMS / "serve"), "-m", MODEL, "--port", "0", "--cache-dir", str(tmp_path / "file")]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert result.returncode == 1
    assert "cannot be used: Not a directory" in result.stderr
