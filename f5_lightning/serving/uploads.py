"""Uploaded reference recordings, stored for `UPLOAD_TTL_SECONDS` under random keys."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from pathlib import Path

from starlette.exceptions import HTTPException

from f5_lightning.audio.io import Waveform, decode_audio, read_header_seconds
from f5_lightning.errors import InputError
from f5_lightning.synthesis.reference import MAX_SECONDS, check_not_silent

UPLOAD_TTL_SECONDS = 3600
MAX_STORED_BYTES = 2_000_000_000
MAX_STORED_FILES = 10_000


class UploadStore:
    """Files in the private `directory`, which are decoded to `sample_rate` when they are used."""

    def __init__(self, directory: Path, sample_rate: int) -> None:
        self.sample_rate = sample_rate
        self._directory = directory
        self._sizes: dict[str, int] = {}

    async def add_file(self, parts: AsyncIterator[bytes], size: int) -> str:
        """Store a file of `size` bytes, and return its key."""
        stored_bytes = sum(self._sizes.values())
        if stored_bytes + size > MAX_STORED_BYTES or len(self._sizes) >= MAX_STORED_FILES:
            message = "Too much has been uploaded in the last hour. Try again later."
            raise HTTPException(429, message, {"retry-after": "600"})
        key = secrets.token_hex(16)
        self._sizes[key] = size
        try:
            with (self._directory / key).open("wb") as file:
                async for part in parts:
                    file.write(part)
        except BaseException:
            self.remove_file(key)
            raise
        asyncio.get_running_loop().call_later(UPLOAD_TTL_SECONDS, self.remove_file, key)
        return key

    def remove_file(self, key: str) -> None:
        self._sizes.pop(key, None)
        (self._directory / key).unlink(missing_ok=True)

    def get_path(self, key: str) -> Path:
        if key not in self._sizes:
            raise HTTPException(410, "The server no longer has your recording. Upload or record it again.")
        return self._directory / key

    def load_waveform(self, key: str) -> Waveform:
        path = self.get_path(key)
        minutes = f"{MAX_SECONDS / 60:g} minutes"
        if read_header_seconds(path) > MAX_SECONDS:
            raise InputError(f"This recording lasts over {minutes}. A few seconds of the voice are enough.")
        try:
            waveform = decode_audio(path, MAX_SECONDS).to_mono(self.sample_rate)
        except InputError as error:  # its message contains the server's path and FFmpeg's output
            raise InputError(
                f"This file cannot be read as sound. Use a WAV, MP3, M4A, FLAC, Ogg or WebM file of up to {minutes}."
            ) from error
        check_not_silent(waveform, self.sample_rate, "This recording")
        return waveform
