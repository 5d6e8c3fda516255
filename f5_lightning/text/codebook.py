"""A codebook of speech units: one safetensors file with the data for converting audio to a unit transcript."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
import xxhash
from numpy.typing import NDArray
from pydantic import NonNegativeInt

from f5_lightning.errors import InputError, check_format_version
from f5_lightning.settings import Settings
from f5_lightning.text.subwords import load_bpe
from f5_lightning.text.symbols import UNITS_PREFIX

FORMAT_VERSION = 1


class UnitSettings(Settings):
    encoder: str
    """A hub repository or a relative path, so that a shared model exposes no local directory names."""
    encoder_checksum: str
    layer: NonNegativeInt
    deduplicate: bool


@dataclass(frozen=True)
class Codebook:
    settings: UnitSettings
    centroids: NDArray[np.float32]  # [K, D]
    subwords: bytes = b""
    """A SentencePiece model."""

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """`path` is a codebook file, or a directory that contains exactly one."""
        files = sorted(path.glob("layer_*.safetensors")) if path.is_dir() else [path]
        if len(files) != 1:
            raise InputError(f"{path} has {len(files)} codebooks. Pass one layer_N.safetensors from `units fit`.")
        try:
            return cls.from_bytes(files[0].read_bytes(), str(files[0]))
        except OSError as error:
            raise InputError(f"{files[0]}: cannot read the codebook: {error.strerror}.") from error

    @classmethod
    def from_bytes(cls, content: bytes, source: str) -> Self:
        try:
            arrays = safetensors.numpy.load(content)
            metadata = json.loads(arrays["settings"].tobytes())
            version = metadata.pop("format")
            centroids = arrays["centroids"]
            subwords = arrays["subwords"].tobytes()
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise InputError(f"{source}: this is not a codebook. Make one with `f5-lightning units fit`.") from error
        check_format_version(source, version, FORMAT_VERSION)
        return cls(UnitSettings.from_dict(metadata, source), centroids, subwords)

    def to_bytes(self) -> bytes:
        metadata = json.dumps({"format": FORMAT_VERSION, **self.settings.to_dict()}).encode()
        arrays: dict[str, NDArray[Any]] = {
            "centroids": self.centroids,
            "settings": np.frombuffer(metadata, np.uint8),
            "subwords": np.frombuffer(self.subwords, np.uint8),
        }
        return safetensors.numpy.save(arrays)

    @cached_property
    def name(self) -> str:
        return xxhash.xxh32_hexdigest(self.to_bytes())

    @cached_property
    def tokens(self) -> list[str]:
        """One token for every unit id, including ids that do not occur in the corpus."""
        clusters = len(self.centroids)
        numbers = range(1, clusters + 1)
        if self.subwords:
            numbers = range(load_bpe(self.subwords).get_piece_size())
        offset = self.settings.layer * clusters
        return [f"{self.name}:{offset + number}" for number in numbers]

    def format_transcript(self, ids: Iterable[int]) -> str:
        """The transcript starts with the codebook's `name`, because unit ids are specific to one codebook."""
        return " ".join([UNITS_PREFIX + self.name, *map(str, ids)])

    def tokenize_transcript(self, transcript: str) -> list[str]:
        header, _, ids = transcript.partition(" ")
        if header != UNITS_PREFIX + self.name:
            description = (
                "the units of another codebook" if header.startswith(UNITS_PREFIX) else "text, not speech units"
            )
            raise InputError(
                f"this is {description}. Write the manifest with `f5-lightning units encode` and text.units"
            )
        return [f"{self.name}:{unit}" for unit in ids.split()]
