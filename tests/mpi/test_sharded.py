"""Whole MPI jobs on this machine: their logits, the program's output, and each way that a rank can fail."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARDED, DECODE, PREFILL = (ROOT / "build/examples" / name for name in ("sharded", "decode", "prefill"))
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # 9 heads over 3: two ranks are uneven, and of four, two share a KV head
TINY = ROOT / "tests/answers/models/tiny_llama3"
IDS = [504, 3575, 282, 4649, 314, 7042, 28, 284, 260, 3575, 282, 7158, 314]
PATIENCE = 120  # seconds, after which a test fails and does not hang
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]


def command_for(*ranks):
    """Each argument is one rank's command."""
    return MPIRUN + [str(word) for rank in ranks for word in (":", "-n", 1, *rank)][1:]


def job(*ranks, stdin=""):
    return subprocess.run(command_for(*ranks), input=stdin, capture_output=True, text=True, timeout=PATIENCE)


def logits(path, ranks, backend="", chunk=512):
    done = job(*[[ROOT / "build/tests/mpi_logits", MODEL, backend, chunk, path, *IDS]] * ranks)
    assert done.returncode == 0, done.stderr
    return np.fromfile(path, np.float32).reshape(len(IDS), -1)


def log_softmax(rows):
    shifted = rows.astype(np.float64) - rows.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "logits.npy"
    flags = ["--ids", str(IDS), "--backend", "eigen", "--cache", "f32", "--threads", "1", "--logits", path]
    subprocess.run([PREFILL, "-m", MODEL, *flags], check=True, capture_output=True)
    return np.load(path)


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_logits_match_one_process(ranks, whole, tmp_path):
    assert np.linalg.norm(logits(tmp_path / "logits", ranks, "eigen") - whole) < 1e-5 * np.linalg.norm(whole)


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_logits_repeat_exactly_whatever_the_chunk(ranks, whole, tmp_path):
    first = logits(tmp_path / "first", ranks)
    assert logits(tmp_path / "second", ranks, chunk=6).tobytes() == first.tobytes()
    wanted = log_softmax(whole)
    assert (np.exp(wanted) * (wanted - log_softmax(first))).sum(axis=1).mean() < 0.001  # as for one process


def test_prints_what_decode_does_and_only_rank_0_needs_the_input(tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "array", "items": {"type": "string"}}')
    flags = ["-m", MODEL, "--backend", "eigen", "--cache", "f32", "--threads", "1", "--chat", "-n", "8", "--json"]
    flags += ["--parallel", "2", "--temperature", "0.7", "--speculate", "4", "--schema"]
    question = "Name three colours."
    expected = subprocess.run(
        [DECODE, *flags, tmp_path / "schema.json"], input=question, capture_output=True, text=True
    )
    done = job([SHARDED, *flags, tmp_path / "schema.json"], [SHARDED, *flags, tmp_path / "absent"], stdin=question)
    assert done.returncode == 0, done.stderr
    answer, wanted = json.loads(done.stdout), json.loads(expected.stdout)
    assert answer.keys() == wanted.keys()
    assert [one["text"].lstrip()[:1] for one in wanted["sequences"]] == ["[", "["]
    assert [one["text"] for one in answer["sequences"]] == [one["text"] for one in wanted["sequences"]]
    assert done.stderr.count("on rank 0 of 2") == 1


def test_prints_its_help_once():
    done = job(*[[SHARDED, "--help"]] * 2)
    assert (done.returncode, done.stdout.count("Usage: sharded")) == (0, 1), done.stderr


def on_model(model):
    return [SHARDED, "-m", model, "--ids", "1,2,3"]


GOOD = on_model(TINY)


@pytest.mark.parametrize(("level", "is_enough"), [(0, False), (1, False), (2, True), (3, True)])
def test_a_program_that_begins_mpi_must_ask_for_serialized_threads(level: int, is_enough: bool, tmp_path: Path) -> None:
    done = job(["env", f"THREAD_LEVEL={level}", ROOT / "build/tests/mpi_logits", TINY, "", 8, tmp_path / "logits", 1])
    assert (done.returncode == 0, "MPI_THREAD_SERIALIZED" not in done.stderr) == (is_enough, is_enough), done.stderr


def test_ranks_divide_the_cores_that_they_share() -> None:
    def threads(*ranks: list[object]) -> int:
        return int(re.findall(r"(\d+) threads?\b", job(*ranks).stderr)[0])

    alone = threads([DECODE, *GOOD[1:]])
    assert threads(GOOD) == alone
    assert threads(GOOD, GOOD) == max(1, alone // 2)


@pytest.mark.parametrize(
    ("ranks", "message"),
    [
        ([GOOD, GOOD, on_model("absent")], "rank 2 on .*: absent does not exist"),
        ([on_model("absent")] * 3, "rank 0 on .*: absent does not exist"),
        ([GOOD, on_model(TINY.with_name("tiny_qwen2_yarn")), GOOD], "rank 1 on .*: it holds another model"),
        ([GOOD, [*GOOD, "--memory-limit", "1K"]], "rank 1 on .*: out of memory"),
        ([[*GOOD, "--no-such-flag"]] * 2, "rank 0 on .*--no-such-flag"),
        ([[*GOOD, "--context", "2"]] * 2, "rank 0 on .*: the context is full"),
    ],
    ids=["one_lacks_it", "all_lack_it", "another_model", "no_room", "bad_flag", "long_prompt"],
)
def test_a_failure_ends_the_job_with_one_message(ranks, message):
    done = job(*ranks)
    errors = re.findall("error: .*", done.stderr)
    assert (done.returncode, done.stdout, len(errors)) == (1, "", 1), done.stderr
    assert re.search(message, errors[0])


def ranks_of(mpirun):
    """Process ids, by rank."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(stat.read_text().rpartition(")")[2].split()[1]) == mpirun.pid:
                rank = re.search(rb"OMPI_COMM_WORLD_RANK=(\d+)", stat.with_name("environ").read_bytes())
                found[int(rank[1])] = int(stat.parent.name)
        except OSError:  # some other process, which has ended
            pass
    return found


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(("rank", "ending"), [(1, signal.SIGKILL), (0, signal.SIGTERM), (2, signal.SIGINT)])
def test_a_rank_that_is_killed_or_cancelled_ends_the_job(rank, ending):
    endless = command_for(*[[SHARDED, "-m", MODEL, "-p", "Once", "-n", "8000", "--ignore-eos"]] * 3)
    with subprocess.Popen(endless, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as mpirun:
        try:
            assert mpirun.stdout.read(1)
            pids = ranks_of(mpirun)
            assert sorted(pids) == [0, 1, 2]
            os.kill(pids[rank], ending)
            said = mpirun.communicate(timeout=PATIENCE)[1].decode()
        finally:
            mpirun.terminate()
    assert mpirun.returncode == 128 + ending
    assert re.findall(r"rank (\d+) .* signal (\d+)", said) == [(str(rank), str(int(ending)))], said
    deadline = time.monotonic() + PATIENCE
    while any(map(is_running, pids.values())):
        assert time.monotonic() < deadline
        time.sleep(0.01)
