"""A cache of the run's fitted aligner, so that a restart before the first checkpoint does not fit it again."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
import xxhash
from torch import Tensor

from f5_lightning.checkpoint.adapters import compute_weights_checksum
from f5_lightning.checkpoint.tensor_files import read_tensor_file
from f5_lightning.data.aligner_fitting import fit_aligner
from f5_lightning.errors import InputError
from f5_lightning.files import write_atomically
from f5_lightning.model.ctc_aligner import CtcAligner
from f5_lightning.training.datamodule import F5DataModule

FORMAT_VERSION = 1
log = logging.getLogger(__name__)


class FittedAligner(NamedTuple):
    weights: dict[str, Tensor]
    fit_seconds: float


def load_or_fit_aligner(
    initial: CtcAligner, data: F5DataModule, steps: int | None, directory: Path | None, on_update: Callable[[], None]
) -> FittedAligner:
    """Return the result of `fit_aligner`, cached in `directory` unless that is None."""
    path = None
    if directory is not None:
        path = directory / f"aligner_v{FORMAT_VERSION}_{_hash_inputs(initial, data, steps)}.pt"
        with suppress(InputError):  # the file is missing or damaged
            fitted = FittedAligner(**read_tensor_file(path, mapped=False))
            log.info("Using the fitted aligner in %s.", path)
            return fitted
    start_time = time.monotonic()
    weights = fit_aligner(initial, data, steps, on_update).cpu().state_dict()
    fitted = FittedAligner(weights, time.monotonic() - start_time)
    if path is not None:
        _save_aligner(fitted, path)
    return fitted


def _hash_inputs(initial: CtcAligner, data: F5DataModule, steps: int | None) -> str:
    settings = [
        compute_weights_checksum(initial.state_dict()),
        data.train_set.compute_fingerprint(),
        data.mel.to_dict(),
        data.seed,
        steps,
    ]
    digest = xxhash.xxh3_64(json.dumps(settings).encode())
    digest.update(data.train_index["ids"].data)  # a lexicon changes the token ids, but not the fingerprint
    return digest.hexdigest()


def _save_aligner(fitted: FittedAligner, path: Path) -> None:
    try:
        with write_atomically(path) as partial:
            torch.save(fitted._asdict(), partial)
    except (OSError, RuntimeError) as error:  # torch.save reports a failed write as a RuntimeError
        log.warning("Cannot write %s (%s). A restart before the first checkpoint fits the aligner again.", path, error)
