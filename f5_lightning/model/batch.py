"""The flow's inputs: a batch of utterances, and the random variables of a training step."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from f5_lightning.model.architecture import ModelConfig
from f5_lightning.model.masks import build_length_mask

# Windows are padded to this many patches, which limits the number of distinct shapes.
PATCH_MULTIPLE = 2
REFERENCE_WINDOW_PROBABILITY = 0.4


class SpeechBatch(NamedTuple):
    """A padded batch. Padding values are ignored, except that `durations` must be zero there."""

    mel: Tensor  # [B, T, M], log-mel
    frame_counts: Tensor  # [B]
    ids: Tensor  # [B, L]
    token_counts: Tensor  # [B]
    durations: Tensor | None = None  # [B, L], each token's frame count, for a model with a learned alignment

    @property
    def frame_mask(self) -> Tensor:
        return build_length_mask(self.frame_counts, self.mel.shape[1])


class Windows(NamedTuple):
    """Each clip becomes `window_count` rows of `length` frames, each with its own noise, flow time and mask.

    A batch of a few long clips then covers as many flow times as one of many short clips, and attention costs less.
    """

    window_count: int
    length: int

    @classmethod
    def from_frame_count(cls, frame_count: int, max_length: int, patch_size: int) -> "Windows":
        window_count = _divide_ceiling(frame_count, max_length)
        multiple = PATCH_MULTIPLE * patch_size
        length = _divide_ceiling(frame_count, window_count * multiple) * multiple
        return cls(window_count, length)

    def split_frames(self, frames: Tensor) -> Tensor:
        """[B, T, ...] to [B x window_count, length, ...]."""
        padding = (0, 0) * (frames.ndim - 2) + (0, self.window_count * self.length - frames.shape[1])
        return functional.pad(frames, padding).reshape(-1, self.length, *frames.shape[2:])

    def sample_references(self, clip_count: int, device: torch.device) -> Tensor:
        """[B, window_count, window_count]: for each window, a random subset of the others to use as its reference."""
        identity = torch.eye(self.window_count, dtype=torch.bool, device=device)
        is_selected = (
            torch.rand(clip_count, self.window_count, self.window_count, device=device) < REFERENCE_WINDOW_PROBABILITY
        )
        return (is_selected | identity.roll(1, dims=0)) & ~identity


class FlowSample(NamedTuple):
    """The random variables of one training step. If the clips are split into `windows`, each window is a row."""

    infill_mask: Tensor  # [B, T], the frames to generate
    time: Tensor  # [B]
    drop_audio: Tensor  # [B]
    drop_text: Tensor  # [B]
    noise: Tensor  # [B, T, M]
    windows: Windows | None = None
    references: Tensor | None = None  # [clips, windows, windows]

    def split_frames(self, frames: Tensor) -> Tensor:
        """Convert `frames` [clips, T, ...] to this sample's rows."""
        return frames if self.windows is None else self.windows.split_frames(frames)

    def compute_clip_means(self, values: Tensor, mask: Tensor) -> Tensor:
        """Return each clip's mean [clips] of `values` [B, T] where `mask` [B, T] is True, or zero if it never is."""
        frames = mask.shape[1] * (1 if self.windows is None else self.windows.window_count)
        totals = values.where(mask, 0.0).reshape(-1, frames).sum(dim=1)
        return totals / mask.reshape(-1, frames).sum(dim=1).clamp(min=1)


def sample_training_inputs(
    batch: SpeechBatch, settings: ModelConfig, time_logit_mean: float | None, in_windows: bool
) -> FlowSample:
    device = batch.mel.device
    frame_mask = batch.frame_mask
    min_fraction, max_fraction = settings.mask_fraction_range
    windows = None
    references = None
    if in_windows and settings.window_frames and frame_mask.shape[1] > settings.window_frames:
        windows = Windows.from_frame_count(frame_mask.shape[1], settings.window_frames, settings.frames_per_token)
        references = windows.sample_references(len(frame_mask), device)
        frame_mask = windows.split_frames(frame_mask)
        # The other windows supply the speaker reference, so a window needs only half as many prompt frames.
        min_fraction = (1 + min_fraction) / 2
        max_fraction = (1 + max_fraction) / 2
    batch_size, frame_count = frame_mask.shape
    frame_counts = frame_mask.sum(dim=1)

    fraction, offset, time, audio_drop_sample, condition_drop_sample = torch.rand(5, batch_size, device=device)
    length = ((min_fraction + (max_fraction - min_fraction) * fraction) * frame_counts).long()
    last_start = frame_counts - length
    start = (offset * (last_start + 1)).long().minimum(last_start)  # the product can round up to last_start + 1
    infill_mask = build_length_mask(start + length, frame_count) & ~build_length_mask(start, frame_count)
    if time_logit_mean is not None:
        time = torch.sigmoid(torch.randn(batch_size, device=device) + time_logit_mean)
    drop_text = condition_drop_sample < settings.condition_drop_probability
    drop_audio = audio_drop_sample < settings.audio_drop_probability
    if not settings.guides_text_only:
        drop_audio = drop_audio | drop_text
    # Sample in time-major order with extra trailing values (which torch generates differently), so that on the CPU
    # the noise for a given seed does not depend on the amount of padding.
    noise = torch.randn(frame_count + 16, batch_size, batch.mel.shape[2], device=device)[:frame_count].transpose(0, 1)
    return FlowSample(infill_mask, time, drop_audio, drop_text, noise, windows, references)


def _divide_ceiling(dividend: int, divisor: int) -> int:
    return (dividend + divisor - 1) // divisor
