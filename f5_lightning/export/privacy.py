"""Removes corpus text from an exported model."""

from f5_lightning.text import espeak
from f5_lightning.text.tokenizer import Lexicons, TokenizerState


def remove_corpus_words(text: TokenizerState) -> TokenizerState:
    """Return `text` without the pronunciations that espeak generates. They list every corpus word, including names.

    They are in the dictionaries, and in any lexicon that `phonemize` wrote.
    """
    user_words: set[str] = set()
    for name, entries in text.lexicons.items():
        generated = _find_generated_words(text, name)
        user_words.update(word.casefold() for word in entries if word not in generated)
    # Keep case variants of a user-written word, or the user's entry would apply to them too.
    lexicons: Lexicons = {
        name: {word: pronunciation for word, pronunciation in entries.items() if word.casefold() in user_words}
        for name, entries in text.lexicons.items()
    }
    return text.model_copy(update={"dictionaries": {}, "lexicons": lexicons})


def _find_generated_words(text: TokenizerState, lexicon: str) -> set[str]:
    language = espeak.resolve_language_name(espeak.PREFIX, lexicon)
    if language not in text.dictionaries:  # which has a key for each language phonemized in training
        return set()
    entries = text.lexicons[lexicon]
    stress = text.config.get("stress", True)
    espeak_pronunciations = espeak.phonemize_words(list(entries), language, stress)
    generated = {word for word, pronunciation in entries.items() if espeak_pronunciations[word] == pronunciation}
    if text.config.get("readings") == 1:
        return generated
    # In context, an entry for "a" or "read" has an effect even if it equals espeak's output for the isolated word.
    return generated - espeak.find_context_dependent_words(sorted(generated), language, stress)
