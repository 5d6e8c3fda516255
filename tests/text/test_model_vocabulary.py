"""Mapping syllables, pronunciations and marks to a model's vocabulary. Expected readings are model-labelled."""

import string
from contextlib import suppress

import pytest
from pypinyin.contrib.tone_convert import to_tone3
from pypinyin.phrases_dict import phrases_dict
from pypinyin.pinyin_dict import pinyin_dict

from f5_lightning import TextConfig
from f5_lightning.synthesis.duration_estimation import estimate_text_length
from f5_lightning.text.frontend import TextFrontend
from f5_lightning.text.tokenizer import Tokenizer
from f5_lightning.text.vocabulary import Vocabulary

ASCII = list(string.printable[:95])
CYRILLIC = [*map(chr, range(0x410, 0x450)), " ", ",", "."]
THAI = [*map(chr, range(0xE01, 0xE46)), *map(chr, range(0xE47, 0xE4F)), " "]


def list_gb2312_hanzi(first_bytes):
    characters = []
    for first_byte in first_bytes:
        for second_byte in range(0xA1, 0xFF):
            with suppress(UnicodeDecodeError):
                characters.append(bytes([first_byte, second_byte]).decode("gb2312"))
    return characters


def list_primary_syllables(characters):
    readings = {pinyin_dict[ord(character)].partition(",")[0] for character in characters}
    return sorted(map(to_tone3, readings))


@pytest.fixture(scope="module")
def tokens():
    """Like the published vocabulary, it has the common toned syllables, and few neutral or rare ones."""
    common = [
        syllable for syllable in list_primary_syllables(list_gb2312_hanzi(range(0xB0, 0xD8))) if len(syllable) > 1
    ]
    rare_by_base = {
        syllable[:-1]: syllable for syllable in list_primary_syllables(list_gb2312_hanzi(range(0xD8, 0xF8)))
    }
    for syllable in common:
        rare_by_base.pop(syllable[:-1], None)
    toned = [syllable for syllable in [*common, *rare_by_base.values()] if syllable[-1].isdigit()]
    return list(dict.fromkeys([*ASCII, "。", "de", "le", "me", "men", "dei3", "dia3", "fo2", "shei2", *toned]))


def create_frontend(tokens, lexicon=None, replacements=None, **settings):
    tokenizer = Tokenizer(TextConfig(**settings))
    tokenizer.add_overrides(lexicon or {})
    frontend = TextFrontend(tokenizer, tokens)
    frontend.add_replacements(replacements or {})
    return frontend


def encode_text(frontend, text, language=None):
    """Return the tokens joined by "|", with "_" for the space."""
    ids, unknown = frontend.encode_adapted_text(frontend.normalize_text(text, language, None), language)
    assert not unknown
    return "|".join(frontend.vocabulary.tokens[index] for index in ids).replace(" ", "_")


@pytest.mark.parametrize("g2p", ["f5_pinyin", "f5_pinyin_1_2_2", "pypinyin_g2p"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("这个问题很难。", "zhe4 ge4 wen4 ti2 hen3 nan2 。"),
        ("功夫", "gong1 fu1"),
        ("婆婆", "po2 po2"),
        ("我们的", "wo3 men de"),
        ("忖度", "cun2 duo2"),
        ("覅", "piao4"),
    ],
)
def test_missing_syllable_maps_to_the_nearest(tokens, g2p, text, expected):
    encoded = encode_text(create_frontend(tokens, g2p=g2p), text)
    assert encoded.replace("_|", "").split("|") == expected.split()


def test_missing_final_maps_to_the_nearest():
    assert encode_text(create_frontend(["zh", "g", "e1", "e4"], g2p="pypinyin_g2p_phone"), "这个") == "zh|e4|g|e4"


def test_no_dictionary_phrase_or_gb2312_hanzi_is_rejected(tokens):
    """The phrases are one for each pair of a hanzi and its reading."""
    phrases = {
        (hanzi, readings[0]): phrase
        for phrase, phrase_readings in phrases_dict.items()
        for hanzi, readings in zip(phrase, phrase_readings, strict=False)
    }
    hanzi = list_gb2312_hanzi(range(0xB0, 0xF8))
    text = " ".join([*set(phrases.values()), *hanzi])
    frontend = create_frontend(tokens, g2p="f5_pinyin")
    unmapped = set(Tokenizer(frontend.config)(text)) - set(tokens)
    assert len(hanzi) == 6763
    assert len(unmapped) > 50
    assert not frontend.encode_text(text)[1]
    assert frontend.tokenizer.select_new_tokens(unmapped, frontend.vocabulary) == []


def test_latin_letters_and_unrelated_syllables_are_not_substituted():
    assert set(create_frontend([" ", "a1", "ba3"], g2p="f5_pinyin").encode_text("a马")[1]) == {"a", "ma3"}


def test_small_vocabulary_gains_toned_syllables_in_a_fine_tune():
    tokenizer = Tokenizer(TextConfig(g2p="f5_pinyin"))
    assert tokenizer.select_new_tokens(["ma", "ma3", "de", "a"], Vocabulary(["ma1", "a1"])) == ["ma3", "de", "a"]


