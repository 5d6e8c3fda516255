"""The synthesis result, and functions that write it to files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from f5_lightning.audio.chapters import Chapter, add_chapters, format_timestamp
from f5_lightning.audio.io import Waveform, open_audio_writer, save_audio
from f5_lightning.audio.plotting import save_spectrogram
from f5_lightning.files import write_lines

Caption = tuple[float, float, str]
"""The start and end in seconds, and the text before normalization."""


@dataclass(frozen=True)
class Speech:
    waveform: Waveform
    sample_rate: int
    mel: NDArray[np.float32]
    """The generated frames, without pauses."""
    captions: tuple[Caption, ...] = ()
    chapters: tuple[Chapter, ...] = ()

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        starts = np.cumsum([0, *(part.seconds for part in parts)]).tolist()
        captions = (item for part, start in zip(parts, starts, strict=False) for item in part.shift_captions(start))
        chapters = (item for part, start in zip(parts, starts, strict=False) for item in part.shift_chapters(start))
        waveform = np.concatenate([part.waveform for part in parts])
        mel = np.concatenate([part.mel for part in parts])
        return cls(waveform, parts[0].sample_rate, mel, tuple(captions), tuple(chapters))

    @property
    def seconds(self) -> float:
        return len(self.waveform) / self.sample_rate

    def shift_captions(self, offset: float) -> list[Caption]:
        return [(offset + start, offset + end, text) for start, end, text in self.captions]

    def shift_chapters(self, offset: float) -> list[Chapter]:
        return [(offset + start, title) for start, title in self.chapters]

    def save(self, path: str | Path) -> None:
        """Write a .wav, .flac, .mp3 or .opus file."""
        save_audio(Path(path), self.waveform, self.sample_rate)
        add_chapters(Path(path), self.chapters, self.seconds)

    def save_spectrogram(self, path: str | Path) -> None:
        save_spectrogram(Path(path), self.mel)


def write_speech(parts: Iterable[Speech], sample_rate: int, path: Path, subtitles: Path | None) -> float:
    """Write `parts` to `path` incrementally, and return the total duration in seconds."""
    samples = 0
    captions = []
    chapters = []
    with open_audio_writer(path, sample_rate) as write:
        for part in parts:
            write(part.waveform)
            captions += part.shift_captions(samples / sample_rate)
            chapters += part.shift_chapters(samples / sample_rate)
            samples += len(part.waveform)
    add_chapters(path, chapters, samples / sample_rate)
    if subtitles:
        cues = (
            f"{n}\n{_format_srt_timestamp(start)} --> {_format_srt_timestamp(end)}\n{text}\n"
            for n, (start, end, text) in enumerate(captions, 1)
        )
        write_lines(subtitles, cues)
    return samples / sample_rate


def _format_srt_timestamp(seconds: float) -> str:
    return format_timestamp(seconds).replace(".", ",")
