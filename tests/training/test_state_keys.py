"""The keys of a checkpoint are stored data, so they must not follow class names."""

import shutil

import pytest
from support import assert_same_weights, read_checkpoint, run_train

from f5_lightning import F5DataModule
from f5_lightning.training import fit, plan
from f5_lightning.training.callbacks.checkpoints import CheckpointSaver

pytestmark = pytest.mark.slow


class RenamedDataModule(F5DataModule):
    pass


class RenamedCallback(CheckpointSaver):
    pass


def test_resume_does_not_depend_on_class_names(manifest, f5_run, tmp_path, monkeypatch):
    expected_dir, actual_dir = (shutil.copytree(f5_run, tmp_path / name, symlinks=True) for name in ("a", "b"))
    overrides = ["model=f5_tiny", "trainer.max_steps=5", "recipe.learning_rate=0.01"]
    assert run_train(manifest, expected_dir, *overrides) == 0
    monkeypatch.setattr(plan, "F5DataModule", RenamedDataModule)
    monkeypatch.setattr(fit, "CheckpointSaver", RenamedCallback)
    assert run_train(manifest, actual_dir, *overrides) == 0
    expected, actual = read_checkpoint(expected_dir), read_checkpoint(actual_dir)
    assert_same_weights(expected, actual)
    assert actual["F5DataModule"] == expected["F5DataModule"]
    assert actual["callbacks"]["Checkpoints"] == expected["callbacks"]["Checkpoints"]
