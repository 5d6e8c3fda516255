"""Lightning callbacks for checkpointing, reporting, scoring and stopping."""

from typing import cast

from lightning import Callback, LightningModule, Trainer

from f5_lightning.training.module import F5LightningModule


class RunCallback(Callback):
    module: F5LightningModule

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.module = cast(F5LightningModule, pl_module)
