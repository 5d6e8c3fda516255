"""Corrupt 5% of a corpus's rows, run `prepare`, and count what it flags. Also its CPU time and peak memory."""

import argparse
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from f5_lightning.audio.io import load_audio, read_header_seconds
from f5_lightning.audio.vad import find_speech_bounds
from f5_lightning.corpora.detect import import_corpus
from f5_lightning.data.manifest import Clip, write_manifest

CORRUPTED_FRACTION = 0.05
FAULTS = ("swapped", "two words missing", "two words added", "audio cut short")
CUT_SECONDS = 0.75
SAMPLE_RATE = 16_000
# The corpus's own stage directions are neither valid nor corrupted rows.
MARKUP_PATTERN = re.compile(r"[\[<*#(]")


def corrupt_clips(clips: list[Clip], seed: int) -> tuple[list[Clip], dict[str, str]]:
    """The rows with their faults, and each row's fault by id."""
    rng = random.Random(seed)
    faults = {clip.id: "own markup" if MARKUP_PATTERN.search(clip.text) else "good" for clip in clips}
    seconds = {clip.id: read_header_seconds(clip.audio) for clip in clips}
    faults |= {name: "too long" for name, length in seconds.items() if length > 30}
    good = sorted((clip for clip in clips if faults[clip.id] == "good"), key=lambda clip: seconds[clip.id])
    words = [word for clip in good for word in re.findall(r"\w+", clip.text)]
    corrupted = {}
    for number in range(round(CORRUPTED_FRACTION * len(clips))):
        fault = FAULTS[number % len(FAULTS)]
        fewest_words = 3 if fault in ("two words missing", "audio cut short") else 1
        candidates = [clip for clip in good if clip.id not in corrupted and len(clip.text.split()) >= fewest_words]
        clip = rng.choice(candidates)
        original = clip.text.split()
        faults[clip.id] = fault
        if (
            fault == "swapped"
        ):  # for the text of a clip of the same length, so that the speaking rate does not reveal it
            others = (other for other in good if other.text.lower() != clip.text.lower())
            corrupted[clip.id] = clip._replace(
                text=min(others, key=lambda o: abs(seconds[o.id] - seconds[clip.id])).text
            )
        elif fault == "two words missing":
            index = rng.randrange(len(original) - 1)
            corrupted[clip.id] = clip._replace(text=" ".join(original[:index] + original[index + 2 :]))
        elif fault == "two words added":
            index = rng.randrange(len(original) + 1)
            first = rng.randrange(len(words) - 1)
            corrupted[clip.id] = clip._replace(
                text=" ".join(original[:index] + words[first : first + 2] + original[index:])
            )
        else:
            start, end = find_speech_bounds(load_audio(clip.audio, SAMPLE_RATE), SAMPLE_RATE)
            cut = min(CUT_SECONDS * SAMPLE_RATE, 0.3 * (end - start))
            corrupted[clip.id] = clip._replace(audio=f"{clip.audio}#t=0,{(end - cut) / SAMPLE_RATE:.2f}")
    return [corrupted.get(clip.id, clip) for clip in clips], faults


def run_prepare(work: Path, *flags: str) -> tuple[float, float]:
    """CPU seconds and peak megabytes, mapped mels included."""
    command = [sys.executable, "-m", "f5_lightning", "prepare", work / "corrupted.tsv", "--output", work / "prepared"]
    with (work / "log.txt").open("a") as log:
        process = subprocess.Popen([*command, "--workers", "1", *flags], stdout=log, stderr=log)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"prepare failed; see {work / 'log.txt'}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def print_counts(work: Path, faults: dict[str, str]) -> None:
    lines = [line for name in ("flagged", "dropped") for line in (work / f"prepared/{name}.txt").open(encoding="utf-8")]
    named = {name for line in lines for name in re.findall(r"\(([^;(]+); ", line)}
    flagged_ids = Counter(faults[name] for name in named if name in faults)
    for fault, count in Counter(faults.values()).most_common():
        print(f"  {fault}: {flagged_ids[fault]} of {count} flagged or dropped ({flagged_ids[fault] / count:.1%})")


def time_whisper(clips: list[Clip], model: str | None, language: str) -> float:
    """CPU seconds to transcribe `clips` as --check-asr does, once the model is loaded."""
    import torch

    from f5_lightning.asr.whisper import Recognizer

    recognizer = Recognizer(model, torch.device("cpu"))
    recognizer.load_model()
    start = time.process_time()
    recognizer.transcribe_clips([load_audio(clip.audio, SAMPLE_RATE) for clip in clips], language)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="anything that `prepare` reads")
    parser.add_argument("work", type=Path, help="a new directory")
    parser.add_argument("--language", required=True)
    parser.add_argument("--clips", type=int, help="use this many, drawn at random")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--whisper-clips", type=int, default=0, help="time Whisper on this many, and scale that up")
    parser.add_argument("--check-asr", action="store_true", help="count again with Whisper on every clip")
    parser.add_argument("--asr-model")
    options = parser.parse_args()
    options.work.mkdir(parents=True)
    clips = [entry.clip for entry in import_corpus(options.source) if entry.clip.text and not entry.problem]
    clips = sorted(random.Random(0).sample(clips, options.clips or len(clips)))
    clips, faults = corrupt_clips(clips, options.seed)
    write_manifest(options.work / "corrupted.tsv", clips)

    language = ["--language", options.language]
    with_mels, first_peak = run_prepare(options.work, *language, "--no-listen")
    seconds_without_audit, _ = run_prepare(options.work, *language, "--no-listen")
    seconds_with_audit, second_peak = run_prepare(options.work, *language)
    audit_seconds = seconds_with_audit - seconds_without_audit
    print(
        f"{len(clips)} clips: {with_mels + audit_seconds:.0f} CPU seconds, of which listening takes {audit_seconds:.0f}"
    )
    print(f"Peak memory: {max(first_peak, second_peak):.0f} MB")
    print_counts(options.work, faults)
    if options.whisper_clips:
        sample = random.Random(0).sample(clips, options.whisper_clips)
        seconds = time_whisper(sample, options.asr_model, options.language) * len(clips) / len(sample)
        print(f"Whisper would take {seconds:.0f} CPU seconds, {seconds / audit_seconds:.0f} times as long as listening")
    if options.check_asr:
        model = ["--asr-model", options.asr_model] if options.asr_model else []
        seconds, _ = run_prepare(options.work, *language, "--check-asr", *model)
        print(f"With --check-asr, {seconds:.0f} CPU seconds more:")
        print_counts(options.work, faults)


if __name__ == "__main__":
    main()
