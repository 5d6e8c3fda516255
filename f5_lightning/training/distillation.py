"""Steps and guidance distilled together: each of a student's few steps learns the teacher's mean velocity over it.

After ZipVoice (arXiv 2506.13053) and IntMeanFlow (arXiv 2510.07979). The steps are fixed, so the flow time
identifies the step, and the student needs no new input.
"""

import copy
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from f5_lightning.checkpoint.spec import Sampling
from f5_lightning.model.batch import FlowSample, SpeechBatch
from f5_lightning.model.flow import ConditionalFlowMatching
from f5_lightning.model.solver import Guidance
from f5_lightning.training.recipe import Recipe


def build_student_sampling(sampling: Sampling, recipe: Recipe) -> Sampling:
    inherited: dict[str, Any] = {"sway": sampling.sway, "speed": sampling.speed, "seed": sampling.seed}
    return Sampling(steps=recipe.distill_steps, guidance=0, solver="euler", grid="uniform", **inherited)


class DistillationTarget(NamedTuple):
    """The start of one student step, and the velocity that reaches the teacher's end state."""

    time: Tensor  # [B]
    state: Tensor  # [B, T, M]
    velocity: Tensor  # [B, T, M]


class Distillation:
    """The teacher is a frozen copy of `student`, made at construction."""

    def __init__(self, student: ConditionalFlowMatching, recipe: Recipe) -> None:
        self.recipe = recipe
        self.teacher = copy.deepcopy(student).eval().requires_grad_(False)
        duration_model = student.duration_model
        if duration_model is not None:  # distillation has no duration loss
            duration_model.freeze_parameters()

    def compute_target(self, batch: SpeechBatch, flow_sample: FlowSample, times: Tensor) -> DistillationTarget:
        """Compute the target for one randomly selected interval of `times` per utterance."""
        step = (flow_sample.time * (len(times) - 1)).long().clamp(max=len(times) - 2)
        start = times[step]
        length = times[step + 1] - start
        with torch.no_grad():
            state = self.teacher.sample_path(batch, flow_sample.noise, start)
            guidance = Guidance(self.recipe.distill_guidance)
            field = self.teacher.build_field(
                self.teacher.add_durations(batch), ~flow_sample.infill_mask, flow_sample.noise, guidance
            )
            fractions = torch.linspace(0, 1, self.recipe.distill_substeps + 1, device=start.device)
            end = state
            for current_time, next_time in pairwise(
                self.teacher.compress_timesteps(start + fractions[:, None] * length)
            ):
                end = end + (next_time - current_time)[:, None, None] * field(end, current_time)
        return DistillationTarget(start, state, velocity=(end - state) / length[:, None, None])

    def compute_frame_errors(
        self, student: ConditionalFlowMatching, batch: SpeechBatch, flow_sample: FlowSample, target: DistillationTarget
    ) -> Tensor:
        """Return the errors [B, T], which are zero in prompt frames that sampling anchors."""
        field = student.build_field(
            student.add_durations(batch), ~flow_sample.infill_mask, flow_sample.noise, Guidance(0)
        )
        errors = field(target.state, target.time) - target.velocity
        return errors.square().mean(dim=-1)
