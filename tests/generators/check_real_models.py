#!/usr/bin/env python3
"""Check the programs against transformers on real models that are too large for CI.

    hf download HuggingFaceTB/SmolLM3-3B
    check_real_models.py HuggingFaceTB/SmolLM3-3B [--model SmolLM3-3B-bf16.gguf]

With no name it checks each of the large models. It compares prefill's logits with those of transformers in float32,
for some prose and for a chat; holds a chat of two turns; and has SmolLM3 call a tool through the server.

transformers needs four bytes a weight, in a process that ends before chaku starts. Its logits are kept for later runs.
The programs are those of build/examples, or of $CHAKU_PROGRAMS.
"""

import argparse
import hashlib
import json
import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import openai

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/server"))
import running  # noqa: E402

SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
LARGE_MODELS = ["ibm-granite/granite-3.1-1b-a400m-instruct", SMOLLM3]
MAX_MEAN_KL = 0.002  # nats
MAX_TOKENS = 512  # of each text

PROSE = """\
The ferry to the island ran twice a day in summer and twice a week in winter, and for thirty-one years Ines Calder had \
kept its log. She wrote down the wind, the state of the tide, the number of passengers and anything that had gone \
wrong. Most entries took a single line. The longest, from a night in November when the engine failed a mile from the \
harbour, took four pages.

When the council decided to build a bridge, an engineer came to ask whether he might borrow the books. He needed to \
know how high the water could rise, and the official gauge had been working for only nine years. Tides are easy to \
predict, he explained, because they follow the moon and the sun. Storms are another matter. Low pressure lifts the \
sea by about a centimetre for each millibar, and a strong wind can pile up a metre more against a shallow coast. The \
worst floods come when such a surge happens to arrive at the top of a spring tide.

He spent three weeks at her kitchen table, copying figures into a spreadsheet. On 14 February 1998, he found, the \
water had covered the seventh step of the quay, which was 40 centimetres higher than anything the gauge had seen. The \
deck of the bridge was raised accordingly, at a cost that the council discussed for most of a year.

Ines was invited to the opening, and did not go. She took the ferry across as usual, with no passengers, and wrote \
that the wind was light and from the west.
"""
CHAT = [
    {"role": "user", "content": "Why does bread go stale faster in the fridge than on the counter?"},
    {
        "role": "assistant",
        "content": "Staling is mostly a change in the starch, and not a loss of water. Baking melts the starch's "
        "crystals, and as the loaf sits they form again, which makes the crumb firm. That happens fastest just above "
        "freezing, so a fridge speeds it up. A freezer nearly stops it, and a toaster reverses it for a while.",
    },
    {
        "role": "user",
        "content": "Thanks. Now write a Python function that scales a recipe to another number of loaves.",
    },
    {
        "role": "assistant",
        "content": "```python\ndef scale(recipe: dict[str, float], loaves: int, wanted: int) -> dict[str, float]:\n"
        "    factor = wanted / loaves\n    return {name: grams * factor for name, grams in recipe.items()}\n```\n\n"
        "For example, 500 g of flour for 2 loaves becomes 750 g for 3. The baking time stays about the same.",
    },
]
WEATHER_TOOL: Any = {
    "type": "function",
    "function": {
        "name": "get_temperature",
        "description": "Gives the current temperature in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}


def write_reference(name: str, prose: str, file: Path) -> None:
    """The ids are kept with the logits, as a chat template may hold the date."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name, local_files_only=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, local_files_only=True)
    chat = tokenizer.apply_chat_template(CHAT, enable_thinking=False, return_dict=False)
    arrays: dict[str, Any] = {}
    for text, ids in {"prose": tokenizer.encode(prose), "chat": chat}.items():
        arrays[f"{text}_ids"] = np.array(ids[:MAX_TOKENS])
        with torch.no_grad():
            arrays[f"{text}_logits"] = model(torch.tensor([ids[:MAX_TOKENS]])).logits[0].numpy()
    file.parent.mkdir(parents=True, exist_ok=True)
    unfinished = file.with_suffix(".part.npz")
    np.savez(unfinished, **arrays)
    unfinished.rename(file)


def reference(name: str, prose: str, folder: Path) -> Any:
    digest = hashlib.sha256(json.dumps([prose, CHAT, MAX_TOKENS]).encode()).hexdigest()[:12]
    file = folder / f"{name.replace('/', '--')}-{digest}.npz"
    if not file.exists():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(write_reference, name, prose, file).result()
    return np.load(file)


def run(program: str, *flags: str, lines: str = "") -> str:
    finished = subprocess.run([running.PROGRAMS / program, *flags], input=lines, capture_output=True, text=True)
    if finished.returncode != 0:
        sys.exit(f"{program} failed: {finished.stderr}")
    return finished.stdout


def report(passed: bool, message: str) -> bool:
    print(f"  {'ok    ' if passed else 'FAILED'} {message}", flush=True)
    return passed


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def kl_divergence(expected_logits: np.ndarray, actual_logits: np.ndarray) -> float:
    expected, actual = log_softmax(expected_logits), log_softmax(actual_logits)
    return float(np.exp(expected) @ (expected - actual))


def check_logits(model: str, text: str, ids: np.ndarray, expected: np.ndarray) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        run("prefill", "-m", model, "--ids", ",".join(map(str, ids)), "--logits", f"{folder}/logits.npy")
        actual = np.load(f"{folder}/logits.npy")
    divergences = np.array([kl_divergence(*rows) for rows in zip(expected, actual, strict=True)])
    mean, largest = divergences.mean(), divergences.max()
    return report(mean <= MAX_MEAN_KL, f"{text}: mean KL {mean:.7f} over {len(ids)} tokens, at most {largest:.5f}")


def check_chat(model: str) -> bool:
    turns = "My dog is called Biscuit. Say hello to him in one sentence.\nWhat is my dog called?\n"
    output = run("chat", "-m", model, "--json", "--think", "off", "-n", "100", lines=turns)
    first, second = (json.loads(line) for line in output.splitlines())
    passed = "Biscuit" in second["answer"] and second["stop_reason"] == "end_token"
    return report(passed, f"two turns: {first['answer']!r}, then {second['answer']!r}")


def check_tool_call(model: str) -> bool:
    messages: list[Any] = [{"role": "user", "content": "What is the temperature in Lisbon right now?"}]
    with mock.patch.object(running, "MODEL", model), running.Server() as server:
        direct = openai.DefaultHttpxClient(trust_env=False)  # a proxy has no part in a call to loopback
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0, http_client=direct)

        def reply() -> Any:
            completion = client.chat.completions.create(
                model=model,
                messages=messages,
                tools=[WEATHER_TOOL],
                temperature=0,
                max_completion_tokens=150,
                reasoning_effort="none",
            )
            return completion.choices[0].message

        request = reply()
        if not request.tool_calls:
            return report(False, f"tool call: there was none in {request.content!r}")
        call = request.tool_calls[0]
        arguments = json.loads(call.function.arguments)
        messages += [request, {"role": "tool", "tool_call_id": call.id, "content": '{"city": "Lisbon", "celsius": 23}'}]
        answer = reply().content or ""
    called = call.function.name == "get_temperature" and "Lisbon" in arguments.get("city", "")
    return report(called and "23" in answer, f"tool call: {call.function.name}{call.function.arguments}, {answer!r}")


def check_model(name: str, model: str, answers: Any) -> bool:
    results = [
        check_logits(model, text, answers[f"{text}_ids"], answers[f"{text}_logits"]) for text in ("prose", "chat")
    ]
    results.append(check_chat(model))
    if name == SMOLLM3:
        results.append(check_tool_call(model))
    return all(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=LARGE_MODELS, help="models in the Hugging Face cache")
    parser.add_argument("--model", help="what chaku loads in place of the one name, such as a GGUF file of that model")
    parser.add_argument("--file", type=Path, help=f"other prose, of which the first {MAX_TOKENS} tokens are taken")
    parser.add_argument("--references", type=Path, default=ROOT / "build/references", help="where the logits are kept")
    arguments = parser.parse_args()
    if arguments.model and len(arguments.names) != 1:
        parser.error("--model needs the one name that it stands for")
    prose = arguments.file.read_text(encoding="utf-8") if arguments.file else PROSE
    passed = True
    for name in arguments.names:
        print(arguments.model or name, flush=True)
        passed &= check_model(name, arguments.model or name, reference(name, prose, arguments.references))
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
