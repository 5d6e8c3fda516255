"""The text-to-id pipeline shared by training and synthesis."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial

import regex

from f5_lightning.errors import MAX_LISTED_ITEMS, InputError, TextError, format_line_prefix
from f5_lightning.text.chunking import split_text
from f5_lightning.text.cleaners import standardize_unicode
from f5_lightning.text.identification import identify_language
from f5_lightning.text.lexicon import look_up_entry
from f5_lightning.text.marks import ITERATION_MARKS, expand_iteration_mark, remove_stress_marks
from f5_lightning.text.normalization.text_verbalizer import verbalize_text
from f5_lightning.text.patterns import UNSPACED_CHARACTER, build_alternation, build_phrase_pattern
from f5_lightning.text.pinyin import get_tokenizer_rule
from f5_lightning.text.symbol_fallback import SymbolFallback
from f5_lightning.text.text_config import LATEST_READINGS, TextConfig
from f5_lightning.text.token_literals import LITERAL_PATTERN, find_literals
from f5_lightning.text.tokenizer import Tokenizer
from f5_lightning.text.vocabulary import UNKNOWN_TOKEN, Vocabulary, describe_symbols, trim_token

MAX_LISTED_SYMBOLS = 200
# Language identification is slow, so it runs only on text that may contain a number, symbol, title or address.
_LANGUAGE_DEPENDENT_TEXT = regex.compile(r"[\p{N}\p{Sc}\p{Sm}&%@#]|\p{Lu}\p{Ll}{1,3}\. |\.\p{L}|[IVX]{2}")
log = logging.getLogger(__name__)

TextLabels = tuple[str | None, str | None]
"""A language and a dataset, which select the normalization rules."""


class UnknownSymbolsError(TextError):
    """`notice` is a variant of the message without command-line flags, for users of other interfaces."""

    def __init__(self, message: str, notice: str = "", line_numbers: Sequence[int] = ()) -> None:
        super().__init__(message, line_numbers)
        self.notice = notice


def count_tokens(tokenizer: Tokenizer, lines: Iterable[tuple[str, str | None]]) -> Counter[str]:
    """Count the tokens of `lines`, pairs of a normalized text and its language, in order of first appearance."""
    counts: Counter[str] = Counter()
    for text, language in lines:
        counts.update(tokenizer(text, language))
    return counts


def build_token_list(tokenizer: Tokenizer, lines: Iterable[tuple[str, str | None]]) -> list[str]:
    """Return the declared symbols if there are any, or else every token of `lines` by descending frequency."""
    return build_token_list_from_counts(count_tokens(tokenizer, lines), tokenizer)


def build_token_list_from_counts(counts: Counter[str], tokenizer: Tokenizer) -> list[str]:
    """Like `build_token_list`, but from precomputed `counts`."""
    config = tokenizer.config
    if tokenizer.codebook:
        return tokenizer.codebook.tokens
    if config.declared_symbols and config.token_type in ("char", "phn"):
        tags = [] if config.remove_non_linguistic_symbols else config.non_linguistic_symbols
        return list(dict.fromkeys([*tokenizer.declared_tokens, *tags, *config.nonsplit_symbols]))
    tokens = [trim_token(token) for token, _ in counts.most_common()]
    if config.token_type == "bpe":  # so that a piece unseen in training can be split into characters
        tokens += [character for token in tokens for character in token]
    return list(dict.fromkeys(tokens))


class TextFrontend:
    def __init__(self, tokenizer: Tokenizer, tokens: Sequence[str]) -> None:
        self.tokenizer = tokenizer
        self.config = tokenizer.config
        self.vocabulary = Vocabulary(tokens, self.config.space_symbol, subwords=self.config.token_type == "bpe")
        tokenizer.set_vocabulary(self.vocabulary)
        self._replacements: dict[str, str] = {}
        self._replacement_pattern = regex.compile(build_phrase_pattern([]))
        self._symbol_fallbacks: dict[str | None, SymbolFallback] = {}

    def add_replacements(self, replacements: Mapping[str, str]) -> None:
        """Add `replacements` for words, phrases or symbols. They are applied before all other rules."""
        if not all(original.strip() for original in replacements):
            raise InputError("A replacement needs a text to replace, such as --replace 'Mr.' Mister.")
        self._replacements |= {
            standardize_unicode(original): replacement for original, replacement in replacements.items()
        }
        self._replacement_pattern = regex.compile(build_phrase_pattern(self._replacements))

    @property
    def rejects_unknown_symbols(self) -> bool:
        return self.vocabulary.unknown_id is None and self.config.unknown_symbols == "refuse"

    def resolve_labels(self, language: str | None, dataset: str | None) -> tuple[str | None, str | None]:
        """Return the language and dataset whose rules normalize new text in the same way as the training text."""
        if self.tokenizer.codebook:
            return None, None
        dataset = self._resolve_dataset(dataset)
        return self._resolve_language(language), dataset

    def normalize_text(self, text: str, language: str | None, dataset: str | None, sample: str = "") -> str:
        """Normalize `text` for synthesis. Without `language`, it is identified from `sample`, or else from `text`."""
        if self._replacements:
            text = self._replacement_pattern.sub(
                partial(self._resolve_replacement, language=language), standardize_unicode(text)
            )
        detected_language = None
        if not language and self._should_identify_language and _LANGUAGE_DEPENDENT_TEXT.search(text):
            detected_language = identify_language(remove_stress_marks(sample or text))
        config = self._inference_config
        has_newer_rules = self.config.readings == 1 and config.readings != 1
        verbalization_language = language if has_newer_rules and language else detected_language
        if verbalization_language:
            # The lexicons were not normalized with these rules, so apply entries such as B12 before verbalization.
            text = self.tokenizer.apply_lexicon(
                text, language, word_filter=lambda word: verbalize_text(word, verbalization_language) != word
            )
        normalized = config.normalize(text, language, dataset, detected_language)
        for mark in ITERATION_MARKS:  # before chunking, because the repetition adds to the duration
            if mark in normalized and self.vocabulary.tokens and not self._can_encode(mark, language):
                normalized = expand_iteration_mark(normalized, mark)
        return normalized

    def adapt_text(self, normalized: str, language: str | None) -> str:
        """Return the exact model input: apply the lexicons, then map case and punctuation to the vocabulary."""
        text = self.tokenizer.apply_lexicon(normalized, language)
        is_exact = self.config.token_type == "units" or self.config.is_phonemic_input or self.config.delimiter
        if is_exact or not self.vocabulary.tokens:
            return text
        if "+" not in self._token_characters:
            text = remove_stress_marks(text)
        fallback = self._get_symbol_fallback(language)
        return fallback.adapt_words(text) if self.config.token_type == "word" else fallback.adapt_text(text)

    def encode_adapted_text(self, normalized: str, language: str | None) -> tuple[list[int], Counter[str]]:
        """Like `encode_text`, but applies `adapt_text` first, for synthesis."""
        return self._encode_without_lexicon(self.adapt_text(normalized, language), language)

    def encode_text(self, normalized: str, language: str | None = None) -> tuple[list[int], Counter[str]]:
        """Return the ids of a result of `config.normalize`, and its unknown symbols for `check_unknown_symbols`."""
        return self.vocabulary.encode_tokens(self.tokenizer(normalized, language))

    def check_unknown_symbols(self, unknown: Counter[str], role: str, line_numbers: Sequence[int] = ()) -> None:
        """Raise an error for the `unknown` symbols of `role`, or warn that they are dropped or become <unk>."""
        if not unknown:
            return
        message = f"{role} has symbols that are not in the token list: {describe_symbols(unknown, MAX_LISTED_SYMBOLS)}."
        if any(symbol.isdigit() for symbol in unknown):
            message += (
                " The model was not trained on these digits: write numbers as words, "
                "or set the language to expand them."
            )
        symbols = ", ".join(repr(symbol) for symbol, _ in unknown.most_common(MAX_LISTED_ITEMS))
        prefix = format_line_prefix(line_numbers)
        notice = f"{prefix}{role} has symbols that this model cannot say, such as {symbols}."
        if self.rejects_unknown_symbols:
            raise UnknownSymbolsError(
                f"{message} Respell them, with --replace or in the text, or use --unknown-symbols drop.",
                f"{notice} Write them another way, or remove them.",
                line_numbers,
            )
        handling = "They are left out." if self.vocabulary.unknown_id is None else f"They become {UNKNOWN_TOKEN}."
        log.warning("%s%s %s", prefix, message, handling, extra={"notice": f"{notice} They are not spoken."})

    def split_chunks(
        self, normalized: str, max_length: int, language: str | None = None, desired_length: int | None = None
    ) -> list[str]:
        if self.config.is_phonemic_input:
            normalized = normalized.replace("   ", " \0 ")  # phones keep their spaces between words
        language = language or self.config.language
        boundaries = self.config.boundaries.get(language or "")
        special_tokens = {*self.tokenizer.special_tokens, *find_literals(normalized)}
        chunks = split_text(normalized, max_length, desired_length, boundaries, special_tokens, language)
        if len(chunks) > 1 and not self.config.split_text:
            return [normalized]
        return [chunk.strip("\0 ").replace(" \0 ", "   ") for chunk in chunks]

    def get_separator_ids(self, before: str, after: str) -> list[int]:
        """Return the ids between two texts: a space, unless there is no space token or both scripts are unspaced."""
        unspaced = UNSPACED_CHARACTER.match(before[-1:]) and UNSPACED_CHARACTER.match(after[:1])
        if unspaced or self.vocabulary.space_id is None or self.config.token_type not in ("char", "phn"):
            return []
        return [self.vocabulary.space_id]

    def decode_ids(self, ids: Sequence[int]) -> str:
        """Return the concatenated tokens of `ids`."""
        vocabulary = self.vocabulary
        return "".join(" " if token_id == vocabulary.space_id else vocabulary.tokens[token_id] for token_id in ids)

    def _resolve_dataset(self, dataset: str | None) -> str | None:
        trained_on = self.tokenizer.datasets
        if dataset is None and len(trained_on) == 1:
            return trained_on[0] or None
        valid_datasets = [*trained_on, *self.config.dataset_cleaners, *self.config.dataset_to_replace]
        if dataset and dataset not in valid_datasets:
            raise InputError(f"Neither the corpus nor the text settings name a dataset '{dataset}'.")
        return dataset or None

    def _resolve_language(self, language: str | None) -> str | None:
        trained_on = self.tokenizer.languages
        language = language or self.config.language
        accepts_any = not trained_on or "" in trained_on  # clips without a label may have been in any language
        if accepts_any or language in trained_on:
            return language
        if language is None and len(trained_on) == 1:
            return trained_on[0]
        raise InputError(f"This model was trained on {', '.join(trained_on)}. Pass one as --language.")

    def _resolve_replacement(self, match: regex.Match[str], language: str | None) -> str:
        replacement = self._replacements.get(match[0]) or look_up_entry(match[0], self._replacements) or ""
        # A symbol such as & may be adjacent to a word, so its replacement is padded with spaces.
        is_sign = (
            not any(map(str.isalnum, match[0]))
            and replacement[:1].isalnum()
            and not UNSPACED_CHARACTER.match(replacement)
        )
        replacement = self.tokenizer.mark_literals(match[0], replacement, language)
        return f" {replacement} " if is_sign else replacement

    def _encode_without_lexicon(self, text: str, language: str | None) -> tuple[list[int], Counter[str]]:
        return self.vocabulary.encode_tokens(self.tokenizer.split_tokens(text, language))

    def _can_encode(self, text: str, language: str | None) -> bool:
        if self.config.token_type == "bpe":  # BPE segments an isolated mark differently from one attached to a word
            return all(character == " " or character in self._token_characters for character in text)
        _, unknown = self._encode_without_lexicon(text, language)
        return not unknown

    def _get_symbol_fallback(self, language: str | None) -> SymbolFallback:
        if language not in self._symbol_fallbacks:
            uses_graphemes = self.config.token_type != "phn" or bool(
                get_tokenizer_rule(self.config.select_g2p(language))
            )
            can_encode = partial(self._can_encode, language=language)
            special_token_pattern = build_alternation(self.tokenizer.special_tokens)
            if self.config.supports_literals(language):
                special_token_pattern += f"|{LITERAL_PATTERN}"
            self._symbol_fallbacks[language] = SymbolFallback(
                can_encode, uses_graphemes, special_token_pattern, language
            )
        return self._symbol_fallbacks[language]

    @cached_property
    def _token_characters(self) -> set[str]:
        """The characters that occur in the tokens, apart from special tokens such as <unk>."""
        regular_tokens = [token for token in self.vocabulary.tokens if not regex.fullmatch("<.+>", token)]
        return set("".join(regular_tokens))

    @cached_property
    def _has_digits(self) -> bool:
        return any(map(str.isdecimal, self.vocabulary.tokens))

    @cached_property
    def _should_identify_language(self) -> bool:
        """Whether to identify a text's language in order to verbalize its numbers.

        Digits are passed unchanged to a model that f5_lightning trained on digits. Upstream's model mispronounces them.
        """
        if not (self.config.expand_numbers and self.vocabulary.tokens) or self._inference_config.readings == 1:
            return False
        if self.config.token_type == "phn":
            return bool(get_tokenizer_rule(self.config.g2p)) and not (self._has_digits and self.tokenizer.languages)
        return self.config.token_type != "units" and not self._has_digits

    @cached_property
    def _inference_config(self) -> TextConfig:
        """A model keeps its training `readings`, except a character model without digits, which uses the latest."""
        if self.config.readings == 1 and self.config.token_type == "char" and not self._has_digits:
            return self.config.model_copy(update={"readings": LATEST_READINGS})
        return self.config.upgrade_for_synthesis()
