"""Training objectives: flow matching on the corpus, or distillation from a teacher."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from f5_lightning.checkpoint.spec import Sampling
from f5_lightning.data.dataset import Batch, SpeechDataset
from f5_lightning.f5tts import F5TTS
from f5_lightning.model.batch import FlowSample, SpeechBatch
from f5_lightning.model.flow import ConditionalFlowMatching
from f5_lightning.model.losses import Losses
from f5_lightning.training.auxiliary_losses import AuxiliaryLosses, StepOutput, build_auxiliary_losses
from f5_lightning.training.distillation import Distillation, build_student_sampling
from f5_lightning.training.recipe import Recipe

TEACHER_KEY = "teacher_state_dict"
FrameErrorFunction = Callable[[SpeechBatch], Tensor]


class Objective(ABC):
    auxiliary_losses: AuxiliaryLosses | None = None
    """`prepare_training` builds them. Their parameters are trained with the model's."""
    teachers: tuple[ConditionalFlowMatching, ...] = ()
    """Other networks that a step runs."""

    @abstractmethod
    def prepare_training(self, train_set: SpeechDataset, device: torch.device) -> None: ...

    @abstractmethod
    def sample_inputs(self, utterances: SpeechBatch) -> FlowSample:
        """Sample the noise, flow times and masks of one step."""

    @abstractmethod
    def compute_losses(self, batch: Batch) -> Losses: ...

    @abstractmethod
    def build_frame_error_function(
        self, flow: ConditionalFlowMatching, utterances: SpeechBatch, flow_sample: FlowSample
    ) -> FrameErrorFunction:
        """Return a function that computes the errors [B, T] of `flow` on `utterances`, with any token ids."""

    @abstractmethod
    def get_checkpoint_entries(self) -> dict[str, Any]: ...

    @abstractmethod
    def restore_state(self, checkpoint: dict[str, Any]) -> None: ...


def create_objective(model: F5TTS, recipe: Recipe, sampling: Sampling) -> Objective:
    return (
        DistillationObjective(model, recipe, sampling) if recipe.distill_steps else FlowMatchingObjective(model, recipe)
    )


class FlowMatchingObjective(Objective):
    def __init__(self, model: F5TTS, recipe: Recipe) -> None:
        self.model = model
        self.recipe = recipe

    def prepare_training(self, train_set: SpeechDataset, device: torch.device) -> None:
        if self.auxiliary_losses is None:
            units = train_set.frame_units
            centroids = torch.tensor(units.centroids) if units else None
            self.auxiliary_losses = build_auxiliary_losses(self.model, self.recipe, centroids)

    def sample_inputs(self, utterances: SpeechBatch, in_windows: bool = False) -> FlowSample:
        return self.model.flow.sample_inputs(
            utterances, self.recipe.get_time_logit_mean(self.model.architecture), in_windows
        )

    def compute_losses(self, batch: Batch) -> Losses:
        flow = self.model.flow
        if not self.auxiliary_losses:
            return flow.compute_losses(batch.utterances, self.sample_inputs(batch.utterances, in_windows=True))
        hidden_states: list[Tensor] = []
        flow_sample = self.sample_inputs(batch.utterances, in_windows=not self.auxiliary_losses.needs_full_clips)
        losses = flow.compute_losses(batch.utterances, flow_sample, hidden_states)
        assert losses.prediction is not None
        return losses.merge_terms(
            self.auxiliary_losses(StepOutput(flow, batch, flow_sample, losses.prediction, hidden_states))
        )

    def build_frame_error_function(
        self, flow: ConditionalFlowMatching, utterances: SpeechBatch, flow_sample: FlowSample
    ) -> FrameErrorFunction:
        return lambda batch: flow.predict_velocity(batch, flow_sample).frame_errors

    def get_checkpoint_entries(self) -> dict[str, Any]:
        return {}

    def restore_state(self, checkpoint: dict[str, Any]) -> None:
        """The auxiliary losses' parameters are among the module's weights, and there is no other state."""


class DistillationObjective(Objective):
    """Distillation. The teacher is a frozen copy of `student`, made at construction."""

    def __init__(self, student: F5TTS, recipe: Recipe, sampling: Sampling) -> None:
        self.student = student.flow
        self.distillation = Distillation(student.flow, recipe)
        self.teachers = (self.distillation.teacher,)
        self.times = student.flow.compress_timesteps(build_student_sampling(sampling, recipe).build_schedule().times)

    def prepare_training(self, train_set: SpeechDataset, device: torch.device) -> None:
        self.distillation.teacher.to(device)
        self.times = self.times.to(device)

    def sample_inputs(self, utterances: SpeechBatch) -> FlowSample:
        return self.student.sample_inputs(utterances, None)

    def compute_losses(self, batch: Batch) -> Losses:
        utterances = batch.utterances
        flow_sample = self.sample_inputs(utterances)
        target = self.distillation.compute_target(utterances, flow_sample, self.times)
        errors = self.distillation.compute_frame_errors(self.student, utterances, flow_sample, target)
        return Losses.from_frame_errors("distillation", errors, utterances.frame_mask, flow_sample, target.time)

    def build_frame_error_function(
        self, flow: ConditionalFlowMatching, utterances: SpeechBatch, flow_sample: FlowSample
    ) -> FrameErrorFunction:
        target = self.distillation.compute_target(utterances, flow_sample, self.times)
        return lambda batch: self.distillation.compute_frame_errors(flow, batch, flow_sample, target)

    def get_checkpoint_entries(self) -> dict[str, Any]:
        return {TEACHER_KEY: self.distillation.teacher.state_dict()}

    def restore_state(self, checkpoint: dict[str, Any]) -> None:
        self.distillation.teacher.load_state_dict(checkpoint[TEACHER_KEY])
