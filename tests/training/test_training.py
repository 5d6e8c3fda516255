from itertools import groupby

import numpy as np
import pytest
import soundfile
import torch
from lightning import Callback, Trainer
from support import (
    PITCHES,
    RATE,
    SMALL_MODEL,
    TURBO,
    read_checkpoint,
    read_first_clip,
    read_metrics,
    run_train,
    write_corpus,
)

from f5_lightning import F5TTS, F5DataModule, F5LightningModule, Synthesizer, load_model
from f5_lightning.model.flow import ConditionalFlowMatching

pytestmark = pytest.mark.slow


def decode_tones(speech):
    """Return the letters whose tones contain most of the power in `speech` for 40 ms.

    Power is normalized per frame, because the loss is insensitive to a frame's level.
    """
    frames = np.lib.stride_tricks.sliding_window_view(speech.waveform, 480)[::240]
    power = np.abs(np.fft.rfft(frames * np.hanning(480))) ** 2
    frequencies = np.fft.rfftfreq(480, 1 / RATE)
    band_masks = np.array([np.abs(frequencies - PITCHES[letter]) <= 50 + 0.1 * PITCHES[letter] for letter in "abcd"])
    power_fractions = power @ band_masks.T / power.sum(axis=1, keepdims=True)
    letters = ["abcd"[row.argmax()] if row.max() > 0.5 else "" for row in power_fractions]
    stable_letters = [letter for letter, run in groupby(letters) if letter and len(list(run)) >= 3]
    return "".join(letter for letter, _ in groupby(stable_letters))


def test_turbo_model_learns_to_generate_tones_in_text_order(manifest, tmp_path, capsys):
    # Pitch encodes the letter in this corpus, so disable pitch range scaling and frequency warping.
    overrides = ["model.pitch=false", "recipe.frequency_warp=0", "model.hidden_size=64", "trainer.max_steps=500"]
    held_out = write_corpus(tmp_path / "held_out", clips=12, seed=1)
    overrides += ["recipe.aligner_steps=80", "data.batch_frames=400", f"data.valid_manifest={held_out}"]
    assert run_train(manifest, tmp_path / "run", *overrides) == 0
    assert float(read_metrics(tmp_path / "run")[-1]["valid/right_text_wins"]) == 1
    assert capsys.readouterr().out.count("not being learnt") == 0
    synthesizer = Synthesizer.from_checkpoint(tmp_path / "run", vocoder="griffin-lim")
    texts = ["abcd", "dcba", "cadb"]
    speeches = synthesizer.synthesize(texts, *read_first_clip(manifest), guidance=0)
    assert [decode_tones(speech) for speech in speeches] == texts
    assert all(speech.waveform.std() > 0.02 for speech in speeches)
    assert all(speech.seconds == pytest.approx(5 * 0.08, abs=0.1) for speech in speeches)


def test_run_directory_contains_its_metadata(turbo_run):
    saved = read_checkpoint(turbo_run)
    assert saved["global_step"] == 4
    assert saved["f5_lightning_format"] == 1
    assert sorted(saved["model_spec"]["tokens"]) == ["<space>", "a", "b", "c", "d"]
    assert {"config.yaml", "metrics.csv", "tokens.txt"} <= {path.name for path in turbo_run.iterdir()}
    model = load_model(turbo_run)
    assert not model.training
    assert model.flow.mel_mean.any()
    torch.testing.assert_close(model.state_dict(), saved["ema_state_dict"], rtol=0, atol=0)
    assert not torch.equal(model.flow.dit.output.weight, saved["state_dict"]["model.flow.dit.output.weight"])


def test_the_ema_is_the_stated_average_of_the_saved_weights(manifest, tmp_path):
    assert run_train(manifest, tmp_path / "run", "trainer.max_steps=3", "checkpoint.every_steps=1") == 0
    steps = [read_checkpoint(tmp_path / "run", f"step_{step:07d}") for step in (1, 2, 3)]
    live = [step["state_dict"]["model.flow.dit.output.weight"] for step in steps]
    expected = live[0].lerp(live[1], 2 ** (-2 / 3)).lerp(live[2], 3 ** (-2 / 3))
    torch.testing.assert_close(steps[2]["ema_state_dict"]["flow.dit.output.weight"], expected)


def test_a_time_limit_ends_the_run_with_the_rate_decayed(manifest, tmp_path):
    assert run_train(manifest, tmp_path / "run", "trainer.max_time=00:00:00:04", "trainer.log_every_n_steps=1") == 0
    rows = read_metrics(tmp_path / "run")
    rates = [float(row["train/learning_rate"]) for row in rows]
    assert rates[-1] < 0.5 * max(rates)
    assert rows[-1]["valid/loss"]
    assert read_checkpoint(tmp_path / "run")["global_step"] == len(rows)


