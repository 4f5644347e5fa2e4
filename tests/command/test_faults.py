"""`chaku pull` when the network, the hub or the disk fails, or the hub's answers are wrong."""

import fcntl
import json
import signal
import socket
import threading
import time
from dataclasses import replace

import pytest
from mock_hub import Answer, blob_name, redirect, refusal
from user import CHAKU, CHAT_MODEL, PATIENCE, files_of

FILES = files_of(CHAT_MODEL)
WEIGHTS = FILES["model.safetensors"]
BLOB = blob_name("model.safetensors", WEIGHTS)


def on_weights(hub, change):
    hub.fault = lambda request, answer: change(answer) if request.file == "model.safetensors" else None


def ranges(hub):
    return [request.headers.get("range") for request in hub.requests if request.file == "model.safetensors"]


def partial_file(user):
    return user.folder("owner/chat") / f"blobs/{BLOB}.incomplete"


def leave_partial(user, contents):
    partial_file(user).parent.mkdir(parents=True)
    partial_file(user).write_bytes(contents)


def assert_no_model(user):
    assert "does not exist" in user.error("tokenize", "-m", "owner/chat", "-p", "a")


def test_a_connection_that_breaks_is_resumed(user, hub):
    on_weights(hub, lambda answer: replace(answer, cut_at=12_000))
    assert files_of(user.pull("owner/chat")) == FILES
    assert ranges(hub) == [None, *(f"bytes={first}-" for first in range(12_000, len(WEIGHTS), 12_000))]


def test_ctrl_c_keeps_what_has_come_for_the_next_run(user, hub):
    release = threading.Event()
    on_weights(hub, lambda answer: replace(answer, cut_at=30_000, hold=release))
    process = user.start("pull", "owner/chat", HF_HUB_DOWNLOAD_TIMEOUT=PATIENCE)
    while not (partial_file(user).exists() and partial_file(user).stat().st_size == 30_000):
        assert process.poll() is None
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    process.communicate()
    release.set()
    assert_no_model(user)
    assert "owner/chat has 30.0 kB of unfinished downloads" in user.run("list").stderr
    on_weights(hub, lambda answer: answer)
    assert files_of(user.pull("owner/chat")) == FILES
    assert ranges(hub) == [None, "bytes=30000-"]


def test_a_connection_that_falls_silent_is_given_up_and_resumed(user, hub):
    release = threading.Event()
    on_weights(hub, lambda answer: replace(answer, cut_at=0, hold=release) if len(ranges(hub)) == 1 else answer)
    assert files_of(user.pull("owner/chat", HF_HUB_DOWNLOAD_TIMEOUT=1)) == FILES
    release.set()


@pytest.mark.parametrize(
    ("left", "asked"),
    [(WEIGHTS, []), (WEIGHTS + b"more", [None]), (bytes(100), ["bytes=100-", None]), (bytes(len(WEIGHTS)), [None])],
    ids=["whole", "too long", "damaged", "whole and damaged"],
)
def test_what_an_earlier_run_left_is_checked(user, hub, left, asked):
    leave_partial(user, left)
    assert files_of(user.pull("owner/chat")) == FILES
    assert ranges(hub) == asked
    assert not partial_file(user).exists()


def test_a_large_file_is_asked_for_a_gibibyte_at_a_time(user, hub):
    hub.edit_entry = lambda entry: entry.get("lfs", {}).update(size=2**30 + 150)
    on_weights(hub, lambda answer: Answer(206, bytes(100)) if len(ranges(hub)) < 3 else refusal(403))
    assert "status 403" in user.error("pull", "owner/chat")
    assert ranges(hub) == [f"bytes=0-{2**30 - 1}", f"bytes=100-{2**30 + 99}", "bytes=200-"]


def test_a_server_may_ignore_the_range(user, hub):
    leave_partial(user, WEIGHTS[:100])
    on_weights(hub, lambda answer: Answer(body=WEIGHTS))
    assert files_of(user.pull("owner/chat")) == FILES
    assert ranges(hub) == ["bytes=100-"]


