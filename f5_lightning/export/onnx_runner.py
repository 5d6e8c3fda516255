"""`OnnxSynthesizer`: speech from a directory that `export --format onnx` wrote. Nothing here imports torch."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from f5_lightning.audio.mel_settings import MelSettings
from f5_lightning.audio.samples import apply_peak_limit_and_fades
from f5_lightning.errors import InputError, check_format_version, import_extra
from f5_lightning.model.durations import scale_durations
from f5_lightning.settings import Settings, read_mapping
from f5_lightning.synthesis.chunk import Chunk, Voice
from f5_lightning.synthesis.planner import Planner
from f5_lightning.synthesis.script import DEFAULT_VOICE, split_passages
from f5_lightning.text.frontend import TextFrontend
from f5_lightning.text.tokenizer import Tokenizer, TokenizerState

FORMAT_VERSION = 1
METADATA_FILE = "onnx.json"
VOICE_MELS_FILE = "voices.safetensors"


class OnnxVoice(Settings):
    text: str
    ids: list[int]
    durations: list[int] | None
    pace: float
    gain: float
    room_seconds: float


class OnnxMetadata(Settings):
    format: int = FORMAT_VERSION
    mel: MelSettings
    text: TokenizerState
    tokens: list[str]
    times: list[float]
    speed: float
    licence: str | None
    voices: dict[str, OnnxVoice]


class OnnxSynthesizer:
    """`session_arguments` are passed to onnxruntime's `InferenceSession`, for example `providers`.

    The class implements the planner's `Timing` protocol.
    """

    def __init__(self, directory: str | Path, allow_plugins: bool = False, **session_arguments: Any) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        directory = Path(directory)
        values = read_mapping(directory / METADATA_FILE)
        check_format_version(directory / METADATA_FILE, values.get("format"), FORMAT_VERSION)
        self.metadata = OnnxMetadata.from_dict(values, str(directory / METADATA_FILE), stored=True)
        self.sample_rate = self.metadata.mel.fs
        self.frame_rate = self.metadata.mel.frames_per_second
        mels = safetensors.numpy.load_file(directory / VOICE_MELS_FILE)
        self._voices = {
            name: Voice(mels[name], voice.ids, voice.text, voice.pace, voice.gain)
            for name, voice in self.metadata.voices.items()
        }
        tokenizer = Tokenizer.from_state(self.metadata.text, allow_plugins)
        self.frontend = TextFrontend(tokenizer, self.metadata.tokens)
        self._graphs = {
            path.stem: runtime.InferenceSession(path, **session_arguments) for path in directory.glob("*.onnx")
        }

    def plan_chunks(self, text: str, voice: str | None = None, language: str | None = None) -> list[Chunk]:
        """Split `text` into the same chunks as the PyTorch synthesizer."""
        name = voice or next(iter(self._voices))
        if name not in self._voices:
            raise InputError(f"There is no voice '{name}'. The voices are {', '.join(self._voices)}.")
        voices = self._voices | {DEFAULT_VOICE: self._voices[name]}
        passages = split_passages(text, voices, self.frontend)
        planner = Planner(self, self.frontend.resolve_labels(language, None), self.metadata.speed)
        return planner.plan_passages(passages, voices)

    def synthesize(
        self, text: str, voice: str | None = None, seed: int = 0, language: str | None = None
    ) -> NDArray[np.float32]:
        """The waveform of `text`. It starts in `voice`, by default the first that was exported."""
        return np.concatenate(
            [self._synthesize_chunk(chunk, seed) for chunk in self.plan_chunks(text, voice, language)]
        )

    def sample_mel(
        self, reference: NDArray[np.float32], ids: NDArray[Any], durations: NDArray[Any], noise: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        """The log-mel that continues `reference` to the length of `noise`."""
        mel = np.pad(reference, ((0, len(noise) - len(reference)), (0, 0)))
        prompt_mask = np.arange(len(mel)) < len(reference)
        constant_inputs = {"mel": mel, "known": prompt_mask, "ids": ids, "noise": noise}
        if "durations" in self._graphs:
            constant_inputs["durations"] = durations
        displacement = np.zeros_like(noise)
        for times in pairwise(self.metadata.times):
            inputs = {**constant_inputs, "moved": displacement, "times": np.array(times, np.float32)}
            displacement, mel = self._graphs["step"].run(None, inputs)
        return mel[len(reference) :]

    def vocode_mel(self, mel: NDArray[np.float32]) -> NDArray[np.float32]:
        """ONNX has no inverse STFT, so the graph ends at the spectrum."""
        size = self.metadata.mel.n_fft
        hop_length = self.metadata.mel.hop_length
        real, imaginary = self._graphs["vocoder"].run(None, {"mel": mel})
        window = np.hanning(size + 1)[:-1]
        frames = np.fft.irfft(real + 1j * imaginary, size) * window
        starts = hop_length * np.arange(len(mel))
        indices = (starts[:, None] + np.arange(size)).ravel()
        waveform = np.bincount(indices, frames.ravel())  # overlap and add
        weight = np.bincount(indices, np.tile(window**2, len(mel)))
        unpadded_slice = slice(size // 2, -(size // 2))
        return (waveform[unpadded_slice] / weight[unpadded_slice]).astype(np.float32)

    def get_max_chunk_seconds(self, voice: Voice) -> float:
        return self._get_stored_voice(voice).room_seconds

    def plan_token_durations(self, voice: Voice, ids: list[int], speed: float, frames: int | None) -> list[int] | None:
        """`DurationModel.plan_durations`, with the reference's alignment taken from the export."""
        reference_durations = self._get_stored_voice(voice).durations
        if reference_durations is None:
            return None
        (predicted,) = self._graphs["durations"].run(None, {"ids": np.array(voice.ids + ids)})
        target = slice(len(voice.ids), None)
        return reference_durations + scale_durations(predicted.tolist(), target, len(voice.mel), speed, frames or None)

    def _get_stored_voice(self, voice: Voice) -> OnnxVoice:
        name = next(name for name, candidate in self._voices.items() if candidate is voice)
        return self.metadata.voices[name]

    def _synthesize_chunk(self, chunk: Chunk, seed: int) -> NDArray[np.float32]:
        request = chunk.to_infill_request(seed)
        shape = (chunk.total_frames, self.metadata.mel.n_mels)
        noise = np.random.default_rng(request.seed).standard_normal(shape, np.float32)
        mel = self.sample_mel(chunk.voice.mel, np.array(request.ids), np.array(request.durations or []), noise)
        waveform = self.vocode_mel(mel) / chunk.voice.gain
        if not np.isfinite(waveform).all():
            raise InputError("The model's output is not finite. Export it with a lower guidance value.")
        return np.pad(
            apply_peak_limit_and_fades(waveform, self.sample_rate), chunk.count_pause_samples(self.sample_rate)
        )
