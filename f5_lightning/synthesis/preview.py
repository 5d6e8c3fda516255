"""Formats a synthesis plan as lines of text."""

from collections.abc import Iterator, Mapping, Sequence

import torch

from f5_lightning.synthesis.chunk import Chunk, Voice
from f5_lightning.synthesis.engine import Engine

DEFAULT_SECONDS_PER_CHARACTER = 0.08
PLACEHOLDER_SECONDS = 3.0


def create_placeholder_voice(engine: Engine) -> Voice:
    """Return a voice of typical length and speaking rate, for a preview without a reference."""
    seconds = min(PLACEHOLDER_SECONDS, engine.spec.trained_range.max_seconds / 2)
    mel = torch.zeros(round(seconds * engine.frame_rate), engine.spec.mel.n_mels)
    return Voice(mel, ids=[], text="", seconds_per_character=DEFAULT_SECONDS_PER_CHARACTER, gain=1.0)


def describe_plan(
    engine: Engine, chunks: Sequence[Chunk], voices: Mapping[str, Voice], language: str | None
) -> Iterator[str]:
    """A line for each chunk, pause and chapter mark."""
    names = {id(voice): name or "default" for name, voice in voices.items()}
    for chunk in chunks:
        if chunk.pause_before:
            yield f"[pause {chunk.pause_before:g}]"
        if chunk.chapter:
            yield "[chapter]"
        yield f"[{names[id(chunk.voice)]}] {engine.frontend.adapt_text(chunk.text, language)}"
        if chunk.pause_after:
            yield f"[pause {chunk.pause_after:g}]"
