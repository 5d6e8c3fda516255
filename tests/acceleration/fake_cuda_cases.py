"""The real commands on the fake GPU. `test_fake_cuda.py` runs these tests in a subprocess."""

import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import fake_cuda
import numpy as np
import pytest
import torch
from fake_cuda import fake_gpu
from support import (
    SMALL_MODEL,
    TURBO,
    create_random_model,
    read_checkpoint,
    read_first_clip,
    read_metrics,
    read_run_config,
    run_train,
)
from torch.nn import functional

from f5_lightning import F5TTS, Synthesizer
from f5_lightning.acceleration import cuda_graphs, flash
from f5_lightning.acceleration.devices import get_inference_dtype, get_training_dtype
from f5_lightning.checkpoint.load import LoadedCheckpoint
from f5_lightning.checkpoint.locate import CheckpointLocation
from f5_lightning.checkpoint.spec import ModelSpec
from f5_lightning.cli.compose import compose_config
from f5_lightning.data.dataset import SpeechDataset
from f5_lightning.export.safetensors import export_safetensors
from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.flow import ConditionalFlowMatching
from f5_lightning.training.memory import estimate_memory
from f5_lightning.training.monitor import Monitor
from f5_lightning.training.recipe import Recipe

GPU_OVERRIDES = ["trainer.accelerator=auto", "data.num_workers=0", "compile=false"]
parametrize_model_kinds = pytest.mark.parametrize("kind", ["f5", "turbo"])


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports")
    for kind, options in [("f5", {}), ("turbo", TURBO)]:
        model = create_random_model(token_list=["<space>", *"abcd"], **options)
        spec = ModelSpec(architecture=model.architecture, tokens=model.tokens)
        export_safetensors(
            LoadedCheckpoint(spec, model.state_dict(), CheckpointLocation(directory), "random", "live"),
            directory / kind,
        )
    return directory


@pytest.fixture(scope="module", autouse=True)
def install_fake_cuda(exports):
    fake_cuda.install_patches()


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_the_fake_gpu_rejects_mixed_devices_and_counts_synchronizations():
    ones = torch.ones(3, device="cuda")
    with pytest.raises(RuntimeError, match="same device"):
        ones + torch.ones(3)
    before = fake_gpu.sync_counts.copy()
    assert ones.sum().item() == len(ones[ones > 0]) == len(torch.tensor([1, 2, 3], device="cuda"))
    assert fake_gpu.sync_counts - before == {"read": 2, "upload": 1}


class FakeUnits:
    centroids = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)

    def get_units(self, row, frames):
        return np.arange(frames) % 4


def exclude_from_sync_counts(function):
    def call_uncounted(*arguments, **keywords):
        sync_counts = fake_gpu.sync_counts.copy()
        result = function(*arguments, **keywords)
        fake_gpu.sync_counts = sync_counts
        return result

    return call_uncounted


RUN_OVERRIDES = {
    "f5 with auxiliary losses": ["model=f5_tiny", "recipe=fast", "data.teacher_manifest=x", "data.teacher_units=x"],
    "turbo in float16": ["model.window_frames=32", "trainer.precision=16-mixed", "trainer.max_time=00:01:00:00"],
    "lora": ["model=f5_tiny", "experiment=finetune", "finetune=lora", "init_from={}/f5"],
    "distillation": ["model=f5_tiny", "experiment=distill", "init_from={}/f5", "recipe.distill_substeps=1"],
}


@pytest.mark.parametrize("name", RUN_OVERRIDES)
def test_an_unlogged_step_never_synchronizes(manifest, exports, tmp_path, monkeypatch, capsys, name):
    if name == "lora":
        pytest.importorskip("peft")
    counts = []
    monkeypatch.setattr(Monitor, "on_train_batch_start", lambda *_: counts.append(fake_gpu.sync_counts.copy()))
    monkeypatch.setattr(SpeechDataset, "add_frame_units", lambda self, *_: setattr(self, "frame_units", FakeUnits()))
    monkeypatch.setattr(functional, "ctc_loss", exclude_from_sync_counts(functional.ctc_loss))
    overrides = [key.format(exports) for key in RUN_OVERRIDES[name]]
    overrides += ["trainer.max_steps=3", "recipe.ema_every=1", "recipe.aligner_steps=1"]
    assert run_train(manifest, tmp_path / "run", *overrides, *GPU_OVERRIDES) == 0
    assert "Training with flash attention, checked" in capsys.readouterr().out
    # torch's CTC loss synchronizes in the forward and backward passes. No other operation may synchronize.
    assert counts[2] - counts[1] == (Counter(ctc=1) if name == "f5 with auxiliary losses" else {})
    assert counts[1] - counts[0] >= Counter(read=1), "the first update is logged"
    last = read_metrics(tmp_path / "run")[-1]
    assert last["train/skipped_updates"] == "0"
    assert float(last["train/gradient_norm"]) < 100, "a loss-scaled norm would be in the thousands"


