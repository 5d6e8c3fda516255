"""One device's shard of an evaluation: synthesizes a subset of the pairs with each checkpoint, and scores them."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import Any

import torch
from pydantic_core import to_jsonable_python
from tqdm import tqdm

from f5_lightning.asr.whisper import BATCH_SIZE, SAMPLE_RATE
from f5_lightning.audio.io import Waveform, load_audio
from f5_lightning.checkpoint.adapters import compute_weights_checksum
from f5_lightning.checkpoint.load import LoadedCheckpoint, open_checkpoint
from f5_lightning.errors import InputError
from f5_lightning.evaluation.bootstrap import UtteranceScores
from f5_lightning.evaluation.candidates import Candidate
from f5_lightning.evaluation.score_file import Pair, ScorerConfig, SynthesisMetadata
from f5_lightning.evaluation.scorers import Scorers, score_missing_output
from f5_lightning.outputs import OverwriteGuard
from f5_lightning.synthesis.request_lists import Request, synthesize_list
from f5_lightning.synthesis.synthesizer import Synthesizer


@dataclass(frozen=True)
class Evaluation:
    """The inputs and settings of an evaluation."""

    pairs: Sequence[Pair]
    candidates: Sequence[Candidate]
    scorers: ScorerConfig
    loading_options: Mapping[str, Any]
    """The arguments of `Synthesizer.from_checkpoint`, apart from the path and the device."""
    options: Mapping[str, Any]
    """The synthesis options of each request."""
    outputs: OverwriteGuard

    def list_output_paths(self) -> list[Path]:
        """Return every file that synthesis will write."""
        checkpoint_candidates = [candidate for candidate in self.candidates if candidate.checkpoint]
        return [candidate.get_output_path(pair) for candidate in checkpoint_candidates for pair in self.pairs]

    def load_checkpoint(self, checkpoint: str) -> LoadedCheckpoint:
        arguments = {
            name: self.loading_options.get(name) for name in ("weights", "variant", "token_list", "tokenizer_rule")
        }
        return open_checkpoint(checkpoint, **arguments)


@dataclass
class WorkerResult:
    """One device's result for one candidate."""

    synthesis: SynthesisMetadata | None = None
    languages: dict[str, str | None] = field(default_factory=dict)
    """The language in which the checkpoint synthesized each pair."""
    compute_seconds: float = 0.0
    audio_seconds: float = 0.0
    utterances: list[UtteranceScores] = field(default_factory=list)


def evaluate_shard(evaluation: Evaluation, pairs: Sequence[Pair], device: str) -> list[WorkerResult]:
    """Return the result of each candidate on `pairs`, which are the shard of `device`."""
    scorers = Scorers(evaluation.scorers, torch.device(device))
    # Synthesize with every checkpoint first, so that a failure is reported before scoring starts.
    results = [_synthesize_pairs(evaluation, candidate, pairs, device) for candidate in evaluation.candidates]
    if all(pair.speaker for pair in evaluation.pairs):
        scorers.enroll_speakers({pair.prompt_audio: str(pair.speaker) for pair in evaluation.pairs})
    by_language = _group_by_language(evaluation, pairs, results, scorers)
    for candidate, result in zip(evaluation.candidates, results, strict=True):
        with tqdm(desc=f"Scoring {candidate.name}", total=len(pairs), unit="file", disable=None) as progress:
            for language, group in by_language.items():
                for batch in batched(group, BATCH_SIZE):
                    result.utterances += _score_batch(scorers, candidate, batch, language)
                    progress.update(len(batch))
    return results


