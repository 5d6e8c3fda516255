"""Fine-tuning setup: vocabulary extension, LoRA adapters, and the default step count and learning rate."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from anyascii import anyascii
from pydantic import NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from f5_lightning.checkpoint.adapters import EMBEDDING_KEY
from f5_lightning.checkpoint.load import LoadedCheckpoint
from f5_lightning.checkpoint.spec import Adapters, ModelSpec
from f5_lightning.errors import import_extra
from f5_lightning.f5tts import F5TTS
from f5_lightning.model.designs import get_conditioner_type
from f5_lightning.settings import Settings

RELATIVE_NOISE = 0.5
EPOCHS_AT_ONE_HOUR = 100
EPOCH_EXPONENT = -0.4
MIN_STEPS = 500
RATE_TIMES_WIDTH_SQUARED = 50
LORA_RATE_FACTOR = 4
MAX_LEARNING_RATE = 4e-3
MIN_SMALL_CORPUS_SCALE = 0.1
# The first layer's weight is sliced instead of called; the others take only the flow time as input.
LORA_EXCLUDED_LAYERS = ("dit.input", "time_embedding", "modulation")


class FinetuneConfig(Settings):
    rank: NonNegativeInt = 0
    """The rank of the LoRA adapters. 0 trains every weight."""
    alpha: PositiveFloat | None = None

    @property
    def lora(self) -> bool:
        return self.rank > 0


def compute_default_max_steps(hours: float, updates_per_epoch: float) -> int:
    """Beyond an hour, larger corpora get more updates, but fewer epochs."""
    epochs = EPOCHS_AT_ONE_HOUR * max(1, hours) ** EPOCH_EXPONENT
    epochs *= _compute_small_corpus_scale(hours)
    return max(MIN_STEPS, math.ceil(epochs * updates_per_epoch))


def compute_default_learning_rate(width: int, is_lora: bool, hours: float) -> float:
    rate = RATE_TIMES_WIDTH_SQUARED / width**2
    if is_lora:
        rate *= LORA_RATE_FACTOR
    return min(rate, MAX_LEARNING_RATE) * _compute_small_corpus_scale(hours)


def _compute_small_corpus_scale(hours: float) -> float:
    """Scale training down below one hour of speech, to limit forgetting of words that are not in the corpus."""
    return min(max(hours, MIN_SMALL_CORPUS_SCALE), 1.0)


def count_inherited_tokens(base: Sequence[str], tokens: Sequence[str]) -> int:
    return len(base) if list(tokens[: len(base)]) == list(base) else 0


def build_model_from_base(base: LoadedCheckpoint, spec: ModelSpec) -> F5TTS:
    """Build the model of `spec` with a copy of the weights of `base`."""
    weights = {name: tensor.to(torch.float32, copy=True) for name, tensor in base.weights.items()}
    for name in get_conditioner_type(spec.architecture).token_weight_names:
        weights[f"flow.{name}"] = _extend_embedding_table(weights[f"flow.{name}"], base.spec.tokens, spec.tokens)
    model = replace(base, spec=spec, weights=weights).build_model(allow_plugins=True)  # `spec` is the user's config
    model.flow.conditioner.prepare_finetuning(count_inherited_tokens(base.spec.tokens, spec.tokens) > 0, spec.distilled)
    if spec.adapters:
        _add_adapters(model, spec.adapters)
    return model


def _extend_embedding_table(table: Tensor, base_tokens: Sequence[str], tokens: Sequence[str]) -> Tensor:
    """Initialize each new token near a similar base token (ż and з near z), or else randomly around the mean."""
    inherited_count = count_inherited_tokens(base_tokens, tokens)
    rows = dict(zip(base_tokens, table[1:], strict=True)) if inherited_count else {}
    mean = table[1:].mean(dim=0)
    deviation = table[1:].std()
    new_embeddings = []
    for token in tokens[inherited_count:]:
        transliterated = anyascii(token)[:1] if len(token) == 1 else token
        similar_tokens = [
            candidate for candidate in (token.lower(), transliterated, transliterated.lower()) if candidate in rows
        ]
        noise = deviation * torch.randn_like(mean)
        if similar_tokens:
            new_embeddings.append(rows[similar_tokens[0]] + RELATIVE_NOISE * noise)
        else:
            new_embeddings.append(mean + noise)
    return torch.stack([*table[: inherited_count + 1], *new_embeddings])


def _add_adapters(model: F5TTS, settings: Adapters) -> None:
    peft = import_extra("peft", "lora")
    layers = [name for name, module in model.named_modules() if isinstance(module, nn.Linear)]
    if model.flow.conditioner.ctc_aligner is not None:  # all its weights are fitted, without adapters
        layers = [name for name in layers if not name.startswith("flow.aligner.")]
    new_rows = list(range(settings.kept_tokens + 1, len(model.tokens) + 1))
    config = peft.LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha,
        target_modules=[name for name in layers if not any(part in name for part in LORA_EXCLUDED_LAYERS)],
        trainable_token_indices={EMBEDDING_KEY.removesuffix(".weight"): new_rows} if new_rows else None,
    )
    peft.inject_adapter_in_model(config, model)
