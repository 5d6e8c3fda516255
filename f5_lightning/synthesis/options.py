"""The options of one request."""

from typing import Annotated

from pydantic import Field, PositiveFloat

from f5_lightning.checkpoint.spec import Sampling


class Options(Sampling):
    """Options that are not given use the checkpoint's defaults."""

    duration: PositiveFloat | None = None
    """Seconds for the whole text, excluding pauses. It overrides `speed`."""
    retries: Annotated[int, Field(ge=0, le=20)] = 0
    """The maximum number of times a chunk is regenerated while its Whisper transcription differs from the text."""
    ref_seconds: Annotated[float, Field(ge=0.5)] | None = None
    """The maximum length of the reference. Every sampling step also processes the reference."""
    language: str | None = None
    ref_language: str | None = None
    """The reference's language, if it is not the text's."""
    dataset: str | None = None
    markup: bool = True
    """Whether Markdown, headings and footnote marks are parsed as markup instead of as text."""
