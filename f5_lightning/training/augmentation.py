"""Random augmentation of training mels."""

import math

import torch
from torch import Tensor

from f5_lightning.f5tts import F5TTS
from f5_lightning.training.recipe import Recipe

COSINE_BASIS_SIZE = 12


def augment_mel(mel: Tensor, model: F5TTS, recipe: Recipe) -> Tensor:
    """Apply the augmentations of `recipe` to the log-mels `mel` [B, T, M]."""
    if recipe.frequency_warp:
        # Warp only the residual from the corpus's mean spectrum, which preserves the cutoff of a band-limited corpus.
        mean = model.flow.get_mel_mean()
        factors = torch.exp(recipe.frequency_warp * (2 * torch.rand(len(mel), device=mel.device) - 1))
        mel = warp_frequencies(mel - mean, model.log_mel.filters, factors) + mean
    return apply_random_equalizer(mel, recipe.equalizer_db) if recipe.equalizer_db else mel


def warp_frequencies(mel: Tensor, filters: Tensor, factors: Tensor) -> Tensor:
    """Scale the frequencies of each log-mel in `mel` [B, T, M] by its entry in `factors` [B].

    Pitch and formants shift together, as they do with vocal tract length, which simulates additional speakers.
    """
    frequencies = torch.arange(len(filters), device=mel.device)[:, None]
    centers = (frequencies * filters).sum(dim=0) / filters.sum(dim=0).clamp(min=1e-9)
    centers = centers.cummax(dim=0).values  # an all-zero filter has no center frequency
    source_frequencies = centers / factors[:, None]
    upper_index = torch.searchsorted(centers, source_frequencies).clamp(1, len(centers) - 1)
    lower_index = upper_index - 1
    spacing = (centers[upper_index] - centers[lower_index]).clamp(min=1e-9)
    fraction = ((source_frequencies - centers[lower_index]) / spacing).clamp(0, 1)
    lower = mel.gather(2, lower_index[:, None].expand_as(mel))
    upper = mel.gather(2, upper_index[:, None].expand_as(mel))
    return lower.lerp(upper, fraction[:, None])


def apply_random_equalizer(mel: Tensor, decibels: float) -> Tensor:
    """Apply a random smooth equalizer to each log-mel in `mel` [B, T, M]. `decibels` is the gains' standard deviation.

    With few speakers, a model memorizes each speaker's average spectrum. A different equalizer on every clip forces it
    to take the spectrum from the reference.
    """
    bin_count = mel.shape[-1]
    orders = torch.arange(1, COSINE_BASIS_SIZE + 1, device=mel.device)[:, None]
    bin_centers = torch.arange(bin_count, device=mel.device) + 0.5
    cosines = torch.cos(math.pi * orders * bin_centers / bin_count) / orders.sqrt()
    cosines = cosines / cosines.square().sum(dim=0).mean().sqrt()
    weights = torch.randn(len(mel), 1, COSINE_BASIS_SIZE, 1, device=mel.device)
    return mel + (weights * cosines).sum(dim=2) * (decibels * math.log(10) / 20)
