"""Training metrics, and detection of non-finite updates."""

import logging
import math
import sys
import time
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any, NamedTuple, Protocol, cast

import torch
from lightning import Callback, LightningModule, Trainer

from f5_lightning.data.dataset import Batch
from f5_lightning.errors import AllRanksError, format_list
from f5_lightning.f5tts import F5TTS
from f5_lightning.training.datamodule import F5DataModule
from f5_lightning.training.flops import FlopCounter, get_peak_flops
from f5_lightning.training.lightning_internals import get_log_interval, get_loss_scaler
from f5_lightning.training.ranks import gather_objects

MAX_CONSECUTIVE_SKIPS = 10
log = logging.getLogger(__name__)


def publish_metrics(trainer: Trainer, metrics: Mapping[str, float]) -> None:
    """Send `metrics` to the loggers, and to callbacks that monitor one of them."""
    trainer.callback_metrics.update({name: torch.tensor(value) for name, value in metrics.items()})
    for logger in trainer.loggers:
        logger.log_metrics(dict(metrics), step=trainer.global_step)


class _BatchRecord(NamedTuple):
    """One batch on one rank. `values` contains the loss terms, then the update's gradient norm."""

    step: int
    indices: list[int]
    real_frames: int
    padded_frames: int
    flops: float
    values: Any


class MonitoredModule(Protocol):
    """The attributes of `F5LightningModule` that `Monitor` reads. That class imports this module."""

    model: F5TTS
    progress: float
    gradient_norm: torch.Tensor

    @property
    def data(self) -> F5DataModule: ...
    @property
    def learning_rate(self) -> float: ...
    @property
    def device(self) -> torch.device: ...
    @property
    def trainer(self) -> Trainer: ...


