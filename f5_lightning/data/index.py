"""A manifest's rows as arrays: token ids, frame counts and offsets in the mel store.

A small manifest is reindexed at every start. A large manifest's index is cached, and the loader validates the audio.
When a large manifest moves, its token ids are reused and only its audio files are revalidated.
"""

import json
import logging
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import batched, chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from tqdm import tqdm

from f5_lightning.data.arrays import CHUNK_ROWS, Arrays, ArrayWriter
from f5_lightning.data.audio_keys import compute_audio_keys, compute_file_digest, hash_text
from f5_lightning.data.clip_list import ClipList, add_clips, find_duplicates
from f5_lightning.data.manifest import Clip, read_manifest
from f5_lightning.data.mel_store import MelStore
from f5_lightning.data.transcripts import Line, encode_transcripts, normalize_transcript, tokenize_clip
from f5_lightning.errors import InputError, RowErrors
from f5_lightning.files import PARTIAL_SUFFIX, write_text
from f5_lightning.locks import hold_lock
from f5_lightning.text.frontend import TextFrontend, build_token_list
from f5_lightning.text.tokenizer import Tokenizer, TokenizerState

FORMAT_VERSION = 1
LARGE_MANIFEST_BYTES = 16_000_000
PROBE_ROWS = 1000
TEXT_ARRAYS = ("ids", "ids_ends", "text_sums")
AUDIO_ERROR_HINT = (
    "Correct or remove them, or let `f5-lightning prepare` drop them. "
    "A relative audio path starts from the manifest's directory."
)
log = logging.getLogger(__name__)


def is_large(manifest: Path) -> bool:
    return manifest.is_file() and manifest.stat().st_size > LARGE_MANIFEST_BYTES


def scan_transcripts(manifest: Path, tokenizer: Tokenizer, cache_dir: Path) -> list[str]:
    """Fit `tokenizer` to the transcripts and labels of `manifest`, and return the corpus's token list."""
    if not is_large(manifest):
        return _fit_tokenizer(manifest, tokenizer)

    def get_cache_path(format_name: Callable[..., str]) -> Path:
        state = tokenizer.to_state().model_dump(exclude={"languages", "datasets"})
        sample_lines = [
            normalize_transcript(clip, tokenizer.config) for clip in islice(read_manifest(manifest), PROBE_ROWS)
        ]
        return cache_dir / f"{format_name('text', manifest, state, sample_lines)}.json"

    def write_cache(stat_path: Path) -> None:
        content_path = get_cache_path(_format_content_name)
        if content_path.exists():
            write_text(stat_path, content_path.read_text())
            return
        tokens = _fit_tokenizer(manifest, tokenizer)
        # A resumed run starts with the fitted tokenizer state, which changes the cache paths.
        for path in (get_cache_path(_format_content_name), content_path, get_cache_path(_format_stat_name), stat_path):
            write_text(path, json.dumps({"text": tokenizer.to_state().to_dict(), "tokens": tokens}))

    cached = json.loads(_create_if_missing(get_cache_path(_format_stat_name), write_cache).read_text())
    stored = TokenizerState.from_dict(cached["text"], f"the index in {cache_dir}")
    tokenizer.restore_state(stored)
    tokenizer.languages = stored.languages
    tokenizer.datasets = stored.datasets
    return cached["tokens"]


def open_index(manifest: Path, frontend: TextFrontend, store: MelStore) -> Arrays:
    if not is_large(manifest):
        with TemporaryDirectory() as temporary:
            # Process text first: text errors are detected quickly, while the audio may take hours.
            _add_text(Path(temporary), manifest, frontend)
            _add_audio(Path(temporary), store)
            return Arrays(Path(temporary), mapped=False)

    def write_index(directory: Path) -> None:
        partial = directory.with_suffix(PARTIAL_SUFFIX)
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        pointer = store.directory / f"{_format_content_name('index', manifest, *settings)}.txt"
        try:
            source_index = store.directory / pointer.read_text() if pointer.exists() else None
            if source_index and source_index.is_dir():
                _copy_text(partial, manifest, source_index)
            else:
                _add_text(partial, manifest, frontend)
            _add_audio(partial, store)
            for path in partial.iterdir():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            partial.rename(directory)
            write_text(pointer, directory.name)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    # `sample_tokens` invalidates the index when a plugin or library changes the tokenization.
    sample_tokens = [tokenize_clip(clip, frontend.tokenizer) for clip in islice(read_manifest(manifest), PROBE_ROWS)]
    settings = (frontend.tokenizer.to_state().to_dict(), frontend.vocabulary.tokens, store.max_gb, sample_tokens)
    directory = _create_if_missing(store.directory / _format_stat_name("index", manifest, *settings), write_index)
    store.count_stored_bytes()  # raises InputError if the store is corrupt
    return Arrays(directory)


