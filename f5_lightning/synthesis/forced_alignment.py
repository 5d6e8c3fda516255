"""Word-level forced alignment, with the model's aligner if it has one, or else with Whisper."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray

from f5_lightning.asr.matching import (
    compute_letter_error_rate,
    split_transcript_by_segments,
    split_written_words,
)
from f5_lightning.asr.whisper import SAMPLE_RATE, WINDOW_SECONDS
from f5_lightning.audio.io import Waveform, resample_audio
from f5_lightning.audio.vad import compute_levels, find_speech_bounds, get_step_samples, split_at_pauses
from f5_lightning.errors import InputError
from f5_lightning.synthesis.ctc_segmentation import AlignedSegment, segment_with_ctc
from f5_lightning.synthesis.engine import Engine
from f5_lightning.text.frontend import TextLabels

SEGMENT_SECONDS = (8.0, 25.0)
MAX_ALIGNMENT_CER = 0.5
# The penalty on a candidate split point, in decibels per second of distance from the aligned boundary.
ALIGNER_DECIBELS_PER_SECOND = 400
WHISPER_DECIBELS_PER_SECOND = 100


def find_word_boundaries(
    engine: Engine,
    waveform: Waveform,
    words: list[str],
    labels: TextLabels,
    is_trusted: bool = False,
    near: Sequence[tuple[int, int]] | None = None,
) -> NDArray[np.int64]:
    """Return the start sample of each of the normalized `words`, followed by the end sample of the last.

    If `near` gives word ranges, boundaries are exact only within the model's maximum clip length of those ranges.
    """
    language, dataset = labels
    rate = engine.spec.mel.fs
    first, last = find_speech_bounds(waveform, rate)
    segments = (
        segment_with_ctc(engine, waveform, (first, last), words, labels, is_trusted) if engine.is_aligned else None
    )
    if not segments:
        segments, language = _segment_with_whisper(engine, waveform, (first, last), "".join(words), language)
    segments = [segment for segment in segments if segment.word_count]
    radius = engine.spec.trained_range.max_seconds * rate
    nearby_mask = _select_nearby_segments(segments, near or [(0, len(words))], radius)
    boundaries: list[int] = []
    for (start, end, word_count), is_nearby in zip(segments, nearby_mask, strict=True):
        segment_words = words[len(boundaries) : len(boundaries) + word_count]
        if is_nearby and segment_words:
            boundaries.append(start)
            boundaries.extend(
                start + _find_inner_boundaries(engine, waveform[start:end], segment_words, (language, dataset))
            )
        else:
            boundaries.extend(np.linspace(start, end, len(segment_words), endpoint=False, dtype=np.int64))
    return np.array([first, *boundaries[1:], last])


def _select_nearby_segments(
    segments: list[AlignedSegment], word_ranges: Sequence[tuple[int, int]], radius: float
) -> NDArray[np.bool_]:
    """Return a mask of the segments within `radius` samples of one with a word in or adjacent to `word_ranges`."""
    starts, ends, word_counts = np.array(segments).T
    word_stops = word_counts.cumsum()
    is_near = np.zeros(len(segments), bool)
    for first_word, stop_word in word_ranges:
        indices = word_stops.searchsorted([first_word - 1, stop_word], side="right")
        first_segment, last_segment = indices.clip(max=len(segments) - 1)
        is_near |= (ends > starts[first_segment] - radius) & (starts < ends[last_segment] + radius)
    return is_near


def _segment_with_whisper(
    engine: Engine, waveform: Waveform, bounds: tuple[int, int], transcript: str, language: str | None
) -> tuple[list[AlignedSegment], str | None]:
    """Split at pauses, and assign words by Whisper's hypotheses. Return the segments and the language."""
    rate = engine.spec.mel.fs
    is_long = bounds[1] - bounds[0] > WINDOW_SECONDS * rate
    spans = split_at_pauses(waveform, rate, *SEGMENT_SECONDS) if is_long else [bounds]
    clips = [resample_audio(waveform[start:end], rate, SAMPLE_RATE) for start, end in spans]
    language = language or engine.recognizer.detect_language(clips[:3])
    hypotheses = engine.recognizer.transcribe_clips(clips, language)
    if compute_letter_error_rate(transcript, " ".join(hypotheses), language) > MAX_ALIGNMENT_CER:
        raise InputError(
            f"The transcript does not match the audio, which Whisper transcribes as '{' '.join(hypotheses)[:200]}'."
        )
    counts = [len(split_written_words(part)) for part in split_transcript_by_segments(transcript, hypotheses, language)]
    return [AlignedSegment(start, end, count) for (start, end), count in zip(spans, counts, strict=True)], language


def _find_inner_boundaries(
    engine: Engine, waveform: Waveform, words: list[str], labels: TextLabels
) -> NDArray[np.int64]:
    """Return the sample positions between `words`, each moved to a level minimum near the aligned boundary."""
    rate = engine.spec.mel.fs
    if engine.is_aligned:
        boundaries = _align_word_boundaries(engine, waveform, words, labels)
        distance_penalty = ALIGNER_DECIBELS_PER_SECOND
    else:
        boundaries = engine.recognizer.find_word_starts(resample_audio(waveform, rate, SAMPLE_RATE), words, labels[0])[
            1:
        ]
        distance_penalty = WHISPER_DECIBELS_PER_SECOND
    decibels = compute_levels(waveform, rate)
    times = (np.arange(len(decibels)) + 0.5) * get_step_samples(rate) / rate
    quietest = [times[(decibels + distance_penalty * np.abs(times - time)).argmin()] for time in boundaries]
    return np.maximum.accumulate(np.array(quietest) * rate).astype(np.int64)


def _align_word_boundaries(engine: Engine, waveform: Waveform, words: list[str], labels: TextLabels) -> list[float]:
    """Return the midpoint of the separator between each two `words`, in seconds."""
    language, dataset = labels
    has_languages = any(engine.frontend.tokenizer.languages)
    labels = engine.frontend.resolve_labels(language if has_languages else None, dataset)
    ids = engine.encode_text("".join(words).strip(), labels)
    mel = engine.compute_mel(waveform)
    if len(ids) > len(mel):
        raise InputError(f"The audio is too short for '{''.join(words)[:200]}'. Check the transcript.")
    with torch.no_grad():
        durations = engine.model.flow.align(engine.to_tensor(ids), mel)
    token_ends = [0, *durations.cumsum(dim=0).tolist()]

    def get_end_frame(text: str) -> int:
        return token_ends[min(len(engine.encode_text(text, labels)), len(ids))]

    return [
        (get_end_frame(prefix.rstrip()) + get_end_frame(prefix)) / 2 / engine.frame_rate
        for prefix in accumulate(words[:-1])
    ]
