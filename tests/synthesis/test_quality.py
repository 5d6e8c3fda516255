import numpy as np
import pytest
import torch
from support import MEAN_FRAME_TURBO, TURBO, create_random_model, create_random_synthesizer, read_first_clip

from f5_lightning import Synthesizer
from f5_lightning.acceleration.precision import TOLERANCES, HalfLinear, Int8Linear, supports_int8
from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.block_operations import apply_rotary_embedding
from f5_lightning.model.calibration import record_attention_calls
from f5_lightning.model.masks import build_length_mask
from f5_lightning.model.solver import Guidance
from f5_lightning.synthesis import acceleration, quality
from f5_lightning.synthesis.chunk import Voice

pytestmark = pytest.mark.slow


def compute_relative_error(actual, expected):
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


@pytest.mark.parametrize(("kind", "tolerance"), [(HalfLinear, 0.006), (Int8Linear, 0.03)])
def test_reduced_precision_matches_float32_for_small_and_large_activations(kind, tolerance):
    if kind is Int8Linear and not supports_int8(torch.device("cpu")):
        pytest.skip("needs an x86 CPU")
    torch.manual_seed(0)
    layer = torch.nn.Linear(128, 96).requires_grad_(False)
    values = torch.randn(2, 3, 128)
    values = values * torch.tensor([0, 1, 1e4])[:, None]
    actual = kind(layer, torch.bfloat16 if kind is HalfLinear else torch.float32)(values).float()
    assert max(compute_relative_error(actual[:, frame], layer(values)[:, frame]) for frame in range(3)) < tolerance


@pytest.mark.parametrize("options", [{}, MEAN_FRAME_TURBO], ids=["f5", "turbo"])
@torch.no_grad()
def test_guidance_without_the_prompt_matches_its_formula(options):
    flow = create_random_model(**options).flow
    state = torch.randn(2, 30, 100)
    batch = SpeechBatch(torch.randn(2, 30, 100), torch.tensor([30, 24]), torch.randint(5, (2, 6)), torch.tensor([6, 6]))
    prompt_mask = build_length_mask(torch.tensor([10, 4]), 30)
    batch = flow.add_durations(batch)

    def compute_velocity(time, *guidance):
        return flow.build_field(batch, prompt_mask, state, Guidance(*guidance))(state, torch.tensor(time))

    unguided = compute_velocity(0.1, 0)
    guided = compute_velocity(0.1, 2, False, 4)
    for row, (start, end, tokens) in enumerate([(10, 30, 4), (4, 24, 5)]):
        target_batch = SpeechBatch(
            batch.mel[:1, : end - start], torch.tensor([end - start]), batch.ids[:1], torch.tensor([tokens])
        )
        conditioning = flow.build_conditioning(
            target_batch, prompt_mask[:1, : end - start] & False, torch.tensor([True])
        )
        unconditional_velocity = flow.compute_velocity(state[None, row, start:end], torch.tensor([0.1]), conditioning)[
            0
        ]
        conditional_velocity = unguided[row, start:end]
        torch.testing.assert_close(
            guided[row, start:end],
            conditional_velocity + 2 * (conditional_velocity - unconditional_velocity),
            atol=1e-4,
            rtol=1e-4,
        )


def test_quality_presets_and_compilation_approximate_best_quality(turbo_run, manifest, monkeypatch):
    graphs = []
    real_compile = torch.compile

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph

    def synthesize_mels(**arguments):
        synthesizer = Synthesizer.from_checkpoint(turbo_run, "griffin-lim", **arguments)
        speeches = [synthesizer.synthesize("abc " * count, *read_first_clip(manifest)) for count in range(1, 6)]
        return synthesizer, np.concatenate([speech.mel for speech in speeches])

    monkeypatch.setattr(quality, "MIN_INT8_WIDTH", 0)
    monkeypatch.setattr(torch, "compile", lambda f, options, **kwargs: real_compile(f, backend=record_graph, **kwargs))
    best = synthesize_mels(quality="best")[1]
    assert compute_relative_error(synthesize_mels()[1], best) < 0.01
    assert compute_relative_error(synthesize_mels(quality="best", compile=True)[1], best) < 1e-4
    assert 1 <= len(graphs) <= 2
    torch.compiler.reset()
    fast, mel = synthesize_mels(quality="fast")
    assert fast.resolve_options().steps == 4
    assert compute_relative_error(mel, best) < 0.2
    fast.engine.frame_multiple = 128
    padded = fast.synthesize("abc ", *read_first_clip(manifest)).mel
    assert compute_relative_error(padded, mel[: len(padded)]) < 0.02


