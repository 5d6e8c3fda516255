"""Whisper, through transformers."""

import logging
import re
import threading
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from statistics import multimode
from typing import Any

import numpy as np
import torch

from f5_lightning.acceleration.devices import get_inference_dtype
from f5_lightning.audio.io import Waveform
from f5_lightning.errors import InputError
from f5_lightning.hub import load_pretrained_model
from f5_lightning.model.monotonic_search import search_durations

SAMPLE_RATE = 16_000
WINDOW_SECONDS = 30
# The large model's encoder takes longer than real time on a few CPU cores.
GPU_MODEL = "openai/whisper-large-v3-turbo"
CPU_MODEL = "openai/whisper-small"
BATCH_SIZE = 8
FRAME_SAMPLES = 320
_ATTENTION_LOCK = threading.Lock()
MARGIN_SAMPLES = SAMPLE_RATE // 5  # Whisper often misses a word that starts on the first sample
TOKENS_PER_SECOND = 40
EXTRA_TOKENS = 12
MAX_TOKENS = 440
log = logging.getLogger(__name__)


class Recognizer:
    """The model is fetched on first use. `name` is a hub repository or a directory."""

    def __init__(self, name: str | None, device: torch.device) -> None:
        self.name = name or (CPU_MODEL if device.type == "cpu" else GPU_MODEL)
        self.device = device

    def load_model(self) -> None:
        _ = self._processor, self._model

    @torch.inference_mode()
    def transcribe_clips(
        self, clips: Sequence[Waveform], language: str | None, spell_numbers: bool = True
    ) -> list[str]:
        """Transcribe `clips` (16 kHz, at most 30 s each). With `language=None`, it is detected for each clip.

        Digits do not determine a number's pronunciation, so `spell_numbers` suppresses the digit tokens.
        """
        options: dict[str, Any] = {}
        if self._is_multilingual:
            options = {"language": self._get_language_code(language), "task": "transcribe"}
        if spell_numbers:
            options["suppress_tokens"] = [
                *(self._model.generation_config.suppress_tokens or []),
                *self._numeral_token_ids,
            ]
        texts = []
        for start in range(0, len(clips), BATCH_SIZE):
            batch = clips[start : start + BATCH_SIZE]
            # The limit ends a hallucinated loop early.
            limit = min(MAX_TOKENS, EXTRA_TOKENS + TOKENS_PER_SECOND * max(map(len, batch)) // SAMPLE_RATE)
            ids = self._model.generate(self._extract_features(batch), max_new_tokens=limit, **options)
            texts += self._processor.batch_decode(ids, skip_special_tokens=True)
        return [" ".join(text.split()) for text in texts]

    @torch.inference_mode()
    def detect_language(self, clips: Sequence[Waveform]) -> str:
        """The code of the language that most of `clips` are in."""
        if not self._is_multilingual:
            return "en"
        ids = self._model.detect_language(self._extract_features(clips))
        most_common_id = min(multimode(ids.tolist()))  # `Tensor.mode` has no MPS kernel
        return self._processor.tokenizer.decode([most_common_id]).strip("<|>")

    @torch.inference_mode()
    def find_word_starts(self, clip: Waveform, words: Sequence[str], language: str | None) -> list[float]:
        """Return each word's start time in seconds, from the decoder's cross-attention under teacher forcing."""
        config = self._model.generation_config
        tokenizer = self._processor.tokenizer
        spaces = [" ", *(" " * word[-1].isspace() for word in words)]
        word_token_ids = [
            tokenizer.encode(prefix + word_text.strip(), add_special_tokens=False)
            for prefix, word_text in zip(spaces, words, strict=False)
        ]
        labels = (
            [config.lang_to_id[f"<|{self._get_language_code(language)}|>"], config.task_to_id["transcribe"]]
            if self._is_multilingual
            else []
        )
        prompt = [config.decoder_start_token_id, *labels, config.no_timestamps_token_id]
        ids = torch.tensor(
            [prompt + [token_id for token_ids in word_token_ids for token_id in token_ids]], device=self.device
        )
        frames = min(len(clip) + MARGIN_SAMPLES, WINDOW_SECONDS * SAMPLE_RATE) // FRAME_SAMPLES
        if ids.shape[1] > min(frames, MAX_TOKENS) or not getattr(config, "alignment_heads", None):
            raise InputError(
                f"{self.name} cannot align: the text is too long for the audio, or it has no alignment_heads."
            )
        encoded = self._model.model.encoder(self._extract_features([clip])).last_hidden_state
        with _ATTENTION_LOCK:
            self._model.set_attn_implementation("eager")  # the fused kernel does not return attention weights
            try:
                decoder_output = self._model.model.decoder(ids, encoder_hidden_states=encoded, output_attentions=True)
            finally:
                self._model.set_attn_implementation("sdpa")
        weights = torch.stack(
            [decoder_output.cross_attentions[layer][0, head] for layer, head in config.alignment_heads]
        )
        weights = weights[:, len(prompt) - 1 :, :frames].float()  # each row predicts the next token, or the end token
        scores = ((weights - weights.mean(dim=1, keepdim=True)) / (weights.std(dim=1, keepdim=True) + 1e-9)).mean(dim=0)
        durations = search_durations(scores[None], *(ids.new_tensor([size]) for size in scores.shape))[0]
        starts = [0, *durations.cumsum(dim=0).tolist()]
        first_token_indices = list(accumulate(map(len, word_token_ids), initial=0))[:-1]
        return [
            max(0, starts[index] * FRAME_SAMPLES - _get_padding_samples(clip)) / SAMPLE_RATE
            for index in first_token_indices
        ]

    @property
    def _is_multilingual(self) -> bool:
        return getattr(self._model.generation_config, "is_multilingual", False)

    def _extract_features(self, clips: Sequence[Waveform]) -> torch.Tensor:
        padded = [np.pad(clip, _get_padding_samples(clip)) for clip in clips]
        features = self._processor(padded, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        return features.to(self.device, self._model.dtype)

    def _get_language_code(self, language: str | None) -> str | None:
        code = re.split("[-_]", language.lower())[0] if language else None
        if code and f"<|{code}|>" not in self._model.generation_config.lang_to_id:
            raise InputError(f"{self.name} does not support the language '{language}'. Pass a code such as en or pl.")
        return code

    @cached_property
    def _numeral_token_ids(self) -> list[int]:
        tokenizer = self._processor.tokenizer
        texts = tokenizer.batch_decode([[index] for index in range(tokenizer.eos_token_id)])
        return [index for index, text in enumerate(texts) if re.search("[0-9%$£€]", text)]

    @cached_property
    def _processor(self) -> Any:
        return load_pretrained_model("WhisperProcessor", self.name, "--asr-model")

    @cached_property
    def _model(self) -> Any:
        log.info("Loading the speech recogniser %s", self.name)
        dtype = torch.float16 if get_inference_dtype(self.device) == torch.float16 else torch.float32
        model = load_pretrained_model("WhisperForConditionalGeneration", self.name, "--asr-model", True, dtype=dtype)
        return model.to(self.device).eval()


def _get_padding_samples(clip: Waveform) -> int:
    return min(MARGIN_SAMPLES, max(0, WINDOW_SECONDS * SAMPLE_RATE - len(clip)) // 2)
