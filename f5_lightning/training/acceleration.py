"""Device-specific kernels and compilation. On a GPU, each is verified against an eager step before use."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from f5_lightning.acceleration.cpu_kernels import (
    MIN_BFLOAT16_CONVOLUTION_WIDTH,
    compute_chunked_attention,
    disable_autocast,
    enable_packed_dropout,
    enlarge_kernel_cache,
)
from f5_lightning.acceleration.devices import supports_flash_attention, supports_triton
from f5_lightning.acceleration.switches import FastPath, set_compilation, set_flash_attention, set_fused_kernels
from f5_lightning.acceleration.verification import enable_verified_path
from f5_lightning.data.dataset import Batch
from f5_lightning.model.flow import ConditionalFlowMatching

# Two correct 16-bit implementations give gradients that differ by a few percent. An incorrect kernel's error is much
# larger.
TOLERANCE = 0.1
LOSS_SCALE = 1024.0  # prevents small gradients from underflowing in float16
RANDOM_WEIGHT_STD = 0.02
log = logging.getLogger(__name__)


def enable_cpu_kernels(flows: Sequence[ConditionalFlowMatching]) -> None:
    enlarge_kernel_cache()
    for flow in flows:
        flow.dit.set_attention_kernel(compute_chunked_attention)
        enable_packed_dropout(flow)
        if flow.dit.position is not None and flow.architecture.hidden_size < MIN_BFLOAT16_CONVOLUTION_WIDTH:
            disable_autocast(flow.dit.position)


def enable_fast_paths(
    flows: Sequence[ConditionalFlowMatching], compute_loss: Callable[[], Tensor], precision: str, compile: bool
) -> list[FastPath]:
    """Return the fast paths that passed verification.

    `compute_loss` must return the loss of `flows[0]`, with the same random inputs at every call.
    """
    trained_flow = flows[0]
    networks = [flow.dit for flow in flows]
    device = trained_flow.dit.output.weight.device
    enabled_paths: list[FastPath] = []

    def compute_outputs() -> list[Tensor]:
        return _compute_loss_and_gradients(trained_flow, compute_loss())

    def try_path(path: FastPath, set_enabled: Callable[[bool], None]) -> None:
        if enable_verified_path(path, set_enabled, compute_outputs, TOLERANCE):
            enabled_paths.append(path)

    with _randomize_zero_weights(trained_flow):
        if precision.endswith("-mixed") and supports_flash_attention(
            device, trained_flow.architecture.attention_head_size
        ):
            try_path(FastPath.FLASH_ATTENTION, partial(set_flash_attention, networks))
        if compile and supports_triton(device):
            with _disable_dropout(trained_flow):  # the kernels' dropout masks differ from torch's
                try_path(FastPath.FUSED_KERNELS, partial(set_fused_training, flows, precision))
        if compile and FastPath.FUSED_KERNELS not in enabled_paths:
            log.info("Compiling, which can take a few minutes. compile=false starts at once.")
            try_path(FastPath.COMPILATION, partial(set_compilation, trained_flow.list_compilable_blocks()))
    if enabled_paths:
        log.info("Training with %s, checked against an eager step.", " and ".join(enabled_paths))
    return enabled_paths


def set_fused_training(flows: Sequence[ConditionalFlowMatching], precision: str, enabled: bool) -> None:
    """In `bf16-mixed`, the first flow's residual stream becomes bfloat16 too, as upstream's is."""
    set_fused_kernels([flow.dit for flow in flows], enabled)
    flows[0].dit.residual_dtype = torch.bfloat16 if enabled and precision == "bf16-mixed" else torch.float32


def vary_frame_counts(batch: Batch) -> Batch:
    """Return `batch` with heavy padding in every other row and none in the rest, to verify kernels on both cases."""
    frame_counts = [batch.utterances.mel.shape[1]] * len(batch.frame_counts)
    for row in range(0, len(frame_counts), 2):
        frame_counts[row] = max(batch.token_counts[row], batch.frame_counts[row] * 2 // 3)
    utterances = batch.utterances._replace(frame_counts=torch.tensor(frame_counts))
    return batch._replace(utterances=utterances, frame_counts=frame_counts)


def _compute_loss_and_gradients(flow: ConditionalFlowMatching, loss: Tensor) -> list[Tensor]:
    """Return the loss, then each block's gradient, without setting `grad` or triggering DDP's hooks."""
    blocks = [_get_trainable_weights(block) for block in flow.list_compilable_blocks()]
    weights = [weight for block in blocks for weight in block]
    gradients = iter(torch.autograd.grad(LOSS_SCALE * loss, weights, materialize_grads=True))
    results = [loss.detach()]
    for block in filter(None, blocks):
        results.append(torch.cat([next(gradients).flatten() for _ in block]))
    return results


@contextmanager
def _randomize_zero_weights(flow: ConditionalFlowMatching) -> Iterator[None]:
    """Temporarily randomize zero-initialized gates, output layers and adapters, which would mask the blocks' errors."""
    zero_weights = [weight.detach() for weight in _get_trainable_weights(flow) if not weight.any()]
    generator = torch.Generator().manual_seed(0)
    for weight in zero_weights:
        weight.copy_(RANDOM_WEIGHT_STD * torch.randn(weight.shape, generator=generator))
    try:
        yield
    finally:
        for weight in zero_weights:
            weight.zero_()


@contextmanager
def _disable_dropout(flow: ConditionalFlowMatching) -> Iterator[None]:
    layers = [layer for layer in flow.modules() if isinstance(layer, nn.Dropout) and layer.training]
    for layer in layers:
        layer.eval()
    try:
        yield
    finally:
        for layer in layers:
            layer.train()


def _get_trainable_weights(module: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in module.parameters() if weight.requires_grad]
