"""CPU kernels for the two operators behind torch's `varlen_attn`, so that it runs here as it would on a GPU."""

from contextlib import contextmanager
from itertools import pairwise

import torch


@contextmanager
def emulate_flash_attention():
    library = torch.library.Library("aten", "IMPL")
    library.impl("_flash_attention_forward", _compute_forward, "CPU")
    library.impl("_flash_attention_backward", _compute_backward, "CPU")
    try:
        yield
    finally:
        library._destroy()


def _iterate_attention_weights(query, key, cu_seqlens, max_length, window_size_left=-1, window_size_right=-1, **_):
    """Yield each sequence's slice, and its attention weights [heads, queries, keys]."""
    assert query.dtype == key.dtype
    assert query.dtype in (torch.float16, torch.bfloat16)
    assert query.shape[2] % 8 == 0
    assert query.stride(2) == key.stride(2) == 1
    assert cu_seqlens.dtype == torch.int32
    assert cu_seqlens[0] == 0
    assert cu_seqlens[-1] == len(query)
    for start, end in pairwise(cu_seqlens.tolist()):
        assert 0 <= end - start <= max_length
        span = slice(start, end)
        scores = _to_head_major(query[span]) @ _to_head_major(key[span]).mT * query.shape[2] ** -0.5
        if window_size_left >= 0:
            window_mask = torch.ones(scores.shape[1:], dtype=torch.bool).triu(-window_size_left).tril(window_size_right)
            scores = scores.where(window_mask, -torch.inf)
        yield span, scores.softmax(dim=-1)


def _to_head_major(values):
    return values.float().transpose(0, 1)


def _compute_forward(query, key, value, cu_seqlens, key_cu_seqlens, max_length, *_, **window):
    assert cu_seqlens.equal(key_cu_seqlens)
    output = torch.empty_like(query)
    for span, weights in _iterate_attention_weights(query, key, cu_seqlens, max_length, **window):
        output[span] = (weights @ _to_head_major(value[span])).transpose(0, 1)
    log_sums = torch.zeros(query.shape[1], len(query))
    return output, log_sums, torch.zeros(2), torch.zeros(()), torch.zeros(0)


def _compute_backward(
    gradient, query, key, value, output, log_sums, cu_seqlens, key_cu_seqlens, max_length, *_, **window
):
    query_gradient, key_gradient, value_gradient = (torch.empty_like(tensor) for tensor in (query, key, value))
    for span, weights in _iterate_attention_weights(query, key, cu_seqlens, max_length, **window):
        output_gradient = _to_head_major(gradient[span])
        weight_gradient = output_gradient @ _to_head_major(value[span]).mT
        score_gradient = weights * (weight_gradient - (weights * weight_gradient).sum(dim=-1, keepdim=True))
        score_gradient = score_gradient * query.shape[2] ** -0.5
        query_gradient[span] = (score_gradient @ _to_head_major(key[span])).transpose(0, 1)
        key_gradient[span] = (score_gradient.mT @ _to_head_major(query[span])).transpose(0, 1)
        value_gradient[span] = (weights.mT @ output_gradient).transpose(0, 1)
    return query_gradient, key_gradient, value_gradient
