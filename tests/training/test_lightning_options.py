"""Compatibility with standard Lightning features."""

import os
import pty
import re
import sys
import threading
from contextlib import suppress

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.plugins.precision import MixedPrecision
from support import SMALL_MODEL, read_checkpoint, read_files, read_metrics, run_train

from f5_lightning import F5TTS, F5DataModule, F5LightningModule, InputError, load_model

pytestmark = pytest.mark.slow
CALLBACKS_MODULE = "lightning.pytorch.callbacks"


def test_callbacks_from_the_configuration(manifest, tmp_path):
    overrides = [
        "callbacks=early_stopping",
        "callbacks.early_stopping.patience=1",
        "callbacks.early_stopping.min_delta=100",
        f"+callbacks.rate={{_target_:{CALLBACKS_MODULE}.LearningRateMonitor}}",
        f"+callbacks.top={{_target_:{CALLBACKS_MODULE}.ModelCheckpoint,monitor:train/loss,save_last:true}}",
        "trainer.val_check_interval=2",
        "trainer.log_every_n_steps=1",
    ]
    assert run_train(manifest, tmp_path / "run", *overrides) == 0
    assert read_checkpoint(tmp_path / "run")["global_step"] == 4
    assert any(row["lr-HybridOptimizer/pg1"] for row in read_metrics(tmp_path / "run"))
    assert len(list((tmp_path / "run").glob("callback_*/*.ckpt"))) == 2
    assert not list((tmp_path / "run/checkpoints").glob("*[=-]*"))


def test_fast_dev_run_writes_no_run_files(manifest, turbo_run, tmp_path, capsys):
    before = read_files(turbo_run)
    for run_dir in (turbo_run, tmp_path / "new"):
        assert run_train(manifest, run_dir, "trainer.fast_dev_run=true", "logger=wandb") == 0
        output = capsys.readouterr().out
        assert "step 1: validation loss" in output
        assert "Finished at step 1." in output
    assert read_files(turbo_run) == before
    assert not (tmp_path / "new").exists()


def test_the_profiler_reports(manifest, tmp_path, capsys):
    assert run_train(manifest, tmp_path / "run", "trainer.profiler=simple", "trainer.max_steps=2") == 0
    assert re.search(r"Profiler Report.*run_training_batch", capsys.readouterr().out, re.DOTALL)


def test_overfit_batches_repeats_and_validates_the_same_batches(manifest, tmp_path, monkeypatch, capsys):
    trained = []
    validated = []
    for hook, recorded_indices in (("on_train_batch_start", trained), ("on_validation_batch_start", validated)):
        monkeypatch.setattr(
            F5LightningModule,
            hook,
            lambda _, batch, *__, recorded_indices=recorded_indices: recorded_indices.append(batch.plan.indices),
        )
    assert run_train(manifest, tmp_path / "run", "trainer.overfit_batches=2", "trainer.max_epochs=3") == 0
    assert trained == 3 * validated
    assert len(validated) == 2
    assert validated[0] != validated[1]
    assert run_train(manifest, tmp_path / "run", "trainer.max_steps=9") == 2
    assert "overfit_batches=2" in capsys.readouterr().err


def test_the_console_has_the_parameters_the_time_left_and_the_best_checkpoint(manifest, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("f5_lightning.training.callbacks.console.MIN_SECONDS_BETWEEN_LINES", 0)
    assert run_train(manifest, tmp_path / "run", "model=f5_tiny", "trainer.max_steps=12") == 0
    output = capsys.readouterr().out
    assert f"{sum(map(torch.numel, load_model(tmp_path / 'run').parameters())):,} parameters" in output
    assert re.search(r"step 10 \(83%\): 0:00:\d\d left, loss .* GB", output)
    assert "\r" not in output
    assert "new best valid/loss" in output
    assert output.endswith("checkpoints/best.ckpt\n")


def test_a_terminal_gets_a_progress_bar(manifest, tmp_path, monkeypatch):
    termios = pytest.importorskip("termios")
    master_fd, slave_fd = pty.openpty()
    termios.tcsetwinsize(slave_fd, (24, 120))
    output = bytearray()

    def read_terminal():
        with suppress(OSError):  # raised when the terminal is closed
            while chunk := os.read(master_fd, 4096):
                output.extend(chunk)

    reader_thread = threading.Thread(target=read_terminal)
    reader_thread.start()
    with os.fdopen(slave_fd, "w", encoding="utf-8") as stdout, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", stdout)
        assert run_train(manifest, tmp_path / "run", "trainer.max_steps=12") == 0
    reader_thread.join()
    os.close(master_fd)
    assert re.search(r"\r100%\|█+\| step 12: 0:00:00 left", output.decode())


def fit_with_custom_trainer(manifest, tmp_path, **arguments):
    data = F5DataModule(manifest, batch_frames=200, cache_dir=tmp_path, text={"language": "en"}, mel={"n_mels": 80})
    module = F5LightningModule(F5TTS(data.tokens, data.mel.to_dict(), **SMALL_MODEL))
    trainer = Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, **arguments)
    trainer.fit(module, datamodule=data)
    return trainer, module


def test_data_module_accepts_mappings_and_a_custom_trainer_supports_fast_dev_run(manifest, tmp_path):
    trainer, module = fit_with_custom_trainer(manifest, tmp_path, fast_dev_run=2)
    assert trainer.global_step == 2
    assert module.valid_metrics["valid/clips"] == 2
    assert module.spec.text.languages == ["en"]
    assert module.spec.mel.n_mels == 80
    with pytest.raises(InputError, match="Pass overfit_batches to F5DataModule"):
        fit_with_custom_trainer(manifest, tmp_path, overfit_batches=1)


def test_loss_scaler_overflows_are_not_counted_as_skipped_updates(manifest, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("f5_lightning.training.monitor.log.warning", lambda *line: warnings.append(line))
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40)
    trainer, module = fit_with_custom_trainer(
        manifest, tmp_path, plugins=[MixedPrecision("16-mixed", "cpu", scaler)], max_steps=30, log_every_n_steps=1
    )
    assert scaler.get_scale() < 2.0**29, "more than ten updates in a row have overflowed"
    assert not warnings
    assert trainer.callback_metrics["train/skipped_updates"] == 0
    assert module.model.flow.dit.output.weight.any()
