"""`f5-lightning tokens`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional, arg

from f5_lightning.cli.parsing import get_explicit_flags, parse_flags
from f5_lightning.cli.text_flags import TextConfigFlags
from f5_lightning.errors import InputError
from f5_lightning.flags import BooleanFlag, OptionalFlag, OverwriteFlag, RepeatedFlag

DEFAULT_OUTPUT = Path("tokens.txt")
IndexedSymbols = Annotated[RepeatedFlag[str], arg(metavar="SYMBOL:INDEX")]


@dataclass(frozen=True, kw_only=True)
class BlockFlags:
    """The keys of a create_token_list block."""

    token_type: OptionalFlag[Literal["char", "word", "bpe", "phn"]] = None
    """characters, words, subwords or phonemes"""
    cleaner: Annotated[RepeatedFlag[str], arg(metavar="NAME")]
    """replaces the config's cleaners; may be repeated"""
    g2p: OptionalFlag[str] = None
    """for phn: a built-in name or module.function"""
    bpemodel: OptionalFlag[str] = None
    """for bpe: a SentencePiece model"""
    bpe_size: OptionalFlag[int] = None
    """train that model first, with this many pieces"""
    delimiter: OptionalFlag[str] = None
    """for word (default: white space)"""
    space_symbol: OptionalFlag[str] = None
    """for char (default: <space>)"""
    non_linguistic_symbols: Annotated[OptionalFlag[str], arg(metavar="FILE")] = None
    """tags such as <laugh>, one per line, that are never split"""
    remove_non_linguistic_symbols: BooleanFlag = False
    """delete those tags instead"""
    cutoff: OptionalFlag[int] = None
    """keep only tokens that occur more often than this"""
    vocabulary_size: OptionalFlag[int] = None
    """the maximum number of tokens, including added symbols"""
    add_symbol: IndexedSymbols
    """such as '<unk>:1'; -1 appends"""
    add_nonsplit_symbol: IndexedSymbols
    """like --add-symbol, but the symbol is never split"""
    vocab_builder: OptionalFlag[str] = None
    """pinyin, or module.function: builds the entire list from the texts"""


@dataclass(frozen=True, kw_only=True)
class Flags:
    """Build a token list from a manifest."""

    manifest: Annotated[OptionalFlag[str], Positional, arg(metavar="[MANIFEST]")] = None
    """default: data/manifest/train.tsv"""
    output: Annotated[OptionalFlag[Path], arg(help_behavior_hint=f"(default: {DEFAULT_OUTPUT})")] = None
    """the file to write"""
    config: OptionalFlag[Path] = None
    """a YAML file with a create_token_list block; flags override it"""
    overwrite: OverwriteFlag = False
    text: TextConfigFlags
    block: BlockFlags


def main(arguments: Sequence[str]) -> None:
    flags = parse_flags(Flags, "tokens", arguments)

    from f5_lightning.data.token_list import create_token_list
    from f5_lightning.outputs import OverwriteGuard

    config = _build_config(flags)
    block = config["create_token_list"]
    overwrite_guard = OverwriteGuard("tokens", flags.overwrite)
    if block.get("save_path") is not None and block.get("filename"):  # otherwise create_token_list reports the error
        overwrite_guard.check_paths([Path(str(block["save_path"]), str(block["filename"]))], [flags.config])
    overwrite_guard.record_files(create_token_list(config))


def _build_config(flags: Flags) -> dict[str, Any]:
    """Return the contents of the `--config` file, overridden by the flags."""
    from f5_lightning.settings import read_mapping

    config = read_mapping(flags.config) if flags.config else {"create_token_list": {}}
    block = config.get("create_token_list")
    if not isinstance(block, dict):
        raise InputError(f"{flags.config}: there is no create_token_list block.")
    if flags.text.text_config or not flags.config:
        config["text"] = flags.text.load_settings()
    if flags.output or not flags.config:
        output = flags.output or DEFAULT_OUTPUT
        block["save_path"] = output.parent
        block["filename"] = output.name
    if flags.manifest:
        block["manifest_path"] = flags.manifest
    if flags.text.language:
        block["language"] = flags.text.language
    block.update(get_explicit_flags(flags.block))
    return config
