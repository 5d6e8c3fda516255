"""Conditional flow matching: the probability path, its loss and its sampler, for any `Conditioner`."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

from f5_lightning.model.architecture import ModelConfig
from f5_lightning.model.batch import FlowSample, SpeechBatch, sample_training_inputs
from f5_lightning.model.conditioner import Conditioner, ConditionerInput, DurationModel
from f5_lightning.model.dit import Conditioning, DiT, Modulations
from f5_lightning.model.guidance import build_guided_field
from f5_lightning.model.losses import FlowPrediction, Losses, compute_liftered_mse
from f5_lightning.model.masks import apply_mask
from f5_lightning.model.solver import Guidance, Schedule, Velocity, VelocityField, check_method, solve_ode

# Converting a predicted mel to a velocity divides by the noise level; this bounds the gain.
MIN_NOISE_LEVEL = 0.05


class ConditionalFlowMatching(nn.Module):
    mel_mean: Tensor
    mel_deviation: Tensor

    def __init__(self, conditioner: Conditioner, architecture: ModelConfig) -> None:
        super().__init__()
        self.architecture = architecture
        self.conditioner = conditioner
        for name, module in conditioner.get_modules().items():
            self.add_module(name, module)
        self.dit = DiT(conditioner.mel_bins, conditioner.frame_size, architecture, conditioner.concatenates_patch_text)
        if architecture.normalize_mel:
            self.register_buffer("mel_mean", torch.zeros(conditioner.mel_bins))
            self.register_buffer("mel_deviation", torch.ones(()))

    @property
    def duration_model(self) -> DurationModel | None:
        """None if the DiT aligns text and frames implicitly."""
        return self.conditioner.get_duration_model(self.normalize_mel)

    @property
    def needs_mel_statistics(self) -> bool:
        """Whether `mel_mean` and `mel_deviation` exist and have not been set from a corpus."""
        return self.architecture.normalize_mel and not self.mel_mean.any()

    def get_mel_mean(self) -> Tensor | float:
        return self.mel_mean if self.architecture.normalize_mel else 0.0

    def normalize_mel(self, mel: Tensor) -> Tensor:
        return (mel - self.mel_mean) / self.mel_deviation if self.architecture.normalize_mel else mel

    def denormalize_mel(self, mel: Tensor) -> Tensor:
        return mel * self.mel_deviation + self.mel_mean if self.architecture.normalize_mel else mel

    def list_compilable_blocks(self) -> list[nn.Module]:
        position = [] if self.dit.position is None else [self.dit.position]
        return [*self.conditioner.text_encoder.blocks, *position, *self.dit.blocks]

    def sample_inputs(
        self, batch: SpeechBatch, time_logit_mean: float | None = None, in_windows: bool = False
    ) -> FlowSample:
        """Times are uniform, or the sigmoid of a normal with the mean `time_logit_mean`."""
        return sample_training_inputs(batch, self.architecture, time_logit_mean, in_windows)

    def forward(
        self, batch: SpeechBatch, flow_sample: FlowSample, states: list[Tensor] | None = None
    ) -> dict[str, Tensor]:
        """Return the terms of the training loss, by name. `states` receives each block's output."""
        return self.compute_losses(batch, flow_sample, states).terms

    def compute_losses(self, batch: SpeechBatch, flow_sample: FlowSample, states: list[Tensor] | None = None) -> Losses:
        prediction = self.predict_velocity(batch, flow_sample, states)
        losses = Losses.from_frame_errors(
            "flow", prediction.frame_errors, flow_sample.infill_mask, flow_sample, flow_sample.time
        )
        return losses.merge_terms(prediction.conditioner_losses)._replace(prediction=prediction)

    def predict_velocity(
        self, batch: SpeechBatch, flow_sample: FlowSample, states: list[Tensor] | None = None
    ) -> FlowPrediction:
        prompt_mask = flow_sample.split_frames(batch.frame_mask) & ~(
            flow_sample.infill_mask | flow_sample.drop_audio[:, None]
        )
        inputs = ConditionerInput(
            batch, self._normalize_target_mel(batch), prompt_mask, flow_sample.drop_text, flow_sample
        )
        conditioning, conditioner_losses = self._encode_conditioning(inputs)

        mel = flow_sample.split_frames(inputs.normalized_mel)
        time = flow_sample.time[:, None, None]
        noise = self._transform_noise(flow_sample.noise)
        noisy = self._interpolate_path(noise, mel, time)
        if self.architecture.prediction == "mel":
            target = self._compute_velocity_to_mel(mel, noisy, time)
        else:
            target = self._compute_path_velocity(mel, noise)
        velocity = self.compute_velocity(noisy, flow_sample.time, conditioning, states)
        frame_errors = compute_liftered_mse(velocity - target, self.architecture.envelope_discount)
        return FlowPrediction(noisy, velocity, frame_errors, conditioner_losses)

    def estimate_mel(self, prediction: FlowPrediction, time: Tensor) -> Tensor:
        """Return the log-mel [B, T, M] at the end of the path that `prediction` implies at the flow times [B]."""
        noise_level = self._compute_noise_level(time[:, None, None])
        if self.architecture.prediction == "mel":  # the inverse of `_compute_velocity_to_mel`
            noise_level = noise_level.clamp(min=MIN_NOISE_LEVEL)
        return self.denormalize_mel(
            (1 - self.architecture.sigma) * prediction.noisy + noise_level * prediction.velocity
        )

    def add_durations(self, batch: SpeechBatch) -> SpeechBatch:
        """Return `batch` with durations, if the model has a duration model and the batch has none."""
        duration_model = self.duration_model
        if duration_model is None or batch.durations is not None:
            return batch
        return batch._replace(durations=duration_model.align_batch(batch))

    def align(self, ids: Tensor, mel: Tensor, part: slice = slice(None)) -> Tensor:
        """Return the frame count of each of `ids[part]` in the log-mel [T, M]. It requires a duration model."""
        duration_model = self.duration_model
        assert duration_model is not None
        return duration_model.align_tokens(ids, mel, part)

    def sample_path(self, batch: SpeechBatch, noise: Tensor, time: Tensor) -> Tensor:
        """Return the state [B, T, M] between `noise` and the batch's mel at the flow times `time` [B], as sampled."""
        mel = self._normalize_target_mel(batch)
        return self._interpolate_path(self._compute_initial_state(noise), mel, time[:, None, None])

    def compute_velocity(
        self,
        noisy: Tensor,
        time: Tensor,
        conditioning: Conditioning,
        states: list[Tensor] | None = None,
        modulations: Modulations | None = None,
    ) -> Tensor:
        predicted = self.dit(noisy, time, conditioning, states, modulations)
        if self.architecture.prediction == "mel":
            return self._compute_velocity_to_mel(predicted, noisy, time[:, None, None])
        return predicted

    def build_conditioning(self, batch: SpeechBatch, prompt_mask: Tensor, drop_text: Tensor) -> Conditioning:
        """Condition on the batch's frames in `prompt_mask` [B, T], and on its text except where `drop_text` [B]."""
        inputs = ConditionerInput(batch, self._normalize_target_mel(batch), prompt_mask & batch.frame_mask, drop_text)
        return self._encode_conditioning(inputs)[0]

    def sample_mel(self, batch: SpeechBatch, prompt_mask: Tensor, noise: Tensor, schedule: Schedule) -> Tensor:
        """Return the log-mel [B, T, M] with the frames outside `prompt_mask` [B, T] generated from `noise`.

        With a duration model, the batch must have its durations.
        """
        check_method(self.architecture.ode_solver_method)
        field = self.build_field(batch, prompt_mask, noise, schedule.guidance)
        method = schedule.method or self.architecture.ode_solver_method
        state = solve_ode(field, self._compute_initial_state(noise), self.compress_timesteps(schedule.times), method)
        return batch.mel.where(prompt_mask[..., None], self.to_log_mel(state, batch, prompt_mask))

    def compress_timesteps(self, times: Tensor) -> Tensor:
        """Compress `times` [steps + 1, ...] towards the first, so that no step starts after `last_flow_time`.

        Training at high noise levels rarely samples later times, so steps there increase the error.
        """
        offsets = times[:-1] - times[0]
        max_offset = (self.architecture.last_flow_time - times[0]).clamp(min=0)
        scale = (max_offset / offsets[-1].clamp(min=1e-9)).clamp(max=1)
        return torch.cat([times[0] + offsets * scale, times[-1:]])

    def build_field(self, batch: SpeechBatch, prompt_mask: Tensor, noise: Tensor, guidance: Guidance) -> VelocityField:
        """Return the velocity field that sampling integrates from `noise`."""
        return build_guided_field(self._build_unguided_field, self.architecture, batch, prompt_mask, guidance)

    def to_log_mel(self, state: Tensor, batch: SpeechBatch, prompt_mask: Tensor) -> Tensor:
        """Convert the solver's final `state` to a log-mel [B, T, M]."""
        return self.conditioner.postprocess_mel(self.denormalize_mel(state), batch, prompt_mask)

    def _build_unguided_field(self, batch: SpeechBatch, prompt_mask: Tensor, drop_text: Tensor) -> VelocityField:
        conditioning = self.build_conditioning(batch, prompt_mask, drop_text)

        def evaluate_at_times(times: Tensor) -> Iterator[Velocity]:
            for time, modulations in zip(
                times.unbind(), self.dit.compute_modulations(times, conditioning), strict=True
            ):
                yield partial(self.compute_velocity, time=time, conditioning=conditioning, modulations=modulations)

        return VelocityField(evaluate_at_times)

    def _encode_conditioning(self, inputs: ConditionerInput) -> tuple[Conditioning, dict[str, Tensor]]:
        text, prompt_mask, speaker, losses, harmonics = self.conditioner.encode_conditioning(inputs)
        mel = inputs.split_rows(inputs.normalized_mel)
        frame_mask = inputs.split_rows(inputs.batch.frame_mask)
        return self.dit.build_conditioning(mel, prompt_mask, text, frame_mask, speaker, harmonics), losses

    def _normalize_target_mel(self, batch: SpeechBatch) -> Tensor:
        return apply_mask(self.normalize_mel(batch.mel), batch.frame_mask)

    def _transform_noise(self, noise: Tensor) -> Tensor:
        """Map standard normal `noise` to the path's source distribution."""
        return noise

    def _compute_initial_state(self, noise: Tensor) -> Tensor:
        """Scale the initial noise by `temperature`. Values below 1 reduce sample variance."""
        return self._transform_noise(noise) * self.architecture.temperature

    def _interpolate_path(self, noise: Tensor, mel: Tensor, time: Tensor) -> Tensor:
        return self._compute_noise_level(time) * noise + time * mel

    def _compute_noise_level(self, time: Tensor) -> Tensor:
        """The level decreases from 1 to `sigma`: the optimal-transport path of Lipman et al. (arXiv 2210.02747)."""
        return 1 - (1 - self.architecture.sigma) * time

    def _compute_path_velocity(self, mel: Tensor, noise: Tensor) -> Tensor:
        return mel - (1 - self.architecture.sigma) * noise

    def _compute_velocity_to_mel(self, mel: Tensor, noisy: Tensor, time: Tensor) -> Tensor:
        return self._compute_path_velocity(mel, noisy) / self._compute_noise_level(time).clamp(min=MIN_NOISE_LEVEL)
