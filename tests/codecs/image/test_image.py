import hashlib
import io
import struct
import subprocess
import sys
import zlib

import numpy as np
import PIL
import pytest
from picture_files import by_pillow, column_of, picture, saved
from PIL import Image, ImageFile

import batchline as bl
from batchline.codecs.image import encode_image, encode_images, image_suffix, is_image, png
from batchline.codecs.media import MEDIA
from batchline.core import jit

PILLOW = tuple(map(int, PIL.__version__.split(".")[:2]))
FORMATS = {
    "JPEG": ".jpg",
    "PNG": ".png",
    "WEBP": ".webp",
    "GIF": ".gif",
    "BMP": ".bmp",
    "TIFF": ".tif",
    "PPM": ".ppm",
    "AVIF": ".avif",
}


def decoded(data, mode="rgb"):
    column = column_of(data, mode=mode)
    pixels = column[0]
    assert pixels.flags.c_contiguous and pixels.flags.writeable
    assert (column.field.dtype, column.field.shape[2:]) == (pixels.dtype, pixels.shape[2:])
    assert column.load(np.arange(1)).sizes.tolist() == [list(pixels.shape[:2])]
    return pixels


@pytest.mark.parametrize("mode", ["rgb", "gray", "rgba", "native"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("format", FORMATS)
def test_every_format_reads_as_pillow_reads_it(format, channels, mode):
    data = saved(picture(21, 34, channels), format)
    assert image_suffix(data[:18]) in {FORMATS[format], ".pgm"} & set(MEDIA["image"].suffixes)
    np.testing.assert_array_equal(decoded(data, mode), by_pillow(data, mode))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_pictures_come_upright(format, orientation):
    data = saved(picture(21, 34), format, orientation)
    assert decoded(data).shape[:2] == ((34, 21) if orientation > 4 else (21, 34))
    np.testing.assert_array_equal(decoded(data), by_pillow(data))


def test_a_png_is_upright_when_its_exif_follows_the_pixels():
    data = saved(picture(21, 34), "PNG", 6)
    start = data.index(b"eXIf") - 4
    stop = start + 12 + int.from_bytes(data[start : start + 4])
    moved = data[:start] + data[stop:-12] + data[start:stop] + data[-12:]
    np.testing.assert_array_equal(decoded(moved), by_pillow(data))


@pytest.mark.parametrize("mode", ["rgb", "gray", "rgba", "native"])
@pytest.mark.parametrize(
    ("stored", "format", "options"),
    [
        ("CMYK", "JPEG", {"orientation": 6}),
        ("RGB", "JPEG", {"progressive": True}),
        ("RGBA", "PNG", {}),
        ("LA", "PNG", {}),
        ("P", "PNG", {"transparency": bytes(range(200))}),
        ("RGB", "PNG", {"transparency": (1, 2, 3)}),
    ],
)
def test_other_colour_models(stored, format, options, mode):
    pixels = picture(21, 34, 4)
    pixels[0, 0] = 1, 2, 3, 4
    data = saved(Image.fromarray(pixels).convert(stored), format, **options)
    np.testing.assert_array_equal(decoded(data, mode), by_pillow(data, mode))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_unless_native(format):
    values = np.array([[0, 128, 129], [257 * 100, 65_000, 65_535]], np.uint16)
    data = saved(values, format)
    assert decoded(data)[..., 1].tolist() == decoded(data, "gray").tolist() == [[0, 0, 1], [100, 253, 255]]
    np.testing.assert_array_equal(decoded(data, "native"), values, strict=True)


def test_floats_are_read_only_natively():
    values = picture(5, 7, 1) / np.float32(7)
    data = saved(values, "TIFF")
    np.testing.assert_array_equal(decoded(data, "native"), values, strict=True)
    with pytest.raises(bl.RecordError, match="native"):
        decoded(data)


def test_native_rows_read_as_they_are_but_ops_get_only_one_form():
    column = column_of(saved(picture(5, 7), "PNG"), saved(picture(5, 7, 1), "PNG"), mode="native")
    assert [pixels.shape for pixels in column] == [(5, 7, 3), (5, 7)]
    with pytest.raises(bl.RecordError, match=r"picture-1 .*Decode"):
        column.load(np.arange(2)).decode_all(like_field=True)


def test_a_jpeg_with_stray_bytes_reads():
    sound = saved(picture(21, 34), "JPEG", 8)
    at = sound.index(b"\xff\xdb")
    for data in (sound[:at] + b"\0\1\2" + sound[at:], sound[:at] + b"\xff" + sound[at:], sound + b"trailer"):
        np.testing.assert_array_equal(decoded(data), by_pillow(sound))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_a_cut_file_is_an_error_or_complete(format, lenient, monkeypatch):
    data = saved(picture(12, 17), format)
    whole = decoded(data)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    np.testing.assert_array_equal(decoded(data), whole)
    for size in range(len(data)):
        try:
            pixels = column_of(data[:size])[0]
        except bl.RecordError as error:
            assert "picture-0" in str(error)
        else:
            assert format not in ("JPEG", "PNG")
            np.testing.assert_array_equal(pixels, whole)
    assert bool(ImageFile.LOAD_TRUNCATED_IMAGES) == lenient


@pytest.mark.parametrize("stored", ["RGB", "CMYK"])
def test_a_cut_jpeg_with_an_end_marker_is_an_error(stored):
    data = saved(Image.fromarray(picture(64, 80)).convert(stored), "JPEG")
    with pytest.raises(bl.RecordError, match="picture-0 is damaged or cut short"):
        decoded(data[:-500] + b"\xff\xd9")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM"])
def test_a_changed_byte_gives_an_error_or_pixels(format, monkeypatch):
    monkeypatch.setattr("batchline.codecs.image.pixels.MAX_PIXELS", 1 << 20)
    data, rng, refused = saved(picture(9, 12), format), np.random.default_rng(0), 0
    for at in range(len(data)):
        try:
            decoded(data[:at] + bytes([data[at] ^ rng.integers(1, 256)]) + data[at + 1 :])
        except bl.RecordError:
            refused += 1
    assert refused == len(data) if format == "PNG" else refused > 0


@pytest.mark.filterwarnings("error")
def test_the_pixel_limit_is_ours_and_not_pillows(monkeypatch):
    files = [saved(picture(21, 34), format) for format in FORMATS if format not in ("WEBP", "TIFF", "AVIF")]
    files.append(saved(picture(21, 34), "GIF", disposal=2))
    files.append(files[2][:6] + struct.pack("<HH", 1, 1) + files[2][10:])  # a GIF whose frame outgrows its screen
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert {pixels.shape for pixels in column_of(*files)} == {(21, 34, 3)}
    at = files[0].index(b"\xff\xc0") + 5
    for huge in (files[0][:at] + struct.pack(">HH", 60_000, 50_000) + files[0][at + 4 :], b"P6 50000 60000 255 ..."):
        with pytest.raises(bl.RecordError, match="picture-0 declares 50,000 x 60,000 pixels"):
            decoded(huge)


@pytest.mark.parametrize("data", [b"", b"<html>", b"%!PS-Adobe-3.0 EPSF-3.0\n", b"BMW,price\n320,40000\n", b"P1,P2\n"])
def test_other_files_are_not_images(data):
    assert not is_image(data)
    with pytest.raises(bl.RecordError, match="picture-0 is"):
        decoded(data)


def test_importing_loads_no_heavy_library():
    code = "import sys, batchline.codecs.image; assert not {'PIL', 'simplejpeg', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("folder", ["awkward", "exif", "pngsuite"])
def test_sample_images(samples, expected, folder):
    paths = sorted((samples / "images" / folder).iterdir())
    assert len(paths) == expected[f"images/{folder}/"]["count"]
    files = [path.read_bytes() for path in paths]
    for data, pixels in zip(files, column_of(*files), strict=True):
        native = by_pillow(data, "native")
        wanted = np.dstack([np.round(native / 257)] * 3) if native.itemsize > 1 else by_pillow(data)
        np.testing.assert_array_equal(pixels, wanted)


def test_sample_faces(samples, expected):
    paths = sorted(map(str, samples.glob("faces/orl/*/*")))
    faces = np.asarray(column_of(*(np.fromfile(path, np.uint8) for path in paths), mode="gray"))
    assert hashlib.sha256(faces).hexdigest() == expected["faces/orl/"]["sha256"]


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (21, 34), (300, 400)])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_is_exact(size, channels):
    images = np.stack([picture(*size, channels, seed) for seed in range(3)])[:, ::-1]
    for image, data in zip(images, encode_images(images, "png"), strict=True):
        assert data == encode_image(image, "png")
        Image.open(io.BytesIO(data)).verify()
        np.testing.assert_array_equal(by_pillow(data, "native"), image)


