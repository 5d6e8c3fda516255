"""The base class of all settings: typed, frozen, loadable from files, and rejecting unknown keys."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, get_args

import yaml
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, ValidationInfo, model_validator
from pydantic_core import ErrorDetails

from f5_lightning.errors import InputError, format_list, format_suggestion
from f5_lightning.files import read_lines

_SECTION_FILE_KEY = re.compile(r"path_to_(\w+)_config_file")


class Settings(BaseModel):
    """For a section `X`, the key `path_to_X_config_file` names a file that contains it.

    A key that is also given inline replaces the file's key. The two values are not merged.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any, info: ValidationInfo) -> Any:
        if not isinstance(values, Mapping):
            return values
        values = dict(values)
        for key in list(values):
            section = cls._parse_section_key(key)
            # Values stored in a checkpoint are untrusted, and must never cause a file to be opened.
            if section and not is_stored(info):
                path = values.pop(key)
                if path:
                    name, section_class = section
                    values[name] = section_class.read_values(Path(path)) | dict(values.get(name) or {})
            elif key not in cls.model_fields and cls.model_config["extra"] == "forbid":
                raise ValueError(f"unknown key '{key}'.{format_suggestion(str(key), list(cls.model_fields))}")
        return values

    @classmethod
    def from_dict(cls, values: Any, source: str, **context: Any) -> Self:
        """Validate `values`, reporting every problem in one `InputError` that names their `source`."""
        try:
            return cls.model_validate(values, context=context)
        except ValidationError as error:
            raise _convert_validation_error(error, source) from None

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """Load a YAML or JSON file. Paths in it are relative to it."""
        return cls.from_dict(cls.read_values(Path(path)), str(path))

    @classmethod
    def read_values(cls, path: Path) -> dict[str, Any]:
        """Return the file's unvalidated values, with relative paths resolved against its directory."""
        values = read_mapping(path)
        for key, value in values.items():
            annotation = cls.model_fields[key].annotation if key in cls.model_fields else None
            is_path = Path in (annotation, *get_args(annotation)) or cls._parse_section_key(key)
            if is_path and isinstance(value, str):
                values[key] = path.parent / value
        return values

    def to_dict(self) -> dict[str, Any]:
        """Return only strings, numbers, lists and dicts, which `torch.load(weights_only=True)` accepts."""
        return self.model_dump(mode="json")

    @classmethod
    def _parse_section_key(cls, key: Any) -> "tuple[str, type[Settings]] | None":
        """For a key of the form `path_to_X_config_file`, the name and the class of the section X."""
        match = _SECTION_FILE_KEY.fullmatch(str(key))
        if not match or match[1] not in cls.model_fields:
            return None
        annotation = cls.model_fields[match[1]].annotation
        if isinstance(annotation, type) and issubclass(annotation, Settings):
            return match[1], annotation
        return None


def parse_dataclass[Options](options_type: type[Options], values: Mapping[str, Any], source: str) -> Options:
    """`Settings.from_dict` for a dataclass whose annotations state its ranges."""
    try:
        return TypeAdapter(options_type).validate_python(values)
    except ValidationError as error:
        raise _convert_validation_error(error, source) from None


def is_stored(info: ValidationInfo) -> bool:
    """Whether the values come from a checkpoint or a similar untrusted file."""
    return bool(info.context and info.context.get("stored"))


def _convert_validation_error(error: ValidationError, source: str) -> InputError:
    return InputError(
        f"Cannot use {source}:\n{format_list([_format_error_details(details) for details in error.errors()])}"
    )


def _format_error_details(details: ErrorDetails) -> str:
    key = ".".join(map(str, details["loc"]))
    message = details["msg"].removeprefix("Value error, ")
    if not key:
        return message
    if details["type"] not in ("value_error", "missing"):
        message += f", but found {details['input']!r}"
    if details["type"] == "string_type" and isinstance(details["input"], bool | int | float):
        message += ". Put quotes around it: YAML reads no, on and 1 as other types"
    return f"{key}: {message}"


def read_mapping(path: Path, role: str = "config file") -> dict[str, Any]:
    text = "\n".join(line for _, line in read_lines(path, role))
    try:
        values = json.loads(text) if path.suffix.lower() == ".json" else yaml.safe_load(text)
    except (ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path}: this is not valid YAML or JSON: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path}: the {role} is empty, or does not hold `key: value` pairs.")
    return values
