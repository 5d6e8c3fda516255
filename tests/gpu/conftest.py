"""The tests that `make gpu-check` runs. Without a GPU they are skipped, except in a CPU dry run (`--rehearse`)."""

import os
from typing import NamedTuple

import numpy as np
import pytest
import soundfile
import torch
from flash_on_cpu import emulate_flash_attention
from support import RATE, SMALL_MODEL, generate_tones

from f5_lightning.cli.compose import compose_config


class DeviceEnvironment(NamedTuple):
    device: torch.device
    corpus: object
    steps: int

    @property
    def is_cuda(self):
        return self.device.type == "cuda"

    def build_model_config(self, model):
        return compose_config([f"model={model}"])["model"] | ({} if self.is_cuda else SMALL_MODEL)

    def build_train_arguments(self, run_dir, *overrides):
        """Return the arguments of `train`. On a GPU, they use the full model size and the default settings."""
        base_overrides = [f"data.train_manifest={self.corpus}", f"run_dir={run_dir}", "logger=csv", "previews.count=0"]
        base_overrides += [f"trainer.accelerator={self.device.type}", f"trainer.max_steps={self.steps}"]
        base_overrides += ["trainer.log_every_n_steps=1", "checkpoint.keep=1"]
        if self.is_cuda:  # several of these tests share the GPU
            base_overrides += ["data.batch_frames=3200", "recipe.aligner_steps=50"]
        else:
            base_overrides += ["data.batch_frames=400", "recipe.aligner_steps=2", "data.few_shapes=true"]
            base_overrides += [f"model.{name}={value}" for name, value in SMALL_MODEL.items()]
        return [*base_overrides, *overrides]


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    is_dry_run = bool(os.environ.get("F5_LIGHTNING_REHEARSAL"))
    if not (is_dry_run or torch.cuda.is_available()):
        pytest.skip("needs a CUDA GPU")
    directory = tmp_path_factory.mktemp("corpus")
    generator = np.random.default_rng(0)
    rows = []
    for index in range(12 if is_dry_run else 100):
        # On a GPU, clips last 0.5 to 6 seconds, since long and short ones use different kernels.
        word_count = generator.integers(2, 4 if is_dry_run else 20)
        text = " ".join("".join(generator.permutation(list("abcd"))[:3]) for _ in range(word_count))
        soundfile.write(directory / f"{index}.wav", generate_tones(text, generator), RATE)
        rows.append(f"{index}\t{index}.wav\t{text}\n")
    (directory / "train.tsv").write_text("".join(rows))
    return DeviceEnvironment(
        torch.device("cpu" if is_dry_run else "cuda"), directory / "train.tsv", 8 if is_dry_run else 40
    )


@pytest.fixture
def fast_kernels(environment):
    """In a CPU dry run, flash attention is emulated and nothing is compiled. Other tests compile on the CPU."""
    if environment.is_cuda:
        yield
        return
    with emulate_flash_attention(), torch.compiler.set_stance("force_eager"):
        yield
