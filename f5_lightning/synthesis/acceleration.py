"""Moves a loaded model to its device and enables each optimization that passes verification there."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from f5_lightning.acceleration.cuda_graphs import CudaGraphRunner
from f5_lightning.acceleration.devices import choose_device, supports_flash_attention, supports_triton
from f5_lightning.acceleration.precision import Int8Linear
from f5_lightning.acceleration.switches import (
    FastPath,
    set_compilation,
    set_flash_attention,
    set_fused_kernels,
    suppress_compilation_errors,
)
from f5_lightning.acceleration.verification import enable_verified_path
from f5_lightning.f5tts import F5TTS
from f5_lightning.model.calibration import CPU_PATCH_COUNT, run_calibration_batch
from f5_lightning.model.dit import Conditioning
from f5_lightning.model.flow import ConditionalFlowMatching
from f5_lightning.synthesis.engine import Engine
from f5_lightning.synthesis.quality import Quality, reduce_precision

TOLERANCE = 0.05
GPU_FRAME_MULTIPLE = 128
# With a larger batch, GPU time hides the kernel launch overhead, so a CUDA graph would only consume memory.
MAX_GRAPH_ROWS = 16
MAX_GRAPH_PATCHES = 8192


def move_to_device(model: F5TTS, name: str | torch.device | None) -> F5TTS:
    """Move `model` from the CPU to device `name`. MPS is the default only if its output matches the CPU's."""
    device = choose_device(name)
    if device.type != "mps" or name not in (None, "auto"):
        return model.to(device)

    def set_enabled(enabled: bool) -> None:
        model.to(device if enabled else "cpu")

    enable_verified_path(
        "Apple's GPU", set_enabled, lambda: [run_calibration_batch(model.flow, CPU_PATCH_COUNT)], TOLERANCE
    )
    return model


def optimize_engine(engine: Engine, quality: Quality, compile: bool, cuda_graphs: bool) -> None:
    model = engine.model
    flow = model.flow

    def try_optimization(path: FastPath, set_enabled: Callable[[bool], None]) -> bool:
        return enable_verified_path(path, set_enabled, lambda: [run_calibration_batch(flow)], TOLERANCE)

    engine.precision = reduce_precision(model, quality)
    if engine.precision != "float32" and supports_flash_attention(model.device, model.architecture.attention_head_size):
        try_optimization(FastPath.FLASH_ATTENTION, partial(set_flash_attention, [flow.dit]))
    if compile:
        _exclude_int8_from_compilation(flow)
        if try_optimization(FastPath.COMPILATION, partial(set_compilation, flow.dit.blocks)):
            _replace_forward(flow, suppress_compilation_errors()(flow.dit.forward))
    elif supports_triton(model.device):
        try_optimization(FastPath.FUSED_KERNELS, partial(set_fused_kernels, [flow.dit]))
    if model.device.type == "cuda":
        engine.frame_multiple = GPU_FRAME_MULTIPLE
        if cuda_graphs:
            engine.graph_runner = _enable_cuda_graphs(flow, model.device)


def _exclude_int8_from_compilation(flow: ConditionalFlowMatching) -> None:
    for layer in flow.dit.modules():
        if isinstance(layer, Int8Linear):  # the compiler cannot trace packed weights
            layer.forward = torch.compiler.disable(layer.forward)  # type: ignore[method-assign]


def _enable_cuda_graphs(flow: ConditionalFlowMatching, device: torch.device) -> CudaGraphRunner:
    graph_runner = CudaGraphRunner(flow.dit.forward, device)

    def forward(noisy: Tensor, time: Tensor, conditioning: Conditioning, states: Any = None, *args: Any) -> Tensor:
        row_count, patch_count = conditioning.patch_mask.shape
        uses_graph = states is None and row_count <= MAX_GRAPH_ROWS and row_count * patch_count <= MAX_GRAPH_PATCHES
        function = graph_runner if uses_graph else graph_runner.function
        return function(noisy, time, conditioning, states, *args)

    _replace_forward(flow, forward)
    return graph_runner


def _replace_forward(flow: ConditionalFlowMatching, forward: Callable[..., Tensor]) -> None:
    flow.dit.forward = forward  # type: ignore[method-assign]
