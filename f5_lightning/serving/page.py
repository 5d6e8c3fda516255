"""Routes for the web page in `static/`. They are private to the page, and may change with it."""

import asyncio
import base64
import io
import json
import logging
from contextlib import aclosing
from functools import lru_cache
from pathlib import Path
from typing import Any

import soundfile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from f5_lightning.audio.io import Waveform
from f5_lightning.audio.plotting import render_spectrogram
from f5_lightning.errors import InputError
from f5_lightning.serving.middleware import MAX_UPLOAD_BYTES, UPLOAD_PATH
from f5_lightning.serving.model_registry import DEFAULT_MODEL_ID
from f5_lightning.serving.service import MAX_CHARACTERS, Service, collect_notices
from f5_lightning.serving.streaming import EVENT_STREAM, ByteStream, StreamLimiter, encode_event
from f5_lightning.serving.uploads import UploadStore
from f5_lightning.settings import Settings
from f5_lightning.synthesis.chunk import Voice
from f5_lightning.synthesis.options import Options
from f5_lightning.synthesis.reference import transcribe_reference
from f5_lightning.synthesis.speech import Speech

STATIC_DIRECTORY = Path(__file__).with_name("static")
PAGE_HEADERS = {
    "cache-control": "no-cache",
    "content-security-policy": "default-src 'self'; img-src 'self' data:; media-src blob:",
}
# A running batch cannot be interrupted, so the step count of a request is limited.
MAX_STEPS = 64
VOICE_CACHE_SIZE = 16
OPTIONS = {"language", "speed", "steps", "guidance", "seed"}
log = logging.getLogger(__name__)


class TranscriptionRequest(Settings):
    reference: str
    language: str | None = None


class PageRequest(Settings):
    """Specifies either a `voice` name, or the upload key of a `reference` and its `transcript`."""

    text: str
    checkpoint: str = DEFAULT_MODEL_ID
    voice: str = ""
    reference: str = ""
    transcript: str = ""
    language: str | None = None
    speed: float | None = None
    steps: int | None = None
    guidance: float | None = None
    seed: int | None = None


