"""Fusion: neighbouring crops, flips, a resize and Normalize run as one kernel, from the source into the batch."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.image import EncodedImages
from batchline.core import buffers, collate
from batchline.core.collate import AlikeRows
from batchline.core.column import Column, DerivedColumn, PreparedRows, is_in_memory, locate
from batchline.core.errors import Error
from batchline.core.field import Field
from batchline.core.hashing import RandomStep
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows
from batchline.core.scope import stage
from batchline.core.views import SourceRows, source_rows
from batchline.ops.base import Op, OpColumn
from batchline.ops.image.decoding import decoded_images, whole_images_in_groups
from batchline.ops.image.fields import FLOAT32, AxisOrder, to_dtype
from batchline.ops.image.plan import Plans
from batchline.ops.image.renderer import (
    Planner,
    Renderer,
    Rendering,
    RowSelection,
    SourceImages,
    dense_images,
    images_in_arrays,
    row_addresses,
)
from batchline.ops.sharing import SharedRows

READ_ROWS = 64  # pictures that are read at a time from a column that cannot tell their sizes first


class FusingOp(Op, ABC):
    """An image op that joins its neighbours in one `ImagePass`."""

    changes_plans = False  # whether it gives `move`

    @abstractmethod
    def output(self, field: Field) -> Field: ...

    def rendering(self, field: Field) -> Rendering:
        """What this op asks of the kernel, for images of the input `field`."""
        return Rendering()

    def move(self, plans: Plans, seeds: Any) -> None:
        """Draw each row's crop, flip or resize, and fold it into the row's plan."""

    def apply(self, batch: NDArray[Any], field: Field, seeds: Any) -> Any:
        order = AxisOrder.of(field)
        field = order.shaped(field, *order.split(batch.shape[1:], 1))
        if not (rendering := self.rendering(field)).takes(field.dtype):
            return to_dtype(self.apply(to_dtype(batch, FLOAT32), field.replace(dtype=FLOAT32), seeds), field.dtype)
        renderer = Renderer((self,), rendering, field, self.output(field))
        out = collate.blank(len(batch), renderer.field)
        if len(batch):
            plan = renderer.planner([np.ascontiguousarray(seeds)] if self.is_random else [], len(batch))
            renderer.render(
                dense_images(field, row_addresses(np.ascontiguousarray(batch)), order, plan), out, slice(None)
            )
        return out

    def attach(self, column: Column, step: Any) -> Column:
        """In place of a `RandomStep`, an op may draw from a column that holds what it does to each row."""
        field, rendering = self.output(column.field), self.rendering(column.field)
        if isinstance(step, RandomStep) and not rendering.takes(column.field.dtype):
            unfused = OpColumn(column, self, step)
            unfused.traits = unfused.traits._replace(frees_gil=True)
            return unfused
        ops, draws = (self,), [step] if self.is_random else []
        if isinstance(column, ImagePass) and (both := column.renderer.rendering.then(rendering)):
            return ImagePass(column.inputs[0], column.renderer.ops + ops, both, field, column.draws + draws)
        return ImagePass(column, ops, rendering, field, draws)


class ImagePass(DerivedColumn):
    """The results of fused ops. It reads stored pixels in place, and decodes only what the plans show."""

    def __init__(
        self,
        column: Column,
        ops: tuple[FusingOp, ...],
        rendering: Rendering,
        field: Field,
        draws: list[RandomStep | Column],
    ) -> None:
        steps = [draw for draw in draws if isinstance(draw, RandomStep)]
        super().__init__(
            [column, *(draw for draw in draws if isinstance(draw, Column))], field, steps=steps, frees_gil=True
        )
        self.is_chosen = [isinstance(draw, Column) for draw in draws]
        self.renderer = Renderer(ops, rendering, column.field, field)
        self.usual_shape: tuple[int, ...] | None = None  # where sizes may vary, and in the last batch did not
        self.stage = f"op {'+'.join(type(op).__name__ for op in ops)}"

    @property
    def draws(self) -> list[RandomStep | Column]:
        """What each random op draws from."""
        steps, choices = iter(self.steps), iter(self.inputs[1:])
        return [next(choices) if is_chosen else next(steps) for is_chosen in self.is_chosen]

    def read(self, rows: Rows, keys: Keys) -> Values:
        batch, shape = collate.blank(len(rows), self.field), self.usual_shape
        if shape and len(rows) * math.prod(shape) * self.field.dtype.itemsize <= buffers.IDLE_BYTES:  # it is a guess
            batch = AlikeRows(buffers.empty((len(rows), *shape), self.field.dtype))
        if len(rows):
            self.read_into(batch, rows, keys)
        if isinstance(batch, list) and len(rows) > 1 and not (isinstance(batch, AlikeRows) and batch.is_intact):
            self.usual_shape = batch[0].shape if len({image.shape for image in batch}) == 1 else None
        return batch

    def read_into(self, batch: NDArray[Any] | list[Any], rows: Rows, keys: Keys) -> None:
        """Render one or more rows into a list, or into a contiguous array that has just their shape."""
        with stage(self.stage):
            for _ in self._fill(batch, rows, keys):
                pass

    def read_in_groups(self, rows: Rows, keys: Keys) -> Iterator[tuple[Rows, Values]]:
        """The results a few at a time, with their positions in `rows`."""
        batch: list[Any] = [None] * len(rows)
        filling = self._fill(batch, rows, keys)
        while True:
            with stage(self.stage):
                if (part := next(filling, None)) is None:
                    return
            slots = np.arange(len(rows))[part]
            yield slots, [batch[slot] for slot in slots]
            collate.scatter(batch, slots, [None] * len(slots))

    def lengths(self, rows: Rows, keys: Keys) -> NDArray[np.int64]:
        is_kept = all(op.keeps_lengths for op in self.renderer.ops)
        return self.inputs[0].lengths(rows, keys) if is_kept else super().lengths(rows, keys)

    def prepare(self, rows: Rows, keys: Keys) -> PreparedRows | None:
        from batchline.ops.image.kernels.rendering import render

        source, *others = source_rows(self.inputs[0], rows, keys)
        if others or not (self.field.is_dense and is_in_memory(source.column)):
            return None
        if (located := locate(source.column, source.rows)) is None:
            return None
        buffers.keep_temporaries()  # a block's plans take megabytes
        images = dense_images(source.column.field, located, self.renderer.source_order, self.planner(rows, keys))
        kernel, options = render(*self.renderer.kernel_choice), self.renderer.kernel_options(images.channels)

        def read(part: slice) -> Values:
            addresses, plans = images.addresses[part], images.plans[part] if len(images.plans) > 1 else images.plans
            batch = buffers.empty((len(addresses), *self.field.shape), self.field.dtype)
            with stage(self.stage):
                starts = _row_starts(batch.ctypes.data, batch.strides[0], len(batch))
                kernel(addresses, images.strides, plans, starts, *options)
            return batch

        return read

    def planner(self, rows: Rows, keys: Keys) -> Planner:
        """A function that plans these rows, given their sizes."""
        return self.renderer.planner([seeds_from(draw, rows, keys) for draw in self.draws], len(rows))

    def _digest(self, inputs: list[str]) -> str:
        return inputs[0]

    def _fill(self, batch: NDArray[Any] | list[Any], rows: Rows, keys: Keys) -> Iterator[RowSelection]:
        """Render the rows into the batch group by group, and yield each group's slots."""
        for source in source_rows(self.inputs[0], rows, keys):
            own = slice(None) if source.slots is None else source.slots
            for images in _source_images(source, self.renderer, self.planner(rows[own], keys[own])):
                slots = images.part if source.slots is None else source.slots[images.part]
                self.renderer.render(images, batch, slots)
                del images  # before the next are decoded
                yield slots


