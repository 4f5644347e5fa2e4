"""A model class for lm-evaluation-harness. Run this file in place of `lm_eval`, with the same arguments:

python chaku_lm.py --model chaku --model_args pretrained=HuggingFaceTB/SmolLM2-135M-Instruct --tasks lambada_openai
"""

from typing import Any

import chaku
import numpy
from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
from tqdm import tqdm


@register_model("chaku")
class ChakuLM(TemplateLM):
    """Runs the requests in one session, in sorted order, so that a prefix which they share is computed once.

    `cache` is the KV cache's type. Other arguments, such as `quantize`, `lora` and `threads`, are for loading.
    """

    def __init__(self, pretrained: str, max_length: int | None = None, cache: str = "f16", **options: Any) -> None:
        super().__init__()
        for name in ("batch_size", "max_batch_size", "device"):  # the harness gives these to every model
            options.pop(name, None)
        self.llm = chaku.LanguageModel.load(pretrained, **options)
        self.max_length = max_length or self.llm.model.config.context
        self.session = chaku.Session(self.llm.model, cache=cache, context=self.max_length)

    @property
    def eot_token_id(self) -> int:
        return self.llm.end_tokens[0] if self.llm.tokenizer.eos is None else self.llm.tokenizer.eos

    @property
    def prefix_token_id(self) -> int:
        return self.eot_token_id if self.llm.tokenizer.bos is None else self.llm.tokenizer.bos

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **kwargs: Any) -> list[int]:
        return self.llm.tokenizer.encode(string, bos=add_special_tokens is not False, eos=False)

    def score(self, context: list[int], continuation: list[int]) -> tuple[float, bool]:
        """The continuation's log-probability, and whether greedy decoding gives it."""
        if len(continuation) > self.max_length:
            raise ValueError(f"a continuation of {len(continuation)} tokens does not fit in {self.max_length}")
        if not continuation:
            return 0.0, True
        text = (context + continuation)[-self.max_length - 1 :]
        start = len(text) - len(continuation) - 1  # the logits here predict the continuation's first token
        self.session.assign(text[:start])
        self.session.checkpoint()  # so that a recurrent model can come back here too
        log_probability, is_greedy = 0.0, True

        def add(outputs: chaku.Outputs) -> None:
            nonlocal log_probability, is_greedy
            for token, logits in zip(text[outputs.position + 1 :], outputs.logits, strict=False):
                shifted = logits - logits.max()
                log_probability += float(shifted[token] - numpy.log(numpy.exp(shifted).sum()))
                is_greedy = is_greedy and int(logits.argmax()) == token

        self.session.evaluate(text[start:-1], add)
        return log_probability, is_greedy

    def _loglikelihood_tokens(
        self, requests: list[tuple[Any, list[int], list[int]]], disable_tqdm: bool = False, **kwargs: Any
    ) -> list[tuple[float, bool]]:
        results = {}
        order = sorted(range(len(requests)), key=lambda index: requests[index][1])
        for index in tqdm(order, desc="Scoring", disable=disable_tqdm):
            texts, context, continuation = requests[index]
            results[index] = self.score(context or [self.prefix_token_id], continuation)
            self.cache_hook.add_partial("loglikelihood", texts, results[index])
        return [results[index] for index in range(len(requests))]

    def loglikelihood_rolling(self, requests: list[Instance], disable_tqdm: bool = False) -> list[float]:
        results = []
        for request in tqdm(requests, desc="Scoring texts", disable=disable_tqdm):
            tokens = self.tok_encode(request.args[0])
            windows = get_rolling_token_windows(tokens, self.prefix_token_id, self.max_length, context_len=1)
            results.append(sum(self.score(*make_disjoint_window(window))[0] for window in windows))
            self.cache_hook.add_partial("loglikelihood_rolling", request.args, results[-1])
        return results

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        results = {}
        order = sorted(range(len(requests)), key=lambda index: requests[index].args[0])
        for index in tqdm(order, desc="Generating", disable=disable_tqdm):
            context, settings = requests[index].args
            options = dict(normalize_gen_kwargs(settings))  # the rest, such as `top_p`, have chaku's names
            del options["do_sample"]  # without it, the temperature is 0
            max_tokens, stop = options.pop("max_gen_toks"), [text for text in options.pop("until") if text]
            if max_tokens >= self.max_length:
                raise ValueError(f"{max_tokens} new tokens leave no room for a prompt in {self.max_length}")
            options.setdefault("seed", index)  # so that repeats of a request differ
            self.session.assign(self.tok_encode(context)[max_tokens - self.max_length :] or [self.prefix_token_id])
            results[index] = self.llm.generate(self.session, max_tokens=max_tokens, stop=stop, **options).text
            self.cache_hook.add_partial("generate_until", (context, settings), results[index])
        return [results[index] for index in range(len(requests))]


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
