"""The colour ops against torchvision, in every layout, and run together."""

import numpy as np
import pytest

import batchline as bl
from tests.ops.image.pictures import gap, mapped, noise, repeated, run
from tests.randomness import assert_counts, assert_draws_are_independent, assert_same_distribution

both_types = pytest.mark.parametrize("dtype", [np.uint8, np.float32])

SOMETIMES = [
    ("RandomGrayscale", (), 1),
    ("RandomSolarize", (100,), 0),
    ("RandomPosterize", (3,), 0),
    ("RandomAdjustSharpness", (1.8,), 1),
    ("RandomAutocontrast", (), 1),
    ("RandomEqualize", (), 0),
]


@pytest.fixture
def theirs():
    torch, v2 = pytest.importorskip("torch"), pytest.importorskip("torchvision.transforms.v2")
    torch.manual_seed(0)

    def transformed(name, image, *args, **options):
        return getattr(v2, name)(*args, **options)(torch.tensor(image).permute(2, 0, 1)).permute(1, 2, 0).numpy()

    return transformed


def pictures(dtype, channels=3):
    """Of sizes on both sides of a vector's, with channels that differ in range, and a flat and a saturated one."""
    for number, size in enumerate([(37, 41), (64, 64), (5, 6), (2, 30), (30, 2), (1, 1)]):
        image = noise(*size, channels, dtype=np.float32, seed=number) ** 2 * [0.9, 0.5, 0.7][:channels] + 0.05
        yield (image * 255 if dtype == np.uint8 else image).astype(dtype)
    yield np.full((20, 20, channels), 77 if dtype == np.uint8 else 0.3, dtype)
    yield ((noise(20, 20, channels) > 99) * (255 if dtype == np.uint8 else 1)).astype(dtype)


def with_all(op):
    """The op in a pass that could make every change, so that one compiled kernel serves many tests."""
    others = [getattr(bl, name)(*[0] * len(args), p=0) for name, args, _ in SOMETIMES]
    return op, *others, bl.RandomApply([bl.GaussianBlur(1), bl.ColorJitter(hue=0.1)], p=0)


@both_types
@pytest.mark.parametrize(
    ("name", "args", "levels"),
    [*SOMETIMES, ("RandomPosterize", (0,), 0), ("RandomPosterize", (8,), 0), ("RandomAdjustSharpness", (0,), 1)],
)
def test_values(theirs, dtype, name, args, levels):
    args = (0.4,) if name == "RandomSolarize" and dtype != np.uint8 else args
    for image in [*pictures(dtype), *pictures(dtype, 1)]:
        ours = run(image[None], *with_all(getattr(bl, name)(*args, p=1)))[0]
        assert ours.dtype == dtype
        assert gap(ours, theirs(name, image, *args, p=1)).max() <= (levels if dtype == np.uint8 else 1e-5)


