"""Stopping all ranks at the same step, on a signal or at `trainer.max_time`."""

import logging
import signal
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Timer

from f5_lightning.training.lightning_internals import TIMER_STATE_KEY, replace_signal_handlers, stop_without_validation
from f5_lightning.training.ranks import gather_objects, should_synchronize_ranks
from f5_lightning.training.signals import DeferredSignals

log = logging.getLogger(__name__)


class StopOnSignal(Callback):
    """Ends the run soon after a signal to any rank: at the next update, or on several GPUs within ten.

    The handler only records the signal. Lightning's handler communicates with the other ranks, which can deadlock.
    """

    def __init__(self) -> None:
        self.stop_signal: int | None = None
        """The signal's number."""
        self.signals = DeferredSignals(self._interrupt_if_repeated)
        self._step = 0

    def defer_signals(self, trainer: Trainer) -> DeferredSignals:
        """Defer signals once the training loop starts.

        Before that there is no state to save, so they act immediately.
        """
        replace_signal_handlers(trainer, self.signals.install_handlers)
        return self.signals

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.global_step == self._step or not should_synchronize_ranks(trainer):
            return
        self._step = trainer.global_step
        if trainer.strategy.reduce_boolean_decision(bool(self.signals.received), all=False):
            self.stop_signal = next(
                signal_numbers[0] for signal_numbers in gather_objects(self.signals.received) if signal_numbers
            )
            log.info("Received %s: saving step %d and stopping.", signal.Signals(self.stop_signal).name, self._step)
            stop_without_validation(trainer)

    def _interrupt_if_repeated(self, signal_number: int) -> None:
        if signal_number == signal.SIGINT and len(self.signals.received) > 1:  # a second Ctrl-C exits immediately
            raise KeyboardInterrupt


class TimeLimit(Timer):
    @property
    def state_key(self) -> str:
        return TIMER_STATE_KEY

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if should_synchronize_ranks(trainer):
            super().on_train_batch_end(trainer, *args, **kwargs)
