"""Several models in one server. Each says its own name, so an answer shows which one gave it."""

import http.client
import json
import random
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy
import openai
import pytest
from running import PATIENCE, PROGRAMS, Server, wait_until
from safetensors.numpy import save_file
from scripted import ASKED, write_model

CHAT = "/v1/chat/completions"
HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
# With this cache, a tiny model takes about 22 MiB. The large one takes 64, of which 32 are its weights.
ROOM_FOR_ONE = ("--cache-memory", "16M", "--memory-limit", "40M", "--threads", "1")
ROOM_FOR_TWO = ("--cache-memory", "16M", "--memory-limit", "50M", "--threads", "1")
ROOM_FOR_LARGE = ("--cache-memory", "16M", "--memory-limit", "70M", "--threads", "1")
TOKEN_BYTES = 2 * 32 * 2  # in the cache: K and V, of one head, in F16


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in ("ash", "elm", "oak"):
        write_model(folder / name, {ASKED: [name]})
    write_model(folder / "short", {ASKED: ["short"]}, context=512)
    write_model(folder / "large", {ASKED: ["large"]} | {f"word{i}": [] for i in range(1780)})
    return folder


def models(folder: Path, *names: str) -> list[str]:
    return [flag for name in names for flag in ("-m", str(folder / name))]


def reply(server: Server, model: str | None) -> str:
    status, answer = server.call(CHAT, HELLO | {"model": model})
    assert status == 200, answer
    return answer["choices"][0]["message"]["content"]


def by_model(server: Server, metric: str) -> dict[str, int]:
    found = re.findall(rf'^chaku_{metric}\{{model="(.*)"\}} (\d+)$', server.metrics_text(), re.MULTILINE)
    return {name: int(value) for name, value in found}


def loaded(server: Server) -> set[str]:
    return {name for name, value in by_model(server, "model_loaded").items() if value}


def keep_busy(server: Server, model: str) -> http.client.HTTPResponse:
    """A stream that is too long for the sockets' buffers, and so lasts until it is closed."""
    body = {"model": model, "stream": True, "ignore_eos": True, "max_tokens": 16000, "n": 2}
    response = server.send(CHAT, HELLO | body | {"logprobs": True, "top_logprobs": 20}).getresponse()
    assert response.status == 200
    wait_until(lambda: b"logprobs" in response.readline())
    return response


def send_and_see_it_wait(server: Server, model: str) -> http.client.HTTPConnection:
    connection = server.send(CHAT, HELLO | {"model": model})
    wait_until(lambda: by_model(server, "model_waiting")[model])
    return connection


def reply_to(connection: http.client.HTTPConnection) -> str:
    with connection.getresponse() as response:
        return json.load(response)["choices"][0]["message"]["content"]


def test_a_chat_model_and_an_embedding_model_share_an_address(folder):
    embedder = PROGRAMS.parent / "generated/embedders/prompt"
    if not embedder.exists():
        pytest.skip("the generated embedders are missing")
    answer = json.loads((embedder / "answer.json").read_text())
    expected = numpy.array(answer["calls"][0]["vectors"])
    with Server(*models(folder, "ash"), "-m", str(embedder), "--alias", "team/embedder", "--cache", "f32") as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
        assert [model.id for model in client.models.list()] == ["ash", "team/embedder"]
        assert client.models.retrieve("team/embedder").id == "team/embedder"
        assert loaded(server) == set()

        vectors = client.embeddings.create(model="team/embedder", input=answer["texts"])
        assert vectors.model == "team/embedder"
        expected /= numpy.linalg.norm(expected, axis=1, keepdims=True)
        assert numpy.abs([item.embedding for item in vectors.data] - expected).max() < 1e-4
        assert loaded(server) == {"team/embedder"}
        completion = client.chat.completions.create(model="ash", **HELLO)
        assert (completion.model, completion.choices[0].message.content) == ("ash", "ash")
        assert loaded(server) == {"ash", "team/embedder"}


