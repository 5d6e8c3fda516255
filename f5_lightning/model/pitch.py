"""Pitch tracking on a log-mel, and synthesis of the corresponding harmonic comb.

A small network blurs harmonics, which degrades the voice. Given the comb, it only has to predict their amplitude.
A pitch is a bin index from 0 to `PITCH_BINS - 1` on a logarithmic scale.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from f5_lightning.model.masks import apply_mask, compute_weighted_mean

PITCH_BINS = 128
MIN_PITCH_HERTZ = 60
MAX_PITCH_HERTZ = 480
BAND_COUNT = 5
"""Harmonics have one strength in each of these overlapping bands."""
# In mels: the envelope's smoothing width, the upper limit of resolved harmonics, and the spacing of the bands.
ENVELOPE_MELS = 130
RESOLVED_MELS = 1230
BAND_MELS = 520
LOBE_WIDTH = 1.14  # of a Hann window's main lobe, in bins
COMB_FLOOR = 0.04
# The template match scores at which the voicing leaves 0 and reaches 1.
UNVOICED_THRESHOLD = 1.2
VOICED_THRESHOLD = 3.2
PITCH_PRIOR_WIDTH = 40  # about an octave
INTERPOLATION_RADIUS = 24


class MelBank(NamedTuple):
    """The mel filter bank and its STFT parameters."""

    filters: Tensor  # [frequencies, M]
    sample_rate: int
    window_length: int


class PitchTrack(NamedTuple):
    pitch: Tensor  # [B, T], interpolated across unvoiced frames
    voicing: Tensor  # [B, T], from 0 to 1


class HarmonicComb(NamedTuple):
    """The harmonic ripple that each frame's pitch produces in a mel."""

    shape: Tensor  # [B, T, M]
    bands: Tensor  # [bands, M]

    def scale_bands(self, strengths: Tensor) -> Tensor:
        """[B, T, M], for each band's `strengths` [B, T, bands]."""
        return self.shape * (strengths @ self.bands)


class HarmonicTemplate(nn.Module):
    patterns: Tensor  # [pitches, M]
    matchers: Tensor  # [M, pitches]
    bands: Tensor  # [bands, M]

    def __init__(self, bank: MelBank) -> None:
        super().__init__()
        with torch.device("cpu"):  # these buffers are not in the checkpoint
            hertz = torch.linspace(0, bank.sample_rate / 2, len(bank.filters))
            filters = bank.filters / bank.filters.sum(dim=0).clamp(min=1e-9)
            mels = 2595 * torch.log10(1 + hertz @ filters / 700)
            envelope = torch.exp(-0.5 * ((mels[:, None] - mels) / ENVELOPE_MELS).square())
            detail = torch.eye(len(mels)) - envelope / envelope.sum(dim=0)
            combs = _build_comb_spectra(hertz, lobe_hertz=LOBE_WIDTH * bank.sample_rate / bank.window_length)
            patterns = (combs @ filters + COMB_FLOOR).log() @ detail
            resolved = torch.exp(-(mels / RESOLVED_MELS).square())
            matchers = (detail * resolved) @ functional.normalize(patterns * resolved, dim=1).T
            bands = (1 - (mels / BAND_MELS - torch.arange(BAND_COUNT)[:, None]).abs()).clamp(min=0)
        self.register_buffer("patterns", patterns, persistent=False)
        self.register_buffer("matchers", matchers, persistent=False)
        self.register_buffer("bands", bands, persistent=False)

    def track_pitch(self, mel: Tensor, mask: Tensor) -> PitchTrack:
        """The pitch of the log-mel [B, T, M], estimated only where `mask` [B, T] is True."""
        with torch.autocast(mel.device.type, enabled=False):
            padded = functional.pad(apply_mask(mel, mask), (0, 0, 1, 1))
            matches = (padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]) / 3 @ self.matchers
        best_score, best_bins = matches.max(dim=-1)
        voicing = ((best_score - UNVOICED_THRESHOLD) / (VOICED_THRESHOLD - UNVOICED_THRESHOLD)).clamp(
            0, 1
        ).square() * mask
        # A prior centered on the clip's mean pitch resolves octave ambiguity.
        mean_pitch = compute_weighted_mean(best_bins, voicing)
        distances = torch.arange(PITCH_BINS, device=mel.device) - mean_pitch[..., None]
        pitch = (matches - (distances / PITCH_PRIOR_WIDTH).square()).argmax(dim=-1)
        # The kernel is sharply peaked, so voiced frames keep their pitch and unvoiced frames are interpolated.
        kernel = 1 / (1 + (torch.arange(-INTERPOLATION_RADIUS, INTERPOLATION_RADIUS + 1, device=mel.device) / 0.8) ** 4)
        totals = _apply_filter(pitch * voicing, kernel) + 1e-6 * mean_pitch
        weights = _apply_filter(voicing, kernel) + 1e-6
        return PitchTrack(totals / weights, voicing)

    def build_comb(self, pitch: Tensor) -> HarmonicComb:
        bin_indices = pitch.nan_to_num().round().long().clamp(0, PITCH_BINS - 1)
        shape = functional.embedding(bin_indices, self.patterns) / 2  # a normalized mel has about half the range
        return HarmonicComb(shape, self.bands)


def compute_moving_average(values: Tensor, mask: Tensor, radius: int) -> Tensor:
    """A moving average of `values` [B, T] over `radius` frames on each side, taking them as zero outside `mask`."""
    kernel = 1 + torch.cos(torch.arange(-radius, radius + 1, device=values.device) * torch.pi / (radius + 1))
    return _apply_filter(values.float().where(mask, 0.0), kernel / kernel.sum())


def _apply_filter(values: Tensor, kernel: Tensor) -> Tensor:
    with torch.autocast(values.device.type, enabled=False):
        return functional.conv1d(values[:, None], kernel[None, None], padding=len(kernel) // 2)[:, 0]


def _build_comb_spectra(hertz: Tensor, lobe_hertz: float) -> Tensor:
    """[pitches, frequencies]: the spectrum of equal harmonics at each pitch."""
    pitches = MIN_PITCH_HERTZ * (MAX_PITCH_HERTZ / MIN_PITCH_HERTZ) ** torch.linspace(0, 1, PITCH_BINS)[:, None]
    nearest_harmonic = (hertz / pitches).round().clamp(min=1) * pitches
    return torch.exp(-((hertz - nearest_harmonic) / lobe_hertz).square())
