"""Any number of real photos, for the rows that read pixels."""

import io
import os
import tempfile
from collections.abc import Sequence
from itertools import cycle, product
from pathlib import Path

from PIL import Image

from benchmarks.harness import Setting

COCO = "coco2017/val2017"
_TILE = 640, 480
_MOSAICS = 10


def read_photos(setting: Setting, folder: str) -> list[bytes]:
    return [file.read_bytes() for file in sorted(setting.data(folder).glob("*.jpg"))]


def mosaics(photos: Sequence[bytes], size: tuple[int, int]) -> list[bytes]:
    """Large JPEGs with real detail. An enlarged photo would be smooth, and quick to decode."""
    tiles = cycle(Image.open(io.BytesIO(photo)).resize(_TILE) for photo in photos)
    jpegs = []
    for _ in range(_MOSAICS):
        mosaic = Image.new("RGB", size)
        for corner in product(range(0, size[0], _TILE[0]), range(0, size[1], _TILE[1])):
            mosaic.paste(next(tiles), corner)
        mosaic.save(jpeg := io.BytesIO(), "JPEG", quality=85)
        jpegs.append(jpeg.getvalue())
    return jpegs


def write_photos(setting: Setting, photos: Sequence[bytes], count: int) -> Path:
    """The photos over and over, in `images`, and the manifest that names them.

    Bytes after a JPEG's end make each file a new image to the store.
    """
    folder = Path(tempfile.mkdtemp(dir=setting.scratch))
    (folder / "images").mkdir()
    for number, photo in zip(range(count), cycle(photos)):
        (folder / f"images/{number}.jpg").write_bytes(photo + b"%d" % number)
    rows = [f"images/{number}.jpg,Photo {number}." for number in range(count)]
    (folder / "manifest.csv").write_text("\n".join(["image,caption", *rows]))
    os.sync()  # or the first side to be timed would share the machine with the writing
    return folder / "manifest.csv"
