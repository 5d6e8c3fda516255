"""The schema of `scores.json`: the scored pairs, the scorers and the results."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeInt

from f5_lightning.errors import InputError, check_format_version
from f5_lightning.evaluation.bootstrap import Estimate, UtteranceScores, estimate_metrics
from f5_lightning.evaluation.word_errors import count_errors
from f5_lightning.settings import Settings, read_mapping

FORMAT_VERSION = 2
GROUND_TRUTH = "true recordings"


class ScorerConfig(Settings):
    """A model set to "none" is disabled."""

    asr_model: str = "openai/whisper-large-v3"
    speaker_model: str = "microsoft/wavlm-base-plus-sv"
    """An x-vector model for transformers, or "resemblyzer"."""
    mos_model: str = Field("distillmos", pattern="^(distillmos|none)$")


class Pair(Settings):
    """A text to synthesize in the voice of a prompt."""

    name: str
    text: str
    prompt_text: str = ""
    prompt_audio: str = ""
    true_audio: str | None = None
    speaker: str | None = None
    language: str | None = None
    """The manifest's label, if it has one."""
    dataset: str | None = None
    where: str = ""
    """The file and line that it came from."""


class SynthesisMetadata(Settings):
    """The checkpoint and the settings that generated a system's speech."""

    checkpoint: str
    step: NonNegativeInt | None
    weights: str
    checksum: str
    """The checksum of the weights. It is the same for a checkpoint and for its export."""
    vocoder: str
    precision: str
    options: dict[str, Any]
    """The seed, the steps and the other options of each request."""
    loading: dict[str, Any]
    """The quality and the other arguments with which the checkpoint was loaded."""


class System(Settings):
    """One row of a comparison."""

    name: str
    kind: Literal["checkpoint", "folder", "true recordings"]
    synthesis: SynthesisMetadata | None = None
    real_time_factor: float | None = None
    figures: dict[str, Estimate]
    utterances: list[UtteranceScores]
    """One for each pair, in their order."""


class SystemDifference(Settings):
    """The metrics of `system` minus those of `baseline`, on the same pairs."""

    system: str
    baseline: str
    figures: dict[str, Estimate]


class ScoreFile(Settings):
    format: Literal[2] = 2
    scorers: ScorerConfig
    devices: list[str]
    pairs: list[Pair] = Field(min_length=1)
    systems: list[System] = Field(min_length=1)
    """The lowest WER first, and the true recordings last."""
    differences: list[SystemDifference] = []


def read_scores(path: Path) -> ScoreFile:
    values = read_mapping(path, "scores file")
    version = values.get("format")
    if version is None:
        raise InputError(f"{path} holds no scores. Pass the scores.json that `evaluate` wrote.")
    check_format_version(path, version, 1, FORMAT_VERSION)
    if version == 1:
        try:
            values = _migrate_version_1(values, path)
        except (KeyError, TypeError) as error:
            raise InputError(f"{path}: these scores are damaged ({error!r}). Run `evaluate` again.") from error
    return ScoreFile.from_dict(values, f"the scores in {path}", stored=True)


def _migrate_version_1(values: dict[str, Any], path: Path) -> dict[str, Any]:
    """Version 1 stored one system without metadata. It counted each digit as a word, so errors are recounted."""
    pairs = []
    utterances = []
    for row in values["utterances"]:
        counts = count_errors(row["text"], row.get("heard", ""), row["language"])
        scores = {key: value for key, value in row.items() if key != "text"} | counts._asdict()
        pairs.append({"name": row["name"], "text": row["text"]})
        utterances.append(UtteranceScores.from_dict(scores, f"the scores in {path}"))
    system = {
        "name": path.absolute().parent.name,
        "kind": "folder",
        "real_time_factor": values["real_time_factor"],
        "figures": estimate_metrics(utterances),
        "utterances": utterances,
    }
    return {"scorers": values["scorers"], "devices": values["devices"], "pairs": pairs, "systems": [system]}
