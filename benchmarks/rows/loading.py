"""The training loader against webdataset, Pillow, and open_clip's transform and tokenizer.

The peer's shards hold the very JPEGs and sentences of the store. Both sides use all cores, and
both are timed in their stride: with their workers started, and no batch made in advance.
"""

import io
import json
import random
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import open_clip
import torch
import webdataset  # type: ignore[import-untyped]
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader

import flows  # noqa: F401 (sets the process up as a run does)
from benchmarks.harness import Row, Setting, Turn, require
from benchmarks.subcaptions import SUBCAPTIONS
from benchmarks.training_data import assembled_job
from infra.blobs import read_blob
from infra.parallel import available_cores
from models.batch import Batch
from models.clip import Clip
from models.shares import WHOLE
from tasks.stage import Job
from tasks.train.loader import Loader
from tasks.train.schedule import Schedule
from tasks.train.stage import starting_model

_BATCH = 32
_SHARDS = 8
_LEAD_IN_STEPS = 8 + 4 * available_cores()  # more than either side makes ahead
_PAUSE_SECONDS = 0.5


def measure(setting: Setting) -> Iterator[Row]:
    images, steps, turns = setting.sized(
        small=(100, 8, 1), usual=(2000, 150, 5), full=(10_000, 1000, 5)
    )
    _, job = assembled_job(setting, images, {"pretrained": None, "batch_size": _BATCH})
    job = replace(job, config=job.config.model_copy(update={"workers": available_cores()}))
    model = Clip(starting_model(job.config.train))
    schedule = Schedule.of(job.config.train, job.inputs["assemble"].tables["dataset"].rows)
    theirs = iter(_peer(_write_shards(job, setting.scratch)))

    def check(their_batches: list[Any], our_batches: list[Batch]) -> None:
        """Order, crops and draws are random, so the two agree in shapes and on average."""
        parts = [batch.parts[0] for batch in our_batches]
        pixels = torch.cat([model.normalise(part.pixels) for part in parts])
        tokens = torch.cat([part.texts.padded(77)[part.rows["subcaptions"]] for part in parts])
        their_pixels, their_tokens = map(torch.cat, zip(*their_batches, strict=True))
        require((pixels.shape, tokens.shape) == (their_pixels.shape, their_tokens.shape), "shapes")
        require(abs(float(pixels.std() / their_pixels.std()) - 1) < 0.1, "the pixels' spread")
        require(
            abs(float(tokens.count_nonzero() / their_tokens.count_nonzero()) - 1) < 0.1, "texts"
        )

    peer = "webdataset, Pillow, open_clip's transform and tokenizer"
    for in_processes, work in {
        False: f"Loading, K = {SUBCAPTIONS}: {steps * _BATCH:,} photos of 256 pixels, by threads",
        True: "The same, by the processes that feed a GPU",
    }.items():
        loader = Loader(job, model, [], schedule, WHOLE)
        loader.in_processes = in_processes
        ours, timed = loader.batches(range((turns + 1) * (_LEAD_IN_STEPS + steps))), []
        for _ in range(turns + 1):
            their_batches, their_seconds = _take(theirs, steps)
            our_batches, our_seconds = _take(ours, steps)
            check(their_batches, our_batches)
            timed.append(Turn(their_seconds, our_seconds))
        yield Row(work, peer, 4, timed[1:])


def _take(batches: Iterator[Any], steps: int) -> tuple[list[Any], float]:
    """The last few batches, and the seconds that all took."""
    time.sleep(_PAUSE_SECONDS)  # the other side's workers go on until their queue is full
    deque(islice(batches, _LEAD_IN_STEPS), maxlen=0)
    started = time.perf_counter()
    last = deque(islice(batches, steps), maxlen=4)
    return list(last), time.perf_counter() - started


def _write_shards(job: Job, folder: Path) -> list[str]:
    decode = open_clip.get_tokenizer("ViT-B-32").decode
    with job.catalog() as db:
        rows = list(db.rows("select image_id, rendition, captions from dataset"))
    shards = [str(folder / f"{number}.tar") for number in range(max(_SHARDS, available_cores()))]
    for number, shard in enumerate(shards):
        with webdataset.TarWriter(shard) as writer:
            for row in rows[number :: len(shards)]:
                sentences = [s for caption in row["captions"] for s in caption["sentences"]]
                texts = [decode(torch.tensor(tokens)) for tokens in sentences]
                jpeg = read_blob(job.store, row["rendition"])
                writer.write({"__key__": row["image_id"], "jpg": jpeg, "json": texts})
    return shards


def _peer(shards: list[str]) -> DataLoader[Any]:
    transform = open_clip.image_transform(224, is_train=True)
    tokenizer = open_clip.get_tokenizer("ViT-B-32")

    def prepare(sample: dict[str, bytes]) -> tuple[Tensor, Tensor]:
        texts = random.sample(json.loads(sample["json"]), SUBCAPTIONS)
        return transform(Image.open(io.BytesIO(sample["jpg"]))), tokenizer(texts)

    samples = webdataset.WebDataset(shards, shardshuffle=len(shards)).map(prepare).repeat()
    return DataLoader(samples, _BATCH, num_workers=available_cores())
