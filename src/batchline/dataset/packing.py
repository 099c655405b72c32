"""`bl.pack`: documents of tokens laid end to end, and cut into rows of one length."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers, collate, scope
from batchline.core.column import Column, DerivedColumn
from batchline.core.errors import Error, whole_number
from batchline.core.field import Field
from batchline.core.hashing import digest
from batchline.core.ragged import Ragged
from batchline.core.rows import Keys, Rows, fixed_keys
from batchline.dataset.dataset import Dataset

NUMBERS = np.dtype(np.int32)


def pack(ds: Dataset, field: str, length: int) -> Dataset:
    """The rows of `field` laid end to end, and cut into rows of `length` tokens. Only the last row is padded.

    Two fields are added. `segment` numbers the documents in a row from 1, and is 0 on padding. `position` counts
    from 0 in each segment. The other fields of `ds` are left out.

    >>> bl.pack(bl.Dataset({"tokens": [[7, 8], [4, 5, 6]]}), "tokens", 4)[0]
    {'tokens': array([7, 8, 4, 5]), 'segment': array([1, 1, 2, 2], dtype=int32),
     'position': array([0, 1, 0, 1], dtype=int32)}
    """
    if not isinstance(ds, Dataset) or not isinstance(field, str):
        raise Error('bl.pack takes a Dataset, the name of a field and a length, as in bl.pack(ds, "tokens", 1024).')
    column, length = ds[field], whole_number("length", length, 1)
    if not column.field.is_numeric or not column.field.shape or None in column.field.shape[1:]:
        raise Error(
            f"bl.pack needs an array of tokens in each row, and {field!r} is {column.field}. For text, tokenize first: "
            f"ds.map({field}=bl.Apply(tokenize, pure=True))."
        )
    if column.traits.is_random:
        raise Error(
            f"{field!r} is random, so its lengths may change, and with them the number of packed rows. Put random ops "
            "after bl.pack, and declare a repeatable function as bl.Apply(function, pure=True)."
        )
    if field in ("segment", "position"):
        raise Error(f'bl.pack adds the field {field!r} itself. Rename yours: ds.rename({field}="tokens").')
    layout = PackedLayout(ds.lengths(field), length)
    return Dataset(
        {field: PackedTokens(column, layout), "segment": SegmentNumbers(layout), "position": TokenPositions(layout)}
    )


class PackedPieces(NamedTuple):
    """The parts of documents that fill some packed rows, in order. Padding is a piece of segment 0."""

    documents: Rows
    offsets: Rows  # in the document
    sizes: Rows
    segments: Rows


class PackedLayout:
    """Which documents each packed row holds. The array of their `lengths` is taken over, to hold their ends."""

    def __init__(self, lengths: Rows, length: int) -> None:
        self.ends, self.length = lengths.cumsum(out=lengths), length
        self.total = int(self.ends[-1]) if len(lengths) else 0
        self.count = -(-self.total // length)

    def pieces(self, rows: Rows) -> PackedPieces:
        """Computed once for all the fields of a batch."""
        return scope.shared((self, rows.tobytes()), lambda: self._pieces(rows))

    def _pieces(self, rows: Rows) -> PackedPieces:
        ends, lows = self.ends, rows * self.length
        firsts, lasts = ends.searchsorted(lows, "right"), ends.searchsorted(lows + self.length)
        counts = lasts - firsts + 1
        heads = counts.cumsum() - counts
        documents = np.arange(counts.sum()) + (firsts - heads).repeat(counts)
        is_padding, lows = documents == len(ends), lows.repeat(counts)
        starts = np.where(documents > 0, ends.take(documents - 1), 0)
        stops = np.where(is_padding, self.count * self.length, ends.take(documents, mode="clip"))
        begins = np.maximum(starts, lows)
        sizes = np.minimum(stops, lows + self.length) - begins
        numbers = (is_kept := sizes > 0).cumsum()  # an empty document is no segment
        segments = (numbers - numbers[heads].repeat(counts) + 1) * ~is_padding
        return PackedPieces(documents[is_kept], (begins - starts)[is_kept], sizes[is_kept], segments[is_kept])


class PackedTokens(DerivedColumn):
    """The packed rows of a column of documents."""

    def __init__(self, documents: Column, layout: PackedLayout) -> None:
        field = documents.field
        packed = field.replace(shape=(layout.length, *field.shape[1:]), padding=None)
        super().__init__(
            [documents], packed.replace(kind="array") if field.kind == "image" else packed, count=layout.count
        )
        self.layout, self.filler = layout, (field.padding.value if field.padding else field.filler) or 0

    def read(self, rows: Rows, keys: Keys) -> NDArray[Any]:
        batch = buffers.empty((len(rows), *self.field.shape), self.field.dtype)
        if not len(rows):
            return batch
        pieces, flat = self.layout.pieces(rows), batch.reshape(-1, *batch.shape[2:])
        is_real = pieces.segments > 0
        documents, offsets, sizes, _ = (part[is_real] for part in pieces)
        distinct, slots = np.unique(documents, return_inverse=True)  # a long one can fill many rows
        values, ends = self.inputs[0].read(distinct, fixed_keys(len(distinct))), self.layout.ends
        if (collate.lengths_of(values) != ends[distinct] - np.where(distinct > 0, ends[distinct - 1], 0)).any():
            raise Error("A document's length has changed since bl.pack measured it. Its function must be repeatable.")
        if isinstance(values, Ragged):
            starts = values.starts[slots] + offsets
            tokens = Ragged(values.data, starts, starts + sizes).packed().data
        else:
            spans = zip(slots.tolist(), offsets.tolist(), (offsets + sizes).tolist(), strict=True)
            tokens = np.concatenate([values[slot][start:stop] for slot, start, stop in spans])
        if len(tokens) == len(flat):
            return tokens.reshape(batch.shape)
        flat[:] = self.filler
        flat[is_real.repeat(pieces.sizes)] = tokens
        return batch

    def _digest(self, inputs: list[str]) -> str:
        return digest(inputs[0], self.layout.length, self.layout.total)


class SegmentNumbers(DerivedColumn):
    """Which of its row's documents each token is from."""

    def __init__(self, layout: PackedLayout) -> None:
        super().__init__([], Field("array", NUMBERS, (layout.length,)), count=layout.count)
        self.layout = layout

    def read(self, rows: Rows, keys: Keys) -> NDArray[np.int32]:
        return self._numbers(self.layout.pieces(rows)).reshape(len(rows), self.layout.length)

    def _numbers(self, pieces: PackedPieces) -> NDArray[np.int32]:
        return pieces.segments.astype(NUMBERS).repeat(pieces.sizes)


class TokenPositions(SegmentNumbers):
    """Each token's place in its segment."""

    def _numbers(self, pieces: PackedPieces) -> NDArray[np.int32]:
        starts = ((pieces.sizes.cumsum() - pieces.sizes) % self.layout.length).astype(NUMBERS)
        positions = np.where(pieces.segments > 0, starts, self.layout.length).repeat(pieces.sizes)
        lines = positions.reshape(-1, self.layout.length)
        np.subtract(np.arange(self.layout.length, dtype=NUMBERS), lines, out=lines)
        return positions if pieces.segments.all() else positions.clip(0)
