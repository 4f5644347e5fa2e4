"""Exiting and forking, each in a process of its own. `-X dev` has nanobind report leaks."""

import subprocess
import sys
import textwrap

import pytest
from small_models import scripted_folder

PRELUDE = """
import os, sys, threading, time
import chaku
llm = chaku.LanguageModel.load(sys.argv[1], threads=2)
started = threading.Event()
def hooked(observer):
    return chaku.LanguageModel(llm.model.with_observer(0, observer), llm.tokenizer)
"""


def run(script, *arguments, flags=("-X", "dev")):
    command = [sys.executable, *flags, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run([*command, scripted_folder().name, *arguments], capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_nothing_leaks_or_hangs_at_exit_with_work_unfinished():
    run("""
        watched = hooked(lambda states: (chat, engine))
        chat = chaku.Chat(watched)
        engine = chaku.Engine(watched)
        chat.reply("$", constraint=chaku.Constraint.any_json())
        failed = engine.submit(".", edit_logits=lambda *_: 1 / 0)
        running = engine.submit("~", edit_logits=lambda *_: started.set())
        started.wait()
    """)


def test_the_leak_warning_would_show():
    with pytest.raises(AssertionError, match="leaked"):
        run("import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object(llm))")


def test_daemon_threads_do_not_abort_the_exit():
    """A slow finaliser gives each the time to want the GIL while Python is finalising."""
    script = """
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)
        sys.slow = Slow()
        def decode():
            session = chaku.Session(other.model)
            while True:
                session.decode(1)
        other = chaku.LanguageModel.load(sys.argv[1], threads=1)
        for work in (
            lambda: llm.generate("~", lambda text: started.set()),
            lambda: llm.generate("~", lambda text: time.sleep(0.01)),
            lambda: hooked(lambda states: time.sleep(0.001)).generate("~"),
            lambda: chaku.Engine(llm).submit("~").get(),
            decode,
        ):
            threading.Thread(target=work, daemon=True).start()
        paused = llm.stream("~")
        next(paused)
        started.wait()
    """
    run(script, flags=())


def test_a_stuck_callback_does_not_hold_up_the_exit():
    script = """
        def stick(*arguments):
            started.set()
            while True:
                time.sleep(0.01)
        stream = chaku.Engine(llm).submit("~", edit_logits=stick)
        started.wait()
    """
    run(script, flags=())


def test_the_exit_finishes_an_engines_writes(tmp_path):
    script = "print(chaku.Engine(llm, cache_dir=sys.argv[2]).submit([7] * 128, max_tokens=1).get().usage.cached_tokens)"
    assert [run(script, tmp_path) for _ in range(2)] == ["0\n", "128\n"]


def test_a_forked_child_uses_models_and_is_told_of_what_it_lacks():
    script = """
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor
        chat, busy, engine = chaku.Chat(llm), chaku.Chat(llm), chaku.Engine(llm)
        paused = busy.stream("~")
        running = engine.submit("~")
        next(running), next(paused)
        uses = [
            lambda: chat.reply(".", max_tokens=1).text,
            lambda: chaku.Engine(llm).submit(".", max_tokens=1).get().text,
            lambda: engine.submit("."),
            lambda: running.get(),
            lambda: next(paused),
            lambda: ThreadPoolExecutor().submit(busy.fork).result().undo(),
            lambda: llm.generate([-1]),
        ]
        def use(index):
            return uses[index]()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            for index in range(len(uses)):
                try:
                    print(pool.apply(use, [index]))
                except Exception as error:
                    print(type(error).__name__, "forked child" in str(error))
        sys.stdout.flush()
        if (child := os.fork()) == 0:  # which closes and frees all that it inherited
            engine.close()
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert (
        run(script, flags=())
        == "Hi \nHi \n" + 3 * "RuntimeError True\n" + "RuntimeError False\nBadArgumentError False\n7\n"
    )
