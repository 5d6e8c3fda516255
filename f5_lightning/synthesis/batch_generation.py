"""Generates chunks in batches of similar length, and yields them in order as soon as they are ready."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import xxhash
from torch import Tensor

from f5_lightning.asr.matching import compute_letter_error_rate, split_transcript_by_segments
from f5_lightning.asr.whisper import SAMPLE_RATE
from f5_lightning.audio.io import Waveform, resample_audio
from f5_lightning.audio.samples import apply_peak_limit_and_fades
from f5_lightning.files import write_atomically
from f5_lightning.model.solver import ADAPTIVE_METHOD
from f5_lightning.synthesis.chunk import Chunk
from f5_lightning.synthesis.engine import Engine
from f5_lightning.synthesis.options import Options
from f5_lightning.synthesis.speech import Caption, Speech

MAX_WINDOW = 32
# Limits on a batch's frame count times `hidden_size`. On a few CPU cores, batching speeds up only small models.
CPU_BATCH_VALUES = 400_000
GPU_BATCH_VALUES = 16_000_000
# A chunk is regenerated if the CER of its Whisper transcription exceeds this.
RETRY_CER_THRESHOLD = 0.1
MAX_CAPTION_CHARACTERS = 84  # two lines on a screen
log = logging.getLogger(__name__)


class _Attempt(NamedTuple):
    mel: Tensor
    hypothesis: str
    error_rate: float


def get_max_batch_size(engine: Engine, options: Options, frame_count: int) -> int:
    """Return how many chunks fit in one batch when each is padded to `frame_count`."""
    on_cpu = engine.model.device.type == "cpu"
    if options.solver == ADAPTIVE_METHOD:  # it would choose one step size for the whole batch
        return 1
    if engine.precision == "int8":  # it would scale the activations of the whole batch together
        return 1
    values = CPU_BATCH_VALUES if on_cpu else GPU_BATCH_VALUES
    return max(1, values // engine.spec.architecture.hidden_size // frame_count)


def vocode_chunk(engine: Engine, chunk: Chunk, mel: Tensor) -> Waveform:
    """Return the chunk's waveform without pauses, peak-limited and faded to avoid clipping and clicks at joins."""
    return apply_peak_limit_and_fades(engine.vocode_mel(mel, chunk.voice.gain), engine.spec.mel.fs)


