"""Logits, hidden states, scores and embeddings, against transformers and sentence-transformers."""

import copy
import json

import chaku
import numpy
import pytest
from safetensors.numpy import load_file
from small_models import FLOAT_ERROR, REAL, ROOT, log_softmax, real_cases, relative_error, skip, tiny


@pytest.mark.parametrize("name", ["tiny_llama3", "tiny_gguf_qwen2", "tiny_qwen3_5_text", "tiny_gemma3_text"])
def test_logits_are_those_of_transformers(name):
    model, ids, expected = tiny(name)
    session = chaku.Session(model, cache="f32", chunk=7)
    rows = [*session.evaluate(ids[:20]).logits, session.prefill(numpy.array(ids[20:21], numpy.uint8))]
    rows += [session.decode(token) for token in numpy.array(ids[21:])]
    assert rows[-1].dtype == numpy.float32
    assert relative_error(rows, expected) < FLOAT_ERROR  # so no array was a view that a later call overwrote
    assert (session.tokens, len(session), session.computed) == (ids, len(ids), len(ids))


def test_the_real_model_agrees_with_transformers():
    case = real_cases()[0]
    llm = chaku.LanguageModel.load(REAL, backend="eigen", threads=1)
    assert llm.tokenizer.encode(case["prompt"]) == case["ids"]
    session = chaku.Session(llm.model, cache=chaku.CacheType.f32)
    assert chaku.score(session, case["ids"]).losses == pytest.approx(case["losses"], abs=0.002)
    assert session.logits()[case["last_top_ids"]] == pytest.approx(case["last_top_logits"], abs=0.002)
    result = llm.generate(session, max_tokens=2)
    assert (result.tokens, result.text) == (case["greedy_ids"][:2], " Paris.")
    assert llm.model.config.shape == chaku.Shape(49152, 576, 30, 9, 3, 64, 1536)


def test_evaluate_shows_each_position_once():
    model, ids, expected = tiny()
    session = chaku.Session(model, cache="f32", chunk=16)
    session.append(ids[:4])
    parts = []
    assert session.evaluate(ids[4:], parts.append) is None
    assert [part.position for part in parts] == [4, 16, 32]
    assert relative_error(numpy.concatenate([part.logits for part in parts]), expected[4:]) < FLOAT_ERROR


def test_hidden_states_times_the_output_matrix_are_the_logits():
    model, ids, expected = tiny("tiny_mistral")
    folder = ROOT / "tests/answers/models/tiny_mistral"
    weights = load_file(folder / "model.safetensors")
    last = []
    watched = model.with_observer(model.config.shape.layers - 1, lambda states: last.append(states.values))
    hidden = chaku.Session(watched, cache="f32").evaluate(ids).hidden
    assert relative_error(hidden @ weights["lm_head.weight"].T, expected) < FLOAT_ERROR
    eps = json.loads((folder / "config.json").read_text())["rms_norm_eps"]
    normed = last[0] / numpy.sqrt((last[0] ** 2).mean(axis=1, keepdims=True) + eps) * weights["model.norm.weight"]
    assert relative_error(normed, hidden) < FLOAT_ERROR


def test_scores():
    model, ids, expected = tiny()
    losses = -log_softmax(expected)[range(len(ids) - 1), ids[1:]]
    whole = chaku.score(chaku.Session(model, cache="f32"), ids)
    assert relative_error(whole.losses, losses) < FLOAT_ERROR
    assert whole.total_loss == pytest.approx(losses.sum(), rel=FLOAT_ERROR)
    assert whole.perplexity == pytest.approx(numpy.exp(losses.mean()), rel=FLOAT_ERROR)
    prompt = chaku.Session(model, cache="f32")
    prompt.append(ids[:10])
    long, short = chaku.score_continuations(prompt, [ids[10:15], ids[10:11]])
    assert relative_error([*long.losses, *short.losses], [*losses[9:14], losses[9]]) < FLOAT_ERROR
    assert prompt.tokens == ids[:10]


