"""Chapter marks in an audio file."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from f5_lightning.files import write_atomically

Chapter = tuple[float, str]
"""The start in seconds, and the title."""
MUXERS = {".mp3": "mp3", ".opus": "opus", ".flac": "flac"}


def add_chapters(path: Path, chapters: Sequence[Chapter], seconds: float) -> None:
    """The audio is copied without re-encoding. WAV does not support chapters, so a .wav file is unchanged."""
    muxer = MUXERS.get(path.suffix.lower())
    if not (muxer and chapters):
        return
    with (
        write_atomically(path) as temporary_path,
        av.open(f"file:{path}") as source,
        av.open(f"file:{temporary_path}", "w", format=muxer) as target,
    ):
        stream = target.add_stream_from_template(source.streams.audio[0], opaque=True)
        if muxer == "mp3":
            target.set_chapters(_build_id3_chapters(chapters, seconds))
        else:
            target.metadata.update(_build_vorbis_comments(chapters))
        for packet in source.demux(audio=0):
            if packet.size:
                packet.stream = stream
                target.mux(packet)


def _build_id3_chapters(chapters: Sequence[Chapter], seconds: float) -> list[Any]:
    ends = [*(start for start, _ in chapters[1:]), seconds]
    return [
        {
            "id": index,
            "start": round(1000 * start),
            "end": round(1000 * end),
            "time_base": Fraction(1, 1000),
            "metadata": {"title": title},
        }
        for index, ((start, title), end) in enumerate(zip(chapters, ends, strict=True))
    ]


def _build_vorbis_comments(chapters: Sequence[Chapter]) -> dict[str, str]:
    comments = {}
    for index, (start, title) in enumerate(chapters):
        comments[f"CHAPTER{index:03d}"] = format_timestamp(start)
        comments[f"CHAPTER{index:03d}NAME"] = title
    return comments


def format_timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds // 1000:02d}.{milliseconds % 1000:03d}"