def test_fast_takes_seven_steps_for_a_model_that_usually_takes_more(f5_run, manifest):
    fast, best = (Synthesizer.from_checkpoint(f5_run, "griffin-lim", quality=item) for item in ("fast", "best"))
    assert (fast.resolve_options().steps, best.resolve_options().steps) == (7, 32)
    assert (
        0
        < compute_relative_error(*(item.synthesize("abc", *read_first_clip(manifest)).mel for item in (fast, best)))
        < 0.2
    )


def compute_max_attention_logit(call):
    hidden, _, rotary_embedding = call.arguments
    query_key = call.layer.query_key_value(hidden).unflatten(-1, (3, call.layer.heads, -1))[:, :, :2]
    query, key = apply_rotary_embedding(query_key, rotary_embedding).transpose(1, 3).unbind(2)
    return float((query @ key.mT).abs().max()) * query.shape[-1] ** -0.5


def run_inference(model):
    torch.manual_seed(1)
    return model.inference(torch.randint(5, [20]), torch.randn(40, 100), steps=4, noise=torch.randn(120, 100))


@pytest.fixture
def cpu_with_bfloat16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})


@pytest.mark.parametrize("options", [{}, TURBO], ids=["f5", "turbo"])
def test_typical_weights_run_in_bfloat16(cpu_with_bfloat16, options):
    model = create_random_model(**options)
    expected = run_inference(model)["feat_gen"]
    assert quality.reduce_precision(model, "balanced") == "bfloat16"
    assert all(isinstance(block.attention.query_key_value, HalfLinear) for block in model.flow.dit.blocks)
    assert 0 < compute_relative_error(run_inference(model)["feat_gen"], expected) < 0.01


@torch.no_grad()
def test_attention_with_large_logits_stays_in_float32(cpu_with_bfloat16, monkeypatch, caplog):
    def create_large_logit_model():
        model = create_random_model()
        attention = model.flow.dit.blocks[0].attention
        attention.query_key_value.weight[:64] *= 45
        attention.output.weight *= 10
        return model

    expected = run_inference(create_large_logit_model())["feat_gen"]
    assert 1000 < compute_max_attention_logit(record_attention_calls(create_large_logit_model().flow)[1][0]) < 10_000
    model = create_large_logit_model()
    assert quality.reduce_precision(model, "balanced") == "bfloat16"
    kinds = [type(block.attention.query_key_value) for block in model.flow.dit.blocks]
    assert kinds == [torch.nn.Linear, HalfLinear]
    error_with_fallback = compute_relative_error(run_inference(model)["feat_gen"], expected)

    monkeypatch.setitem(TOLERANCES, "bfloat16", 1e9)
    model = create_large_logit_model()
    quality.reduce_precision(model, "balanced")
    assert error_with_fallback < compute_relative_error(run_inference(model)["feat_gen"], expected) / 2


@torch.no_grad()
def test_weights_that_exceed_the_tolerance_fall_back_to_exact_float32(cpu_with_bfloat16, caplog):
    model = create_random_model(depth=6)
    for block in model.flow.dit.blocks:
        block.attention.query_key_value.weight *= 45
    expected = run_inference(model)["feat_gen"]
    assert quality.reduce_precision(model, "balanced") == "float32"
    assert "Disabled bfloat16" in caplog.text
    assert run_inference(model)["feat_gen"].equal(expected)


def test_a_bigvgan_mel_model_runs_in_float32(cpu_with_bfloat16):
    assert (
        quality.reduce_precision(create_random_model(feats_extract_config={"kind": "bigvgan"}), "balanced") == "float32"
    )


def test_mps_is_the_default_and_falls_back_to_cpu_on_failure(monkeypatch, caplog):
    if torch.cuda.is_available() or torch.backends.mps.is_available():
        pytest.skip("needs a machine on which that device fails")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert acceleration.move_to_device(create_random_model(), None).device.type == "cpu"
    assert "Disabled Apple's GPU" in caplog.text


@pytest.mark.parametrize(("text", "seconds"), [("Hello.", 1.6), ("Hello there.", 1.2)])
def test_f5_allocates_the_upstream_duration_for_a_very_short_text(text, seconds):
    """At 12.5 bytes a second, upstream allocates 6 / 12.5 / 0.3 = 1.6 s to the first."""
    synthesizer = create_random_synthesizer(turbo=False)
    voice = Voice(torch.zeros(200, 100), ids=[1, 2], text="ab", seconds_per_character=0.1, gain=1.0)
    (chunk,) = synthesizer.plan_text(text, {"": voice}, synthesizer.resolve_options())
    assert chunk.frame_count / synthesizer.engine.frame_rate == pytest.approx(seconds, abs=0.05)