@functools.lru_cache(maxsize=32)
def _row_starts(address: int, stride: int, count: int) -> Rows:
    """Remembered, since recycled batches come back, and `arange` gives the GIL away."""
    return np.arange(count) * stride + address


def seeds_from(draw: RandomStep | Column, rows: Rows, keys: Keys) -> Any:
    """What a random op gets for these rows."""
    return draw.read(rows, keys) if isinstance(draw, Column) else draw.seeds(rows, keys)


def _source_images(source: SourceRows, renderer: Renderer, plan: Planner) -> Iterator[SourceImages]:
    """Bring rows within the kernel's reach: where they are stored, decoded in part, or read."""
    column, rows, keys, _ = source
    order = renderer.source_order
    same_channels = order.split(column.field.shape, 1)[2] is not None
    if column.field.is_dense:
        yield dense_images(column.field, locate(column, rows) or row_addresses(column.read(rows, keys)), order, plan)
    elif same_channels and isinstance(column, EncodedImages):
        yield from decoded_images(column, rows, renderer, plan)
    else:
        groups: Iterable[tuple[Rows, Values]] = _read_in_groups(column, rows, keys)
        if isinstance(column, SharedRows):  # the kernel only reads the images, so they need no copy
            groups = [(np.arange(len(rows)), column.borrow(rows, keys))]
        for slots, values in groups:
            images = _checked(values, column.field)
            for part in [slice(None)] if same_channels else [slice(at, at + 1) for at in range(len(images))]:
                plans = plan(slots[part], np.array([order.split(image.shape, 1)[:2] for image in images[part]]))
                yield images_in_arrays(slots[part], plans, images[part], order)
            del values, images  # before the next are read


def _read_in_groups(column: Column, rows: Rows, keys: Keys) -> Iterator[tuple[Rows, Values]]:
    """Read pictures of varying size a few megabytes at a time, with their positions in `rows`."""
    positions = np.arange(len(rows))
    if column.traits.calls_user:  # it must see the rows as the other fields ask for them, or it would run again
        yield positions, column.read(rows, keys)
    elif isinstance(column, ImagePass):
        yield from column.read_in_groups(rows, keys)
    elif isinstance(column, OpColumn) and (given := column.inputs[0].field).kind == "image" and not given.is_dense:
        for source in source_rows(column.inputs[0], rows, keys):
            for part, images in _read_in_groups(*source[:3]):
                slots = part if source.slots is None else source.slots[part]
                yield slots, column.replace(inputs=(_AlreadyRead(given, images),)).read(rows[slots], keys[slots])
                del images
    elif isinstance(column, EncodedImages):
        yield from whole_images_in_groups(column, rows)
    else:
        for start in range(0, len(rows), READ_ROWS):
            slots = positions[start : start + READ_ROWS]
            yield slots, column.read(rows[slots], keys[slots])


class _AlreadyRead(Column):
    """Stands in for an op's input, to hand it one group of pictures."""

    def __init__(self, field: Field, values: Values) -> None:
        self.field, self.values = field, values

    def __len__(self) -> int:
        return len(self.values)

    def read(self, rows: Rows, keys: Keys) -> Values:
        return list(self.values)


def _checked(values: Values, field: Field) -> list[NDArray[Any]]:
    """The kernels trust the field, which for a function was inferred from one row."""
    images = list(values)
    for image in images:
        if any(size not in (None, actual) for size, actual in zip(field.shape, image.shape, strict=True)):
            raise Error(f"an image has the shape {image.shape}, where the first row promised {field.shape}.")
    return images
