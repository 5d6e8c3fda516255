"""Loggers for metrics and samples: `metrics.csv`, and W&B or TensorBoard."""

import logging
import os
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import soundfile
from lightning.pytorch.loggers import Logger, TensorBoardLogger, WandbLogger
from lightning.pytorch.utilities import rank_zero_only
from PIL import Image
from pydantic import model_validator

from f5_lightning.errors import import_extra
from f5_lightning.files import write_text
from f5_lightning.settings import Settings

FINISH_TIMEOUT_SECONDS = 300
log = logging.getLogger(__name__)


class LoggerConfig(Settings):
    kind: Literal["wandb", "tensorboard", "csv"] = "wandb"
    project: str | None = None
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    tags: list[str] = []
    notes: str | None = None
    offline: bool = False

    @model_validator(mode="after")
    def _check_installed(self) -> Self:
        if self.kind == "tensorboard":
            import_extra("tensorboard", "tensorboard")
        return self


class CsvMetricsLogger(Logger):
    """A CSV file with one row for each logged step, however often the run was restarted."""

    def __init__(self, path: Path, resumed_step: int) -> None:
        self.path = path
        text = path.read_text(encoding="utf-8") if path.exists() else "step\n"
        header, *lines = text.split("\n")
        self._columns = header.split(",")
        # The last element is empty, or a row truncated by a kill. Rows after `resumed_step` will be logged again.
        self._lines = []
        for line in lines[:-1]:
            step = line.partition(",")[0]
            if step.isdigit() and int(step) <= resumed_step:
                self._lines.append(line)
        self._has_unwritten_rows = False
        self._write_rows(rewrite=True)

    @property
    def name(self) -> str:
        return "MetricsFile"

    @property
    def version(self) -> int:
        return 0

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The hyperparameters are stored in the run's config.yaml instead."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        row = {"step": str(step), **{name: f"{value:.8g}" for name, value in metrics.items()}}
        new_columns = [name for name in row if name not in self._columns]
        if new_columns:
            self._columns += new_columns
            self._lines = [line + "," * len(new_columns) for line in self._lines]
        is_same_step = bool(self._lines) and self._lines[-1].startswith(f"{step},")
        if is_same_step:
            previous_cells = self._lines.pop().split(",")
            row = dict(zip(self._columns, previous_cells, strict=False)) | row
        self._lines.append(",".join(row.get(name, "") for name in self._columns))
        self._write_rows(rewrite=bool(new_columns or is_same_step or self._has_unwritten_rows))

    def _write_rows(self, rewrite: bool) -> None:
        try:
            if rewrite:
                write_text(self.path, "".join(f"{line}\n" for line in [",".join(self._columns), *self._lines]))
            else:
                with self.path.open("a", encoding="utf-8", newline="\n") as file:
                    file.write(f"{self._lines[-1]}\n")
            self._has_unwritten_rows = False
        except OSError as error:  # if the disk stays full, the next checkpoint stops all ranks together
            if not self._has_unwritten_rows:
                log.warning("Cannot write %s: %s. Its rows are kept until that works again.", self.path, error.strerror)
            self._has_unwritten_rows = True


class FaultTolerantLogger(Logger):
    """A mixin that suppresses a logger's exceptions. It must precede that logger in the base classes."""

    _has_failed = False

    @contextmanager
    def suppress_logger_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                log.warning("The dashboard failed (%s). Training continues, and metrics.csv has every metric.", error)
            self._has_failed = True

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        with self.suppress_logger_errors():
            super().log_metrics(metrics, step)  # type: ignore[safe-super, arg-type]

    def log_graph(self, *_: Any, **__: Any) -> None:
        """The module has no example input to trace."""

    def save(self) -> None:
        with self.suppress_logger_errors():
            super().save()

    def finalize(self, status: str) -> None:
        with self.suppress_logger_errors():
            super().finalize(status)


class FaultTolerantWandbLogger(FaultTolerantLogger, WandbLogger):
    def __init__(self, start_run: Callable[[], Any]) -> None:
        """`start_run` returns the W&B run. Each call resumes the same one."""
        super().__init__(experiment=start_run())
        self._start_run = start_run

    def finish_run(self, failed: bool, stop_signal: int | None) -> None:
        """Lightning never ends a W&B run. A run that a scheduler's `stop_signal` ended is marked as pre-empted."""
        with self.suppress_logger_errors():
            if failed or stop_signal is None or stop_signal == signal.SIGINT:
                self.experiment.finish(exit_code=int(failed))
            else:
                self._finish_preempted_run(128 + stop_signal)
        _stop_wandb_service()

    def _finish_preempted_run(self, exit_code: int) -> None:
        try:
            _report_preemption(self.experiment, exit_code)
        except Exception:
            # SIGTERM to the whole job also ends W&B's service, which records a failure. A new service corrects that.
            _stop_wandb_service()
            _report_preemption(self._start_run(), exit_code)


