"""Progress reporting: a progress bar on a terminal, and log lines otherwise."""

import logging
import math
import sys
import time
from contextlib import ExitStack
from datetime import timedelta
from typing import Any

from lightning import LightningModule, Trainer
from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from f5_lightning.training.callbacks import RunCallback
from f5_lightning.training.monitor import Monitor

MIN_SECONDS_BETWEEN_LINES = 10
BAR_FORMAT = "{percentage:3.0f}%|{bar:10}| {desc}"
log = logging.getLogger(__name__)


class ConsoleReporter(RunCallback):
    """Displays the metrics of `monitor`. If `show_bar` is None, the bar is shown only on a terminal."""

    def __init__(self, monitor: Monitor, show_bar: bool | None) -> None:
        self.monitor = monitor
        self.show_bar = sys.stdout.isatty() if show_bar is None else show_bar
        self._bar: tqdm[Any] | None = None
        self._exit_stack = ExitStack()
        self._last_log_time = -math.inf

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.show_bar and trainer.is_global_zero:
            self._exit_stack.enter_context(logging_redirect_tqdm([logging.getLogger("f5_lightning")]))
            bar: tqdm[Any] = tqdm(total=1, file=sys.stdout, bar_format=BAR_FORMAT, dynamic_ncols=True, miniters=0)
            self._bar = self._exit_stack.enter_context(bar)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        step = trainer.global_step
        if self._bar is not None:
            self._bar.set_description_str(f"step {step}: {self._format_metrics()}", refresh=False)
            self._bar.n = self.module.progress
            self._bar.update(0)  # redraws, subject to tqdm's minimum interval
        elif step == self.monitor.reported_step and time.monotonic() - self._last_log_time >= MIN_SECONDS_BETWEEN_LINES:
            self._last_log_time = time.monotonic()
            log.info("step %d (%.0f%%): %s", step, 100 * self.module.progress, self._format_metrics())

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            metrics = self.module.valid_metrics
            line = "step %d: validation loss %.4f, %.1f%% lower than with a wrong text"
            log.info(line, trainer.global_step, metrics["valid/loss"], 100 * metrics["valid/text_gain"])

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._exit_stack.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._exit_stack.close()

    def _format_metrics(self) -> str:
        seconds = self.monitor.estimate_remaining_seconds()
        parts = [] if seconds is None else [f"{timedelta(seconds=round(seconds))} left"]
        formats = {
            "train/loss": "loss {:.4f}",
            "data/epoch": "epoch {:.1f}",
            "speed/frames_per_second": "{:.0f} frames/s",
            "speed/peak_memory_gb": "{:.1f} GB",
        }
        metrics = self.monitor.reported_metrics
        parts += [text.format(metrics[name]) for name, text in formats.items() if name in metrics]
        return ", ".join(parts)
