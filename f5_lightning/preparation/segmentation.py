"""Splitting long recordings and rows at pauses, and assigning each segment its part of the transcript."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xxhash

from f5_lightning.asr.matching import compute_letter_error_rate, split_transcript_by_segments
from f5_lightning.audio.io import MAX_RECORDING_SECONDS, Waveform, decode_audio, load_audio, save_audio
from f5_lightning.audio.location import Location
from f5_lightning.audio.vad import split_at_pauses
from f5_lightning.corpora.source import Entry
from f5_lightning.data.manifest import Clip, ProblemKind, RowProblem
from f5_lightning.errors import InputError
from f5_lightning.preparation.asr_cache import TranscriptionCache
from f5_lightning.preparation.audit import Audit
from f5_lightning.preparation.config import PrepareConfig
from f5_lightning.preparation.corpus_aligner import CorpusAligner, to_aligner_words

MAX_TRANSCRIPT_MISMATCH = 0.3
MAX_ALIGNED_SECONDS = 300.0  # the memory grows with the square of a row's length
log = logging.getLogger(__name__)


class Segment(NamedTuple):
    clip: Clip
    """Its `audio` is a span of the recording, and its `text` is still the whole recording's."""
    start_sample: int
    end_sample: int


def split_recording(
    recording: Clip, waveform: Waveform, sample_rate: int, min_seconds: float, max_seconds: float
) -> list[Segment]:
    """Split `recording`, whose samples are `waveform`, at its pauses."""
    location = Location.from_string(recording.audio)
    segments = []
    for start, end in split_at_pauses(waveform, sample_rate, min_seconds, max_seconds):
        span = location._replace(start=location.start + start / sample_rate, end=location.start + end / sample_rate)
        clip = recording._replace(
            id=f"{recording.id}_{start * 100 // sample_rate:07d}",
            audio=str(span),
            source_location=f"{recording.source_location} at {start / sample_rate:.1f} s",
        )
        segments.append(Segment(clip, start, end))
    return segments


def segment_with_asr(
    recordings: Sequence[Clip], config: PrepareConfig, asr_cache: TranscriptionCache
) -> Iterator[Entry]:
    """Yield each recording's segments, with its transcript split among them, or else with Whisper's transcription."""
    for recording in recordings:
        try:
            segments = _write_segments(recording, config)
        except InputError as error:
            yield Entry(recording, str(error))
            continue
        if not segments:
            yield Entry(recording, "the audio is silent")
            continue
        language = (
            recording.language
            or config.text.language
            or asr_cache.detect_language([segment.audio for segment in segments])
        )
        hypotheses = asr_cache.transcribe_clips([segment.audio for segment in segments], language)
        references = (
            split_transcript_by_segments(recording.text, hypotheses, language) if recording.text else hypotheses
        )
        for segment, hypothesis, text in zip(segments, hypotheses, references, strict=True):
            problem = "" if hypothesis else "Whisper recognized no speech"
            if compute_letter_error_rate(text, hypothesis, language) > MAX_TRANSCRIPT_MISMATCH:
                problem = f"the transcript does not match the audio, in which Whisper transcribed '{hypothesis}'"
            yield Entry(segment._replace(text=text), problem and RowProblem(problem, ProblemKind.TRANSCRIPT_MISMATCH))


def _write_segments(recording: Clip, config: PrepareConfig) -> list[Clip]:
    decoded = decode_audio(recording.audio, MAX_RECORDING_SECONDS)
    if decoded.samples.shape[1] <= config.segment_limits[1] * decoded.sample_rate:
        return [recording]
    if decoded.missing_seconds:
        log.warning("%s is cut short by %.1f s. The rest of it is used.", recording.audio, decoded.missing_seconds)
    rate = config.audio.fs
    waveform = decoded.to_mono(rate)
    segments = []
    # File names include a content hash, so that a correction is never applied to different audio.
    stem = re.sub(r"[^\w-]+", "_", recording.id)[-80:]
    recording = recording._replace(id=stem, source_location=recording.audio)
    for clip, start, end in split_recording(recording, waveform, rate, *config.segment_limits):
        samples = waveform[start:end]
        name = f"{clip.id}_{xxhash.xxh32_hexdigest(samples.tobytes())}"
        path = config.output.absolute() / "clips" / f"{name}.wav"
        if not path.exists():
            save_audio(path, samples, rate)
        segments.append(clip._replace(id=name, audio=str(path)))
    return segments


def segment_long_rows(
    audit: Audit, aligner: CorpusAligner | None, asr_cache: TranscriptionCache
) -> dict[int, list[Entry]]:
    """Return the segments of each long row. With `--transcribe`, Whisper is the fallback when `aligner` fails."""
    segments = {}
    for index in audit.too_long_rows:
        entry = audit.source.get_entry(index)
        entries = []
        if aligner and audit.get_seconds(index) <= MAX_ALIGNED_SECONDS:
            entries = [Entry(clip) for clip in _segment_with_aligner(audit, index, aligner)]
        if not entries and audit.config.transcribe:
            entries = list(segment_with_asr([entry.clip], audit.config, asr_cache))
        if entries:
            segments[index] = [segment._replace(split=entry.split) for segment in entries]
    return segments


def _segment_with_aligner(audit: Audit, index: int, aligner: CorpusAligner) -> Iterator[Clip]:
    clip = audit.clips[index]
    settings = audit.config.audio
    try:
        words = to_aligner_words(audit.normalize_text(clip))
    except InputError:
        return
    word_centers = aligner.find_word_centers(audit.get_mel_source(index).read_mel(), words)
    segments = split_recording(clip, load_audio(clip.audio, settings.fs), settings.fs, *audit.config.segment_limits)
    if word_centers is None or not segments:
        return
    boundaries = [(left.end_sample + right.start_sample) / 2 for left, right in pairwise(segments)]
    segment_indices = np.searchsorted(boundaries, word_centers * settings.hop_length)
    segment_texts = [""] * len(segments)
    for word, segment_index in zip(words, segment_indices, strict=True):
        segment_texts[segment_index] += word.original_text
    # The aligner uses normalized text, but the segments keep the original text.
    texts = split_transcript_by_segments(clip.text, segment_texts, clip.language or None)
    for segment, text in zip(segments, texts, strict=True):
        yield segment.clip._replace(text=text)
