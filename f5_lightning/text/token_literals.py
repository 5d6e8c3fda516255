"""Token literals such as ⟦dei3⟧, which pass through normalization and the G2P as exactly one token."""

from collections.abc import Callable, Container, Iterable, Iterator

import regex

LITERAL_PATTERN = r"⟦[^\s⟦⟧]{1,32}⟧"
_LITERAL = regex.compile(f"({LITERAL_PATTERN})")


def format_literals(tokens: Iterable[str]) -> str:
    return "".join(f"⟦{token}⟧" for token in tokens)


def find_literals(text: str) -> list[str]:
    return _LITERAL.findall(text)


def split_literals(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each literal's token and each non-empty text between literals, with whether it is a token."""
    for index, part in enumerate(_LITERAL.split(text) if "⟦" in text else [text]):
        is_token = index % 2 == 1
        if part:
            yield (part[1:-1] if is_token else part), is_token


def transform_around_literals(text: str, transform: Callable[[str], str]) -> str:
    """Apply `transform` to the text between literals. A space next to a literal is kept even if it strips spaces."""
    parts = []
    for part, is_token in split_literals(text):
        if is_token:
            parts.append(format_literals([part]))
        else:
            prefix = " " if part[0].isspace() else ""
            suffix = " " if part[-1].isspace() else ""
            transformed = transform(part).strip()
            parts.append(f"{prefix}{transformed}{suffix}" if transformed else prefix)
    return "".join(parts).strip()


def tokenize_around_literals(text: str, g2p: Callable[[str], list[str]], has_space_token: bool) -> list[str]:
    """Apply `g2p` to the text between literals. With `has_space_token`, a space next to a literal is a token."""
    tokens = []
    for part, is_token in split_literals(text):
        if is_token:
            tokens.append(part)
            continue
        if has_space_token and part[0].isspace():
            tokens.append(" ")
        if part.strip():
            tokens += g2p(part.strip())
            if has_space_token and part[-1].isspace():
                tokens.append(" ")
    return tokens


def mark_tokens(pronunciation: str, vocabulary: Container[str]) -> str:
    """Return `pronunciation` as literals if it is space-separated tokens. Single letters ("T V") are a spelling."""
    tokens = pronunciation.split()
    is_tokens = all(token in vocabulary for token in tokens) and any(len(token) > 1 for token in tokens)
    return format_literals(tokens) if is_tokens else pronunciation
