"""Text processing flags."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import arg

from f5_lightning.cli.checkpoint_flags import AllowPlugins
from f5_lightning.cli.config_directory import CONFIG_DIR, list_group_choices
from f5_lightning.errors import InputError
from f5_lightning.flags import BooleanFlag, OptionalFlag, RepeatedFlag

TEXT_CONFIG_HELP = f"{', '.join(list_group_choices('text'))}, or a YAML or JSON file"


@dataclass(frozen=True)
class TextConfigFlags:
    """Which cleaners and tokenizer to use."""

    text_config: Annotated[OptionalFlag[str], arg(metavar="NAME|FILE", help=TEXT_CONFIG_HELP)] = None
    language: OptionalFlag[str] = None
    """such as en or pt-BR; a manifest's language column overrides it"""

    def load_settings(self, default: str = "char") -> dict[str, Any]:
        from f5_lightning.text.text_config import TextConfig

        name = self.text_config or default
        preset = CONFIG_DIR / "text" / f"{name}.yaml"
        if not (preset.is_file() or Path(name).exists()):
            raise InputError(f"--text-config {name}: there is no such file or preset. See --help.")
        settings = TextConfig.read_values(Path(name) if Path(name).is_file() else preset)
        if self.language:
            settings["language"] = self.language
        return settings


@dataclass(frozen=True, kw_only=True)
class TextProcessingFlags:
    """Text processing options."""

    lexicon: OptionalFlag[Path] = None
    """a TSV of words or phrases and their pronunciations"""
    replace: Annotated[RepeatedFlag[tuple[str, str]], arg(metavar="WRITTEN SAID")]
    """replace WRITTEN with SAID in the text; may be repeated"""
    dataset: OptionalFlag[str] = None
    """apply this training dataset's replacements and cleaners"""
    markup: BooleanFlag = True
    """treat Markdown and note marks as plain text"""
    allow_plugins: AllowPlugins = False


def read_input_text(text: str | None, path: Path | None) -> str:
    """Return the input from a pair of flags such as `--text` and `--text-file`."""
    from f5_lightning.files import read_lines
    from f5_lightning.text.documents.epub import read_epub

    if path is None:
        return text or ""
    if path.suffix.lower() == ".epub":
        return read_epub(path)
    return "\n".join(line for _, line in read_lines(path, "text file"))