def _synthesize_pairs(evaluation: Evaluation, candidate: Candidate, pairs: Sequence[Pair], device: str) -> WorkerResult:
    if candidate.checkpoint is None:
        return WorkerResult()
    checkpoint = evaluation.load_checkpoint(candidate.checkpoint)
    synthesizer = Synthesizer.from_checkpoint(candidate.checkpoint, device=device, **evaluation.loading_options)
    result = WorkerResult(_build_metadata(evaluation, checkpoint, synthesizer))
    overrides = {name: value for name, value in evaluation.options.items() if value is not None}
    by_labels = defaultdict(list)
    for pair in pairs:
        dataset = pair.dataset if pair.dataset in synthesizer.frontend.tokenizer.datasets else None
        by_labels[pair.language, dataset].append(pair)
    start_time = time.perf_counter()
    with tqdm(desc=f"Synthesizing {candidate.name}", total=len(pairs), unit="file", disable=None) as progress:
        for (language, dataset), group in by_labels.items():
            options = synthesizer.resolve_options(**{"language": language, "dataset": dataset, **overrides})
            requests = [_build_request(candidate, pair) for pair in group]
            for request, speech in zip(requests, synthesize_list(synthesizer, requests, options), strict=True):
                evaluation.outputs.record_files(request.output)
                result.audio_seconds += speech.seconds
                progress.update()
            resolved_language, _ = synthesizer.frontend.resolve_labels(options.language, options.dataset)
            result.languages |= {pair.name: resolved_language for pair in group}
    result.compute_seconds = time.perf_counter() - start_time
    return result


def _build_request(candidate: Candidate, pair: Pair) -> Request:
    output = candidate.get_output_path(pair)
    return Request(pair.name, output, pair.prompt_text, Path(pair.prompt_audio), pair.text, pair.where)


def _build_metadata(
    evaluation: Evaluation, checkpoint: LoadedCheckpoint, synthesizer: Synthesizer
) -> SynthesisMetadata:
    is_hub_path = checkpoint.location.name.startswith("hf://")
    return SynthesisMetadata(
        checkpoint=checkpoint.location.name if is_hub_path else str(checkpoint.location.weights_path.absolute()),
        step=checkpoint.step,
        weights=checkpoint.weights_kind,
        checksum=compute_weights_checksum(checkpoint.weights),
        vocoder=synthesizer.vocoder.name,
        precision=synthesizer.engine.precision,
        options=synthesizer.resolve_options(**evaluation.options).to_dict(),
        loading=to_jsonable_python({name: value for name, value in evaluation.loading_options.items() if value}),
    )


def _group_by_language(
    evaluation: Evaluation, pairs: Sequence[Pair], results: Sequence[WorkerResult], scorers: Scorers
) -> dict[str, list[Pair]]:
    """Each pair is scored in one language for all candidates, or their words could not be compared."""
    groups: dict[str, list[Pair]] = defaultdict(list)
    detected = None
    for pair in pairs:
        candidate_languages = [evaluation.options.get("language"), pair.language]
        candidate_languages += [result.languages.get(pair.name) for result in results]
        language = next(filter(None, candidate_languages), detected)
        if language is None:
            # Use the first prompts of the full evaluation, so that every device detects the same language.
            prompts = [load_audio(first_pair.prompt_audio, SAMPLE_RATE) for first_pair in evaluation.pairs[:BATCH_SIZE]]
            detected = scorers.recognizer.detect_language(prompts)
            language = detected
        groups[language].append(pair)
    return groups


def _score_batch(scorers: Scorers, candidate: Candidate, pairs: Sequence[Pair], language: str) -> list[UtteranceScores]:
    rows = []
    present = []
    clips = []
    for pair in pairs:
        clip = _try_load_audio(candidate.find_audio_path(pair))
        if clip is None:
            rows.append(score_missing_output(pair, language))
        else:
            present.append(pair)
            clips.append(clip)
    for pair, row in zip(present, scorers.score_clips(clips, present, language), strict=True):
        rows.append(row.model_copy(update={"audio": candidate.find_audio_path(pair)}))
    return rows


def _try_load_audio(audio: str | None) -> Waveform | None:
    try:
        return load_audio(audio, SAMPLE_RATE) if audio else None
    except InputError:
        return None
