"""Clips with their mels and token ids, read a batch at a time."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from f5_lightning.audio.mel import LogMel
from f5_lightning.data.alignments import AlignmentCache
from f5_lightning.data.arrays import Arrays
from f5_lightning.data.audio_keys import compute_audio_key, compute_stat_key
from f5_lightning.data.buckets import build_bucket_table
from f5_lightning.data.clip_list import ClipList
from f5_lightning.data.features import compute_features
from f5_lightning.data.frame_units import FrameUnits
from f5_lightning.data.manifest import Clip
from f5_lightning.data.mel_store import NOT_STORED, MelStore
from f5_lightning.data.sampler import BatchPlan
from f5_lightning.errors import InputError, RowErrors
from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.ctc_aligner import CtcAligner

STATISTICS_CLIPS = 2000
TOKEN_MULTIPLE = 8
LEADING_MARGIN_FRAMES = 4
TRAILING_MARGIN_FRAMES = 12
SILENCE_PEAK_RATIO = 0.03  # 30 dB down
# Below this ratio, quiet speech was misclassified as silence.
MIN_FRAMES_PER_TOKEN = 3


class Batch(NamedTuple):
    utterances: SpeechBatch
    plan: BatchPlan
    frame_counts: list[int]
    token_counts: list[int]
    """CPU copies of the counts in `utterances`."""
    units: Tensor | None = None  # [B, T], speech encoder units

    @property
    def unpadded_frame_count(self) -> int:
        return sum(self.frame_counts)


class SpeechDataset(Dataset[Batch]):
    def __init__(self, index: Arrays, store: MelStore, rows: NDArray[np.int32]) -> None:
        """`rows` selects the clips from a manifest's `index`."""
        self._index = index
        self._store = store
        self._rows = rows
        self._transform = LogMel(store.settings)
        self.frame_counts: NDArray[np.int32] = self.get_column("frames")
        self.frame_units: FrameUnits | None = None
        self.trim_silence = False
        """Whether to trim leading and trailing silence from each clip."""
        self._alignments: AlignmentCache | None = None
        max_lengths, bucket_by_length = build_bucket_table(self.frame_counts)
        self._padded_lengths = max_lengths[bucket_by_length]
        token_counts = self._count_tokens()
        errors = RowErrors()
        for clip_index in np.flatnonzero((token_counts == 0) | (token_counts > self.frame_counts)).tolist():
            message = (
                f"the text has {token_counts[clip_index]} tokens, "
                f"but the audio only {self.frame_counts[clip_index]} frames"
            )
            errors.add_error(f"{self.get_clip(clip_index).source_location}: {message}")
        errors.raise_if_any("Check that each text belongs to its audio.")

    def add_frame_units(self, manifest: Path, codebook: Path) -> None:
        self.frame_units = FrameUnits(manifest, codebook, self._store, self._index, self._rows)

    def set_aligner(self, aligner: CtcAligner, key: str, cache_dir: Path) -> None:
        """Add token durations to subsequent batches. `key` identifies the weights of `aligner`."""
        self._alignments = AlignmentCache(
            aligner, self._count_tokens(), cache_dir, f"{key}_{self.compute_fingerprint()}"
        )

    def __len__(self) -> int:
        return len(self._rows)

    def get_clip(self, index: int) -> Clip:
        return ClipList(self._index)[self._rows[index]]

    def get_column(self, name: str) -> NDArray[Any]:
        return self._index[name][self._rows]

    def __getitem__(self, plan: BatchPlan) -> Batch:
        batch = self._read_batch(plan)
        if self._alignments is None:
            return batch
        ids = batch.utterances.ids
        mel = batch.utterances.mel
        durations = torch.zeros_like(ids)
        for row, index in enumerate(plan.indices):
            tokens = batch.token_counts[row]
            frames = batch.frame_counts[row]
            durations[row, :tokens] = self._alignments.get_durations(index, ids[row, :tokens], mel[row, :frames])
        return batch._replace(utterances=batch.utterances._replace(durations=durations))

    def _read_batch(self, plan: BatchPlan) -> Batch:
        rows = self._rows[plan.indices].tolist()
        frame_counts = self.frame_counts[plan.indices].astype(np.int64)
        texts = [self._index.get_row("ids", row) for row in rows]
        token_counts = np.array([len(text) for text in texts], np.int64)
        # Kernels are planned per shape on both CPU and GPU, so pad to a small set of shapes.
        frames = self._padded_lengths[frame_counts].max(initial=0)
        tokens = token_counts.max(initial=0)
        mel = np.zeros((len(rows), frames, self._store.settings.n_mels), np.float16)
        ids = np.zeros((len(rows), tokens + -tokens % TOKEN_MULTIPLE), np.int64)
        units = None if self.frame_units is None else torch.zeros(mel.shape[:2], dtype=torch.long)
        for batch_index, (row, text) in enumerate(zip(rows, texts, strict=True)):
            full_mel = self._load_mel(row)
            frame_slice = find_speech_frames(full_mel, len(text)) if self.trim_silence else slice(0, len(full_mel))
            count = frame_slice.stop - frame_slice.start
            frame_counts[batch_index] = count
            mel[batch_index, :count] = full_mel[frame_slice]
            ids[batch_index, : len(text)] = text
            if self.frame_units is not None and units is not None:
                units.numpy()[batch_index, :count] = self.frame_units.get_units(row, len(full_mel))[frame_slice]
        utterances = SpeechBatch(
            torch.from_numpy(mel).float(),
            torch.from_numpy(frame_counts),
            torch.from_numpy(ids),
            torch.from_numpy(token_counts),
        )
        return Batch(utterances, plan, frame_counts.tolist(), token_counts.tolist(), units)

    def compute_mel_statistics(self) -> tuple[Tensor, Tensor]:
        """Each bin's mean [M], and the deviation of all bins about their means, over evenly spaced clips."""
        total = torch.zeros(self._store.settings.n_mels).double()
        squares = torch.zeros_like(total)
        frames = 0
        for row in self._rows[:: len(self) // STATISTICS_CLIPS + 1]:
            mel = torch.tensor(self._load_mel(row)).double()
            total += mel.sum(dim=0)
            squares += mel.square().sum(dim=0)
            frames += len(mel)
        mean = total / frames
        variance = (squares / frames - mean.square()).mean()
        return mean.float(), variance.clamp(min=1e-4).sqrt().float()

    def compute_fingerprint(self) -> str:
        """Return a hash of the corpus content that is independent of file paths."""
        digest = xxhash.xxh32(self.frame_counts.data)
        digest.update(self.get_column("loudness").astype(np.float16).tobytes())
        digest.update(self.get_column("text_sums").tobytes())
        return digest.hexdigest()

    def _count_tokens(self) -> NDArray[np.int32]:
        return np.diff(self._index["ids_ends"], prepend=0).astype(np.int32)[self._rows]

    def _load_mel(self, row: int) -> NDArray[np.float16]:
        start = self._index["start"][row]
        frames = self._index["frames"][row]
        if start != NOT_STORED and (not self._index.mapped or self._is_unchanged(row)):
            return self._store.read_mel(start, frames)
        clip = ClipList(self._index)[row]
        hint = "Restore it, or save the manifest again to rebuild its index."
        try:
            mel = compute_features(clip.audio, self._transform).mel
        except InputError as error:
            raise InputError(f"{clip.source_location}: {error}. {hint}") from error
        if len(mel) != frames:
            raise InputError(
                f"{clip.source_location}: {clip.audio} has changed its length since it was indexed. {hint}"
            )
        return mel

    def _is_unchanged(self, row: int) -> bool:
        audio = ClipList(self._index)[row].audio
        with suppress(OSError):
            return any(key(audio) == self._index["key"][row] for key in (compute_audio_key, compute_stat_key))
        return False


def find_speech_frames(mel: NDArray[np.float16], token_count: int) -> slice:
    """Return the frame range of `mel` [T, M] without leading and trailing silence.

    Untrimmed silence would lengthen the first and last tokens of a learned alignment.
    """
    level = np.exp(mel, dtype=np.float32).sum(axis=1)
    active_frames = np.flatnonzero(level >= SILENCE_PEAK_RATIO * level.max())
    start = max(0, int(active_frames.min(initial=len(mel))) - LEADING_MARGIN_FRAMES)
    end = min(len(mel), int(active_frames.max(initial=0)) + 1 + TRAILING_MARGIN_FRAMES)
    return slice(start, end) if end - start >= MIN_FRAMES_PER_TOKEN * token_count else slice(0, len(mel))
