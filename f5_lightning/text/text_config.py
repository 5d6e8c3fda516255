"""`TextConfig`: the settings of the text front end, validated on construction."""

import logging
import re
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from f5_lightning.errors import InputError
from f5_lightning.files import read_lines
from f5_lightning.settings import Settings, is_stored
from f5_lightning.text import cleaners as built_in
from f5_lightning.text import plugins
from f5_lightning.text.chunking import Boundaries
from f5_lightning.text.espeak import is_espeak
from f5_lightning.text.g2p import G2PS
from f5_lightning.text.marks import transform_without_stress_marks
from f5_lightning.text.normalization import version_1
from f5_lightning.text.normalization.text_verbalizer import verbalize_text
from f5_lightning.text.patterns import build_alternation
from f5_lightning.text.symbols import CLASS_TOKENS, PAD, UNITS_PREFIX, Symbols
from f5_lightning.text.token_literals import transform_around_literals

LATEST_READINGS = 3
# The fields that have an effect with only one type of token.
_TOKEN_TYPE_OF_FIELD = {
    "g2p": "phn",
    "g2p_engines": "phn",
    "bpemodel": "bpe",
    "bpe_size": "bpe",
    "delimiter": "word",
    "units": "units",
}
log = logging.getLogger(__name__)


def _resolve_cleaner(value: Any, info: ValidationInfo) -> Callable[[str], str]:
    return plugins.resolve_function(value, built_in.CLEANERS, "cleaner", info.context)


def _resolve_g2p(value: Any, info: ValidationInfo) -> Any:
    if is_espeak(value):
        return value
    # espeak's names are included only for the suggestions in the error message.
    choices: dict[str, Any] = {**G2PS, "espeak_ng": None, "espeak_ng_<language>": None}
    function = plugins.resolve_function(value, choices, "G2P", info.context)
    plugins.check_g2p_signature(function, plugins.get_function_name(function, G2PS))
    return function


def _validate_rules(rules: dict[str, str]) -> dict[str, str]:
    """Check that each pattern is a valid regular expression, and sort `rules` by descending pattern length."""
    for pattern, replacement in rules.items():
        try:
            re.sub(pattern, replacement, "")
        except (re.error, IndexError) as error:
            raise ValueError(f"{pattern!r} -> {replacement!r} is not a valid regular expression: {error}.") from None
    return dict(sorted(rules.items(), key=lambda rule: -len(rule[0])))


def _read_symbol_list(value: Any, info: ValidationInfo) -> Any:
    """Return a list unchanged, or read the lines of a file. A path stored in a checkpoint is never opened."""
    if not isinstance(value, str | Path) or is_stored(info):
        return value or []
    return [line.strip() for _, line in read_lines(Path(value), "list of symbols") if line.strip()]


Cleaner = Annotated[
    Callable[[str], str],
    PlainValidator(_resolve_cleaner),
    PlainSerializer(lambda function: plugins.get_function_name(function, built_in.CLEANERS)),
]
G2P = Annotated[
    Callable[[str], list[str]] | str,
    PlainValidator(_resolve_g2p),
    PlainSerializer(lambda g2p: g2p if isinstance(g2p, str) else plugins.get_function_name(g2p, G2PS)),
]
ReplacementRules = Annotated[dict[str, str], AfterValidator(_validate_rules)]
Symbol = Annotated[str, Field(min_length=1)]


