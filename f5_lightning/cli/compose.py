"""Hydra integration: composes config groups and overrides into plain values, and instantiates callbacks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from hydra import compose, initialize_config_dir
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, InstantiationException, MissingConfigException, OverrideParseException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from f5_lightning.cli.config_directory import CONFIG_DIR
from f5_lightning.errors import InputError, format_suggestion

if TYPE_CHECKING:
    from lightning import Callback

# Hydra's grammar rejects spaces, commas and accents and parses "1e3" as a number. These keys are always strings.
_STRING_KEY_PATTERN = re.compile(
    r"run_dir|ckpt_path|init_from|logger\.(name|project|entity|group|notes)|text\.language"
    r"|.*(units|_manifest|_list|_dir|_file|\.vocoder|_model|\.bpemodel)"
)
# A run's config.yaml has no defaults list, but an option of these groups can be appended to it.
_APPENDABLE_GROUPS = ("logger", "callbacks", "finetune")


@dataclass(frozen=True)
class ConfigSource:
    """The primary config, `directory/name.yaml`. It can use the built-in groups and those in `extra_directory`."""

    directory: Path = CONFIG_DIR
    name: str = "train"
    extra_directory: Path | None = None

    @classmethod
    def from_flags(cls, config_path: Path | None, config_name: str | None, config_dir: Path | None) -> Self:
        for flag, directory in (("--config-path", config_path), ("--config-dir", config_dir)):
            if directory is not None and not directory.is_dir():
                raise InputError(f"{flag} {directory}: there is no such directory.")
        if config_name and config_path is None and Path(config_name).is_file():
            return cls(Path(config_name).parent, Path(config_name).stem, config_dir)
        if config_path and not config_name and not (config_path / "train.yaml").exists():
            config_name = "config"
        source = cls(config_path or CONFIG_DIR, (config_name or "train").removesuffix(".yaml"), config_dir)
        if not any((directory / f"{source.name}.yaml").is_file() for directory in source.search_directories):
            raise InputError(f"{source.directory} has no {source.name}.yaml. Check --config-path and --config-name.")
        return source

    @property
    def search_directories(self) -> list[Path]:
        directories = [self.directory, CONFIG_DIR, *([self.extra_directory] if self.extra_directory else [])]
        return list(dict.fromkeys(directory.absolute() for directory in directories))

    @contextmanager
    def initialize_hydra(self) -> Iterator[None]:
        """Initialize Hydra, and convert each of its errors to an `InputError`."""
        try:
            with initialize_config_dir(str(self.directory.absolute()), job_name="train", version_base="1.3"):
                yield
        except MissingConfigException as error:
            name = "=".join(str(error.missing_cfg_file).rsplit("/", 1))
            choices = f" Choose from: {', '.join(error.options)}." if error.options else ""
            plugins = " The submitit and Optuna plug-ins are in the 'sweeps' extra." if name.startswith("hydra") else ""
            raise InputError(f"There is no {name}.{choices}{plugins}") from error
        except OverrideParseException as error:
            raise InputError(f"Cannot read the override '{error.override}'. Write it as key=value.") from error
        except (HydraException, OmegaConfBaseException, YAMLError) as error:
            reason = str(error.__cause__ or error).partition("\n")[0]
            raise InputError(f"Cannot compose the configuration: {reason}") from error

    def normalize_overrides(self, overrides: Sequence[str], is_sweep: bool = False) -> list[str]:
        """Convert `overrides` to Hydra's grammar. Call this inside `initialize_hydra`."""
        groups = {path.parent.name for directory in self.search_directories for path in directory.glob("*/*.yaml")}
        search_uris = [quote_value(f"file://{directory}") for directory in self.search_directories[1:]]
        search_path = [f"hydra.searchpath=[{','.join(search_uris)}]"] if search_uris else []
        chosen_groups = groups
        if self != ConfigSource():
            chosen_groups = set(compose(self.name, search_path, return_hydra_config=True).hydra.runtime.choices)
        return search_path + [_normalize_override(override, groups, chosen_groups, is_sweep) for override in overrides]


def compose_config(overrides: Sequence[str], source: ConfigSource | None = None) -> dict[str, Any]:
    source = source or ConfigSource()
    with source.initialize_hydra():
        return resolve_job_values(compose_hydra_config(source.name, source.normalize_overrides(overrides)))


