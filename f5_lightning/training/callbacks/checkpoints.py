"""Saving checkpoints. Lightning's own callback can save in mid-accumulation, and its writes are not always atomic."""

import logging
import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.plugins.io import CheckpointIO

from f5_lightning.checkpoint.tensor_files import read_checkpoint
from f5_lightning.errors import AllRanksError
from f5_lightning.files import write_atomically
from f5_lightning.training.callbacks import RunCallback
from f5_lightning.training.config import CheckpointConfig
from f5_lightning.training.ranks import gather_objects
from f5_lightning.training.run_directory import RunDirectory
from f5_lightning.training.saved_run import RUN_KEY, RunRecord, SavedRun

# Keys in a checkpoint. By default, Lightning derives both from class names.
CALLBACK_STATE_KEY = "Checkpoints"
DATA_STATE_KEY = "F5DataModule"
log = logging.getLogger(__name__)


class BestMetric(NamedTuple):
    metric: str
    value: float
    step: int


class AtomicCheckpointIO(CheckpointIO):
    def __init__(self) -> None:
        super().__init__()
        self.error_message: str | None = None

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        # The other ranks are waiting at a barrier, so record the error and raise it on all ranks later.
        try:
            with write_atomically(Path(path)) as partial, partial.open("wb") as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:
            cause = error if isinstance(error, OSError) else error.__context__  # torch wraps a failed write
            self.error_message = getattr(cause, "strerror", None) or str(error)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        # Not memory-mapped: the optimizer retains these tensors, which would keep a pruned checkpoint file open.
        return read_checkpoint(Path(path), mapped=False)

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class CheckpointSaver(RunCallback):
    """Saves every `config.every_steps` updates, on a new best validation, and at the end. Each stores `record`."""

    def __init__(
        self, directory: RunDirectory, config: CheckpointConfig, record: RunRecord, io: AtomicCheckpointIO
    ) -> None:
        self.directory = directory
        self.config = config
        self.record = record
        self.io = io
        self._best_loss = math.inf
        self._best_step = -1
        self._saved_step = 0
        self._validation_key = ""

    @property
    def state_key(self) -> str:
        return CALLBACK_STATE_KEY

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._saved_step = trainer.global_step
        saved_validation_key = self._validation_key
        self._validation_key = self.module.data.valid_set.compute_fingerprint() + self.config.best_by
        # The process may have been killed between saving the best checkpoint and linking it as best.ckpt.
        if trainer.is_global_zero and self._best_step == trainer.global_step:
            self.directory.link_checkpoint(self.directory.best, self._best_step)
        # Losses on different validation sets are not comparable.
        if not gather_objects(self.directory.best.exists())[0] or saved_validation_key != self._validation_key:
            self._best_loss = math.inf

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # which makes Lightning validate the final weights

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        value = self.module.valid_metrics.get(self.config.metric, math.nan)
        if self.config.sign * value < self._best_loss:
            self._best_loss = self.config.sign * value
            self._best_step = trainer.global_step
            self._save_checkpoint(trainer)
            log.info("step %d: new best %s, saved as %s", trainer.global_step, self.config.metric, self.directory.best)
        self._save_checkpoint_if_due(trainer, trainer.should_stop)

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # Not directly after the update: a checkpoint must include its step's validation, which a resume never repeats.
        self._save_checkpoint_if_due(trainer, is_last=False)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save_checkpoint_if_due(trainer, is_last=True)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint[RUN_KEY] = self.record.to_dict()
        checkpoint[DATA_STATE_KEY] = self.module.data.state_dict()

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if DATA_STATE_KEY in checkpoint:
            self.module.data.load_state_dict(checkpoint[DATA_STATE_KEY])

    def state_dict(self) -> dict[str, Any]:
        return {"best_loss": self._best_loss, "best_step": self._best_step, "validated_on": self._validation_key}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._best_loss = state_dict["best_loss"]
        self._best_step = state_dict["best_step"]
        self._validation_key = state_dict["validated_on"]

    def _save_checkpoint_if_due(self, trainer: Trainer, is_last: bool) -> None:
        step = trainer.global_step
        if step != self._saved_step and (is_last or step % self.config.every_steps == 0):
            self._save_checkpoint(trainer)

    def _save_checkpoint(self, trainer: Trainer) -> None:
        step = trainer.global_step
        self._saved_step = step
        trainer.save_checkpoint(self.directory.get_checkpoint_path(step), weights_only=False)
        if trainer.is_global_zero and self.io.error_message is None:
            try:
                self.directory.link_checkpoint(self.directory.last, step)
                if step == self._best_step:
                    self.directory.link_checkpoint(self.directory.best, step)
                self.directory.prune_checkpoints(self.config.keep)
            except OSError as error:
                self.io.error_message = error.strerror
        failure = gather_objects(self.io.error_message)[0]
        if failure:
            raise AllRanksError(
                f"Cannot save {self.directory.get_checkpoint_path(step)}: {failure}. "
                "The earlier checkpoints are intact. Free disk space or lower checkpoint.keep, "
                "then run the same command to continue."
            )


def read_best_metric(directory: RunDirectory, config: CheckpointConfig) -> BestMetric | None:
    """Return the best checkpoint's metric, or None if no validation has selected one by `config.best_by`."""
    state = _read_callback_state(directory.last) if directory.last.exists() and directory.best.exists() else None
    if not state or not math.isfinite(state["best_loss"]) or not state["validated_on"].endswith(config.best_by):
        return None
    return BestMetric(config.metric, config.sign * state["best_loss"], state["best_step"])


def restore_checkpoint_links(directory: RunDirectory, newest: SavedRun) -> None:
    """Recreate a finished run's last.ckpt and best.ckpt links, in case it was killed directly after the final save."""
    directory.prepare_for_resume(newest.step, newest.path)
    if _read_callback_state(directory.last).get("best_step") == newest.step:
        directory.link_checkpoint(directory.best, newest.step)


def _read_callback_state(path: Path) -> dict[str, Any]:
    return read_checkpoint(path).get("callbacks", {}).get(CALLBACK_STATE_KEY, {})
