"""The policies draw what torchvision's and timm's do, and each change gives their values."""

import random
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import batchline as bl
from batchline.core.hashing import noise as random_seeds
from batchline.ops.image import changes
from batchline.ops.image.policies import TimmRandAugment
from batchline.ops.image.policy_tables import KINDS, TIMM_CHANGES, strengths, sub_policies
from tests.ops.image.pictures import gap, mapped, noise, repeated, run
from tests.randomness import UNLIKELY, assert_same_distribution

torch = pytest.importorskip("torch")
v2 = pytest.importorskip("torchvision.transforms.v2")

BY_THEIR_NAME = {name.replace("_", ""): kind for name, kind in KINDS.items()}
FACTORS = (changes.BRIGHTNESS, changes.CONTRAST, changes.SATURATION, changes.SHARPNESS)
FIELD = bl.Field("image", np.dtype(np.uint8), (None, None, 3))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)


def photo(height=45, width=60):
    """Smooth, so that a pixel's neighbour is nearly as good as itself."""
    return np.asarray(Image.fromarray(noise(5, 6, 3) // 2 + 50).resize((width, height), Image.Resampling.BICUBIC))


def changed(op, image, kind, amount):
    """The image after a policy has drawn this change."""
    object.__setattr__(op, "draw", lambda seeds: np.array([[[kind, amount, 0, 0]]], float))
    return op.apply(image[None].copy(), FIELD.replace(dtype=image.dtype), np.zeros(1, np.uint64))[0]


def our_amount(name, magnitude, shift_unit):
    kind = BY_THEIR_NAME[name.lower()]
    scale = 255 if kind == changes.SOLARIZE else 1 / shift_unit if "Translate" in name else 1
    return kind, magnitude * scale + (kind in FACTORS)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(("interpolation", "has_fill"), [("nearest", True), ("bilinear", True), ("bilinear", False)])
@pytest.mark.parametrize("name", v2.AutoAugment._AUGMENTATION_SPACE)
def test_each_change_gives_torchvisions_values(name, interpolation, has_fill, dtype):
    image, white = (photo(), 255) if dtype == np.uint8 else (photo() / np.float32(255), 1)
    fill = [white * 0.2, 0, white] if has_fill else None
    theirs = v2.AutoAugment(interpolation=v2.InterpolationMode(interpolation), fill=fill)
    usual = {"Posterize": [2, 7], "Solarize": [0.31, 0.5], "Rotate": [-100, 13]}
    for magnitude in usual.get(name, [-7.6, 20.2] if "Translate" in name else [-0.61, 0.27]):
        tensor = torch.tensor(image).permute(2, 0, 1)
        expected = theirs._apply_image_or_video_transform(tensor, name, magnitude, theirs.interpolation, theirs._fill)
        ours = changed(bl.TrivialAugmentWide(31, interpolation, fill), image, *our_amount(name, magnitude, 1))
        wrong = gap(ours, expected.permute(1, 2, 0)) > (1 if dtype == np.uint8 else 1e-4)
        assert wrong.mean() <= (0.01 if interpolation == "nearest" and name[:4] in ("Shea", "Rota") else 0)


@pytest.mark.parametrize("bins", [2, 10, 31])
@pytest.mark.parametrize("policy", ["AutoAugment", "RandAugment", "TrivialAugmentWide"])
def test_the_strengths_are_torchvisions(policy, bins):
    is_wide = policy == "TrivialAugmentWide"
    table = strengths(bins, is_wide=is_wide)
    for name, (magnitudes, is_signed) in getattr(v2, policy)._AUGMENTATION_SPACE.items():
        ours = table[list(BY_THEIR_NAME).index(name.lower())]
        values = np.zeros(bins) if magnitudes(bins, 1, 1) is None else magnitudes(bins, 1, 1).numpy()
        kind, amounts = our_amount(name, values[:, None] * [1, -1 if is_signed else 1], 1)
        assert (ours[..., 0] == kind).all()
        assert ours[..., 1] == pytest.approx(amounts, abs=1e-4)
        if name == "Solarize":  # a threshold a hair above a level would leave that level out
            assert np.array_equal(np.ceil(np.float32(ours[..., 1])), np.ceil(np.float32(amounts)))
        if is_wide and "Translate" in name:
            assert np.array_equal(np.trunc(ours[..., 1]), np.trunc(amounts))


@pytest.mark.parametrize("policy", list(v2.AutoAugmentPolicy))
def test_the_rules_are_torchvisions(policy):
    table, chances = sub_policies(policy.value)
    rules = v2.AutoAugment(policy)._policies
    assert chances.tolist() == [[chance for _, chance, _ in rule] for rule in rules]
    rows = dict(zip(BY_THEIR_NAME, strengths(10), strict=True))
    assert np.array_equal(table, [[rows[name.lower()][level or 0] for name, _, level in rule] for rule in rules])


def assert_same_outcomes(ours, theirs):
    first, second = Counter(ours), Counter(theirs)
    assert stats.chi2_contingency([[first[key], second[key]] for key in first | second]).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("name", "args"),
    [("TrivialAugmentWide", (5,)), ("RandAugment", ()), ("RandAugment", (1, 3, 7))]
    + [("AutoAugment", (policy,)) for policy in v2.AutoAugmentPolicy],
)
def test_draws_are_torchvisions(name, args):
    transform, count = getattr(v2, name)(*args), 3000
    outcomes = []

    def record(image, change, magnitude, **_):
        outcomes[-1].append(our_amount(change, magnitude, 1))
        return image

    def described(turns):
        return tuple((int(kind), round(amount * np.e, 1)) for kind, amount, *_ in turns if kind)

    transform._apply_image_or_video_transform = record
    for _ in range(count):
        outcomes.append([])
        transform(torch.zeros(3, 1, 1, dtype=torch.uint8))
    ours = getattr(bl, name)(*args).draw(random_seeds(count, 1)).tolist()
    assert_same_outcomes(map(described, ours), map(described, outcomes))


@pytest.mark.parametrize("name", ["TrivialAugmentWide", "RandAugment", "AutoAugment"])
def test_results_are_spread_as_torchvisions(name):
    def measures(images):
        return [*(images[:, y, x, 0] for y, x in [(1, 1), (9, 12), (16, 5)]), images.mean((1, 2, 3)).round()]

    image, transform = photo(18, 24), getattr(v2, name)()
    theirs = np.array([transform(torch.tensor(image).permute(2, 0, 1)).permute(1, 2, 0) for _ in range(1000)])
    for first, second in zip(measures(run(repeated(image, 4000), getattr(bl, name)())), measures(theirs), strict=True):
        assert_same_distribution(first, second)


@pytest.mark.parametrize("name", TIMM_CHANGES)
def test_each_change_gives_timms_values(name):
    timm = pytest.importorskip("timm.data.auto_augment")
    image, options = photo(), {"img_mean": (124, 116, 104), "interpolation": Image.Resampling.BILINEAR}
    for magnitude in (3, 9):
        theirs = [np.asarray(timm.AugmentOp(name, 1, magnitude, options)(Image.fromarray(image))) for _ in range(12)]
        op = TimmRandAugment([name], magnitude, p=1, num_layers=1, interpolation="bilinear", fill=(124, 116, 104))
        for ours in run(repeated(image, 6), op):  # of either sign; Pillow does not fade a warp's edge
            errors = min((gap(ours, other) for other in theirs), key=np.mean)
            assert (errors > 3).mean() <= (0.06 if TIMM_CHANGES[name][0] >= changes.SHEAR_X else 0)


@pytest.mark.parametrize("config", ["rand-m9-mstd0.5", "rand-m9-mstd0.5-inc1", "rand-m7-n3-mstd101-p0.8"])
def test_draws_are_timms(config):
    timm = pytest.importorskip("timm.data.auto_augment")
    transform, count, outcomes = timm.rand_augment_transform(config, {}), 6000, []
    for op in transform.ops:
        op.aug_fn = lambda _, amount=0, name=op.name, **__: outcomes[-1].append((TIMM_CHANGES[name][0], amount))
    for _ in range(count):
        outcomes.append([])
        transform(None)
    first = transform.ops[0]
    arguments = first.magnitude, first.magnitude_std, first.magnitude_max, first.prob, transform.num_layers
    ours = TimmRandAugment([op.name for op in transform.ops], *arguments).draw(random_seeds(count, 2))
    assert_same_outcomes((ours[..., 0] > 0).sum(1).tolist(), map(len, outcomes))
    ours, theirs = ours[ours[..., 0] > 0], np.array([turn for turns in outcomes for turn in turns])
    assert_same_outcomes(ours[:, 0].tolist(), theirs[:, 0].tolist())
    for kind in set(ours[:, 0]) - {changes.AUTOCONTRAST, changes.EQUALIZE, changes.INVERT}:
        assert_same_distribution(*(turns[turns[:, 0] == kind, 1].round(6) for turns in (ours, theirs)))


@pytest.mark.parametrize(
    "op",
    [bl.RandAugment(3, 20), bl.AutoAugment(), TimmRandAugment(list(TIMM_CHANGES))],
    ids=lambda op: type(op).__name__,
)
def test_a_row_is_the_same_in_any_batch_and_layout(op):
    images = noise(60, 20, 31, 3)
    column = mapped(images, op)
    assert np.array_equal([column[row] for row in range(60)], column[:])
    assert np.array_equal(run([*images, noise(5, 5, 3)], op)[:-1], column[:])
    assert gap(run(images, bl.ChannelsFirst(), op), column[:].transpose(0, 3, 1, 2)).mean() < 0.1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bl.RandAugment(magnitude=31), "below num_magnitude_bins"),
        (lambda: bl.AutoAugment("mnist"), "imagenet"),
        (lambda: mapped(noise(1, 4, 4, 3), bl.Normalize(0.5, 0.2), bl.RandAugment()), "before bl.Normalize"),
        (lambda: mapped(noise(1, 4, 4, 3), bl.RandAugment(fill=(1, 2))), "2 values for 3 channels"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(bl.Error, match=message):
        make()


def test_wide_numbers_are_not_rounded_for_the_sake_of_another_rows_warp():
    column = mapped(noise(40, 8, 9, 3, dtype=np.float64), bl.TrivialAugmentWide(interpolation="bilinear"))
    assert np.array_equal([column[row] for row in range(40)], column[:])
