"""examples/chaku_lm.py, through the harness's own classes and requests, against transformers' answers."""

import chaku
import pytest
from chaku_lm import ChakuLM
from lm_eval.api.instance import Instance
from lm_eval.api.registry import get_model
from small_models import GREET, RANDOM_CHAT, REAL, real_cases, scripted_folder


def ask(model, kind, *arguments):
    return getattr(model, kind)([Instance(kind, {}, one, index) for index, one in enumerate(arguments)])


def test_log_likelihoods_are_those_of_transformers():
    case = real_cases()[0]
    arguments = f"pretrained={REAL},backend=eigen,cache=f32,threads=1"
    model = get_model("chaku").create_from_arg_string(arguments, {"batch_size": 1, "device": "cpu"})
    words = case["prompt"].split()  # a token each
    pairs = [(case["prompt"], " Paris"), (words[0], case["prompt"].removeprefix(words[0])), (words[0] + " ", words[1])]
    greedy, whole, second = ask(model, "loglikelihood", *pairs)
    assert greedy[1] and whole == (pytest.approx(-sum(case["losses"]), abs=0.004), False)
    assert second[0] == pytest.approx(-case["losses"][0], abs=0.002)


def test_a_long_text_is_scored_in_windows():
    model = ChakuLM(str(RANDOM_CHAT), max_length=8, threads=1)
    ids = [model.prefix_token_id, *model.tok_encode("Hello, world")]

    def losses(window):
        return chaku.score(chaku.Session(model.llm.model), window).losses

    expected = losses(ids[:9]).sum() + losses(ids[-9:])[9 - len(ids) :].sum()
    assert ask(model, "loglikelihood_rolling", ("Hello, world",)) == [pytest.approx(-expected, rel=1e-5)]


def test_generation_stops_where_it_is_told():
    model = ChakuLM(scripted_folder().name, max_length=300, threads=1)
    requests = [("z" * 400 + GREET, {"until": ["STOP"], "do_sample": False}), (GREET, {"max_gen_toks": 1})]
    assert ask(model, "generate_until", *requests) == ["Hi there, café ", "Hi "]
