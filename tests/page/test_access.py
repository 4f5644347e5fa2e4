"""The page with the server's guards: its key, its origin, its content security policy, and a proxy."""

import os
import shutil
import socket
import subprocess

import pytest
from chat_page import saying, serve
from playwright.sync_api import Error, expect
from running import wait_until

NGINX = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("locked"), saying("Welcome"), "--api-key", "sesame") as running:
        yield running


def give_key(chat, key):
    chat.page.get_by_label("API key").fill(key)
    chat.page.keyboard.press("Enter")


def test_it_asks_for_the_key_once(visit, locked):
    chat = visit(locked.url)
    expect(chat.page.get_by_label("API key")).to_be_focused()
    chat.ask("Hello")
    give_key(chat, "wrong")
    expect(chat.error).to_have_text("The server refused that key.")
    give_key(chat, "sesame")
    chat.page.reload()
    chat.button("Send").click()
    expect(chat.questions).to_have_text(["Hello"])
    expect(chat.answers).to_have_text(["Welcome"])
    expect(chat.page.get_by_label("API key")).to_be_hidden()


@pytest.mark.skipif(not NGINX and "CHAKU_NO_SKIP" not in os.environ, reason="nginx is not installed")
def test_it_works_under_a_proxys_prefix_and_asks_for_nothing_outside_it(visit, locked, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    location = f"location /chaku/ {{ proxy_pass {locked.url}/; proxy_set_header Host $host; proxy_http_version 1.1; }}"
    http = f"access_log off; {paths} server {{ listen 127.0.0.1:{port}; {location} }}"
    (tmp_path / "nginx.conf").write_text(f"daemon off; master_process off; pid pid; events {{}} http {{ {http} }}")
    with subprocess.Popen([NGINX, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            wait_until(lambda: (tmp_path / "pid").exists() or nginx.poll() is not None)
            chat = visit(f"http://proxy.test:{port}/chaku")
            give_key(chat, "sesame")
            chat.ask("Hello")
            expect(chat.answers).to_have_text(["Welcome"])
            expect(chat.page.locator("#cache")).to_contain_text("KV cache")
        finally:
            nginx.kill()
    loaded = chat.page.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert loaded and all(url.startswith(f"http://proxy.test:{port}/chaku/") for url in loaded)


def test_a_page_of_another_origin_can_neither_drive_the_server_nor_frame_it(browser, server, locked):
    post = """(url) => {
      const body = JSON.stringify({ messages: [{ role: "user", content: "Hello" }] });
      const headers = { "Content-Type": "application/json" };
      const send = (mode) => fetch(`${url}/v1/chat/completions`, { method: "POST", headers, body, mode });
      return Promise.allSettled(["cors", "no-cors"].map(send));
    }"""
    frame = """(src) => new Promise((onload) => {
      document.body.append(Object.assign(document.createElement("iframe"), { src, onload: () => onload() }));
    })"""
    before = server.metric("prompt_tokens_total"), server.log().count("403 /v1/chat")
    with browser.new_page() as other:
        other.goto(f"{locked.url}/health")  # a document with no policy of its own
        other.evaluate(post, server.url)
        other.evaluate(frame, server.url)
        assert other.frames[1].url.startswith("chrome-error:")
    assert (server.metric("prompt_tokens_total"), server.log().count("403 /v1/chat")) == (before[0], before[1] + 2)


def test_the_policy_stops_markup_even_if_a_script_tried(browser, server):
    with browser.new_page() as page:
        page.goto(server.url)
        with pytest.raises(Error, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>bold</b>'")
