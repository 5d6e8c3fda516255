"""Compares each fast path with eager float32, on full-width models."""

import copy

import pytest
import torch

from f5_lightning import F5TTS, Synthesizer, TextConfig
from f5_lightning.acceleration.devices import get_training_dtype, supports_flash_attention, supports_triton
from f5_lightning.acceleration.flash import compute_varlen_attention
from f5_lightning.acceleration.switches import set_compilation
from f5_lightning.acceleration.verification import compute_relative_error
from f5_lightning.audio.vocoders import GriffinLim
from f5_lightning.checkpoint.spec import ModelSpec, Sampling
from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.masks import build_length_mask
from f5_lightning.synthesis.acceleration import optimize_engine
from f5_lightning.synthesis.chunk import InfillRequest
from f5_lightning.text.tokenizer import Tokenizer
from f5_lightning.training.acceleration import set_fused_training

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("fast_kernels")]
parametrize_models = pytest.mark.parametrize("name", ["f5_small", "turbo_small"])


def create_model(environment, name):
    torch.manual_seed(0)
    model = F5TTS(list("abcd "), **environment.build_model_config(name) | {"depth": 2, "dropout": 0.0})
    with torch.no_grad():
        for weight in model.parameters():  # new blocks are the identity, which would mask their errors
            if not weight.any():
                weight.normal_(std=0.02)
    return model.to(environment.device)


@parametrize_models
def test_training_gradients(environment, name):
    flow = create_model(environment, name).flow.train()
    token_counts = torch.tensor([200, 61, 150] if environment.is_cuda else [24, 7, 18])
    durations = 4 * build_length_mask(token_counts, int(token_counts[0]))
    mel = torch.randn(3, 4 * durations.shape[1], 100)
    batch = (mel, durations.sum(dim=1), torch.randint(5, durations.shape), token_counts, durations)
    batch = SpeechBatch._make(values.to(environment.device) for values in batch)
    flow_sample = flow.sample_inputs(batch)
    half_dtype = get_training_dtype(environment.device) if environment.is_cuda else torch.bfloat16

    def compute_gradients(dtype):
        flow.zero_grad()
        with torch.autocast(environment.device.type, dtype, enabled=dtype is not None):
            loss = flow.compute_losses(batch, flow_sample).sum_terms()
        (1024 * loss).backward()
        return [
            torch.cat([parameter.grad.flatten() for parameter in block.parameters()])
            for block in flow.list_compilable_blocks()
        ]

    def compute_max_error():
        return max(compute_relative_error(*pair) for pair in zip(compute_gradients(half_dtype), expected, strict=True))

    expected = compute_gradients(None)
    errors = {"mixed precision": compute_max_error()}
    if not environment.is_cuda or supports_flash_attention(environment.device, flow.architecture.attention_head_size):
        flow.dit.set_attention_kernel(compute_varlen_attention)
        errors["flash"] = compute_max_error()
    if supports_triton(environment.device):
        for precision in ("16-mixed", "bf16-mixed"):  # determines the dtype of the residual stream
            set_fused_training([flow], precision, enabled=True)
            errors[f"fused kernels for {precision}"] = compute_max_error()
        set_fused_training([flow], precision, enabled=False)
    set_compilation(flow.list_compilable_blocks(), enabled=True)
    errors["compiled"] = compute_max_error()
    print(errors)
    assert max(errors.values()) < 0.05, errors


@parametrize_models
def test_synthesis(environment, name, caplog):
    model = create_model(environment, name)
    spec = ModelSpec(architecture=model.architecture, tokens=model.tokens)

    def create_engine(model):
        return Synthesizer(model, spec, GriffinLim(spec.mel), Tokenizer(TextConfig())).engine

    def generate_mel_deltas(engine, guide_prompt):
        """Subtract the one-step result, which is mostly noise and would mask errors. Two lengths alternate."""
        mels = []
        for seed, tokens in enumerate([100, 170, 101] if environment.is_cuda else [12, 21]):
            prompt = torch.randn(4 * (tokens // 2), 100, generator=torch.Generator().manual_seed(seed))
            ids = [index % 5 for index in range(tokens)]
            durations = [4] * tokens if engine.is_aligned else None
            request = InfillRequest(
                prompt.to(environment.device),
                4 * tokens - len(prompt),
                prompt[:0].to(environment.device),
                ids,
                durations,
                seed,
            )
            (first,) = engine.generate_mels([request], Sampling(steps=1, guidance=0))
            (last,) = engine.generate_mels([request], Sampling(steps=3, guide_prompt=guide_prompt))
            mels.append(last - first)
        return torch.cat(mels)

    eager = create_engine(model)
    errors = {}
    for quality, compile, guide_prompt in [("best", False, True), ("balanced", False, False), ("balanced", True, True)]:
        fast = create_engine(copy.deepcopy(model))
        optimize_engine(fast, quality, compile, cuda_graphs=True)
        errors[quality, compile] = compute_relative_error(
            generate_mel_deltas(fast, guide_prompt), generate_mel_deltas(eager, guide_prompt)
        )
        assert not environment.is_cuda or fast.graph_runner.graphs
    print(errors)
    assert "Disabled" not in caplog.text
    assert max(errors.values()) < 0.05, errors
