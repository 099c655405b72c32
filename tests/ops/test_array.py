import numpy as np
import pytest

import batchline as bl

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 4, 5, 3), np.uint8)


@pytest.fixture
def ds():
    return bl.Dataset({"image": IMAGES, "label": [0, 1, 2, 0, 1, 2]})


def test_cast_reshape_and_one_hot(ds):
    mapped = ds.map(image=[bl.Cast("float16"), bl.Reshape(-1, 3)], label=bl.OneHot(3))
    assert (mapped.fields["image"].dtype, mapped.fields["image"].shape) == (np.float16, (20, 3))
    assert np.array_equal(mapped["image"], IMAGES.reshape(6, 20, 3))
    assert np.array_equal(mapped["label"], np.eye(3)[[0, 1, 2, 0, 1, 2]])


def test_raw_bytes_become_images():
    ds = bl.Dataset({"raw": [image.tobytes() for image in IMAGES]}).map(raw=[bl.Cast("uint8"), bl.Reshape((4, 5, 3))])
    assert ds.fields["raw"].kind == "image"
    assert np.array_equal(ds["raw"], IMAGES)
    assert bl.Dataset({"raw": [b"\1\2"]}).map(raw=bl.Cast(">u2"))[0]["raw"].tolist() == [258]


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        ({"image": bl.Reshape(7, 7)}, "60 values cannot take"),
        ({"image": bl.Cast("text")}, "not a NumPy number"),
        ({"label": bl.OneHot()}, r"OneHot\(10\)"),
        ({"label": bl.Pad()}, "no length"),
        ({"image": [bl.Pad(), bl.Cast("f4")]}, "last op"),
        ({"image": bl.Pad(value=-1)}, "cannot hold"),
        ({"image": bl.RandomFlip}, "is a class"),
        ({"image": lambda image: None}, "not None"),
    ],
)
def test_an_op_that_does_not_fit_fails_in_map(ds, ops, message):
    with pytest.raises(bl.Error, match=message):
        ds.map(**ops)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (bl.OneHot(2), "Row 2, field 'label': the label 2"),
        ([lambda y: y * 100, bl.Cast("int8")], "Row 2.*cannot hold"),
        (lambda y: y / 4 if y else y, "Row 1.*cannot hold"),
        (lambda y: np.zeros(y + 1), r"Row 1.*bl.Pad\(\)"),
    ],
)
def test_a_value_is_never_bent_to_fit(ds, op, message):
    with pytest.raises(bl.Error, match=message):
        list(bl.Loader(ds.map(label=op), 6))


def test_a_callable_gets_writable_arrays_and_is_probed_once(ds):
    calls = []

    def blank_top(image):
        calls.append(1)
        image[0] = 0
        return image[:, :2]

    mapped = ds.map(image=blank_top)
    assert (len(calls), mapped.fields["image"].shape, mapped.fields["image"].kind) == (1, (4, 2, 3), "image")
    assert not mapped[1]["image"][0].any() and ds[1]["image"][0].any()


def test_rng_is_fixed_for_a_sample_and_fresh_each_epoch(ds):
    mapped = ds.map(label=bl.Apply(lambda _, rng: rng.random(), rng=True))
    assert mapped[2]["label"] == mapped[2]["label"] == mapped[1:][1]["label"]
    loader = bl.Loader(mapped, 6)
    assert len({draw for _ in range(3) for batch in loader for draw in batch["label"]}) == 18


def test_a_batched_callable_sees_exactly_the_batches():
    ds = bl.Dataset({"x": np.arange(1000.0)}).map(x=bl.Apply(lambda x: x - x.mean(), batched=True))
    assert {tuple(batch["x"]) for batch in bl.Loader(ds, 2)} == {(-0.5, 0.5)}


def test_torchvisions_functions_need_pil_and_its_transforms_do_not(ds):
    transforms = pytest.importorskip("torchvision.transforms.v2")
    transform, function = transforms.RandomVerticalFlip(1), transforms.functional.vertical_flip
    with pytest.raises(bl.Error, match="pil=True"):
        ds.map(image=[function])
    for step in transform, bl.Apply(transform, pil=True), bl.Apply(function, pil=True):
        assert np.array_equal(ds.map(image=[step])["image"], IMAGES[:, ::-1])


def test_a_sample_function_runs_once_a_row(ds):
    calls = []

    def describe(sample):
        calls.append(1)
        return {**sample, "text": f"class {sample['label']}", "mean": sample["image"].mean()}

    mapped = ds.map(describe)
    calls.clear()
    (batch,) = bl.Loader(mapped, 6)
    assert len(calls) == 6
    assert mapped.fields["label"].kind == "class" and batch["text"][2] == "class 2"
    assert np.allclose(batch["mean"], IMAGES.mean(axis=(1, 2, 3)))


def test_tokens_from_text_are_padded():
    ds = bl.Dataset({"words": ["a", "abc", "ab"]}).map(words=[lambda text: list(text.encode()), bl.Pad(4, -1)])
    (batch,) = bl.Loader(ds, 3)
    assert batch["words"].tolist() == [[97, -1, -1, -1], [97, 98, 99, -1], [97, 98, -1, -1]]
    assert batch["words_length"].tolist() == [1, 3, 2]


def test_a_cast_to_a_narrower_float_does_not_overflow_silently():
    ds = bl.Dataset({"x": [np.inf, 1e10]}).map(x=bl.Cast("float16"))
    assert ds[0]["x"] == np.inf
    with pytest.raises(bl.Error, match=r"Row 1.*float16 cannot hold"):
        ds[1]


def test_a_normalised_picture_is_not_cast_to_black():
    ds = bl.Dataset({"image": np.full((2, 4, 4), 200, np.uint8)}).map(image=bl.Normalize())
    with pytest.raises(bl.Error, match="does not scale"):
        ds.map(image=bl.Cast("uint8"))
    assert ds.map(image=[lambda x: np.rint(x * 255), bl.Cast("uint8")])[0]["image"].max() == 200
