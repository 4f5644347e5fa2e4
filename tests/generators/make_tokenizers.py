#!/usr/bin/env python3
"""Write small tokenizers, and what `tokenizers` and transformers make of many texts with them.

    pip install tokenizers sentencepiece transformers jinja2 gguf
    make_tokenizers.py build/generated

Under tokenizers/ it writes:

    texts.json          the generated texts
    NAME/               a tokenizer as a Hugging Face folder, most also as vocab.gguf, and answers.json
    chats.json          chat templates, conversations, and the ids that apply_chat_template gives
    chatN.gguf          a vocabulary with one of those templates
"""

import argparse
import functools
import io
import json
import random
from pathlib import Path
from typing import Any

import gguf
import sentencepiece
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import AutoTokenizer, PreTrainedTokenizerFast

TEXTS = 3000
FEWER_TEXTS = 400  # for a tokenizer that differs from another only in its added tokens or its GGUF
MARK = "\u2581"

WORDS = (
    "the quick brown fox jumps over a lazy dog I'm we'll DON'T it's They'RE camelCase snake_case x=f(y); // --> ... ?! "
    "naïve cafe\u0301 Führer straße 'ſ İstanbul Ångström A\u030a \u212b q\u0307\u0323 привет Мир γειά שלום مرحبا "
    "नमस्ते \u0958 สวัสดี 日本語 こんにちは 中文 한국어 \u1112\u1161\u11ab 🦙 👩‍👩‍👧 🇵🇪 ❤️ 👍🏽 ½ Ⅷ ² ٣٤ ３ € $ "
    "<think> </think> <s <|im_ |> <0x41> \ufffd \ufeff \u200b \u180e " + MARK
).split(" ")
SPACES = [" "] * 12 + [
    "",
    "",
    "\n",
    "\r\n",
    "\n\n",
    "\t",
    " \n ",
    "\r",
    "\xa0",
    "\u3000",
    "\u2028",
    "\x85",
    "\x1c",
]
CONTROLS = [
    "<s>",
    "</s>",
    "<|im_start|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|begin_of_text|>",
    "[INST]",
    "<|end|>",
    "<|endoftext|>",
    "<end_of_turn>",
]
MARKERS = ["<think>", "</think>"]
# Only characters that Unicode 14 had, so that the libraries' versions do not matter.
RANGES = [
    (0, 0x17F),
    (0x300, 0x36F),
    (0x410, 0x44F),
    (0x3041, 0x3096),
    (0x4E00, 0x9FA5),
    (0x1F600, 0x1F64F),
]
# These depend on whether a space follows a control token, which tokenizer.json says and GGUF does not.
NOT_IN_GGUF = [("mistral", "llama2"), ("zephyr", "mistral")]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
WHITE_SPACE = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3 = CONTRACTIONS + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + WHITE_SPACE
QWEN = CONTRACTIONS + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + WHITE_SPACE
QWEN3_5 = QWEN.replace(r"]?\p{L}+", r"]?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + WHITE_SPACE
)
ENDING = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
GPT4O = TEKKEN.replace(f"{LOWER}+|", f"{LOWER}+{ENDING}|").replace(r"*|\p{N}|", rf"*{ENDING}|\p{{N}}{{1,3}}|")

# What llama.cpp's converter writes for each, under `tokenizer.ggml.`.
GGUF_KEYS: dict[str, dict[str, str | bool]] = {
    "llama2": {"pre": "default"},
    "mistral": {"pre": "default", "metaspace.prepend_scheme": "first"},
    "gemma": {"pre": "default", "add_space_prefix": False},
    "phi3": {"pre": "default", "add_bos_token": False},
    "llama3": {"pre": "llama-bpe"},
    "tekken": {"pre": "tekken"},
    "qwen": {"pre": "qwen2"},
    "qwen3_5": {"pre": "qwen35"},
    "smollm": {"pre": "smollm"},
    "smollm3": {"pre": "smaug-bpe"},
    "lfm2": {"pre": "lfm2"},
    "phi4": {"pre": "dbrx"},
    "phi4_mini": {"pre": "gpt-4o"},
}


