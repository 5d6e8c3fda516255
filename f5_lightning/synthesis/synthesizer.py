"""`Synthesizer`: text to speech in the voice of a reference recording."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self, overload

import torch
from tqdm import tqdm

from f5_lightning.asr.whisper import Recognizer
from f5_lightning.audio.io import MAX_RECORDING_SECONDS, Recording, check_output_path
from f5_lightning.audio.vocoders import Vocoder, load_vocoder
from f5_lightning.checkpoint.load import open_checkpoint
from f5_lightning.checkpoint.spec import DEFAULT_MODEL, ModelSpec
from f5_lightning.errors import InputError
from f5_lightning.f5tts import F5TTS
from f5_lightning.synthesis.acceleration import move_to_device, optimize_engine
from f5_lightning.synthesis.batch_generation import BatchGenerator
from f5_lightning.synthesis.chunk import Chunk, Voice
from f5_lightning.synthesis.conversion import plan_conversion
from f5_lightning.synthesis.duration_fitting import plan_chunks
from f5_lightning.synthesis.editing import MAX_EDITED_SECONDS, Change, edit_recording
from f5_lightning.synthesis.engine import Engine
from f5_lightning.synthesis.options import Options
from f5_lightning.synthesis.planner import EstimatingPlanner, Planner
from f5_lightning.synthesis.preview import create_placeholder_voice, describe_plan
from f5_lightning.synthesis.quality import Quality, apply_quality_preset
from f5_lightning.synthesis.reference import Audio, load_recording, prepare_voice
from f5_lightning.synthesis.script import DEFAULT_VOICE, split_passages
from f5_lightning.synthesis.speech import Speech, write_speech
from f5_lightning.text.frontend import TextFrontend
from f5_lightning.text.tokenizer import Tokenizer
from f5_lightning.units.encoder import UnitTranscriber

Reference = Audio | Voice | None
Voices = Mapping[str, Voice] | None
MAX_EXACT_PREVIEW_CHARACTERS = 10_000
log = logging.getLogger(__name__)


class Synthesizer:
    """Holds no per-request state, so threads can share an instance."""

    def __init__(
        self,
        model: F5TTS,
        spec: ModelSpec,
        vocoder: Vocoder,
        tokenizer: Tokenizer,
        asr_model: str | None = None,
        encoder: str | None = None,
    ) -> None:
        self.model = model.eval()
        self.spec = spec
        self.vocoder = vocoder
        self.step: int | None = None  # the training step of the weights, if the checkpoint records it
        self.frontend = TextFrontend(tokenizer, spec.tokens)
        units = UnitTranscriber(tokenizer.codebook, model.device, encoder) if tokenizer.codebook else None
        self.engine = Engine(self.model, spec, self.frontend, vocoder, Recognizer(asr_model, model.device), units)

    @classmethod
    def from_checkpoint(
        cls,
        path: str | Path = DEFAULT_MODEL,
        vocoder: str | Path | None = None,
        device: str | torch.device | None = None,
        *,
        quality: Quality = "balanced",
        compile: bool = False,
        cuda_graphs: bool = True,
        lexicon: str | Path | Mapping[str, str] | None = None,
        replace: Mapping[str, str] | Sequence[tuple[str, str]] | None = None,
        unknown_symbols: Literal["refuse", "drop"] | None = None,
        allow_plugins: bool = False,
        asr_model: str | None = None,
        encoder: str | None = None,
        **checkpoint_options: Any,
    ) -> Self:
        """`vocoder` is "griffin-lim" or a directory; by default, the one that was published for the model's mel.

        `lexicon` overrides pronunciations, and `replace` substitutes words in the text. `allow_plugins` imports the
        code that the checkpoint names. `checkpoint_options` are those of `load_model`.
        """
        checkpoint = open_checkpoint(path, **checkpoint_options)
        changes = {"unknown_symbols": unknown_symbols} if unknown_symbols else {}
        tokenizer = Tokenizer.from_state(checkpoint.spec.text, allow_plugins, **changes)
        if lexicon:
            tokenizer.add_overrides(lexicon if isinstance(lexicon, Mapping) else Path(lexicon))
        model = move_to_device(checkpoint.build_model(allow_plugins), device)
        loaded_vocoder = load_vocoder(vocoder, checkpoint.spec.mel, model.device)
        spec = apply_quality_preset(checkpoint.spec, quality)
        synthesizer = cls(model, spec, loaded_vocoder, tokenizer, asr_model, encoder)
        synthesizer.step = checkpoint.step
        synthesizer.frontend.add_replacements(dict(replace or {}))
        optimize_engine(synthesizer.engine, quality, compile, cuda_graphs)
        return synthesizer

    @overload
    def synthesize(
        self, text: str, ref_audio: Reference = ..., ref_text: str | None = ..., **options: Any
    ) -> Speech: ...
    @overload
    def synthesize(
        self, text: list[str], ref_audio: Reference = ..., ref_text: str | None = ..., **options: Any
    ) -> list[Speech]: ...
    def synthesize(
        self, text: str | Sequence[str], ref_audio: Reference = None, ref_text: str | None = None, **options: Any
    ) -> Speech | list[Speech]:
        """Synthesize one text, or each of a list, in the voice of `ref_audio`, whose transcript is `ref_text`.

        The `voices` option maps names to additional voices, for tags in the text.
        """
        voices, resolved_options = self._resolve_voices(ref_audio, ref_text, **options)
        texts = [text] if isinstance(text, str) else text
        plans = [self.plan_text(request_text, voices, resolved_options) for request_text in texts]
        speeches = list(self.synthesize_plans(plans, resolved_options))
        return speeches[0] if isinstance(text, str) else speeches

    def stream(
        self, text: str, ref_audio: Reference = None, ref_text: str | None = None, **options: Any
    ) -> Iterator[Speech]:
        """Like `synthesize`, but yields chunks. Input errors are raised by the call, not at the first iteration."""
        voices, resolved_options = self._resolve_voices(ref_audio, ref_text, **options)
        chunks = self.plan_text(text, voices, resolved_options)
        return BatchGenerator(self.engine, resolved_options).generate_speech(chunks)

    def write(
        self,
        text: str,
        path: str | Path,
        ref_audio: Reference = None,
        ref_text: str | None = None,
        *,
        subtitles: str | Path | None = None,
        chunk_dir: str | Path | None = None,
        **options: Any,
    ) -> float:
        """Stream speech to `path`, and return its duration in seconds. Chunks cached in `chunk_dir` are reused."""
        path = Path(path)
        check_output_path(path)
        voices, resolved_options = self._resolve_voices(ref_audio, ref_text, **options)
        chunks = self.plan_text(text, voices, resolved_options)
        planned_seconds = sum(chunk.frame_count / self.engine.frame_rate + chunk.pause_before for chunk in chunks)
        check_output_path(path, planned_seconds * self.spec.mel.fs)
        is_long = len(chunks) > 1
        directory = Path(chunk_dir) if chunk_dir and is_long else None
        generator = BatchGenerator(self.engine, resolved_options, directory)
        parts = tqdm(
            generator.generate_speech(chunks), total=len(chunks), unit="chunk", disable=None if is_long else True
        )
        subtitles_path = Path(subtitles) if subtitles else None
        seconds = write_speech(parts, self.spec.mel.fs, path, subtitles_path)
        if generator.cache_directory:
            generator.prune_cache(chunks)
            log.info(
                "Generated %d of %d chunks. All are cached in %s.", generator.generated_count, len(chunks), chunk_dir
            )
        return seconds

    def preview(
        self, text: str, ref_audio: Reference = None, ref_text: str | None = None, **options: Any
    ) -> Iterator[str]:
        """Return the text, voices and pauses that `synthesize` would generate, as lines. `ref_audio` is optional."""
        has_voice = ref_audio is not None or bool(options.get("voices"))
        reference = ref_audio if has_voice else create_placeholder_voice(self.engine)
        voices, resolved_options = self._resolve_voices(reference, ref_text, **options)
        is_exact = has_voice and len(text) <= MAX_EXACT_PREVIEW_CHARACTERS
        chunks = self.plan_text(text, voices, resolved_options, Planner if is_exact else EstimatingPlanner)
        language, _ = self.frontend.resolve_labels(resolved_options.language, resolved_options.dataset)
        return describe_plan(self.engine, chunks, voices, language)

    def edit(
        self,
        audio: Audio,
        transcript: str,
        corrected: str,
        times: Sequence[tuple[float, float]] | None = None,
        **options: Any,
    ) -> tuple[Recording, list[Change]]:
        """Regenerate the words of `audio` where `corrected` differs. `times` bounds each change, in seconds."""
        self.engine.check_accepts_text()
        recording = load_recording(audio, MAX_EDITED_SECONDS)
        return edit_recording(self.engine, recording, transcript, corrected, times, self.resolve_options(**options))

    def convert(self, source: Audio, ref_audio: Audio | Voice, **options: Any) -> Speech:
        """The words and timing of `source` in the voice of `ref_audio`. The model must have been trained on units."""
        self.engine.encode_units([])  # raises InputError for a text model
        resolved_options = self.resolve_options(**options)
        if resolved_options.retries or resolved_options.duration or resolved_options.speed != self.spec.sampling.speed:
            raise InputError("A conversion keeps the source's timing and has no text: no speed, duration or retries.")
        waveform = load_recording(source, MAX_RECORDING_SECONDS).to_mono(self.spec.mel.fs)
        voice = (
            ref_audio if isinstance(ref_audio, Voice) else self.prepare_request_voice(ref_audio, None, resolved_options)
        )
        chunks = plan_conversion(self.engine, waveform, voice)
        return next(self.synthesize_plans([chunks], resolved_options))

    def voice(
        self,
        audio: Audio,
        text: str | None = None,
        language: str | None = None,
        dataset: str | None = None,
        seconds: float | None = None,
    ) -> Voice:
        """Prepare a reusable reference, truncated to `seconds`. Without `text`, Whisper transcribes `audio`."""
        labels = self.frontend.resolve_labels(language, dataset)
        return prepare_voice(self.engine, audio, text, labels, seconds)

    def prepare_request_voice(
        self, audio: Audio, text: str | None, options: Options, language: str | None = None
    ) -> Voice:
        """Prepare a reference with a request's `options`. `language` overrides the language in `options`."""
        language = language or options.ref_language or options.language
        return self.voice(audio, text, language, options.dataset, options.ref_seconds)

    def resolve_options(self, **options: Any) -> Options:
        """The checkpoint's sampling defaults, overridden by the `options` that are not None."""
        overrides = {name: value for name, value in options.items() if value is not None}
        defaults = self.spec.sampling.to_dict()
        if self.spec.distilled:
            for name, fixed in defaults.items():
                if name not in ("speed", "seed") and overrides.get(name, fixed) != fixed:
                    raise InputError(f"This model was distilled for {name} {fixed}. Leave that option out.")
        return Options.from_dict(defaults | overrides, "the synthesis options")

    def plan_text(
        self, text: str, voices: Mapping[str, Voice], options: Options, planner: type[Planner] = Planner
    ) -> list[Chunk]:
        """Validate all of `text` and return its chunks, without generating audio."""
        self.engine.check_accepts_text()
        passages = split_passages(text, voices, self.frontend, options.markup)
        return plan_chunks(self.engine, passages, voices, options, planner)

    def synthesize_plans(self, plans: Sequence[list[Chunk]], options: Options) -> Iterator[Speech]:
        """The speech of each plan. Their chunks share batches."""
        chunks = [chunk for plan in plans for chunk in plan]
        parts = BatchGenerator(self.engine, options).generate_speech(chunks)
        return (Speech.from_parts(list(islice(parts, len(plan)))) for plan in plans)

    def _resolve_voices(
        self, audio: Reference, text: str | None, voices: Voices = None, **options: Any
    ) -> tuple[dict[str, Voice], Options]:
        """A request's voices by name, and its options."""
        self.engine.check_accepts_text()
        resolved_options = self.resolve_options(**options)
        voices_by_name = dict(voices or {})
        has_voice = audio is not None or bool(voices_by_name)
        are_prepared = all(isinstance(voice, Voice) for voice in voices_by_name.values())
        if not has_voice or not are_prepared:
            raise InputError("Pass ref_audio, or voices={name: synthesizer.voice(audio, text)}.")
        if isinstance(audio, Voice):
            voices_by_name[DEFAULT_VOICE] = audio
        elif audio is not None:
            voices_by_name[DEFAULT_VOICE] = self.prepare_request_voice(audio, text, resolved_options)
        return voices_by_name, resolved_options
