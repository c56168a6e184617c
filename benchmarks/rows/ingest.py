"""Ingest against img2dataset, on the same local files, each side as a process of its own.

Both write a JPEG with a short side of 256 pixels, or keep one that is smaller as it is.
Ingest also keeps each photo for the VLM.
"""

import json
import shutil
import sys
import tarfile
import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, Setting, Turn, in_turns, program, require
from benchmarks.photos import COCO, mosaics, read_photos, write_photos
from benchmarks.programs import PRISMCLIP, run_program
from infra.blobs import read_blob
from infra.catalog import open_run
from infra.hashing import Hashed
from infra.images import RENDITION_SIDE, decode, encode_for_store
from infra.parallel import available_cores, parallel_map
from infra.store import Store

_PEER = "img2dataset"
_FLICKR = "flickr8k/Flicker8k_Dataset"


def measure(setting: Setting) -> Iterator[Row]:
    turns, count = setting.sized(small=(1, 200), usual=(3, 3000), full=(3, 20_000))
    peer = partial(_img2dataset, program("img2dataset", "PRISMCLIP_TEST_IMG2DATASET"))
    race = partial(in_turns, peer=peer, ours=_ingest, check=_check)
    coco = read_photos(setting, COCO)
    few, many = (write_photos(setting, coco, number) for number in (available_cores(), count))
    starts, timed = race([few] * turns), race([many] * turns)
    yield Row(f"Ingest, without Prefect: {count:,} COCO photos", _PEER, 2, timed)
    whole = race([few, *[many] * turns], ours=_command, warm_ups=1)
    yield Row("The same, as `prismclip run`, starting a server", _PEER, None, whole)

    start = Turn(min(turn.peer for turn in starts), min(turn.ours for turn in starts))

    def less_start_up(photos: str, timed: list[Turn]) -> Row:
        marginal = [Turn(turn.peer - start.peer, turn.ours - start.ours) for turn in timed]
        return Row(f"Ingest, less each side's start-up: {photos}", _PEER, None, marginal)

    yield less_start_up(f"{count:,} COCO photos", timed)
    floor = [Turn(turn.peer - start.peer, _codec_seconds(coco, count)) for turn in timed]
    yield Row("The same, only decoding, scaling and encoding in memory", _PEER, None, floor)
    for kind, photos, number in [
        ("Flickr8k photos of 224 pixels", read_photos(setting, _FLICKR), count * 3),
        ("mosaics of 1024 by 768", mosaics(coco, (1024, 768)), count // 2),
        ("mosaics of 1600 by 1200", mosaics(coco, (1600, 1200)), count // 5),
        ("mosaics of 12 megapixels", mosaics(coco, (4032, 3024)), count // 20),
    ]:
        manifest = write_photos(setting, photos, number)
        yield less_start_up(f"{number:,} {kind}", race([manifest] * turns))
        shutil.rmtree(manifest.parent)


def _codec_seconds(photos: list[bytes], count: int) -> float:
    """What no ingest can do without, on all cores."""
    files = islice(cycle([Hashed.of(photo) for photo in photos]), count)
    started = time.perf_counter()
    deque(parallel_map(encode_for_store, files, None), maxlen=0)
    return time.perf_counter() - started


def _img2dataset(executable: str, manifest: Path) -> Path:
    lines, cores = manifest.read_text().splitlines()[1:], available_cores()
    urls, output = manifest.with_name("urls.csv"), manifest.parent.with_suffix(".tars")
    urls.write_text("\n".join(["url,text", *(f"{manifest.parent.as_uri()}/{x}" for x in lines)]))
    run_program(
        *(executable, str(urls), "--input_format=csv", "--caption_col=text"),
        *(f"--output_folder={output}", "--output_format=webdataset", "--encode_quality=90"),
        *(f"--image_size={RENDITION_SIDE}", "--resize_mode=keep_ratio"),
        *("--resize_only_if_bigger=True", "--skip_reencode=True"),
        # Its 256 threads are for waiting on the network, and would only slow it down here.
        *(f"--processes_count={cores}", "--thread_count=2"),
        f"--number_sample_per_shard={-(-len(lines) // cores)}",
        NO_ALBUMENTATIONS_UPDATE="1",
    )
    return output


def _ingest(manifest: Path) -> Store:
    root, config = manifest.parent.with_suffix(".store"), {"data": str(manifest), "caption": None}
    run_program(sys.executable, "-m", "benchmarks.stages", str(root), json.dumps(config), "ingest")
    return Store(root)


def _command(manifest: Path) -> Store:
    root, config = manifest.parent.with_suffix(".store"), manifest.with_name("prismclip.yaml")
    config.write_text(json.dumps({"data": manifest.name, "caption": None}))
    run_program(
        *(PRISMCLIP, "run", str(config), "--until=ingest", f"--store={root}"),
        PREFECT_HOME=str(root.with_name("prefect")),
    )
    return Store(root)


def _check(tars: Path, store: Store) -> None:
    theirs: dict[str, bytes] = {}
    for path in tars.glob("*.tar"):
        with tarfile.open(path) as tar:
            files = {member.name: tar.extractfile(member).read() for member in tar}  # type: ignore[union-attr]
        keys = (name.removesuffix(".jpg") for name in files if name.endswith(".jpg"))
        theirs |= {files[f"{key}.txt"].decode(): files[f"{key}.jpg"] for key in keys}
    with open_run(store, store.load_run(store.run_ids()[0])) as db:
        ours = {
            row["text"]: row["rendition"] for row in db.rows("from images natural join captions")
        }
    require(theirs.keys() == ours.keys(), f"{len(theirs)} images and {len(ours)}")
    for caption in sorted(ours)[:100]:
        pair = theirs[caption], read_blob(store, ours[caption])
        expected, found = (np.asarray(decode(jpeg), float) for jpeg in pair)
        is_close = expected.shape == found.shape and np.abs(expected - found).mean() < 5
        require(is_close, f"on the pixels of `{caption}`")
    for folder in (tars, str(store.root)):
        shutil.rmtree(folder)
