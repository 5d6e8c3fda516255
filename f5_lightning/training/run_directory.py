"""The directory that contains a run: its lock, its config and its checkpoints."""

import logging
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from filelock import Timeout

from f5_lightning.checkpoint.adapters import BASE_DIRECTORY
from f5_lightning.checkpoint.tensor_files import CorruptCheckpointError, read_checkpoint
from f5_lightning.errors import InputError
from f5_lightning.files import PARTIAL_SUFFIX, remove_stale_partials, write_atomically, write_text
from f5_lightning.locks import hold_lock
from f5_lightning.outputs import OverwriteGuard

CONFIG_HEADER = "# The settings of this f5_lightning run at its latest start.\n"
"""Stored data: a config.yaml that starts with exactly this line identifies a run directory."""
RUN_FILES = ("config.yaml", "metrics.csv", "tokens.txt", "left_out.txt")
LOCK_TIMEOUT_SECONDS = 8  # a killed job's loader processes take 5 s to exit and release the lock
log = logging.getLogger(__name__)


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.last = self.checkpoints / "last.ckpt"
        self.best = self.checkpoints / "best.ckpt"
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.csv"
        self.high_loss_path = path / "high_loss.txt"
        self.samples = path / "samples"
        self.aligners = path / ".aligners"
        self._run_id_path = path / ".run_id"
        self._corrupt_paths: list[Path] = []

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the directory exclusively. A killed job's lock is released or expires, so it never blocks a restart."""
        is_run_directory = self.config.is_file() and self.config.read_bytes().startswith(CONFIG_HEADER.encode())
        if not is_run_directory and not self.last.exists():
            OverwriteGuard("train", hint="Choose a new run_dir.").check_paths(self.path / name for name in RUN_FILES)
        exit_stack = ExitStack()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            exit_stack.enter_context(
                hold_lock(self.path / ".lock", f"the job that holds {self.path}", LOCK_TIMEOUT_SECONDS)
            )
        except Timeout:
            raise InputError(f"{self.path} is in use by another job. Stop that one, or choose a new run_dir.") from None
        except OSError as error:
            raise InputError(f"{self.path}: cannot write there: {error.strerror}. Choose another run_dir.") from error
        with exit_stack:
            yield

    def write_config(self, config: dict[str, Any]) -> None:
        write_text(self.config, CONFIG_HEADER + to_hydra_yaml(config))

    def archive_config(self, step: int) -> None:
        """Archive the config that trained the run up to `step`, before it is overwritten."""
        archive_path = self.path / f"config_until_step_{step:07d}.yaml"
        if self.config.exists() and not archive_path.exists():
            write_text(archive_path, self.config.read_text(encoding="utf-8").removeprefix(CONFIG_HEADER))

    def read_run_id(self) -> str | None:
        return self._run_id_path.read_text() if self._run_id_path.exists() else None

    def write_run_id(self, run_id: str) -> None:
        write_text(self._run_id_path, run_id)

    def contains_checkpoint(self, checkpoint: Path) -> bool:
        return checkpoint.parent.resolve() == self.checkpoints.resolve()

    def get_checkpoint_path(self, step: int) -> Path:
        return self.checkpoints / f"step_{step:07d}.ckpt"

    def list_saved_steps(self) -> list[int]:
        names = (re.fullmatch(r"step_(\d{7,})\.ckpt", path.name) for path in self.checkpoints.glob("*.ckpt"))
        return sorted(int(name[1]) for name in names if name)

    def find_latest_checkpoint(self) -> Path | None:
        """Return the intact checkpoint with the highest step. This is read-only, so every rank gets the same result."""
        steps = {}
        for path in [*map(self.get_checkpoint_path, reversed(self.list_saved_steps())), self.last, self.best]:
            if path.exists():
                try:
                    steps[path] = read_checkpoint(path)["global_step"]
                except CorruptCheckpointError:
                    self._corrupt_paths.append(path)
        latest_path = None
        for path in sorted(steps, key=steps.__getitem__, reverse=True):
            if verify_checksums(path):
                latest_path = path
                break
            self._corrupt_paths.append(path)
        if self._corrupt_paths and latest_path is None:
            raise InputError(
                f"Every checkpoint in {self.checkpoints} is damaged. Restore one, or start over in a new run_dir."
            )
        for path in self._corrupt_paths:
            log.warning("%s is damaged, so it is skipped.", path)
        return latest_path

    def prepare_for_resume(self, step: int, source: Path | None) -> None:
        """Make the checkpoint at `step`, loaded from `source`, the newest. No other is deleted, even if corrupt."""
        remove_stale_partials(self.path)
        # Only the lock's holder writes to these directories.
        for directory in (self.checkpoints, self.samples, self.path / BASE_DIRECTORY):
            for partial in directory.glob(f".*{PARTIAL_SUFFIX}"):
                partial.unlink()
        for path in self._corrupt_paths:
            if path.exists():
                path.replace(path.with_suffix(".damaged"))
        if source is None:
            return
        step_path = self.get_checkpoint_path(step)
        is_same_file = step_path.exists() and step_path.samefile(source)
        first_superseded = step + 1 if is_same_file else step
        later_paths = [
            self.get_checkpoint_path(saved_step)
            for saved_step in self.list_saved_steps()
            if saved_step >= first_superseded
        ]
        with write_atomically(step_path) as partial:
            _link_or_copy_file(source, partial)
            stale_links = [path for path in (self.last, self.best) if path.exists() and _read_global_step(path) > step]
            if later_paths or stale_links:
                self._archive_checkpoints(later_paths + stale_links)
        self.link_checkpoint(self.last, step)

    def link_checkpoint(self, name: Path, step: int) -> None:
        """Hard-link or copy the checkpoint of `step` to `name`, which remains when the original is pruned."""
        with write_atomically(name) as partial:
            _link_or_copy_file(self.get_checkpoint_path(step), partial)

    def prune_checkpoints(self, keep: int) -> None:
        for step in self.list_saved_steps()[:-keep]:
            self.get_checkpoint_path(step).unlink()

    def _archive_checkpoints(self, paths: list[Path]) -> None:
        candidates = (self.checkpoints / f"superseded_{number}" for number in count(1))
        directory = next(path for path in candidates if not path.exists())
        directory.mkdir()
        log.info("Later checkpoints of this run move to %s.", directory)
        if self.metrics.exists():
            shutil.copyfile(self.metrics, directory / self.metrics.name)
        for path in paths:
            path.rename(directory / path.name)


def to_hydra_yaml(config: dict[str, Any]) -> str:
    """Return YAML that Hydra parses back to `config`. `${` is escaped, because Hydra treats it as an interpolation."""

    def escape_interpolations(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: escape_interpolations(item) for key, item in value.items()}
        if isinstance(value, list):
            return [escape_interpolations(item) for item in value]
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value

    return yaml.safe_dump(escape_interpolations(config), sort_keys=False, allow_unicode=True)


def verify_checksums(path: Path) -> bool:
    """Whether every zip member matches its CRC, which `torch.load` does not check."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, RuntimeError):
        return False


def _read_global_step(path: Path) -> int:
    return read_checkpoint(path)["global_step"]


def _link_or_copy_file(source: Path, target: Path) -> None:
    try:
        os.link(source.resolve(), target)
    except OSError:  # mounted buckets and FAT have no hard links
        shutil.copyfile(source, target)
