import numpy as np
import soundfile
from support import RATE, run_train, write_corpus

from f5_lightning.training.callbacks.loss_outliers import ClipLoss, interpolate_median_losses


def test_median_loss_depends_on_flow_time_and_ignores_outliers():
    times = np.linspace(0, 1, 1000)
    clip_losses = [ClipLoss(index, 100 if index % 50 == 0 else 3 - 2 * time, time) for index, time in enumerate(times)]
    np.testing.assert_allclose(interpolate_median_losses(clip_losses, [0.1, 0.5, 0.9]), [2.8, 2.0, 1.2], atol=0.02)


def test_training_reports_a_sound_effect_as_a_loss_outlier(tmp_path, capsys):
    manifest = write_corpus(tmp_path / "corpus", clips=30)
    valid = write_corpus(tmp_path / "valid", clips=2, seed=1)
    bursts = np.random.default_rng(0).uniform(-0.9, 0.9, RATE // 2) * (np.arange(RATE // 2) // 2400 % 2 == 0)
    soundfile.write(manifest.parent / "wavs/clip7.wav", bursts, RATE)
    settings = [f"data.valid_manifest={valid}", "data.batch_frames=1000", "trainer.max_steps=60"]
    assert run_train(manifest, tmp_path / "run", *settings) == 0
    assert (tmp_path / "run/high_loss.txt").read_text() == f"{manifest}:8: clip7\n"
    assert capsys.readouterr().out.count("clip7 repeatedly exceeds") == 1
