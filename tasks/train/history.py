"""Reads the steps' figures back from the device, logs them, and stops a run that has gone wrong."""

import math
import time

import torch
from torch import Tensor

from infra.result_log import ResultLog
from infra.table_files import Row
from schemas.errors import RunError

STEPS_PER_READBACK = 20
"""Reading a figure makes the host wait for the device, so it is done in bulk."""

_COLLAPSED_SPREAD = 1e-4
_COLLAPSED_STEPS = 20  # training from scratch can dip this low for a moment and recover


class TrainingStoppedError(RunError):
    """Going on could only make the model worse."""


def diverged(step: int, what: str) -> TrainingStoppedError:
    return TrainingStoppedError(
        f"training diverged at step {step}, where {what} not finite: lower train.learning_rate"
    )


class History:
    def __init__(self, log: ResultLog, batch_size: int, total_steps: int) -> None:
        self.log = log
        self.collapsed_steps = 0
        self._batch_size = batch_size
        self._patience = min(_COLLAPSED_STEPS, total_steps)
        self._unread: list[tuple[Row, dict[str, Tensor]]] = []
        self._read_at = time.monotonic()

    def add(self, row: Row, values: dict[str, Tensor]) -> None:
        self._unread.append((row, values))
        if len(self._unread) >= STEPS_PER_READBACK:
            self.read_back()

    def read_back(self) -> None:
        unread, self._unread = self._unread, []
        if not unread:
            return
        numbers = torch.stack([torch.stack(list(values.values())) for _, values in unread]).tolist()
        now = time.monotonic()
        speed, self._read_at = len(unread) * self._batch_size / (now - self._read_at), now
        for (row, names), read in zip(unread, numbers, strict=True):
            values = dict(zip(names, read, strict=True))
            loss, scale, spread = (values.pop(name) for name in ("loss", "scale", "spread"))
            self._check(row["step"], values, spread)
            terms = [{"name": name, "value": value} for name, value in values.items()]
            self.log.append(
                row | {"loss": loss, "scale": scale, "terms": terms, "images_per_second": speed}
            )

    def _check(self, step: int, terms: dict[str, float], spread: float) -> None:
        if broken := [name for name, value in terms.items() if not math.isfinite(value)]:
            raise diverged(step, f"the {broken[0]} loss is")
        self.collapsed_steps = self.collapsed_steps + 1 if spread < _COLLAPSED_SPREAD else 0
        if self.collapsed_steps >= self._patience:
            raise TrainingStoppedError(
                f"the embeddings collapsed to one point at step {step - self._patience + 1}: "
                "lower train.learning_rate, and check that the images and captions differ"
            )