def test_png_keeps_sixteen_bits():
    values = np.random.default_rng(0).integers(0, 1 << 16, (21, 34), np.uint16)
    np.testing.assert_array_equal(by_pillow(encode_image(values, "png"), "native"), values)


def test_png_is_about_as_small_as_pillows():
    image = picture(120, 160, grain=3)
    assert len(encode_image(image, "png")) < 1.15 * len(saved(image, "PNG"))


@pytest.mark.parametrize("format", ["jpg", "webp"])
@pytest.mark.parametrize("channels", [1, 3])
def test_lossy_formats_follow_the_quality(format, channels):
    image = picture(40, 56, channels, grain=0)
    low, high = (encode_image(image, format, quality) for quality in (20, 95))
    assert len(low) < len(high) and image_suffix(high) == f".{format}"
    assert np.abs(by_pillow(high, "rgb" if channels == 3 else "gray") - image.astype(int)).mean() < 4


@pytest.mark.parametrize(
    ("array", "format", "message"),
    [
        (np.zeros((4, 5), np.float32), "png", "float32"),
        (np.zeros((4, 5), np.uint16), "jpg", "uint16"),
        (np.zeros((4, 5, 4), np.uint8), "jpg", "alpha"),
        (np.zeros((3, 8, 9), np.uint8), "png", "channels"),
        (np.zeros((1, 20_000), np.uint8), "webp", "16,383"),
        (np.zeros((4, 5), np.uint8), "eps", "Unknown"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(array, format, message):
    with pytest.raises(bl.Error, match=message):
        encode_image(array, format)


@pytest.mark.parametrize("with_kernel", [False, True])
def test_every_png_filter_reads_the_same_with_and_without_the_kernel(with_kernel, monkeypatch):
    monkeypatch.setattr(jit, "forced", with_kernel)
    rng = np.random.default_rng(0)
    for channels, colour_type in [(1, 0), (2, 4), (3, 2), (4, 6)]:
        rows = rng.integers(0, 256, (25, 1 + 7 * channels), np.uint8)
        rows[:, 0] = (np.arange(25) + channels) % 5
        stream = zlib.compress(rows.tobytes())
        chunks = [
            b"IHDR" + struct.pack(">IIBB3x", 7, 25, 8, colour_type),
            b"IDAT" + stream[:9],
            b"IDAT" + stream[9:],
            b"IEND",
        ]
        data = png.SIGNATURE + b"".join((len(c) - 4).to_bytes(4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)
        np.testing.assert_array_equal(decoded(data, "native"), by_pillow(data, "native"))


def test_the_programs_own_use_of_pillow_is_unchanged(monkeypatch):
    data = saved(picture(21, 34), "BMP")
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    decoded(data)
    assert by_pillow(data[:-200]).shape == by_pillow(saved(picture(21, 34), "WEBP")).shape == (21, 34, 3)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(Image.DecompressionBombError):
        by_pillow(data)


@pytest.mark.parametrize("orientation", range(5, 9))
def test_large_photos_come_upright_through_the_kernel(orientation, monkeypatch):
    monkeypatch.setattr(jit, "forced", True)
    data = saved(picture(270, 333), "JPEG", orientation)
    np.testing.assert_array_equal(decoded(data), by_pillow(data))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("stored", "format", "options"),
    [
        ("RGB", "JPEG", {"progressive": True}),
        ("P", "GIF", {"interlace": False, "transparency": 3, "disposal": 2}),
        ("P", "BMP", {}),
        ("1", "PPM", {}),
        ("I;16", "PPM", {}),
        ("P", "TIFF", {"tiffinfo": {278: 2}}),
        ("P", "TIFF", {"compression": "tiff_lzw"}),
        ("RGB", "TIFF", {"compression": "tiff_lzw"}),
        ("RGB", "TIFF", {"compression": "jpeg"}),
        ("RGBA", "WEBP", {"lossless": True}),
    ],
)
def test_pillows_leniency_changes_no_outcome(stored, format, options, monkeypatch):
    def outcome(data, lenient):
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
        try:
            return column_of(data)[0].tobytes()
        except bl.RecordError:
            return None

    monkeypatch.setattr("batchline.codecs.image.pixels.MAX_PIXELS", 1 << 20)
    data = saved(Image.fromarray(picture(9, 12, 1 if stored == "I;16" else 3)).convert(stored), format, **options)
    whole = outcome(data, False)
    assert whole is not None and outcome(data, True) == whole
    for at in range(0, len(data), 3):
        assert outcome(data[:at], True) in (None, whole)
        changed = data[:at] + bytes([data[at] ^ 0xFF]) + data[at + 1 :]
        assert outcome(changed, True) == outcome(changed, False)


def test_a_tiff_that_is_wider_than_its_jpeg_is_an_error():
    data = saved(picture(300, 200), "TIFF", compression="jpeg", strip_size=20_000)
    assert np.array_equal(decoded(data), by_pillow(data))
    width = struct.pack("<HHII", 256, 3, 1, 200)
    with pytest.raises(bl.RecordError, match="its pixels end early"):
        decoded(data.replace(width, struct.pack("<HHII", 256, 3, 1, 240)))


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize("end", [b"", b"\xff\xd9"])
def test_a_cut_jpeg_that_is_left_to_pillow_is_an_error(end, lenient, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    data = saved(picture(64, 80), "JPEG").replace(b"\xff\xdb", b"\0\1\2\xff\xdb", 1)
    for lost in (10, 100, 500):
        with pytest.raises(bl.RecordError, match="damaged or cut short"):
            decoded(data[:-lost] + end)


@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw"}])
@pytest.mark.parametrize(("format", "checked_from"), [("WEBP", (13, 0)), ("TIFF", (13, 1)), ("AVIF", (13, 1))])
def test_where_pillow_insists_on_its_limit_the_error_names_the_setting(format, checked_from, options, monkeypatch):
    data = saved(picture(34, 21), format, 6, **options)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    if checked_from <= PILLOW:
        with pytest.raises(bl.RecordError, match="MAX_IMAGE_PIXELS = None"):
            decoded(data)
        monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    assert decoded(data).shape == (21, 34, 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("format", "limit"), [("AVIF", 1e9), ("AVIF", 10**10), ("AVIF", np.inf), ("TIFF", 500)])
def test_no_setting_of_pillows_limit_makes_a_sound_file_damaged(format, limit, monkeypatch):
    data = saved(picture(21, 34), format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    if PILLOW >= (13, 1):
        with pytest.raises(bl.RecordError, match="MAX_IMAGE_PIXELS = None"):
            decoded(data)
    else:
        assert decoded(data).shape == (21, 34, 3)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_tiff_whose_colour_tags_are_cut_off_is_an_error():
    video_range = {532: (16.0, 235.0, 128.0, 240.0, 128.0, 240.0)}
    stored = Image.fromarray(picture(21, 34)).convert("YCbCr")
    data = saved(stored, "TIFF", compression="tiff_lzw", tiffinfo=video_range)
    assert np.array_equal(decoded(data), by_pillow(data))
    for lost in (1, 8, 48):
        with pytest.raises(bl.RecordError, match="damaged or cut short"):
            decoded(data[:-lost])


@pytest.mark.parametrize("big_tiff", [False, True])
def test_tags_of_either_width_are_read(big_tiff):
    data = saved(picture(21, 34), "TIFF", big_tiff=big_tiff, tiffinfo={278: 2})
    assert (data[2:3] == b"+") == big_tiff and np.array_equal(decoded(data), picture(21, 34))


def test_a_gif_frame_is_held_to_our_limit_before_pillow_allocates_it(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    data = saved(picture(21, 34), "GIF", disposal=2)
    frame = b",\0\0\0\0" + struct.pack("<HH", 34, 21)
    with pytest.raises(bl.RecordError, match="declares 50,000 x 60,000"):
        decoded(data.replace(frame, frame[:5] + struct.pack("<HH", 50_000, 60_000)))
