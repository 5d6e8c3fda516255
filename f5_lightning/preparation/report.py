"""The results of `prepare`: a console summary, and an HTML page with embedded audio and no scripts."""

import base64
import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from f5_lightning.audio.io import decode_audio
from f5_lightning.data.audio_keys import normalize_path
from f5_lightning.data.features import MAX_CLIP_SECONDS
from f5_lightning.data.manifest import Clip, ProblemKind, format_manifest_lines
from f5_lightning.errors import InputError, format_list
from f5_lightning.files import write_lines
from f5_lightning.preparation.audit import RARE_COUNT, Audit, Finding, group_by_kind, sort_by_severity
from f5_lightning.preparation.prepared_directory import SPLITS
from f5_lightning.preparation.split import OutputLocations
from f5_lightning.templates import render_template
from f5_lightning.text.vocabulary import describe_symbols

MAX_FLAGGED = 300
MAX_FINDINGS_PER_KIND = 50
MAX_RARE_SYMBOLS = 30
MAX_BORDERLINE_EXAMPLES = 10
EXTREME_VALUE_COUNT = 2
PREVIEW_SECONDS = 30
PREVIEW_SAMPLE_RATE = 16_000
MAX_PREVIEW_CHARACTERS = 1000
HISTOGRAM_BINS = 12
SUMMARY_EXAMPLES = 3


class Distribution(NamedTuple):
    title: str
    bins: list[tuple[str, int, int]]
    """The label, the clip count and the bar width in percent of each histogram bin."""
    examples_title: str
    examples: list[Finding]


def write_report(path: Path, audit: Audit, locations: OutputLocations) -> None:
    removed = [finding for finding in audit.dropped if finding.kind == ProblemKind.REMOVED]
    dropped = [finding for finding in audit.dropped if finding.kind != ProblemKind.REMOVED]
    rare_symbols = audit.rare_symbols.most_common()[::-1]
    train_manifest = audit.config.output / "train.tsv"
    page = render_template(
        "report.html.jinja",
        summary=describe_kept_clips(audit, locations.splits),
        notes=audit.notes,
        kept_count=int(audit.kept.sum()),
        removed_amount=format_finding_total(removed) if removed else "",
        flagged=sort_by_severity(audit.flagged.values()),
        dropped_count=len(dropped),
        dropped_by_kind=group_by_kind(dropped),
        rare_symbol_count=len(rare_symbols),
        rare_examples=_find_rare_examples(audit, locations, rare_symbols[:MAX_RARE_SYMBOLS]),
        other_rare_locations={
            symbol: [locations[index] for index in audit.first_rows[symbol] if audit.kept[index]]
            for symbol, _ in rare_symbols[MAX_RARE_SYMBOLS:]
        },
        distributions=list(_compute_distributions(audit, locations)),
        train_manifest=train_manifest,
        rare_threshold=RARE_COUNT,
        max_flagged=MAX_FLAGGED,
        max_per_kind=MAX_FINDINGS_PER_KIND,
        max_characters=MAX_PREVIEW_CHARACTERS,
        encode_audio=_encode_audio,
        normalize_path=normalize_path,
        format_row=lambda clip: "".join(format_manifest_lines(train_manifest, [clip], audit.source.column_count)),
    )
    write_lines(path, [page])  # unlike write_text, it escapes the undecodable bytes of a file name


def _build_example(audit: Audit, locations: OutputLocations, index: int, reason: str) -> Finding:
    return Finding("", audit.clips[index], reason, output_location=locations[index])


def _find_rare_examples(
    audit: Audit, locations: OutputLocations, symbol_counts: Sequence[tuple[str, int]]
) -> list[Finding]:
    symbols_by_row: dict[int, list[str]] = {}
    for symbol, count in symbol_counts:
        for index in audit.first_rows[symbol]:
            if audit.kept[index]:
                symbols_by_row.setdefault(index, []).append(f"{symbol!r} ({count}x)")
    return [
        _build_example(audit, locations, row, f"has {', '.join(symbols)}") for row, symbols in symbols_by_row.items()
    ]


