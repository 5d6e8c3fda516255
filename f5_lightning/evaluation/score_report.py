"""Formats scores as Markdown that is also readable in a terminal.

Texts and paths are in indented code blocks, so they are not parsed as markup.
"""

from collections.abc import Sequence

from f5_lightning.evaluation.bootstrap import METRICS, Estimate, UtteranceScores
from f5_lightning.evaluation.score_file import GROUND_TRUTH, Pair, ScoreFile, System, SystemDifference
from f5_lightning.templates import format_code_block, format_table

WORST_COUNT = 5
MAX_MISSING_LISTED = 10
MAX_SHOWN_CHARACTERS = 300
# With fewer utterances, a bootstrap's intervals are much too narrow.
MIN_PAIRS_FOR_SIGNIFICANCE = 10


def format_overview(scores: ScoreFile) -> str:
    """Return the metrics, the paired differences and their significance."""
    blocks = [_format_metrics_table(scores), "Each metric has its 95% interval in brackets."]
    if scores.differences:
        blocks.append(f"Each minus `{scores.systems[0].name}`, on the same pairs:")
        blocks.append(_format_differences_table(scores.differences))
    blocks += _describe_comparisons(scores)
    blocks += filter(None, map(_describe_missing_outputs, scores.systems))
    return "\n\n".join(blocks)


def format_report(scores: ScoreFile) -> str:
    blocks = ["# Scores", format_overview(scores), "## What was scored", _indent_lines(_describe_setup(scores))]
    for system in scores.systems:
        worst = _format_worst_utterances(system, scores.pairs)
        if worst:
            blocks += [f"## The worst of `{system.name}`", *worst]
    return "\n\n".join(blocks) + "\n"


def _format_metrics_table(scores: ScoreFile) -> str:
    names = [name for name in METRICS if any(name in system.figures for system in scores.systems)]
    is_timed = any(system.real_time_factor for system in scores.systems)
    rows = [["", *(METRICS[name].title for name in names)]]
    if is_timed:
        rows[0].append("Real-time factor")
    for system in scores.systems:
        row = [f"`{system.name}`", *(_format_estimate(system.figures.get(name), ".3f") for name in names)]
        if is_timed:
            row.append(f"{system.real_time_factor:.3f}" if system.real_time_factor else "")
        rows.append(row)
    return format_table(rows)


def _format_differences_table(differences: Sequence[SystemDifference]) -> str:
    names = [name for name in METRICS if any(name in difference.figures for difference in differences)]
    rows = [["", *(METRICS[name].title for name in names)]]
    for difference in differences:
        rows.append(
            [f"`{difference.system}`", *(_format_estimate(difference.figures.get(name), "+.3f") for name in names)]
        )
    return format_table(rows)


def _describe_comparisons(scores: ScoreFile) -> list[str]:
    system_differences = [difference for difference in scores.differences if difference.system != GROUND_TRUTH]
    if system_differences and len(scores.pairs) < MIN_PAIRS_FOR_SIGNIFICANCE:
        return [
            f"{len(scores.pairs)} pairs are too few to tell which is better. Use at least {MIN_PAIRS_FOR_SIGNIFICANCE}."
        ]
    return [_describe_significance(difference) for difference in system_differences]


def _describe_significance(difference: SystemDifference) -> str:
    """Name the metrics for which the interval of `difference` excludes zero."""
    better = []
    worse = []
    for name, estimate in difference.figures.items():
        if name == "mean_wer" or estimate.low <= 0 <= estimate.high:
            continue
        metric = METRICS[name]
        baseline_is_lower = estimate.low > 0
        if baseline_is_lower == metric.lower_is_better:
            better.append(metric.title)
        else:
            worse.append(metric.title)
    if not better and not worse:
        return f"These pairs show no clear difference between `{difference.baseline}` and `{difference.system}`."
    sentences = []
    if better:
        sentences.append(f"`{difference.baseline}` is better than `{difference.system}` in: {', '.join(better)}.")
    if worse:
        sentences.append(f"`{difference.system}` is better than `{difference.baseline}` in: {', '.join(worse)}.")
    return " ".join(sentences)


def _describe_missing_outputs(system: System) -> str:
    missing = [row.name for row in system.utterances if row.heard is None]
    if not missing:
        return ""
    sentence = f"{len(missing)} output(s) of `{system.name}` are missing, and every word of those counts as an error:"
    return f"{sentence}\n\n{_indent_lines(missing[:MAX_MISSING_LISTED])}"


def _describe_setup(scores: ScoreFile) -> list[str]:
    utterances = scores.systems[0].utterances
    words = sum(row.words for row in utterances)
    languages = sorted({row.language for row in utterances})
    source = scores.pairs[0].where.rpartition(":")[0]
    lines = [
        f"Pairs: {len(scores.pairs)} from {source}, with {words} words, scored as {', '.join(languages)}",
        f"Words: {scores.scorers.asr_model}",
        f"Voices: {scores.scorers.speaker_model}",
        f"MOS: {scores.scorers.mos_model}",
        f"Devices: {', '.join(scores.devices)}",
    ]
    for system in scores.systems:
        synthesis = system.synthesis
        if synthesis:
            settings = ", ".join(f"{name} {synthesis.options[name]}" for name in ("seed", "steps", "guidance"))
            lines.append(f"{system.name}: {synthesis.checkpoint}")
            lines.append(f"  step {synthesis.step}, {synthesis.weights} weights with checksum {synthesis.checksum}")
            lines.append(f"  {settings}, {synthesis.precision}, vocoder {synthesis.vocoder}")
    return lines


def _format_worst_utterances(system: System, pairs: Sequence[Pair]) -> list[str]:
    """Format the utterances with the highest WER, and the one with the lowest speaker similarity."""
    by_name = {pair.name: pair for pair in pairs}
    with_errors = [row for row in system.utterances if row.heard is not None and row.word_errors]
    worst = sorted(with_errors, key=lambda row: row.wer, reverse=True)[:WORST_COUNT]
    with_similarity = [row for row in system.utterances if row.similarity is not None]
    least_similar = min(with_similarity, key=lambda row: row.similarity or 0, default=None)
    if least_similar and least_similar not in worst:
        worst.append(least_similar)
    return [_format_utterance(row, by_name[row.name]) for row in worst]


def _format_utterance(row: UtteranceScores, pair: Pair) -> str:
    summary = f"{row.word_errors} error(s) in {row.words} words"
    if row.similarity is not None:
        summary += f", similarity {row.similarity:.2f}"
    lines = [
        f"{row.audio or row.name}: {summary}",
        f"  Text:   {pair.text[:MAX_SHOWN_CHARACTERS]}",
        f"  Heard:  {str(row.heard)[:MAX_SHOWN_CHARACTERS]}",
        f"  Prompt: {pair.prompt_audio}",
    ]
    return _indent_lines(lines)


def _format_estimate(estimate: Estimate | None, format_spec: str) -> str:
    if estimate is None:
        return ""
    return f"{estimate.value:{format_spec}} ({estimate.low:{format_spec}} to {estimate.high:{format_spec}})"


def _indent_lines(lines: Sequence[str]) -> str:
    return str(format_code_block("\n".join(lines)))
