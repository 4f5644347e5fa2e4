"""Hooks, and what any callback may do."""

import gc
import weakref

import chaku
import numpy
import pytest
from small_models import (
    ENDLESS,
    FLOAT_ERROR,
    GREET,
    RANDOM_CHAT,
    hooked,
    relative_error,
    scripted,
    scripted_folder,
    tiny,
)


def in_place(states, values):
    states.values[:] = values


def by_assignment(states, values):
    states.values = values.astype(numpy.float64)


def by_result(states, values):
    return values


@pytest.mark.parametrize("put", [in_place, by_assignment, by_result])
def test_a_hook_patches_in_another_texts_states(put):
    model, ids, expected = tiny()
    last, seen = model.config.shape.layers - 1, []
    chaku.Session(model.with_observer(last, seen.append), cache="f32", chunk=32).evaluate(ids)
    assert [(one.layer, one.position) for one in seen] == [(last, 0), (last, 32)]
    assert numpy.concatenate([one.tokens for one in seen]).tolist() == ids
    kept = numpy.concatenate([one.values for one in seen])
    patched = model.with_hook(last, lambda states: put(states, kept))
    assert relative_error(chaku.Session(patched).evaluate(ids[::-1]).logits, expected) < FLOAT_ERROR


def test_arrays_that_a_hook_keeps_are_its_own():
    model, ids, expected = tiny()
    kept = []
    session = chaku.Session(model.with_hook(0, lambda states: kept.append((states.values, states.values.copy()))))
    session.prefill(ids[:-1])
    kept[0][0][0] = kept[0][1][0] = numpy.nan
    assert session.decode(ids[-1]).argmax() == expected[-1].argmax()
    del session, model
    gc.collect()
    assert len(kept) == 2 and all(numpy.array_equal(*pair, equal_nan=True) for pair in kept)


def test_a_change_that_would_be_lost_is_an_error():
    model, ids, _ = tiny()
    with pytest.raises(ValueError, match="read-only"):
        chaku.Session(model.with_observer(0, lambda states: states.values.fill(0))).prefill(ids)
    with pytest.raises(chaku.BadArgumentError, match=r"must give an array of shape \(48, \d+\), not \(\d+,\)"):
        chaku.Session(model.with_hook(0, lambda states: states.values[0])).prefill(ids)


def test_fingerprints():
    model, _, _ = tiny()
    assert model.with_observer(0, print).fingerprint == model.fingerprint
    assert model.with_hook(0, print, 7).fingerprint == model.with_hook(0, repr, 7).fingerprint != model.fingerprint


def test_edit_logits_in_place_and_by_result():
    llm, texts = scripted(), []

    def only_x(text, logits):
        texts.append(text)
        logits[: ord("x")] = logits[ord("x") + 1 :] = -numpy.inf

    assert llm.generate("ab", max_tokens=2, edit_logits=only_x).text == "xx"
    assert [text.tolist() for text in texts] == [list(b"ab"), list(b"abx")]
    assert llm.generate("a", max_tokens=2, edit_logits=lambda _, row: numpy.arange(len(row)) == ord("y")).text == "yy"


class Mine(BaseException):
    pass


def submit(llm, **options):
    with chaku.Engine(llm) as engine:
        stream = engine.submit(ENDLESS, **options)
        with pytest.raises(BaseException):  # noqa: B017
            list(stream)
        assert engine.stats().failed == 1
        stream.get()


def session_of(llm):
    session = chaku.Session(llm.model)
    session.append(1)
    return session


CALLERS = {
    "progress": lambda llm, f: chaku.load(RANDOM_CHAT, progress=f),
    "on_text": lambda llm, f: llm.generate(GREET, f),
    "on_event": lambda llm, f: chaku.Chat(llm, history=[chaku.Message("user", GREET)]).respond(on_event=f),
    "on_token": lambda llm, f: chaku.generate(session_of(llm), f),
    "visit": lambda llm, f: chaku.Session(llm.model).evaluate([1], f),
    "cancel": lambda llm, f: chaku.Session(llm.model).prefill([1], cancel=f),
    "generation's cancel": lambda llm, f: llm.generate(GREET, cancel=f),
    "edit_logits": lambda llm, f: chaku.Chat(llm).reply(GREET, edit_logits=f),
    "hook": lambda llm, f: hooked(llm, f).generate(GREET),
    "embedding's hook": lambda llm, f: hooked(llm, f).embed(["a", "b"]),
    "stream's hook": lambda llm, f: hooked(llm, f).stream(GREET).get(),
    "engine's edit_logits": lambda llm, f: submit(llm, edit_logits=f),
    "engine's cancel": lambda llm, f: submit(llm, cancel=f),
    "engine's hook": lambda llm, f: submit(hooked(llm, f)),
}


