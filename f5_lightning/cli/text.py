"""`f5-lightning text`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import Positional, arg

from f5_lightning.cli.checkpoint_flags import BareWeightsFlags
from f5_lightning.cli.parsing import get_explicit_flags, parse_flags
from f5_lightning.cli.text_flags import TextConfigFlags, TextProcessingFlags, read_input_text
from f5_lightning.errors import InputError
from f5_lightning.flags import OptionalFlag

if TYPE_CHECKING:
    from f5_lightning.text.frontend import TextFrontend


@dataclass(frozen=True, kw_only=True)
class Flags:
    """Show how the front end normalizes and tokenizes a text."""

    text: Annotated[OptionalFlag[str], Positional, arg(metavar="[TEXT]")] = None
    """the input text"""
    text_file: OptionalFlag[Path] = None
    """a text, Markdown or EPUB file, instead of TEXT"""
    checkpoint: OptionalFlag[Path] = None
    """use this model's text settings and tokens"""
    token_list: OptionalFlag[Path] = None
    """without a checkpoint, ids and unknown symbols need this"""
    max_length: int = 200
    """maximum characters per chunk; synth --dry-run shows a model's actual chunks"""
    loading: BareWeightsFlags
    config: TextConfigFlags
    reading: TextProcessingFlags


def main(arguments: Sequence[str]) -> None:
    flags = parse_flags(Flags, "text", arguments)
    if (flags.text is None) == (flags.text_file is None):
        raise InputError("Pass either a text or --text-file.")

    from f5_lightning.synthesis.script import DEFAULT_VOICE, split_passages
    from f5_lightning.text.vocabulary import describe_symbols

    frontend = _build_frontend(flags)
    frontend.add_replacements(dict(flags.reading.replace))
    if flags.reading.lexicon:
        frontend.tokenizer.add_overrides(flags.reading.lexicon)
    language, dataset = frontend.resolve_labels(flags.config.language, flags.reading.dataset)
    text = read_input_text(flags.text, flags.text_file)
    if not text.strip():
        raise InputError(f"{flags.text_file or 'The text'} is empty. Pass a text to read.")
    chunk_numbers = count(1)
    unknown_counts: Counter[str] = Counter()
    for passage in split_passages(text, [DEFAULT_VOICE], frontend, flags.reading.markup):
        cleaned = frontend.normalize_text(passage.raw_text, language, dataset, text)
        print(f"cleaned: {cleaned}")
        desired_length = 1 if len(cleaned) > flags.max_length else None  # one sentence per chunk, as in synthesis
        for chunk in frontend.split_chunks(cleaned, flags.max_length, language, desired_length):
            unknown_counts += _print_chunk(frontend, next(chunk_numbers), chunk, language)
    if frontend.vocabulary.tokens:
        print(f"unknown: {describe_symbols(unknown_counts) or 'none'}")
    else:
        print("For ids and unknown symbols, pass --checkpoint or --token-list.")


def _print_chunk(frontend: "TextFrontend", number: int, chunk: str, language: str | None) -> Counter[str]:
    """Print the tokens and ids of `chunk`, and return the counts of its unknown symbols."""
    adapted_text = frontend.adapt_text(chunk, language)
    print(f"chunk {number}: {adapted_text}")
    print(f"  tokens: {frontend.tokenizer.split_tokens(adapted_text, language)}")
    if not frontend.vocabulary.tokens:
        return Counter()
    ids, unknown = frontend.encode_adapted_text(chunk, language)
    print(f"  ids: {ids}")
    return unknown


def _build_frontend(flags: Flags) -> "TextFrontend":
    from f5_lightning.text.frontend import TextFrontend
    from f5_lightning.text.text_config import TextConfig
    from f5_lightning.text.tokenizer import Tokenizer
    from f5_lightning.text.vocabulary import read_token_list

    if flags.checkpoint:
        if flags.config.text_config or flags.token_list:
            raise InputError("--checkpoint includes text settings and tokens. Remove --text-config and --token-list.")
        from f5_lightning.checkpoint.load import open_checkpoint

        spec = open_checkpoint(flags.checkpoint, **vars(flags.loading)).spec
        return TextFrontend(Tokenizer.from_state(spec.text, flags.reading.allow_plugins), spec.tokens)
    if get_explicit_flags(flags.loading):
        raise InputError("--variant and --tokenizer-rule need --checkpoint. Without one, use --text-config.")
    tokenizer = Tokenizer(TextConfig.from_dict(flags.config.load_settings(), "the text settings"))
    if flags.token_list:
        return TextFrontend(tokenizer, read_token_list(flags.token_list))
    return TextFrontend(tokenizer, tokenizer.declared_tokens if tokenizer.config.declared_symbols else [])
