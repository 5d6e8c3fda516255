"""The complete configuration of a run, validated before training starts."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationInfo, create_model, field_validator, model_validator

from f5_lightning.audio.mel_settings import MelSettings
from f5_lightning.checkpoint.spec import Sampling
from f5_lightning.evaluation.score_file import ScorerConfig
from f5_lightning.model.architecture import ModelConfig
from f5_lightning.model.solver import check_method
from f5_lightning.plugins import import_callable
from f5_lightning.settings import Settings
from f5_lightning.text.pinyin import TokenizerRule
from f5_lightning.text.text_config import TextConfig
from f5_lightning.training.datamodule import DataConfig
from f5_lightning.training.finetuning import FinetuneConfig
from f5_lightning.training.loggers import LoggerConfig
from f5_lightning.training.recipe import Recipe
from f5_lightning.training.trainer_config import TrainerConfig


class CheckpointConfig(Settings):
    every_steps: PositiveInt = 1000
    keep: PositiveInt = 3
    best_by: Literal["loss", "wer", "similarity"] = "loss"

    @property
    def metric(self) -> str:
        return f"valid/{self.best_by}"

    @property
    def sign(self) -> int:
        """The factor that converts the metric to one in which lower is better."""
        return -1 if self.best_by == "similarity" else 1


class ScoringConfig(ScorerConfig):
    count: NonNegativeInt = 0
    mos_model: str = "none"


class PreviewConfig(Settings):
    count: NonNegativeInt = 2
    vocoder: str = "auto"


class TrainConfig(Settings):
    run_dir: Path
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    ckpt_path: Path | None = None
    force_resume: bool = Field(default=False, exclude=True)
    """Excluded from the saved config, so that it applies to one invocation only."""
    init_from: str | None = None
    init_variant: str | None = None
    init_token_list: str | None = None
    init_tokenizer_rule: TokenizerRule | None = None
    finetune: FinetuneConfig = FinetuneConfig()
    compile: bool | Literal["auto"] = "auto"
    model: ModelConfig
    audio: MelSettings
    text: TextConfig
    sampling: Sampling
    data: DataConfig
    recipe: Recipe
    trainer: TrainerConfig
    callbacks: dict[str, dict[str, Any] | None] = {}
    """Instantiated by the command. Callbacks recorded in a checkpoint are never instantiated."""
    checkpoint: CheckpointConfig
    previews: PreviewConfig
    scoring: ScoringConfig = ScoringConfig()
    logger: LoggerConfig

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        lacks_scorer = self.checkpoint.best_by == "similarity" and self.scoring.speaker_model == "none"
        if self.checkpoint.best_by != "loss" and (lacks_scorer or not self.scoring.count):
            raise ValueError(
                f"checkpoint.best_by={self.checkpoint.best_by} needs its scorer and a scoring.count above 0."
            )
        if self.finetune.lora and self.recipe.optimizer != "adamw":
            raise ValueError("finetune=lora trains no matrix that Muon can optimize. Use recipe=finetune.")
        return self

    @field_validator("model", "audio", mode="wrap")
    @classmethod
    def _defer_combination_checks(cls, values: Any, validate: Callable[[Any], Any], info: ValidationInfo) -> Any:
        """With `init_from`, the other keys come from the base, so `inherit_settings` validates their combination."""
        if not info.data.get("init_from") or not isinstance(values, Mapping):
            return validate(values)
        return _validate_fields(ModelConfig if info.field_name == "model" else MelSettings, values)

    @model_validator(mode="after")
    def _import_plugins(self) -> Self:
        """Report a wrong `_target_` now, before any mel is computed."""
        if self.model.block:
            import_callable(self.model.block.target, "block")
        for loss in self.recipe.losses.values():
            import_callable(loss.target, "loss")
        return self

    @field_validator("model")
    @classmethod
    def _check_solver(cls, model: ModelConfig) -> ModelConfig:
        check_method(model.ode_solver_method)
        return model


def _validate_fields(section: type[Settings], values: Mapping[str, Any]) -> Settings:
    """Build a `section` from `values`, checking each key's name, type and range but running no model validator."""
    fields: dict[str, Any] = {name: (field.annotation, field) for name, field in section.model_fields.items()}
    validated = create_model(section.__name__, __base__=Settings, **fields).model_validate(values)
    return section.model_construct(validated.model_fields_set, **dict(validated))