def test_released_run_keeps_mapping_missing_syllables_to_unk():
    tokens = [" ", "<unk>", "zhe4", "ge4"]
    assert create_frontend(tokens, g2p="f5_pinyin", readings=2).encode_text("这个") == ([0, 2, 0, 1], {"ge": 1})
    assert encode_text(create_frontend(tokens, g2p="f5_pinyin"), "这个") == "_|zhe4|_|ge4"


@pytest.mark.parametrize("option", ["lexicon", "replacements"])
@pytest.mark.parametrize("language", [None, "zh"])
@pytest.mark.parametrize(
    ("word", "pronunciation", "text", "expected"),
    [
        ("得", "dei3", "我得去", "_|wo3|_|dei3|_|qu4"),
        ("得", "de5", "得ok", "_|de|_|o|k"),
        ("得", "de", "得", "_|de"),
        ("得去", "dei3 qu4", "我得去。", "_|wo3|_|dei3|_|qu4|。"),
        ("银行", "银xing2", "银行", "_|yin2|_|xing2"),
        ("绿", "lü4", "绿", "_|lv4"),
        ("B12", "bi4", "我B12", "_|wo3|_|bi4"),
        ("guys", "men", "guys", "m|e|n"),
    ],
)
def test_pronunciation_in_pinyin_tokens(tokens, option, language, word, pronunciation, text, expected):
    frontend = create_frontend(tokens, g2p="f5_pinyin", readings=2, **{option: {word: pronunciation}})
    assert encode_text(frontend, text, language) == expected


@pytest.mark.parametrize(("readings", "expected"), [(None, [" ", "dei3"]), (2, list("dei3"))])
def test_training_lexicon_in_pinyin_tokens(tmp_path, readings, expected):
    (tmp_path / "default.tsv").write_text("得\tdei3\n", encoding="utf-8")
    assert Tokenizer(TextConfig(g2p="f5_pinyin", lexicon_dir=tmp_path, readings=readings))("得") == expected


@pytest.mark.parametrize("option", ["lexicon", "replacements"])
def test_pronunciation_in_phone_tokens(option):
    phones = ["uo3", "d", "e2", "ei3", "q", "ü4"]
    frontend = create_frontend(phones, g2p="pypinyin_g2p_phone", **{option: {"得": "d ei3"}})
    assert encode_text(frontend, "我得去", "zh") == "uo3|d|ei3|q|ü4"


def test_token_literal_is_not_split_and_has_estimated_length_of_its_hanzi(tokens):
    frontend = create_frontend(tokens, replacements={"得": "dei3"}, g2p="f5_pinyin")
    normalized = frontend.normalize_text("我们我们我得去", "zh", None)
    assert frontend.split_chunks(normalized, 8) == ["我们我们我", "⟦dei3⟧去"]
    assert estimate_text_length(normalized) == estimate_text_length("我们我们我得去")


@pytest.mark.parametrize("settings", [{}, {"readings": 2}, {"g2p": "f5_pinyin"}])
@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("Старый з+амок", "ru", "Старый з+амок"),
        ("+Это замок, а не з+амок", "ru", "+Это замок, а не з+амок"),
        ("+около 2 мин+ут, 2 г+ода", "ru", "+около двух мин+ут, два г+ода"),
        ("Этот ст+арый з+амок стр+оили 2 г+ода", None, "Этот ст+арый з+амок стр+оили два г+ода"),
        ("2+2, чай + еда, Иван+Оля", "ru", "два плюс два, чай плюс еда, Иван плюс Оля"),
    ],
)
def test_stress_marks_are_kept_if_the_model_has_the_token(settings, text, language, expected):
    for tokens, spelling in (([*CYRILLIC, "+"], expected), (CYRILLIC, expected.replace("+", ""))):
        encoded = encode_text(create_frontend(tokens, **settings), text, language)
        assert encoded.replace("|", "").replace("_", " ") == spelling


def test_stress_marks_in_a_lexicon_and_in_training():
    frontend = create_frontend([*CYRILLIC, "+"], {"замок": "з+амок"}, readings=2)
    assert encode_text(frontend, "замок", "ru") == "з|+|а|м|о|к"
    assert TextConfig().normalize("з+амок", "ru") == "з+амок"
    assert TextConfig(readings=2).normalize("з+амок", "ru") == "з плюс амок"


@pytest.mark.parametrize("settings", [{}, {"g2p": "f5_pinyin"}])
@pytest.mark.parametrize(
    ("text", "expected"),
    [("เด็กๆ", "เด็กเด็ก"), ("เด็ก ๆ เล่น", "เด็กเด็ก_เล่น"), ("พวกเด็กๆวิ่งเร็วๆ", "พวกเด็กเด็กวิ่งเร็วเร็ว")],
)
def test_thai_iteration_mark_repeats_the_word_unless_it_is_a_token(settings, text, expected):
    assert encode_text(create_frontend(THAI, **settings), text).replace("|", "") == expected
    assert encode_text(create_frontend([*THAI, "ๆ"], **settings), text).replace("|", "") == text.replace(" ", "_")


def test_iteration_mark_repeats_a_hanzi_and_is_unknown_without_a_word(tokens):
    assert encode_text(create_frontend(tokens, g2p="f5_pinyin"), "人々") == "_|ren2|_|ren2"
    frontend = create_frontend(THAI)
    assert frontend.encode_adapted_text(frontend.normalize_text("ๆ", None, None), None)[1] == {"ๆ": 1}