def _compute_distributions(audit: Audit, locations: OutputLocations) -> Iterator[Distribution]:
    rows = np.flatnonzero(audit.kept)
    if not len(rows):
        return
    checked = rows[~np.isnan(audit.mismatch_scores[rows])]
    if len(checked):
        unflagged = [row for row in checked[np.argsort(-audit.mismatch_scores[checked])] if row not in audit.flagged]
        yield Distribution(
            "Transcript mismatch score (over 1 is flagged)",
            _compute_histogram(audit.mismatch_scores[checked]),
            "The highest scores among unflagged clips",
            [
                _build_example(audit, locations, row, f"mismatch score {audit.mismatch_scores[row]:.2f}")
                for row in unflagged[:MAX_BORDERLINE_EXAMPLES]
            ],
        )
    metrics = {
        "Seconds": audit.measurements["seconds"][rows],
        "Characters a second": audit.character_rates[rows],
        "Loudness (dBFS)": 20 * np.log10(audit.measurements["loudness"][rows]),
    }
    for title, values in metrics.items():
        order = values.argsort()
        extremes = dict.fromkeys([*order[:EXTREME_VALUE_COUNT], *order[-EXTREME_VALUE_COUNT:]])
        examples = [
            _build_example(audit, locations, rows[index], f"{title}: {values[index]:.1f}") for index in extremes
        ]
        yield Distribution(title, _compute_histogram(values), "The lowest and the highest", examples)


def _compute_histogram(values: NDArray[Any]) -> list[tuple[str, int, int]]:
    counts, edges = np.histogram(values.astype(float).round(3), HISTOGRAM_BINS)
    digits = 1 if edges[1] - edges[0] >= 0.2 else 2
    return [
        (f"{low:.{digits}f} to {high:.{digits}f}", int(count), math.ceil(100 * count / counts.max()))
        for count, low, high in zip(counts, edges[:-1], edges[1:], strict=True)
    ]


def _encode_audio(clip: Clip) -> str:
    """Return the start of `clip` as an MP3 data URL, or "" if its audio cannot be decoded."""
    try:
        waveform = decode_audio(clip.audio, MAX_CLIP_SECONDS).to_mono(PREVIEW_SAMPLE_RATE)[
            : PREVIEW_SECONDS * PREVIEW_SAMPLE_RATE
        ]
    except InputError:
        return ""
    encoded = io.BytesIO()
    soundfile.write(encoded, waveform.clip(-1, 1), PREVIEW_SAMPLE_RATE, format="mp3")
    return f"data:audio/mpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def format_clip_total(count: int, seconds: float) -> str:
    seconds_suffix = f" ({seconds:.0f} s)" if 0 < seconds < 360 else ""
    return f"{count} clip(s), {seconds / 3600:.2f} h{seconds_suffix}"


def format_finding_total(findings: Sequence[Finding]) -> str:
    return format_clip_total(len(findings), sum(finding.seconds for finding in findings))


def describe_kept_clips(audit: Audit, splits: NDArray[np.uint8]) -> str:
    def format_subset(mask: NDArray[np.bool_]) -> str:
        return format_clip_total(int(mask.sum()), audit.measurements["seconds"].sum(where=mask, dtype=float))

    members = {name: audit.kept & (splits == split_index) for split_index, name in enumerate(SPLITS)}
    split_totals = "; ".join(f"{name} {format_subset(mask)}" for name, mask in members.items() if mask.any())
    return (
        f"Kept {format_subset(audit.kept)}: {split_totals}." if split_totals else f"Kept {format_subset(audit.kept)}."
    )


def summarize_audit(audit: Audit, splits: NDArray[np.uint8]) -> list[str]:
    output = audit.config.output
    flagged = list(audit.flagged.values())
    lines = [describe_kept_clips(audit, splits), *audit.notes]
    if audit.dropped:
        lines.append(f"Dropped {format_finding_total(audit.dropped)}, all listed in {output / 'dropped.txt'}:")
        lines += _format_findings_by_kind(audit.dropped)
    else:
        lines.append(f"Dropped {format_clip_total(0, 0)}.")
    if flagged:
        lines.append(f"Flagged {format_finding_total(flagged)}, all listed in {output / 'flagged.txt'}:")
        lines += _format_findings_by_kind(flagged)
        if audit.config.drop_flagged:
            lines.append("They are kept because you edited or added them.")
        else:
            lines.append("They are kept. Correct them, or run again with --drop-flagged.")
    if audit.rare_symbols:
        rare = describe_symbols(audit.rare_symbols)
        lines.append(f"Too rare to learn well, so correct them or add examples: {rare}.")
        if any(symbol.isupper() for symbol in audit.rare_symbols):
            cleaners = "'text.cleaners=[lower,collapse_whitespace,strip_text]'"
            lines.append(f"To read capitals as small letters, train with {cleaners}.")
    return lines


def _format_findings_by_kind(findings: Sequence[Finding]) -> list[str]:
    lines = []
    for kind, members in group_by_kind(findings).items():
        examples = [
            f"  {finding.output_location or finding.clip.source_location}: {finding.reason}"
            for finding in members[:SUMMARY_EXAMPLES]
        ]
        lines.append(format_list([f"{kind}: {format_finding_total(members)}", *examples]))
    return lines
