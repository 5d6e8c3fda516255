"""A fast path is used only after it has matched the reference path, on this device and with these weights."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

log = logging.getLogger(__name__)


def compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    """Infinite if either is not finite."""
    expected = expected.float()
    error = (actual.to(expected) - expected).norm() / expected.norm().clamp(min=1e-20)
    return float(error.nan_to_num(nan=torch.inf, posinf=torch.inf))


def enable_verified_path(
    name: str,
    set_enabled: Callable[[bool], object],
    compute_outputs: Callable[[], Sequence[Tensor]],
    tolerance: float,
    expected: Sequence[Tensor] | None = None,
) -> bool:
    """Enable a fast path, and return whether it stays enabled.

    It is disabled again, with a warning, if it raises or if the relative error of an output exceeds `tolerance`.
    `expected` defaults to the outputs before it is enabled.
    """
    expected = compute_outputs() if expected is None else expected
    try:
        set_enabled(True)
        error = max(compute_relative_error(*pair) for pair in zip(compute_outputs(), expected, strict=True))
        if error <= tolerance:
            return True
        log.warning("Disabled %s: relative error %.3f exceeds tolerance %.3f.", name, error, tolerance)
    except Exception as failure:  # compilers and drivers raise errors of every kind
        reason = str(failure).strip().partition("\n")[0]
        log.warning("Disabled %s, which raised %s: %s", name, type(failure).__name__, reason)
    set_enabled(False)
    return False
