"""The first turbo design, whose aligner trains with the flow, after Glow-TTS and Matcha-TTS.

Its monotonic alignment search over each token's mean frame aligns digits and synthetic speech, but not real sentences.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.conditioner import (
    Conditioner,
    ConditionerInput,
    DurationModel,
    FrameConditioning,
    MelNormalizer,
    regulate_length,
)
from f5_lightning.model.flow import ConditionalFlowMatching
from f5_lightning.model.layers import zero_initialize
from f5_lightning.model.masks import build_length_mask, compute_masked_mean, compute_mean_frame
from f5_lightning.model.monotonic_search import search_durations
from f5_lightning.model.pitch import MelBank
from f5_lightning.model.solver import Guidance, Velocity, VelocityField
from f5_lightning.model.text_encoder import FILLER, TextEncoder

DIAGONAL_WEIGHT = 0.002
# The search sums scores along whole utterances in float32, so unbounded penalties would lose precision.
MAX_DIAGONAL_PENALTY = 4.0


class MonotonicAligner(nn.Module):
    def __init__(self, text_size: int, mel_bins: int) -> None:
        super().__init__()
        # Equal means make the initial alignments diagonal. Random means would converge to wrong alignments.
        self.mean_frame = zero_initialize(nn.Linear(text_size, mel_bins))
        self.log_duration = nn.Linear(text_size, 1)

    def forward(
        self, encoded: Tensor, token_counts: Tensor, mel: Tensor, frame_counts: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the durations [B, L] of `encoded` [B, L, E] in `mel` [B, T, M], and the losses of both heads."""
        frame_mask = build_length_mask(frame_counts, mel.shape[1])
        # Subtracting the utterance's mean spectrum makes each token's mean frame speaker-independent.
        centered = (mel - compute_mean_frame(mel, frame_mask)).where(frame_mask[..., None], 0.0)
        means = self.mean_frame(encoded).float()
        scores = self._compute_scores(means.detach(), centered, token_counts, frame_counts)
        durations = search_durations(scores, token_counts, frame_counts)

        error = (regulate_length(means, durations, mel.shape[1]) - centered).square().mean(dim=-1)
        # The Poisson deviance is minimal at the mean, so the sum of predicted durations is unbiased.
        predicted = self.predict_durations(encoded)
        deviance = predicted - durations + torch.xlogy(durations, durations) - durations * predicted.log()
        return durations, {
            "alignment": compute_masked_mean(error, frame_mask),
            "duration": compute_masked_mean(deviance, build_length_mask(token_counts, encoded.shape[1])) / 10,
        }

    def predict_durations(self, encoded: Tensor) -> Tensor:
        """Return the expected frame count [B, L] of each token."""
        return (self.log_duration(encoded.detach())[..., 0].float() + 1.5).clamp(-5, 6).exp()

    @staticmethod
    def _compute_scores(means: Tensor, centered: Tensor, token_counts: Tensor, frame_counts: Tensor) -> Tensor:
        with torch.autocast(means.device.type, enabled=False):
            # Negative half mean squared distance, without the frame's squared norm, which is equal for all paths.
            similarity = (means @ centered.mT - 0.5 * means.square().sum(dim=-1, keepdim=True)) / means.shape[-1]
        tokens = torch.arange(means.shape[1], device=means.device)[:, None] + 0.5
        frames = torch.arange(centered.shape[1], device=means.device) + 0.5
        off_diagonal = tokens - frames * (token_counts / frame_counts)[:, None, None]
        return similarity - (DIAGONAL_WEIGHT * off_diagonal.square()).clamp(max=MAX_DIAGONAL_PENALTY)


@dataclass(frozen=True)
class MonotonicDurationModel(DurationModel):
    text_encoder: TextEncoder
    aligner: MonotonicAligner
    normalize_mel: MelNormalizer
    alignment_uses_context = True

    def predict_durations(self, ids: Tensor) -> Tensor:
        return self.aligner.predict_durations(self._encode_text(ids)[0])

    def align_tokens(self, ids: Tensor, mel: Tensor, part: slice = slice(None)) -> Tensor:
        encoded = self._encode_text(ids)[:, part]
        token_counts = ids.new_tensor([encoded.shape[1]])
        durations, _ = self.aligner(encoded, token_counts, self.normalize_mel(mel)[None], ids.new_tensor([len(mel)]))
        return durations[0]

    def align_batch(self, batch: SpeechBatch) -> Tensor:
        encoded = self.text_encoder.encode_tokens(batch.ids, batch.token_counts)
        durations, _ = self.aligner(encoded, batch.token_counts, self.normalize_mel(batch.mel), batch.frame_counts)
        return durations

    def freeze_parameters(self) -> None:
        self.text_encoder.requires_grad_(False)
        self.aligner.requires_grad_(False)

    def _encode_text(self, ids: Tensor) -> Tensor:
        return self.text_encoder.encode_tokens(ids[None], ids.new_full([1], ids.shape[0]))


class MonotonicConditioner(Conditioner):
    """`learnt_alignment=True`."""

    has_duration_model = True

    def _create_modules(self, vocabulary_size: int, bank: MelBank) -> None:
        self.aligner = MonotonicAligner(self.text_size, self.mel_bins)

    def get_duration_model(self, normalize_mel: MelNormalizer) -> DurationModel:
        return MonotonicDurationModel(self.text_encoder, self.aligner, normalize_mel)

    def prepare_finetuning(self, keeps_tokens: bool, is_distillation: bool) -> None:
        if not keeps_tokens:
            zero_initialize(self.aligner.mean_frame)

    def encode_conditioning(self, inputs: ConditionerInput) -> FrameConditioning:
        batch = inputs.batch
        encoded = self.text_encoder.encode_tokens(batch.ids, batch.token_counts)
        durations = batch.durations
        losses: dict[str, Tensor] = {}
        if durations is None:
            durations, losses = self.aligner(encoded, batch.token_counts, inputs.normalized_mel, batch.frame_counts)
        text = inputs.split_rows(regulate_length(encoded, durations, batch.mel.shape[1]))
        text = text.where(~inputs.drop_text[:, None, None], self.text_encoder.embedding.weight[FILLER])
        return FrameConditioning(text, self._get_visible_prompt(inputs), self._encode_speaker(inputs), losses)


class LegacyFlow(ConditionalFlowMatching):
    """`anchor_reference` and `noise_offset`."""

    def build_field(self, batch: SpeechBatch, prompt_mask: Tensor, noise: Tensor, guidance: Guidance) -> VelocityField:
        guided = super().build_field(batch, prompt_mask, noise, guidance)
        if not self.architecture.anchor_reference:
            return guided
        # The loss never covers prompt frames, so the predicted velocity would move them off the training path.
        mel = self._normalize_target_mel(batch)
        prompt_velocity = self._compute_path_velocity(mel, self._compute_initial_state(noise))

        def anchor_prompt(velocity: Velocity, state: Tensor) -> Tensor:
            return prompt_velocity.where(prompt_mask[..., None], velocity(state))

        return VelocityField(
            lambda times: (partial(anchor_prompt, velocity) for velocity in guided.evaluate_at_times(times))
        )

    def _transform_noise(self, noise: Tensor) -> Tensor:
        """Add a fraction of the first frame's noise to every frame, so that the mean over time is noisy too."""
        offset = self.architecture.noise_offset
        return noise + offset * noise[:, :1] if offset else noise
