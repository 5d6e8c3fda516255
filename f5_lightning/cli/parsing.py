"""A command's flags are the fields of a dataclass. tyro parses them, and writes `--help` from their docstrings."""

from collections.abc import Sequence
from typing import Any

import tyro
from tyro.conf import DisallowNone, HelptextFromCommentsOff, OmitArgPrefixes

from f5_lightning.errors import InputError

TYRO_CONFIG = (OmitArgPrefixes, DisallowNone, HelptextFromCommentsOff)


def parse_flags[Flags](flags: type[Flags], command: str, arguments: Sequence[str]) -> Flags:
    return tyro.cli(flags, prog=f"f5-lightning {command}", args=arguments, config=TYRO_CONFIG)


def parse_with_overrides[Flags](
    flags: type[Flags], command: str, arguments: Sequence[str], description: str | None = None
) -> tuple[Flags, list[str]]:
    """Return the flags and Hydra's `key=value` overrides, which may be interleaved with them."""
    parsed, overrides = tyro.cli(
        flags,
        prog=f"f5-lightning {command} [key=value ...]",
        description=description,
        args=arguments,
        config=TYRO_CONFIG,
        return_unknown_args=True,
    )
    for override in overrides:
        if override.startswith("-"):
            raise InputError(f"There is no flag {override}. Settings are written as key=value. See --help.")
    return parsed, overrides


def get_explicit_flags(flags: object) -> dict[str, Any]:
    """Return the fields that the user set, for flags that default to None, False or an empty list."""
    values = vars(flags).items()
    return {name: value for name, value in values if value is not False and value not in (None, [])}
