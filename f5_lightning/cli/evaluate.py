"""`f5-lightning evaluate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import arg, create_mutex_group

from f5_lightning.audio.location import get_audio_file
from f5_lightning.cli.checkpoint_flags import CHECKPOINT_HELP
from f5_lightning.cli.parsing import parse_flags
from f5_lightning.cli.synthesis_flags import SynthesisFlags
from f5_lightning.errors import InputError
from f5_lightning.flags import DirectoryFlag, OptionalFlag, OverwriteFlag, RepeatedFlag

if TYPE_CHECKING:
    from f5_lightning.evaluation.score_file import Pair
    from f5_lightning.evaluation.worker import Evaluation

DEFAULT_PAIR_COUNT = 200
PAIR_SOURCE_GROUP = create_mutex_group(required=True, title="evaluation pairs")


@dataclass(frozen=True, kw_only=True)
class Flags(SynthesisFlags):
    """Synthesize the same texts with each checkpoint, score the speech, and compare the results."""

    manifest: Annotated[OptionalFlag[Path], PAIR_SOURCE_GROUP] = None
    """held-out clips, from which the pairs are made"""
    pair_list: Annotated[OptionalFlag[Path], PAIR_SOURCE_GROUP, arg(name="list")] = None
    """a pair list, in the format of synth --list, Seed-TTS or LibriSpeech-PC"""
    checkpoint: Annotated[RepeatedFlag[list[str]], arg(metavar="CHECKPOINT ...", help=f"each is {CHECKPOINT_HELP}")]
    speech: Annotated[RepeatedFlag[list[Path]], arg(metavar="DIR ...")]
    """directories of <name>.wav to score too"""
    compare_with: Annotated[RepeatedFlag[list[Path]], arg(metavar="JSON ...")]
    """earlier scores of these pairs"""
    output_dir: DirectoryFlag
    """the directory for the speech and the scores"""
    report: OptionalFlag[Path] = None
    """the JSON file; a Markdown report is written next to it (default: scores.json in --output-dir)"""
    count: Annotated[OptionalFlag[int], arg(help_behavior_hint=f"(default: {DEFAULT_PAIR_COUNT})")] = None
    """the number of pairs to build from --manifest"""
    audio_root: OptionalFlag[Path] = None
    """the base directory of the prompts in --list (default: the list's directory)"""
    true_audio: Annotated[OptionalFlag[Path], arg(metavar="DIR")] = None
    """the ground-truth recording of each row of --list"""
    speaker_model: OptionalFlag[str] = None
    """an x-vector model such as microsoft/wavlm-base-plus-sv, resemblyzer or none"""
    mos_model: OptionalFlag[Literal["distillmos", "none"]] = None
    """the model that predicts the mean opinion score"""
    devices: Annotated[OptionalFlag[list[str]], arg(metavar="DEVICE ...")] = None
    """distribute the pairs across these devices, such as cuda:0 cuda:1"""
    overwrite: OverwriteFlag = False


def main(arguments: Sequence[str]) -> None:
    flags = parse_flags(Flags, "evaluate", arguments)
    if flags.manifest and (flags.audio_root or flags.true_audio):
        raise InputError("--audio-root and --true-audio require --list. A manifest has its own audio paths.")
    if flags.count is not None and (flags.pair_list or flags.count < 1):
        raise InputError("--count requires --manifest, and must be at least 1.")

    from f5_lightning.evaluation.comparison import compare_candidates
    from f5_lightning.evaluation.pairs import format_pair_list
    from f5_lightning.evaluation.score_report import format_overview, format_report
    from f5_lightning.files import write_lines, write_text

    evaluation = _build_evaluation(flags)
    scores_path = (flags.report or flags.output_dir / "scores.json").with_suffix(".json")
    report_path = scores_path.with_suffix(".md")
    pairs_path = flags.output_dir / "pairs.tsv" if flags.manifest else None
    earlier_scores = _flatten_values(flags.compare_with)
    inputs = [
        flags.pair_list,
        flags.manifest,
        flags.reading.lexicon,
        *earlier_scores,
        *_list_audio_files(evaluation.pairs),
    ]
    evaluation.outputs.check_paths([scores_path, report_path, pairs_path, *evaluation.list_output_paths()], inputs)

    scores = compare_candidates(evaluation, flags.devices or [flags.model.device], earlier_scores)
    write_text(scores_path, scores.model_dump_json(indent=1) + "\n")
    write_text(report_path, format_report(scores))
    if pairs_path:
        write_lines(pairs_path, format_pair_list(evaluation.pairs))
    evaluation.outputs.record_files(scores_path, report_path, pairs_path)
    print(format_overview(scores))
    print(f"\nWrote {scores_path}. The lowest-scoring utterances are listed in {report_path}.")


def _build_evaluation(flags: Flags) -> "Evaluation":
    from f5_lightning.evaluation.candidates import build_candidates, has_speech
    from f5_lightning.evaluation.score_file import ScorerConfig
    from f5_lightning.evaluation.worker import Evaluation
    from f5_lightning.outputs import OverwriteGuard

    pairs = _load_pairs(flags)
    checkpoints = _flatten_values(flags.checkpoint)
    directories = _flatten_values(flags.speech)
    if not checkpoints and not directories:
        # A manifest's ground-truth recordings, or earlier scores, are enough for a report.
        needs_speech = not (flags.manifest or flags.compare_with)
        if needs_speech or has_speech(flags.output_dir, pairs):
            directories = [flags.output_dir]
    scorers = {"asr_model": flags.asr_model, "speaker_model": flags.speaker_model, "mos_model": flags.mos_model}
    loading_options = flags.get_model_arguments()
    del loading_options["device"]  # set per worker
    return Evaluation(
        pairs=pairs,
        candidates=build_candidates(checkpoints, directories, flags.output_dir, pairs),
        scorers=ScorerConfig(**{name: value for name, value in scorers.items() if value}),
        loading_options=loading_options,
        options=flags.get_request_options(),
        outputs=OverwriteGuard("evaluate", flags.overwrite),
    )


def _load_pairs(flags: Flags) -> list["Pair"]:
    from f5_lightning.data.manifest import read_manifest
    from f5_lightning.evaluation.pairs import build_clip_pairs, read_list_pairs

    if flags.pair_list:
        return read_list_pairs(flags.pair_list, flags.audio_root, flags.true_audio)
    assert flags.manifest
    return build_clip_pairs(read_manifest(flags.manifest), flags.count or DEFAULT_PAIR_COUNT, flags.manifest)


def _flatten_values[Value](value_groups: list[list[Value]]) -> list[Value]:
    """`--flag a b` and `--flag a --flag b` mean the same."""
    return list(chain.from_iterable(value_groups))


def _list_audio_files(pairs: Sequence["Pair"]) -> list[Path | None]:
    locations = {audio for pair in pairs for audio in (pair.prompt_audio, pair.true_audio) if audio}
    return [get_audio_file(Path(location)) for location in locations]
