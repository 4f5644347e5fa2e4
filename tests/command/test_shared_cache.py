"""One cache for chaku and for huggingface_hub, whose own client also checks that the mock behaves as a hub."""

import os
import re
import sys
from pathlib import Path

import pytest
from user import CHAT_MODEL, ROOT, files_of

FILES = files_of(CHAT_MODEL)


def python(user, code, **variables):
    bytecode = os.environ.get("PYTHONPYCACHEPREFIX", "")
    variables |= {"HF_HUB_DISABLE_XET": 1, "HF_HUB_DISABLE_TELEMETRY": 1, "PYTHONPYCACHEPREFIX": bytecode}
    return user.run("-c", f"import huggingface_hub as hf\n{code}", program=sys.executable, **variables).stdout


def layout(folder):
    """The blobs, the links and the main ref."""
    paths = [*folder.glob("blobs/*"), *folder.glob("snapshots/*/**/*"), folder / "refs/main"]
    return {
        path.relative_to(folder): path.readlink() if path.is_symlink() else path.read_bytes()
        for path in paths
        if path.is_file()
    }


def test_each_writes_what_the_other_does_and_reuses_it(user, hub):
    hub.page_size = 4
    hub.repositories["owner/chat"] |= {"additional_chat_templates/tool_use.jinja": b"", "merges.txt": b"a b"}
    ours = user.pull("owner/chat")
    hub.requests.clear()
    code = """
cache = hf.scan_cache_dir()
assert not cache.warnings and [repo.repo_id for repo in cache.repos] == ["owner/chat"], cache
print(hf.snapshot_download("owner/chat", local_files_only=True))
print(hf.snapshot_download("owner/chat"))
hf.snapshot_download("owner/chat", cache_dir="theirs")
"""
    assert python(user, code).splitlines() == [str(ours)] * 2
    assert sorted(hub.downloads()) == sorted(set(hub.downloads()))  # only for its own cache
    theirs = user.home / "theirs"
    assert layout(theirs / "models--owner--chat") == layout(user.folder("owner/chat"))
    assert {path.name for path in theirs.glob(".locks/*/*")} == {path.name for path in user.cache.glob(".locks/*/*")}
    hub.requests.clear()
    assert "is up to date" in user.run("pull", "owner/chat", HF_HUB_CACHE=theirs).stderr
    assert hub.downloads() == []


@pytest.mark.parametrize(
    ("variable", "value", "cache"),
    [
        ("HF_HUB_CACHE", "$HOME/a/${A}b/$A-c", "a/$Bb/$B-c"),
        ("HF_HUB_CACHE", "~/$UNSET/${UNSET}/${A/${}/$", "$UNSET/${UNSET}/${A/${}/$"),
        ("HF_HOME", "~", "hub"),
    ],
)
def test_variables_in_the_cache_s_path_are_expanded_as_python_does_it(user, monkeypatch, variable, value, cache):
    user.environment |= {"A": "$B", "B": "not again", variable: value}
    monkeypatch.setattr(os, "environ", user.environment)
    expected = Path(os.path.expandvars(os.path.expanduser(value)), "hub" if variable == "HF_HOME" else "")
    assert user.pull("owner/chat").parents[2] == expected == user.home / cache
    script = user.run("-P", ROOT / ".cmake/download-model.cmake", program="cmake", status=1).stderr
    assert re.search("Downloading .* to (.*)", script)[1] == str(expected)


def test_a_cache_without_links_is_reused(user, hub):
    theirs = python(user, 'print(hf.snapshot_download("owner/chat"))', HF_HUB_DISABLE_SYMLINKS=1)
    hub.requests.clear()
    assert (user.pull("owner/chat"), hub.downloads()) == (Path(theirs.strip()), [])


def test_hf_s_commands_find_a_model_offline_prune_only_old_revisions_and_remove_it(user, hub):
    def hf(*arguments):
        code = f"import sys\nsys.argv = {['hf', *arguments]}\nfrom huggingface_hub.cli.hf import main\nmain()"
        return python(user, code, HF_HUB_OFFLINE=1)

    hub.repositories["owner/chat"]["m-Q4_0.gguf"] = b"GGUF"
    first = user.download_as_hf(hub, "owner/chat", *FILES)
    hub.repositories["owner/chat"]["model.safetensors"] = b"second revision"
    second = user.pull("owner/chat:Q4_0")
    assert str(second) in hf("download", "owner/chat", "m-Q4_0.gguf")
    hub.repositories["owner/chat"]["README.md"] = b"third revision"
    user.pull("owner/chat:Q4_0")
    hf("cache", "prune", "--yes")
    assert (files_of(first), second.exists()) == (FILES, False)
    hf("cache", "rm", "model/owner/chat", "--yes")
    assert "There is no model" in user.run("list").stderr