def test_a_resumed_run_keeps_the_batch_size_chosen_for_its_first_gpu(manifest, tmp_path, monkeypatch):
    overrides = ["model=f5_tiny", "trainer.precision=32-true", "data.batch_frames=null", *GPU_OVERRIDES]
    monkeypatch.setattr(fake_gpu, "total_memory", 2e9)
    assert run_train(manifest, tmp_path / "run", *overrides, "trainer.max_steps=1") == 0
    first = read_run_config(tmp_path / "run")["data"]
    assert first["few_shapes"]
    assert 800 < first["batch_frames"] < 9600
    shutil.copytree(tmp_path / "run", tmp_path / "on_cpu")

    monkeypatch.setattr(fake_gpu, "total_memory", 80e9)
    assert run_train(manifest, tmp_path / "run", *overrides, "trainer.max_steps=2") == 0
    assert run_train(manifest, tmp_path / "on_cpu", *overrides, "trainer.max_steps=2", "trainer.accelerator=cpu") == 0
    assert read_run_config(tmp_path / "run")["data"] == read_run_config(tmp_path / "on_cpu")["data"] == first


@pytest.mark.parametrize("name", ["f5_base", "turbo_base"])
def test_the_memory_estimate_is_a_tight_upper_bound_on_saved_activations(name):
    sizes = compose_config([f"model={name}"])["model"] | SMALL_MODEL
    sizes |= {"hidden_size": 192, "attention_heads": 12, "depth": 12, "text_embedding_size": 96}
    model = F5TTS(list("abcd"), **sizes).cuda()
    model.flow.dit.set_attention_kernel(flash.compute_varlen_attention)
    saved_storages = {}

    def record_storage(tensor):
        storage = getattr(tensor, "content", tensor).untyped_storage()
        saved_storages[storage.data_ptr()] = storage
        return tensor

    def measure_saved_bytes(rows):
        saved_storages.clear()
        ids = torch.zeros(rows, 32, dtype=torch.long)
        batch = (torch.randn(rows, 128, 100), torch.full([rows], 128), ids, torch.full([rows], 32), ids + 4)
        batch = SpeechBatch._make(values.cuda() for values in batch)
        with (
            torch.autograd.graph.saved_tensors_hooks(record_storage, lambda packed: packed),
            torch.autocast("cuda", torch.bfloat16),
        ):
            model.flow(batch, model.flow.sample_inputs(batch))
        return sum(storage.nbytes() for storage in saved_storages.values())

    per_frame = (measure_saved_bytes(2) - measure_saved_bytes(1)) / 128
    estimate = estimate_memory(ModelSpec(architecture=model.architecture, tokens=model.tokens), Recipe(), is_mixed=True)
    assert per_frame < estimate.bytes_per_frame < 1.7 * per_frame


def test_a_flash_kernel_that_reads_padding_is_disabled(manifest, tmp_path, monkeypatch, capsys):
    def compute_unmasked_attention(query, key, value, attention_mask):
        return functional.scaled_dot_product_attention(query, key, value)

    monkeypatch.setattr(flash, "compute_varlen_attention", compute_unmasked_attention)
    assert run_train(manifest, tmp_path / "run", "model=f5_tiny", "trainer.max_steps=1", *GPU_OVERRIDES) == 0
    assert "Disabled flash attention: relative error" in capsys.readouterr().out
    assert read_checkpoint(tmp_path / "run")["global_step"] == 1


def synthesize_speech(synthesizer, manifest, text="abc dab cad", **options):
    return synthesizer.synthesize(text, *read_first_clip(manifest), steps=3, **options)


@parametrize_model_kinds
def test_the_sampler_replays_a_graph_and_never_synchronizes(manifest, exports, monkeypatch, kind):
    on_cpu = Synthesizer.from_checkpoint(exports / kind, "griffin-lim", "cpu", quality="best")
    on_gpu = Synthesizer.from_checkpoint(exports / kind, "griffin-lim")
    assert on_gpu.engine.precision == "float16"
    assert on_gpu.model.flow.dit.blocks[0].attention.kernel is flash.compute_varlen_attention
    synthesize_speech(on_gpu, manifest, "abcd abcd ab", duration=0.3)
    sample = ConditionalFlowMatching.sample_mel

    def sample_and_check_syncs(*arguments):
        sync_counts = fake_gpu.sync_counts.copy()
        replays = fake_gpu.launch_counts["graph"]
        mel = sample(*arguments)
        assert fake_gpu.sync_counts == sync_counts
        assert fake_gpu.launch_counts["graph"] == replays + 3
        return mel

    expected = synthesize_speech(on_cpu, manifest, duration=0.4, seed=5).mel
    monkeypatch.setattr(ConditionalFlowMatching, "sample_mel", sample_and_check_syncs)
    assert 0 < compute_relative_error(synthesize_speech(on_gpu, manifest, duration=0.4, seed=5).mel, expected) < 0.005
    assert len(on_gpu.engine.graph_runner.graphs) == 1


