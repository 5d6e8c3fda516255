"""The 8-column meta file of a prepared corpus, with the spectrograms and phonemes that it may name."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from f5_lightning.audio.io import load_audio, save_audio
from f5_lightning.audio.location import Location
from f5_lightning.audio.mel import MAGNITUDE_FLOOR, LogMel
from f5_lightning.corpora.meta_file import format_meta_line
from f5_lightning.data.manifest import Clip
from f5_lightning.data.transcripts import phonemize_clip
from f5_lightning.files import write_atomically, write_lines
from f5_lightning.preparation.config import PrepareConfig
from f5_lightning.text.tokenizer import Tokenizer

SPECTROGRAM_DIRECTORIES = {"mel": "spectrograms", "linear": "linear_spectrograms"}


def write_meta_file(clips: Iterable[Clip], config: PrepareConfig, phonemizer: Tokenizer | None) -> None:
    write_lines(config.output / "meta.txt", _generate_meta_lines(clips, config, phonemizer))


def _generate_meta_lines(clips: Iterable[Clip], config: PrepareConfig, phonemizer: Tokenizer | None) -> Iterator[str]:
    transform = LogMel(config.audio)
    directory = config.output.absolute()
    kinds = [kind for kind in SPECTROGRAM_DIRECTORIES if kind in (config.meta or [])]
    for index, clip in enumerate(clips):
        is_partial_file = Location.from_string(clip.audio).path != clip.audio  # the format cannot reference spans
        paths = {kind: f"{SPECTROGRAM_DIRECTORIES[kind]}/{index:06d}.npy" for kind in kinds}
        if kinds or is_partial_file:
            waveform = load_audio(clip.audio, config.audio.fs)
            if is_partial_file:
                clip = clip._replace(audio=str(directory / "meta_wavs" / f"{index:06d}.wav"))
                save_audio(Path(clip.audio), waveform, config.audio.fs)
            linear = transform.compute_magnitudes(torch.from_numpy(waveform)[None], torch.tensor([len(waveform)]))[0]
            for kind, path in paths.items():
                magnitudes = linear @ transform.filters if kind == "mel" else linear
                spectrogram = magnitudes.clamp(min=MAGNITUDE_FLOOR).log()
                with write_atomically(directory / path) as partial, partial.open("wb") as file:
                    np.save(file, spectrogram.T.contiguous().numpy())
        clip = clip._replace(language=clip.language or config.text.language or "")
        phonemes = phonemize_clip(clip, phonemizer) if phonemizer else ""
        yield format_meta_line(index, clip, directory, phonemes, **paths)
