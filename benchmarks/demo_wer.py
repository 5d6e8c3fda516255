"""Whisper base's transcripts of the demo's speech.

make demo && python benchmarks/demo_wer.py runs/demo
"""

import sys
from pathlib import Path

import torch

from f5_lightning.asr.whisper import SAMPLE_RATE, Recognizer
from f5_lightning.audio.io import load_audio
from f5_lightning.demo.talking_clock import VOICES, list_held_out_sentences
from f5_lightning.evaluation.word_errors import count_errors


def main() -> None:
    texts = {}
    for voice in VOICES:
        for index, text in enumerate(list_held_out_sentences(), start=1):
            texts[f"{voice}_{index}"] = text
    clips = [load_audio(Path(sys.argv[1], "speech", f"{name}.wav"), SAMPLE_RATE) for name in texts]
    recognizer = Recognizer("openai/whisper-base", torch.device("cpu"))
    transcripts = recognizer.transcribe_clips(clips, "en")
    errors = 0
    words = 0
    for (name, text), hypothesis in zip(texts.items(), transcripts, strict=True):
        counts = count_errors(text, hypothesis, "en")
        errors += counts.word_errors
        words += counts.words
        print(f"{name}: {text} -> {hypothesis}")
    print(f"{errors} errors in {words} words")


if __name__ == "__main__":
    main()
