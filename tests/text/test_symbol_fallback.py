"""Adapting synthesis input to a model with a limited vocabulary."""

import string

import pytest

from f5_lightning import TextConfig
from f5_lightning.export.privacy import remove_corpus_words
from f5_lightning.text.frontend import TextFrontend
from f5_lightning.text.tokenizer import Tokenizer, TokenizerState

LOWERCASE_TOKENS = string.ascii_lowercase + " "


def create_frontend(tokens, lexicon=None, **settings):
    tokenizer = Tokenizer(TextConfig(**settings))
    tokenizer.add_overrides(lexicon or {})
    return TextFrontend(tokenizer, list(tokens))


def apply_symbol_fallback(frontend, text, language=None):
    normalized = frontend.normalize_text(text, language, None)
    assert not frontend.encode_adapted_text(normalized, language)[1]
    return frontend.adapt_text(normalized, language)


@pytest.mark.parametrize(
    ("tokens", "text", "expected"),
    [
        (LOWERCASE_TOKENS + "'", "“Nine didn’t come—it rained…”", "nine didn't come it rained"),
        (LOWERCASE_TOKENS + "',.", "“Nine didn’t come—it rained…”", "nine didn't come, it rained..."),
        (LOWERCASE_TOKENS + "'", "'Now,' he said, 'go'", "'now' he said 'go'"),
        (LOWERCASE_TOKENS, "Didn’t well-known snake_case", "didnt well known snake case"),
        (LOWERCASE_TOKENS + ",.", "Yes; no (maybe): why? Go!", "yes, no, maybe, why. go."),
        (LOWERCASE_TOKENS + ".", "Great🎉work 👍🏽❤️. ﬁne 𝐛old", "great work. fine bold"),
        (LOWERCASE_TOKENS.upper(), "Straße", "STRASSE"),
        (LOWERCASE_TOKENS + "’“”", "it's", "it’s"),
        ("你好，。", "你好, “你好”！", "你好，你好。"),
        ([*LOWERCASE_TOKENS, "<SIL>"], "A <SIL> b", "a <SIL> b"),
        (string.printable[:95], "As it is: (a) -- b!", "As it is: (a) -- b!"),
    ],
)
def test_typography_falls_back_to_nearest_symbol_in_vocabulary(tokens, text, expected):
    assert apply_symbol_fallback(create_frontend(tokens), text) == expected


def test_letters_and_pronounced_symbols_are_never_dropped():
    assert set(create_frontend(LOWERCASE_TOKENS).encode_adapted_text("Año, ж % €", None)[1]) == set("ñж%€")


def test_symbol_fallback_applies_to_word_tokens():
    assert (
        apply_symbol_fallback(create_frontend(["low", "tide.", "didn't"], token_type="word"), "“Low” didn’t Tide.")
        == "low didn't tide."
    )


def test_model_without_language_verbalizes_numbers_in_detected_language():
    assert (
        apply_symbol_fallback(create_frontend(LOWERCASE_TOKENS), "She said that there were 3 of them.")
        == "she said that there were three of them"
    )
    assert apply_symbol_fallback(
        create_frontend(LOWERCASE_TOKENS), "Er sagte, dass es nicht mehr als 3 waren."
    ).endswith("als drei waren")
    assert (
        apply_symbol_fallback(create_frontend(LOWERCASE_TOKENS + "3"), "She said that there were 3 of them.")
        == "she said that there were 3 of them"
    )


@pytest.mark.parametrize("language", ["en", None])
def test_lexicons_and_replacements_apply_before_verbalization(language):
    frontend = create_frontend(LOWERCASE_TOKENS, {"Dr.": "Drive", "B12": "Bee Dozen", "New York": "Gotham"})
    frontend.add_replacements({"Mr.": "Master", "&": "with", "cat": "dog"})
    text = "Mr. Lee&Cat took the B12 to Elm Dr. in New York, where the catalogue was."
    assert (
        apply_symbol_fallback(frontend, text, language)
        == "master lee with dog took the bee dozen to elm drive in gotham where the catalogue was"
    )


def test_espeak_phonemizes_words_in_sentence_context():
    tokenizer = Tokenizer(TextConfig(g2p="espeak_ng", language="en", stress=False))
    assert "".join(tokenizer("I want to read a book.")) == "aɪ wɔnt tə ɹiːd ɐ bʊk."
    assert "ɹɛd" in "".join(tokenizer("I have read it."))
    assert "".join(tokenizer("They live on a live wire")).split()[1::3] == ["lɪv", "laɪv"]


def test_lexicon_entry_overrides_espeak_and_adjacent_words_keep_context():
    tokenizer = Tokenizer(TextConfig(g2p="espeak_ng", language="en", stress=False))
    tokenizer.add_overrides({"the": "ðiː", "book": "buːk", "San Jose": "hoʊzeɪ"})
    assert "".join(tokenizer("A book of the San Jose shop")) == "ɐ buːk ʌv ðiː hoʊzeɪ ʃɑːp"


def test_export_keeps_context_dependent_entries_and_removes_names():
    tokenizer = Tokenizer(TextConfig(g2p="espeak_ng", language="en"))
    tokenizer.fit_corpus([("a read Peter Margaret Anna Smith", "en")])
    tokenizer.lexicons = {"en-us": dict(tokenizer.dictionaries["en-us"])}
    assert set(remove_corpus_words(tokenizer.to_state()).lexicons["en-us"]) == {"a", "read"}


def test_g2p_input_keeps_word_internal_apostrophe():
    frontend = create_frontend("wiːlˈɛ", g2p="espeak_ng", language="en")
    assert apply_symbol_fallback(frontend, "“We’ll”") == "We'll"


def create_legacy_tokenizer(**settings):
    """Build a tokenizer from a stored config that predates the `readings` key."""
    config = TextConfig(language="en", **settings).to_dict()
    del config["readings"]
    return Tokenizer.from_state(TokenizerState(config=config))


def test_released_model_keeps_readings_version_that_determined_its_tokens():
    assert "".join(create_legacy_tokenizer(g2p="espeak_ng")("a book")) == "ˈeɪ bˈʊk"
    with_digits = TextFrontend(create_legacy_tokenizer(), list(string.printable[:95]))
    assert apply_symbol_fallback(with_digits, "$1 B12", "en") == "one US dollar B12"
    assert (
        apply_symbol_fallback(TextFrontend(create_legacy_tokenizer(), list(LOWERCASE_TOKENS)), "$1 B12", "en")
        == "one dollar b twelve"
    )
