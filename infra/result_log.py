"""Results for single items, kept per request and shared by every run and data set.

This is why a hundred new images cost a hundred captions: a stage looks here for what is known,
appends what is not, and then copies the rows it needs into its artifact.
"""

import time
from types import TracebackType
from typing import Self

import pyarrow as pa
import pyarrow.dataset as ds

from infra.blobs import blob_file, write_blobs
from infra.hashing import hash_json
from infra.integrity import require_intact
from infra.store import Store
from infra.store_files import version_name
from infra.table_files import Row, open_files, parquet_writer
from schemas.records import Json
from schemas.tables.columns import BLOB
from schemas.tables.training import TRAINING_RESULT

WRITTEN = "written"
"""The column that orders results for the same key. The newest wins."""

_FLUSH_SECONDS = 20  # the most work that a killed process loses
_FLUSH_BYTES = 64 << 20
_FLUSH_ROWS = 65_536


def _log_folder(kind: str, request: Json) -> str:
    return f"results/{kind}/{hash_json(request)}"


def blobs_of(result_file: str) -> str | None:
    """The one blob file that the rows of a log's file point into."""
    parts = result_file.rpartition("/")[2].split(".")
    return blob_file(parts[1]) if len(parts) == 3 else None


class ResultLog:
    """Append-only. Use it as a context manager, which saves pending rows even after an error."""

    def __init__(
        self, store: Store, kind: str, request: Json, schema: pa.Schema, *, fresh: bool = False
    ) -> None:
        """`request` holds all that shapes a result. A `fresh` log hides earlier results."""
        self.key: str = schema.names[0]
        self._store = store
        self.folder = _log_folder(kind, request)
        self._schema = schema.append(pa.field(WRITTEN, pa.int64()))
        self._blob_columns = [field.name for field in schema if field.type == BLOB]
        store.touch(self.folder)
        self._verified: set[str] = set()
        self._hidden = set(store.names_in(self.folder) if fresh else ())
        self._pending: list[Row] = []
        self._pending_bytes = 0
        self._flushed_at = time.monotonic()

    def rows(self) -> ds.Dataset:
        """Every saved result. A key has several if it was forced, or if two runs raced."""
        names = [name for name in self._store.names_in(self.folder) if name not in self._hidden]
        # Results whose blob file has been deleted are forgotten, and so made again.
        usable = {None, *self._store.sizes(list(filter(None, map(blobs_of, names))))}
        files = [f"{self.folder}/{name}" for name in names if blobs_of(name) in usable]
        require_intact(self._store, *set(files) - self._verified)
        self._verified.update(files)
        return open_files(self._store, files, self._schema)

    def append(self, *rows: Row) -> None:
        """Blob columns take the `Hashed` bytes themselves."""
        self._pending += [{**row, WRITTEN: time.time_ns()} for row in rows]
        self._pending_bytes += sum(len(row[c].data) for row in rows for c in self._blob_columns)
        if (
            len(self._pending) >= _FLUSH_ROWS
            or self._pending_bytes >= _FLUSH_BYTES
            or time.monotonic() - self._flushed_at >= _FLUSH_SECONDS
        ):
            self.flush()

    def flush(self) -> None:
        rows, self._pending, self._pending_bytes = self._pending, [], 0
        if rows and not self._store.read_only:
            with self._store.in_use():
                self._save(rows)
        self._flushed_at = time.monotonic()

    def _save(self, rows: list[Row]) -> None:
        suffix = ".parquet"
        if self._blob_columns:
            # Column by column, so that the renditions that training reads lie together.
            blobs = (row[column] for column in self._blob_columns for row in rows)
            file_hash, refs = write_blobs(self._store, blobs)
            rows = [row | {c: refs[row[c].digest] for c in self._blob_columns} for row in rows]
            suffix = f".{file_hash}.parquet"
        with self._store.draft() as draft:
            with parquet_writer(draft, self._schema) as writer:
                writer.write_table(pa.Table.from_pylist(rows, self._schema))
            file = f"{self.folder}/{version_name(draft)}{suffix}"
            self._store.keep(draft, file)
        self._verified.add(file)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.flush()


def losses_log(store: Store, request: str) -> ResultLog:
    """The steps of a training, which can be read while it runs and after it has failed."""
    return ResultLog(store, "training", {"request": request}, TRAINING_RESULT)


def losses_folder(request: str) -> str:
    return _log_folder("training", {"request": request})
