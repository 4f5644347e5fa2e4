"""How each command of the manual is tested. The first row that matches it applies, and there must be one.

A row may make a command smaller, but leaves its other words as the page has them, so a wrong name or flag still fails.
"""

from dataclasses import dataclass, field


@dataclass
class Run:
    """The command must succeed, and print something that matches `prints`."""

    pattern: str
    prints: str
    add: str = ""  # goes at its end, unless it has that flag already
    replace: dict[str, str] = field(default_factory=dict)  # regular expressions
    model: str = ""  # a tiny one, for which the small model's name then stands
    serves: bool = False  # whether it runs until it is stopped; the page's later commands go to that server
    needs: str = ""  # a file that an optional part of the build makes
    once: bool = False  # whether it is too slow to run again for another page


@dataclass
class Elsewhere:
    """A slow check has the same command: that script has a line that matches `line`."""

    pattern: str
    script: str
    line: str


SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# These names always stand for TINY.
LARGER_MODELS = ["HuggingFaceTB/SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM3-3B", "Qwen/Qwen3-Embedding-0.6B"]
TINY = "tests/answers/lfm2_chat"
TINY_LLAMA = "build/generated/adapter_tokenizer/base"
TEXTS = ["book.txt", "test.txt"]  # that the reader is expected to have

BENCH = "build/bench/chaku_bench"
ONE_STEP = "--benchmark_min_time=0"
LISTENING = "listening on http://127.0.0.1:"
SHORT_REPLIES = "--context 64"

COMMANDS: list[Run | Elsewhere] = [
    # The programs
    Run(r"chaku pull ", r"^/\S+/snapshots/0+"),  # offline, from the cache; tests/command downloads
    Run(r"chaku list", rf"^{SMALL_MODEL} +272 MB +safetensors$"),
    Run(r"chaku decode .*sky blue", r"(?i)\bsky\b.*decode [\d.]+ tokens/s", add="-n 8"),
    Run(r"chaku decode ", r"decode [\d.]+ tokens/s", add="-n 8"),
    Run(r"chaku chat ", r"Paris", add="-n 12"),
    Run(r"chaku prefill .*--random", r"Q, K, V = .* \[32, 4, 128\], \[8, 4, 128\]"),
    Run(r"chaku prefill .*--reference", r"KL divergence", model=TINY),
    Run(r"chaku prefill .*France", r"Paris"),
    Run(r"chaku tokenize .*'Hello, world'", r"^19556,28,905$"),  # from transformers
    Run(r"chaku quantize ", r"\.gguf", add="--tokens 512", model=TINY),
    Run(r"chaku regroup ", r"after: 1 KV heads", add="--tokens 512", model=TINY_LLAMA),
    Run(r"mpirun -n 2 chaku sharded ", r"\bsky\b.*on rank 0 of 2", add="-n 8", needs="build/examples/sharded"),
    # The server
    Run(r"chaku serve ", LISTENING, add=SHORT_REPLIES, serves=True),
    Run(r"curl \S+/v1/chat/completions ", r'"role":"assistant","content":"'),
    Run(r"curl \S+/v1/responses ", r'"type":"output_text","text":"'),
    Run(r"curl \S+/v1/messages ", r'"type":"text","text":"'),
    Run(r"curl \S+/v1/embeddings ", r'"embedding":\[-?\d'),
    # Building. The programs are built already, and .ci/check builds them as examples/ask does.
    Elsewhere(r"examples/ask\b", ".ci/check", r"prints .* examples/ask "),
    Elsewhere(r"tests/run$", ".ci/run", r"exec tests/run --all"),
    Run(r"examples/serve\b", LISTENING, SHORT_REPLIES, {"^": "cmake() { :; }; export -f cmake; "}, serves=True),
    Run(
        r"g\+\+ .* examples/hello\.cpp ",
        r"Paris",
        add="&& ./a.out",
        replace={r"hello\.cpp": r"hello.cpp -O0 -DCHAKU_COMPILED build/libchaku_{text,families,core,kernels}.a"},
        once=True,
    ),
    Run(
        r"cmake .*--install ",
        r"Installing: \S+/chaku\.hpp",
        replace={"-B build": "-B build -DCHAKU_BUILD_PROGRAMS=OFF"},
    ),
    Run(r"cmake .*BENCH.*--build ", r"^chaku_bench: ", add="--target help", needs=BENCH),
    # Benchmarks. The two studies take minutes at any size, so they stop at the first program that they would start.
    Run(rf"{BENCH} -m ", r"^memory/.*^prefill/file/.*^decode/file/", add=ONE_STEP, model=TINY, needs=BENCH),
    Run(
        r"\$B .*sequences",
        r"^sequences/mqa/",
        add=ONE_STEP,
        replace={r"--layers \d+": "--layers 1", r"repetitions=\d+": "repetitions=1"},
        needs=BENCH,
    ),
    Run(r"bench/report\.py ", r"^\| MQA at 2048 \| \d", needs=BENCH),
    Run(r"build/bench/chaku_divergence ", r"\.gguf.* \d\.\d+", model=TINY, needs=BENCH),
    Run(r"bench/cache_study\.py ", r"prefill -m HuggingFaceTB/", replace={"^": "python tests/manual/dry_run.py "}),
    Run(
        r"bench/cache_kinds\.py ", r"kinds/ --benchmark_format=json$", replace={"^": "python tests/manual/dry_run.py "}
    ),
]
