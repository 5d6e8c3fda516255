"""Types and helpers shared by the importers: source directories and corpus entries."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from f5_lightning.data.manifest import Clip, ProblemKind, RowProblem
from f5_lightning.errors import InputError
from f5_lightning.files import AUDIO_SUFFIXES, is_audio, read_lines
from f5_lightning.tables import SNIFFED_LINES, is_blank

SPLIT_ALIASES = {
    "dev": "valid",
    "val": "valid",
    "valid": "valid",
    "validation": "valid",
    "test": "test",
    "eval": "test",
}
NO_TRANSCRIPT = RowProblem("there is no transcript", ProblemKind.EMPTY_TEXT)
_BINARY_SUFFIXES = (*AUDIO_SUFFIXES, ".tar", ".gz", ".parquet", ".arrow")


class Entry(NamedTuple):
    clip: Clip
    problem: str = ""
    split: str = ""
    """Either "valid" or "test" if the corpus assigns the clip to a held-out split."""
    is_recording: bool = False
    """Whether this is an unsegmented recording, which may be split into clips."""


class SourceDirectory:
    """A directory at or below a source's `root`. If `explicit_file` is set, only that file is matched.

    `output` is the directory that is being prepared. It is never searched, and audio is unpacked into it.
    """

    def __init__(self, path: Path, root: Path, explicit_file: Path | None = None, output: Path | None = None) -> None:
        self.path = path
        self.root = root
        self.explicit_file = explicit_file
        self.output = output
        with os.scandir(path) as iterator:  # skip hidden files, such as macOS's ._ files
            entries = sorted((entry.name, entry.is_dir()) for entry in iterator if not entry.name.startswith("."))
        self.subdirectories = [path / name for name, is_directory in entries if is_directory]
        self.files = [name for name, is_directory in entries if not is_directory]
        self._names_by_lowercase = {name.lower(): name for name, _ in entries}

    @cached_property
    def recursive_audio_paths(self) -> list[str]:
        """The relative paths of all audio files at any depth."""
        audio_paths = []
        visited = {self.output.resolve()} if self.output else set()
        for parent, directories, files in os.walk(self.path, followlinks=True):
            current_directory = Path(parent)
            visited.add(current_directory.resolve())  # symlinks can form cycles
            directories[:] = [
                name for name in directories if name[0] != "." and (current_directory / name).resolve() not in visited
            ]
            prefix = "" if current_directory == self.path else f"{current_directory.relative_to(self.path).as_posix()}/"
            audio_paths += [prefix + name for name in files if name[0] != "." and name.lower().endswith(AUDIO_SUFFIXES)]
        return audio_paths

    def find_child(self, name: str) -> Path | None:
        """Return the file or directory called `name`, ignoring case."""
        actual_name = self._names_by_lowercase.get(name.lower())
        return self.path / actual_name if actual_name else None

    def match_files(self, pattern: str) -> list[Path]:
        """Return the files whose names match `pattern`, ignoring case."""
        names = [self.explicit_file.name] if self.explicit_file else self.files
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        return [self.path / name for name in names if matches(name)]

    def list_index_candidates(self, pattern: str) -> list[Path]:
        """Return the files to detect by content: those that match `pattern`, or `explicit_file` under any name."""
        if not self.explicit_file:
            return self.match_files(pattern)
        return [] if self.explicit_file.suffix.lower() in _BINARY_SUFFIXES else [self.explicit_file]

    def qualify_id(self, name: str) -> str:
        """Prefix `name` with the relative directory path, to make it unique within the source."""
        return name if self.path == self.root else f"{self.path.relative_to(self.root).as_posix()}/{name}"

    def infer_split(self, index: Path) -> str:
        """Infer the split of `index` from path components such as dev-clean and test.tsv."""
        names = index.relative_to(self.root).parts
        words = [word for name in names for word in re.split("[-_.]", name)]
        return next((SPLIT_ALIASES[word] for word in words if word in SPLIT_ALIASES), "")


def read_first_lines(path: Path) -> list[str]:
    lines = (line for _, line in read_lines(path, "index of the corpus") if not is_blank(line))
    return list(islice(lines, SNIFFED_LINES))


def resolve_audio_name(name: str, *directories: Path) -> str:
    """Like `resolve_index_path`, for a name that may lack its suffix."""
    if is_audio(name):
        return resolve_index_path(name, *directories)
    paths = (resolve_index_path(name + suffix, *directories) for suffix in (*AUDIO_SUFFIXES, ".WAV"))
    return next((path for path in paths if os.path.isfile(path)), str(directories[0] / f"{name}.wav"))  # noqa: PTH113


def resolve_index_path(name: str, *directories: Path) -> str:
    """Resolve `name` against the first of `directories` that contains it, defaulting to the first directory."""
    paths = [directory / name for directory in directories]
    return str(next((path for path in paths if os.path.exists(path)), paths[0]))  # noqa: PTH110 - this never raises


def list_search_directories(index: Path) -> list[Path]:
    """Recipes write paths relative to their working directory, which is usually an ancestor of `index`."""
    return [*index.parents[:4], Path.cwd()]


def load_transcript_entry(clip: Clip, path: Path | None, **entry_fields: Any) -> Entry:
    if path is None or not path.exists():
        return Entry(clip, NO_TRANSCRIPT, **entry_fields)
    try:
        text = " ".join(line for _, line in read_lines(path, "transcript"))
    except InputError as error:
        return Entry(clip, str(error), **entry_fields)
    return Entry(clip._replace(text=text, source_location=str(path)), **entry_fields)


def parse_json_object(content: str | bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def read_json_lines(path: Path) -> Iterator[tuple[str, dict[str, Any] | None]]:
    lines = read_lines(path, "index of the corpus")
    return ((f"{path}:{number}", parse_json_object(line)) for number, line in lines if not is_blank(line))


def stringify_values(values: Mapping[str, Any]) -> dict[str, str]:
    return {key: "" if value is None else str(value).strip() for key, value in values.items()}


@cache
def to_language_code(language: str | None) -> str:
    """Some corpora write "English" where the text front end expects "en"."""
    from babel import Locale

    return next((code for code, name in Locale("en").languages.items() if name == language), language or "")


def normalize_uppercase_text(text: str) -> str:
    """Convert all-uppercase, unpunctuated text (LibriSpeech) to resemble synthesis input. Other text is unchanged."""
    if not text.isupper():
        return text
    return text.lower() if text[-1] in ".!?" else f"{text.lower()}."


def build_error_entry(source_location: str, problem: str) -> Entry:
    return Entry(Clip("", "", "", source_location=source_location), problem)
