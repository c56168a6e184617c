"""Memory of split and assemble, and the time to plan a prompt edit, for millions of images.

python -m benchmarks.millions 3000000 [--folder DIR]

The source is Parquet with one caption for each image. The pixels are stand-ins and the five views
are made up: both are put into the store as if earlier runs had computed them.
"""

import argparse
import io
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from infra.config_file import load_config
from infra.hashing import Hashed, hash_bytes
from infra.images import encode_for_store
from infra.store import Store
from tasks import edges
from tasks.assemble.fingerprints import fingerprint
from tasks.assemble.leaks import fingerprint_log
from tasks.caption.requests import caption_log, resolve_prompts
from tasks.ingest.pixels import pixel_logs

_ROWS_PER_FILE = 50_000
_SENTENCES = {"long": 3, "short": 1, "object": 1, "background": 1, "relations": 1}
_CONFIG = {
    "data": "data",
    "caption": {
        "model": "vlm",
        "endpoints": ["http://127.0.0.1:9/v1"],  # never asked
        "prompts": {view: f"Write the {view} caption." for view in _SENTENCES},
    },
    "train": {"model": "debug", "pretrained": None},
}


def _sentences(rng: Random) -> list[str]:
    looks = ["red", "small", "wooden", "old", "striped", "tall", "white", "quiet"]
    things = ["dog", "boat", "woman", "tower", "bicycle", "tree", "kitchen", "train", "field"]
    places = ["stands beside", "is seen behind", "waits in front of", "lies far from"]
    form = "The {} {} {} {} other things and a {} {}."
    kinds: list[Sequence[object]] = [looks, things, places, range(2, 5000), looks, things]
    return [form.format(*map(rng.choice, kinds)) for _ in range(200_000)]


def _files(count: int) -> Iterator[list[bytes]]:
    for start in range(0, count, _ROWS_PER_FILE):
        yield [n.to_bytes(8) for n in range(start, min(start + _ROWS_PER_FILE, count))]


def _fill(folder: Path, count: int) -> None:
    (folder / "data").mkdir(parents=True)
    (folder / "prismclip.yaml").write_text(json.dumps(_CONFIG))
    config, store = load_config(folder / "prismclip.yaml", []), Store.at(str(folder / "store"))
    assert config.caption
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "JPEG")
    blob, size, rng = Hashed.of(picture.getvalue()), {"width": 8, "height": 8}, Random(0)
    stand_ins = {
        pixel_logs(store)[0]: vars(encode_for_store(blob)),
        edges.edges_log(store, edges.prepare(config, store).settings): size | {"edge_map": blob},
        fingerprint_log(store, "rendition"): {"fingerprint": fingerprint(blob.data)},
    }
    requests = resolve_prompts(store, config.caption, config.caption.prompts)
    sentences = _sentences(rng)
    for number, images in enumerate(_files(count)):
        table = pa.table({"image": images, "caption": rng.choices(sentences, k=len(images))})
        pq.write_table(table, folder / "data" / f"{number:05d}.parquet", row_group_size=1000)
        ids = list(map(hash_bytes, images))
        for log, row in stand_ins.items():
            with log:
                log.append(*({"image_id": image_id, **row} for image_id in ids))
        for view, request in requests.items():
            parts = [rng.choices(sentences, k=len(ids)) for _ in range(_SENTENCES[view])]
            written = zip(ids, map(" ".join, zip(*parts, strict=True)), strict=True)
            with caption_log(store, request.settings) as log:
                log.append(*({"image_id": i, "text": t, "truncated": False} for i, t in written))


def _measure(folder: Path, *arguments: str) -> dict[str, Any]:
    """The memory is the sum over the command's processes, Prefect's server included."""
    command = [str(Path(sys.executable).with_name("prismclip")), *arguments, "--json"]
    started, before, peak = time.monotonic(), psutil.Process().cpu_times(), 0
    with psutil.Popen([*command, "--store=store"], cwd=folder, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.25)
        stages = json.load(process.stdout)["stages"]
    after = psutil.Process().cpu_times()
    return {
        "command": " ".join(arguments),
        "seconds": round(time.monotonic() - started, 1),
        "cpu_seconds": round(sum(after[2:4]) - sum(before[2:4]), 1),
        "peak_mb": peak // 10**6,
        "computed": {name: stage["computed"] for name, stage in stages.items()},
    }


def measure(folder: Path, count: int) -> Iterator[dict[str, Any]]:
    if not (folder / "data").exists():
        _fill(folder, count)
    for stage in ("caption", "split", "assemble"):
        yield _measure(folder, "run", "prismclip.yaml", f"--until={stage}")
    yield _measure(folder, "plan", "prismclip.yaml", "--set=caption.prompts.short=Be brief.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--folder", type=Path, help="keeps the data and the store, to run again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="prismclip-") as scratch:
        for row in measure((arguments.folder or Path(scratch)).absolute(), arguments.count):
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