class Page:
    def __init__(self, service: Service, stream_limiter: StreamLimiter, directory: Path) -> None:
        self._service = service
        self._default_model = service.registry.default_model
        self._stream_limiter = stream_limiter
        self._uploads = UploadStore(directory, self._default_model.spec.mel.fs)
        self._max_steps = max(MAX_STEPS, service.defaults.steps)
        self._prepare_cached_voice = lru_cache(VOICE_CACHE_SIZE)(self._prepare_voice)

    def build_routes(self) -> list[BaseRoute]:
        return [
            Route("/", self.get_index),
            Route("/page/choices", self.get_choices),
            Route(UPLOAD_PATH, self.upload_reference, methods=["POST"]),
            Route("/page/hearing", self.create_transcription, methods=["POST"]),
            Route("/page/speech", self.create_speech, methods=["POST"]),
            Mount("/static", _NoCacheStaticFiles(directory=STATIC_DIRECTORY)),
        ]

    async def get_index(self, _: Request) -> Response:
        return FileResponse(STATIC_DIRECTORY / "index.html", headers=PAGE_HEADERS)

    async def get_choices(self, _: Request) -> Response:
        registry = self._service.registry
        checkpoints = [(DEFAULT_MODEL_ID, registry.format_title(self._default_model))]
        checkpoints += [(name, name) for name in registry.list_checkpoints()]
        choices = {
            "voices": list(self._service.voices),
            "languages": self._service.languages,
            "checkpoints": checkpoints,
            "defaults": self._service.defaults.model_dump(include=OPTIONS),
            "isDistilled": self._default_model.spec.distilled,
            "maxSteps": self._max_steps,
            "maxCharacters": MAX_CHARACTERS,
            "maxUploadBytes": MAX_UPLOAD_BYTES,
        }
        return JSONResponse(choices, headers={"cache-control": "no-store"})

    async def upload_reference(self, request: Request) -> Response:
        size = int(request.headers["content-length"])
        key = await self._uploads.add_file(request.stream(), size)
        try:
            await self._service.run_in_background(self._uploads.load_waveform, key)
        except InputError:
            self._uploads.remove_file(key)
            raise
        return JSONResponse({"key": key})

    async def create_transcription(self, request: Request) -> Response:
        payload = TranscriptionRequest.from_dict(await request.json(), "the request", stored=True)
        return self._stream_limiter.create_response(self._stream_transcription(payload), "application/json")

    async def create_speech(self, request: Request) -> Response:
        payload = PageRequest.from_dict(await request.json(), "the request", stored=True)
        if (payload.steps or 0) > self._max_steps:
            raise InputError(f"Use at most {self._max_steps} steps.")
        if len(payload.transcript) > MAX_CHARACTERS:
            raise InputError(f"The recording's words are over the limit of {MAX_CHARACTERS} characters.")
        return self._stream_limiter.create_response(self._stream_speech_events(payload), EVENT_STREAM)

    async def _stream_transcription(self, payload: TranscriptionRequest) -> ByteStream:
        options = self._service.resolve_options(self._default_model, {"language": payload.language})
        transcription = await self._service.run_in_background(self._transcribe_upload, payload.reference, options)
        yield json.dumps(transcription).encode()

    async def _stream_speech_events(self, payload: PageRequest) -> ByteStream:
        synthesizer = await self._service.get_model(payload.checkpoint)
        options = self._service.resolve_options(synthesizer, payload.model_dump(include=OPTIONS))
        voice, notices = await self._resolve_voice(payload)
        plan = await self._service.plan_synthesis(synthesizer, payload.text, voice, options)
        start_event = {
            "type": "start",
            "model": self._service.registry.format_title(synthesizer),
            "options": options.model_dump(include=OPTIONS),
            "seconds": plan.seconds,
            "sampleRate": synthesizer.spec.mel.fs,
            "notices": notices + plan.notices,
        }
        yield encode_event(start_event)
        try:
            async with aclosing(self._service.stream_speech(plan)) as speeches:
                async for speech in speeches:
                    yield await asyncio.to_thread(_encode_audio_event, speech)
        except InputError as error:
            yield encode_event({"type": "error", "message": str(error)})
        else:
            yield encode_event({"type": "done"})

    async def _resolve_voice(self, payload: PageRequest) -> tuple[Voice, list[str]]:
        if payload.voice:
            return self._service.get_voice(payload.voice), []
        self._uploads.get_path(payload.reference)  # raises if the upload expired, even if its voice is cached
        if not payload.transcript.strip():
            raise InputError("No speech was recognized in the recording. Type what it says, or use another.")
        return await self._service.run_in_background(
            self._prepare_cached_voice, payload.reference, payload.transcript, payload.language
        )

    def _prepare_voice(self, key: str, transcript: str, language: str | None) -> tuple[Voice, list[str]]:
        """All checkpoints of a run share tokens and mel settings, so one prepared voice is valid for all of them."""
        options = self._service.resolve_options(self._default_model, {"language": language})
        audio = (self._uploads.load_waveform(key), self._uploads.sample_rate)
        with collect_notices() as notices:
            voice = self._default_model.prepare_request_voice(audio, transcript, options)
        if voice.is_truncated:
            notices.append(f"The recording is too long for this model, so only its start is used: “{voice.text}”")
        return voice, notices

    def _transcribe_upload(self, key: str, options: Options) -> dict[str, Any]:
        """If only an `excerpt` was transcribed, the client must replace the recording with it, to match the text."""
        sample_rate = self._uploads.sample_rate
        audio = (self._uploads.load_waveform(key), sample_rate)
        try:
            self._default_model.engine.recognizer.load_model()
        except InputError as error:
            log.warning("%s", error)
            raise HTTPException(503, "This server cannot listen to recordings. Type what yours says.") from error
        labels = self._default_model.frontend.resolve_labels(options.ref_language or options.language, options.dataset)
        transcription = transcribe_reference(self._default_model.engine, audio, labels, options.ref_seconds)
        excerpt = (
            _encode_base64_audio(transcription.waveform, sample_rate, "WAV") if transcription.is_truncated else None
        )
        return {"text": transcription.text, "excerpt": excerpt, "seconds": len(transcription.waveform) / sample_rate}


class _NoCacheStaticFiles(StaticFiles):
    """Disables caching, so that a browser does not run an outdated script against the current routes."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(PAGE_HEADERS)
        return response


def _encode_audio_event(speech: Speech) -> bytes:
    spectrogram_png = io.BytesIO()
    if len(speech.mel):
        render_spectrogram(speech.mel, zoom=1).save(spectrogram_png, format="png", compress_level=1)
    event = {
        "type": "sound",
        "samples": _encode_base64_audio(speech.waveform, speech.sample_rate, "RAW"),
        "picture": base64.b64encode(spectrogram_png.getvalue()).decode(),
    }
    return encode_event(event)


def _encode_base64_audio(waveform: Waveform, sample_rate: int, container: str) -> str:
    file = io.BytesIO()
    soundfile.write(file, waveform, sample_rate, "PCM_16", "LITTLE", container)
    return base64.b64encode(file.getvalue()).decode()
