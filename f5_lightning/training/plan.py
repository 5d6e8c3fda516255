"""Resolves all settings of a run before the Trainer is built. Nothing here writes to the run directory."""

import logging
import math
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from f5_lightning.checkpoint.adapters import compute_weights_checksum
from f5_lightning.checkpoint.load import LoadedCheckpoint, open_base_checkpoint, open_checkpoint
from f5_lightning.checkpoint.locate import find_checkpoint
from f5_lightning.checkpoint.spec import Adapters, ModelSpec, Provenance
from f5_lightning.errors import InputError, format_list
from f5_lightning.locks import wait_log
from f5_lightning.model.designs import list_legacy_options
from f5_lightning.training.compatibility import (
    SettingChange,
    check_can_resume,
    check_same_corpus,
    find_changed_settings,
    sample_clips,
)
from f5_lightning.training.config import TrainConfig
from f5_lightning.training.datamodule import F5DataModule
from f5_lightning.training.finetuning import compute_default_learning_rate, count_inherited_tokens
from f5_lightning.training.hardware import Hardware, select_hardware
from f5_lightning.training.inheritance import inherit_settings
from f5_lightning.training.limits import TrainingLimits, compute_step_limit, resolve_auto_max_steps
from f5_lightning.training.memory import estimate_memory, get_min_gpu_memory_bytes
from f5_lightning.training.model_spec import add_corpus_coverage, build_model_spec
from f5_lightning.training.precision_selection import apply_safe_precision
from f5_lightning.training.run_directory import RunDirectory, verify_checksums
from f5_lightning.training.saved_run import RunRecord, SavedRun

# Changing one of these keys changes the trained model, so a finished run rejects it.
RESULT_AFFECTING_KEYS = ("seed", "recipe.", "sampling.", "data.batch_frames", "data.weights", "corpus")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunPlan:
    config: TrainConfig
    """The config with inherited settings applied and all automatic values resolved."""
    hardware: Hardware
    directory: RunDirectory
    data: F5DataModule
    spec: ModelSpec
    limits: TrainingLimits
    base: LoadedCheckpoint | None
    """The weights that the model is built from. A resumed run has them only if it trains adapters."""
    resumed: SavedRun | None
    record: RunRecord

    @property
    def first_step(self) -> int:
        return self.resumed.step if self.resumed else 0

    @property
    def is_finished(self) -> bool:
        return self.resumed is not None and self.limits.is_reached(self.resumed.step, self.resumed.seconds)

    @property
    def changes(self) -> list[SettingChange]:
        """How the settings differ from those of the checkpoint that is resumed."""
        previous = self.resumed.record.settings if self.resumed else {}
        changes = find_changed_settings(previous, self.record.settings)
        return [replace(change, key=change.key.removeprefix("config.")) for change in changes]


@contextmanager
def open_run_plan(config: TrainConfig) -> Iterator[RunPlan]:
    """Yield the plan for `config`, holding the run directory's lock so that the plan stays valid."""
    hardware = select_hardware(config.trainer)
    directory = RunDirectory(config.run_dir)
    if not hardware.is_first_rank:
        logging.getLogger("f5_lightning").setLevel(logging.ERROR)
        if hardware.environment.local_rank() == 0:  # each node may have a console of its own
            wait_log.setLevel(logging.INFO)
    with directory.acquire_lock() if hardware.is_first_rank and not config.trainer.fast_dev_run else nullcontext():
        yield build_run_plan(config, hardware, directory)


