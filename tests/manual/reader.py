"""A reader of the manual, who types its commands into a scratch copy of the checkout."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from commands import LARGER_MODELS, LISTENING, SMALL_MODEL, TEXTS, TINY
from huggingface_hub import try_to_load_from_cache
from pages import ROOT
from running import PATIENCE, wait_until

TYPED = "What is the capital of France?\n"  # on standard input


def link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def write_hub(hub: Path, small_model: str) -> None:
    """A Hugging Face cache with the manual's models. The small one is real, unless another is given."""
    small_model = small_model or os.path.dirname(str(try_to_load_from_cache(SMALL_MODEL, "config.json")))
    commit = "0" * 40
    for name, folder in (dict.fromkeys(LARGER_MODELS, TINY) | {SMALL_MODEL: small_model}).items():
        cached = hub / f"models--{name.replace('/', '--')}"
        for file in (ROOT / folder).iterdir():
            link(cached / "snapshots" / commit / file.name, file)
        (cached / "refs").mkdir()
        (cached / "refs/main").write_text(commit)


class Reader:
    def __init__(self, home: Path) -> None:
        """The checkout's sources and built programs are links. Its build/ and docs/ are its own, to write in."""
        self.home, self.folder = home, home / "chaku"
        built = [*ROOT.glob("build/*.a"), *ROOT.glob("build/examples/*"), *ROOT.glob("build/bench/*")]
        sources = [one for one in ROOT.iterdir() if one.name not in ("build", "docs", ".git")]
        for one in sources + [one for one in built if one.is_file() and one.suffix != ".cmake"]:
            link(self.folder / one.relative_to(ROOT), one)
        (self.folder / "docs").mkdir()
        for name in TEXTS:
            (self.folder / name).write_text((ROOT / "LICENSE").read_text() * 6)
        self.server: subprocess.Popen[bytes] | None = None
        self.address = ""

    def environment(self, model: str) -> dict[str, str]:
        hub = self.home / f"hub-{Path(model).name}"
        if not hub.exists():
            write_hub(hub, model)
        path = [ROOT / "build/examples", Path(sys.executable).parent, os.environ["PATH"]]
        return os.environ | {
            "HOME": str(self.home),
            "PATH": os.pathsep.join(map(str, path)),
            "HF_HUB_CACHE": str(hub),
            "HF_HUB_OFFLINE": "1",
            "CMAKE_GENERATOR": "Ninja",
            "no_proxy": "localhost",
            # Two ranks on whatever cores there are, and in a container
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_rmaps_base_oversubscribe": "1",
            "OMPI_MCA_mpi_yield_when_idle": "1",
        }

    def run(self, script: str, model: str = "") -> str:
        """All that it prints. It must succeed."""
        result = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=self.folder,
            env=self.environment(model),
            input=TYPED,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=PATIENCE,
            check=False,
        )
        assert result.returncode == 0, f"{script}\n{result.stdout}"
        return result.stdout

    def serve(self, script: str, model: str = "") -> str:
        """Starts a server on a free port, in place of the last one, and returns what it has printed."""
        self.stop_server()
        log = self.home / "server.log"
        with log.open("w") as file:
            server = self.server = subprocess.Popen(
                ["bash", "-euc", script.replace(" --port 8080", "") + " --port 0"],
                cwd=self.folder,
                env=self.environment(model),
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        wait_until(lambda: re.search(rf"{LISTENING}\d+\D", log.read_text()) or server.poll() is not None)
        assert server.poll() is None, f"{script}\n{log.read_text()}"
        self.address = "localhost:" + re.findall(rf"{LISTENING}(\d+)", log.read_text())[0]
        return log.read_text()

    def stop_server(self) -> None:
        if self.server and self.server.poll() is None:
            os.killpg(self.server.pid, signal.SIGKILL)
            self.server.wait()
