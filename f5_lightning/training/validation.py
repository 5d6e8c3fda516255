"""Deterministic validation metrics of the model and of its aligner."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor

from f5_lightning.data.aligner_fitting import compute_ctc_losses
from f5_lightning.data.dataset import SpeechDataset
from f5_lightning.data.sampler import BatchPlan
from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.ctc_aligner import CtcAligner
from f5_lightning.model.masks import apply_mask
from f5_lightning.synthesis.ctc_segmentation import decode_greedy
from f5_lightning.training.ranks import gather_objects

MAX_ALIGNER_EVALUATION_CLIPS = 100


def rotate_token_ids(batch: SpeechBatch) -> SpeechBatch:
    """Swap the halves of each text, so that it differs from the correct text only in token order."""
    counts = batch.token_counts[:, None]
    positions = torch.arange(batch.ids.shape[1], device=batch.ids.device)
    return batch._replace(ids=batch.ids.gather(1, (positions + counts // 2) % counts))


class _ClipErrors(NamedTuple):
    """One clip's errors with the correct and a mismatched text, summed over `frame_count` infill frames."""

    matched_error: float
    mismatched_error: float
    frame_count: float


class ValidationAccumulator:
    """Collects each clip's error with its correct text and with a mismatched one.

    The loss mostly measures acoustic quality. The size of the loss reduction from the correct text measures text
    conditioning. Its sign does not: an unintelligible model also has a lower loss on most clips.
    """

    def __init__(self) -> None:
        self._clips: list[_ClipErrors] = []

    def add_batch(self, frame_errors: Callable[[SpeechBatch], Tensor], batch: SpeechBatch, infill_mask: Tensor) -> None:
        mismatched_batch = rotate_token_ids(batch)
        sums = [
            apply_mask(frame_errors(inputs)[..., None], infill_mask).sum(dim=(1, 2))
            for inputs in (batch, mismatched_batch)
        ]
        rows = torch.stack([*sums, infill_mask.sum(dim=1)], dim=1).tolist()
        self._clips += map(_ClipErrors._make, rows)

    def finalize_metrics(self) -> dict[str, float]:
        """Return the metrics over the clips of all ranks."""
        clips = [clip for shard in gather_objects(self._clips) for clip in shard]
        self._clips = []
        matched_error = math.fsum(clip.matched_error for clip in clips)
        mismatched_error = math.fsum(clip.mismatched_error for clip in clips)
        frames = math.fsum(clip.frame_count for clip in clips)
        wins = sum(clip.matched_error < clip.mismatched_error for clip in clips)
        ties = sum(clip.matched_error == clip.mismatched_error for clip in clips)
        return {
            "valid/loss": matched_error / max(frames, 1),
            "valid/wrong_text_loss": mismatched_error / max(frames, 1),
            "valid/text_gain": 1 - matched_error / mismatched_error if mismatched_error else 0.0,
            "valid/right_text_wins": (wins + ties / 2) / len(clips),
            "valid/clips": float(len(clips)),
        }


@torch.no_grad()
def evaluate_aligner(aligner: CtcAligner, clips: SpeechDataset) -> dict[str, float]:
    """Return the token error rate on held-out `clips`, and the per-token CTC loss margin of the correct text."""
    errors = 0
    tokens = 0
    margin = 0.0
    for index in range(0, len(clips), math.ceil(len(clips) / MAX_ALIGNER_EVALUATION_CLIPS)):
        clip = clips[BatchPlan(0, [index])].utterances
        margin += float(compute_ctc_losses(aligner, rotate_token_ids(clip)) - compute_ctc_losses(aligner, clip))
        hypothesis, _ = decode_greedy(aligner, clip.mel[0, : int(clip.frame_counts)].to(aligner.is_fitted.device))
        reference = clip.ids[0, : int(clip.token_counts)]
        errors += Levenshtein.distance(
            hypothesis.unique_consecutive().tolist(), reference.unique_consecutive().tolist()
        )
        tokens += len(reference)
    return {"valid/aligner_error_rate": errors / tokens, "valid/aligner_margin": margin / tokens}
