import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import batchline as bl

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 5, 7, 3), np.uint8)
LABELS = np.arange(20, dtype=np.uint8) % 4


@pytest.fixture
def ds():
    return bl.Dataset({"image": IMAGES, "label": LABELS, "name": [f"n{row}" for row in range(20)]})


def test_fields_and_samples(ds):
    assert {name: (field.kind, field.shape) for name, field in ds.fields.items()} == {
        "image": ("image", (5, 7, 3)),
        "label": ("class", ()),
        "name": ("text", ()),
    }
    assert np.array_equal(ds[-1]["image"], IMAGES[19])
    assert (ds[6]["label"], ds[6]["label"].dtype, ds[6]["name"]) == (2, np.int64, "n6")
    assert np.array_equal(np.asarray(ds["image"]), IMAGES)
    assert [sample["name"] for sample in ds] == list(ds["name"])


def test_a_sample_is_the_callers_own(ds):
    ds[0]["image"][:] = 0
    np.asarray(ds["image"])[:] = 0
    assert ds[0]["image"].any()


@given(st.lists(st.slices(20), min_size=1, max_size=3))
def test_slices_of_slices_match_a_list(slices):
    ds, rows = bl.Dataset({"x": np.arange(20)}), list(range(20))
    for part in slices:
        ds, rows = ds[part], rows[part]
    assert np.asarray(ds["x"]).tolist() == rows
    assert list(ds.ids) == list(map(str, rows))


def test_row_numbers_masks_select_rename_and_index(ds):
    assert list(ds[[3, -1, 3]]["name"]) == ["n3", "n19", "n3"]
    chosen = ds.with_index()[LABELS == 1].select("index", "label").rename(index="label", label="index")
    assert np.asarray(chosen["label"]).tolist() == [1, 5, 9, 13, 17]
    assert len(ds[[]]) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds["imgae"], "'image', 'label', 'name'. Did you mean 'image'"),
        (lambda ds: ds.map(lable=[]), "Did you mean 'label'"),
        (lambda ds: ds[20], "Row 20 is out of range"),
        (lambda ds: ds[[0, -21]], "Row -21 is out of range"),
        (lambda ds: ds[[True]], "mask has 1 entries for 20"),
        (lambda ds: ds[1.5], "chosen by a number"),
        (lambda ds: ds[ds["label"] == 1], "compare an array"),
        (lambda ds: ds.rename(name="label"), "Two fields"),
        (lambda ds: ds.with_index().with_index(), "already"),
        (lambda ds: bl.Dataset({"a": IMAGES, "b": LABELS[:7]}), "'a' has 20 rows, 'b' has 7 rows.*bl.join"),
        (lambda ds: bl.Dataset({"a": 3}), "must be an array"),
        (lambda ds: bl.Dataset({"a": [1, None]}), "not None"),
        (lambda ds: bl.Dataset(IMAGES), "named columns"),
    ],
)
def test_mistakes_are_explained(ds, call, message):
    with pytest.raises(bl.Error, match=message):
        call(ds)


@pytest.mark.parametrize("array", [np.asfortranarray(IMAGES), IMAGES.astype(">f4"), IMAGES[::-1, :, ::2]])
def test_any_strides_and_byte_order(array):
    values = bl.Dataset({"x": array})["x"][[4, 2]]
    assert values.flags.c_contiguous and values.dtype.isnative
    assert np.array_equal(values, array[[4, 2]])


def test_memmaps_h5py_and_custom_containers(tmp_path):
    h5py = pytest.importorskip("h5py")

    class Runs:
        def __len__(self):
            return 20

        def __getitem__(self, row):
            return list(range(row + 1))

    np.save(tmp_path / "x.npy", IMAGES)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"], file["names"] = IMAGES, [f"é{row}" for row in range(20)]
        ds = bl.Dataset({"a": np.load(tmp_path / "x.npy", "r"), "b": file["x"], "c": Runs(), "d": file["names"]})
        rows = [7, 2, 7]
        assert np.array_equal(ds["a"][rows], IMAGES[rows]) and np.array_equal(ds["b"][rows], IMAGES[rows])
        assert ds.fields["c"].shape == (None,) and ds[2]["c"].tolist() == [0, 1, 2]
        assert ds["d"][rows] == ["é7", "é2", "é7"]


def test_views_and_caches_pickle(ds):
    copy = pickle.loads(pickle.dumps(ds[3:].map(label=bl.OneHot(4)).cache()))
    assert copy[0]["label"].tolist() == [0, 0, 0, 1]