def compose_hydra_config(name: str, overrides: list[str]) -> DictConfig:
    """Compose the config with its `hydra` node. `init_from` selects the fine-tuning defaults for unset groups."""
    for override in OverridesParser.create().parse_overrides(overrides):
        if override.is_sweep_override():
            raise InputError(
                f"{override.key_or_group} has several values. Add --multirun to sweep, or write a list as [a,b]."
            )
    try:
        config = compose(name, overrides, return_hydra_config=True)
    except ValueError as error:  # Hydra raises a plain ValueError for some invalid input
        raise HydraException(str(error)) from error
    choices = config.hydra.runtime.choices
    if "model" not in choices or not config.get("init_from"):
        return config
    defaults = []
    if choices["model"] == "f5_small" and "model=f5_small" not in overrides:
        defaults.append("model=inherited")
    if "experiment" in choices and choices["experiment"] is None:
        defaults.append("experiment=finetune")
    return compose(name, defaults + overrides, return_hydra_config=True) if defaults else config


def resolve_job_values(config: DictConfig) -> dict[str, Any]:
    keys = [str(key) for key in config if key != "hydra"]
    with _enable_hydra_resolver(config):
        values: Any = OmegaConf.to_container(OmegaConf.masked_copy(config, keys), resolve=True, throw_on_missing=True)
    choices = config.hydra.runtime.choices
    experiment = choices.get("experiment")
    if experiment in ("finetune", "distill") and not values.get("init_from"):
        raise InputError(f"experiment={experiment} needs the weights to start from, as init_from.")
    if "text=char" in config.hydra.overrides.task:  # explicit, so it overrides the base model's tokenizer
        values["text"].setdefault("token_type", "char")
    name = experiment or choices.get("model") or Path(config.hydra.job.config_name).name
    values["run_dir"] = values.get("run_dir") or f"runs/{name}"
    return values


def build_callbacks(settings: Mapping[str, dict[str, Any] | None]) -> list["Callback"]:
    from lightning import Callback

    callbacks = []
    for name, arguments in settings.items():
        if arguments is None:
            continue
        try:
            callback = instantiate(arguments, _convert_="all")
        except InstantiationException as error:
            reason = " ".join(str(error).splitlines()[:2])
            raise InputError(f"Cannot build callbacks.{name}: {reason}") from error
        if not isinstance(callback, Callback):
            raise InputError(f"callbacks.{name} needs a _target_ that is a lightning.Callback, but has {arguments}.")
        callbacks.append(callback)
    return callbacks


def quote_value(value: str) -> str:
    return QuotedString(value, Quote.single).with_quotes()


@contextmanager
def _enable_hydra_resolver(config: DictConfig) -> Iterator[None]:
    """Temporarily enable `${hydra:...}`. If left enabled, Lightning would add Hydra's keys to its ranks' commands."""
    if HydraConfig.initialized():  # in a sweep's job
        yield
        return
    HydraConfig.instance().set_config(config)
    try:
        yield
    finally:
        HydraConfig.instance().cfg = None


def _normalize_override(override: str, groups: set[str], chosen_groups: set[str], is_sweep: bool) -> str:
    key, equals, value = override.partition("=")
    name = key.lstrip("+")
    if key.startswith("~"):
        return override
    if not equals:
        raise InputError(f"Cannot read the override '{override}'. Write it as key=value.")
    if name in ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir"):
        raise InputError(f"{name} is not used. Pass the directory as run_dir.")
    if name.startswith(("hydra.", "hydra/")):
        return override
    if name in groups and not value.startswith("{"):
        if name in chosen_groups:
            return f"{name}={value}"
        if name in _APPENDABLE_GROUPS or key.startswith("+"):
            return f"+{name}={value}"
        raise InputError(f"{override}: this config selects no {name} group. Set single keys, as {name}.KEY=VALUE.")
    if _STRING_KEY_PATTERN.fullmatch(name):
        value = _quote_string_value(value, can_sweep=is_sweep and name != "logger.notes")
    if key.startswith("+"):
        return f"{key}={value}"
    if "." not in key and key not in groups:
        hint = format_suggestion(key, sorted(groups))
        if hint:
            raise InputError(f"Unknown key '{key}'.{hint}")
    # No key needs a "+". Validation catches misspellings, because it covers all keys, not only those in a file.
    return f"++{key}={value}"


def _quote_string_value(value: str, can_sweep: bool) -> str:
    if value == "null" or value.startswith(("'", '"')) or (can_sweep and value.startswith("choice(")):
        return value
    if can_sweep:
        return ",".join(_quote_string_value(part, can_sweep=False) for part in value.split(","))
    return quote_value(str(Path(value).expanduser()) if value.startswith("~/") else value)
