"""Turns rows of the dataset into a batch. It holds no model, so that it can work in any process."""

from functools import partial
from random import Random

import pyarrow as pa

from infra.blobs import read_blob
from infra.images import RENDITION_SIDE
from infra.parallel import parallel_map
from infra.store import Store
from infra.table_files import Row
from models.batch import Batch, collate
from models.clip import Clip
from models.recipes import Objective
from models.text_sampling import ImageTexts, Sample, Slot
from schemas.config.train import TrainConfig
from tasks.train.crops import random_crops

Visits = tuple[int, pa.RecordBatch]
"""The epoch, and the rows of one batch."""

_READS_IN_FLIGHT = 32  # at a bucket's 30 ms that is 1,000 images a second, which one core decodes


class BatchMaker:
    def __init__(
        self, store: Store, config: TrainConfig, model: Clip, usual_slots: list[Slot], share: int
    ) -> None:
        """No micro-batch has more than `share` images."""
        self._store, self._seed, self._usual_slots = store, config.seed, usual_slots
        self._objective, self._context_length = Objective(config), model.context_length
        self._part_size = min(config.micro_batch_size or share, share)
        self._side: int = model.spec.preprocess["size"]
        self._pixels = "rendition" if self._side <= RENDITION_SIDE else "image"
        reads = self._objective.reads
        edges = ["edge_map"] if "edges" in reads else []
        self.columns = ["image_id", "captions", self._pixels, *edges, *(reads & {"structure"})]

    def __call__(self, visits: Visits) -> Batch:
        """One kind of work at a time, since decoding pushes all else out of the CPU's cache."""
        epoch, rows = visits[0], visits[1].to_pylist()
        seeds, samples = zip(*(self._draw(epoch, row) for row in rows), strict=True)
        crops = partial(random_crops, side=self._side, seeds=seeds)
        pixels = crops(self._read(rows, self._pixels))
        edges = crops(self._read(rows, "edge_map"), grey=True) if "edge_map" in rows[0] else None
        return collate(
            samples, pixels, edges, self._context_length, self._usual_slots, self._part_size
        )

    def _draw(self, epoch: int, row: Row) -> tuple[float, Sample]:
        """The seed of the crop, and the texts."""
        # Seeded per visit, so that the number of workers or ranks cannot change what is drawn.
        rng = Random(f"{self._seed}/{epoch}/{row['image_id']}")
        seed = rng.random()
        texts = ImageTexts(captions=row["captions"], structure=row.get("structure", []))
        return seed, self._objective.draw(texts, rng, self._context_length)

    def _read(self, rows: list[Row], column: str) -> list[bytes]:
        read, refs = partial(read_blob, self._store), (row[column] for row in rows)
        if self._store.is_remote:
            return list(parallel_map(read, refs, _READS_IN_FLIGHT, chunk_size=1))
        return list(map(read, refs))
