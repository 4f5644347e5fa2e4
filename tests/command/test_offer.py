"""A program that is given a missing model."""

import json
import shlex

import pytest
from mock_hub import refusal
from user import CHAKU, CHAT_MODEL, PROGRAMS

QUESTION = " is not on this machine. Pull it from Hugging Face? [Y/n] "
ADVICE = "run `chaku pull owner/chat`"
TOKENIZE = ["tokenize", "-m", "owner/chat", "-p", "a"]


def shell(user, line):
    """With job control, so that a job in the background is not in the terminal's process group."""
    return user.at_terminal("-mc", line.format(shlex.join([str(CHAKU), *TOKENIZE])), program="sh")


def test_a_chat_pulls_its_model_with_a_bar_and_begins(user, hub):
    with user.at_terminal("chat", "-m", "owner/chat", "--threads", "1") as terminal:
        assert terminal.read_until(QUESTION) == "owner/chat" + QUESTION
        assert hub.requests == []
        terminal.type("\r")
        assert "pulling [#########################] 100%" in terminal.read_until("/help lists the commands")
    with user.at_terminal(*TOKENIZE) as terminal:
        assert QUESTION not in terminal.read_until()


def test_the_bar_fits_a_narrow_terminal(user):
    with user.at_terminal("-c", 'stty cols 28; "$0" pull owner/chat', CHAKU, program="sh") as terminal:
        bars = [line.removesuffix("\x1b[K") for line in terminal.read_until().split("\r") if line.startswith("pulling")]
    assert (bars[-1].startswith("pulling [#####] 100%"), max(map(len, bars))) == (True, 27)


def test_standard_output_holds_only_the_result(user):
    with shell(user, "{} --json > out") as terminal:
        terminal.read_until(QUESTION)
        terminal.type("Yes\r")
        terminal.read_until()
    assert json.loads((user.home / "out").read_text())["text"] == "a"


@pytest.mark.parametrize("keys", ["n\r", "what?\r", "\x04"])
def test_any_other_answer_leaves_the_command_to_run(user, hub, keys):
    with user.at_terminal(*TOKENIZE) as terminal:
        terminal.read_until(QUESTION)
        terminal.type(keys)
        assert ADVICE in terminal.read_until()
        assert (terminal.process.wait(), hub.requests) == (1, [])


@pytest.mark.parametrize("line", ["echo y | {}", "{} 2>&1 | cat", "{} & wait", "HF_HUB_OFFLINE=1 {}"])
def test_nothing_is_asked_in_a_pipe_in_the_background_or_offline(user, hub, line):
    with shell(user, line) as terminal:
        shown = terminal.read_until()
    assert (ADVICE in shown, QUESTION in shown, hub.requests) == (True, False, [])


def test_a_bad_flag_is_reported_before_any_offer_and_a_path_gets_none(user):
    with user.at_terminal("decode", "-m", "owner/chat", "-p", "") as terminal:
        assert terminal.read_until() == "error: the prompt is empty\r\n"
    (user.home / "build").mkdir()
    for path in "./owner/chat", "models/absent.gguf", "build/my-model":
        with user.at_terminal("decode", "-m", path, "-p", "a") as terminal:
            assert terminal.read_until().startswith(f"error: {path} does not exist")


def test_a_pull_that_fails_ends_the_program(user, hub):
    hub.fault = lambda request, answer: refusal(401, "GatedRepo")
    with user.at_terminal(*TOKENIZE) as terminal:
        terminal.read_until(QUESTION)
        terminal.type("y\r")
        assert "is gated" in terminal.read_until("error: owner/chat was not pulled")
        assert terminal.process.wait() == 1


def test_cached_settings_without_weights_do_for_a_tokenizer_alone(user):
    (user.pull("owner/chat") / "model.safetensors").unlink()
    with user.at_terminal(*TOKENIZE) as terminal:
        assert (QUESTION in terminal.read_until(), terminal.process.wait()) == (False, 0)
    with user.at_terminal("decode", "-m", "owner/chat", "-p", "a") as terminal:
        assert terminal.read_until(QUESTION) == "owner/chat" + QUESTION


@pytest.mark.parametrize(
    "line",
    [
        "decode -p a -m x/1 --lora x/2 --draft x/3",
        "chat -m x/1 --lora x/2 --draft x/3",
        "prefill -p a -m x/1 --lora x/2 --reference x/3",
        "quantize -o out.gguf -m x/1 --lora x/2",
        "regroup -o out --kv-heads 1 --method mean -m x/1 --lora x/2",
        "serve --port 0 -m x/1 --lora x/2 -m LOCAL --draft x/3 -m x/4",
    ],
)
def test_every_flag_that_names_a_model_offers_it(user, hub, line):
    words = [CHAT_MODEL if word == "LOCAL" else word for word in line.split()]
    if not (PROGRAMS / line.split()[0]).exists():
        pytest.skip("that program was left out of the build")
    *first, last = [word for word in line.split() if word.startswith("x/")]
    with user.at_terminal(*words) as terminal:
        for name in first:
            hub.repositories[name] = hub.repositories["owner/chat"]
            terminal.read_until(name + QUESTION)
            terminal.type("\r")
        assert f"{first[-1]} is in the cache" in terminal.read_until(last + QUESTION)