@given(st.integers(3, 200), st.integers(0, 99))
def test_splits_are_disjoint_complete_and_fixed(count, seed):
    ds = bl.Dataset({"x": np.arange(count)})
    parts, again = ([list(part["x"]) for part in ds.split(a=0.7, b=0.2, c=0.1, seed=seed).values()] for _ in "12")
    assert parts == again and all(parts)
    assert sorted(row for part in parts for row in part) == list(range(count))
    assert abs(len(parts[0]) - 0.7 * count) < 2


def test_split_by_stratum_group_and_count():
    ds = bl.Dataset({"label": np.repeat([0, 1, 2], [100, 50, 10]), "who": [f"p{row % 16}" for row in range(160)]})
    assert [len(part) for part in ds.split().values()] == [144, 16]
    assert [len(part) for part in ds.split(train=157, val=3).values()] == [157, 3]
    assert list(ds.split(seed=1)["val"].ids) != list(ds.split(seed=2)["val"].ids)
    assert np.bincount(ds.split(train=0.8, val=0.2, stratify="label")["val"]["label"]).tolist() == [20, 10, 2]
    train, val = (set(part["who"]) for part in ds.split(train=0.75, val=0.25, group="who").values())
    assert (len(train), len(val), train & val) == (12, 4, set())
    with pytest.raises(bl.Error, match="add up to 1"):
        ds.split(train=0.8, val=0.1)


@pytest.mark.parametrize("shape", ["fixed", "varying"])
@pytest.mark.parametrize(("max_bytes", "calls_again"), [(None, [0]), (0, [20]), (8500, range(9, 14))])
def test_cache_keeps_rows_within_its_bound(shape, max_bytes, calls_again):
    calls = []
    rows = [np.full(100 + (row % 2 if shape == "varying" else 0), row) for row in range(20)]
    ds = bl.Dataset({"x": rows}).map(x=bl.Apply(lambda x: calls.append(1) or x, pure=True)).cache(max_bytes)
    for value in ds["x"][:]:
        value[:] = -1
    calls.clear()
    assert all(map(np.array_equal, ds["x"][:], rows))
    assert len(calls) in calls_again


def test_cache_is_refused_after_anything_random(ds):
    for random in (
        ds.map(image=bl.RandomFlip()),
        ds.map(image=np.fliplr),
        bl.pair(ds[:4], ds.select("label", "name").rename(name="n")),
    ):
        with pytest.raises(bl.Error, match="random"):
            random.cache()
    assert np.array_equal(ds.cache().map(image=bl.RandomFlip(1))[3]["image"], IMAGES[3, :, ::-1])


def test_indexing_as_numpy_and_dicts_suggest(ds):
    assert ds[np.array(3)]["name"] == "n3"
    assert "image" in ds
    assert "other" not in ds
    with pytest.raises(bl.Error, match="not the tuple"):
        ds["image"][0, 1]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.ma.masked_array([1, 2], [False, True]), "row 1 has a missing value"),
        (np.zeros(2, [("id", "i8"), ("score", "f4")]), "'id', 'score'"),
        (["a", "b", None], "at row 2.*None"),
        ([1, None], "at row 1.*None"),
    ],
)
def test_sources_that_would_be_misread_are_refused(source, message):
    with pytest.raises(bl.Error, match=message):
        bl.Dataset({"x": source})


def test_unequal_rows_are_named_when_a_column_is_stacked():
    with pytest.raises(bl.Error, match="Row 2"):
        np.asarray(bl.Dataset({"x": [[1], [2], [3, 4]]})["x"])


@pytest.mark.parametrize(
    ("name", "works"),
    [
        ("targets", lambda targets: np.array_equal(targets, LABELS)),
        ("classes", lambda classes: classes == ["0", "1", "2", "3"]),
        ("shuffle", lambda loader: len(loader) == 4),
        ("batch", lambda loader: len(loader) == 4),
        ("name", lambda column: column[3] == "n3"),
    ],
)
def test_another_library_s_attribute_shows_what_to_write(ds, name, works):
    ds = ds.filter(label=range(4))  # which names the classes
    with pytest.raises(AttributeError, match="Write") as caught:
        getattr(ds, name)
    code = str(caught.value).partition("Write ")[2].removesuffix(".")
    assert works(eval(code, {"bl": bl, "np": np, "ds": ds, "batch_size": 5}))
