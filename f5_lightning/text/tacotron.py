"""ESPnet's `tacotron` cleaner. Weights were trained on its exact output, so its edge cases are reproduced."""

import re
from functools import cache, lru_cache
from typing import Any

from f5_lightning.errors import import_extra

ABBREVIATIONS = {
    "mrs": "misess",
    "mr": "mister",
    "dr": "doctor",
    "st": "saint",
    "co": "company",
    "jr": "junior",
    "maj": "major",
    "gen": "general",
    "drs": "doctors",
    "rev": "reverend",
    "lt": "lieutenant",
    "hon": "honorable",
    "sgt": "sergeant",
    "capt": "captain",
    "esq": "esquire",
    "ltd": "limited",
    "col": "colonel",
    "ft": "fort",
}
_ABBREVIATION = re.compile(rf"\b({'|'.join(ABBREVIATIONS)})\.")
_PUNCTUATION_TABLE = str.maketrans({";": ",", ":": ",", "-": " ", "&": "and", **dict.fromkeys('()[]<>"')})


def tacotron(text: str) -> str:
    if not text.isascii():
        text = import_extra("unidecode", "tacotron").unidecode(text)
    text = text.lower()
    if re.search("[0-9]", text):
        text = re.sub("[0-9][0-9,]+[0-9]", lambda match: match[0].replace(",", ""), text)
        text = re.sub(r"\$([0-9.,]*[0-9]+)", lambda match: _expand_dollars(match[1]), text)
        text = re.sub(r"([0-9]+)\.([0-9]+)", r"\1 point \2", text)
        text = re.sub("[0-9]+(st|nd|rd|th)", lambda match: _load_inflect_engine().number_to_words(match[0]), text)
        text = re.sub("[0-9]+", lambda match: _verbalize_cardinal(int(match[0])), text)
    text = _ABBREVIATION.sub(lambda match: ABBREVIATIONS[match[1]], text)
    text = text.translate(_PUNCTUATION_TABLE).upper()
    return re.sub(r"\s+", " ", text)


def _expand_dollars(amount: str) -> str:
    parts = amount.replace(",", "").split(".")
    if len(parts) > 2:
        return f"{amount} dollars"
    phrases = []
    for digits, unit in zip(parts, ("dollar", "cent"), strict=False):
        count = int(digits or 0)
        if count == 1:
            phrases.append(f"1 {unit}")
        elif count:
            phrases.append(f"{count} {unit}s")
    return ", ".join(phrases) or "zero dollars"


@lru_cache(maxsize=4096)
def _verbalize_cardinal(number: int) -> str:
    number_to_words = _load_inflect_engine().number_to_words
    is_year = 1000 < number < 3000 and not 2000 <= number < 2010
    if not is_year:
        return number_to_words(number, andword="")
    if number % 100 == 0:
        return f"{number_to_words(number // 100)} hundred"
    return number_to_words(number, andword="", zero="oh", group=2).replace(", ", " ")


@cache
def _load_inflect_engine() -> Any:
    import inflect  # takes seconds to import

    return inflect.engine()
