"""Token lists: one token per line. A token's id is its zero-based line index."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from f5_lightning.errors import InputError
from f5_lightning.files import read_lines, write_text

UNKNOWN_TOKEN = "<unk>"


class Vocabulary:
    def __init__(self, tokens: Sequence[str], space_symbol: str = "<space>", subwords: bool = False) -> None:
        """With `subwords`, a token that is not in `tokens` may be split into shorter ones that are."""
        self.tokens = list(tokens)
        self._allows_subwords = subwords
        self._ids = {token: index for index, token in enumerate(tokens)}
        if len(self._ids) < len(tokens):
            raise InputError(f"The token list repeats {Counter(tokens).most_common(1)[0][0]!r}.")
        # ESPnet's lists have `space_symbol`, and upstream's have a literal space.
        self.space_id = self._ids.get(space_symbol, self._ids.get(" "))
        if self.space_id is not None:
            self._ids = {" ": self.space_id, space_symbol: self.space_id} | self._ids
        self.unknown_id = self._ids.get(UNKNOWN_TOKEN)

    def __contains__(self, token: object) -> bool:
        return token in self._ids

    def encode_tokens(self, tokens: Sequence[str]) -> tuple[list[int], Counter[str]]:
        """Return the ids and the unknown tokens' counts. Unknown tokens map to `<unk>` if listed, or are dropped."""
        unknown: Counter[str] = Counter()
        try:
            return [self._ids[token] for token in tokens], unknown
        except KeyError:
            ids = []
        parts = (part for input_token in tokens for part in self._split_subwords(trim_token(input_token)))
        for token in parts:
            if token not in self._ids:
                unknown[token] += 1
            index = self._ids.get(token, self.unknown_id)
            if index is not None:
                ids.append(index)
        return ids, unknown

    def _split_subwords(self, token: str) -> Iterator[str]:
        while token:
            lengths = range(len(token), 0, -1) if self._allows_subwords else [len(token)]
            length = next((length for length in lengths if token[:length] in self._ids), lengths[-1])
            yield token[:length]
            token = token[length:]


def trim_token(token: str) -> str:
    """Strip trailing whitespace, as `read_token_list` does. The first character is kept, so a space is a token."""
    return token[:1] + token[1:].rstrip()


def read_token_list(path: Path) -> list[str]:
    tokens = [trim_token(line) for _, line in read_lines(path, "token list")]
    while tokens and not tokens[-1]:
        tokens.pop()
    if not tokens:
        raise InputError(f"{path}: the token list is empty. Write one token on each line.")
    first_lines: dict[str, int] = {}
    for line_number, token in enumerate(tokens, start=1):
        if not token:
            raise InputError(f"{path}:{line_number}: an empty line would shift every later token's id. Remove it.")
        if first_lines.setdefault(token, line_number) != line_number:
            raise InputError(
                f"{path}:{line_number}: the token {token!r} is already on line {first_lines[token]}. Keep one."
            )
    return tokens


def write_token_list(path: Path, tokens: Sequence[str]) -> None:
    write_text(path, "".join(f"{token}\n" for token in tokens))


def describe_symbols(counts: Counter[str], max_count: int = 20) -> str:
    """Format the `max_count` most frequent symbols with their counts, and code points unless printable ASCII."""

    def format_symbol(symbol: str) -> str:
        if len(symbol) > 1 or (symbol.isascii() and symbol.isprintable()):
            return repr(symbol)
        return f"{symbol!r} U+{ord(symbol):04X} {unicodedata.name(symbol, '')}".rstrip()

    suffix = f" and {len(counts) - max_count} more" if len(counts) > max_count else ""
    return ", ".join(f"{format_symbol(symbol)} ({count}x)" for symbol, count in counts.most_common(max_count)) + suffix
