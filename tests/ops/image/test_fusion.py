"""A list of ops gives the same bits as its ops run one by one, wherever the pixels come from."""

import pickle
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import batchline as bl
from batchline.core import buffers, jit
from batchline.core.column import DerivedColumn, walk
from batchline.core.hashing import RandomStep
from batchline.ops.base import Op
from batchline.ops.image.fusion import ImagePass
from tests.ops.image.pictures import encoded, mapped, noise, run, stored


class _Copied(DerivedColumn):
    def __init__(self, column):
        super().__init__([column], column.field)

    def read(self, rows, keys):
        return self.inputs[0].read(rows, keys)


class Boundary(Op):
    """Makes the next op start from finished pixels."""

    def attach(self, column, step):
        return _Copied(column)


side = st.integers(1, 70)
size = st.tuples(side, side)
interpolation = st.sampled_from(["bilinear", "bicubic", "nearest", "nearest-exact"])
padding_mode = st.sampled_from(["constant", "edge", "reflect", "symmetric"])
op = st.one_of(
    st.builds(bl.Resize, size | st.integers(4, 40), interpolation, antialias=st.booleans()),
    st.builds(bl.RandomResizedCrop, size, interpolation=interpolation),
    st.builds(bl.CenterCrop, size),
    st.builds(bl.RandomCrop, st.integers(1, 20)),
    st.builds(bl.RandomCrop, size, st.tuples(*[st.integers(0, 9)] * 4), st.just(True), st.just(7), padding_mode),
    st.sampled_from([bl.RandomFlip(), bl.RandomFlip(1), bl.ChannelsFirst(), bl.Normalize(0.4, 0.3)]),
    st.sampled_from([bl.RandomFlip(), bl.Invert(), bl.Grayscale(3), bl.RandomErasing(), bl.RandomAffine(20)]),
)

IMAGES = noise(4, 37, 53, 3)
VARIED = [noise(90, 140, 3), noise(131, 77, 3), noise(23, 21, 3)]
SOURCES = {
    "interleaved": stored(IMAGES),
    "planar": stored(IMAGES.transpose(0, 3, 1, 2).copy().transpose(0, 2, 3, 1)),
    "transposed": stored(IMAGES.transpose(0, 3, 2, 1).copy().transpose(0, 3, 2, 1)),
    "reversed": stored(IMAGES[:, ::-1, ::-2, ::-1]),
    "wide integers": stored(IMAGES.astype(np.int64) * (2**50 + 1)),
    "gray": stored(IMAGES[..., 0].copy()),
    "unaligned floats": stored(
        np.frombuffer(b"x" + IMAGES.astype("f4").tobytes(), "f4", offset=1).reshape(IMAGES.shape)
    ),
    "jittered": mapped(encoded(VARIED), bl.RandomFlip(), bl.ColorJitter(0.3)),
    "jpeg": encoded(VARIED, "JPEG"),
    "joined": bl.concat([bl.Dataset({"image": part}) for part in (encoded(VARIED), stored(IMAGES))])[[5, 0, 3, 2]][
        "image"
    ],
}


@pytest.mark.parametrize("source", SOURCES)
@settings(max_examples=100)
@given(st.lists(op, min_size=1, max_size=5))
def test_fused_equals_unfused(source, ops):
    try:
        unfused = run(SOURCES[source], *(step for op in ops for step in (Boundary(), op)))
    except bl.Error as error:
        assume("too small" not in str(error) and not re.search("from 0 to 1|unsigned", str(error)))
        raise
    column = mapped(SOURCES[source], *ops)
    for ours, theirs in zip(column[:], unfused, strict=True):
        assert ours.dtype == theirs.dtype == column.field.dtype
        assert ours.shape == theirs.shape
        assert all(size in (None, actual) for size, actual in zip(column.field.shape, ours.shape, strict=True))
        assert ours.flags.c_contiguous
        assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize(
    "geometry",
    [
        [bl.RandomCrop(32, padding=4), bl.RandomFlip()],
        [bl.RandomFlip(), bl.RandomResizedCrop(24)],
        [bl.Resize(26), bl.CenterCrop(24)],
    ],
)
def test_usual_recipes_are_one_pass(geometry):
    column = mapped(SOURCES["jpeg"], *geometry, bl.Normalize(), bl.ChannelsFirst())
    assert sum(isinstance(part, ImagePass) for part in walk(column)) == 1


