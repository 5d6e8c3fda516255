"""Generated pages: Jinja2 templates, which escape every value by default, and Markdown blocks."""

from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup


def format_code_block(text: str) -> Markup:
    """Return `text` as an indented Markdown code block, in which neither HTML nor Markdown is interpreted."""
    return Markup("\n".join(f"    {line}" for line in text.splitlines()))


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table whose columns also align in a terminal. The first of `rows` is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    header, *body = rows
    rule = ["-" * width for width in widths]
    lines = (" | ".join(map(str.ljust, row, widths)) for row in [header, rule, *body])
    return "\n".join(f"| {line} |" for line in lines)


_environment = Environment(
    loader=PackageLoader("f5_lightning"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_environment.filters["code_block"] = format_code_block


def render_template(name: str, **values: Any) -> str:
    return _environment.get_template(name).render(values)
