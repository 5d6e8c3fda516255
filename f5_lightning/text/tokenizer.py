"""Converts normalized text to tokens, using a BPE model, a G2P or lexicons as configured."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import regex
from pydantic import Field, field_validator

from f5_lightning.errors import InputError
from f5_lightning.settings import Settings
from f5_lightning.text import espeak, pinyin, plugins
from f5_lightning.text.lexicon import LexiconEntries, Lexicons, read_lexicon, read_lexicons
from f5_lightning.text.patterns import build_alternation
from f5_lightning.text.pronouncer import Pronouncer
from f5_lightning.text.subwords import load_bpe, read_bpe, train_bpe
from f5_lightning.text.syllables import mark_syllables, remove_substitutable_syllables
from f5_lightning.text.text_config import LATEST_READINGS, TextConfig
from f5_lightning.text.token_literals import mark_tokens, tokenize_around_literals
from f5_lightning.text.user_lexicons import UserLexicons
from f5_lightning.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from f5_lightning.text.codebook import Codebook


class TokenizerState(Settings):
    """A tokenizer's state in a checkpoint. `config` is not parsed until a `Tokenizer` is built from it."""

    config: dict[str, Any] = Field(default_factory=dict)
    bpe_model: str | None = None  # base64
    codebook: str | None = None  # base64
    lexicons: Lexicons = Field(default_factory=dict)
    dictionaries: Lexicons = Field(default_factory=dict)
    languages: list[str] = Field(default_factory=list)
    datasets: list[str] = Field(default_factory=list)

    @field_validator("config")
    @classmethod
    def _set_default_readings(cls, config: dict[str, Any]) -> dict[str, Any]:
        """An f5_lightning run whose `config` has no `readings` key was trained with version 1."""
        is_from_a_run = "expand_numbers" in config  # a run stores every key, and an imported model only a few
        return {"readings": 1, **config} if is_from_a_run else config


