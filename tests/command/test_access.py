"""Tokens, refusals, redirects, TLS and proxies."""

import ssl
import subprocess
from dataclasses import replace

import pytest
from mock_hub import Hub, redirect, refusal, serving
from user import CHAT_MODEL, files_of

FILES = files_of(CHAT_MODEL)


def tokens(hub):
    return {request.headers.get("authorization") for request in hub.requests}


def mirror_of(hub):
    mirror = Hub()
    mirror.repositories = hub.repositories
    return mirror


def test_the_token_is_looked_for_where_huggingface_hub_looks(user, hub):
    def sent(**variables):
        hub.requests.clear()
        user.environment |= variables
        user.pull("owner/chat")
        (token,) = tokens(hub)
        return token

    assert sent() is None
    for name in ".cache/huggingface/token", "xdg/huggingface/token", "hf/token", "file":
        (user.home / name).parent.mkdir(parents=True, exist_ok=True)
        (user.home / name).write_text(name + "\n")
    assert sent() == "Bearer .cache/huggingface/token"
    assert sent(XDG_CACHE_HOME=f"{user.home}/xdg") == "Bearer xdg/huggingface/token"
    assert sent(HF_HOME="~/hf") == "Bearer hf/token"
    assert sent(HF_TOKEN_PATH="~/file", HF_TOKEN="") == "Bearer file"
    assert sent(HF_TOKEN_PATH="$HOME/hf/token") == "Bearer hf/token"
    assert sent(HUGGING_FACE_HUB_TOKEN="older") == "Bearer older"
    assert sent(HF_TOKEN=" newer\r\n") == "Bearer newer"
    assert sent(HF_HUB_DISABLE_IMPLICIT_TOKEN="1") is None


def test_a_token_cannot_add_a_header_and_is_never_shown(user, hub):
    error = user.error("pull", "owner/chat", HF_TOKEN="secret\r\nX-More: 1")
    assert ("not printable ASCII" in error, "secret" in error, hub.requests) == (True, False, [])


def test_an_unknown_model_and_a_bad_token_are_told_apart(user, hub):
    stranger = user.error("pull", "owner/absent")
    assert "has no model owner/absent" in stranger and "Check the name" in stranger and "set HF_TOKEN" in stranger
    assert "check that your token may read it" in user.error("pull", "owner/absent", HF_TOKEN="t")
    hub.fault = lambda request, answer: refusal(401, "", "Invalid credentials in Authorization header")
    assert "does not accept your token" in user.error("pull", "owner/chat", HF_TOKEN="t")
    assert not user.cache.exists()


def test_a_gated_model_says_where_to_ask(user, hub):
    def gate(request, answer):
        token = request.headers.get("authorization")
        if "/resolve/" in request.path and token != "Bearer member":
            return refusal(403 if token else 401, "GatedRepo", "Access to model owner/chat is restricted.")

    hub.fault = gate
    ask = f"owner/chat is gated. Ask for access at {hub.url}/owner/chat, and "
    assert ask + "then set HF_TOKEN" in user.error("pull", "owner/chat")
    hub.edit_entry = lambda entry: entry.get("lfs", {}).update(oid="*" * 64)  # a hub may hide these too
    assert ask + "check that your token" in user.error("pull", "owner/chat", HF_TOKEN="other")
    assert not user.cache.exists()
    hub.edit_entry = lambda entry: None
    assert files_of(user.pull("owner/chat", HF_TOKEN="member")) == FILES


def test_the_token_follows_a_relative_redirect_as_to_a_renamed_repository(user, hub):
    hub.fault = lambda request, answer: (
        redirect(request.target.replace("/old/", "/chat/"), 307) if "/old/" in request.path else None
    )
    assert files_of(user.pull("owner/old", HF_TOKEN="secret", HF_ENDPOINT=hub.url + "/")) == FILES
    assert tokens(hub) == {"Bearer secret"}


@pytest.mark.parametrize("other", ["host", "port"])
def test_the_token_follows_no_redirect_or_link_to_another_origin(user, hub, other):
    address = ("127.0.0.2", int(hub.url.rpartition(":")[2])) if other == "host" else ("127.0.0.1", 0)
    with serving(mirror_of(hub), *address) as store:

        def send_away(request, answer):
            if "Link" in answer.headers:
                return replace(answer, headers={"Link": answer.headers["Link"].replace(hub.url, store.url)})
            return redirect(store.url + request.target) if "/resolve/" in request.path else None

        hub.fault, hub.page_size = send_away, 2
        store.fault = lambda request, answer: replace(answer, cut_at=50_000)
        assert files_of(user.pull("owner/chat", HF_TOKEN="secret")) == FILES
    assert (tokens(hub), tokens(store)) == ({"Bearer secret"}, {None})
    assert any("cursor=2" in request.target for request in store.requests)
    assert store.requests[-1].headers["range"] == "bytes=50000-"


def test_a_redirect_cannot_name_a_local_file(user, hub):
    hub.fault = lambda request, answer: redirect((CHAT_MODEL / request.file).as_uri()) if request.file else None
    assert "is not a URL of HTTP or HTTPS" in user.error("pull", "owner/chat")
    assert "HF_ENDPOINT must begin with https://" in user.error("pull", "owner/chat", HF_ENDPOINT=user.home.as_uri())


def test_https_is_verified_and_never_left(user, hub, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hub"
    make += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(mirror_of(hub), tls=tls) as secure:
        user.environment |= {"HF_ENDPOINT": secure.url, "HF_TOKEN": "secret"}
        assert "SSL_CERT_FILE" in user.error("pull", "owner/chat")
        assert secure.requests == []
        secure.fault = lambda request, answer: redirect(hub.url + request.target) if request.file else None
        assert "which is not encrypted" in user.error("pull", "owner/chat", SSL_CERT_FILE=certificate)
        assert hub.requests == []
        secure.fault = lambda request, answer: None
        assert files_of(user.pull("owner/chat", SSL_CERT_FILE=certificate)) == FILES


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY"])
def test_a_proxy_is_used_unless_no_proxy_names_the_host(user, hub, variable):
    with serving(mirror_of(hub)) as proxy:
        assert files_of(user.pull("owner/chat", **{variable: proxy.url})) == FILES
        assert (hub.requests, all(request.target.startswith(hub.url) for request in proxy.requests)) == ([], True)
        proxy.requests.clear()
        user.pull("owner/chat", **{variable: proxy.url}, NO_PROXY="127.0.0.1")
        assert (proxy.requests, len(hub.requests)) == ([], 2)
        # This proxy opens no tunnel, and says so with 501.
        secure = hub.url.replace("p:", "ps:")
        assert " 501" in user.run("pull", "owner/chat", HTTPS_PROXY=proxy.url, HF_ENDPOINT=secure).stderr
