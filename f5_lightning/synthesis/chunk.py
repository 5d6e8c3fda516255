"""The inputs of one generation: the reference voice, the chunk of text, and the span to infill."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import xxhash

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Voice:
    mel: Any
    """[R, M]: a tensor, or an array where ONNX runs without torch."""
    ids: list[int]
    text: str
    seconds_per_character: float
    """The speaking rate, in seconds per Latin letter."""
    gain: float
    """The factor by which the recording was amplified. The output is divided by it."""
    is_truncated: bool = False
    """Whether the recording was truncated, so that `text` covers only part of the original."""


class InfillRequest(NamedTuple):
    """A span of `frame_count` frames to generate between two mels. `ids` and `durations` cover all three parts."""

    prefix_mel: "Tensor"
    frame_count: int
    suffix_mel: "Tensor"
    ids: list[int]
    durations: list[int] | None
    seed: int


@dataclass(frozen=True)
class Chunk:
    voice: Voice
    text: str
    """The normalized text."""
    ids: list[int]
    """The tokens that follow the reference's."""
    frame_count: int
    durations: list[int] | None
    """The frames of each token, starting with the reference's. None if the model learns no alignment."""
    tokens: str = ""
    """`ids` decoded to a string. Unlike `ids`, it is the same in every export of a model."""
    raw_text: str = ""
    pause_before: float = 0.0
    pause_after: float = 0.0
    chapter: str = ""
    """The title of the chapter that starts here."""

    @property
    def total_frames(self) -> int:
        return len(self.voice.mel) + self.frame_count

    def count_pause_samples(self, sample_rate: int) -> tuple[int, int]:
        """Return the number of silent samples before and after the chunk."""
        return round(self.pause_before * sample_rate), round(self.pause_after * sample_rate)

    def to_infill_request(self, seed: int, attempt: int = 0) -> InfillRequest:
        """The noise seed depends on `tokens`, not on the chunk index, so editing one sentence changes no other."""
        key = f"{seed} {attempt} {self.tokens}".encode(errors="replace")
        return InfillRequest(
            prefix_mel=self.voice.mel,
            frame_count=self.frame_count,
            suffix_mel=self.voice.mel[:0],
            ids=self.voice.ids + self.ids,
            durations=self.durations,
            seed=xxhash.xxh3_64_intdigest(key),
        )
