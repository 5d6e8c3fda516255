"""The built-in grapheme-to-phoneme converters other than espeak, which works together with lexicons."""

from collections.abc import Callable
from functools import cache
from typing import Any

from f5_lightning.errors import import_extra
from f5_lightning.text import pinyin


def g2p_en(text: str) -> list[str]:
    """ARPAbet with stress digits, and a space between words."""
    return _load_english_g2p()(text)


def g2p_en_no_space(text: str) -> list[str]:
    return [token for token in g2p_en(text) if token != " "]


def pyopenjtalk(text: str) -> list[str]:
    return import_extra("pyopenjtalk", "japanese").g2p(text).split()


def pyopenjtalk_kana(text: str) -> list[str]:
    return list(import_extra("pyopenjtalk", "japanese").g2p(text, kana=True))


@cache
def _load_english_g2p() -> Any:
    return import_extra("g2p_en", "g2p-en").G2p()


# The keys are config values, and checkpoints store them.
G2PS: dict[str, Callable[[str], list[str]]] = {
    "f5_pinyin": pinyin.f5_pinyin,
    "pypinyin_g2p": pinyin.pypinyin_g2p,
    "pypinyin_g2p_phone": pinyin.pypinyin_g2p_phone,
    "pypinyin_g2p_phone_without_prosody": pinyin.pypinyin_g2p_phone_without_prosody,
    "f5_pinyin_1_2_2": pinyin.f5_pinyin_1_2_2,
    "g2p_en": g2p_en,
    "g2p_en_no_space": g2p_en_no_space,
    "pyopenjtalk": pyopenjtalk,
    "pyopenjtalk_kana": pyopenjtalk_kana,
}
