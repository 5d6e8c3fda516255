"""Training hyperparameters: optimizer, schedule, EMA and time sampling. The defaults are the F5-TTS paper's."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from f5_lightning.model.architecture import FractionBelowOne, ModelConfig
from f5_lightning.model.designs import get_conditioner_type
from f5_lightning.plugins import PluginConfig
from f5_lightning.settings import Settings

MAX_WARMUP_FRACTION = 0.1
BUILT_IN_LOSS_NAMES = ("flow", "duration", "pitch", "alignment", "distillation", "ctc", "teacher")
LossName = Annotated[str, Field(pattern=r"^[A-Za-z]\w*$")]


class LossConfig(PluginConfig):
    weight: NonNegativeFloat = 1.0


class Recipe(Settings):
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: PositiveFloat | None = 7.5e-5
    """None makes it inversely proportional to the model's width."""
    betas: tuple[FractionBelowOne, FractionBelowOne] = (0.9, 0.999)
    weight_decay: NonNegativeFloat = 0.01
    max_gradient_norm: PositiveFloat = 1.0
    warmup_steps: NonNegativeInt = 20_000
    decay_start: FractionBelowOne = 0.0
    """The fraction of the run after which the learning rate decays linearly to zero."""
    time_logit_mean: float | Literal["auto"] | None = None
    aligner_steps: PositiveInt | None = None
    """None derives the step count from the corpus and its vocabulary."""
    equalizer_db: NonNegativeFloat | None = 0.0
    """The standard deviation, in dB, of the gains of a random equalizer on each training clip."""
    frequency_warp: Annotated[float, Field(ge=0, le=0.5)] | None = 0.0
    """The maximum fraction by which a training clip's frequencies are scaled up or down."""
    ctc_weight: NonNegativeFloat = 0.0
    teacher_weight: PositiveFloat = 1.0
    """The weight of the loss that predicts a speech encoder's units. It applies only with `data.teacher_manifest`."""
    losses: dict[LossName, LossConfig] = {}
    """Further loss terms, by name."""
    distill_steps: Annotated[int, Field(ge=0, le=32)] = 0
    """If above 0, the model learns to reproduce its initial weights' guided sampling in this many steps."""
    distill_guidance: NonNegativeFloat = 2.0
    distill_substeps: PositiveInt = 3
    ema_decay: FractionBelowOne = 0.9999
    ema_every: PositiveInt = 10
    ema_start: NonNegativeInt = 100

    @model_validator(mode="after")
    def _check_losses(self) -> Self:
        for name in self.losses:
            if name in BUILT_IN_LOSS_NAMES:
                raise ValueError(f"losses.{name}: '{name}' is a built-in loss term. Choose another name.")
        if self.losses and self.distill_steps:
            raise ValueError("distillation takes no further losses. Remove recipe.losses, or set distill_steps=0.")
        return self

    def get_peak_learning_rate(self, model: ModelConfig) -> float:
        return self.learning_rate or get_conditioner_type(model).recipe_defaults.rate_times_width / model.hidden_size

    def get_time_logit_mean(self, model: ModelConfig) -> float | None:
        if self.time_logit_mean == "auto":
            return get_conditioner_type(model).recipe_defaults.time_logit_mean
        return self.time_logit_mean

    def resolve_defaults(self, model: ModelConfig) -> Self:
        """Return a copy with every model-dependent value resolved."""
        defaults = get_conditioner_type(model).recipe_defaults
        resolved = {
            "learning_rate": self.get_peak_learning_rate(model),
            "time_logit_mean": self.get_time_logit_mean(model),
            "equalizer_db": defaults.equalizer_db if self.equalizer_db is None else self.equalizer_db,
            "frequency_warp": defaults.frequency_warp if self.frequency_warp is None else self.frequency_warp,
        }
        return self.model_copy(update=resolved)

    def compute_schedule_factor(self, step: int, total_steps: int | None, time_fraction: float = 0.0) -> float:
        """Return the fraction of the peak learning rate at zero-based `step`.

        `time_fraction` is the elapsed fraction of the time limit. The limit that is closer to being reached determines
        the progress. Warm-up takes at most a tenth of the run.
        """
        progress = max(step / total_steps if total_steps else 0.0, time_fraction)
        warmup = min(self.warmup_steps, MAX_WARMUP_FRACTION * total_steps) if total_steps else self.warmup_steps
        warmup_factor = max((step + 1) / max(warmup, 1), time_fraction / MAX_WARMUP_FRACTION)
        decay_start = max(self.decay_start, warmup / total_steps if total_steps else 0.0)
        return max(0.0, min(warmup_factor, 1.0, (1 - progress) / (1 - decay_start)))

    def compute_ema_weight(self, step: int) -> float:
        """Return the EMA's interpolation weight toward the online weights at zero-based `step`."""
        if step % self.ema_every:
            return 0.0
        return max(1 - self.ema_decay, max(1, step - self.ema_start + 1) ** (-2 / 3))
