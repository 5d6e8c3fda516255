"""Text verbalization. The expected readings in the two data files are model-labelled."""

import json
import random
import re
import unicodedata
from pathlib import Path

import pytest
import regex
from icu4py.messageformat import MessageFormat
from text_to_num import text2num

from f5_lightning import TextConfig
from f5_lightning.text.normalization import language_table

DATA_DIRECTORY = Path(__file__).parents[1] / "data" / "text"
CASES = [
    case for path in sorted(DATA_DIRECTORY.glob("spoken_forms*.json")) for case in json.loads(path.read_text("utf-8"))
]
LIBRARIES = {library: names.split() for library, names in language_table.read_table("libraries").items()}
LANGUAGES = [language for names in LIBRARIES.values() for language in names]
NUMBERS = sorted({*range(130), *(a * 10**k + b for a in (1, 2, 11, 21, 100, 101) for k in range(2, 7) for b in (0, 1))})
normalize_text = TextConfig().normalize


def canonicalize_text(text):
    """Remove case, spaces and punctuation for comparison."""
    return regex.sub(r"[^\p{L}\p{M}\p{N}\p{S}%&#]|ʼ", "", unicodedata.normalize("NFC", text).casefold())


@pytest.mark.parametrize("language", sorted({case["language"] for case in CASES}))
def test_verbalization_matches_labeled_readings(language):
    verbalized = [
        (normalize_text(case["text"], language), case["spoken"]) for case in CASES if case["language"] == language
    ]
    assert [
        actual for actual, expected in verbalized if canonicalize_text(actual) not in map(canonicalize_text, expected)
    ] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Mr. Lee left at 7pm. He paid $4.50, etc. Fine.",
            "Mister Lee left at seven PM. He paid four dollars and fifty cents, et cetera. Fine.",
        ),
        ("C++ in 5 s", "C plus plus in five seconds"),
        ("B12&C3", "B twelve and C three"),
        ("See https://www.example.org/a-b?id=7, then go.", "See w w w dot example dot org slash a dash b, then go."),
    ],
)
def test_verbalization_preserves_word_and_sentence_boundaries(text, expected):
    assert normalize_text(text, "en") == expected


def test_every_language_verbalizes_numbers_uniquely_in_one_script():
    for language in LANGUAGES:
        verbalized = normalize_text(" ; ".join(f"{number:_}".replace("_", "'") for number in NUMBERS), language).split(
            ";"
        )
        assert len({words.strip() for words in verbalized}) == len(NUMBERS), language
        assert not regex.search(r"[\d\u00ad\u200b\u200c]", "".join(verbalized)), language
        letters = regex.findall(r"[\p{Ll}\p{Lo}]", "".join(verbalized))
        assert len({unicodedata.name(letter).split()[0] for letter in letters}) == 1, language


def test_integers_match_icu():
    corrected = {"ar", "az", "hu", "ja", "ko", "lo", "ru", "zh"}
    for language in set(LIBRARIES["icu"]) - corrected:
        icu = MessageFormat("{n, spellout}", language)
        for number in (0, 7, 21, 101, 999, 21_000, 100_000, 101_000, 1_234_567, 9_876_543_210):
            assert canonicalize_text(normalize_text(str(number), language)) == canonicalize_text(
                icu.format({"n": number})
            ), language


@pytest.mark.parametrize("language", ["en", "fr", "pt"])
def test_integers_round_trip_through_independent_parser(language):
    rng = random.Random(0)
    for number in (rng.randrange(2100, 10 ** rng.randrange(4, 10)) for _ in range(100)):
        assert text2num(normalize_text(str(number), language).lower(), language) == number


def test_digits_of_every_script_have_their_value():
    zeros = [code for code in range(0x20000) if unicodedata.decimal(chr(code), None) == 0]
    assert len(zeros) > 60
    assert {normalize_text(chr(zero + 4) + chr(zero + 2), "en") for zero in zeros} == {"forty-two"}


@pytest.mark.slow
def test_every_language_verbalizes_every_number_format():
    text = (
        "5% $3.50 €2 -7 2027-03-21 9:05 1,5 1.5 3-4 5 km 20°C 1/2 ½ 007 +1 202 555 0143 1.2.3 a@b.com & IV "
        + "9" * 5000
    )
    for language in LANGUAGES:
        assert "9" not in normalize_text(text, language), language


def test_a_table_names_only_rule_sets_that_icu_has():
    """ICU silently falls back to its default rule set for an unknown name."""
    for path in language_table.TABLE_DIRECTORY.glob("*.yaml"):
        names = re.findall(r"(?:\{\d:|say: )((?:ordinal|cardinal|numbering)[a-z0-9-]*)", path.read_text("utf-8"))
        for name in set(names) - {"numbering", "cardinal-sinokorean"}:
            named, default = (
                MessageFormat(f"{{n, spellout,%spellout-{rule_set}}}", path.stem) for rule_set in (name, "none")
            )
            assert any(named.format({"n": n}) != default.format({"n": n}) for n in (1, 2, 1984)), (path.stem, name)


def test_unsupported_languages_tags_and_phones_are_not_verbalized():
    assert normalize_text("15%", "zu") == normalize_text("15%", "tlh") == normalize_text("15%") == "15%"
    assert TextConfig(non_linguistic_symbols=["<noise1>"]).normalize("<noise1> 1", "en") == "<noise1> one"
    assert TextConfig(token_type="phn").normalize("AH0 B", "en") == "AH0 B"
