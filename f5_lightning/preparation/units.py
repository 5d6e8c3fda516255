"""`units fit` and `units encode`: a codebook from a sample of a corpus, and a manifest of unit transcripts."""

import heapq
import json
import logging
import math
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from tqdm import tqdm

from f5_lightning.acceleration.devices import choose_device
from f5_lightning.audio.io import Waveform, read_header_seconds
from f5_lightning.audio.location import Location
from f5_lightning.corpora.source import Entry
from f5_lightning.data.audio_keys import compute_audio_keys, hash_text
from f5_lightning.data.clip_list import find_duplicates
from f5_lightning.data.manifest import Clip, read_manifest, write_manifest
from f5_lightning.errors import MAX_LISTED_ITEMS, InputError, format_list, import_extra
from f5_lightning.files import write_atomically, write_lines, write_text
from f5_lightning.outputs import OverwriteGuard
from f5_lightning.preparation.options import FitFlags
from f5_lightning.preparation.untranscribed import load_speech_segments, read_entries
from f5_lightning.text.codebook import Codebook, UnitSettings
from f5_lightning.text.subwords import train_bpe
from f5_lightning.text.symbols import UNITS_PREFIX
from f5_lightning.units.encoder import SAMPLE_RATE, SpeechEncoder, UnitTranscriber
from f5_lightning.units.unit_ids import DiscreteSSLTokenizer

FRAMES_PER_SECOND = 50
FRAMES_PER_CLUSTER = 200
BATCH_FRAMES = 4096
# Otherwise the spaces between units, and the scripts that their characters happen to have, would prevent merges.
UNIT_BPE_OPTIONS = {"split_by_whitespace": False, "split_by_unicode_script": False, "split_by_number": False}
SHARD_SECONDS = 600
log = logging.getLogger(__name__)


def fit_units(config: FitFlags) -> list[Path]:
    """Write one codebook for each layer, and return their paths."""
    if config.subwords and config.subwords <= 2 * config.clusters + 2:
        raise InputError(f"--subwords must be above {2 * config.clusters + 2}: each unit alone takes two pieces.")
    cluster = import_extra("sklearn.cluster", "units")
    encoder = SpeechEncoder(config.encoder, config.layers, choose_device(config.device))
    paths = [config.output / f"layer_{layer}.safetensors" for layer in encoder.layers]
    existing_paths = [path for path in paths if path.exists()]
    if existing_paths:
        raise InputError(f"{existing_paths[0]} exists, and manifests may depend on it. Choose a new --output.")
    clips = list(_sample_waveforms(config))
    features = tqdm(encoder.extract_features(clips), "Features", len(clips), disable=None)
    states = [state.half().cpu().numpy() for _, state in features]
    counts = [state.shape[1] for state in states]
    if sum(counts) < config.clusters:
        raise InputError(f"{config.source} gives {sum(counts)} frames, too few for {config.clusters} clusters.")
    for column, (layer, path) in enumerate(zip(encoder.layers, paths, strict=True)):
        kmeans = cluster.MiniBatchKMeans(config.clusters, batch_size=BATCH_FRAMES, random_state=config.seed)
        kmeans.fit(np.concatenate([state[column] for state in states], dtype=np.float32))
        settings = UnitSettings(
            encoder=encoder.name, encoder_checksum=encoder.checksum, layer=layer, deduplicate=not config.keep_repeats
        )
        units_by_clip = np.split(kmeans.labels_, np.cumsum(counts)[:-1])
        subwords = _train_subwords(units_by_clip, config) if config.subwords else b""
        with write_atomically(path) as partial:
            partial.write_bytes(Codebook(settings, kmeans.cluster_centers_, subwords).to_bytes())
        log.info("Fitted %d units to %d frames: %s", config.clusters, sum(counts), path)
    return paths


def _sample_waveforms(config: FitFlags) -> Iterator[Waveform]:
    """Select clips by id hash, so that the sample is independent of the corpus order."""
    frames = config.max_frames or FRAMES_PER_CLUSTER * config.clusters
    remaining_samples = frames * SAMPLE_RATE // FRAMES_PER_SECOND
    count = math.ceil(remaining_samples / SAMPLE_RATE * 4)
    rng = np.random.default_rng(config.seed)
    clips = heapq.nsmallest(
        count, read_entries(config.source), lambda candidate: hash_text(f"{config.seed} {candidate.clip.id}")
    )
    unusable_count = 0
    for number, entry in enumerate(clips):
        try:
            segments = load_speech_segments(entry)
        except InputError as error:
            unusable_count += 1
            if unusable_count <= MAX_LISTED_ITEMS:
                log.warning("%s is left out: %s", entry.clip.source_location, error)
            continue
        clip_budget = remaining_samples / (len(clips) - number)  # so that one long recording does not fill the sample
        for index in rng.permutation(len(segments)):
            if min(remaining_samples, clip_budget) > 0:
                _, waveform = segments[index]
                yield waveform.copy()
                remaining_samples -= len(waveform)
                clip_budget -= len(waveform)
        if remaining_samples <= 0:
            return


