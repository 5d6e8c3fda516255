"""The README.md of an export, with the front matter that the Hugging Face hub reads.

It is public, so it contains no local path, speaker name or corpus text.
"""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from f5_lightning.checkpoint.adapters import compute_weights_checksum
from f5_lightning.checkpoint.load import LoadedCheckpoint
from f5_lightning.checkpoint.spec import PUBLISHED_LICENSE, ModelSpec
from f5_lightning.checkpoint.summary import collect_summary_fields, format_columns
from f5_lightning.errors import InputError
from f5_lightning.evaluation.bootstrap import METRICS
from f5_lightning.evaluation.score_file import GROUND_TRUTH, ScoreFile, System, read_scores
from f5_lightning.templates import render_template

TASK = "text-to-speech"
PACKAGED_SCORERS = ("resemblyzer", "distillmos")
_LANGUAGE_TAG = re.compile(r"(?P<code>[a-z]{2,3})(?:[-_][a-z0-9]{1,8})*", re.IGNORECASE)
log = logging.getLogger(__name__)


class CardScore(NamedTuple):
    key: str
    title: str
    value: float
    low: float
    high: float
    of_true_recordings: float | None
    scorer: str


@dataclass(frozen=True)
class CardDetails:
    """The model card fields that the checkpoint does not store."""

    languages: Sequence[str] = ()
    scores: Sequence[CardScore] = ()
    scoring_method: str = ""


def render_model_card(
    checkpoint: LoadedCheckpoint, directory_name: str, layout: str, notes: Sequence[str], details: CardDetails
) -> str:
    """`notes` describe where upstream's tools would treat the model differently."""
    title = " ".join(re.findall(r"[^\W_]+", directory_name)) or "F5-TTS"
    summary_fields = collect_summary_fields(checkpoint)
    for key in ("Started from", "Licence", "Languages"):  # the template renders these separately
        summary_fields.pop(key, None)
    spec = checkpoint.spec
    return render_template(
        "model_card.md.jinja",
        front_matter=_build_front_matter(spec, title, layout, details),
        title=title,
        layout=layout,
        spec=spec,
        extras=_list_required_extras(spec),
        language_labels=[label for label in spec.text.languages if parse_language_code(label)],
        plugin_flag=" --allow-plugins" if spec.architecture.block else "",
        notes=notes,
        base_repository=_get_base_repository(spec),
        languages=_list_languages(spec, details),
        summary=format_columns(summary_fields),
        scores=[score._replace(scorer=_get_public_name(score.scorer)) for score in details.scores],
        scoring_method=details.scoring_method,
        published_licence=PUBLISHED_LICENSE,
    )


def parse_language_code(label: str) -> str | None:
    """Return the ISO 639 code in a `label` such as "pt-BR". The hub rejects a card with any other language value."""
    match = _LANGUAGE_TAG.fullmatch(label)
    return match["code"].lower() if match else None


def _build_front_matter(spec: ModelSpec, title: str, layout: str, details: CardDetails) -> str:
    from huggingface_hub import EvalResult, ModelCardData

    results = [
        EvalResult(
            task_type=TASK,
            dataset_type="custom",
            dataset_name="The author's test pairs",
            metric_type=score.key,
            metric_name=f"{score.title} ({_get_public_name(score.scorer)})",
            metric_value=round(score.value, 4),
        )
        for score in details.scores
    ]
    data = ModelCardData(
        pipeline_tag=TASK,
        library_name="f5-tts" if layout == "upstream" else "f5-lightning",
        tags=["f5-tts", "voice-cloning"],
        language=_list_languages(spec, details) or None,
        license=spec.lineage.licence,
        base_model=_get_base_repository(spec),
        model_name=title if results else None,
        eval_results=results or None,
    )
    return data.to_yaml()


def _list_languages(spec: ModelSpec, details: CardDetails) -> list[str]:
    labels = [*details.languages, *spec.text.languages, spec.text.config.get("language") or ""]
    return list(dict.fromkeys(filter(None, map(parse_language_code, labels))))


