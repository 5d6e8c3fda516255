"""Toggles for each fast path, for training and synthesis. Every use of the compiler's private settings is here."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum

import torch
from torch import nn

from f5_lightning.model.block_operations import BlockOperations, EagerOperations
from f5_lightning.model.dit import DiT


class FastPath(StrEnum):
    FLASH_ATTENTION = "flash attention"
    FUSED_KERNELS = "fused kernels"
    COMPILATION = "torch.compile"


def set_flash_attention(networks: Iterable[DiT], enabled: bool) -> None:
    from f5_lightning.acceleration.flash import compute_varlen_attention

    for network in networks:
        network.set_attention_kernel(compute_varlen_attention if enabled else None)


def set_fused_kernels(networks: Iterable[DiT], enabled: bool) -> None:
    operations: BlockOperations = EagerOperations()
    if enabled:
        from f5_lightning.acceleration.fused_operations import FusedOperations

        operations = FusedOperations()
    for network in networks:
        network.set_operations(operations)


def set_compilation(blocks: Iterable[nn.Module], enabled: bool) -> None:
    """Blocks of one class share one compiled graph for all batch shapes, and their weights keep their names."""
    from torch.fx.experimental import _config as shapes

    # Otherwise DDP splits each block's graph at its gradient buckets. It overlaps communication between blocks anyway.
    torch._dynamo.config.optimize_ddp = False
    # Otherwise two sizes that are equal in the first batch are assumed to be always equal.
    shapes.use_duck_shape = False
    for block in blocks:
        if enabled:
            # `fallback_random` keeps the eager dropout masks, so the two paths can be compared.
            block.compile(dynamic=True, options={"fallback_random": True})
        else:
            block._compiled_call_impl = None


@contextmanager
def suppress_compilation_errors() -> Iterator[None]:
    """If a later shape needs a new graph and that fails to compile, torch warns and runs the block eagerly."""
    with torch._dynamo.config.patch(suppress_errors=True):
        yield
