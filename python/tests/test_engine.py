"""The engine and its streams."""

import queue
from concurrent.futures import ThreadPoolExecutor

import chaku
import numpy
import pytest
from small_models import CALL, ENDLESS, GREET, GREETING, TOOLS, log_softmax, random_chat, scripted


def test_requests_from_many_threads_get_what_they_would_alone():
    llm, options = random_chat(), {"max_tokens": 12, "temperature": 1, "log_probabilities": True}
    with chaku.Engine(llm) as engine, ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda seed: engine.submit(f"n{seed}", seed=seed, **options).get(), range(8)))
        assert engine.stats().finished == 8
    for seed, response in enumerate(together):
        alone = llm.generate(f"n{seed}", seed=seed, **options)
        assert (response.text, response.log_probabilities) == (alone.text, alone.log_probabilities)


def test_updates_add_up_to_the_response_whichever_is_read_first():
    engine = chaku.Engine(scripted())
    for gets_first in (False, True):
        stream = engine.submit([{"role": "user", "content": CALL}], tools=TOOLS)
        if gets_first:
            stream.get()
        updates, response = list(stream), stream.get()
        assert "".join(update.text for update in updates) == response.text
        assert "".join(update.reasoning for update in updates) == "Hm"
        assert (updates[-1].events[-1].kind, response.message.tool_calls[0].name) == ("end", "time")
        assert stream.get() == response
    total = response.usage.prompt_tokens
    assert stream.progress() == chaku.PromptProgress(total, response.usage.cached_tokens, total)
    assert response.usage.cached_tokens > 0


def test_scores_are_those_of_the_logits():
    llm, ids = random_chat(), numpy.arange(40, 50)
    expected = log_softmax(chaku.Session(llm.model).evaluate(ids).logits)
    response = (
        chaku.Engine(llm).submit(ids, max_tokens=1, score_prompt=True, log_probabilities=True, top_tokens=3).get()
    )
    scores = [token.log_probability for token in response.prompt_scores]
    assert scores == pytest.approx(expected[range(9), ids[1:]], abs=1e-4)
    assert [token.id for token in response.scores[0].top] == numpy.argsort(-expected[-1])[:3].tolist()


def test_a_timeout_a_cancel_and_a_full_queue():
    engine = chaku.Engine(scripted(), max_requests=1, context=500_000)
    stream = engine.submit(ENDLESS)
    assert next(stream).text.startswith(ENDLESS) and engine.context == 500_000
    with pytest.raises(TimeoutError):
        stream.get(timeout=0.01)
    with pytest.raises(queue.Full):
        engine.submit(GREET)
    stream.cancel()
    assert stream.get().stop_reason == "cancelled"
    assert engine.submit(GREET).get().text == "".join(GREETING)


def test_a_stream_outlives_its_closed_engine():
    with chaku.Engine(scripted()) as engine:
        running, in_prompt = engine.submit(ENDLESS), engine.submit([1] * 900_000)
        next(running)
        assert not in_prompt.wait_for(0)
    assert (running.get().stop_reason, in_prompt.get().stop_reason) == ("cancelled", "cancelled")
    assert set(running.get().text) == {ENDLESS} and repr(engine) == "<chaku.Engine: closed>"
    with pytest.raises(RuntimeError, match="closed"):
        engine.submit(GREET)


def test_closing_finishes_the_writes_to_disk(tmp_path):
    for cached in (0, 200):
        with chaku.Engine(random_chat(), cache_dir=tmp_path) as engine:
            assert engine.submit([7] * 200, max_tokens=1).get().usage.cached_tokens == cached
