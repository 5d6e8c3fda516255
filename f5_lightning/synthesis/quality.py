"""What `--quality` does to a loaded model and its sampling defaults."""

from typing import Any, Literal

import torch

from f5_lightning.acceleration.devices import get_inference_dtype
from f5_lightning.acceleration.precision import HalfLinear, Int8Linear, Precision, apply_precision, supports_int8
from f5_lightning.checkpoint.spec import ModelSpec
from f5_lightning.errors import InputError
from f5_lightning.f5tts import F5TTS

Quality = Literal["fast", "balanced", "best"]
FAST_STEPS = 7
FAST_SAMPLING: dict[str, Any] = {"grid": "pruned", "solver": "euler", "guide_prompt": False}
# Below this `hidden_size`, quantizing the activations costs more time than the int8 multiplies save.
MIN_INT8_WIDTH = 512


def apply_quality_preset(spec: ModelSpec, quality: Quality) -> ModelSpec:
    if quality not in ("fast", "balanced", "best"):
        raise InputError(f"The quality must be fast, balanced or best, not {quality!r}.")
    if quality != "fast" or spec.distilled:
        return spec
    fast = FAST_SAMPLING | {"steps": min(FAST_STEPS, spec.sampling.steps)}
    return spec.model_copy(update={"sampling": spec.sampling.model_copy(update=fast)})


def reduce_precision(model: F5TTS, quality: Quality) -> str:
    """Apply the precision that `quality` selects, and return the dtype of the blocks' matrix multiplies."""
    precision = _select_precision(model, quality)
    return "float32" if precision is None else apply_precision(model.flow, precision)


def _select_precision(model: F5TTS, quality: Quality) -> Precision | None:
    if quality == "best":
        return None
    # Upstream runs inference only in float32 with BigVGAN's mel.
    half_dtype = None if model.log_mel.settings.kind == "bigvgan" else get_inference_dtype(model.device)
    if quality == "fast" and model.architecture.hidden_size >= MIN_INT8_WIDTH and supports_int8(model.device):
        return Precision("int8", Int8Linear, half_dtype or torch.float32)
    if half_dtype is None:
        return None
    return Precision(str(half_dtype).removeprefix("torch."), HalfLinear, half_dtype)
