"""The interface between the flow and a model design, and F5's implementation of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from f5_lightning.model.architecture import ModelConfig
from f5_lightning.model.batch import FlowSample, SpeechBatch
from f5_lightning.model.ctc_aligner import CtcAligner
from f5_lightning.model.durations import scale_durations
from f5_lightning.model.masks import apply_mask
from f5_lightning.model.pitch import HarmonicComb, MelBank, PitchTrack
from f5_lightning.model.speaker import Speaker, SpeakerEncoder, apply_residual_transfer
from f5_lightning.model.text_encoder import TextEncoder

MelNormalizer = Callable[[Tensor], Tensor]


class RecipeDefaults(NamedTuple):
    """The design-specific defaults of recipe keys."""

    rate_times_width: float = 0.3
    time_logit_mean: float = -0.8
    equalizer_db: float = 0.0
    frequency_warp: float = 0.0


class ConditionerInput(NamedTuple):
    """In training, the rows of `prompt_mask` and `drop_text` are those of `flow_sample`, which may be windows."""

    batch: SpeechBatch
    normalized_mel: Tensor  # [clips, T, M], zero in the padding
    prompt_mask: Tensor  # [B, T]
    drop_text: Tensor  # [B]
    flow_sample: FlowSample | None = None
    """None in sampling."""

    @property
    def speech_mask(self) -> Tensor:
        """[clips, T], True where the batch's mel contains speech."""
        return self.prompt_mask if self.flow_sample is None else self.batch.frame_mask

    def split_rows(self, frames: Tensor) -> Tensor:
        """Convert `frames` [clips, T, ...] to the rows that the DiT processes."""
        return frames if self.flow_sample is None else self.flow_sample.split_frames(frames)


class FrameConditioning(NamedTuple):
    """The arguments of `DiT.build_conditioning`, and the conditioner's own loss terms."""

    text: Tensor  # [B, T, frame_size]
    prompt_mask: Tensor  # [B, T], the frames whose mel is input to the DiT
    speaker: Speaker | None
    losses: dict[str, Tensor]
    harmonics: HarmonicComb | None = None


class DurationModel(ABC):
    """Assigns frames to tokens: by alignment where the audio exists, and by prediction elsewhere."""

    alignment_uses_context: ClassVar[bool]
    """Whether `align_tokens` depends on the tokens outside `part`. If not, a prompt's alignment can be cached."""

    @abstractmethod
    def predict_durations(self, ids: Tensor) -> Tensor:
        """Return the unrounded frame count [L] of each of `ids` [L], at the corpus's mean speaking rate."""

    @abstractmethod
    def align_tokens(self, ids: Tensor, mel: Tensor, part: slice = slice(None)) -> Tensor:
        """Return the frame count of each of `ids[part]` in the log-mel [T, M]."""

    @abstractmethod
    def align_batch(self, batch: SpeechBatch) -> Tensor:
        """Return the frame count [B, L] of each token, with zeros in the padding."""

    @abstractmethod
    def freeze_parameters(self) -> None:
        """Stop training every parameter on which the durations depend."""

    def plan_durations(
        self,
        ids: Tensor,
        prompt_mel: Tensor,
        prompt_token_count: int | None,
        total_frames: int | None,
        speed: float = 1.0,
        prompt_durations: Tensor | None = None,
    ) -> list[int]:
        """Return the frame count of each of `ids` [L], whose first `prompt_token_count` are spoken in `prompt_mel`.

        The prompt is aligned unless `prompt_durations` is given. The other durations are predicted at the prompt's
        speaking rate times `speed`, or scaled so that all sum to `total_frames`.
        """
        predicted = self.predict_durations(ids)
        prompt_frames = len(prompt_mel)
        if prompt_token_count is None:
            assert total_frames is not None
            fractions = predicted.cumsum(dim=0) / predicted.sum()
            prompt_token_count = int((fractions - prompt_frames / total_frames).abs().argmin()) + 1
        count = max(1, min(prompt_token_count, len(ids) - 1, prompt_frames))
        if prompt_durations is None:
            prompt_durations = self.align_tokens(ids, prompt_mel, slice(count))
        target_frames = None if total_frames is None else total_frames - prompt_frames
        scaled = scale_durations(predicted.tolist(), slice(count, None), prompt_frames, speed, target_frames)
        return prompt_durations.tolist() + scaled


