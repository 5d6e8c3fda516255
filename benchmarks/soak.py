"""Kill a run at seeded random moments, some of them during saves, and compare it with an uninterrupted run.

python benchmarks/soak.py MANIFEST [--kills 50] [key=value ...]
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

TRAIN_SCRIPT = Path(__file__).parents[1] / "train.py"
STEPS_PER_KILL = 6
SETTINGS = [
    "model=turbo_tiny",
    "model.depth=1",
    "recipe.aligner_steps=20",
    "data.batch_frames=600",
    "data.num_workers=1",
    "trainer.accumulate_grad_batches=2",
    "trainer.log_every_n_steps=1",
    "trainer.val_check_interval=40",
    "checkpoint.every_steps=2",
    "logger=csv",
    "previews.count=0",
]


class RunResult(NamedTuple):
    weights: dict[str, torch.Tensor]
    ema: dict[str, torch.Tensor]
    logged_steps: list[str]


def start_training(run_dir: Path, overrides: list[str]) -> subprocess.Popen[bytes]:
    with run_dir.with_suffix(".log").open("a") as log:
        command = [sys.executable, TRAIN_SCRIPT, *overrides, f"run_dir={run_dir}"]
        return subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)


def list_checkpoints(run_dir: Path) -> set[Path]:
    return set(run_dir.glob("checkpoints/step_*.ckpt"))


def has_partial_checkpoint(run_dir: Path, process: subprocess.Popen[bytes]) -> bool:
    return any(run_dir.glob(f"checkpoints/.*-{process.pid}.partial"))


def start_and_kill_run(run_dir: Path, overrides: list[str], generator: random.Random) -> bool:
    """Returns whether the kill left a half-written checkpoint."""
    before = list_checkpoints(run_dir)
    process = start_training(run_dir, overrides)

    def wait_until(predicate: Callable[[], object]) -> None:
        while not predicate():
            if process.poll() is not None:
                sys.exit(f"The run ended before it was killed:\n{run_dir.with_suffix('.log').read_text()[-2000:]}")
            time.sleep(0.001)

    wait_until(lambda: list_checkpoints(run_dir) - before)  # so that every start saves a checkpoint
    time.sleep(generator.uniform(0, 0.15))
    if generator.random() < 0.4:
        wait_until(lambda: has_partial_checkpoint(run_dir, process))
        time.sleep(generator.uniform(0, 0.01))
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return has_partial_checkpoint(run_dir, process)


def finish_training(run_dir: Path, overrides: list[str]) -> RunResult:
    if start_training(run_dir, overrides).wait():
        sys.exit(run_dir.with_suffix(".log").read_text()[-2000:])
    saved = torch.load(run_dir / "checkpoints" / "last.ckpt", weights_only=True)
    steps = [line.partition(",")[0] for line in (run_dir / "metrics.csv").read_text().splitlines()]
    return RunResult(saved["state_dict"], saved["ema_state_dict"], steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_intermixed_args()
    steps = STEPS_PER_KILL * (options.kills + 5)
    overrides = [*SETTINGS, f"data.train_manifest={options.manifest}", f"trainer.max_steps={steps}", *options.overrides]
    generator = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as directory:
        killed = Path(directory) / "killed"
        expected = finish_training(Path(directory) / "undisturbed", overrides)
        during_saves = sum(start_and_kill_run(killed, overrides, generator) for _ in range(options.kills))
        actual = finish_training(killed, overrides)
        resumes = killed.with_suffix(".log").read_text().count("Resuming from")
    print(f"{options.kills} kills, {during_saves} of them during a save; {resumes} resumes; {steps} updates")
    torch.testing.assert_close(actual.weights, expected.weights, rtol=0, atol=0)
    torch.testing.assert_close(actual.ema, expected.ema, rtol=0, atol=0)
    if resumes != options.kills or actual.logged_steps != expected.logged_steps:
        sys.exit("A start did not resume, or metrics.csv does not have each step once.")
    print("The weights and the EMA are bit-identical, and metrics.csv has each step once.")


if __name__ == "__main__":
    main()
