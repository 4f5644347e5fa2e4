"""Which files a name means to `chaku pull`, to -m and to `chaku list`."""

import json
import shutil

import pytest
from user import ROOT, files_of

TINY = ROOT / "tests/answers/models"
FIRST, SECOND, THIRD = (TINY / f"tiny_gguf_{name}/model.gguf" for name in ("granite", "gemma2", "qwen3"))


def named(*paths):
    return {path: f'{{"path": "{path}"}}'.encode() for path in paths}


def index_of(*shards):
    return {"model.safetensors.index.json": json.dumps({"weight_map": dict(enumerate(shards))}).encode()}


def pulled(user, hub, files, suffix=""):
    hub.repositories["owner/model"] = files
    user.pull("owner/model" + suffix)
    return files_of(user.folder("owner/model") / "snapshots" / hub.commit("owner/model"))


def scores(user, model):
    return json.loads(user.run("prefill", "-m", model, "--ids", "1,2,3", "--json", "--threads", "1").stdout)["next"]


def listed(user):
    return [line.split(None, 3) for line in user.run("list").stdout.splitlines()[1:]]


SETTINGS = named(
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
)
CLUTTER = named(
    "README.md",
    "pytorch_model.bin",
    "consolidated.safetensors",
    "params.json",
    "trainer_state.json",
    "onnx/model.onnx",
    "onnx/config.json",
    "original/model.safetensors",
    "model-Q8_0.gguf",
)
SHARDS = named("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")
FROM_ZERO = named(*(f"model-0000{i}-of-00002.safetensors" for i in range(3)))  # as in gpt-oss
MODULES = {
    "modules.json": json.dumps([{"path": path} for path in ("", "1_Pooling", "2_Dense", "3_Normalize")]).encode()
}
EMBEDDER = named(
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
    "2_Dense/config.json",
    "2_Dense/model.safetensors",
)


@pytest.mark.parametrize(
    ("needed", "others"),
    [
        (SETTINGS | named("model.safetensors"), SHARDS | index_of(*SHARDS)),
        (SETTINGS | SHARDS | index_of(*SHARDS), named("model-00001-of-00001.safetensors")),
        (SETTINGS | FROM_ZERO | index_of(*FROM_ZERO), {}),
        (SETTINGS | SHARDS | index_of("of-its-source.safetensors"), {}),
        (SETTINGS | named("weights.safetensors"), {}),
        (SETTINGS | named("model.safetensors") | MODULES | EMBEDDER, named("2_Dense/pytorch_model.bin")),
        (
            named("adapter_config.json", "adapter_model.safetensors", "tokenizer.json"),
            named("optimizer.safetensors", "checkpoint-9/adapter_model.safetensors"),
        ),
    ],
    ids=["whole", "shards", "shards from zero", "stale index", "other name", "sentence-transformers", "PEFT"],
)
def test_only_the_files_that_chaku_reads_are_pulled(user, hub, needed, others):
    hub.page_size = 5
    assert pulled(user, hub, CLUTTER | others | needed) == needed
    assert set(hub.downloads()) == set(needed)
    assert [row[0] for row in listed(user)] == ["owner/model"]


def test_a_path_names_a_folder_or_one_file_of_weights(user, hub):
    adapter = named("step 9/adapter_config.json", "step 9/adapter_model.safetensors")
    files = SETTINGS | adapter | named("a.safetensors", "b.safetensors")
    hub.repositories["owner/model"] = adapter
    assert user.error("pull", "owner/model").endswith("Name one:\n  owner/model/step 9/\n")
    assert pulled(user, hub, files, "/step 9/") == adapter
    assert "owner/model/step 9" in user.run("list").stdout
    assert "whole model:\n  owner/model/a.safetensors\n  owner/model/b.safetensors" in user.error("pull", "owner/model")
    assert pulled(user, hub, files, "/b.safetensors") == adapter | SETTINGS | named("b.safetensors")


