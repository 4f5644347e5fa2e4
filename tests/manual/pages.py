"""The manual's pages, parsed as GitHub parses them."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    heading: str
    language: str
    text: str

    def __str__(self) -> str:
        return f"{self.page}:{self.line}"


@cache
def tokens_of(page: str) -> list[Token]:
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text())


def blocks_of(page: str) -> list[Block]:
    """An indented block has no language."""
    blocks, heading, tokens = [], "", tokens_of(page)
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = tokens[index + 1].content
        elif token.type in ("fence", "code_block") and token.map:
            blocks.append(Block(page, token.map[0] + 1, heading, token.info, token.content))
    return blocks


def links_of(page: str) -> list[str]:
    """Pictures too."""
    inline = [child for token in tokens_of(page) for child in token.children or []]
    return [str(one.attrs[key]) for one in inline for key in ("href", "src") if key in one.attrs]


def anchors_of(page: str) -> set[str]:
    """GitHub drops a heading's punctuation, and numbers those that repeat."""
    tokens, names = tokens_of(page), Counter[str]()
    for opening, heading in zip(tokens, tokens[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children or [])
            names[re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")] += 1
    return {f"{name}-{repeat}" if repeat else name for name, count in names.items() for repeat in range(count)}