class Monitor(Callback):
    """Reports the means over all ranks and batches since the last report.

    Values stay on the device until a report or a checkpoint is due, so that a step never synchronizes with the GPU.
    """

    def __init__(self) -> None:
        self._pending_records: list[_BatchRecord] = []
        self._series: dict[str, list[float]] = defaultdict(list)
        self._term_names: list[str] = []
        self._step = 0
        self._skip_count = 0
        self._consecutive_skip_count = 0
        self._frames = 0
        self._flops = 0.0
        self._interval_start_time = 0.0
        self._pause_start_time: float | None = None
        self._first_update: tuple[float, float] | None = None
        """The time of the first update, and the run's progress after it."""
        self.reported_metrics: dict[str, float] = {}
        self.reported_step: int | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.module = cast(MonitoredModule, pl_module)

    def estimate_remaining_seconds(self) -> float | None:
        """Extrapolate from the rate of progress since this process's first update, including validation time."""
        if self._first_update is None or self.module.progress <= self._first_update[1]:
            return None
        first_time, first_progress = self._first_update
        estimated_total_seconds = (time.monotonic() - first_time) / (self.module.progress - first_progress)
        return estimated_total_seconds * (1 - self.module.progress)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = trainer.global_step
        self._interval_start_time = time.monotonic()
        self._pause_start_time = None
        self._peak_flops = get_peak_flops(pl_module.device)
        self._flop_counter = FlopCounter(self.module.model.flow.dit)

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # The throughput excludes validation, and the callbacks that ran after it.
        if self._pause_start_time is not None:
            self._interval_start_time += time.monotonic() - self._pause_start_time
            self._pause_start_time = None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        self._term_names = list(outputs["terms"])
        values = torch.stack([*outputs["terms"].values(), self.module.gradient_norm.to(pl_module.device)])
        padded_frames = batch.utterances.mel.shape[:2].numel()
        sizes = (batch.unpadded_frame_count, padded_frames, self._flop_counter.count_flops(batch.frame_counts))
        self._pending_records.append(_BatchRecord(self._step + 1, batch.plan.indices, *sizes, values))
        if trainer.global_step > self._step:
            self._step = trainer.global_step
            self._first_update = self._first_update or (time.monotonic(), self.module.progress)
            if self._step == 1 or self._step % get_log_interval(trainer) == 0 or self._step == trainer.max_steps:
                self._report_metrics(trainer)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._pause_start_time = time.monotonic()

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._collect_records()
        counts = {"skipped": self._skip_count, "skipped_in_a_row": self._consecutive_skip_count}
        checkpoint["monitor"] = {"series": dict(self._series), **counts}

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        state = checkpoint["monitor"]
        self._series = defaultdict(list, state["series"])
        self._skip_count = state["skipped"]
        self._consecutive_skip_count = state["skipped_in_a_row"]

    def _report_metrics(self, trainer: Trainer) -> None:
        self._collect_records()
        module = self.module
        series = self._series
        self._series = defaultdict(list)
        now = time.monotonic()
        frames_per_second = self._frames / (now - self._interval_start_time)
        flops_per_second = self._flops / (now - self._interval_start_time)
        self._frames = 0
        self._flops = 0.0
        self._interval_start_time = now
        metrics = {
            "progress": module.progress,
            "data/epoch": module.data.position / len(module.data.buckets),
            "data/padding_share": 1 - sum(series.pop("real_frames")) / sum(series.pop("padded_frames")),
            **{f"train/{name}": fmean(values) for name, values in series.items()},
            "train/learning_rate": module.learning_rate,
            "train/skipped_updates": self._skip_count,
            "speed/frames_per_second": frames_per_second,
            "speed/peak_memory_gb": _get_peak_memory_bytes(module.device) / 1e9,
        }
        if self._peak_flops:
            metrics["speed/mfu"] = flops_per_second / (self._peak_flops * trainer.world_size)
        self.reported_metrics = metrics
        self.reported_step = self._step
        publish_metrics(trainer, metrics)

    def _collect_records(self) -> None:
        """Fetch the finished updates' values from the devices of all ranks."""
        finished = [record for record in self._pending_records if record.step <= self._step]
        rows = torch.stack([record.values for record in finished]).tolist() if finished else []
        host_records = [record._replace(values=row) for record, row in zip(finished, rows, strict=True)]
        self._pending_records = self._pending_records[len(host_records) :]
        updates = defaultdict(list)
        for records in gather_objects(host_records):
            for record in records:
                updates[record.step].append(record)
        for step, records in updates.items():
            real_frames = sum(record.real_frames for record in records)
            self._frames += real_frames
            self._flops += sum(record.flops for record in records)
            self._series["real_frames"].append(real_frames)
            self._series["padded_frames"].append(sum(record.padded_frames for record in records))
            terms = [fmean(record.values[index] for record in records) for index in range(len(self._term_names))]
            gradient_norm = records[-1].values[-1]
            if math.isfinite(gradient_norm):
                self._consecutive_skip_count = 0
                self._series["gradient_norm"].append(gradient_norm)
            elif not (math.isfinite(sum(terms)) and self._is_scaling_loss()):
                self._record_skipped_update(step, records)
                continue
            self._series["loss"].append(sum(terms))
            for name, term in zip(self._term_names, terms, strict=True):
                self._series[f"{name}_loss"].append(term)

    def _is_scaling_loss(self) -> bool:
        """In float16, the scaler calibrates its scale through overflows. A scale below 1 cannot be their cause."""
        scaler = get_loss_scaler(self.module.trainer)
        return scaler is not None and scaler.get_scale() >= 1

    def _record_skipped_update(self, step: int, records: list[_BatchRecord]) -> None:
        self._skip_count += 1
        self._consecutive_skip_count += 1
        non_finite_records = [record for record in records if not math.isfinite(sum(record.values[:-1]))]
        train_set = self.module.data.train_set
        clips = [train_set.get_clip(index) for record in non_finite_records or records for index in record.indices]
        cause = "loss" if non_finite_records else "gradient"
        log.warning("Skipped update %d: the %s is not finite on %s", step, cause, ", ".join(clip.id for clip in clips))
        if self._consecutive_skip_count >= MAX_CONSECUTIVE_SKIPS:
            raise AllRanksError(
                f"Stopped at step {step}: {MAX_CONSECUTIVE_SKIPS} updates in a row were not finite. "
                "None was applied, and the checkpoints are unchanged. Lower recipe.learning_rate, "
                "use trainer.precision=bf16-mixed or 32-true, "
                f"or check the last batch's clips:\n"
                + format_list([f"{clip.source_location}: {clip.id}" for clip in clips])
            )


def _get_peak_memory_bytes(device: torch.device) -> float:
    """Return the peak memory of this rank's GPU, or else of its process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "win32":
        return math.nan
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