@parametrize_model_kinds
def test_a_row_is_the_same_alone_and_in_a_batch(manifest, exports, kind):
    synthesizer = Synthesizer.from_checkpoint(exports / kind, "griffin-lim", quality="fast")
    options = synthesizer.resolve_options(steps=2)
    voice = synthesizer.voice(*read_first_clip(manifest))
    chunks = [synthesizer.plan_text(text, {"": voice}, options)[0] for text in ("abc dab cad", "dcba abcd " * 3)]
    requests = [chunk.to_infill_request(0) for chunk in chunks]
    for request, batched in zip(requests, synthesizer.engine.generate_mels(requests, options), strict=True):
        (unbatched,) = synthesizer.engine.generate_mels([request], options)
        assert compute_relative_error(batched.cpu().numpy(), unbatched.cpu().numpy()) < 0.005


def test_references_of_any_length_share_the_fast_qualitys_graphs(manifest, exports):
    synthesizer = Synthesizer.from_checkpoint(exports / "f5", "griffin-lim", quality="fast")
    options = synthesizer.resolve_options(steps=1)
    request = synthesizer.plan_text("abc dab cad", {"": synthesizer.voice(*read_first_clip(manifest))}, options)[
        0
    ].to_infill_request(0)
    for frames in (130, 145, 170):
        synthesizer.engine.generate_mels(
            [request._replace(prefix_mel=torch.randn(frames, 100).cuda(), frame_count=50)], options
        )
    assert len(synthesizer.engine.graph_runner.graphs) == 2  # one with the prompt, and one without


@pytest.mark.parametrize(("limit", "value"), [("MAX_GRAPHS", 2), ("MAX_MEMORY_FRACTION", 6e-10)])
@torch.no_grad()
def test_graphs_are_bounded_and_shared_by_threads(monkeypatch, limit, value):
    monkeypatch.setattr(cuda_graphs, limit, value)
    runner = cuda_graphs.CudaGraphRunner(lambda values: 2 * values, fake_cuda.CUDA)
    inputs = [torch.full([10 + index // 8], float(index), device="cuda") for index in range(40)]
    with ThreadPoolExecutor(4) as threads:
        outputs = list(threads.map(torch.no_grad()(runner), inputs))
    assert all(output.equal(2 * tensor) for output, tensor in zip(outputs, inputs, strict=True))
    assert 1 <= len(runner.graphs) <= 2


@torch.no_grad()
@pytest.mark.parametrize("fault", ["reads the device", "replays nothing"])
def test_a_failing_graph_is_logged_and_disabled(monkeypatch, fault):
    def scale_values(values):
        return values * (int(values[0]) if fault == "reads the device" else 3)

    monkeypatch.setattr(fake_cuda.FakeGraph, "replay", lambda self: None)
    monkeypatch.setattr(
        "f5_lightning.acceleration.verification.log.warning", lambda line, *values: messages.append(line % values)
    )
    messages = []
    runner = cuda_graphs.CudaGraphRunner(scale_values, fake_cuda.CUDA)
    for _ in range(2):
        assert runner(torch.full([2], 3.0, device="cuda")).tolist() == [9, 9]
    assert len(messages) == 1
    assert "Disabled CUDA graphs" in messages[0]


@pytest.mark.parametrize(
    ("name", "capability", "training_dtype", "inference_dtype"),
    [
        ("NVIDIA H100 80GB HBM3", (9, 0), torch.bfloat16, torch.float16),
        ("NVIDIA RTX A2000", (8, 6), torch.bfloat16, torch.float16),
        ("Tesla T4", (7, 5), torch.float16, torch.float16),
        ("NVIDIA GeForce GTX 1660 Ti", (7, 5), None, None),
        ("NVIDIA GeForce GTX 1080", (6, 1), None, None),
    ],
)
def test_dtypes_are_selected_for_each_gpu(monkeypatch, name, capability, training_dtype, inference_dtype):
    monkeypatch.setattr(fake_gpu, "name", name)
    monkeypatch.setattr(fake_gpu, "capability", capability)
    assert get_training_dtype(fake_cuda.CUDA) == training_dtype
    assert get_inference_dtype(fake_cuda.CUDA) == inference_dtype
