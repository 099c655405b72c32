"""The geometric ops give torchvision's images, masks, boxes and points, and draw from its distributions."""

from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

import batchline as bl
from batchline.core.hashing import noise as seeds
from batchline.core.ragged import Ragged
from batchline.ops.image.detection import PadImage
from batchline.ops.image.warping import FROM_CENTRES, TO_CENTRES, affine_warps, warp
from tests.ops.image.pictures import gap, noise, run
from tests.randomness import assert_same_distribution

torch = pytest.importorskip("torch")
v2 = pytest.importorskip("torchvision.transforms.v2")
tv_tensors = pytest.importorskip("torchvision.tv_tensors")
Mode = v2.InterpolationMode

HEIGHT, WIDTH, DRAWS = 45, 64, 1000
IMAGE, MASK = noise(HEIGHT, WIDTH, 3), noise(HEIGHT, WIDTH, seed=1) // 16
BOXES = np.float32([[4, 6, 20, 22], [30, 26, 60, 44], [25, 15, 37, 27]])
POINTS = np.float32([[[22.5, 18, 2]], [[33, 28, 1]], [[31, 21.25, 2]]])
FILL = {tv_tensors.Mask: 255, "others": (1, 2, 3)}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def ours(op, count=1):
    values = {"image": IMAGE, "mask": MASK, "boxes": BOXES, "points": POINTS}
    ds = bl.Dataset({name: np.broadcast_to(value, (count, *value.shape)) for name, value in values.items()})
    return ds.annotate(boxes="boxes", points="points").map(image=op)


def sample():
    """The points go as boxes of no size: torchvision's own are mirrored about another line than its boxes."""
    boxes = np.concatenate([BOXES, np.tile(POINTS[:, 0, :2], 2)])
    return {
        "image": tv_tensors.Image(torch.tensor(IMAGE).permute(2, 0, 1)),
        "mask": tv_tensors.Mask(torch.tensor(MASK)),
        "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(HEIGHT, WIDTH)),
    }


def assert_like(row, transform, levels=0, ties=0.0):
    theirs = {name: transform(value) for name, value in sample().items()}
    assert (gap(row["image"], theirs["image"].permute(1, 2, 0).numpy()) > levels).mean() <= ties
    assert (gap(row["mask"], theirs["mask"].numpy()) > 0).mean() <= ties
    np.testing.assert_allclose(row["boxes"], theirs["boxes"].numpy()[:3], atol=0.02)
    np.testing.assert_allclose(row["points"][:, 0, :2], theirs["boxes"].numpy()[3:, :2], atol=0.02)


@pytest.mark.parametrize("name", ["RandomHorizontalFlip", "RandomVerticalFlip"])
def test_flips(name):
    assert_like(ours(getattr(bl, name)(1))[0], getattr(v2, name)(1))


@pytest.mark.parametrize("options", [{}, {"expand": True}, {"center": (30, 20)}, {"interpolation": Mode.BILINEAR}])
@pytest.mark.parametrize("angle", [-17, 90, 131])
def test_rotation(angle, options):
    if angle == 90 and not options.get("expand"):
        angle = 88  # at a right angle, half of these pixels lie on a tie
    row = ours(bl.RandomRotation((angle, angle), fill=FILL, **options))[0]
    transform = v2.RandomRotation((angle, angle), fill=FILL, **options)
    if options.get("expand"):  # torchvision moves boxes to the corner of the unrounded frame, and pixels to its middle
        shift = row["points"][0, 0, :2] - transform(sample()["boxes"]).numpy()[3, :2]
        assert np.abs(shift).max() <= 1
        row["boxes"] -= np.tile(shift, 2)
        row["points"][..., :2] -= shift
    assert_like(row, transform, levels=1, ties=0.003)


def test_perspective():
    op = bl.RandomPerspective(0.4, p=1, fill=FILL)
    for seed in seeds(4, 1)[:, None]:
        inverse = np.linalg.inv(op.geometry([(HEIGHT, WIDTH)], seed).matrices[0])
        coefficients = (inverse / inverse[2, 2]).ravel()[:8].tolist()

        class Fixed(bl.RandomPerspective):
            def warps(self, sizes, _, seed=seed):
                return super().warps(sizes, seed)

        def transform(value, coefficients=coefficients):
            fill = FILL.get(type(value), [1, 2, 3])
            return v2.functional.perspective(value, None, None, fill=fill, coefficients=coefficients)

        assert_like(ours(Fixed(0.4, p=1, fill=FILL))[0], transform, levels=1, ties=0.003)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandomShortestSize", (30,)),
        ("RandomShortestSize", (90, 100)),
        ("ScaleJitter", ((50, 70), (1.3, 1.3))),
        ("RandomResize", (31, 32)),
    ],
)
def test_rescaling(name, arguments):
    row = ours(getattr(bl, name)(*arguments))[0]
    transform, exact = (
        getattr(v2, name)(*arguments, interpolation=mode) for mode in (Mode.BILINEAR, Mode.NEAREST_EXACT)
    )
    mask = exact(tv_tensors.Image(torch.tensor(MASK)))[0]
    assert_like(row, lambda value: mask if isinstance(value, tv_tensors.Mask) else transform(value), levels=2)
    nearest = ours(getattr(bl, name)(*arguments, interpolation="nearest"))[0]
    assert_like(nearest, getattr(v2, name)(*arguments, interpolation=Mode.NEAREST))


