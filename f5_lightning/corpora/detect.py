"""Detects the corpus layout of a directory or file, and dispatches to its importer."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from f5_lightning.corpora import (
    audiofolder,
    common_voice,
    common_voice_spontaneous,
    css10,
    emilia,
    festvox,
    kaldi,
    lhotse_manifests,
    librispeech,
    libritts,
    ljspeech,
    mailabs,
    meta_file,
    shards,
    spreadsheet,
    transcript_list,
    tsv,
    unindexed_audio,
    upstream_corpus,
    vctk,
    zipvoice,
)
from f5_lightning.corpora.hub import download_dataset, is_on_hub
from f5_lightning.corpora.source import Entry, SourceDirectory
from f5_lightning.errors import InputError
from f5_lightning.files import is_audio, strip_audio_suffix
from f5_lightning.text.symbols import UNITS_PREFIX

# Ordered from specific to general: the first importer that finds inputs handles the directory and its subdirectories.
IMPORTERS = (
    common_voice,
    common_voice_spontaneous,
    festvox,
    kaldi,
    lhotse_manifests,
    emilia,
    vctk,
    librispeech,
    libritts,
    css10,
    meta_file,
    mailabs,
    ljspeech,
    upstream_corpus,
    audiofolder,
    zipvoice,
    tsv,
    shards,
    spreadsheet,
    transcript_list,
    unindexed_audio,
)
TRANSCRIPT_SUFFIXES = (".txt", ".lab", ".srt", ".vtt", ".textgrid", ".trn", ".trs")
INDEX_SUFFIXES = (*TRANSCRIPT_SUFFIXES, "", ".csv", ".tsv", ".json", ".jsonl", ".lst", ".list", ".data", ".xml", ".stm")
MAX_SCAN_BYTES = 4_000_000
MIN_MATCHED_CLIPS = 20
_CELL_DELIMITER = re.compile(r"""[\t|,;:"'<>()=]""")
log = logging.getLogger(__name__)


def import_corpus(source: Path, output: Path | None = None, expects_transcripts: bool = False) -> Iterator[Entry]:
    """Yield every entry at or below `source`, excluding the `output` directory, into which audio may be unpacked.

    With `expects_transcripts`, raise if all audio is untranscribed but a nearby text file names the clips.
    """
    if is_on_hub(source):
        source = download_dataset(source, output)
    if not source.exists():
        raise InputError(f"{source}: there is no such file or directory.")
    source = source.absolute()
    root = source if source.is_dir() else source.parent
    root_directory = SourceDirectory(root, root, None if source.is_dir() else source, output)
    pending = [root_directory]
    visited = {output.resolve()} if output else set()
    layouts: set[str] = set()
    unindexed: list[tuple[SourceDirectory, list[Path]]] = []
    unmatched_directories: list[SourceDirectory] = []
    indexed_directories = set()
    while pending:
        directory = pending.pop()
        importer, paths = _select_importer(directory)
        if importer is unindexed_audio:
            unindexed.append((directory, paths))
        elif importer:
            _log_layout_once(importer.NAME, source, layouts)
            for entry in (entry for path in paths for entry in importer.read_entries(path, directory)):
                if unindexed or pending:
                    indexed_directories.add(entry.clip.audio.rpartition(os.sep)[0])
                yield entry
            continue
        unmatched_directories.append(directory)
        if not directory.explicit_file:
            visited.add(directory.path.resolve())  # symlinks can form cycles
            subdirectories = [path for path in reversed(directory.subdirectories) if path.resolve() not in visited]
            pending += [SourceDirectory(path, source, None, output) for path in subdirectories]

    # Exclude directories whose audio is referenced by an index elsewhere.
    indexed = {Path(path).resolve() for path in indexed_directories} if unindexed else set()
    unindexed = [(directory, paths) for directory, paths in unindexed if directory.path.resolve() not in indexed]
    is_untranscribed = not layouts and not any(
        unindexed_audio.find_transcript_file(path, audio_directory)
        for audio_directory, paths in unindexed
        for path in paths
    )
    if expects_transcripts and unindexed and is_untranscribed:
        raise_if_transcribed(
            (path for _, paths in unindexed for path in paths), _iter_adjacent_files(unmatched_directories, output)
        )
    for directory, paths in unindexed:
        _log_layout_once(unindexed_audio.NAME, source, layouts)
        yield from (entry for path in paths for entry in unindexed_audio.read_entries(path, directory))
    if not layouts:
        names = ", ".join(importer.NAME for importer in IMPORTERS)
        raise InputError(f"{source}: found no audio and no corpus there. Unpack any archive. The layouts are: {names}.")


def _select_importer(directory: SourceDirectory) -> tuple[ModuleType | None, list[Path]]:
    for importer in IMPORTERS:
        paths = importer.find_inputs(directory)
        if paths:
            return importer, paths
    # An unrecognized explicit file is read as a manifest, so that the user gets the manifest parser's error message.
    paths = directory.list_index_candidates(".*") if directory.explicit_file else []
    return (tsv if paths else None), paths


def _iter_adjacent_files(directories: list[SourceDirectory], output: Path | None) -> Iterator[Path]:
    """Yield the files in `directories` and in the first one's parent: users often pass a corpus's `wavs/` directory."""
    top = directories[0]
    if not top.explicit_file:
        with suppress(OSError):
            directories = [*directories, SourceDirectory(top.path.parent, top.path.parent)]
    for directory in directories:
        if not output or directory.path.resolve() != output.resolve():
            yield from (path for path in map(directory.path.joinpath, directory.files) if path.is_file())


def _log_layout_once(layout: str, source: Path, logged_layouts: set[str]) -> None:
    if layout not in logged_layouts:
        logged_layouts.add(layout)
        log.info("Reading %s as %s.", source, layout)


def raise_if_transcribed(recordings: Iterable[Path], adjacent_files: Iterable[Path]) -> None:
    """Raise if `adjacent_files` may contain transcripts of `recordings`, so that ASR output does not replace them."""
    names = {path.stem for path in recordings}
    min_matches = min(MIN_MATCHED_CLIPS, len(names) / 2)
    match_counts: Counter[Path] = Counter()
    for path in adjacent_files:
        suffix = path.suffix.lower()
        if suffix in TRANSCRIPT_SUFFIXES and path.stem in names:
            match_counts[path.parent] += 1
            count = match_counts[path.parent]
        else:
            count = len(_extract_clip_names(path) & names) if suffix in INDEX_SUFFIXES else 0
        if count and count >= min_matches:
            raise InputError(
                f"{path} names the clips, so it may hold their transcripts, but it was not read. If it is outside "
                "the source, pass the directory that holds both. Otherwise, save the transcripts as a manifest with "
                "the columns id, audio and text. To have Whisper transcribe the audio instead, pass --transcribe."
            )


def _extract_clip_names(path: Path) -> set[str]:
    """Return candidate clip names: each cell, each line's first word, and any word with an audio suffix."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SCAN_BYTES)
    except OSError:
        return set()
    # Only ASCII must be preserved, so this works for any encoding, including UTF-16.
    text = content.replace(b"\0", b"").decode(errors="ignore").lstrip("\ufeff")
    if f"\t{UNITS_PREFIX}" in text:  # `units encode` made it from this audio
        return set()
    candidates = []
    for line in text.splitlines():
        words = line.split()
        cells = _CELL_DELIMITER.split(line)
        if len(words) > 1 or len(cells) > 1:  # a plain file list contains no transcripts
            candidates += [*words[:1], *cells, *filter(is_audio, words)]
    return {strip_audio_suffix(re.split(r"[/\\]", name)[-1].strip()) for name in candidates}
