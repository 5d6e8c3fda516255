"""The model's own modules, traced to ONNX and checked against PyTorch."""

import json
import logging
import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save
from torch import Tensor, nn

from f5_lightning.audio.vocoders import Vocos
from f5_lightning.checkpoint.spec import Sampling
from f5_lightning.errors import InputError, import_extra
from f5_lightning.export.onnx_runner import METADATA_FILE, VOICE_MELS_FILE, OnnxMetadata, OnnxSynthesizer, OnnxVoice
from f5_lightning.export.privacy import remove_corpus_words
from f5_lightning.model.batch import SpeechBatch
from f5_lightning.model.flow import ConditionalFlowMatching
from f5_lightning.model.solver import Guidance, Schedule
from f5_lightning.synthesis.chunk import Voice
from f5_lightning.synthesis.duration_fitting import get_max_chunk_seconds
from f5_lightning.synthesis.engine import Engine

TOLERANCE = 1e-2
MAX_MAGNITUDE = 100.0
# The input sizes for tracing, and different sizes for verification.
EXAMPLE_FRAMES = 51
EXAMPLE_TOKENS = 9
CHECK_FRAMES = 84
CHECK_PROMPT_FRAMES = 30
CHECK_TOKENS = 14


class _Step(nn.Module):
    """One Euler step. `moved` is the displacement of the state from its initial value."""

    def __init__(self, flow: ConditionalFlowMatching, guidance: Guidance) -> None:
        super().__init__()
        self.flow = flow
        self.guidance = guidance

    def forward(
        self,
        mel: Tensor,
        known: Tensor,
        ids: Tensor,
        noise: Tensor,
        moved: Tensor,
        times: Tensor,
        durations: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        batch = _build_single_batch(mel, ids, durations)
        noise = noise[None]
        field = self.flow.build_field(batch, known[None], noise, self.guidance)
        start = self.flow.sample_path(batch, noise, times.new_zeros(1))
        moved = moved + (times[1] - times[0]) * field(start + moved, times[0])[0]
        return moved, self.flow.to_log_mel(start + moved, batch, known[None])[0]


class _Durations(nn.Module):
    def __init__(self, flow: ConditionalFlowMatching) -> None:
        super().__init__()
        self.flow = flow

    def forward(self, ids: Tensor) -> Tensor:
        duration_model = self.flow.duration_model
        assert duration_model is not None
        return duration_model.predict_durations(ids)


class _Spectrum(nn.Module):
    def __init__(self, vocos: Any) -> None:
        super().__init__()
        self.backbone = vocos.backbone
        self.output = vocos.head.out

    def forward(self, mel: Tensor) -> tuple[Tensor, Tensor]:
        log_magnitude, phase = self.output(self.backbone(mel.T[None]))[0].chunk(2, dim=-1)
        magnitude = log_magnitude.exp().clamp(max=MAX_MAGNITUDE)
        return magnitude * phase.cos(), magnitude * phase.sin()


def export_onnx(engine: Engine, voices: Mapping[str, Voice], sampling: Sampling, directory: Path) -> float:
    """Return the largest relative error against PyTorch, measured at a length other than the traced one."""
    for module in ("onnxscript", "onnxruntime"):
        import_extra(module, "onnx")
    engine.check_accepts_text()
    flow = engine.model.flow
    schedule = sampling.build_schedule()
    vocoder = engine.vocoder
    if not isinstance(vocoder, Vocos):
        raise InputError(f"Only Vocos can be exported to ONNX, not {vocoder.name}.")
    is_euler = (schedule.method or flow.architecture.ode_solver_method) == "euler"
    if not is_euler or not schedule.guidance.includes_prompt:
        raise InputError(
            "The ONNX graph takes Euler steps with prompt guidance, unlike this model's sampling defaults."
        )
    if directory.exists() and any(directory.iterdir()):
        raise InputError(f"{directory} is not empty. Choose a new directory as --output.")
    metadata = OnnxMetadata(
        mel=engine.spec.mel,
        text=remove_corpus_words(engine.spec.text),
        tokens=list(engine.spec.tokens),
        times=flow.compress_timesteps(schedule.times).tolist(),
        speed=sampling.speed,
        licence=engine.spec.lineage.licence,
        voices={name: _build_onnx_voice(engine, voice) for name, voice in voices.items()},
    )
    directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=directory.parent, prefix=".") as temporary, torch.no_grad():
        partial = Path(temporary, "onnx")
        partial.mkdir()
        _trace_graphs(engine, vocoder, schedule, partial)
        mels = {name: voice.mel.clone().contiguous() for name, voice in voices.items()}
        (partial / VOICE_MELS_FILE).write_bytes(save(mels))
        (partial / METADATA_FILE).write_text(json.dumps(metadata.to_dict()))
        difference = _measure_export_error(engine, OnnxSynthesizer(partial, allow_plugins=True), schedule)
        if not difference < TOLERANCE:
            raise InputError(f"The ONNX graphs differ from PyTorch by {difference:.1%}, so nothing was written.")
        partial.replace(directory)
    return difference


