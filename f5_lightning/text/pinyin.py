"""Chinese to pinyin: the tokens of F5's published weights, and ESPnet's simpler schemes."""

import string
import unicodedata
from collections.abc import Callable, Container, Iterable, Iterator
from functools import lru_cache, partial, update_wrapper
from typing import Literal

from f5_lightning.text.syllables import select_syllable
from f5_lightning.text.token_literals import split_literals

TokenizerRule = Literal["1.1.22", "1.2.2"]
"""The upstream release whose tokenizer is reproduced. All releases before 1.2.1 have the rule of 1.1.22."""
_PUNCTUATION_TABLE = str.maketrans({";": ",", "“": '"', "”": '"', "‘": "'", "’": "'"})
_FULL_WIDTH_LETTERS = {ord(letter) - ord("A") + ord("Ａ"): letter for letter in string.ascii_letters}
_PLACEHOLDER_HANZI = "字"
_PRINTABLE_ASCII = range(32, 127)
_ACCENTED_LATIN = range(192, 256)
_NO_SPACE_AFTER = (" ", ":", "'", '"')


def text_to_pinyin(
    text: str, polyphone: bool = True, *, rule: TokenizerRule = "1.1.22", vocabulary: Container[str] | None = None
) -> list[str]:
    """F5's tokens: a space and a syllable for each hanzi, and other text by character.

    The `rule` 1.1.22 also inserts spaces in Latin words ("Crè me"), as in the published weights' training data.
    `polyphone` converts hanzi in the context of their word, with tone sandhi.
    A syllable that `vocabulary` lacks is replaced by the nearest one that it has.
    """
    text = text.translate(_PUNCTUATION_TABLE)
    if rule == "1.2.2":
        text = text.translate(_FULL_WIDTH_LETTERS)
    tokens: list[str] = []
    previous_character = ""
    for segment, is_token in _split_segments(text):
        if is_token:
            if tokens[-1:] != [" "]:
                tokens.append(" ")
            tokens.append(_select_syllable(segment, "", vocabulary))
        elif segment.isascii():
            if len(segment) > 1 and _needs_space(rule, segment, tokens, previous_character):
                tokens.append(" ")
            tokens += segment
        else:
            for character, syllable in zip(segment, _convert_segment(segment, polyphone), strict=True):
                if _is_hanzi(character):
                    tokens += [" ", _select_syllable(syllable, character, vocabulary)]
                else:
                    tokens.append(syllable)
        if rule == "1.2.2":
            previous_character = (
                _PLACEHOLDER_HANZI if is_token else _find_last_base_character(segment) or previous_character
            )
    return tokens


def build_pinyin_vocab(texts: Iterable[str], polyphone: bool = True, add_ascii_latin: bool = False) -> list[str]:
    """Return the tokens of `texts` sorted by code point. The space is always at index 0, as upstream's tools assume."""
    tokens = {token for text in texts for token in text_to_pinyin(text, polyphone)}
    if add_ascii_latin:
        tokens.update(map(chr, _PRINTABLE_ASCII))
        tokens.update(map(chr, _ACCENTED_LATIN))
    return [" ", *sorted(tokens - {" "})]


def f5_pinyin(text: str) -> list[str]:
    return text_to_pinyin(text)


def f5_pinyin_1_2_2(text: str) -> list[str]:
    return text_to_pinyin(text, rule="1.2.2")


F5_G2P_NAMES = {"1.1.22": "f5_pinyin", "1.2.2": "f5_pinyin_1_2_2"}
"""The G2P that a checkpoint records for each rule."""


def get_tokenizer_rule(g2p: object) -> TokenizerRule | None:
    """Return the rule of an F5 G2P, given as the function or its name, or None for any other G2P."""
    if g2p in (f5_pinyin, F5_G2P_NAMES["1.1.22"]):
        return "1.1.22"
    return "1.2.2" if g2p in (f5_pinyin_1_2_2, F5_G2P_NAMES["1.2.2"]) else None


def pypinyin_g2p(text: str) -> list[str]:
    """A syllable with its tone for each hanzi. Each run of other text is one token."""
    return _convert_to_syllables(text, None)


def pypinyin_g2p_phone(text: str) -> list[str]:
    """Each syllable as its initial and its toned final."""
    return _convert_to_phones(text, None)