@pytest.mark.parametrize("width", [1, 256])  # some processors map long runs of bytes in another way than short ones
def test_every_byte_is_solarized_and_posterized_exactly(width):
    levels = np.arange(256, dtype=np.uint8).reshape(-1, 1, width, 1)
    for threshold in (0, 1, 99.5, 127, 128, 255, 255.5, 256):
        expected = np.where(levels >= threshold, 255 - levels, levels)
        assert np.array_equal(run(levels, bl.RandomSolarize(threshold, p=1)), expected)
    for bits in range(9):
        step = 2 ** (8 - bits)
        assert np.array_equal(run(levels, bl.RandomPosterize(bits, p=1)), levels.astype(int) // step * step)


@both_types
@pytest.mark.parametrize(("size", "sigma"), [(3, 0.1), (9, 0.3), (9, 2), ((7, 3), 1.2), ((1, 5), 9), (23, 1.5)])
def test_blur(theirs, dtype, size, sigma):
    for image in [*pictures(dtype), *pictures(dtype, 1)]:
        if min(image.shape[:2]) > np.max(size) // 2:
            ours = run(image[None], *with_all(bl.GaussianBlur(size, sigma)))[0]
            assert gap(ours, theirs("GaussianBlur", image, size, sigma)).max() <= (1 if dtype == np.uint8 else 1e-5)


def test_blur_wider_than_the_image():
    ndimage = pytest.importorskip("scipy.ndimage")
    for image in pictures(np.float32):
        expected = ndimage.gaussian_filter(image, 4, mode="mirror", radius=10, axes=(0, 1))
        assert gap(run(image[None], *with_all(bl.GaussianBlur(21, 4)))[0], expected).max() < 1e-5


def test_blur_takes_any_scale():
    image = noise(1, 20, 20, 3, dtype=np.float32)
    assert gap(run(image * 100 - 50, bl.GaussianBlur(5, 1)), run(image, bl.GaussianBlur(5, 1)) * 100 - 50).max() < 1e-3
    assert run(np.full((1, 9, 9, 3), 40_000, np.uint16), bl.GaussianBlur(5)).tolist() == [[[[40_000] * 3] * 9] * 9]


def test_blur_draws(theirs):
    dot = np.float32(np.pad([[1]], 5)[..., None])
    ours = run(repeated(dot, 1000), *with_all(bl.GaussianBlur(9)))[:, 5, 5].round(3)
    assert_same_distribution(ours, [theirs("GaussianBlur", dot, 9)[5, 5].round(3) for _ in range(1000)])


@pytest.mark.parametrize(("name", "args"), [case[:2] for case in SOMETIMES])
def test_the_default_share_of_images_changes(name, args):
    image = next(pictures(np.uint8))
    changed = (run(repeated(image, 2000), *with_all(getattr(bl, name)(*args))) != image).any((1, 2, 3))
    p = 0.1 if name == "RandomGrayscale" else 0.5
    assert_counts(np.bincount(changed), [1 - p, p])


def test_draws_are_independent():
    column = mapped(np.full((4096, 1, 1, 3), 200, np.uint8))
    ops = list(with_all(bl.RandomApply([bl.RandomSolarize(9)], 0.8)))
    assert_draws_are_independent(column, ops, lambda batch: batch[:, 0, 0, 0])


def test_layouts_sizes_and_fusion_change_nothing():
    ops = [getattr(bl, name)(*args, p=0.5) for name, args, _ in SOMETIMES]
    ops += [bl.GaussianBlur((5, 3)), bl.ColorJitter(0.3, 0.3, 0.3, 0.1)]
    images = noise(40, 19, 23, 3) // 2 + 30
    together = run(images, *ops)
    assert len(np.unique(together - images, axis=0)) == len(images)
    assert np.array_equal(run(images, bl.ChannelsFirst(), *ops), together.transpose(0, 3, 1, 2))
    assert np.array_equal(run([*images, noise(5, 5, 3)], *ops)[:-1], together)
    assert np.array_equal(run(images, *(step for op in ops for step in (op, bl.Invert(), bl.Invert()))), together)


@pytest.mark.parametrize("shape", [(19, 23, 3), (19, 23), (3, 19, 23), (19, 23, 4)])
def test_normalising_in_the_same_pass_changes_nothing(shape):
    ds, op = bl.Dataset({"image": noise(30, *shape)}), bl.RandomSolarize(99)
    channels = min(shape) if len(shape) == 3 else 1
    normalize = bl.Normalize(np.linspace(0.4, 0.5, channels), np.linspace(0.2, 0.3, channels))
    for before in [[op], [bl.RandomFlip(), op], [bl.RandAugment()]][: 2 if channels == 4 else 3]:
        apart = ds.map(image=[*before, bl.Invert(), bl.Invert(), normalize, bl.ChannelsFirst()])["image"][:]
        for last in [normalize, bl.ChannelsFirst()], [bl.ChannelsFirst(), normalize]:
            column = ds.map(image=[*before, *last])["image"]
            assert np.array_equal(column[:], apart) and np.array_equal(column[7], apart[7])


def test_rows_that_are_left_alone_keep_every_bit():
    images = noise(40, 5, 5, 3, dtype=np.float64)
    assert 8 < (run(images, bl.RandomSolarize(0.5)) == images).all((1, 2, 3)).sum() < 32


def test_four_channels_are_each_changed_alone():
    images, ops = noise(2, 20, 30, 4) // np.uint8([2, 3, 4, 5]), [bl.RandomEqualize(p=1), bl.GaussianBlur(3, 1)]
    alone = [run(images[..., channel], *with_all(ops[0]), ops[1]) for channel in range(4)]
    assert np.array_equal(run(images, *ops), np.stack(alone, -1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bl.GaussianBlur(4), "must be odd, such as 5"),
        (lambda: bl.GaussianBlur(3, 0), "sigma must be above 0"),
        (lambda: bl.RandomPosterize(9), "bits must be from 0 to 8"),
        (lambda: bl.RandomPosterize(2.5), "bits"),
        (lambda: bl.RandomEqualize(p=2), "p must be from 0 to 1"),
        (lambda: mapped(noise(1, 4, 4, 3), bl.RandomSolarize(0.5)), r"write bl.RandomSolarize\(127.5\)"),
        (lambda: mapped(noise(1, 4, 4, 3), bl.Normalize(), bl.RandomSolarize(51)), r"write bl.RandomSolarize\(0.2\)"),
        (lambda: mapped(noise(1, 4, 4, 3), bl.Normalize(0.5, 0.2), bl.RandomEqualize()), "before bl.Normalize"),
        (lambda: mapped(noise(1, 4, 4, 4), bl.RandomGrayscale()), "1 or 3 channels"),
        (lambda: mapped(noise(1, 4, 4, 3, dtype=np.uint16), bl.RandomPosterize(2)), "needs uint8"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(bl.Error, match=message):
        make()
