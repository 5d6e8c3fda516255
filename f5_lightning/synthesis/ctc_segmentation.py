"""Splits a long recording and its transcript into matching segments, with a turbo model's CTC aligner.

A single forced alignment takes time quadratic in the length. So the recording is first decoded greedily, and is split
at the word boundaries inside the longest matches between the hypothesis and the transcript.
"""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from f5_lightning.audio.io import Waveform
from f5_lightning.model.ctc_aligner import BLANK, PATCH_SIZE, CtcAligner
from f5_lightning.synthesis.engine import Engine
from f5_lightning.text.frontend import TextLabels

MAX_ALIGNMENT_SECONDS = 120.0
"""The maximum length of a single forced alignment."""
DECODING_WINDOW_SECONDS = 20.0
SEGMENT_SECONDS = (10.0, 30.0)
MAX_TOKEN_ERROR_RATE = 0.65


class AlignedSegment(NamedTuple):
    start: int
    end: int
    word_count: int


class _Anchor(NamedTuple):
    sample: int
    word_index: int
    match_length: int
    """The number of consecutive tokens that match the transcript, on the side of the anchor that has fewer."""


def segment_with_ctc(
    engine: Engine,
    waveform: Waveform,
    bounds: tuple[int, int],
    words: Sequence[str],
    labels: TextLabels,
    is_trusted: bool,
) -> list[AlignedSegment] | None:
    """Return segments that cover the samples within `bounds`, or None if the transcript cannot be aligned.

    If `is_trusted` and no anchor is found, the recording is one segment, up to `MAX_ALIGNMENT_SECONDS`.
    """
    first, last = bounds
    rate = engine.spec.mel.fs
    aligner = engine.model.flow.conditioner.ctc_aligner
    is_long = last - first > SEGMENT_SECONDS[1] * rate
    anchors = []
    if is_long and aligner is not None:
        decoded_ids, samples = _decode_recording(engine, aligner, waveform, bounds)
        encode_word = cache(lambda word: engine.encode_text(word, labels))
        anchors = _select_anchors(
            _find_anchors([encode_word(word) for word in words], decoded_ids, samples), bounds, rate
        )
    if is_long and not anchors and not is_trusted:
        return None
    anchors = [_Anchor(first, 0, 0), *anchors, _Anchor(last, len(words), 0)]
    segments = [
        AlignedSegment(anchor.sample, next_anchor.sample, next_anchor.word_index - anchor.word_index)
        for anchor, next_anchor in pairwise(anchors)
    ]
    return (
        segments if all(segment.end - segment.start <= MAX_ALIGNMENT_SECONDS * rate for segment in segments) else None
    )


@torch.no_grad()
def decode_greedy(aligner: CtcAligner, mel: Tensor) -> tuple[Tensor, Tensor]:
    """Return the token ids of the best CTC path through `mel` [T, M], and the frame at which each token starts."""
    classes = aligner(mel[None].float(), torch.tensor([len(mel)], device=mel.device))[0].argmax(dim=-1)
    is_new = classes.diff(prepend=classes.new_tensor([BLANK])) != 0
    patches = (is_new & (classes != BLANK)).nonzero()[:, 0]
    return classes[patches] - 1, patches * PATCH_SIZE


def _decode_recording(
    engine: Engine, aligner: CtcAligner, waveform: Waveform, bounds: tuple[int, int]
) -> tuple[list[int], list[int]]:
    """Return the greedily decoded token ids, and the sample at which each starts."""
    first, last = bounds
    count = round((last - first) / (DECODING_WINDOW_SECONDS * engine.spec.mel.fs))
    boundaries = [first + (last - first) * number // count for number in range(count + 1)]
    ids = []
    samples = []
    for start, end in pairwise(boundaries):
        token_ids, frames = decode_greedy(aligner, engine.compute_mel(waveform[start:end]))
        ids += token_ids.tolist()
        samples += (start + frames * engine.spec.mel.hop_length).tolist()
    return ids, samples


def _find_anchors(word_ids: list[list[int]], decoded_ids: list[int], samples: list[int]) -> list[_Anchor]:
    """Return an anchor for each word start inside a run of decoded tokens that match the transcript."""
    transcript_ids = [token for ids in word_ids for token in ids]
    word_starts = [0, *accumulate(map(len, word_ids))]
    edits = Levenshtein.editops(transcript_ids, decoded_ids)
    if len(edits) > MAX_TOKEN_ERROR_RATE * max(len(transcript_ids), len(decoded_ids)):
        return []
    anchors = []
    for run in edits.as_matching_blocks():
        for word in range(bisect_left(word_starts, run.a + 1), bisect_left(word_starts, run.a + run.size)):
            offset = word_starts[word] - run.a
            sample = (samples[run.b + offset - 1] + samples[run.b + offset]) // 2
            anchors.append(_Anchor(sample, word, min(offset, run.size - offset)))
    return anchors


def _select_anchors(anchors: list[_Anchor], bounds: tuple[int, int], rate: int) -> list[_Anchor]:
    """Select the anchor with the longest match within `SEGMENT_SECONDS` of the previous one, or else the next one."""
    position, last = bounds
    min_samples, max_samples = (round(seconds * rate) for seconds in SEGMENT_SECONDS)
    samples = [anchor.sample for anchor in anchors]
    selected = []
    while last - position > max_samples:
        start = bisect_left(samples, position + min_samples)
        stop = max(start + 1, bisect_left(samples, min(position + max_samples, last - min_samples)))
        if start == len(anchors):
            break
        selected.append(max(anchors[start:stop], key=lambda anchor: anchor.match_length))
        position = selected[-1].sample
    return selected
