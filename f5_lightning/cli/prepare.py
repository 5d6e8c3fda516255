"""`f5-lightning prepare`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import Positional, arg

from f5_lightning.cli.parsing import get_explicit_flags, parse_flags
from f5_lightning.cli.text_flags import TextConfigFlags
from f5_lightning.errors import InputError
from f5_lightning.flags import DirectoryFlag, OptionalFlag, OverwriteFlag
from f5_lightning.preparation.options import FeatureFlags, RecognitionFlags, SelectionFlags


@dataclass(frozen=True)
class MelFlags:
    """Use the same values in training."""

    fs: Annotated[OptionalFlag[int], arg(name="sample_rate")] = None
    """audio.fs"""
    n_fft: OptionalFlag[int] = None
    """audio.n_fft and audio.win_length"""
    hop_length: OptionalFlag[int] = None
    """audio.hop_length"""
    n_mels: OptionalFlag[int] = None
    """audio.n_mels"""


@dataclass(frozen=True, kw_only=True)
class Flags:
    """Convert a corpus, a manifest or long recordings to train.tsv, valid.tsv, tokens.txt, mels and a report.

    Running it again keeps your corrections to those manifests.
    """

    sources: Annotated[list[Path], Positional, arg(metavar="SOURCE ...", help_behavior_hint="(required)")]
    """a directory, an index file, a recording or hf://datasets/owner/name"""
    output: DirectoryFlag
    """the prepared directory"""
    overwrite: OverwriteFlag = False
    text: TextConfigFlags
    selection: SelectionFlags
    recognition: RecognitionFlags
    features: FeatureFlags
    mel: MelFlags


def main(arguments: Sequence[str]) -> None:
    flags = parse_flags(Flags, "prepare", arguments)
    if not flags.sources:
        raise InputError("Name a corpus to prepare, as in: f5-lightning prepare my_corpus --output prepared")

    from f5_lightning.preparation.config import PrepareConfig
    from f5_lightning.preparation.prepare import prepare_corpus
    from f5_lightning.settings import parse_dataclass

    values = {
        "sources": flags.sources,
        "output": flags.output,
        "overwrite": flags.overwrite,
        "audio": _build_mel_settings(flags.mel),
        "text": flags.text.load_settings(),
        "text_keys": _build_text_overrides(flags.text.text_config),
        **vars(flags.selection),
        **vars(flags.recognition),
        **vars(flags.features),
    }
    prepare_corpus(parse_dataclass(PrepareConfig, values, "these options"))


def _build_mel_settings(flags: MelFlags) -> dict[str, Any]:
    settings = get_explicit_flags(flags)
    if flags.n_fft:
        settings["win_length"] = flags.n_fft
    return settings


def _build_text_overrides(text_config: str | None) -> list[str]:
    """Return the Hydra overrides that select the same text settings for training."""
    if not text_config:
        return []
    if Path(text_config).is_file():
        return [f"path_to_text_config_file={text_config}"]
    return [f"text={text_config}"]
