"""The turbo design: a CTC aligner gives each frame its token, and a variance adaptor predicts durations and pitch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from f5_lightning.model import variance_adaptor
from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.conditioner import (
    Conditioner,
    ConditionerInput,
    DurationModel,
    FrameConditioning,
    MelNormalizer,
    RecipeDefaults,
)
from f5_lightning.model.ctc_aligner import CtcAligner
from f5_lightning.model.masks import build_length_mask
from f5_lightning.model.pitch import HarmonicTemplate, MelBank, compute_moving_average
from f5_lightning.model.text_encoder import TextEncoder
from f5_lightning.model.variance_adaptor import PITCH_RANGE_SCALE, PITCH_UNIT, VarianceAdaptor

# The DiT's pitch input is smoothed, because measured pitch has phonetic detail that predicted pitch lacks.
INPUT_PITCH_RADIUS = 12


@dataclass(frozen=True)
class CtcDurationModel(DurationModel):
    text_encoder: TextEncoder
    aligner: CtcAligner
    adaptor: VarianceAdaptor
    alignment_uses_context = False

    def predict_durations(self, ids: Tensor) -> Tensor:
        encoded = self.text_encoder.encode_tokens(ids[None], ids.new_full([1], ids.shape[0]))
        log_durations, _ = self.adaptor(encoded, ids[None] >= 0)
        return log_durations[0].clamp(-5, 6).exp()

    def align_tokens(self, ids: Tensor, mel: Tensor, part: slice = slice(None)) -> Tensor:
        return self.aligner.align_tokens(ids[part], mel)

    def align_batch(self, batch: SpeechBatch) -> Tensor:
        return _align_rows(self.aligner, batch)

    def freeze_parameters(self) -> None:
        for module in (self.text_encoder, self.aligner, self.adaptor):
            module.requires_grad_(False)


class TurboConditioner(Conditioner):
    has_duration_model = True
    # With explicit durations, the text is learned at high noise levels, and augmentation does not delay it.
    recipe_defaults = RecipeDefaults(rate_times_width=0.5, time_logit_mean=-1.5, equalizer_db=2.0, frequency_warp=0.1)
    concatenates_patch_text = True
    token_weight_names = (*Conditioner.token_weight_names, "aligner.output.weight", "aligner.output.bias")

    def _create_modules(self, vocabulary_size: int, bank: MelBank) -> None:
        self.aligner = CtcAligner(vocabulary_size, self.mel_bins)
        self.prosody = VarianceAdaptor(self.text_size)
        self.harmonics = HarmonicTemplate(bank) if self.architecture.pitch else None

    @property
    def frame_size(self) -> int:
        """The adaptor's features, the pitch, and whether the frame is in the prompt."""
        return self.prosody.frame_size + self.architecture.pitch + 1

    @property
    def ctc_aligner(self) -> CtcAligner:
        return self.aligner

    def get_duration_model(self, normalize_mel: MelNormalizer) -> DurationModel:
        return CtcDurationModel(self.text_encoder, self.aligner, self.prosody)

    def prepare_finetuning(self, keeps_tokens: bool, is_distillation: bool) -> None:
        if not is_distillation:
            self.aligner.is_fitted.zero_()  # the same tokens may be pronounced differently in this corpus

    def encode_conditioning(self, inputs: ConditionerInput) -> FrameConditioning:
        batch = inputs.batch
        pitch_track = None if self.harmonics is None else self.harmonics.track_pitch(batch.mel, inputs.speech_mask)
        speaker = self._encode_speaker(inputs, pitch_track)

        durations = _align_rows(self.aligner, batch) if batch.durations is None else batch.durations
        encoded = self.text_encoder.encode_tokens(batch.ids, batch.token_counts)
        token_mask = build_length_mask(batch.token_counts, batch.ids.shape[1])
        log_durations, token_pitch = self.prosody(encoded, token_mask)
        losses = {"duration": variance_adaptor.compute_duration_loss(log_durations, durations, token_mask)}
        text = inputs.split_rows(self.prosody.encode_frames(encoded, durations, batch.mel.shape[1]))

        harmonics = None
        if self.harmonics is not None:
            assert pitch_track is not None
            assert speaker is not None
            contour = variance_adaptor.compute_pitch_contour(token_pitch, durations, batch.frame_mask)
            losses["pitch"] = variance_adaptor.compute_pitch_loss(contour, pitch_track)
            pitch = inputs.split_rows(pitch_track.pitch)
            if inputs.flow_sample is None:
                pitch = pitch.where(inputs.prompt_mask, speaker.pitch + PITCH_RANGE_SCALE * contour)
            harmonics = self.harmonics.build_comb(pitch)
            relative_pitch = compute_moving_average(
                pitch - speaker.pitch, inputs.split_rows(batch.frame_mask), INPUT_PITCH_RADIUS
            )
            text = torch.cat([text, relative_pitch[..., None] / PITCH_UNIT], dim=-1)

        prompt_mask = self._get_visible_prompt(inputs)
        text = text.where(~inputs.drop_text[:, None, None], 0.0)
        text = torch.cat([text, prompt_mask[..., None].to(text.dtype)], dim=-1)
        return FrameConditioning(text, prompt_mask, speaker, losses, harmonics)


def _align_rows(aligner: CtcAligner, batch: SpeechBatch) -> Tensor:
    durations = torch.zeros_like(batch.ids)
    for row, (frame_count, token_count) in enumerate(zip(batch.frame_counts, batch.token_counts, strict=True)):
        durations[row, :token_count] = aligner.align_tokens(batch.ids[row, :token_count], batch.mel[row, :frame_count])
    return durations
