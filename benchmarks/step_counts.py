"""Host operations for one training update and one sample on a GPU, counted on the tests' simulated CUDA device.

python benchmarks/step_counts.py

The models have their real depth and a small width, which changes no count. Views are not counted as operator calls,
and nothing is compiled, so the blocks' calls are an upper bound. It uses only the commands and public classes, so
with another checkout first on PYTHONPATH it counts that one.
"""

import sys
import tempfile
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

import torch
from lightning import Callback

from f5_lightning import Synthesizer
from f5_lightning.cli.main import main as command

sys.path.append(str(Path(__file__).absolute().parents[1] / "tests"))
import fake_cuda
from fake_cuda import fake_gpu
from support import read_first_clip, write_corpus

NARROW_MODEL_OVERRIDES = ["model.hidden_size=32", "model.attention_heads=2", "model.attention_head_size=16"]
NARROW_MODEL_OVERRIDES += [
    "model.text_embedding_size=16",
    "recipe.aligner_steps=1",
    "data.batch_frames=400",
    "data.num_workers=0",
]
RUN_OVERRIDES = {
    "f5_small": ["model=f5_small"],
    "turbo_small": ["model=turbo_small"],
    "turbo_small in float16": ["model=turbo_small", "trainer.precision=16-mixed"],
}
snapshots = []


def snapshot_counters() -> tuple[Counter, Counter]:
    return fake_gpu.launch_counts.copy(), fake_gpu.sync_counts.copy()


def format_counter_delta(before: tuple[Counter, Counter], after: tuple[Counter, Counter]) -> str:
    return f"{(after[0] - before[0]).total()} operator calls, waits: {dict(after[1] - before[1]) or 0}"


class Reader(Callback):
    def on_train_batch_start(self, *_) -> None:
        snapshots.append(snapshot_counters())


def run_train(manifest: Path, run_dir: Path, *extra_overrides: str) -> None:
    overrides = [f"data.train_manifest={manifest}", f"run_dir={run_dir}", "logger=csv", "previews.count=0"]
    overrides += ["+trainer.limit_val_batches=0"]
    with redirect_stdout(sys.stderr):
        if command(["train", *overrides, *extra_overrides]):
            sys.exit(1)


def count_graphs(manifest: Path, directory: Path) -> None:
    """On the CPU, over an epoch in mixed precision."""
    real_compile = torch.compile
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compile = lambda function, dynamic, **_: real_compile(function, dynamic=dynamic, backend=record_graph)
    for model in ("f5_small", "turbo_small"):
        graphs.clear()
        torch.compiler.reset()
        extra_overrides = [
            f"model={model}",
            *NARROW_MODEL_OVERRIDES,
            "model.depth=2",
            "model.text_embedding_size=96",
            "compile=true",
        ]
        extra_overrides += ["trainer.accelerator=cpu", "trainer.precision=bf16-mixed", "trainer.max_epochs=1"]
        run_train(manifest, directory / f"compiled_{model}", *extra_overrides)
        print(f"{model}: {len(graphs)} compiled graphs")
    torch.compile = real_compile


def count_sampling_calls(run_dir: Path, manifest: Path) -> None:
    synthesizer = Synthesizer.from_checkpoint(run_dir, "griffin-lim")
    flow = synthesizer.model.flow
    sample = flow.sample_mel

    def sample_with_snapshots(*arguments):
        snapshots.append(snapshot_counters())
        mel = sample(*arguments)
        snapshots.append(snapshot_counters())
        return mel

    flow.sample_mel = sample_with_snapshots
    for steps in (1, None):  # the first records the CUDA graph
        synthesizer.synthesize("abc dab cad", *read_first_clip(manifest), duration=0.4, steps=steps)
    print(
        f"{run_dir.name}, {synthesizer.resolve_options().steps} guided steps: {format_counter_delta(*snapshots[-2:])}"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        manifest = write_corpus(directory / "corpus")
        count_graphs(manifest, directory)
        fake_cuda.install_patches()
        for name, extra_overrides in RUN_OVERRIDES.items():
            reader = "+callbacks.reader={_target_:__main__.Reader}"
            run_train(
                manifest,
                directory / name,
                *extra_overrides,
                *NARROW_MODEL_OVERRIDES,
                reader,
                "compile=false",
                "trainer.max_steps=3",
            )
            print(f"{name}, one update: {format_counter_delta(*snapshots[-2:])}")
        count_sampling_calls(directory / "f5_small", manifest)
        count_sampling_calls(directory / "turbo_small", manifest)


if __name__ == "__main__":
    main()
