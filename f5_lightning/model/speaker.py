"""`voice_summary="learnt"`: speaker conditioning on the prompt, with a speaker encoder and residual transfer."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from f5_lightning.model.losses import build_liftered_dct
from f5_lightning.model.masks import apply_mask, compute_weighted_mean
from f5_lightning.model.pitch import PITCH_BINS, PitchTrack

HIDDEN_SIZE_DIVISOR = 3
PITCH_FEATURES = 8
# A frame's loud and quiet weights depend on its level minus the clip's mean, in normalized mel units.
LEVEL_SHARPNESS = 4.0
QUIET_LEVEL = -0.5
# Each average includes this many frames of a neutral prior, so that it is defined without a reference.
PRIOR_FRAMES = 0.1
# Residual transfer compares frames by their formants, more than by their level or their harmonics.
COMPARED_ORDERS = 20
LEVEL_DISCOUNT = 0.7
MASKED_LOGIT = -1e9


class Speaker(NamedTuple):
    embedding: Tensor  # [B, 1, D]
    spectrum: Tensor  # [B, 1, M], the mean of the loud frames
    pitch: Tensor  # [B, 1], the mean over voiced frames


class SpeakerEncoder(nn.Module):
    """`extract_features` returns per-frame features. `forward` takes their sum over any set of frames."""

    def __init__(self, mel_bins: int, hidden_size: int) -> None:
        super().__init__()
        size = hidden_size // HIDDEN_SIZE_DIVISOR
        self.feature_sizes = [mel_bins, mel_bins, size, 1, 4]
        self.frame = nn.Linear(mel_bins, size)
        self.input = nn.Linear(2 * mel_bins + size + PITCH_FEATURES, hidden_size)
        self.output = nn.Linear(hidden_size, hidden_size)

    def extract_features(self, mel: Tensor, mask: Tensor, track: PitchTrack | None) -> Tensor:
        """[B, T, C] for the normalized `mel` [B, T, M], and zero outside `mask` [B, T]."""
        mel = apply_mask(mel, mask)
        level = mel.mean(dim=-1)
        level = level - compute_weighted_mean(level, mask)
        loud = torch.sigmoid(LEVEL_SHARPNESS * level) * mask
        quiet = torch.sigmoid(LEVEL_SHARPNESS * (QUIET_LEVEL - level)) * mask
        loud_frames = mel * loud[..., None]
        spectrum = loud_frames.sum(dim=1, keepdim=True) / (loud.sum(dim=1)[:, None, None] + PRIOR_FRAMES)
        learned_features = apply_mask(functional.gelu(self.frame(mel - spectrum)), mask)
        pitch, voicing = track or PitchTrack(pitch=torch.zeros_like(loud), voicing=torch.zeros_like(loud))
        centered_pitch = (pitch - PITCH_BINS / 2) * voicing
        weights = torch.stack([loud, quiet, mask.to(loud.dtype), voicing], dim=-1)
        return torch.cat(
            [loud_frames, mel * quiet[..., None], learned_features, centered_pitch[..., None], weights], dim=-1
        )

    def forward(self, sums: Tensor) -> Speaker:
        """`sums` [B, C] is the output of `extract_features`, summed over frames."""
        loud_sum, quiet_sum, learned_sum, centered_pitch_sum, weights = sums.float().split(self.feature_sizes, dim=-1)
        loud_frames, quiet_frames, all_frames, voiced_frames = (weights + PRIOR_FRAMES).split(1, dim=-1)
        loud = loud_sum / loud_frames
        quiet = quiet_sum / quiet_frames
        learned_features = learned_sum / all_frames
        pitch = centered_pitch_sum / voiced_frames + PITCH_BINS / 2
        centers = torch.linspace(10, 100, PITCH_FEATURES, device=sums.device)
        pitch_features = 2 * torch.exp(-((pitch - centers) / 14).square())
        hidden = self.input(torch.cat([loud, quiet / 2, 3 * learned_features, pitch_features], dim=-1))
        embedding = hidden + self.output(functional.gelu(hidden))
        return Speaker(embedding[:, None], loud[:, None], pitch)


def apply_residual_transfer(generated: Tensor, recorded: Tensor, prompt_mask: Tensor, bandwidth: float) -> Tensor:
    """Add to each frame of `generated` [B, T, M] the residuals `recorded - generated` of similar prompt frames.

    The prompt is generated with its true durations and pitch, so its residuals represent the speaker and the room.
    A prompt frame's weight is `exp(-distance² / bandwidth)`.
    """
    bins = generated.shape[-1]
    is_compared = torch.arange(bins, device=generated.device) < COMPARED_ORDERS
    with torch.autocast(generated.device.type, enabled=False):
        cepstra = generated @ (build_liftered_dct(bins, LEVEL_DISCOUNT, generated.device) * is_compared)
        # As attention, so that memory stays linear in the length: -|a - b|^2 is 2ab - |b|^2, less a constant.
        bias = (-cepstra.square().sum(dim=-1) / bandwidth).where(prompt_mask, MASKED_LOGIT)
        keys = apply_mask(cepstra, prompt_mask)
        residuals = apply_mask(recorded - generated, prompt_mask)
        corrections = functional.scaled_dot_product_attention(
            cepstra[:, None], keys[:, None], residuals[:, None], attn_mask=bias[:, None, None], scale=2 / bandwidth
        )
    return generated + corrections[:, 0]
