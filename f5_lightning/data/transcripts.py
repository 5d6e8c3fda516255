"""Converts transcripts to token ids. Errors include the manifest line."""

from collections import Counter
from collections.abc import Iterable, Iterator

from f5_lightning.data.manifest import Clip
from f5_lightning.errors import InputError, RowErrors
from f5_lightning.text.frontend import TextFrontend
from f5_lightning.text.text_config import TextConfig
from f5_lightning.text.tokenizer import Tokenizer
from f5_lightning.text.vocabulary import describe_symbols

Line = tuple[str, str | None]


def normalize_transcript(clip: Clip, config: TextConfig) -> Line:
    """Return the clip's normalized text and its language."""
    language = clip.language or config.language
    try:
        config.select_g2p(language)
        return config.normalize(clip.text, language, clip.dataset or None), language
    except InputError as error:
        raise InputError(f"{clip.source_location}: {error}") from error


def tokenize_clip(clip: Clip, tokenizer: Tokenizer) -> list[str]:
    line = normalize_transcript(clip, tokenizer.config)
    try:
        return tokenizer(*line)
    except InputError as error:
        raise InputError(f"{clip.source_location}: {error}") from error


def phonemize_clip(clip: Clip, tokenizer: Tokenizer) -> str:
    """Join the clip's phonemes. espeak's IPA already has spaces between words; other phone sets need a separator."""
    separator = "" if tokenizer.get_espeak_language(clip.language or None) else " "
    return separator.join(tokenize_clip(clip, tokenizer))


def encode_transcripts(clips: Iterable[Clip], frontend: TextFrontend) -> Iterator[tuple[Clip, list[int]]]:
    """Yield each clip with its token ids, then report all unknown symbols together."""
    errors = RowErrors()
    all_unknown: Counter[str] = Counter()
    for clip in clips:
        ids, unknown = frontend.vocabulary.encode_tokens(tokenize_clip(clip, frontend.tokenizer))
        if unknown:
            errors.add_error(
                f"{clip.source_location}: symbols that are not in the token list: {describe_symbols(unknown)}"
            )
            all_unknown.update(unknown)
        yield clip, ids
    if frontend.rejects_unknown_symbols:
        errors.raise_if_any(
            f"All unknown symbols: {describe_symbols(all_unknown)}. Correct the transcripts, rewrite the symbols with "
            "text.to_replace, or start a new run with a data.token_list that has them or has <unk>."
        )
    frontend.check_unknown_symbols(all_unknown, "The corpus")
