"""How `edit` sounds, and how the time and memory of `edit` and `convert` grow with the recording.

python benchmarks/editing.py quality CHECKPOINT valid.tsv
python benchmarks/editing.py respoken CHECKPOINT valid.tsv
python benchmarks/editing.py edit CHECKPOINT valid.tsv --seconds 3400
python benchmarks/editing.py convert UNITS_CHECKPOINT valid.tsv --seconds 300 --encoder DIRECTORY
"""

import argparse
import itertools
import resource
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from rapidfuzz.distance import Levenshtein

from f5_lightning import Synthesizer
from f5_lightning.asr.matching import extract_letters
from f5_lightning.asr.whisper import SAMPLE_RATE, Recognizer
from f5_lightning.audio.io import load_audio, open_audio_writer, resample_audio
from f5_lightning.cli.main import main as run_command
from f5_lightning.data.manifest import Clip, read_manifest

NEW_WORDS = (
    *("garden", "yellow", "window", "morning", "river", "silver"),
    *("doctor", "kitchen", "summer", "heavy", "paper", "mountain"),
)
OUTPUT_SAMPLE_RATE = 24_000
WORDS_BETWEEN_CHANGES = 1000


def split_words(text: str) -> list[str]:
    return [extract_letters(word, "en") for word in text.split() if extract_letters(word, "en")]


def measure_edit_quality(checkpoint: str, clips: list[Clip]) -> None:
    synthesizer = Synthesizer.from_checkpoint(checkpoint, "griffin-lim", "cpu")
    recognizer = Recognizer("openai/whisper-base", torch.device("cpu"))
    recognized_count = 0
    errors_before = 0
    errors_after = 0
    other_words = 0
    for clip, word_index, new in select_replacements(clips):
        words = clip.text.split()
        edited, _ = synthesizer.edit(clip.audio, clip.text, replace_word(words, word_index, new))
        before, after = recognizer.transcribe_clips(
            [load_audio(clip.audio, SAMPLE_RATE), edited.to_mono(SAMPLE_RATE)], "en"
        )
        recognized_count += new in split_words(after)
        errors_before += count_other_word_errors(words, word_index, words[word_index], before)
        errors_after += count_other_word_errors(words, word_index, new, after)
        other_words += len(words) - 1
        print(f"{clip.id}: '{words[word_index]}' to '{new}', transcribed: {after}")
    print(f"New word recognized in {recognized_count} of {len(NEW_WORDS)}.")
    print(f"Errors in the other {other_words} words: {errors_before} before, {errors_after} after.")


def measure_resynthesis_quality(checkpoint: str, clips: list[Clip]) -> None:
    """The alternative to `edit`: synthesize the whole corrected sentence, with the clip as the reference."""
    synthesizer = Synthesizer.from_checkpoint(checkpoint, "griffin-lim", "cpu")
    recognizer = Recognizer("openai/whisper-base", torch.device("cpu"))
    recognized_count = 0
    errors = 0
    for clip, word_index, new in select_replacements(clips):
        words = clip.text.split()
        speech = synthesizer.synthesize(replace_word(words, word_index, new), clip.audio, clip.text)
        (hypothesis,) = recognizer.transcribe_clips(
            [resample_audio(speech.waveform, speech.sample_rate, SAMPLE_RATE)], "en"
        )
        recognized_count += new in split_words(hypothesis)
        errors += count_other_word_errors(words, word_index, new, hypothesis)
        print(f"{clip.id}: '{new}', transcribed: {hypothesis}")
    print(f"New word recognized in {recognized_count} of {len(NEW_WORDS)}. Errors in the other words: {errors}.")


def select_replacements(clips: list[Clip]) -> Iterator[tuple[Clip, int, str]]:
    """A dozen clips, each with the index of the long word that is nearest to its middle, and a replacement word."""
    clips = [clip for clip in clips if len(clip.text.split()) >= 8]
    for clip, new in zip(clips[:: len(clips) // len(NEW_WORDS)], NEW_WORDS, strict=False):
        words = clip.text.split()
        long_word_indices = [word_index for word_index, word in enumerate(words[:-1]) if len(word) >= 4]
        yield clip, min(long_word_indices, key=lambda word_index: abs(word_index - len(words) / 2)), new


def replace_word(words: list[str], word_index: int, word: str) -> str:
    return " ".join([*words[:word_index], word, *words[word_index + 1 :]])


def count_other_word_errors(words: list[str], word_index: int, word: str, hypothesis: str) -> int:
    """Word errors, excluding a wrong or missing word at `word_index`."""
    target_samples = split_words(replace_word(words, word_index, word))
    edits = Levenshtein.editops(target_samples, split_words(hypothesis))
    return sum(edit.tag == "insert" or edit.src_pos != word_index for edit in edits)


def measure_scaling(options: argparse.Namespace, clips: list[Clip], directory: Path) -> None:
    """Run the command on the clips, joined and repeated to the requested length."""
    words = []
    samples = 0
    with open_audio_writer(directory / "long.wav", OUTPUT_SAMPLE_RATE) as write:
        for clip in itertools.cycle(clips):
            waveform = load_audio(clip.audio, OUTPUT_SAMPLE_RATE)
            write(waveform)
            words += clip.text.split()
            samples += len(waveform)
            if samples >= options.seconds * OUTPUT_SAMPLE_RATE:
                break
    flags = [f"--checkpoint={options.checkpoint}", "--vocoder=griffin-lim", f"--output={directory}/out.wav"]
    if options.job == "edit":
        flags += [f"--audio={directory}/long.wav", f"--transcript={' '.join(words)}"]
        for word_index in range(min(len(words), WORDS_BETWEEN_CHANGES) // 2, len(words), WORDS_BETWEEN_CHANGES):
            words[word_index] = NEW_WORDS[0]
        flags.append(f"--corrected={' '.join(words)}")
    else:
        flags += [
            f"--source={directory}/long.wav",
            f"--ref-audio={clips[0].audio}#t=0,4",
            f"--encoder={options.encoder}",
        ]
    start = time.process_time()
    status = run_command([options.job, *flags])
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{samples / OUTPUT_SAMPLE_RATE:.0f} s of audio: "
        f"{time.process_time() - start:.1f} CPU s, {gigabytes:.2f} GB, status {status}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["quality", "respoken", "edit", "convert"])
    parser.add_argument("checkpoint")
    parser.add_argument("manifest", type=Path, help="English clips that the model was not trained on")
    parser.add_argument("--seconds", type=float, default=340)
    parser.add_argument("--encoder", help="for convert: where the units' encoder is")
    options = parser.parse_args()
    clips = list(read_manifest(options.manifest))
    if options.job == "quality":
        measure_edit_quality(options.checkpoint, clips)
    elif options.job == "respoken":
        measure_resynthesis_quality(options.checkpoint, clips)
    else:
        with tempfile.TemporaryDirectory() as directory:
            measure_scaling(options, clips, Path(directory))


if __name__ == "__main__":
    main()