def make_text(rng: random.Random, controls: bool) -> str:
    parts = []
    for _ in range(rng.randrange(12)):
        kind = rng.random()
        if kind < 0.1:
            parts.append(str(rng.randrange(10 ** rng.randrange(1, 9))))
        elif kind < 0.2:
            parts.append(rng.choice(" \n\ta=") * rng.randrange(2, 20))
        elif kind < 0.3:
            parts.extend(chr(rng.randint(*rng.choice(RANGES))) for _ in range(rng.randrange(1, 5)))
        else:
            parts.append(rng.choice(CONTROLS if controls and kind < 0.35 else WORDS))
        parts.append(rng.choice(SPACES))
    return "".join(parts[: len(parts) - rng.randrange(2)])


def add_bos(tokenizer: Tokenizer, bos: str) -> None:
    special = [(bos, tokenizer.token_to_id(bos))]
    tokenizer.post_processor = processors.TemplateProcessing(single=f"{bos} $A", special_tokens=special)


def train_sentencepiece(corpus: list[str]) -> dict[str, float]:
    """The pieces with their scores, in the order of their ids."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus),
        model_writer=model,
        model_type="bpe",
        vocab_size=1200,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        split_digits=True,
        minloglevel=2,
        num_threads=1,
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return {pieces.id_to_piece(i): pieces.get_score(i) for i in range(pieces.vocab_size())}


def sentencepiece_model(scores: dict[str, float]) -> models.BPE:
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(scores, key=lambda piece: -scores[piece])
        for cut in range(len(piece) - 1, 0, -1)
        if piece[:cut] in scores and piece[cut:] in scores
    ]
    ids = {piece: i for i, piece in enumerate(scores)}
    return models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)


def sentencepiece_tokenizer(scores: dict[str, float], scheme: str, controls: tuple[str, ...] = ()) -> Tokenizer:
    """`scheme` is Metaspace's, or "legacy" for the normalizer that Llama 2 came with."""
    tokenizer = Tokenizer(sentencepiece_model(scores))
    if scheme == "legacy":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(MARK), normalizers.Replace(" ", MARK)])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=scheme == "never")
    steps = [decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", left=1)] * (scheme != "never"))
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", *controls])
    add_bos(tokenizer, "<s>")
    return tokenizer


def gemma_tokenizer(trained: dict[str, float]) -> Tokenizer:
    """Its runs of white space and HTML's tags are both pieces and added tokens, and the longest run merges first."""
    names = {"<s>": "<bos>", "</s>": "<eos>"}
    scores = {names.get(piece, piece): score for piece, score in trained.items() if MARK * 2 not in piece}
    words = [*(MARK * n for n in range(2, 9)), "\n", "\n\n", "\t", "<table>", "<b>", "</b>", "<s>", "</s>"]
    tokenizer = Tokenizer(sentencepiece_model(scores | {word: len(word) for word in words}))
    tokenizer.normalizer = normalizers.Replace(" ", MARK)
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence([decoders.Replace(MARK, " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(["<unk>", "<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>"])
    tokenizer.add_tokens([AddedToken(word, normalized=False) for word in words])
    add_bos(tokenizer, "<bos>")
    return tokenizer


def as_phi(tokenizer: Tokenizer, controls: list[str], lstrip: bool = False) -> Tokenizer:
    """With no BOS, and with control tokens that take the white space beside them."""
    tokenizer.post_processor = processors.TemplateProcessing(single="$A")
    tokenizer.add_special_tokens([AddedToken(one, lstrip=lstrip, rstrip=True, normalized=False) for one in controls])
    return tokenizer


@functools.cache
def train_byte_level(corpus: tuple[str, ...], all_bytes: bool) -> dict[str, Any]:
    tokenizer = Tokenizer(models.BPE())
    # Trained on unsplit text, the merges reach across words, so a wrong split shows in the ids.
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet() if all_bytes else []
    trainer = trainers.BpeTrainer(vocab_size=1200, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(corpus if all_bytes else corpus[:60], trainer)
    return json.loads(tokenizer.to_str())["model"]


def byte_level_tokenizer(
    corpus: list[str],
    split: Any,
    controls: list[str],
    ignore_merges: bool = False,
    all_bytes: bool = True,
) -> Tokenizer:
    model = train_byte_level(tuple(corpus), all_bytes)
    merges = [tuple(merge) for merge in model["merges"]]
    if ignore_merges:  # leaves tokens that only a whole word can reach
        del merges[::7]
    tokenizer = Tokenizer(models.BPE(model["vocab"], merges, ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = split
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(controls)
    return tokenizer


def split_by(pattern: str, behavior: str = "isolated") -> Any:
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pattern), behavior, invert=behavior == "removed"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )


def lfm2_tokenizer(corpus: list[str]) -> Tokenizer:
    """Llama 3's split, with steps in sequences, and with added words that are found inside other words too."""
    tokenizer = byte_level_tokenizer(corpus, split_by(LLAMA3), ["<|startoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["Case", "row"])
    add_bos(tokenizer, "<|startoftext|>")
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), tokenizer.post_processor])
    tokenizer.decoder = decoders.Sequence([decoders.ByteLevel()])
    return tokenizer


def write_gguf(
    path: Path,
    tokenizer: Tokenizer,
    ends: tuple[str, str],
    keys: dict[str, str | bool],
    scores: dict[str, float],
    template: str = "",
) -> None:
    """A vocabulary-only file, with the keys that llama.cpp's converter writes."""
    added = tokenizer.get_added_tokens_decoder()
    spellings = [str(tokenizer.id_to_token(i)) for i in range(tokenizer.get_vocab_size())]
    types = [gguf.TokenType.NORMAL] * len(spellings)
    for i, token in added.items():
        types[i] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
        spellings[i] = spellings[i].replace(MARK, " ")
    spellings.append(f"[PAD{len(spellings)}]")  # up to the model's number of logits
    types.append(gguf.TokenType.UNUSED)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("llama" if keys["pre"] == "default" else "gpt2")
    for key, value in keys.items():
        writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))
    if keys["pre"] == "default":
        types[0], types[3:259] = gguf.TokenType.UNKNOWN, [gguf.TokenType.BYTE] * 256
        writer.add_token_scores([scores.get(spelling, -1000.0) for spelling in spellings])
    else:
        writer.add_token_merges([" ".join(merge) for merge in json.loads(tokenizer.to_str())["model"]["merges"]])
    writer.add_token_list(spellings)
    writer.add_token_types(types)
    writer.add_bos_token_id(tokenizer.token_to_id(ends[0]))
    writer.add_eos_token_id(tokenizer.token_to_id(ends[1]))
    if template:
        writer.add_chat_template(template)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, separators=(",", ":")), encoding="utf-8")


