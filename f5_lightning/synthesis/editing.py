"""Replaces words in a recording. Every sample outside the new words and their cross-fades is unchanged."""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from f5_lightning.asr.matching import extract_letters, split_written_words
from f5_lightning.asr.whisper import WINDOW_SECONDS
from f5_lightning.audio.io import Recording, Waveform, resample_audio
from f5_lightning.audio.samples import Channels, detect_polarities, downmix_channels
from f5_lightning.audio.vad import find_speech_bounds
from f5_lightning.errors import InputError
from f5_lightning.model.durations import scale_durations
from f5_lightning.synthesis.chunk import InfillRequest
from f5_lightning.synthesis.duration_estimation import estimate_text_length
from f5_lightning.synthesis.engine import Engine
from f5_lightning.synthesis.forced_alignment import find_word_boundaries
from f5_lightning.synthesis.options import Options
from f5_lightning.synthesis.reference import MIN_SECONDS, compute_gain
from f5_lightning.text.frontend import TextLabels

MAX_EDITED_SECONDS = 3600.0
CROSS_FADE_SECONDS = 0.01
MIN_INFILL_SECONDS = 0.06
MIN_CONTEXT_SECONDS = 2.0
VOCODED_CONTEXT_SECONDS = 1.0
MARGIN_SECONDS = (0.16, 0.1)
"""Regenerated before and after the old words. The aligner's boundaries lag, and would leave the words' onset."""


class Change(NamedTuple):
    old: str
    new: str
    start: float
    end: float
    """`start` and `end` bound the old words in the original recording, in seconds."""
    seconds: float
    """The duration of the new words."""


class _WordEdit(NamedTuple):
    """The transcript's words from `first` to before `stop` become the text `new`."""

    first: int
    stop: int
    new: str


class _EditRegion(NamedTuple):
    """The texts before, in and after a change, and the four samples that bound them."""

    texts: tuple[str, str, str]
    bounds: tuple[int, int, int, int]
    new_text: str
    margins: tuple[int, int] = (0, 0)
    """The frame counts of the preceding and following words that are also regenerated."""


def edit_recording(
    engine: Engine,
    recording: Recording,
    transcript: str,
    corrected: str,
    times: Sequence[tuple[float, float]] | None,
    options: Options,
) -> tuple[Recording, list[Change]]:
    labels = engine.frontend.resolve_labels(options.language, options.dataset)
    old = _normalize_words(engine, transcript, labels, "the transcript")
    new = _normalize_words(engine, corrected, labels, "the corrected transcript")
    edits = _diff_words(old, new)
    rate = engine.spec.mel.fs
    waveform = recording.to_mono(rate)
    spans = _convert_times_to_samples(times, len(edits), len(waveform), rate)

    segments = []
    changes = []
    position = 0
    ratio = recording.sample_rate / rate
    fade = round(CROSS_FADE_SECONDS * recording.sample_rate)
    hop = engine.spec.mel.hop_length
    regions = _locate_regions(engine, waveform, old, edits, spans, labels)
    if engine.is_aligned and not spans:
        regions = _add_margins(engine, regions)
    for region in regions:
        replaced = (region.bounds[1] - region.margins[0] * hop, region.bounds[2] + region.margins[1] * hop)
        start, end = (min(round(bound * ratio), recording.samples.shape[1]) for bound in replaced)
        generated = resample_audio(
            _synthesize_region(engine, waveform, region, labels, options), rate, recording.sample_rate
        )
        channels = _compute_channel_gains(recording, region, ratio)[:, None] * generated
        segments.append(recording.samples[:, position:start])
        segments.append(_apply_cross_fades(channels, recording.samples, start, end, fade))
        seconds = (samples / recording.sample_rate for samples in (start, end, len(generated)))
        changes.append(Change(region.texts[1].strip(), region.new_text.strip(), *seconds))
        position = end
    segments.append(recording.samples[:, position:])
    return recording._replace(samples=np.concatenate(segments, axis=1)), changes


def _normalize_words(engine: Engine, text: str, labels: TextLabels, role: str) -> list[str]:
    words = split_written_words(engine.frontend.normalize_text(text, *labels))
    if not engine.encode_text("".join(words), labels, role):
        raise InputError(f"{role} is empty.")
    return words


def _diff_words(old: list[str], new: list[str]) -> list[_WordEdit]:
    """Return the edits that turn `old` into `new`, ignoring case and punctuation."""
    before = [extract_letters(word, None) for word in old]
    after = [extract_letters(word, None) for word in new]
    # Minimum edit distance, because difflib's longest matches pair a repeated phrase with a distant occurrence.
    opcodes = Levenshtein.opcodes(before, after)
    edits = []
    for is_equal, group in groupby(opcodes, key=lambda opcode: opcode.tag == "equal"):
        run = list(group)
        if not is_equal:
            new_text = "".join(new[run[0].dest_start : run[-1].dest_end])
            edits.append(_WordEdit(run[0].src_start, run[-1].src_end, new_text))
    if not edits:
        raise InputError("The two transcripts have the same words, so there is nothing to change.")
    return edits


