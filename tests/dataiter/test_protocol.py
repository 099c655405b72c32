import copy
import gc
import json
import threading

import numpy as np
import pytest

import batchline as bl
from batchline.dataiter import DataBatch, DataDesc, DataIter, LoaderIter, NDArrayIter, PrefetchingIter, ResizeIter


def rows(iterator):
    return [batch.data[0].tolist() for batch in iterator]


def test_rows_match_mxnet(samples):
    cases = [json.loads(line) for line in (samples / "ndarrayiter-mxnet-1.9.1.jsonl").read_text().splitlines()]
    assert cases
    for case in cases:
        mode = case["last_batch_handle"]
        iterator = NDArrayIter(np.arange(case["n"]), batch_size=case["batch_size"], last_batch_handle=mode)
        for epoch in case["epochs"]:
            expected = [(values, values, 0 if mode == "roll_over" else pad) for values, pad in epoch]
            assert [(b.data[0].tolist(), b.index.tolist(), b.pad) for b in iterator] == expected
            assert list(iterator) == []
            iterator.reset()


def test_names_shapes_and_dtypes():
    x, y = np.zeros((6, 2), np.uint8), np.zeros(6, np.int16)
    iterator = NDArrayIter(x, y, 4)
    assert (iterator.provide_data, iterator.provide_label) == ([("data", (4, 2))], [("softmax_label", (4,))])
    assert (iterator.provide_label[0].dtype, copy.deepcopy(iterator.provide_data[0]).dtype) == (np.int16, np.uint8)
    assert [name for name, _ in NDArrayIter([x] * 11).provide_data] == [f"_{at}_data" for at in range(11)]
    named = NDArrayIter({"voice": y, "face": x}, {"label": y, "face": y})
    assert [name for name, _ in named.provide_data + named.provide_label] == ["face", "voice", "face", "label"]
    assert [array.dtype for array in next(named).label] == [np.int16, np.int16]
    assert next(NDArrayIter([x])).label == []


def test_each_reset_reshuffles_arrays_on_disk_together(tmp_path):
    h5py = pytest.importorskip("h5py")
    np.save(tmp_path / "y.npy", -np.arange(40))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = np.arange(40)
        iterator, orders = NDArrayIter(file["x"], np.load(tmp_path / "y.npy", "r"), 40, shuffle=True), set()
        for _ in range(3):
            (batch,) = iterator
            assert batch.data[0].tolist() == batch.index.tolist() == (-batch.label[0]).tolist()
            orders.add(tuple(batch.index))
            iterator.reset()
    assert len(orders) == 3


def test_rows_roll_over_only_from_a_finished_epoch():
    iterator = NDArrayIter(np.arange(5), batch_size=3, last_batch_handle="roll_over")
    next(iterator)
    iterator.reset()
    assert rows(iterator) == [[0, 1, 2]]
    iterator.hard_reset()
    assert rows(iterator) == [[0, 1, 2]]
    iterator.reset()
    assert rows(iterator) == [[3, 4, 0], [1, 2, 3]]


@pytest.mark.parametrize(
    "arguments",
    [{"label": np.arange(5)}, {"last_batch_handle": "keep"}, {"shufle": True}, {"layout": "TN"}, {"data": None}],
)
def test_mistakes_raise(arguments):
    with pytest.raises(bl.Error):
        NDArrayIter(**{"data": np.arange(4)} | arguments)


class OnlyNext(DataIter):
    provide_data, provide_label = (("data", (1,)),), ()

    def __init__(self, count=3):
        self.count, self.at = count, 0

    def reset(self):
        self.at = 0

    def next(self):
        self.at += 1
        if self.at > self.count:
            raise StopIteration
        return DataBatch([np.array([self.at])])


class OnlyGetters(DataIter):
    provide_data = (DataDesc("data", (1,)),)
    at = 0

    def reset(self):
        self.at = 0

    def iter_next(self):
        self.at += 1
        return self.at <= 3

    def getdata(self):
        return [np.array([self.at])]


@pytest.mark.parametrize("make", [OnlyNext, OnlyGetters])
def test_a_users_subclass_works_alone_and_wrapped(make):
    assert rows(make()) == [[1], [2], [3]]
    by_hand = make()
    assert by_hand.iter_next() and by_hand.getdata()[0] == 1

    resized = ResizeIter(make(), 4, reset_internal=False)
    assert rows(resized) == [[1], [2], [3], [1]]
    resized.reset()
    assert rows(resized) == [[2], [3], [1], [2]]

    both = PrefetchingIter([make(), make()], rename_data=[{"data": "face"}, {"data": "voice"}])
    assert both.provide_data == [("face", (1,)), ("voice", (1,))]
    next(both)
    for _ in range(2):
        both.reset()
        assert [[array.item() for array in batch.data] for batch in both] == [[1, 1], [2, 2], [3, 3]]


def test_prefetching_reports_failures_and_leaves_no_thread():
    class Failing(OnlyNext):
        def next(self):
            raise OSError("disk")

    before = threading.active_count()
    with pytest.raises(OSError, match="disk"):
        list(PrefetchingIter(Failing()))
    with pytest.raises(bl.Error, match="differ in length"):
        list(PrefetchingIter([OnlyNext(2), OnlyNext(3)]))
    next(PrefetchingIter(OnlyNext()))
    gc.collect()
    assert threading.active_count() == before


def test_loader_iter_describes_buckets():
    ds = bl.Dataset({"tokens": [np.ones(size, np.int32) for size in (1, 7, 2, 8, 5)], "label": np.arange(5)})
    loader = bl.Loader(ds, 2, last="pad", buckets=bl.Buckets("tokens", [2, 8]))
    iterator = LoaderIter(loader, data=["tokens", "tokens_length"], label=["label"])
    assert (iterator.default_bucket_key, iterator.provide_data) == (8, [("tokens", (2, 8)), ("tokens_length", (2,))])
    seen = [(b.bucket_key, b.provide_data[0].shape, b.index.tolist(), b.pad) for b in ResizeIter(iterator, 3)]
    assert seen == [(2, (2, 2), [0, 2], 0), (8, (2, 8), [1, 3], 0), (8, (2, 8), [4, 0], 1)]


def test_loader_iter_counts_skipped_rows_as_padding_at_the_end():
    def read(row):
        if row == 1:
            raise bl.RecordError("bad")
        return row

    batch = next(LoaderIter(bl.Loader(bl.Dataset({"x": np.arange(4)}).map(x=read), 4, on_error="skip"), "x"))
    assert (batch.data[0][:3].tolist(), batch.index[:3].tolist(), batch.pad) == ([0, 2, 3], [0, 2, 3], 1)
