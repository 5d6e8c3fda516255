"""`f5-lightning train`, or `python train.py`: compose the configuration, plan the run, and fit it."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import arg, create_mutex_group

from f5_lightning.cli.config_directory import list_config_groups, list_group_choices
from f5_lightning.cli.parsing import parse_with_overrides
from f5_lightning.errors import InputError
from f5_lightning.flags import BooleanFlag, OptionalFlag

SUMMARY = """Train a model. The same command and run_dir continue the same run.

f5-lightning train model=f5_small data.train_manifest=train.tsv trainer.devices=8

Each key=value is a Hydra override. --cfg job shows the keys. The config groups are:"""
ACTION_GROUP = create_mutex_group(required=False, title="alternatives to a single run")


@dataclass(frozen=True)
class Flags:
    multirun: Annotated[BooleanFlag, ACTION_GROUP, arg(aliases=["-m"])] = False
    """sweep: each job gets a directory under run_dir"""
    cfg: Annotated[OptionalFlag[Literal["job", "hydra", "all"]], ACTION_GROUP, arg(aliases=["-c"])] = None
    """print the configuration and exit"""
    package: Annotated[OptionalFlag[str], arg(aliases=["-p"], metavar="KEY")] = None
    """with --cfg: print only this part"""
    resolve: BooleanFlag = False
    """with --cfg: the job's values are always resolved"""
    config_path: Annotated[OptionalFlag[Path], arg(aliases=["-cp"])] = None
    """the directory of the primary config, such as a run's"""
    config_name: Annotated[OptionalFlag[str], arg(aliases=["-cn"])] = None
    """the primary config (default: train, or a run's config)"""
    config_dir: Annotated[OptionalFlag[Path], arg(aliases=["-cd"])] = None
    """a directory with additional config groups"""


def main(arguments: Sequence[str]) -> None:
    flags, overrides = parse_with_overrides(Flags, "train", arguments, _build_description())
    if (flags.package or flags.resolve) and not flags.cfg:
        raise InputError("--package and --resolve require --cfg job.")

    from omegaconf import OmegaConf

    from f5_lightning.cli.compose import ConfigSource, compose_hydra_config, resolve_job_values
    from f5_lightning.cli.sweep import run_sweep

    source = ConfigSource.from_flags(flags.config_path, flags.config_name, flags.config_dir)
    if flags.multirun:
        run_sweep(source, overrides, run_job)
        return
    with source.initialize_hydra():
        config = compose_hydra_config(source.name, source.normalize_overrides(overrides))
        values = resolve_job_values(config)
    if flags.cfg:
        _print_config(flags.cfg, flags.package, values, OmegaConf.to_container(config.hydra, enum_to_str=True))
    elif config.hydra.mode and config.hydra.mode.name == "MULTIRUN":
        run_sweep(source, overrides, run_job)
    else:
        run_job(values)


def _build_description() -> str:
    groups = [f"{group}={' | '.join(list_group_choices(group))}" for group in list_config_groups()]
    return "\n\n".join([SUMMARY, *groups])


def run_job(values: dict[str, Any]) -> None:
    """Train one run to completion. Raises `EarlyExit` after a signal."""
    from f5_lightning.cli.compose import build_callbacks
    from f5_lightning.training.config import TrainConfig
    from f5_lightning.training.fit import run_training
    from f5_lightning.training.plan import open_run_plan

    _configure_lightning_logging()
    config = TrainConfig.from_dict(values, "the configuration")
    callbacks = build_callbacks(config.callbacks)
    with open_run_plan(config) as plan:
        run_training(plan, callbacks)


def _print_config(part: str, package: str | None, values: dict[str, Any], hydra: Any) -> None:
    import yaml

    from f5_lightning.training.config import TrainConfig

    selected_config: Any = {} if part == "job" else {"hydra": hydra}
    if part != "hydra":
        selected_config |= TrainConfig.from_dict(values, "the configuration").to_dict()
    for key in package.split(".") if package else []:
        if not isinstance(selected_config, dict) or key not in selected_config:
            raise InputError(f"--package {package}: the configuration has no key '{key}' there.")
        selected_config = selected_config[key]
    print(yaml.safe_dump(selected_config, sort_keys=False).removesuffix("...\n"), end="")


def _configure_lightning_logging() -> None:
    """Silence Lightning's hints about its default loaders and callbacks. Keep profiler and early stopping logs."""
    from lightning.pytorch.utilities.warnings import PossibleUserWarning

    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for name in ("profilers", "callbacks.early_stopping"):
        logger = logging.getLogger(f"lightning.pytorch.{name}")
        logger.setLevel(logging.INFO)
        logger.handlers = list(logging.getLogger("f5_lightning").handlers)
        logger.propagate = False
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", message=".*(LeafSpec|broadcast_buffers).*")  # deprecated only after torch 2.11
