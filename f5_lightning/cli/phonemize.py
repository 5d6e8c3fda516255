"""`f5-lightning phonemize`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from f5_lightning.cli.parsing import parse_flags
from f5_lightning.cli.text_flags import TextConfigFlags
from f5_lightning.errors import InputError
from f5_lightning.flags import BooleanFlag, DirectoryFlag, OverwriteFlag


@dataclass(frozen=True, kw_only=True)
class Flags:
    """Write a lexicon for each language of a manifest, and a meta file with each clip's phonemes.

    Running it again keeps your edits and adds only new words.
    """

    manifest: Annotated[Path, Positional, arg(metavar="MANIFEST")]
    """the corpus"""
    output: DirectoryFlag
    """the directory, to use as text.lexicon_dir"""
    stress: BooleanFlag = True
    """omit stress marks"""
    overwrite: OverwriteFlag = False
    text: TextConfigFlags


def main(arguments: Sequence[str]) -> None:
    flags = parse_flags(Flags, "phonemize", arguments)

    from f5_lightning.outputs import OverwriteGuard
    from f5_lightning.preparation.lexicons import write_lexicons
    from f5_lightning.text.text_config import TextConfig
    from f5_lightning.text.tokenizer import Tokenizer

    meta_path = flags.output / "meta.txt"
    overwrite_guard = OverwriteGuard("phonemize", flags.overwrite)
    overwrite_guard.check_paths([meta_path], [flags.manifest])
    settings = flags.text.load_settings(default="espeak")
    if not flags.stress:
        settings["stress"] = False
    if any(flags.output.glob("*.tsv")):
        settings["lexicon_dir"] = flags.output
    tokenizer = Tokenizer(TextConfig.from_dict(settings, "the text settings"))
    if tokenizer.config.token_type != "phn":
        raise InputError(f"--text-config {flags.text.text_config} has no G2P. Set g2p in it, or leave the flag out.")
    write_lexicons(flags.manifest, tokenizer, meta_path)
    overwrite_guard.record_files(meta_path)
