"""A declared symbol inventory, in EveryVoice's format."""

from collections.abc import Iterator
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from f5_lightning.settings import Settings

PAD = "\x80"
UNITS_PREFIX = "units:"
CLASS_TOKENS = {
    "exclamations": "<EXCL>",
    "question_symbols": "<QINT>",
    "quotemarks": "<QUOTE>",
    "parentheses": "<PAREN>",
    "periods": "<PERIOD>",
    "colons": "<COLON>",
    "semi_colons": "<SEMICOL>",
    "hyphens": "<HYPHEN>",
    "commas": "<COMMA>",
    "ellipses": "<EPS>",
}


class Punctuation(Settings):
    exclamations: list[str] = list("!¡")
    question_symbols: list[str] = list("?¿")
    quotemarks: list[str] = list("\"'“”«»")
    parentheses: list[str] = list("()[]{}")
    periods: list[str] = list(".")
    colons: list[str] = list(":")
    semi_colons: list[str] = list(";")
    hyphens: list[str] = list("-—*")
    commas: list[str] = list(",")
    ellipses: list[str] = list("…")

    @property
    def classes(self) -> dict[str, str]:
        """Maps each punctuation mark to its class token."""
        return {mark: token for name, token in CLASS_TOKENS.items() for mark in getattr(self, name)}

    @model_validator(mode="after")
    def _check_overlap(self) -> Self:
        classes = self.classes
        for name, token in CLASS_TOKENS.items():
            overlap = [mark for mark in getattr(self, name) if classes[mark] != token]
            if overlap:
                raise ValueError(f"{overlap} cannot be in {name} and in another class too.")
        return self


class Symbols(Settings):
    """`silence`, `punctuation`, and any number of freely named lists of symbols."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, list[str]] = Field(init=False)

    silence: list[str] = ["<SIL>"]
    punctuation: Punctuation = Punctuation()

    def iter_named_lists(self) -> Iterator[tuple[str, list[str]]]:
        return iter(self.__pydantic_extra__.items())

    def check_punctuation_overlap(self, name: str, symbols: list[str]) -> None:
        overlap = sorted(set(symbols) & set(self.punctuation.classes))
        if overlap:
            raise ValueError(
                f"{overlap} cannot be both in symbols.{name} and punctuation. Remove them from one of the two."
            )

    @model_validator(mode="after")
    def _check_overlap(self) -> Self:
        for name, symbols in [("silence", self.silence), *self.iter_named_lists()]:
            self.check_punctuation_overlap(name, symbols)
        return self
