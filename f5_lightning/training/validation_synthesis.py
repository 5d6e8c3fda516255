"""Selection and synthesis of validation sentences during a run, for previews and scoring."""

from typing import NamedTuple

from f5_lightning.audio.io import load_audio
from f5_lightning.audio.vocoders import Vocoder
from f5_lightning.data.manifest import Clip
from f5_lightning.evaluation.pairs import MAX_PROMPT_SECONDS, PromptSelector, compute_range_distance
from f5_lightning.synthesis.chunk import Voice
from f5_lightning.synthesis.conversion import build_conversion_chunk
from f5_lightning.synthesis.speech import Speech
from f5_lightning.synthesis.synthesizer import Synthesizer
from f5_lightning.training.datamodule import F5DataModule
from f5_lightning.training.module import F5LightningModule

SENTENCE_SECONDS = (3.0, 8.0)


class HeldOutPair(NamedTuple):
    prompt: Clip
    target: Clip
    target_index: int
    """The index of `target` in the validation set."""


def select_held_out_pairs(data: F5DataModule, count: int) -> list[HeldOutPair]:
    """Select `count` clips with durations closest to `SENTENCE_SECONDS`, from as many speakers as possible."""
    dataset = data.valid_set
    clip_indices = {dataset.get_clip(index): index for index in range(len(dataset))}

    def get_clip_seconds(clip: Clip) -> float:
        return int(dataset.frame_counts[clip_indices[clip]]) / data.mel.frames_per_second

    # A longer prompt would have to be truncated to fit the model, which may require Whisper.
    max_prompt_seconds = min(MAX_PROMPT_SECONDS, data.trained_range.max_seconds / 2)
    selector = PromptSelector(clip_indices, get_clip_seconds, max_prompt_seconds)

    def select_prompt(target: Clip) -> Clip:
        """Fall back to another speaker's clip if the speaker of `target` has no other clip that is short enough."""
        prompt = selector.select_prompt(target)
        if prompt and get_clip_seconds(prompt) <= 4 / 3 * max_prompt_seconds:
            return prompt
        candidates = [
            clip for clip in clip_indices if (clip.language, clip.dataset) == (target.language, target.dataset)
        ]
        return min(candidates, key=lambda clip: (clip == target, selector.compute_duration_penalty(clip)))

    targets = sorted(
        selector.list_targets(), key=lambda clip: compute_range_distance(get_clip_seconds(clip), *SENTENCE_SECONDS)
    )
    return [HeldOutPair(select_prompt(target), target, clip_indices[target]) for target in targets[:count]]


def synthesize_pair(module: F5LightningModule, vocoder: Vocoder, pair: HeldOutPair) -> Speech:
    """Synthesize the target's text in the prompt's voice, with the EMA weights."""
    prompt = pair.prompt
    target = pair.target
    synthesizer = Synthesizer(module.ema, module.spec, vocoder, module.data.frontend.tokenizer)
    engine = synthesizer.engine
    if not engine.unit_transcriber:
        labels = {"language": target.language or None, "dataset": target.dataset or None}
        return synthesizer.synthesize(target.text, prompt.audio, prompt.text, **labels)
    # The manifest has the speech units already, so no encoder is loaded.
    reference = load_audio(prompt.audio, module.spec.mel.fs)
    source = load_audio(target.audio, module.spec.mel.fs)
    voice = Voice(
        engine.compute_mel(reference),
        engine.encode_text(prompt.text, (None, None)),
        prompt.text,
        seconds_per_character=0,
        gain=1,
    )
    chunk = build_conversion_chunk(engine, source, target.text, voice)
    return next(synthesizer.synthesize_plans([[chunk]], synthesizer.resolve_options()))