class Conditioner(ABC):
    """Everything but the DiT that differs between designs: text, speaker and prosody conditioning.

    It is not an `nn.Module`. The flow registers each module attribute under the same name, in the order of assignment,
    which fixes the stored weight names and the optimizer's parameter order. Modules are therefore changed in place,
    and never replaced.
    """

    has_duration_model: ClassVar[bool] = False
    recipe_defaults: ClassVar[RecipeDefaults] = RecipeDefaults()
    concatenates_patch_text: ClassVar[bool] = False
    """Whether the DiT concatenates the text of a patch's frames, instead of averaging it."""
    token_weight_names: ClassVar[tuple[str, ...]] = ("text_encoder.embedding.weight",)
    """The weights that have one reserved row and then one row per token."""

    def __init__(self, vocabulary_size: int, bank: MelBank, architecture: ModelConfig) -> None:
        self.architecture = architecture
        self.mel_bins = bank.filters.shape[1]
        self.text_size = architecture.text_embedding_size or self.mel_bins
        self.text_encoder = TextEncoder(vocabulary_size, self.text_size, architecture)
        self._create_modules(vocabulary_size, bank)
        has_speaker_encoder = architecture.voice_summary == "learnt"
        self.speaker = SpeakerEncoder(self.mel_bins, architecture.hidden_size) if has_speaker_encoder else None

    @property
    def frame_size(self) -> int:
        """The width of `FrameConditioning.text`."""
        return self.text_size

    @property
    def ctc_aligner(self) -> CtcAligner | None:
        """The aligner that must be fitted to the corpus before training, if there is one."""
        return None

    def get_modules(self) -> dict[str, nn.Module]:
        return {name: value for name, value in vars(self).items() if isinstance(value, nn.Module)}

    @abstractmethod
    def encode_conditioning(self, inputs: ConditionerInput) -> FrameConditioning: ...

    def get_duration_model(self, normalize_mel: MelNormalizer) -> DurationModel | None:
        return None

    def postprocess_mel(self, generated: Tensor, batch: SpeechBatch, prompt_mask: Tensor) -> Tensor:
        """Return the final log-mel [B, T, M] for the solver's `generated` log-mel."""
        bandwidth = self.architecture.residual_spread
        if not bandwidth:
            return generated
        return apply_residual_transfer(generated, batch.mel, prompt_mask & batch.frame_mask, bandwidth)

    def prepare_finetuning(self, keeps_tokens: bool, is_distillation: bool) -> None:  # noqa: B027
        """Reset the base model's state that does not transfer to another corpus."""

    def _create_modules(self, vocabulary_size: int, bank: MelBank) -> None:  # noqa: B027
        """Assign the modules that come between the text encoder and the speaker encoder."""

    def _encode_speaker(self, inputs: ConditionerInput, pitch_track: PitchTrack | None = None) -> Speaker | None:
        """Pool each row's prompt frames, and the other windows that are its reference."""
        if self.speaker is None:
            return None
        features = inputs.split_rows(
            self.speaker.extract_features(inputs.normalized_mel, inputs.speech_mask, pitch_track)
        )
        sums = apply_mask(features, inputs.prompt_mask).sum(dim=1)
        references = None if inputs.flow_sample is None else inputs.flow_sample.references
        if references is not None:
            window_sums = features.sum(dim=1).unflatten(0, references.shape[:2])
            sums = sums + (references[..., None] * window_sums[:, None]).sum(dim=2).flatten(0, 1)
        return self.speaker(sums)

    def _get_visible_prompt(self, inputs: ConditionerInput) -> Tensor:
        """Residual transfer needs the DiT's error on the prompt, so in sampling the DiT generates those frames too."""
        hides_prompt = inputs.flow_sample is None and self.architecture.residual_spread
        return inputs.prompt_mask & False if hides_prompt else inputs.prompt_mask


class F5Conditioner(Conditioner):
    """The tokens occupy the first frames and filler the rest, so the DiT learns the alignment implicitly."""

    def encode_conditioning(self, inputs: ConditionerInput) -> FrameConditioning:
        batch = inputs.batch
        text = self.text_encoder.encode_padded_text(batch.ids, batch.token_counts, batch.frame_mask, inputs.drop_text)
        return FrameConditioning(text, inputs.prompt_mask, self._encode_speaker(inputs), losses={})


def regulate_length(token_values: Tensor, durations: Tensor, frame_count: int) -> Tensor:
    """Repeat each of `token_values` [B, L, C] for its `durations` [B, L]. Frames past the end take the last token."""
    ends = durations.cumsum(dim=1).clamp(max=frame_count)
    end_counts = durations.new_zeros(durations.shape[0], frame_count + 1).scatter_add(1, ends, torch.ones_like(ends))
    token_indices = end_counts.cumsum(dim=1)[:, :frame_count].clamp(max=durations.shape[1] - 1)
    return token_values.gather(1, token_indices[..., None].expand(-1, -1, token_values.shape[-1]))
