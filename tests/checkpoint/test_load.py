from pathlib import Path

import pytest
import torch
from support import read_checkpoint

from f5_lightning import InputError, load_model


class TouchOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_opening_a_checkpoint_runs_no_code(tmp_path):
    torch.save({"f5_lightning_format": 1, "payload": TouchOnUnpickle(tmp_path / "ran")}, tmp_path / "a.ckpt")
    with pytest.raises(InputError, match="could run code"):
        load_model(tmp_path / "a.ckpt")
    assert not (tmp_path / "ran").exists()


def test_newer_format_version_is_rejected(turbo_run, tmp_path):
    torch.save(read_checkpoint(turbo_run) | {"f5_lightning_format": 99}, tmp_path / "a.ckpt")
    with pytest.raises(InputError, match="Upgrade"):
        load_model(tmp_path / "a.ckpt")


@pytest.mark.parametrize("name", ["a.ckpt", "a.safetensors"])
@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_invalid_checkpoint_error_includes_file_name(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: this file is damaged"):
        load_model(tmp_path / name, token_list=["a"])
