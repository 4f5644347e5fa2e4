"""Clients learn nothing of each other, and none keeps the others out."""

import contextlib
import json
from pathlib import Path

import pytest
from running import Server, wait_until
from scripted import write_model

SYSTEM = {"role": "system", "content": "You help the customers of a bank."}
ENDLESS = {"prompt": "x", "max_tokens": -1}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A token to a byte. After "x", it never ends."""
    folder = tmp_path_factory.mktemp("scripted")
    write_model(folder, {"x": ["x"]}, context=1 << 20)
    return "-m", str(folder)


def cached(server, text, fields=None, headers=None):
    body = {"messages": [SYSTEM, {"role": "user", "content": text}]} | (fields or {})
    return server.call("/v1/chat/completions", body, headers)[1]["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_a_pin_cannot_be_read_a_digit_at_a_time(model):
    system_message = len(f"<system\n{SYSTEM['content']}>")
    with Server(*model) as server:
        assert cached(server, "PIN 7294") == 0
        for known in ("", "7", "72", "729"):
            assert {cached(server, f"PIN {known}{digit}?") for digit in range(10)} == {system_message}


def test_requests_that_differ_in_key_user_or_salt_share_nothing(model):
    names = [{field: name} for field in ("user", "safety_identifier", "cache_salt") for name in "ab"]
    clients = [(fields, {}) for fields in [{}, *names]] + [({}, {"Authorization": f"Bearer {key}"}) for key in "ab"]
    text = "The same long question. " * 10
    with Server(*model) as server:
        assert [cached(server, text, *client) for client in clients] == [0] * len(clients)
        assert min(cached(server, text, *client) for client in clients) > len(text)


@pytest.mark.parametrize("many", [{"n": 40}, {"prompt": ["x"] * 40}])
def test_a_request_with_many_choices_does_not_hold_up_another(model, many):
    with Server(*model) as server, contextlib.closing(server.send("/v1/completions", ENDLESS | many)):
        wait_until(lambda: server.metric("requests_running") == 32)
        assert server.call("/v1/completions", {"prompt": "x"})[1]["choices"][0]["text"] == "x" * 16
        assert server.metric("requests_finished_total") == 1


def test_a_client_that_fills_the_queue_and_the_connections_keeps_no_other_out(model):
    flags = ("--max-requests", "4", "--max-connections", "4", "--parallel", "2")
    with Server(*model, *flags) as server, contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.callback(server.send("/v1/completions", ENDLESS | {"user": "greedy"}).close)
        wait_until(lambda: server.metric("requests_running") + server.metric("requests_waiting") == 4)
        error = server.call("/v1/completions", {"prompt": "x", "user": "greedy"})[1]["error"]
        assert error["code"] == "too_many_connections"
        assert server.call("/v1/completions", {"prompt": "x", "user": "modest"})[0] == 200


def test_idle_and_slow_connections_hold_up_nothing(model):
    head = b"POST /v1/completions HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n{"
    with Server(*model) as server, contextlib.ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in range(600)]
        for index, connection in enumerate(connections):
            connection.sendall([b"", head[:20], head][index % 3])
        assert server.call("/health")[0] == 200
        assert server.call("/v1/completions", {"prompt": "x"})[0] == 200
        connections[0].setblocking(False)
        with pytest.raises(BlockingIOError):  # so they were answered before the first of those was given up on
            connections[0].recv(1)


def test_choices_share_one_scoring_of_their_prompt(model):
    prompt = "A long prompt. " * 20
    body = {"prompt": prompt, "n": 8, "echo": True, "logprobs": 2, "max_tokens": 1}
    with Server(*model) as server:
        _, answer = server.call("/v1/completions", body)
        assert server.metric("prompt_tokens_total") - server.metric("cached_tokens_total") == len(prompt)
        scores = [choice["logprobs"] for choice in answer["choices"]]
        assert scores == [scores[0]] * 8
        assert scores[0]["text_offset"] == list(range(len(prompt) + 1))
        with server.send("/v1/completions", body | {"stream": True}).getresponse() as response:
            chunks = [json.loads(line[6:])["choices"][0] for line in response if line.startswith(b"data: {")]
        for index in range(8):
            own = [x for chunk in chunks if chunk["index"] == index for x in chunk["logprobs"]["token_logprobs"]]
            assert own == scores[0]["token_logprobs"]


def test_a_recurrent_model_reuses_the_last_turn_and_answers_as_without_it():
    first = [SYSTEM, {"role": "user", "content": "Where is my card? " * 5}]
    second = [*first, {"role": "assistant", "content": "Edited."}, {"role": "user", "content": "Why?"}]
    with Server("-m", str(Path(__file__).parents[1] / "answers/lfm2_chat")) as server:

        def reply(messages, user):
            body = {"messages": messages, "user": user, "max_tokens": 8, "seed": 1, "logprobs": True}
            return server.call("/v1/chat/completions", body)[1]

        reply(first, "a")
        warm, cold = reply(second, "a"), reply(second, "b")
    assert warm["usage"]["prompt_tokens_details"]["cached_tokens"] > len(first[1]["content"])
    assert cold["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    assert warm["choices"][0]["logprobs"]["content"]
    assert warm["choices"] == cold["choices"]
