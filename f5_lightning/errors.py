"""Input errors. The command line prints them without a traceback and exits with status 2."""

from collections.abc import Sequence
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType

MAX_LISTED_ITEMS = 10


class InputError(ValueError, RuntimeError):
    """States the location, the invalid value and the hint. ESPnet's API promises one base class or the other."""


class TextError(InputError):
    """An error in the text to synthesize. The message starts with its `line_numbers`, if there are any."""

    def __init__(self, message: str, line_numbers: Sequence[int] = ()) -> None:
        super().__init__(format_line_prefix(line_numbers) + message)
        self.line_numbers = line_numbers


class AllRanksError(InputError):
    """Raised by every rank of a run at once, so only the first rank needs to report it."""


class EarlyExit(SystemExit):
    """Ends a run early with exit `status`. It is not an `Exception`, so it also ends a sweep."""

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.exit_status = status


def format_list(lines: Sequence[object], total: int = 0) -> str:
    """Indent the first `MAX_LISTED_ITEMS` of `lines`, and count the omitted ones, out of `total` if that is larger."""
    total = max(total, len(lines))
    omitted_summary = [f"... and {total - MAX_LISTED_ITEMS} more"] if total > MAX_LISTED_ITEMS else []
    return "\n".join(f"  {line}" for line in [*lines[:MAX_LISTED_ITEMS], *omitted_summary])


def format_line_prefix(line_numbers: Sequence[int]) -> str:
    """Return the start of a message, such as "lines 3, 7: ", or "" if `line_numbers` is empty."""
    listed = [str(number) for number in dict.fromkeys(line_numbers[:MAX_LISTED_ITEMS])]
    if not listed:
        return ""
    noun = "lines" if len(listed) > 1 else "line"
    suffix = " and more" if len(line_numbers) > MAX_LISTED_ITEMS else ""
    return f"{noun} {', '.join(listed)}{suffix}: "


class RowErrors:
    """Counts a file's invalid rows and stores the first `MAX_LISTED_ITEMS`, to report them in one error."""

    def __init__(self) -> None:
        self.count = 0
        self._lines: list[str] = []

    def add_error(self, line: str) -> None:
        self.count += 1
        if self.count <= MAX_LISTED_ITEMS:
            self._lines.append(line)

    def raise_if_any(self, hint: str = "Correct or remove them.") -> None:
        if self.count:
            raise InputError(f"{self.count} row(s) cannot be used:\n{format_list(self._lines, self.count)}\n{hint}")


def format_suggestion(word: str, candidates: Sequence[str]) -> str:
    """Return a sentence that suggests the closest match for `word` in `candidates`, or "" if there is none."""
    matches = get_close_matches(word, candidates, n=1)
    return f" Did you mean '{matches[0]}'?" if matches else ""


def check_format_version(source: object, version: object, *supported_versions: int) -> None:
    """Raise an `InputError` that names the file `source`, unless its `version` is one of `supported_versions`."""
    if version not in supported_versions:
        raise InputError(
            f"{source} has format {version}, but this version of f5_lightning reads format "
            f"{' or '.join(map(str, supported_versions))}. Upgrade f5_lightning."
        )


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an `InputError` that names the `extra` to install."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs the '{extra}' extra ({error}). In the f5_lightning checkout, run: pip install -e '.[{extra}]'"
        ) from error
