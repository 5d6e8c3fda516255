"""`learnt_alignment="ctc"`: a small CTC recognizer that aligns each token of a transcript to mel frames.

It is fitted to the corpus before the flow trains, and is then frozen. CTC emits a short spike for each token, and a
token lasts from its spike to the next token's.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchaudio.functional import forced_align

from f5_lightning.model.layers import zero_initialize
from f5_lightning.model.masks import apply_mask, build_length_mask, compute_mean_frame
from f5_lightning.model.text_encoder import ConvNeXtBlock

BLANK = 0
"""Token i is class i + 1."""
HIDDEN_SIZE = 128
DEPTH = 3
KERNEL_SIZE = 5
PATCH_SIZE = 2
MEL_DEVIATION = 2.0
# A spike's position within its phone is noisy, so each is shifted towards the midpoint of its neighbors.
SPIKE_SMOOTHING = 0.25
MAX_SMOOTHED_GAP_FRAMES = 9


class CtcAligner(nn.Module):
    is_fitted: Tensor

    def __init__(self, vocabulary_size: int, mel_bins: int) -> None:
        super().__init__()
        self.input = nn.Linear(PATCH_SIZE * mel_bins, HIDDEN_SIZE)
        self.blocks = nn.ModuleList(ConvNeXtBlock(HIDDEN_SIZE, KERNEL_SIZE) for _ in range(DEPTH))
        # Initialize the blank as the most probable class. With random initialization, a token can act as the blank.
        self.output = zero_initialize(nn.Linear(HIDDEN_SIZE, vocabulary_size + 1))
        self.output.bias.detach()[BLANK] = math.log(2 * vocabulary_size)
        self.register_buffer("is_fitted", torch.zeros(()))
        self.requires_grad_(False)

    def forward(self, mel: Tensor, frame_counts: Tensor) -> Tensor:
        """The log-probability [B, N, classes] of each class in each patch of the log-mel [B, T, M]."""
        mask = build_length_mask(frame_counts, mel.shape[1])
        # Subtracting the clip's mean spectrum reduces the sensitivity to microphone and gain.
        centered = apply_mask(mel - compute_mean_frame(mel, mask), mask) / MEL_DEVIATION
        padded = functional.pad(centered, (0, 0, 0, -mel.shape[1] % PATCH_SIZE))
        patches = padded.unflatten(1, (-1, PATCH_SIZE)).flatten(2)
        hidden = self.input(patches)
        for block in self.blocks:
            hidden = block(hidden, mask[:, ::PATCH_SIZE])
        return self.output(functional.layer_norm(hidden, [HIDDEN_SIZE])).float().log_softmax(dim=-1)

    def compute_losses(self, mel: Tensor, frame_counts: Tensor, ids: Tensor, token_counts: Tensor) -> Tensor:
        """Return each clip's negative log-likelihood [B]. It requires `token_counts <= frame_counts`."""
        scores = self(mel, frame_counts)
        input_lengths = (frame_counts + PATCH_SIZE - 1) // PATCH_SIZE
        if (token_counts > input_lengths).any():  # the rate of speech units can exceed the patch rate
            scores = scores.repeat_interleave(PATCH_SIZE, dim=1)
            input_lengths = frame_counts
        scores = _gather_token_scores(scores, ids)
        # The gradient of `ctc_loss` is valid only for normalized scores, so normalize them and correct the loss.
        log_normalizer = scores.logsumexp(dim=-1)
        targets = torch.arange(1, ids.shape[1] + 1, device=ids.device).expand_as(ids)
        normalized = (scores - log_normalizer[..., None]).transpose(0, 1)
        losses = functional.ctc_loss(normalized, targets, input_lengths, token_counts, BLANK, reduction="none")
        return losses - log_normalizer.where(build_length_mask(input_lengths, log_normalizer.shape[1]), 0.0).sum(dim=1)

    @torch.no_grad()
    def align_tokens(self, ids: Tensor, mel: Tensor) -> Tensor:
        """Return the frame count [L] of each of `ids` [L] in the log-mel [T, M]. Each count is at least 1."""
        frame_count = len(mel)
        with torch.autocast(mel.device.type, enabled=False):
            scores = _gather_token_scores(self(mel[None].float(), ids.new_tensor([frame_count])), ids[None])
        scores = functional.interpolate(scores.mT, scale_factor=PATCH_SIZE, mode="linear").mT[:, :frame_count]
        targets = torch.arange(1, len(ids) + 1)[None]
        path, _ = forced_align(scores.nan_to_num().cpu().contiguous(), targets, blank=BLANK)
        last_started_token = path[0].cummax(dim=0).values
        spikes = _smooth_spikes(torch.searchsorted(last_started_token, targets[0]))
        boundaries = torch.cat([spikes.new_zeros(1), spikes[1:], spikes.new_tensor([frame_count])])
        return boundaries.diff().to(mel.device)


def _gather_token_scores(scores: Tensor, ids: Tensor) -> Tensor:
    """[B, N, 1 + L]: the scores of the blank and each token. With one class per position, repeats need no blank."""
    classes = functional.pad(ids + 1, (1, 0), value=BLANK)
    return scores.gather(2, classes[:, None].expand(-1, scores.shape[1], -1))


def _smooth_spikes(spikes: Tensor) -> Tensor:
    gaps = spikes.diff().clamp(max=MAX_SMOOTHED_GAP_FRAMES)  # preserves pauses
    smoothed = spikes.clone()
    smoothed[1:-1] += (SPIKE_SMOOTHING * gaps.diff() + 0.5).floor().long()
    return smoothed
