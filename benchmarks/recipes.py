"""The unchanged F5 network under `recipe=fast`, against `recipe=paper` at several learning rates with more compute.

python benchmarks/recipes.py DIGITS WORK    # DIGITS holds the digits corpus's make_corpus.py and judge.py

The task is small enough to train both on a CPU: up to three digits, in a 40-bin mel at 8 kHz and 50 frames a
second. One digit prompts two, at their true length. Finished rows are kept in WORK.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from command_cost import CLI_COMMAND, measure_command

from f5_lightning import Synthesizer
from f5_lightning.synthesis.request_lists import read_list

COMMON_OVERRIDES = """model=f5_tiny model.dropout=0 data.batch_frames=1200 sampling.steps=16 logger=csv previews.count=0
audio.fs=8000 audio.n_fft=512 audio.win_length=512 audio.hop_length=160 audio.n_mels=40
trainer.val_check_interval=100000 checkpoint.every_steps=100000
data.train_manifest=train.tsv data.valid_manifest=valid.tsv"""
TEACHER_OVERRIDES = "data.teacher_manifest=units/train.tsv data.teacher_units=units"
RECIPE_OVERRIDES = {
    "fast": "recipe=fast trainer.max_steps=2000",
    "fast_teacher": f"recipe=fast {TEACHER_OVERRIDES} trainer.max_steps=2000",
    "fast_no_ctc": "recipe=fast recipe.ctc_weight=0 trainer.max_steps=2000",
    "paper_1e-3": "recipe=paper recipe.learning_rate=1e-3 trainer.max_steps=10000",
    "paper_3e-3": "recipe=paper recipe.learning_rate=3e-3 trainer.max_steps=10000",
}
SENTENCE_LENGTHS = [[1, 2], [2, 1], [1, 1], [2], [3], [1, 2]]
"""For each kind of clip, the number of digits in each of its sentences."""
MIN_PROMPT_SECONDS = 0.45
PAIR_COUNT = 48


class CorpusWriter:
    """Writes into the current directory, with the digits corpus's own `make_corpus.py`."""

    def __init__(self, digits: Path) -> None:
        self._script_globals = runpy.run_path(str(digits / "make_corpus.py"))
        self._recordings = self._script_globals["read_takes"]()
        self._speakers = self._script_globals["SPEAKERS"]
        self._random = np.random.default_rng(0)

    def write_manifest(self, part: str, count: int, pool: str) -> None:
        rows = []
        for index in range(count):
            path = Path(f"wavs/{part}_{index}.wav").absolute()
            speaker = index % len(self._speakers)
            shape = SENTENCE_LENGTHS[self._random.integers(len(SENTENCE_LENGTHS))]
            text = self._write_clip(path, self._speakers[speaker], shape, pool)
            rows.append(f"{path.stem}\t{path}\t{text}\t{speaker}\n")
        Path(f"{part}.tsv").write_text("".join(rows))

    def write_pairs(self) -> None:
        rows = []
        for index in range(PAIR_COUNT):
            speaker = self._speakers[index % len(self._speakers)]
            prompt = Path(f"prompts/{speaker}_{index:03d}.wav").absolute()
            prompt_text = ""
            while not prompt_text or soundfile.info(prompt).duration <= MIN_PROMPT_SECONDS:
                prompt_text = self._write_clip(prompt, speaker, [1], "TEST_TAKES")
            text = self._write_clip(Path("truth", prompt.name), speaker, [2], "TEST_TAKES")
            rows.append(f"{prompt.stem}\t{prompt_text}\t{prompt}\t{text}\n")
        Path("pairs.tsv").write_text("".join(rows))

    def _write_clip(self, path: Path, speaker: str, shape: list[int], pool: str) -> str:
        """Return the new clip's transcript."""
        return self._script_globals["write_utterance"](
            path, self._recordings, speaker, shape, self._script_globals[pool], self._random
        )


def write_units() -> None:
    fit = "units fit train.tsv --encoder facebook/wav2vec2-base-960h --clusters 100 --keep-repeats --output units"
    encode = "units encode train.tsv --units units --output units/train.tsv"
    for command in (fit, encode):
        subprocess.run([*CLI_COMMAND, *command.split()], check=True)


def measure_recipe(name: str, overrides: str, digits: Path) -> dict[str, Any]:
    if "teacher" in overrides and not Path("units/train.tsv").exists():
        write_units()
    cost = measure_command("train", *COMMON_OVERRIDES.split(), f"run_dir={name}", *overrides.split())
    synthesizer = Synthesizer.from_checkpoint(name, "griffin-lim")
    for request in read_list(Path("pairs.tsv"), Path(name, "speech")):
        duration = soundfile.info(f"truth/{request.name}.wav").duration
        speech = synthesizer.synthesize(request.text, request.ref_audio, request.ref_text, duration=duration)
        speech.save(request.output)
    scores = subprocess.check_output([sys.executable, digits / "judge.py", "pairs.tsv", f"{name}/speech"])
    return {"keys": overrides, "cpu_seconds": round(cost.cpu_seconds), **json.loads(scores)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("digits", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument(
        "--rows", nargs="+", default=list(RECIPE_OVERRIDES), help="names of rows, or NAME:OVERRIDES for new ones"
    )
    options = parser.parse_args()
    digits = options.digits.absolute()
    options.work.mkdir(parents=True, exist_ok=True)
    os.chdir(options.work)
    if not Path("pairs.tsv").exists():
        writer = CorpusWriter(digits)
        writer.write_manifest("train", 2000, "TRAIN_TAKES")
        writer.write_manifest("valid", 60, "TEST_TAKES")
        writer.write_pairs()
    first_seconds = None
    for row in options.rows:
        name, _, overrides = row.partition(":")
        path = Path(f"{name}.json")
        if not path.exists():
            path.write_text(json.dumps(measure_recipe(name, overrides or RECIPE_OVERRIDES[name], digits)))
        result = json.loads(path.read_text())
        seconds = result["cpu_seconds"]
        first_seconds = first_seconds or seconds
        ratio = seconds / first_seconds
        print(f"{name}: WER {result['wer']:.3f} after {seconds} CPU s, {ratio:.1f}x the first row's", flush=True)


if __name__ == "__main__":
    main()
