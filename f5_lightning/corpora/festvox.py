"""A Festvox voice, such as CMU ARCTIC: `etc/txt.done.data` with rows like `( id "text" )`, and `wav/<id>.wav`."""

import re
from collections.abc import Iterator
from pathlib import Path

from f5_lightning.corpora.source import Entry, SourceDirectory, build_error_entry, read_first_lines, resolve_audio_name
from f5_lightning.data.manifest import parse_clip_row
from f5_lightning.files import read_lines

NAME = "a Festvox voice"
INDEX = "txt.done.data"
_ROW = re.compile(r'\s*\(\s*([^\s"]+)\s+"(.*)"\s*\)\s*')
_STRESS_MARK = re.compile(r"\+(?=[аеёиоуыэюя])", re.IGNORECASE)


def find_inputs(directory: SourceDirectory) -> list[Path]:
    settings = directory.find_child("etc")
    if settings and not directory.explicit_file and (settings / INDEX).is_file():
        return [settings / INDEX]
    return [
        path
        for path in directory.list_index_candidates(re.escape(INDEX))
        if any(map(_ROW.fullmatch, read_first_lines(path)))
    ]


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    voice = path.parents[1] if path.parent.name == "etc" else path.parent
    for number, line in read_lines(path, "list of prompts"):
        source_location = f"{path}:{number}"
        match = _ROW.fullmatch(line)
        if match:
            name, quoted = match.groups()
            row = {
                "id": directory.qualify_id(name),
                "audio": resolve_audio_name(name, voice / "wav", voice),
                "text": _clean_quoted_text(quoted),
                "speaker": voice.name,
            }
            yield Entry(*parse_clip_row(row, str(voice), source_location))
        elif line.strip() and not line.lstrip().startswith(";"):
            yield build_error_entry(source_location, 'this line does not have the form ( id "text" )')


def _clean_quoted_text(quoted: str) -> str:
    """Unescape `quoted` and remove Russian stress marks (`+`), which would be verbalized as a plus sign."""
    return _STRESS_MARK.sub("", re.sub(r"\\(.)", r"\1", quoted)).strip()
