"""Streaming responses that are canceled when the client disconnects or stops reading."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from f5_lightning.serving.middleware import build_error_response

MAX_ACTIVE_STREAMS = 64
# A real-time player also pauses its reads, so the short timeout applies only at `MAX_ACTIVE_STREAMS`.
SEND_TIMEOUT_SECONDS = 60.0
OVERLOAD_TIMEOUT_SECONDS = 2.0
POLL_INTERVAL_SECONDS = 0.25
EVENT_STREAM = "text/event-stream"
ByteStream = AsyncGenerator[bytes]


def encode_event(values: Mapping[str, Any]) -> bytes:
    """Encode `values` as one server-sent event."""
    return f"data: {json.dumps(values)}\n\n".encode()


class StreamLimiter:
    """Counts the active streaming responses of both the page and the API."""

    def __init__(self) -> None:
        self.active_count = 0

    @property
    def is_full(self) -> bool:
        return self.active_count >= MAX_ACTIVE_STREAMS

    def create_response(self, parts: ByteStream, media_type: str) -> Response:
        """Headers are sent only with the first of `parts`, so an earlier error can still set the HTTP status."""
        return _LimitedStreamingResponse(self, parts, media_type)


class _LimitedStreamingResponse(Response):
    def __init__(self, stream_limiter: StreamLimiter, parts: ByteStream, media_type: str) -> None:
        self.status_code = 200
        self.media_type = media_type
        headers = {
            "cache-control": "no-store",
            "x-accel-buffering": "no",  # or nginx would buffer the first chunk
            "x-request-id": secrets.token_hex(8),  # or LiveKit would log a warning for each request
        }
        self.init_headers(headers)
        self._stream_limiter = stream_limiter
        self._parts = parts
        self._blocked_since: float | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._stream_limiter.is_full:
            error_response = build_error_response(
                429, "The server is busy with other requests. Try again shortly.", retry_after="5"
            )
            await error_response(scope, receive, send)
            return
        self._stream_limiter.active_count += 1
        send_task = asyncio.create_task(self._send_response(send))
        disconnect_task = asyncio.create_task(_wait_for_disconnect(receive))
        timeout_task = asyncio.create_task(self._wait_for_send_timeout())
        tasks = [send_task, disconnect_task, timeout_task]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._stream_limiter.active_count -= 1
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        # The connection of an incomplete response is closed, so the client can detect the truncation.
        if not send_task.cancelled():
            send_task.result()

    async def _send_response(self, send: Send) -> None:
        async with aclosing(self._parts):
            first_part = await anext(self._parts)
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            await self._send_message(send, {"type": "http.response.body", "body": first_part, "more_body": True})
            async for part in self._parts:
                await self._send_message(send, {"type": "http.response.body", "body": part, "more_body": True})
        await self._send_message(send, {"type": "http.response.body"})

    async def _send_message(self, send: Send, message: Message) -> None:
        self._blocked_since = time.monotonic()
        await send(message)
        self._blocked_since = None

    async def _wait_for_send_timeout(self) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            timeout = OVERLOAD_TIMEOUT_SECONDS if self._stream_limiter.is_full else SEND_TIMEOUT_SECONDS
            if self._blocked_since is not None and time.monotonic() - self._blocked_since > timeout:
                return


async def _wait_for_disconnect(receive: Receive) -> None:
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            return
