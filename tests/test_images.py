from contextlib import suppress

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from infra import images
from infra.blobs import read_blob
from infra.hashing import Hashed
from infra.images import UnreadableImageError, decode, decode_luma, encode_for_store
from schemas.config.edges import EdgesConfig
from tasks.edges import canny
from tests.layouts import encoded

T = Image.Transpose
# What a camera does to the upright picture before it records each orientation.
AS_RECORDED = {
    2: T.FLIP_LEFT_RIGHT,
    3: T.ROTATE_180,
    4: T.FLIP_TOP_BOTTOM,
    5: T.TRANSPOSE,
    6: T.ROTATE_90,
    7: T.TRANSVERSE,
    8: T.ROTATE_270,
}


def store_image(data):
    return encode_for_store(Hashed.of(data))


def marked_corner(size):
    image = Image.new("RGB", size, "white")
    image.paste("black", (0, 0, size[0] // 4, size[1] // 2))
    return image


def difference(first, second):
    assert first.size == second.size
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", AS_RECORDED)
def test_every_orientation_is_stored_upright(file_format, orientation):
    upright, exif = marked_corner((600, 300)), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encoded(upright.transpose(AS_RECORDED[orientation]), file_format, exif=exif)
    stored = store_image(data)
    assert (stored.width, stored.height) == (600, 300)
    assert difference(decode(data), upright) < 2
    assert difference(decode(stored.image.data), upright) < 2
    assert difference(decode(stored.rendition.data), marked_corner((512, 256))) < 2


@pytest.mark.parametrize(
    ("image", "options", "colour"),
    [
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), {}, (255, 255, 255)),
        (Image.new("LA", (8, 8), (0, 128)), {}, (127, 127, 127)),
        (Image.new("P", (8, 8), 0), {"transparency": 0}, (255, 255, 255)),
        (Image.new("I;16", (8, 8), 25700), {}, (100, 100, 100)),
        (Image.new("I;16", (8, 8), 5), {"transparency": 5}, (255, 255, 255)),
        (Image.new("F", (8, 8), 0.2), {"file_format": "TIFF"}, (51, 51, 51)),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), {"file_format": "JPEG"}, (255, 0, 0)),
        (Image.new("1", (8, 8), 1), {}, (255, 255, 255)),
    ],
    ids=lambda value: getattr(value, "mode", ""),
)
def test_every_mode_becomes_the_right_rgb(image, options, colour):
    assert decode(encoded(image, **options)).getpixel((4, 4)) == pytest.approx(colour, abs=1)


@pytest.mark.parametrize(("mode", "options"), [("L", {}), ("RGB", {}), ("RGB", {"keep_rgb": True})])
def test_luma_is_the_grey_of_the_decoded_image(mode, options):
    image = Image.merge("RGB", [Image.effect_noise((40, 30), sigma) for sigma in (10, 20, 30)])
    rendition = store_image(encoded(image.convert(mode), "JPEG", **options)).rendition.data
    assert difference(Image.fromarray(decode_luma(rendition)), decode(rendition).convert("L")) < 0.1


def test_a_plain_jpeg_is_kept_and_a_large_one_is_scaled_down():
    small, medium, large = (encoded(marked_corner((2 * s, s)), "JPEG") for s in (200, 800, 3000))
    assert store_image(small).rendition.data == small
    assert store_image(medium).image.data == medium
    stored = store_image(large)
    assert (stored.width, stored.height) == (6000, 3000)
    assert difference(decode(stored.image.data), marked_corner((1792, 896))) < 1
    assert decode(stored.rendition.data).size == (512, 256)


def test_a_side_too_long_for_jpeg_is_scaled_down():
    stored = store_image(encoded(Image.new("1", (700, 66_000))))
    assert decode(stored.image.data).size == (695, 65_500)


@settings(max_examples=150, deadline=None)
@given(
    st.sampled_from([40, 600]),
    st.booleans(),
    st.tuples(*[st.sampled_from([0x11, 0x12, 0x21, 0x22, 0x31, 0x13, 0x41])] * 3),
)
@example(40, False, (0x31, 0x21, 0x11))
def test_a_jpeg_is_kept_only_if_all_of_it_can_be_decoded(side, progressive, sampling):
    data = bytearray(encoded(marked_corner((side, side)), "JPEG", progressive=progressive))
    frame = data.index(b"\xff\xc2" if progressive else b"\xff\xc0")
    data[frame + 11 : frame + 18 : 3] = sampling

    def succeeds(read):
        with suppress(UnreadableImageError):
            return bool(read(bytes(data)))

    assert succeeds(store_image) == succeeds(decode)


@pytest.mark.parametrize("size", [(341, 256), (1, 1), (97, 3)])
def test_encoding_gives_pillows_pixels(size):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8))
    expected = decode(encoded(image, "JPEG", quality=90))
    assert difference(decode(images._as_jpeg(image, 90)), expected) == 0


@settings(max_examples=15, deadline=None)
@given(st.integers(257, 1100), st.integers(257, 1100))
@example(2300, 2100)  # Pillow holds it in several blocks of memory
def test_scaling_is_pillows_bicubic(width, height):
    blotches = np.random.default_rng(0).integers(40, 216, (150, 150, 3), np.uint8)
    image = Image.fromarray(blotches).resize((width, height), Image.Resampling.NEAREST)
    size = images._fitted(image.size, 256)
    expected = np.asarray(image.resize(size, Image.Resampling.BICUBIC), int)
    assert np.abs(expected - np.asarray(images._resized(image, size))).max() <= 2


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (encoded(Image.effect_noise((99, 99), 50), "JPEG")[:2000], "truncated"),
        (encoded(Image.effect_noise((99, 99), 50))[:2000], "truncated"),
        (encoded(Image.new("1", (15_000, 15_000))), "megapixels"),
        (encoded(Image.new("L", (5000, 2))), "100 times"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_image_has_a_reason(data, reason):
    for read in (decode, store_image):
        with pytest.raises(UnreadableImageError, match=reason):
            read(data)


def test_stored_edge_maps_are_canny_of_the_upright_rendition(project):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    marked_corner((600, 300)).transpose(T.ROTATE_90).save(project.data / "turned.jpg", exif=exif)
    project.run(until="edges")
    rows = project.sql("select source, rendition, edge_map from images join edges using (image_id)")
    lines = {}
    for source, rendition, edge_map in rows:
        lines[source] = np.asarray(decode(read_blob(project.store, edge_map)))[..., 0]
        expected = canny(decode_luma(read_blob(project.store, rendition)), EdgesConfig())
        assert np.array_equal(lines[source], expected)
        assert edge_map["size"] < expected.size / 16
    ys, xs = lines["turned.jpg"].nonzero()
    assert (xs.max(), ys.max()) == pytest.approx((128, 128), abs=1)


def test_all_awkward_files_decode(real_data):
    stored = {path: store_image(path.read_bytes()) for path in real_data.glob("awkward/*/*")}
    first, *others = (s for path, s in stored.items() if path.parent.name == "exif")
    assert len(others) == 7
    for image in stored.values():
        grey = Image.fromarray(decode_luma(image.rendition.data))
        assert (
            difference(grey, decode(image.rendition.data).convert("L")) < 8
        )  # pure colours clip in RGB
    for other in others:  # each shows its own number
        assert difference(decode(other.rendition.data), decode(first.rendition.data)) < 3
