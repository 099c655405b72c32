"""torchvision's and timm's transforms in place of ops, against themselves."""

import functools
import pickle
import random
from operator import methodcaller

import numpy as np
import pytest
from PIL import Image, ImageFilter, ImageOps

import batchline as bl
from tests.randomness import assert_same_distribution

torch = pytest.importorskip("torch")
v1 = pytest.importorskip("torchvision.transforms")
v2 = pytest.importorskip("torchvision.transforms.v2")
tv_tensors = pytest.importorskip("torchvision.tv_tensors")
pytestmark = pytest.mark.filterwarnings("ignore:The Loader is held up", "ignore:The transform `ToTensor")

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NOISE = np.random.default_rng(0).integers(20, 236, (4, 5, 3), np.uint8)
PICTURE = np.array(Image.fromarray(NOISE).resize((50, 40), Image.Resampling.BICUBIC))
MASK = (PICTURE[..., 0] // 64).astype(np.uint8)
BOXES = np.float32([[4, 6, 30, 28], [20, 10, 46, 36]])
MODES = v1.InterpolationMode
BOTH = pytest.mark.parametrize("t", [v1, v2], ids=["v1", "v2"])
DRAWS = 400


def copies(count=DRAWS, picture=PICTURE, **fields):
    fields = {"image": picture} | fields
    return bl.Dataset({name: np.repeat(value[None], count, 0) for name, value in fields.items()})


def rows(ds):
    batch = bl.Loader(ds, len(ds), seed=0, ragged="list").peek()
    return [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]


def features(image):
    image = np.asarray(image, float)
    image = image if image.shape[0] in (1, 3) else image.transpose(2, 0, 1)
    _, height, width = image.shape
    parts = image[0], image[-1], image[0, : height // 2], image[0, :, : width // 2]
    return [height, width, image.std(), np.abs(np.diff(image)).mean(), *(part.mean() for part in parts)]


def assert_alike(ours, theirs, tolerance):
    """Each measure has the same distribution. Noise hides differences of rounding, which matter where values repeat."""
    noise = np.random.default_rng(0).normal(0, tolerance, (2, *np.shape(ours)))
    for own, other in zip((ours + noise[0]).T, (theirs + noise[1]).T, strict=True):
        assert_same_distribution(own, other)


def seeded_calls(transform, *inputs):
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    return [transform(*inputs) for _ in range(DRAWS)]


def assert_same_draws(transform, functions=0):
    ds = copies().map(image=transform)
    assert repr(ds).count("Python function") == functions, repr(ds)
    ours = [row["image"] for row in rows(ds)]
    theirs = list(map(np.asarray, seeded_calls(transform, Image.fromarray(PICTURE))))
    assert ours[0].dtype == theirs[0].dtype and (len(ours[0]) == 3) == (len(theirs[0]) == 3)
    assert_alike(list(map(features, ours)), list(map(features, theirs)), 1 if ours[0].dtype == np.uint8 else 0.015)


def assert_same_values(transform, tolerance=0.0, functions=0, picture=PICTURE):
    ds = copies(2, picture).map(image=transform)
    assert repr(ds).count("Python function") == functions, repr(ds)
    ours, theirs = pickle.loads(pickle.dumps(ds))[1]["image"], np.asarray(transform(Image.fromarray(picture)))
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    np.testing.assert_allclose(ours.astype(float), theirs, atol=tolerance + 1e-6)


class Preset:
    def __init__(self, *steps):
        self.transforms = v2.Compose(steps)

    def __call__(self, image):
        return self.transforms(image)


class PairPreset(Preset):
    def __call__(self, image, target):
        return self.transforms(image, target)


def to_floats(t):
    return [t.PILToTensor(), t.ConvertImageDtype(torch.float), t.Normalize(MEAN, STD)]


@BOTH
def test_steps_that_draw_nothing(t):
    for steps, tolerance in [
        ([t.Resize(32), t.CenterCrop(24), t.ToTensor(), t.Normalize(MEAN, STD)], 0),
        ([t.Resize((17, 23), MODES.BICUBIC, antialias=False), *to_floats(t)], 0),
        ([t.Resize((17, 23), MODES.NEAREST)], 0),
        ([t.PILToTensor(), t.Resize((17, 23), MODES.NEAREST)], 0),
        ([t.ToTensor(), t.Resize(17, antialias=False), t.Normalize([0.5], [0.5])], 1e-4),
        ([t.Pad([1, 2, 3, 4], 9), t.RandomVerticalFlip(1), t.RandomInvert(1)], 0),
        ([t.RandomCrop((46, 54), [1, 2, 3, 4], padding_mode="reflect"), t.Grayscale(3)], 0),
        ([t.RandomSolarize(100, 1), t.RandomPosterize(3, 1), t.RandomEqualize(1), t.Compose([t.ToTensor()])], 0),
        ([t.RandomApply([t.RandomHorizontalFlip(1)], 1), t.RandomChoice([t.Grayscale(3), t.Pad(0)], [0, 1])], 0),
    ]:
        assert_same_values(t.Compose(steps), tolerance)
    assert_same_values(t.Compose([t.ToTensor(), t.Normalize((0.13,), (0.3,))]), picture=PICTURE[..., 0].copy())


def test_conversions():
    from torchvision.models import ResNet18_Weights

    assert_same_values(v2.Compose([v2.RGB(), v2.ToImage(), v2.ToDtype(torch.uint8, True), v2.ToPureTensor()]))
    assert_same_values(v2.Compose([v2.RGB(), v2.ToImage(), v2.ToDtype(torch.float32)]), picture=PICTURE[..., 0].copy())
    assert_same_values(v2.Compose([v2.ToImage(), v2.ToDtype(torch.float16, True)]), 1e-3)
    assert_same_values(v2.Compose([v2.ToImage(), v2.ToDtype(torch.int16, True)]), functions=1)
    assert_same_values(v1.Compose([v1.ToTensor(), v1.ToPILImage(), v1.CenterCrop(9)]), 1, functions=1)
    assert_same_values(ResNet18_Weights.DEFAULT.transforms(crop_size=20, resize_size=30))
    on_arrays = v1.Compose([v1.ToPILImage(), v1.CenterCrop(9), v1.ToTensor()])
    np.testing.assert_allclose(copies(1).map(image=on_arrays)[0]["image"], on_arrays(PICTURE), atol=1e-6)
    tensor = torch.from_numpy(PICTURE).permute(2, 0, 1)
    on_tensors = [v2.CenterCrop(9), v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)]
    for given in on_tensors, torch.nn.Sequential(*on_tensors), [bl.CenterCrop(9), *on_tensors[1:]]:
        np.testing.assert_allclose(copies(1).map(image=given)[0]["image"], v2.Compose(on_tensors)(tensor), atol=1e-6)
    deep = copies(1, PICTURE.astype(np.uint16) * 257).map(image=v2.ToDtype(torch.float32, True))
    np.testing.assert_allclose(deep[0]["image"], tensor / 255, atol=1e-6)


class Brighter(v1.CenterCrop):
    def forward(self, image):
        return super().forward(image).point(lambda level: level + 9)


def stack_of_crops(crops):
    return torch.stack([v1.functional.to_tensor(crop) for crop in crops])


def mirror(pixels):
    return pixels[:, ::-1].copy()


@BOTH
def test_other_steps_run_as_functions_on_what_they_expect(t):
    assert_same_values(t.Compose([t.Resize((9, 8), MODES.LANCZOS), t.ToTensor()]), functions=1)
    assert_same_values(t.Compose([Brighter(20), t.ToTensor(), t.Lambda(torch.sqrt), t.CenterCrop(9)]), functions=2)
    assert_same_values(t.Compose([np.array, mirror, t.ToTensor()]), functions=2)
    assert_same_values(t.Compose([t.ToTensor(), t.Lambda(torch.flatten)]), functions=1)
    assert_same_values(t.Compose([t.FiveCrop(9), stack_of_crops, t.Normalize(MEAN, STD)]), functions=2)
    assert_same_values(t.Compose([t.PILToTensor(), t.RandomApply([torch.bitwise_not], 1)]), functions=1)


def test_another_colour_space_is_never_taken_for_rgb():
    to_hsv, to_rgb, crop = methodcaller("convert", "HSV"), methodcaller("convert", "RGB"), v1.CenterCrop(9)
    for steps in [to_hsv, crop, to_rgb], [to_hsv, v1.Grayscale()], [to_hsv, v1.RandomApply([to_rgb])]:
        with pytest.raises(bl.Error, match=r"HSV image.*Lambda"):
            copies(2).map(image=v1.Compose(steps))
    assert_same_values(v1.Compose([v1.Lambda(v1.Compose([to_hsv, crop, to_rgb])), crop]), functions=1)
    assert_same_values(v1.Compose([to_hsv, to_hsv, crop, v1.PILToTensor()]), functions=2)


def test_no_step_does_nothing_in_silence():
    ds = copies(1)
    for step in v2.GaussianNoise(), v2.RandomErasing(1), v2.JPEG(5), v2.ElasticTransform(200.0), v2.AugMix():
        result = ds.map(image=step)[0]["image"]
        assert not np.array_equal(result, PICTURE if result.shape[2] == 3 else PICTURE.transpose(2, 0, 1))
    for step, message in [
        (v2.UniformTemporalSubsample(2), "VideoClip"),
        (v2.ConvertBoundingBoxFormat("XYWH"), "always left, top"),
        (v2.ToDtype(torch.bfloat16), 'dtype="bfloat16"'),
        (v2.MixUp(num_classes=3), "batch_ops"),
    ]:
        with pytest.raises(bl.Error, match=message):
            ds.map(image=step)


def test_repr_shows_which_is_which_through_later_changes():
    ds = copies(4).map(image=v2.Compose([v2.AugMix(), v2.Resize(20)])).map(image=bl.CenterCrop(9))
    expected = "x: AugMix (Python function), Resize"
    assert repr(ds.rename(image="x")[1:]).splitlines()[1].strip() == expected


@pytest.mark.parametrize(
    ("t", "policy"),
    [*((t, name) for t in (v1, v2) for name in ("RandAugment", "TrivialAugmentWide", "AutoAugment")), (v2, "AugMix")],
)
def test_the_classification_presets(t, policy):
    augment = getattr(t, policy)(interpolation=MODES.BILINEAR)
    steps = t.RandomResizedCrop(24), t.RandomHorizontalFlip(), augment, *to_floats(t), t.RandomErasing(0.3)
    assert_same_draws(Preset(*steps), functions=int(policy == "AugMix"))


@BOTH
def test_random_steps(t):
    for steps in [
        [t.RandomCrop(32, [2, 9]), t.ColorJitter(0.4, 0.4, 0.4, 0.1), t.RandomGrayscale(0.3)],
        [t.RandomAffine(20, (0.1, 0.2), (0.8, 1.1), 9, fill=99), t.GaussianBlur(5), t.RandomAutocontrast()],
        [t.RandomChoice([t.RandomRotation(40, expand=True), t.RandomPerspective(0.4, 0.8)], [0.3, 0.7])],
        [t.RandomAdjustSharpness(3), t.ToTensor(), t.RandomErasing(0.8, value="random")],
    ]:
        assert_same_draws(t.Compose(steps))


def test_photometric_distortion():
    assert_same_draws(v2.RandomPhotometricDistort())


def test_mixing_goes_in_batch_ops():
    ds = copies(8, label=np.array(1)).map(image=v2.ToTensor())
    mixing = v2.RandomChoice([v2.CutMix(num_classes=3), v2.MixUp(alpha=0.2, num_classes=3)])
    np.testing.assert_allclose(bl.Loader(ds, 8, batch_ops=mixing).peek()["label"], [[0, 1, 0]] * 8)
    with pytest.raises(bl.Error, match=r"labels_getter.*bl.MixUp\(1.0, label="):
        bl.Loader(ds, 8, batch_ops=v2.MixUp(num_classes=3, labels_getter=lambda batch: batch["other"]))
    with pytest.raises(bl.Error, match=r"bl.MixUp\(mixup_alpha\).*label_smoothing"):
        bl.Loader(ds, 8, batch_ops=pytest.importorskip("timm.data").Mixup(num_classes=3))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"auto_augment": "rand-m9-mstd0.5", "re_prob": 0.25, "re_mode": "pixel", "interpolation": "bicubic"},
        {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.5, "interpolation": "random"},
    ],
)
def test_timm(options):
    data = pytest.importorskip("timm.data")
    assert_same_draws(data.create_transform(24, is_training=True, **options))
    assert_same_values(data.create_transform(24, interpolation="bicubic"), 1e-5)


