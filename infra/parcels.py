"""Takes a large value to another process through a file, which the system keeps in its cache.

A pipe would cost the reader several copies under the GIL, and containers have little /dev/shm.
"""

import pickle
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from schemas.errors import RunError

_ADVICE = "set TMPDIR to another folder, and run again"


class Parcel(NamedTuple):
    """Good until the file is used for another."""

    file: Path
    sizes: tuple[int, ...]
    """Of the pickle, and then of each array's memory."""

    @classmethod
    def of(cls, value: object, file: Path) -> Self:
        arrays: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL, buffer_callback=arrays.append)
        parts = [memoryview(pickled), *(array.raw() for array in arrays)]
        try:
            file.touch()
            with file.open("r+b") as opened:  # in place, so that its cached pages are used again
                return cls(file, tuple(map(opened.write, parts)))
        except OSError as error:
            raise RunError(f"cannot write {file}: {error.strerror}; {_ADVICE}") from error

    def open(self) -> Any:
        # NumPy asks for huge pages, which makes fresh memory several times cheaper.
        pickled, *arrays = parts = [np.empty(size, np.uint8).data for size in self.sizes]
        with self.file.open("rb") as opened:
            if tuple(map(opened.readinto, parts)) != self.sizes:
                raise RunError(f"something has cut {self.file} short; {_ADVICE}")
        return pickle.loads(pickled, buffers=arrays)