class BatchGenerator:
    """With a `directory`, each generated mel is cached there under a hash of all inputs that determine it."""

    def __init__(self, engine: Engine, options: Options, directory: Path | None = None) -> None:
        self.engine = engine
        self.options = options
        self.cache_directory = directory
        self.generated_count = 0

    def generate_speech(self, chunks: Sequence[Chunk]) -> Iterator[Speech]:
        start = 0
        while start < len(chunks):
            # Double the window size up to `MAX_WINDOW`, to avoid playback buffer underruns.
            size = min(max(start, 1), MAX_WINDOW)
            window = chunks[start : start + size]
            for chunk, mel in zip(window, self._load_or_generate_mels(window), strict=True):
                yield self._build_speech(chunk, mel)
            start += size

    def prune_cache(self, chunks: Sequence[Chunk]) -> None:
        if self.cache_directory is None:
            return
        used_paths = {self._get_cache_path(chunk) for chunk in chunks}
        for path in self.cache_directory.glob("*.npy"):
            if path not in used_paths and re.fullmatch("[0-9a-f]{32}", path.stem):
                path.unlink()

    @property
    def _language(self) -> str | None:
        language, _ = self.engine.frontend.resolve_labels(self.options.language, self.options.dataset)
        return language

    def _load_or_generate_mels(self, chunks: Sequence[Chunk]) -> list[Tensor]:
        mels = {}
        missing = []
        for index, chunk in enumerate(chunks):
            cached_mel = self._load_cached_mel(chunk)
            if cached_mel is None:
                missing.append(index)
            else:
                mels[index] = cached_mel
        for batch in self._split_batches(missing, chunks):
            generated = self._generate_batch([chunks[index] for index in batch])
            mels.update(zip(batch, generated, strict=True))
        return [mels[index] for index in range(len(chunks))]

    def _split_batches(self, indices: list[int], chunks: Sequence[Chunk]) -> Iterator[list[int]]:
        # At reduced precision, rounding depends on the batch shape, so editing one sentence would change others.
        can_batch = self.engine.model.device.type != "cpu" or self.engine.precision == "float32"
        longest_first = sorted(indices, key=lambda index: chunks[index].total_frames, reverse=True)
        while longest_first:
            longest = chunks[longest_first[0]]
            size = get_max_batch_size(self.engine, self.options, longest.total_frames) if can_batch else 1
            yield longest_first[:size]
            longest_first = longest_first[size:]

    def _generate_batch(self, chunks: list[Chunk]) -> list[Tensor]:
        requests = [chunk.to_infill_request(self.options.seed) for chunk in chunks]
        mels = self.engine.generate_mels(requests, self.options)
        if self.options.retries:
            mels = [self._retry_generation(chunk, mel) for chunk, mel in zip(chunks, mels, strict=True)]
        self.generated_count += len(chunks)
        for chunk, mel in zip(chunks, mels, strict=True):
            self._save_cached_mel(chunk, mel)
        return mels

    def _retry_generation(self, chunk: Chunk, first_mel: Tensor) -> Tensor:
        """Return the first attempt whose CER is within `RETRY_CER_THRESHOLD`, or else the one with the lowest CER."""
        best = self._score_attempt(chunk, first_mel)
        for number in range(1, self.options.retries + 1):
            if best.error_rate <= RETRY_CER_THRESHOLD:
                break
            (mel,) = self.engine.generate_mels([chunk.to_infill_request(self.options.seed, number)], self.options)
            attempt = self._score_attempt(chunk, mel)
            if attempt.error_rate < best.error_rate:
                best = attempt
        if best.error_rate > RETRY_CER_THRESHOLD:
            log.warning(
                "Check the audio for '%s': Whisper transcribes the best attempt as '%s'.",
                chunk.raw_text,
                best.hypothesis,
            )
        return best.mel

    def _score_attempt(self, chunk: Chunk, mel: Tensor) -> _Attempt:
        waveform = self.engine.vocode_mel(mel, gain=1.0)
        waveform = resample_audio(waveform, self.engine.spec.mel.fs, SAMPLE_RATE)
        (hypothesis,) = self.engine.recognizer.transcribe_clips([waveform], self._language)
        return _Attempt(mel, hypothesis, compute_letter_error_rate(chunk.text, hypothesis, self._language))

    def _build_speech(self, chunk: Chunk, mel: Tensor) -> Speech:
        rate = self.engine.spec.mel.fs
        waveform = vocode_chunk(self.engine, chunk, mel)
        samples_before, samples_after = chunk.count_pause_samples(rate)
        start = samples_before / rate
        end = (samples_before + len(waveform)) / rate
        return Speech(
            waveform=np.pad(waveform, (samples_before, samples_after)),
            sample_rate=rate,
            mel=mel.cpu().numpy(),
            captions=build_captions(self.engine, chunk, self._language, start, end),
            chapters=((start, chunk.chapter),) if chunk.chapter else (),
        )

    def _load_cached_mel(self, chunk: Chunk) -> Tensor | None:
        path = self._get_cache_path(chunk)
        if path is None:
            return None
        try:
            return torch.from_numpy(np.load(path))
        except (OSError, ValueError, EOFError):
            return None

    def _save_cached_mel(self, chunk: Chunk, mel: Tensor) -> None:
        path = self._get_cache_path(chunk)
        if path is None or not mel.isfinite().all():
            return
        with write_atomically(path) as partial, partial.open("wb") as file:
            np.save(file, mel.cpu().numpy())

    def _get_cache_path(self, chunk: Chunk) -> Path | None:
        if self.cache_directory is None:
            return None
        request = chunk.to_infill_request(self.options.seed)
        settings = self.options.model_dump(exclude={"duration", "speed", "markup"})
        key_parts = [self.engine.fingerprint, settings, request.frame_count, request.ids, request.durations]
        digest = xxhash.xxh3_128(repr(key_parts).encode())
        digest.update(request.prefix_mel.cpu().numpy().tobytes())
        return self.cache_directory / f"{digest.hexdigest()}.npy"


def build_captions(engine: Engine, chunk: Chunk, language: str | None, start: float, end: float) -> tuple[Caption, ...]:
    """Return the captions of `chunk`, which plays from `start` to `end`, in seconds."""
    if chunk.durations is None or len(chunk.raw_text) <= MAX_CAPTION_CHARACTERS:
        return ((start, end, chunk.raw_text),)
    normalized_parts = engine.frontend.split_chunks(chunk.text, MAX_CAPTION_CHARACTERS, language)
    raw_parts = split_transcript_by_segments(chunk.raw_text, normalized_parts, language)
    # Tokens are counted from the end, since a separator may come before the first word.
    remaining_frames = [0, *accumulate(reversed(chunk.durations))]
    starts = [start]
    for number in range(1, len(normalized_parts)):
        tokens = len(engine.encode_text(_remove_leading_parts(chunk.text, normalized_parts[:number]), (language, None)))
        starts.append(max(starts[-1], end - remaining_frames[min(tokens, len(chunk.ids))] / engine.frame_rate))
    return tuple(caption for caption in zip(starts, [*starts[1:], end], raw_parts, strict=True) if caption[2])


def _remove_leading_parts(text: str, parts: list[str]) -> str:
    """Return the remainder of `text` after its leading `parts`."""
    for part in parts:
        text = text.partition(part)[2]
    return text.strip()
