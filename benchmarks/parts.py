"""Run each part of a check in a separate process, so that a crash or a hang fails only that part."""

import json
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple


class SkipError(Exception):
    """A part cannot run here. The message contains the reason."""


class Part(NamedTuple):
    name: str
    timeout_seconds: float
    run: Callable[[], Any]
    """The return value must be plain data."""


class Outcome(NamedTuple):
    status: str
    """passed, failed, timed out, skipped or not run."""
    seconds: float
    result: Any
    """The part's return value if it passed, otherwise the reason."""


class PartProcess:
    """A fork, which has its parent's imports. So the parent must never have initialized CUDA."""

    def __init__(self, part: Part, logs: Path, deadline: float) -> None:
        self.part = part
        self.log_path = logs / f"{part.name.replace(':', '').replace(' ', '_')}.log"
        self.report_path = self.log_path.with_suffix(".json")
        self.report_path.unlink(missing_ok=True)
        self.start_time = time.monotonic()
        self.deadline = min(self.start_time + part.timeout_seconds, deadline)
        self.process = multiprocessing.get_context("fork").Process(target=self._run_part)
        self.process.start()

    def poll_outcome(self) -> Outcome | None:
        """None while it is still running."""
        now = time.monotonic()
        is_alive = self.process.is_alive()
        if is_alive and now < self.deadline:
            return None
        self.kill_process_group()
        seconds = now - self.start_time
        if self.report_path.exists():
            status, result = json.loads(self.report_path.read_text())
            return Outcome(status, seconds, result)
        return Outcome("timed out" if is_alive else "failed", seconds, f"see {self.log_path}")

    def kill_process_group(self) -> None:
        """Includes every descendant process."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGINT)  # a test then terminates children in other process groups
            self.process.join(1)
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()

    def _run_part(self) -> None:
        os.setsid()
        with self.log_path.open("w") as log:
            os.dup2(log.fileno(), sys.__stdout__.fileno())
            os.dup2(log.fileno(), sys.__stderr__.fileno())
        try:
            report = ["passed", self.part.run()]
        except SkipError as reason:
            report = ["skipped", str(reason)]
        partial = self.report_path.with_suffix(".partial")
        partial.write_text(json.dumps(report))
        partial.replace(self.report_path)


def run_parts(parts: Sequence[Part], logs: Path, deadline: float, at_once: int = 1) -> dict[str, Outcome]:
    """`deadline` is a `time.monotonic` value. The outcomes are in the order of `parts`."""
    outcomes = dict.fromkeys((part.name for part in parts), Outcome("not run", 0, "no time was left"))
    waiting = list(parts)
    running: list[PartProcess] = []
    try:
        while running or (waiting and time.monotonic() < deadline):
            if waiting and len(running) < at_once and time.monotonic() < deadline:
                running.append(PartProcess(waiting.pop(0), logs, deadline))
            time.sleep(0.05)
            for running_part in list(running):
                outcome = running_part.poll_outcome()
                if outcome is not None:
                    running.remove(running_part)
                    outcomes[running_part.part.name] = outcome
                    print(f"{running_part.part.name}: {outcome.status}", flush=True)
    finally:
        for running_part in running:
            running_part.kill_process_group()
    return outcomes
