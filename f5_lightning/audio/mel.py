"""The log-mel spectrogram that F5 shares with its vocoder, Vocos or BigVGAN."""

import torch
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks

from f5_lightning.audio.mel_settings import MelSettings

MAGNITUDE_FLOOR = 1e-5
BIGVGAN_POWER_FLOOR = 1e-9


class LogMel(nn.Module):
    window: Tensor
    filters: Tensor  # [frequencies, M]

    def __init__(self, settings: MelSettings) -> None:
        super().__init__()
        self.settings = settings
        self._margin = (settings.n_fft - (settings.hop_length if settings.kind == "bigvgan" else 0)) // 2
        # These buffers are not in the checkpoint, so they need storage even if the model is built on the meta device.
        with torch.device("cpu"):
            scale = ("slaney", "slaney") if settings.kind == "bigvgan" else (None, "htk")
            filters = melscale_fbanks(settings.n_fft // 2 + 1, 0, settings.fs / 2, settings.n_mels, settings.fs, *scale)
            self.register_buffer("filters", filters, persistent=False)
            self.register_buffer("window", torch.hann_window(settings.win_length), persistent=False)

    def forward(self, waveforms: Tensor, sample_counts: Tensor) -> tuple[Tensor, Tensor]:
        """Log-mels [B, T, M] and frame counts [B] of padded `waveforms` [B, S]."""
        magnitudes = self.compute_magnitudes(waveforms, sample_counts)
        with torch.autocast(waveforms.device.type, enabled=False):
            mel = (magnitudes @ self.filters.float()).clamp(min=MAGNITUDE_FLOOR).log()
        frame_counts = (sample_counts + 2 * self._margin - self.settings.n_fft) // self.settings.hop_length + 1
        return mel, frame_counts

    def compute_magnitudes(self, waveforms: Tensor, sample_counts: Tensor) -> Tensor:
        """The linear spectrograms [B, T, frequencies]."""
        n_fft = self.settings.n_fft
        hop_length = self.settings.hop_length
        # Each utterance is reflected at its own end, so its last frames do not depend on the batch.
        last = sample_counts[:, None] - 1
        end = max(waveforms.shape[1] + self._margin, n_fft - self._margin)
        positions = torch.arange(-self._margin, end, device=waveforms.device).abs()
        reflected = waveforms.float().gather(1, (last - (last - positions).abs()).clamp(min=0))
        with torch.autocast(waveforms.device.type, enabled=False):
            spectrum = torch.stft(
                reflected, n_fft, hop_length, len(self.window), self.window.float(), center=False, return_complex=True
            )
        power = spectrum.real.square() + spectrum.imag.square()
        if self.settings.kind == "bigvgan":
            power = power + BIGVGAN_POWER_FLOOR
        return power.sqrt().mT

    def transform_waveform(self, waveform: Tensor) -> Tensor:
        """The log-mel [T, M] of one `waveform` [S]."""
        mels, _ = self(waveform[None], torch.tensor([len(waveform)], device=waveform.device))
        return mels[0]
