"""Iterators over a Loader, and over arrays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from batchline.core.errors import Error, unknown_name
from batchline.dataiter.protocol import DataBatch, DataDesc, DataIter, refuse_unknown
from batchline.dataset.dataset import Dataset
from batchline.loader.batches import MASK
from batchline.loader.loader import Loader

LAST_BATCH_MODES = ("pad", "discard", "roll_over")


class LoaderIter(DataIter):
    """Gives a Loader's batches by MXNet's protocol.

    Args:
        loader: Any `bl.Loader`.
        data: The name or names of the fields that are inputs.
        label: The name or names of those that are labels.

    >>> loader = bl.Loader(bl.Dataset({"x": np.zeros((8, 3)), "y": np.arange(8)}), 4)
    >>> next(bl.dataiter.LoaderIter(loader, data="x", label="y"))
    DataBatch: data shapes: [(4, 3)] label shapes: [(4,)]
    """

    layout = "NCHW"

    def __init__(self, loader: Loader, data: str | Sequence[str], label: str | Sequence[str] | None = None) -> None:
        super().__init__(loader.batch_size)
        self._data, self._label = ([names] if isinstance(names, str) else list(names or ()) for names in (data, label))
        for name in self._data + self._label:
            if name not in loader.names:
                raise unknown_name("field", name, loader.names)
        self.loader = loader
        self.default_bucket_key = None if loader.bucket_lengths is None else loader.bucket_lengths[-1]
        self.provide_data, self.provide_label = self._descs_of(self._data), self._descs_of(self._label)
        shapes = [desc.shape for desc in self.provide_data + self.provide_label]
        self._has_one_shape = loader.buckets is None and not any(None in shape for shape in shapes)
        self._batches: Iterator[Any] | None = None

    def reset(self) -> None:
        """Start the next epoch."""
        self._batches = None

    def iter_next(self) -> bool:
        self._batches = self._batches or iter(self.loader)
        for batch in self._batches:
            self._latest_batch = self._as_data_batch(self.loader.batch_rows, batch)
            return True
        return False

    def _as_data_batch(self, rows: Any, batch: Any) -> DataBatch:
        if isinstance(batch, tuple):
            batch = dict(zip(self.loader.names, batch, strict=True))
        pad = 0 if MASK not in batch else len(rows) - int(batch[MASK].sum())
        if pad and batch[MASK][-pad:].any():  # skipped rows: `pad` counts from the end, so move them there
            order = np.argsort(np.logical_not(batch[MASK].tolist()), kind="stable")
            rows = rows[order]
            batch = {name: [v[at] for at in order] if isinstance(v, list) else v[order] for name, v in batch.items()}
        data, label = [batch[name] for name in self._data], [batch[name] for name in self._label]
        if self._has_one_shape and len(rows) == self.batch_size:
            return DataBatch(data, label, pad, rows, None, self.provide_data, self.provide_label)
        bucketed = None if self.loader.buckets is None else batch.get(self.loader.buckets.field)
        key = None if bucketed is None else bucketed.shape[1]
        return DataBatch(
            data, label, pad, rows, key, _shaped_as(self.provide_data, data), _shaped_as(self.provide_label, label)
        )

    def _descs_of(self, names: list[str]) -> list[DataDesc]:
        fields, buckets = self.loader.dataset.fields, self.loader.buckets
        descs = []
        for name in names:
            field = fields.get(name)
            shape = field.shape if field else ()
            if buckets and name == buckets.field:
                shape = (self.default_bucket_key, *shape[1:])
            elif field and field.padding and field.padding.length:
                shape = (field.padding.length, *shape[1:])
            dtype = field.dtype if field else np.dtype(bool if name == MASK else np.int64)
            descs.append(DataDesc(name, (self.batch_size, *shape), dtype, self.layout))
        return descs


def _shaped_as(descs: list[DataDesc], arrays: list[Any]) -> list[DataDesc]:
    shapes = (tuple(getattr(array, "shape", [len(array)])) for array in arrays)
    return [DataDesc(desc.name, shape, desc.dtype, desc.layout) for desc, shape in zip(descs, shapes, strict=True)]


class NDArrayIter(LoaderIter):
    """Gives batches of arrays. Memmaps and h5py datasets stay on disk.

    Args:
        data: An array, or a list or dict of them, with the rows along the first axis.
        label: The same, for labels.
        batch_size: The rows in a batch.
        shuffle: Whether each epoch has a new random order.
        last_batch_handle: What a short last batch does: "pad", "discard", or "roll_over" into the next epoch.
        data_name: The name of inputs that are not in a dict.
        label_name: The same, for labels.
        layout: The layout that the descriptions state. It must begin with "N".
        seed: The seed of the shuffle. By default it is drawn from `np.random`, as in MXNet.

    >>> [batch.pad for batch in bl.dataiter.NDArrayIter(np.zeros((10, 3)), np.arange(10), batch_size=4)]
    [0, 0, 2]
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
        *,
        seed: int | None = None,
        **unknown: Any,
    ) -> None:
        refuse_unknown(self, unknown)
        if last_batch_handle not in LAST_BATCH_MODES:
            raise unknown_name("last_batch_handle", last_batch_handle, LAST_BATCH_MODES)
        if DataDesc.get_batch_axis(layout) != 0:
            raise Error(f"Rows are taken along the first axis, so the layout must begin with N, not be {layout!r}.")
        inputs, labels = _arrays_by_name(data, data_name), _arrays_by_name(label, label_name)
        if not inputs:
            raise Error("NDArrayIter needs at least one data array.")
        # The prefixes keep a shared name apart, and keep an array named "label" from becoming int64.
        columns = {f"data {name}": array for name, array in inputs.items()}
        columns |= {f"label {name}": array for name, array in labels.items()}
        self.layout, self.shuffle, self.last_batch_handle = layout, shuffle, last_batch_handle
        self._dataset, self.batch_size = Dataset(columns), batch_size
        self._seed = seed if seed is not None else int(np.random.randint(2**31)) if shuffle else 0
        self.num_data, self._is_exhausted = len(self._dataset), False
        super().__init__(self._new_loader(), list(columns)[: len(inputs)], list(columns)[len(inputs) :])
        self.provide_data = renamed(self.provide_data, list(inputs))
        self.provide_label = renamed(self.provide_label, list(labels))

    def iter_next(self) -> bool:
        self._is_exhausted = not super().iter_next()
        return not self._is_exhausted

    def reset(self) -> None:
        """Start the next epoch. Rows roll over into it only from an epoch that ran to its end."""
        if self.last_batch_handle == "roll_over" and not self._is_exhausted:
            self.hard_reset()
        self._batches, self._is_exhausted = None, False

    def hard_reset(self) -> None:
        """Start the next epoch without any rows that would roll over."""
        self._seed += 1 << 32
        self.loader, self._batches, self._is_exhausted = self._new_loader(), None, False

    def _new_loader(self) -> Loader:
        last: Any = self.last_batch_handle
        return Loader(self._dataset, self.batch_size, shuffle=self.shuffle, seed=self._seed, last=last, shard=False)


def _arrays_by_name(arrays: Any, default_name: str) -> dict[str, Any]:
    if isinstance(arrays, Mapping):
        return {name: arrays[name] for name in sorted(arrays)}
    arrays = [] if arrays is None else arrays if isinstance(arrays, list | tuple) else [arrays]
    return {default_name if len(arrays) == 1 else f"_{at}_{default_name}": array for at, array in enumerate(arrays)}


def renamed(descs: list[DataDesc], names: list[str]) -> list[DataDesc]:
    """The descriptions under other names."""
    return [DataDesc(name, desc.shape, desc.dtype, desc.layout) for desc, name in zip(descs, names, strict=True)]