def build_run_plan(config: TrainConfig, hardware: Hardware, directory: RunDirectory) -> RunPlan:
    """Each rank builds its plan before the process group exists, so slow mel extraction cannot cause a timeout."""
    latest_path = None if config.trainer.fast_dev_run else directory.find_latest_checkpoint()
    latest_run = SavedRun.from_file(latest_path) if latest_path else None
    resumed = _select_run_to_resume(config, latest_run)
    if resumed:
        _check_same_initialization(config, resumed)
    base = _load_base_checkpoint(config, resumed)
    parent = resumed or base
    if parent is None:
        _reject_legacy_options(config)
    needs_rate = _needs_default_learning_rate(config) and not resumed
    config = _apply_base_config(config, parent.spec if parent else None, resumed)

    # Process text before audio: text errors are detected quickly, and mel extraction may take hours.
    with _add_corpus_mismatch_hint(config, latest_run):
        data = _build_data_module(config, hardware, resumed, base)
        data.aligner_directory = directory.aligners
        spec = _resolve_model_spec(config, data, resumed, base)
        hardware = apply_safe_precision(hardware, config, base, resumed)
        data.default_batch_frames = _compute_default_batch_frames(config, hardware, spec, resumed)
        data.setup("fit")
    if latest_run and not config.force_resume:
        check_same_corpus(latest_run, config.data.train_manifest, data.train_index, data.corpus_key)
    spec = add_corpus_coverage(spec, data, _get_inherited_spec(resumed, base))
    if needs_rate:
        hours = math.inf if spec.distilled else data.hours  # the teacher's targets prevent forgetting
        config = _replace_learning_rate(
            config, compute_default_learning_rate(config.model.hidden_size, config.finetune.lora, hours)
        )

    updates_per_epoch = len(data.buckets) / (hardware.world_size * config.trainer.accumulate_grad_batches)
    max_steps = config.trainer.max_steps
    if max_steps == "auto":
        previous_max_steps = resumed.config.trainer.max_steps if resumed else None
        max_steps = resolve_auto_max_steps(
            config.trainer, data.hours, updates_per_epoch, bool(spec.lineage.base), previous_max_steps
        )
    limits = TrainingLimits(
        compute_step_limit(max_steps, config.trainer.max_epochs, updates_per_epoch), config.trainer.max_seconds
    )

    config = _resolve_auto_values(config, hardware, data, max_steps)
    record = RunRecord(
        id=_resolve_run_id(directory, resumed),
        settings={"config": config.to_dict(), "corpus": data.corpus_key, "processes": hardware.world_size},
        clips=sample_clips(data.train_index),
        base_checksum=_get_base_checksum(resumed, base),
    )
    plan = RunPlan(config, hardware, directory, data, spec, limits, base, resumed, record)
    _reject_changes_if_finished(plan)
    return plan


def _select_run_to_resume(config: TrainConfig, latest_run: SavedRun | None) -> SavedRun | None:
    """Return the checkpoint that `ckpt_path` names, or else `latest_run`, the run directory's newest."""
    if config.ckpt_path is None:
        return latest_run
    if config.trainer.fast_dev_run:
        raise InputError("trainer.fast_dev_run resumes nothing. Pass the checkpoint as init_from, not as ckpt_path.")
    if latest_run and latest_run.record.raw_config:
        # After a preemption the same command runs again, and must not roll back to `ckpt_path`. A different recipe or
        # seed from the same checkpoint is a new attempt.
        current = _apply_base_config(config, latest_run.spec, latest_run).to_dict()
        changes = find_changed_settings(latest_run.record.raw_config, current)
        if not any(change.key.startswith(("ckpt_path", "recipe.", "seed")) for change in changes):
            log.info("This run has already resumed from %s. To roll back again, use a new run_dir.", config.ckpt_path)
            return latest_run
    path = find_checkpoint(config.ckpt_path)
    selected_run = SavedRun.from_file(path)
    if not verify_checksums(path):
        raise InputError(f"{path}: this checkpoint is damaged. Omit ckpt_path to use the newest intact one.")
    if latest_run:
        check_can_resume(latest_run, selected_run.spec, selected_run.recipe)
        _check_same_initialization(config, latest_run)
    return selected_run


def _check_same_initialization(config: TrainConfig, saved: SavedRun) -> None:
    """The base may have been moved or deleted since `saved` started from it, but its weights must not differ."""
    overfitted = saved.config.trainer.overfit_batches
    if overfitted != config.trainer.overfit_batches and not config.ckpt_path:
        raise InputError(f"{saved.path} was trained with trainer.overfit_batches={overfitted}. Choose a new run_dir.")
    if not config.init_from:
        return
    previous = saved.config.init_from
    saved_checksum = saved.record.base_checksum
    has_same_name = config.init_from == previous
    if has_same_name and (config.force_resume or not saved_checksum or not Path(config.init_from).exists()):
        return
    if saved_checksum and saved_checksum == compute_weights_checksum(_open_init_checkpoint(config).weights):
        return
    if has_same_name:
        raise InputError(
            f"{previous} holds other weights than when {saved.path} started from it. Nothing was overwritten. "
            "To start from the new weights, choose a new run_dir. To continue that run, add force_resume=true."
        )
    raise InputError(
        f"{saved.path} started from {previous or 'nothing'}, not from {config.init_from}. Choose a new run_dir."
    )


