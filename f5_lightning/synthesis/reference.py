"""Prepares a reference recording and its transcript as a prompt."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import ArrayLike

from f5_lightning.asr.matching import split_written_words
from f5_lightning.asr.whisper import SAMPLE_RATE
from f5_lightning.audio.io import Recording, Waveform, compute_rms, decode_audio, resample_audio
from f5_lightning.audio.samples import apply_fades
from f5_lightning.audio.vad import compute_levels, find_speech_bounds, split_at_pauses, trim_long_pauses
from f5_lightning.errors import InputError
from f5_lightning.synthesis.chunk import Voice
from f5_lightning.synthesis.duration_estimation import estimate_text_length
from f5_lightning.synthesis.engine import Engine
from f5_lightning.synthesis.forced_alignment import find_word_boundaries
from f5_lightning.text.frontend import TextLabels

MIN_SECONDS = 0.2
MAX_SECONDS = 300.0
# A reference is too long if it exceeds this fraction of the model's longest training clip.
MAX_CLIP_FRACTION = 2 / 3
# A shorter reference is not truncated if it fits. Truncation requires Whisper, unless the model has an aligner.
TRUNCATION_SECONDS = 12.0
ALIGNED_TRUNCATION_SECONDS = 3.0
MIN_CHUNK_BUDGET_SECONDS = 2.0
# The silence that is kept before and after the speech.
LEADING_SILENCE_SECONDS = 0.03
TRAILING_SILENCE_SECONDS = 0.1
SILENCE_RMS_THRESHOLD = 1e-4
MAX_NOISE_FLOOR = 3e-4
MIN_LETTERS_PER_SECOND = 1.0
MAX_LETTERS_PER_SECOND = 45.0
_ENDS_CLAUSE = regex.compile(r"\p{P}\s*$")
_ENDS_SENTENCE = regex.compile(r"[\p{Sentence_Terminal}…][\p{Pe}\p{Pf}\"']*$")
_ENDS_IN_CJK = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]\W*$")
log = logging.getLogger(__name__)

Audio = str | Path | tuple[ArrayLike, int]
"""A file, or mono samples between -1 and 1 with their rate."""


class ReferenceTranscription(NamedTuple):
    """The part of a reference within the model's length limit, and its Whisper transcription."""

    waveform: Waveform
    text: str
    is_truncated: bool


def prepare_voice(
    engine: Engine, audio: Audio, text: str | None, labels: TextLabels, max_seconds: float | None = None
) -> Voice:
    """Without `text`, Whisper transcribes `audio`. `max_seconds` can truncate it below the model's limit."""
    if engine.unit_transcriber:
        return _prepare_unit_voice(engine, audio, labels, max_seconds)
    if text is None or not text.strip():
        return _prepare_transcribed_voice(engine, audio, labels, max_seconds)
    waveform = _load_waveform(engine, audio)
    text = _validate_transcript(engine, waveform, text, labels, _describe_reference(audio))
    kept_seconds = _get_truncation_seconds(engine, waveform, max_seconds)
    if kept_seconds:
        waveform, text = _truncate_reference(engine, waveform, text, labels, kept_seconds)
        log.info("Only the start of %s is used: %s", _describe_reference(audio), text)
    voice = build_voice(engine, waveform, _terminate_sentence(engine, text, labels), labels)
    return replace(voice, is_truncated=bool(kept_seconds))


def transcribe_reference(
    engine: Engine, audio: Audio, labels: TextLabels, max_seconds: float | None = None
) -> ReferenceTranscription:
    language, _ = labels
    waveform = _load_waveform(engine, audio)
    kept_seconds = _get_truncation_seconds(engine, waveform, max_seconds)
    waveform = _select_excerpt(engine, waveform, kept_seconds)
    resampled = resample_audio(waveform, engine.spec.mel.fs, SAMPLE_RATE)
    (text,) = engine.recognizer.transcribe_clips([resampled], language)
    return ReferenceTranscription(waveform, text, is_truncated=bool(kept_seconds))


def check_not_silent(waveform: Waveform, rate: int, name: str) -> None:
    first, last = find_speech_bounds(waveform, rate)
    if compute_rms(waveform[first:last]) < SILENCE_RMS_THRESHOLD:
        raise InputError(f"{name} is silent. Use a recording of speech.")
    if last - first < MIN_SECONDS * rate:
        raise InputError(f"{name} has only {(last - first) / rate:.2f} s of sound. Use a few seconds of speech.")


