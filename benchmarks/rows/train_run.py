"""`prismclip run` against the bare training step on batches that are ready in memory.

The run's speed is what its `training` table reports after the first readback, so it includes the
loader, the log and Prefect's progress reports, and leaves out start-up and saving the model.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.harness import BenchmarkError, Row, Setting, Turn, require
from benchmarks.training_data import assembled_job
from infra.devices import best_device, prefers_bf16, release_memory
from models.preparation import prepare_model
from models.shares import WHOLE
from models.trainer import Trainer, learning_rate_at
from tasks.stage import Job
from tasks.train.history import STEPS_PER_READBACK
from tasks.train.loader import Loader
from tasks.train.schedule import Schedule
from tasks.train.stage import starting_model

_SKIPPED = STEPS_PER_READBACK


def measure(setting: Setting) -> Iterator[Row]:
    turns, model, size, steps = setting.sized(
        small=(1, "debug", 4, 5), usual=(3, "ViT-B-32", 8, 20), full=(3, "ViT-B-32", 32, 40)
    )
    if torch.cuda.is_available():
        size, steps = 256, 100
    train = {"model": model, "pretrained": None, "learning_rate": 1e-5, "validation_images": 0}
    train_for = {"batch_size": size, "steps": _SKIPPED + steps}
    file, job = assembled_job(setting, max(100, 4 * size), {**train, **train_for})

    timed = []
    for _ in range(turns):
        bare_seconds, bare_loss = _bare(job, _SKIPPED + steps)
        release_memory()
        run_seconds, loss = _run(file, job)
        require(abs(bare_loss / loss - 1) < 0.02, f"losses of {bare_loss:.4f} and {loss:.4f}")
        timed.append(Turn(bare_seconds, run_seconds))
    work = f"`prismclip run`: {steps} `dreamlip` steps of {model}, batch {size}"
    yield Row(work, "The bare step", 0.9, timed)


def _bare(job: Job, steps: int) -> tuple[float, float]:
    """The seconds after the skipped steps, and the last loss."""
    config, device = job.config.train, best_device()
    model = prepare_model(starting_model(config), config, slots=1).to(device)
    trainer = Trainer(model, config, bf16=prefers_bf16(device))
    schedule = Schedule.of(config, job.inputs["assemble"].tables["dataset"].rows)
    batches = list(Loader(job, model, [], schedule, WHOLE).batches(range(steps)))
    for step, batch in enumerate(batches):
        loss = trainer.step(batch, learning_rate_at(step, steps, config.peak_learning_rate))["loss"]
        if step + 1 == _SKIPPED:
            loss.item()
            started = time.perf_counter()
    last_loss = loss.item()
    return time.perf_counter() - started, last_loss


def _run(file: Path, job: Job) -> tuple[float, float]:
    def prismclip(*arguments: object) -> str:
        command = [Path(sys.executable).with_name("prismclip"), *arguments, "--json"]
        places = {"PRISMCLIP_STORE": str(job.store.root), "PREFECT_HOME": str(file.parent / "home")}
        done = subprocess.run(
            list(map(str, command)), env=os.environ | places, capture_output=True, text=True
        )
        if done.returncode:
            raise BenchmarkError(done.stderr[-2000:])
        return done.stdout

    prismclip("run", file, "--until=train", "--force=train", "--set=cluster.train_processes=1")
    seconds = f"sum({job.config.train.batch_size} / images_per_second) as seconds"
    query = f"select {seconds}, arg_max(loss, step) as loss from training where step > {_SKIPPED}"
    [row] = json.loads(prismclip("sql", query))
    return row["seconds"], row["loss"]