def _format_stat_name(kind: str, manifest: Path, *settings: Any) -> str:
    status = manifest.stat()
    return _format_hashed_name(kind, [str(manifest.absolute()), status.st_size, status.st_mtime_ns, *settings])


def _format_content_name(kind: str, manifest: Path, *settings: Any) -> str:
    return _format_hashed_name(kind, [compute_file_digest(manifest), *settings])


def _format_hashed_name(kind: str, key_parts: list[Any]) -> str:
    return f"{kind}_v{FORMAT_VERSION}_{hash_text(json.dumps(key_parts, sort_keys=True)):016x}"


def _create_if_missing(path: Path, create: Callable[[Path], None]) -> Path:
    if not path.exists():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with hold_lock(path.with_suffix(".lock"), f"the process that is writing the index {path}"):
                if not path.exists():
                    log.info("Reading a large manifest once, into %s", path)
                    create(path)
        except OSError as error:
            raise InputError(f"{path}: cannot write the index: {error.strerror}. Set data.cache_dir.") from error
    return path


def _track_progress(clips: Iterable[Clip], stage: str) -> Iterable[Clip]:
    return tqdm(clips, stage, unit="row", unit_scale=True, delay=5, disable=None)


def _fit_tokenizer(manifest: Path, tokenizer: Tokenizer) -> list[str]:
    languages = set()
    datasets = set()

    def iter_lines() -> Iterator[Line]:
        for clip in _track_progress(read_manifest(manifest), "Symbols"):
            line = normalize_transcript(clip, tokenizer.config)
            languages.add(line[1] or "")
            datasets.add(clip.dataset)
            yield line

    tokenizer.fit_corpus(iter_lines())
    first = next(read_manifest(manifest), None)
    if first:
        tokenize_clip(first, tokenizer)  # reports the line number if the manifest has the wrong text type
    tokens = build_token_list(tokenizer, iter_lines())
    tokenizer.languages = sorted(languages)
    tokenizer.datasets = sorted(datasets)
    return tokens


def _add_text(directory: Path, manifest: Path, frontend: TextFrontend) -> None:
    id_type = np.min_scalar_type(len(frontend.vocabulary.tokens))
    with ArrayWriter(directory) as writer:
        for chunk in batched(
            encode_transcripts(_track_progress(read_manifest(manifest), "Text"), frontend), CHUNK_ROWS
        ):
            add_clips(writer, [clip for clip, _ in chunk])
            ids = np.fromiter(chain.from_iterable(ids for _, ids in chunk), id_type)
            writer.add_rows("ids", ids, [len(ids) for _, ids in chunk], id_type)
            writer.add_values("text_sums", [zlib.crc32(clip.text.encode()) for clip, _ in chunk], np.uint32)


def _copy_text(directory: Path, manifest: Path, source_index: Path) -> None:
    """Copy the text arrays from `source_index`, the index of the same manifest at another path."""
    for path in source_index.iterdir():
        if path.stem in TEXT_ARRAYS:
            shutil.copyfile(path, directory / path.name)
    with ArrayWriter(directory) as writer:
        for chunk in batched(_track_progress(read_manifest(manifest), "Paths"), CHUNK_ROWS):
            add_clips(writer, chunk)


def _add_audio(directory: Path, store: MelStore) -> None:
    # The caller deletes or renames `directory`, which Windows refuses while a traceback keeps its files mapped.
    with closing(Arrays(directory)) as arrays:
        _write_audio_columns(directory, ClipList(arrays), store)


def _write_audio_columns(directory: Path, clips: ClipList, store: MelStore) -> None:
    errors = RowErrors()

    def report_error(index: int, problem: str) -> None:
        errors.add_error(f"{clips[index].source_location}: {problem}")

    for index, first in find_duplicates(clips.arrays["id_hashes"]):
        if clips[index].id == clips[first].id:
            report_error(
                index,
                f"the id '{clips[index].id}' is already on line {clips[first].source_location.rpartition(':')[2]}",
            )
    errors.raise_if_any()
    keys = compute_audio_keys((clip.audio for clip in _track_progress(clips, "Files")), report_error)
    errors.raise_if_any(AUDIO_ERROR_HINT)
    record_indices = store.ensure_records(keys, clips, report_error)
    errors.raise_if_any(AUDIO_ERROR_HINT)
    records = store.records
    for index in np.flatnonzero(records["missing_seconds"][record_indices]).tolist():
        report_error(index, f"the audio is cut short by {records['missing_seconds'][record_indices[index]]:.1f} s")
    errors.raise_if_any(AUDIO_ERROR_HINT)
    with ArrayWriter(directory) as writer:
        writer.add_values("key", keys, np.uint64)
        for name in ("start", "frames", "seconds", "loudness"):
            writer.add_values(name, records[name][record_indices], records.dtype[name])
