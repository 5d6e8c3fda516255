"""`F5LightningModule`: the training step, the schedule, the EMA and validation."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from lightning import Callback, LightningModule
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy
from torch import Tensor

from f5_lightning.acceleration.switches import FastPath, suppress_compilation_errors
from f5_lightning.checkpoint.load import get_constructor_arguments
from f5_lightning.checkpoint.spec import EMA_KEY, FORMAT_VERSION, SPEC_KEY, VERSION_KEY, ModelSpec, Sampling
from f5_lightning.checkpoint.tensor_files import read_spec
from f5_lightning.data.dataset import Batch
from f5_lightning.errors import InputError
from f5_lightning.f5tts import F5TTS
from f5_lightning.model.flow import ConditionalFlowMatching
from f5_lightning.model.losses import Losses
from f5_lightning.plugins import PluginConfig, check_plugin_allowed
from f5_lightning.training import lightning_internals
from f5_lightning.training.acceleration import (
    enable_cpu_kernels,
    enable_fast_paths,
    set_fused_training,
    vary_frame_counts,
)
from f5_lightning.training.aligner_cache import load_or_fit_aligner
from f5_lightning.training.augmentation import augment_mel
from f5_lightning.training.auxiliary_losses import AuxiliaryLosses
from f5_lightning.training.compatibility import check_can_resume
from f5_lightning.training.datamodule import F5DataModule
from f5_lightning.training.ema import ExponentialMovingAverage
from f5_lightning.training.limits import compute_step_limit
from f5_lightning.training.model_spec import add_corpus_coverage, build_model_spec
from f5_lightning.training.monitor import Monitor, publish_metrics
from f5_lightning.training.objectives import create_objective
from f5_lightning.training.optimizer import HybridOptimizer
from f5_lightning.training.ranks import run_on_first_rank
from f5_lightning.training.recipe import Recipe
from f5_lightning.training.saved_run import SavedRun
from f5_lightning.training.trainer_config import UNSUPPORTED_STRATEGY
from f5_lightning.training.validation import ValidationAccumulator, evaluate_aligner


class F5LightningModule(LightningModule):
    """Trains `model`, an `F5TTS` or its constructor arguments, on an `F5DataModule`, with the objective of `recipe`.

    `sampling` is stored as the checkpoint's defaults. With `recipe.distill_steps`, `model` is also the teacher.
    A run plan passes the final `spec`. If it is None, the module builds one from its data module.
    `compile="auto"` uses fused kernels, or else `torch.compile`, on a CUDA GPU.

    Callbacks get each step's `loss`, its `terms`, and `clip_losses` and `clip_times` in the order of
    `batch.plan.indices`. All are still on the device, and reading one synchronizes with the host.
    """

    def __init__(
        self,
        model: F5TTS | Mapping[str, Any],
        recipe: Recipe | Mapping[str, Any] | None = None,
        sampling: Sampling | Mapping[str, Any] | None = None,
        compile: bool | Literal["auto"] = "auto",
        spec: ModelSpec | None = None,
        allow_plugins: bool = True,
    ) -> None:
        super().__init__()
        recipe = Recipe.from_dict(recipe or {}, "the recipe")
        _check_plugins_allowed(model, recipe, allow_plugins)
        self.model = model if isinstance(model, F5TTS) else F5TTS(**model)
        self.recipe = recipe.resolve_defaults(self.model.architecture)
        self.sampling = Sampling.from_dict(sampling or {}, "the sampling defaults")
        self._compile = compile
        self.fast_paths: list[FastPath] = []
        """The fast paths that passed verification and are enabled."""
        self.spec = spec or ModelSpec(
            architecture=self.model.architecture, mel=self.model.log_mel.settings, tokens=tuple(self.model.tokens)
        )
        self._is_planned = spec is not None
        serialized = {"recipe": self.recipe.to_dict(), "sampling": self.sampling.to_dict()}
        self.save_hyperparameters({"model": get_constructor_arguments(self.spec), **serialized}, logger=False)
        self.objective = create_objective(self.model, self.recipe, self.sampling)
        self.aids: AuxiliaryLosses | None = None
        self._moving_average = ExponentialMovingAverage(self.model)
        self._validation = ValidationAccumulator()
        self._time_fraction = 0.0
        self.total_steps: int | None = None
        self.learning_rate = 0.0
        self.progress = 0.0
        self.gradient_norm = torch.zeros(())
        self.valid_metrics: dict[str, float] = {}
        self.aligner_metrics: dict[str, float] = {}

    @classmethod
    def load_from_checkpoint(cls, *args: Any, allow_plugins: bool = False, **kwargs: Any) -> Self:
        """Lightning's method. A stored `model.block` or `recipe.losses` names code, so it requires `allow_plugins`."""
        return super().load_from_checkpoint(*args, allow_plugins=allow_plugins, **kwargs)

    @property
    def ema(self) -> F5TTS:
        """The moving average of the weights, which validation and synthesis use."""
        return self._moving_average.model

    @property
    def data(self) -> F5DataModule:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, F5DataModule):
            raise InputError("Call trainer.fit(module, datamodule=F5DataModule(...)).")
        return data

    def setup(self, stage: str) -> None:
        self._check_trainer()
        self._update_model_spec(self.spec)
        flow = self.model.flow
        if flow.needs_mel_statistics:  # trained weights keep their statistics
            flow.mel_mean, flow.mel_deviation = self.data.train_set.compute_mel_statistics()
            self.ema.load_state_dict(self.model.state_dict())
        device = self.trainer.strategy.root_device
        _set_seed(self.data.seed)
        self.objective.prepare_training(self.data.train_set, device)
        self.aids = self.objective.auxiliary_losses  # as a submodule, they are optimized and saved under this name
        if device.type == "cpu":
            enable_cpu_kernels(self._flows)
        self.ema.to(device)
        self.model.train()

    def configure_callbacks(self) -> list[Callback]:
        callbacks = lightning_internals.get_callbacks(self.trainer)
        return [] if any(isinstance(callback, Monitor) for callback in callbacks) else [Monitor()]

    def configure_optimizers(self) -> HybridOptimizer:
        self._optimizer = HybridOptimizer(self, self.recipe, is_distributed=self.trainer.world_size > 1)
        return self._optimizer

    def on_fit_start(self) -> None:
        trainer = self.trainer
        self._prepare_aligner()
        if lightning_internals.is_dev_run(trainer):
            self.total_steps = trainer.max_steps
            return
        # A run plan's limits are already in updates, but a custom Trainer may specify epochs.
        updates_per_epoch = len(self.data.buckets) / self.data.batches_per_update
        self.total_steps = compute_step_limit(trainer.max_steps, trainer.max_epochs, updates_per_epoch)
        lightning_internals.set_step_limit(trainer, self.total_steps)
        if isinstance(trainer.val_check_interval, float):
            interval = math.ceil(trainer.val_check_interval * updates_per_epoch)
            lightning_internals.set_validation_interval(trainer, interval)

    def on_train_start(self) -> None:
        largest_batch = self.data.load_largest_batch()
        self._enable_fast_paths(largest_batch)
        # This step detects out-of-memory errors early and finalizes DDP's gradient buckets. DDP rebuilds them after its
        # first backward pass, which would change the summation order in the first step of a resumed run.
        batch = self.trainer.strategy.batch_to_device(largest_batch)
        output: Any = self.trainer.strategy.training_step(batch, 0)
        output["loss"].backward()
        self.zero_grad()

    def on_train_end(self) -> None:
        # Lightning moves the model back to the CPU, where the fused kernels cannot run.
        set_fused_training(self._flows, self.trainer.precision, enabled=False)

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        with suppress_compilation_errors() if FastPath.COMPILATION in self.fast_paths else nullcontext():
            losses = self._compute_losses(batch)
        loss = losses.sum_terms()
        return {
            # The factor is 1, or NaN if the loss is not finite. The gradients propagate that NaN to every rank.
            "loss": loss * (1 + 0 * loss.detach()),
            "terms": {name: term.detach() for name, term in losses.terms.items()},
            "clip_losses": losses.clip_losses,
            "clip_times": losses.clip_times,
        }

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        limit = gradient_clip_val or self.recipe.max_gradient_norm
        self.gradient_norm = torch.nn.utils.clip_grad_norm_(self.parameters(), limit, foreach=True)
        self._optimizer.skip = ~self.gradient_norm.isfinite()

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        step = self.global_step
        time_fraction = self._get_time_fraction()
        step_fraction = (step + 1) / (self.total_steps or math.inf)
        self.progress = min(1.0, max(step_fraction, time_fraction))
        peak = self.recipe.get_peak_learning_rate(self.spec.architecture)
        self.learning_rate = peak * self.recipe.compute_schedule_factor(step, self.total_steps, time_fraction)
        for group in self._optimizer.param_groups:
            group["lr"] = self.learning_rate
        optimizer.step(closure=partial(self._compute_gradients, optimizer_closure))
        # Update here, because with a later hook a checkpoint could contain an EMA that is one step behind.
        self._moving_average.update_weights(self.recipe.compute_ema_weight(step))

    def on_validation_start(self) -> None:
        if self.trainer.state.fn != "fit":
            self._prepare_aligner()

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        if batch.plan.indices:
            _set_seed(0, batch.plan.position)
            flow_sample = self.objective.sample_inputs(batch.utterances)
            flow_sample = flow_sample._replace(
                drop_audio=flow_sample.drop_audio & False, drop_text=flow_sample.drop_text & False
            )
            frame_errors = self.objective.build_frame_error_function(self.ema.flow, batch.utterances, flow_sample)
            self._validation.add_batch(frame_errors, batch.utterances, flow_sample.infill_mask)

    def on_validation_epoch_end(self) -> None:
        metrics = self._validation.finalize_metrics() | self.aligner_metrics
        if not self.trainer.sanity_checking:
            self.valid_metrics = dict(metrics)
            # `log_dict` serves callbacks such as EarlyStopping, but counts steps in its own way while fitting.
            fitting = self.trainer.state.fn == "fit"
            self.log_dict(metrics, logger=not fitting, sync_dist=True)
            if fitting:
                publish_metrics(self.trainer, metrics)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[VERSION_KEY] = FORMAT_VERSION
        checkpoint[SPEC_KEY] = self.spec.to_dict()
        checkpoint[EMA_KEY] = self.ema.state_dict()
        checkpoint.update(self.objective.get_checkpoint_entries())
        if self.spec.adapters:  # the run directory stores one copy of the base weights
            frozen = self._moving_average.frozen_names
            for key in ("state_dict", EMA_KEY):
                saved = checkpoint[key].items()
                checkpoint[key] = {name: tensor for name, tensor in saved if name.removeprefix("model.") not in frozen}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if lightning_internals.has_trainer(self):
            self._resume_from_checkpoint(checkpoint)
        else:
            self.spec = read_spec(checkpoint, Path("the checkpoint"))
            if self.spec.adapters:
                raise InputError("This checkpoint holds only LoRA adapters. Open it with load_model.")
            for name in _get_auxiliary_shapes(checkpoint["state_dict"]):
                del checkpoint["state_dict"][name]
        self.objective.restore_state(checkpoint)
        if self.spec.adapters:
            checkpoint["state_dict"] = self.state_dict() | checkpoint["state_dict"]
            checkpoint[EMA_KEY] = self.ema.state_dict() | checkpoint[EMA_KEY]
        self.ema.load_state_dict(checkpoint[EMA_KEY])

    @property
    def _flows(self) -> list[ConditionalFlowMatching]:
        """All flow models. The trained one is first."""
        return [self.model.flow, self.ema.flow, *self.objective.teachers]

    def _compute_losses(self, batch: Batch) -> Losses:
        # Noise, masks and dropout are seeded from `batch.plan.position`, so there is no RNG state to save.
        _set_seed(self.data.seed, batch.plan.position)
        mel = augment_mel(batch.utterances.mel, self.model, self.recipe)
        augmented = batch.utterances._replace(mel=mel)
        return self.objective.compute_losses(batch._replace(utterances=augmented))

    def _compute_gradients(self, closure: Callable[[], Any]) -> Any:
        """Unscale before clipping: Lightning does not unscale for an optimizer that supports AMP scaling itself."""
        loss = closure()
        scaler = lightning_internals.get_loss_scaler(self.trainer)
        if scaler is not None:
            scaler.unscale_(self._optimizer)
        return loss

    def _enable_fast_paths(self, batch: Batch) -> None:
        compile = self.device.type == "cuda" if self._compile == "auto" else self._compile
        batch = self.trainer.strategy.batch_to_device(vary_frame_counts(batch))

        def compute_loss() -> Tensor:
            with self.trainer.precision_plugin.train_step_context():
                return self._compute_losses(batch).sum_terms()

        self.fast_paths = enable_fast_paths(self._flows, compute_loss, self.trainer.precision, compile)

    def _resume_from_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = SavedRun.from_checkpoint(checkpoint, Path(str(self.trainer.ckpt_path)))
        self._update_model_spec(saved.spec)
        check_can_resume(saved, self.spec, self.recipe)
        if _get_auxiliary_shapes(checkpoint["state_dict"]) != _get_auxiliary_shapes(self.state_dict()):
            raise InputError(
                f"{saved.path} was trained with other auxiliary losses (recipe.losses, recipe.ctc_weight, "
                "data.teacher_manifest). Undo the change, or start a new run_dir with init_from."
            )
        lightning_internals.restart_loops(self.trainer, checkpoint)

    def _prepare_aligner(self) -> None:
        """Fit and attach the aligner. This runs after checkpoint loading, so a resumed run keeps its fitted aligner."""
        aligner = self.model.flow.conditioner.ctc_aligner
        if aligner is None:
            return
        self.data.trim_silence()
        if not aligner.is_fitted:
            if self.trainer.state.fn != "fit":
                raise InputError("This model's aligner has not been fitted. Call trainer.fit before trainer.validate.")
            is_dev_run = lightning_internals.is_dev_run(self.trainer)
            steps = 1 if is_dev_run else self.recipe.aligner_steps
            directory = None if is_dev_run else self.data.aligner_directory
            task = partial(load_or_fit_aligner, aligner, self.data, steps, directory)
            fitted = run_on_first_rank(self.trainer, task, "fit the aligner")
            for target_aligner in (aligner, self.ema.flow.conditioner.ctc_aligner):
                assert target_aligner is not None
                target_aligner.load_state_dict(fitted.weights)
            lightning_internals.add_elapsed_seconds(self.trainer, fitted.fit_seconds)
        self.data.attach_aligner(aligner)
        self.aligner_metrics = evaluate_aligner(aligner, self.data.valid_set)

    def _check_trainer(self) -> None:
        strategy = self.trainer.strategy
        if isinstance(strategy, FSDPStrategy | ModelParallelStrategy | DeepSpeedStrategy):
            raise InputError(f"Cannot train: {UNSUPPORTED_STRATEGY.format(type(strategy).__name__)}")
        if lightning_internals.has_overfit_batches(self.trainer):
            raise InputError("Pass overfit_batches to F5DataModule, not to the Trainer, which would drop its sampler.")
        if self.data.tokens != self.model.tokens or self.data.mel != self.spec.mel:
            raise InputError(
                "The model and the data module have different tokens or mel settings. "
                "Build the model as F5TTS(data.tokens, data.mel.to_dict(), ...)."
            )

    def _update_model_spec(self, parent_spec: ModelSpec) -> None:
        """Build the spec if no run plan supplied one.

        A fine-tune keeps the provenance and coverage of `parent_spec`.
        """
        if not self._is_planned:
            spec = build_model_spec(self.model.architecture, self.data, self.recipe, self.sampling, parent_spec.lineage)
            self.spec = add_corpus_coverage(spec, self.data, parent_spec if parent_spec.lineage.base else None)

    def _get_time_fraction(self) -> float:
        """Return the elapsed fraction of `max_time` on rank 0's clock, so that all ranks use the same learning rate."""
        for timer in lightning_internals.get_callbacks(self.trainer):
            if not isinstance(timer, Timer):
                continue
            remaining = timer.time_remaining()
            if remaining is None:
                continue
            elapsed = timer.time_elapsed()
            # A broadcast synchronizes the device, so do it only at logging steps, which synchronize anyway.
            interval = lightning_internals.get_log_interval(self.trainer) if self.trainer.world_size > 1 else 1
            if not self._time_fraction or self.global_step % interval == 0:
                self._time_fraction = self.trainer.strategy.broadcast(elapsed / max(elapsed + remaining, 1e-9))
            return self._time_fraction
        return 0.0


def _get_auxiliary_shapes(weights: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items() if name.startswith("aids.")}


def _check_plugins_allowed(model: F5TTS | Mapping[str, Any], recipe: Recipe, allow_plugins: bool) -> None:
    if not isinstance(model, F5TTS) and model.get("block") is not None:
        check_plugin_allowed(PluginConfig.from_dict(model["block"], "model.block").target, "block", allow_plugins)
    for loss in recipe.losses.values():
        check_plugin_allowed(loss.target, "loss", allow_plugins)


def _set_seed(*entropy: int) -> None:
    (seed,) = np.random.SeedSequence(entropy).generate_state(1, np.uint64)
    torch.manual_seed(int(seed))
