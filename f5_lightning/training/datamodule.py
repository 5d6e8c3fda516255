"""`F5DataModule`: manifests and a token list to a stream of length-bucketed batches."""

import copy
import logging
import signal
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from lightning import LightningDataModule, Trainer
from numpy.typing import NDArray
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch.utils.data import DataLoader, Sampler

from f5_lightning.acceleration.devices import count_cores
from f5_lightning.audio.mel_settings import MelSettings
from f5_lightning.checkpoint.adapters import compute_weights_checksum
from f5_lightning.checkpoint.locate import resolve_local_file
from f5_lightning.checkpoint.spec import ModelSpec, TrainedRange
from f5_lightning.data.arrays import Arrays
from f5_lightning.data.buckets import Buckets, RepeatedBatches
from f5_lightning.data.clip_list import ClipList
from f5_lightning.data.dataset import Batch, SpeechDataset
from f5_lightning.data.index import open_index, scan_transcripts
from f5_lightning.data.limits import DEFAULT_MAX_GB, MAX_SECONDS, MIN_SECONDS
from f5_lightning.data.mel_store import FEATURES_DIRECTORY, NOT_STORED, MelStore
from f5_lightning.data.sampler import BatchPlan, TrainingStream, ValidationShard
from f5_lightning.data.selection import compute_held_out_count, compute_weighted_passes, select_lowest_hashes
from f5_lightning.data.workers import get_start_method
from f5_lightning.errors import MAX_LISTED_ITEMS, InputError, format_list
from f5_lightning.model.ctc_aligner import CtcAligner
from f5_lightning.settings import Settings
from f5_lightning.text.frontend import TextFrontend
from f5_lightning.text.text_config import TextConfig
from f5_lightning.text.tokenizer import Tokenizer
from f5_lightning.text.vocabulary import Vocabulary, read_token_list
from f5_lightning.training.shapes import pad_to_bucket_shape, round_frame_counts
from f5_lightning.training.signals import STOP_SIGNALS

GPU_BATCH_FRAMES = 9600
CPU_BATCH_FRAMES = 2400
GPU_WORKERS = 4
log = logging.getLogger(__name__)


class DataConfig(Settings):
    train_manifest: Path = Path("data/manifest/train.tsv")
    valid_manifest: Path | None = None
    token_list: Path | None = None
    batch_frames: PositiveInt | None = None
    few_shapes: bool | None = None
    """Whether batches are padded further, to one of a few shapes. By default they are on a GPU."""
    num_workers: NonNegativeInt | None = None
    min_seconds: NonNegativeFloat = MIN_SECONDS
    max_seconds: PositiveFloat = MAX_SECONDS
    weights: dict[str, PositiveFloat] = {}
    cache_dir: Path | None = None
    max_cache_gb: NonNegativeFloat = DEFAULT_MAX_GB
    teacher_manifest: Path | None = None
    teacher_units: Path | None = None
    """A speech encoder's units of the training clips, and their codebook. Distillation does not use them."""

    def resolve_cache_dir(self, default: Path) -> Path:
        prepared = self.train_manifest.parent / FEATURES_DIRECTORY
        return self.cache_dir or (prepared if any(prepared.glob("mels_v*")) else default)

    def find_valid_manifest(self) -> Path | None:
        """Return the `valid.tsv` that `prepare` wrote in the training manifest's directory, if any."""
        directory = self.train_manifest.parent
        is_prepared = (directory / ".prepare").is_dir() or any((directory / FEATURES_DIRECTORY).glob("mels_v*"))
        valid = directory / "valid.tsv"
        has_rows = valid.is_file() and valid.stat().st_size > 0
        return valid if is_prepared and has_rows and self.train_manifest.name == "train.tsv" else None

    @model_validator(mode="after")
    def _check_durations(self) -> Self:
        if self.min_seconds >= self.max_seconds:
            raise ValueError("min_seconds must be less than max_seconds.")
        if bool(self.teacher_manifest) != bool(self.teacher_units):
            raise ValueError("teacher_manifest and teacher_units, its codebook, must be set together.")
        return self


def check_readings_version(text: TextConfig, parent: ModelSpec | None) -> None:
    """Only the checkpoint that a run resumes or fine-tunes can select version 1 of the readings."""
    if text.readings == 1 and not (parent and parent.text.config.get("readings") == 1):
        raise InputError(
            "text.readings=1 applies only to checkpoints that were trained with it. Remove that setting, and "
            "regenerate any token list or `phonemize` lexicon that was built with it."
        )