PARTS = [f"Q8_0/Qwen3-4B-Q8_0-0000{i}-of-00003.gguf" for i in (1, 2, 3)]
BY_SUFFIX = {
    ":Q4_K_M": ["Qwen3-4B-Q4_K_M.gguf"],
    ":UD-Q4_K_M": ["Qwen3-4B-UD-Q4_K_M.gguf"],
    ":Q4_0": ["qwen3-4b_q4_0-it.gguf"],
    ":Q4_0_4_4": ["Qwen3-4B-Q4_0_4_4.gguf"],
    ":IQ4_XS": ["Qwen3-4B.i1-IQ4_XS.gguf"],
    ":F16": ["Qwen3-4B.f16.gguf"],
    ":BF16": ["Qwen3-4B-BF16.gguf"],
    ":Q8_0": PARTS,
    "/a-Q6_K.gguf": ["a-Q6_K.gguf"],
    "/b-Q6_K.gguf": ["b-Q6_K.gguf"],
    "/50% off? #1 é.gguf": ["50% off? #1 é.gguf"],
}
NOT_MODELS = named(
    "._Qwen3-4B-Q4_K_M.gguf",
    "mmproj-F16.gguf",
    "Qwen3-4B-imatrix.gguf",
    "mtp-Qwen3-4B-Q8_0.gguf",
    "Q5_0-00001-of-00002.gguf",
)
GGUFS = NOT_MODELS | named("config.json", *(path for paths in BY_SUFFIX.values() for path in paths))


@pytest.mark.parametrize(
    ("suffix", "paths"), [*BY_SUFFIX.items(), (":q4_k_m", BY_SUFFIX[":Q4_K_M"]), ("/" + PARTS[1], PARTS)]
)
def test_a_tag_or_a_file_names_one_gguf_model(user, hub, suffix, paths):
    assert pulled(user, hub, GGUFS, suffix) == named(*paths)


def test_a_name_that_fits_no_one_model_gets_the_choices(user, hub):
    def choices(name):
        lines = user.error("pull", name).splitlines()[1:]
        return sorted(line.removeprefix("  owner/model").split("  (")[0] for line in lines)

    hub.repositories["owner/model"] = GGUFS
    assert choices("owner/model") == choices("owner/model:Q4_K") == choices("owner/model/no.gguf") == sorted(BY_SUFFIX)
    assert choices("owner/model:Q6_K") == ["/a-Q6_K.gguf", "/b-Q6_K.gguf"]
    assert f":Q8_0  ({sum(len(GGUFS[part]) for part in PARTS)} B)" in user.error("pull", "owner/model")
    assert "has no GGUF file" in user.error("pull", "owner/chat:Q4_K_M")
    hub.repositories["owner/model"] = named("config.json", "pytorch_model.bin", "consolidated.safetensors")
    assert "has no model that chaku reads" in user.error("pull", "owner/model")
    hub.repositories["owner/model"] = named("adapter_config.json", "adapter_model.bin", "optimizer.safetensors")
    assert "has no adapter_model.safetensors" in user.error("pull", "owner/model")
    assert hub.downloads() == []
    assert not user.cache.exists()


@pytest.mark.parametrize(
    "name",
    ["gpt2", "../up", "/a/b", "a/b:", "a/b:c/d", "a--b/c", "hf.co/a", "hf.co/a/b/blob/main2/c", "hf.co/a/b/tree/dev"],
)
def test_what_is_no_name_is_refused_before_any_request(user, hub, name):
    assert "is not a model's name" in user.error("pull", "owner/chat", name)
    assert hub.requests == []


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("hf.co/owner/model:q4_0", "owner/model:Q4_0"),
        ("huggingface.co/owner/model/", "owner/model"),
        ("https://huggingface.co/owner/model/tree/main", "owner/model"),
        ("https://hf.co/owner/model/blob/main/a%20b/m-Q4_0.gguf", "owner/model/a b/m-Q4_0.gguf"),
        (
            "https://huggingface.co/owner/model/resolve/main/a%20b/m-Q4_0.gguf?download=true",
            "owner/model/a b/m-Q4_0.gguf",
        ),
    ],
)
def test_an_address_on_the_hub_is_a_name(user, hub, address, name):
    hub.repositories["owner/model"] = {"a b/m-Q4_0.gguf": FIRST.read_bytes()}
    assert f"run `chaku pull {name}`" in user.error("prefill", "-m", address, "--ids", "1")
    assert user.pull(address).read_bytes() == FIRST.read_bytes()
    assert scores(user, address) == scores(user, FIRST)


