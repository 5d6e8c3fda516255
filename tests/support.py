"""Test helpers: a tone corpus, very small models, and command runners."""

import csv
import importlib
import multiprocessing
import os
import shutil
import signal
import struct
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import yaml

from f5_lightning import F5TTS, Synthesizer, TextConfig
from f5_lightning.audio.vocoders import GriffinLim
from f5_lightning.checkpoint.spec import ModelSpec
from f5_lightning.cli.main import main
from f5_lightning.text.tokenizer import Tokenizer

ROOT = Path(__file__).parents[1]
RATE = 24_000
SPEECH_PATH = ROOT / "tests" / "data" / "speech.opus"
SENTENCES = [
    "The ferry leaves the island at seven.",
    "Nobody on the shore had seen the storm coming.",
    "She put the letter back in her pocket.",
    "A small dog was sleeping under the table.",
    "They walked home together in the rain.",
    "The old house stood at the end of the road.",
]
PITCHES = {"a": 300, "b": 700, "c": 1500, "d": 3100, " ": 0}
SMALL_MODEL = {
    "hidden_size": 32,
    "depth": 2,
    "attention_heads": 2,
    "attention_head_size": 16,
    "text_embedding_size": 16,
}
TURBO = yaml.safe_load((ROOT / "configs/model/variant/turbo.yaml").read_text())["model"]
MEAN_FRAME_TURBO = {
    "learnt_alignment": True,
    "normalize_mel": True,
    "frames_per_token": 2,
    "prediction": "mel",
    "anchor_reference": True,
    "voice_summary": True,
    "noise_offset": 0.5,
}


def generate_tones(text, random):
    """Encode each letter of `text` as a tone of about 80 ms, with its frequency from `PITCHES`."""
    lengths = random.integers(1600, 2300, len(text))
    tones = [0.2 * np.sin(2 * np.pi * PITCHES[c] * np.arange(n) / RATE) for c, n in zip(text, lengths, strict=True)]
    waveform = np.concatenate(tones)
    return (waveform + random.normal(0, 1e-3, len(waveform))).astype(np.float32)


def write_corpus(directory, clips=40, seed=0):
    random = np.random.default_rng(seed)
    rows = []
    (directory / "wavs").mkdir(parents=True)
    for index in range(clips):
        text = " ".join("".join(random.permutation(list("abcd"))[: random.integers(2, 5)]) for _ in range(2))
        soundfile.write(directory / "wavs" / f"clip{index}.wav", generate_tones(text, random), RATE)
        rows.append(f"clip{index}\twavs/clip{index}.wav\t{text}\t{index % 2}\n")
    (directory / "train.tsv").write_text("".join(rows))
    return directory / "train.tsv"


def read_first_clip(manifest):
    _, audio, text, *_ = manifest.read_text().splitlines()[0].split("\t")
    return manifest.parent / audio, text


def create_random_model(**arguments):
    """Create a small model with random weights. With the default initialization, it would output only zeros."""
    torch.manual_seed(0)
    model = F5TTS(**{"token_list": list("abcd "), "convolution_layers": 2, **SMALL_MODEL, **arguments}).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    if model.architecture.learnt_alignment == "ctc":
        model.flow.aligner.is_fitted.fill_(1)
    return model


def create_random_synthesizer(turbo, max_seconds=10, asr_model=None, **text):
    """Create a synthesizer with random weights, whose vocabulary covers printable ASCII."""
    model = create_random_model(token_list=[*map(chr, range(32, 127)), "।"], **(TURBO if turbo else {}))
    trained_range = {"max_seconds": max_seconds}
    spec = ModelSpec(architecture=model.architecture, tokens=model.tokens, trained_range=trained_range)
    return Synthesizer(model, spec, GriffinLim(spec.mel), Tokenizer(TextConfig(**text)), asr_model)


def build_train_arguments(manifest, run_dir, *overrides):
    return [
        *([] if any(override.startswith("model=") for override in overrides) else ["model=turbo_tiny"]),
        *([] if any(override.startswith("logger=") for override in overrides) else ["logger=csv"]),
        *(f"model.{name}={value}" for name, value in SMALL_MODEL.items()),
        f"data.train_manifest={manifest}",
        f"run_dir={run_dir}",
        "data.batch_frames=200",
        "recipe.aligner_steps=2",
        "previews.count=0",
        "trainer.accelerator=cpu",
        *overrides,
    ]


def run_train(manifest, run_dir, *overrides):
    """Train in this process and return the exit status."""
    return main(["train", *build_train_arguments(manifest, run_dir, *overrides)])


