"""`phonemize`: a lexicon for each language of a corpus, and a meta file with each clip's phonemes."""

import logging
from collections.abc import Sequence
from pathlib import Path

from f5_lightning.corpora.meta_file import format_meta_line
from f5_lightning.data.manifest import Clip, read_manifest
from f5_lightning.data.transcripts import normalize_transcript, phonemize_clip
from f5_lightning.files import write_lines
from f5_lightning.text.lexicon import extend_lexicon
from f5_lightning.text.tokenizer import Tokenizer

log = logging.getLogger(__name__)


def write_lexicons(manifest: Path, tokenizer: Tokenizer, meta_path: Path) -> None:
    """Write the lexicons next to `meta_path`. Existing entries are preserved."""
    directory = meta_path.parent
    clips = list(read_manifest(manifest))
    tokenizer.fit_corpus(normalize_transcript(clip, tokenizer.config) for clip in clips)
    clips = [clip._replace(language=clip.language or tokenizer.config.language or "") for clip in clips]
    lines = [
        format_meta_line(index, clip, directory, phonemize_clip(clip, tokenizer)) for index, clip in enumerate(clips)
    ]
    context_dependent = _find_context_dependent_words(tokenizer, clips)
    for language, dictionary in tokenizer.dictionaries.items():
        entries = {word: ipa for word, ipa in dictionary.items() if (language, word) not in context_dependent}
        path = directory / f"{language}.tsv"
        extend_lexicon(path, entries)
        log.info("Added %d word(s) to %s", len(entries), path)
    if context_dependent:
        log.info(
            "Left out %d word(s) whose sound depends on the sentence, since an entry would fix it.",
            len(context_dependent),
        )
    write_lines(meta_path, lines)
    log.info("Wrote %d clip(s) to %s", len(clips), meta_path)


def _find_context_dependent_words(tokenizer: Tokenizer, clips: Sequence[Clip]) -> set[tuple[str, str]]:
    """Return the (language, word) pairs whose pronunciation in some sentence differs from the isolated one."""
    context_dependent = set()
    for clip in clips:
        text, label = normalize_transcript(clip, tokenizer.config)
        language = tokenizer.get_espeak_language(label)
        if not language:
            continue
        for match, ipa in tokenizer.pronounce_words(text, language):
            word = match[0]
            if tokenizer.dictionaries[language].get(word, ipa) != ipa:
                context_dependent.add((language, word))
    return context_dependent