def test_a_row_does_not_depend_on_its_batch():
    images = encoded([noise(20 + i, 90 - i, 3, seed=i) for i in range(70)])
    column = mapped(images, bl.RandomResizedCrop(20), bl.RandomAffine(9), bl.ColorJitter(0.3), bl.RandomErasing())
    assert np.array_equal(column[:], [column[i] for i in range(70)])
    assert np.array_equal(column[:], pickle.loads(pickle.dumps(column))[:])
    assert column[:0].shape == (0, 20, 20, 3)


def test_each_epoch_draws_anew_and_the_source_is_untouched():
    images = IMAGES.copy()
    ds = bl.Dataset({"image": images}).map(image=[bl.Invert(), bl.ColorJitter(0.5), bl.RandomCrop(20)])
    loader = bl.Loader(ds, 4)
    first, second = (batch for _ in range(2) for batch in loader)
    assert not np.array_equal(first["image"], second["image"])
    assert np.array_equal(images, IMAGES)


EVERY_OP = [
    bl.Axes("HWC"),
    bl.CenterCrop((40, 9)),
    bl.ChannelsFirst(),
    bl.ColorJitter(0.4, 0.4, 0.4, 0.1),
    bl.Grayscale(),
    bl.Invert(),
    bl.Normalize((0.1, 0.2, 0.3), 0.7),
    bl.RandomAffine(20, interpolation="bilinear"),
    bl.RandomCrop(30, padding=3),
    bl.RandomErasing(value="random"),
    bl.RandomFlip(),
    bl.RandomResizedCrop(3),
    bl.Resize(20),
]


@pytest.mark.parametrize("op", EVERY_OP)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float16])
def test_apply_on_some_rows_gives_what_the_column_does(op, dtype):
    images, step = noise(9, 37, 53, 3, dtype=dtype), RandomStep("test")
    rows, keys = np.arange(9), np.arange(9, dtype=np.uint64)
    given = stored(images)
    column = op.attach(given, step)
    whole = column.read(rows, keys)
    assert column.field == op.output(given.field)
    assert column.steps == ((step,) if op.is_random else ()) or not column.inputs
    assert not op.keeps_lengths or whole.shape[1] == 37
    for field in (given.field, given.field.replace(shape=(None, None, 3))):
        for some in (slice(1, None, 3), slice(0)):
            out = op.apply(images.copy()[some], field, step.seeds(rows, keys)[some] if op.is_random else None)
            assert out.dtype == whole.dtype and np.array_equal(out, whole[some])
    if op.is_random:
        other = RandomStep("another")
        redrawn = column.replace(steps=(other,)).read(rows, keys)
        assert np.array_equal(redrawn, op.attach(given, other).read(rows, keys))
        assert not np.array_equal(redrawn, whole)


@pytest.mark.parametrize("threads", [1, 8, None])
@pytest.mark.parametrize(
    "ops", [[bl.ColorJitter(0.4, 0.4)], [bl.RandomFlip(), bl.Invert(), bl.RandomErasing(), bl.Cast("uint8")]]
)
def test_large_photos_are_held_a_few_at_a_time(ops, threads, monkeypatch):
    """The first picture is small, so that it says nothing about the others."""
    monkeypatch.setattr(buffers, "SMALLEST_BYTES", 1 << 40)  # tracemalloc does not see the pool's memory
    monkeypatch.setattr(jit, "forced", True)
    photo = np.zeros((1500, 2000, 3), np.uint8)
    files = bl.Dataset({"image": encoded([photo[:9, :9], photo], "JPEG")})
    ds = files[[0] + [1] * 47].map(image=[*ops, bl.Resize((8, 8))])
    assert ds["image"][:4].shape == (4, 8, 8, 3)  # loads the kernels
    tracemalloc.start()
    try:
        batches = [ds[:]["image"][:]] if threads is None else list(bl.Loader(ds, 48 // threads, threads=threads))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(batches) == (threads or 1)
    assert photo.nbytes < peak < (threads or 1) * (3 if len(ops) == 1 else 5) * photo.nbytes