def write_folder(folder: Path, tokenizer: Tokenizer, ends: tuple[str, str], texts: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(
        folder / "tokenizer_config.json",
        {"bos_token": ends[0], "eos_token": {"content": ends[1]}},
    )
    write_answers(folder, tokenizer, texts)


def write_listed_folder(folder: Path, tokenizer: Tokenizer, texts: list[str]) -> None:
    """Tokens that only the files beside tokenizer.json list, and an EOS to append. transformers says what they mean."""
    folder.mkdir(parents=True, exist_ok=True)
    size = tokenizer.get_vocab_size()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", size - 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    listed = {
        size: {"content": "<|im_start|>", "special": True, "normalized": False},
        size + 1: {"content": "lCas", "special": False, "normalized": True},
        size + 7: {"content": "[INST]", "special": True, "normalized": False, "rstrip": True},
    }
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "added_tokens_decoder": listed,
        "eos_token": "<|im_end|>",
        "additional_special_tokens": ["<|eot_id|>"],
        "add_bos_token": True,
        "bos_token": "<s>",
    }
    write_json(folder / "tokenizer_config.json", config)
    write_answers(folder, AutoTokenizer.from_pretrained(folder).backend_tokenizer, texts)


def write_answers(folder: Path, tokenizer: Tokenizer, texts: list[str]) -> None:
    tokenizer.encode_special_tokens = True  # that is, as plain text
    plain = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
    tokenizer.encode_special_tokens = False
    special = [
        (i, tokenizer.encode(text, add_special_tokens=False).ids)
        for i, text in enumerate(texts)
        if any(control in text for control in CONTROLS)
    ]
    write_json(
        folder / "answers.json",
        {"ids": plain, "texts": tokenizer.decode_batch(plain), "special": special},
    )