def create_lightning_objects(manifest, tmp_path, **arguments):
    data = F5DataModule(manifest, batch_frames=200, cache_dir=tmp_path / "cache")
    module = F5LightningModule(F5TTS(data.tokens, **SMALL_MODEL, **TURBO), {"optimizer": "muon", "aligner_steps": 2})
    return Trainer(accelerator="cpu", default_root_dir=tmp_path, **arguments), module, data


def test_the_modules_work_with_a_plain_trainer(manifest, tmp_path):
    class IndexRecorder(Callback):
        def __init__(self):
            self.indices = []

        def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
            self.indices += batch.plan.indices
            assert outputs["clip_losses"].shape == outputs["clip_times"].shape == (len(batch.plan.indices),)

    recorder = IndexRecorder()
    trainer, module, data = create_lightning_objects(manifest, tmp_path, max_epochs=2, callbacks=[recorder])
    trainer.fit(module, datamodule=data)
    assert sorted(recorder.indices) == sorted(2 * list(range(38)))
    first, second = (trainer.validate(module, datamodule=data, verbose=False) for _ in range(2))
    assert first == second
    assert first[0]["valid/clips"] == 2

    path = trainer.checkpoint_callback.best_model_path
    torch.testing.assert_close(F5LightningModule.load_from_checkpoint(path).ema.state_dict(), module.ema.state_dict())
    assert Synthesizer.from_checkpoint(path, "griffin-lim").synthesize("ab", *read_first_clip(manifest)).seconds > 0
    resumed_trainer, module, data = create_lightning_objects(manifest, tmp_path, max_epochs=3, callbacks=[recorder])
    resumed_trainer.fit(module, datamodule=data, ckpt_path=path)
    assert sorted(recorder.indices) == sorted(3 * list(range(38)))


def test_clips_outside_the_duration_limits_are_listed(tmp_path, capsys):
    manifest = write_corpus(tmp_path / "corpus", clips=6)
    soundfile.write(manifest.parent / "wavs" / "clip3.wav", np.zeros(45 * RATE), RATE)
    assert run_train(manifest, tmp_path / "run", "trainer.max_steps=1") == 0
    assert "Leaving out 1 clip" in capsys.readouterr().out
    assert "train.tsv:4: lasts 45.00 s" in (tmp_path / "run" / "left_out.txt").read_text()


def inject_nan_loss(monkeypatch, should_inject):
    """Make the loss NaN on the calls for which `should_inject` is true. The trial batch is call 0."""
    losses = ConditionalFlowMatching.compute_losses
    calls = iter(range(10**6))

    def compute_nan_losses(self, batch, flow_sample):
        return losses(
            self, batch._replace(mel=batch.mel * torch.nan) if should_inject(next(calls)) else batch, flow_sample
        )

    monkeypatch.setattr(ConditionalFlowMatching, "compute_losses", compute_nan_losses)


@pytest.mark.parametrize("model", ["f5_tiny", "turbo_tiny"])
def test_non_finite_batch_is_skipped_and_logged(manifest, tmp_path, monkeypatch, capsys, model):
    inject_nan_loss(monkeypatch, lambda call: call == 2)
    assert (
        run_train(manifest, tmp_path / "run", f"model={model}", "trainer.max_steps=3", "checkpoint.every_steps=1") == 0
    )
    assert "Skipped update 2: the loss is not finite on clip" in capsys.readouterr().out
    before, skipped, after = (read_checkpoint(tmp_path / "run", f"step_{step:07d}") for step in (1, 2, 3))
    torch.testing.assert_close(before["state_dict"], skipped["state_dict"], rtol=0, atol=0)
    assert all(tensor.isfinite().all() for key in ("state_dict", "ema_state_dict") for tensor in after[key].values())
    assert read_metrics(tmp_path / "run")[-1]["train/skipped_updates"] == "1"


def test_repeated_non_finite_batches_stop_the_run(manifest, tmp_path, monkeypatch, capsys):
    inject_nan_loss(monkeypatch, lambda call: call > 5)
    assert run_train(manifest, tmp_path / "run", "trainer.max_steps=100", "checkpoint.every_steps=5") == 2
    assert "Stopped at step 15: 10 updates in a row" in capsys.readouterr().err
    assert all(tensor.isfinite().all() for tensor in read_checkpoint(tmp_path / "run")["state_dict"].values())


def test_the_largest_batch_is_tried_first_and_running_out_of_memory_prints_advice(
    manifest, tmp_path, monkeypatch, capsys
):
    sizes = []

    def exhaust_memory(self, batch, flow_sample):
        sizes.append(batch.mel.shape[:2].numel())
        return torch.empty(2**60, dtype=torch.uint8)

    monkeypatch.setattr(ConditionalFlowMatching, "compute_losses", exhaust_memory)
    assert run_train(manifest, tmp_path / "run") == 2
    assert len(sizes) == 1
    assert 185 <= sizes[0] <= 200
    assert "Try data.batch_frames=100" in capsys.readouterr().err
