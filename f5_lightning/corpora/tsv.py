"""The native TSV manifest format."""

from collections.abc import Iterator
from pathlib import Path

from f5_lightning.corpora.source import Entry, SourceDirectory, read_first_lines
from f5_lightning.data.manifest import MANIFEST, read_manifest_rows
from f5_lightning.errors import InputError
from f5_lightning.text.symbols import UNITS_PREFIX

NAME = "a TSV manifest"


def find_inputs(directory: SourceDirectory) -> list[Path]:
    manifests = [path for path in directory.list_index_candidates(r".*\.[tc]sv") if _is_manifest(path)]
    if any(path.suffix.lower() == ".tsv" for path in manifests):  # a CSV beside it is most likely a copy
        manifests = [path for path in manifests if path.suffix.lower() == ".tsv"]
    splits = [path for path in manifests if path.stem.lower() == "train" or directory.infer_split(path)]
    return splits if any(path.stem.lower() == "train" for path in manifests) else manifests


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    split = directory.infer_split(path)
    return (
        Entry(clip._replace(id=directory.qualify_id(clip.id)), problem, split)
        for clip, problem in read_manifest_rows(path)
    )


def _is_manifest(path: Path) -> bool:
    try:
        lines = read_first_lines(path)
    except InputError:
        if path.suffix.lower() == ".tsv":
            raise
        return False  # unrelated spreadsheets may be next to a corpus
    if any(f"\t{UNITS_PREFIX}" in line for line in lines):
        return False  # `units encode` made it from the audio beside it, which may have changed since
    return MANIFEST.detect_separator(lines) is not None
