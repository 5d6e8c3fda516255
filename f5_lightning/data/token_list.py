"""`create_token_list`: ESPnet3's stage of that name, for this package's tokenizers. It streams in constant memory."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from f5_lightning.data.manifest import MANIFEST
from f5_lightning.errors import InputError
from f5_lightning.files import write_atomically
from f5_lightning.settings import Settings
from f5_lightning.text import plugins
from f5_lightning.text.frontend import count_tokens
from f5_lightning.text.pinyin import build_pinyin_vocab
from f5_lightning.text.text_config import TextConfig
from f5_lightning.text.tokenizer import Tokenizer
from f5_lightning.text.vocabulary import trim_token, write_token_list

BUILDERS = {"pinyin": build_pinyin_vocab}
log = logging.getLogger(__name__)


def _parse_indexed_symbols(entries: Any) -> list[tuple[str, int]]:
    indexed_symbols = []
    for entry in [entries] if isinstance(entries, str) else entries:
        symbol, _, index = str(entry).partition(":")
        if not (symbol.strip() and index.strip().removeprefix("-").isdecimal()):
            raise ValueError(f"{entry!r} must have the form symbol:index, with one colon, such as <blank>:0.")
        indexed_symbols.append((symbol.strip(), int(index)))
    return indexed_symbols


IndexedSymbols = Annotated[list[tuple[str, int]], BeforeValidator(_parse_indexed_symbols)]


class TokenListConfig(Settings):
    """The options of the stage that are not `TextConfig`'s."""

    save_path: Path
    filename: str
    manifest_path: Path = Path("data/manifest/train.tsv")
    cutoff: int = 0
    vocabulary_size: int = 0
    add_symbol: IndexedSymbols = Field(default_factory=list)
    add_nonsplit_symbol: IndexedSymbols = Field(default_factory=list)
    vocab_builder: Any = None
    vocab_builder_conf: dict[str, Any] = Field(default_factory=dict)


def create_token_list(config: Mapping[str, Any]) -> Path:
    """Write the list that the block `config["create_token_list"]` describes, and return its path.

    The block may also hold any field of `TextConfig`, which overrides `config["text"]`. With neither, no cleaner runs.
    """
    if not isinstance(config.get("create_token_list"), Mapping):
        raise InputError("The config needs a `create_token_list` block with save_path and filename.")
    block = {
        key: value for key, value in _to_builtin_containers(config["create_token_list"]).items() if value is not None
    }
    if "cleaner" in block:
        cleaner = block.pop("cleaner")
        block["cleaners"] = [cleaner] if isinstance(cleaner, str) else cleaner
    text = _to_builtin_containers(config.get("text", {"cleaners": []}))
    text |= {key: block.pop(key) for key in list(block) if key in TextConfig.model_fields}
    options = TokenListConfig.from_dict(block, "create_token_list")
    text["nonsplit_symbols"] = [
        *text.get("nonsplit_symbols", []),
        *(symbol for symbol, _ in options.add_nonsplit_symbol),
    ]

    path = options.save_path / options.filename
    if path.resolve() == options.manifest_path.resolve():
        raise InputError(f"{path} is the manifest. Choose another file for the token list.")
    # If bpe_size is set, bpemodel is the output path of the new model.
    model_path = None
    if text.get("bpe_size"):
        model_path = Path(text.pop("bpemodel", None) or options.save_path / "bpe.model")
    if model_path and model_path.exists():
        raise InputError(f"{model_path} exists. Leave out bpe_size to use that model, or delete it to train another.")
    tokenizer = Tokenizer(TextConfig.from_dict(text, "the text settings of create_token_list"))
    tokens = (
        _run_vocab_builder(options, tokenizer.config)
        if options.vocab_builder
        else _build_tokens_by_frequency(options, tokenizer)
    )
    if model_path and tokenizer.bpe_model:
        with write_atomically(model_path) as partial:
            partial.write_bytes(tokenizer.bpe_model)
        log.info("Wrote the SentencePiece model to %s", model_path)
    write_token_list(path, tokens)
    log.info("Wrote %d tokens to %s", len(tokens), path)
    return path


def _read_normalized_lines(manifest: Path, config: TextConfig) -> Iterator[tuple[str, str | None]]:
    for number, row in MANIFEST.read_rows(manifest, trim=False, may_be_empty=True):
        if row["text"].strip():
            language = row["language"].strip() or None
            try:
                normalized = config.normalize(row["text"], language, row["dataset"].strip() or None)
            except InputError as error:
                raise InputError(f"{manifest}:{number}: {error}") from error
            yield normalized, language


def _run_vocab_builder(options: TokenListConfig, config: TextConfig) -> list[str]:
    builder = plugins.resolve_function(options.vocab_builder, BUILDERS, "vocab_builder")
    texts = [text for text, _ in _read_normalized_lines(options.manifest_path, config) if text]
    return plugins.call_function(
        lambda _: builder(texts, **options.vocab_builder_conf), "the texts", "vocab_builder", list
    )


def _build_tokens_by_frequency(options: TokenListConfig, tokenizer: Tokenizer) -> list[str]:
    specials = [*options.add_symbol, *options.add_nonsplit_symbol]
    special_symbols = {symbol for symbol, _ in specials}
    if len(special_symbols) < len(specials):
        raise InputError("create_token_list: add_symbol and add_nonsplit_symbol name one symbol twice.")
    if 0 < options.vocabulary_size < len(specials):
        raise InputError(f"create_token_list: vocabulary_size must include the {len(specials)} added symbols.")
    tokenizer.fit_corpus(_read_normalized_lines(options.manifest_path, tokenizer.config))
    counts = count_tokens(tokenizer, _read_normalized_lines(options.manifest_path, tokenizer.config))
    distinct: dict[str, str] = {}
    for token, count in counts.most_common():
        if count > options.cutoff and token not in special_symbols:
            distinct.setdefault(trim_token(token), token)
    tokens = list(distinct.values())
    if options.vocabulary_size > 0:
        tokens = tokens[: options.vocabulary_size - len(specials)]
    for symbol, index in specials:
        if index < -len(tokens) - 1:
            raise InputError(f"create_token_list: {symbol}:{index} lies before the start of {len(tokens)} tokens.")
        tokens.insert(index if index >= 0 else len(tokens) + 1 + index, symbol)
    return tokens


def _to_builtin_containers(value: Any) -> Any:
    """Recursively convert OmegaConf containers to dicts and lists."""
    if isinstance(value, Mapping):
        return {key: _to_builtin_containers(value[key]) for key in value}
    if isinstance(value, str) or not hasattr(value, "__iter__"):
        return value
    return [_to_builtin_containers(item) for item in value]
