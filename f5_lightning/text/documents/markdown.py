"""Parses text into blocks. Plain text is parsed as Markdown too, so that a chat model's reply needs no flag."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any

import regex

from f5_lightning.text.documents import books
from f5_lightning.text.documents.blocks import Block, Line, split_lines, split_paragraphs
from f5_lightning.text.patterns import build_alternation

CHAPTER_TAGS = ("h1", "h2")
_INLINE_MARKUP = regex.compile(r"[*_`<\\]|~~|\]\(|&#?\w+;")
_HTML_TAG = regex.compile(r"(?i)</?(?:a|b|i|u|em|strong|span|sub|sup|code|mark|kbd|small)(?: [^<>\n]{0,500})?>")
_HTML_BREAK = regex.compile(r"(?i)</?(?:br|hr|p|div|li|ul|ol|img|center|details|summary)(?: [^<>\n]{0,500}|/)?>")
_UNPAIRED_EMPHASIS = regex.compile(r"(?<![\w*])[*_]++(?=[^\s\d])|(?<=[^\s\d*_])[*_]++(?!\w)")
_MULTIPLICATION = regex.compile(r"\*(?<=\d\*)(?=\d)")
_NON_ASCII_SPACE = regex.compile(r"[\u00a0\u2000-\u200a\u202f]")
_ANSI_COLOR_CODE = regex.compile(r"\x1b\[[\d;]*m")  # of a reply that was copied from a terminal
_CHECKBOX = regex.compile(r"^\[[ xX]\] ")
log = logging.getLogger(__name__)


def read_document(text: str, symbols: Collection[str] = ()) -> list[Block]:
    """The model's `symbols` are never parsed as markup. An escaped square bracket keeps its backslash."""
    skipped_counts: Counter[str] = Counter()
    source = text.removeprefix("\ufeff")
    source = _NON_ASCII_SPACE.sub(" ", source)
    source = _ANSI_COLOR_CODE.sub("", source)
    source = "\n".join(split_lines(source))
    source = books.remove_skipped_content(source, skipped_counts)
    source = _MULTIPLICATION.sub(r"\\*", source)
    source = regex.sub(build_alternation(symbols), _escape_symbol, source)
    parsed = list(_parse_blocks(_get_parser().parse(source), skipped_counts))
    blocks: list[Block] = []
    for block in parsed:
        if block.kind == "paragraph":
            blocks += books.extract_headings(block, is_only_block=len(parsed) == 1)
        else:
            blocks.append(block)
    if skipped_counts:
        kinds = ", ".join(f"{kind} ({count}x)" for kind, count in skipped_counts.items())
        log.info("Not read aloud: %s.", kinds, extra={"notice": f"Not read aloud: {kinds}."})
    return [block for block in blocks if block.lines or block.kind == "scene_break"]


def _escape_symbol(symbol: regex.Match[str]) -> str:
    return regex.sub(r"[*_<`~]", r"\\\g<0>", symbol[0])


@cache
def _get_parser() -> Any:
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": 50}).enable(["table", "strikethrough"])
    # Do not parse indented text as code or "[anna]: Hello" as a link. Most paragraphs need no inline parsing.
    parser.block.ruler.disable(["code", "reference"])
    parser.core.ruler.disable(["inline", "text_join"])
    return parser


def _parse_blocks(tokens: Sequence[Any], skipped_counts: Counter[str]) -> Iterator[Block]:
    item_number = ""
    list_depth = 0
    cells: list[str] = []
    for index, token in enumerate(tokens):
        opening = tokens[index - 1]
        if token.type == "list_item_open":
            item_number = f"{token.info}{token.markup} " if token.info else ""
            list_depth += 1
        elif token.type == "list_item_close":
            is_only_a_number = item_number and opening.map  # such as a year and its period, alone on a line
            yield Block("item", [(opening.map[0] + 1, item_number)] if is_only_a_number else [])
            item_number = ""
            list_depth -= 1
        elif token.type == "hr":
            yield Block("scene_break", [])
        elif token.type == "fence":
            yield from _parse_code_fence(token, skipped_counts)
        elif token.type == "inline" and opening.type in ("th_open", "td_open"):
            row_line = token.map[0] + 1
            cells.append(_strip_markup(token.content))
        elif token.type == "tr_close":
            yield Block("item", [(row_line, ", ".join(filter(None, cells)))])
            cells = []
        elif token.type == "inline":
            content = _CHECKBOX.sub("", token.content) if list_depth else token.content
            words = item_number + _strip_markup(content)
            lines = list(enumerate(words.split("\n"), start=token.map[0] + 1))
            item_number = ""
            if opening.type == "heading_open":
                yield from _parse_heading(opening, lines)
            else:
                yield Block("item" if list_depth else "paragraph", lines)


def _parse_heading(opening: Any, lines: list[Line]) -> Iterator[Block]:
    is_underlined = "#" not in opening.markup
    _, first_words = lines[0]
    is_prose = len(lines) > 1 or first_words.endswith((".", '"', "”"))
    if is_underlined and is_prose:  # then the line under it is a scene break
        yield Block("paragraph", lines)
        yield Block("scene_break", [])
    else:
        yield Block("chapter" if opening.tag in CHAPTER_TAGS else "heading", [books.convert_heading_numeral(lines[0])])


def _parse_code_fence(fence: Any, skipped_counts: Counter[str]) -> Iterator[Block]:
    """Skip a closed `fence`. Parse an unclosed one as paragraphs, because it extends to the end of the document."""
    first, end = fence.map
    is_closed = len(fence.content.splitlines()) == end - first - 2
    if is_closed:
        skipped_counts["code block"] += 1
    else:
        yield from split_paragraphs(f"{fence.info}\n{fence.content}", first + 1)


def _strip_markup(source: str) -> str:
    source = books.remove_superscript_references(source)
    if not _INLINE_MARKUP.search(source):
        return source
    tokens: list[Any] = []
    _get_parser().inline.parse(source, _get_parser(), {}, tokens)
    return "".join(map(_extract_token_text, tokens))


def _extract_token_text(token: Any) -> str:
    if token.type in ("softbreak", "hardbreak"):
        return "\n"
    if token.type == "code_inline":
        return token.content.replace("[", "\\[")
    if token.type == "text_special":
        return "\\[" if token.content == "[" else token.content
    if token.type == "text":
        words = _HTML_TAG.sub("", token.content)
        words = _HTML_BREAK.sub(" ", words)
        return _UNPAIRED_EMPHASIS.sub("", words)
    return ""
