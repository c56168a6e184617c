"""A data set of real photos and real subcaptions, taken through the stages before training."""

import json
from pathlib import Path

from benchmarks.harness import Setting
from benchmarks.photos import COCO, read_photos
from benchmarks.subcaptions import sentence_pools
from infra.config_file import load_config
from infra.store import Store
from tasks.runner import run_stage, start_run
from tasks.stage import Job


def assembled_job(setting: Setting, images: int, train: dict[str, object]) -> tuple[Path, Job]:
    """The config file, and what the train stage would be given. Photos are repeated as needed."""
    photos = read_photos(setting, COCO)
    pools, folder = sentence_pools(setting), setting.scratch / "data"
    folder.mkdir()
    for number in range(images):
        # A byte after a JPEG's end changes no pixel, and gives the image another id.
        photo = photos[number % len(photos)] + bytes(number // len(photos))
        (folder / f"{number}.jpg").write_bytes(photo)
        (folder / f"{number}.txt").write_text("\n".join(pools[number % len(pools)]))

    file, store = setting.scratch / "prismclip.yaml", Store(setting.scratch / "store")
    settings = {"data": "data", "caption": None, "edges": None, "leak_check": False}
    file.write_text(json.dumps(settings | {"train": {"recipe": "dreamlip", **train}}))
    config = load_config(file, [])
    run = start_run(store, config, until="assemble")
    *_, assembled = (run_stage(store, run, stage) for stage in run.stages)
    return file, Job(store, config, {"assemble": assembled.record}, request="", force=False)