@pytest.mark.parametrize("error", [Mine("mine"), chaku.CancelledError("mine")], ids=["own", "chaku's"])
@pytest.mark.parametrize("caller", CALLERS)
def test_an_exception_comes_back_as_itself(caller, error):
    def fail(*arguments):
        raise error.with_traceback(None)

    with pytest.raises(type(error)) as raised:
        CALLERS[caller](scripted(), fail)
    assert raised.value is error and raised.traceback[-1].name == "fail"


def test_a_callback_may_read_and_fork_its_chat_but_not_change_it(tmp_path):
    chat, forks = chaku.Chat(scripted()), []
    before = chat.reply(GREET).message

    def look(text):
        for change in (chat.undo, chat.respond, chat.prefill, lambda: chat.add(before), lambda: chat.assign([])):
            with pytest.raises(RuntimeError, match="cannot change or run the chat"):
                change()
        chat.save(tmp_path / "chat")
        forks.append(chat.fork())

    assert chat.reply(GREET, look).message == before
    assert forks[-1].messages == chaku.Chat.restore(scripted(), tmp_path / "chat").messages == chat.messages[:2]


def test_a_hook_may_fork_its_session_and_run_another_but_not_its_own():
    model, ids, expected = tiny()
    seen = []

    def look(states):
        for change in (session.logits, session.clear_cache, lambda: session.rewind(0), lambda: session.append(1)):
            with pytest.raises(RuntimeError, match="cannot change or run the session"):
                change()
        seen.append(chaku.Session(model, cache="f32").prefill(session.fork().tokens))

    session = chaku.Session(model.with_observer(0, look), cache="f32")
    assert relative_error([session.prefill(ids), *seen], expected[[-1, -1]]) < FLOAT_ERROR


USERS = {
    "session": lambda llm: chaku.Session(llm.model).fork(),
    "chat": lambda llm: chaku.Chat(llm).fork(),
    "chat's session": lambda llm: chaku.Chat(llm).session,
    "stream": lambda llm: llm.stream(GREET),
    "engine": chaku.Engine,
    "second hook": lambda llm: chaku.Session(llm.model.with_observer(0, id)),
}


@pytest.mark.parametrize("user", USERS)
def test_an_object_keeps_its_model_and_hooks_alive(user):
    calls = []
    made = USERS[user](hooked(chaku.LanguageModel.load(scripted_folder().name), calls.append))
    gc.collect()
    if isinstance(made, chaku.Session):
        assert made.prefill([ord(ENDLESS)]).argmax() == ord(ENDLESS)
    elif isinstance(made, chaku.Engine):
        made = made.submit(GREET)  # and now only its stream holds the engine
        assert made.get().text.startswith("Hi ")
    else:
        assert (made.reply(GREET) if isinstance(made, chaku.Chat) else made.get()).text.startswith("Hi ")
    assert calls


class Owner:
    def look(self, *arguments):
        pass

    def fail(self, *arguments):
        raise Mine


def test_cycles_through_callbacks_are_collected():
    owner = Owner()
    owner.llm = hooked(scripted(), owner.look)
    owner.chat, owner.engine = chaku.Chat(owner.llm), chaku.Engine(scripted())
    owner.chat.reply(GREET, owner.look)
    owner.drafter = scripted().drafter(owner.llm)
    owner.ended = owner.engine.submit(GREET, edit_logits=owner.look)
    owner.failed = owner.engine.submit(GREET, edit_logits=owner.fail)  # whose traceback, never read, holds `owner`
    owner.ended.get()
    owner.engine.submit(ENDLESS, max_tokens=50).get()
    assert owner.engine.stats().failed == 1
    gone = weakref.ref(owner)
    del owner
    gc.collect()
    assert gone() is None


def test_a_hook_does_not_keep_the_exception_of_a_stream_that_is_gone():
    errors = []

    def fail(states):
        error = Mine()
        errors.append(weakref.ref(error))
        raise error

    engine = chaku.Engine(hooked(scripted(), fail))
    assert engine.submit(GREET).wait_for(600)
    gc.collect()
    assert [error() for error in errors] == [None]
