"""What lies behind a field: the ops that a row goes through, and the field as it was before them."""

from collections.abc import Iterator, Sequence
from typing import Any

from batchline.codecs.media import MEDIA
from batchline.core.column import Column, DerivedColumn, inputs_of, pickle_call, walk
from batchline.core.field import Field
from batchline.core.rows import Keys, Rows
from batchline.core.views import Concat, Retyped, SwappedSources, View
from batchline.ops.functions.samples import SampleField
from batchline.ops.sharing import AfterSharedRead
from batchline.ops.video.framewise import Framewise
from batchline.storage.blobs import Blobs


def ops_of(column: Column) -> Sequence[Any]:
    """The ops that this column runs itself, in order. A pass holds several, and most columns one or none."""
    holder = getattr(column, "renderer", column)
    return getattr(holder, "ops", [op] if (op := getattr(holder, "op", None)) else [])


def has_ops(column: Column) -> bool:
    """Whether any op or function has been put on the column since it was opened."""
    return any(map(_is_step, walk(column, inputs=_inputs_since_opening)))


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


def before_ops(column: Column) -> Column | None:
    """The same rows without their ops. A function that makes media from text or numbers counts as reading it.

    None if no field stands for this one before them, as when a function on whole samples added it.
    """
    before: dict[Column, Column | None] = {}
    for part in walk(column, inputs=_inputs_since_opening):
        if not _is_step(part):
            before[part] = _rebuilt(part, [before[own] for own in _inputs_since_opening(part)])
        elif _makes_media(part):
            before[part] = part
        else:
            given = _given_for(part) if isinstance(part, SampleField) else inputs_of(part)[0]
            before[part] = None if given is None else before[given]
    return before[column]


def is_media(field: Field) -> bool:
    """Pictures of floats, and stacks of pictures, may be of the kind "array"."""
    return field.kind in MEDIA or (field.kind == "array" and len(field.shape) > 2)


def _rebuilt(column: Column, inputs_before: list[Column | None]) -> Column | None:
    """A column that is no op, over its inputs as they were before theirs. One that decodes or converts stays."""
    inputs, parts = _inputs_since_opening(column), tuple(part for part in inputs_before if part is not None)
    if inputs and isinstance(column, Retyped) and (inputs[0].field.kind, column.field.kind) == ("mask", "image"):
        return inputs_before[0]  # geometric ops take a mask for a picture
    if parts == inputs or not isinstance(column, DerivedColumn) or isinstance(column, SwappedSources):
        return column
    is_view = isinstance(column, View)
    if len(parts) < len(inputs):
        return None if is_view or _passes_on(column) else column
    given, part = inputs[0].field, parts[0]
    if isinstance(column, Retyped):
        return Retyped(part, column.field) if part.field == given else part
    if is_view:
        field = _common_field(parts)
        return None if field is None else column.replace(inputs=parts, field=field)
    if _passes_on(column):
        return part
    renumbers = given.classes and (part.field.classes, len(part)) == (given.classes, len(column))  # for `concat`
    return column.replace(inputs=parts) if renumbers else column


def _common_field(parts: Sequence[Column]) -> Field | None:
    """The parts of a `concat` may be alike only after their ops. Each clip of sound states its own format."""
    fields = [part.field for part in parts]
    others = [own for own in fields if own.kind != "audio"]
    layouts = {(own.dtype, len(own.shape), bool(own.channels_first), *(own.classes or ())) for own in others}
    rate = fields[0].rate if len({own.rate for own in fields}) == 1 else None
    return Concat(parts).field.replace(rate=rate) if len(layouts) < 2 else None


def _inputs_since_opening(column: Column) -> tuple[Column, ...]:
    return () if pickle_call(column) else inputs_of(column)


def _is_step(column: Column) -> bool:
    is_of_ops = type(column).__module__.startswith("batchline.ops.") or isinstance(column, AfterSharedRead)
    return is_of_ops and not (isinstance(column, Blobs) or pickle_call(column))


def _passes_on(column: Column) -> bool:
    """As a cache or a check does."""
    inputs = inputs_of(column)
    return len(inputs) == 1 and (inputs[0].field, len(inputs[0])) == (column.field, len(column))


def _makes_media(column: Column) -> bool:
    given: Any = inputs_of(column)[0]
    if isinstance(column, SampleField):  # its fields stay together, since boxes may mark the picture that it made
        return any(map(is_media, given.result_fields)) and not any(is_media(own.field) for own in given.inputs)
    return is_media(column.field) and not (given.field.is_numeric and given.field.shape)


def _given_for(column: SampleField) -> Column | None:
    """The input of a sample function that one of its results comes from, as far as names and kinds tell."""
    function: Any = column.inputs[0]
    given: dict[str, Column] = dict(zip(function.names, function.inputs, strict=True))
    if column.passed_on is not None:
        return list(given.values())[column.passed_on]
    if column.name in given:
        return given[column.name]
    media = [name for name, own in given.items() if is_media(own.field)]
    if len(media) != 1:
        return None
    replaces_it = bool(column.field.shape) and media[0] not in function.result_names  # as an embedding does
    return given[media[0]] if replaces_it or is_media(column.field) else None
