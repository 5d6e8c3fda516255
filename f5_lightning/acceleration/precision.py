"""Low-precision layers that replace those of a loaded model, and the accuracy check for synthesis and training."""

import copy
import logging
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from f5_lightning.acceleration.cpu_kernels import MIN_BFLOAT16_CONVOLUTION_WIDTH, compute_chunked_attention
from f5_lightning.acceleration.verification import compute_relative_error, enable_verified_path
from f5_lightning.model.attention import Attention
from f5_lightning.model.calibration import AttentionCall, record_attention_calls, run_calibration_batch
from f5_lightning.model.dit import DiT
from f5_lightning.model.flow import ConditionalFlowMatching

# Activations use 7 bits, since without VNNI the sum of two products of 8 bits can overflow.
INPUT_LEVELS = 63
WEIGHT_LEVELS = 127
# The maximum relative error of one block's attention output, and of the network's output. The published weights are
# known to work in float16, so its tolerance only detects an overflow or a faulty GPU.
TOLERANCES = {"bfloat16": 0.02, "int8": 0.1, "float16": 0.1}
log = logging.getLogger(__name__)


class HalfLinear(nn.Module):
    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight = nn.Parameter(layer.weight.to(dtype), requires_grad=False)
        self.bias = nn.Parameter(layer.bias.to(dtype), requires_grad=False)

    def forward(self, values: Tensor) -> Tensor:
        return functional.linear(values.to(self.weight.dtype), self.weight, self.bias)


class Int8Linear(nn.Module):
    """oneDNN's int8 matmul on an x86 CPU, with a scale for each output channel and one for each frame."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        weight = layer.weight.detach()
        scales = weight.abs().amax(dim=1).clamp(min=1e-12) / WEIGHT_LEVELS
        levels = (weight / scales[:, None]).round_().to(torch.int8)
        self.scales = nn.Parameter(scales, requires_grad=False)
        self.packed = torch.ops.onednn.qlinear_prepack(levels, None)
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        self.bias = layer.bias.detach().to(dtype)

    def forward(self, values: Tensor) -> Tensor:
        rows = values.flatten(0, -2).to(self.bias.dtype)
        zero = INPUT_LEVELS + 1
        scale = rows.abs().amax(dim=-1, keepdim=True).clamp(min=1e-12) / INPUT_LEVELS
        levels = (rows / scale).round_().add_(zero).to(torch.uint8)
        product = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, zero, self.packed, self.scales, self.zeros, None, 1.0, 0, self.bias.dtype, "none", [], ""
        )
        return torch.addcmul(self.bias, product, scale).unflatten(0, values.shape[:-1])


def supports_int8(device: torch.device) -> bool:
    has_avx2 = bool(torch.cpu.get_capabilities().get("avx2"))
    return device.type == "cpu" and has_avx2 and torch.backends.mkldnn.is_available()


class Precision(NamedTuple):
    name: str
    layer: type[HalfLinear] | type[Int8Linear]
    dtype: torch.dtype


def find_inaccurate_attention(calls: Sequence[AttentionCall], precision_name: str) -> list[Attention]:
    """Rerun `calls` with the current layers and autocast state, and return the layers that exceed the tolerance."""
    tolerance = TOLERANCES[precision_name]
    return [call.layer for call in calls if compute_relative_error(call.recompute_output(), call.output) > tolerance]


def exceeds_bfloat16_tolerance(flow: ConditionalFlowMatching, device: torch.device) -> bool:
    """Whether any block's attention is inaccurate under bfloat16 autocast. Modifies `flow`'s device and kernel."""
    flow.to(device).dit.set_attention_kernel(compute_chunked_attention)  # the kernel that CPU training uses
    _, calls = record_attention_calls(flow)
    with torch.autocast(device.type, torch.bfloat16):
        return bool(find_inaccurate_attention(calls, "bfloat16"))


def apply_precision(flow: ConditionalFlowMatching, precision: Precision) -> str:
    """Return the dtype of the blocks' matrix multiplies. Norms, the residual stream, input and output stay in float32.

    Large attention logits lose precision in bfloat16, float16 and int8. A block whose attention error exceeds the
    tolerance keeps its attention in float32. If the network's output error still exceeds it, all layers are restored.
    """
    dit = flow.dit
    expected, calls = record_attention_calls(flow)
    originals: dict[str, nn.Module] = {}
    float32_block_count = 0

    def set_enabled(enabled: bool) -> None:
        nonlocal float32_block_count
        if not enabled:
            for name, layer in originals.items():
                dit.set_submodule(name, layer)
            return
        projections = {call.layer: call.layer.query_key_value for call in calls}
        _replace_layers(dit, precision, originals)
        dit.set_attention_kernel(compute_chunked_attention if dit.output.weight.device.type == "cpu" else None)
        for attention in find_inaccurate_attention(calls, precision.name):
            attention.query_key_value = projections[attention]
            float32_block_count += 1

    if not enable_verified_path(
        precision.name, set_enabled, lambda: [run_calibration_batch(flow)], TOLERANCES[precision.name], [expected]
    ):
        return "float32"
    if float32_block_count:
        line = "Attention stays in float32 in %d of %d blocks, where the error of %s exceeds the tolerance."
        log.info(line, float32_block_count, len(calls), precision.name)
    return precision.name


def _replace_layers(dit: DiT, precision: Precision, originals: dict[str, nn.Module]) -> None:
    """`originals` receives each replaced layer by name, so that a partial replacement can be rolled back."""
    converts_position = dit.architecture.hidden_size >= MIN_BFLOAT16_CONVOLUTION_WIDTH
    for name, layer in list(dit.named_modules()):
        if name == "position" and converts_position:
            dit.set_submodule(name, copy.deepcopy(layer).to(precision.dtype))
            originals[name] = layer
        elif name.startswith("blocks.") and isinstance(layer, nn.Linear) and "modulation" not in name:
            dit.set_submodule(name, precision.layer(layer, precision.dtype))
            originals[name] = layer
