"""The whole edges stage against an OpenCV loop over the source files, on all cores."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from benchmarks.harness import Row, Setting, in_turns, require
from benchmarks.photos import COCO, read_photos, write_photos
from benchmarks.stages import run_before
from infra.blobs import read_blob
from infra.catalog import open_run
from infra.images import RENDITION_SIDE, decode
from infra.parallel import available_cores
from infra.store import Store
from schemas.config.edges import EdgesConfig
from schemas.records import Run
from tasks.runner import run_stage


def trace(source: Path, config: EdgesConfig, folder: Path) -> None:
    grey = cv2.imread(str(source), cv2.IMREAD_GRAYSCALE)
    assert grey is not None
    scale = min(1, RENDITION_SIDE / min(grey.shape))
    size = round(grey.shape[1] * scale), round(grey.shape[0] * scale)
    blurred = cv2.GaussianBlur(cv2.resize(grey, size, interpolation=cv2.INTER_AREA), (3, 3), 0)
    lines = cv2.Canny(blurred, config.low_threshold, config.high_threshold)
    cv2.imwrite(str(folder / f"{source.stem}.png"), lines, [cv2.IMWRITE_PNG_BILEVEL, 1])


def measure(setting: Setting) -> Iterator[Row]:
    turns, count = setting.sized(small=(1, 200), usual=(3, 2000), full=(3, 20_000))
    manifest = write_photos(setting, read_photos(setting, COCO), count)
    store = Store(setting.scratch / "store")
    cv2.setNumThreads(1)

    def runs() -> Iterator[tuple[EdgesConfig, Run]]:
        for turn in range(turns):  # other thresholds, so that nothing is reused
            edges = EdgesConfig(low_threshold=100 + turn)
            config = {"data": str(manifest), "caption": None, "edges": edges.model_dump()}
            yield edges, run_before(store, config, "edges")

    def peer(given: tuple[EdgesConfig, Run]) -> Path:
        (folder := setting.scratch / given[1].id).mkdir()
        with ThreadPoolExecutor(available_cores()) as pool:
            list(pool.map(lambda f: trace(f, given[0], folder), manifest.parent.glob("images/*")))
        return folder

    def ours(given: tuple[EdgesConfig, Run]) -> Run:
        require(run_stage(store, given[1], "edges").counts.computed == count, "on the count")
        return given[1]

    timed = in_turns(runs(), peer=peer, ours=ours, check=lambda f, run: _check(f, store, run))
    yield Row(f"Edges: {count:,} COCO photos", "OpenCV's read, Canny and write", 2, timed)


def _check(folder: Path, store: Store, run: Run) -> None:
    """The sides scale with different filters, so a line may lie a pixel apart."""
    near = total = 0
    with open_run(store, run) as db:
        for row in db.rows(
            "select source, edge_map from images join edges using (image_id) limit 100"
        ):
            file = folder / f"{Path(row['source']).stem}.png"
            pngs = file.read_bytes(), read_blob(store, row["edge_map"])
            theirs, ours = (np.asarray(decode(png))[..., 0] for png in pngs)
            for lines, others in ((theirs, ours), (ours, theirs)):
                near += int(np.count_nonzero(lines & cv2.dilate(others, np.ones((3, 3)))))
                total += int(np.count_nonzero(lines))
    require(near > 0.9 * total, f"only {near} of {total} line pixels have a counterpart")
