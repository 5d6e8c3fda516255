"""`f5-lightning info`."""

from collections.abc import Sequence
from dataclasses import dataclass

from tyro.conf import Positional

from f5_lightning.cli.checkpoint_flags import Checkpoint, CheckpointFlags
from f5_lightning.cli.parsing import parse_flags


@dataclass(frozen=True, kw_only=True)
class Flags:
    """Print a summary of a checkpoint."""

    checkpoint: Positional[Checkpoint]
    loading: CheckpointFlags


def main(arguments: Sequence[str]) -> None:
    flags = parse_flags(Flags, "info", arguments)

    from f5_lightning.checkpoint.load import open_checkpoint
    from f5_lightning.checkpoint.summary import format_checkpoint_summary

    print(format_checkpoint_summary(open_checkpoint(flags.checkpoint, **vars(flags.loading))))
