"""Splitting a long text, in any script, into chunks that fit the model's maximum length."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate

import regex
import sentencex

from f5_lightning.errors import InputError
from f5_lightning.settings import Settings
from f5_lightning.text.patterns import build_alternation

_QUOTED_SPAN = regex.compile(r'(?<!\w)"\S[^"]{0,497}"')
_BRACKET_OR_QUOTE = regex.compile(r"[\p{Ps}\p{Pe}\p{Pi}\p{Pf}\"']")
_PERIOD_BEFORE_NUMBER = regex.compile(r"(?<=\b\p{L}{1,3})\.(?= \d)")  # vol. 2
_DICTIONARY_SEGMENTED_SCRIPT = regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Hiragana}\p{Katakana}]")
_FULL_WIDTH_PUNCTUATION = "。！？，；：、"  # these need no space after them
# Between two letters, but not after a vowel that is written before its consonant, nor before one that ends a syllable.
_SYLLABLE_END = regex.compile(r"\X(?<![เ-ไເ-ໄ])(?![ะาำๆະາຳໆぁぃぅぇぉゃゅょっんァィゥェォャュョッンー])")


class Boundaries(Settings):
    """The marks that end a sentence, and those that end a clause."""

    strong: str = ".!?…।॥؟۔։።。！？"
    weak: str = ",;:،؛，；：、"


_DEFAULT_BOUNDARIES = Boundaries()


def split_text(
    text: str,
    max_length: int,
    desired_length: int | None = None,
    boundaries: Boundaries | None = None,
    special_tokens: Iterable[str] = (),
    language: str | None = None,
) -> list[str]:
    """Split `text` into chunks of at most `max_length` characters. Chunks of only punctuation are dropped.

    A chunk ends at the first strong boundary after `desired_length`. Otherwise it ends at the last strong boundary
    that fits, else at a weak one, between words, or between syllables, but never inside one of `special_tokens`.
    """
    if max_length < 1 or (desired_length or 0) > max_length:
        raise InputError(f"The maximum length {max_length} must be at least 1, and at least the desired length.")
    boundaries = boundaries or _DEFAULT_BOUNDARIES
    text = " ".join(text.split())
    language_code = regex.split("[-_]", language or "en")[0].lower()
    finder = _BoundaryFinder(text, boundaries, frozenset(special_tokens), language_code)
    chunks = []
    start = 0
    while start < len(text):
        end = finder.find_chunk_end(start, start + (desired_length or max_length), start + max_length)
        chunks.append(text[start:end].strip())
        start = end + 1 if text.startswith(" ", end) else end
    return [chunk for chunk in chunks if chunk.strip(f" {boundaries.strong}{boundaries.weak}")]


class _BoundaryFinder:
    """Finds the offsets at which a chunk may end. Lower-priority boundary levels are computed lazily."""

    def __init__(self, text: str, boundaries: Boundaries, special_tokens: frozenset[str], language: str) -> None:
        self._text = text
        self._boundaries = boundaries
        self._language = language
        self._special_token_offsets = self._find_offsets_inside(_compile_symbol_pattern(special_tokens))
        self._pending_levels = self._generate_levels_by_priority()
        self._levels = [self._filter_offsets(next(self._pending_levels))]

    def find_chunk_end(self, start: int, desired_end: int, limit: int) -> int:
        sentence_ends = self._levels[0]
        first_after_desired = bisect_left(sentence_ends, desired_end)
        if first_after_desired < len(sentence_ends) and sentence_ends[first_after_desired] <= limit:
            return sentence_ends[first_after_desired]
        if limit >= len(self._text):
            return len(self._text)
        for offsets in self._iter_levels():
            last_index = bisect_right(offsets, limit) - 1
            if last_index >= 0 and offsets[last_index] > start:
                return offsets[last_index]
        return limit

    def _iter_levels(self) -> Iterator[list[int]]:
        yield from self._levels
        for offsets in self._pending_levels:
            self._levels.append(self._filter_offsets(offsets))
            yield self._levels[-1]

    def _generate_levels_by_priority(self) -> Iterator[set[int]]:
        strong = self._find_offsets_after(self._boundaries.strong)
        yield strong - self._find_offsets_inside(_QUOTED_SPAN)
        yield strong
        yield self._find_offsets_after(self._boundaries.weak)
        spaces = {match.start() for match in regex.finditer(" ", self._text)}
        yield {space for space in spaces if self._text[space - 1] != "."}
        yield spaces
        syllables = {match.end() for match in _SYLLABLE_END.finditer(self._text)}
        if _DICTIONARY_SEGMENTED_SCRIPT.search(self._text):
            from icu4py.breakers import WordBreaker

            word_lengths = map(len, WordBreaker(self._text, self._language))
            yield syllables.intersection(accumulate(word_lengths))
        yield syllables
        yield {match.end() for match in regex.finditer(r"\X", self._text)}

    def _find_offsets_after(self, marks: str) -> set[int]:
        offsets = set()
        for match in _compile_boundary_pattern(marks).finditer(self._text):
            ends_abbreviation = match[0].startswith(".") and match.start() not in self._sentence_period_offsets
            if not ends_abbreviation:
                offsets.add(match.end())
        return offsets

    @cached_property
    def _sentence_period_offsets(self) -> set[int]:
        """The offsets of the periods that end a sentence rather than an abbreviation."""
        # Mask brackets and quotes, because sentencex never splits inside a quotation, whatever its length.
        text = _BRACKET_OR_QUOTE.sub(" ", self._text).encode(errors="replace").decode()
        sentences = sentencex.get_sentence_boundaries(self._language, text)
        period_offsets = {sentence["start_index"] + len(sentence["text"].rstrip()) - 1 for sentence in sentences}
        return period_offsets - {match.start() for match in _PERIOD_BEFORE_NUMBER.finditer(text)}

    def _find_offsets_inside(self, pattern: regex.Pattern[str]) -> set[int]:
        offsets: set[int] = set()
        for match in pattern.finditer(self._text):
            offsets.update(range(match.start() + 1, match.end()))
        return offsets

    def _filter_offsets(self, offsets: set[int]) -> list[int]:
        return sorted(offsets - self._special_token_offsets)


@lru_cache(64)
def _compile_boundary_pattern(marks: str) -> regex.Pattern[str]:
    # A closing quote belongs to its sentence, which continues if a lowercase letter follows: "Stop!" he said.
    spaced = rf"(?:{build_alternation(marks)})(?:(?= )|[\"'”’»)\]]+(?= \P{{Ll}}))"
    full_width = [mark for mark in marks if mark in _FULL_WIDTH_PUNCTUATION]
    unspaced = rf"(?:{build_alternation(full_width)})+[”’」』）]*"
    return regex.compile(f"{unspaced}|{spaced}")


@lru_cache(64)
def _compile_symbol_pattern(symbols: frozenset[str]) -> regex.Pattern[str]:
    return regex.compile(build_alternation(symbols))
