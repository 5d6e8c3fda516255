"""The batch size that fits a GPU, from an estimate of a training step's memory use.

Unlike a trial step, an estimate gives every rank the same result before any rank initializes its device.
"""

from typing import NamedTuple

import torch

from f5_lightning.checkpoint.load import get_constructor_arguments
from f5_lightning.checkpoint.spec import ModelSpec
from f5_lightning.f5tts import F5TTS
from f5_lightning.model.designs import get_conditioner_type
from f5_lightning.training.recipe import Recipe

MAX_BATCH_FRAMES = 38_400  # upstream's value; larger batches change the training result and are no faster
BATCH_FRAMES_STEP = 800
USABLE_MEMORY_FRACTION = 0.85  # the rest is for fragmentation, validation and previews
RESERVED_BYTES = 1.5e9  # for CUDA itself, its libraries' workspaces and the vocoder
# Per weight: the value, its EMA and a 16-bit copy. Per trained weight: its gradient, two optimizer moments, and the
# reference gradient of the fast path verification.
BYTES_PER_WEIGHT = 10
BYTES_PER_TRAINED_WEIGHT = 16
BYTES_PER_TEACHER_WEIGHT = 4
# Activations that an eager mixed-precision step saves for the backward pass, per channel and position.
BYTES_PER_HIDDEN_CHANNEL = 28
BYTES_PER_ATTENTION_CHANNEL = 10
BYTES_PER_FEED_FORWARD_CHANNEL = 6
BYTES_PER_TEXT_CHANNEL = 44
BYTES_PER_MEL_BIN = 100
BYTES_PER_CTC_CLASS = 8
OVERHEAD_BLOCK_COUNT = 2  # input, position and output layers, auxiliary heads and backward pass temporaries
FLOAT32_FACTOR = 1.4
ADAPTER_FACTOR = 1.3


class MemoryEstimate(NamedTuple):
    fixed_bytes: float
    bytes_per_frame: float

    def compute_batch_frames(self, gpu_bytes: int) -> int:
        available_bytes = USABLE_MEMORY_FRACTION * gpu_bytes - RESERVED_BYTES - self.fixed_bytes
        steps = int(available_bytes / self.bytes_per_frame) // BATCH_FRAMES_STEP
        return min(max(steps, 1) * BATCH_FRAMES_STEP, MAX_BATCH_FRAMES)


def estimate_memory(spec: ModelSpec, recipe: Recipe, is_mixed: bool) -> MemoryEstimate:
    with torch.device("meta"):
        weight_count = sum(weight.numel() for weight in F5TTS(**get_constructor_arguments(spec)).parameters())
    bytes_per_weight = BYTES_PER_WEIGHT
    if not spec.adapters:
        bytes_per_weight += BYTES_PER_TRAINED_WEIGHT
    if recipe.distill_steps:
        bytes_per_weight += BYTES_PER_TEACHER_WEIGHT

    per_frame = _estimate_bytes_per_frame(spec, recipe)
    if not is_mixed:
        per_frame *= FLOAT32_FACTOR
    if spec.adapters:
        per_frame *= ADAPTER_FACTOR
    return MemoryEstimate(weight_count * bytes_per_weight, per_frame)


def get_min_gpu_memory_bytes(devices: list[torch.device]) -> int:
    return min(torch.cuda.get_device_properties(device).total_memory for device in devices)


def _estimate_bytes_per_frame(spec: ModelSpec, recipe: Recipe) -> float:
    model = spec.architecture
    block = BYTES_PER_HIDDEN_CHANNEL * model.hidden_size
    block += BYTES_PER_ATTENTION_CHANNEL * model.attention_heads * model.attention_head_size
    block += BYTES_PER_FEED_FORWARD_CHANNEL * int(model.feed_forward_multiplier * model.hidden_size)
    # With activation checkpointing, a block saves only its float32 input, and one block at a time is recomputed.
    blocks = model.depth * 4 * model.hidden_size + block if model.checkpoint_activations else model.depth * block
    network = (blocks + OVERHEAD_BLOCK_COUNT * block) / model.frames_per_token

    text_size = model.text_embedding_size or spec.mel.n_mels
    text = BYTES_PER_TEXT_CHANNEL * text_size * (model.convolution_layers + 1)
    has_duration_model = get_conditioner_type(model).has_duration_model
    if has_duration_model:  # its text encoder works on tokens, which are fewer than frames even for speech units
        text //= 2
    has_ctc = recipe.ctc_weight and not has_duration_model
    ctc = BYTES_PER_CTC_CLASS * len(spec.tokens) if has_ctc else 0
    return network + text + ctc + BYTES_PER_MEL_BIN * spec.mel.n_mels
