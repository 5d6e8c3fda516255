"""The IPA of a text's words: from the user's lexicons, or else from espeak."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import regex
from rapidfuzz.distance import Levenshtein

from f5_lightning.text import espeak
from f5_lightning.text.lexicon import LexiconEntries
from f5_lightning.text.text_config import TextConfig
from f5_lightning.text.user_lexicons import UserLexicons

MAX_CLAUSE_WORDS = 40  # espeak splits longer clauses
# Words separated only by these characters belong to the same clause.
_INTRA_CLAUSE_SEPARATOR = regex.compile(r"[\s\p{Quotation_Mark}]*|[-‐]")


@dataclass(frozen=True)
class Pronouncer:
    config: TextConfig
    language: str
    """espeak's name for the language."""
    user_lexicons: UserLexicons
    dictionary: LexiconEntries
    """espeak's IPA for each training word in isolation."""

    def phonemize_text(self, text: str) -> str:
        """Return `text` with each word in IPA. Spaces, punctuation and tags are unchanged."""
        parts = []
        end = 0
        for word, ipa in self.pronounce_words(text):
            parts += [text[end : word.start()], ipa]
            end = word.end()
        return "".join(parts) + text[end:]

    def pronounce_words(self, text: str) -> list[tuple[regex.Match[str], str]]:
        """Return each word of `text` with its IPA."""
        words = self.user_lexicons.find_words(text, self.language)
        if self.config.readings == 1:
            espeak_ipa = self._phonemize_isolated_words([word[0] for word in words])
        else:
            espeak_ipa = [ipa for clause in group_clauses(words) for ipa in self._phonemize_clause(clause)]
        lexicon_ipa = [self.user_lexicons.look_up_ipa(word[0], self.language) for word in words]
        return [(word, override or ipa) for word, override, ipa in zip(words, lexicon_ipa, espeak_ipa, strict=True)]

    def phonemize_new_words(self, words: Iterable[str]) -> dict[str, str]:
        """Return espeak's IPA for the `words` that are in neither `dictionary` nor a user lexicon."""
        unknown = set(words).difference(self.dictionary)
        new_entries = sorted(word for word in unknown if not self.user_lexicons.look_up_ipa(word, self.language))
        return espeak.phonemize_words(new_entries, self.language, self.config.stress)

    def _phonemize_isolated_words(self, words: list[str]) -> list[str]:
        new_entries = self.phonemize_new_words(words)
        return [self.dictionary.get(word) or new_entries.get(word, "") for word in words]

    def _phonemize_clause(self, words: list[str]) -> list[str]:
        unknown = [word for word in words if word not in self.dictionary]
        new_entries = espeak.phonemize_words(unknown, self.language, self.config.stress)
        isolated_ipa = [self.dictionary.get(word) or new_entries[word] for word in words]
        (clause_ipa,) = espeak.phonemize_clauses([" ".join(words)], self.language, self.config.stress)
        return split_ipa_by_words(clause_ipa, isolated_ipa) if clause_ipa else isolated_ipa


def group_clauses(words: Sequence[regex.Match[str]]) -> list[list[str]]:
    """`words` are matches in one text, in their order."""
    clauses: list[list[str]] = []
    end = 0
    for word in words:
        continues_clause = clauses and _INTRA_CLAUSE_SEPARATOR.fullmatch(word.string, end, word.start())
        if not continues_clause or len(clauses[-1]) == MAX_CLAUSE_WORDS:
            clauses.append([])
        clauses[-1].append(word[0])
        end = word.end()
    return clauses


def split_ipa_by_words(clause_ipa: str, isolated_ipa: Sequence[str]) -> list[str]:
    """Split `clause_ipa` into one part per word. `isolated_ipa` has each word's IPA in isolation.

    espeak merges some words, such as "of the", and splits others, so its spaces are not reliable word boundaries.
    """
    parts = clause_ipa.split()
    piece_counts = [len(ipa.split()) for ipa in isolated_ipa]
    if sum(piece_counts) == len(parts):
        boundaries = [0, *accumulate(piece_counts)]
        return [" ".join(parts[start:end]) for start, end in pairwise(boundaries)]
    # Each word ends at the index that is aligned with the space after it.
    aligned_indices = _align_indices(" ".join(isolated_ipa), clause_ipa)
    boundaries = [0]
    space_index = -1
    for ipa in isolated_ipa[:-1]:
        space_index += len(ipa) + 1
        boundary = _find_nearest_boundary(clause_ipa, aligned_indices[space_index])
        boundaries.append(max(boundary, boundaries[-1]))
    boundaries.append(len(clause_ipa))
    return [clause_ipa[start:end].strip() for start, end in pairwise(boundaries)]


def _align_indices(expected: str, actual: str) -> dict[int, int]:
    """Map each character index of `expected` to the aligned index in `actual`."""
    aligned_indices = {}
    for _, start, end, actual_start, actual_end in Levenshtein.opcodes(expected, actual).as_list():
        for index in range(start, end):
            aligned_indices[index] = min(actual_start + index - start, actual_end)
    return aligned_indices


def _find_nearest_boundary(ipa: str, index: int) -> int:
    """Return the index of a space within one character of `index`. Otherwise keep a length mark with its vowel."""
    for candidate in (index, index + 1, index - 1):
        if ipa[candidate : candidate + 1] == " ":
            return candidate
    return index + 1 if ipa.startswith("ː", index) else index
