"""Checkpoint loading flags, shared by all commands."""

from dataclasses import dataclass
from typing import Annotated, Literal

from tyro.conf import arg

from f5_lightning.flags import BooleanFlag, OptionalFlag

CHECKPOINT_HELP = "a run directory, a checkpoint, an export, hf://owner/repository/path or a published model's name"
Checkpoint = Annotated[str, arg(metavar="CHECKPOINT", help=CHECKPOINT_HELP)]
AllowPlugins = Annotated[BooleanFlag, arg(help="import the functions and classes that the checkpoint names")]


@dataclass(frozen=True)
class BareWeightsFlags:
    """Settings that upstream's checkpoints do not store."""

    variant: OptionalFlag[str] = None
    """for upstream's bare weights: v1, v0, v1-bigvgan or v0-bigvgan"""
    tokenizer_rule: OptionalFlag[Literal["1.1.22", "1.2.2"]] = None
    """for bare weights: the upstream release that tokenized their training data (default: 1.1.22)"""


@dataclass(frozen=True)
class CheckpointFlags(BareWeightsFlags):
    """How to read the checkpoint."""

    weights: OptionalFlag[Literal["ema", "live"]] = None
    """default: the EMA, if there is one"""
    token_list: Annotated[OptionalFlag[str], arg(metavar="FILE")] = None
    """for bare weights with no vocab.txt; may be hf://..."""
