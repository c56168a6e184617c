"""The training loop."""

import math
import time
from collections.abc import Iterator
from itertools import islice

import torch

from infra.clip_models import store_model
from infra.devices import best_device, prefers_bf16
from infra.parallel import chunked
from infra.progress import log, tracked
from infra.table_files import Row, write_rows
from models.clip import Clip
from models.trainer import Trainer, learning_rate_at
from schemas.errors import RunError
from schemas.model_spec import ModelSpec
from tasks.stage import Job, Output, blaming
from tasks.train.loader import Loader

_STEPS_PER_READBACK = 20  # reading a loss makes the host wait for the GPU


def train(spec: ModelSpec, job: Job) -> Output:
    config, device = job.config.train, best_device()
    bf16 = prefers_bf16(device) if config.precision == "auto" else config.precision == "bf16"
    with blaming("train.pretrained"):
        model = Clip(spec).to(device)
    dataset = job.inputs["assemble"].tables["dataset"]
    loader = Loader(job.store, dataset, model, config, job.config.workers)
    steps = config.total_steps(loader.steps_per_epoch)
    details = {
        "device": device.type,
        "precision": "bf16" if bf16 else "fp32",
        "batch_size": loader.batch_size,
        "peak_learning_rate": config.peak_learning_rate,
    }
    log.info(
        "train: %s on %d images, %d steps of %d, %s on %s",
        *(config.recipe, dataset.rows, steps, loader.batch_size, details["precision"], device),
    )

    history = _run_steps(Trainer(model, config, bf16=bf16), loader, steps)
    training = write_rows(job.store, "training", history)
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise _diverged(steps)
    stored = store_model(job.store, spec, model.stock.state_dict())
    return Output({"training": training}, computed=steps, model=stored, details=details)


def _run_steps(trainer: Trainer, loader: Loader, steps: int) -> Iterator[Row]:
    """Trains, and yields one row of the `training` table per step."""

    def stepping() -> Iterator[tuple[int, float, dict[str, torch.Tensor]]]:
        for step, batch in enumerate(islice(loader, steps)):
            rate = learning_rate_at(step, steps, trainer.config.peak_learning_rate)
            yield step, rate, trainer.step(batch, rate)

    started = time.monotonic()
    for chunk in chunked(tracked(stepping(), "train", steps, "steps"), _STEPS_PER_READBACK):
        read = torch.stack([torch.stack(list(values.values())) for *_, values in chunk]).tolist()
        now = time.monotonic()
        speed, started = len(chunk) * loader.batch_size / (now - started), now
        for (step, rate, names), numbers in zip(chunk, read, strict=True):
            values = dict(zip(names, numbers, strict=True))
            if not math.isfinite(values["loss"]):
                raise _diverged(step + 1)
            yield {
                "step": step + 1,
                "epoch": step // loader.steps_per_epoch + 1,
                "loss": values.pop("loss"),
                "scale": values.pop("scale"),
                "terms": [{"name": name, "value": value} for name, value in values.items()],
                "learning_rate": rate,
                "images_per_second": speed,
            }


def _diverged(step: int) -> RunError:
    return RunError(f"training diverged at step {step}: lower train.learning_rate")
