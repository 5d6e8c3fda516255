"""Scoring several candidates on the same pairs, on one device or several, and ranking them."""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Literal

import torch

from f5_lightning.acceleration.devices import choose_device
from f5_lightning.errors import InputError
from f5_lightning.evaluation.bootstrap import estimate_metrics, estimate_paired_differences
from f5_lightning.evaluation.candidates import Candidate
from f5_lightning.evaluation.pairs import reserve_unique_name
from f5_lightning.evaluation.score_file import GROUND_TRUTH, Pair, ScoreFile, System, SystemDifference, read_scores
from f5_lightning.evaluation.worker import Evaluation, WorkerResult, evaluate_shard


def compare_candidates(
    evaluation: Evaluation, devices: Sequence[str | None], earlier: Sequence[Path] = ()
) -> ScoreFile:
    """`earlier` lists score files of previous `evaluate` runs on the same pairs, to include in the comparison."""
    systems = _load_previous_systems(evaluation, earlier)
    if any(system.kind == GROUND_TRUTH for system in systems):
        # Scoring them again would take as long as scoring a checkpoint.
        others = [candidate for candidate in evaluation.candidates if candidate.name != GROUND_TRUTH]
        evaluation = replace(evaluation, candidates=others)
    for candidate in evaluation.candidates:
        if candidate.checkpoint:
            evaluation.load_checkpoint(candidate.checkpoint)  # fail early on an invalid checkpoint
    device_names = [str(choose_device(device)) for device in devices][: len(evaluation.pairs)]
    results_by_device = _run_workers(evaluation, device_names) if evaluation.candidates else []
    for index, candidate in enumerate(evaluation.candidates):
        results = [results[index] for results in results_by_device]
        systems.append(_merge_results(candidate, results, evaluation.pairs))
    systems.sort(key=lambda system: (system.kind == GROUND_TRUTH, system.figures["wer"].value))
    best = systems[0]
    differences = [
        SystemDifference(
            system=other.name,
            baseline=best.name,
            figures=estimate_paired_differences(other.utterances, best.utterances),
        )
        for other in systems[1:]
    ]
    return ScoreFile(
        scorers=evaluation.scorers,
        devices=device_names,
        pairs=list(evaluation.pairs),
        systems=systems,
        differences=differences,
    )


def _run_workers(evaluation: Evaluation, devices: Sequence[str]) -> list[list[WorkerResult]]:
    if len(devices) == 1:
        return [evaluate_shard(evaluation, evaluation.pairs, devices[0])]
    shards = [evaluation.pairs[rank :: len(devices)] for rank in range(len(devices))]
    with ProcessPoolExecutor(
        max_workers=len(devices),
        mp_context=multiprocessing.get_context("spawn"),
        initializer=torch.set_num_threads,
        initargs=(max(1, torch.get_num_threads() // len(devices)),),
    ) as pool:
        return list(pool.map(evaluate_shard, repeat(evaluation), shards, devices))


def _merge_results(candidate: Candidate, results: Sequence[WorkerResult], pairs: Sequence[Pair]) -> System:
    """Merge the workers' results for `candidate`."""
    if len({result.synthesis.checksum for result in results if result.synthesis}) > 1:
        raise InputError(f"{candidate.checkpoint} changed while it was read. Name one of the run's step files instead.")
    by_name = {row.name: row for result in results for row in result.utterances}
    utterances = [by_name[pair.name] for pair in pairs]
    compute_seconds = sum(result.compute_seconds for result in results)
    audio_seconds = sum(result.audio_seconds for result in results)
    return System(
        name=candidate.name,
        kind=_get_system_kind(candidate),
        synthesis=results[0].synthesis,
        real_time_factor=compute_seconds / audio_seconds if audio_seconds else None,
        figures=estimate_metrics(utterances),
        utterances=utterances,
    )


def _get_system_kind(candidate: Candidate) -> Literal["checkpoint", "folder", "true recordings"]:
    if candidate.checkpoint:
        return "checkpoint"
    return "folder" if candidate.directory else "true recordings"


def _load_previous_systems(evaluation: Evaluation, paths: Sequence[Path]) -> list[System]:
    used_names = {candidate.name.casefold() for candidate in evaluation.candidates}
    systems = []
    true_recordings = []
    for path in paths:
        scores = read_scores(path)
        for name, scorer in scores.scorers:
            if scorer != getattr(evaluation.scorers, name):
                flag = name.replace("_", "-")
                raise InputError(f"{path} was scored with --{flag} {scorer}. To compare with it, pass the same.")
        if len(scores.pairs) != len(evaluation.pairs) or not all(map(_is_same_pair, scores.pairs, evaluation.pairs)):
            raise InputError(f"{path} has the scores of other pairs. Pass the same list, or manifest and --count.")
        for system in scores.systems:
            if system.kind != GROUND_TRUTH:
                systems.append(system.model_copy(update={"name": reserve_unique_name(system.name, used_names)}))
            elif _has_same_recordings(system, evaluation.pairs):
                true_recordings = [system]
    return systems + true_recordings


def _has_same_recordings(system: System, pairs: Sequence[Pair]) -> bool:
    return all(pair.true_audio in (None, row.audio) for pair, row in zip(pairs, system.utterances, strict=True))


def _is_same_pair(earlier: Pair, pair: Pair) -> bool:
    """A corpus may have moved, so audio paths are not compared. Version 1 recorded no prompts."""
    return earlier.name == pair.name and earlier.text == pair.text and earlier.prompt_text in ("", pair.prompt_text)
