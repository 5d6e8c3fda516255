"""Duration and pitch prediction from the encoded text, and its expansion to frames, after FastSpeech 2."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from f5_lightning.model.conditioner import regulate_length
from f5_lightning.model.layers import zero_initialize
from f5_lightning.model.masks import compute_masked_mean, compute_weighted_mean
from f5_lightning.model.pitch import PitchTrack, compute_moving_average
from f5_lightning.model.text_encoder import ConvNeXtBlock

DEPTH = 2
TEXT_SIZE_DIVISOR = 3
MEAN_LOG_DURATION = 1.6
POSITION_SCALES = (4, 16)  # in frames
PITCH_UNIT = 10  # about three semitones
CONTOUR_RADIUS = 5
# A regressed pitch contour has less variance than a real one, so synthesis scales it up.
PITCH_RANGE_SCALE = 1.5
DURATION_WEIGHT = 0.2
PITCH_WEIGHT = 0.05
# Synthesis takes the speaking rate from the prompt, so the loss ignores this fraction of a clip's mean error.
RATE_ERROR_DISCOUNT = 0.8


class VarianceAdaptor(nn.Module):
    def __init__(self, text_size: int) -> None:
        super().__init__()
        size = max(16, text_size // TEXT_SIZE_DIVISOR)
        self.frame_size = size + 2 * len(POSITION_SCALES)
        self.sound = nn.Linear(text_size, size)
        self.input = nn.Linear(text_size, size)
        self.blocks = nn.ModuleList(ConvNeXtBlock(size) for _ in range(DEPTH))
        self.output = zero_initialize(nn.Linear(size, 2))

    def forward(self, encoded: Tensor, token_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return each token's log-duration [B, L], and its pitch [B, L] relative to the speaker's mean."""
        hidden = self.input(functional.layer_norm(encoded, encoded.shape[-1:]))
        for block in self.blocks:
            hidden = block(hidden, token_mask)
        log_durations, pitch = self.output(hidden).float().unbind(dim=-1)
        return log_durations + MEAN_LOG_DURATION, pitch * PITCH_UNIT

    def encode_frames(self, encoded: Tensor, durations: Tensor, frame_count: int) -> Tensor:
        """[B, T, frame size]: each frame's token, and how near the frame is to that token's start and end."""
        projected = self.sound(functional.layer_norm(encoded, encoded.shape[-1:]))
        ends = durations.cumsum(dim=1)
        bounds = regulate_length(torch.stack([ends - durations, ends - 1], dim=-1), durations, frame_count)
        distances = (bounds - torch.arange(frame_count, device=bounds.device)[:, None]).abs()
        proximities = [2 * torch.exp(-distances / scale) for scale in POSITION_SCALES]
        return torch.cat([regulate_length(projected, durations, frame_count), *proximities], dim=-1)


def compute_pitch_contour(pitch: Tensor, durations: Tensor, frame_mask: Tensor) -> Tensor:
    """Return the tokens' `pitch` [B, L] as a smoothed contour [B, T]."""
    steps = regulate_length(pitch[..., None], durations, frame_mask.shape[1])[..., 0]
    return compute_moving_average(steps, frame_mask, CONTOUR_RADIUS)


def compute_duration_loss(log_durations: Tensor, durations: Tensor, token_mask: Tensor) -> Tensor:
    """It is robust and logarithmic, so that a rare pause does not lengthen every space."""
    errors = (log_durations - durations.clamp(min=1).log()).where(token_mask, 0.0)
    errors = errors - RATE_ERROR_DISCOUNT * compute_weighted_mean(errors, token_mask).detach()
    return DURATION_WEIGHT * compute_masked_mean(_compute_huber(errors), token_mask)


def compute_pitch_loss(predicted: Tensor, track: PitchTrack) -> Tensor:
    errors = (predicted - track.pitch + compute_weighted_mean(track.pitch, track.voicing)) / PITCH_UNIT
    return PITCH_WEIGHT * (_compute_huber(errors) * track.voicing).sum() / track.voicing.sum().clamp(min=1)


def _compute_huber(errors: Tensor) -> Tensor:
    return functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
