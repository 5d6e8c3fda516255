"""Text file reading, and atomic file writing."""

import gzip
import os
import platform
import re
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path

from f5_lightning.errors import InputError

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".m4b", ".aac", ".aiff", ".aif", ".webm", ".mp4"),
    *(".sph", ".g722", ".gsm"),
)
PARTIAL_SUFFIX = ".partial"
_PARTIAL_NAME = re.compile(r"\..+\.(?:(?P<machine>[0-9a-f]{8})-)?(?P<process>\d{1,9})\.partial")
STALE_AFTER_SECONDS = 24 * 3600


def read_lines(path: Path, role: str) -> Iterator[tuple[int, str]]:
    """Yield the 1-based number and the text of each line of a UTF-8 file. `role` names the file in errors."""
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            for line_number, line in enumerate(file, start=1):
                if "\0" in line or not _is_unicode(line):
                    raise InputError(
                        f"{path}:{line_number}: the {role} is not UTF-8 text. Save it with the encoding UTF-8."
                    )
                yield line_number, line.removesuffix("\n")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the {role} is damaged ({error}). Copy it again.") from error
    except OSError as error:
        raise InputError(f"{path}: cannot read the {role}: {error.strerror}. Check the path.") from error


def _is_unicode(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True


def is_audio(name: str) -> bool:
    return name.strip('" ').partition("#t=")[0].lower().endswith(AUDIO_SUFFIXES)


def strip_audio_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(AUDIO_SUFFIXES) else name


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which then atomically replaces `path`.

    It is in the same directory, because a rename is atomic only within one filesystem.
    """
    partial = path.with_name(f".{path.name}.{_get_host_id()}-{os.getpid()}{PARTIAL_SUFFIX}")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_stale_partials_once(path.parent.absolute())
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_stale_partials(directory: Path) -> None:
    """Delete the partial files that killed processes left in `directory`."""
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            match = _PARTIAL_NAME.fullmatch(entry.name)
            with suppress(OSError):  # another process already deleted it, or another user owns it
                if match and _is_stale(Path(entry), match["machine"], int(match["process"])):
                    Path(entry).unlink()


# Listing the directory for each written file would be quadratic.
_remove_stale_partials_once = lru_cache(maxsize=1024)(remove_stale_partials)


def _is_stale(partial: Path, host_id: str | None, pid: int) -> bool:
    import psutil

    if host_id in (None, _get_host_id()):
        return not psutil.pid_exists(pid)
    # Processes on another node are not visible, so the file's age is the only criterion.
    return time.time() - partial.stat().st_ctime > STALE_AFTER_SECONDS


@cache
def _get_host_id() -> str:
    """Identify the PID namespace: a host, or a container on it."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return f"{zlib.crc32(f'{platform.node()} {namespace}'.encode()):08x}"


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with (
        write_atomically(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file,
    ):
        file.writelines(f"{line}\n" for line in lines)
