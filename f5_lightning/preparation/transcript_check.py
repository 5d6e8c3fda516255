"""Checking each transcript against its audio: with the corpus aligner, and for `--check-asr` with Whisper too."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from f5_lightning.asr.matching import TranscriptDifference, diff_transcripts
from f5_lightning.asr.whisper import WINDOW_SECONDS
from f5_lightning.data.audio_keys import hash_text
from f5_lightning.data.limits import MAX_SECONDS
from f5_lightning.data.manifest import ProblemKind
from f5_lightning.data.selection import select_lowest_hashes
from f5_lightning.data.workers import map_in_workers
from f5_lightning.errors import InputError
from f5_lightning.preparation.asr_cache import TranscriptionCache
from f5_lightning.preparation.audit import Audit
from f5_lightning.preparation.corpus_aligner import AlignmentScore, CorpusAligner, Word, to_aligner_words
from f5_lightning.preparation.rows import MelSource
from f5_lightning.preparation.text_checks import has_phonetic_spelling

MIN_CLIPS = 40
MIN_MINUTES = 5
MAX_FITTED_CLIPS = 10_000
MAX_CHECKED_SECONDS = 60.0  # the work grows with the square of a clip's length
HELD_OUT_FRACTION = 0.05
HELD_OUT_RANGE = (16, 100)
MIN_UNSEEN_CLIPS = 8
MIN_HELD_OUT_ACCURACY = 0.8
MIN_REUSE_OVERLAP = 0.9
MAX_UNSEEN_RATIO = 1.2
MIN_GROUP_CLIPS = 30
# For `mean_cost`, `deletion_gain` and `insertion_gain`, the threshold is
# median + multiplier * (upper quartile - median), and at least MIN_THRESHOLDS.
THRESHOLD_MULTIPLIERS = np.array([4.5, 5.5, 5.0])
MIN_THRESHOLDS = np.array([0.7, 8.0, 7.0])
QUOTED_WORDS = 8
UNCHECKED_MESSAGE = "Transcripts were not checked against their audio"
# Whisper misrecognizes a word in most sentences, so without the aligner only larger differences are flagged.
MIN_DISTANCE_ASR_ONLY = 5
MIN_WORDS_ASR_ONLY = 3
MIN_DISTANCE_WITH_ALIGNER = 3
MIN_LOG_LIKELIHOOD_RATIO = 8.0
log = logging.getLogger(__name__)


class TranscriptValidator:
    """Holds an `aligner` that passed validation on held-out clips, or else a `skip_reason`."""

    def __init__(self, audit: Audit, cache: Path) -> None:
        self.aligner: CorpusAligner | None = None
        self.skip_reason = ""
        self._swapped_scores: list[AlignmentScore] = []
        self._shortened_scores: list[AlignmentScore] = []
        self._lengthened_scores: list[AlignmentScore] = []
        if not audit.config.listen:
            self.skip_reason = "you passed --no-listen"
        elif audit.config.text.token_type == "units":
            self.skip_reason = "they are speech units"
        else:
            self._load_or_fit_aligner(audit, cache)

    def flag_mismatches(self, audit: Audit) -> None:
        if self.aligner is None:
            audit.notes.append(f"{UNCHECKED_MESSAGE} by the aligner, because {self.skip_reason}.")
            return
        rows, alignment_scores = _score_clips(audit, self.aligner)
        if not len(rows):
            audit.notes.append(f"{UNCHECKED_MESSAGE} by the aligner, because no clip is left that it can check.")
            return
        groups = np.zeros(len(rows), np.uint64)
        is_trained = np.zeros(len(rows), bool)
        training_hashes = set(self.aligner.training_hashes.tolist())
        for position, index in enumerate(rows):
            clip = audit.clips[index]
            groups[position] = hash_text(f"{clip.dataset}\0{clip.language}")
            is_trained[position] = _hash_example(audit, index, audit.normalize_text(clip)) in training_hashes
        thresholds, median_costs = _compute_group_thresholds(alignment_scores, groups, is_trained)
        threshold_ratios = alignment_scores[:, :3] / thresholds
        audit.mismatch_scores[rows] = threshold_ratios.max(axis=1, initial=0)
        for position in np.flatnonzero(audit.mismatch_scores[rows] > 1).tolist():
            index = int(rows[position])
            words = to_aligner_words(audit.normalize_text(audit.clips[index]))
            kind, reason = _describe_mismatch(
                AlignmentScore(*alignment_scores[position]), threshold_ratios[position], median_costs[position], words
            )
            audit.flag_row(kind, index, reason, float(audit.mismatch_scores[index]))
        held_out_thresholds = np.median(thresholds if is_trained.all() else thresholds[~is_trained], axis=0)
        audit.notes.append(self._format_summary(len(rows), int(audit.kept.sum()), held_out_thresholds))

    def _load_or_fit_aligner(self, audit: Audit, cache: Path) -> None:
        texts = _select_training_texts(audit)
        rows = np.array(list(texts), np.int64)
        minutes = audit.measurements["seconds"][rows].sum() / 60
        if len(rows) < MIN_CLIPS or minutes < MIN_MINUTES:
            self.skip_reason = (
                f"it needs {MIN_CLIPS} clips and {MIN_MINUTES} minutes to learn from, and has {len(rows)} and "
                f"{minutes:.1f}"
            )
            return
        hashes = np.array([_hash_example(audit, index, text) for index, text in texts.items()], np.uint64)
        aligner = CorpusAligner.load_checkpoint(cache)
        if aligner is None or not _is_reusable(aligner, hashes):
            log.info("Training an aligner on this corpus to check the transcripts. --no-listen skips that.")
            fitted = ~select_lowest_hashes(audit.clips.arrays["id_hashes"][rows], _compute_held_out_count(len(rows)))
            mels = [audit.get_mel_source(index) for index in rows[fitted]]
            aligner = CorpusAligner.fit_corpus(mels, [texts[index] for index in rows[fitted]], hashes[fitted])
            aligner.save_checkpoint(cache)
        unseen = rows[~np.isin(hashes, aligner.training_hashes)][: HELD_OUT_RANGE[1]]
        self._validate_aligner(aligner, audit, texts, unseen.tolist())

    def _validate_aligner(self, aligner: CorpusAligner, audit: Audit, texts: dict[int, str], unseen: list[int]) -> None:
        """Score the held-out clips in `unseen` against their own transcripts and against corrupted ones."""
        rng = np.random.default_rng(0)
        distinct_texts = sorted(set(texts.values()))
        lengths = np.array([len(text) for text in distinct_texts])
        correct_count = 0
        for index in unseen:
            scores = aligner.compute_log_probs(audit.get_mel_source(index).read_mel())
            words = to_aligner_words(texts[index])
            by_length = np.argsort(np.abs(lengths - len(texts[index])) + rng.random(len(distinct_texts)))
            candidates = (to_aligner_words(distinct_texts[position]) for position in by_length)
            other_words = next(
                (candidate for candidate in candidates if _join_letters(candidate) != _join_letters(words)), words
            )
            reference_score = aligner.score_alignment(scores, words)
            swapped = aligner.score_alignment(scores, other_words)
            if reference_score is None or swapped is None:
                continue
            correct_count += reference_score.mean_cost < swapped.mean_cost
            self._swapped_scores.append(swapped)
            position = int(rng.integers(max(1, len(words) - 1)))
            self._lengthened_scores += filter(
                None, [aligner.score_alignment(scores, words[:position] + other_words[:2] + words[position:])]
            )
            self._shortened_scores += filter(
                None, [aligner.score_alignment(scores, words[:position] + words[position + 2 :])]
            )
        if correct_count >= MIN_HELD_OUT_ACCURACY * len(unseen):
            self.aligner = aligner
        else:
            self.skip_reason = (
                f"it could not learn this corpus: it told the clip's own transcript from another's for only "
                f"{correct_count} of {len(unseen)} held-out clips. The corpus may be too small, or most "
                "transcripts may be wrong"
            )

    def _format_summary(self, checked_count: int, kept_count: int, thresholds: NDArray[np.float64]) -> str:
        def format_detection_rate(alignment_scores: Sequence[AlignmentScore]) -> str:
            count = sum((np.array(score[:3]) > thresholds).any() for score in alignment_scores)
            return f"{count} of {len(alignment_scores)}"

        summary = (
            f"An aligner checked {checked_count} of {kept_count} transcripts against their audio. On held-out clips "
            f"with injected errors, it noticed {format_detection_rate(self._swapped_scores)} swapped transcripts, "
            f"{format_detection_rate(self._lengthened_scores)} with two words added and "
            f"{format_detection_rate(self._shortened_scores)} with two left out. "
            "It often misses a single wrong word."
        )
        if checked_count < kept_count:
            summary += f" It cannot check digits, lone letters or acronyms, or clips of over {MAX_CHECKED_SECONDS:g} s."
        return summary


def _select_training_texts(audit: Audit) -> dict[int, str]:
    """Return the normalized transcripts of the aligner's training rows, by row index."""
    rows = np.flatnonzero(audit.kept & (audit.measurements["seconds"] <= MAX_SECONDS))
    texts = {}
    for index in rows[select_lowest_hashes(audit.clips.arrays["id_hashes"][rows], MAX_FITTED_CLIPS)].tolist():
        with suppress(InputError):  # `Audit.check_text` drops that row
            text = audit.normalize_text(audit.clips[index])
            fits = len(text) <= audit.measurements["frames"][index] // 2
            if fits and any(map(str.isalpha, text)) and has_phonetic_spelling(text):
                texts[index] = text
    return texts