def each_message(user: str, assistant: str, system: str = "''") -> str:
    return (
        "{% for message in messages %}{% if message['role'] == 'user' %}{{ " + user + " }}"
        "{% elif message['role'] == 'assistant' %}{{ " + assistant + " }}"
        "{% else %}{{ " + system + " }}{% endif %}{% endfor %}"
    )


def chat_templates() -> list[tuple[str, str, str]]:
    """(format, tokenizer, template), for each variant that the published models' templates have."""
    content = "message['content']"
    turn = f"'<|im_start|>' + message['role'] + '\\n' + {content} + '<|im_end|>\\n'"
    opening = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
    chatml = each_message(turn, turn, turn) + opening
    unless_system = "{% if messages[0]['role'] != 'system' %}"
    default = unless_system + "{{ '<|im_start|>system\\nYou\\'re a \"llama\".<|im_end|>\\n' }}{% endif %}"
    answer = turn.replace(content, content + ".split('</think>')[-1].lstrip('\\n')")

    header = f"'<|start_header_id|>' + message['role'] + '<|end_header_id|>\\n\\n' + {content} | trim + '<|eot_id|>'"
    llama3_opening = "{{ '<|start_header_id|>assistant<|end_header_id|>\\n\\n' }}"
    take_system = (
        "{% if messages[0]['role'] == 'system' %}{% set system_message = messages[0]['content'] %}"
        "{% set messages = messages[1:] %}{% endif %}"
    )
    dated = (
        take_system + '{% set date_string = "26 Jul 2024" %}'
        '{{ "<|start_header_id|>system<|end_header_id|>\\n\\n" }}{{ "Cutting Knowledge Date: December 2023\\n" }}'
        '{{ "Today Date: " + date_string + "\\n\\n" }}{{ system_message | trim }}{{ "<|eot_id|>" }}'
    )

    def with_system(when: str, before: str, after: str) -> str:
        system = f"'{before}' + system_message + '{after}' if {when} and system_message is defined else ''"
        return f"(({system}) + {content})"

    llama2_user = with_system("loop.first", "<<SYS>>\\n", "\\n<</SYS>>\\n\\n")
    first, last = (
        with_system("loop.first", "", "\\n\\n"),
        with_system("loop.last", "", "\\n\\n"),
    )
    bos = "{{ bos_token }}"
    zephyr = [f"'<|{role}|>\\n' + {content} + eos_token + '\\n'" for role in ("user", "assistant", "system")]
    gemma = [
        f"'<start_of_turn>{role}\\n' + {text}|trim + '<end_of_turn>\\n'"
        for role, text in (("user", first), ("model", content))
    ]
    phi3 = f"'<|' + message['role'] + '|>\\n' + {content} + '<|end|>\\n'"
    phi4 = f"'<|im_start|>' + message['role'] + '<|im_sep|>' + {content} + '<|im_end|>'"
    return [
        ("template", "gemma", bos + take_system + each_message(*gemma) + "{{ '<start_of_turn>model\\n' }}"),
        ("template", "phi3", each_message(phi3, phi3, phi3) + "{{ '<|assistant|>\\n' }}"),
        ("template", "phi4", each_message(phi4, phi4, phi4) + "<|im_start|>assistant<|im_sep|>"),
        ("chatml", "smollm", default + chatml),
        ("chatml", "qwen", chatml),
        ("chatml", "qwen", each_message(turn, answer, turn) + opening),
        ("chatml", "llama2", bos + chatml),
        (
            "chatml",
            "qwen",
            chatml.replace("assistant\\n' }}", "assistant\\n<think>\\n' }}"),
        ),
        (
            "llama3",
            "llama3",
            bos + each_message(header, header, header) + llama3_opening,
        ),
        (
            "llama3",
            "llama3",
            bos + dated + each_message(header, header) + llama3_opening,
        ),
        (
            "llama2",
            "llama2",
            take_system
            + each_message(
                f"bos_token + '[INST] ' + {llama2_user}.strip() + ' [/INST]'",
                f"' ' + {content}.strip() + ' ' + eos_token",
            ),
        ),
        (
            "mistral",
            "mistral",
            bos + take_system + each_message(f"' [INST] ' + {first} + ' [/INST]'", f"' ' + {content} + eos_token"),
        ),
        (
            "mistral",
            "llama2",
            bos + take_system + each_message(f"'[INST] ' + {first} + ' [/INST]'", f"{content} + eos_token + ' '"),
        ),
        (
            "mistral",
            "mistral3",
            bos + take_system + each_message(f"'[INST] ' + {last} + '[/INST]'", f"' ' + {content}|trim + eos_token"),
        ),
        (
            "mistral",
            "tekken",
            bos
            + each_message(
                f"'[INST]' + {content} + '[/INST]'",
                f"{content} + eos_token",
                f"'[SYSTEM_PROMPT]' + {content} + '[/SYSTEM_PROMPT]'",
            ),
        ),
        ("zephyr", "llama2", each_message(*zephyr) + "{{ '<|assistant|>\\n' }}"),
        ("zephyr", "mistral", each_message(*zephyr) + "{{ '<|assistant|>\\n' }}"),
    ]


