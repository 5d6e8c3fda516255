"""The block structure of a document."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

Line = tuple[int, str]
"""A line's number in its file, and its text."""


class Block(NamedTuple):
    kind: Literal["paragraph", "item", "heading", "chapter", "scene_break"]
    lines: list[Line]


def split_lines(text: str) -> list[str]:
    return re.split(r"\r\n|[\r\n]", text)


def split_paragraphs(text: str, first_line: int = 1) -> Iterator[Block]:
    """Split `text` at blank lines, without parsing markup."""
    numbered = enumerate(split_lines(text), start=first_line)
    for has_text, lines in groupby(numbered, _has_text):
        if has_text:
            yield Block("paragraph", list(lines))


def _has_text(line: Line) -> bool:
    _, text = line
    return bool(text.strip())
