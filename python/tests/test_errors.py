"""Bad arguments, and the exceptions that the library's errors become."""

import os
import pickle
import re

import chaku
import numpy
import pytest
from chaku import options
from small_models import RANDOM_CHAT, ROOT, scripted

HELLO = [{"role": "user", "content": "Hello"}]
TAKERS = {
    options.LoadOptions: lambda llm, **given: chaku.LanguageModel.load(RANDOM_CHAT, **given),
    options.SessionOptions: lambda llm, **given: chaku.Session(llm.model, **given),
    options.SamplerOptions: lambda llm, **given: chaku.Sampler(**given),
    options.GenerateOptions: lambda llm, **given: chaku.generate(chaku.Session(llm.model), **given),
    options.TextOptions: lambda llm, **given: llm.generate("a", **given),
    options.ReplyOptions: lambda llm, **given: chaku.Chat(llm, history=HELLO).respond(**given),
    options.PromptOptions: lambda llm, **given: chaku.ChatFormat(llm.tokenizer).encode(HELLO, **given),
    options.ChatOptions: lambda llm, **given: chaku.Chat(llm, **given),
    options.EmbedOptions: lambda llm, **given: llm.embed(["a"], **given),
    options.EngineOptions: lambda llm, **given: chaku.Engine(llm, **given),
    options.RequestOptions: lambda llm, **given: chaku.Engine(llm).submit(HELLO, **given),
}


@pytest.mark.parametrize("kind", TAKERS, ids=lambda kind: kind.__name__)
def test_every_option_is_read_and_no_other_is_taken(kind):
    for name in kind.__annotations__:
        with pytest.raises(TypeError, match=f"^{name} must be"):
            TAKERS[kind](scripted(), **{name: object()})
    with pytest.raises(TypeError, match="unexpected keyword argument 'zzz'. The options are .*, "):
        TAKERS[kind](scripted(), zzz=None)


def new_session(**given):
    return chaku.Session(scripted().model, **given)


def new_chat(**given):
    return chaku.Chat(scripted(), **given)


FAULTS = [
    (lambda: new_chat().reply("a", max_new_tokens=1), TypeError, "Did you mean 'max_tokens'?"),
    (lambda: new_chat().stream("a", temp=1), TypeError, "unexpected keyword argument 'temp'"),
    (lambda: new_chat().reply(None), TypeError, "message must be a str, not NoneType"),
    (lambda: new_chat().reply("a", 12), TypeError, "on_text must be a function, not int"),
    (lambda: new_chat().reply("a", max_tokens=1.5), TypeError, "max_tokens must be an integer, not float"),
    (lambda: new_chat().reply("a", max_tokens=2**31), ValueError, "max_tokens is out of range: 2147483648"),
    (lambda: new_chat().reply("a", seed=-1), ValueError, "seed is out of range: -1"),
    (lambda: new_chat().reply("a", temperature=numpy.nan), ValueError, "temperature"),
    (lambda: new_chat().reply("a", constraint={}), TypeError, "constraint must be a chaku.Constraint, not dict"),
    (lambda: new_chat().reply("a\ud83d"), UnicodeEncodeError, "position 1: surrogates not allowed"),
    (lambda: new_chat().add({"role": "user", "content": "\ud83d"}), UnicodeEncodeError, "surrogates"),
    (lambda: new_chat().add(chaku.Message("user", "\udc80")), UnicodeEncodeError, "surrogates"),
    (lambda: scripted().embed(["a", "\ud83d"]), UnicodeEncodeError, "surrogates"),
    (lambda: scripted().generate("\ud83d"), UnicodeEncodeError, "surrogates"),
    (lambda: new_chat(history=[*HELLO, {"role": "bot"}]), ValueError, 'history[1]: the role "bot" is none of'),
    (lambda: new_chat().assign(HELLO[0]), TypeError, "messages must be a list of messages, not dict"),
    (lambda: new_chat().add("Hello"), TypeError, "message must be a chaku.Message or a dict, not str"),
    (lambda: new_session(cache="q2"), ValueError, "cache must be one of f16, f32, q8, q4, not 'q2'"),
    (lambda: chaku.Session(scripted()), TypeError, "model must be a chaku.Model, not LanguageModel"),
    (lambda: new_session().prefill("text"), TypeError, "tokens must be a list, not str"),
    (lambda: new_session().prefill([1, 2.0]), TypeError, "tokens[1] must be an integer, not float"),
    (lambda: new_session().prefill(numpy.ones((1, 2), int)), TypeError, "tokens[0] must be an integer"),
    (lambda: new_session().prefill(numpy.array([2**32 + 1])), ValueError, "tokens[0] is out of range: 4294967297"),
    (lambda: new_session().prefill([]), ValueError, "the prompt is empty"),
    (lambda: new_session().decode(-1), ValueError, "-1"),
    (lambda: new_session().append(5000), ValueError, "5000"),
    (lambda: scripted().tokenizer.decode([5000]), ValueError, "5000"),
    (lambda: scripted().tokenizer.bytes(-1), ValueError, "-1"),
    (lambda: scripted().model.with_hook(1, print), ValueError, "there is no layer 1"),
    (lambda: chaku.Engine(scripted()).submit("a", tools=[]), ValueError, "tools is for a list of messages"),
    (lambda: chaku.Engine(scripted()).submit(HELLO[0]), TypeError, "prompt must be a str, token ids or a list"),
    (lambda: chaku.load(RANDOM_CHAT, threads=1, runtime=chaku.Runtime()), TypeError, "not both"),
    (lambda: chaku.load("a\0b"), ValueError, "null byte"),
    (lambda: chaku.load(os.fsdecode(b"/nowhere/\xff")), OSError, "/nowhere/\\xff does not exist"),
    (lambda: pickle.dumps(scripted()), TypeError, "a chaku.LanguageModel cannot be pickled"),
]


