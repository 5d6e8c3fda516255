"""Flags shared by all commands that synthesize speech."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from f5_lightning.cli.checkpoint_flags import CheckpointFlags
from f5_lightning.cli.text_flags import TextProcessingFlags
from f5_lightning.flags import BooleanFlag, OptionalFlag

if TYPE_CHECKING:
    from f5_lightning.synthesis.chunk import Voice
    from f5_lightning.synthesis.synthesizer import Synthesizer

PUBLISHED_MODEL = "F5TTS_v1_Base"


@dataclass(frozen=True)
class ModelFlags:
    """How to run the model."""

    vocoder: OptionalFlag[str] = None
    """vocos or bigvgan (default: the model's vocoder), griffin-lim, or a directory"""
    device: OptionalFlag[str] = None
    """cpu, cuda, cuda:1, mps, ... (default: a GPU if there is one)"""
    quality: Literal["fast", "balanced", "best"] = "balanced"
    """trades speed for fidelity"""
    compile: BooleanFlag = False
    """compile the network, which is faster only for long jobs"""
    cuda_graphs: BooleanFlag = True
    """on a GPU, launch kernels individually, without CUDA graphs"""


@dataclass(frozen=True)
class SamplingFlags:
    """Each defaults to the checkpoint's own setting."""

    steps: OptionalFlag[int] = None
    """solver steps"""
    guidance: OptionalFlag[float] = None
    """strength of classifier-free guidance; 0 halves the computation"""
    sway: OptionalFlag[float] = None
    """negative values concentrate the steps at early flow times"""
    solver: OptionalFlag[Literal["euler", "midpoint", "rk4", "adaptive"]] = None
    """the ODE solver"""
    grid: OptionalFlag[Literal["pruned", "uniform"]] = None
    """the timestep schedule; pruned applies to 5, 6, 7, 10, 12 and 16 steps"""
    guide_prompt: OptionalFlag[bool] = None
    """run the unconditional pass over the reference too"""
    ref_seconds: OptionalFlag[float] = None
    """the maximum duration of the reference to use"""
    seed: OptionalFlag[int] = None
    """the same seed gives the same speech"""


@dataclass(frozen=True)
class SynthesisTextFlags(TextProcessingFlags):
    """Text processing options."""

    speed: OptionalFlag[float] = None
    """2 is twice as fast as the reference"""
    language: OptionalFlag[str] = None
    """needed if the model was trained on several"""
    ref_language: OptionalFlag[str] = None
    """the reference's language, if it is not the text's"""
    unknown_symbols: OptionalFlag[Literal["refuse", "drop"]] = None
    """how to handle symbols that are not in the model's vocabulary"""


@dataclass(frozen=True, kw_only=True)
class SynthesisFlags:
    """Flags shared by `synth`, `edit`, `evaluate` and `serve`."""

    asr_model: OptionalFlag[str] = None
    """the Whisper model for transcription: a repository or a directory"""
    model: ModelFlags
    loading: CheckpointFlags
    sampling: SamplingFlags
    reading: SynthesisTextFlags

    def get_model_arguments(self) -> dict[str, Any]:
        """Return keyword arguments for `Synthesizer.from_checkpoint`."""
        return {
            **vars(self.model),
            **vars(self.loading),
            "asr_model": self.asr_model,
            "lexicon": self.reading.lexicon,
            "replace": self.reading.replace,
            "unknown_symbols": self.reading.unknown_symbols,
            "allow_plugins": self.reading.allow_plugins,
        }

    def get_request_options(self) -> dict[str, Any]:
        """Return keyword arguments for `Synthesizer.resolve_options`."""
        return {
            **vars(self.sampling),
            "speed": self.reading.speed,
            "language": self.reading.language,
            "ref_language": self.reading.ref_language,
            "dataset": self.reading.dataset,
            "markup": self.reading.markup,
        }

    def load_synthesizer(self, checkpoint: str, **overrides: Any) -> "Synthesizer":
        from f5_lightning.synthesis.synthesizer import Synthesizer

        return Synthesizer.from_checkpoint(checkpoint, **self.get_model_arguments() | overrides)


@dataclass(frozen=True)
class VoiceFlags:
    """The reference voices."""

    ref_audio: OptionalFlag[Path] = None
    """a few seconds of a voice, in any common format"""
    ref_text: OptionalFlag[str] = None
    """the exact transcript of --ref-audio (default: transcribed with Whisper)"""
    voices: OptionalFlag[Path] = None
    """a TSV of voices: name, audio and text"""

    def load_voices(self, synthesizer: "Synthesizer", request: dict[str, Any]) -> dict[str, "Voice"]:
        """Return the voices by name. The voice of `--ref-audio` is named "default"."""
        from f5_lightning.synthesis.request_lists import load_voices

        options = synthesizer.resolve_options(**request)
        voices = load_voices(synthesizer, self.voices, options) if self.voices else {}
        if self.ref_audio:
            voices["default"] = synthesizer.prepare_request_voice(self.ref_audio, self.ref_text, options)
        return voices
