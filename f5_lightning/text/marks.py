"""Orthographic marks: the Cyrillic stress mark `+`, as in з+амок, and the iteration marks ๆ, ໆ, ៗ and 々."""

from collections import defaultdict, deque
from collections.abc import Callable

import regex

# Between a lowercase and an uppercase letter, or after a digit, it is a plus sign.
_STRESS_MARK = regex.compile(r"(?<![\d+\p{Latin}])\+(?:(?=[аеёиоуыэюяіїє])|(?<!\p{Ll}\+)(?=[АЕЁИОУЫЭЮЯІЇЄ]))")
_WORD = regex.compile(rf"(?:\p{{Cyrillic}}|{_STRESS_MARK.pattern})+")
_SCRIPTS = {"ๆ": "Thai", "ໆ": "Lao", "ៗ": "Khmer", "々": "Han"}
ITERATION_MARKS = tuple(_SCRIPTS)
MAX_CONTEXT_CHARACTERS = 100


def remove_stress_marks(text: str) -> str:
    return _STRESS_MARK.sub("", text) if "+" in text else text


def transform_without_stress_marks(text: str, transform: Callable[[str], str]) -> str:
    """Apply `transform` to `text` without its marks, and restore them in the words that it leaves unchanged."""
    unmarked = remove_stress_marks(text)
    if unmarked == text:
        return transform(text)
    spellings: dict[str, deque[str]] = defaultdict(deque)
    for word in _WORD.findall(text):
        spellings[word.replace("+", "")].append(word)

    def restore_marks(match: regex.Match[str]) -> str:
        remaining = spellings[match[0]]
        return remaining.popleft() if remaining else match[0]

    return _WORD.sub(restore_marks, transform(unmarked))


def expand_iteration_mark(text: str, mark: str) -> str:
    """Replace each `mark` by what it repeats. A `mark` that follows no word of its script is kept."""
    letter = rf"[\p{{{_SCRIPTS[mark]}}}&&[\p{{L}}\p{{M}}]--{mark}]"

    def repeat_word(match: regex.Match[str]) -> str:
        if not match["marks"]:
            return match[0]
        word = match["letters"][-1] if mark == "々" else _find_last_word(match["letters"])
        return match["letters"] + word * match["marks"].count(mark)

    return regex.sub(rf"(?P<letters>{letter}++)(?P<marks>(?: ?{mark})*+)", repeat_word, text, flags=regex.V1)


def _find_last_word(text: str) -> str:
    from icu4py.breakers import WordBreaker

    *_, word = WordBreaker(text[-MAX_CONTEXT_CHARACTERS:], "und")
    return word
