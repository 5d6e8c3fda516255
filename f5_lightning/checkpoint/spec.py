"""`ModelSpec`: the serializable metadata that synthesis needs in addition to the weights."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from f5_lightning.audio.mel_settings import MelSettings
from f5_lightning.model.architecture import ModelConfig
from f5_lightning.model.solver import SWAY_RANGE, Guidance, Schedule, build_timesteps
from f5_lightning.settings import Settings
from f5_lightning.text.tokenizer import TokenizerState

FORMAT_VERSION = 1
# The keys that this package adds to a Lightning checkpoint.
VERSION_KEY = "f5_lightning_format"
SPEC_KEY = "model_spec"
EMA_KEY = "ema_state_dict"

EXPORT_KEY = "f5_lightning_export"
EXPORT_VERSION = 1
DEFAULT_MODEL = "F5TTS_v1_Base"
PUBLISHED_LICENSE = "cc-by-nc-4.0"


class Sampling(Settings):
    """Default sampling parameters, which the caller can override."""

    steps: Annotated[int, Field(ge=1, le=1000)] = 32
    guidance: NonNegativeFloat = 2.0
    sway: Annotated[float, Field(ge=SWAY_RANGE[0], le=SWAY_RANGE[1])] = -1.0
    speed: Annotated[float, Field(ge=0.25, le=4)] = 1.0
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    solver: Literal["euler", "midpoint", "rk4", "adaptive"] | None = None
    grid: Literal["pruned", "uniform"] = "pruned"
    guide_prompt: bool = True

    def build_schedule(self) -> Schedule:
        times = build_timesteps(self.steps, self.sway, self.grid == "pruned")
        return Schedule(times, Guidance(self.guidance, self.guide_prompt), self.solver)


class TrainedRange(Settings):
    """Duration and loudness limits of the training clips. The defaults are those that upstream 1.1.22 assumes."""

    max_seconds: PositiveFloat = 22.0
    min_loudness: NonNegativeFloat = 0.1


class Provenance(Settings):
    """The origin of the weights. `base` is a hub path or a file name, never a local path."""

    base: str | None = None
    licence: Annotated[str, Field(pattern=r"^[\w.+-]+$")] | None = None


class CorpusSummary(Settings):
    """The size of the corpus on which the weights were last trained."""

    clips: PositiveInt
    hours: NonNegativeFloat


class Adapters(Settings):
    """LoRA settings. The checkpoint stores only LoRA matrices and embeddings of the tokens after `kept_tokens`."""

    rank: PositiveInt
    alpha: PositiveFloat
    kept_tokens: NonNegativeInt
    base_checksum: str


class ModelSpec(Settings):
    architecture: ModelConfig
    mel: MelSettings = MelSettings()
    text: TokenizerState = TokenizerState()
    tokens: tuple[str, ...]
    sampling: Sampling = Sampling()
    trained_range: TrainedRange = TrainedRange()
    lineage: Provenance = Provenance()
    corpus: CorpusSummary | None = None
    adapters: Adapters | None = None
    distilled: bool = False
    """Whether the weights were distilled for the timesteps of `sampling`, with guidance built in."""
