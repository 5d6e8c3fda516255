"""The OpenAI speech API, and the model and voice listings that its clients request."""

import base64
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Literal

from pydantic import ConfigDict
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from f5_lightning.serving.audio_formats import FORMATS, encode_speech
from f5_lightning.serving.service import Service, generate_silence
from f5_lightning.serving.streaming import EVENT_STREAM, ByteStream, StreamLimiter, encode_event
from f5_lightning.settings import Settings
from f5_lightning.synthesis.chunk import Voice
from f5_lightning.synthesis.planner import EmptyTextError
from f5_lightning.synthesis.speech import Speech

# OpenAI's built-in voices. Pipecat can send no other names, and Home Assistant offers only these.
OPENAI_VOICES = {
    "alloy",
    "ash",
    "ballad",
    "cedar",
    "coral",
    "echo",
    "fable",
    "marin",
    "nova",
    "onyx",
    "sage",
    "shimmer",
    "verse",
}
EMPTY_TEXT_SECONDS = 0.25


class VoiceId(Settings):
    id: str


class SpeechRequest(Settings):
    """Clients also send `model`, `instructions` and custom keys, all of which are ignored."""

    model_config = ConfigDict(extra="ignore")

    input: str
    voice: str | VoiceId | None = None
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] | None = None
    stream_format: Literal["audio", "sse"] | None = None
    speed: float | None = None
    seed: int | None = None
    language: str | None = None


@dataclass
class _Usage:
    """The number of input text tokens and of generated mel frames."""

    input_tokens: int = 0
    output_tokens: int = 0


class Api:
    def __init__(self, service: Service, stream_limiter: StreamLimiter) -> None:
        self._service = service
        self._stream_limiter = stream_limiter
        name = service.registry.name
        self._model = {"id": name, "name": name, "object": "model", "created": int(time.time()), "owned_by": "user"}

    def build_routes(self) -> list[Route]:
        return [
            Route("/v1/audio/speech", self.create_speech, methods=["POST"]),
            Route("/v1/audio/voices", self.list_voices),
            Route("/v1/audio/models", self.list_audio_models),
            Route("/v1/models", self.list_models),
            Route("/health", self.get_health),
        ]

    async def create_speech(self, request: Request) -> Response:
        payload = SpeechRequest.from_dict(await request.json(), "the request", stored=True)
        audio_format = FORMATS[payload.response_format or "mp3"]
        usage = _Usage()
        parts = encode_speech(self._stream_speech(payload, usage), audio_format)
        if payload.stream_format == "sse":
            return self._stream_limiter.create_response(_stream_events(parts, usage), EVENT_STREAM)
        return self._stream_limiter.create_response(parts, audio_format.media_type)

    async def list_voices(self, _: Request) -> Response:
        return JSONResponse({"voices": [{"id": name, "name": name} for name in self._service.voices]})

    async def list_audio_models(self, _: Request) -> Response:
        return JSONResponse({"models": [self._model]})

    async def list_models(self, _: Request) -> Response:
        return JSONResponse({"object": "list", "data": [self._model]})

    async def get_health(self, _: Request) -> Response:
        return JSONResponse({"status": "ok", "requests": self._stream_limiter.active_count})

    async def _stream_speech(self, payload: SpeechRequest, usage: _Usage) -> AsyncGenerator[Speech]:
        synthesizer = self._service.registry.default_model
        voice = self._resolve_voice(payload.voice)
        overrides = payload.model_dump(include={"speed", "seed", "language"})
        options = self._service.resolve_options(synthesizer, overrides)
        try:
            plan = await self._service.plan_synthesis(synthesizer, payload.input, voice, options)
        except EmptyTextError:
            if not payload.input.strip():
                raise
            # Clients send one sentence per request, and an error for an emoji-only input would abort the whole reply.
            for silence in generate_silence(synthesizer, round(EMPTY_TEXT_SECONDS * synthesizer.spec.mel.fs)):
                yield silence
            return
        usage.input_tokens = sum(len(chunk.ids) for chunk in plan.chunks)
        usage.output_tokens = sum(chunk.frame_count for chunk in plan.chunks)
        async with aclosing(self._service.stream_speech(plan)) as speeches:
            async for speech in speeches:
                yield speech

    def _resolve_voice(self, requested_voice: str | VoiceId | None) -> Voice:
        """Map an OpenAI voice name to the default voice, unless a configured voice has that name."""
        if isinstance(requested_voice, VoiceId):
            requested_voice = requested_voice.id
        name = requested_voice or "default"
        voice_names = [voice_name.casefold() for voice_name in self._service.voices]
        is_builtin_name = name.casefold() in {"default", *OPENAI_VOICES}
        if voice_names and is_builtin_name and name.casefold() not in voice_names:
            name = voice_names[0]
        return self._service.get_voice(name)


async def _stream_events(parts: ByteStream, usage: _Usage) -> ByteStream:
    async with aclosing(parts):
        async for part in parts:
            audio = base64.b64encode(part).decode()
            yield encode_event({"type": "speech.audio.delta", "audio": audio})
    counts = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
    yield encode_event({"type": "speech.audio.done", "usage": counts})