def _reject_legacy_options(config: TrainConfig) -> None:
    keys = [f"model.{key}={getattr(config.model, key)}" for key in list_legacy_options(config.model)]
    if keys:
        raise InputError(
            f"A new run cannot set {', '.join(keys)}: only stored checkpoints use the first turbo design. "
            "Use model=turbo_tiny, turbo_small or turbo_base without these keys, or pass a checkpoint as init_from."
        )


def _open_init_checkpoint(config: TrainConfig) -> LoadedCheckpoint:
    return open_checkpoint(
        str(config.init_from),
        variant=config.init_variant,
        token_list=config.init_token_list,
        tokenizer_rule=config.init_tokenizer_rule,
    )


def _load_base_checkpoint(config: TrainConfig, resumed: SavedRun | None) -> LoadedCheckpoint | None:
    if resumed:
        return open_base_checkpoint(resumed.spec, resumed.path) if resumed.spec.adapters else None
    if not config.init_from:
        return None
    base = _open_init_checkpoint(config)
    log.info("Starting from the %s weights of %s, with a new EMA.", base.weights_kind, base.location.weights_path)
    return base


def _apply_base_config(config: TrainConfig, parent: ModelSpec | None, resumed: SavedRun | None) -> TrainConfig:
    """Return `config` with the settings inherited from `parent` and the recipe's model-dependent defaults."""
    if config.init_from and parent:
        config = inherit_settings(config, parent, is_resumed=bool(resumed))
    if resumed and _needs_default_learning_rate(config):
        config = _replace_learning_rate(config, resumed.recipe.get_peak_learning_rate(config.model))
    return config.model_copy(update={"recipe": config.recipe.resolve_defaults(config.model)})


def _needs_default_learning_rate(config: TrainConfig) -> bool:
    """Whether the learning rate is derived from the corpus size. A resumed run keeps the derived rate."""
    return bool(config.init_from) and config.recipe.learning_rate is None and config.recipe.optimizer == "adamw"


def _replace_learning_rate(config: TrainConfig, rate: float) -> TrainConfig:
    return config.model_copy(update={"recipe": config.recipe.model_copy(update={"learning_rate": rate})})


def _build_data_module(
    config: TrainConfig, hardware: Hardware, resumed: SavedRun | None, base: LoadedCheckpoint | None
) -> F5DataModule:
    settings = dict(config.data)
    settings["cache_dir"] = config.data.resolve_cache_dir(config.run_dir.absolute().parent / "mel_cache")
    # A run with a held-out split keeps it, because otherwise its batches and its best checkpoint would change.
    uses_held_out_split = resumed is not None and not resumed.config.data.valid_manifest
    if "valid_manifest" not in config.data.model_fields_set and not uses_held_out_split:
        settings["valid_manifest"] = config.data.find_valid_manifest()
    if resumed and config.data.few_shapes is None:  # the padded lengths determine the batch composition
        settings["few_shapes"] = resumed.config.data.few_shapes
    return F5DataModule(
        mel=config.audio,
        text=config.text,
        continued=resumed.spec if resumed else None,
        base=base.spec if base and not resumed else None,
        seed=config.seed,
        on_gpu=hardware.device.type == "cuda",
        frames_per_token=config.model.frames_per_token,
        overfit_batches=config.trainer.overfit_batches,
        **settings,
    )


def _compute_default_batch_frames(
    config: TrainConfig, hardware: Hardware, spec: ModelSpec, resumed: SavedRun | None
) -> int | None:
    """A resumed run keeps its `batch_frames` on any device, because its batches and its schedule depend on it."""
    if resumed:
        return resumed.config.data.batch_frames
    if hardware.device.type != "cuda" or config.data.batch_frames:
        return None
    is_mixed = str(hardware.settings["precision"]).endswith("-mixed")
    return estimate_memory(spec, config.recipe, is_mixed).compute_batch_frames(
        get_min_gpu_memory_bytes(hardware.devices_on_node)
    )


@contextmanager
def _add_corpus_mismatch_hint(config: TrainConfig, latest_run: SavedRun | None) -> Iterator[None]:
    """Add a hint to input errors: a new corpus may fail on the saved token list before `check_same_corpus` runs."""
    previous = latest_run.config.data.train_manifest if latest_run else None
    try:
        yield
    except InputError as error:
        if previous in (None, str(config.data.train_manifest)):
            raise
        raise InputError(
            f"{error}\n{config.run_dir} holds a run on {previous}. For a new run, choose a new run_dir."
        ) from error


