"""A CTC aligner trained on one corpus, and the scores of a transcript's alignment with its audio.

The best alignment is compared with the best that may skip words, and with the best that may skip speech. The gain of
either, in nats, is the evidence for that error. A weak aligner suffices, because a correct transcript gains little.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import regex
import torch
from numpy.typing import NDArray
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from f5_lightning.asr.matching import split_written_words
from f5_lightning.data.aligner_fitting import BATCH_FRAMES, compute_aligner_steps, fit_aligner
from f5_lightning.data.buckets import Buckets
from f5_lightning.data.dataset import Batch
from f5_lightning.data.sampler import BatchPlan
from f5_lightning.files import write_atomically
from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.ctc_aligner import BLANK, PATCH_SIZE, CtcAligner
from f5_lightning.preparation.rows import Mel, MelSource

Scores = NDArray[np.float32]  # [N, classes], log-probabilities
Ids = NDArray[np.int64]
SKIP_COST = 1.5  # per letter; about the cost of a correctly aligned letter
MIN_INSERTION_STEPS = 8
LENGTH_SMOOTHING = 3  # reduces the variance of `mean_cost` for very short texts
LOG_ZERO = -1e6
FORMAT_VERSION = 1
MAX_EPOCHS = 7  # with more, the aligner memorizes incorrect transcripts
MAX_STEPS = 4000
# A corpus with fewer frames than this uses half the batch size, which doubles the updates per epoch.
SMALL_CORPUS_FRAMES = 250_000
FRAME_MULTIPLE = 64  # kernels are replanned for each shape
_IGNORED_CHARACTERS = regex.compile(r"[^\p{L}\p{M}\p{N}]|[\u0300-\u036f]")
_HAN = regex.compile(r"\p{Han}")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")


class AlignmentScore(NamedTuple):
    mean_cost: float
    """The log-likelihood gap between unconstrained decoding and the transcript, in nats per letter."""
    deletion_gain: float
    """The gain from skipping the words from `deletion_start` up to `deletion_end`."""
    insertion_gain: float
    """The gain from skipping audio before the word at `insertion_index`."""
    letter_count: int
    deletion_start: int
    deletion_end: int
    insertion_index: int


def compute_alignment_score(scores: Scores, ids: Ids, word_boundaries: Ids) -> AlignmentScore:
    """`word_boundaries` [W + 1] contains each word's start index in `ids`, followed by `len(ids)`."""
    scores = _upsample_scores(scores, ids)
    # Both are [W + 1, N + 1]: the best prefix and suffix scores for each word boundary and step boundary.
    prefix_scores = _compute_prefix_scores(scores, ids, word_boundaries)
    suffix_scores = _compute_prefix_scores(scores[::-1], ids[::-1], len(ids) - word_boundaries)[:, ::-1]
    total = prefix_scores[-1, -1]

    cost = SKIP_COST * word_boundaries[:, None].astype(np.float32)
    skip_start_scores = prefix_scores + cost
    deletion_scores = np.maximum.accumulate(skip_start_scores, axis=0)[:-1] + (suffix_scores - cost)[1:]
    last, step = np.unravel_index(deletion_scores.argmax(), deletion_scores.shape)
    first = skip_start_scores[: last + 1, step].argmax()

    min_steps = min(MIN_INSERTION_STEPS, len(scores))
    insertion_scores = (
        np.maximum.accumulate(prefix_scores, axis=1)[:, :-min_steps] + suffix_scores[:, min_steps:]
    ).max(axis=1)
    return AlignmentScore(
        mean_cost=float(scores.max(axis=1).sum() - total) / (len(ids) + LENGTH_SMOOTHING),
        deletion_gain=float(deletion_scores.max() - total),
        insertion_gain=float(insertion_scores.max() - total),
        letter_count=len(ids),
        deletion_start=int(first),
        deletion_end=int(last) + 1,
        insertion_index=int(insertion_scores.argmax()),
    )


def compute_log_likelihood(scores: Scores, ids: Ids) -> float:
    """The log-probability of the best alignment of `ids`."""
    return float(_compute_prefix_scores(scores, ids, np.array([len(ids)]))[0, -1])


