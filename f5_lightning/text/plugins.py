"""Resolves the functions in a config: built-in ones by name, user-defined ones by dotted import path."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, List, get_type_hints  # noqa: UP035

from f5_lightning.errors import InputError, format_suggestion
from f5_lightning.plugins import check_plugin_allowed, import_callable


def resolve_function(value: Any, built_in: Mapping[str, Callable[..., Any]], role: str, context: Any = None) -> Any:
    """Return the function that `value` is or names. A checkpoint's config imports nothing without `allow_plugins`."""
    if callable(value):
        name = get_function_name(value, built_in)
        is_local_or_lambda = "<" in name
        if is_local_or_lambda or resolve_function(name, built_in, role) != value:
            raise InputError(f"the {role} {name} cannot be saved by name. Define it at the top level of a module.")
        return value
    if not isinstance(value, str):
        raise InputError(f"a {role} must be a function or its name, not {value!r}.")
    if value in built_in:
        return built_in[value]
    if not value.rpartition(".")[0]:
        raise InputError(
            f"unknown {role} '{value}'.{format_suggestion(value, list(built_in))} Known: {', '.join(built_in)}. "
            "Specify a custom one as module.function."
        )
    if context and context.get("stored"):
        check_plugin_allowed(value, role, bool(context.get("allow_plugins")))
    return import_callable(value, role)


def get_function_name(function: Any, built_in: Mapping[str, Callable[..., Any]]) -> str:
    for name, candidate in built_in.items():
        if candidate is function:
            return name
    module = getattr(function, "__module__", "")
    qualified_name = getattr(function, "__qualname__", "<unnamed>")
    return f"{module}.{qualified_name}"


def check_g2p_signature(function: Callable[..., Any], name: str) -> None:
    try:
        hints = get_type_hints(function)
        parameter_types = [hints.get(parameter) for parameter in inspect.signature(function).parameters]
    except (TypeError, ValueError, NameError):
        hints = {}
        parameter_types = []
    if parameter_types != [str] or hints.get("return") not in (list[str], List[str]):  # noqa: UP006
        raise InputError(f"the G2P {name} must have the signature (text: str) -> list[str].")


def call_function(function: Callable[[str], Any], text: str, role: str, returns: type) -> Any:
    """Call a cleaner or G2P. An exception or a wrong return type raises an `InputError` that names `function`."""
    try:
        result = function(text)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"the {role} {get_function_name(function, {})} failed on {text[:80]!r}: {error!r}") from error
    has_other_items = isinstance(result, list) and not all(isinstance(item, str) for item in result)
    if not isinstance(result, returns) or has_other_items:
        raise InputError(f"the {role} {get_function_name(function, {})} returned {result!r:.80} for {text[:80]!r}.")
    return result
