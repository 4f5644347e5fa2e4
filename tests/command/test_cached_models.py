"""Which snapshot a name leads to when other tools fill the cache too, and what counts as a whole model."""

import json

import pytest
from mock_hub import refusal
from user import CHAT_MODEL, files_of

FILES = files_of(CHAT_MODEL)
GGUFS = {"m-Q4_K_M.gguf": b"four", "m-Q8_0.gguf": b"eight"}
SHARDED = {
    "config.json": b"{}",
    "tokenizer.json": b"[]",
    "modules.json": b"[{}]",
    "model.safetensors.index.json": json.dumps({"weight_map": {"a": "a.safetensors", "b": "b.safetensors"}}).encode(),
    "a.safetensors": b"a",
    "b.safetensors": b"b",
}


def found(user, name):
    return user.pull(name, HF_HUB_OFFLINE=1)


def listed(user):
    return [line.split()[0] for line in user.run("list").stdout.splitlines()[1:]]


def test_a_pull_carries_every_unchanged_file_to_the_new_revision(user, hub):
    files = hub.repositories["owner/chat"]
    others = {"m-Q4_K_M.gguf": b"four", "modeling.py": b"#", ".gitattributes": b"*"}
    files |= GGUFS | others
    user.download_as_hf(hub, "owner/chat", *FILES, *others)
    files["README.md"] = b"second revision"
    snapshot = user.pull("owner/chat:Q8_0").parent
    assert (files_of(snapshot), hub.downloads()) == (FILES | GGUFS | others, ["m-Q8_0.gguf"])
    assert found(user, "owner/chat") == found(user, "owner/chat:Q4_K_M").parent == snapshot
    assert [ref.name for ref in user.cache.glob("*/refs/chaku/*")] == ["m-Q8_0.gguf"]  # the old one may be pruned


@pytest.mark.parametrize("changed", ["model.safetensors", "tokenizer.json", "config.json"])
def test_a_pull_keeps_the_old_revision_of_another_model_that_changed(user, hub, changed):
    files = hub.repositories["owner/chat"]
    files |= GGUFS
    old = user.download_as_hf(hub, "owner/chat", *FILES, "m-Q4_K_M.gguf")
    for revision in b"second", b"third":
        files |= {changed: revision, "m-Q4_K_M.gguf": revision + b" four"}
        user.pull("owner/chat:Q8_0")
        assert found(user, "owner/chat") == found(user, "owner/chat:Q4_K_M").parent == old
    assert listed(user) == ["owner/chat", "owner/chat:Q4_K_M", "owner/chat:Q8_0"]
    assert files_of(user.pull("owner/chat"))[changed] == b"third"


@pytest.mark.parametrize("left_out", ["tokenizer.json", "modules.json", "b.safetensors", None])
def test_a_newer_snapshot_hides_a_pulled_one_only_if_it_is_whole(user, hub, left_out):
    hub.repositories["owner/model"] = dict(SHARDED)
    pulled = user.pull("owner/model")
    hub.repositories["owner/model"]["a.safetensors"] = b"second revision"
    newer = user.download_as_hf(hub, "owner/model", *(SHARDED.keys() - {left_out}))
    assert found(user, "owner/model") == (pulled if left_out else newer)


def test_a_model_runs_after_hf_fetched_only_its_newer_weights(user, hub):
    user.pull("owner/chat")
    hub.repositories["owner/chat"]["README.md"] = b"second revision"
    user.download_as_hf(hub, "owner/chat", "config.json", "model.safetensors")
    arguments = ["--chat", "-p", "a", "-n", "4", "--threads", "1"]
    expected = user.run("decode", "-m", CHAT_MODEL, *arguments).stdout
    assert user.run("decode", "-m", "owner/chat", *arguments).stdout == expected


def test_a_file_that_the_hub_dropped_does_not_hold_back_a_pull(user, hub):
    hub.repositories["owner/model"] = SHARDED | GGUFS
    user.run("pull", "owner/model", "owner/model:Q8_0")
    del hub.repositories["owner/model"]["modules.json"]
    assert user.pull("owner/model").name == hub.commit("owner/model")


def test_a_model_without_all_its_weights_is_not_in_the_cache(user, hub):
    parts = ["m-Q6_K-00001-of-00002.gguf", "m-Q6_K-00002-of-00002.gguf"]
    hub.repositories["owner/model"] = SHARDED | GGUFS | dict.fromkeys(parts, b"six")
    snapshot = user.download_as_hf(hub, "owner/model", *(SHARDED.keys() - {"b.safetensors"}), "m-Q8_0.gguf", parts[0])
    (snapshot / "m-Q8_0.gguf").resolve().unlink()
    for suffix in "", ":Q8_0", "/m-Q8_0.gguf", ":Q6_K", "/" + parts[0]:
        assert "is not in the cache" in user.error("pull", "owner/model" + suffix, HF_HUB_OFFLINE=1)
    assert listed(user) == []
    del hub.repositories["owner/model"]["b.safetensors"]
    assert "lacks some of its weights on the hub" in user.error("pull", "owner/model")


def test_a_model_without_a_tokenizer_gets_a_warning(user, hub):
    user.download_as_hf(hub, "owner/chat", "config.json", "model.safetensors")
    assert "warning: owner/chat has no tokenizer.json" in user.run("pull", "owner/chat", HF_HUB_OFFLINE=1).stderr
    assert "warning" not in user.run("pull", "owner/chat").stderr


@pytest.mark.parametrize("answer", [refusal(503), refusal(401, "GatedRepo")], ids=["down", "gated"])
def test_a_cached_index_is_not_fetched_again(user, hub, answer):
    hub.repositories["owner/model"] = SHARDED
    folder = user.download_as_hf(hub, "owner/model", *SHARDED)
    hub.fault = lambda request, sound: answer if "/resolve/" in request.path else None
    assert (user.pull("owner/model"), len(hub.requests)) == (folder, 2)


def test_a_cache_that_cannot_be_written_will_do_if_it_has_the_model(user, hub):
    folder = user.download_as_hf(hub, "owner/chat", *FILES)
    (user.folder("owner/chat") / "refs/chaku").touch()  # permissions would not stop root
    done = user.run("pull", "owner/chat")
    assert (done.stdout, "warning: " in done.stderr) == (f"{folder}\n", True)
    hub.repositories["owner/chat"] |= GGUFS
    assert "refs/chaku" in user.error("pull", "owner/chat:Q8_0")
