"""The fixtures: a hub, and a user of it whose home is empty."""

import os
import pty
import select
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from mock_hub import Files, Hub, blob_name, serving

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = ROOT / "build/examples"
CHAKU = PROGRAMS / "chaku"
CHAT_MODEL = ROOT / "tests/answers/lfm2_chat"
PATIENCE = 300  # seconds, after which a test fails instead of hanging


def files_of(folder: Path) -> Files:
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


class Terminal:
    """A command on a pseudo-terminal of its own."""

    def __init__(self, command: list[str], environment: dict[str, str], folder: Path) -> None:
        self.screen, device = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command], stdin=device, stdout=device, stderr=device, env=environment, cwd=folder
        )
        os.close(device)

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.screen)

    def type(self, keys: str) -> None:
        os.write(self.screen, keys.encode())

    def read_until(self, words: str | None = None) -> str:
        """What it shows next, up to these words or to its end."""
        shown = b""
        while not (words and shown.endswith(words.encode())):
            assert select.select([self.screen], [], [], PATIENCE)[0], shown
            try:
                shown += os.read(self.screen, 1)
            except OSError:
                assert words is None, shown
                break
        return shown.decode(errors="replace")


class User:
    def __init__(self, home: Path, endpoint: str) -> None:
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.environment = {"HOME": str(home), "PATH": os.environ["PATH"], "HF_ENDPOINT": endpoint}

    def start(self, *arguments: object, program: object = CHAKU, **variables: object) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [str(word) for word in (program, *arguments)],
            env=self.environment | {name: str(value) for name, value in variables.items()},
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments: object, status: int = 0, **options: Any) -> subprocess.CompletedProcess[str]:
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=PATIENCE)
        assert process.returncode == status, err
        return subprocess.CompletedProcess(process.args, status, out, err)

    def error(self, *arguments: object, **options: Any) -> str:
        done = self.run(*arguments, status=1, **options)
        assert done.stdout == ""
        return done.stderr[done.stderr.index("error: ") :]

    def pull(self, name: str, **variables: Any) -> Path:
        return Path(self.run("pull", name, **variables).stdout.removesuffix("\n"))

    def download_as_hf(self, hub: Hub, name: str, *paths: str) -> Path:
        """Leaves these files in the cache as `hf download` does, which takes a second to start."""
        folder = self.folder(name)
        snapshot = folder / "snapshots" / hub.commit(name)
        for path in paths:
            contents = hub.repositories[name][path]
            blob, link = folder / "blobs" / blob_name(path, contents), snapshot / path
            for made in blob.parent, link.parent, folder / "refs":
                made.mkdir(parents=True, exist_ok=True)
            blob.write_bytes(contents)
            link.symlink_to(os.path.relpath(blob, link.parent))
        (folder / "refs/main").write_text(snapshot.name)
        return snapshot

    def at_terminal(self, *arguments: object, program: object = CHAKU, **variables: str) -> Terminal:
        return Terminal([str(word) for word in (program, *arguments)], self.environment | variables, self.home)

    def folder(self, name: str) -> Path:
        return self.cache / f"models--{name.replace('/', '--')}"


@pytest.fixture
def hub() -> Iterator[Hub]:
    with serving(Hub()) as running:
        running.repositories["owner/chat"] = files_of(CHAT_MODEL)
        yield running


@pytest.fixture
def user(tmp_path: Path, hub: Hub) -> User:
    (tmp_path / "home").mkdir()
    return User(tmp_path / "home", hub.url)
