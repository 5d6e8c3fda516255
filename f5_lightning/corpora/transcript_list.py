"""A text file with one transcript per line, as `id: text` or tab-separated. Used by Asterisk's prompts and MLS."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from f5_lightning.corpora.source import Entry, SourceDirectory, build_error_entry, read_first_lines
from f5_lightning.data.manifest import Clip, parse_clip_row
from f5_lightning.errors import InputError
from f5_lightning.files import AUDIO_SUFFIXES, is_audio, read_lines, strip_audio_suffix

NAME = "a list of transcripts"
_FILE_PATTERN = r".*\.(txt|tsv|lst|list)(\.gz)?"
_ROW = re.compile(r"([^:\t]+)[:\t]([^\t]*)")
# Two words, or some letters of a script that may have no spaces. A list of speakers or durations has neither.
_SENTENCE = re.compile(r"[^\W\d]\W* [^\W\d]|[^\W\d\x00-\u024f]{4}")
_COMMENT_PREFIXES = (";", "#")


def find_inputs(directory: SourceDirectory) -> list[Path]:
    audio_stems = {strip_audio_suffix(name) for name in directory.files if is_audio(name)}
    paths = directory.match_files(_FILE_PATTERN) or directory.list_index_candidates(_FILE_PATTERN)
    candidates = [path for path in paths if strip_audio_suffix(path.stem) not in audio_stems]
    lists = [path for path in candidates if _is_transcript_list(path, is_named=bool(directory.explicit_file))]
    if not lists:
        return []
    recordings = _Recordings(directory)
    return [path for path in lists if _has_matching_audio(path, recordings)]


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    recordings = _Recordings(directory)
    split = directory.infer_split(path)
    for number, line in _read_data_lines(path):
        source_location = f"{path}:{number}"
        match = _ROW.fullmatch(line)
        if not match:
            yield build_error_entry(source_location, "this line does not have the form 'id: text'")
            continue
        name = strip_audio_suffix(match[1].strip())
        row = {"id": directory.qualify_id(name), "audio": recordings.find_audio(name), "text": match[2].strip()}
        clip, problem = parse_clip_row(row, str(directory.path), source_location)
        if not row["audio"]:
            clip = clip._replace(audio="")
            problem = "there is no audio for this transcript"
        yield Entry(clip, problem, split)
    lists = find_inputs(directory)
    if path == lists[-1] and not directory.explicit_file:
        listed = {recordings.find_audio(name) for list_path in lists for name in _read_clip_names(list_path)}
        for name, audio in recordings.by_path.items():
            if audio not in listed:
                yield Entry(Clip(directory.qualify_id(name), audio, "", source_location=audio), is_recording=True)


class _Recordings:
    """The audio files at or below a directory, indexed by relative path and its trailing parts, without extension."""

    def __init__(self, directory: SourceDirectory) -> None:
        self.by_path: dict[str, str] = {}
        self._by_path_suffix: dict[str, list[tuple[int, str]]] = defaultdict(list)
        for relative in sorted(directory.recursive_audio_paths, key=_rank_audio_format):
            self.by_path.setdefault(strip_audio_suffix(relative), str(directory.path / relative))
        for relative, audio in self.by_path.items():
            parts = relative.split("/")
            for depth in range(len(parts)):
                self._by_path_suffix["/".join(parts[depth:])].append((depth, audio))

    def find_audio(self, name: str) -> str:
        """Return the shallowest file whose path ends in `name`, or "" if there is no match or a tie."""
        matches = sorted(self._by_path_suffix.get(name.removeprefix("./"), []))
        is_tie = len(matches) > 1 and matches[0][0] == matches[1][0]
        return matches[0][1] if matches and not is_tie else ""


def _rank_audio_format(name: str) -> tuple[bool, int, str]:
    """Sort key that prefers G.722: the accompanying WAV of a prompt has half the bandwidth."""
    suffix = os.path.splitext(name)[1].lower()  # noqa: PTH122
    return suffix != ".g722", AUDIO_SUFFIXES.index(suffix), name


def _read_data_lines(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in read_lines(path, "list of transcripts"):
        if line.strip() and not line.lstrip().startswith(_COMMENT_PREFIXES):
            yield number, line.strip(" ")


def _read_clip_names(path: Path) -> list[str]:
    rows = (_ROW.fullmatch(line) for _, line in _read_data_lines(path))
    return [strip_audio_suffix(row[1].strip()) for row in rows if row]


def _is_transcript_list(path: Path, is_named: bool) -> bool:
    try:
        lines = [line for line in read_first_lines(path) if not line.lstrip().startswith(_COMMENT_PREFIXES)]
    except InputError:  # unrelated files may be next to a corpus
        return False
    rows = [row for row in map(_ROW.fullmatch, lines) if row and not is_audio(row[2])]
    sentences = {row[2] for row in rows if _SENTENCE.search(row[2])}
    return 2 * len(rows) > len(lines) and (is_named or 3 * len(sentences) > len(rows))


def _has_matching_audio(path: Path, recordings: _Recordings) -> bool:
    names = _read_clip_names(path)
    match_count = sum(bool(recordings.find_audio(name)) for name in names)
    return 2 * match_count > min(len(names), len(recordings.by_path))
