"""examples/nginx.conf, before two copies of serve."""

import http.client
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from running import PATIENCE, Server, wait_until

NGINX = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
pytestmark = pytest.mark.skipif(not NGINX and "CHAKU_NO_SKIP" not in os.environ, reason="nginx is not installed")


@pytest.fixture(scope="module")
def copies():
    with Server("--threads", "1") as first, Server("--threads", "1") as second:
        yield first, second


@pytest.fixture(scope="module")
def send(copies, tmp_path_factory):
    """Posts a chat to nginx, whose configuration differs from the example only in its addresses."""
    folder = tmp_path_factory.mktemp("nginx")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    example = (Path(__file__).resolve().parents[2] / "examples/nginx.conf").read_text()
    ports = {"10.0.0.1:8080": copies[0].port, "10.0.0.2:8080": copies[1].port, "127.0.0.1:8000": port}
    for address, own in ports.items():
        assert example.count(address) == 1
        example = example.replace(address, f"127.0.0.1:{own}")
    paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = f"daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {paths}\n{example} }}"
    (folder / "nginx.conf").write_text(main)

    def post(body, host="localhost"):
        connection = http.client.HTTPConnection("127.0.0.1", port, PATIENCE)
        headers = {"Content-Type": "application/json", "Host": host}
        connection.request("POST", "/v1/chat/completions", json.dumps({"max_tokens": 1} | body), headers)
        return connection.getresponse()

    with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            wait_until(lambda: (folder / "pid").exists() or nginx.poll() is not None)
            yield post
        finally:
            nginx.kill()


def route(send, copies, body):
    """Which copy took a request, and its answer."""
    before = copies[1].metric("prompt_tokens_total")
    with send(body) as response:
        assert response.status == 200
        answer = json.load(response)
    return int(copies[1].metric("prompt_tokens_total") > before), answer


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: {"role": "user", "content": text},
        lambda text: {"content": text, "role": "user"},
        lambda text: {"content": [{"type": "text", "text": text}], "role": "user"},
    ],
    ids=["role_first", "content_first", "parts"],
)
def test_a_conversation_stays_with_its_cache_and_conversations_spread(send, copies, spell):
    used = []
    while len(used) < 4 or len(set(used)) < 2:
        assert len(used) < 40
        messages = [{"role": "system", "content": '{"role": "user"}'}, spell(f'}}]\\" Say {len(used)}.')]
        first, answer = route(send, copies, {"messages": messages})
        messages += [{"role": "assistant", "content": "No."}, spell("Why not?")]
        second, reply = route(send, copies, {"messages": messages})
        assert second == first
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] >= answer["usage"]["prompt_tokens"]
        used.append(first)


def test_a_prompt_cache_key_counts_before_the_messages_and_a_large_body_is_read(send, copies):
    bodies = [{"messages": [{"role": "user", "content": f"{n}"}], "prompt_cache_key": "k"} for n in range(8)]
    bodies += [{"metadata": {"padding": 'a"' * 2_500_000}} | body for body in bodies[:3]]
    assert len({route(send, copies, body)[0] for body in bodies}) == 1


def test_tokens_stream_and_the_guard_on_the_host_holds(send, copies):
    body = {"messages": [{"role": "user", "content": "Hi"}], "stream": True, "max_tokens": 4000, "ignore_eos": True}
    with send(body) as response:
        assert response.readline().startswith(b"data: ")
        wait_until(lambda: sum(copy.metric("requests_running") for copy in copies) == 1)
    wait_until(lambda: sum(copy.metric("requests_running") for copy in copies) == 0)
    with send(body, host="example.com") as response:
        assert response.status == 403


def test_the_other_copy_takes_over_from_one_that_is_stopping_or_down(send, copies):
    body = {"messages": [{"role": "user", "content": "Hello"}]}
    owner = copies[route(send, copies, body)[0]]
    endless = body | {"stream": True, "max_tokens": 4000, "ignore_eos": True}
    with send(endless) as in_hand:
        in_hand.readline()
        owner.process.terminate()
        wait_until(lambda: owner.call("/health")[0] == 503)
        with send(body) as response:
            assert response.status == 200
    owner.process.kill()
    owner.process.wait()
    with send(body) as response:
        assert response.status == 200
