"""The Triton kernels against the eager operations. A CPU dry run runs them in Triton's interpreter."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from f5_lightning.acceleration.verification import compute_relative_error
from f5_lightning.model.architecture import ModelConfig
from f5_lightning.model.attention import AttentionMask, compute_rotary_embedding
from f5_lightning.model.block_operations import EagerOperations
from f5_lightning.model.layers import DiTBlock
from f5_lightning.model.masks import build_length_mask

pytestmark = pytest.mark.gpu


@pytest.fixture
def fused():
    pytest.importorskip("triton")
    from f5_lightning.acceleration.fused_operations import FusedOperations

    return FusedOperations()


@pytest.mark.parametrize(
    ("batch_size", "length", "modulation_rows", "options"),
    [(2, 19, 2, {"rotary_attention_heads": 1}), (17, 2, 1, {"block_kernel_size": 3})],
)
def test_fused_block_matches_eager_outputs_and_gradients(
    environment, fused, batch_size, length, modulation_rows, options
):
    torch.manual_seed(0)
    architecture = ModelConfig(hidden_size=48, attention_heads=3, attention_head_size=8, dropout=0, **options)
    block = DiTBlock(architecture).to(environment.device)
    hidden, output_gradient = torch.randn(2, batch_size, length, 48, device=environment.device) + 1
    modulation = torch.randn(modulation_rows, 1, 6 * 48, device=environment.device)
    mask = build_length_mask(torch.randint(1, length + 1, [batch_size], device=environment.device), length)
    inputs = [hidden.requires_grad_(), modulation.requires_grad_()]
    weights = [weight for name, weight in block.named_parameters() if "modulation" not in name]

    def run_block(operations):
        block.operations = block.attention.operations = operations
        with torch.backends.cudnn.flags(enabled=False):  # cuDNN rounds the depthwise convolution to TF32
            output = block(
                *inputs,
                mask,
                AttentionMask.from_padding_mask(mask, None),
                compute_rotary_embedding(length, architecture, environment.device),
            )
            return output.detach(), *torch.autograd.grad(output, inputs + weights, output_gradient)

    for actual, expected in zip(run_block(fused), run_block(EagerOperations()), strict=True):
        assert compute_relative_error(actual, expected) < 1e-4


@pytest.mark.parametrize("operation", ["residual", "gelu"])
def test_fused_dropout_has_its_rate_and_the_same_mask_in_both_passes(environment, fused, operation):
    dropout = nn.Dropout(0.25)
    inputs = (torch.rand(2, 9, 1024, device=environment.device) + 1).requires_grad_()
    zeros, ones = torch.zeros_like(inputs), torch.ones(1, 1, 1024, device=environment.device)

    def apply_dropout(seed):
        torch.manual_seed(seed)
        if operation == "gelu":
            return fused.project_gelu(nn.Identity(), inputs, "tanh", dropout)
        return fused.add_and_modulate(zeros, inputs, dropout, ones, ones, ones, nn.Linear(1, 1))[0]

    output = apply_dropout(seed=0)
    is_kept = output != 0
    expected = (functional.gelu(inputs, approximate="tanh") if operation == "gelu" else inputs) * is_kept / 0.75
    torch.testing.assert_close(output, expected)
    torch.testing.assert_close(*(torch.autograd.grad(values.sum(), inputs) for values in (output, expected)))
    assert is_kept.float().mean().item() == pytest.approx(0.75, abs=0.015)
    assert output.equal(apply_dropout(seed=0))
    # Two independent masks agree on 0.75^2 + 0.25^2 of their values.
    others = [
        apply_dropout(seed=1) != 0,
        is_kept.roll(1, 0),
        is_kept.roll(1, 1),
        is_kept.roll(1, 2),
        is_kept.roll(8, 2),
    ]
    assert [(is_kept == other).float().mean().item() for other in others] == pytest.approx([0.625] * 5, abs=0.015)
