"""Streams training batches from the stored dataset."""

import math
from collections.abc import Iterator
from itertools import count, islice
from random import Random

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from infra.blobs import read_blob
from infra.images import RENDITION_SIDE, decode
from infra.parallel import chunked, parallel_map
from infra.store import Store
from infra.table_files import Row
from models.batch import Batch
from models.clip import Clip
from models.recipes import RECIPES
from models.text_sampling import Slot
from models.tokenizer import Tokens
from schemas.config import TrainConfig
from schemas.records import StoredTable
from tasks.train.order import shuffled_rows

_MIN_CROP_AREA = 0.9
_MAX_CROP_RATIO = 4 / 3


class Loader:
    """Yields batches without end. The last, partial batch of each epoch is left out."""

    def __init__(
        self,
        store: Store,
        dataset: StoredTable,
        model: Clip,
        config: TrainConfig,
        workers: int | None,
    ) -> None:
        self.batch_size = min(config.batch_size, dataset.rows)
        self.steps_per_epoch = dataset.rows // self.batch_size
        self._store, self._dataset, self._config, self._workers = store, dataset, config, workers
        self._context_length = model.context_length
        self._side: int = model.spec.preprocess["size"]
        self._pixels = "rendition" if self._side <= RENDITION_SIDE else "image"

    def __iter__(self) -> Iterator[Batch]:
        samples = parallel_map(self._sample, self._visits(), self._workers)
        # A thread of its own builds the next batches while the model works on this one.
        return parallel_map(self._collate, chunked(samples, self.batch_size), 1, chunk_size=1)

    def _visits(self) -> Iterator[tuple[int, Row]]:
        path, columns = self._store.path(self._dataset.file), ["image_id", self._pixels, "captions"]
        for epoch in count():
            rows = shuffled_rows(path, columns, self._config.seed, epoch)
            for row in islice(rows, self.steps_per_epoch * self.batch_size):
                yield epoch, row

    def _sample(self, visit: tuple[int, Row]) -> tuple[NDArray[np.uint8], dict[Slot, Tokens]]:
        epoch, row = visit
        # Seeded per visit, so that the number of workers cannot change what is drawn.
        rng = Random(f"{self._config.seed}/{epoch}/{row['image_id']}")
        image = decode(read_blob(self._store, row[self._pixels]))
        box = random_crop_box(image.size, rng)
        crop = image.resize((self._side, self._side), Image.Resampling.BICUBIC, box)
        texts = RECIPES[self._config.recipe].draw_texts(row["captions"], rng, self._config)
        return np.asarray(crop), texts

    def _collate(self, samples: list[tuple[NDArray[np.uint8], dict[Slot, Tokens]]]) -> Batch:
        pixels = torch.from_numpy(np.stack([pixels for pixels, _ in samples]))
        return Batch.collate(pixels, [texts for _, texts in samples], self._context_length)


def random_crop_box(size: tuple[int, int], rng: Random) -> tuple[float, float, float, float]:
    """Nearly all of the largest box that is between 3:4 and 4:3.

    Images are never flipped, because captions say left and right.
    """
    shrink = math.sqrt(rng.uniform(_MIN_CROP_AREA, 1))
    width, height = (shrink * min(side, _MAX_CROP_RATIO * min(size)) for side in size)
    left, top = rng.uniform(0, size[0] - width), rng.uniform(0, size[1] - height)
    return left, top, min(left + width, size[0]), min(top + height, size[1])
