"""Auxiliary loss terms: those of `recipe.losses`, and two that speed up F5's alignment learning.

The built-in ones act on a middle block through a small head (A-DMA, arXiv 2505.19595). Exports omit their weights.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from f5_lightning.data.dataset import Batch
from f5_lightning.errors import InputError
from f5_lightning.f5tts import F5TTS
from f5_lightning.model.batch import FlowSample
from f5_lightning.model.flow import ConditionalFlowMatching
from f5_lightning.model.losses import FlowPrediction
from f5_lightning.model.masks import apply_mask, compute_masked_mean
from f5_lightning.training.recipe import Recipe

CTC_DEPTH_FRACTION = 8 / 18
CTC_FRAMES = 2
CTC_BLANK_ID = 0
UNIT_DEPTH_FRACTION = 12 / 18


@dataclass(frozen=True)
class StepOutput:
    """The argument of each auxiliary loss. Its B rows are clips, or the windows that training cut from them."""

    flow: ConditionalFlowMatching
    batch: Batch
    flow_sample: FlowSample
    prediction: FlowPrediction
    hidden_states: list[Tensor]
    """Each block's output [B, N, D]."""

    @cached_property
    def predicted_mel(self) -> Tensor:
        """The log-mel [B, T, M] that the network estimates from the noisy state, zero in the padding."""
        return apply_mask(self.flow.estimate_mel(self.prediction, self.flow_sample.time), self.frame_mask)

    @cached_property
    def target_mel(self) -> Tensor:
        """The augmented log-mel [B, T, M], zero in the padding."""
        return apply_mask(self.flow_sample.split_frames(self.batch.utterances.mel), self.frame_mask)

    @cached_property
    def frame_mask(self) -> Tensor:
        """[B, T], False in the padding."""
        return self.flow_sample.split_frames(self.batch.utterances.frame_mask)

    @property
    def infill_mask(self) -> Tensor:
        """[B, T], True on the frames that the flow loss covers."""
        return self.flow_sample.infill_mask

    @property
    def time(self) -> Tensor:
        """The flow time [B], from 0 (noise) to 1 (speech)."""
        return self.flow_sample.time

    def get_hidden_state(self, depth_fraction: float) -> Tensor:
        return self.hidden_states[max(1, round(depth_fraction * len(self.hidden_states))) - 1]


class AuxiliaryLosses(nn.Module):
    """Weighted losses by name. One that is an `nn.Module` is a submodule, so it is optimized and saved."""

    def __init__(self) -> None:
        super().__init__()
        self._terms: dict[str, tuple[Callable[[StepOutput], Tensor], float]] = {}

    def __len__(self) -> int:
        return len(self._terms)

    @property
    def needs_full_clips(self) -> bool:
        """Whether any loss requires that clips are not cut into windows."""
        return any(getattr(loss, "needs_full_clips", False) for loss, _ in self._terms.values())

    def add_loss(self, name: str, loss: Callable[[StepOutput], Tensor], weight: float) -> None:
        if not callable(loss):
            raise InputError(f"recipe.losses.{name}: the instantiated {type(loss).__name__} must be callable.")
        if isinstance(loss, nn.Module):
            if hasattr(self, name):
                raise InputError(f"recipe.losses.{name}: this name is an attribute of nn.Module. Choose another name.")
            self.add_module(name, loss)
        self._terms[name] = loss, weight

    def forward(self, output: StepOutput) -> dict[str, Tensor]:
        terms = {}
        for name, (loss, weight) in self._terms.items():
            value = loss(output)
            if not isinstance(value, Tensor) or value.ndim:
                actual = f"the shape {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
                raise InputError(f"recipe.losses.{name} must return a scalar tensor, but returned {actual}.")
            terms[name] = weight * value.float()
        return terms


def build_auxiliary_losses(model: F5TTS, recipe: Recipe, centroids: Tensor | None) -> AuxiliaryLosses:
    """`centroids` [K, D] are those of the batches' speech units, if the batches have any."""
    hidden_size = model.architecture.hidden_size
    patch_size = model.architecture.frames_per_token
    losses = AuxiliaryLosses()
    if recipe.ctc_weight and not model.flow.conditioner.has_duration_model:
        losses.add_loss("ctc", CtcLoss(hidden_size, patch_size, len(model.tokens)), recipe.ctc_weight)
    if centroids is not None:
        losses.add_loss("teacher", UnitLoss(hidden_size, patch_size, centroids), recipe.teacher_weight)
    for name, config in recipe.losses.items():
        losses.add_loss(name, config.instantiate_target("loss"), config.weight)
    return losses


class _HeadLoss(nn.Sequential):
    """A loss whose own layers are a projection head. Checkpoints store them by index, as in `aids.ctc.1.weight`."""

    needs_full_clips = True

    def __init__(self, input_size: int, inner_size: int, output_size: int) -> None:
        super().__init__(
            nn.LayerNorm(input_size), nn.Linear(input_size, inner_size), nn.GELU(), nn.Linear(inner_size, output_size)
        )

    def apply_head(self, hidden: Tensor) -> Tensor:
        return super().forward(hidden).float()


class CtcLoss(_HeadLoss):
    """CTC against the transcript."""

    def __init__(self, hidden_size: int, patch_size: int, vocabulary_size: int) -> None:
        # At the full frame rate, a block could copy F5's text from the first frames without aligning it.
        group_size = max(1, CTC_FRAMES // patch_size)
        super().__init__(group_size * hidden_size, hidden_size, vocabulary_size + 1)
        self.group_size = group_size
        self.patch_size = patch_size

    def forward(self, output: StepOutput) -> Tensor:
        batch = output.batch
        hidden = apply_mask(output.get_hidden_state(CTC_DEPTH_FRACTION), output.frame_mask[:, :: self.patch_size])
        padded = functional.pad(hidden, (0, 0, 0, -hidden.shape[1] % self.group_size))
        grouped = padded.unflatten(1, (-1, self.group_size)).flatten(2)
        scores = self.apply_head(grouped).log_softmax(dim=-1).transpose(0, 1)
        targets = batch.utterances.ids + 1
        # The lengths come from the host, because reading them from the device would synchronize.
        stride = self.group_size * self.patch_size
        lengths = torch.tensor([math.ceil(frame_count / stride) for frame_count in batch.frame_counts])
        token_counts = torch.tensor(batch.token_counts)
        # CUDA has no deterministic kernel for the gradient, and MPS may have none at all.
        if torch.are_deterministic_algorithms_enabled() or scores.is_mps:
            scores = scores.cpu()
            targets = targets.cpu()
        clip_losses = functional.ctc_loss(
            scores, targets, lengths, token_counts, CTC_BLANK_ID, "none", zero_infinity=True
        )
        return (clip_losses.to(hidden.device) / batch.utterances.token_counts).mean()


class UnitLoss(_HeadLoss):
    """Cosine distance to the centroid of each frame's speech unit."""

    centroids: Tensor

    def __init__(self, hidden_size: int, patch_size: int, centroids: Tensor) -> None:
        super().__init__(hidden_size, hidden_size, centroids.shape[1])
        self.patch_size = patch_size
        self.register_buffer("centroids", centroids - centroids.mean(dim=0), persistent=False)

    def forward(self, output: StepOutput) -> Tensor:
        assert output.batch.units is not None
        predicted = self.apply_head(output.get_hidden_state(UNIT_DEPTH_FRACTION))
        expected = self.centroids[output.batch.units[:, :: self.patch_size]]
        cosine = functional.cosine_similarity(predicted, expected, dim=-1)
        return compute_masked_mean(1 - cosine, output.frame_mask[:, :: self.patch_size])
