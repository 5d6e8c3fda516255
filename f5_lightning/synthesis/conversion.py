"""Voice conversion: generates the source's speech units, with its timing, in the voice of a reference."""

from dataclasses import replace

import torch

from f5_lightning.audio.io import Waveform
from f5_lightning.audio.vad import split_at_pauses
from f5_lightning.errors import InputError
from f5_lightning.synthesis.chunk import Chunk, Voice
from f5_lightning.synthesis.duration_fitting import get_max_chunk_seconds
from f5_lightning.synthesis.engine import Engine
from f5_lightning.synthesis.reference import compute_gain

MAX_SEGMENT_SECONDS = 15.0


def plan_conversion(engine: Engine, waveform: Waveform, voice: Voice) -> list[Chunk]:
    """Chunks that last as long as `waveform`, with silence where it has long pauses."""
    rate = engine.spec.mel.fs
    hop = engine.spec.mel.hop_length
    max_seconds = min(get_max_chunk_seconds(engine, voice), MAX_SEGMENT_SECONDS)
    spans = split_at_pauses(waveform, rate, max_seconds / 3, max_seconds)
    if not spans:
        raise InputError("The source is silent. Use a recording of speech.")
    segments = [waveform[start:end] * compute_gain(engine, waveform[start:end]) for start, end in spans]
    chunks = []
    position = 0
    for (start, _), segment, units in zip(spans, segments, engine.encode_units(segments), strict=True):
        chunk = build_conversion_chunk(engine, segment, units, voice)
        chunks.append(replace(chunk, pause_before=(start - position) / rate))
        position = start + len(segment) // hop * hop
    chunks[-1] = replace(chunks[-1], pause_after=max(0, len(waveform) - position) / rate)
    return chunks


@torch.no_grad()
def build_conversion_chunk(engine: Engine, waveform: Waveform, units: str, voice: Voice) -> Chunk:
    flow = engine.model.flow
    mel = engine.compute_mel(waveform)
    durations = None
    ids = engine.encode_text(units, (None, None))[: len(mel)]
    if engine.is_aligned:
        tokens = engine.to_tensor(voice.ids + ids)
        prompt_durations = flow.align(tokens, voice.mel, slice(len(voice.ids)))
        target_durations = flow.align(tokens, mel, slice(len(voice.ids), None))
        durations = torch.cat([prompt_durations, target_durations]).tolist()
    return Chunk(voice, units, ids, len(mel), durations, engine.frontend.decode_ids(ids))
