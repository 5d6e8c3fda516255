"""User code that a config names by its dotted path. Importing it runs it, so a stored config needs an opt-in."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from f5_lightning.errors import InputError
from f5_lightning.settings import Settings

TARGET_KEY = "_target_"


class PluginConfig(Settings):
    """A `_target_` and its keyword arguments, in Hydra's notation. Parsing it imports nothing."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)

    target: str = Field(alias="_target_")

    def instantiate_target(self, role: str, *arguments: Any) -> Any:
        """Call the target. Like Hydra, first instantiate each nested mapping that has a `_target_`."""
        constructor = import_callable(self.target, role)
        keywords = _instantiate_nested_targets(self.model_extra or {}, role)
        try:
            return constructor(*arguments, **keywords)
        except Exception as error:  # any exception from the user's constructor
            raise InputError(f"cannot instantiate the {role} {self.target}: {error!r}. Check its arguments.") from error

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if "." not in self.target.strip("."):
            raise ValueError(f"{TARGET_KEY} must have the form module.Class, but found '{self.target}'.")
        for key in self.model_extra or {}:
            if key.startswith("_"):
                raise ValueError(f"{key} is not supported. Pass only {TARGET_KEY} and its keyword arguments.")
        return self


def import_callable(name: str, role: str) -> Callable[..., Any]:
    """Import `module.attribute`. `role` describes it in error messages."""
    module, _, attribute = name.rpartition(".")
    try:
        imported = getattr(import_module(module), attribute)
    except Exception as error:  # any exception from the user's module
        raise InputError(f"cannot import the {role} {name}: {error}. Is its directory on PYTHONPATH?") from error
    if not callable(imported):
        raise InputError(f"the {role} {name} is not a function or a class.")
    return imported


def check_plugin_allowed(name: str, role: str, allow_plugins: bool) -> None:
    """Call this before importing a `name` that comes from a checkpoint."""
    if not allow_plugins:
        raise InputError(
            f"the checkpoint names the {role} {name}, and importing that runs code. If you trust it, pass "
            "--allow-plugins (allow_plugins=True in Python)."
        )


def _instantiate_nested_targets(value: Any, role: str) -> Any:
    if isinstance(value, list):
        return [_instantiate_nested_targets(item, role) for item in value]
    if not isinstance(value, Mapping):
        return value
    if TARGET_KEY in value:
        return PluginConfig.from_dict(value, f"an argument of the {role}").instantiate_target(role)
    return {key: _instantiate_nested_targets(item, role) for key, item in value.items()}
