"""Fetches the bytes of entries, wherever they lie."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, groupby

from infra import filesystem as fs
from infra.hashing import Hashed
from infra.parallel import parallel_map
from infra.sources.layout import Entry
from infra.sources.padding import cropped
from infra.sources.parquet_cells import group_cells, read_cell
from schemas.errors import RunError
from schemas.locations import ObjectUrl

Reader = Callable[[], Hashed]

_SPAN_BYTES = 4 << 20
_Image = tuple[str, Entry]


def read_image(entry: Entry) -> bytes:
    """The encoded image without its padding. It must still be the one that was listed."""
    return _read(entry).data


def readers_in_order(images: Iterable[_Image]) -> Iterator[tuple[str, Reader]]:
    """`read_image` for ids and entries in their source's order.

    It passes once over Parquet, and downloads ahead from a bucket.
    """

    def way(image: _Image) -> tuple[object, bool]:
        path, part = image[1].path, image[1].part
        return (path, *part[2:]) if part and part.column else None, isinstance(path, ObjectUrl)

    for (row_group, is_remote), group in groupby(images, way):
        if row_group:
            yield from _from_row_group(group)
        elif is_remote:
            yield from _from_bucket(group)
        else:
            yield from ((image_id, partial(_read, entry)) for image_id, entry in group)


def _read(entry: Entry) -> Hashed:
    return _finished(entry, _fetch([entry])[0])


def _from_row_group(images: Iterable[_Image]) -> Iterator[tuple[str, Reader]]:
    cells, row = None, -1
    for image_id, entry in images:
        assert entry.part
        if cells is None or entry.part.start <= row:  # two sources may share a file
            cells = enumerate(group_cells(entry.path, entry.part))
        row = entry.part.start
        data = next((cell for number, cell in cells if number == row), b"")
        yield image_id, partial(_finished, entry, data)


def _from_bucket(images: Iterable[_Image]) -> Iterator[tuple[str, Reader]]:
    def span(image: _Image) -> object:
        """Neighbours in a tar come with one request."""
        image_id, entry = image
        return (entry.path, entry.part.start // _SPAN_BYTES) if entry.part else image_id

    def fetch(together: list[_Image]) -> list[tuple[str, Reader]]:
        found = zip(together, _fetch([entry for _, entry in together]), strict=True)
        return [(image_id, partial(_finished, entry, data)) for (image_id, entry), data in found]

    spans = (list(together) for _, together in groupby(images, span))
    return chain.from_iterable(parallel_map(fetch, spans, fs.REQUESTS_AT_ONCE, chunk_size=1))


def _fetch(entries: list[Entry]) -> list[bytes]:
    """One entry of any kind, or several of one tar."""
    path, parts = entries[0].path, [entry.part for entry in entries if entry.part]
    try:
        if not parts:
            return [fs.read_bytes(path)] * len(entries)
        if parts[0].column:
            return [read_cell(path, parts[0])]
        start, end = min(p.start for p in parts), max(p.start + p.size for p in parts)
        data = fs.read_range(path, start, end - start)
    except OSError as error:
        raise RunError(f"cannot read {path}: {error.strerror}") from error
    return [data[part.start - start : part.start - start + part.size] for part in parts]


def _finished(entry: Entry, data: bytes) -> Hashed:
    if (found := Hashed.of(data)).digest != entry.digest:
        raise RunError(f"{entry.path} changed while prismclip was reading it: run again")
    return Hashed.of(cropped(data, entry.crop)) if entry.crop else found