def _convert_times_to_samples(
    times: Sequence[tuple[float, float]] | None, count: int, length: int, rate: int
) -> list[list[int]]:
    if not times:
        return []
    flat = [0, *(time for span in times for time in span), length / rate + 0.01]
    if len(times) != count or not all(earlier <= later for earlier, later in pairwise(flat)):
        raise InputError(
            f"The transcripts differ in {count} place(s). Pass a start and an end for each, in order and within the "
            f"recording's {length / rate:.2f} s."
        )
    return [[min(round(time * rate), length) for time in span] for span in times]


def _locate_regions(
    engine: Engine,
    waveform: Waveform,
    words: list[str],
    edits: list[_WordEdit],
    spans: list[list[int]],
    labels: TextLabels,
) -> list[_EditRegion]:
    rate = engine.spec.mel.fs
    limit = engine.spec.trained_range.max_seconds
    first, last = find_speech_bounds(waveform, rate)
    if last - first < MIN_SECONDS * rate:
        raise InputError("The recording is silent.")
    # An F5 model takes all of a short recording as context, so with given times it needs no alignment.
    uses_full_context = bool(spans) and not engine.is_aligned and last - first <= WINDOW_SECONDS * rate
    if uses_full_context:
        boundaries = np.array([first, *[0] * (len(words) - 1), last])
    else:
        changed = [(edit.first, edit.stop) for edit in edits]
        boundaries = find_word_boundaries(engine, waveform, words, labels, is_trusted=bool(spans), near=changed)
    seconds_per_character = (last - first) / rate / max(estimate_text_length("".join(words)), 1)

    regions = []
    for index, (first_word, stop_word, new) in enumerate(edits):
        start, end = spans[index] if spans else (boundaries[first_word], boundaries[stop_word])
        new_seconds = estimate_text_length(new) * seconds_per_character
        if new_seconds > max(limit, 2 * MIN_CONTEXT_SECONDS):
            raise InputError(f"'{new[:80]}' exceeds the model's maximum duration. Make smaller changes, or use synth.")
        max_context_samples = max(limit - new_seconds, MIN_CONTEXT_SECONDS) * rate
        left, right = (
            (0, len(words))
            if uses_full_context
            else _select_context(boundaries, first_word, stop_word, max_context_samples)
        )
        if (left, right) == (first_word, stop_word):
            raise InputError("Every word changes, so there is no context. Use synth with this audio as the reference.")
        texts = ("".join(words[left:first_word]), "".join(words[first_word:stop_word]), "".join(words[stop_word:right]))
        context_start = min(boundaries[left], start) if left < first_word else start
        context_end = max(boundaries[right], end) if right > stop_word else end
        regions.append(_EditRegion(texts, (int(context_start), int(start), int(end), int(context_end)), new))
    return regions