def test_an_unknown_name_gets_the_list_and_no_name_gets_the_first(folder):
    with Server(*models(folder, "elm", "ash"), "--alias", 'a "tree"') as server:
        for status, answer in (server.call(CHAT, HELLO | {"model": "ash"}), server.call("/v1/models/ash")):
            assert (status, answer["error"]["code"]) == (404, "model_not_found")
            assert answer["error"]["message"].endswith('elm, a "tree"')
        assert reply(server, None) == "elm"
        assert reply(server, 'a "tree"') == "ash"
        assert loaded(server) == {"elm", r"a \"tree\""}


def test_one_model_is_loaded_at_once_and_has_any_name(folder):
    with Server("--alias", "tree", *models(folder, "ash")) as server:
        assert "the cache holds" in server.log()
        assert server.call(CHAT, HELLO | {"model": "other"})[1]["model"] == "tree"
        assert server.metric("requests_finished_total") == 1
        assert "model=" not in server.metrics_text()


def test_an_adapter_and_a_draft_belong_to_the_model_before_them(folder, tmp_path):
    """The adapter makes `!` the likeliest token after any."""
    width = json.loads((folder / "ash/config.json").read_text())["hidden_size"]
    size = json.loads((folder / "ash/config.json").read_text())["vocab_size"]
    second = numpy.zeros((size, 1), numpy.float32)
    second[ord("!")] = 1000
    factors = {"lora_A": numpy.ones((1, width), numpy.float32), "lora_B": second}
    tensors = {f"base_model.model.lm_head.{name}.weight": values for name, values in factors.items()}
    save_file(tensors, tmp_path / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "r": 1, "lora_alpha": 1, "target_modules": ["lm_head"]}
    (tmp_path / "adapter_config.json").write_text(json.dumps(settings))
    tuned = [*models(folder, "ash"), "--lora", str(tmp_path), "--alias", "tuned"]
    drafted = [*models(folder, "large"), "--draft", str(folder / "large")]
    with Server(*models(folder, "ash"), *tuned, *drafted, *ROOM_FOR_LARGE) as server:
        assert reply(server, "ash") == "ash"
        answer = server.call(CHAT, HELLO | {"model": "tuned", "max_tokens": 3})[1]
        assert answer["choices"][0]["message"]["content"] == "!!!"
        assert server.call(CHAT, HELLO | {"model": "large"})[0] == 507  # it would fit without its draft


def test_faults_are_found_at_the_start(folder, tmp_path):
    shutil.copytree(folder / "elm", tmp_path / "cut")
    (tmp_path / "cut/model.safetensors").write_bytes((folder / "elm/model.safetensors").read_bytes()[:-100])
    for flags, message in (
        (models(folder, "ash"), "two models are named ash"),
        ([*models(folder, "elm"), "--alias", "ash"], "two models are named ash"),
        ([*models(folder, "elm"), "--alias", "a", "--alias", "b"], "--alias is given twice for one model"),
        ([*models(folder, "elm"), "--cache-memory", "1"], "too small"),
        ([*models(folder, "elm"), "--cache-dir", str(folder / "elm/config.json")], "cannot be used"),
        (["-m", ""], "--model is empty"),
        (models(tmp_path, "cut"), "cut/model.safetensors"),
    ):
        command = [PROGRAMS / "serve", "--port", "0", *models(folder, "ash"), *flags]
        result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
        assert result.returncode == 1
        assert message in result.stderr


def test_the_least_recently_used_goes_and_its_counters_stay(folder):
    with Server(*models(folder, "ash", "elm", "oak"), *ROOM_FOR_TWO) as server:
        for name in ("ash", "elm", "ash", "oak"):
            assert reply(server, name) == name
        assert loaded(server) == {"ash", "oak"}
        assert by_model(server, "requests_finished_total") == {"ash": 2, "elm": 1, "oak": 1}
        assert by_model(server, "cache_used_bytes")["elm"] == 0
        assert reply(server, "elm") == "elm"
        assert loaded(server) == {"elm", "oak"}
        assert by_model(server, "generated_tokens_total") == {"ash": 4, "elm": 4, "oak": 2}
        assert by_model(server, "model_loads_total") == {"ash": 1, "elm": 2, "oak": 1}