def _trace_graphs(engine: Engine, vocoder: Vocos, schedule: Schedule, directory: Path) -> None:
    flow = engine.model.flow
    mel = torch.randn(EXAMPLE_FRAMES, engine.spec.mel.n_mels)
    ids = torch.zeros(EXAMPLE_TOKENS, dtype=torch.long)
    inputs = {
        "mel": mel,
        "known": torch.arange(EXAMPLE_FRAMES) < EXAMPLE_FRAMES // 5,
        "ids": ids,
        "noise": torch.randn_like(mel),
        "moved": torch.zeros_like(mel),
        "times": schedule.times[:2],
    }
    if engine.is_aligned:
        inputs["durations"] = torch.full_like(ids, EXAMPLE_FRAMES // EXAMPLE_TOKENS)
        _trace_module(_Durations(flow), {"ids": ids}, directory / "durations.onnx")
    _trace_module(_Step(flow, schedule.guidance), inputs, directory / "step.onnx")
    _trace_module(_Spectrum(vocoder.network), {"mel": mel}, directory / "vocoder.onnx")


def _build_single_batch(mel: Tensor, ids: Tensor, durations: Tensor | None) -> SpeechBatch:
    batch = SpeechBatch(mel[None], ids.new_full([1], mel.shape[0]), ids[None], ids.new_full([1], ids.shape[0]))
    return batch if durations is None else batch._replace(durations=durations[None])


@torch.no_grad()
def _build_onnx_voice(engine: Engine, voice: Voice) -> OnnxVoice:
    """The alignment search cannot be exported to ONNX, so voices are aligned at export time."""
    flow = engine.model.flow
    max_chunk_seconds = get_max_chunk_seconds(engine, voice)
    durations = flow.align(engine.to_tensor(voice.ids), voice.mel).tolist() if engine.is_aligned else None
    return OnnxVoice(
        text=voice.text,
        ids=voice.ids,
        durations=durations,
        pace=voice.seconds_per_character,
        gain=voice.gain,
        room_seconds=max_chunk_seconds,
    )


def _trace_module(module: nn.Module, inputs: dict[str, Tensor], path: Path) -> None:
    """The keys of `inputs` are the graph's input names, in the order of the parameters of `module.forward`."""
    shapes = [None if name == "times" else {0: torch.export.Dim.DYNAMIC} for name in inputs]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            dynamic_shapes=shapes,
            dynamo=True,
            verbose=False,
        )
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(path)


def _measure_export_error(engine: Engine, runner: OnnxSynthesizer, schedule: Schedule) -> float:
    """Return the larger of the sampler's and the vocoder's relative error against PyTorch, on a random input."""
    generator = torch.Generator().manual_seed(0)
    mel, noise = torch.randn(2, CHECK_FRAMES, engine.spec.mel.n_mels, generator=generator)
    ids = torch.randint(len(engine.spec.tokens), [CHECK_TOKENS], generator=generator)
    durations = torch.full([CHECK_TOKENS], CHECK_FRAMES // CHECK_TOKENS)
    prompt_mask = torch.arange(CHECK_FRAMES)[None] < CHECK_PROMPT_FRAMES
    batch = _build_single_batch(mel, ids, durations if engine.is_aligned else None)

    expected_mel = engine.model.flow.sample_mel(batch, prompt_mask, noise[None], schedule)[0, CHECK_PROMPT_FRAMES:]
    onnx_mel = runner.sample_mel(mel[:CHECK_PROMPT_FRAMES].numpy(), ids.numpy(), durations.numpy(), noise.numpy())
    onnx_waveform = runner.vocode_mel(expected_mel.numpy())
    return max(
        _compute_relative_error(onnx_mel, expected_mel),
        _compute_relative_error(onnx_waveform, engine.vocoder(expected_mel)),
    )


def _compute_relative_error(actual: NDArray[np.float32], expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return math.inf
    return float((torch.from_numpy(actual) - expected).norm() / expected.norm())