def build_voice(engine: Engine, waveform: Waveform, text: str | None, labels: TextLabels) -> Voice:
    """If `text` is None, the speech units of `waveform` are used as the text."""
    rate = engine.spec.mel.fs
    first, last = find_speech_bounds(waveform, rate)
    gain = compute_gain(engine, waveform[first:last])
    trimmed = _trim_silence(waveform * gain, first, last, rate)
    mel = engine.compute_mel(trimmed)
    if not text:
        (text,) = engine.encode_units([trimmed])
    ids = engine.encode_text(text, labels)
    if len(ids) > len(mel):
        raise InputError(f"the reference is too short for its transcript of {len(ids)} tokens.")
    seconds = (last - first) / rate
    seconds_per_character = seconds / max(estimate_text_length(text), 1)
    return Voice(mel, ids, text, seconds_per_character, gain)


def compute_gain(engine: Engine, speech: Waveform) -> float:
    """Return the factor that raises the RMS level of `speech` to `min_loudness`, or 1 if it is already above."""
    level = max(compute_rms(speech), SILENCE_RMS_THRESHOLD)
    return max(1.0, engine.spec.trained_range.min_loudness / level)


def load_recording(audio: Audio, max_seconds: float) -> Recording:
    if not isinstance(audio, tuple):
        return decode_audio(audio, max_seconds)
    samples = np.asarray(audio[0])
    rate = audio[1]
    is_mono_float = samples.ndim == 1 and samples.dtype.kind == "f"
    if not is_mono_float or not np.isfinite(samples).all() or rate < 1000:
        raise InputError("Pass the audio as a file, or as (samples, rate) with one row of finite floats.")
    if len(samples) > max_seconds * rate:
        raise InputError(f"the audio lasts {len(samples) / rate:.0f} s, over the limit of {max_seconds:.0f} s")
    return Recording(samples[None].astype(np.float32), int(rate), 0.0)


def _prepare_unit_voice(engine: Engine, audio: Audio, labels: TextLabels, max_seconds: float | None) -> Voice:
    waveform = _load_waveform(engine, audio)
    kept_seconds = _get_truncation_seconds(engine, waveform, max_seconds)
    return build_voice(engine, _select_excerpt(engine, waveform, kept_seconds), None, labels)


def _prepare_transcribed_voice(engine: Engine, audio: Audio, labels: TextLabels, max_seconds: float | None) -> Voice:
    transcription = transcribe_reference(engine, audio, labels, max_seconds)
    log.info("Whisper transcribed %s as: %s", _describe_reference(audio), transcription.text)
    text = _validate_transcript(engine, transcription.waveform, transcription.text, labels, _describe_reference(audio))
    voice = build_voice(engine, transcription.waveform, _terminate_sentence(engine, text, labels), labels)
    return replace(voice, is_truncated=transcription.is_truncated)


def _describe_reference(audio: Audio) -> str:
    return "the reference audio" if isinstance(audio, tuple) else f"the reference {audio}"


def _load_waveform(engine: Engine, audio: Audio) -> Waveform:
    rate = engine.spec.mel.fs
    waveform = load_recording(audio, MAX_SECONDS).to_mono(rate)
    waveform = trim_long_pauses(waveform, rate)
    check_not_silent(waveform, rate, _describe_reference(audio))
    return waveform


def _measure_speech_seconds(engine: Engine, waveform: Waveform) -> float:
    first, last = find_speech_bounds(waveform, engine.spec.mel.fs)
    return (last - first) / engine.spec.mel.fs


def _get_truncation_seconds(engine: Engine, waveform: Waveform, max_seconds: float | None) -> float | None:
    """Return the length to truncate the reference to, or None if it needs no truncation."""
    seconds = _measure_speech_seconds(engine, waveform)
    max_reference_seconds = _get_max_reference_seconds(engine)
    limits = []
    if seconds > max_reference_seconds:
        half_clip_seconds = max(engine.spec.trained_range.max_seconds, max_reference_seconds) / 2
        limits.append(min(half_clip_seconds, TRUNCATION_SECONDS))
    if max_seconds and seconds > max_seconds:
        limits.append(max_seconds)
    return min(limits, default=None)