def test_a_busy_server_is_asked_again_but_not_for_ever(user, hub):
    leave_partial(user, WEIGHTS[:100])
    on_weights(hub, lambda answer: refusal(503))
    assert "status 503. The same command resumes it" in user.error("pull", "owner/chat")
    assert ranges(hub) == ["bytes=100-"] * 4
    assert partial_file(user).read_bytes() == WEIGHTS[:100]


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"], ids=["SHA-256", "Git's hash"])
@pytest.mark.parametrize(("end", "words"), [(b"?", "arrived with the wrong checksum"), (b"??", "is longer than")])
def test_wrong_contents_are_not_kept(user, hub, name, end, words):
    hub.fault = lambda request, answer: Answer(body=answer.body[:-1] + end) if request.file == name else None
    assert f"{name} {words}" in user.error("pull", "owner/chat")
    assert list(user.cache.glob(f"*/blobs/{blob_name(name, FILES[name])}*")) == []
    assert_no_model(user)


def test_an_update_that_fails_leaves_the_old_revision(user, hub):
    old = user.pull("owner/chat")
    hub.repositories["owner/chat"] |= {"config.json": b"{}", "model.safetensors": b"new"}
    on_weights(hub, lambda answer: Answer(body=b"bad"))
    assert "wrong checksum" in user.error("pull", "owner/chat")
    assert user.pull("owner/chat", HF_HUB_OFFLINE=1) == old
    assert files_of(old) == FILES


def test_a_blob_that_was_cut_off_or_removed_is_fetched_again(user, hub):
    folder = user.pull("owner/chat")
    (folder / "model.safetensors").resolve().write_bytes(WEIGHTS[:100])
    (folder / "config.json").resolve().unlink()
    hub.requests.clear()
    assert files_of(user.pull("owner/chat")) == FILES
    assert hub.downloads() == ["config.json", "model.safetensors"]


def test_too_little_space_is_found_before_any_download(user, hub):
    hub.edit_entry = lambda entry: entry.get("lfs", {}).update(size=900 * 10**15)
    assert "the download needs 900 PB, and the disk of" in user.error("pull", "owner/chat")
    assert hub.downloads() == []
    assert not user.cache.exists()


def test_a_write_that_fails_is_an_error_and_can_be_resumed(user, hub):
    error = user.error("--fsize=20000", CHAKU, "pull", "owner/chat", program="prlimit")
    assert f"{BLOB}.incomplete cannot be written: File too large" in error
    assert files_of(user.pull("owner/chat")) == FILES
    assert ranges(hub) == [None, "bytes=20000-"]