class Tokenizer:
    def __init__(self, config: TextConfig) -> None:
        self.config = config
        self.bpe_model = read_bpe(config.bpemodel) if config.bpemodel else None
        self.codebook = _import_codebook_class().from_file(config.units) if config.units else None
        self.lexicons: Lexicons = read_lexicons(config.lexicon_dir) if config.lexicon_dir else {}
        """The user's lexicon entries, by language."""
        self.dictionaries: Lexicons = {}
        """espeak's IPA for each training word in isolation, by language."""
        self.languages: list[str] = []
        self.datasets: list[str] = []
        """The labels of the training clips, with "" for none."""
        self._overrides: dict[str, str] = {}
        self._user_lexicons: UserLexicons | None = None
        self._vocabulary = Vocabulary([])

        removed = config.non_linguistic_symbols if config.remove_non_linguistic_symbols else []
        self._removed_tags = set(removed) - set(config.nonsplit_symbols)
        self.declared_tokens = config.build_symbol_table(
            excluded_suffix="_characters" if config.token_type == "phn" else "_phones"
        )
        self.special_tokens = {symbol for symbol in [*config.tags, *self.declared_tokens] if len(symbol) > 1}
        """The multi-character symbols that are single tokens."""
        self._special_token_pattern = regex.compile(f"({build_alternation(self.special_tokens)})")
        self._special_token_prefixes = {symbol[0] for symbol in self.special_tokens}
        self._class_tokens = config.symbols.punctuation.classes if config.punctuation_as_classes else {}

    @classmethod
    def from_state(cls, state: TokenizerState, allow_plugins: bool = False, **changes: Any) -> Self:
        source = "the checkpoint's text settings"
        config = TextConfig.from_dict(state.config | changes, source, stored=True, allow_plugins=allow_plugins)
        tokenizer = cls(config)
        tokenizer.lexicons = state.lexicons
        tokenizer.languages = state.languages
        tokenizer.datasets = state.datasets
        tokenizer.restore_state(state)
        return tokenizer

    def restore_state(self, state: TokenizerState) -> None:
        """Restore the fitted state, so that a changed corpus does not change the tokenization."""
        if self.config.readings is None:
            self.config = self.config.model_copy(update={"readings": state.config.get("readings")})
            self._user_lexicons = None
        if state.bpe_model and not self.bpe_model and self.config.token_type == "bpe":
            self.bpe_model = base64.b64decode(state.bpe_model)
        if state.codebook and not self.codebook and self.config.token_type == "units":
            self.codebook = _import_codebook_class().from_bytes(
                base64.b64decode(state.codebook), "the checkpoint's units"
            )
        if state.config.get("stress", True) == self.config.stress:
            self.dictionaries = {
                espeak_language: dict(entries) for espeak_language, entries in state.dictionaries.items()
            }

    def to_state(self) -> TokenizerState:
        config = self.config.model_dump(mode="json", exclude={"bpemodel", "lexicon_dir", "units"})
        return TokenizerState(
            config=config | {"readings": self.config.readings or LATEST_READINGS},
            codebook=base64.b64encode(self.codebook.to_bytes()).decode() if self.codebook else None,
            bpe_model=base64.b64encode(self.bpe_model).decode() if self.bpe_model else None,
            lexicons=self.lexicons,
            dictionaries=self.dictionaries,
            languages=self.languages,
            datasets=self.datasets,
        )

    def add_overrides(self, lexicon: Path | LexiconEntries) -> None:
        """Add `lexicon`'s entries for all languages, with precedence over every other lexicon."""
        self._overrides |= read_lexicon(lexicon) if isinstance(lexicon, Path) else lexicon
        self._user_lexicons = None

    def set_vocabulary(self, vocabulary: Vocabulary) -> None:
        """Select pinyin syllables from `vocabulary`, and accept its tokens in pronunciations."""
        self._vocabulary = vocabulary
        self._user_lexicons = None

    def select_new_tokens(self, tokens: Iterable[str], base: Vocabulary) -> list[str]:
        """Return those of a corpus's `tokens` that a fine-tune adds to the vocabulary of its `base`."""
        new_tokens = [token for token in tokens if base.encode_tokens([token])[1]]
        if pinyin.get_tokenizer_rule(self.config.g2p) and self._should_substitute_syllables(base):
            return remove_substitutable_syllables(new_tokens, base.tokens)
        return new_tokens

    def mark_literals(self, word: str, pronunciation: str, language: str | None, is_stored: bool = False) -> str:
        """Return the `pronunciation` of `word` with the model's own tokens in it as token literals.

        An entry that `is_stored` with the model is parsed as in training, where no vocabulary exists yet.
        """
        g2p = self.config.select_g2p(language or self.config.language)
        if not callable(g2p) or (is_stored and not self.config.has_latest_readings):
            return pronunciation
        if pinyin.get_tokenizer_rule(g2p) or g2p is pinyin.pypinyin_g2p:
            return mark_syllables(word, pronunciation)
        return pronunciation if is_stored else mark_tokens(pronunciation, self._vocabulary)

    @property
    def needs_fitting(self) -> bool:
        """Whether `fit_corpus` has anything to do."""
        if self.config.token_type == "bpe":
            return not self.bpe_model
        engines = [self.config.g2p, *self.config.g2p_engines.values()]
        return any(map(espeak.is_espeak, engines))

    def fit_corpus(self, lines: Iterable[tuple[str, str | None]]) -> None:
        """Train the BPE model, or phonemize each distinct word once, from normalized texts and their languages."""
        if not self.needs_fitting:
            return
        if self.config.token_type == "bpe":
            self._train_bpe(lines)
        else:
            self._extend_dictionaries(lines)

    def get_espeak_language(self, language: str | None) -> str | None:
        """Return espeak's name for `language`, or None if espeak is not the G2P for it."""
        language = language or self.config.language
        g2p = self.config.select_g2p(language)
        return espeak.resolve_language_name(g2p, language) if isinstance(g2p, str) else None

    def pronounce_words(self, text: str, espeak_language: str) -> list[tuple[regex.Match[str], str]]:
        """Return each word of `text` with its IPA: a lexicon's, or else espeak's for the word in its clause."""
        return self._create_pronouncer(espeak_language).pronounce_words(text)

    def __call__(self, text: str, language: str | None = None) -> list[str]:
        return self.split_tokens(self.apply_lexicon(text, language), language)

    def apply_lexicon(self, text: str, language: str | None, word_filter: Callable[[str], bool] = bool) -> str:
        """Return `text` with the lexicons' spellings. espeak's entries are IPA, applied during phonemization."""
        has_entries = self.lexicons or self._overrides
        if not has_entries or self.codebook or self.get_espeak_language(language):
            return text
        return self._get_user_lexicons().respell_text(text, language, word_filter)

    def split_tokens(self, text: str, language: str | None = None) -> list[str]:
        """Tokenize a `text` that `apply_lexicon` has already processed."""
        config = self.config
        if config.token_type == "units":
            if self.codebook is None:
                raise InputError("token_type units needs the codebook from `units fit` as text.units")
            return self.codebook.tokenize_transcript(text)
        if config.token_type == "phn":
            tokens = self._tokenize_phones(text, language or config.language)
        elif config.token_type == "char":
            tokens = self._tokenize_characters(text, config.space_symbol)
        elif config.token_type == "word":
            tokens = text.split(config.delimiter)
        else:
            tokens = self._bpe_processor.encode(text, out_type=str)
        may_have_empty_tokens = config.delimiter or config.token_type == "phn"
        if not (self._removed_tags or self._class_tokens or may_have_empty_tokens):
            return tokens
        filtered_tokens = (token for token in tokens if token and token not in self._removed_tags)
        return [self._class_tokens.get(token, token) for token in filtered_tokens]

    def _train_bpe(self, lines: Iterable[tuple[str, str | None]]) -> None:
        assert self.config.bpe_size
        tags = sorted({*self.config.non_linguistic_symbols, *self.config.nonsplit_symbols})
        texts = (self.apply_lexicon(text, language) for text, language in lines)
        self.bpe_model = train_bpe(texts, self.config.bpe_size, tags)

    def _extend_dictionaries(self, lines: Iterable[tuple[str, str | None]]) -> None:
        words_by_language: dict[str, set[str]] = defaultdict(set)
        for text, language in lines:
            espeak_language = self.get_espeak_language(language)
            if espeak_language:
                words = self._get_user_lexicons().find_words(text, espeak_language)
                words_by_language[espeak_language].update(word[0] for word in words)
        for espeak_language, distinct_words in words_by_language.items():
            new_entries = self._create_pronouncer(espeak_language).phonemize_new_words(distinct_words)
            self.dictionaries.setdefault(espeak_language, {}).update(new_entries)

    def _tokenize_phones(self, text: str, language: str | None) -> list[str]:
        if self._removed_tags:
            text = regex.sub(build_alternation(self._removed_tags), "", text)
        g2p = self.config.select_g2p(language)
        if isinstance(g2p, str):
            ipa = self._create_pronouncer(espeak.resolve_language_name(g2p, language)).phonemize_text(text)
            return self._tokenize_characters(ipa, " ")
        if g2p is None:
            # The text is phones already. Of three spaces in a row, the middle one is a token.
            tokens = text.replace("   ", " \0 ").split(" ")
            return [token.replace("\0", " ") for token in tokens]
        vocabulary = self._vocabulary if self._should_substitute_syllables(self._vocabulary) else None
        convert = partial(plugins.call_function, pinyin.bind_vocabulary(g2p, vocabulary), role="G2P", returns=list)
        if "⟦" not in text or pinyin.get_tokenizer_rule(g2p):  # F5's G2P places the spaces around literals itself
            return convert(text)
        return tokenize_around_literals(text, convert, has_space_token=self._vocabulary.space_id is not None)

    def _should_substitute_syllables(self, vocabulary: Vocabulary) -> bool:
        """A run with earlier readings keeps mapping unknown syllables to <unk>, or dropping them."""
        accepts_unknown = vocabulary.unknown_id is not None or self.config.unknown_symbols == "drop"
        return bool(vocabulary.tokens) and (self.config.has_latest_readings or not accepts_unknown)

    def _tokenize_characters(self, text: str, space: str) -> list[str]:
        if not any(start in text for start in self._special_token_prefixes):
            return _split_characters(text, space)
        tokens: list[str] = []
        for index, part in enumerate(self._special_token_pattern.split(text)):
            is_special_token = index % 2 == 1
            tokens += [part] if is_special_token else _split_characters(part, space)
        return tokens

    def _create_pronouncer(self, espeak_language: str) -> Pronouncer:
        return Pronouncer(
            self.config, espeak_language, self._get_user_lexicons(), self.dictionaries.get(espeak_language, {})
        )

    def _get_user_lexicons(self) -> UserLexicons:
        """Built lazily, after a checkpoint's lexicons and rules have been restored."""
        if self._user_lexicons is None:
            self._user_lexicons = UserLexicons(self.config, self.lexicons, self._overrides, self.mark_literals)
        return self._user_lexicons

    @cached_property
    def _bpe_processor(self) -> Any:
        if self.bpe_model is None:
            raise InputError("The BPE model is not trained yet. Pass a bpemodel, or the checkpoint of a run.")
        return load_bpe(self.bpe_model)


def _split_characters(text: str, space: str) -> list[str]:
    return [space if character == " " else character for character in text]


def _import_codebook_class() -> type["Codebook"]:
    from f5_lightning.text.codebook import Codebook  # numpy would slow the start of the text commands

    return Codebook