class F5DataModule(LightningDataModule):
    """`settings` are the other fields of `DataConfig`.

    A `continued` model keeps its tokens and BPE model. So does a `base`, but the corpus's new symbols are appended.
    `overfit_batches`, a count or a fraction, trains and validates on the same batches. `on_gpu` selects the default
    batch size and worker count before a Trainer is attached. The default batch size grows with `frames_per_token`,
    because the optimizer step would otherwise cost more than the network.
    """

    def __init__(
        self,
        train_manifest: str | Path,
        valid_manifest: str | Path | None = None,
        *,
        mel: MelSettings | Mapping[str, Any] | None = None,
        text: TextConfig | Mapping[str, Any] | None = None,
        continued: ModelSpec | None = None,
        base: ModelSpec | None = None,
        seed: int = 0,
        on_gpu: bool = False,
        frames_per_token: int = 1,
        overfit_batches: int | float = 0,
        **settings: Any,
    ) -> None:
        super().__init__()
        manifests = {"train_manifest": train_manifest, "valid_manifest": valid_manifest}
        self.config = DataConfig.from_dict(manifests | settings, "the data settings")
        self.mel = MelSettings.from_dict(mel or {}, "the mel settings")
        self.text = TextConfig.from_dict(text or {}, "the text settings")
        self.seed = seed
        self.default_batch_frames: int | None = None
        """The batch size that the run plan computed, used if `batch_frames` is not set."""
        self._expects_gpu = on_gpu
        self._batch_scale = max(1, frames_per_token - 1)
        self._overfit_batches = overfit_batches
        self._resumed_spec = continued
        self._base_spec = base
        self._cache_dir = self.config.resolve_cache_dir(Path("runs/mel_cache"))
        self.aligner_directory = self._cache_dir
        """The cache directory of the aligner fitted to this corpus. A run plan sets it to a subdirectory of the run."""
        self._indexes: list[Arrays] = []
        self._start_position = 0
        self._start_step = 0

    @cached_property
    def frontend(self) -> TextFrontend:
        tokenizer = Tokenizer(self.text)
        parent = self._resumed_spec or self._base_spec
        check_readings_version(self.text, parent)
        if parent:
            tokenizer.restore_state(parent.text)
        tokens = scan_transcripts(self.config.train_manifest, tokenizer, self._cache_dir)
        if self.config.token_list is not None:
            tokens = read_token_list(resolve_local_file(self.config.token_list))
        if self._resumed_spec and (self._resumed_spec.lineage.base or self.config.token_list is None):
            tokens = list(self._resumed_spec.tokens)
        elif (
            self._base_spec and self._base_spec.text.codebook == tokenizer.to_state().codebook
        ):  # text and units share no symbol
            base_vocabulary = Vocabulary(self._base_spec.tokens, self.text.space_symbol)
            new_tokens = tokenizer.select_new_tokens(tokens, base_vocabulary)
            if new_tokens:
                formatted_tokens = " ".join(map(repr, new_tokens))
                log.info(
                    "%d new symbol(s) follow the base's %d: %s",
                    len(new_tokens),
                    len(base_vocabulary.tokens),
                    formatted_tokens,
                )
            tokens = base_vocabulary.tokens + new_tokens
        return TextFrontend(tokenizer, tokens)

    @property
    def tokens(self) -> list[str]:
        return self.frontend.vocabulary.tokens

    @property
    def train_set(self) -> SpeechDataset:
        return self._datasets[0]

    @property
    def valid_set(self) -> SpeechDataset:
        return self._datasets[1]

    @property
    def hours(self) -> float:
        return float(self.train_set.frame_counts.sum()) / self.mel.frames_per_second / 3600

    @property
    def train_index(self) -> Arrays:
        """Every row of the training manifest, whether it is used or not."""
        _ = self._datasets
        return self._indexes[0]

    @cached_property
    def corpus_key(self) -> str:
        """Identifies the training set. Checkpoints store it and a resume compares it, so its format is fixed."""
        return f"{len(self.train_set)} clips, {self.hours:.2f} h, fingerprint {self.train_set.compute_fingerprint()}"

    @property
    def num_workers(self) -> int:
        default = min(GPU_WORKERS, count_cores()) if self._on_gpu else 0
        return default if self.config.num_workers is None else self.config.num_workers

    @property
    def few_shapes(self) -> bool:
        return self._on_gpu if self.config.few_shapes is None else self.config.few_shapes

    @property
    def trained_range(self) -> TrainedRange:
        return TrainedRange(
            max_seconds=int(self.train_set.frame_counts.max()) / self.mel.frames_per_second,
            min_loudness=float(np.quantile(self.train_set.get_column("loudness"), 0.1)),
        )

    @cached_property
    def batch_frames(self) -> int:
        longest = max(self._datasets, key=lambda dataset: dataset.frame_counts.max())
        frames = int(longest.frame_counts.max())
        budget = self.config.batch_frames
        if budget is not None and budget < frames:
            raise InputError(
                f"data.batch_frames={budget} counts mel frames ({self.mel.frames_per_second:.0f} a second), not clips. "
                f"The shortest clip has {self.train_set.frame_counts.min()} frames, and the longest "
                f"({longest.get_clip(int(longest.frame_counts.argmax())).source_location}) has {frames}. "
                f"Raise it to at least {frames}, or lower data.max_seconds."
            )
        device_default = self._batch_scale * (GPU_BATCH_FRAMES if self._on_gpu else CPU_BATCH_FRAMES)
        return budget or max(frames, self.default_batch_frames or device_default)

    @cached_property
    def buckets(self) -> Buckets:
        all_buckets = self._build_buckets()
        return RepeatedBatches(all_buckets, self._overfit_batches, self.seed) if self._overfit_batches else all_buckets

    def _build_buckets(self) -> Buckets:
        lengths = self._compute_padded_lengths(self.train_set)
        if not self.config.weights:
            return Buckets(lengths, self.batch_frames)
        frame_counts = self.train_set.frame_counts
        labels = self.frontend.tokenizer.datasets
        groups, passes = compute_weighted_passes(
            self.config.weights, labels, self.train_set.get_column("datasets"), frame_counts
        )
        descriptions = [f"{label} {count:.2f}" for label, count in zip(labels, passes, strict=True)]
        log.info("Passes an epoch: %s.", ", ".join(descriptions))
        return Buckets(lengths, self.batch_frames, groups, passes)

    def _compute_padded_lengths(self, dataset: SpeechDataset) -> NDArray[np.int32]:
        """Return each clip's padded frame count, which counts against `batch_frames`."""
        return round_frame_counts(dataset.frame_counts, self.batch_frames) if self.few_shapes else dataset.frame_counts

    def _build_collate_fn(self, dataset: SpeechDataset) -> Callable[[Any], Batch]:
        return (
            partial(pad_to_bucket_shape, self._compute_padded_lengths(dataset))
            if self.few_shapes
            else _collate_identity
        )

    def describe_excluded_clips(self) -> Iterator[str]:
        """Yield the source location and the reason for each excluded clip."""
        return (reason for index in self._indexes for reason in self._describe_excluded_rows(index))

    @property
    def position(self) -> int:
        """The number of batches consumed by all ranks. It is derived from the step, because the loader prefetches."""
        return self._start_position + (self._trainer.global_step - self._start_step) * self.batches_per_update

    @property
    def batches_per_update(self) -> int:
        return self._trainer.world_size * self._trainer.accumulate_grad_batches

    def setup(self, stage: str) -> None:
        _ = self.buckets

    def trim_silence(self) -> None:
        """Enable silence trimming, unless the tokens are speech units, which also encode the silence."""
        for dataset in self._datasets:
            dataset.trim_silence = not self.frontend.tokenizer.codebook

    def build_small_batch_loader(self, frames: int) -> tuple[DataLoader[Batch], int]:
        """Return an infinite single-rank loader over the full corpus, and its number of batches per epoch."""
        frame_counts = self.train_set.frame_counts
        buckets = Buckets(frame_counts, max(frames, int(frame_counts.max())))
        stream = TrainingStream(buckets, self.seed, start=0, rank=0, world_size=1)
        return self._build_loader(self.train_set, stream, self.num_workers), len(buckets)

    def attach_aligner(self, aligner: CtcAligner) -> None:
        """Make the loaders add durations to every batch, so that training steps run no alignment search."""
        cpu_aligner = copy.deepcopy(aligner).cpu()
        for dataset in self._datasets:
            dataset.set_aligner(cpu_aligner, compute_weights_checksum(cpu_aligner.state_dict()), self._cache_dir)

    def train_dataloader(self) -> DataLoader[Batch]:
        stream = TrainingStream(self.buckets, self.seed, self.position, self._trainer.global_rank, self._world_size)
        return self._build_loader(self.train_set, stream, self.num_workers)

    def val_dataloader(self) -> DataLoader[Batch]:
        dataset = self.train_set if self._overfit_batches else self.valid_set
        buckets = (
            self.buckets if self._overfit_batches else Buckets(self._compute_padded_lengths(dataset), self.batch_frames)
        )
        return self._build_loader(dataset, ValidationShard(buckets, self._trainer.global_rank, self._world_size), 0)

    def load_largest_batch(self) -> Batch:
        batch = self.train_set[BatchPlan(0, self.buckets.get_largest_batch().tolist())]
        return self._build_collate_fn(self.train_set)(batch)

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position, "step": self._trainer.global_step}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._start_position = state_dict["position"]
        self._start_step = state_dict["step"]

    def _build_loader(self, dataset: SpeechDataset, sampler: Sampler[BatchPlan], workers: int) -> DataLoader[Batch]:
        return DataLoader(
            dataset,
            batch_size=None,
            sampler=sampler,
            num_workers=workers,
            multiprocessing_context=get_start_method(workers),
            collate_fn=self._build_collate_fn(dataset),
            pin_memory=self._on_gpu,
            worker_init_fn=_ignore_stop_signals,
        )

    @property
    def _trainer(self) -> Trainer:
        assert self.trainer is not None, "the data module is not attached to a Trainer"
        return self.trainer

    @property
    def _world_size(self) -> int:
        return self._trainer.world_size

    @property
    def _on_gpu(self) -> bool:
        return self._expects_gpu if self.trainer is None else self.trainer.strategy.root_device.type == "cuda"

    @cached_property
    def _datasets(self) -> list[SpeechDataset]:
        store = MelStore(self.mel, self._cache_dir, self.config.max_cache_gb)
        manifests = [path for path in (self.config.train_manifest, self.config.valid_manifest) if path]
        self._indexes = [open_index(manifest, self.frontend, store) for manifest in manifests]
        datasets = []
        for index in self._indexes:
            rows = self._select_rows_within_limits(index)
            splits = [rows] if self.config.valid_manifest else _split_train_valid(index, rows)
            datasets += [SpeechDataset(index, store, split_rows) for split_rows in splits]
        if self.config.teacher_manifest and self.config.teacher_units:
            datasets[0].add_frame_units(self.config.teacher_manifest, self.config.teacher_units)
        uncached_count = np.count_nonzero(self._indexes[0]["start"] == NOT_STORED)
        if uncached_count:
            log.info(
                "%d clip(s) do not fit in the mel store, so the data loader decodes them on demand.", uncached_count
            )
        return datasets

    def _is_within_limits(self, index: Arrays) -> NDArray[np.bool_]:
        return (self.config.min_seconds <= index["seconds"]) & (index["seconds"] <= self.config.max_seconds)

    def _describe_excluded_rows(self, index: Arrays) -> Iterator[str]:
        limits = f"data.min_seconds={self.config.min_seconds:g} to data.max_seconds={self.config.max_seconds:g}"
        for row in np.flatnonzero(~self._is_within_limits(index)):
            yield f"{ClipList(index)[int(row)].source_location}: lasts {index['seconds'][row]:.2f} s, outside {limits}"

    def _select_rows_within_limits(self, index: Arrays) -> NDArray[np.int32]:
        keep_mask = self._is_within_limits(index)
        count = np.count_nonzero(~keep_mask)
        if count:
            reasons = format_list(list(islice(self._describe_excluded_rows(index), MAX_LISTED_ITEMS)), int(count))
            if not keep_mask.any():
                raise InputError(f"No clip can be used:\n{reasons}\nCut them with `prepare`, or change those limits.")
            hours = [index["seconds"].sum(where=mask, dtype=float) / 3600 for mask in (~keep_mask, keep_mask)]
            log.warning("Leaving out %d clip(s) (%.2f h; %.2f h are kept):\n%s", count, *hours, reasons)
        return np.flatnonzero(keep_mask).astype(np.int32)


def _split_train_valid(index: Arrays, rows: NDArray[np.int32]) -> list[NDArray[np.int32]]:
    if len(rows) < 2:
        raise InputError(
            f"{ClipList(index)[rows[0]].source_location} is the only usable clip. Training needs at least two."
        )
    held_out = select_lowest_hashes(index["id_hashes"][rows], compute_held_out_count(len(rows)))
    return [rows[~held_out], rows[held_out]]


def _collate_identity(batch: Any) -> Any:
    return batch


def _ignore_stop_signals(worker: int) -> None:
    """A scheduler signals every process of a job, but the workers must run until the checkpoint is saved."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
