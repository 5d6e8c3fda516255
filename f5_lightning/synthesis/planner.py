"""Splits a text into chunks. A chunk plus its reference is no longer than the model's training clips.

This module does not import torch, so the ONNX runner can use it and split texts at the same positions.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Protocol

import regex

from f5_lightning.asr.matching import split_transcript_by_segments
from f5_lightning.errors import MAX_LISTED_ITEMS, InputError
from f5_lightning.synthesis.chunk import Chunk, Voice
from f5_lightning.synthesis.duration_estimation import MIN_CHUNK_CHARACTERS, allocate_seconds, estimate_seconds
from f5_lightning.synthesis.script import Passage
from f5_lightning.text.frontend import TextFrontend, TextLabels

# A passage up to this duration is one chunk. A longer one is split into sentences.
MAX_UNSPLIT_SECONDS = 10.0
# A longer first sentence is split after a clause, to reduce the time to first audio.
MAX_OPENING_SECONDS = 4.0
# A shorter sentence is merged with the next, because one or two isolated words synthesize poorly.
MIN_SENTENCE_CHARACTERS = 12
# The maximum length of a part of a split sentence, relative to an equal split.
MAX_PART_LENGTH_RATIO = 1.3
_PRONOUNCEABLE = regex.compile(r"[^\p{P}\s]|[%&@#]")


class EmptyTextError(InputError):
    """The text has no words, though it may have punctuation, emoji or code."""


class Timing(Protocol):
    """The model interface that the planner requires, for both PyTorch and onnxruntime."""

    frontend: TextFrontend
    frame_rate: float

    def get_max_chunk_seconds(self, voice: Voice) -> float:
        """Return the maximum duration of a chunk that follows `voice`."""

    def plan_token_durations(self, voice: Voice, ids: list[int], speed: float, frames: int | None) -> list[int] | None:
        """Return the frame count of each token of `voice` and then of `ids`. None if the model learns no alignment.

        If `frames` is given, the durations of `ids` sum to it.
        """


class Planner:
    def __init__(self, timing: Timing, labels: TextLabels, speed: float) -> None:
        self.timing = timing
        self.frontend = timing.frontend
        self.labels = labels
        self.language = labels[0]
        self.speed = speed

    def plan_passages(self, passages: Sequence[Passage], voices: Mapping[str, Voice]) -> list[Chunk]:
        chunks: list[Chunk] = []
        pause = 0.0
        texts = self._normalize_passages(passages, voices)
        for passage, text in zip(passages, texts, strict=True):
            pause += passage.pause_seconds
            chapter = _collapse_whitespace(passage.raw_text) if passage.starts_chapter else ""
            candidates = self._split_passage(text, voices.get(passage.voice), is_first=not chunks)
            passage_chunks = [chunk for chunk in candidates if self._has_words(chunk)]
            for chunk, raw_text in zip(passage_chunks, self._split_raw_text(passage, passage_chunks), strict=False):
                chunks.append(
                    replace(chunk, raw_text=_collapse_whitespace(raw_text), pause_before=pause, chapter=chapter)
                )
                pause = 0.0
                chapter = ""
        if not chunks:
            raise EmptyTextError("the text is empty, or has nothing to say.")
        chunks[-1] = replace(chunks[-1], pause_after=pause)
        return chunks

    def build_chunk(self, text: str, voice: Voice, frames: int | None = None) -> Chunk:
        """Return one chunk for `text`. Without `frames`, its length follows from the rate of `voice` and `speed`."""
        text_ids = self._encode_text(text)
        if not text_ids:
            return Chunk(voice, text, [], 0, None)
        ids = self.frontend.get_separator_ids(voice.text, text) + text_ids
        durations = self.timing.plan_token_durations(voice, ids, self.speed, frames)
        if durations is not None:
            frames = max(sum(durations) - len(voice.mel), 2)  # one frame alone makes no samples
        else:
            frames = frames or round(
                allocate_seconds(text, voice.seconds_per_character) / self.speed * self.timing.frame_rate
            )
            token_count = len(voice.ids) + len(ids)
            frames = max(frames, token_count + 1 - len(voice.mel))  # there must be more frames than tokens
        return Chunk(voice, text, ids, frames, durations, self.frontend.decode_ids(text_ids))

    def _normalize_passages(self, passages: Sequence[Passage], voices: Mapping[str, Voice]) -> list[str]:
        """Return the normalized text of each passage. Unknown symbols of all passages are reported in one message."""
        frontend = self.frontend
        transcripts = [voice.text for voice in voices.values()]
        context = " ".join(transcripts + [passage.raw_text for passage in passages])

        def normalize_text(raw_text: str) -> str:
            return frontend.normalize_text(raw_text, *self.labels, context)

        texts = [normalize_text(passage.raw_text) for passage in passages]
        unknown: Counter[str] = Counter()
        candidate_lines = []
        for passage, text in zip(passages, texts, strict=True):
            passage_unknown = self._count_unknown_symbols(text)
            if passage_unknown:
                unknown += passage_unknown
                candidate_lines += passage.lines
        invalid_lines = (
            number for number, line in candidate_lines if self._count_unknown_symbols(normalize_text(line))
        )
        line_count = sum(len(passage.lines) for passage in passages)
        line_numbers = list(islice(invalid_lines, MAX_LISTED_ITEMS + 1)) if line_count > 1 else []
        frontend.check_unknown_symbols(unknown, "the text", line_numbers)
        return texts

    def _encode_text(self, text: str) -> list[int]:
        ids, _ = self.frontend.encode_adapted_text(text, self.language)
        return ids

    def _count_unknown_symbols(self, text: str) -> Counter[str]:
        _, unknown = self.frontend.encode_adapted_text(text, self.language)
        return unknown

    def _has_words(self, chunk: Chunk) -> bool:
        """Punctuation alone does not count, because a model generates noise for it."""
        if not chunk.ids:
            return False
        adapted_text = self.frontend.adapt_text(chunk.text, self.language)
        return bool(_PRONOUNCEABLE.search(adapted_text))

    def _split_raw_text(self, passage: Passage, chunks: Sequence[Chunk]) -> list[str]:
        """Each chunk's part of the passage, as it was before normalizing."""
        if len(chunks) < 2:
            return [passage.raw_text]
        return split_transcript_by_segments(passage.raw_text, [chunk.text for chunk in chunks], self.language)

    def _split_passage(self, text: str, voice: Voice | None, is_first: bool) -> Iterator[Chunk]:
        """Yield a chunk per sentence, or one for a short passage, so that an edit changes only adjacent chunks."""
        if voice is None or not text:
            return
        if self._estimate_seconds(text, voice) <= min(self.timing.get_max_chunk_seconds(voice), MAX_UNSPLIT_SECONDS):
            yield from self._build_bounded_chunks(text, voice)
            return
        pending = ""
        for sentence in self._split_text(text, len(text), desired_length=1):
            pending = f"{pending} {sentence}".strip()
            if len(pending) < MIN_SENTENCE_CHARACTERS:
                continue
            if is_first and self._estimate_seconds(pending, voice) > MAX_OPENING_SECONDS:
                clause = self._find_opening_clause(pending, voice)
                yield from self._build_bounded_chunks(clause, voice)
                pending = pending.removeprefix(clause).strip()
            yield from self._build_bounded_chunks(pending, voice)
            is_first = False
            pending = ""
        yield from self._build_bounded_chunks(pending, voice)

    def _find_opening_clause(self, sentence: str, voice: Voice) -> str:
        """Return the opening clause of `sentence`, or "" if it has no suitable split point."""
        length = int(
            len(sentence) * MAX_OPENING_SECONDS * self.speed / estimate_seconds(sentence, voice.seconds_per_character)
        )
        parts = self._split_text(sentence, max(length, MIN_CHUNK_CHARACTERS))
        clause = parts[0] if parts else ""
        if clause[-1:].isalnum() or not sentence.startswith(clause):
            return ""
        shorter_side = min(len(clause), len(sentence) - len(clause))
        return clause if shorter_side >= MIN_SENTENCE_CHARACTERS else ""

    def _build_bounded_chunks(self, text: str, voice: Voice) -> Iterator[Chunk]:
        """Yield `text` as one chunk, or as several if it exceeds the maximum chunk duration for `voice`."""
        if not text:
            return
        max_seconds = self.timing.get_max_chunk_seconds(voice)
        seconds = self._estimate_seconds(text, voice)
        unsplit_chunk = None
        # The model's durations are exact but slow to compute, so skip them if the estimate is far over the limit.
        if seconds < 2 * max_seconds or len(text) <= MIN_CHUNK_CHARACTERS:
            unsplit_chunk = self.build_chunk(text, voice)
            seconds = unsplit_chunk.frame_count / self.timing.frame_rate
        parts = [text] if seconds <= max_seconds else self._split_into_equal_parts(text, seconds, max_seconds)
        if len(parts) < 2:
            yield unsplit_chunk or self.build_chunk(text, voice)
            return
        for part in parts:
            yield from self._build_bounded_chunks(part, voice)

    def _split_into_equal_parts(self, text: str, seconds: float, max_seconds: float) -> list[str]:
        """Split `text` into parts of similar length, so that no part is a single trailing word."""
        part_count = math.ceil(seconds / max_seconds)
        fraction = min(max_seconds / seconds, MAX_PART_LENGTH_RATIO / part_count)
        length = min(int(len(text) * fraction), len(text) - 1)
        return self._split_text(text, max(length, MIN_CHUNK_CHARACTERS))

    def _estimate_seconds(self, text: str, voice: Voice) -> float:
        return estimate_seconds(text, voice.seconds_per_character) / self.speed

    def _split_text(self, text: str, max_length: int, desired_length: int | None = None) -> list[str]:
        return self.frontend.split_chunks(text, max_length, self.language, desired_length)


class EstimatingPlanner(Planner):
    """For previews. It estimates durations, because running the duration model would take minutes for a book."""

    def build_chunk(self, text: str, voice: Voice, frames: int | None = None) -> Chunk:
        frames = frames or round(self._estimate_seconds(text, voice) * self.timing.frame_rate)
        return Chunk(voice, text, self._encode_text(text), frames, None)

    def _split_raw_text(self, passage: Passage, chunks: Sequence[Chunk]) -> list[str]:
        return [chunk.text for chunk in chunks]


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())