def test_a_pull_waits_for_the_lock_and_takes_the_other_s_blob(user, hub):
    path = user.cache / f".locks/models--owner--chat/{BLOB}.lock"
    path.parent.mkdir(parents=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = user.start("pull", "owner/chat")
        assert any("Waiting for another process" in line for line in process.stderr)
        (user.folder("owner/chat") / "blobs" / BLOB).write_bytes(WEIGHTS)
    process.communicate(timeout=PATIENCE)
    assert (process.returncode, ranges(hub)) == (0, [])


def test_pulls_at_once_fetch_each_file_once(user, hub):
    processes = [user.start("pull", "owner/chat") for _ in range(4)]
    (path,) = {process.communicate(timeout=PATIENCE)[0].strip() for process in processes}
    assert files_of(user.home / path) == FILES
    assert sorted(hub.downloads()) == sorted(FILES)


@pytest.mark.parametrize(
    "path", ["../../../../x.gguf", "a/../../x.gguf", "{home}/x.gguf", "..\\x.gguf", "x\0.gguf", ""]
)
def test_no_file_name_leaves_the_cache(user, hub, path):
    hub.repositories["owner/model"] = {path.format(home=user.home): b"GGUF"}
    assert "would leave the cache" in user.error("pull", "owner/model")
    assert list(user.home.iterdir()) == []


@pytest.mark.parametrize("value", ["../" * 13 + "x", "../" * 21 + "x", "", 7])
def test_no_hash_or_revision_leaves_the_cache(user, hub, value):
    hub.edit_entry = lambda entry: entry.get("lfs", entry).update(oid=value)
    words = "does not answer as the hub does" if value == 7 else "no sound checksum"
    assert words in user.error("pull", "owner/chat")
    hub.fault = lambda request, answer: Answer(body=json.dumps({"sha": value}).encode())
    assert (words if value == 7 else "that is no commit") in user.error("pull", "owner/chat")
    assert list(user.home.iterdir()) == []


def test_the_hub_s_words_reach_no_terminal_as_escape_codes(user, hub):
    hub.fault = lambda request, answer: refusal(403, "", "no\x1b[2J")
    assert "status 403: no\\x1b[2J" in user.error("pull", "owner/chat")


def test_endless_answers_end(user, hub):
    hub.fault = lambda request, answer: redirect(request.target)
    assert "redirects more than 20 times" in user.error("pull", "owner/chat")
    hub.fault = lambda request, answer: replace(answer, headers={"Link": f'<{request.path}>; rel="next"'})
    assert "more than 100 pages" in user.error("pull", "owner/chat")
    hub.fault = lambda request, answer: Answer(body=b" " * (65 << 20))
    assert "more than 64 MiB" in user.error("pull", "owner/chat")


PASSING_FAULTS = [refusal(500), refusal(429), Answer(body=b"<html>Log in to this network")]


def test_the_hub_s_api_is_asked_again_but_not_for_ever(user, hub):
    hub.fault = lambda request, answer: [*PASSING_FAULTS, refusal(503)][len(hub.requests) - 1]
    assert "the hub cannot be reached" in user.error("pull", "owner/chat")
    assert len(hub.requests) == 4
    hub.requests.clear()
    hub.fault = lambda request, answer: refusal(503) if len(hub.requests) in (1, 3) else None
    assert files_of(user.pull("owner/chat")) == FILES


@pytest.mark.parametrize("path", ["/api/models/owner/chat/revision/main", "/api/models/owner/chat/tree/"])
def test_a_mirror_that_lacks_part_of_the_api_is_told_from_a_missing_model(user, hub, path):
    hub.fault = lambda request, answer: Answer(404) if request.path.startswith(path) else None
    error = user.error("pull", "owner/chat", HF_ENDPOINT=hub.url.replace("//", "//user:secret@"))
    assert error.startswith(f"error: {hub.url}{path}") and "status 404" in error and "HF_ENDPOINT" in error
    assert "?" not in error


@pytest.mark.parametrize("answer", [None, *PASSING_FAULTS, refusal(403), refusal(404), refusal(407)])
def test_a_cached_model_needs_no_hub(user, hub, answer):
    folder = user.pull("owner/chat")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        hub.fault = lambda request, sound: answer
        if answer is None:
            user.environment["HF_ENDPOINT"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        hub.requests.clear()
        user.run("decode", "-m", "owner/chat", "-p", "a", "-n", "1", "--threads", "1")
        assert hub.requests == []
        done = user.run("pull", "owner/chat")
        assert (done.stdout, "may not be the newest" in done.stderr) == (f"{folder}\n", True)
        assert "Trying again" not in done.stderr


def test_offline_nothing_is_asked(user, hub):
    for variable, value in ("HF_HUB_OFFLINE", "1"), ("HF_HUB_OFFLINE", "True"), ("TRANSFORMERS_OFFLINE", "yes"):
        assert "forbids a download" in user.error("pull", "owner/chat", **{variable: value})
    assert hub.requests == []
    folder = user.pull("owner/chat", HF_HUB_OFFLINE=0, TRANSFORMERS_OFFLINE=1)  # the first that is set decides
    hub.requests.clear()
    assert (user.pull("owner/chat", HF_HUB_OFFLINE="ON"), hub.requests) == (folder, [])


def test_a_log_gets_the_progress_unless_that_is_turned_off(user):
    assert f"pulling: 100% {sum(map(len, FILES.values())) / 1000:.1f} kB" in user.run("pull", "owner/chat").stderr
    assert "%" not in user.run("pull", "owner/chat", HF_HUB_CACHE="other", HF_HUB_DISABLE_PROGRESS_BARS=1).stderr
