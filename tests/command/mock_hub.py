"""A Hugging Face hub on loopback: the three requests that a download makes, and any fault that a test asks for."""

import hashlib
import json
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

Files = dict[str, bytes]


@dataclass
class Request:
    method: str
    target: str  # as it was sent, which to a proxy is a whole URL
    headers: dict[str, str]  # by their names in lower case

    @property
    def path(self) -> str:
        return unquote(urlsplit(self.target).path)

    @property
    def file(self) -> str | None:
        """The file whose contents it gets, if any."""
        is_download = self.method == "GET" and "/resolve/" in self.path
        return self.path.split("/resolve/")[1].split("/", 1)[1] if is_download else None


@dataclass
class Answer:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    cut_at: int | None = None  # the connection closes after this many bytes of the body
    hold: threading.Event | None = None  # and before that, it waits for this


def refusal(status: int, code: str = "", message: str = "") -> Answer:
    headers = {"X-Error-Code": code, "X-Error-Message": message}
    return Answer(status, json.dumps({"error": message}).encode(), {k: v for k, v in headers.items() if v})


def redirect(location: str, status: int = 302) -> Answer:
    return Answer(status, b"Found. Redirecting", {"Location": location})


def git_hash(contents: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(contents) + contents).hexdigest()


def tree_entry(path: str, contents: bytes) -> dict[str, Any]:
    entry = {"type": "file", "path": path, "size": len(contents), "oid": git_hash(contents)}
    if not path.endswith((".safetensors", ".gguf", ".bin", ".onnx")):
        return entry
    lfs = {"oid": hashlib.sha256(contents).hexdigest(), "size": len(contents), "pointerSize": 134}
    return entry | {"oid": git_hash(json.dumps(lfs).encode()), "lfs": lfs}


def blob_name(path: str, contents: bytes) -> str:
    entry = tree_entry(path, contents)
    return entry.get("lfs", entry)["oid"]


class Hub:
    def __init__(self) -> None:
        self.url = ""
        self.repositories: dict[str, Files] = {}
        self.requests: list[Request] = []
        self.page_size = 1000
        self.edit_entry: Callable[[dict[str, Any]], object] = lambda entry: None
        # Gets each request and the sound answer to it, and may return another.
        self.fault: Callable[[Request, Answer], Answer | None] = lambda request, answer: None

    def commit(self, name: str) -> str:
        return hashlib.sha1(repr(self.repositories[name]).encode()).hexdigest()

    def downloads(self) -> list[str]:
        return [request.file for request in self.requests if request.file]

    def answer(self, request: Request) -> Answer:
        self.requests.append(request)
        answer = self.sound_answer(request)
        return self.fault(request, answer) or answer

    def sound_answer(self, request: Request) -> Answer:
        owner, repository, kind, _, *rest = request.path.removeprefix("/api/models").split("/", 5)[1:]
        name = next((name for name in self.repositories if name.lower() == f"{owner}/{repository}".lower()), None)
        if name is None:
            is_stranger = "authorization" not in request.headers
            return refusal(401, "", "Invalid username or password.") if is_stranger else refusal(404, "RepoNotFound")
        if kind == "revision":
            return Answer(body=json.dumps({"id": name, "sha": self.commit(name)}).encode())
        return self.tree_page(request, name) if kind == "tree" else self.contents(request, name, rest[0])

    def tree_page(self, request: Request, name: str) -> Answer:
        files = self.repositories[name]
        entries = [tree_entry(path, contents) for path, contents in files.items()]
        for entry in entries:
            self.edit_entry(entry)
        folders = sorted({path.rpartition("/")[0] for path in files} - {""})
        entries += [{"type": "directory", "path": folder, "size": 0, "oid": "0" * 40} for folder in folders]
        first = int(parse_qs(urlsplit(request.target).query).get("cursor", ["0"])[0])
        end = first + self.page_size
        link = {"Link": f'<{self.url}{request.path}?recursive=true&cursor={end}>; rel="next"'}
        return Answer(body=json.dumps(entries[first:end]).encode(), headers=link if end < len(entries) else {})

    def contents(self, request: Request, name: str, path: str) -> Answer:
        if path not in self.repositories[name]:
            return refusal(404, "EntryNotFound", "Entry not found")
        body = self.repositories[name][path]
        headers = {"X-Repo-Commit": self.commit(name), "ETag": f'"{blob_name(path, body)}"'}
        if "range" not in request.headers:
            return Answer(200, body, headers)
        first, last = request.headers["range"].removeprefix("bytes=").split("-")
        part = body[int(first) : int(last or len(body)) + 1]
        return Answer(206, part, headers | {"Content-Range": f"bytes {first}-{int(first) + len(part) - 1}/{len(body)}"})


@contextmanager
def serving(hub: Hub, host: str = "127.0.0.1", port: int = 0, tls: ssl.SSLContext | None = None) -> Iterator[Hub]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            answer = hub.answer(Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}))
            self.send_response(answer.status)
            for name, value in (answer.headers | {"Content-Length": str(len(answer.body))}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(answer.body[: answer.cut_at])
                self.close_connection = answer.cut_at is not None
                if answer.hold:
                    answer.hold.wait()

        do_HEAD = do_GET

        def handle(self) -> None:
            with suppress(OSError):  # a client may hang up
                super().handle()

        def log_message(self, format: str, *args: object) -> None:
            pass

    with ThreadingHTTPServer((host, port), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        hub.url = f"{'https' if tls else 'http'}://{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield hub
        finally:
            server.shutdown()
