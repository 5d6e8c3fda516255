"""Fitting a CTC aligner to a corpus: for a model before its flow trains, and for the audit."""

import copy
import logging
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Protocol

import torch
from tqdm import tqdm

from f5_lightning.data.dataset import Batch
from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.ctc_aligner import CtcAligner

BATCH_FRAMES = 2400
LEARNING_RATE = 4e-3
WARMUP_STEPS = 20
# A character vocabulary converges within a minute on one core. Thousands of syllables need more steps.
MIN_STEPS = 300
STEPS_PER_SYMBOL = 25
MAX_STEPS = 20_000
MAX_EPOCHS = 10
log = logging.getLogger(__name__)


class Corpus(Protocol):
    def build_small_batch_loader(self, frames: int) -> tuple[Iterable[Batch], int]:
        """Return an infinite iterable of batches of about `frames` frames, and the batch count per epoch."""


def fit_aligner(
    initial_aligner: CtcAligner, data: Corpus, steps: int | None, on_update: Callable[[], None] = lambda: None
) -> CtcAligner:
    """Return a copy of `initial_aligner` trained on `data`. `steps` defaults from the corpus and vocabulary sizes.

    `on_update` is called after each update.
    """
    # CUDA has no deterministic gradient for CTC.
    device = torch.device("cpu") if torch.are_deterministic_algorithms_enabled() else initial_aligner.is_fitted.device
    aligner = copy.deepcopy(initial_aligner).to(device).requires_grad_(True)
    batches, batches_per_epoch = data.build_small_batch_loader(BATCH_FRAMES)
    steps = steps or compute_aligner_steps(aligner.output.out_features, batches_per_epoch)
    log.info("Fitting the aligner to the corpus, in %d updates.", steps)
    optimizer = torch.optim.AdamW(aligner.parameters(), betas=(0.9, 0.99), fused=True)
    for step, batch in enumerate(tqdm(islice(batches, steps), "Aligner", steps, unit="update", delay=5, disable=None)):
        loss = compute_ctc_losses(aligner, batch.utterances).sum() / sum(batch.token_counts)
        optimizer.zero_grad()
        loss.backward()
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, (step + 1) / WARMUP_STEPS, 2 * (1 - step / steps))
        if torch.nn.utils.clip_grad_norm_(aligner.parameters(), 1.0).isfinite():
            optimizer.step()
        on_update()
    aligner.is_fitted.fill_(1)
    return aligner.requires_grad_(False)


def compute_ctc_losses(aligner: CtcAligner, batch: SpeechBatch) -> torch.Tensor:
    tensors = (batch.mel, batch.frame_counts, batch.ids, batch.token_counts)
    return aligner.compute_losses(*(tensor.to(aligner.is_fitted.device) for tensor in tensors))


def compute_aligner_steps(symbol_count: int, batches_per_epoch: int) -> int:
    return min(MIN_STEPS + min(STEPS_PER_SYMBOL * symbol_count, MAX_EPOCHS * batches_per_epoch), MAX_STEPS)
