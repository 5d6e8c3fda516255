"""Building the `ModelSpec` that a run stores in its checkpoints."""

from f5_lightning.checkpoint.spec import Adapters, CorpusSummary, ModelSpec, Provenance, Sampling, TrainedRange
from f5_lightning.model.architecture import ModelConfig
from f5_lightning.training.datamodule import F5DataModule
from f5_lightning.training.distillation import build_student_sampling
from f5_lightning.training.recipe import Recipe


def build_model_spec(
    architecture: ModelConfig,
    data: F5DataModule,
    recipe: Recipe,
    sampling: Sampling,
    lineage: Provenance,
    adapters: Adapters | None = None,
) -> ModelSpec:
    """Build the part of the spec that needs no audio. `add_corpus_coverage` completes it."""
    is_student = recipe.distill_steps > 0
    return ModelSpec(
        architecture=architecture,
        mel=data.mel,
        text=data.frontend.tokenizer.to_state(),
        tokens=tuple(data.tokens),
        sampling=build_student_sampling(sampling, recipe) if is_student else sampling,
        lineage=lineage,
        adapters=adapters,
        distilled=is_student,
    )


def add_corpus_coverage(spec: ModelSpec, data: F5DataModule, parent_spec: ModelSpec | None) -> ModelSpec:
    """Return `spec` with the languages, duration and loudness range of the corpus, merged with `parent_spec`'s."""
    trained_range = data.trained_range
    languages = spec.text.languages
    if parent_spec:
        trained_range = TrainedRange(
            max_seconds=max(trained_range.max_seconds, parent_spec.trained_range.max_seconds),
            min_loudness=min(trained_range.min_loudness, parent_spec.trained_range.min_loudness),
        )
        # Upstream's weights name no language, which counts as clips without a label.
        languages = sorted({*languages, *(parent_spec.text.languages or [""])})
    text = spec.text.model_copy(update={"languages": languages})
    corpus = CorpusSummary(clips=len(data.train_set), hours=data.hours)
    return spec.model_copy(update={"text": text, "trained_range": trained_range, "corpus": corpus})
