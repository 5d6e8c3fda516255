"""A disk cache of Whisper transcriptions, so that an interrupted or repeated preparation does not recompute them."""

import json
import logging
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

from tqdm import tqdm

from f5_lightning.asr.whisper import BATCH_SIZE, SAMPLE_RATE, Recognizer
from f5_lightning.audio.io import Waveform, load_audio
from f5_lightning.corpora.source import parse_json_object
from f5_lightning.data.audio_keys import compute_content_key, hash_text

LANGUAGE_DETECTION_CLIPS = 5
log = logging.getLogger(__name__)


class TranscriptionCache:
    def __init__(self, recognizer: Recognizer, path: Path) -> None:
        self.recognizer = recognizer
        self.path = path
        lines = path.read_bytes().splitlines() if path.exists() else []
        self._results: dict[str, str] = {}
        for line in lines:
            self._results |= parse_json_object(line) or {}

    def detect_language(self, audios: Sequence[str]) -> str:
        sample = audios[:: len(audios) // LANGUAGE_DETECTION_CLIPS + 1]
        key = self._compute_key("language", *sample)
        if key not in self._results:
            self._store_results({key: self.recognizer.detect_language(_load_waveforms(sample))})
            log.info("Whisper detected the language '%s'. If that is wrong, pass --language.", self._results[key])
        return self._results[key]

    def transcribe_clips(self, audios: Sequence[str], language: str | None) -> list[str]:
        keys = [self._compute_key(language, audio) for audio in audios]
        uncached = [(key, audio) for key, audio in zip(keys, audios, strict=True) if key not in self._results]
        for batch in batched(tqdm(uncached, "Transcribing", unit="clip", delay=2, disable=None), BATCH_SIZE):
            hypotheses = self.recognizer.transcribe_clips(_load_waveforms([audio for _, audio in batch]), language)
            self._store_results({key: text for (key, _), text in zip(batch, hypotheses, strict=True)})
        return [self._results[key] for key in keys]

    def _compute_key(self, query: str | None, *audios: str) -> str:
        """Hash the content of `audios`, so that cached results survive moving the corpus."""
        serialized = repr([self.recognizer.name, query, *map(compute_content_key, audios)])
        return f"{hash_text(serialized):016x}"

    def _store_results(self, results: dict[str, str]) -> None:
        self._results |= results
        with self.path.open("a") as file:
            file.write(f"\n{json.dumps(results)}")  # start a new line, in case a killed process truncated the last one


def _load_waveforms(audios: Sequence[str]) -> list[Waveform]:
    return [load_audio(audio, SAMPLE_RATE) for audio in audios]
