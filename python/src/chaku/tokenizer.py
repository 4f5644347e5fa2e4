"""Text to token ids and back."""

import builtins
from typing import Self, SupportsIndex

import chaku._core as core
from chaku._handle import Handle
from chaku.options import Path, Tokens


class Tokenizer(Handle):
    """A model's tokenizer. It never changes, so threads may share it."""

    def __init__(self) -> None:
        raise TypeError("use chaku.Tokenizer.load to get a Tokenizer")

    @classmethod
    def load(cls, source: Path, lora: Path | None = None) -> Self:
        """Reads the tokenizer of a GGUF file, a folder, or a name in the Hugging Face cache, and no weights."""
        return cls._wrap(core.Tokenizer.load(source=source, lora=lora))

    def encode(self, text: str, *, bos: bool = True, special: bool = False, eos: bool = True) -> list[int]:
        """A text's ids, with a BOS and an EOS if the model asks for them; a prompt needs `eos=False`.

        `special` reads control tokens' spellings as those tokens. Never use it on text that others wrote.
        """
        return list(self._core.encode(text=text, bos=bos, special=special, eos=eos))

    def decode(self, tokens: Tokens, *, special: bool = False) -> str:
        """The text of `tokens`, without control tokens unless `special` is set."""
        return str(self._core.decode(tokens=tokens, special=special))

    def bytes(self, token: SupportsIndex) -> builtins.bytes:
        """The bytes that one token stands for, which may be part of a character."""
        return builtins.bytes(self._core.token_bytes(token=token))

    def find(self, content: str) -> int | None:
        """The token that the tokenizer's file writes so, such as "<|im_end|>"."""
        token: int | None = self._core.find(content=content)
        return token

    @property
    def size(self) -> int:
        """The number of ids, as `len` gives too. A model may have more logits than this."""
        return int(self._core.size())

    @property
    def bos(self) -> int | None:
        """The BOS token, whether or not the model asks for it."""
        token: int | None = self._core.bos()
        return token

    @property
    def eos(self) -> int | None:
        """The EOS token. `LanguageModel.end_tokens` has all that end a reply."""
        token: int | None = self._core.eos()
        return token

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"<chaku.Tokenizer: {self.size} tokens>"
