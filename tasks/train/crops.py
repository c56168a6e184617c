"""The random crop that a visit sees of a stored picture."""

import math
from collections.abc import Sequence
from random import Random

import cv2
import numpy as np
import torch
from cykooz_resizer import (  # type: ignore[import-untyped]
    CropBox,
    FilterType,
    ImageData,
    PixelType,
    ResizeAlg,
    ResizeOptions,
    Resizer,
)
from torch import Tensor

_MIN_CROP_AREA = 0.9
_MAX_CROP_RATIO = 4 / 3
_BICUBIC = ResizeAlg.convolution(FilterType.catmull_rom)  # Pillow's filter, three times faster


def random_crops(
    pictures: Sequence[bytes], side: int, seeds: Sequence[float], *, grey: bool = False
) -> Tensor:
    """uint8 [pictures, side, side, 1 or 3]. One seed gives the same part of a picture at any
    scale, so edges stay on their photo.

    Stored pictures are upright and opaque, so OpenCV gives the pixels that `infra.images` does,
    sooner and without holding the GIL.
    """
    mode = (cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_COLOR_RGB) | cv2.IMREAD_IGNORE_ORIENTATION
    kind = PixelType.U8 if grey else PixelType.U8x3
    resizer, scaled = Resizer(), ImageData(side, side, kind)
    crops = np.empty((len(pictures), side, side, 1 if grey else 3), np.uint8)
    for crop, picture, seed in zip(crops, pictures, seeds, strict=True):
        pixels = cv2.imdecode(np.frombuffer(picture, np.uint8), mode)
        assert pixels is not None, "ingest has decoded it"
        height, width = pixels.shape[:2]
        left, top, right, bottom = random_crop_box((width, height), Random(seed))
        options = ResizeOptions(_BICUBIC, False, CropBox(left, top, right - left, bottom - top))
        resizer.resize(ImageData(width, height, kind, pixels.tobytes()), scaled, options)
        crop.data.cast("B")[:] = scaled.get_buffer()
    return torch.from_numpy(crops)


def random_crop_box(size: tuple[int, int], rng: Random) -> tuple[float, float, float, float]:
    """Nearly all of the largest box that is between 3:4 and 4:3.

    Images are never flipped, because captions say left and right.
    """
    shrink = math.sqrt(rng.uniform(_MIN_CROP_AREA, 1))
    width, height = (shrink * min(side, _MAX_CROP_RATIO * min(size)) for side in size)
    left, top = rng.uniform(0, size[0] - width), rng.uniform(0, size[1] - height)
    return left, top, min(left + width, size[0]), min(top + height, size[1])
