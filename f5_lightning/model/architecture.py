"""A model's settings, grouped by when they may change. The defaults are upstream's `F5TTS_v1_Base`."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from f5_lightning.plugins import PluginConfig
from f5_lightning.settings import Settings

Fraction = Annotated[float, Field(ge=0, le=1)]
FractionBelowOne = Annotated[float, Field(ge=0, lt=1)]
POSITION_GROUPS = 16
TURBO = "turbo"
"""Marks an option that upstream does not have. With all such options at their defaults, the model is exactly F5."""


class NetworkConfig(Settings):
    """The function that the weights parameterize. It is fixed for a run and its fine-tunes."""

    hidden_size: Annotated[int, Field(gt=0, multiple_of=POSITION_GROUPS)] = 1024
    depth: PositiveInt = 22
    attention_heads: PositiveInt = 16
    attention_head_size: Annotated[int, Field(gt=0, multiple_of=2)] = 64
    feed_forward_multiplier: Annotated[float, Field(gt=0)] = 2
    text_embedding_size: Annotated[int, Field(gt=0, multiple_of=2)] | None = 512
    convolution_layers: NonNegativeInt = 4
    query_key_normalization: Literal["rms_norm"] | None = None
    text_mask_padding: bool = True
    rotary_attention_heads: NonNegativeInt | None = None
    long_skip_connection: bool = False
    sigma: FractionBelowOne = 0.0
    block: PluginConfig | None = None
    """A class to use instead of `DiTBlock`."""

    learnt_alignment: Annotated[bool | Literal["ctc"], TURBO] = False
    normalize_mel: Annotated[bool, TURBO] = False
    frames_per_token: Annotated[PositiveInt, TURBO] = 1
    prediction: Annotated[Literal["velocity", "mel"], TURBO] = "velocity"
    anchor_reference: Annotated[bool, TURBO] = False
    voice_summary: Annotated[bool | Literal["learnt"], TURBO] = False
    noise_offset: Annotated[float, Field(ge=0), TURBO] = 0.0
    pitch: Annotated[bool, TURBO] = False
    block_kernel_size: Annotated[NonNegativeInt, TURBO] = 0
    window_frames: Annotated[Annotated[int, Field(ge=32)] | None, TURBO] = None


class TrainingConfig(Settings):
    """Regularization, masking and loss weighting. They are fixed for a run, but a fine-tune may change them."""

    dropout: FractionBelowOne = 0.1
    audio_drop_probability: Fraction = 0.3
    condition_drop_probability: Fraction = 0.2
    mask_fraction_range: tuple[Fraction, Fraction] = (0.7, 1.0)
    envelope_discount: Annotated[Fraction, TURBO] = 0.0


class SamplingConfig(Settings):
    """These settings affect only sampling, so a resumed run may change them, unless it distills the sampler."""

    temperature: Annotated[Fraction, TURBO] = 1.0
    last_flow_time: Annotated[float, Field(gt=0, le=1), TURBO] = 1.0
    residual_spread: Annotated[float, Field(ge=0), TURBO] = 0.0


class ExecutionConfig(Settings):
    """No training objective depends on these settings, so they may change at any time."""

    checkpoint_activations: bool = False
    ode_solver_method: str = "euler"


class ModelConfig(ExecutionConfig, SamplingConfig, TrainingConfig, NetworkConfig):
    """All groups as one flat set of keys: those of `model.*`, of `F5TTS` and of a stored model spec."""

    @property
    def guides_text_only(self) -> bool:
        """Whether the unconditional pass of guidance keeps the reference audio."""
        return self.voice_summary == "learnt"

    @property
    def needs_logit_normal_times(self) -> bool:
        """Whether uniform flow times are unsuitable: a predicted mel's velocity error grows as the time nears 1."""
        return self.prediction == "mel"

    def dump_groups(self, *groups: type[Settings]) -> dict[str, object]:
        return self.model_dump(include={key for group in groups for key in group.model_fields})

    def list_turbo_options(self) -> list[str]:
        """Return the keys of the turbo options that differ from their defaults."""
        fields = ModelConfig.model_fields.items()
        return [key for key, field in fields if TURBO in field.metadata and getattr(self, key) != field.default]

    @model_validator(mode="after")
    def _check_mask_fractions(self) -> Self:
        if self.mask_fraction_range[0] > self.mask_fraction_range[1]:
            raise ValueError("mask_fraction_range must give the smaller fraction first.")
        return self

    @model_validator(mode="after")
    def _check_turbo_options(self) -> Self:
        if self.block_kernel_size and self.block_kernel_size % 2 == 0:
            raise ValueError("block_kernel_size must be odd, or 0 for no convolution in the blocks.")
        if self.voice_summary == "learnt" and self.prediction != "mel":
            raise ValueError("voice_summary=learnt needs prediction=mel.")
        if self.pitch and (self.learnt_alignment, self.voice_summary) != ("ctc", "learnt"):
            raise ValueError("pitch needs learnt_alignment=ctc and voice_summary=learnt.")
        if self.residual_spread and (self.anchor_reference or not self.learnt_alignment or not self.guides_text_only):
            raise ValueError("residual_spread needs a learnt_alignment, voice_summary=learnt and no anchor_reference.")
        if self.window_frames and not self.learnt_alignment:
            raise ValueError("window_frames needs a learnt_alignment, which assigns tokens to each window.")
        return self
