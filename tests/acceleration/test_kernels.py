"""Compares each optimized kernel with torch's implementation."""

import pytest
import torch
from flash_on_cpu import emulate_flash_attention

from f5_lightning.acceleration import cpu_kernels
from f5_lightning.acceleration.flash import compute_varlen_attention
from f5_lightning.acceleration.verification import compute_relative_error
from f5_lightning.model.attention import AttentionMask, compute_attention
from f5_lightning.model.masks import build_length_mask


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [cpu_kernels.compute_chunked_attention, compute_varlen_attention])
@pytest.mark.parametrize("window_radius", [None, 3])
def test_attention_and_its_gradient_match_torch_on_unpadded_frames(monkeypatch, kernel, window_radius):
    monkeypatch.setattr(cpu_kernels, "MAX_SCORES_PER_CHUNK", 2 * 20**2)
    torch.manual_seed(0)
    # A window past its clip's end contains only padding.
    padding_mask = build_length_mask(torch.tensor([20, 7, 0 if window_radius else 1]), 20)
    attention_mask = AttentionMask.from_padding_mask(padding_mask, window_radius)
    inputs = torch.randn(3, 3, 2, 20, 8, requires_grad=True)

    def compute_output_and_gradient(attended):
        unpadded = attended.transpose(1, 2)[padding_mask].float()
        return unpadded.detach(), torch.autograd.grad(unpadded.square().sum(), inputs)[0]

    expected = compute_output_and_gradient(compute_attention(*inputs, attention_mask))
    with emulate_flash_attention():
        actual = compute_output_and_gradient(kernel(*inputs.bfloat16(), attention_mask))
    assert all(compute_relative_error(*pair) < 0.02 for pair in zip(actual, expected, strict=True))
    assert kernel(*inputs, attention_mask) is None


def test_dropout_has_its_rate_in_every_channel_and_preserves_the_mean():
    torch.manual_seed(0)
    dropout = cpu_kernels.PackedDropout(0.3)
    ones = torch.ones(20_000, 7)
    torch.testing.assert_close((dropout(ones) == 0).float().mean(dim=0), torch.full([7], 0.3), atol=0.015, rtol=0)
    assert dropout(ones).mean() == pytest.approx(1, abs=0.01)
    assert dropout.eval()(ones).equal(ones)