def test_timms_other_steps_repeat_their_draws(monkeypatch):
    monkeypatch.setattr("batchline.ops.functions.workers.FIRST_WORKERS", 1)
    transform = pytest.importorskip("timm.data").create_transform(24, is_training=True, auto_augment="original")
    ds = copies(16).map(image=transform)
    assert "AutoAugment (Python function)" in repr(ds)
    assert np.array_equal(*(bl.Loader(ds, 16, seed=0).peek()["image"] for _ in range(2)))


class GaussianBlur:
    def __init__(self, p):
        self.prob, self.radius_min, self.radius_max = p, 0.1, 2.0

    def __call__(self, image):
        radius = random.uniform(self.radius_min, self.radius_max)
        return image.filter(ImageFilter.GaussianBlur(radius)) if random.random() <= self.prob else image


class Solarization:
    threshold = 128

    def __init__(self, p):
        self.p = p

    def __call__(self, image):
        return ImageOps.solarize(image, self.threshold) if random.random() < self.p else image


class ManyViews:
    def __init__(self):
        colours = v1.Compose([v1.RandomApply([v1.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8), v1.RandomGrayscale(0.2)])
        crop = v1.RandomResizedCrop(24, (0.4, 1), interpolation=Image.BICUBIC)
        self.big = v1.Compose([crop, colours, GaussianBlur(0.7), Solarization(0.2), *to_floats(v1)])
        self.small, self.count = v1.Compose([v1.RandomResizedCrop(12), colours, *to_floats(v1)]), 3

    def __call__(self, image):
        return [self.big(image)] + [self.small(image) for _ in range(self.count)]


def test_dinos_views(monkeypatch):
    transform = ManyViews()
    assert_same_draws(transform.big, functions=1)
    with pytest.raises(bl.Error, match=r"view0=transform.big, view1=\(3, transform.small\)"):
        copies(2).map(image=transform)
    ds = copies(2).views("image", view0=transform.big, view1=(3, transform.small))
    assert [values.shape for values in ds[0].values()] == [(3, 24, 24), (3, 3, 12, 12)]
    assert "GaussianBlur (Python function), Solarization, " in repr(ds)
    monkeypatch.setattr(Solarization, "threshold", 99)
    assert_same_values(v1.Compose([Solarization(1)]), functions=1)


def test_a_holder_that_does_more_than_hold_is_not_seen_through():
    class Sometimes(Preset):
        def __call__(self, image):
            return self.transforms(image) if random.random() < 2 else image

    assert "\n" not in repr(copies(1).map(image=Sometimes(v2.ToImage())))


class PadIfSmaller(v2.Transform):
    def __init__(self, size, fill):
        super().__init__()
        self.size, self.fill = size, fill

    def transform(self, value, params):
        height, width = v2.functional.get_size(value)
        padding = [0, 0, max(self.size - width, 0), max(self.size - height, 0)]
        return v2.functional.pad(value, padding, self.fill.get(type(value), self.fill["others"]))


def test_the_segmentation_preset():
    dtypes = {torch.Tensor: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
    pad = PadIfSmaller(36, {tv_tensors.Mask: 255, "others": 0})
    steps = v2.RandomResize(20, 60), v2.RandomHorizontalFlip(), pad, v2.RandomCrop(36), v2.PILToTensor()
    preset = PairPreset(*steps, v2.ToDtype(dtypes, scale=True), v2.Normalize(MEAN, STD), v2.ToPureTensor())
    ds = copies(mask=MASK).map(image=preset)
    assert "Python" not in repr(ds) and (ds.fields["mask"].kind, ds.fields["mask"].dtype) == ("mask", np.int64)

    def measures(image, mask):
        mask = np.asarray(mask)
        return [
            *features(image),
            *((mask == label).mean() for label in (1, 255)),
            np.asarray(image)[0][mask == 2].sum(),
        ]

    theirs = seeded_calls(preset, Image.fromarray(PICTURE), tv_tensors.Mask(MASK))
    assert_alike([measures(*row.values()) for row in rows(ds)], [measures(*pair) for pair in theirs], 0.01)
    assert np.array_equal(copies(mask=MASK).map(image=preset, mask=preset)[3]["mask"], ds[3]["mask"])


def objects(count=DRAWS):
    return copies(count, boxes=BOXES, labels=np.array([1, 2])).annotate(boxes="boxes", per_box=("labels",))


def target():
    boxes = tv_tensors.BoundingBoxes(BOXES, format="XYXY", canvas_size=MASK.shape)
    return {"boxes": boxes, "labels": torch.tensor([1, 2])}


class KeepLeft(torch.nn.Module):
    """As the steps of the detection scripts, which change a dict."""

    def forward(self, image, target=None):
        width = int(torch.randint(15, 25, ()))
        kept = target["boxes"][:, 0] < width
        boxes = tv_tensors.BoundingBoxes(target["boxes"][kept], format="XYXY", canvas_size=(image.height, width))
        target = {"boxes": v2.functional.clamp_bounding_boxes(boxes), "labels": target["labels"][kept]}
        return image.crop((0, 0, width, image.height)), target


@pytest.mark.parametrize(
    "steps",
    [
        [v2.RandomShortestSize((20, 30, 44), 50)],
        [v2.ScaleJitter((40, 40), (0.5, 2)), KeepLeft()],
        [v2.RandomZoomOut({tv_tensors.Mask: 0, "others": (123, 117, 104)}, (1, 2)), v2.RandomIoUCrop()],
    ],
    ids=["multiscale", "own step", "ssd"],
)
def test_the_detection_presets(steps):
    ending = v2.ToDtype(torch.float, scale=True), v2.ConvertBoundingBoxFormat("XYXY"), v2.SanitizeBoundingBoxes()
    preset = PairPreset(*steps, v2.RandomHorizontalFlip(), v2.ToImage(), *ending, v2.ToPureTensor())
    ds = objects().map(preset)
    assert repr(ds).count("Python") == isinstance(steps[-1], KeepLeft)

    def measures(image, objects):
        return [*features(image), int(objects["labels"].sum()) / 10, *np.asarray(objects["boxes"]).sum(0) / 50]

    theirs = seeded_calls(preset, Image.fromarray(PICTURE), target())
    assert_alike([measures(row["image"], row) for row in rows(ds)], [measures(*pair) for pair in theirs], 0.01)


def test_entries_that_a_step_does_not_know_go_with_their_labels():
    ds = copies(20, boxes=BOXES[::-1], labels=np.array([5, 5]), crowd=np.array([True, False])).annotate(boxes="boxes")
    kept = rows(ds.map(PairPreset(KeepLeft(), v2.RandomVerticalFlip())))
    assert {tuple(row["crowd"]) for row in kept} == {(False,), (True, False)}
    assert all(np.array_equal(row["crowd"], row["boxes"][:, 0] == 20) for row in kept)


def test_annotations_follow_a_v2_step_with_no_op_and_any_other_raises():
    levels = np.repeat(MASK[..., None] * 60, 3, axis=2)
    warp = v2.RandomApply([v2.ElasticTransform(150.0, 3.0, MODES.NEAREST)], 0.9)
    moved = rows(copies(6, levels, mask=MASK).map(image=[bl.RandomCrop(36), warp, bl.RandomFlip()]))
    assert all(np.array_equal(row["image"][..., 0], row["mask"] * 60) for row in moved)
    assert any((row["mask"] == 0).sum() > (MASK == 0).sum() for row in moved)
    for step in v1.ElasticTransform(), v1.functional.hflip, functools.partial(v2.functional.rotate, angle=9):
        with pytest.raises(bl.Error, match="cannot follow"):
            copies(2, mask=MASK).map(image=v1.Compose([step]))
    assert np.array_equal(objects(2).map(image=v2.JPEG(50))[0]["boxes"], BOXES)