def test_a_model_that_is_loaded_again_reads_its_own_prefixes_from_disk(folder, tmp_path):
    def cached_tokens(model: str) -> int:
        answer = server.call(CHAT, {"model": model, "messages": [{"role": "user", "content": "Hello. " * 30}]})[1]
        assert answer["choices"][0]["message"]["content"] == model
        return answer["usage"]["prompt_tokens_details"]["cached_tokens"]

    with Server(*models(folder, "ash", "large"), *ROOM_FOR_LARGE, "--cache-dir", str(tmp_path)) as server:
        assert [cached_tokens(name) > 0 for name in ("ash", "large", "ash")] == [False, False, True]
        assert by_model(server, "model_loads_total") == {"ash": 2, "large": 1}


def test_an_unloaded_models_memory_goes_back_to_the_system(folder):
    flags = [*models(folder, "ash", "elm", "large"), "--cache-memory", "16M", "--memory-limit", "90M"]
    # With this, glibc puts the large matrices in its heap, where a real model has most of its weights.
    with Server(*flags, environment={"MALLOC_MMAP_MAX_": "0"}) as server:
        reply(server, "elm")
        before = server.resident_bytes()
        for _ in range(2):
            reply(server, "large")
            assert server.resident_bytes() > before + (28 << 20)
            reply(server, "ash")  # lies above it in the heap
            reply(server, "elm")
            assert server.resident_bytes() < before + (8 << 20)


def test_default_caches_leave_room_for_the_other_models(folder):
    names = ("ash", "elm", "short", "large")
    with Server(*models(folder, *names), "--memory-limit", "100M", "--context", "4096") as server:
        listed = server.call("/v1/models")[1]
        assert [model["max_model_len"] for model in listed["data"]] == [4096, 4096, 512, 4096]
        assert [reply(server, name) for name in names] == [*names]
        assert loaded(server) == {*names}
        caches = by_model(server, "cache_limit_bytes").values()
        assert min(caches) > 2 * 4096 * TOKEN_BYTES
        assert sum(caches) < (100 - 32) << 20
        assert server.call("/v1/models")[1] == listed


