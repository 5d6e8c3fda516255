"""Synthesis time with a 5 s prompt, Vocos included, here and in upstream. Full-size random weights; no network.

python benchmarks/synthesis_speed.py --peer-python PEER/bin/python    # PEER has F5-TTS 1.2.2

Both implementations use 7 pruned steps. Upstream's precision is that of `best` on a CPU, and of `balanced` on a GPU.
Upstream is timed eager and with `torch_compile`, and the ratios are to the faster.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch
import vocos
import yaml
from peer import run_upstream_script

from f5_lightning import F5TTS, Synthesizer
from f5_lightning.acceleration.devices import count_cores
from f5_lightning.audio.io import load_audio, save_audio
from f5_lightning.audio.vad import trim_long_pauses
from f5_lightning.audio.vocoders import VOCOS_CLASSES
from f5_lightning.checkpoint.load import LoadedCheckpoint
from f5_lightning.checkpoint.locate import CheckpointLocation
from f5_lightning.checkpoint.spec import ModelSpec
from f5_lightning.cli.compose import compose_config
from f5_lightning.export.safetensors import export_safetensors

ROOT = Path(__file__).absolute().parents[1]
STEPS = 7
PROMPT_SECONDS = 5
CHARACTERS_PER_SECOND = 14
ZIPVOICE_DISTILL_RTF = 1.22
PROMPT_TEXT = "The ferry leaves the island at seven. Nobody on the shore had seen the storm."
SENTENCES = [
    "She put the letter back in her pocket and walked home along the river in the rain "
    "while the lamps were being lit one by one along the bank.",
    "A small dog was sleeping under the kitchen table when they came in.",
    "The old house stood at the end of the road, and nobody had painted it since the war.",
    "It was late.",
]
VOCODER_DIRECTORY = "checkpoints/vocos-mel-24khz"  # where upstream's command looks, relative to a sibling directory


class Case(NamedTuple):
    seconds: int
    text: str
    steps: int | None
    """None for a distilled model, whose steps are fixed."""


def generate_text(seconds: int) -> str:
    if seconds < 3:
        return SENTENCES[-1]
    text = ""
    number = 0
    while len(text) < 0.95 * CHARACTERS_PER_SECOND * seconds:
        text = f"{text} {SENTENCES[number % len(SENTENCES)]}"
        number += 1
    return text.strip()


def write_inputs(base: str = "f5_base") -> None:
    """The prompt, the vocoder and the model `base`, in the working directory."""
    speech = load_audio(ROOT / "tests/data/speech.opus", 24_000)
    save_audio(Path("prompt.wav"), trim_long_pauses(speech, 24_000)[: PROMPT_SECONDS * 24_000], 24_000)
    stft = {"n_fft": 1024, "hop_length": 256, "padding": "center"}
    parts = {
        "feature_extractor": {"sample_rate": 24_000, "n_mels": 100, **stft},
        "backbone": {"input_channels": 100, "dim": 512, "intermediate_dim": 1536, "num_layers": 8},
        "head": {"dim": 512, **stft},
    }
    Path(VOCODER_DIRECTORY).mkdir(parents=True)
    config = Path(VOCODER_DIRECTORY, "config.yaml")
    config.write_text(
        yaml.safe_dump({part: {"class_path": VOCOS_CLASSES[part], "init_args": parts[part]} for part in parts})
    )
    torch.save(vocos.Vocos.from_hparams(config).state_dict(), Path(VOCODER_DIRECTORY, "pytorch_model.bin"))
    write_model("base", base, "upstream")


def write_model(directory: str, name: str, layout: str, **described) -> None:
    model = F5TTS(list(map(chr, range(32, 127))), **compose_config([f"model={name}"])["model"])
    with torch.no_grad():
        for weight in model.flow.dit.parameters():
            if not weight.any():  # new blocks are the identity, which would hide them from the fast paths' checks
                weight.normal_(std=0.03)
    spec = ModelSpec(architecture=model.architecture, tokens=model.tokens, **described)
    export_safetensors(
        LoadedCheckpoint(spec, model.state_dict(), CheckpointLocation(Path(name)), "random", "live"),
        Path(directory),
        layout,
    )


def time_synthesis(checkpoint: str, cases: list[Case], repeats: int, **loading) -> list[float]:
    synthesizer = Synthesizer.from_checkpoint(checkpoint, VOCODER_DIRECTORY, **loading)

    def time_case(case: Case) -> float:
        start = time.perf_counter()
        synthesizer.synthesize(case.text, "prompt.wav", PROMPT_TEXT, duration=case.seconds, steps=case.steps)
        return time.perf_counter() - start

    warm_up = time_case(Case(1, SENTENCES[-1], cases[0].steps and 1))
    print(f"{checkpoint} {loading} ({synthesizer.engine.precision}): warm-up {warm_up:.1f} s", flush=True)
    times = []
    for case in cases:
        runs = [time_case(case) for _ in range(repeats)]
        times.append(min(runs))
        print(f"  {case.seconds} s: {min(runs):.3f} s (first {runs[0]:.3f} s)", flush=True)
    return times


def time_upstream(python: Path, cases: list[Case], repeats: int, compile: bool) -> dict:
    request = {
        "said": PROMPT_TEXT,
        "cases": cases,
        "vocoder": VOCODER_DIRECTORY,
        "repeats": repeats,
        "compile": compile,
    }
    return run_upstream_script(python, "time_synthesis.py", request, Path.cwd())


def time_cold_start(command: list) -> float:
    for arguments in (["--text=Hello.", "--steps=1"] if "synth" in command else ["--help"], []):  # Python caches first
        start = time.perf_counter()
        done = subprocess.run(command + arguments, cwd="base", capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
    return time.perf_counter() - start


def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=lambda path: Path(path).absolute(), help="without it, only our side runs")
    parser.add_argument("--seconds", type=int, nargs="+", default=[1, 10, 60])
    parser.add_argument("--qualities", nargs="+", default=["best", "balanced", "fast"])
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=on_gpu)
    options = parser.parse_args()
    repeats = 4 if on_gpu else 1
    cases = [Case(seconds, generate_text(seconds), STEPS) for seconds in options.seconds]
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        write_inputs()
        student = {"distilled": True, "sampling": {"steps": 4, "guidance": 0, "grid": "uniform"}}
        write_model("student", "turbo_small", "f5_lightning", **student)
        print(f"{torch.get_num_threads()} thread(s) on {count_cores()} core(s)")
        command = [
            sys.executable,
            "-m",
            "f5_lightning",
            "synth",
            "--checkpoint=.",
            f"--vocoder=../{VOCODER_DIRECTORY}",
            f"--steps={STEPS}",
        ]
        cold_start_seconds = time_cold_start(
            [*command, "--ref-audio=../prompt.wav", f"--ref-text={PROMPT_TEXT}", f"--text={SENTENCES[1]}"]
        )
        print(f"cold start: ours {cold_start_seconds:.1f} s", flush=True)
        if options.peer_python:
            command = [
                options.peer_python,
                "-m",
                "f5_tts.infer.infer_cli",
                "--load_vocoder_from_local",
                f"--nfe_step={STEPS}",
            ]
            command += ["--model_cfg=config.yaml", "--ckpt_file=model.safetensors", "--vocab_file=vocab.txt"]
            peer_cold_start_seconds = time_cold_start(
                [*command, "--ref_audio=../prompt.wav", f"--ref_text={PROMPT_TEXT}", f"--gen_text={SENTENCES[1]}"]
            )
            print(
                f"cold start: upstream {peer_cold_start_seconds:.1f} s, "
                f"{peer_cold_start_seconds / cold_start_seconds:.2f}x",
                flush=True,
            )
        own_seconds = {
            quality: time_synthesis("base", cases, repeats, quality=quality) for quality in options.qualities
        }
        if options.compile:
            own_seconds["compiled"] = time_synthesis("base", cases, 4, compile=True)
        for threads in sorted({1, torch.get_num_threads()}):
            torch.set_num_threads(threads)
            for quality in options.qualities:
                rtf = (
                    time_synthesis("student", [Case(10, generate_text(10), None)], 2, quality=quality, device="cpu")[0]
                    / 10
                )
                print(
                    f"  real-time factor {rtf:.3f} on {threads} thread(s)"
                    + f", {ZIPVOICE_DISTILL_RTF / rtf:.1f}x ZipVoice-Distill's, on another CPU" * (threads == 1)
                )
        if not options.peer_python:
            return
        eager = time_upstream(options.peer_python, cases, repeats, compile=False)["times"]
        compiled = time_upstream(options.peer_python, cases, max(2, repeats), compile=True)["times"]
    for index, case in enumerate(cases):
        fastest = min(eager[index], compiled[index])
        ratios = [f"{name} {times[index]:.3f} s ({fastest / times[index]:.1f}x)" for name, times in own_seconds.items()]
        peer = f"upstream {eager[index]:.3f} s eager and {compiled[index]:.3f} s compiled"
        print(f"{case.seconds} s of speech: {peer}; {', '.join(ratios)}")


if __name__ == "__main__":
    main()
