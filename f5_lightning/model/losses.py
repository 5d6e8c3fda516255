"""The per-frame error of the flow, and a training step's loss terms."""

from typing import NamedTuple

import torch
from torch import Tensor

from f5_lightning.model.batch import FlowSample
from f5_lightning.model.masks import compute_masked_mean

# Cepstral coefficients from this order up describe formants and harmonics, and have full weight.
FIRST_FULL_ORDER = 12
LIFTER_GAIN = 1.2  # keeps the loss near its unweighted value


class FlowPrediction(NamedTuple):
    """The result of one forward pass in training, for the rows of a `FlowSample`."""

    noisy: Tensor  # [B, T, M], the state on the path
    velocity: Tensor  # [B, T, M]
    frame_errors: Tensor  # [B, T], the velocity's mean squared error
    conditioner_losses: dict[str, Tensor]


class Losses(NamedTuple):
    terms: dict[str, Tensor]
    """The terms of the training loss, by name."""
    clip_losses: Tensor
    """Each clip's mean error [clips], detached."""
    clip_times: Tensor
    """The mean flow time [clips] at which each clip's loss was computed."""
    prediction: FlowPrediction | None = None
    """The forward pass that produced the flow loss, for auxiliary losses."""

    @classmethod
    def from_frame_errors(
        cls, name: str, errors: Tensor, loss_mask: Tensor, flow_sample: FlowSample, time: Tensor
    ) -> "Losses":
        """Build the term `name` from `errors` [B, T] within `loss_mask` [B, T], at the flow times `time` [B]."""
        clip_times = flow_sample.compute_clip_means(time[:, None], loss_mask)
        return cls(
            {name: compute_masked_mean(errors, loss_mask)},
            flow_sample.compute_clip_means(errors.detach(), loss_mask),
            clip_times,
        )

    def merge_terms(self, terms: dict[str, Tensor]) -> "Losses":
        return self._replace(terms=self.terms | terms)

    def sum_terms(self) -> Tensor:
        return torch.stack(list(self.terms.values())).sum()


def compute_liftered_mse(errors: Tensor, discount: float) -> Tensor:
    """Return the mean square [B, T] of `errors` [B, T, M], with the low cepstral orders attenuated by `discount`.

    Loudness and spectral tilt have the largest errors and depend little on the text, so they dominate the gradient.
    """
    if discount:
        errors = (errors @ build_liftered_dct(errors.shape[-1], discount, errors.device)).float()
    return errors.square().mean(dim=-1)


def build_liftered_dct(bins: int, discount: float, device: torch.device) -> Tensor:
    """Return a DCT matrix [bins, orders] whose lowest orders are attenuated by the exponent `discount`."""
    orders = torch.arange(bins, device=device)
    cosines = torch.cos(torch.pi / bins * (orders[:, None] + 0.5) * orders)
    weights = (LIFTER_GAIN * ((orders + 1) / FIRST_FULL_ORDER).clamp(max=1)) ** discount
    return cosines * (weights / cosines.norm(dim=0))