def test_a_long_context_gets_the_larger_share(folder, tmp_path):
    write_model(tmp_path / "long", {ASKED: ["long"]}, context=(2 << 30) // TOKEN_BYTES)
    with Server(*models(folder, "short"), *models(tmp_path, "long"), "--memory-limit", "1G") as server:
        assert [reply(server, name) for name in ("short", "long")] == ["short", "long"]
        caches = by_model(server, "cache_limit_bytes")
        # Alone and with no limit, they would take 2 and 4 GiB.
        assert caches == pytest.approx({"short": (512 << 20) / 3, "long": (512 << 20) * 2 / 3}, rel=0.02)


def test_a_context_that_the_cache_cuts_is_listed_before_loading(folder):
    with Server(*models(folder, "ash", "elm"), "--cache-memory", "1M") as server:
        assert server.call("/v1/models/ash")[1]["max_model_len"] == (1 << 20) // TOKEN_BYTES == 8192
        reply(server, "ash")
        assert "a sequence at most 8192" in server.log()


def test_a_model_that_cannot_be_loaded_fails_alone(folder, tmp_path):
    shutil.copytree(folder / "elm", tmp_path / "elm")
    with Server(*models(folder, "ash", "large"), *models(tmp_path, "elm"), *ROOM_FOR_TWO) as server:
        assert "warning: the model large needs" in server.log()
        reply(server, "ash")
        status, answer = server.call(CHAT, HELLO | {"model": "large"})
        assert (status, answer["error"]["code"]) == (507, "insufficient_memory")
        assert "has 50 MiB" in answer["error"]["message"]

        (tmp_path / "elm/model.safetensors").write_bytes(b"damaged")
        status, answer = server.call(CHAT, HELLO | {"model": "elm"})
        assert (status, answer["error"]["code"]) == (500, "model_load_failed")
        assert "model.safetensors" in answer["error"]["message"]
        assert str(tmp_path) not in answer["error"]["message"]
        shutil.copytree(folder / "large", tmp_path / "elm", dirs_exist_ok=True)
        assert "have grown" in server.call(CHAT, HELLO | {"model": "elm"})[1]["error"]["message"]
        assert loaded(server) == {"ash"}

        shutil.copytree(folder / "oak", tmp_path / "elm", dirs_exist_ok=True)
        assert reply(server, "elm") == "oak"  # with the tokenizer of the new files


def test_an_idle_model_goes_before_a_busy_one(folder):
    with Server(*models(folder, "ash", "elm", "oak"), *ROOM_FOR_TWO) as server, keep_busy(server, "ash"):
        assert [reply(server, name) for name in ("elm", "oak", "elm")] == ["elm", "oak", "elm"]
        assert loaded(server) == {"ash", "elm"}


def test_a_busy_model_is_waited_for_and_cannot_starve_another(folder):
    with Server(*models(folder, "ash", "elm"), *ROOM_FOR_ONE) as server:
        with keep_busy(server, "ash"):
            for_elm = send_and_see_it_wait(server, "elm")
            assert reply(server, "ash") == "ash"  # it could not be unloaded yet anyway
            later_stream = keep_busy(server, "ash")
        with later_stream, ThreadPoolExecutor(1) as client:
            # Once the older stream has ended, the model admits nobody new.
            asked = client.submit(wait_until, lambda: reply(server, "ash") and loaded_again(server))
            wait_until(lambda: by_model(server, "model_waiting") == {"ash": 1, "elm": 1})
            assert loaded(server) == {"ash"}
            later_stream.close()
            assert reply_to(for_elm) == "elm"
            asked.result()
        assert by_model(server, "model_loads_total") == {"ash": 2, "elm": 1}
        assert by_model(server, "requests_cancelled_total") == {"ash": 4, "elm": 0}


def loaded_again(server: Server) -> bool:
    return by_model(server, "model_loads_total")["ash"] == 2


def test_a_client_that_leaves_stops_waiting(folder):
    with Server(*models(folder, "ash", "elm"), *ROOM_FOR_ONE) as server:
        with keep_busy(server, "ash"):
            send_and_see_it_wait(server, "elm").close()
            wait_until(lambda: by_model(server, "model_waiting")["elm"] == 0)
        assert reply(server, "ash") == "ash"
        assert by_model(server, "model_loads_total") == {"ash": 1, "elm": 0}


def test_stopping_answers_those_who_wait(folder):
    with Server(*models(folder, "ash", "elm"), *ROOM_FOR_ONE) as server:
        with keep_busy(server, "ash"):
            for_elm = send_and_see_it_wait(server, "elm")
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: "stopping" in server.log())
        with closing(for_elm):
            assert reply_to(for_elm) == "elm"
        assert server.process.wait(PATIENCE) == 0


def test_many_clients_get_their_own_models_while_those_swap(folder):
    names = random.Random(0).choices(("ash", "elm", "oak"), k=150)
    with Server(*models(folder, "ash", "elm", "oak"), *ROOM_FOR_TWO) as server, ThreadPoolExecutor(8) as clients:
        results = list(clients.map(lambda name: (reply(server, name), len(loaded(server))), names))
        assert [said for said, _ in results] == names
        assert max(count for _, count in results) == 2
        assert by_model(server, "requests_finished_total") == {name: names.count(name) for name in set(names)}
        assert sum(by_model(server, "model_loads_total").values()) > 3
