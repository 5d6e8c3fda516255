"""Files that commits 89b6c8f (`released`) and 3a08788 (`released_3a08788`) wrote.

Each run was saved at step 2, and its metrics.csv continues to step 4. The goldens are the outputs of 3a08788.
"""

import lzma
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, read_checkpoint, read_first_clip, read_metrics, write_corpus

from f5_lightning import OnnxSynthesizer, Synthesizer, load_model
from f5_lightning.cli.main import main
from f5_lightning.model.flow import ConditionalFlowMatching

GOLDENS = load_file(ROOT / "tests/data/released_3a08788/goldens.safetensors")


@pytest.fixture
def released(tmp_path, monkeypatch):
    directory = shutil.copytree(ROOT / "tests/data/released", tmp_path / "released")
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def released_3a08788(tmp_path, monkeypatch):
    directory = shutil.copytree(ROOT / "tests/data/released_3a08788", tmp_path / "released_3a08788")
    for path in list(directory.rglob("*.xz")):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
        path.unlink()
    monkeypatch.chdir(directory)
    return directory


def assert_golden_mel(source, directory, name):
    synthesizer = Synthesizer.from_checkpoint(source, "griffin-lim", "cpu", quality="best")
    speech = synthesizer.synthesize("abc", *read_first_clip(directory / "prepared/train.tsv"), steps=2)
    np.testing.assert_allclose(speech.mel, GOLDENS[f"mel.{directory.name}/{name}"], atol=1e-3)


def replay_infill_masks(monkeypatch, run_dir):
    """Both releases sampled the mask's offset differently, so use their masks. The flow times identify each step."""
    prefix = f"draws.{run_dir.parent.name}/{run_dir.name}."
    sample_training_inputs = ConditionalFlowMatching.sample_inputs

    def sample_with_stored_mask(*arguments):
        flow_sample = sample_training_inputs(*arguments)
        for name, times in GOLDENS.items():
            is_candidate = name.startswith(f"{prefix}time.") and times.shape == flow_sample.time.shape
            if is_candidate and times.allclose(flow_sample.time, atol=1e-5):
                return flow_sample._replace(infill_mask=GOLDENS[name.replace(".time.", ".span.")])
        pytest.fail(f"The stored run has no step with the flow times {flow_sample.time}.")

    monkeypatch.setattr(ConditionalFlowMatching, "sample_inputs", sample_with_stored_mask)


def assert_same_losses(actual_rows, expected_rows):
    for actual, expected in zip(actual_rows, expected_rows, strict=True):
        assert float(actual["train/loss"]) == pytest.approx(float(expected["train/loss"]), rel=1e-4)
    assert float(actual["valid/loss"]) == pytest.approx(float(expected["valid/loss"]), rel=1e-4)


def is_synthesis_valid(source, released):
    synthesizer = Synthesizer.from_checkpoint(source, "griffin-lim")
    speech = synthesizer.synthesize("abc", *read_first_clip(released / "prepared/train.tsv"), steps=2)
    return speech.seconds > 0.05 and np.isfinite(speech.waveform).all() and speech.waveform.any()


@pytest.mark.parametrize("name", ["turbo", "f5", "lora"])
def test_stored_run_synthesizes_and_resumes_with_its_original_losses(released, name, monkeypatch):
    run_dir = released / name
    replay_infill_masks(monkeypatch, run_dir)
    assert_golden_mel(run_dir / "checkpoints/step_0000002.ckpt", released, name)
    expected = read_metrics(run_dir)
    assert main(["train", "--config-path", name]) == 0
    assert read_checkpoint(run_dir)["global_step"] == 4
    assert is_synthesis_valid(run_dir, released)
    assert_same_losses(read_metrics(run_dir), expected)


def test_a_ctc_turbo_run_resumes_with_its_losses_and_its_prepared_mels(released_3a08788, monkeypatch):
    replay_infill_masks(monkeypatch, released_3a08788 / "turbo")
    expected = read_metrics(released_3a08788 / "turbo")
    (frames_path,) = released_3a08788.glob("prepared/features/*/frames.f16")
    frames = frames_path.read_bytes()
    assert main(["train", "--config-path", "turbo"]) == 0
    assert read_checkpoint(released_3a08788 / "turbo")["global_step"] == 4
    assert_same_losses(read_metrics(released_3a08788 / "turbo"), expected)
    assert [path.read_bytes() for path in released_3a08788.rglob("frames.f16")] == [frames]


@pytest.mark.parametrize("source", ["turbo/checkpoints/step_0000002.ckpt", "export"])
def test_a_ctc_turbo_model_synthesizes_its_golden_mel(released_3a08788, source):
    assert_golden_mel(source, released_3a08788, "turbo")


def test_an_onnx_directory_synthesizes_its_golden_waveform(released_3a08788):
    pytest.importorskip("onnxruntime")
    np.testing.assert_allclose(OnnxSynthesizer("onnx").synthesize("abc"), GOLDENS["onnx.waveform"], atol=1e-4)


def test_the_original_command_resumes_with_its_held_out_clips_and_no_other_corpus(released, capsys):
    command = ["train", "init_from=export", "finetune=lora", "finetune.rank=2", "run_dir=lora", "trainer.max_steps=4"]
    command += ["data.batch_frames=200", "logger=csv", "previews.count=0"]
    assert main([*command, f"data.train_manifest={write_corpus(released / 'other', clips=6, seed=1)}"]) == 2
    assert "force_resume=true" in capsys.readouterr().err
    assert main([*command, "data.train_manifest=prepared/train.tsv"]) == 0
    output = capsys.readouterr().out
    assert "at step 2." in output
    assert "2 clips held out" in output
    assert "learning_rate" not in output


def test_stored_export_synthesizes_and_a_prepared_directory_trains(released):
    assert_golden_mel(released / "export", released, "export")
    command = ["train", "init_from=export", "data.train_manifest=prepared/train.tsv", "logger=csv", "previews.count=0"]
    assert main([*command, "trainer.max_steps=1", "recipe.learning_rate=1e-9"]) == 0
    assert read_checkpoint(released / "runs/finetune")["run"]["settings"]["corpus"].startswith("6 clips")
    before, after = (load_model(path).flow.dit.state_dict() for path in ("export", "runs/finetune"))
    torch.testing.assert_close(after, before)


def test_only_a_stored_checkpoint_selects_the_legacy_design(released, capsys):
    command = ["train", "data.train_manifest=prepared/train.tsv", "logger=csv", "previews.count=0"]
    command += ["data.batch_frames=200", "trainer.max_steps=1"]
    assert main([*command, "model=turbo_tiny", "run_dir=turbo"]) == 2
    assert "--config-path" in capsys.readouterr().err
    assert main([*command, "model=f5_tiny", "model.learnt_alignment=true", "model.noise_offset=0.5"]) == 2
    assert "cannot set model.learnt_alignment=True, model.noise_offset=0.5" in capsys.readouterr().err
    assert main([*command, "init_from=turbo/checkpoints/step_0000002.ckpt", "run_dir=finetuned"]) == 0
    assert load_model("finetuned").architecture.anchor_reference

    branch = ["train", "--config-path", "turbo", "run_dir=branch", "ckpt_path=turbo/checkpoints/step_0000002.ckpt"]
    assert main(branch) == 0
    assert main(branch) == 0
    assert "has already resumed from" in capsys.readouterr().out
