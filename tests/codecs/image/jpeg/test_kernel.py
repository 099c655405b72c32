"""The kernel against libjpeg-turbo, between no-access pages. These tests are also run for other processors."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import simplejpeg
from guarded_jpeg import Guards, check, decode
from jpeg_files import ordinary_jpeg, segment, strange_jpeg
from picture_files import picture, saved
from PIL import Image

from batchline.codecs.image.jpeg import batch
from batchline.codecs.image.jpeg.points import _checksum
from batchline.core.jit import Bytes, Ints, kernel


def blank_entries(rng, files):
    return [np.zeros(rng.integers(2, 100), np.int64) if rng.random() < 0.8 else None for _ in files]


@pytest.mark.parametrize("make", [ordinary_jpeg, strange_jpeg])
@pytest.mark.parametrize("seed", range(12))
def test_every_box_has_libjpegs_pixels_before_and_after_indexing(make, seed):
    rng = np.random.default_rng(seed)
    files = [make(rng) for _ in range(1 + seed)]
    entries = blank_entries(rng, files)
    assert all(check(files, rng, entries))
    noted = [None if entry is None else entry.tolist() for entry in entries]
    for channels in 3, 1, 4, 3:
        assert all(check(files, rng, entries, channels))
    assert [None if entry is None else entry.tolist() for entry in entries] == noted
    assert all(entry[0] for entry in noted if entry)


@pytest.mark.parametrize("subsampling", range(3))
def test_every_small_size(subsampling):
    rng = np.random.default_rng(subsampling)
    sizes = [
        (height, width) for height in (1, 2, 3, 8, 15, 16, 17, 18) for width in (*range(5, 20), 31, 32, 33, 63, 65)
    ]
    files = [saved(picture(*size, grain=80), "JPEG", subsampling=subsampling) for size in sizes]
    assert all(check(files, rng))


def test_every_colour():
    """Flat blocks of every Cb and Cr, which JPEG keeps exactly at its highest quality."""
    blue, red = np.mgrid[:256, :256].astype(np.uint8)
    luma = np.random.default_rng(0).choice(np.uint8([0, 100, 128, 255]), blue.shape)
    planes = np.dstack([luma, blue, red]).repeat(8, 0).repeat(8, 1)
    files = [saved(Image.frombytes("YCbCr", planes.shape[:2], planes), "JPEG", quality=100, subsampling=0)]
    pixels, _, left = batch.decode_whole(*batch.read_pictures(files, True, 0), 3)
    assert not left and np.array_equal(pixels, simplejpeg.decode_jpeg(files[0]).ravel())


@pytest.mark.parametrize("size", [(9, 65_500), (65_500, 9)])
def test_the_longest_sides(size):
    files = [saved(np.resize(picture(50, 70), (*size, 3)), "JPEG", 6, subsampling=n) for n in (0, 2)]
    assert all(check(files, np.random.default_rng(1), channels=4))


def test_real_files(samples):
    photos, awkward = (sorted(samples.glob(pattern)) for pattern in ("coco/val2017/*0.jpg", "images/*/*.[jm]p[go]"))
    files, rng = [path.read_bytes() for path in photos + awkward], np.random.default_rng(0)
    entries = blank_entries(rng, files)
    assert check(files, rng, entries) == (decoded := check(files, rng, entries))
    assert photos and all(decoded[: len(photos)]) and sum(decoded[len(photos) :]) >= 3


def test_coefficients_that_overflow_in_libjpeg_are_left_to_it():
    rng = np.random.default_rng(0)
    files = [strange_jpeg(rng, 1 << int(rng.integers(6, 15)), 1 << int(rng.integers(8))) for _ in range(60)]
    assert 0.1 < np.mean(check(files, rng)) < 0.9


@pytest.mark.parametrize(
    "options", [{"optimize": True, "orientation": 6}, {"subsampling": 0, "restart_marker_blocks": 4}]
)
def test_a_damaged_file_is_refused_or_decoded_as_libjpeg_does(options):
    sound, rng = saved(picture(24, 40), "JPEG", **options), np.random.default_rng(0)
    cut = [sound[:size] + end for size in range(len(sound) - 2) for end in (b"", b"\xff\xd9")]
    changed = [
        sound[:at] + bytes([value]) + sound[at + 1 :]
        for at in range(len(sound))
        for value in (0, 255, sound[at] ^ 1, rng.integers(256))
    ]

    def decoded(files):
        parts = [[*files[start : start + 50], sound] for start in range(0, len(files), 50)]
        results = [check(part, rng, blank_entries(rng, part)) for part in parts]
        assert all(result[-1] for result in results), "a flaw must not spill into the batch's other pictures"
        return sum(sum(result[:-1]) for result in results)

    assert decoded(cut) == 0
    assert 100 < decoded(changed) < len(changed)


def test_the_worst_stream_stays_within_its_margin():
    """Every symbol takes 31 bits, from a stream that is over at once. The junk that follows it is all such symbols."""
    longest = bytes([*[0] * 15, 1, 15])
    header = [
        segment(0xDB, bytes([0, *[1] * 64])),
        segment(0xC0, bytes([8, 0, 8, 1, 0, 1, 1, 0x11, 0])),
        segment(0xC4, b"\x00" + longest + b"\x10" + longest),
        segment(0xDA, bytes([1, 1, 0, 0, 63, 0])),
    ]
    file = b"\xff\xd8" + b"".join(header) + b"\0\xff\xd9"
    assert decode([file], np.random.default_rng(0), guards=Guards(at_end=True, junk=0))[0][1] is None


@kernel()
def checksum(file: Bytes, points: Ints) -> int:
    of_file = _checksum(np.int64(file.ctypes.data), len(file), 0)
    return _checksum(np.int64(points.ctypes.data), 8 * len(points), of_file)


def test_any_points_are_safe_even_with_a_true_checksum():
    rng = np.random.default_rng(0)
    files = [ordinary_jpeg(rng) for _ in range(20)]
    entries = [np.zeros(12, np.int64) for _ in files]
    assert all(check(files, rng, entries))
    for _ in range(20):
        wrong = [entry ^ rng.integers(2, size=12) << rng.integers(64, size=12) for entry in entries]
        for file, entry in zip(files, wrong, strict=True):
            entry[0] = checksum(np.frombuffer(file, np.uint8), entry[1:])
        given = np.array(wrong)
        decode(files, rng, wrong)
        assert np.array_equal(wrong, given), "the entries were taken as they are"


def test_unusual_files_are_left_to_libjpeg():
    pixels, sound = picture(40, 40), saved(picture(40, 40), "JPEG")
    files = [
        saved(pixels, "JPEG", progressive=True),
        saved(pixels, "JPEG", keep_rgb=True),
        saved(pixels[:, :4], "JPEG"),
        simplejpeg.encode_jpeg(picture(40, 40, 4), colorspace="CMYK"),
        *(simplejpeg.encode_jpeg(pixels, colorsubsampling=sampling) for sampling in ("440", "411")),
        sound[:-2] + bytes(3) + sound[-2:],
        saved(pixels, "PNG"),
        b"",
    ]
    assert check([*files, sound + b"more"], np.random.default_rng(0)) == [False] * len(files) + [True]


def test_the_guards_catch_a_buffer_that_is_too_small():
    script = """
import sys; sys.path.append("..")
import numpy as np, guarded_jpeg, jpeg_files
guarded_jpeg.SCRATCH_BYTES -= 1024
rng = np.random.default_rng(0)
for _ in range(20):
    guarded_jpeg.decode([jpeg_files.ordinary_jpeg(rng)], rng)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[3], capture_output=True)
    assert done.returncode < 0, done.stderr
