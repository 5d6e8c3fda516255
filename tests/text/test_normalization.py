import random
from itertools import accumulate

import pytest

from f5_lightning import TextConfig
from f5_lightning.text.chunking import split_text
from f5_lightning.text.tokenizer import Tokenizer
from f5_lightning.text.vocabulary import Vocabulary


@pytest.mark.parametrize("text", ["Właśnie wróciłem późno.", "आज मौसम अच्छा है।", "می\u200cخواهم"])
def test_the_character_tokenizer_returns_exactly_the_characters(text):
    config = TextConfig(space_symbol=" ")
    assert Tokenizer(config)(config.normalize(text)) == list(text)


def test_equivalent_unicode_forms_are_normalized():
    config = TextConfig(to_replace={"cafe\u0301": "bar"})
    assert config.normalize("\ufeffthe\u00a0caf\u00e9\u2009 e\u0301t\u00ade\u0301\r\n") == "the bar \u00e9t\u00e9"


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", "Room 204 costs 15%.", "Room two hundred four costs fifteen percent."),
        ("en-GB", "$1 or 1,200 €", "one US dollar or one thousand two hundred euros"),
        ("en", "$2.5 million", "two point five million US dollars"),
        ("en", "-3.05, the 22nd, 3-4", "minus three point zero five, the twenty-second, three-four"),
        ("en", "in 1987 at 9:05, agent 007", "in nineteen eighty-seven at nine oh five, agent zero zero seven"),
        ("en", "on 2027-01-02.", "on January second, twenty twenty-seven."),
        ("en", "B12, 1.2.3, 1,23, 01/02/2024, 2027-13-40", "B12, 1.2.3, 1,23, 01/02/2024, 2027-13-40"),
        ("en", "a .45 for $.99, call 555-1234", "a .45 for $.99, call 555-1234"),
        ("zh", "1998年", "一九九八年"),
        ("de", "1.200 und 3,5 %", "eintausendzweihundert und drei Komma fünf Prozent"),
        ("fr", "1\u202f200 €", "mille deux cents euros"),
        ("pl", "3,05", "trzy przecinek zero pięć"),
        ("zh", "204个，15%，2027-01-02", "二百零四个，百分之十五，二零二七年一月二日"),
        ("hi", "₹15", "पन्द्रह भारतीय रुपए"),
        ("tlh", "15%", "15%"),
        (None, "15%", "15%"),
    ],
)
def test_readings_version_1_output_is_unchanged(language, text, expected):
    assert TextConfig(readings=1).normalize(text, language) == expected


def test_whisper_cleaners():
    assert TextConfig(cleaners=["whisper_basic"]).normalize("Hello, [noise] World").split() == ["hello", "world"]
    assert TextConfig(cleaners=["whisper_en"]).normalize("Mr. Lee can't go.") == "mister lee can not go"


def test_pinyin_without_prosody():
    assert Tokenizer(TextConfig(g2p="pypinyin_g2p_phone_without_prosody"))("月亮去啊") == ["y_ve", "l_iang", "q_v", "a"]


def test_unknown_subword_is_split_into_shorter_tokens():
    assert Vocabulary(["▁t", "h", "e", "he"], subwords=True).encode_tokens(["▁the", "ex"]) == ([0, 3, 2], {"x": 1})


@pytest.mark.parametrize("text", ["आज मौसम अच्छा है। " * 40, "word " * 400, "没有标点" * 100, "कि" * 300])
def test_chunks_respect_max_length_and_preserve_text(text):
    chunks = split_text(text, 45)
    assert max(map(len, chunks)) <= 45
    assert "".join(chunks).replace(" ", "") == text.replace(" ", "")
    assert all(chunk.endswith("।") for chunk in chunks) or "।" not in text
    assert not any(chunk.startswith("ि") for chunk in chunks)


def test_chunking_random_text_preserves_all_letters():
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices('ab .,"。山', k=rng.randrange(80)))
        limit = rng.randrange(1, 30)
        chunks = split_text(text, limit, rng.randrange(limit + 1))
        assert all(0 < len(chunk) <= limit for chunk in chunks)
        assert [character for character in "".join(chunks) if character.isalpha()] == [
            character for character in text if character.isalpha()
        ]


def test_titles_and_tags_are_not_split():
    assert split_text("Go. Ask Dr. Lee.", 13) == ["Go.", "Ask Dr. Lee."]
    assert split_text("ab<long pause>cd", 13, special_tokens=["<long pause>"]) == ["ab", "<long pause>c", "d"]


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("en", ["See Fig. 3 and No. 5 in vol. 2.", "Mr. J. Lee agrees."]),
        ("en", ["ask mr. lee.", "he knows."]),
        ("de", ["Das ist z. B. gut.", "Am 9. Mai kam er."]),
        ("ru", ["В 1999 г. он жил тут.", "Да."]),
    ],
)
def test_abbreviation_is_not_a_sentence_boundary(language, sentences):
    assert split_text(" ".join(sentences), 100, 1, language=language) == sentences


def test_thai_is_split_at_word_boundaries():
    words = ["วัน", "นี้", "อากาศ", "ดี", "มาก", "เรา", "ไป", "ทะเล"] * 5
    for length in range(5, 20):
        ends = accumulate(map(len, split_text("".join(words), length)))
        assert set(ends) <= set(accumulate(map(len, words)))
