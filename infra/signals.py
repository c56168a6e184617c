"""Lets work reach a safe point before SIGTERM or Ctrl-C takes effect."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class DeferredSignals:
    """Holds the first signal back until the block ends. A second one acts at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # only it gets signals
            for number in (signal.SIGTERM, signal.SIGINT):
                if signal.getsignal(number) is not signal.SIG_IGN:
                    self._handlers[number] = signal.signal(number, self._hold)
        return self

    def __exit__(self, *error: object) -> None:
        self._restore()
        if self.received is not None:
            signal.raise_signal(self.received)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        self.received = number
        self._restore()

    def _restore(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
