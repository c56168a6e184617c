"""Encoded images, packed into Parquet files that can be read one image at a time.

Parquet readers fetch whole row groups, which is useless to a loader that shuffles. A blob file
has one binary column, uncompressed and plainly encoded, so each value lies in the file exactly
as it was given. A reference holds its byte range: one read per image, in any order. The images
are compressed already, so nothing is lost, and any Parquet tool still opens the file.
"""

import struct
from collections.abc import Iterable, Iterator
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from infra.hashing import Hashed, hash_bytes
from infra.store import Store

_OPENING_BYTES = 64


class BlobRef(TypedDict):
    file: str
    start: int
    size: int
    digest: str


def blob_file(file_hash: str) -> str:
    return f"blobs/{file_hash}.parquet"


def write_blobs(store: Store, blobs: Iterable[Hashed]) -> tuple[str, dict[str, BlobRef]]:
    """Stores each distinct blob once. Returns the file's hash, and references by digest."""
    by_digest = {blob.digest: blob.data for blob in blobs}
    distinct = list(by_digest.values())
    with store.draft() as draft:
        _write_column(draft, distinct)
        with draft.open("rb") as opened, mmap(opened.fileno(), 0, access=ACCESS_READ) as content:
            file_hash, starts = hash_bytes(content), list(_starts(content, distinct))
        store.keep(draft, file := blob_file(file_hash))
    return file_hash, {
        digest: BlobRef(file=file, start=start, size=len(data), digest=digest)
        for (digest, data), start in zip(by_digest.items(), starts, strict=True)
    }


def _write_column(path: Path, blobs: list[bytes]) -> None:
    """Each blob is an array of its own, since joining them would copy them under the GIL."""
    column = pa.chunked_array(map(_as_array, blobs), pa.large_binary())
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table({"data": column}), path, **plain)


def _as_array(blob: bytes) -> pa.Array:
    bounds = pa.py_buffer(struct.pack("=qq", 0, len(blob)))
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, bounds, pa.py_buffer(blob)])


def _starts(content: mmap, blobs: list[bytes]) -> Iterator[int]:
    """Each value follows its length, and only headers lie between it and the one before."""
    end = 0
    for blob in blobs:
        found = content.find(len(blob).to_bytes(4, "little") + blob[:_OPENING_BYTES], end)
        assert found >= 0
        yield found + 4
        end = found + 4 + len(blob)


def read_blob(store: Store, ref: BlobRef) -> bytes:
    """One read or request, from any thread."""
    try:
        blob = store.backend.read_range(ref["file"], ref["start"], ref["size"])
    except FileNotFoundError as error:
        raise store.damaged(ref["file"]) from error
    if hash_bytes(blob) != ref["digest"]:
        raise store.damaged(ref["file"])
    return blob
