"""`train --multirun`: Hydra's sweeper and launcher start the jobs, and each job is an ordinary run."""

import logging
import math
import re
import signal
import subprocess
import sys
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from f5_lightning.cli.compose import ConfigSource, compose_hydra_config, quote_value, resolve_job_values
from f5_lightning.cli.main import log_to_stdout
from f5_lightning.cli.sweep_report import JobRecord, record_job, report_jobs
from f5_lightning.errors import EarlyExit, InputError
from f5_lightning.files import write_text

MAX_NAME_LENGTH = 100
# Each job creates its own directory and logs, so Hydra's are disabled.
JOB_SETTINGS = ["hydra.sweep.subdir=''", "hydra.output_subdir=null", "hydra/job_logging=none"]
JobRunner = Callable[[dict[str, Any]], None]


def run_sweep(source: ConfigSource, overrides: Sequence[str], run: JobRunner) -> None:
    with source.initialize_hydra():
        normalized_overrides = source.normalize_overrides(overrides, is_sweep=True)
        parsed = OverridesParser.create().parse_overrides(normalized_overrides)
        fixed_overrides = {
            line: parsed_override
            for line, parsed_override in zip(normalized_overrides, parsed, strict=True)
            if not parsed_override.is_sweep_override()
        }
        shared_config = compose_hydra_config(source.name, list(fixed_overrides))
        directory = Path(
            shared_config.get("run_dir")
            or f"runs/{shared_config.hydra.runtime.choices.get('experiment') or 'train'}_sweep"
        )
        hydra = GlobalHydra.instance().hydra
        assert hydra is not None
        settings = [f"hydra.sweep.dir={quote_value(str(directory))}", "hydra.mode=MULTIRUN", *JOB_SETTINGS]
        with report_jobs(directory) as record_directory:
            fixed_keys = {override.key_or_group for override in fixed_overrides.values()}
            hydra.multirun(
                source.name,
                Job(run, source.name, directory, fixed_keys, record_directory),
                settings + normalized_overrides,
            )


@dataclass(frozen=True)
class Job:
    """Hydra's task function. A launcher may pickle it, and call it on another machine."""

    run: JobRunner
    config_name: str
    sweep_directory: Path
    fixed_keys: set[str]
    record_directory: Path

    def __call__(self, _: DictConfig) -> float:
        """Return the best validation metric, for a sweeper to optimize."""
        log_to_stdout()
        logging.getLogger().setLevel(logging.WARNING)  # Hydra lowered the root log level
        hydra_config = HydraConfig.get()
        pairs = (override.lstrip("+").partition("=") for override in hydra_config.overrides.task)
        swept = {key: value for key, _, value in pairs if key.lstrip("~") not in self.fixed_keys}
        overrides = " ".join(f"{key}={value}" for key, value in swept.items())
        with record_job(self.record_directory, JobRecord(hydra_config.job.num, overrides)) as record:
            values = self._compose_values(swept)
            record.run_dir = str(values["run_dir"])
            return self._run_training(values, record)

    def _run_training(self, values: dict[str, Any], record: JobRecord) -> float:
        from f5_lightning.training.callbacks.checkpoints import read_best_metric
        from f5_lightning.training.config import TrainConfig
        from f5_lightning.training.hardware import select_hardware
        from f5_lightning.training.run_directory import RunDirectory

        config = TrainConfig.from_dict(values, "the configuration")
        run_directory = RunDirectory(config.run_dir)
        record.metrics_path = str(run_directory.metrics)
        if select_hardware(config.trainer).starts_other_ranks:
            _run_in_subprocess(values)
        else:
            self.run(values)
        best = read_best_metric(run_directory, config.checkpoint)
        if best is None:
            return math.nan
        record.best_metrics = {f"best {best.metric}": best.value}
        return best.value

    def _compose_values(self, swept: dict[str, str]) -> dict[str, Any]:
        """Compose the config again, because the defaults depend on whether this job sets `init_from`."""
        overrides = HydraConfig.get().overrides
        values = resolve_job_values(compose_hydra_config(self.config_name, [*overrides.hydra, *overrides.task]))
        if "run_dir" not in swept:
            values["run_dir"] = str(self.sweep_directory / _build_directory_name(swept))
        values["logger"]["group"] = values["logger"].get("group") or self.sweep_directory.absolute().name
        return values


def _build_directory_name(swept: dict[str, str]) -> str:
    """Derive the name from `swept`, not the job index, so that it is stable when jobs are added or removed."""
    raw_name = "-".join(f"{key}_{value.strip(chr(39))}" for key, value in sorted(swept.items())) or "job"
    sanitized_name = re.sub(r"[^\w.-]+", "_", raw_name)[-MAX_NAME_LENGTH:]
    return sanitized_name if sanitized_name == raw_name else f"{sanitized_name}-{zlib.crc32(raw_name.encode()):08x}"


def _run_in_subprocess(values: dict[str, Any]) -> None:
    """Lightning launches other ranks by rerunning the process's command line, which must not be the sweep's."""
    from f5_lightning.training.run_directory import to_hydra_yaml
    from f5_lightning.training.signals import STOP_SIGNALS, DeferredSignals

    path = Path(values["run_dir"]) / "job.yaml"
    write_text(path, to_hydra_yaml(values))
    process = subprocess.Popen([sys.executable, "-m", "f5_lightning", "train", f"--config-name={path}"])

    def forward_signal(signal_number: int) -> None:
        if (
            signal_number != signal.SIGINT
        ):  # the terminal also sends SIGINT to the job, and a second one would abort its save
            process.send_signal(signal_number)

    with DeferredSignals(forward_signal) as signals:
        signals.install_handlers()
        status = process.wait()
    status = 128 - status if status < 0 else status
    if signals.received or status - 128 in STOP_SIGNALS:
        signals.forward_signals()
        raise EarlyExit(128 + signals.received[0] if signals.received else status)
    if status:
        raise InputError(f"The job in {path.parent} exited with status {status}. See its error message above.")