def _hash_example(audit: Audit, index: int, text: str) -> int:
    """Return a hash whose upper 32 bits identify the audio, independent of its path, and the lower 32 bits `text`."""
    record = audit.measurements[index]
    audio = hash_text(f"{audit.store.directory.name} {record['frames']} {record['loudness']:.4g}")
    return (audio >> 32 << 32) | (hash_text(text) >> 32)


def _compute_held_out_count(clips: int) -> int:
    return int(np.clip(HELD_OUT_FRACTION * clips, *HELD_OUT_RANGE))


def _is_reusable(aligner: CorpusAligner, hashes: NDArray[np.uint64]) -> bool:
    """Whether `aligner` was trained on nearly these clips, with a suitable number of unseen clips for validation."""
    overlap_count = np.count_nonzero(np.isin(hashes, aligner.training_hashes))
    held_out = _compute_held_out_count(len(hashes))
    has_overlap = overlap_count >= MIN_REUSE_OVERLAP * max(len(hashes) - held_out, len(aligner.training_hashes))
    # Unseen clips determine their own thresholds, so an error common to many new clips would go undetected.
    unseen_count = np.count_nonzero(~np.isin(hashes >> 32, aligner.training_hashes >> 32))
    return bool(has_overlap and MIN_UNSEEN_CLIPS <= unseen_count <= MAX_UNSEEN_RATIO * held_out)