def _resolve_model_spec(
    config: TrainConfig, data: F5DataModule, resumed: SavedRun | None, base: LoadedCheckpoint | None
) -> ModelSpec:
    lineage = Provenance()
    if resumed:
        lineage = resumed.spec.lineage
    elif base:
        lineage = Provenance(base=base.location.name, licence=base.spec.lineage.licence)
    adapters = _build_adapter_config(config, base, data.tokens) if config.finetune.lora else None
    spec = build_model_spec(config.model, data, config.recipe, config.sampling, lineage, adapters)
    if spec.text.codebook and config.scoring.count:
        raise InputError("Speech units give scoring no words to compare with. Set scoring.count=0.")
    if resumed:
        check_can_resume(resumed, spec, config.recipe)
    elif spec.distilled:
        _check_teacher(base, spec)
    return spec


def _build_adapter_config(config: TrainConfig, base: LoadedCheckpoint | None, tokens: list[str]) -> Adapters:
    if base is None:
        raise InputError("finetune=lora needs init_from, and a run_dir that holds no other kind of run.")
    inherited_count = count_inherited_tokens(base.spec.tokens, tokens)
    if not inherited_count:
        raise InputError("Adapters cannot train a completely new vocabulary. Use finetune=full.")
    rank = config.finetune.rank
    alpha = config.finetune.alpha or rank
    return Adapters(
        rank=rank, alpha=alpha, kept_tokens=inherited_count, base_checksum=compute_weights_checksum(base.weights)
    )


def _check_teacher(base: LoadedCheckpoint | None, spec: ModelSpec) -> None:
    if base is None or base.spec.distilled or spec.adapters:
        raise InputError("Distillation needs a teacher that is not distilled itself as init_from, and finetune=full.")
    if base.spec.tokens != spec.tokens:
        raise InputError("This corpus has symbols outside the teacher's vocabulary. Fine-tune the teacher on it first.")


def _get_inherited_spec(resumed: SavedRun | None, base: LoadedCheckpoint | None) -> ModelSpec | None:
    """Return the spec whose languages and range a fine-tune keeps. Its checkpoints already include the base's."""
    if resumed:
        return resumed.spec if resumed.spec.lineage.base else None
    return base.spec if base else None


def _resolve_auto_values(config: TrainConfig, hardware: Hardware, data: F5DataModule, max_steps: int) -> TrainConfig:
    loader_settings = {
        "batch_frames": data.batch_frames,
        "few_shapes": data.few_shapes,
        "num_workers": data.num_workers,
    }
    resolved: dict[str, Any] = {
        "trainer": config.trainer.model_copy(update=hardware.settings | {"max_steps": max_steps}),
        "data": data.config.model_copy(update=loader_settings),
    }
    if config.compile == "auto":
        resolved["compile"] = hardware.device.type == "cuda" and not config.trainer.fast_dev_run
    if config.finetune.lora:
        alpha = float(config.finetune.alpha or config.finetune.rank)
        resolved["finetune"] = config.finetune.model_copy(update={"alpha": alpha})
    return config.model_copy(update=resolved)


def _get_base_checksum(resumed: SavedRun | None, base: LoadedCheckpoint | None) -> str | None:
    if resumed:
        return resumed.record.base_checksum
    return compute_weights_checksum(base.weights) if base else None


def _resolve_run_id(directory: RunDirectory, resumed: SavedRun | None) -> str:
    """The run directory stores the id, so a run killed before its first checkpoint keeps its dashboard run."""
    resumed_id = resumed.record.id if resumed and directory.contains_checkpoint(resumed.path) else None
    return resumed_id or directory.read_run_id() or uuid.uuid4().hex[:12]


def _reject_changes_if_finished(plan: RunPlan) -> None:
    ignored = [change for change in plan.changes if change.key.startswith(RESULT_AFFECTING_KEYS)]
    if plan.is_finished and ignored:
        raise InputError(
            f"Nothing was trained: the run in {plan.directory.path} reached its limit at step {plan.first_step}, "
            f"with other settings:\n{format_list(ignored)}\nTo restart with them, choose a new run_dir. To train "
            "that run further, raise trainer.max_steps or trainer.max_time."
        )