def bind_vocabulary(g2p: Callable[[str], list[str]], vocabulary: Container[str] | None) -> Callable[[str], list[str]]:
    """Return `g2p`, made to select its syllables from `vocabulary` if it produces toned pinyin."""
    rule = get_tokenizer_rule(g2p)
    convert: Callable[..., list[str]]
    if rule:
        convert = partial(text_to_pinyin, rule=rule)
    elif g2p is pypinyin_g2p:
        convert = _convert_to_syllables
    elif g2p is pypinyin_g2p_phone:
        convert = _convert_to_phones
    else:
        return g2p
    return update_wrapper(partial(convert, vocabulary=vocabulary), g2p)  # error messages name the G2P


def pypinyin_g2p_phone_without_prosody(text: str) -> list[str]:
    """Each syllable as "initial_final", with no tone, and with v for the vowel ü."""
    from pypinyin.contrib.tone_convert import to_initials

    phones = []
    for token, hanzi in _split_runs(text):
        if hanzi:
            initial = to_initials(token, strict=False)
            final = token.removeprefix(initial).rstrip("12345")
            if final == "ue" or (initial in ("j", "q", "x", "y") and final.startswith("u")):
                final = f"v{final[1:]}"
            token = f"{initial}_{final or initial}" if initial else final
        phones.append(token)
    return phones


def _convert_to_syllables(text: str, vocabulary: Container[str] | None) -> list[str]:
    return [_select_syllable(token, hanzi, vocabulary) if hanzi else token for token, hanzi in _split_runs(text)]


def _convert_to_phones(text: str, vocabulary: Container[str] | None) -> list[str]:
    from pypinyin.contrib.tone_convert import to_finals_tone3, to_initials

    phones = []
    for token, hanzi in _split_runs(text):
        final = to_finals_tone3(token, v_to_u=True) if hanzi else ""
        phones += [to_initials(token), _select_syllable(final, hanzi, vocabulary)] if final else [token]
    return [phone for phone in phones if phone]


def _select_syllable(syllable: str, hanzi: str, vocabulary: Container[str] | None) -> str:
    return syllable if vocabulary is None else select_syllable(syllable, hanzi, vocabulary)


def _split_segments(text: str) -> Iterator[tuple[str, bool]]:
    """Yield jieba's segments and the tokens of literals, each with whether it is a token."""
    import rjieba

    for part, is_token in split_literals(text):
        for segment in [part] if is_token else rjieba.cut(part):
            yield segment, is_token


def _needs_space(rule: TokenizerRule, segment: str, tokens: list[str], previous_character: str) -> bool:
    """Whether a space precedes an ASCII `segment` of several characters. `previous_character` is no combining mark."""
    if rule == "1.1.22":
        return bool(tokens) and tokens[-1] not in _NO_SPACE_AFTER
    if not (segment[0].isalnum() and previous_character.isalpha()):
        return False
    return not unicodedata.name(previous_character, "").startswith("LATIN ")


def _find_last_base_character(segment: str) -> str:
    return next((character for character in reversed(segment) if unicodedata.category(character)[0] != "M"), "")


def _convert_segment(segment: str, polyphone: bool) -> list[str]:
    """Return one token for each character of a `segment` that is not ASCII."""
    if polyphone and _has_only_three_byte_characters(segment):
        return _convert_word(segment)
    return [_convert_word(character)[0] if _is_hanzi(character) else character for character in segment]


def _has_only_three_byte_characters(segment: str) -> bool:
    """Upstream's test for a Chinese word. Other scripts of that length in UTF-8 pass it too."""
    return len(segment.encode()) == 3 * len(segment)


def _is_hanzi(character: str) -> bool:
    return "\u3100" <= character <= "\u9fff"


@lru_cache(maxsize=100_000)
def _convert_word(word: str) -> list[str]:
    """Return one token for each character of `word`. A character without a reading is returned unchanged."""
    from pypinyin import Style, lazy_pinyin

    return lazy_pinyin(word, style=Style.TONE3, tone_sandhi=True, errors=list)


def _split_runs(text: str) -> Iterator[tuple[str, str]]:
    """Yield `(syllable, hanzi)` for each hanzi, and `(run, "")` for each run of other text."""
    from pypinyin import Style, lazy_pinyin

    index = 0
    for token in lazy_pinyin(text, style=Style.TONE3, errors=lambda run: f"\0{run}"):
        is_syllable = not token.startswith("\0")
        yield token.removeprefix("\0"), text[index] if is_syllable else ""
        index += 1 if is_syllable else len(token) - 1
