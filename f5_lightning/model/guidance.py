"""Classifier-free guidance."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from f5_lightning.model.architecture import ModelConfig
from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.masks import apply_mask
from f5_lightning.model.solver import Guidance, Velocity, VelocityField

MIN_STRENGTH = 1e-5
FieldFactory = Callable[[SpeechBatch, Tensor, Tensor], VelocityField]
"""Builds a batch's unguided field from the `prompt_mask` [B, T] and the `drop_text` mask [B]."""


def build_guided_field(
    build_field: FieldFactory, architecture: ModelConfig, batch: SpeechBatch, prompt_mask: Tensor, guidance: Guidance
) -> VelocityField:
    """Everything that is independent of the flow time is computed once, here."""
    if guidance.strength < MIN_STRENGTH:
        return build_field(batch, prompt_mask, _build_false_row_mask(prompt_mask))
    if guidance.includes_prompt or architecture.guides_text_only:
        unconditional_prompt_mask = prompt_mask if architecture.guides_text_only else prompt_mask & False
        return _build_batched_field(build_field, batch, prompt_mask, unconditional_prompt_mask, guidance.strength)
    return _build_target_only_field(build_field, batch, prompt_mask, guidance, architecture.frames_per_token)


def _build_batched_field(
    build_field: FieldFactory,
    batch: SpeechBatch,
    prompt_mask: Tensor,
    unconditional_prompt_mask: Tensor,
    strength: float,
) -> VelocityField:
    """The unconditional pass is the second half of the batch."""
    doubled_batch = SpeechBatch._make(None if values is None else torch.cat([values, values]) for values in batch)
    false_row_mask = _build_false_row_mask(prompt_mask)
    batched_field = build_field(
        doubled_batch, torch.cat([prompt_mask, unconditional_prompt_mask]), torch.cat([false_row_mask, ~false_row_mask])
    )

    def apply_guidance(velocity: Velocity, state: Tensor) -> Tensor:
        conditional_velocity, unconditional_velocity = velocity(state.repeat(2, 1, 1)).chunk(2)
        return conditional_velocity + strength * (conditional_velocity - unconditional_velocity)

    def evaluate_at_times(times: Tensor) -> Iterator[Velocity]:
        is_shared = times.shape[1] == 1
        for velocity in batched_field.evaluate_at_times(times if is_shared else times.repeat(1, 2)):
            yield partial(apply_guidance, velocity)

    return VelocityField(evaluate_at_times)


def _build_target_only_field(
    build_field: FieldFactory, batch: SpeechBatch, prompt_mask: Tensor, guidance: Guidance, patch_size: int
) -> VelocityField:
    """The unconditional pass receives only the frames after each prompt, shifted to start at index 0."""
    frames = torch.arange(prompt_mask.shape[1], device=prompt_mask.device)
    starts = prompt_mask.cumprod(dim=1).sum(dim=1, keepdim=True) // patch_size * patch_size
    length = len(frames) - guidance.skipped_frames // patch_size * patch_size
    target_indices = (frames[:length] + starts).clamp(max=len(frames) - 1)
    inverse_indices = (frames - starts).clamp(min=0)
    is_after_prompt = frames >= starts

    frame_counts = batch.frame_counts - starts[:, 0]
    token_counts = (batch.token_counts * frame_counts // batch.frame_counts).clamp(min=1)
    target_batch = batch._replace(mel=batch.mel[:, :length], frame_counts=frame_counts, token_counts=token_counts)
    conditional = build_field(batch, prompt_mask, _build_false_row_mask(prompt_mask))
    unconditional = build_field(target_batch, prompt_mask[:, :length] & False, ~_build_false_row_mask(prompt_mask))

    def apply_guidance(with_text: Velocity, without_text: Velocity, state: Tensor) -> Tensor:
        conditional_velocity = with_text(state)
        unconditional_velocity = without_text(state.take_along_dim(target_indices[..., None], dim=1))
        unconditional_velocity = unconditional_velocity.take_along_dim(inverse_indices[..., None], dim=1)
        return conditional_velocity + guidance.strength * apply_mask(
            conditional_velocity - unconditional_velocity, is_after_prompt
        )

    def evaluate_at_times(times: Tensor) -> Iterator[Velocity]:
        for with_text, without_text in zip(
            conditional.evaluate_at_times(times), unconditional.evaluate_at_times(times), strict=True
        ):
            yield partial(apply_guidance, with_text, without_text)

    return VelocityField(evaluate_at_times)


def _build_false_row_mask(prompt_mask: Tensor) -> Tensor:
    return prompt_mask.new_zeros(prompt_mask.shape[0])
