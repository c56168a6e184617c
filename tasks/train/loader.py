"""Streams training batches from the stored dataset."""

import math
from collections.abc import Iterator
from itertools import count, islice
from random import Random

import numpy as np
import torch
from PIL import Image

from infra.blobs import BlobRef, read_blob
from infra.images import RENDITION_SIDE, decode
from infra.parallel import chunked, parallel_map
from infra.table_files import Row
from models.batch import Batch, Sample, collate, map_tensors
from models.clip import Clip
from models.recipes import Objective
from models.text_sampling import DRAWS, ImageTexts, Slot, draw_chunks
from schemas.errors import InputError
from tasks.stage import Job
from tasks.train.order import rows_after, shuffled_rows

_VALIDATION_SHARE = 0.05
_MIN_VALIDATION_IMAGES, _MAX_VALIDATION_IMAGES = 4, 256
_MIN_CROP_AREA = 0.9
_MAX_CROP_RATIO = 4 / 3


class Loader:
    """A batch is a function of the seed and the step, so a step is all the state there is.

    The dataset's last rows, a random sample, are for validation and are never trained on.
    """

    def __init__(self, job: Job, model: Clip, usual_slots: list[Slot]) -> None:
        self._job, self._config, self._model = job, job.config.train, model
        self._objective, self._usual_slots = Objective(self._config), usual_slots
        self._side: int = model.spec.preprocess["size"]
        self._pixels = "rendition" if self._side <= RENDITION_SIDE else "image"
        self._columns = ["image_id", self._pixels, "edge_map", "captions", "structure"]

        dataset = job.inputs["assemble"].tables["dataset"]
        self._path = job.store.path(dataset.file)
        self.validation_images = _validation_images(self._config.validation_images, dataset.rows)
        self.images = dataset.rows - self.validation_images
        self.batch_size = min(self._config.batch_size, self.images)
        self.steps_per_epoch = self.images // self.batch_size

    def batches(self, first_step: int) -> Iterator[Batch]:
        """Without end. The last, partial batch of each epoch is left out."""
        return self._batched(self._visits(first_step))

    def validation_batches(self) -> Iterator[Batch]:
        """The same crops and texts every time."""
        return self._batched((0, row) for row in rows_after(self._path, self._columns, self.images))

    def _visits(self, first_step: int) -> Iterator[tuple[int, Row]]:
        first_epoch, steps_done = divmod(first_step, self.steps_per_epoch)
        for epoch in count(first_epoch):
            skip = steps_done * self.batch_size if epoch == first_epoch else 0
            rows = shuffled_rows(
                self._path, self._columns, self.images, self._config.seed, epoch, skip
            )
            for row in islice(rows, self.steps_per_epoch * self.batch_size - skip):
                yield epoch, row

    def _batched(self, visits: Iterator[tuple[int, Row]]) -> Iterator[Batch]:
        samples = parallel_map(self._sample, visits, self._job.config.workers)
        # A thread of its own builds the next batches while the model works on this one.
        return parallel_map(self._collate, chunked(samples, self.batch_size), 1, chunk_size=1)

    def _sample(self, visit: tuple[int, Row]) -> Sample:
        epoch, row = visit
        # Seeded per visit, so that the number of workers cannot change what is drawn.
        rng = Random(f"{self._config.seed}/{epoch}/{row['image_id']}")
        crop_seed, reads = rng.random(), self._objective.reads
        texts = ImageTexts(captions=row["captions"], structure=row["structure"])
        return Sample(
            pixels=self._crop(row[self._pixels], crop_seed),
            edges=self._crop(row["edge_map"], crop_seed)[..., :1] if "edges" in reads else None,
            texts={name: DRAWS[name](texts, rng, self._config) for name in self._objective.draws},
            chunks=draw_chunks(texts, rng, self._model.context_length) if "chunks" in reads else [],
        )

    def _crop(self, blob: BlobRef, seed: float) -> torch.Tensor:
        """One seed gives the same part of a picture at any scale, so edges stay on their photo."""
        image = decode(read_blob(self._job.store, blob))
        box = random_crop_box(image.size, Random(seed))
        crop = image.resize((self._side, self._side), Image.Resampling.BICUBIC, box)
        return torch.from_numpy(np.array(crop))

    def _collate(self, samples: list[Sample]) -> Batch:
        context_length, part_size = self._model.context_length, self._config.micro_batch_size
        batch = collate(samples, context_length, self._usual_slots, part_size)
        # Copies from pinned memory do not hold the host up.
        return (
            map_tensors(batch, torch.Tensor.pin_memory)
            if self._model.device.type == "cuda"
            else batch
        )


def _validation_images(wanted: int | None, images: int) -> int:
    if wanted is None:
        share = min(int(_VALIDATION_SHARE * images), _MAX_VALIDATION_IMAGES)
        return share if share >= _MIN_VALIDATION_IMAGES else 0
    if wanted > images - 2:
        raise InputError(
            f"train.validation_images: {wanted} of {images} leaves too few to train on"
        )
    return wanted


def random_crop_box(size: tuple[int, int], rng: Random) -> tuple[float, float, float, float]:
    """Nearly all of the largest box that is between 3:4 and 4:3.

    Images are never flipped, because captions say left and right.
    """
    shrink = math.sqrt(rng.uniform(_MIN_CROP_AREA, 1))
    width, height = (shrink * min(side, _MAX_CROP_RATIO * min(size)) for side in size)
    left, top = rng.uniform(0, size[0] - width), rng.uniform(0, size[1] - height)
    return left, top, min(left + width, size[0]), min(top + height, size[1])
