"""MixUp, CutMix and functions on finished batches."""

import numpy as np
import pytest
from scipy import stats

import batchline as bl
from tests.randomness import UNLIKELY, assert_counts, assert_independent, assert_same_distribution

EITHER = bl.RandomChoice([bl.MixUp(1.0), bl.CutMix(1.0)])


def flat_images(count, shape=(9, 12, 3), dtype=np.float32):
    """Each row is its own class, and its image holds that number everywhere."""
    images = np.arange(count).reshape(-1, *[1] * len(shape)) + np.zeros(shape)
    return bl.Dataset({"image": images.astype(dtype), "label": np.arange(count)})


def assert_labels_match(batch, tolerance=1e-4):
    means = batch["image"].reshape(len(batch["image"]), -1).mean(1, float)
    assert batch["label"].dtype == np.float32
    assert batch["label"].sum(1) == pytest.approx(1)
    assert batch["label"] @ np.arange(batch["label"].shape[1]) == pytest.approx(means, abs=tolerance)


@pytest.mark.parametrize("op", [bl.MixUp(), bl.CutMix(), EITHER, bl.RandomApply([EITHER])], ids=repr)
@pytest.mark.parametrize("shape", [(9, 12, 3), (3, 9, 12), (9, 12), (2, 9, 12, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
def test_labels_tell_each_images_shares(op, shape, dtype):
    loader = bl.Loader(flat_images(41, shape, dtype), 4, shuffle=True, seed=0, batch_ops=[op])
    if shape == (9, 12) and dtype != np.uint8:
        assert loader.dataset.fields["image"].kind == "array"  # the only one, so it is meant
    batches = list(loader)
    for batch in batches:
        assert batch["image"].dtype == dtype and batch["label"].shape[1] == 41
        assert_labels_match(batch, 0.501 if dtype == np.uint8 else 1e-4)
    assert any((batch["label"].max(1) < 0.9).all() for batch in batches)


@pytest.mark.parametrize(("name", "alpha"), [("MixUp", 0.2), ("CutMix", 1.0)])
def test_draws_and_partners_are_torchvisions(name, alpha):
    torch, v2 = pytest.importorskip("torch"), pytest.importorskip("torchvision.transforms.v2")
    torch.manual_seed(0)
    ds = flat_images(3, (1, 9, 12))
    transform, given = getattr(v2, name)(alpha=alpha, num_classes=3), [torch.tensor(ds[n][:]) for n in ds.fields]
    theirs = [[part.numpy() for part in transform(*given)] for _ in range(1500)]
    ours = list(bl.Loader(ds[np.arange(4500) % 3], 3, batch_ops=[getattr(bl, name)(alpha)], unpack=("image", "label")))
    for measure in (lambda x, y: y[0, 0], lambda x, y: y[1, 0], lambda x, y: x[2, 0, 0, 0], lambda x, y: x[0, 0, 4, 6]):
        assert_same_distribution(*([measure(*batch).round(3) for batch in batches] for batches in (ours, theirs)))


@pytest.mark.parametrize("op", [bl.MixUp(), bl.CutMix()], ids=repr)
def test_filler_and_stand_in_rows_are_left_out(op):
    class Damaged(bl.Column):
        field = bl.Field("image", np.dtype(np.float32), (9, 12, 3))

        def __len__(self):
            return 11

        def read(self, rows, keys):
            if 2 in rows:
                raise bl.RecordError("damaged")
            return flat_images(11)["image"][rows]

    ds = bl.Dataset({"image": Damaged(), "label": np.arange(11)})
    for seed in range(5):
        loader = bl.Loader(ds, 8, seed=seed, last="pad", on_error="skip", batch_ops=[op])
        for batch, real in zip(loader, [{0, 1, 3, 4, 5, 6, 7}, {8, 9, 10}], strict=True):
            assert set(np.flatnonzero(batch["label"][batch["_mask"]].sum(0))) == real
            assert (batch["label"][~batch["_mask"]].max(1) == 1).all()
            assert_labels_match(batch)


def test_batches_repeat_on_any_threads_and_after_resume():
    def loader(**options):
        return bl.Loader(flat_images(200), 4, shuffle=True, seed=3, batch_ops=[EITHER], **options)

    def same(first, second):
        return all(np.array_equal(a[name], b[name]) for a, b in zip(first, second, strict=True) for name in a)

    whole, stopped, resumed = list(loader(threads=0)), loader(), loader(threads=1)
    assert same(whole, loader(threads=3)) and same(whole[:1], [stopped.peek()])
    for step, _ in enumerate(stopped, 1):
        if step == 7:
            break
    resumed.load_state_dict(stopped.state_dict())
    assert same(whole[7:], resumed)


def test_draws_differ_between_epochs_ranks_and_loaders():
    ds = flat_images(2, (2, 2, 3))[np.arange(4000) % 4 // 2]

    def shares(loader):
        return [batch["label"][0, 0] for batch in loader]

    first, other = (bl.Loader(ds, 4, seed=0, shard=(rank, 2), batch_ops=[bl.MixUp(2)]) for rank in (0, 1))
    epoch = shares(first)
    assert stats.kstest(epoch, stats.beta(2, 2).cdf).pvalue > UNLIKELY
    assert_independent(epoch, shares(first))
    assert_independent(epoch, shares(other))
    assert_independent(*(shares(bl.Loader(ds, 4, batch_ops=[bl.MixUp(2)])) for _ in range(2)))


def test_a_choice_is_made_for_each_batch():
    choice = bl.RandomChoice([lambda batch: {"x": batch["x"] + 1}, lambda batch: batch], p=[1, 3])
    batches = np.array([batch["x"] for batch in bl.Loader(bl.Dataset({"x": [0] * 3000}), 3, batch_ops=[choice])])
    assert (batches == batches[:, :1]).all()
    assert_counts(np.bincount(batches[:, 0]), [3, 1])


def test_vectors_numbers_and_padded_rows():
    rows = [np.full(row + 1, row, np.float32) for row in range(4)]
    ds = bl.Dataset({"x": rows, "tags": np.eye(4, dtype=bool), "y": np.arange(4.0)})
    batch = bl.Loader(ds, 4, batch_ops=[bl.MixUp(9, fields="x", label="tags")]).peek()
    assert batch["x_length"].tolist() == [4, 2, 3, 4]
    assert batch["x"][:, 0] == pytest.approx(batch["tags"] @ np.arange(4))
    batch = bl.Loader(ds.select("x", "y"), 4, batch_ops=[bl.MixUp(9, label="y")]).peek()
    assert batch["x"][:, 0] == pytest.approx(batch["y"]) and batch["y"][0] > 0


def test_the_stored_rows_are_left_alone():
    images = np.random.default_rng(0).random((8, 5, 5, 3), np.float32)
    before = images.copy()
    list(bl.Loader(bl.Dataset({"image": images, "label": np.arange(8)}), 4, batch_ops=[bl.MixUp(), bl.CutMix()]))
    assert np.array_equal(images, before)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda ds: bl.MixUp(0), "alpha must be above 0"),
        (lambda ds: ds.map(image=EITHER), r"batch_ops=\[bl.MixUp\(\)\]"),
        (lambda ds: bl.Loader(ds, 2, batch_ops=[bl.RandomFlip()]), "to ds.map"),
        (lambda ds: bl.Loader(ds.select("image"), 2, batch_ops=[EITHER]), "label="),
        (lambda ds: bl.Loader(ds.select("label"), 2, batch_ops=[EITHER]), "fields="),
        (lambda ds: bl.Loader(ds.map(label=lambda y: y), 2, batch_ops=[EITHER]), "num_classes=10"),
        (lambda ds: bl.Loader(ds, 4, batch_ops=[bl.MixUp(1, 2)]).peek(), "the label 2 is not one of"),
        (lambda ds: bl.Loader(ds, 2, batch_ops=[lambda batch: None]).peek(), "must return a dict"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(bl.Error, match=message):
        make(flat_images(4))


@pytest.mark.parametrize("channel_axis", [2, 4])
def test_cutmix_finds_the_channels_of_stacked_views(channel_axis):
    views = np.moveaxis(np.ones((2, 2, 3, 16, 16), np.float32), 2, channel_axis)
    views[0] = 0
    loader = bl.Loader(bl.Dataset({"views": views, "label": [0, 1]}), 2, seed=0, batch_ops=[bl.CutMix()])
    for _ in range(5):
        [batch] = loader
        shares = np.moveaxis(batch["views"], channel_axis, 2).mean((3, 4))
        assert np.allclose(shares, batch["label"][:, 1, None, None])


def test_a_part_that_lacks_the_last_class_has_labels_as_long_as_the_whole():
    ds = flat_images(6)
    for part in ds[:4], bl.concat([ds[:2], ds[:2]]), ds[:4].map(label=bl.Cast("int32")), ds[:4].cache():
        assert bl.Loader(part, 4, batch_ops=[bl.CutMix()]).peek()["label"].shape == (4, 6)


def test_labels_that_lack_a_class_do_not_tell_how_many_there_are():
    ds = flat_images(4).assign(label=[0, 1, 3, 4])
    with pytest.raises(bl.Error, match=r"no row has the label 2.*num_classes=5"):
        bl.Loader(ds, 4, batch_ops=[bl.MixUp()])
    assert bl.Loader(ds, 4, batch_ops=[bl.MixUp(num_classes=7)]).peek()["label"].shape == (4, 7)


def test_class_numbers_that_are_floats_are_told_to_be_cast():
    ds = flat_images(4).map(label=bl.Cast("float32"))
    with pytest.raises(bl.Error, match=r'label=bl.Cast\("int64"\)'):
        bl.Loader(ds, 4, batch_ops=[bl.CutMix(1, 4)])
    assert_labels_match(bl.Loader(ds.map(label=bl.Cast("int64")), 4, batch_ops=[bl.CutMix(1, 4)]).peek())
