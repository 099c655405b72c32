"""From a Loader's `shuffle`, `weights` and `order` to the Order of its dataset."""

from typing import Any

import numpy as np

from batchline.core.column import Column, inputs_of, stored_in, walk
from batchline.core.errors import Error
from batchline.core.grouping import RowGroups, code_counts, value_codes
from batchline.core.rows import Rows, chunks, fixed_keys
from batchline.core.views import Take, stored_rows
from batchline.dataset.combine import ConcatIds
from batchline.dataset.dataset import Dataset
from batchline.dataset.pairing import Partners
from batchline.loader.weights import label_name, row_weights
from batchline.ops.array import OneHot
from batchline.ops.base import OpColumn
from batchline.order.grouped import ClassGroups, FileBlocks, MixedParts
from batchline.order.orders import EachRowOnce, Order, Repeated, Weighted
from batchline.order.sampling import Blocks, Mix, PerClass, Repeat, Sampling


def order_for(
    ds: Dataset, batch_size: int, order: Sampling | None, *, shuffle: bool | None, weights: Any, is_bucketed: bool
) -> Order:
    """Raises for arguments that contradict each other."""
    if order is not None:
        _refuse_conflicts(order, shuffle, weights, is_bucketed)
    if not len(ds):
        return EachRowOnce(0, bool(shuffle))
    if isinstance(order, PerClass):
        return _class_groups(ds, order, batch_size)
    if isinstance(order, Mix):
        return MixedParts(_parts(ds, order), order.shares)
    if isinstance(order, Blocks):
        return FileBlocks(_files(ds), order.files)
    chosen = EachRowOnce(len(ds), bool(shuffle or order)) if weights is None else Weighted(row_weights(ds, weights))
    return chosen if order is None else Repeated(chosen, order.times)


def _refuse_conflicts(order: Any, shuffle: bool | None, weights: Any, is_bucketed: bool) -> None:
    if not isinstance(order, Sampling):
        raise Error(
            f"order must be like bl.PerClass(4), bl.Repeat(3), bl.Mix([0.7, 0.3]) or bl.Blocks(8), not {order!r:.80}. "
            "For a plain shuffle pass shuffle=True, and for rows in an order of your own, ds[rows]."
        )
    name = type(order).__name__
    if shuffle is not None and not shuffle:
        raise Error(f"bl.{name} is a random order, so leave out shuffle=False. To replay it, pass seed=0.")
    if weights is not None and not isinstance(order, Repeat):
        raise Error(f"bl.{name} and weights both decide how often each row comes. Leave one out.")
    if is_bucketed and isinstance(order, PerClass | Blocks):
        groups = "classes" if isinstance(order, PerClass) else "files"
        raise Error(
            f"Buckets would regroup by length the rows that bl.{name} keeps together by their {groups}. Leave out "
            "buckets=, and each batch is padded to its longest row; or pass shuffle=True in place of the order."
        )


def _class_groups(ds: Dataset, order: PerClass, batch_size: int) -> ClassGroups:
    size = order.rows
    if batch_size % size:
        raise Error(
            f"bl.PerClass({size}) needs a batch_size that is a multiple of {size}, such as "
            f"{-(-batch_size // size) * size}, not {batch_size}."
        )
    remedy = f'Name the field: bl.PerClass({size}, field="speaker").'
    name = order.field or ("label" if "label" in ds else label_name(ds, "bl.PerClass", remedy))
    column = ds[name]
    if isinstance(column, OpColumn) and isinstance(column.op, OneHot):
        column = column.inputs[0]
    if column.field.shape or column.traits.is_random:
        raise Error(
            f"bl.PerClass needs one fixed value a row, which {name!r} ({column.field}) is not. {remedy} "
            "If a function of yours makes it, declare that repeatable with bl.Apply(function, pure=True). If one only "
            f"passes it on, put it back: ds.map(function).assign({name}=ds[{name!r}])."
        )
    codes, sizes = value_codes(column)
    if column.field.kind == "class" and column[row := int(codes.argmin())] < 0:
        raise Error(
            f"Row {row} has no label, so it is in no class. Leave such rows out: ds[np.asarray(ds[{name!r}]) >= 0]."
        )
    if len(sizes) * size < batch_size:
        raise Error(
            f"A batch of {batch_size} needs {batch_size // size} classes of {size} rows each, and {name!r} has "
            f"{len(sizes)}. Pass a batch_size of at most {len(sizes) * size}, or take more rows of each class."
        )
    return ClassGroups(RowGroups(sizes, codes), size, batch_size)


def _parts(ds: Dataset, order: Mix) -> RowGroups:
    """The rows by the part of the latest `bl.concat` that they come from."""
    ids, takes = ds.ids, []
    while isinstance(ids, Take):
        takes.append(ids)
        ids = ids.inputs[0]
    if not isinstance(ids, ConcatIds):
        raise Error(
            "bl.Mix draws from the parts of a concatenation, as in bl.Loader(bl.concat([a, b]), 64, "
            "order=bl.Mix([0.7, 0.3])). With bl.pack, pack each part first."
        )
    if (count := len(ids.parts)) != len(order.shares):
        raise Error(f"bl.Mix has {len(order.shares)} shares, and bl.concat was given {count} datasets. Give one each.")
    codes = np.empty(len(ds), np.min_scalar_type(count)) if takes else None
    for part in chunks(len(ds)) if codes is not None else ():
        rows = np.arange(part.start, part.stop)
        for take in takes:
            rows = take.route(rows, fixed_keys(len(rows)))[0].rows
        codes[part] = ids.parts.numbers(rows)  # type: ignore[index]
    sizes = np.diff(ids.parts.starts) if codes is None else code_counts(codes, count)
    for number in np.flatnonzero((sizes == 0) & (np.array(order.shares) > 0)):
        raise Error(f"Part {number} of the concatenation has no rows. Give it the share 0 in bl.Mix.")
    return RowGroups(sizes, codes)


def _files(ds: Dataset) -> RowGroups:
    """The rows by their file, in the field that has the most. Rows that share no file with others count as one."""
    fixed = [column for column in ds.columns.values() if not any(isinstance(part, Partners) for part in walk(column))]
    column = max(fixed or ds.columns.values(), key=lambda column: sum(map(_file_count, _stored(column))))
    firsts, total = {}, 0
    for source in sorted(_stored(column), key=_file_count):  # of several that one row reads, the last decides
        firsts[source], total = total, total + max(1, _file_count(source))
    codes = np.zeros(len(ds), np.min_scalar_type(total))
    for part in chunks(len(ds)):
        rows = np.arange(part.start, part.stop)
        for source, own, _, slots in sorted(
            stored_rows(column, rows, fixed_keys(len(rows))), key=lambda s: firsts[s[0]]
        ):
            files = stored_in(source)
            codes[part][slots] = firsts[source] + (files.numbers(own).astype(np.int64) if files else 0)
    sizes: Rows = code_counts(codes, total)
    numbers = ((sizes > 0).cumsum() - 1).astype(codes.dtype)  # files that have no row left take no turn
    for part in chunks(len(ds)):
        codes[part] = numbers[codes[part]]
    return RowGroups(sizes[sizes > 0], codes)


def _stored(column: Column) -> list[Column]:
    return [part for part in walk(column) if not inputs_of(part)]


def _file_count(stored: Column) -> int:
    files = stored_in(stored)
    return len(files.files) if files else 0