def _get_max_reference_seconds(engine: Engine) -> float:
    clip_seconds = engine.spec.trained_range.max_seconds
    truncation_threshold = ALIGNED_TRUNCATION_SECONDS if engine.is_aligned else TRUNCATION_SECONDS
    length_limit = max(MAX_CLIP_FRACTION * clip_seconds, truncation_threshold)
    budget_limit = max(clip_seconds - MIN_CHUNK_BUDGET_SECONDS, ALIGNED_TRUNCATION_SECONDS)
    return min(length_limit, budget_limit)


def _select_excerpt(engine: Engine, waveform: Waveform, seconds: float | None) -> Waveform:
    """Split at pauses into segments of at most `seconds`, and return the longest of the first three."""
    if not seconds:
        return waveform
    spans = split_at_pauses(waveform, engine.spec.mel.fs, seconds / 2, seconds)
    start, end = max(spans[:3], key=np.ptp)
    return waveform[start:end]


def _validate_transcript(engine: Engine, waveform: Waveform, text: str, labels: TextLabels, name: str) -> str:
    """Return the normalized `text`, after checking its symbols and its length against the speech duration."""
    text = engine.frontend.normalize_text(text, *labels)
    if not engine.encode_text(text, labels, "the reference text"):
        raise InputError("the reference text is empty, or has nothing to say.")
    seconds = _measure_speech_seconds(engine, waveform)
    letters_per_second = estimate_text_length(text) / seconds
    if not MIN_LETTERS_PER_SECOND <= letters_per_second <= MAX_LETTERS_PER_SECOND:
        mismatch = "too short" if letters_per_second > MAX_LETTERS_PER_SECOND else "too long"
        raise InputError(
            f"{name} has {seconds:.1f} s of sound, {mismatch} for its transcript of {len(text)} characters. "
            "Pass exactly what it says, or no transcript."
        )
    return text


def _trim_silence(waveform: Waveform, first: int, last: int, rate: int) -> Waveform:
    """Return the speech with a short silence, so that the model does not continue the reference's last word."""
    start = max(0, first - int(LEADING_SILENCE_SECONDS * rate))
    end = last + int(TRAILING_SILENCE_SECONDS * rate)
    trimmed = waveform[start:end]
    if end <= len(waveform):
        return trimmed
    # Pad with noise, because the log-mel of digital silence is far outside the range of real recordings.
    quietest_decibels = float(compute_levels(waveform, rate).min())
    floor = min(MAX_NOISE_FLOOR, 10 ** (quietest_decibels / 20))
    silence = np.random.default_rng(0).normal(0, floor, end - len(waveform)).astype(np.float32)
    return np.concatenate([apply_fades(trimmed, rate), silence])


def _truncate_reference(
    engine: Engine, waveform: Waveform, text: str, labels: TextLabels, seconds: float
) -> tuple[Waveform, str]:
    """Keep the words within `seconds`, ending at a punctuation mark if there is one in the second half."""
    words = split_written_words(text)
    try:
        boundaries = find_word_boundaries(engine, waveform, words, labels)
    except InputError as error:
        raise InputError(
            f"The reference is too long for this model. Pass {seconds:.0f} s of it. Truncation failed: {error}"
        ) from error
    # The fraction of `seconds` elapsed at the end of each word.
    fractions = (boundaries[1:] - boundaries[0]) / (seconds * engine.spec.mel.fs)
    indices_within_limit = [index for index, fraction in enumerate(fractions) if fraction <= 1]
    clause_ends = [
        index for index in indices_within_limit if fractions[index] > 0.5 and _ENDS_CLAUSE.search(words[index])
    ]
    count = max(clause_ends or indices_within_limit, default=0) + 1
    return waveform[: boundaries[count]], "".join(words[:count]).strip()


def _terminate_sentence(engine: Engine, text: str, labels: TextLabels) -> str:
    """Append a period, unless `text` already ends a sentence or the vocabulary has no period."""
    if _ENDS_SENTENCE.search(text):
        return text
    language, _ = labels
    _, unknown_before = engine.frontend.encode_text(text, language)
    stops = "。." if _ENDS_IN_CJK.search(text) else ".।。"
    for stop in stops:
        terminated = text.rstrip(",;:，；：、") + stop
        _, unknown = engine.frontend.encode_text(terminated, language)
        if unknown <= unknown_before:
            return terminated
    return text
