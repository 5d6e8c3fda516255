"""A text as passages. `[pause 1.5]` is a silence, an empty line a new paragraph, and `[name]` a change of voice."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from f5_lightning.errors import InputError, TextError, format_suggestion
from f5_lightning.text.documents.blocks import Block, Line, split_paragraphs
from f5_lightning.text.documents.books import is_note_reference
from f5_lightning.text.documents.markdown import read_document
from f5_lightning.text.frontend import TextFrontend

DEFAULT_VOICE = ""
MAX_CHARACTERS = 10_000_000
MAX_PAUSE_SECONDS = 600
VOICE_CHANGE_SECONDS = 0.3
# The silence before and after each kind of block. Between two blocks, the longer one applies.
PAUSE_SECONDS = {
    "item": (0.3, 0.3),
    "paragraph": (0.6, 0.6),
    "heading": (1.0, 1.0),
    "scene_break": (1.5, 1.5),
    "chapter": (2.0, 1.0),
}
EDITORIAL_TAGS = ("sic", "aside", "exit", "exeunt", "laughter", "applause", "inaudible")
_TAG = re.compile(r"(?<!\\)\[([^\[\]]{0,100})\]")
_PAUSE = re.compile(r"pause\W*?\s*(\d*\.?\d+)\s*(ms|s)?", re.IGNORECASE)
_NAME = re.compile(r"[^\W\d][\w-]*(?: [\w-]+)?")
_SENTENCE_END = re.compile(r"(?:^|[.!?。！？\]][\"'”’]?)\s*$")


@dataclass
class Passage:
    """Uninterrupted text in one voice, after `pause_seconds` of silence. The last passage may have no text."""

    voice: str
    pause_seconds: float
    lines: list[Line] = field(default_factory=list)
    starts_chapter: bool = False
    """If true, the passage's text is the chapter title."""

    @property
    def raw_text(self) -> str:
        return " ".join(words for _, words in self.lines)


def split_passages(text: str, voices: Collection[str], frontend: TextFrontend, markup: bool = True) -> list[Passage]:
    """`parse_script` with the special tokens of `frontend`. Text that is written in phones has no `markup`."""
    return parse_script(
        text, voices, frontend.tokenizer.special_tokens, markup and not frontend.config.is_phonemic_input
    )


def parse_script(
    text: str, voices: Collection[str], symbols: Collection[str] = (), markup: bool = True
) -> list[Passage]:
    """`symbols` are parsed as text. If `markup` is false, so is everything except empty lines, pauses and voices."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"the text has {len(text)} characters, over the limit of {MAX_CHARACTERS}. Split it.")
    parser = _ScriptParser(voices, symbols, markup)
    for block in read_document(text, symbols) if markup else split_paragraphs(text):
        parser.add_block(block)
    return parser.get_passages()


class _ScriptParser:
    def __init__(self, voices: Collection[str], symbols: Collection[str], markup: bool) -> None:
        self._voices = voices
        self._symbols = symbols
        self._markup = markup
        self._names = {name.casefold(): name for name in voices if name != DEFAULT_VOICE}
        if self._names and DEFAULT_VOICE in voices:
            self._names.setdefault("default", DEFAULT_VOICE)
        self._passages: list[Passage] = []
        self._voice = DEFAULT_VOICE
        # Pending state for the next passage. An explicit pause overrides the default pause.
        self._default_pause = 0.0
        self._explicit_pause: float | None = None
        self._starts_chapter = False

    def add_block(self, block: Block) -> None:
        before, after = PAUSE_SECONDS[block.kind]
        self._default_pause = max(self._default_pause, before)
        self._starts_chapter = block.kind == "chapter"
        for number, line in block.lines:
            self._parse_line(number, line)
        self._default_pause = max(self._default_pause, after)

    def get_passages(self) -> list[Passage]:
        return self._passages + ([Passage(self._voice, self._explicit_pause)] if self._explicit_pause else [])

    def _parse_line(self, number: int, line: str) -> None:
        parts = []
        start = 0
        for tag in _TAG.finditer(line):
            name = tag[1].strip().casefold()
            if tag[0] in self._symbols:
                continue
            parts.append(line[start : tag.start()])
            start = tag.end()
            if name in self._names or re.match(r"pause\b", name):
                self._append_text(number, "".join(parts))
                self._apply_tag(number, name)
                parts = []
                continue
            precedes_word = line[start : start + 1].isalnum()
            if not precedes_word or len(name) > 1:
                self._reject_unknown_voice(number, tag)
            if not (self._markup and is_note_reference(tag[1])):
                parts.append(tag[0])
            elif precedes_word:  # "[T]he" is a word, not a note reference
                parts.append(tag[1] if tag[1].isalpha() else " ")
            else:
                parts[-1] = parts[-1].rstrip()
        self._append_text(number, "".join(parts) + line[start:])

    def _apply_tag(self, number: int, name: str) -> None:
        if name not in self._names:
            self._explicit_pause = (self._explicit_pause or 0.0) + _parse_pause_seconds(name, number)
        elif self._names[name] != self._voice:
            self._voice = self._names[name]
            self._default_pause = max(self._default_pause, VOICE_CHANGE_SECONDS)

    def _reject_unknown_voice(self, number: int, tag: re.Match[str]) -> None:
        """Reject a bracketed name before a sentence as a mistyped voice. Other brackets are part of the text."""
        name = tag[1].strip().casefold()
        before = tag.string[max(0, tag.start() - 20) : tag.start()]
        is_name = any(map(str.isdecimal, self._names)) if name.isdecimal() else _NAME.fullmatch(name)
        is_note = is_note_reference(tag[1]) and (before[-1:].strip() or " " in name)
        if not self._names or not is_name or is_note or name in EDITORIAL_TAGS:
            return
        suggestion = format_suggestion(name, list(self._names))
        if suggestion or _SENTENCE_END.search(before):
            voice_names = ", ".join(voice_name or "default" for voice_name in self._names.values())
            raise TextError(
                f"there is no voice {tag[0]}.{suggestion} The voices are {voice_names}. "
                f"To have it read aloud, write \\{tag[0]}.",
                [number],
            )

    def _append_text(self, number: int, words: str) -> None:
        if not words.strip():
            return
        if self._voice not in self._voices:
            first = next(iter(self._voices))
            raise TextError(f"no voice is selected. Start with a tag such as [{first}].", [number])
        if not self._passages or self._default_pause or self._explicit_pause is not None:
            default_pause = self._default_pause if self._passages else 0.0
            pause = default_pause if self._explicit_pause is None else self._explicit_pause
            self._passages.append(Passage(self._voice, pause, starts_chapter=self._starts_chapter))
        self._passages[-1].lines.append((number, words.replace("\\[", "[")))
        self._default_pause = 0.0
        self._explicit_pause = None
        self._starts_chapter = False


def _parse_pause_seconds(tag: str, number: int) -> float:
    match = _PAUSE.fullmatch(tag)
    seconds = float(match[1]) / (1000 if match[2] == "ms" else 1) if match and "-" not in tag else -1
    if not 0 <= seconds <= MAX_PAUSE_SECONDS:
        raise TextError(f"write [{tag}] as [pause 1.5], with up to {MAX_PAUSE_SECONDS} seconds.", [number])
    return seconds
