"""Our export in upstream, and upstream's training checkpoint here. Prints the relative difference of their mels.

python benchmarks/upstream_round_trip.py MANIFEST --peer-python PEER/bin/python    # PEER has f5-tts
"""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import chdir
from itertools import islice
from pathlib import Path

import torch
from command_cost import CLI_COMMAND

from f5_lightning import F5TTS, load_model
from f5_lightning.data.manifest import read_manifest

PEER_SCRIPT = Path(__file__).absolute().parent / "peers" / "upstream_sample_and_train.py"
SETTINGS = ["model=f5_tiny", "recipe.learning_rate=1e-3", "trainer.max_steps=20", "previews.count=0", "logger=csv"]
TOLERANCE = 1e-3
# The peer's script samples with the same settings.
TOTAL_FRAMES = 200
STEPS = 8
REFERENCE_FRAMES = 60
MEL_BINS = 100


def compute_relative_difference(model: F5TTS, text: str, reference: torch.Tensor, peer_full_mel: torch.Tensor) -> float:
    tokens = [token.replace("<space>", " ") for token in model.tokens]
    ids = torch.tensor([tokens.index(character) for character in text])
    noise = torch.randn(TOTAL_FRAMES, MEL_BINS, generator=torch.Generator().manual_seed(0))
    own_mel = model.inference(ids, reference, steps=STEPS, noise=noise)["feat_gen"]
    peer_mel = peer_full_mel[REFERENCE_FRAMES:]
    return float((own_mel - peer_mel).norm() / peer_mel.norm())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--peer-python", type=Path, required=True)
    options = parser.parse_args()
    manifest = options.manifest.absolute()
    peer_python = options.peer_python.absolute()
    clips = list(islice(read_manifest(manifest), 16))
    rows = [{"audio_path": clip.audio, "text": clip.text, "duration": 2.0} for clip in clips]
    reference = torch.randn(REFERENCE_FRAMES, MEL_BINS) - 2
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        subprocess.run([*CLI_COMMAND, "train", *SETTINGS, f"data.train_manifest={manifest}", "run_dir=run"], check=True)
        subprocess.run([*CLI_COMMAND, "export", "run", "--output", "export", "--format", "upstream"], check=True)
        torch.save(reference, "reference.pt")
        subprocess.run(
            [peer_python, PEER_SCRIPT], input=json.dumps(rows).encode(), check=True, stdout=subprocess.DEVNULL
        )
        models = {
            "export": load_model("run"),
            "ema": load_model("theirs", weights="ema"),
            "live": load_model("theirs", weights="live"),
        }
        differences = {}
        for name, mel in torch.load("mels.pt").items():
            differences[name] = compute_relative_difference(models[name], clips[0].text, reference, mel)
    print(json.dumps(differences))
    if max(differences.values()) > TOLERANCE:
        sys.exit("The mels differ.")


if __name__ == "__main__":
    main()
