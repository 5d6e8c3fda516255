"""The settings of the mel spectrogram. The defaults are those of the published F5 and Vocos weights."""

from typing import Literal, Self

from pydantic import PositiveInt, model_validator

from f5_lightning.settings import Settings


class MelSettings(Settings):
    fs: PositiveInt = 24_000
    n_fft: PositiveInt = 1024
    hop_length: PositiveInt = 256
    win_length: PositiveInt = 1024
    n_mels: PositiveInt = 100
    kind: Literal["vocos", "bigvgan"] = "vocos"

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if not self.hop_length < self.win_length <= self.n_fft or self.n_fft % 2:
            raise ValueError("hop_length < win_length <= n_fft must hold, and n_fft must be even.")
        return self

    @property
    def frames_per_second(self) -> float:
        return self.fs / self.hop_length
