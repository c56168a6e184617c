"""Reads the steps' figures back from the device, logs them, and stops a run that has gone wrong."""

import math
import time

import pyarrow.compute as pc
import torch
from torch import Tensor

from infra.result_log import ResultLog
from infra.table_files import Row
from schemas.errors import RunError

STEPS_PER_READBACK = 20
"""Reading a figure makes the host wait for the device, so it is done in bulk."""

_SPREADS = ("image_spread", "text_spread")
# Similar pictures or captions have little spread under any model, so a collapse must be a fall.
_COLLAPSED_BELOW, _COLLAPSED_FALL = 1e-3, 10
_CONSTANT_BELOW = 1e-6
# Training from scratch can dip that low and recover, unless it has no steps left.
_PATIENCE, _PATIENCE_AT_END = 50, 5


class TrainingStoppedError(RunError):
    """Going on could only make the model worse."""


def diverged(step: int, what: str) -> TrainingStoppedError:
    return TrainingStoppedError(
        f"training diverged at step {step}, where {what} not finite: lower train.learning_rate"
    )


class History:
    def __init__(self, log: ResultLog, batch_size: int, steps: range) -> None:
        self.log = log
        self.collapsed_steps = 0
        self._batch_size = batch_size
        self._total_steps = steps.stop
        earlier = log.rows().to_table(list(_SPREADS), filter=pc.field("step") <= steps.start)
        self._peaks = {name: pc.max(earlier[name]).as_py() or 0.0 for name in _SPREADS}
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
            terms = dict(zip(names, read, strict=True))
            row |= {name: terms.pop(name) for name in ("loss", "scale", *_SPREADS)}
            row["terms"] = [{"name": name, "value": value} for name, value in terms.items()]
            self.log.append(row | {"images_per_second": speed})
            if broken := [name for name, value in terms.items() if not math.isfinite(value)]:
                raise diverged(row["step"], f"the {broken[0]} loss is")
            self._watch_for_collapse(row)

    def _watch_for_collapse(self, row: Row) -> None:
        self._peaks = {name: max(peak, row[name]) for name, peak in self._peaks.items()}
        is_collapsed = row["image_spread"] < _CONSTANT_BELOW or any(
            row[name] < min(_COLLAPSED_BELOW, peak / _COLLAPSED_FALL) and peak > _CONSTANT_BELOW
            for name, peak in self._peaks.items()
        )
        self.collapsed_steps = self.collapsed_steps + 1 if is_collapsed else 0
        is_last = row["step"] == self._total_steps
        if self.collapsed_steps >= (min(_PATIENCE_AT_END, row["step"]) if is_last else _PATIENCE):
            raise TrainingStoppedError(
                "the embeddings collapsed to one point at step "
                f"{row['step'] - self.collapsed_steps + 1}: lower train.learning_rate"
            )