def test_the_case_of_a_name_does_not_matter(user, hub):
    hub.repositories["Owner/Model"] = {"m-Q4_0.gguf": FIRST.read_bytes()}
    assert user.pull("owner/model") == user.pull("Owner/Model") == user.pull("OWNER/MODEL:q4_0")
    assert (hub.downloads(), [row[0] for row in listed(user)]) == (["m-Q4_0.gguf"], ["Owner/Model:Q4_0"])
    assert scores(user, "owner/MODEL") == scores(user, FIRST)


def test_the_only_gguf_model_needs_no_tag(user, hub):
    hub.repositories["owner/model"] = NOT_MODELS | {"files/tiny.gguf": FIRST.read_bytes()}
    assert user.pull("owner/model").name == "tiny.gguf"
    assert scores(user, "owner/model") == scores(user, FIRST)


def test_each_name_loads_what_was_pulled_for_it_as_the_repository_moves_on(user, hub):
    files = hub.repositories["owner/chat"]
    files |= {
        "m-Q4_K_M.gguf": FIRST.read_bytes(),
        "m-Q8_0.gguf": SECOND.read_bytes(),
        "m-Q6_K.gguf": THIRD.read_bytes(),
    }
    folder = user.pull("owner/chat")
    user.run("pull", "owner/chat:Q4_K_M", "owner/chat:Q6_K")
    files["README.md"] = b"second revision"
    user.pull("owner/chat:Q8_0")
    assert scores(user, "owner/chat") == scores(user, folder)
    assert scores(user, "owner/chat:q4_k_m") == scores(user, "owner/chat/m-Q4_K_M.gguf") == scores(user, FIRST)
    assert scores(user, "owner/chat:Q8_0") == scores(user, SECOND) != scores(user, FIRST)

    files["m-Q4_K_M.gguf"] = THIRD.read_bytes()
    user.pull("owner/chat:Q4_K_M")
    files["README.md"] = b"fourth revision"
    user.pull("owner/chat:Q8_0")
    assert scores(user, "owner/chat:Q4_K_M") == scores(user, THIRD) != scores(user, FIRST)
    assert len(hub.downloads()) == len(set(hub.downloads()))  # a blob that is there is not fetched again
    assert [row[0] for row in listed(user)] == [f"owner/chat{tag}" for tag in ("", ":Q4_K_M", ":Q6_K", ":Q8_0")]


def test_another_branch_s_snapshot_is_not_taken_for_the_model(user, hub):
    hub.repositories["owner/model"] = {"m-Q4_0.gguf": FIRST.read_bytes()}
    user.pull("owner/model")
    refs = user.folder("owner/model") / "refs"
    shutil.rmtree(refs / "chaku")
    (refs / "main").rename(refs / "step1000")
    assert "run `chaku pull owner/model:Q4_0`\n" in user.error("prefill", "-m", "owner/model:Q4_0", "--ids", "1")


def test_of_several_cached_models_one_must_be_named(user, hub):
    hub.repositories["owner/model"] = GGUFS
    user.run("pull", "owner/model:F16", "owner/model:Q8_0")
    error = user.error("prefill", "-m", "owner/model", "--ids", "1")
    assert sorted(error.split("Name one: ")[1].strip().split(", ")) == ["owner/model:F16", "owner/model:Q8_0"]


def test_list_gives_names_sizes_and_formats_without_the_hub(user, hub):
    assert f"There is no model in {user.cache}" in user.run("list").stderr
    hub.repositories["a/split"] = {part: bytes(411_000 + i) for i, part in enumerate(PARTS)}
    hub.repositories["a/lora"] = {"adapter_config.json": b"{}", "adapter_model.safetensors": bytes(25_498)}
    hub.repositories["b/whole"] = {"config.json": b"{}", "model.safetensors": bytes(100)}
    user.run("pull", "b/whole", "a/split", "a/lora")
    shutil.copytree(user.folder("b/whole"), user.cache / "datasets--b--whole", symlinks=True)
    (user.cache / "version.txt").write_text("1")
    hub.requests.clear()
    assert user.run("list").stdout.splitlines() == [
        "NAME             SIZE  FORMAT",
        "a/lora        25.5 kB  LoRA adapter",
        "a/split:Q8_0  1.23 MB  GGUF",
        "b/whole         102 B  safetensors",
    ]
    assert hub.requests == []
    next(user.folder("a/split").glob(f"snapshots/*/{PARTS[2]}")).unlink()
    assert [row[0] for row in listed(user)] == ["a/lora", "b/whole"]
