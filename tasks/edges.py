"""Canny edge maps of the training renditions, stored as one-bit PNGs."""

from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from infra.blobs import read_blob
from infra.hashing import Hashed
from infra.images import CODEC_VERSION, decode_luma
from infra.parallel import parallel_map
from infra.progress import tracked
from infra.result_log import ResultLog
from infra.store import Store
from infra.table_files import Row, write_table
from schemas.config.edges import EdgesConfig
from schemas.config.pipeline import PipelineConfig
from schemas.records import Json
from schemas.tables.data import EDGES_RESULT
from tasks.cluster import Backlog
from tasks.stage import Job, Output, Stage, Work

VERSION = 1

# PNG's filters predict shades, and only make packed bits compress worse.
_ONE_BIT = [cv2.IMWRITE_PNG_BILEVEL, 1, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE]


def prepare(config: PipelineConfig, store: Store) -> Work:
    assert config.edges
    settings = config.edges.model_dump() | {"version": VERSION, "codec": CODEC_VERSION}
    return Work(settings, partial(edges, config.edges, settings))


def canny(grey: NDArray[np.uint8], config: EdgesConfig) -> NDArray[np.uint8]:
    """White lines on black."""
    blurred = cv2.GaussianBlur(grey, (3, 3), sigmaX=0)
    return np.asarray(cv2.Canny(blurred, config.low_threshold, config.high_threshold), np.uint8)


def edges(config: EdgesConfig, settings: Json, job: Job) -> Output:
    log = edges_log(job.store, settings, fresh=job.force)
    with job.catalog() as db:

        def untraced() -> Backlog:
            db.add_results("known", log)
            query = "select image_id, rendition from images anti join all_known using (image_id)"
            return Backlog.of(db, query, "rendition.file, rendition.start")

        count = job.cluster.work_off(partial(_trace, job.store, config, settings), untraced)

        db.add_results("known", log)
        query = "select * from known semi join images using (image_id) order by image_id"
        table = write_table(job.store, "edges", db.batches(query))
    return Output({"edges": table}, computed=count, reused=table.rows - count)


def edges_log(store: Store, settings: Json, *, fresh: bool = False) -> ResultLog:
    return ResultLog(store, "edges", settings, EDGES_RESULT, fresh=fresh)


def _trace(store: Store, config: EdgesConfig, settings: Json, backlog: Backlog) -> None:
    def traced(row: Row) -> Row:
        lines = canny(decode_luma(read_blob(store, row["rendition"])), config)
        _, png = cv2.imencode(".png", lines, _ONE_BIT)
        return {
            "image_id": row["image_id"],
            "width": lines.shape[1],
            "height": lines.shape[0],
            "density": np.count_nonzero(lines) / lines.size,
            "edge_map": Hashed.of(png.tobytes()),
        }

    cv2.setNumThreads(1)  # one image per core beats all cores on one small image
    rows = parallel_map(traced, backlog, backlog.threads, chunk_size=32)
    with edges_log(store, settings) as log:
        for row in tracked(rows, "edges", backlog.rows, "images"):
            log.append(row)


STAGE = Stage(
    name="edges",
    inputs=("ingest",),
    section="edges",
    version=VERSION,
    prepare=prepare,
)