class TextConfig(Settings):
    """docs/text.md describes each field."""

    language: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    normalize_unicode: bool = True
    to_replace: ReplacementRules = Field(default_factory=dict)
    language_to_replace: dict[str, ReplacementRules] = Field(default_factory=dict)
    dataset_to_replace: dict[str, ReplacementRules] = Field(default_factory=dict)
    expand_numbers: bool = True
    readings: Literal[1, 2, 3] | None = None
    """The version of the verbalization rules. None means that of the run's checkpoint, or else the latest."""
    cleaners: list[Cleaner] = [built_in.collapse_whitespace, built_in.strip_text]
    language_cleaners: dict[str, list[Cleaner]] = Field(default_factory=dict)
    dataset_cleaners: dict[str, list[Cleaner]] = Field(default_factory=dict)

    token_type: Literal["char", "word", "bpe", "phn", "units"] = "char"
    space_symbol: Symbol = "<space>"
    delimiter: Symbol | None = None
    bpemodel: Path | None = None
    bpe_size: PositiveInt | None = None
    g2p: G2P | None = None
    g2p_engines: dict[str, G2P] = Field(default_factory=dict)
    stress: bool = True
    lexicon_dir: Path | None = None
    units: Path | None = None

    symbols: Symbols = Symbols()
    punctuation_as_classes: bool = False
    non_linguistic_symbols: Annotated[list[Symbol], BeforeValidator(_read_symbol_list)] = Field(default_factory=list)
    remove_non_linguistic_symbols: bool = False
    nonsplit_symbols: list[Symbol] = Field(default_factory=list)
    unknown_symbols: Literal["refuse", "drop"] = "refuse"

    split_text: bool = True
    boundaries: dict[str, Boundaries] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _infer_token_type(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and "token_type" not in values:
            if values.get("g2p") or values.get("g2p_engines"):
                return {**values, "token_type": "phn"}
            if values.get("bpemodel") or values.get("bpe_size"):
                return {**values, "token_type": "bpe"}
            if values.get("units"):
                return {**values, "token_type": "units"}
        return values

    @model_validator(mode="after")
    def _check_field_combination(self, info: ValidationInfo) -> Self:
        stored = is_stored(info)
        if stored and (self.bpemodel or self.lexicon_dir or self.units):
            raise ValueError("a checkpoint must embed bpemodel, lexicon_dir and units, not refer to files.")
        if self.token_type == "bpe" and not (self.bpemodel or self.bpe_size or stored):
            raise ValueError("token_type bpe needs a SentencePiece model in bpemodel, or a bpe_size to train one.")
        if self.token_type == "bpe" and self.remove_non_linguistic_symbols:
            raise ValueError("token_type bpe cannot remove non-linguistic symbols. Delete them with to_replace.")
        for field, token_type in _TOKEN_TYPE_OF_FIELD.items():
            if getattr(self, field) and self.token_type != token_type:
                raise ValueError(f"{field} has no effect with token_type {self.token_type}. Use {token_type}.")
        for name, symbols in self.declared_symbols.items():
            self.symbols.check_punctuation_overlap(name, symbols)
        return self

    def normalize(
        self, text: str, language: str | None = None, dataset: str | None = None, detected_language: str | None = None
    ) -> str:
        """Standardize the Unicode, apply the replacements, verbalize the text, and run the cleaners.

        A dataset's rules override a language's, which override the global ones.
        Without a `language`, numbers are verbalized in `detected_language`.
        """
        if self.token_type == "units":
            return text
        if text.startswith(UNITS_PREFIX) and re.fullmatch(r"\w+:[0-9a-f]{8}[ \d]+", text):
            raise InputError("this is speech units, not text. To train on them, pass their codebook as text.units")
        language = language or self.language
        if "⟦" in text and self.supports_literals(language):
            return transform_around_literals(
                text, lambda part: self._normalize_segment(part, language, dataset, detected_language)
            )
        return self._normalize_segment(text, language, dataset, detected_language)

    def supports_literals(self, language: str | None) -> bool:
        """Whether a text may contain token literals. Other tokenizers already take their tokens as text."""
        return callable(self.select_g2p(language or self.language))

    def upgrade_for_synthesis(self) -> Self:
        """Version 3 of the readings differs from 2 only in notation that a user writes, so it applies to new input."""
        return self.model_copy(update={"readings": 3}) if self.readings == 2 else self

    @property
    def has_latest_readings(self) -> bool:
        return self.readings in (None, LATEST_READINGS)

    @cached_property
    def declared_symbols(self) -> dict[str, list[str]]:
        """The named lists of `symbols`, normalized with their dataset's rules."""
        lists = {}
        for name, symbols in self.symbols.iter_named_lists():
            match = re.fullmatch(r"(.+)_(?:characters|phones)", name)
            dataset = match[1] if match else None
            cleaned = [self._normalize_segment(symbol, None, dataset) for symbol in symbols]
            lists[name] = [symbol for symbol in dict.fromkeys(cleaned) if symbol]
            dropped_count = len(symbols) - len(lists[name])
            if dropped_count:
                log.warning("%d of symbols.%s are empty or duplicates after normalization.", dropped_count, name)
        return lists

    def build_symbol_table(self, excluded_suffix: str | None = None) -> list[str]:
        """Return the declared symbols in id order, excluding the lists whose names end in `excluded_suffix`."""
        symbols = {*self.symbols.silence, *self.symbols.punctuation.classes, *CLASS_TOKENS.values()}
        for name, declared in self.declared_symbols.items():
            if not (excluded_suffix and name.endswith(excluded_suffix)):
                symbols.update(declared)
        symbols -= {PAD, " ", ""}
        longest_first = sorted(symbols, key=lambda symbol: (-len(symbol), symbol))
        return [PAD, " ", *longest_first]

    def select_g2p(self, language: str | None) -> Callable[[str], list[str]] | str | None:
        """Return None if the input text is already phones."""
        g2p = self.g2p_engines.get(language or "", self.g2p)
        if g2p is None and self.g2p_engines:
            raise InputError(
                f"there is no G2P for the language {language!r}: g2p_engines has {', '.join(self.g2p_engines)}"
            )
        return g2p

    @property
    def is_phonemic_input(self) -> bool:
        return self.token_type == "phn" and not (self.g2p or self.g2p_engines)

    @property
    def tags(self) -> list[str]:
        """Symbols such as <laugh>, which are never verbalized or split."""
        return [*self.non_linguistic_symbols, *self.nonsplit_symbols, *self.symbols.silence]

    def _verbalize_text(self, text: str, language: str) -> str:
        if self.readings == 1:
            return version_1.expand_numbers(text, language)
        if self.is_phonemic_input:
            return text
        tags = [tag for tag in self.tags if tag in text]
        # Every second part is a tag.
        parts = re.split(f"({build_alternation(tags)})", text) if tags else [text]
        expand: Callable[[str], str] = partial(verbalize_text, language=language)
        if self.has_latest_readings:
            expand = partial(transform_without_stress_marks, transform=expand)
        parts[::2] = map(expand, parts[::2])
        return "".join(parts)

    def _normalize_segment(self, text: str, language: Any, dataset: Any, detected_language: str | None = None) -> str:
        if self.normalize_unicode:
            text = built_in.standardize_unicode(text)
        rules = self.language_to_replace.get(language, self.to_replace)
        rules = self.dataset_to_replace.get(dataset, rules)
        for pattern, replacement in rules.items():
            if self.normalize_unicode:
                pattern = built_in.standardize_unicode(pattern)
            text = re.sub(pattern, replacement, text)
        detected_language = language or detected_language
        if self.expand_numbers and detected_language:
            text = self._verbalize_text(text, detected_language)
        cleaners = self.language_cleaners.get(language, self.cleaners)
        cleaners = self.dataset_cleaners.get(dataset, cleaners)
        for cleaner in cleaners:
            text = plugins.call_function(cleaner, text, "cleaner", str)
        return text