def test_editing_forking_and_batching():
    model, ids, expected = tiny()
    first = chaku.Session(model, cache="f32")
    first.prefill(ids[:30])
    second, third = first.fork(), copy.deepcopy(first)
    assert second.assign([*ids[:12], ids[12] ^ 1]) == 12
    second.rewind(12)
    second.append(ids[12])
    third.clear_cache()
    third.append(ids[30:])
    assert (first.computed, second.computed, third.computed, third.cache_bytes) == (30, 12, 0, 0)
    chaku.advance_all([first, second, third])
    assert third.computed == len(ids)
    assert relative_error([one.logits() for one in (first, second, third)], expected[[29, 12, -1]]) < FLOAT_ERROR
    assert repr(second) == "<chaku.Session: 13 tokens, 13 computed>"
    with pytest.raises(ValueError, match="twice"):
        chaku.advance_all([first, first])


def test_a_recurrent_model_rewinds_to_a_checkpoint():
    model, ids, _ = tiny("tiny_lfm2")
    session = chaku.Session(model)
    session.append(ids)
    session.checkpoint(9)
    session.logits()
    session.rewind(11)
    assert session.computed == 9


def test_a_session_file(tmp_path):
    model, ids, expected = tiny()
    session = chaku.Session(model, cache="f32")
    session.prefill(ids[:-1])
    chaku.save_session(session, tmp_path / "one.session", b"\0\xff")
    restored, note = chaku.restore_session(model, tmp_path / "one.session")
    assert (note, restored.computed) == (b"\0\xff", len(ids) - 1)
    assert relative_error(restored.decode(ids[-1]), expected[-1]) < FLOAT_ERROR


def test_generating_ids():
    model, ids, expected = tiny()
    session = chaku.Session(model, cache="f32")
    session.append(ids)
    seen = []
    result = chaku.generate(
        session, lambda token: seen.append(token) or len(seen) < 3, ignore_end_tokens=True, log_probabilities=True
    )
    assert result.tokens == [token.id for token in seen] == session.tokens[-3:]
    assert (result.tokens[0], result.stop_reason) == (expected[-1].argmax(), "callback")
    assert result.log_probabilities[0] == seen[0].log_probability
    assert seen[0].log_probability == pytest.approx(log_softmax(expected[-1]).max(), abs=0.002)


def test_a_sampler_draws_from_the_softmax():
    sampler = chaku.Sampler(temperature=1, seed=3)
    logits = [numpy.log(0.2), -numpy.inf, numpy.log(0.8)]
    twin = copy.copy(sampler)
    draws = [sampler(logits) for _ in range(2000)]
    assert (draws.count(1), draws.count(0)) == (0, pytest.approx(400, abs=72))  # four standard deviations
    assert [twin(logits) for _ in range(50)] == draws[:50]
    assert chaku.Sampler()(numpy.array([[1, 9], [5, 0], [2, 0]], numpy.float32)[:, 0]) == 1
    for bad in ([], [[1.0]], 1.0, [numpy.nan]):
        with pytest.raises(chaku.BadArgumentError):
            sampler(bad)


def test_embeddings_pool_the_hidden_states():
    model, ids, _ = tiny()
    hidden = chaku.Session(model).evaluate(ids).hidden
    means = chaku.embed(model, [ids, numpy.array(ids[:5])], pooling="mean", normalize=False)
    assert relative_error(means, [hidden.mean(axis=0), hidden[:5].mean(axis=0)]) < FLOAT_ERROR
    last = hidden[-1, :4] / numpy.linalg.norm(hidden[-1, :4])
    assert relative_error(chaku.embed(model, [ids], dimensions=4, normalize=True), [last]) < FLOAT_ERROR
    assert chaku.embed(model, []).shape == (0, model.config.shape.hidden)


def test_embeddings_are_those_of_sentence_transformers():
    folder = ROOT / "build/generated/embedders/prompt"
    if not folder.exists():
        skip("tests/run --all has not written the embedders")
    answer = json.loads((folder / "answer.json").read_text())
    llm = chaku.LanguageModel.load(folder, backend="eigen", threads=1)
    ours = {"truncate_dim": "dimensions", "normalize_embeddings": "normalize"}
    assert len(answer["calls"]) > 1
    with chaku.Engine(llm) as engine:
        for call in answer["calls"]:
            expected, text = call.pop("vectors"), answer["texts"][0]
            call = {ours.get(name, name): value for name, value in call.items()}
            assert relative_error(llm.embed(answer["texts"], **call), expected) < 0.002  # the cache is F16
            assert relative_error(llm.embed(text, **call), expected[0]) < 0.002
            assert relative_error(engine.submit(text, embed=call or True).get().embedding, expected[0]) < 0.002
