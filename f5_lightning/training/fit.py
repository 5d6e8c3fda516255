"""Building the Trainer, module and callbacks of a `RunPlan`, and running `Trainer.fit`."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint, ProgressBar
from lightning.pytorch.strategies import DDPStrategy

from f5_lightning.acceleration.devices import is_out_of_memory
from f5_lightning.audio.vocoders import load_vocoder
from f5_lightning.checkpoint.load import get_constructor_arguments
from f5_lightning.errors import AllRanksError, EarlyExit, InputError
from f5_lightning.f5tts import F5TTS
from f5_lightning.locks import wait_log
from f5_lightning.training import run_logging
from f5_lightning.training.callbacks.checkpoints import AtomicCheckpointIO, CheckpointSaver, restore_checkpoint_links
from f5_lightning.training.callbacks.console import ConsoleReporter
from f5_lightning.training.callbacks.loss_outliers import LossOutlierDetector
from f5_lightning.training.callbacks.previews import PreviewGenerator
from f5_lightning.training.callbacks.run_metadata import RunMetadataWriter, save_base_copy
from f5_lightning.training.callbacks.scoring import ScoringCallback
from f5_lightning.training.callbacks.stopping import StopOnSignal, TimeLimit
from f5_lightning.training.callbacks.text_conditioning import TextConditioningMonitor
from f5_lightning.training.finetuning import build_model_from_base
from f5_lightning.training.lightning_internals import stop_loader_workers
from f5_lightning.training.loggers import close_dashboard_loggers
from f5_lightning.training.module import F5LightningModule
from f5_lightning.training.monitor import Monitor
from f5_lightning.training.plan import RunPlan
from f5_lightning.training.trainer_config import NO_LIMIT

log = logging.getLogger(__name__)


def run_training(plan: RunPlan, user_callbacks: Sequence[Callback] = ()) -> None:
    """Train to the end of `plan`. Raises `EarlyExit` after a signal."""
    if plan.resumed and plan.is_finished:
        if plan.hardware.is_first_rank and plan.config.ckpt_path is None:
            restore_checkpoint_links(plan.directory, plan.resumed)
        run_logging.log_already_finished(plan)
        return
    io = AtomicCheckpointIO()
    stop = StopOnSignal()
    trainer = _build_trainer(plan, [stop, *_build_callbacks(plan, user_callbacks, io)], io)
    module = _build_module(plan)
    run_logging.log_run_start(plan, module.model)
    if plan.hardware.world_size > 1:
        wait_log.info("Waiting for all %d ranks to join the process group.", plan.hardware.world_size)
    with stop.defer_signals(trainer), _handle_fit_exit(trainer, plan, stop):
        checkpoint = plan.resumed.path if plan.resumed else None
        trainer.fit(module, datamodule=plan.data, ckpt_path=checkpoint, weights_only=True)
    if stop.stop_signal:
        log.info("Stopped at step %d. Run the same command to continue.", trainer.global_step)
    else:
        run_logging.log_run_end(plan, trainer.global_step)
    # A signal during the final validation does not stop training, but must still be reported to the launcher.
    signal_number = stop.stop_signal or next(iter(stop.signals.received), None)
    if signal_number:
        stop.signals.forward_signals()
        # Launchers kill rank 0 as soon as another rank fails, so only rank 0 exits with the signal's status.
        raise EarlyExit(128 + signal_number if trainer.is_global_zero else 0)


def _build_module(plan: RunPlan) -> F5LightningModule:
    config = plan.config
    torch.manual_seed(config.seed)
    if plan.base:
        model = build_model_from_base(plan.base, plan.spec)
        if plan.spec.adapters and plan.hardware.is_first_rank and not config.trainer.fast_dev_run:
            save_base_copy(plan.base, plan.directory)
        plan.base.weights.clear()  # the model has its own copy, and the plan lives as long as the run
    else:
        model = F5TTS(**get_constructor_arguments(plan.spec))
    return F5LightningModule(model, config.recipe, config.sampling, config.compile, spec=plan.spec)


def _build_callbacks(plan: RunPlan, user_callbacks: Sequence[Callback], io: AtomicCheckpointIO) -> list[Callback]:
    """Return the callbacks in call order: checkpoints follow scoring and `user_callbacks`, and precede previews."""
    config = plan.config
    monitor = Monitor()
    has_other_bar = any(isinstance(callback, ProgressBar) for callback in user_callbacks)
    console = ConsoleReporter(monitor, show_bar=False if has_other_bar else config.trainer.enable_progress_bar)
    for index, callback in enumerate(user_callbacks):
        if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:  # do not overwrite the run's last.ckpt
            callback.dirpath = str(plan.directory.path.absolute() / f"callback_{index}")
    if config.trainer.fast_dev_run:
        return [monitor, console, *user_callbacks]
    scoring, previews = _build_synthesis_callbacks(plan)
    checkpoints = CheckpointSaver(plan.directory, config.checkpoint, plan.record, io)
    diagnostics = [TextConditioningMonitor(), LossOutlierDetector(monitor, plan.directory.high_loss_path)]
    return [RunMetadataWriter(plan), monitor, console, *diagnostics, *scoring, *user_callbacks, checkpoints, *previews]


def _build_synthesis_callbacks(plan: RunPlan) -> tuple[list[ScoringCallback], list[PreviewGenerator]]:
    """Build the scoring and preview callbacks. Their models load now, so a missing one fails before training."""
    config = plan.config
    count = config.previews.count if plan.hardware.is_first_rank else 0
    if not (count or config.scoring.count):
        return [], []
    vocoder = load_vocoder(config.previews.vocoder, config.audio, plan.hardware.device)
    scoring = [ScoringCallback(config.scoring, vocoder, plan.hardware.device)] if config.scoring.count else []
    return scoring, [PreviewGenerator(plan.directory.samples, count, vocoder, at_start=bool(config.init_from))]


def _build_trainer(plan: RunPlan, callbacks: list[Callback], io: AtomicCheckpointIO) -> Trainer:
    settings = plan.config.trainer
    arguments: dict[str, Any] = {"enable_model_summary": False, **dict(settings), **plan.hardware.trainer_arguments}
    arguments |= {
        "max_steps": plan.limits.steps or NO_LIMIT,
        "max_epochs": NO_LIMIT,
        "max_time": None,
        "val_check_interval": settings.val_check_interval * settings.accumulate_grad_batches,  # it counts batches
        "check_val_every_n_epoch": None,
        "use_distributed_sampler": False,
        "overfit_batches": 0,  # the data module repeats them
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
        "logger": False,  # `RunMetadataWriter` creates the loggers after all checks have passed
    }
    if plan.limits.seconds is not None:
        callbacks = [*callbacks, TimeLimit(timedelta(seconds=plan.limits.seconds))]
    if settings.strategy in ("auto", "ddp") and plan.hardware.world_size > 1:
        arguments["strategy"] = DDPStrategy(gradient_as_bucket_view=True, broadcast_buffers=False)
    try:
        plugins: list[Any] = [io, plan.hardware.environment]
        return Trainer(**arguments, callbacks=callbacks, default_root_dir=plan.directory.path, plugins=plugins)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Cannot use the trainer settings: {error}") from error


@contextmanager
def _handle_fit_exit(trainer: Trainer, plan: RunPlan, stop: StopOnSignal) -> Iterator[None]:
    """On any exit from `Trainer.fit`, stop workers and dashboards, and map the error to a message and exit status."""
    failed = True
    try:
        yield
        failed = False
    except AllRanksError:
        if trainer.is_global_zero:
            raise
        raise EarlyExit(0) from None  # otherwise Lightning may kill rank 0 before it prints the error
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):  # Lightning converts it to exit status 1
            raise error.__context__ from None
        raise
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise InputError(run_logging.format_out_of_memory_message(plan.data)) from error
        raise
    finally:
        stop_loader_workers(trainer)
        close_dashboard_loggers(trainer.loggers, failed, stop.stop_signal)
