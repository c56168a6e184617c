"""Streams training batches from the stored dataset."""

import os
from collections.abc import Generator, Iterable, Iterator
from functools import partial

import pyarrow as pa
import torch

from infra.parallel import available_cores, parallel_map
from infra.processes import process_map
from models.batch import Batch, pinned
from models.clip import Clip
from models.shares import Share
from models.text_sampling import Slot
from tasks.stage import Job
from tasks.train.batch_maker import BatchMaker, Visits
from tasks.train.order import rows_after, shuffled_rows
from tasks.train.prefetch import prefetched
from tasks.train.schedule import Schedule

_MAX_WORKERS = 8  # each holds a batch or two
_BATCHES_AHEAD = 2


def needs_processes(device: torch.device) -> bool:
    """A GPU is fed by a Python thread, which must not queue for the GIL behind the loader."""
    return device.type == "cuda"


class Loader:
    """A batch is a function of the seed and the step, so a step is all the state there is.

    The dataset's last rows, a random sample, are for validation and are never trained on.
    """

    def __init__(
        self, job: Job, model: Clip, usual_slots: list[Slot], schedule: Schedule, share: Share
    ) -> None:
        self.schedule, self.usual_slots = schedule, usual_slots
        self._seed, self._device = job.config.train.seed, model.device
        self.in_processes = needs_processes(model.device)
        self._places = share.places(schedule.batch_size)
        self._make = BatchMaker(job.store, job.config.train, model, usual_slots, len(self._places))
        self._path = job.store.path(job.inputs["assemble"].tables["dataset"].file)
        own_cores = available_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        self._workers = job.config.workers or max(min(own_cores, _MAX_WORKERS), 2)

    def batches(self, steps: range) -> Iterator[Batch]:
        """This rank's share of each step's batch. No rank can run out before another."""
        made = self._made(self._visits(steps), in_processes=self.in_processes)
        return prefetched(made, _BATCHES_AHEAD)

    def validation_batches(self) -> Iterator[Batch]:
        """Whole batches, in parts no larger than a share. The same crops and texts every time."""
        rows = rows_after(self._path, self._make.columns, self.schedule.images)
        visits = ((0, batch) for batch in _cut([rows], self.schedule.batch_size))
        return self._made(visits, in_processes=False)

    def _visits(self, steps: range) -> Iterator[Visits]:
        shuffled = partial(shuffled_rows, self._path, self._make.columns, self.schedule.images)
        for epoch in self.schedule.epochs(steps):
            is_wanted = partial(self.schedule.is_visited, epoch, steps, self._places)
            for rows in _cut(shuffled(self._seed, epoch, is_wanted), len(self._places)):
                yield epoch, rows

    def _made(
        self, visits: Iterator[Visits], *, in_processes: bool
    ) -> Generator[Batch, None, None]:
        if in_processes:
            batches = process_map(self._make, visits, self._workers)
        else:
            batches = parallel_map(self._make, visits, self._workers, chunk_size=1)
        for batch in batches:
            yield pinned(batch, self._device)


def _cut(tables: Iterable[pa.Table], size: int) -> Iterator[pa.RecordBatch]:
    """Into copies, because a slice would take its whole table along to another process."""
    pending = None
    for table in tables:
        pending = pa.concat_tables([pending, table]) if pending else table
        while len(pending) >= size:
            yield pa.concat_batches(pending.slice(0, size).to_batches())
            pending = pending.slice(size)
    if pending:
        yield pa.concat_batches(pending.to_batches())
