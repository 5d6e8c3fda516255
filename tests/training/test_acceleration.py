"""Compiling, the shapes of a GPU's batches, and the precision of a fine-tune."""

import numpy as np
import pytest
import torch
from flash_on_cpu import emulate_flash_attention
from support import create_random_model, read_checkpoint, read_run_config, run_train

from f5_lightning.acceleration.flash import compute_varlen_attention
from f5_lightning.acceleration.switches import set_compilation
from f5_lightning.acceleration.verification import compute_relative_error
from f5_lightning.data.buckets import Buckets
from f5_lightning.model.attention import AttentionMask, compute_rotary_embedding
from f5_lightning.model.masks import build_length_mask
from f5_lightning.training.shapes import round_frame_counts

pytestmark = pytest.mark.slow


@pytest.fixture
def compiler(monkeypatch):
    """Yield a function that replaces Inductor with another backend."""
    real_compile = torch.compile

    def set_backend(backend):
        monkeypatch.setattr(torch, "compile", lambda f, options, **kwargs: real_compile(f, backend=backend, **kwargs))

    torch.compiler.reset()
    yield set_backend
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("model", "precision", "graph_count"), [("f5_tiny", "bf16-mixed", 3), ("turbo_tiny", "32-true", 2)]
)
def test_compiled_blocks_train_as_eager_ones_do_in_one_graph_for_each_kind(
    manifest, tmp_path, compiler, capsys, model, precision, graph_count
):
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph

    compiler(record_graph)
    overrides = [f"model={model}", f"trainer.precision={precision}", "trainer.max_epochs=1", "data.few_shapes=true"]
    overrides += ["data.batch_frames=400", f"model.checkpoint_activations={model == 'turbo_tiny'}"]
    for name in ("false", "true"):
        assert run_train(manifest, tmp_path / name, *overrides, f"compile={name}") == 0
    assert "Training with torch.compile, checked" in capsys.readouterr().out
    assert len(graphs) == graph_count
    expected = read_checkpoint(tmp_path / "false")["state_dict"]
    torch.testing.assert_close(read_checkpoint(tmp_path / "true")["state_dict"], expected)


def raise_compiler_error(graph, inputs):
    raise OSError("no C++ compiler")


def corrupt_attention(graph, inputs):
    """A new model's loss and gradients do not depend on its attention at all."""
    for node in graph.graph.nodes:
        if node.target is torch.nn.functional.scaled_dot_product_attention:
            node.kwargs = {}
    graph.recompile()
    return graph


@pytest.mark.parametrize(
    ("backend", "reason"), [(raise_compiler_error, ", which raised"), (corrupt_attention, ": relative error")]
)
def test_faulty_compiler_is_reported_and_training_falls_back_to_eager(
    manifest, f5_run, tmp_path, compiler, capsys, backend, reason
):
    compiler(backend)
    overrides = ["model=f5_tiny", "trainer.max_steps=4", "recipe.learning_rate=0.01", "compile=true"]
    assert run_train(manifest, tmp_path / "run", *overrides) == 0
    assert f"Disabled torch.compile{reason}" in capsys.readouterr().out
    expected = read_checkpoint(f5_run)["state_dict"]
    torch.testing.assert_close(read_checkpoint(tmp_path / "run")["state_dict"], expected, rtol=0, atol=0)


@pytest.mark.inductor
def test_inductor_compiles_a_block_with_flash_attention_and_dropout_once_for_all_shapes():
    model = create_random_model(depth=1).train()
    model.flow.dit.set_attention_kernel(compute_varlen_attention)
    (block,) = model.flow.dit.blocks

    def compute_output_and_gradients(lengths):
        torch.manual_seed(0)
        mask = build_length_mask(torch.tensor(lengths), max(lengths))
        hidden = torch.randn(*mask.shape, 32, requires_grad=True)
        rotary_embedding = compute_rotary_embedding(max(lengths), model.architecture, hidden.device)
        with torch.autocast("cpu", torch.bfloat16):
            modulation = block.modulation(torch.randn(len(lengths), 1, 32))
            residual = (
                block(hidden, modulation, mask, AttentionMask.from_padding_mask(mask, None), rotary_embedding) - hidden
            )
        return residual.detach(), *torch.autograd.grad(residual.square().sum(), [hidden, *block.parameters()])

    with emulate_flash_attention():
        expected = [*compute_output_and_gradients([24, 9, 17]), *compute_output_and_gradients([40, 40, 3, 31, 8])]
        set_compilation([block], enabled=True)
        actual = compute_output_and_gradients([24, 9, 17])
        with torch.compiler.set_stance("fail_on_recompile"):
            actual += compute_output_and_gradients([40, 40, 3, 31, 8])
    torch.compiler.reset()
    assert 0 < max(compute_relative_error(*pair) for pair in zip(actual, expected, strict=True)) < 0.03


def test_a_gpus_batches_have_few_shapes_and_little_padding():
    seconds = np.random.default_rng(0).lognormal(np.log(6), 0.7, 100_000).clip(1, 30)
    frames = (seconds * 93.75).astype(np.int32)
    lengths = round_frame_counts(frames, 38_400)
    shapes = [(len(batch), int(lengths[batch].max())) for batch in Buckets(lengths, 38_400).build_epoch(0, 0)]
    assert len(set(shapes)) <= 40
    assert max(rows * length for rows, length in shapes) <= 38_400
    assert frames.sum() / sum(rows * length for rows, length in shapes) > 0.94
    assert (lengths >= frames).all()
    assert round_frame_counts(np.array([2801], np.int32), 2805) == 2805


@pytest.mark.parametrize(("logit_scale", "precision"), [(1, "bf16-mixed"), (100, "32-true")])
def test_fine_tune_uses_bfloat16_only_if_its_base_is_within_tolerance(
    manifest, f5_run, tmp_path, monkeypatch, logit_scale, precision
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    base = read_checkpoint(f5_run)
    base["ema_state_dict"]["flow.dit.blocks.1.attention.query_key_value.weight"][:64] *= logit_scale
    torch.save(base, tmp_path / "base.ckpt")
    for steps in (1, 2):
        overrides = ["model=f5_tiny", f"init_from={tmp_path}/base.ckpt", f"trainer.max_steps={steps}"]
        assert run_train(manifest, tmp_path / "run", *overrides) == 0
        assert read_run_config(tmp_path / "run")["trainer"]["precision"] == precision
