"""Through the public names, a batch gives the same pixels and errors with the kernel as without it."""

import numpy as np
import pytest
from guarded_jpeg import Guards
from jpeg_files import ordinary_jpeg
from picture_files import by_pillow, column_of, picture, saved

import batchline as bl
from batchline.codecs.image import EncodedImages
from batchline.codecs.image.jpeg.batch import JpegJob
from batchline.codecs.image.jpeg.libjpeg import Jpeg
from batchline.core import jit
from batchline.core.rows import fixed_keys

SOUND = saved(picture(60, 80), "JPEG")
UNUSUAL = [saved(picture(60, 80), "JPEG", progressive=True), SOUND[:-2] + bytes(9) + SOUND[-2:]]


@pytest.fixture(autouse=True)
def by_libjpeg(monkeypatch):
    """The files that were left to libjpeg-turbo."""
    files, decode = [], Jpeg.decode
    monkeypatch.setattr(Jpeg, "decode", lambda jpeg, mode: files.append(bytes(jpeg.data)) or decode(jpeg, mode))
    monkeypatch.setattr(jit, "forced", True)
    return files


@pytest.fixture(scope="module")
def files():
    rng = np.random.default_rng(0)
    mixed = [*(ordinary_jpeg(rng) for _ in range(40)), *UNUSUAL, saved(picture(30, 20), "PNG")]
    return [mixed[0], *rng.permutation(np.array(mixed[1:], object))]


def read_all(column):
    return column.read(np.arange(len(column)), fixed_keys(len(column)))


@pytest.mark.parametrize("mode", ["rgb", "gray", "rgba", "native"])
def test_whole_pictures_equal_pillows(files, mode, by_libjpeg):
    column = column_of(*files, mode=mode)
    by_libjpeg.clear()
    for file, pixels in zip(files, read_all(column), strict=True):
        np.testing.assert_array_equal(pixels, by_pillow(file, mode), strict=True)
        assert pixels.flags.writeable and pixels.flags.c_contiguous
    assert mode == "native" or sorted(by_libjpeg) == sorted(UNUSUAL)


def test_exif_can_be_passed_over():
    plain, turned = (saved(picture(20, 30), "JPEG", orientation) for orientation in (None, 6))
    for count in 1, 5:
        column = EncodedImages(column_of(*[turned] * count).blobs, exif=False)
        assert all(np.array_equal(pixels, by_pillow(plain)) for pixels in read_all(column))


@pytest.mark.parametrize("mode", ["rgb", "gray"])
@pytest.mark.parametrize(
    "ops",
    [
        [bl.RandomResizedCrop(24), bl.RandomFlip()],
        [bl.RandomCrop(40, pad_if_needed=True, padding_mode="edge")],
        [bl.RandomFlip()],
        [bl.Invert(), bl.CenterCrop(16)],
    ],
)
def test_ops_see_the_same_pixels(files, mode, ops, by_libjpeg, monkeypatch):
    column = bl.Dataset({"image": column_of(*files, mode=mode)}).map(image=ops)["image"]
    by_libjpeg.clear()
    with_kernel = read_all(column)
    assert sorted(by_libjpeg) == sorted(UNUSUAL)
    monkeypatch.setenv("BATCHLINE_JPEG_CROP", "0")
    for pixels, expected in zip(with_kernel, read_all(column), strict=True):
        np.testing.assert_array_equal(pixels, expected)


@pytest.mark.parametrize("ops", [[], [bl.CenterCrop(8)]])
def test_a_damaged_file_gets_the_same_error(ops, monkeypatch):
    ds = bl.Dataset({"image": column_of(SOUND, SOUND, SOUND[:-200] + SOUND[-2:], SOUND)})
    messages = set()
    for switch in "10":
        monkeypatch.setenv("BATCHLINE_JPEG_CROP", switch)
        with pytest.raises(bl.RecordError, match="picture-2 is damaged") as error:
            read_all((ds.map(image=ops) if ops else ds)["image"])
        messages.add(str(error.value))
    assert len(messages) == 1


def test_native_rows_of_another_form_do_not_reach_an_op():
    column = column_of(SOUND, SOUND, saved(picture(60, 80, 1), "JPEG"), SOUND, mode="native")
    with pytest.raises(bl.RecordError, match=r"picture-2 is natively uint8 \(60, 80\)"):
        read_all(bl.Dataset({"image": column}).map(image=bl.CenterCrop(8))["image"])


@pytest.mark.parametrize("at_end", [False, True])
def test_the_renderer_and_the_index_stay_within_their_buffers(at_end, monkeypatch):
    guards, begin = Guards(at_end, junk=7), JpegJob.__init__

    def begin_between_guards(job, *arguments, **options):
        begin(job, *arguments, **options)
        shift = guards.empty(job.record["pixels_bytes"][0]).ctypes.data - job.record["pixels"][0]
        job.addresses += shift
        job.pictures["target"] += shift
        job.record["entries"] = guards.empty(job.record["entries_bytes"][0]).ctypes.data

    file = saved(picture(150, 200), "JPEG", quality=95)
    column = bl.Dataset({"image": column_of(*[file] * 40)}).map(image=bl.RandomResizedCrop(24))["image"]
    expected = read_all(column)
    monkeypatch.setattr(JpegJob, "__init__", begin_between_guards)
    np.testing.assert_array_equal([column[row] for row in range(40)], expected)
    assert len(guards.kept) == 80


def test_small_pictures_after_huge_ones():
    huge, small = (saved(np.zeros((side, side, 3), np.uint8), "JPEG") for side in (3000, 8))
    column = bl.Dataset({"image": column_of(huge, huge, *[small] * 20_000)}).map(image=bl.RandomFlip())["image"]
    assert [len(rows[-1]) for rows in (column[:2], column[2:])] == [3000, 8]