@contextmanager
def start_process(*command, log, env=None, **options):
    """Yield a process in a new process group. The entire group is killed afterwards."""
    with log.open("a") as output:
        process = subprocess.Popen(
            [str(part) for part in command],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            env={**os.environ, **(env or {})},
            **options,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def fork_process(function, *arguments):
    """Yield a process that runs `function` without importing torch again. It is killed afterwards."""
    process = multiprocessing.get_context("fork").Process(target=function, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"{condition} is still false after {timeout_seconds} s"
        time.sleep(0.01)


def start_training(manifest, run_dir, *overrides, **options):
    arguments = build_train_arguments(manifest, run_dir, *overrides)
    return start_process(sys.executable, ROOT / "train.py", *arguments, log=get_log_path(run_dir), **options)


def get_log_path(run_dir):
    return run_dir.with_suffix(".log")


def train_in_new_process(manifest, run_dir, *overrides, status=0, **options):
    with start_training(manifest, run_dir, *overrides, **options) as process:
        assert process.wait(300) == status, get_log_path(run_dir).read_text()
    return get_log_path(run_dir).read_text()


def write_upstream_model(directory, name="tiny_v1"):
    """Write golden weights and a vocabulary in upstream's layout."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "vocab.txt").write_text("\n".join(" abcdefghijklmnopqrstuvwxyz.,!?ABCDEFGHI") + "\n")
    return Path(shutil.copy(ROOT / "tests/data/model" / f"{name}.safetensors", directory / "model_1250000.safetensors"))


def read_metrics(run_dir):
    with (run_dir / "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def read_wandb_records(path):
    """The records of an offline run. The file is private to W&B: a header, then LevelDB log records."""
    from wandb.proto.wandb_internal_pb2 import Record

    block = 32_768
    header = 7
    data = path.read_bytes()
    offset = header
    message = b""
    while offset + header <= len(data):
        if block - offset % block < header:
            offset += block - offset % block
        _, size, kind = struct.unpack_from("<IHB", data, offset)
        message += data[offset + header : offset + header + size]
        offset += header + size
        if kind in (1, 4):  # a full record, or the last fragment
            yield Record.FromString(message)
            message = b""


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


def read_run_config(run_dir):
    return yaml.safe_load((run_dir / "config.yaml").read_text())


def wait_for_step(process, run_dir, step):
    deadline = time.monotonic() + 300
    while not ((run_dir / "metrics.csv").exists() and any(int(row["step"]) >= step for row in read_metrics(run_dir))):
        assert process.poll() is None, get_log_path(run_dir).read_text()
        assert time.monotonic() < deadline, get_log_path(run_dir).read_text()
        time.sleep(0.01)


def read_checkpoint(run_dir, name="last"):
    return torch.load(run_dir / "checkpoints" / f"{name}.ckpt", weights_only=True)


def assert_same_weights(first, second):
    assert first["global_step"] == second["global_step"]
    for key in ("state_dict", "ema_state_dict"):
        torch.testing.assert_close(first[key], second[key], rtol=0, atol=0)


def skip_for_missing_dependency(reason):
    """Skip the test, or fail it where every dependency must be present, as in CI."""
    if os.environ.get("F5_LIGHTNING_REQUIRE_TEST_DEPENDENCIES"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def import_dependency(module_name):
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        return skip_for_missing_dependency(f"cannot import {module_name}: {error}")


def find_chromium():
    return shutil.which("chromium") or shutil.which("google-chrome") or skip_for_missing_dependency("needs Chromium")


def download_hub_model(name):
    """Return a public model's directory. Only this function's subprocess may use the network."""
    import_dependency("transformers")
    code = "import sys, huggingface_hub as h; print(h.snapshot_download(sys.argv[1], allow_patterns=sys.argv[2:]))"
    command = [sys.executable, "-c", code, name, "*.json", "*.txt", "model.safetensors"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"HF_HUB_OFFLINE": "0"})
    if result.returncode:
        skip_for_missing_dependency(f"cannot fetch {name}: {result.stderr[-500:]}")
    return result.stdout.strip()


def write_random_encoder(directory, family="Wav2Vec2", seed=0, **config_overrides):
    transformers = import_dependency("transformers")
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 32}
    config = getattr(transformers, f"{family}Config")(
        **sizes, conv_dim=[16] * 7, num_conv_pos_embeddings=16, **config_overrides
    )
    getattr(transformers, f"{family}Model")(config).save_pretrained(directory)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(directory)
    return str(directory)
