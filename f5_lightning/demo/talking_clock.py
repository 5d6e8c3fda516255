"""The demo's corpus: two of Piper's public-domain voices telling the time."""

import random
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
from tqdm import tqdm

from f5_lightning.audio.io import Waveform, compute_rms, resample_audio, save_audio
from f5_lightning.errors import import_extra
from f5_lightning.files import write_text
from f5_lightning.hub import HubRepository

PIPER_MODELS = {"ljspeech": ("en_US", "medium"), "john": ("en_US", "medium"), "cori": ("en_GB", "high")}
SAMPLE_RATE = 24_000
LOUDNESS = 0.1
NOISE_FLOOR = 3e-4
PAUSE_SECONDS = 0.12
VOICES = ("ljspeech", "john")
CLIPS_PER_SENTENCE = 2

HOURS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
MINUTES = ("five", "ten", "quarter", "twenty", "twenty five")
TIMES = [
    *(f"{minutes} {side} {hour}" for minutes, side, hour in product(MINUTES, ("past", "to"), HOURS)),
    *(f"half past {hour}" for hour in HOURS),
    *(f"{hour} o'clock" for hour in HOURS),
]
# These times appear in no training sentence.
HELD_OUT_TIMES = {
    "quarter past seven": "It is {} in the morning.",
    "half past nine": "The time is {}.",
    "twenty to eleven": "It is {} in the evening.",
    "three o'clock": "The time is {} in the morning.",
}
SENTENCE_TEMPLATES = [
    f"{opening} {{}}{closing}."
    for opening, closing in product(("It is", "The time is"), ("", " in the morning", " in the evening"))
]
PROMPT = "The time is ten past four."


class PiperVoice:
    def __init__(self, name: str) -> None:
        piper = import_extra("piper", "demo")
        locale, quality = PIPER_MODELS[name]
        stem = f"en/{locale}/{name}/{quality}/{locale}-{name}-{quality}.onnx"
        repository = HubRepository("rhasspy/piper-voices")
        hint = "run this once on a machine with network access: each voice is about 60 MB"
        paths = [repository.download_file(file, hint) for file in (stem, f"{stem}.json")]
        self._voice = piper.PiperVoice.load(*paths)

    def synthesize_text(self, text: str) -> Waveform:
        waveform = np.concatenate([chunk.audio_float_array for chunk in self._voice.synthesize(text)])
        return resample_audio(
            waveform * (LOUDNESS / compute_rms(waveform)), self._voice.config.sample_rate, SAMPLE_RATE
        )


def save_clip(path: Path, sentences: Sequence[Waveform], noise_rng: np.random.Generator) -> None:
    pause = np.zeros(int(PAUSE_SECONDS * SAMPLE_RATE), np.float32)
    waveform = np.concatenate([segment for sentence in sentences for segment in (sentence, pause)])
    # Real recordings have a noise floor. Digital silence would be an extreme outlier on a log scale.
    save_audio(path, waveform + noise_rng.normal(0, NOISE_FLOOR, len(waveform)).astype(np.float32), SAMPLE_RATE)


def list_held_out_sentences() -> list[str]:
    return [template.format(time) for time, template in HELD_OUT_TIMES.items()]


def get_prompt_path(directory: Path, voice: str) -> Path:
    return directory / f"prompt_{voice}.wav"


def make_corpus(directory: Path, sentences_per_voice: int) -> Path:
    """Write the clips, a prompt for each voice, and last of all the manifest, whose path is returned."""
    manifest = directory / "train.tsv"
    if manifest.exists():
        return manifest
    rng = random.Random(0)
    noise_rng = np.random.default_rng(0)
    rows = []
    training_times = [time for time in TIMES if time not in HELD_OUT_TIMES]

    for name, voice in [(name, PiperVoice(name)) for name in VOICES]:
        rng.shuffle(training_times)
        texts = [
            rng.choice(SENTENCE_TEMPLATES).format(training_times[index % len(training_times)])
            for index in range(sentences_per_voice)
        ]
        waveforms = [
            voice.synthesize_text(text) for text in tqdm(texts, desc=f"Voice {name}", unit="sentence", mininterval=2)
        ]
        save_clip(get_prompt_path(directory, name), [voice.synthesize_text(PROMPT)], noise_rng)
        for index in range(CLIPS_PER_SENTENCE * sentences_per_voice):
            # Half of the clips have a second sentence, as a prompt and its continuation do.
            sentence_indices = [index] if index < len(texts) else [rng.randrange(len(texts)), index % len(texts)]
            clip = f"{name}_{index:04d}"
            save_clip(
                directory / "wavs" / f"{clip}.wav",
                [waveforms[sentence_index] for sentence_index in sentence_indices],
                noise_rng,
            )
            transcript = " ".join(texts[sentence_index] for sentence_index in sentence_indices)
            rows.append(f"{clip}\twavs/{clip}.wav\t{transcript}\t{name}\n")
    write_text(manifest, "".join(rows))
    return manifest