def _join_letters(words: Sequence[Word]) -> str:
    return "".join(word.letters for word in words).strip()


def _score_clips(audit: Audit, aligner: CorpusAligner) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Return the rows that can be checked, and the `AlignmentScore` fields of each."""
    rows = np.flatnonzero(audit.kept & (audit.measurements["seconds"] <= MAX_CHECKED_SECONDS))
    clips = ((audit.get_mel_source(index), audit.normalize_text(audit.clips[index])) for index in rows.tolist())
    results = map_in_workers(partial(_score_clip, aligner), clips, len(rows), "Aligning", audit.config.workers)
    alignment_scores = np.full((len(rows), len(AlignmentScore._fields)), np.nan, np.float32)
    for position, score in enumerate(results):
        if score:
            alignment_scores[position] = score
    is_measured = ~np.isnan(alignment_scores[:, 0])
    return rows[is_measured], alignment_scores[is_measured]


def _score_clip(aligner: CorpusAligner, clip: tuple[MelSource, str]) -> AlignmentScore | None:
    mel, text = clip
    return (
        aligner.score_alignment(aligner.compute_log_probs(mel.read_mel()), to_aligner_words(text))
        if has_phonetic_spelling(text)
        else None
    )


def _compute_group_thresholds(
    alignment_scores: NDArray[np.float32], groups: NDArray[np.uint64], is_trained: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each clip's three thresholds, and the median `mean_cost` of the clips that determine them."""
    thresholds = np.tile(_compute_thresholds(alignment_scores), (len(alignment_scores), 1))
    median_costs = np.full(len(alignment_scores), float(np.median(alignment_scores[:, 0])))
    for group in np.unique(groups):
        members = groups == group
        if members.sum() >= MIN_GROUP_CLIPS:
            thresholds[members] = _compute_thresholds(alignment_scores[members])
            median_costs[members] = np.median(alignment_scores[members, 0])
    # In a small corpus, clips outside the aligner's training set score worse even with correct transcripts.
    if np.count_nonzero(~is_trained) >= MIN_UNSEEN_CLIPS:
        thresholds[~is_trained] = np.maximum(
            thresholds[~is_trained], _compute_thresholds(alignment_scores[~is_trained])
        )
    return thresholds, median_costs


