"""The summary table of a sweep. Jobs may run on other machines, so each writes its result to a file."""

import csv
import json
import logging
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path

from f5_lightning.files import write_text
from f5_lightning.templates import format_table

FINAL_METRICS = ("step", "train/loss", "valid/loss", "valid/wer", "valid/similarity")
log = logging.getLogger(__name__)


class JobStatus(StrEnum):
    UNFINISHED = "unfinished"
    """The job was killed, or is still running on another machine."""
    FINISHED = "finished"
    STOPPED = "stopped"
    FAILED = "failed"


@dataclass
class JobRecord:
    index: int
    overrides: str
    status: str = JobStatus.UNFINISHED
    run_dir: str = ""
    metrics_path: str = ""
    best_metrics: dict[str, float] = field(default_factory=dict)


@contextmanager
def report_jobs(sweep_directory: Path) -> Iterator[Path]:
    """Yield a directory for `record_job`. On exit, also after an error, print the table of its records."""
    record_directory = sweep_directory.absolute() / f".jobs-{uuid.uuid4().hex}"
    try:
        yield record_directory
    finally:
        records = [JobRecord(**json.loads(path.read_bytes())) for path in record_directory.glob("*.json")]
        shutil.rmtree(record_directory, ignore_errors=True)
        if records:
            print(f"\n{format_job_table(sorted(records, key=lambda record: record.index))}")


@contextmanager
def record_job(record_directory: Path, record: JobRecord) -> Iterator[JobRecord]:
    """Save `record` on entry, and again on exit with the status that the block's outcome implies."""
    _save_record(record_directory, record)
    try:
        yield record
        record.status = JobStatus.FINISHED
    except (SystemExit, KeyboardInterrupt):
        record.status = JobStatus.STOPPED
        raise
    except Exception:
        record.status = JobStatus.FAILED
        raise
    finally:
        _save_record(record_directory, record)


def format_job_table(records: Sequence[JobRecord]) -> str:
    # The directory of a failed job may hold the metrics of an earlier run that it refused to resume.
    job_metrics = [{} if record.status == JobStatus.FAILED else _read_final_metrics(record) for record in records]
    names = list(dict.fromkeys(name for metrics in job_metrics for name in metrics))
    rows = [["job", "overrides", "status", "run_dir", *names]]
    for record, metrics in zip(records, job_metrics, strict=True):
        cells = [metrics.get(name, "") for name in names]
        rows.append([str(record.index), record.overrides, record.status, record.run_dir, *cells])
    return format_table(rows)


def _read_final_metrics(record: JobRecord) -> dict[str, str]:
    """Return the last logged value of each of `FINAL_METRICS` and the best metrics, formatted for the table."""
    last_values: dict[str, str] = {}
    with suppress(OSError), Path(record.metrics_path).open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            last_values |= {name: row[name] for name in FINAL_METRICS if row.get(name)}
    metrics = {name: float(last_values[name]) for name in FINAL_METRICS if name in last_values} | record.best_metrics
    return {name: f"{value:.0f}" if name == "step" else f"{value:.4f}" for name, value in metrics.items()}


def _save_record(record_directory: Path, record: JobRecord) -> None:
    try:
        write_text(record_directory / f"{record.index}.json", json.dumps(asdict(record)))
    except OSError as error:  # it must not replace the job's own error
        log.warning("Cannot record job %d in %s: %s.", record.index, record_directory, error.strerror)
