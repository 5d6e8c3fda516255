"""`prepare`: import, segment, audit, split and write."""

import logging
import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from filelock import Timeout
from tqdm import tqdm

from f5_lightning.acceleration.devices import choose_device
from f5_lightning.asr.whisper import Recognizer
from f5_lightning.audio.io import read_header_seconds
from f5_lightning.audio.mel_settings import MelSettings
from f5_lightning.corpora.detect import import_corpus
from f5_lightning.corpora.hub import is_on_hub
from f5_lightning.corpora.source import Entry
from f5_lightning.data.limits import DEFAULT_MAX_GB, MAX_SECONDS, MIN_SECONDS
from f5_lightning.data.manifest import ProblemKind, RowProblem
from f5_lightning.data.mel_store import FEATURES_DIRECTORY, MelStore
from f5_lightning.data.transcripts import normalize_transcript
from f5_lightning.errors import InputError
from f5_lightning.files import write_lines
from f5_lightning.locks import hold_lock
from f5_lightning.preparation.asr_cache import TranscriptionCache
from f5_lightning.preparation.audit import REMOVED, Audit, sort_by_severity
from f5_lightning.preparation.config import PrepareConfig
from f5_lightning.preparation.meta import write_meta_file
from f5_lightning.preparation.prepared_directory import SPLITS, PreparedDirectory
from f5_lightning.preparation.report import summarize_audit, write_report
from f5_lightning.preparation.rows import Rows
from f5_lightning.preparation.segmentation import MAX_ALIGNED_SECONDS, segment_long_rows, segment_with_asr
from f5_lightning.preparation.split import OutputLocations, assign_splits
from f5_lightning.preparation.text_checks import flag_markup, flag_rate_outliers
from f5_lightning.preparation.transcript_check import TranscriptValidator, flag_asr_mismatches
from f5_lightning.text.frontend import build_token_list_from_counts
from f5_lightning.text.text_config import TextConfig
from f5_lightning.text.tokenizer import Tokenizer
from f5_lightning.text.vocabulary import write_token_list

OUTPUT_FILE_NAMES = ("tokens.txt", "dropped.txt", "flagged.txt", "report.html")
log = logging.getLogger(__name__)


def prepare_corpus(config: PrepareConfig) -> None:
    for source in config.sources:
        if not (source.exists() or is_on_hub(source)):
            raise InputError(f"{source}: there is no such file or directory.")
        if source.resolve() == config.output.resolve():
            raise InputError(f"{source} is both the source and the output. Choose a new directory as --output.")
    directory = PreparedDirectory(config.output, config.overwrite)
    directory.reserve_outputs(
        OUTPUT_FILE_NAMES if config.meta is None else (*OUTPUT_FILE_NAMES, "meta.txt"), config.sources
    )
    try:
        with hold_lock(
            directory.work_directory / "lock", f"the job that is preparing {config.output}", timeout_seconds=0
        ):
            shutil.rmtree(directory.work_directory / "rows", ignore_errors=True)  # left by a killed run
            try:
                _run_pipeline(config, directory)
            finally:
                shutil.rmtree(directory.work_directory / "rows", ignore_errors=True)
    except Timeout:
        raise InputError(f"{config.output} is being prepared by another job. Wait for that one.") from None


def _run_pipeline(config: PrepareConfig, directory: PreparedDirectory) -> None:
    tokenizer = Tokenizer(config.text)
    phonemizer = _build_phonemizer(config)
    directory.collect_corrections()
    audit = _run_audit(config, directory, tokenizer)
    locations = OutputLocations(audit, assign_splits(audit, directory.previous_id_hashes, tokenizer))
    audit.flagged = {
        index: finding._replace(output_location=locations[index]) for index, finding in audit.flagged.items()
    }
    _write_findings(audit, locations, directory)
    summary = "\n".join(summarize_audit(audit, locations.splits))
    if not audit.kept.any():
        raise InputError(f"No clip can be used.\n{summary}")

    split_masks = {name: audit.kept & (locations.splits == split_index) for split_index, name in enumerate(SPLITS)}
    clips_by_split = {
        name: (clip for _, clip in audit.iter_kept_rows(mask)) for name, mask in split_masks.items() if mask.any()
    }
    directory.write_manifests(clips_by_split, audit.source.column_count)
    write_token_list(directory.path / "tokens.txt", build_token_list_from_counts(audit.symbols, tokenizer))
    directory.overwrite_guard.record_files(directory.path / "tokens.txt")
    if config.meta is not None:
        if phonemizer:
            phonemizer.fit_corpus(normalize_transcript(clip, phonemizer.config) for _, clip in audit.iter_kept_rows())
        write_meta_file((clip for _, clip in audit.iter_kept_rows()), config, phonemizer)
        directory.overwrite_guard.record_files(directory.path / "meta.txt")
    overrides = shlex.join(_build_training_overrides(config, list(clips_by_split)))
    log.info("%s\nReport: %s\nTrain with: %s", summary, config.output / "report.html", overrides)