def chat_ids(tokenizer: Any, template: str, messages: list[dict[str, str]]) -> list[int]:
    """What apply_chat_template gives, except that a marker in a message stays text.

    These templates write a marker only in the generation prompt. There and in the tokenizer it gets another spelling,
    and the merges that would make it go.
    """
    turns, whole = (
        tokenizer.apply_chat_template(messages, chat_template=template, add_generation_prompt=prompt, tokenize=False)
        for prompt in (False, True)
    )
    opening = whole.removeprefix(turns)
    settings = json.loads(tokenizer.backend_tokenizer.to_str())
    model = settings["model"]
    for token in settings["added_tokens"]:
        if (marker := token["content"]) in MARKERS:
            token["content"] += "\ue000"
            opening = opening.replace(marker, token["content"])
            if marker in model["vocab"]:
                model["vocab"][token["content"]] = model["vocab"].pop(marker)
                model["merges"] = [pair for pair in model["merges"] if marker not in (*pair, "".join(pair))]
    return Tokenizer.from_str(json.dumps(settings)).encode(turns + opening, add_special_tokens=False).ids


def chat_answers(tokenizers: dict[str, Tokenizer], ends: dict[str, tuple[str, str]]) -> list[dict[str, Any]]:
    turns = [
        {"role": "system", "content": " Be brief.\n"},
        {"role": "user", "content": "  naïve 🦙?\n"},
        {"role": "assistant", "content": "<think>\nthe fox\n</think>\n\nA dog. "},
        {"role": "user", "content": "\nand <table><b>1234</b>"},
    ]
    answers = []
    for name, which, template in chat_templates():
        bos, eos = ends[which]
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=tokenizers[which], bos_token=bos, eos_token=eos)
        chats = []
        for messages in (turns[1:2], turns[:2], turns[1:], turns):
            chats.append({"messages": messages, "ids": chat_ids(tokenizer, template, messages)})
        answers.append({"format": name, "tokenizer": which, "template": template, "chats": chats})
    return answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    root = parser.parse_args().output / "tokenizers"
    rng = random.Random(0)
    corpus = [make_text(rng, controls=False) for _ in range(2000)]
    texts = [make_text(rng, controls=True) for _ in range(TEXTS)]

    scores = train_sentencepiece(corpus)
    chatml = ["<|im_start|>", "<|im_end|>"]
    llama3 = [
        "<|begin_of_text|>",
        "<|start_header_id|>",
        "<|end_header_id|>",
        "<|eot_id|>",
    ]
    mistral = [
        "<s>",
        "</s>",
        "[INST]",
        "[/INST]",
        "[SYSTEM_PROMPT]",
        "[/SYSTEM_PROMPT]",
    ]
    digits_first = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Digits(individual_digits=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
        ]
    )
    digits_last = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Punctuation("contiguous"),
            pre_tokenizers.ByteLevel(add_prefix_space=False),
            pre_tokenizers.Digits(individual_digits=True),
        ]
    )
    tokenizers = {
        "llama2": sentencepiece_tokenizer(scores, "legacy", tuple(chatml)),
        "mistral": sentencepiece_tokenizer(scores, "first"),
        "mistral3": sentencepiece_tokenizer(scores, "always", tuple(mistral)),
        "no_prefix": sentencepiece_tokenizer(scores, "never"),
        "llama3": byte_level_tokenizer(corpus, split_by(LLAMA3), llama3, ignore_merges=True),
        "tekken": byte_level_tokenizer(corpus, split_by(TEKKEN), mistral, ignore_merges=True),
        "qwen": byte_level_tokenizer(corpus, split_by(QWEN), chatml),
        "smollm": byte_level_tokenizer(corpus, digits_first, chatml, all_bytes=False),
        "gpt2": byte_level_tokenizer(corpus, pre_tokenizers.ByteLevel(add_prefix_space=True), ["<s>", "</s>"]),
        "falcon3": byte_level_tokenizer(corpus, digits_last, ["<s>", "</s>"]),
        "matches_only": byte_level_tokenizer(corpus, split_by(CONTRACTIONS + r"\p{N}+", "removed"), ["<s>", "</s>"]),
    }
    phi = ["<|system|>", "<|user|>", "<|assistant|>", "<|end|>"]
    phi4 = ["<|endoftext|>", "<|dummy_0|>", "<|im_sep|>", *chatml]
    variants = {
        "gemma": gemma_tokenizer(scores),
        "phi3": as_phi(
            sentencepiece_tokenizer(scores, "legacy", ("<|endoftext|>",)), ["</s>", "<|placeholder1|>", *phi]
        ),
        "phi4": as_phi(byte_level_tokenizer(corpus, split_by(LLAMA3, "removed"), []), phi4, lstrip=True),
        "phi4_mini": as_phi(
            byte_level_tokenizer(corpus, split_by(GPT4O, "removed"), phi4[:1]), ["<|/tool_call|>", *phi]
        ),
        "smollm3": byte_level_tokenizer(corpus, split_by(LLAMA3), chatml, ignore_merges=True),
        "lfm2": lfm2_tokenizer(corpus),
        "qwen3_5": byte_level_tokenizer(corpus, split_by(QWEN3_5), chatml),
    }
    tokenizers |= variants
    add_bos(tokenizers["llama3"], llama3[0])
    add_bos(tokenizers["tekken"], "<s>")
    tokenizers["qwen"].normalizer = tokenizers["qwen3_5"].normalizer = normalizers.NFC()
    tokenizers["qwen"].add_tokens([AddedToken(word, normalized=False) for word in MARKERS])
    tokenizers["no_prefix"].add_tokens(
        [
            AddedToken("<think>", lstrip=True, normalized=False),
            AddedToken("</think>", rstrip=True, normalized=True),
        ]
    )
    ends = dict.fromkeys(tokenizers, ("<s>", "</s>"))
    ends["llama3"] = (llama3[0], llama3[-1])
    ends["qwen"] = ends["qwen3_5"] = ends["smollm"] = ends["smollm3"] = (chatml[0], chatml[1])
    ends["lfm2"] = ("<|startoftext|>", "<|im_end|>")
    ends["gemma"] = ("<bos>", "<eos>")
    ends["phi3"] = ("<s>", "<|endoftext|>")
    ends["phi4"] = ends["phi4_mini"] = ("<|endoftext|>", "<|endoftext|>")

    for name, tokenizer in tokenizers.items():
        write_folder(root / name, tokenizer, ends[name], texts[:FEWER_TEXTS] if name in variants else texts)
        if name in GGUF_KEYS:
            write_gguf(root / name / "vocab.gguf", tokenizer, ends[name], GGUF_KEYS[name], scores)
    write_listed_folder(root / "listed", byte_level_tokenizer(corpus, split_by(QWEN), ["<s>", "</s>"]), texts)
    write_json(root / "texts.json", texts)
    chats = chat_answers(tokenizers, ends)
    for i, variant in enumerate(chats):
        name = variant["tokenizer"]
        if (variant["format"], name) not in NOT_IN_GGUF:
            variant["gguf"] = f"chat{i}.gguf"
            keys = GGUF_KEYS["llama2" if name.startswith("mistral") else name]  # as an older converter wrote them
            write_gguf(root / variant["gguf"], tokenizers[name], ends[name], keys, scores, variant["template"])
    write_json(root / "chats.json", chats)


if __name__ == "__main__":
    main()
