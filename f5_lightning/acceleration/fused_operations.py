"""The model's `BlockOperations`, with one Triton kernel for each forward pass and each backward pass."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import Function
from torch.nn import functional

from f5_lightning.acceleration import triton_kernels as kernels
from f5_lightning.model.block_operations import EPSILON, RotaryEmbedding

ROWS_PER_PROGRAM = 16
VALUES_PER_WARP = 256  # eight per thread: one 16-byte load of a 16-bit dtype
MAX_WARPS = 16
NO_DROPOUT = (0, 0)


class FusedOperations:
    def modulate_input(self, hidden: Tensor, scale: Tensor, shift: Tensor, next_layer: nn.Linear) -> tuple[Tensor, ...]:
        dtype = _get_input_dtype(next_layer, hidden)
        return _Residual.apply(hidden, None, None, None, scale, shift, NO_DROPOUT, dtype)

    def project_rotary(self, layer: nn.Linear, inputs: Tensor, rotary_embedding: RotaryEmbedding) -> tuple[Tensor, ...]:
        return _Rotary.apply(*_project_inputs(layer, inputs), *rotary_embedding)

    def add_and_modulate(
        self,
        hidden: Tensor,
        branch: Tensor,
        dropout: nn.Dropout,
        gate: Tensor,
        scale: Tensor,
        shift: Tensor,
        next_layer: nn.Linear,
    ) -> tuple[Tensor, ...]:
        dtype = _get_input_dtype(next_layer, hidden)
        return _Residual.apply(hidden, branch, None, gate, scale, shift, _sample_dropout(dropout), dtype)

    def project_gelu(self, layer: nn.Linear, inputs: Tensor, approximate: str, dropout: nn.Dropout) -> Tensor:
        return _Gelu.apply(*_project_inputs(layer, inputs), approximate == "tanh", _sample_dropout(dropout))

    def add_projection(self, hidden: Tensor, layer: nn.Linear, inputs: Tensor, gate: Tensor) -> Tensor:
        branch, bias = _project_inputs(layer, inputs)
        return _Residual.apply(hidden, branch, bias, gate, None, None, NO_DROPOUT, None)[0]


class _Residual(Function):
    """Either `branch` and `gate`, or `scale` and `shift`, may be None. `bias` requires that `scale` is None."""

    @staticmethod
    def forward(
        context: Any,
        hidden: Tensor,
        branch: Tensor | None,
        bias: Tensor | None,
        gate: Tensor | None,
        scale: Tensor | None,
        shift: Tensor | None,
        dropout: tuple[int, int],
        dtype: torch.dtype | None,
    ) -> tuple[Tensor, Tensor | None]:
        hidden = hidden.contiguous()
        branch = None if branch is None else branch.contiguous()
        batch_size, length, width = hidden.shape
        output = hidden if branch is None else torch.empty_like(hidden)
        modulated = None if scale is None else torch.empty_like(hidden, dtype=dtype)
        statistics = None if scale is None else hidden.new_empty(batch_size, length, 2, dtype=torch.float32)
        # `gate`, `scale` and `shift` are chunks of one tensor, so they have the same stride and dtype.
        modulation = scale if gate is None else gate
        assert modulation is not None
        stride = 0 if len(modulation) == 1 else modulation.stride(0)
        context.scalars = (stride, length, *dropout)
        context.modulation_dtype = modulation.dtype
        context.save_for_backward(None if scale is None else output, branch, gate, scale, statistics)
        tensors = (hidden, branch, gate, scale, shift, output, modulated, statistics)
        _launch_kernel(kernels.compute_residual, (batch_size * length,), width, *tensors, *context.scalars, EPSILON)
        return output, modulated

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Tensor | None, ...]:
        output, branch, gate, scale, statistics = context.saved_tensors
        output_gradient = gradients[0].contiguous()
        modulated_gradient = None if scale is None else gradients[1].contiguous()
        batch_size, length, width = output_gradient.shape
        input_gradient = output_gradient if scale is None else torch.empty_like(output_gradient)
        branch_gradient = None if branch is None else torch.empty_like(branch)
        program_count = _count_programs(length)
        sum_count = 2 if branch is None or scale is None else 3
        partial_sums = output_gradient.new_empty(batch_size, program_count, sum_count, width, dtype=torch.float32)
        inputs = (output_gradient, modulated_gradient, output, branch, gate, scale, statistics)
        outputs = (input_gradient, branch_gradient, partial_sums)
        arguments = (*inputs, *outputs, *context.scalars, ROWS_PER_PROGRAM)
        _launch_kernel(kernels.compute_residual_gradients, (program_count, batch_size), width, *arguments)
        sums = partial_sums.sum(dim=1, keepdim=True)
        if scale is None:
            bias_gradient = sums[:, 0, 1].sum(dim=0) if context.needs_input_grad[2] else None
            return input_gradient, branch_gradient, bias_gradient, sums[:, :, 0], *[None] * 4
        scale_gradient, shift_gradient, *gate_gradient = sums.to(context.modulation_dtype).unbind(dim=2)
        modulation_gradients = (*(gate_gradient or [None]), scale_gradient, shift_gradient)
        return input_gradient, branch_gradient, None, *modulation_gradients, None, None


class _Rotary(Function):
    @staticmethod
    def forward(
        context: Any, projected: Tensor, bias: Tensor | None, cosines: Tensor, sines: Tensor
    ) -> tuple[Tensor, ...]:
        tables = (cosines.contiguous(), sines.contiguous())
        context.save_for_backward(*tables)
        batch_size, length, size = projected.shape
        outputs = tuple(projected.new_empty(batch_size, length, *cosines.shape[-2:]) for _ in range(3))
        arguments = (projected.contiguous(), *tables, *outputs, None, batch_size, length, ROWS_PER_PROGRAM)
        _launch_kernel(kernels.compute_rotary, (length, _count_programs(batch_size)), size // 3, *arguments)
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        batch_size, length, heads, head_size = gradients[0].shape
        width = heads * head_size
        input_gradient = gradients[0].new_empty(batch_size, length, 3 * width)
        program_count = _count_programs(batch_size)
        partial_sums = input_gradient.new_empty(program_count * length, 3 * width, dtype=torch.float32)
        tensors = (input_gradient, *context.saved_tensors, *map(Tensor.contiguous, gradients), partial_sums)
        arguments = (*tensors, batch_size, length, ROWS_PER_PROGRAM)
        _launch_kernel(kernels.compute_rotary, (length, program_count), width, *arguments)
        return input_gradient, partial_sums.sum(dim=0) if context.needs_input_grad[1] else None, None, None


class _Gelu(Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, bias: Tensor | None, use_tanh: bool, dropout: tuple[int, int]) -> Tensor:
        inputs = inputs.contiguous()
        context.save_for_backward(inputs)
        context.scalars = (*dropout, use_tanh)
        outputs = torch.empty_like(inputs)
        batch_size, length, width = inputs.shape
        _launch_kernel(kernels.compute_gelu, (batch_size * length,), width, inputs, outputs, *context.scalars)
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (inputs,) = context.saved_tensors
        batch_size, length, width = inputs.shape
        input_gradient = torch.empty_like(inputs)
        program_count = _count_programs(batch_size * length)
        partial_sums = inputs.new_empty(program_count, width, dtype=torch.float32)
        tensors = (gradients[0].contiguous(), inputs, input_gradient, partial_sums)
        arguments = (*tensors, batch_size * length, *context.scalars, ROWS_PER_PROGRAM)
        _launch_kernel(kernels.compute_gelu_gradients, (program_count,), width, *arguments)
        return input_gradient, partial_sums.sum(dim=0) if context.needs_input_grad[1] else None, None, None


def _project_inputs(layer: nn.Linear, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
    """`layer(inputs)`, and the bias whose gradient the caller must return, which saves one pass over the gradient."""
    if type(layer) is not nn.Linear:  # a LoRA or low-precision layer
        return layer(inputs), None
    return functional.linear(inputs, layer.weight, layer.bias.detach()), layer.bias


def _get_input_dtype(layer: nn.Linear, inputs: Tensor) -> torch.dtype:
    device_type = inputs.device.type
    return torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else layer.weight.dtype


def _sample_dropout(dropout: nn.Dropout) -> tuple[int, int]:
    """The kernels' `seed` and `threshold`. The seed comes from the CPU generator, so there is no synchronization."""
    if not (dropout.training and dropout.p):
        return NO_DROPOUT
    levels = kernels.DROPOUT_LEVELS.value
    return int(torch.randint(2**31 - 1, (), device="cpu")), min(round(dropout.p * levels), levels - 1)


def _count_programs(row_count: int) -> int:
    return -(-row_count // ROWS_PER_PROGRAM)


def _launch_kernel(kernel: Any, grid: tuple[int, ...], width: int, *arguments: Any) -> None:
    block = max(VALUES_PER_WARP, 1 << (width - 1).bit_length())
    warp_count = min(block // VALUES_PER_WARP, MAX_WARPS)
    with torch.cuda.device_of(arguments[0]):  # Triton launches on the current device
        kernel[grid](*arguments, WIDTH=width, BLOCK=block, num_warps=warp_count, enable_fp_fusion=True)
