"""Which fields and rows share their random draws."""

import pickle
import random

import numpy as np
import pytest

import batchline as bl
from batchline.core.memory import ArrayColumn
from tests.randomness import assert_independent

CROP = bl.RandomCrop((1, 1))
RAMPS = np.tile(np.arange(8, dtype=np.uint8), (2000, 1, 1))  # a crop of one pixel tells where it was taken


def ramps():
    return bl.Dataset({"image": RAMPS.copy()})


def both_ways(ds):
    """The whole dataset as `ds[i]` and as a Loader give it."""
    return {name: np.asarray(ds[name]) for name in ds.fields}, bl.Loader(ds, len(ds), shuffle=True).peek()


def side_by_side(a, b):
    return bl.Dataset({"a": a["image"], "b": b["image"]})


@pytest.mark.parametrize(
    "combine",
    [
        side_by_side,
        lambda a, b: bl.join(a.rename(image="a"), b.rename(image="b")),
        lambda a, b: side_by_side(a[::-1], b[::-1]),
        lambda a, b: side_by_side(a.map(dict), b.map(dict)),
        lambda a, b: pickle.loads(pickle.dumps(side_by_side(a, b))),
        lambda a, b: side_by_side(bl.concat([a[:9], a[9:]]), bl.concat([b[:9], b[9:]])),
    ],
)
def test_views_that_were_mapped_apart_never_share_their_draws(combine):
    ds = ramps()
    for batch in both_ways(combine(ds.map(image=CROP), ds.map(image=CROP))):
        assert_independent(batch["a"], batch["b"])


def test_three_views_and_a_reused_name_draw_apart():
    ds = ramps()
    three = bl.Dataset({name: ds.map(image=CROP)["image"] for name in "abc"} | {"image": ds["image"]}).map(image=CROP)
    batch = bl.Loader(three, 2000).peek()
    for first, second in ("a", "b"), ("b", "c"), ("a", "c"), ("a", "image"):
        assert_independent(batch[first], batch[second])


def test_views_share_the_draws_made_before_they_parted():
    noise = bl.Apply(lambda pixel, rng: pixel + rng.random(), rng=True)
    cropped = ramps().map(image=CROP)
    for batch in both_ways(side_by_side(cropped.map(image=noise), cropped.map(image=noise))):
        assert np.array_equal(batch["a"].astype(int), batch["b"].astype(int))
        assert_independent(batch["a"] % 1, batch["b"] % 1)


def test_the_fields_of_a_later_view_stay_aligned_with_each_other():
    def stamp(sample, rng):
        return dict.fromkeys(["image", "mask"], rng.random())

    a, b = (ramps().map(bl.Apply(stamp, rng=True)) for _ in range(2))
    ds = bl.Dataset({"a": a["image"], "b": b["image"], "a_mask": a["mask"], "b_mask": b["mask"]})
    for batch in both_ways(ds):
        assert np.array_equal(batch["a"], batch["a_mask"]) and np.array_equal(batch["b"], batch["b_mask"])
        assert_independent(batch["a"], batch["b"])


@pytest.mark.parametrize(
    "repeat",
    [
        lambda ds: bl.concat([ds] * 10),
        lambda ds: ds[[0] * 10],
        lambda ds: bl.concat([bl.concat([ds] * 2)] * 5),
        lambda ds: bl.concat([ds[[0, 0]]] * 5),
    ],
)
def test_repeats_of_a_row_are_exported_with_draws_of_their_own(tmp_path, repeat):
    picture = np.random.default_rng(0).integers(0, 256, (1, 200, 200, 3), np.uint8)
    ds = repeat(bl.Dataset({"image": picture}).map(image=bl.RandomCrop(4)))
    bl.export(ds, tmp_path / "out")
    exported = np.asarray(bl.open(tmp_path / "out")["image"])
    assert len(np.unique(exported, axis=0)) == 10
    assert all(np.array_equal(image, ds[row]["image"]) for row, image in enumerate(exported))


def test_choosing_rows_keeps_their_draws():
    ds, rows = ramps().map(image=CROP), np.random.default_rng(0).permutation(2000)
    assert np.array_equal(ds[rows]["image"], np.asarray(ds["image"])[rows])


def test_a_group_gets_the_same_draws():
    ds = bl.Dataset({"noisy": RAMPS, "clean": RAMPS + 10, "other": RAMPS.copy()})
    for batch in both_ways(ds.map({("noisy", "clean"): [bl.RandomFlip(), CROP]}).map(other=CROP)):
        assert np.array_equal(batch["noisy"] + 10, batch["clean"])
        assert_independent(batch["noisy"], batch["other"])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (CROP, CROP),
        ([bl.RandomFlip(), bl.Normalize()], bl.RandomFlip()),
        (bl.RandomResizedCrop(4), bl.RandomResizedCrop(4, interpolation="nearest")),
        (bl.RandomAffine(9), bl.RandomAffine(9, fill=255)),
    ],
)
@pytest.mark.parametrize("before", [lambda ds: ds, lambda ds: ds[5:].map(dict)])
def test_the_same_random_crop_on_two_stored_fields_raises(first, second, before):
    ds = before(bl.Dataset({"noisy": RAMPS, "clean": RAMPS.copy()}))
    with pytest.raises(bl.Error, match=r"map\(\{\('noisy', 'clean'\): ops\}\).*map\(noisy=ops\).map\(clean=ops\)"):
        ds.map(noisy=first, clean=second)