@pytest.mark.parametrize(("call", "kind", "text"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_a_fault_is_named(call, kind, text):
    with pytest.raises(kind, match=re.escape(text)):
        call()


@pytest.mark.parametrize(
    ("call", "kind", "code"),
    [
        (lambda: chaku.load("/nowhere"), OSError, "bad_file"),
        (lambda: chaku.Constraint.json_schema({"contains": {"const": 1}}), NotImplementedError, "unsupported"),
        (lambda: new_session().rewind(1), ValueError, "bad_argument"),
        (lambda: new_session(context=2).prefill([1, 2, 3]), ValueError, "context_full"),
        (lambda: chaku.load(RANDOM_CHAT, progress=lambda _: False), chaku.CancelledError, "cancelled"),
        (lambda: chaku.load(RANDOM_CHAT, memory_limit=1), MemoryError, "system_limit"),
    ],
)
def test_an_error_is_the_librarys_and_a_standard_one(call, kind, code):
    with pytest.raises(kind) as raised:
        call()
    assert isinstance(raised.value, chaku.Error) and raised.value.code == code
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def enumerators(header, name):
    text = re.sub("//.*", "", (ROOT / "include/chaku" / header).read_text())
    return re.findall(r"\w+", re.search(rf"enum class {name} {{(.*?)}}", text, re.S)[1])


def test_the_enumerations_are_in_the_order_of_the_headers():
    """The bindings convert them by position."""
    assert [kind.code for kind in chaku.errors._BY_CODE] == enumerators("base/error.hpp", "ErrorCode")
    assert list(chaku.Format) == enumerators("quant/format.hpp", "Format")[:5]
    for kind, header in {
        chaku.CacheType: "base/types.hpp",
        chaku.Pooling: "model/pooling.hpp",
        chaku.PromptEnd: "chat/message_types.hpp",
        chaku.ReplyEvent.Kind: "chat/reply/reply.hpp",
        chaku.Role: "chat/message_types.hpp",
        chaku.SchemaMode: "grammar/schema_options.hpp",
        chaku.StopReason: "generate/generation.hpp",
        chaku.ToolChoice: "chat/constraint_types.hpp",
    }.items():
        assert list(kind) == enumerators(header, kind.__name__)
