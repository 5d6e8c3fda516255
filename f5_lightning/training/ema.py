"""The moving average of a model's weights."""

import copy

import torch
from torch import Tensor

from f5_lightning.f5tts import F5TTS


class ExponentialMovingAverage:
    """Not an `nn.Module`, so that DDP, the optimizer and `state_dict` include only the online weights."""

    def __init__(self, live: F5TTS) -> None:
        self.model = copy.deepcopy(live).float().eval().requires_grad_(False)
        self._online_model = live
        self._trainable_names = {name for name, weight in live.named_parameters() if weight.requires_grad}

    @property
    def frozen_names(self) -> set[str]:
        """The names of the weights that training does not change. The aligner is fitted outside the optimizer."""
        aligner = self.model.flow.conditioner.ctc_aligner
        fitted = aligner.state_dict(prefix="flow.aligner.") if aligner is not None else {}
        return set(self.model.state_dict()) - self._trainable_names - set(fitted)

    def update_weights(self, weight: float) -> None:
        """Interpolate the average toward the online weights by the fraction `weight`."""
        if weight:
            torch._foreach_lerp_(
                self._get_trainable_weights(self.model), self._get_trainable_weights(self._online_model), weight
            )

    def _get_trainable_weights(self, model: F5TTS) -> list[Tensor]:
        return [weight.detach().float() for name, weight in model.named_parameters() if name in self._trainable_names]