def test_two_names_for_one_picture_and_the_sides_of_a_pair_draw_apart():
    ds = bl.Dataset({"a": RAMPS, "label": np.arange(2000)})
    paired = bl.pair(ds, bl.Dataset({"b": RAMPS, "label": np.arange(2000)}))
    named = [bl.Dataset({"a": ds["a"], "b": ds["a"]}), bl.Dataset({"a": RAMPS, "b": RAMPS})]
    for two in paired, *named, ds.map(lambda sample: {"a": sample["a"], "b": sample["a"]}):
        batch = bl.Loader(two.map(a=CROP, b=CROP), 2000).peek()
        assert_independent(batch["a"], batch["b"])


@pytest.mark.parametrize("groups", [{("a", "a"): CROP}, {("a", "z"): CROP}, {(): CROP}, {("a", "b"): CROP, "a": CROP}])
def test_a_bad_group_raises(groups):
    with pytest.raises(bl.Error):
        bl.Dataset({"a": RAMPS, "b": RAMPS}).map(groups)


class Wrapper:
    def __init__(self, ds, read=lambda ds, row: ds[row]):
        self.ds, self.read = ds, read

    def __len__(self):
        return len(self.ds)

    def __getitem__(self, row):
        return self.read(self.ds, row)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (None, {}),
        (None, {"batch_size": None}),
        (None, {"num_workers": 2}),
        (None, {"num_workers": 1, "persistent_workers": True}),
        ("Subset", {}),
        ("ConcatDataset", {}),
        ("Wrapper", {}),
        ("column", {}),
        ("iterable", {}),
    ],
)
def test_a_torch_data_loader_draws_anew_in_each_epoch(wrap, options):
    torch = pytest.importorskip("torch")
    data, ds = torch.utils.data, ramps()[:600].map(image=CROP)
    wrapped = {"Subset": data.Subset(ds, range(600)), "ConcatDataset": data.ConcatDataset([ds]), "Wrapper": Wrapper(ds)}
    wrapped["column"] = Wrapper(ds, lambda ds, row: {"image": ds["image"][row]})
    wrapped["iterable"] = type("Samples", (data.IterableDataset,), {"__iter__": lambda _: iter(ds)})()
    fixed = np.asarray(ds["image"])

    def run():
        torch.manual_seed(0)
        loader = data.DataLoader(wrapped.get(wrap, ds), **{"batch_size": 50} | options)
        return [torch.cat([batch["image"].ravel() for batch in loader]).numpy() for _ in range(2)]

    first, second = run()
    assert_independent(first, second, "epochs")
    assert_independent(first[:300], first[300:], "batches")
    assert np.array_equal(run(), [first, second])
    assert np.array_equal([ds[row]["image"] for row in range(600)], fixed)


def test_a_wrapper_that_reads_a_row_twice_gets_two_views_or_aligned_fields():
    data = pytest.importorskip("torch").utils.data
    views = Wrapper(ramps().map(image=CROP), lambda ds, row: (ds[row]["image"], ds[row]["image"]))
    assert_independent(*(each.numpy() for each in next(iter(data.DataLoader(views, 2000)))))
    group = bl.Dataset({"a": RAMPS, "b": RAMPS.copy()}).map({("a", "b"): CROP})
    fields = Wrapper(group, lambda ds, row: (ds[row]["a"], ds[row]["b"], ds["b"][row]))
    first, *others = next(iter(data.DataLoader(fields, 200)))
    assert all(np.array_equal(first, other) for other in others) and len(first.unique()) == 8


def test_a_field_that_is_added_later_stays_aligned_with_its_group():
    first, second = (bl.Dataset({"a": RAMPS, "b": RAMPS.copy()}).map({("a", "b"): CROP}) for _ in range(2))
    both = bl.Dataset({"first": first["a"], "second": second["a"]})
    batch = bl.Loader(bl.Dataset(both.columns | {"later": second["b"]}), 2000).peek()
    assert np.array_equal(batch["second"], batch["later"])


@pytest.mark.parametrize("toss", [random.Random(0).random, np.random.default_rng(0).random])
def test_a_group_refuses_a_function_with_a_generator_of_its_own(toss):
    ds = bl.Dataset({"a": RAMPS, "b": RAMPS.copy()})
    with pytest.raises(bl.Error, match="rng=True"):
        ds.map({("a", "b"): lambda row: row[:, ::-1] if toss() < 0.5 else row})
    flip = bl.Apply(lambda row, rng: row[:, ::-1] if rng.random() < 0.5 else row, rng=True)
    batch = bl.Loader(ds.map({("a", "b"): [np.copy, flip]}), 50).peek()
    assert np.array_equal(batch["a"], batch["b"])


def test_a_mask_is_still_one_after_a_cast_or_a_function():
    ds = bl.Dataset({"image": RAMPS, "mask": ArrayColumn(RAMPS, bl.Field("mask", RAMPS.dtype, (1, 8)))})
    for change in bl.Cast("int64"), lambda mask: mask > 3:
        changed = ds.map(mask=change)
        assert np.array_equal(changed.map(image=bl.RandomFlip(1))[0]["mask"], changed[0]["mask"][:, ::-1])
