"""The run metadata of a checkpoint, without its tensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict

from f5_lightning.checkpoint.spec import ModelSpec
from f5_lightning.checkpoint.tensor_files import read_checkpoint, read_spec
from f5_lightning.settings import Settings
from f5_lightning.training.lightning_internals import read_elapsed_seconds
from f5_lightning.training.recipe import Recipe

RUN_KEY = "run"


class ClipSample(Settings):
    """A sample of clip keys that identifies a corpus. See `compatibility.sample_clips`."""

    count: int
    keys: list[int]


class _SavedSection(Settings):
    model_config = ConfigDict(extra="ignore")


class SavedDataConfig(_SavedSection):
    train_manifest: str | None = None
    valid_manifest: str | None = None
    batch_frames: int | None = None
    few_shapes: Annotated[bool, BeforeValidator(bool)] = False
    """A stored null is read as False."""


class SavedTrainerConfig(_SavedSection):
    precision: str | int | None = None
    max_steps: int | Literal["auto"] = "auto"
    overfit_batches: int | float = 0


class SavedConfig(_SavedSection):
    """The keys of a stored `TrainConfig` that resuming reads. The defaults apply to records that lack a key.

    `TrainConfig` cannot parse a stored config: its validators import plugins and reject keys that were removed.
    """

    init_from: str | None = None
    data: SavedDataConfig = SavedDataConfig()
    trainer: SavedTrainerConfig = SavedTrainerConfig()


class RunRecord(Settings):
    """Stored in each checkpoint. It is empty in one that a custom Trainer saved."""

    id: str = ""
    settings: dict[str, Any] = {}
    """The resolved `config`, the `corpus` key, and the number of `processes`."""
    clips: ClipSample | None = None
    base_checksum: str | None = None

    @property
    def raw_config(self) -> dict[str, Any]:
        """The config as stored, for writing and diffing it. Read individual keys from `SavedRun.config`."""
        return self.settings.get("config", {})


@dataclass(frozen=True)
class SavedRun:
    path: Path
    step: int
    seconds: float
    spec: ModelSpec
    recipe: Recipe
    record: RunRecord
    config: SavedConfig
    corpus_key: str | None
    """None if `record` is empty."""

    @classmethod
    def from_file(cls, path: Path) -> Self:
        return cls.from_checkpoint(read_checkpoint(path), path)

    @classmethod
    def from_checkpoint(cls, checkpoint: Mapping[str, Any], path: Path) -> Self:
        record = RunRecord.from_dict(checkpoint.get(RUN_KEY, {}), str(path), stored=True)
        return cls(
            path=path,
            step=checkpoint["global_step"],
            seconds=read_elapsed_seconds(checkpoint),
            spec=read_spec(checkpoint, path),
            recipe=Recipe.from_dict(checkpoint["hyper_parameters"]["recipe"], str(path), stored=True),
            record=record,
            config=SavedConfig.from_dict(record.raw_config, str(path), stored=True),
            corpus_key=record.settings.get("corpus"),
        )
