"""Incremental encoding of synthesized speech into audio file formats."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, closing
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import av

from f5_lightning.synthesis.speech import Speech

SAMPLE_RATE = 24_000  # clients of raw PCM assume it
# Even in base64, a part fits the 64 KiB line limit of some clients.
PART_BYTES = 32_768


class AudioFormat(NamedTuple):
    container: str
    codec: str
    media_type: str
    requires_seek: bool = False
    """Whether decoders need the length in the header, which is written last."""


FORMATS = {
    "mp3": AudioFormat("mp3", "libmp3lame", "audio/mpeg"),
    "opus": AudioFormat("ogg", "libopus", "audio/ogg"),
    "aac": AudioFormat("adts", "aac", "audio/aac"),
    "flac": AudioFormat("flac", "flac", "audio/flac", requires_seek=True),
    "wav": AudioFormat("wav", "pcm_s16le", "audio/wav"),
    "pcm": AudioFormat("s16le", "pcm_s16le", "audio/pcm"),
}


def encode_speech(speeches: AsyncGenerator[Speech], audio_format: AudioFormat) -> AsyncGenerator[bytes]:
    """Encode in separate threads, so that no format blocks the model or other clients."""
    return (
        _encode_buffered(speeches, audio_format)
        if audio_format.requires_seek
        else _encode_streaming(speeches, audio_format)
    )


async def _encode_streaming(speeches: AsyncGenerator[Speech], audio_format: AudioFormat) -> AsyncGenerator[bytes]:
    pipe = _Pipe()
    with closing(_Encoder(pipe, audio_format)) as encoder:
        async with aclosing(speeches):
            async for speech in speeches:
                await asyncio.to_thread(encoder.write_speech, speech)
                for part in pipe.drain_buffer():
                    yield part
    for part in pipe.drain_buffer():
        yield part


async def _encode_buffered(speeches: AsyncGenerator[Speech], audio_format: AudioFormat) -> AsyncGenerator[bytes]:
    with TemporaryFile() as file:
        with closing(_Encoder(file, audio_format)) as encoder:
            async with aclosing(speeches):
                async for speech in speeches:
                    await asyncio.to_thread(encoder.write_speech, speech)
        file.seek(0)
        for part in iter(lambda: file.read(PART_BYTES), b""):
            yield part


class _Pipe:
    """A sink without `seek`, so that the muxer does not rewrite bytes that were already sent."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def write(self, data: bytes) -> int:
        self._buffer += data
        return len(data)

    def drain_buffer(self) -> Iterator[bytes]:
        while self._buffer:
            yield bytes(self._buffer[:PART_BYTES])
            del self._buffer[:PART_BYTES]


class _Encoder:
    def __init__(self, sink: _Pipe | IO[bytes], audio_format: AudioFormat) -> None:
        options = {"fflags": "+bitexact+flush_packets"}
        self._file = av.open(sink, "w", format=audio_format.container, options=options)
        self._stream: Any = self._file.add_stream(audio_format.codec, rate=SAMPLE_RATE, layout="mono")
        self._is_closed = False
        # A client disconnect can close the encoder while a thread is still writing to it.
        self._lock = threading.Lock()

    def write_speech(self, speech: Speech) -> None:
        frame = av.AudioFrame.from_ndarray(speech.waveform[None], format="flt", layout="mono")
        frame.sample_rate = speech.sample_rate
        with self._lock:
            if not self._is_closed:
                self._file.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._lock, self._file:
            self._is_closed = True
            self._file.mux(self._stream.encode(None))
