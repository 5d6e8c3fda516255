"""The rows under audit, stored on disk to avoid one Python object per row."""

import re
from collections.abc import Iterable, Iterator
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from f5_lightning.audio.location import Location
from f5_lightning.audio.mel import LogMel
from f5_lightning.corpora.source import Entry
from f5_lightning.data.arrays import CHUNK_ROWS, Arrays, ArrayWriter
from f5_lightning.data.clip_list import ClipList, add_clips
from f5_lightning.data.features import compute_features
from f5_lightning.data.manifest import Clip
from f5_lightning.data.mel_store import NOT_STORED, MelStore
from f5_lightning.errors import InputError
from f5_lightning.preparation.prepared_directory import SPLITS

Mel = NDArray[np.float16]  # [T, M]
_INVALID_CHARACTERS = re.compile("[\t\r\n\0\ud800-\udfff]")


class MelSource(NamedTuple):
    store: MelStore
    audio: str
    start: int
    frames: int

    def read_mel(self) -> Mel:
        if self.start == NOT_STORED:
            return compute_features(self.audio, LogMel(self.store.settings)).mel
        return self.store.read_mel(self.start, self.frames)


class Rows:
    def __init__(self, entries: Iterable[Entry], directory: Path) -> None:
        self.rejected_entries: list[Entry] = []
        """Entries that have a problem and no valid audio file."""
        self.problems: dict[int, str] = {}
        """Error messages by index in `clips`."""
        self.column_count = 3
        """The number of columns that the clips need."""
        self._count = 0
        directory.mkdir(parents=True)
        with ArrayWriter(directory) as writer:
            for chunk in batched(self._filter_entries(entries), CHUNK_ROWS):
                add_clips(writer, [entry.clip for entry in chunk])
                writer.add_values("parts", [SPLITS.index(entry.split or "train") for entry in chunk], np.uint8)
            if not (self._count or self.rejected_entries):
                raise InputError("The source has no rows.")
            add_clips(writer, [])  # the arrays must exist even if every row was rejected
            writer.add_values("parts", [], np.uint8)
        self.clips = ClipList(Arrays(directory))

    def get_entry(self, index: int) -> Entry:
        return Entry(self.clips[index], self.problems.get(index, ""), SPLITS[self.clips.arrays["parts"][index]])

    def _filter_entries(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            audio = entry.clip.audio
            if _INVALID_CHARACTERS.search(audio):
                self.rejected_entries.append(
                    entry._replace(problem="a manifest cannot hold this path. Rename the file")
                )
            elif not audio or (entry.problem and not Path(Location.from_string(audio).path).is_file()):
                self.rejected_entries.append(entry)
            else:
                clip = Clip(*(_INVALID_CHARACTERS.sub(" ", cell).strip() for cell in entry.clip))
                if entry.problem:
                    self.problems[self._count] = entry.problem
                self._count += 1
                self.column_count = max(self.column_count, _count_required_columns(clip))
                yield entry._replace(clip=clip)


def _count_required_columns(clip: Clip) -> int:
    if clip.dataset:
        return 6
    if clip.language:
        return 5
    return 4 if clip.speaker else 3
