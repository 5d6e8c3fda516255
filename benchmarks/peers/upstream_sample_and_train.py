"""Upstream samples from our `export/`, trains it into `theirs/`, and samples again. The mels go to `mels.pt`.

Reads the clips as JSON, and the reference mel from `reference.pt`.
"""

import json
import shutil
import sys

import torch
from datasets import Dataset
from f5_tts.infer.utils_infer import load_model
from f5_tts.model import CFM, DiT, Trainer
from f5_tts.model.dataset import CustomDataset
from omegaconf import OmegaConf

EXPORTED_PATH = "export/model.safetensors"
TRAINED_PATH = "theirs/model_last.pt"


def load_checkpoint(path: str, use_ema: bool = True) -> CFM:
    architecture = OmegaConf.load("export/config.yaml").model.arch
    return load_model(DiT, architecture, path, vocab_file="export/vocab.txt", device="cpu", use_ema=use_ema)


def sample_mel(model: CFM, text: str) -> torch.Tensor:
    reference = torch.load("reference.pt")
    mels, _ = model.sample(reference[None], [text], 200, steps=8, cfg_strength=2, sway_sampling_coef=-1, seed=0)
    return mels[0]


def main() -> None:
    rows = json.load(sys.stdin)
    text = rows[0]["text"]
    mels = {"export": sample_mel(load_checkpoint(EXPORTED_PATH), text)}
    trainer = Trainer(
        load_checkpoint(EXPORTED_PATH),
        epochs=1,
        learning_rate=1e-3,
        num_warmup_updates=1,
        checkpoint_path="theirs",
        logger=None,
        batch_size_per_gpu=4,
        batch_size_type="sample",
    )
    trainer.train(CustomDataset(Dataset.from_list(rows)), num_workers=1)
    for name in ("config.yaml", "vocab.txt"):
        shutil.copy(f"export/{name}", "theirs")
    mels["ema"] = sample_mel(load_checkpoint(TRAINED_PATH), text)
    mels["live"] = sample_mel(load_checkpoint(TRAINED_PATH, use_ema=False), text)
    torch.save(mels, "mels.pt")


if __name__ == "__main__":
    main()