def _upsample_scores(scores: Scores, ids: Ids) -> Scores:
    """Repeat the steps of `scores` so that there is at least one per element of `ids`."""
    return scores.repeat(-(-len(ids) // len(scores)), axis=0)


def _compute_prefix_scores(scores: Scores, ids: Ids, counts: Ids) -> NDArray[np.float32]:
    """Return [len(counts), N + 1]: the best score of aligning `ids[:count]` to the first n steps.

    A letter is emitted in one step, followed by repeats or blanks. Their score is a difference of two cumulative sums,
    so the letter's best start for every end is one cumulative maximum.
    """
    by_class = scores.T
    self_loop_scores = np.logaddexp(by_class[BLANK], by_class)
    self_loop_scores[BLANK] = by_class[BLANK]
    classes = np.concatenate([[BLANK], ids + 1])
    cumulative_scores = np.pad(self_loop_scores.cumsum(axis=1), [(0, 0), (1, 0)])[classes]  # [L + 1, N + 1]
    entry_scores = cumulative_scores[:-1, :-1] + by_class[classes[1:]] - cumulative_scores[1:, 1:]
    best = np.full_like(cumulative_scores, LOG_ZERO)  # relative to `cumulative_scores`
    best[0] = 0
    for letter in range(len(ids)):
        np.maximum.accumulate(best[letter, :-1] + entry_scores[letter], out=best[letter + 1, 1:])
    return best[counts] + cumulative_scores[counts]


class Word(NamedTuple):
    original_text: str
    letters: str
    """The aligner's target letters, with a trailing space if the original text has one."""


def to_aligner_words(text: str) -> list[Word]:
    """Remove case, accents and punctuation. Korean becomes jamo and Chinese pinyin: small alphabets converge faster."""
    words = []
    is_chinese = _HAN.search(text) and not _KANA.search(text)
    for original_text in split_written_words(text):
        letters = _IGNORED_CHARACTERS.sub("", unicodedata.normalize("NFKD", original_text.casefold()))
        if is_chinese and _HAN.search(letters):
            from pypinyin import lazy_pinyin

            letters = "".join(lazy_pinyin(letters))
        if letters:
            words.append(Word(original_text, letters + " " * original_text[-1].isspace()))
    return words


class CorpusAligner:
    def __init__(self, aligner: CtcAligner, alphabet: str, training_hashes: NDArray[np.uint64]) -> None:
        self.aligner = aligner
        self.alphabet = alphabet
        self.training_hashes = training_hashes
        """A hash of each clip that it was fitted to."""
        self._ids = {letter: index for index, letter in enumerate(alphabet)}

    @classmethod
    def fit_corpus(cls, mels: Sequence[MelSource], texts: Sequence[str], hashes: NDArray[np.uint64]) -> Self:
        letter_sequences = ["".join(word.letters for word in to_aligner_words(text)) for text in texts]
        alphabet = "".join(sorted(set().union(*letter_sequences)))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            corpus_aligner = cls(CtcAligner(len(alphabet), mels[0].store.settings.n_mels), alphabet, hashes)
        examples = _Examples(mels, [corpus_aligner._encode_letters(letters) for letters in letter_sequences])
        _, batches = examples.build_small_batch_loader(BATCH_FRAMES)
        steps = min(compute_aligner_steps(len(alphabet), batches), MAX_EPOCHS * batches, MAX_STEPS)
        corpus_aligner.aligner = fit_aligner(corpus_aligner.aligner, examples, steps)
        return corpus_aligner

    @classmethod
    def load_checkpoint(cls, path: Path) -> Self | None:
        """Return None if `path` is missing or has another format version, since the file is only a cache."""
        if not path.exists():
            return None
        stored = torch.load(path, weights_only=True)
        if stored["version"] != FORMAT_VERSION:
            return None
        aligner = CtcAligner(len(stored["alphabet"]), stored["weights"]["input.weight"].shape[1] // PATCH_SIZE)
        aligner.load_state_dict(stored["weights"])
        return cls(aligner, stored["alphabet"], stored["learnt"].numpy())

    def save_checkpoint(self, path: Path) -> None:
        stored = {
            "version": FORMAT_VERSION,
            "alphabet": self.alphabet,
            "learnt": torch.from_numpy(self.training_hashes),
            "weights": self.aligner.state_dict(),
        }
        with write_atomically(path) as partial:
            torch.save(stored, partial)

    @torch.no_grad()
    def compute_log_probs(self, mel: Mel) -> Scores:
        padded = functional.pad(torch.tensor(mel).float(), (0, 0, 0, -len(mel) % FRAME_MULTIPLE))
        scores = self.aligner(padded[None], torch.tensor([len(mel)]))
        return scores[0, : -(-len(mel) // PATCH_SIZE)].numpy()

    def score_alignment(self, scores: Scores, words: Sequence[Word]) -> AlignmentScore | None:
        """Return None if no letter of `words` is in the alphabet."""
        ids, boundaries = self._encode_words(words)
        return compute_alignment_score(scores, ids, boundaries) if len(ids) else None

    def compute_log_likelihood_ratio(self, scores: Scores, text: str, other: str) -> float:
        """Return the log-likelihood of `text` minus that of `other`, in nats."""
        ids, _ = self._encode_words(to_aligner_words(text))
        other_ids, _ = self._encode_words(to_aligner_words(other))
        return compute_log_likelihood(scores, ids) - compute_log_likelihood(scores, other_ids)

    def find_word_centers(self, mel: Mel, words: Sequence[Word]) -> NDArray[np.int64] | None:
        """The frame of each word's middle letter, or None if the words cannot fit."""
        ids, boundaries = self._encode_words(words)
        if not 0 < len(ids) <= len(mel):
            return None
        durations = self.aligner.align_tokens(torch.from_numpy(ids), torch.tensor(mel)).numpy()
        starts = np.concatenate([[0], durations.cumsum()])
        return starts[np.maximum(boundaries[:-1], (boundaries[:-1] + boundaries[1:] - 1) // 2)]

    def _encode_words(self, words: Sequence[Word]) -> tuple[Ids, Ids]:
        word_ids = [self._encode_letters(word.letters) for word in words]
        boundaries = np.cumsum([0, *map(len, word_ids)])
        return np.concatenate([np.empty(0, np.int64), *word_ids]), boundaries

    def _encode_letters(self, letters: str) -> Ids:
        return np.array([self._ids[letter] for letter in letters if letter in self._ids], np.int64)


class _Examples:
    def __init__(self, mels: Sequence[MelSource], ids: Sequence[Ids]) -> None:
        self._examples = [
            (mel, token_ids) for mel, token_ids in zip(mels, ids, strict=True) if 0 < len(token_ids) <= mel.frames
        ]

    def build_small_batch_loader(self, frames: int) -> tuple[Iterator[Batch], int]:
        frame_counts = np.array([mel.frames for mel, _ in self._examples])
        if frame_counts.sum() < SMALL_CORPUS_FRAMES:
            frames //= 2
        # A clip longer than `frames` forms its own batch, without enlarging the other batches.
        buckets = Buckets(frame_counts.clip(max=frames), frames)
        batches = (self._collate_batch(rows.tolist()) for epoch in count() for rows in buckets.build_epoch(0, epoch))
        return batches, len(buckets)

    def _collate_batch(self, rows: list[int]) -> Batch:
        mels = [torch.tensor(self._examples[row][0].read_mel()).float() for row in rows]
        ids = [torch.from_numpy(self._examples[row][1]) for row in rows]
        frame_counts = [len(mel) for mel in mels]
        token_counts = [len(token_ids) for token_ids in ids]
        mel = functional.pad(
            pad_sequence(mels, batch_first=True), (0, 0, 0, -max(frame_counts) % (FRAME_MULTIPLE // 2))
        )
        padded_ids = pad_sequence(ids, batch_first=True)
        utterances = SpeechBatch(mel, torch.tensor(frame_counts), padded_ids, torch.tensor(token_counts))
        return Batch(utterances, BatchPlan(0, rows), frame_counts, token_counts)
