"""The program serve on a free port of loopback, and plain ways to talk to it."""

import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

PROGRAMS = Path(os.environ.get("CHAKU_PROGRAMS", Path(__file__).resolve().parents[2] / "build/examples"))
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PATIENCE = 120  # seconds, after which a test fails and does not hang


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def with_model(flags: Sequence[str]) -> list[str]:
    """Adds the small model, unless the flags name one."""
    return [*flags] if "-m" in flags or "--model" in flags else ["-m", MODEL, *flags]


class Server:
    def __init__(self, *flags: str, environment: dict[str, str] | None = None) -> None:
        self.key = flags[flags.index("--api-key") + 1] if "--api-key" in flags else ""
        self.log_file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [PROGRAMS / "serve", *([] if "--port" in flags else ["--port", "0"]), *with_model(flags)],
            stdout=self.log_file,
            stderr=self.log_file,
            env=os.environ | (environment or {}),
        )
        wait_until(lambda: "listening on" in self.log() or self.process.poll() is not None)
        listening = re.search(r"listening on (http://127\.0\.0\.1:(\d+))", self.log())
        assert listening, self.log()
        self.url, self.port = listening[1], int(listening[2])

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self.log_file.close()

    def log(self) -> str:
        return Path(self.log_file.name).read_text()

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def send(self, path: str, body: Any = None, headers: dict[str, str] | None = None) -> http.client.HTTPConnection:
        """A GET if there is no body. A dict is sent as JSON, bytes as they are, and an iterator in chunks."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE)
        sent = json.dumps(body).encode() if isinstance(body, dict) else body
        method = "GET" if body is None else "POST"
        connection.request(method, path, sent, {"Content-Type": "application/json"} | (headers or {}))
        return connection

    def call(self, path: str, body: Any = None, headers: dict[str, str] | None = None) -> tuple[int, Any]:
        with self.send(path, body, headers).getresponse() as response:
            return response.status, json.load(response)

    def metrics_text(self) -> str:
        with self.send("/metrics", None, {"x-api-key": self.key}).getresponse() as response:
            return response.read().decode()

    def metric(self, name: str) -> int:
        return int(re.findall(rf"^chaku_{name} (\d+)$", self.metrics_text(), re.MULTILINE)[0])

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
