"""The server's guards and limits, clients that leave, and stopping."""

import contextlib
import gzip
import http.client
import json
import re
import signal
import subprocess
import urllib.parse
import zlib
from pathlib import Path

import pytest
import soak
from running import MODEL, PROGRAMS, Server, wait_until

PATH = "/v1/completions"
SHORT = {"prompt": "Hello", "max_tokens": 1}
ENDLESS = {"prompt": "Hello", "max_tokens": 100_000, "ignore_eos": True}
POST = b"POST /v1/completions HTTP/1.1\r\nContent-Type: application/json\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"


def exchange(server, request):
    """The head and the body of all that comes back."""
    with server.connect() as connection:
        connection.sendall(request)
        return connection.makefile("rb").read().split(b"\r\n\r\n", 1)


def error_status(head, body):
    """Also checks that the answer is an error object, and that no other follows it."""
    assert set(json.loads(body)["error"]) == {"message", "type", "param", "code"}
    return int(head.split()[1])


def status_of(server, request):
    return error_status(*exchange(server, request))


@pytest.fixture(scope="module", autouse=True)
def silent_connections(server):
    """They fall silent before the first test and are looked at in the last, so that no test waits for them."""
    with server.connect() as idle, server.connect() as halfway:
        halfway.sendall(POST + b"Content-Length: 9\r\n\r\n{")
        yield idle, halfway


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://example.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "example.test:8080"}, 403),
        ({"Host": "127.0.0.1.example.test"}, 403),
        ({"Content-Type": "text/plain; application/json"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({"Host": "LocalHost:1", "Content-Type": "Application/JSON; charset=utf-8"}, 200),
        ({"Host": "[::1]:1", "Range": "bytes=0-5", "Accept-Encoding": "gzip, br"}, 200),
    ],
)
def test_what_a_web_page_could_send_is_refused(server, headers, status):
    assert server.call(PATH, SHORT, headers)[0] == status


def test_the_body_of_a_refused_request_is_never_read_as_another(server):
    inner = b"GET /health HTTP/1.1\r\n\r\n"
    for padding in range(3950, 4000, 7):  # about where the first read of the socket ends
        head = f"POST {PATH} HTTP/1.1\r\nOrigin: null\r\nContent-Length: {padding + len(inner):5}\r\n\r\n"
        assert status_of(server, head.encode() + b" " * padding + inner) == 403


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"GET /nowhere HTTP/1.1\r\n\r\n", 404),
        (b"OPTIONS /v1/completions HTTP/1.1\r\n\r\n", 405),
        (b"GET /v1/completions HTTP/1.1\r\n\r\n", 405),
        (b"not HTTP\r\n\r\n", 400),
        (b"POST /v1/completions HTTP/1.1\r\nContent-Type: application/json\r\n\r\n", 411),
        (b"POST /v1/completions HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 9000000\r\n\r\n", 413),
        (b"GET /health HTTP/1.1\r\n" + b"A: b\r\n" * 20_000, 400),
        (b"GET /" + b"a" * 70_000, 400),
        (POST + b"Content-Length: -1\r\n\r\n", 400),
        (POST + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n", 400),
        (POST + b"Content-Length: 2\r\nContent-Encoding: br\r\n\r\n", 415),
        (POST + b"Content-Length: 99\r\nContent-Encoding: gzip\r\n\r\n{}", 400),
        (CHUNKED + b"not a size\r\n", 400),
        (CHUNKED + b"1;" + b"a" * 70_000, 400),
        (CHUNKED + b"0\r\n" + b"A: b\r\n" * 20_000, 400),
    ],
    ids=range(15),
)
def test_a_bad_request_is_answered_without_waiting_for_more(server, request_bytes, status):
    assert status_of(server, request_bytes) == status


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not valid JSON"),
        ('{"prompt": "a"}'.encode("utf-16"), "not valid JSON"),
        (b'{"prompt": "\\ud8"}', "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b"[" * 1_000_000, "64 levels"),
        (b"[" + b"0," * 600_000 + b"0]", "524288 JSON values"),
        (json.dumps(dict.fromkeys(range(2000))).encode(), "1024 keys"),
        ({"prompt": ["a"] * 33, "n": 2}, "limit of 64"),
        ({"prompt": [[1], [2, -1]]}, "prompt[1] must be"),
        ({"prompt": ""}, "prompt is empty"),
        ({"prompt": ["a", " " * 40_000]}, "prompt[1]: the prompt has more than the limit of 32 bytes for each token"),
        ({"prompt": "a", "best_of": 2}, "best_of"),
    ],
    ids=range(12),
)
def test_a_bad_body_is_refused_with_its_cause(server, body, words):
    status, answer = server.call(PATH, body)
    assert status == 400
    assert words in answer["error"]["message"]


def test_a_compressed_body_is_read_only_if_it_is_whole(server):
    body = b" " * 100_000 + json.dumps(SHORT).encode()
    members = gzip.compress(body[:-5]) + gzip.compress(body[-5:])
    assert server.call(PATH, members, {"Content-Encoding": "gzip"})[0] == 200
    assert server.call(PATH, zlib.compress(body), {"Content-Encoding": "Deflate"})[0] == 200
    assert server.call(PATH, members[:-1], {"Content-Encoding": "gzip"})[0] == 400


def test_a_client_that_asks_before_sending_its_body_is_told_to_go_on(server):
    body = json.dumps(SHORT).encode()
    with server.connect() as connection, connection.makefile("rb") as answer:
        connection.sendall(POST + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body))
        assert answer.readline() + answer.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert answer.readline() == b"HTTP/1.1 200 OK\r\n"


