"""Planning a request for a PyTorch model: its timing, and fitting the chunks to a requested duration."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from f5_lightning.errors import InputError
from f5_lightning.f5tts import MAX_FRAMES
from f5_lightning.synthesis.chunk import Chunk, Voice
from f5_lightning.synthesis.engine import Engine
from f5_lightning.synthesis.options import Options
from f5_lightning.synthesis.planner import Planner
from f5_lightning.synthesis.reference import MIN_CHUNK_BUDGET_SECONDS
from f5_lightning.synthesis.script import Passage

# The range of speeds allowed for fitting a requested duration.
MIN_FITTED_SPEED = 0.2
MAX_FITTED_SPEED = 5.0


def get_max_chunk_seconds(engine: Engine, voice: Voice) -> float:
    """Return the maximum duration of a chunk that follows `voice`."""
    limit = engine.spec.trained_range.max_seconds
    remaining_seconds = limit - len(voice.mel) / engine.frame_rate
    return max(remaining_seconds, min(limit, MIN_CHUNK_BUDGET_SECONDS))


class EngineTiming:
    """The planner's `Timing`."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.frontend = engine.frontend
        self.frame_rate = engine.frame_rate
        self._alignments: list[tuple[Voice, Tensor]] = []

    def get_max_chunk_seconds(self, voice: Voice) -> float:
        return get_max_chunk_seconds(self.engine, voice)

    @torch.no_grad()
    def plan_token_durations(self, voice: Voice, ids: list[int], speed: float, frames: int | None) -> list[int] | None:
        duration_model = self.engine.model.flow.duration_model
        if duration_model is None:
            return None
        is_cacheable = voice.ids and not duration_model.alignment_uses_context
        return duration_model.plan_durations(
            ids=self.engine.to_tensor(voice.ids + ids),
            prompt_mel=voice.mel,
            prompt_token_count=len(voice.ids),
            total_frames=len(voice.mel) + frames if frames else None,
            speed=speed,
            prompt_durations=self._align_voice(voice) if is_cacheable else None,
        )

    def _align_voice(self, voice: Voice) -> Tensor:
        """Return the token durations of `voice`, cached after the first call."""
        for cached_voice, alignment in self._alignments:
            if cached_voice is voice:
                return alignment
        alignment = self.engine.model.flow.align(self.engine.to_tensor(voice.ids), voice.mel)
        self._alignments.append((voice, alignment))
        return alignment


def plan_chunks(
    engine: Engine,
    passages: Sequence[Passage],
    voices: Mapping[str, Voice],
    options: Options,
    planner_type: type[Planner] = Planner,
) -> list[Chunk]:
    labels = engine.frontend.resolve_labels(options.language, options.dataset)
    timing = EngineTiming(engine)
    chunks = planner_type(timing, labels, options.speed).plan_passages(passages, voices)
    if options.duration:
        speed = _compute_required_speed(options.duration, chunks, options.speed, engine.frame_rate)
        planner = planner_type(timing, labels, speed)
        chunks = planner.plan_passages(passages, voices)
        chunks = _scale_chunks(options.duration * engine.frame_rate, chunks, planner)
    if max(chunk.total_frames for chunk in chunks) > MAX_FRAMES:
        raise InputError("the text is too long for one chunk, and this model's split_text is off. Shorten it.")
    return chunks


def _compute_required_speed(seconds: float, chunks: Sequence[Chunk], planned_speed: float, frame_rate: float) -> float:
    """Return the speed at which the total duration of `chunks` is about `seconds`."""
    natural_frames = planned_speed * sum(chunk.frame_count for chunk in chunks)
    speed = natural_frames / (seconds * frame_rate)
    if not MIN_FITTED_SPEED <= speed <= MAX_FITTED_SPEED:
        natural_seconds = natural_frames / frame_rate
        raise InputError(f"the text takes about {natural_seconds:.1f} s, so it cannot be spoken in {seconds:g} s.")
    return speed


def _scale_chunks(total_frames: float, chunks: Sequence[Chunk], planner: Planner) -> list[Chunk]:
    """Scale `chunks` to `total_frames`. End positions are rounded instead of lengths, so errors do not accumulate."""
    ends = np.cumsum([0, *(chunk.frame_count for chunk in chunks)])
    scaled_ends = np.round(ends * total_frames / ends[-1])
    scaled = []
    for chunk, hops in zip(chunks, np.diff(scaled_ends), strict=True):
        fitted = planner.build_chunk(chunk.text, chunk.voice, int(hops) + 1)  # n frames give n - 1 hops of audio
        scaled.append(replace(chunk, frame_count=fitted.frame_count, durations=fitted.durations))
    return scaled
