"""Every use of Lightning's private or untyped state. Check this file when Lightning is upgraded."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Timer
from torch.amp import GradScaler

TIMER_STATE_KEY = "Timer"
"""The key under which Lightning's `Timer` stores the elapsed time in a checkpoint."""


def get_callbacks(trainer: Trainer) -> list[Callback]:
    return trainer.callbacks  # type: ignore[attr-defined]


def get_log_interval(trainer: Trainer) -> int:
    return trainer.log_every_n_steps  # type: ignore[attr-defined]


def is_dev_run(trainer: Trainer) -> bool:
    return bool(trainer.fast_dev_run)  # type: ignore[attr-defined]


def has_overfit_batches(trainer: Trainer) -> bool:
    return trainer.overfit_batches > 0  # type: ignore[attr-defined]


def get_loss_scaler(trainer: Trainer) -> GradScaler | None:
    """Return the gradient scaler of a float16 run, or None."""
    scaler = getattr(trainer.precision_plugin, "scaler", None)
    return scaler if scaler is not None and scaler.is_enabled() else None


def has_trainer(module: LightningModule) -> bool:
    return module._trainer is not None


def set_step_limit(trainer: Trainer, steps: int | None) -> None:
    trainer.fit_loop.epoch_loop.max_steps = -1 if steps is None else steps


def set_validation_interval(trainer: Trainer, updates: int) -> None:
    trainer.val_check_interval = updates * trainer.accumulate_grad_batches


def stop_without_validation(trainer: Trainer) -> None:
    trainer.should_stop = True
    trainer.limit_val_batches = 0


def restart_loops(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """Reset the loop progress from the `global_step` of `checkpoint`, which fully determines it.

    Lightning's saved loop state depends on the hook that saved it and on gradient accumulation.
    """
    checkpoint.pop("loops", None)
    loop = trainer.fit_loop.epoch_loop
    step = checkpoint["global_step"]
    loop.automatic_optimization.optim_progress.optimizer.step.total.completed = step
    loop.batch_progress.total.ready = step * trainer.accumulate_grad_batches
    loop._batches_that_stepped = step  # the step at which Lightning's own callbacks log


def read_elapsed_seconds(checkpoint: Mapping[str, Any]) -> float:
    """Return the seconds elapsed against `max_time`. A run without that limit records none."""
    timer = checkpoint.get("callbacks", {}).get(TIMER_STATE_KEY, {})
    return timer.get("time_elapsed", {}).get("train", 0.0)


def add_elapsed_seconds(trainer: Trainer, seconds: float) -> None:
    """Count work that precedes the training loop against `max_time`."""
    for timer in get_callbacks(trainer):
        if isinstance(timer, Timer):
            timer._offset += seconds  # type: ignore[assignment]


def replace_signal_handlers(trainer: Trainer, install: Callable[[], None]) -> None:
    """Make Lightning call `install` instead of installing its own signal handlers."""
    trainer._signal_connector.register_signal_handlers = install  # type: ignore[method-assign]


def stop_loader_workers(trainer: Trainer) -> None:
    """After an error in validation, Lightning leaves the training workers running.

    They ignore the SIGTERM with which Python terminates them at exit, so the process would hang.
    """
    with suppress(Exception):
        trainer.fit_loop.teardown()