def test_head_has_no_body_and_a_path_is_percent_decoded(server):
    head, body = exchange(server, b"HEAD /health HTTP/1.1\r\n\r\n")
    assert (head.split()[1], body) == (b"200", b"")
    assert server.call("/v1/models/" + urllib.parse.quote(MODEL, safe=""))[1]["id"] == MODEL
    assert [server.call("/health" + rest)[0] for rest in ("?a=%", "%", "%4", "%zz", "%00")] == [200, *[404] * 4]


def test_a_stream_to_an_http_1_0_client_has_no_chunks(server):
    body = json.dumps(SHORT | {"stream": True}).encode()
    _, events = exchange(server, POST.replace(b"1.1", b"1.0") + b"Content-Length: %d\r\n\r\n" % len(body) + body)
    assert re.fullmatch(rb"(data: {.*}\n\n)+data: \[DONE]\n\n", events)


def test_the_limit_on_a_body_holds_however_it_is_sent(server):
    large = b" " * (9 << 20) + json.dumps(SHORT).encode()
    assert server.call(PATH, large)[0] == 413
    assert server.call(PATH, iter([large]))[0] == 413
    assert server.call(PATH, gzip.compress(large), {"Content-Encoding": "gzip"})[0] == 413
    assert server.call(PATH, iter(["\ufeff".encode(), large[2 << 20 :]]))[0] == 200


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_sequences(server, stream):
    cancelled = server.metric("requests_cancelled_total")
    connection = server.send(PATH, ENDLESS | {"stream": stream, "n": 2})
    wait_until(lambda: server.metric("requests_running") == 2)
    connection.close()
    wait_until(lambda: server.metric("requests_cancelled_total") == cancelled + 2)
    assert server.metric("requests_running") == 0


def test_the_key_is_checked_and_neither_it_nor_a_prompt_is_logged():
    with Server(environment={"CHAKU_API_KEY": "sesame"}) as server:
        for wrong in ("", "Bearer", "Bearer sesam", "Bearer sesamee", "Basic sesame", "sesame"):
            status, answer = server.call(PATH, SHORT, {"Authorization": wrong})
            assert (status, answer["error"]["code"]) == (401, "invalid_api_key")
        assert [server.call(path)[0] for path in ("/health", "/metrics", "/v1/models")] == [200, 401, 401]
        right = {"Authorization": "bearer sesame", "Host": "proxy.test"}
        assert server.call(PATH + "?sesame", {"prompt": "secret", "max_tokens": 1}, right)[0] == 200
        assert server.call(PATH, {"secret": 1}, right)[0] == 400
        assert server.call("/v1/models/secret", None, right)[0] == 404
        server.process.terminate()
        assert server.process.wait() == 0
        assert "200 /v1/completions" in server.log()
        assert "sesame" not in server.log()
        assert "secret" not in server.log()


def test_a_full_queue_is_refused_and_probes_still_answer():
    with Server("--max-requests", "2") as server, contextlib.ExitStack() as stack:
        for _ in range(2):
            stack.callback(server.send(PATH, ENDLESS).close)
        wait_until(lambda: server.metric("requests_running") == 2)
        status, answer = server.call(PATH, SHORT)
        assert (status, answer["error"]["code"]) == (429, "queue_full")
        assert server.call("/health")[0] == 200
        stack.close()
        wait_until(lambda: server.call(PATH, SHORT)[0] == 200)
        assert len(server.call("/v1/embeddings", {"input": ["a"] * 5})[1]["data"]) == 5  # more than the queue holds


def test_sigterm_lets_requests_finish_and_refuses_new_ones():
    with Server() as server:
        endless = server.send(PATH, ENDLESS)
        whole, streamed = (server.send(PATH, ENDLESS | {"max_tokens": 60, "stream": flag}) for flag in (False, True))
        wait_until(lambda: server.metric("prompt_tokens_total") == 3)
        server.process.terminate()
        wait_until(lambda: server.call("/health")[0] == 503)
        assert server.call(PATH, SHORT)[0] == 503
        assert json.load(whole.getresponse())["usage"]["completion_tokens"] == 60
        assert streamed.getresponse().read().endswith(b"data: [DONE]\n\n")
        endless.close()
        assert server.process.wait() == 0


def test_a_second_signal_stops_at_once():
    with Server() as server:
        endless = server.send(PATH, ENDLESS)
        wait_until(lambda: server.metric("requests_running") == 1)
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: "stopping" in server.log())
        server.process.terminate()
        assert server.process.wait() == -signal.SIGTERM
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            endless.getresponse()


def test_a_bad_start_is_one_message(server):
    for flags, words in [
        (["--port", str(server.port)], "Address already in use"),
        (["--port", "0", "--cache-memory", "64"], "too small"),
        (["--port", "0", "--port", "1"], "--port is given 2 times"),
        (["--api-key", ""], "--api-key is empty"),
    ]:
        result = subprocess.run([PROGRAMS / "serve", "-m", MODEL, *flags], capture_output=True, text=True, check=False)
        assert result.returncode == 1
        assert words in result.stderr


def test_mixed_requests_under_a_tight_budget_get_their_lone_answers():
    outcomes, _ = soak.run(100)
    assert outcomes["equal"] > 40


def test_the_manual_names_every_flag():
    manual = (Path(__file__).parents[2] / "docs/programs.md").read_text()
    flags = re.findall(r"^  (?:-[^h],)?(--[a-z-]+)", subprocess.getoutput(f"'{PROGRAMS}/serve' --help"), re.MULTILINE)
    assert len(flags) > 15
    assert [flag for flag in flags if f"`{flag}" not in manual] == []


def test_a_client_that_falls_silent_is_not_waited_for(silent_connections):
    idle, halfway = silent_connections
    assert error_status(*halfway.makefile("rb").read().split(b"\r\n\r\n", 1)) == 400
    assert idle.recv(1) == b""
