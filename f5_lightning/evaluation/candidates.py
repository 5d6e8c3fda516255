"""The systems to compare: checkpoints, directories of speech, and the ground truth recordings."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from f5_lightning.checkpoint.locate import WEIGHT_SUFFIXES
from f5_lightning.errors import InputError
from f5_lightning.evaluation.pairs import find_audio, reserve_unique_name
from f5_lightning.evaluation.score_file import GROUND_TRUTH, Pair


@dataclass(frozen=True)
class Candidate:
    name: str
    directory: Path | None = None
    """The directory of its existing or generated audio. None for the ground truth."""
    checkpoint: str | None = None

    def get_output_path(self, pair: Pair) -> Path:
        """Return the path to which the checkpoint's output for `pair` is written."""
        assert self.directory
        return self.directory / f"{pair.name}.wav"

    def find_audio_path(self, pair: Pair) -> str | None:
        if self.directory is None:
            return pair.true_audio
        path = find_audio(self.directory, pair.name)
        return str(path) if path else None


def build_candidates(
    checkpoints: Sequence[str], directories: Sequence[Path], output_dir: Path, pairs: Sequence[Pair]
) -> list[Candidate]:
    """A single checkpoint writes to `output_dir`. With several, each writes to a subdirectory of it."""
    for directory in directories:
        if not has_speech(directory, pairs):
            raise InputError(
                f"{directory} has none of the outputs, such as {pairs[0].name}.wav. To make them, pass --checkpoint."
            )
    used_names: set[str] = set()
    candidates = []
    for directory, name in zip(directories, _derive_short_names(directories), strict=True):
        candidates.append(Candidate(reserve_unique_name(name, used_names), directory))
    for checkpoint, name in zip(checkpoints, _derive_short_names(checkpoints), strict=True):
        name = reserve_unique_name(name, used_names)
        output_directory = output_dir if len(checkpoints) == 1 else output_dir / name
        if output_directory.resolve() in [directory.resolve() for directory in directories]:
            raise InputError(
                f"{checkpoint} would write to {output_directory}, which --speech names. Change --output-dir."
            )
        candidates.append(Candidate(name, output_directory, checkpoint))
    if all(pair.true_audio for pair in pairs):
        candidates.append(Candidate(GROUND_TRUTH))
    return candidates


def has_speech(directory: Path, pairs: Sequence[Pair]) -> bool:
    return any(find_audio(directory, pair.name) for pair in pairs)


def _derive_short_names(sources: Sequence[str | Path]) -> list[str]:
    """Name `sources` by their distinguishing path components: "a-best" and "b-best" for two runs' best checkpoints."""
    paths = [_split_source_path(source) for source in sources]
    while paths and all(len(parts) > 1 and parts[0] == paths[0][0] for parts in paths):
        paths = [parts[1:] for parts in paths]
    return ["-".join(parts) for parts in paths]


def _split_source_path(source: str | Path) -> list[str]:
    path = Path(source).absolute() if Path(source).exists() else Path(source)
    if path.suffix in WEIGHT_SUFFIXES:
        path = path.with_suffix("")
    return [part for part in path.parts if part not in ("checkpoints", "hf:", path.anchor)]
