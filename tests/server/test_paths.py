"""What holds for every path: the access rules, the limits, cancelling, and streams that are never silent."""

import contextlib
import json
import shutil

import pytest
from agent_model import CALL, CHAT_TOOLS, ENDLESS, GREET, events_of
from openai.types.responses import ResponseFailedEvent
from running import Server, wait_until
from safetensors.numpy import load_file, save_file
from scripted import ASKED, write_model


def bodies(text):
    messages = {"messages": [{"role": "user", "content": text}]}
    return {
        "/v1/chat/completions": messages,
        "/v1/completions": {"prompt": text, "max_tokens": -1},
        "/v1/responses": {"input": text},
        "/v1/messages": messages | {"max_tokens": 1_000_000},
        "/v1/responses/input_tokens": {"input": text},
        "/v1/messages/count_tokens": messages,
        "/tokenize": messages,
        "/detokenize": {"tokens": list(text.encode())},
    }


POSTS = list(bodies(""))
STREAMS = POSTS[:4]
KEY = {"Authorization": "Bearer sesame"}


@pytest.fixture(scope="module")
def narrow(agent_flags, tmp_path_factory):
    """It runs one request at a time, and its context is too long to fill."""
    folder = tmp_path_factory.mktemp("long")
    shutil.copytree(agent_flags[1], folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text()) | {"max_position_embeddings": 1 << 20}
    (folder / "config.json").write_text(json.dumps(config))
    return "-m", str(folder), "--parallel", "1"


def test_every_path_has_the_same_access_rules(agent_flags, agent_server):
    with Server(*agent_flags, "--api-key", "sesame") as server:
        for path, body in bodies(GREET).items():
            headers = [KEY, {"x-api-key": "sesame"}, {}, {"x-api-key": "x"}, KEY | {"Origin": "null"}]
            headers += [KEY | {"Content-Type": "text/plain"}]
            assert [server.call(path, body, one)[0] for one in headers] == [200, 200, 401, 401, 403, 415], path
            assert agent_server.call(path, body, {"Host": "example.test"})[0] == 403
        assert [server.call("/v1/responses/resp_secret", None, one)[0] for one in ({}, KEY)] == [401, 404]
        assert server.call("/v1/responses/compact", {}, KEY)[0] == 404
        assert "secret" not in server.log()


@pytest.mark.parametrize("path", POSTS)
def test_every_path_has_the_same_limits(agent_server, path):
    for body, headers, status, words in [
        (b"{}", {"Content-Length": "9000000"}, 413, "larger than the limit"),
        (b"[" * 99, {}, 400, "64 levels"),
        (bodies(GREET)[path] | {"typo": 1}, {}, 400, "typo is not a field"),
        (bodies("a" * 270_000)[path], {}, 400, "32 bytes for each token"),
    ]:
        got, answer = agent_server.call(path, body, headers)
        assert (got, answer.get("type")) == (status, "error" if path.startswith("/v1/messages") else None)
        assert words in answer["error"]["message"]


def test_every_path_takes_a_place(narrow):
    with Server(*narrow, "--max-connections", "1") as server:
        with contextlib.closing(server.send(POSTS[0], bodies(ENDLESS)[POSTS[0]])):
            wait_until(lambda: server.metric("requests_running") == 1)
            assert {server.call(path, body)[0] for path, body in bodies(GREET).items()} == {429}
        wait_until(lambda: server.call(POSTS[0], bodies(GREET)[POSTS[0]])[0] == 200)


def test_a_client_that_leaves_is_cancelled_on_every_path(narrow):
    with Server(*narrow) as server:
        for path in STREAMS:
            for stream in (False, True):
                with contextlib.closing(server.send(path, bodies(ENDLESS)[path] | {"stream": stream})):
                    wait_until(lambda: server.metric("requests_running") == 1)
                wait_until(lambda: server.metric("requests_running") == 0)
        assert server.metric("requests_cancelled_total") == 2 * len(STREAMS)


def test_a_stream_that_must_wait_reports_its_progress_and_then_goes_on(narrow):
    def events(response):
        return (json.loads(line[6:]) for line in response if line.startswith(b"data: {"))

    with Server(*narrow) as server:
        ahead = server.send(POSTS[0], bodies(ENDLESS)[POSTS[0]])
        wait_until(lambda: server.metric("requests_running") == 1)
        streams = [events(server.send(path, bodies(GREET)[path] | {"stream": True}).getresponse()) for path in STREAMS]
        chat, completion, response, message = (next(one for one in own if "prompt_progress" in one) for own in streams)
        size = server.call("/tokenize", bodies(GREET)["/tokenize"])[1]["count"]
        assert chat["prompt_progress"] | {"time_ms": 0} == {"total": size, "cache": 0, "processed": 0, "time_ms": 0}
        assert chat["choices"][0]["delta"] == {"role": "assistant", "content": ""}
        assert completion["choices"][0]["text"] == ""
        assert (response["type"], message["type"]) == ("response.in_progress", "ping")
        ahead.close()
        assert all("STOP and more" in json.dumps(list(own)) for own in streams)


def test_a_stream_that_fails_ends_with_its_apis_error(tmp_path):
    ids = write_model(tmp_path, {ASKED: ["Hi"], "Hi": [" there"]})
    tensors = load_file(tmp_path / "model.safetensors")
    tensors["model.embed_tokens.weight"][ids["Hi"]] = float("nan")
    save_file(tensors, tmp_path / "model.safetensors")
    with Server("-m", str(tmp_path)) as server:
        *_, error, failed = events_of(server, "/v1/responses", {"input": "a"})
        assert (error["type"], error["sequence_number"] + 1) == ("error", failed["sequence_number"])
        assert ResponseFailedEvent.model_validate(failed).response.error.message == error["message"]
        assert server.call("/v1/responses/" + failed["response"]["id"])[0] == 404
        *before, error = events_of(server, "/v1/messages", bodies("a")["/v1/messages"])
        assert (before[-1]["delta"]["text"], error["error"]["type"]) == ("Hi", "api_error")
        assert [server.call(path, bodies("a")[path])[0] for path in ("/v1/responses", "/v1/messages")] == [500, 500]


def test_a_chat_completions_arguments_stream_as_they_are_written(agent_server):
    def function(stream, **fields):
        body = bodies(CALL)[POSTS[0]] | {"tools": CHAT_TOOLS, "stream": stream} | fields
        with agent_server.send(POSTS[0], body).getresponse() as response:
            if not stream:
                return json.load(response)["choices"][0]["message"]["tool_calls"][0]["function"]
            deltas = [json.loads(line[6:])["choices"][0]["delta"] for line in response if line.startswith(b"data: {")]
        first, *rest = (call["function"] for delta in deltas for call in delta.get("tool_calls", []))
        return first | {"arguments": "".join(one["arguments"] for one in rest)}

    whole = function(False)
    assert function(True) == whole
    begun = function(True, max_tokens=3)["arguments"]
    assert "<c>" in begun
    assert whole["arguments"].startswith(begun)
    assert begun != whole["arguments"]
