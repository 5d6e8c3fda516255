"""The validated settings of `prepare`."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import ConfigDict

from f5_lightning.asr.whisper import WINDOW_SECONDS
from f5_lightning.audio.mel_settings import MelSettings
from f5_lightning.preparation.options import FeatureFlags, RecognitionFlags, SelectionFlags
from f5_lightning.text.text_config import TextConfig


@dataclass(frozen=True, kw_only=True)
class PrepareConfig(FeatureFlags, RecognitionFlags, SelectionFlags):
    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)

    sources: list[Path]
    output: Path
    overwrite: bool
    audio: MelSettings
    text: TextConfig
    text_keys: list[str]
    """The overrides that give training the same `text`."""

    @property
    def segment_limits(self) -> tuple[float, float]:
        longest = min(self.piece_seconds[1], self.max_seconds, WINDOW_SECONDS)
        return max(self.min_seconds, min(self.piece_seconds[0], longest / 2)), longest

    def __post_init__(self) -> None:
        if self.min_seconds >= self.max_seconds or self.min_rate >= self.max_rate:
            raise ValueError("each --min-... must be less than its --max-...")
        if (
            not self.piece_seconds[0] < self.piece_seconds[1] <= WINDOW_SECONDS
            or self.segment_limits[0] >= self.segment_limits[1]
        ):
            raise ValueError(f"--piece-seconds must be an increasing range between --min-seconds and {WINDOW_SECONDS}.")
