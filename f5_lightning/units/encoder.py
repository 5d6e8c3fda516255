"""The hidden states of a wav2vec2, HuBERT or WavLM model, and their nearest centroids."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
import xxhash
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from f5_lightning.acceleration.devices import get_training_dtype
from f5_lightning.audio.io import Waveform
from f5_lightning.errors import InputError
from f5_lightning.hub import load_pretrained_model
from f5_lightning.model.masks import build_length_mask
from f5_lightning.text.codebook import Codebook
from f5_lightning.text.subwords import load_bpe
from f5_lightning.units.unit_ids import DiscreteSSLTokenizer

SAMPLE_RATE = 16_000
MIN_SAMPLES = 400  # for one frame
FAMILIES = ("wav2vec2", "hubert", "wavlm")
DEFAULT_DEPTH_FRACTION = 0.75
CPU_BATCH_SECONDS = 20
GPU_BATCH_SECONDS = 400


class SpeechEncoder:
    """Layer 0 is the input of the first transformer block, and layer L the output of block L."""

    def __init__(self, name: str, layers: Sequence[int] | None, device: torch.device) -> None:
        family = load_pretrained_model("AutoConfig", name, "--encoder").model_type
        if family not in FAMILIES:
            raise InputError(f"{name} is a {family} model. As --encoder, pass one of: {', '.join(FAMILIES)}.")
        self._feature_extractor = load_pretrained_model("AutoFeatureExtractor", name, "--encoder")
        model = load_pretrained_model("AutoModel", name, "--encoder", complete=True, dtype=torch.float32)
        depth = len(model.encoder.layers)
        self.layers = list(dict.fromkeys(layers or [round(DEFAULT_DEPTH_FRACTION * depth)]))
        if not 0 <= min(self.layers) <= max(self.layers) <= depth:
            raise InputError(f"{name} has the layers 0 to {depth}, but --layers has {self.layers}.")
        # The blocks after the deepest requested layer are not needed.
        model.encoder.layers = model.encoder.layers[: max(*self.layers, 1)]
        self.name = Path(name).name if Path(name).is_absolute() else name
        projection = model.feature_projection.projection.weight.detach().numpy()
        self.checksum = xxhash.xxh64_hexdigest(projection.tobytes())
        self.autocast_dtype = get_training_dtype(device)
        self._model = model.eval().to(device)
        self._device = device
        self._lock = threading.Lock()

    def extract_features(self, clips: Sequence[Waveform]) -> Iterator[tuple[int, Tensor]]:
        """Yield the index and the states [layers, T, D] of each of `clips` (16 kHz), longest first."""
        batch_seconds = CPU_BATCH_SECONDS if self._device.type == "cpu" else GPU_BATCH_SECONDS
        indices = sorted(range(len(clips)), key=lambda index: -len(clips[index]))
        while indices:
            max_length = len(clips[indices[0]])
            size = max(1, batch_seconds * SAMPLE_RATE // max_length)
            batch = indices[:size]
            indices = indices[size:]
            states = self._compute_hidden_states([clips[index] for index in batch])
            yield from zip(batch, states, strict=True)

    @torch.no_grad()
    def _compute_hidden_states(self, clips: list[Waveform]) -> list[Tensor]:
        model = self._model
        states = {}

        def capture_states(block: int, _: Any, inputs: Any, output: Any) -> None:
            states[block] = inputs[0]
            states[block + 1] = _unwrap_output(output)

        with (
            self._lock,
            ExitStack() as hooks,
            torch.autocast(self._device.type, self.autocast_dtype, bool(self.autocast_dtype)),
        ):
            # The base models' convolutions normalize over time, so padding would change every frame.
            frames = [model.feature_extractor(self._preprocess_waveform(clip))[0].T for clip in clips]
            padded = pad_sequence(frames, batch_first=True)
            hidden = _unwrap_output(model.feature_projection(padded))
            for block in {max(layer - 1, 0) for layer in self.layers}:
                hook = model.encoder.layers[block].register_forward_hook(partial(capture_states, block))
                hooks.enter_context(hook)
            frame_counts = [len(clip_frames) for clip_frames in frames]
            mask = build_length_mask(torch.tensor(frame_counts, device=self._device), hidden.shape[1])
            model.encoder(hidden, attention_mask=mask)
        stacked = torch.stack([states[layer].float() for layer in self.layers], dim=1)
        return [clip_states[:, :count] for clip_states, count in zip(stacked, frame_counts, strict=True)]

    def _preprocess_waveform(self, clip: Waveform) -> Tensor:
        values = self._feature_extractor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_values
        padding_samples = max(0, MIN_SAMPLES - len(clip))
        return torch.nn.functional.pad(values, (0, padding_samples)).to(self._device)


class UnitTranscriber:
    """The encoder is fetched on first use. `encoder` overrides the location stored in `codebook`."""

    def __init__(self, codebook: Codebook, device: torch.device, encoder: str | None = None) -> None:
        self.codebook = codebook
        self._device = device
        self._name = encoder or codebook.settings.encoder

    def transcribe_clips(self, clips: Sequence[Waveform]) -> list[str]:
        codebook = self.codebook
        settings = codebook.settings
        centroids = torch.tensor(codebook.centroids, device=self._device)
        subwords = load_bpe(codebook.subwords) if codebook.subwords else None
        tokenizer = DiscreteSSLTokenizer([len(centroids)])
        transcripts = [""] * len(clips)
        for index, states in self.encoder.extract_features(clips):
            units = find_nearest_centroids(states[0], centroids)[None, :, None]
            ids = tokenizer.encode(units, [settings.layer], [settings.deduplicate], [subwords])
            transcripts[index] = codebook.format_transcript(ids.flatten().tolist())
        return transcripts

    @cached_property
    def encoder(self) -> SpeechEncoder:
        settings = self.codebook.settings
        encoder = SpeechEncoder(self._name, [settings.layer], self._device)
        if encoder.checksum != settings.encoder_checksum:
            raise InputError(
                f"{self._name} is not the {settings.encoder} that these units were fitted to. Pass that as --encoder."
            )
        return encoder


def find_nearest_centroids(states: Tensor, centroids: Tensor) -> Tensor:
    """The unit [T] of each of `states` [T, D]."""
    return torch.cdist(states, centroids).argmin(dim=1)


def _unwrap_output(output: Any) -> Tensor:
    return output[0] if isinstance(output, tuple) else output
