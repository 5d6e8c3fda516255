"""`f5-lightning units fit` and `units encode`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import arg, subcommand

from f5_lightning.cli.parsing import parse_flags
from f5_lightning.flags import OptionalFlag
from f5_lightning.preparation.options import FitFlags, Source


@dataclass(frozen=True, kw_only=True)
class EncodeFlags:
    """Write a manifest with units as transcripts. Run it again to resume."""

    source: Source
    units: Path
    """a codebook, or a directory with only one"""
    output: Annotated[Path, arg(metavar="FILE.tsv")]
    """the manifest to write"""
    encoder: OptionalFlag[str] = None
    """the path of the codebook's encoder, if it was loaded from a directory"""
    device: OptionalFlag[str] = None
    """default: a GPU if there is one"""


Flags = Annotated[FitFlags, subcommand("fit")] | Annotated[EncodeFlags, subcommand("encode")]


def main(arguments: Sequence[str]) -> None:
    flags: FitFlags | EncodeFlags = parse_flags(Flags, "units", arguments)  # type: ignore[arg-type]
    if isinstance(flags, FitFlags):
        _fit_codebook(flags)
    else:
        _encode_units(flags)


def _fit_codebook(flags: FitFlags) -> None:
    from f5_lightning.preparation.units import fit_units
    from f5_lightning.settings import parse_dataclass

    fit_units(parse_dataclass(FitFlags, vars(flags), "these options"))


def _encode_units(flags: EncodeFlags) -> None:
    from f5_lightning.acceleration.devices import choose_device
    from f5_lightning.preparation.units import encode_corpus
    from f5_lightning.text.codebook import Codebook
    from f5_lightning.units.encoder import UnitTranscriber

    transcriber = UnitTranscriber(Codebook.from_file(flags.units), choose_device(flags.device), flags.encoder)
    row_count = encode_corpus(flags.source, flags.output, transcriber)
    print(f"Wrote {row_count} rows. Train with: data.train_manifest={flags.output} text.units={flags.units}")
