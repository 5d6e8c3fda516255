"""The step and time limits of a run."""

import math
from dataclasses import dataclass

from f5_lightning.training.finetuning import compute_default_max_steps
from f5_lightning.training.trainer_config import NO_LIMIT, TrainerConfig

# From scratch, the epochs grow with the corpus until 585 hours of LibriTTS get the paper's 600,000 updates.
EPOCHS_AT_ONE_HOUR = 200
EPOCH_EXPONENT = 0.25
MIN_STEPS = 2000
MAX_STEPS = 600_000


@dataclass(frozen=True)
class TrainingLimits:
    """The run ends at whichever limit comes first."""

    steps: int | None
    seconds: float | None

    def is_reached(self, step: int, seconds: float) -> bool:
        return (self.steps is not None and step >= self.steps) or (self.seconds is not None and seconds >= self.seconds)


def resolve_auto_max_steps(
    config: TrainerConfig,
    hours: float,
    updates_per_epoch: float,
    is_finetune: bool,
    previous_max_steps: int | str | None,
) -> int:
    """Resolve `max_steps=auto`. A resumed run keeps `previous_max_steps`, so that its schedule does not change."""
    if not is_finetune and (config.max_time or config.max_epochs != NO_LIMIT):
        return NO_LIMIT
    if isinstance(previous_max_steps, int) and previous_max_steps != NO_LIMIT:
        return previous_max_steps
    if is_finetune:
        return compute_default_max_steps(hours, updates_per_epoch)
    epochs = EPOCHS_AT_ONE_HOUR * max(1, hours) ** EPOCH_EXPONENT
    return min(max(MIN_STEPS, math.ceil(epochs * updates_per_epoch)), MAX_STEPS)


def compute_step_limit(max_steps: int, max_epochs: int | None, updates_per_epoch: float) -> int | None:
    """Convert `max_epochs` to updates, because Lightning treats the infinite stream as a single epoch."""
    limits = [] if max_steps == NO_LIMIT else [max_steps]
    if max_epochs is not None and max_epochs != NO_LIMIT:
        limits.append(math.ceil(max_epochs * updates_per_epoch))
    return min(limits, default=None)
