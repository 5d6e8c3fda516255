"""Real frames a second of the same F5 network, in our trainer and in upstream's. It needs no network or corpus.

python benchmarks/training_speed.py --peer-python PEER/bin/python    # PEER has F5-TTS 1.2.2

On a GPU it times f5_small and f5_base, at the batch size that fits the GPU. Upstream gets stored mels. It is timed
eager and with `torch_compile`, on a CPU in bfloat16 and in float32 too, and the last ratio is to its fastest run.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import torch
from lightning import Callback, Trainer
from peer import run_upstream_script

from f5_lightning import F5TTS, F5DataModule, F5LightningModule
from f5_lightning.acceleration.devices import get_training_dtype
from f5_lightning.checkpoint.spec import ModelSpec
from f5_lightning.checkpoint.upstream import ARCH_KEYS
from f5_lightning.cli.compose import compose_config
from f5_lightning.training.flops import FlopCounter, get_peak_flops
from f5_lightning.training.hardware import PRECISIONS
from f5_lightning.training.memory import estimate_memory, get_min_gpu_memory_bytes
from f5_lightning.training.recipe import Recipe

LETTERS = list("abcdefghijklmnopqrstuvwxyz")
UPSTREAM_PRECISIONS = {torch.bfloat16: "bf16", torch.float16: "fp16", None: "no"}


class Trial(NamedTuple):
    """With `update_count` None, one epoch is the warm-up, which covers every shape, and the next one is timed."""

    model: str
    device: torch.device
    clip_count: int
    max_clip_seconds: float
    batch_frames: int
    update_count: int | None
    """The length of the warm-up, and of the timed interval."""

    @classmethod
    def create_default(cls, model: str, device: torch.device) -> "Trial":
        if device.type == "cuda":
            spec = ModelSpec(architecture=compose_config([f"model={model}"])["model"], tokens=LETTERS)
            memory_estimate = estimate_memory(spec, Recipe(), is_mixed=get_training_dtype(device) is not None)
            batch_frames = memory_estimate.compute_batch_frames(get_min_gpu_memory_bytes([device]))
            # About forty batches.
            return cls(model, device, batch_frames // 16, min(25, batch_frames // 100), batch_frames, None)
        if model == "f5_tiny":
            return cls(model, device, 1000, 12, 2400, 40)
        return cls(model, device, 1000, 12, 2400, 4)

    def generate_rows(self) -> list[tuple[float, str]]:
        """Seconds and texts. Lengths are like those of read sentences: log-normal, with a median of 5 s."""
        random = np.random.default_rng(0)
        lengths = random.lognormal(np.log(5), 0.6, self.clip_count).clip(1, self.max_clip_seconds).round(1)
        return [(seconds, "".join(random.choice(LETTERS, round(15 * seconds)))) for seconds in lengths]


class ThroughputTimer(Callback):
    """Reads the frames, the FLOPs and the time after `update_count` updates, and after as many again."""

    def __init__(self, update_count: int, flop_counter: FlopCounter) -> None:
        self.update_count = update_count
        self.flop_counter = flop_counter
        self.snapshots = []
        self.frames = 0
        self.flops = 0

    def on_train_batch_end(self, trainer, module, outputs, batch, index) -> None:
        self.frames += batch.unpadded_frame_count
        self.flops += self.flop_counter.count_flops(batch.frame_counts)
        if trainer.global_step % self.update_count == 0:
            if module.device.type == "cuda":
                torch.cuda.synchronize()
            self.snapshots.append((self.frames, self.flops, time.perf_counter()))
            if len(self.snapshots) == 1 and module.device.type == "cuda":
                torch.cuda.reset_peak_memory_stats()


def write_corpus(directory: Path, trial: Trial) -> Path:
    """Spans of one noise file."""
    soundfile.write(directory / "noise.wav", np.random.default_rng(0).normal(0, 0.1, 24_000 * 30), 24_000)
    lines = [
        f"{index}\tnoise.wav#t=0,{seconds}\t{text}\n" for index, (seconds, text) in enumerate(trial.generate_rows())
    ]
    (directory / "train.tsv").write_text("".join(lines))
    return directory / "train.tsv"


def time_training(trial: Trial, directory: Path, compile: bool | str = "auto") -> dict:
    config = compose_config([f"model={trial.model}", "recipe=paper"])
    settings = {
        "batch_frames": trial.batch_frames,
        "cache_dir": directory / "mels",
        "on_gpu": trial.device.type == "cuda",
    }
    data = F5DataModule(write_corpus(directory, trial), **settings)
    module = F5LightningModule(F5TTS(data.tokens, **config["model"]), config["recipe"], compile=compile)
    clock = ThroughputTimer(trial.update_count or len(data.buckets), FlopCounter(module.model.flow.dit))
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    trainer = Trainer(
        accelerator=trial.device.type,
        devices=1,
        precision=PRECISIONS[get_training_dtype(trial.device)],
        max_steps=2 * clock.update_count,
        limit_val_batches=0,
        log_every_n_steps=10,
        callbacks=[clock],
        **quiet,
    )
    trainer.fit(module, datamodule=data)
    ((frames, flops, seconds),) = np.diff(clock.snapshots, axis=0)
    peak = get_peak_flops(trial.device)
    return {
        "rate": frames / seconds,
        "memory": get_peak_memory(trial.device),
        "mfu": flops / seconds / peak if peak else None,
        "batch_frames": trial.batch_frames,
        "fast_paths": module.fast_paths,
    }


def time_upstream(trial: Trial, directory: Path, python: Path, dtype: torch.dtype | None, compile: bool) -> dict:
    sizes = compose_config([f"model={trial.model}"])["model"]
    request = {
        "rows": [(int(seconds * 24_000) // 256 + 1, text) for seconds, text in trial.generate_rows()],
        "arch": {peer_key: sizes[own_key] for peer_key, own_key in ARCH_KEYS.items() if own_key in sizes}
        | {"torch_compile": compile},
        "batch_frames": trial.batch_frames,
        "precision": UPSTREAM_PRECISIONS[dtype],
        "update_count": trial.update_count,
    }
    return run_upstream_script(python, "time_training.py", request, directory)


def get_peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated()
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def format_result(result: dict) -> str:
    parts = [f"{result['rate']:,.0f} frames/s in {result['memory'] / 1e9:.1f} GB"]
    if result.get("mfu"):
        parts.append(f"MFU {result['mfu']:.1%}")
    if "batch_frames" in result:
        parts.append(f"batches of {result['batch_frames']} frames")
    return ", ".join(parts + result.get("fast_paths", []))


def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=lambda path: Path(path).absolute(), help="without it, only our side runs")
    parser.add_argument("--models", nargs="+", default=["f5_small", "f5_base"] if on_gpu else ["f5_tiny", "f5_small"])
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=on_gpu)
    options = parser.parse_args()
    device = torch.device("cuda" if on_gpu else "cpu")
    peer_types = [get_training_dtype(device)] if on_gpu else list(dict.fromkeys([get_training_dtype(device), None]))
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        for name in options.models:
            trial = Trial.create_default(name, device)
            with ProcessPoolExecutor(
                1, multiprocessing.get_context("spawn")
            ) as pool:  # to measure its peak memory separately
                own_result = pool.submit(time_training, trial, directory, options.compile).result()
            print(f"{name}: ours {format_result(own_result)}", flush=True)
            if not options.peer_python:
                continue
            peer_rates = []
            for dtype, compile in product(peer_types, [False, True]):
                peer_result = time_upstream(trial, directory, options.peer_python, dtype, compile)
                peer_rates.append(peer_result["rate"])
                label = f"{name}: upstream (mixed precision {UPSTREAM_PRECISIONS[dtype]}, torch_compile {compile})"
                print(
                    f"{label} {format_result(peer_result)}: {own_result['rate'] / peer_result['rate']:.2f}x", flush=True
                )
            print(f"{name}: {own_result['rate'] / max(peer_rates):.2f}x the fastest upstream", flush=True)


if __name__ == "__main__":
    main()
