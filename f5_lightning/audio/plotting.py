"""Spectrogram and alignment plots."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from anyascii import anyascii
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from f5_lightning.files import write_atomically

# Fixed, so that plots from different steps of a run can be compared.
MIN_LOG_MEL = -7.0
MAX_LOG_MEL = 4.0
ZOOM = 3
LABEL_HEIGHT = 16


def render_spectrogram(mel: NDArray[np.float32], zoom: int = ZOOM) -> Image.Image:
    """The log-mel [T, M], with time to the right and frequency upwards."""
    levels = np.interp(mel.T[::-1], (MIN_LOG_MEL, MAX_LOG_MEL), (0, 255)).astype(np.uint8)
    image = ImageOps.colorize(Image.fromarray(levels), black="#000004", mid="#b73779", white="#fcfdbf")
    return image.resize((image.width * zoom, image.height * zoom))


def save_spectrogram(path: Path, mel: NDArray[np.float32]) -> None:
    with write_atomically(path) as temporary_path:
        render_spectrogram(mel).save(temporary_path, format="png")


def save_alignment(path: Path, mel: NDArray[np.float32], labels: Sequence[str], durations: Sequence[int]) -> None:
    """The spectrogram, with each token written under its first frame and a line on each side of a space."""
    image = ImageOps.expand(render_spectrogram(mel), border=(0, 0, 0, LABEL_HEIGHT), fill="white")
    image_draw = ImageDraw.Draw(image)
    bottom = image.height - LABEL_HEIGHT
    left = 0
    for previous_label, label, frames in zip(["", *labels], labels, durations, strict=False):
        top = 0 if " " in (previous_label, label) else bottom - LABEL_HEIGHT
        image_draw.line([(left, top), (left, bottom)], fill="cyan")
        image_draw.text(
            (left + 1, bottom + 2), anyascii(label), fill="black"
        )  # the built-in font has only Latin letters
        left += frames * ZOOM
    with write_atomically(path) as temporary_path:
        image.save(temporary_path, format="png")
