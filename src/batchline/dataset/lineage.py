"""What lies behind a field: the ops that a row goes through, and the field as it was before them."""

from collections.abc import Iterator, Sequence
from typing import Any

from batchline.codecs.media import MEDIA
from batchline.core.column import Column, inputs_of, pickle_call, walk
from batchline.core.rows import Keys, Rows
from batchline.core.views import SwappedSources, View
from batchline.ops.functions.samples import SampleField
from batchline.ops.sharing import AfterSharedRead
from batchline.ops.video.framewise import Framewise
from batchline.storage.blobs import Blobs


class NoOriginalError(Exception):
    """A function on whole samples made the field, so nothing stands for it before that."""


def ops_of(column: Column) -> Sequence[Any]:
    """The ops that this column runs itself, in order. A pass holds several, and most columns one or none."""
    holder = getattr(column, "renderer", column)
    return getattr(holder, "ops", [op] if (op := getattr(holder, "op", None)) else [])


def has_ops(column: Column) -> bool:
    """Whether any op or function has been put on the column since it was opened."""
    return any(map(_is_step, walk(column, inputs=lambda part: () if pickle_call(part) else inputs_of(part))))


def steps_behind(column: Column, rows: Rows, keys: Keys) -> Iterator[Column]:
    """The columns of ops that one row's value passes through under this key, the last first."""
    while True:
        if pickle_call(column) or not (isinstance(column, View) or _is_step(column) or _passes_on(column)):
            return
        if _is_step(column):
            yield column
        if isinstance(column, Framewise):
            yield from reversed(column.links)
        if isinstance(column, View):
            column, rows, keys, _ = column.route(rows, keys)[0]
        elif isinstance(column, AfterSharedRead):  # its results may have several rows for each of its own
            results = column.inputs[1]
            column, rows = results, rows * (len(results) // len(column))
        elif isinstance(column, SampleField):
            yield column.inputs[0]
            if (given := _given_for(column)) is None:
                return
            column = given
        else:
            column = inputs_of(column)[0]


def before_ops(column: Column) -> Column:
    """The same rows without their ops. A function that makes media from text or numbers counts as reading it."""
    found: dict[Column, Column] = {}

    def stripped(column: Column) -> Column:
        while has_ops(column) and not isinstance(column, View):
            if not (_is_step(column) or _passes_on(column)) or _makes_media(column):
                return column
            if (given := _given_for(column) if isinstance(column, SampleField) else inputs_of(column)[0]) is None:
                raise NoOriginalError
            column = given
        if has_ops(column) and column not in found:
            found[column] = SwappedSources(column, stripped)
        return found.get(column, column)

    return stripped(column)


def _is_step(column: Column) -> bool:
    is_of_ops = type(column).__module__.startswith("batchline.ops.") or isinstance(column, AfterSharedRead)
    return is_of_ops and not (isinstance(column, Blobs) or pickle_call(column))


def _passes_on(column: Column) -> bool:
    """As a cache or a check does."""
    inputs = inputs_of(column)
    return len(inputs) == 1 and (inputs[0].field, len(inputs[0])) == (column.field, len(column))


def _makes_media(column: Column) -> bool:
    if isinstance(column, SampleField):  # its fields stay together, since boxes may mark the picture that it made
        given = inputs_of(column.inputs[0])
        return not any(map(_has_extent, given))
    return column.field.kind in MEDIA and not _has_extent(inputs_of(column)[0])


def _has_extent(column: Column) -> bool:
    return column.field.is_numeric and bool(column.field.shape)


def _given_for(column: SampleField) -> Column | None:
    """The input of a sample function that one of its results comes from, as far as names and kinds tell."""
    function: Any = column.inputs[0]
    given: dict[str, Column] = dict(zip(function.names, function.inputs, strict=True))
    if column.passed_on is not None:
        return list(given.values())[column.passed_on]
    alike = [own for own in given.values() if own.field.kind in MEDIA] if len(column.field.shape) > 1 else []
    is_media = column.field.kind in MEDIA or len(column.field.shape) > 2
    return given.get(column.name, alike[0] if is_media and len(alike) == 1 else None)
