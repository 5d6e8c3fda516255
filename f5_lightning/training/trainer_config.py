"""The arguments of Lightning's Trainer, as a run takes them."""

import inspect
from typing import Annotated, Any, Literal, Self

from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Timer
from pydantic import ConfigDict, Field, NonNegativeInt, field_validator, model_validator

from f5_lightning.errors import format_suggestion
from f5_lightning.settings import Settings

Count = Annotated[int, Field(gt=0, strict=True)]
NO_LIMIT = -1
PRECISIONS = ("auto", "bf16-mixed", "16-mixed", "32-true")
PRECISION_ALIASES = {"64": "64-true", "32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}
STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true", "ddp_find_unused_parameters_false")
UNSUPPORTED_STRATEGY = (
    "the strategy {} is not supported: the optimiser, the EMA and the checkpoints need full weights on every rank, "
    "each in a process of its own. Use ddp, and model.checkpoint_activations=true to reduce memory use."
)
UNSUPPORTED_ARGUMENTS = {
    "callbacks": "Add one as +callbacks.NAME={_target_:CLASS}.",
    "logger": "Choose one as logger=wandb, tensorboard or csv.",
    "default_root_dir": "Use run_dir.",
    "enable_checkpointing": "Use checkpoint.every_steps and checkpoint.keep.",
    "check_val_every_n_epoch": "Use trainer.val_check_interval, which counts updates.",
    "limit_train_batches": "Use trainer.max_steps, trainer.overfit_batches or trainer.fast_dev_run.",
    "min_steps": "It would keep a signal from stopping the run.",
    "min_epochs": "It would keep a signal from stopping the run.",
    "gradient_clip_algorithm": "Gradients are clipped by their norm.",
    "use_distributed_sampler": "Exact resume depends on the run's own sampler.",
    "reload_dataloaders_every_n_epochs": "Exact resume depends on the run's own sampler.",
    "plugins": "Use your own Trainer in Python.",
}


class TrainerConfig(Settings):
    """The fields are the arguments that a run interprets. Any other argument is passed to Lightning unchanged."""

    model_config = ConfigDict(extra="allow")

    accelerator: str
    devices: int | str | list[int]
    num_nodes: Count
    strategy: str = "auto"
    precision: str
    max_steps: int | Literal["auto"]
    max_epochs: int
    max_time: str | dict[str, float] | None
    accumulate_grad_batches: Count
    val_check_interval: Count
    log_every_n_steps: Count
    fast_dev_run: bool | NonNegativeInt = False
    overfit_batches: NonNegativeInt | Annotated[float, Field(ge=0, le=1)] = 0
    enable_progress_bar: bool | None = None
    """None shows the bar only on a terminal."""

    @property
    def max_seconds(self) -> float | None:
        duration: Any = self.max_time
        return Timer(duration).time_remaining()

    @model_validator(mode="after")
    def _check_extra_arguments(self) -> Self:
        valid_keys = list(inspect.signature(Trainer).parameters)
        for key in self.model_extra or {}:
            if key not in valid_keys:
                raise ValueError(f"unknown key '{key}'.{format_suggestion(key, valid_keys)}")
            if key in UNSUPPORTED_ARGUMENTS:
                raise ValueError(f"{key} cannot be set. {UNSUPPORTED_ARGUMENTS[key]}")
        return self

    @field_validator("max_steps", "max_epochs")
    @classmethod
    def _check_limit(cls, limit: int | str) -> int | str:
        if isinstance(limit, int) and limit <= 0 and limit != NO_LIMIT:
            raise ValueError(f"must be an integer above 0, or -1 for no limit, but is {limit}.")
        return limit

    @field_validator("max_time", mode="before")
    @classmethod
    def _check_duration(cls, duration: Any) -> Any:
        try:
            Timer(duration)
        except (MisconfigurationException, AttributeError, TypeError):
            raise ValueError(f"must have the form DD:HH:MM:SS, but is {duration!r}.") from None
        return duration

    @field_validator("precision", mode="before")
    @classmethod
    def _normalize_precision(cls, value: Any) -> str:
        precision = PRECISION_ALIASES.get(str(value), str(value))
        if precision not in PRECISIONS:
            raise ValueError(f"the weights must be float32, so use bf16-mixed, 16-mixed or 32-true, not {precision}.")
        return precision

    @field_validator("strategy")
    @classmethod
    def _check_strategy(cls, strategy: str) -> str:
        if strategy not in STRATEGIES:
            raise ValueError(UNSUPPORTED_STRATEGY.format(strategy))
        return strategy
