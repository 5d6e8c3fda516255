"""Compatibility checks between a saved run and the settings that resume it."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from f5_lightning.checkpoint.spec import ModelSpec
from f5_lightning.data.arrays import Arrays
from f5_lightning.errors import InputError, format_list
from f5_lightning.model.architecture import NetworkConfig, SamplingConfig, TrainingConfig
from f5_lightning.training.recipe import Recipe
from f5_lightning.training.saved_run import ClipSample, SavedRun

# These text keys do not affect what the weights learn.
MUTABLE_TEXT_KEYS = {"unknown_symbols", "split_text", "boundaries"}
MIN_CORPUS_OVERLAP = 0.75
# A record may store these keys as "auto" or null, in which case the resolved value is unknown.
AUTO_RESOLVED_KEYS = {
    "learning_rate",
    "alpha",
    "batch_frames",
    "few_shapes",
    "compile",
    "num_workers",
    "cache_dir",
    "accelerator",
    "precision",
    "max_steps",
}
CLIP_SAMPLE_SIZE = 256
LOUDNESS_BITS_IGNORED = 7  # the last digits can differ between machines


@dataclass(frozen=True)
class SettingChange:
    key: str
    """The dotted path of the setting."""
    old_value: Any
    new_value: Any

    def __str__(self) -> str:
        return f"{self.key}: {self.old_value} -> {self.new_value}"


def diff_settings(previous: Mapping[str, Any], current: Mapping[str, Any], prefix: str = "") -> list[SettingChange]:
    """Return one change for each dotted key whose value differs."""
    changes = []
    for key in {**previous, **current}:
        old = previous.get(key)
        new = current.get(key)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            changes += diff_settings(old, new, f"{prefix}{key}.")
        elif old != new:
            changes.append(SettingChange(f"{prefix}{key}", old, new))
    return changes


def find_changed_settings(previous: Mapping[str, Any], current: Mapping[str, Any]) -> list[SettingChange]:
    """Return `diff_settings(previous, current)`, ignoring keys that are missing or unresolved in `previous`."""

    def fill_missing_values(recorded: Mapping[str, Any], current_values: Mapping[str, Any]) -> dict[str, Any]:
        values = dict(recorded)
        for key, value in current_values.items():
            if isinstance(value, Mapping) and values.get(key) and isinstance(values[key], Mapping):
                values[key] = fill_missing_values(values[key], value)
            elif key not in values or (key in AUTO_RESOLVED_KEYS and values[key] in (None, "auto")):
                values[key] = value
        return values

    return diff_settings(fill_missing_values(previous, current), current)


def check_can_resume(saved: SavedRun, spec: ModelSpec, recipe: Recipe) -> None:
    changes = diff_settings(_get_immutable_settings(saved.spec, saved.recipe), _get_immutable_settings(spec, recipe))
    if saved.spec.tokens != spec.tokens:
        old_size = f"{len(saved.spec.tokens)} tokens"
        changes.append(SettingChange("vocabulary", old_size, f"a different list of {len(spec.tokens)}"))
    if changes:
        raise InputError(
            f"{saved.path} cannot be continued with these changes:\n{format_list(changes)}\n"
            "Nothing was overwritten. Undo them, or choose a new run_dir. To continue a run with the settings that it "
            "recorded, pass its directory as --config-path."
        )


def check_same_corpus(saved: SavedRun, manifest: Path, index: Arrays, corpus_key: str) -> None:
    """Require that most recordings match the saved clip sample or, without a sample, that `corpus_key` matches."""
    if saved.corpus_key is None:
        return
    if saved.record.clips is None:
        if corpus_key == saved.corpus_key:
            return
        mismatch = f"{manifest} differs from it"
    else:
        overlap = estimate_corpus_overlap(saved.record.clips, index)
        if overlap >= MIN_CORPUS_OVERLAP:
            return
        mismatch = f"it shares {overlap:.0%} of its recordings with {manifest}"
    raise InputError(
        f"{saved.path} was trained on {saved.config.data.train_manifest}, and {mismatch}. Nothing was "
        "overwritten. For a new run, choose a new run_dir. To continue that run on this corpus, add force_resume=true."
    )


def _get_immutable_settings(spec: ModelSpec, recipe: Recipe) -> dict[str, Any]:
    text = {key: value for key, value in spec.text.config.items() if key not in MUTABLE_TEXT_KEYS}
    text["bpemodel"] = spec.text.bpe_model and f"checksum {zlib.crc32(spec.text.bpe_model.encode()):08x}"
    return {
        "model": spec.architecture.dump_groups(NetworkConfig, TrainingConfig),
        "audio": spec.mel.to_dict(),
        "text": text,
        "recipe": recipe.model_dump(include={"optimizer", "distill_steps"}),
        "sampling.sway": spec.sampling.sway if recipe.distill_steps else None,
        "student": spec.architecture.dump_groups(SamplingConfig) if recipe.distill_steps else {},
        "finetune": spec.adapters.model_dump(include={"rank", "alpha"}) if spec.adapters else "full",
    }


def sample_clips(index: Arrays) -> ClipSample:
    keys = _compute_clip_keys(index)
    sampled_keys = np.random.default_rng(0).choice(keys, min(CLIP_SAMPLE_SIZE, len(keys)), replace=False)
    return ClipSample(count=len(keys), keys=sampled_keys.tolist())


def estimate_corpus_overlap(saved_sample: ClipSample, index: Arrays) -> float:
    """Estimate the number of recordings in both corpora, as a fraction of the larger corpus."""
    keys = _compute_clip_keys(index)
    shared_count = saved_sample.count * np.isin(saved_sample.keys, keys).mean()
    return float(shared_count / max(saved_sample.count, len(keys)))


def _compute_clip_keys(index: Arrays) -> NDArray[np.int64]:
    """Pack each clip's exact duration and loudness into one integer. Two recordings of one text differ in both."""
    seconds = index["seconds"].view(np.int32).astype(np.int64)
    loudness = index["loudness"].view(np.int32) >> LOUDNESS_BITS_IGNORED
    return seconds << 32 | loudness
