"""Detection of clips with a persistently high loss, such as a sound effect in a speech corpus."""

import logging
from collections import Counter, deque
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import LightningModule, Trainer
from numpy.typing import NDArray
from torch import Tensor

from f5_lightning.data.dataset import Batch
from f5_lightning.errors import MAX_LISTED_ITEMS
from f5_lightning.files import read_lines, write_lines
from f5_lightning.training.callbacks import RunCallback
from f5_lightning.training.monitor import Monitor
from f5_lightning.training.ranks import gather_objects

# A loss is an outlier if it exceeds the median loss at its flow time by this factor.
OUTLIER_LOSS_RATIO = 2.0
# An outlier loss increments the clip's count, and any other loss decrements it.
OUTLIER_COUNT_THRESHOLD = 3
HISTORY_SIZE = 1000
MIN_HISTORY_SIZE = 100
TIME_BIN_COUNT = 10
log = logging.getLogger(__name__)


class ClipLoss(NamedTuple):
    """The loss of one clip in one batch."""

    clip_index: int
    loss: float
    flow_time: float


class LossOutlierDetector(RunCallback):
    """Writes outlier clips to `path`. It reads from the device only directly after `monitor` has synchronized."""

    def __init__(self, monitor: Monitor, path: Path) -> None:
        self._monitor = monitor
        self._path = path
        self._pending_indices: list[int] = []
        self._pending_values: list[Tensor] = []
        self._checked_step: int | None = None
        self._loss_history: deque[ClipLoss] = deque(maxlen=HISTORY_SIZE)
        self._outlier_counts: Counter[int] = Counter()
        self._reported_lines: list[str] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero and self._path.exists():
            self._reported_lines = [line for _, line in read_lines(self._path, "list of clips")]

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        indices = batch.plan.indices
        values = torch.stack([outputs["clip_losses"], outputs["clip_times"]], dim=1)
        self._pending_indices += indices
        self._pending_values.append(values[: len(indices)])
        if self._monitor.reported_step == self._checked_step:
            return
        self._checked_step = self._monitor.reported_step
        clip_losses = self._gather_clip_losses()
        if trainer.is_global_zero:
            self._update_outlier_counts(clip_losses)

    def _gather_clip_losses(self) -> list[ClipLoss]:
        """Return the clip losses of all ranks since the previous call."""
        rows = torch.cat(self._pending_values).tolist()
        local_losses = [ClipLoss(index, *row) for index, row in zip(self._pending_indices, rows, strict=True)]
        self._pending_indices = []
        self._pending_values = []
        return [
            clip_loss
            for clip_losses in gather_objects(local_losses)
            for clip_loss in clip_losses
            if 0 < clip_loss.loss < np.inf
        ]

    def _update_outlier_counts(self, clip_losses: list[ClipLoss]) -> None:
        self._loss_history += clip_losses
        if len(self._loss_history) < MIN_HISTORY_SIZE:
            return
        median_losses = interpolate_median_losses(
            list(self._loss_history), [clip_loss.flow_time for clip_loss in clip_losses]
        )
        for clip_loss, median_loss in zip(clip_losses, median_losses, strict=True):
            if clip_loss.loss > OUTLIER_LOSS_RATIO * median_loss:
                self._outlier_counts[clip_loss.clip_index] += 1
                if self._outlier_counts[clip_loss.clip_index] == OUTLIER_COUNT_THRESHOLD:
                    self._report_outlier(clip_loss.clip_index)
            elif self._outlier_counts[clip_loss.clip_index] > 1:
                self._outlier_counts[clip_loss.clip_index] -= 1
            else:
                self._outlier_counts.pop(clip_loss.clip_index, None)

    def _report_outlier(self, clip_index: int) -> None:
        clip = self.module.data.train_set.get_clip(clip_index)
        line = f"{clip.source_location}: {clip.id}"
        if line in self._reported_lines:
            return
        self._reported_lines.append(line)
        write_lines(self._path, self._reported_lines)
        if len(self._reported_lines) <= MAX_LISTED_ITEMS:
            log.warning(
                "%s repeatedly exceeds %g times the median loss. Listen to it, and correct or delete its row if the "
                "audio does not match its transcript. %s lists all such clips.",
                line,
                OUTLIER_LOSS_RATIO,
                self._path,
            )


def interpolate_median_losses(clip_losses: list[ClipLoss], flow_times: list[float]) -> NDArray[np.float64]:
    """Interpolate the median of `clip_losses` at `flow_times`. Loss depends more on flow time than on the clip."""
    by_time = np.array(sorted((clip_loss.flow_time, clip_loss.loss) for clip_loss in clip_losses))
    medians = np.array([np.median(time_bin, axis=0) for time_bin in np.array_split(by_time, TIME_BIN_COUNT)])
    return np.interp(flow_times, medians[:, 0], medians[:, 1])
