"""State shared by the page and the API: the models, the named voices and the synthesis pipeline."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from f5_lightning.errors import InputError
from f5_lightning.serving.model_registry import DEFAULT_MODEL_ID, ModelRegistry
from f5_lightning.serving.scheduler import Scheduler, set_thread_count
from f5_lightning.synthesis.chunk import Chunk, Voice
from f5_lightning.synthesis.options import Options
from f5_lightning.synthesis.script import DEFAULT_VOICE
from f5_lightning.synthesis.speech import Speech
from f5_lightning.synthesis.synthesizer import Synthesizer
from f5_lightning.text.frontend import UnknownSymbolsError

MAX_CHARACTERS = 4096
MAX_SPEECH_SECONDS = 900
# More than one, so that planning a long text does not block a short one.
PLANNER_THREAD_COUNT = 3
SILENCE_BLOCK_SECONDS = 2
_current_notices: ContextVar[list[str] | None] = ContextVar("notices", default=None)
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SynthesisPlan:
    """A validated text, split into chunks."""

    synthesizer: Synthesizer
    options: Options
    chunks: list[Chunk]
    notices: list[str]

    @property
    def seconds(self) -> float:
        mel = self.synthesizer.spec.mel
        hops = sum(chunk.frame_count - 1 for chunk in self.chunks)  # n frames yield n - 1 hops of audio
        pauses = sum(chunk.pause_before + chunk.pause_after for chunk in self.chunks)
        return hops / mel.frames_per_second + pauses


class Service:
    """`defaults` supplies the options that a request does not set."""

    def __init__(self, registry: ModelRegistry, voices: Mapping[str, Voice], defaults: Mapping[str, Any]) -> None:
        self.registry = registry
        # The default voice comes first.
        self.voices = dict(sorted(voices.items(), key=lambda item: item[0] != "default"))
        self.defaults = registry.default_model.resolve_options(**defaults)
        self.languages = [language for language in registry.default_model.frontend.tokenizer.languages if language]
        self._default_overrides = dict(defaults)
        self._scheduler = Scheduler(registry.default_model.model.device)
        self._planner_pool = ThreadPoolExecutor(
            PLANNER_THREAD_COUNT, "planner", initializer=set_thread_count, initargs=(1,)
        )
        self._background_pool = ThreadPoolExecutor(
            1, "background", initializer=set_thread_count, initargs=(self._scheduler.core_count,)
        )

    def get_voice(self, name: str) -> Voice:
        for voice_name, voice in self.voices.items():
            if voice_name.casefold() == name.casefold():
                return voice
        if not self.voices:
            raise InputError("This server was started without named voices. Ask its administrator to add some.")
        raise InputError(f"There is no voice {name[:80]!r}. The voices are {', '.join(self.voices)}.")

    async def run_in_background[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run a slow `function`, such as Whisper, on a single background thread, concurrently with synthesis."""
        return await asyncio.get_running_loop().run_in_executor(self._background_pool, function, *arguments)

    async def get_model(self, name: str) -> Synthesizer:
        if name == DEFAULT_MODEL_ID:
            return self.registry.default_model
        return await self.run_in_background(self.registry.get_synthesizer, name)

    def resolve_options(self, synthesizer: Synthesizer, requested_options: Mapping[str, Any]) -> Options:
        overrides = {name: value for name, value in requested_options.items() if value is not None}
        options = synthesizer.resolve_options(**self._default_overrides | overrides)
        try:
            synthesizer.frontend.resolve_labels(options.language, None)
        except InputError as error:
            raise InputError(f"This model speaks {', '.join(self.languages)}. Pass one as the language.") from error
        return options

    async def plan_synthesis(
        self, synthesizer: Synthesizer, text: str, voice: Voice, options: Options
    ) -> SynthesisPlan:
        """Validate and split `text`, so that input errors are raised before synthesis starts."""
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"The text has {len(text)} characters, over the limit of {MAX_CHARACTERS}. Split it.")
        loop = asyncio.get_running_loop()
        plan = await loop.run_in_executor(self._planner_pool, _build_plan, synthesizer, text, voice, options)
        if plan.seconds > MAX_SPEECH_SECONDS:
            raise InputError(
                f"The speech would last {plan.seconds:.0f} s, over the limit of {MAX_SPEECH_SECONDS}. Split it."
            )
        return plan

    async def stream_speech(self, plan: SynthesisPlan) -> AsyncGenerator[Speech]:
        """Yield each chunk's speech, with blocks of silence for its pauses. Closing the generator cancels the job."""
        chunk_stream = self._scheduler.stream_chunks(plan.synthesizer.engine, plan.chunks, plan.options)
        async with aclosing(chunk_stream):
            for chunk in plan.chunks:
                try:
                    speech = await anext(chunk_stream)
                except InputError as error:
                    log.warning("%s", error)
                    raise InputError(
                        "The model's output is not finite. Try a lower guidance value or another seed."
                    ) from error
                samples_before, samples_after = chunk.count_pause_samples(speech.sample_rate)
                for silence in generate_silence(plan.synthesizer, samples_before):
                    yield silence
                yield speech
                for silence in generate_silence(plan.synthesizer, samples_after):
                    yield silence

    def close(self) -> None:
        self._scheduler.close()
        self._planner_pool.shutdown(wait=False, cancel_futures=True)
        self._background_pool.shutdown(wait=False, cancel_futures=True)


def generate_silence(synthesizer: Synthesizer, sample_count: int) -> Iterator[Speech]:
    """Yield `sample_count` zeros in short blocks, because a ten-minute array would take 58 MB per client."""
    settings = synthesizer.spec.mel
    block_size = SILENCE_BLOCK_SECONDS * settings.fs
    empty_mel = np.zeros((0, settings.n_mels), np.float32)
    for start in range(0, sample_count, block_size):
        length = min(block_size, sample_count - start)
        yield Speech(np.zeros(length, np.float32), settings.fs, empty_mel)


def _build_plan(synthesizer: Synthesizer, text: str, voice: Voice, options: Options) -> SynthesisPlan:
    with collect_notices() as notices:
        chunks = synthesizer.plan_text(text, {DEFAULT_VOICE: voice}, options)
    return SynthesisPlan(synthesizer, options, chunks, notices)


class _NoticeHandler(logging.Handler):
    """Appends each record's `notice` to the list of the current context, which isolates concurrent requests."""

    def emit(self, record: logging.LogRecord) -> None:
        notice = getattr(record, "notice", None)
        notices = _current_notices.get()
        if notice and notices is not None:
            notices.append(notice)


_notice_handler = _NoticeHandler()


@contextmanager
def collect_notices() -> Iterator[list[str]]:
    """Yield a list that collects notices about dropped text. `UnknownSymbolsError` is re-raised with its notice."""
    logging.getLogger("f5_lightning").addHandler(_notice_handler)  # idempotent
    notices: list[str] = []
    token = _current_notices.set(notices)
    try:
        yield notices
    except UnknownSymbolsError as error:
        raise InputError(error.notice) from error
    finally:
        _current_notices.reset(token)