def _compute_thresholds(alignment_scores: NDArray[np.float32]) -> NDArray[np.float64]:
    median, upper = np.quantile(alignment_scores[:, :3], [0.5, 0.75], axis=0)
    return np.maximum(median + THRESHOLD_MULTIPLIERS * (upper - median), MIN_THRESHOLDS)


def _describe_mismatch(
    score: AlignmentScore, threshold_ratios: NDArray[np.float64], median_cost: float, words: Sequence[Word]
) -> tuple[str, str]:
    """Return the mismatch kind and its message. `median_cost` is the corpus's median `mean_cost`."""
    cost_ratio, deletion_ratio, insertion_ratio = threshold_ratios
    excess = (score.mean_cost - median_cost) * score.letter_count
    is_local = max(score.deletion_gain, score.insertion_gain) > excess / 2
    if max(deletion_ratio, insertion_ratio) <= 1 or (cost_ratio > 1 and not is_local):
        return ProblemKind.TRANSCRIPT_MISMATCH, "the transcript does not seem to be what is said"
    if deletion_ratio > insertion_ratio:
        skipped = words[int(score.deletion_start) : int(score.deletion_end)]
        reason = f"'{_format_excerpt(skipped)}' does not seem to be spoken"
        if score.deletion_end == len(words) and score.deletion_start:
            return "audio ends early", f"{reason}, so the audio may be cut short"
        return "words not spoken", reason
    word_index = int(score.insertion_index)
    location = (
        f"after '{_format_excerpt(words[max(0, word_index - 3) : word_index])}'" if word_index else "at the start"
    )
    return "words not written", f"something is said {location} that the transcript seems to lack"


def _format_excerpt(words: Sequence[Word]) -> str:
    texts = [word.original_text for word in words]
    if len(texts) > QUOTED_WORDS:
        texts[QUOTED_WORDS // 2 : -QUOTED_WORDS // 2] = ["... "]
    return "".join(texts).strip()


def flag_asr_mismatches(audit: Audit, asr_cache: TranscriptionCache, aligner: CorpusAligner | None) -> None:
    by_language = defaultdict(list)
    for index, clip in audit.iter_kept_rows(audit.measurements["seconds"] <= WINDOW_SECONDS):
        by_language[clip.language].append(index)
    for label, rows in by_language.items():
        audios = [audit.clips[index].audio for index in rows]
        language = label or asr_cache.detect_language(audios)
        for index, hypothesis in zip(rows, asr_cache.transcribe_clips(audios, language), strict=True):
            differences = diff_transcripts(audit.normalize_text(audit.clips[index]), hypothesis, language)
            if differences:
                _flag_largest_difference(audit, index, differences, aligner)
    count = sum(map(len, by_language.values()))
    note = f"Whisper ({asr_cache.recognizer.name}) checked {count} transcripts."
    if aligner is None:
        note += f" Without the aligner, it ignores small differences, and any in under {MIN_WORDS_ASR_ONLY} words."
    audit.notes.append(note)


def _flag_largest_difference(
    audit: Audit, index: int, differences: list[TranscriptDifference], aligner: CorpusAligner | None
) -> None:
    if aligner:
        scores = aligner.compute_log_probs(audit.get_mel_source(index).read_mel())
        weights = [
            aligner.compute_log_likelihood_ratio(scores, difference.substituted_text, difference.reference_text)
            / MIN_LOG_LIKELIHOOD_RATIO
            for difference in differences
        ]
        weights = [
            weight * (difference.distance >= MIN_DISTANCE_WITH_ALIGNER)
            for weight, difference in zip(weights, differences, strict=True)
        ]
    else:
        weights = [
            difference.distance / MIN_DISTANCE_ASR_ONLY * (difference.word_count >= MIN_WORDS_ASR_ONLY)
            for difference in differences
        ]
    weight, worst = max(zip(weights, differences, strict=True))
    if weight >= 1:
        reason = f"the transcript does not match the audio: {_describe_difference(worst)}"
        audit.flag_row(ProblemKind.TRANSCRIPT_MISMATCH, index, reason, weight)


def _describe_difference(difference: TranscriptDifference) -> str:
    if not difference.hypothesis_span:
        return f"Whisper omitted '{difference.reference_span}'"
    if not difference.reference_span:
        return f"Whisper inserted '{difference.hypothesis_span}'"
    return f"Whisper transcribed '{difference.hypothesis_span}' for '{difference.reference_span}'"
