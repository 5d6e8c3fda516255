"""Deferring the signals that stop a run."""

import signal
from collections.abc import Callable
from types import FrameType
from typing import Self

# submitit asks for a requeue with SIGUSR2.
_STOP_SIGNAL_NAMES = ("SIGTERM", "SIGUSR1", "SIGUSR2", "SIGINT")
STOP_SIGNALS = tuple(getattr(signal, name) for name in _STOP_SIGNAL_NAMES if hasattr(signal, name))


class DeferredSignals:
    """In this context, after `install_handlers`, a stop signal is only recorded and passed to `on_signal`."""

    def __init__(self, on_signal: Callable[[int], None]) -> None:
        self.received: list[int] = []
        self._on_signal = on_signal
        self._previous_handlers = {signal_number: signal.getsignal(signal_number) for signal_number in STOP_SIGNALS}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler or signal.SIG_DFL)

    def install_handlers(self) -> None:
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, self._record_signal)

    def forward_signals(self) -> None:
        """Call the previous handlers, such as a launcher's, with the received signals once the checkpoint is saved."""
        for signal_number in self.received:
            handler = self._previous_handlers[signal_number]
            if callable(handler) and handler is not signal.default_int_handler:
                handler(signal_number, None)

    def _record_signal(self, signal_number: int, frame: FrameType | None) -> None:
        self.received.append(signal_number)
        self._on_signal(signal_number)