def _run_audit(config: PrepareConfig, directory: PreparedDirectory, tokenizer: Tokenizer) -> Audit:
    asr_cache = TranscriptionCache(
        Recognizer(config.asr_model, choose_device(config.device)), directory.work_directory / "heard.jsonl"
    )
    store = MelStore(config.audio, directory.path / FEATURES_DIRECTORY, config.max_cache_gb)
    entries = _apply_corrections(_read_all_sources(config, asr_cache), directory)
    audit = Audit(Rows(entries, directory.work_directory / "rows/whole"), config, store)
    audit.check_audio()
    validator = TranscriptValidator(audit, directory.work_directory / "aligner.pt")
    segments = segment_long_rows(audit, validator.aligner, asr_cache)
    if segments:
        audit = Audit(
            Rows(_substitute_segments(audit.source, segments, directory), directory.work_directory / "rows/cut"),
            config,
            store,
        )
        audit.check_audio()
        audit.notes.append(f"{len(segments)} long row(s) were cut into {sum(map(len, segments.values()))} clips.")
    if audit.too_long_rows:
        reason = validator.skip_reason or f"it takes up to {MAX_ALIGNED_SECONDS:g} s, with a text that fits"
        audit.notes.append(
            f"The aligner did not cut {len(audit.too_long_rows)} long row(s), because {reason}. "
            "With --transcribe, Whisper cuts them."
        )

    tokenizer.fit_corpus(normalize_transcript(clip, config.text) for _, clip in audit.iter_kept_rows())
    audit.check_text(tokenizer)
    audit.check_duplicates(tokenizer)
    flag_markup(audit, validator.aligner)
    if config.check_asr:
        flag_asr_mismatches(audit, asr_cache, validator.aligner)
    validator.flag_mismatches(audit)
    flag_rate_outliers(audit)
    if config.drop_flagged:
        audit.drop_flagged(tokenizer, exempt_ids=directory.corrections)
    return audit


def _write_findings(audit: Audit, locations: OutputLocations, directory: PreparedDirectory) -> None:
    for name, findings in (("dropped.txt", audit.dropped), ("flagged.txt", sort_by_severity(audit.flagged.values()))):
        write_lines(directory.path / name, (finding.format_line() for finding in findings))
        directory.overwrite_guard.record_files(directory.path / name)
    write_report(directory.path / "report.html", audit, locations)
    directory.overwrite_guard.record_files(directory.path / "report.html")


def _build_training_overrides(config: PrepareConfig, splits: list[str]) -> list[str]:
    overrides = [f"data.{name}_manifest={config.output / name}.tsv" for name in splits if name != "test"]
    overrides += [f"audio.{key}={value}" for key, value in config.audio if value != getattr(MelSettings(), key)]
    if config.min_seconds != MIN_SECONDS:
        overrides.append(f"data.min_seconds={config.min_seconds}")
    if config.max_seconds != MAX_SECONDS:
        overrides.append(f"data.max_seconds={config.max_seconds}")
    if config.max_cache_gb != DEFAULT_MAX_GB:
        overrides.append(f"data.max_cache_gb={config.max_cache_gb}")
    return overrides + config.text_keys


def _build_phonemizer(config: PrepareConfig) -> Tokenizer | None:
    if "phonemes" not in (config.meta or []):
        return None
    if config.text.token_type == "phn":
        return Tokenizer(config.text)
    espeak = config.text.to_dict() | {"token_type": "phn", "g2p": "espeak_ng", "bpemodel": None, "bpe_size": None}
    espeak["language"] = config.text.language or "en-us"
    return Tokenizer(TextConfig.from_dict(espeak, "the text settings"))


def _read_all_sources(config: PrepareConfig, asr_cache: TranscriptionCache) -> Iterator[Entry]:
    """Yield the entries of all sources. With several sources, each gets its own id prefix and dataset label."""
    names = [path.resolve().name if path.is_dir() else path.stem for path in config.sources]
    if len(set(names)) < len(names):
        names = [f"{path.resolve().parent.name}_{name}" for path, name in zip(config.sources, names, strict=True)]
    for source, name in zip(config.sources, names, strict=True):
        for entry in _read_source_entries(source, config, asr_cache):
            clip = entry.clip._replace(language=entry.clip.language or config.text.language or "")
            if len(names) > 1:
                clip = clip._replace(id=f"{name}/{clip.id}", dataset=clip.dataset or name)
            yield entry._replace(clip=clip)


def _read_source_entries(source: Path, config: PrepareConfig, asr_cache: TranscriptionCache) -> Iterator[Entry]:
    long_clips = []
    untranscribed_clips = []
    has_transcripts = False
    entries = import_corpus(source, config.output, expects_transcripts=not config.transcribe)
    for entry in tqdm(entries, "Reading", unit="row", delay=2, disable=None):
        has_transcripts |= bool(entry.clip.text)
        if not entry.is_recording or entry.problem:
            yield entry
        elif not entry.clip.text:
            untranscribed_clips.append(entry.clip)
        elif read_header_seconds(entry.clip.audio) > config.max_seconds:
            long_clips.append(entry.clip)
        else:
            yield entry
    # If the source has transcripts, drop untranscribed files unless `--transcribe` is set.
    if has_transcripts and not config.transcribe:
        problem = RowProblem("there is no transcript. Add one, or pass --transcribe", ProblemKind.EMPTY_TEXT)
        yield from (Entry(clip, problem) for clip in untranscribed_clips)
        untranscribed_clips = []
    yield from segment_with_asr(long_clips + untranscribed_clips, config, asr_cache)


def _apply_corrections(entries: Iterator[Entry], directory: PreparedDirectory) -> Iterator[Entry]:
    unmatched = dict(directory.corrections)
    for entry in entries:
        correction = directory.find_correction(entry.clip)
        if correction:
            unmatched.pop(correction.id, None)
            entry = Entry(correction, "" if correction.text else REMOVED, entry.split)
        yield entry
    yield from (Entry(clip) for clip in unmatched.values() if clip.text)


def _substitute_segments(
    rows: Rows, segments: Mapping[int, list[Entry]], directory: PreparedDirectory
) -> Iterator[Entry]:
    yield from rows.rejected_entries
    for index in range(len(rows.clips)):
        if index not in segments:
            yield rows.get_entry(index)
        for segment in segments.get(index, []):
            correction = directory.find_correction(segment.clip)
            if correction is None:
                yield segment
            elif not correction.text:  # a correction with text is already in `rows`
                yield Entry(correction, REMOVED)
