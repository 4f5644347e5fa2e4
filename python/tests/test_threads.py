"""The GIL, objects that two threads use, and Ctrl-C. The scripted model would take hours to finish these jobs."""

import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import chaku
import pytest
from small_models import ENDLESS, GREET, GREETING, REAL, hooked, require_real_model, scripted

LONG = [1] * 200_000


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as pool:
        yield pool


def test_a_second_thread_gets_an_exception(pool):
    started, finish = threading.Event(), threading.Event()
    llm = hooked(scripted(), lambda states: (started.set(), finish.wait()))
    chat, session = chaku.Chat(llm), chaku.Session(llm.model)
    for shared, work, uses in [
        (chat, lambda: chat.reply(GREET).text, [chat.fork, chat.undo, chat.respond, lambda: chat.messages]),
        (session, lambda: llm.generate(session).text, [session.fork, session.logits, lambda: session.tokens]),
    ]:
        session.assign([ord(GREET)])
        started.clear()
        finish.clear()
        running = pool.submit(work)
        started.wait()
        try:
            for use in uses:
                with pytest.raises(RuntimeError, match="in use by another thread"):
                    use()
            assert "in use" in repr(shared)
        finally:
            finish.set()
        assert running.result() == "".join(GREETING)


def test_threads_that_race_for_a_chat_leave_it_whole(pool):
    chat = chaku.Chat(scripted())

    def take_turns(_):
        turns = 0
        while turns < 15:
            try:
                chat.reply(GREET)
                turns += 1
            except RuntimeError:
                os.sched_yield()

    list(pool.map(take_turns, range(2)))
    assert [message.content for message in chat.messages] == 30 * [GREET, "".join(GREETING)]


def test_hooks_on_several_threads_take_turns(pool):
    calls = []
    llm = hooked(scripted(), lambda states: calls.append(threading.get_ident()))
    stream = chaku.Engine(llm).submit(ENDLESS, max_tokens=100)
    texts = pool.map(lambda _: llm.generate(ENDLESS, max_tokens=100).text, range(2))
    assert [llm.generate(ENDLESS, max_tokens=100).text, *texts, stream.get().text] == 4 * [100 * ENDLESS]
    assert len(calls) == 400 and len(set(calls)) >= 3


def test_a_callback_may_wait_for_another_thread_that_runs_the_model(pool):
    llm, texts = scripted(), []
    engine = chaku.Engine(llm)

    def ask_others(text):
        texts.extend([pool.submit(llm.generate, GREET).result().text, engine.submit(GREET).get().text])

    llm.generate(GREET, ask_others, max_tokens=1)
    assert texts == 2 * ["".join(GREETING)]


def test_a_wait_that_could_never_end_is_an_exception():
    engine = chaku.Engine(scripted())
    with pytest.raises(RuntimeError, match="cannot wait for an engine"):
        engine.submit(GREET, edit_logits=lambda *_: engine.submit(GREET).get()).get()
    with pytest.raises(RuntimeError, match="cannot wait for an engine"):
        hooked(scripted(), lambda _: engine.submit(GREET).get()).generate(GREET)
    with pytest.raises(RuntimeError, match="cannot wait for a stream"):
        hooked(scripted(), lambda _: scripted().stream(GREET).get()).generate(GREET)
    stream = scripted().stream(GREET, edit_logits=lambda *_: next(stream))
    with pytest.raises(RuntimeError, match="cannot read the stream"):
        stream.get()


def test_an_engine_may_end_in_its_own_callback_or_in_a_hook():
    engine = chaku.Engine(scripted())
    assert engine.submit(ENDLESS, edit_logits=lambda *_: engine.close()).get().stop_reason == "cancelled"

    held, go, dropped = [], threading.Event(), threading.Event()

    def drop(*_):
        go.wait()
        held.clear()
        dropped.set()

    held.append(chaku.Engine(scripted()).submit(ENDLESS, edit_logits=drop))
    go.set()
    dropped.wait()
    held.append(chaku.Engine(scripted()).submit(ENDLESS))  # whose next pass waits for the hook's
    assert hooked(scripted(), drop).generate(GREET).text == "".join(GREETING)


def interrupt(work):
    """Another thread sends the signal, which it could not do if the GIL were held."""
    gc.collect()  # as Python ignores a KeyboardInterrupt in a finaliser
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            work()
    finally:
        timer.join()
        signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize(
    "work",
    [
        lambda session: session.prefill(LONG),
        lambda session: session.evaluate(LONG, id),
        lambda session: chaku.score(session, LONG),
        lambda session: chaku.score_continuations(session, [LONG]),
        lambda session: chaku.embed(session.model, [LONG]),
    ],
    ids=["prefill", "evaluate", "score", "score_continuations", "embed"],
)
def test_ctrl_c_leaves_a_session_as_it_was(work):
    session = chaku.Session(scripted().model)
    session.append(ord(GREET))
    interrupt(lambda: work(session))
    assert scripted().generate(session).text == "".join(GREETING)


def test_ctrl_c_leaves_a_session_with_the_tokens_so_far():
    session = chaku.Session(scripted().model)
    session.append(ord(ENDLESS))
    interrupt(lambda: chaku.generate(session))
    size = len(session)
    assert scripted().generate(session, max_tokens=2).text == 2 * ENDLESS
    assert session.tokens == (size + 2) * [ord(ENDLESS)]


@pytest.mark.parametrize(
    "work",
    [
        lambda chat: chat.reply(ENDLESS),
        lambda chat: chat.reply("a" * 200_000),
        lambda chat: next(chat.stream("a" * 200_000)),
    ],
    ids=["decode", "prefill", "stream"],
)
def test_ctrl_c_leaves_a_chat_as_it_was(work):
    chat = chaku.Chat(scripted())
    interrupt(lambda: work(chat))
    assert chat.messages == () and chat.reply(GREET).text == "".join(GREETING)


def test_ctrl_c_ends_a_wait_and_not_the_request():
    with chaku.Engine(scripted()) as engine:
        stream = engine.submit(LONG)
        interrupt(stream.get)
        interrupt(lambda: next(stream))
        assert engine.submit(GREET).get().text == "".join(GREETING) and not stream.wait_for(0)


def test_ctrl_c_stops_a_load():
    """Signals that arrive during one call are handled once, after it, unless it runs the handlers itself."""
    require_real_model()
    handled = []

    def handle(number, frame):
        handled.append(number)
        if len(handled) == 10:
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, handle)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
            chaku.load(REAL, quantize="q4_0", threads=1)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
