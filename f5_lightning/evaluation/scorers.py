"""The scoring models: Whisper, a speaker encoder and a MOS predictor."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from itertools import islice
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn import functional

from f5_lightning.asr.whisper import SAMPLE_RATE, WINDOW_SECONDS, Recognizer
from f5_lightning.audio.io import Waveform, load_audio
from f5_lightning.audio.vad import split_at_pauses
from f5_lightning.errors import import_extra
from f5_lightning.evaluation.bootstrap import UtteranceScores
from f5_lightning.evaluation.score_file import Pair, ScorerConfig
from f5_lightning.evaluation.word_errors import count_errors
from f5_lightning.hub import load_pretrained_model

MIN_SPEAKER_SAMPLES = SAMPLE_RATE // 2
MIN_SEGMENT_SECONDS = 10
SpeakerEncoder = Callable[[Waveform], Tensor]


class Scorers:
    def __init__(self, config: ScorerConfig, device: torch.device) -> None:
        self.device = device
        self.recognizer = Recognizer(config.asr_model, device)
        self.recognizer.load_model()
        count_errors("", "", "en")  # reports a missing extra before synthesis starts
        with warnings.catch_warnings(action="ignore"), redirect_stdout(None):
            self._speaker_encoder = _load_speaker_encoder(config.speaker_model, device)
            self._mos_model = _load_mos_model(config.mos_model, device)
        self._prompt_embeddings: dict[str, Tensor] = {}
        self._enrolled_embeddings = torch.empty(0)
        self._enrolled_speakers: list[str] = []

    @torch.no_grad()
    def enroll_speakers(self, speakers: Mapping[str, str]) -> None:
        """Enable the voice match metric. `speakers` maps each prompt's audio path to its speaker."""
        if self._speaker_encoder and len(set(speakers.values())) > 1:
            self._enrolled_embeddings = torch.stack([self._embed_prompt(audio) for audio in speakers])
            self._enrolled_speakers = list(speakers.values())

    @torch.no_grad()
    def score_clips(self, clips: Sequence[Waveform], pairs: Sequence[Pair], language: str) -> list[UtteranceScores]:
        """Score each of `clips`, sampled at 16 kHz, against the text and the prompt of its pair."""
        rows = []
        for clip, pair, hypothesis in zip(clips, pairs, self._transcribe_clips(clips, language), strict=True):
            scores: dict[str, Any] = count_errors(pair.text, hypothesis, language)._asdict()
            if self._speaker_encoder:
                embedding = self._embed_speaker(clip)
                scores["similarity"] = float(embedding @ self._embed_prompt(pair.prompt_audio))
                if self._enrolled_speakers:
                    nearest = int((self._enrolled_embeddings @ embedding).argmax())
                    scores["voice_match"] = self._enrolled_speakers[nearest] == pair.speaker
            if self._mos_model:
                mos = self._mos_model(torch.from_numpy(clip)[None].to(self.device))
                scores["mos"] = float(mos.nan_to_num(1.0))
            rows.append(UtteranceScores(name=pair.name, language=language, heard=hypothesis, **scores))
        return rows

    def _transcribe_clips(self, clips: Sequence[Waveform], language: str) -> list[str]:
        segments_by_clip = [_segment_for_whisper(clip) for clip in clips]
        all_segments = [segment for segments in segments_by_clip for segment in segments]
        hypotheses = iter(self.recognizer.transcribe_clips(all_segments, language, spell_numbers=False))
        return [" ".join(islice(hypotheses, len(segments))) for segments in segments_by_clip]

    def _embed_prompt(self, audio: str) -> Tensor:
        if audio not in self._prompt_embeddings:
            self._prompt_embeddings[audio] = self._embed_speaker(load_audio(audio, SAMPLE_RATE))
        return self._prompt_embeddings[audio]

    def _embed_speaker(self, clip: Waveform) -> Tensor:
        """An embedding of unit length, so that a dot product is a cosine."""
        assert self._speaker_encoder
        return functional.normalize(self._speaker_encoder(clip).float().nan_to_num(), dim=0).cpu()


def score_missing_output(pair: Pair, language: str) -> UtteranceScores:
    """The scores of an output that is missing: every word is an error."""
    return UtteranceScores(name=pair.name, language=language, **count_errors(pair.text, "", language)._asdict())


def _segment_for_whisper(clip: Waveform) -> list[Waveform]:
    if len(clip) <= WINDOW_SECONDS * SAMPLE_RATE:
        return [clip]
    spans = split_at_pauses(clip, SAMPLE_RATE, MIN_SEGMENT_SECONDS, WINDOW_SECONDS - 1)
    return [clip[start:end] for start, end in spans]


def _load_mos_model(name: str, device: torch.device) -> torch.nn.Module | None:
    if name == "none":
        return None
    return import_extra("distillmos", "evaluate").ConvTransformerSQAModel().to(device).eval()


def _load_speaker_encoder(name: str, device: torch.device) -> SpeakerEncoder | None:
    if name == "none":
        return None
    if name == "resemblyzer":
        return _load_resemblyzer(device)
    return _load_x_vector_model(name, device)


def _load_resemblyzer(device: torch.device) -> SpeakerEncoder:
    library = import_extra("resemblyzer", "resemblyzer")
    # The weights ship with the package, in a legacy format that torch cannot load with `weights_only`.
    with patch.dict(os.environ, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1"), warnings.catch_warnings(action="ignore"):
        encoder = library.VoiceEncoder(device, verbose=False)

    def embed_clip(clip: Waveform) -> Tensor:
        # The library's preprocessing also removes audio that its VAD rejects, which may be the entire clip.
        normalized = library.normalize_volume(clip + 1e-9, -30, increase_only=True)
        return torch.from_numpy(encoder.embed_utterance(normalized))

    return embed_clip


def _load_x_vector_model(name: str, device: torch.device) -> SpeakerEncoder:
    extractor = load_pretrained_model("AutoFeatureExtractor", name, "--speaker-model (such as resemblyzer)")
    model = load_pretrained_model("AutoModelForAudioXVector", name, "--speaker-model", complete=True)
    model.to(device).eval()

    def embed_clip(clip: Waveform) -> Tensor:
        values = extractor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_values
        values = functional.pad(values, (0, max(0, MIN_SPEAKER_SAMPLES - len(clip))))
        return model(values.to(device)).embeddings[0]

    return embed_clip
