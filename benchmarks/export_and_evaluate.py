"""Time and peak memory of `export` and `evaluate`, each on one input and on one about ten times larger.

python benchmarks/export_and_evaluate.py export
python benchmarks/export_and_evaluate.py evaluate RUN valid.tsv [evaluate's flags]
"""

import sys
import tempfile
from pathlib import Path

import torch
from command_cost import measure_command

from f5_lightning import F5TTS
from f5_lightning.checkpoint.spec import EMA_KEY, FORMAT_VERSION, SPEC_KEY, VERSION_KEY, ModelSpec

WIDTHS = (320, 1024)  # the second is that of the published model
PAIR_COUNTS = (2, 20)


def write_checkpoint(path: Path, width: int) -> int:
    """A checkpoint with random weights. Returns the number of its parameters."""
    model = F5TTS(list("abc "), hidden_size=width, depth=22, attention_heads=width // 64)
    weights = model.state_dict()
    spec = ModelSpec(architecture=model.architecture, tokens=model.tokens)
    content = {
        VERSION_KEY: FORMAT_VERSION,
        SPEC_KEY: spec.to_dict(),
        EMA_KEY: weights,
        "state_dict": {},
        "global_step": 1,
    }
    torch.save(content, path)
    return sum(tensor.numel() for tensor in weights.values())


def time_export(directory: Path) -> None:
    # In a separate process, since a child's peak memory starts from its parent's.
    with torch.multiprocessing.get_context("spawn").Pool(1) as pool:
        sizes = pool.starmap(write_checkpoint, [(directory / f"{width}.ckpt", width) for width in WIDTHS])
    for width, parameters in zip(WIDTHS, sizes, strict=True):
        cost = measure_command("export", directory / f"{width}.ckpt", "--output", directory / str(width))
        print(f"{parameters / 1e6:.0f} M parameters: {cost}", flush=True)


def time_evaluate(directory: Path, run: str, manifest: str, *flags: str) -> None:
    for count in PAIR_COUNTS:
        arguments = [f"--checkpoint={run}", f"--manifest={manifest}", f"--count={count}", *flags]
        cost = measure_command("evaluate", *arguments, "--output-dir", directory / str(count))
        print(f"{count} pairs: {cost}", flush=True)


def main() -> None:
    command, *arguments = sys.argv[1:]
    timer = {"export": time_export, "evaluate": time_evaluate}[command]
    with tempfile.TemporaryDirectory() as directory:
        timer(Path(directory), *arguments)


if __name__ == "__main__":
    main()
