import math
import signal
import sys
import warnings
from statistics import fmean

import pytest
import soundfile
import torch
from support import (
    ROOT,
    get_log_path,
    read_checkpoint,
    read_first_clip,
    read_metrics,
    read_run_config,
    start_process,
    wait_for_step,
)

from f5_lightning.cli.main import main
from f5_lightning.training.monitor import Monitor

pytestmark = pytest.mark.gpu


def run_training(environment, run_dir, capsys, *overrides):
    assert main(["train", *environment.build_train_arguments(run_dir, *overrides)]) == 0
    output = "".join(capsys.readouterr())
    print(output)
    assert "Disabled" not in output
    assert read_metrics(run_dir)[-1]["train/skipped_updates"] == "0"
    assert math.isfinite(float(read_metrics(run_dir)[-1]["valid/loss"]))
    return output


def assert_loss_decreased(run_dir):
    losses = [float(row["train/loss"]) for row in read_metrics(run_dir) if row["train/loss"]]
    quarter = len(losses) // 4
    assert fmean(losses[-quarter:]) < fmean(losses[:quarter])


def assert_synthesizes(environment, run_dir, capsys, *flags):
    audio, text = read_first_clip(environment.corpus)
    output = run_dir / "spoken.wav"
    command = ["synth", f"--checkpoint={run_dir}", f"--ref-audio={audio}", f"--ref-text={text}", "--text=abc dab cad"]
    assert (
        main([*command, "--vocoder=griffin-lim", f"--device={environment.device}", f"--output={output}", *flags]) == 0
    )
    assert "Disabled" not in "".join(capsys.readouterr())
    assert soundfile.read(output)[0].std() > 0


def test_f5_small_is_killed_and_resumes(environment, tmp_path, capsys):
    run_dir = tmp_path / "run"
    half = environment.steps // 2
    overrides = [
        "model=f5_small",
        f"recipe.learning_rate={3e-4 if environment.is_cuda else 1e-2}",
        f"checkpoint.every_steps={half}",
    ]
    command = environment.build_train_arguments(run_dir, *overrides, "trainer.max_steps=1000", "recipe.warmup_steps=4")
    with start_process(sys.executable, ROOT / "train.py", *command, log=get_log_path(run_dir)) as process:
        wait_for_step(process, run_dir, half + 1)
        process.send_signal(signal.SIGKILL)
    assert "Disabled" not in get_log_path(run_dir).read_text()
    saved_step = read_checkpoint(run_dir)["global_step"]
    output = run_training(
        environment, run_dir, capsys, *overrides, f"trainer.max_steps={saved_step + half}", "recipe.warmup_steps=4"
    )
    assert f"at step {saved_step}." in output
    assert ("fused kernels, checked against an eager step" in output) == environment.is_cuda
    assert [int(row["step"]) for row in read_metrics(run_dir)] == list(range(1, saved_step + half + 1))
    assert_loss_decreased(run_dir)
    assert_synthesizes(environment, run_dir, capsys, "--steps=4")


def test_turbo_small_learns_without_waiting_for_the_device(environment, tmp_path, capsys, monkeypatch):
    sync_counts = []
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")

        def record_sync_count(*_):
            sync_counts.append(sum("synchronizing" in str(warning.message) for warning in caught_warnings))
            if environment.is_cuda:
                torch.cuda.set_sync_debug_mode("warn")

        monkeypatch.setattr(Monitor, "on_train_batch_start", record_sync_count)
        try:
            run_training(environment, tmp_path / "run", capsys, "model=turbo_small", "trainer.log_every_n_steps=2")
        finally:
            if environment.is_cuda:
                torch.cuda.set_sync_debug_mode("default")
    assert sync_counts[-1] == sync_counts[-2], "an update that was not logged synchronized with the device"
    assert (sync_counts[-2] > sync_counts[-3]) == environment.is_cuda
    assert_synthesizes(environment, tmp_path / "run", capsys)


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_mixed_precision_learns(environment, tmp_path, capsys, precision):
    if (
        environment.is_cuda
        and precision == "bf16-mixed"
        and not torch.cuda.is_bf16_supported(including_emulation=False)
    ):
        pytest.skip("this GPU does not support bfloat16")
    overrides = ["model=f5_tiny", "recipe=fast", "compile=false", f"trainer.precision={precision}"]
    run_training(environment, tmp_path / "run", capsys, *overrides)
    assert read_run_config(tmp_path / "run")["trainer"]["precision"] == (
        precision if environment.is_cuda else "bf16-mixed"
    )
    assert_loss_decreased(tmp_path / "run")


@pytest.mark.parametrize("kind", ["lora", "distillation"])
def test_a_run_starts_from_trained_weights(environment, tmp_path, capsys, kind):
    if kind == "lora":
        pytest.importorskip("peft")
    run_training(
        environment, tmp_path / "base", capsys, "model=f5_tiny", "recipe=fast", "compile=false", "trainer.max_steps=4"
    )
    overrides = ["experiment=finetune", "finetune=lora"] if kind == "lora" else ["experiment=distill"]
    run_training(environment, tmp_path / "run", capsys, "model=f5_tiny", f"init_from={tmp_path}/base", *overrides)
    before = read_checkpoint(tmp_path / "base")["ema_state_dict"]
    after = read_checkpoint(tmp_path / "run")["ema_state_dict"]
    if kind == "lora":
        assert any(weight.any() for name, weight in after.items() if "lora_B" in name)
    else:
        assert not after["flow.dit.output.weight"].equal(before["flow.dit.output.weight"])
    assert_synthesizes(environment, tmp_path / "run", capsys, "--steps=4")