class FaultTolerantTensorBoardLogger(FaultTolerantLogger, TensorBoardLogger):
    pass


def create_dashboard_loggers(
    config: LoggerConfig, directory: Path, run_id: str, run_config: dict[str, Any]
) -> list[Logger]:
    """Create the configured dashboard logger, resuming the run `run_id`. Only rank 0 calls this."""
    if config.kind == "csv":
        return []
    try:
        if config.kind == "tensorboard":
            return [FaultTolerantTensorBoardLogger(directory, name="tensorboard", version="", default_hp_metric=False)]
        return [FaultTolerantWandbLogger(partial(_start_wandb, config, directory, run_id, run_config))]
    except Exception as error:  # a dashboard failure must not stop training
        log.warning("The dashboard could not start (%s). Metrics still go to metrics.csv.", error)
        return []


def _start_wandb(config: LoggerConfig, directory: Path, run_id: str, run_config: dict[str, Any]) -> Any:
    import wandb

    # W&B shuts its telemetry down twice at exit, and OpenTelemetry logs "shutdown can only be called once".
    logging.getLogger("opentelemetry.sdk.metrics").setLevel(logging.ERROR)

    def init_run(**mode: Any) -> Any:
        run = wandb.init(
            project=config.project or os.environ.get("WANDB_PROJECT", "f5_lightning"),
            entity=config.entity,
            name=config.name or os.environ.get("WANDB_NAME", directory.absolute().name),
            group=config.group,
            tags=config.tags or None,
            notes=config.notes,
            id=run_id,
            resume="allow",  # offline too, or `wandb sync` would replace the history of earlier starts
            dir=directory,
            settings=wandb.Settings(quiet=True, finish_timeout=FINISH_TIMEOUT_SECONDS),
            **mode,
        )
        run.config.update(run_config, allow_val_change=True)
        # W&B drops data whose internal step decreases, as it does after a resume, so use a custom step metric.
        run.define_metric("*", step_metric="trainer/global_step")
        return run

    if os.environ.get("WANDB_MODE") == "disabled":
        return init_run(mode="disabled")
    try:
        if config.offline or os.environ.get("WANDB_MODE") in ("offline", "dryrun"):
            reason = "as asked"
        elif wandb.login(prompt=False, verify=False):
            return init_run()
        else:
            reason = "because there is no API key (see `wandb login`)"
    except wandb.Error as error:
        wandb.teardown()
        reason = f"because it could not connect ({error})"
    log.info("W&B logs offline, %s. To upload later: wandb sync %s/wandb/offline-run-*", reason, directory)
    wandb.setup(wandb.Settings(mode="offline"))  # its telemetry follows the mode of the process, not of the run
    return init_run(mode="offline")


def _report_preemption(run: Any, exit_code: int) -> None:
    """W&B shows a run as pre-empted if it was marked and its `exit_code` is not 0."""
    run.mark_preempting()
    run.finish(exit_code=exit_code)


def _stop_wandb_service() -> None:
    """Otherwise W&B's exit hook raises if the service has died."""
    import wandb

    with suppress(Exception):
        wandb.teardown()


class AudioSample(NamedTuple):
    kind: str
    path: Path
    caption: str


@rank_zero_only
def log_sample(
    loggers: Sequence[Logger],
    step: int,
    sample_index: int,
    audio_samples: Sequence[AudioSample],
    images: Mapping[str, Path],
) -> None:
    """`audio_samples[0]` is the model's output. W&B shows all samples in one panel."""
    for logger in loggers:
        if isinstance(logger, FaultTolerantWandbLogger):
            with logger.suppress_logger_errors():
                paths = [str(sample.path) for sample in audio_samples]
                captions = [sample.caption for sample in audio_samples]
                logger.log_audio(f"samples/audio_{sample_index}", paths, step, caption=captions)
                for kind, path in images.items():
                    logger.log_image(f"samples/{kind}_{sample_index}", [str(path)], step, caption=captions[:1])
        elif isinstance(logger, FaultTolerantTensorBoardLogger):
            with logger.suppress_logger_errors():
                for sample in audio_samples:
                    waveform, sample_rate = soundfile.read(sample.path)
                    logger.experiment.add_audio(f"samples/{sample.kind}_{sample_index}", waveform, step, sample_rate)
                for kind, path in images.items():
                    image = np.asarray(Image.open(path))
                    logger.experiment.add_image(f"samples/{kind}_{sample_index}", image, step, dataformats="HWC")


def close_dashboard_loggers(loggers: Sequence[Logger], failed: bool, stop_signal: int | None) -> None:
    for logger in loggers:
        if isinstance(logger, FaultTolerantWandbLogger):
            logger.finish_run(failed, stop_signal)
