"""Annotations for the dataclass fields that tyro parses as command-line flags."""

from pathlib import Path
from typing import Annotated, TypeVar

from tyro.conf import FlagCreatePairsOff, UseAppendAction, arg

Value = TypeVar("Value")
HIDE_DEFAULT = arg(help_behavior_hint="")

# None comes first so that tyro can check the default without importing a type checker, which would slow `--help`.
OptionalFlag = Annotated[None | Value, HIDE_DEFAULT]  # noqa: RUF036
"""An optional flag."""
RepeatedFlag = Annotated[list[Value], UseAppendAction, HIDE_DEFAULT]
"""A flag that may be given any number of times. Give it no default: with None, only the last would count."""
BooleanFlag = Annotated[bool, FlagCreatePairsOff, HIDE_DEFAULT]
"""`--name` for a field that is False by default, and `--no-name` for one that is True."""
DirectoryFlag = Annotated[Path, arg(metavar="DIR")]
OverwriteFlag = Annotated[BooleanFlag, arg(help="replace files that this command did not write")]