def _get_base_repository(spec: ModelSpec) -> str | None:
    base = spec.lineage.base or ""
    match = re.match(r"hf://([\w.-]+/[\w.-]+)", base)
    return match[1] if match else None


def _list_required_extras(spec: ModelSpec) -> list[str]:
    """The optional packages that the model's text and mel settings require."""
    settings = str([value for key, value in spec.text.config.items() if "g2p" in key or "cleaner" in key])
    extras_by_keyword = {
        "espeak": "espeak",
        "g2p_en": "g2p-en",
        "pyopenjtalk": "japanese",
        "tacotron": "tacotron",
        "whisper_": "whisper-cleaners",
    }
    extras = ["units"] if spec.text.codebook else []
    extras += [extra for word, extra in extras_by_keyword.items() if word in settings]
    if spec.mel.kind == "bigvgan":
        extras.append("bigvgan")
    return extras


def _get_public_name(scorer: str) -> str:
    is_hub_id = re.fullmatch(r"\w[\w.-]*/[\w.-]+", scorer) and not Path(scorer).exists()
    return scorer if is_hub_id or scorer in PACKAGED_SCORERS else "a local model"


def load_card_details(checkpoint: LoadedCheckpoint, path: Path | None, language: str | None) -> CardDetails:
    """Load the scores from the `scores.json` at `path`, if any. `language` defaults to those of the scored texts."""
    if language and not parse_language_code(language):
        raise InputError(f"The hub does not know the language '{language}'. Give --language a code such as en or pl.")
    languages = [language] if language else []
    if path is None:
        return CardDetails(languages)
    scores = read_scores(path)
    system = _find_scored_system(checkpoint, scores, path)
    ground_truth_metrics = next(
        (candidate.figures for candidate in scores.systems if candidate.kind == GROUND_TRUTH), {}
    )
    scorers = {
        "wer": scores.scorers.asr_model,
        "cer": scores.scorers.asr_model,
        "similarity": scores.scorers.speaker_model,
        "voice_match": scores.scorers.speaker_model,
        "mos": scores.scorers.mos_model,
    }
    rows = []
    for key, estimate in system.figures.items():
        if key in scorers:
            ground_truth_value = ground_truth_metrics[key].value if key in ground_truth_metrics else None
            rows.append(
                CardScore(
                    key,
                    METRICS[key].title,
                    estimate.value,
                    estimate.low,
                    estimate.high,
                    ground_truth_value,
                    scorers[key],
                )
            )
    languages = languages or sorted({row.language for row in system.utterances})
    return CardDetails(languages, rows, _describe_scoring_method(system))


def _find_scored_system(checkpoint: LoadedCheckpoint, scores: ScoreFile, path: Path) -> System:
    expected_checksum = compute_weights_checksum(checkpoint.weights)
    for system in scores.systems:
        if system.synthesis and system.synthesis.checksum == expected_checksum:
            return system
    others = [system for system in scores.systems if system.kind != GROUND_TRUTH]
    if len(others) == 1 and others[0].synthesis is None:
        log.warning("%s does not say which checkpoint made the speech. The card assumes that it was this one.", path)
        return others[0]
    raise InputError(
        f"{path} has no scores of these weights. Run `evaluate` with {checkpoint.location.weights_path} first."
    )


def _describe_scoring_method(system: System) -> str:
    words = sum(row.words for row in system.utterances)
    lines = [f"Scored by `f5-lightning evaluate` on {len(system.utterances)} texts with {words} words."]
    synthesis = system.synthesis
    if synthesis:
        settings = ", ".join(f"{name} {synthesis.options.get(name)}" for name in ("steps", "guidance", "seed"))
        lines.append(f"Synthesis: {settings}, vocoder {synthesis.vocoder}.")
    return "\n".join(lines)
