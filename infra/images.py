"""The one image decoder, and the two sizes at which images are stored.

Every stage decodes here. A second decoder would disagree about EXIF rotation and turn an edge
map against its photo.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

CODEC_VERSION = 1
"""Part of every request that reads pixels. Raise it when the same file gives other pixels."""

IMAGE_SIDE = 896  # short side: two 448-pixel tiles of a tiling VLM
RENDITION_SIDE = 256  # short side: room for a 224-pixel crop
MAX_ASPECT_RATIO = 100  # models scale the short side up, so a sliver would fill the memory

# Pillow reads more, but some of its other formats start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")

# Pillow refuses images over 179 megapixels, which is our limit too. It warns from half of that.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImageError(Exception):
    """The message is the reason, fit for the `rejects` table."""


@dataclass(frozen=True)
class StoredImage:
    width: int
    """Of the upright source image, like `height`."""
    height: int
    image: bytes
    rendition: bytes


def decode(data: bytes) -> Image.Image:
    """Upright 8-bit RGB at full size, with transparency flattened onto white."""
    with _opened(data) as source:
        return _upright_rgb(source)


def decode_mask(data: bytes) -> NDArray[np.int64]:
    """The class number of each pixel: a palette's indices, never its colours."""
    with _opened(data) as source:
        if len(source.getbands()) > 1:
            raise UnreadableImageError(f"it holds {source.mode} colours, not class numbers")
        return np.asarray(ImageOps.exif_transpose(source)).astype(np.int64)


def encode_for_store(data: bytes) -> StoredImage:
    """Both sizes as plain upright JPEGs. A source that is one already is kept byte for byte."""
    with _opened(data) as source:
        orientation = source.getexif().get(ExifTags.Base.Orientation, 1)
        is_plain = source.format == "JPEG" and source.mode in ("RGB", "L") and orientation == 1
        width, height = source.size
        keeps_source = is_plain and min(width, height) <= IMAGE_SIDE
        # libjpeg can decode at a half, a quarter or an eighth of the size, which is far faster.
        source.draft(None, _fitted(source.size, RENDITION_SIDE if keeps_source else IMAGE_SIDE))
        pixels = _upright_rgb(source)
    if source.format != "TIFF" and orientation in (5, 6, 7, 8):  # Pillow turns TIFFs on opening
        width, height = height, width

    def jpeg(side: int, quality: int) -> bytes:
        resized = pixels.resize(_fitted((width, height), side), Image.Resampling.BICUBIC)
        buffer = io.BytesIO()
        resized.save(buffer, "JPEG", quality=quality, comment=b"")
        return buffer.getvalue()

    image = data if keeps_source else jpeg(IMAGE_SIDE, quality=95)
    rendition = image if min(width, height) <= RENDITION_SIDE else jpeg(RENDITION_SIDE, quality=90)
    return StoredImage(width, height, image, rendition)


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    if not data:
        raise UnreadableImageError("the file is empty")
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as source:
            if max(source.size) > MAX_ASPECT_RATIO * min(source.size):
                raise UnreadableImageError(f"one side is over {MAX_ASPECT_RATIO} times the other")
            yield source
    except (UnreadableImageError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise UnreadableImageError(f"not an image in one of {', '.join(_FORMATS)}") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError("the image has over 179 megapixels") from error
    except Exception as error:  # Pillow's decoders raise many types on broken files
        raise UnreadableImageError(f"the image is damaged: {error}") from error


def _upright_rgb(image: Image.Image) -> Image.Image:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I") or image.mode == "F":
        image = _scaled_to_8_bits(image)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _scaled_to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greyscale at 255, which turns a photo white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    # Floats and 32-bit integers have no fixed white, so take the first usual one that fits.
    usual = (65_535,) if image.mode.startswith("I;16") else (1, 255, 65_535)
    white = next((level for level in usual if values.max() <= level), values.max())
    grey = np.rint(values.clip(0) * (255 / white)).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _fitted(size: tuple[int, int], short_side: int) -> tuple[int, int]:
    scale = min(1.0, short_side / min(size))
    return round(size[0] * scale), round(size[1] * scale)