def _train_subwords(clips: list[NDArray[np.int32]], config: FitFlags) -> bytes:
    assert config.subwords
    rows = [torch.from_numpy(units) for units in clips]
    if not config.keep_repeats:
        rows = [row.unique_consecutive() for row in rows]
    all_units = list(torch.arange(config.clusters)[:, None])
    texts = DiscreteSSLTokenizer([config.clusters]).textify([row.tolist() for row in rows + all_units])
    return train_bpe(texts, config.subwords, [], max_sentence_length=1 << 15, **UNIT_BPE_OPTIONS)


def encode_corpus(source: Path, output: Path, transcriber: UnitTranscriber) -> int:
    """Return the row count. Completed shards are cached next to `output`, so a killed call resumes when repeated."""
    if output.exists() and (output.is_dir() or not next(read_manifest(output)).text.startswith(UNITS_PREFIX)):
        raise InputError(f"{output} exists and holds no units. Pass a new .tsv file as --output.")
    report = output.with_suffix(".left_out.txt")
    outputs = OverwriteGuard("units", hint="Pass a new .tsv file as --output.")
    outputs.check_paths([report], inputs=[source])
    total = _count_valid_entries(source)
    directory = output.with_name(f".{output.name}.parts")
    paths = []
    for entries in _group_into_shards(tqdm(read_entries(source), "Units", total, unit="clip", disable=None)):
        keys = compute_audio_keys((entry.clip.audio for entry in entries), lambda *_: None).tolist()
        rows = [(*entry.clip[:-1], entry.problem) for entry in entries]
        serialized = repr([transcriber.codebook.name, rows, keys])
        paths.append(directory / f"{xxhash.xxh3_128_hexdigest(serialized.encode())}.json")
        if not paths[-1].exists():
            write_text(paths[-1], json.dumps(_encode_entries(entries, transcriber)))

    def read_shard_rows(key: str) -> Iterator[list[str]]:
        return (row for path in paths for row in json.loads(path.read_text())[key])

    skipped = [": ".join(row) for row in read_shard_rows("left_out")]
    count = sum(1 for _ in read_shard_rows("rows"))
    if not count:
        shutil.rmtree(directory, ignore_errors=True)
        raise InputError(f"{source} has no usable speech:\n{format_list(skipped)}")
    write_manifest(output, (Clip(*row) for row in read_shard_rows("rows")))
    report.unlink(missing_ok=True)
    if skipped:
        write_lines(report, skipped)
        outputs.record_files(report)
        log.warning("%d clip(s) are left out, and listed in %s:\n%s", len(skipped), report, format_list(skipped))
    shutil.rmtree(directory)
    return count


def _count_valid_entries(source: Path) -> int:
    """Count the valid entries and check for duplicate ids before any audio is processed."""
    hashes = np.fromiter((hash_text(entry.clip.id) for entry in read_entries(source) if not entry.problem), np.uint64)
    for duplicate_indices in find_duplicates(hashes):
        usable = (entry.clip for entry in read_entries(source) if not entry.problem)
        first, second = (clip for index, clip in enumerate(usable) if index in duplicate_indices)
        raise InputError(
            f"{second.source_location}: the id '{second.id}' is already that of "
            f"{first.source_location}. Rename or remove one."
        )
    return len(hashes)


def _group_into_shards(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    shard = []
    seconds = 0.0
    for entry in entries:
        span = Location.from_string(entry.clip.audio)
        shard.append(entry)
        seconds += max(1.0, (span.end or read_header_seconds(entry.clip.audio)) - span.start)
        if seconds >= SHARD_SECONDS:
            yield shard
            shard = []
            seconds = 0.0
    if shard:
        yield shard


def _encode_entries(entries: list[Entry], transcriber: UnitTranscriber) -> dict[str, list[tuple[str, ...]]]:
    segments = []
    skipped = []
    for entry in entries:
        try:
            segments += load_speech_segments(entry)
        except InputError as error:
            skipped.append((entry.clip.source_location, str(error)))
    texts = transcriber.transcribe_clips([waveform for _, waveform in segments])
    rows = [clip._replace(text=text) for (clip, _), text in zip(segments, texts, strict=True)]
    return {"rows": [*rows], "left_out": [*skipped]}
