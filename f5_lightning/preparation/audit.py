"""Validates clips for training, and records the reason for each dropped or flagged clip."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from f5_lightning.data.audio_keys import UNREADABLE, compute_audio_keys, normalize_path
from f5_lightning.data.clip_list import find_duplicates
from f5_lightning.data.manifest import Clip, ProblemKind, RowProblem, get_problem_kind
from f5_lightning.data.mel_store import RECORD_DTYPE, MelStore
from f5_lightning.data.transcripts import normalize_transcript, tokenize_clip
from f5_lightning.errors import InputError
from f5_lightning.preparation.config import PrepareConfig
from f5_lightning.preparation.rows import MelSource, Rows
from f5_lightning.text.tokenizer import Tokenizer

REMOVED = RowProblem("you removed this row", ProblemKind.REMOVED)
SILENCE_THRESHOLD = 3e-4
RARE_COUNT = 5
TOO_LONG = "too long"


class Finding(NamedTuple):
    kind: str
    clip: Clip
    reason: str
    seconds: float = 0.0
    severity: float = 1.0
    """The ratio of the measured value to its threshold."""
    output_location: str = ""
    """The file and line of the row in the output, if it is kept."""
    was_flagged: bool = False
    """Whether the row was dropped only because of --drop-flagged."""

    def format_line(self) -> str:
        details = [
            self.clip.id,
            normalize_path(self.clip.audio),
            f"from {self.clip.source_location}" if self.output_location else "",
        ]
        detail = "; ".join(filter(None, details))
        return f"{self.output_location or self.clip.source_location}: {self.reason}" + (
            f" ({detail})" if detail else ""
        )


def sort_by_severity(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding.severity)


def group_by_kind(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    """Group `findings` by kind, most frequent kind first, each group sorted by descending severity."""
    groups = defaultdict(list)
    for finding in sort_by_severity(findings):
        groups[finding.kind].append(finding)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


class Audit:
    """A clip is `dropped` for the first reason that applies. A `flagged` clip is kept, but needs manual review."""

    def __init__(self, rows: Rows, config: PrepareConfig, store: MelStore) -> None:
        self.source = rows
        self.clips = rows.clips
        self.config = config
        self.store = store
        self.dropped = [
            Finding(get_problem_kind(entry.problem), entry.clip, entry.problem) for entry in rows.rejected_entries
        ]
        self.flagged: dict[int, Finding] = {}
        self.too_long_rows: list[int] = []
        """The rows that were dropped for their length alone."""
        self.kept = np.ones(len(self.clips), bool)
        self.measurements: NDArray[Any] = np.zeros(len(self.clips), RECORD_DTYPE)
        self.character_rates = np.zeros(len(self.clips), np.float32)
        """Characters per second."""
        self.mismatch_scores = np.full(len(self.clips), np.nan, np.float32)
        """Each transcript's mismatch score, or NaN if it was not checked. Rows above 1 are flagged."""
        self.symbols: Counter[str] = Counter()
        self.first_rows: dict[str, list[int]] = defaultdict(list)
        """For each symbol, the first few rows that have it."""
        self.notes: list[str] = []
        """Summary sentences about the processing steps and the checks that ran or were skipped."""

    def drop_row(self, kind: str, index: int, reason: str, severity: float = 1.0, was_flagged: bool = False) -> None:
        if self.kept[index]:
            self.kept[index] = False
            self.flagged.pop(index, None)
            finding = Finding(
                kind, self.clips[index], reason, self.get_seconds(index), severity, was_flagged=was_flagged
            )
            self.dropped.append(finding)

    def flag_row(self, kind: str, index: int, reason: str, severity: float = 1.0) -> None:
        """A row flagged twice keeps its first `kind` and `reason`, since later findings are mostly consequences."""
        existing = self.flagged.get(index)
        if existing:
            self.flagged[index] = existing._replace(severity=max(existing.severity, severity))
        else:
            self.flagged[index] = Finding(kind, self.clips[index], reason, self.get_seconds(index), severity)

    def iter_kept_rows(self, mask: Any = True) -> Iterator[tuple[int, Clip]]:
        return ((int(index), self.clips[int(index)]) for index in np.flatnonzero(self.kept & mask))

    def get_seconds(self, index: int) -> float:
        return float(self.measurements["seconds"][index])

    def get_mel_source(self, index: int) -> MelSource:
        record = self.measurements[index]
        return MelSource(self.store, self.clips[index].audio, int(record["start"]), int(record["frames"]))

    def normalize_text(self, clip: Clip) -> str:
        """Return the normalized transcript that the model receives."""
        return normalize_transcript(clip, self.config.text)[0]

    def check_audio(self) -> None:
        """Rows with known problems are measured too, so that their hours are counted."""
        config = self.config
        keys = compute_audio_keys((clip.audio for clip in self.clips), partial(self.drop_row, "missing audio"))
        record_indices = self.store.ensure_records(
            keys, self.clips, partial(self.drop_row, "unreadable audio"), config.workers
        )
        self.store.backfill_content_keys(record_indices, self.clips)
        self.measurements[record_indices >= 0] = self.store.records[record_indices[record_indices >= 0]]
        for index, problem in self.source.problems.items():
            self.drop_row(get_problem_kind(problem), index, problem)

        missing = self.measurements["missing_seconds"]
        seconds = self.measurements["seconds"]
        clipped = self.measurements["clipped_share"]
        limits = f"outside --min-seconds {config.min_seconds:g} to --max-seconds {config.max_seconds:g}"
        for index, _ in self.iter_kept_rows(missing > 0):
            self.drop_row("truncated audio", index, f"the audio is cut short by {missing[index]:.1f} s", missing[index])
        for index, _ in self.iter_kept_rows(seconds < config.min_seconds):
            self.drop_row("too short", index, f"lasts {seconds[index]:.2f} s, {limits}", -seconds[index])
        for index, _ in self.iter_kept_rows(seconds > config.max_seconds):
            self.drop_row(TOO_LONG, index, f"lasts {seconds[index]:.2f} s, {limits}", seconds[index])
            self.too_long_rows.append(index)
        for index, _ in self.iter_kept_rows(self.measurements["loudness"] < SILENCE_THRESHOLD):
            self.drop_row("silent", index, "the audio is silent")
        for index, _ in self.iter_kept_rows(clipped > config.max_clipped):
            self.drop_row("clipped", index, f"{clipped[index]:.1%} of the samples are clipped", clipped[index])

    def check_text(self, tokenizer: Tokenizer) -> None:
        config = self.config
        for index, clip in self.iter_kept_rows():
            seconds = self.get_seconds(index)
            rate = len(clip.text) / seconds
            self.character_rates[index] = rate
            try:
                tokens = tokenize_clip(clip, tokenizer)
            except InputError as error:
                self.drop_row(ProblemKind.BAD_ROW, index, str(error).removeprefix(f"{clip.source_location}: "))
                continue
            if not tokens or not any(map(str.isalnum, clip.text)):
                self.drop_row(ProblemKind.EMPTY_TEXT, index, "the text has no pronounceable characters")
            elif not config.min_rate <= rate <= config.max_rate or len(tokens) > self.measurements["frames"][index]:
                reason = f"{len(clip.text)} characters in {seconds:.1f} s is an implausible {rate:.1f} a second"
                self.drop_row("implausible pace", index, reason, max(rate / config.max_rate, config.min_rate / rate))
            else:
                for token in set(tokens):
                    if self.symbols[token] < RARE_COUNT:
                        self.first_rows[token].append(index)
                self.symbols.update(tokens)

    def check_duplicates(self, tokenizer: Tokenizer) -> None:
        """Run this after the other checks, so that the retained duplicate is a usable row."""
        for field_name, values in (("id", self.clips.arrays["id_hashes"]), ("audio", self.measurements["key"])):
            rows = np.flatnonzero(self.kept & (values != UNREADABLE))
            for position, first in find_duplicates(values[rows]):
                reason = f"the same {field_name} is already at {self.clips[rows[first]].source_location}"
                self.drop_row(f"duplicate {field_name}", rows[position], reason)
                self.symbols.subtract(tokenize_clip(self.clips[rows[position]], tokenizer))
        self.symbols = +self.symbols

    def drop_flagged(self, tokenizer: Tokenizer, exempt_ids: Container[str]) -> None:
        """Drop all flagged rows except those whose ids are in `exempt_ids`."""
        for index, finding in list(self.flagged.items()):
            if finding.clip.id not in exempt_ids:
                self.drop_row(f"flagged, {finding.kind}", index, finding.reason, finding.severity, was_flagged=True)
                self.symbols.subtract(tokenize_clip(finding.clip, tokenizer))
        self.symbols = +self.symbols

    @property
    def rare_symbols(self) -> Counter[str]:
        return Counter({symbol: count for symbol, count in self.symbols.items() if count < RARE_COUNT})
