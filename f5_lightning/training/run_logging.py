"""Log messages at the start and the end of a run."""

import logging
from datetime import timedelta

from f5_lightning.f5tts import F5TTS
from f5_lightning.training.callbacks.checkpoints import read_best_metric
from f5_lightning.training.datamodule import F5DataModule
from f5_lightning.training.plan import RunPlan
from f5_lightning.training.recipe import MAX_WARMUP_FRACTION

log = logging.getLogger(__name__)


def log_run_start(plan: RunPlan, model: F5TTS) -> None:
    config = plan.config
    data = plan.data
    parameter_count = sum(weight.numel() for weight in model.parameters())
    trainable_count = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    if config.trainer.fast_dev_run:
        log.info("A trial run: nothing is resumed, logged or saved.")
    else:
        log.info("Run directory: %s, with every setting in %s", plan.directory.path, plan.directory.config.name)
    log.info("Corpus: %d clips, %.2f h; %d tokens.", len(data.train_set), data.hours, len(data.tokens))
    log.info("Validation: %s.", _describe_validation(plan))
    log.info("Model: %s parameters, %s of them trained.", f"{parameter_count:,}", f"{trainable_count:,}")
    log.info(
        "Training on %d x %s (%s), in batches of up to %d frames, %d an epoch.",
        plan.hardware.world_size,
        plan.hardware.device.type,
        config.trainer.precision,
        data.batch_frames,
        len(data.buckets),
    )
    log.info(
        "Optimiser: %s, learning rate %.3g, %s.",
        config.recipe.optimizer,
        config.recipe.learning_rate,
        _describe_warmup(plan),
    )
    log.info("Length: %s.", _describe_limits(plan))
    if plan.resumed:
        log.info("Resuming from %s at step %d.", plan.resumed.path, plan.resumed.step)
    for change in plan.changes:
        log.warning("Changed since then: %s", change)


def log_run_end(plan: RunPlan, step: int) -> None:
    log.info("Finished at step %d.", step)
    if not plan.config.trainer.fast_dev_run:
        _log_best_checkpoint(plan)


def log_already_finished(plan: RunPlan) -> None:
    log.info(
        "Nothing was trained: this run has already reached its limit, at step %d. To train it further, raise "
        "trainer.max_steps or trainer.max_time. To restart, choose a new run_dir.",
        plan.first_step,
    )
    if plan.directory.last.exists():
        _log_best_checkpoint(plan)


def format_out_of_memory_message(data: F5DataModule) -> str:
    max_frames = int(data.train_set.frame_counts.max())
    suggested_frames = max(data.batch_frames // 2, max_frames)
    advice = (
        f"Try data.batch_frames={suggested_frames}, with twice the trainer.accumulate_grad_batches "
        "to keep the update size"
        if suggested_frames < data.batch_frames
        else "That is already one clip, so lower data.max_seconds along with data.batch_frames"
    )
    return (
        f"Out of memory with data.batch_frames={data.batch_frames}. {advice}, or set model.checkpoint_activations=true."
    )


def _describe_validation(plan: RunPlan) -> str:
    if plan.config.trainer.overfit_batches:
        return "the training batches themselves"
    manifest = plan.config.data.valid_manifest
    return f"{len(plan.data.valid_set)} clips " + (f"of {manifest}" if manifest else "held out")


def _describe_warmup(plan: RunPlan) -> str:
    steps = plan.config.recipe.warmup_steps
    if plan.limits.seconds:  # the number of updates is not known yet
        return f"warm-up for {steps} updates or a tenth of the run, whichever is shorter"
    if plan.limits.steps and steps > MAX_WARMUP_FRACTION * plan.limits.steps:
        return "warm-up for a tenth of the run"
    return f"warm-up for {steps} updates"


def _describe_limits(plan: RunPlan) -> str:
    if plan.config.trainer.fast_dev_run:
        return f"{int(plan.config.trainer.fast_dev_run)} batch(es)"
    limits = [f"{plan.limits.steps} updates"] if plan.limits.steps else []
    if plan.limits.seconds:
        limits.append(f"{timedelta(seconds=round(plan.limits.seconds))} of training")
    if len(limits) > 1:
        return f"{' or '.join(limits)}, whichever comes first"
    return limits[0] if limits else "no limit"


def _log_best_checkpoint(plan: RunPlan) -> None:
    if not plan.hardware.is_first_rank:
        return
    path = plan.directory.last
    best = read_best_metric(plan.directory, plan.config.checkpoint)
    if best:
        path = plan.directory.best
        log.info("Best checkpoint: %s, with %s %.4f at step %d.", path, best.metric, best.value, best.step)
    command = "convert --source" if plan.config.text.token_type == "units" else "synth --text"
    log.info("Try: f5-lightning %s ... --ref-audio ... --checkpoint %s", command, path)
