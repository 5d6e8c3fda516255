"""Frame-level speech encoder units for the training clips, a proxy for the encoder features at 1/700 of the size."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from f5_lightning.data.arrays import Arrays
from f5_lightning.data.clip_list import ClipList
from f5_lightning.data.index import open_index
from f5_lightning.data.mel_store import MelStore
from f5_lightning.errors import InputError, RowErrors
from f5_lightning.text.frontend import TextFrontend
from f5_lightning.text.text_config import TextConfig
from f5_lightning.text.tokenizer import Tokenizer


class FrameUnits:
    def __init__(self, manifest: Path, codebook: Path, store: MelStore, clips: Arrays, rows: NDArray[np.int32]) -> None:
        """`manifest` must contain units for the given `rows` of the index `clips`."""
        tokenizer = Tokenizer(TextConfig(units=codebook))
        assert tokenizer.codebook
        if tokenizer.codebook.settings.deduplicate or tokenizer.codebook.subwords:
            raise InputError(f"{codebook}: training needs a unit for every frame. Fit it with --keep-repeats.")
        self.centroids = tokenizer.codebook.centroids
        self._index = open_index(manifest, TextFrontend(tokenizer, tokenizer.codebook.tokens), store)
        order = self._index["id_hashes"].argsort().astype(np.int32)
        positions = self._index["id_hashes"].searchsorted(clips["id_hashes"], sorter=order)
        self._rows = order[positions.clip(max=len(order) - 1)]
        is_same = np.ones(len(rows), bool)
        for name in ("id_hashes", "frames"):
            is_same &= self._index[name][self._rows[rows]] == clips[name][rows]
        errors = RowErrors()
        for row in rows[~is_same]:
            errors.add_error(f"{ClipList(clips)[row].source_location}: {manifest} has no clip of this id and length")
        errors.raise_if_any(
            "Run `units encode` on the training manifest, and remove from that the clips that it leaves out or cuts."
        )

    def get_units(self, row: int, frames: int) -> NDArray[np.integer]:
        units = self._index.get_row("ids", self._rows[row])
        center_indices = (2 * np.arange(frames) + 1) * len(units) // (2 * frames)
        return units[center_indices]