def test_padding():
    assert_like(ours(PadImage((1, 2, 3, 4), FILL))[0], v2.Pad((1, 2, 3, 4), FILL))
    assert np.array_equal(ours(PadImage(5, padding_mode="reflect"))[0]["mask"], np.pad(MASK, 5, "reflect"))
    assert_like(
        ours(bl.PadIfSmaller(50, defaultdict(lambda: 7, {tv_tensors.Mask: 9})))[0],
        v2.Pad((0, 0, 0, 5), {tv_tensors.Mask: 9, "others": 7}),
    )
    for row in ours(bl.RandomZoomOut(FILL, p=1), 3):
        corner = (row["boxes"][0, :2] - BOXES[0, :2]).astype(int)
        assert_like(
            row, v2.Pad([*corner.tolist(), *(row["mask"].shape[::-1] - corner - (WIDTH, HEIGHT)).tolist()], FILL)
        )
    fitting = v2.Compose([v2.Resize((22, 32), Mode.NEAREST), v2.Pad((0, 9, 0, 10), FILL)])
    assert_like(ours(bl.Letterbox((41, 32), FILL, "nearest"))[0], fitting)


def test_an_iou_crop_keeps_the_boxes_whose_centres_it_holds():
    places = np.dstack([*np.indices((HEIGHT, WIDTH), np.uint8), MASK])
    ds = bl.Dataset({"image": [places] * 40, "boxes": [BOXES] * 40}).annotate(boxes="boxes")
    for row in ds.map(image=[bl.RandomIoUCrop(), bl.SanitizeBoundingBoxes()]):
        (top, left, _), (height, width, _) = row["image"][0, 0].tolist(), row["image"].shape
        centres = (BOXES[:, :2] + BOXES[:, 2:]) / 2 - (left, top)
        cut = v2.functional.crop(sample()["boxes"], top, left, height, width).numpy()[:3]
        assert np.array_equal(row["image"], places[top : top + height, left : left + width])
        assert np.array_equal(row["boxes"], cut[((centres > 0) & (centres < (width, height))).all(1)])


def test_sanitizing():
    boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=(HEIGHT, WIDTH))
    for options in {"min_size": 13}, {"min_area": 300}:
        expected = v2.functional.sanitize_bounding_boxes(boxes, **options)[0]
        assert np.array_equal(ours(bl.SanitizeBoundingBoxes(**options))[0]["boxes"], expected.numpy())


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandomHorizontalFlip", (0.3,)),
        ("RandomVerticalFlip", ()),
        ("RandomRotation", ((-10, 40),)),
        ("RandomPerspective", (0.6, 0.7)),
        ("RandomShortestSize", ([20, 30, 60], 70)),
        ("RandomResize", (20, 26)),
        ("ScaleJitter", ((50, 70),)),
        ("RandomZoomOut", ()),
    ],
)
def test_draws(name, arguments):
    """Each side of a box says where the op has put it."""
    transform, given = getattr(v2, name)(*arguments), sample()
    given = given["image"][:1], given["boxes"]
    theirs = np.array([transform(*given)[1].numpy()[2] for _ in range(DRAWS)])
    own = np.array([boxes[-1] for boxes in ours(getattr(bl, name)(*arguments), DRAWS)["boxes"]])
    for first, second in zip(own.T, theirs.T, strict=True):
        assert_same_distribution(first.round(2), second.round(2))


def test_the_draws_of_an_iou_crop():
    given, transform = sample(), v2.RandomIoUCrop(trials=5)
    boxes = tv_tensors.wrap(given["boxes"][:3], like=given["boxes"])
    whole = {"top": 0, "left": 0, "height": HEIGHT, "width": WIDTH}
    drawn = [transform.make_params([given["image"], boxes]) or whole for _ in range(DRAWS)]
    sizes = np.full((DRAWS, 2), (HEIGHT, WIDTH))
    own = bl.RandomIoUCrop(trials=5).choose(sizes, Ragged.of([BOXES] * DRAWS), seeds(DRAWS, 1))
    for first, name in zip(own.T, whole, strict=True):
        assert_same_distribution(first, [window[name] for window in drawn])


@pytest.mark.parametrize("mode", ["RGB", "L", "F"])
def test_bicubic_warps_are_pillows(mode):
    picture = Image.fromarray(noise(30, 300, 3)).convert(mode)
    image, warps = np.array(picture), affine_warps(np.array([[30, 300]]), angle=7, shear=(5, 3), scale=1.1)
    matrix = TO_CENTRES @ np.vstack([warps.inverses[0], [0, 0, 1]]) @ FROM_CENTRES
    expected = picture.transform(picture.size, Image.AFFINE, matrix[:2].ravel(), Image.BICUBIC, fillcolor=0)
    assert (
        gap(warp(image[None], bl.Field("image", image.dtype, image.shape), warps, "bicubic", 0)[0], expected).max() <= 1
    )


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 9, 3), (2, 2, 3), (9, 1, 3)])
def test_images_too_small_for_a_perspective(shape):
    images = noise(50, *shape)
    results = run(images, bl.RandomPerspective(1, p=1))
    assert results.shape == images.shape and (min(shape[:2]) > 1 or np.array_equal(results, images))
