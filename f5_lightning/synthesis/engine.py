"""A model with its text front end and vocoder. Cloning, long texts and editing all use it for infilling."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from f5_lightning.acceleration.cuda_graphs import CudaGraphRunner
from f5_lightning.asr.whisper import Recognizer
from f5_lightning.audio.io import Waveform, resample_audio
from f5_lightning.audio.vocoders import Vocoder
from f5_lightning.checkpoint.adapters import compute_weights_checksum
from f5_lightning.checkpoint.spec import ModelSpec, Sampling
from f5_lightning.errors import InputError
from f5_lightning.f5tts import F5TTS
from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.masks import build_length_mask
from f5_lightning.model.solver import Schedule
from f5_lightning.synthesis.chunk import InfillRequest
from f5_lightning.text.frontend import TextFrontend, TextLabels
from f5_lightning.units.encoder import SAMPLE_RATE, UnitTranscriber


@dataclass
class Engine:
    model: F5TTS
    spec: ModelSpec
    frontend: TextFrontend
    vocoder: Vocoder
    recognizer: Recognizer
    unit_transcriber: UnitTranscriber | None
    precision: str = "float32"
    frame_multiple: int = 1
    """Batches are padded to a multiple of this, to limit the number of distinct shapes on a GPU."""
    graph_runner: CudaGraphRunner | None = None
    """Runs the network through CUDA graphs, if they are enabled."""

    @property
    def frame_rate(self) -> float:
        return self.spec.mel.frames_per_second

    @property
    def is_aligned(self) -> bool:
        return self.model.flow.conditioner.has_duration_model

    @cached_property
    def fingerprint(self) -> str:
        return compute_weights_checksum(self.model.state_dict()) + repr(self.spec.architecture) + self.precision

    def encode_text(self, normalized: str, labels: TextLabels, role: str | None = None) -> list[int]:
        """If `role` is given, unknown symbols are checked, and the error message names `role`."""
        ids, unknown = self.frontend.encode_adapted_text(normalized, labels[0])
        if role:
            self.frontend.check_unknown_symbols(unknown, role)
        return ids

    def encode_units(self, waveforms: Sequence[Waveform]) -> list[str]:
        if self.unit_transcriber is None:
            raise InputError("This model reads text. To convert voices, train one on `f5-lightning units encode`.")
        return self.unit_transcriber.transcribe_clips(
            [resample_audio(waveform, self.spec.mel.fs, SAMPLE_RATE) for waveform in waveforms]
        )

    def check_accepts_text(self) -> None:
        if self.unit_transcriber:
            raise InputError("This model reads speech units, not text. Use `convert`, or fine-tune it on transcripts.")

    def to_tensor(self, ids: Sequence[int]) -> Tensor:
        return torch.tensor(ids, dtype=torch.long, device=self.model.device)

    def compute_mel(self, waveform: Waveform) -> Tensor:
        return self.model.log_mel.transform_waveform(torch.from_numpy(waveform).to(self.model.device))

    @torch.no_grad()
    def generate_mels(self, requests: Sequence[InfillRequest], sampling: Sampling) -> list[Tensor]:
        """Return the generated log-mel of each request. It is independent of the other requests."""
        mels = []
        noises = []
        for request in requests:
            blank = request.prefix_mel.new_zeros(request.frame_count, request.prefix_mel.shape[1])
            mel = torch.cat([request.prefix_mel, blank, request.suffix_mel])
            # One CPU generator per request makes a seed reproducible on any device and in any thread.
            generator = torch.Generator().manual_seed(request.seed)
            mels.append(mel)
            noises.append(torch.randn(mel.shape, generator=generator))
        durations = [self.to_tensor(request.durations) for request in requests if request.durations is not None]
        batch = SpeechBatch(
            self._pad_frames(mels),
            self.to_tensor([len(mel) for mel in mels]),
            pad_sequence([self.to_tensor(request.ids) for request in requests], batch_first=True),
            self.to_tensor([len(request.ids) for request in requests]),
            pad_sequence(durations, batch_first=True) if durations else None,
        )
        starts = self.to_tensor([len(request.prefix_mel) for request in requests])
        ends = starts + self.to_tensor([request.frame_count for request in requests])
        size = batch.mel.shape[1]
        prompt_mask = build_length_mask(starts, size) | ~build_length_mask(ends, size)
        noise = self._pad_frames(noises).to(batch.mel)
        sampled = self.model.flow.sample_mel(batch, prompt_mask, noise, self._build_schedule(requests, sampling))
        return [
            mel[len(request.prefix_mel) :][: request.frame_count]
            for request, mel in zip(requests, sampled, strict=True)
        ]

    def _build_schedule(self, requests: Sequence[InfillRequest], sampling: Sampling) -> Schedule:
        """Round `skipped_frames` down to a multiple of `frame_multiple`, so both passes use the same padded lengths."""
        schedule = sampling.build_schedule()
        shortest_prompt = min(len(request.prefix_mel) for request in requests)
        skipped_frames = shortest_prompt - shortest_prompt % self.frame_multiple
        return schedule._replace(guidance=schedule.guidance._replace(skipped_frames=skipped_frames))

    def _pad_frames(self, frames: list[Tensor]) -> Tensor:
        padded = pad_sequence(frames, batch_first=True)
        return functional.pad(padded, (0, 0, 0, -padded.shape[1] % self.frame_multiple))

    @torch.no_grad()
    def vocode_mel(self, mel: Tensor, gain: float) -> Waveform:
        """Return the waveform of `mel`, divided by the `gain` that was applied to its reference."""
        waveform = self.vocoder(mel).cpu().numpy() / gain
        if not np.isfinite(waveform).all():
            raise InputError(
                "The model's output is not finite. Try --quality best, a lower guidance value or another checkpoint."
            )
        return waveform
