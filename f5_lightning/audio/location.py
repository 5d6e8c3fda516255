"""A clip's audio location: a path and an optional `#` fragment, as in `talk.mp3#t=12.5,18`."""

import re
from pathlib import Path
from typing import NamedTuple, Self

_NUMBER = r"\d+(?:\.\d+)?"
_FRAGMENT = re.compile(rf"#(?:bytes=(\d+)\+(\d+)&?)?(?:channel=(\d+)&?)?(?:t=({_NUMBER})(?:,({_NUMBER}))?)?(?<=\d)$")


class Location(NamedTuple):
    path: str
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    member: tuple[int, int] | None = None
    """The offset and size of a file inside a tar."""

    @classmethod
    def from_string(cls, text: str) -> Self:
        match = _FRAGMENT.search(text) if "#" in text else None
        if not match:
            return cls(text)
        offset, size, channel, start, end = match.groups()
        return cls(
            text[: match.start()],
            float(start or 0),
            float(end) if end else None,
            int(channel) if channel else None,
            (int(offset), int(size)) if offset else None,
        )

    def __str__(self) -> str:
        parts = []
        if self.member:
            parts.append(f"bytes={self.member[0]}+{self.member[1]}")
        if self.channel is not None:
            parts.append(f"channel={self.channel}")
        if self.end is not None:
            parts.append(f"t={_format_seconds(self.start)},{_format_seconds(self.end)}")
        elif self.start:
            parts.append(f"t={_format_seconds(self.start)}")
        return f"{self.path}#{'&'.join(parts)}" if parts else self.path


def _format_seconds(seconds: float) -> str:
    return f"{seconds:.6f}".rstrip("0").rstrip(".")


def get_audio_file(audio: Path | None) -> Path | None:
    """Return the file path of a `Location`, without its fragment."""
    return Path(Location.from_string(str(audio)).path) if audio else None
