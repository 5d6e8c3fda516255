"""Velocity fields, time grids and the ODE solver. Time runs from 0 (noise) to 1 (speech)."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchdiffeq import odeint

from f5_lightning.errors import InputError

METHODS = ("euler", "midpoint")
"""The valid values of `ode_solver_method`, as in ESPnet."""
ADAPTIVE_METHOD = "adaptive"
ADAPTIVE_OPTIONS = {"method": "dopri5", "rtol": 1e-3, "atol": 1e-3}
SWAY_RANGE = (-1.0, 2 / (math.pi - 2))  # outside it, the warped times are not monotonic

# Empirically pruned grids (arXiv 2505.19931), in 32nds.
PRUNED_GRIDS = {
    5: (0, 2, 4, 8, 16, 32),
    6: (0, 2, 4, 6, 8, 16, 32),
    7: (0, 2, 4, 6, 8, 16, 24, 32),
    10: (0, 2, 4, 6, 8, 12, 16, 20, 24, 28, 32),
    12: (0, 2, 4, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32),
    16: (0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32),
}

Velocity = Callable[[Tensor], Tensor]
"""The velocity [B, T, M] of a state [B, T, M], at a fixed flow time."""


class VelocityField(NamedTuple):
    evaluate_at_times: Callable[[Tensor], Iterator[Velocity]]
    """The field at each of K times [K, B or 1]. What depends only on the time is computed for many of them at once."""

    def __call__(self, state: Tensor, time: Tensor) -> Tensor:
        """The velocity of `state` at one flow time, or at one for each utterance."""
        velocity = next(self.evaluate_at_times(time.reshape(1, -1)))
        return velocity(state)


class ButcherTableau(NamedTuple):
    """A Runge-Kutta method: each stage's weights for the preceding slopes, and the step's weights for all slopes."""

    stage_weights: tuple[tuple[float, ...], ...]
    step_weights: tuple[float, ...]


BUTCHER_TABLEAUS = {
    "euler": ButcherTableau(stage_weights=((),), step_weights=(1,)),
    "midpoint": ButcherTableau(stage_weights=((), (1 / 2,)), step_weights=(0, 1)),
    "rk4": ButcherTableau(
        stage_weights=((), (1 / 3,), (-1 / 3, 1), (1, -1, 1)), step_weights=(1 / 8, 3 / 8, 3 / 8, 1 / 8)
    ),
}


class Guidance(NamedTuple):
    """Classifier-free guidance. The unconditional pass may omit the prompt."""

    strength: float
    includes_prompt: bool = True
    skipped_frames: int = 0
    """The number of frames removed from a pass without the prompt. It must not exceed any prompt's length."""


class Schedule(NamedTuple):
    """The solver's timesteps and guidance. With `method=None`, the model's `ode_solver_method` is used."""

    times: Tensor
    guidance: Guidance
    method: str | None = None


def build_timesteps(steps: int, sway: float | None, pruned: bool = True) -> Tensor:
    """Return `steps + 1` times. A negative `sway` concentrates them near 0, where the content is determined."""
    if steps < 1:
        raise InputError(f"The number of steps must be at least 1, but is {steps}.")
    sway = sway or 0.0
    if not SWAY_RANGE[0] <= sway <= SWAY_RANGE[1]:
        raise InputError(f"The sway coefficient must be between -1 and {SWAY_RANGE[1]:.2f}, but is {sway}.")
    grid = PRUNED_GRIDS[steps] if pruned and steps in PRUNED_GRIDS else range(steps + 1)
    points = torch.tensor(grid, dtype=torch.float64)
    times = points / points[-1]
    return (times + sway * (torch.cos(math.pi / 2 * times) - 1 + times)).float()


def check_method(method: str) -> None:
    if method not in METHODS:
        raise InputError(f"Unknown ode_solver_method '{method}'. Choose one of: {', '.join(METHODS)}.")


def solve_ode(field: VelocityField, start: Tensor, times: Tensor, method: str) -> Tensor:
    """Integrate `field` from `start` over the host tensor `times`. Only the adaptive method synchronizes."""
    if method == ADAPTIVE_METHOD:
        return _solve_ode_adaptively(field, start, times)
    tableau = BUTCHER_TABLEAUS[method]
    step_sizes = times.diff()
    stage_fractions = torch.tensor([sum(weights) for weights in tableau.stage_weights], dtype=times.dtype)
    stage_times = times[:-1, None] + step_sizes[:, None] * stage_fractions
    velocities = field.evaluate_at_times(stage_times.reshape(-1, 1).to(start.device, non_blocking=True))
    state = start
    for step_size in step_sizes.tolist():
        slopes: list[Tensor] = []
        for weights in tableau.stage_weights:
            velocity = next(velocities)
            slopes.append(velocity(_add_weighted_slopes(state, slopes, weights, step_size)))
        state = _add_weighted_slopes(state, slopes, tableau.step_weights, step_size)
    return state


def _add_weighted_slopes(state: Tensor, slopes: list[Tensor], weights: tuple[float, ...], step_size: float) -> Tensor:
    for slope, weight in zip(slopes, weights, strict=True):
        if weight:
            state = state + step_size * weight * slope
    return state


def _solve_ode_adaptively(field: VelocityField, start: Tensor, times: Tensor) -> Tensor:
    ends = times[[0, -1]].to(start.device)
    # The network is not trained on times above 1, which an adaptive step would evaluate and interpolate from.
    options: dict[str, Any] = {"step_t": ends[1:]}
    if start.is_mps:  # MPS has no float64
        options["dtype"] = torch.float32
    try:
        return odeint(lambda time, state: field(state, time), start, ends, options=options, **ADAPTIVE_OPTIONS)[-1]
    except AssertionError as error:
        raise InputError(f"The ODE solver failed ({error}). Lower the guidance, or use the euler solver.") from error
