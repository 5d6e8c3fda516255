"""Start-up time and memory with millions of rows, which repeat the clips of a small manifest under new ids."""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from command_cost import CLI_COMMAND

from f5_lightning.data.manifest import Clip, read_manifest, write_manifest

SETTINGS = [
    "model=turbo_tiny",
    "logger=csv",
    "previews.count=0",
    "recipe.aligner_steps=1",
    "trainer.log_every_n_steps=1",
]
STEPS_PER_START = 20


class Case(NamedTuple):
    name: str
    run: str
    first_step: int
    worker_count: int


CASES = [
    Case("index", run="a", first_step=1, worker_count=0),
    Case("start", run="b", first_step=1, worker_count=0),
    Case("resume", run="b", first_step=STEPS_PER_START + 1, worker_count=4),
]


def read_private_megabytes(pid: int) -> float:
    """Anonymous memory, with shared pages divided among their processes. Mapped files are only the system's cache."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss_Anon")) / 1024


def read_total_megabytes(pid: int) -> float:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return sum(map(read_private_megabytes, [pid, *map(int, children)]))


def monitor_run(command: list[str], run_dir: Path, step: int) -> dict[str, float]:
    """Seconds until the run logs `step`, and the most memory that it and its workers used in total."""
    start = time.monotonic()
    seconds = 0.0
    peak = 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError):  # a process has just ended, or the metrics do not exist yet
                peak = max(peak, read_total_megabytes(process.pid))
                if not seconds and f"\n{step}," in (run_dir / "metrics.csv").read_text():
                    seconds = time.monotonic() - start
            time.sleep(0.1)
    if process.returncode:
        sys.exit("The run failed.")
    return {"first_update_seconds": round(seconds, 1), "peak_mb": round(peak)}


def write_repeated_manifest(manifest: Path, clips: list[Clip], rows: int) -> None:
    repeated = islice(cycle(clips), rows)
    renamed = (clip._replace(id=f"clip_{index}") for index, clip in enumerate(repeated))
    write_manifest(manifest, renamed, width=4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("directory", type=Path, help="for the manifests, indexes and runs: about 0.4 GB a million rows")
    parser.add_argument("--millions", type=float, nargs="+", default=[0, 1, 10], help="0 is the small manifest itself")
    options = parser.parse_args()
    clips = list(read_manifest(options.manifest))
    for millions in options.millions:
        rows = int(millions * 1e6) or len(clips)
        manifest = options.directory / f"{millions}.tsv"
        write_repeated_manifest(manifest, clips, rows)
        for case in CASES:
            run_dir = options.directory / f"run_{millions}_{case.run}"
            overrides = [
                f"data.train_manifest={manifest}",
                f"data.num_workers={case.worker_count}",
                f"trainer.max_steps={case.first_step + STEPS_PER_START - 1}",
                f"run_dir={run_dir}",
            ]
            measured = monitor_run([*CLI_COMMAND, "train", *SETTINGS, *overrides], run_dir, case.first_step)
            print(json.dumps({"rows": rows, "case": case.name, "workers": case.worker_count, **measured}), flush=True)


if __name__ == "__main__":
    main()
