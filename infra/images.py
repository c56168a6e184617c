"""The one image decoder, and the two sizes at which images are stored.

Every stage decodes here. A second decoder would disagree about EXIF rotation and turn an edge
map against its photo.
"""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import cv2
import numpy as np
from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions, Resizer  # type: ignore[import-untyped]
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from infra.hashing import Hashed

CODEC_VERSION = 1
"""Part of every request that reads pixels. Raise it when the same file gives other pixels,
beyond the rounding in which two versions of a JPEG library differ."""

IMAGE_SIDE = 896  # short side: two 448-pixel tiles of a tiling VLM
RENDITION_SIDE = 256  # short side: room for a 224-pixel crop
MAX_ASPECT_RATIO = 100  # models scale the short side up, so a sliver would fill the memory
MAX_FILE_BYTES = 256 << 20
TOO_LARGE = "the file is over 256 MB"

# Decoding takes up to a gigabyte and a half, so workers take turns with images this large.
_HUGE_PIXELS = 64_000_000
_ONE_HUGE_IMAGE = threading.Lock()
_STRIP_ROWS = 512
_MAX_JPEG_SIDE = 65_500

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
    image: Hashed
    rendition: Hashed


def decode(data: bytes) -> Image.Image:
    """Upright 8-bit RGB at full size, with transparency flattened onto white."""
    with _opened(data) as source:
        return _upright_rgb(source)


def decode_small(data: bytes, side: int) -> Image.Image:
    """`decode`, squeezed into a square of `side` pixels."""
    with _opened(data) as source:
        # A reduced JPEG ends in a partial pixel, which must stay small beside those of the square.
        source.draft(None, (8 * side, 8 * side))
        return _upright_rgb(source).resize((side, side), Image.Resampling.BILINEAR)


def decode_luma(rendition: bytes) -> NDArray[np.uint8]:
    """A stored image in grey. Its JPEG holds that as a plane, so the colours are never decoded."""
    with _opened(rendition) as source:
        source.draft("L", None)
        return np.asarray(source)


def decode_mask(data: bytes) -> NDArray[np.int64]:
    """The class number of each pixel: a palette's indices, never its colours."""
    with _opened(data) as source:
        if len(source.getbands()) > 1:
            raise UnreadableImageError(f"it holds {source.mode} colours, not class numbers")
        return np.asarray(ImageOps.exif_transpose(source)).astype(np.int64)


def encode_for_store(file: Hashed) -> StoredImage:
    """Both sizes as plain upright JPEGs. A source that is one already is kept byte for byte."""
    with _opened(file.data) as source:
        orientation = source.getexif().get(ExifTags.Base.Orientation, 1)
        is_plain = source.format == "JPEG" and source.mode in ("RGB", "L") and orientation == 1
        width, height = source.size
        is_small = min(width, height) <= RENDITION_SIDE
        if is_plain and is_small:
            source.draft(None, (1, 1))  # only to find damage, and in grey it would miss some
            source.load()
            return StoredImage(width, height, file, file)
        keeps_source = is_plain and min(width, height) <= IMAGE_SIDE
        # libjpeg can decode at a half, a quarter or an eighth of the size, which is far faster.
        source.draft(None, _fitted(source.size, RENDITION_SIDE if keeps_source else IMAGE_SIDE))
        pixels = _upright_rgb(source)
        if source.format != "TIFF" and orientation in (5, 6, 7, 8):  # Pillow turns TIFFs itself
            width, height = height, width

        def jpeg(side: int, quality: int) -> Hashed:
            return Hashed.of(_as_jpeg(_resized(pixels, _fitted((width, height), side)), quality))

        image = file if keeps_source else jpeg(IMAGE_SIDE, quality=95)
        rendition = image if is_small else jpeg(RENDITION_SIDE, quality=90)
    return StoredImage(width, height, image, rendition)


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    if not data:
        raise UnreadableImageError("the file is empty")
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as source:
            if max(source.size) > MAX_ASPECT_RATIO * min(source.size):
                raise UnreadableImageError(f"one side is over {MAX_ASPECT_RATIO} times the other")
            if source.format == "JPEG":
                source.decodermaxblock = len(data)  # in one piece, libjpeg stays on its fast path
            with _ONE_HUGE_IMAGE if source.width * source.height > _HUGE_PIXELS else nullcontext():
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
        return _on_white(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _on_white(image: Image.Image) -> Image.Image:
    """Strip by strip, because each whole copy of a large image takes hundreds of megabytes."""
    flat = Image.new("RGB", image.size)
    for top in range(0, image.height, _STRIP_ROWS):
        strip = image.crop((0, top, image.width, min(top + _STRIP_ROWS, image.height)))
        white = Image.new("RGBA", strip.size, "white")
        flat.paste(Image.alpha_composite(white, strip.convert("RGBA")).convert("RGB"), (0, top))
    return flat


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


def _resized(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Pillow's bicubic filter but for rounding, in SIMD: more than four times as fast."""
    if size == image.size:
        return image
    resized = Image.new("RGB", size, None)
    bicubic = ResizeOptions(resize_alg=ResizeAlg.convolution(FilterType.catmull_rom))
    Resizer().resize_pil(image, resized, bicubic)
    return resized


def _as_jpeg(image: Image.Image, quality: int) -> bytes:
    """By OpenCV, because Pillow holds the GIL while it encodes into memory."""
    as_held = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(image.height, -1, 4)
    pixels = cv2.cvtColor(as_held, cv2.COLOR_RGBA2BGR)
    is_encoded, jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])
    assert is_encoded, "OpenCV cannot encode it"
    return jpeg.tobytes()


def _fitted(size: tuple[int, int], short_side: int) -> tuple[int, int]:
    scale = min(1.0, short_side / min(size), _MAX_JPEG_SIDE / max(size))
    return round(size[0] * scale), round(size[1] * scale)
