"""A model that would reason for ever is stopped by a budget, or by an effort that its template does not read."""

import pytest
from running import Server
from scripted import ASKED, TEMPLATE, write_model

SCRIPT = {ASKED: ["<think>"], "<think>": ["hm "], "hm ": ["hm "], "</think>": ["Done"]}
HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1100}


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pondering")
    write_model(folder, SCRIPT)
    return "-m", str(folder)


def thoughts(server, **fields):
    message = server.call("/v1/chat/completions", HELLO | fields)[1]["choices"][0]["message"]
    return message.get("reasoning_content", "").count("hm")


def test_each_api_can_limit_reasoning(flags):
    with Server(*flags) as server:
        efforts = [thoughts(server, reasoning_effort=one) for one in ("none", "minimal", "low", "high")]
        assert efforts == [0, 256, 1024, 1099]
        assert thoughts(server, reasoning_effort="low", reasoning_budget_tokens=3) == 3
        assert thoughts(server, thinking_token_budget=4) == 4

        _, response = server.call("/v1/responses", {"input": "Hello", "reasoning": {"effort": "minimal"}})
        assert (response["status"], response["output"][0]["content"][0]["text"].count("hm")) == ("completed", 256)

        def blocks(**thinking):
            return server.call("/v1/messages", HELLO | {"thinking": thinking})[1]["content"]

        assert blocks(type="enabled", budget_tokens=5)[0]["thinking"].split() == ["hm"] * 5
        assert "thinking" not in [block["type"] for block in blocks(type="disabled")]


def test_the_flag_is_the_budget_of_a_request_that_has_none(flags):
    with Server(*flags, "--reasoning-budget", "7") as server:
        assert [thoughts(server), thoughts(server, reasoning_effort="low")] == [7, 7]
        assert thoughts(server, reasoning_budget_tokens=-1) == 1099


def test_a_template_that_reads_the_effort_gets_no_budget_for_it(tmp_path):
    files = {"tokenizer_config.json": {"chat_template": "{{ reasoning_effort }}" + TEMPLATE}}
    write_model(tmp_path, SCRIPT, files=files)
    with Server("-m", str(tmp_path)) as server:
        assert [thoughts(server, reasoning_effort=one) for one in ("none", "low")] == [0, 1099]
