"""Recognises a picture after it has been resized and recompressed.

A fingerprint is the picture at 16 x 16 pixels. Every pair is compared on 32 numbers, by one
matrix product per block, and only the few pairs that are alike there are compared in full.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from infra.images import decode_small

VERSION = 1
"""Raise it when the same image gives another fingerprint, or other pairs count as copies."""

_SIDE = 16
_PIXELS = _SIDE * _SIDE
_MIN_SKETCH_SIMILARITY = 0.975
_MAX_RELATIVE_ERROR = 0.2  # of the brightness, against the picture's own contrast
_MAX_PIXEL_ERROR = 28  # out of 255
_MAX_COLOUR_ERROR = 16
_REFERENCES_PER_BLOCK = 1024
_PAIRS_PER_BLOCK = 8192

_ROWS, _COLUMNS = np.divmod(np.arange(_PIXELS), _SIDE)
_LOW_FREQUENCIES = np.argsort(_ROWS**2 + _COLUMNS**2, kind="stable")[1:33]


def fingerprint(data: bytes) -> bytes:
    """Brightness, then the two colour planes at half the size."""
    brightness, *colours = decode_small(data, _SIDE).convert("YCbCr").split()
    return brightness.tobytes() + b"".join(plane.reduce(2).tobytes() for plane in colours)


class References:
    """The pictures to look for."""

    def __init__(self, fingerprints: Sequence[bytes]) -> None:
        self._prints = _stacked(fingerprints)
        self._sketches = _sketches(self._prints)

    def find(self, fingerprints: Sequence[bytes]) -> dict[int, int]:
        """For each fingerprint that is of one of the pictures: its index, and the picture's."""
        prints = _stacked(fingerprints)
        sketches, found = _sketches(prints), dict[int, int]()
        for start in range(0, len(self._prints), _REFERENCES_PER_BLOCK):
            similarity = sketches @ self._sketches[start : start + _REFERENCES_PER_BLOCK].T
            near = np.flatnonzero(similarity.max(axis=1) >= _MIN_SKETCH_SIMILARITY)
            near = np.setdiff1d(near, np.fromiter(found, np.intp))
            rows, columns = np.nonzero(similarity[near] >= _MIN_SKETCH_SIMILARITY)
            for first in range(0, len(rows), _PAIRS_PER_BLOCK):
                pairs = np.s_[first : first + _PAIRS_PER_BLOCK]
                ours, theirs = near[rows[pairs]], start + columns[pairs]
                same = are_same(prints[ours], self._prints[theirs])
                for index, reference in zip(ours[same], theirs[same], strict=True):
                    found.setdefault(int(index), int(reference))
        return found


def are_same(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Row by row. No part may differ much, which tells apart two shots of one scene."""
    errors = first.astype(np.float32) - second
    brightness, colour = errors[:, :_PIXELS], errors[:, _PIXELS:]
    contrast = np.minimum(first[:, :_PIXELS].std(axis=1), second[:, :_PIXELS].std(axis=1))
    return (
        (brightness.std(axis=1) <= _MAX_RELATIVE_ERROR * contrast)
        & (np.abs(brightness).max(axis=1) <= _MAX_PIXEL_ERROR)
        & (np.abs(colour).max(axis=1) <= _MAX_COLOUR_ERROR)
    )


def _stacked(fingerprints: Sequence[bytes]) -> NDArray[np.uint8]:
    return np.frombuffer(b"".join(fingerprints), np.uint8).reshape(-1, _PIXELS * 3 // 2)


def _sketches(prints: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Unit vectors. A blank picture gets zeros, and is like no other."""
    from scipy.fft import dctn  # every command would wait a tenth of a second for it

    brightness = prints[:, :_PIXELS].reshape(-1, _SIDE, _SIDE).astype(np.float32)
    low = dctn(brightness, axes=(1, 2), norm="ortho").reshape(-1, _PIXELS)[:, _LOW_FREQUENCIES]
    return low / np.linalg.norm(low, axis=1, keepdims=True).clip(1)
