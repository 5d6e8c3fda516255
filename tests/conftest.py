import logging
import os

# Before anything imports wandb or the hub: the code under test never uses the network.
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")

import pytest
import torch
import yaml
from support import RATE, download_hub_model, run_train, write_corpus


@pytest.fixture(autouse=True)
def restore_root_logger():
    """In a sweep, Hydra redirects the root logger to the captured output of that test."""
    root = logging.getLogger()
    level = root.level
    handlers = list(root.handlers)
    yield
    root.setLevel(level)
    root.handlers = handlers


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def turbo_run(manifest, tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("runs") / "turbo"
    assert run_train(manifest, run_dir, "model=turbo_tiny", "trainer.max_steps=4") == 0
    return run_dir


@pytest.fixture(scope="session")
def f5_run(manifest, tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("runs") / "f5"
    assert run_train(manifest, run_dir, "model=f5_tiny", "trainer.max_steps=4", "recipe.learning_rate=0.01") == 0
    return run_dir


@pytest.fixture(scope="session")
def whisper():
    return download_hub_model("openai/whisper-tiny")


@pytest.fixture
def vocos_directory(tmp_path):
    """Random weights in the layout of the published repository."""
    import vocos

    from f5_lightning.audio.vocoders import VOCOS_CLASSES

    arguments = {
        "feature_extractor": {
            "sample_rate": RATE,
            "n_fft": 1024,
            "hop_length": 256,
            "n_mels": 100,
            "padding": "center",
        },
        "backbone": {"input_channels": 100, "dim": 16, "intermediate_dim": 32, "num_layers": 1},
        "head": {"dim": 16, "n_fft": 1024, "hop_length": 256, "padding": "center"},
    }
    config = {part: {"class_path": path, "init_args": arguments[part]} for part, path in VOCOS_CLASSES.items()}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    network = vocos.Vocos.from_hparams(tmp_path / "config.yaml").eval()
    torch.save(network.state_dict(), tmp_path / "pytorch_model.bin")
    return tmp_path, network