def _add_margins(engine: Engine, regions: list[_EditRegion]) -> list[_EditRegion]:
    """Each margin is limited to half of the context, and to half of the distance to the adjacent change."""
    hop = engine.spec.mel.hop_length
    max_frames_before, max_frames_after = (round(seconds * engine.frame_rate) for seconds in MARGIN_SECONDS)
    widened = []
    for index, region in enumerate(regions):
        first, start, end, last = region.bounds
        if index > 0:
            first = max(first, regions[index - 1].bounds[2])
        if index + 1 < len(regions):
            last = min(last, regions[index + 1].bounds[1])
        before = min(max_frames_before, (start - first) // hop // 2)
        after = min(max_frames_after, (last - end) // hop // 2)
        widened.append(region._replace(margins=(before, after)))
    return widened


def _select_context(
    boundaries: NDArray[np.int64], first: int, stop: int, max_context_samples: float
) -> tuple[int, int]:
    """Extend the word range `first` to `stop` equally on both sides, by at most `max_context_samples` samples."""
    count = len(boundaries) - 1
    left = first
    right = stop
    while (left, right) != (0, count):
        is_left_shorter = boundaries[first] - boundaries[left] <= boundaries[right] - boundaries[stop]
        extends_left = left > 0 and (right == count or is_left_shorter)
        wider = (left - 1, right) if extends_left else (left, right + 1)
        added = boundaries[first] - boundaries[wider[0]] + boundaries[wider[1]] - boundaries[stop]
        if added > max_context_samples and (left, right) != (first, stop):
            break
        left, right = wider
    return left, right


def _synthesize_region(
    engine: Engine, waveform: Waveform, region: _EditRegion, labels: TextLabels, options: Options
) -> Waveform:
    left, old, right = region.texts
    first, start, end, last = region.bounds
    hop = engine.spec.mel.hop_length
    gain = compute_gain(engine, np.concatenate([waveform[first:start], waveform[end:last]]))
    # Each side is a multiple of `hop`, so the infill span is frame-aligned. Neither side includes the old words.
    before = _compute_full_frames(engine, gain * waveform[first + (start - first) % hop : start])
    after = _compute_full_frames(engine, gain * waveform[end:last])
    ids = [
        _encode_with_separator(engine, left.strip(), region.new_text.strip() or right, labels),
        _encode_with_separator(engine, region.new_text.strip(), right.strip() or right, labels),
        _encode_with_separator(engine, right.strip(), "", labels),
    ]
    min_frames = round(MIN_INFILL_SECONDS * engine.frame_rate)
    durations = None
    if engine.is_aligned:
        durations = _plan_edit_durations(engine, ids, before, after, options.speed)
        frames = max(sum(durations) - len(before) - len(after), min_frames)
        last_new_token = max(0, len(ids[0]) + len(ids[1]) - 1)
        durations[last_new_token] += len(before) + frames + len(after) - sum(durations)
    else:
        frames_per_character = (last - first) / hop / max(estimate_text_length(left + old + right), 1)
        pauses = (
            max(0.0, (end - start) / hop - frames_per_character * estimate_text_length(old)) if region.new_text else 0
        )
        frames = max(
            min_frames,
            round(pauses + frames_per_character * (estimate_text_length(region.new_text) + 1) / options.speed),
        )
    before = before[: len(before) - region.margins[0]]
    after = after[region.margins[1] :]
    frames += sum(region.margins)
    request = InfillRequest(before, frames, after, [*ids[0], *ids[1], *ids[2]], durations, options.seed)
    (mel,) = engine.generate_mels([request], options)
    # Vocode with the adjacent frames as context, to avoid edge artifacts.
    margin = round(VOCODED_CONTEXT_SECONDS * engine.frame_rate)
    left_context = before[-margin:]
    vocoded = engine.vocode_mel(torch.cat([left_context, mel, after[:margin]]), gain)
    return vocoded[len(left_context) * hop : (len(left_context) + frames) * hop]


def _compute_full_frames(engine: Engine, waveform: Waveform) -> Tensor:
    hop = engine.spec.mel.hop_length
    padded = np.pad(waveform, (0, max(0, hop - len(waveform))))
    return engine.compute_mel(padded)[: len(waveform) // hop]


def _encode_with_separator(engine: Engine, text: str, following: str, labels: TextLabels) -> list[int]:
    ids = engine.encode_text(text, labels)
    return ids + engine.frontend.get_separator_ids(text, following) if ids and following else ids


@torch.no_grad()
def _plan_edit_durations(
    engine: Engine, ids: list[list[int]], before: Tensor, after: Tensor, speed: float
) -> list[int]:
    """Align the tokens on both sides, and predict the new tokens' durations at the same speaking rate."""
    duration_model = engine.model.flow.duration_model
    assert duration_model is not None
    left, new, right = ids
    if len(left) > len(before) or len(right) > len(after):
        raise InputError("The words beside a change do not fit in the audio there. Check the transcript and the times.")
    tokens = engine.to_tensor([*left, *new, *right])
    target = slice(len(left), len(left) + len(new))
    scaled = scale_durations(duration_model.predict_durations(tokens).tolist(), target, len(before) + len(after), speed)
    left_durations = duration_model.align_tokens(tokens, before, slice(target.start)).tolist() if left else []
    right_durations = duration_model.align_tokens(tokens, after, slice(target.stop, None)).tolist() if right else []
    return [*left_durations, *scaled, *right_durations]


def _compute_channel_gains(recording: Recording, region: _EditRegion, ratio: float) -> NDArray[np.float32]:
    """Return each channel's signed gain relative to the downmix, measured in the old words or around an insertion."""
    first, start, end, last = (round(bound * ratio) for bound in region.bounds)
    has_old_words = end - start >= MIN_INFILL_SECONDS * recording.sample_rate
    samples = recording.samples[:, start:end] if has_old_words else recording.samples[:, first:last]
    mixed_level = downmix_channels(samples).std()
    if len(samples) == 1 or not mixed_level:
        return np.ones(len(samples), np.float32)
    return detect_polarities(recording.samples[:, first:last]) * samples.std(axis=1) / mixed_level


def _apply_cross_fades(generated: Channels, samples: Channels, start: int, end: int, fade: int) -> Channels:
    """Return `generated`, cross-faded with `samples` after `start` and before `end`."""
    result = generated.clip(-1, 1)
    length = generated.shape[1]
    fade = min(fade, length // 2, samples.shape[1] - start, end)
    ramp = np.linspace(0, 1, fade, dtype=np.float32)
    result[:, :fade] += (1 - ramp) * (samples[:, start : start + fade] - result[:, :fade])
    result[:, length - fade :] += ramp * (samples[:, end - fade : end] - result[:, length - fade :])
    return result
