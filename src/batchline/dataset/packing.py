"""`bl.pack`: documents of tokens laid end to end, and cut into rows of one length."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.core import collate, scope
from batchline.core.column import Column, DerivedColumn, read_excerpts
from batchline.core.errors import Error, whole_number
from batchline.core.field import Field
from batchline.core.hashing import digest
from batchline.core.ragged import Ragged, Values
from batchline.core.rows import Keys, Rows, fixed_keys
from batchline.core.views import SourceRows, read_sources
from batchline.dataset.dataset import Dataset

NUMBERS = np.dtype(np.int32)


def pack(ds: Dataset, field: str, length: int) -> Dataset:
    """Lay a field's sequences end to end, and cut them into rows of `length` tokens. Only the last row is padded.

    Two fields are added. `segment` numbers the documents in a row from 1, and is 0 on padding. `position` counts
    from 0 in each segment. The other fields of `ds` are left out.

    >>> bl.pack(bl.Dataset({"tokens": [[7, 8], [4, 5, 6]]}), "tokens", 4)[0]
    {'tokens': array([7, 8, 4, 5]), 'segment': array([1, 1, 2, 2], dtype=int32),
     'position': array([0, 1, 0, 1], dtype=int32)}
    """
    if not isinstance(ds, Dataset) or not isinstance(field, str):
        raise Error('bl.pack takes a Dataset, the name of a field and a length, as in bl.pack(ds, "tokens", 1024).')
    column, length = ds[field], whole_number("length", length, 1)
    if column.field.is_numeric and not column.field.shape:
        raise Error(
            f"bl.pack needs a document in each row, and {field!r} has one number. Cut a flat array of tokens into rows "
            f"yourself, which copies nothing: tokens[: len(tokens) // {length} * {length}].reshape(-1, {length})."
        )
    if not column.field.is_numeric or None in column.field.shape[1:]:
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
    layout = PackedLayout(lengths := ds.lengths(field), length)
    if column.field.kind == "audio" and len(empty := np.flatnonzero(lengths == 0)):
        ds.select(field).read(empty, fixed_keys(len(empty)))  # a damaged clip measures 0, and must not just vanish
    return Dataset(
        {field: PackedTokens(column, layout), "segment": SegmentNumbers(layout), "position": TokenPositions(layout)}
    )


class PackedPieces(NamedTuple):
    """The parts of documents that fill some packed rows, in order. Padding is a piece of segment 0."""

    documents: Rows
    offsets: Rows  # in the document
    sizes: Rows
    segments: Rows
    places: Rows  # in the packed row
    has_padding: bool


class PackedLayout:
    """Which documents each packed row holds. The padding counts as one more document."""

    def __init__(self, lengths: Rows, length: int) -> None:
        self.length, self.total = length, int(lengths.sum())
        self.count = -(-self.total // length)
        self.starts = np.zeros(len(lengths) + 2, np.int64)
        lengths.cumsum(out=self.starts[1:-1])
        self.starts[-1] = self.count * length

    def pieces(self, rows: Rows) -> PackedPieces:
        """Computed once for all the fields of a batch."""
        return scope.shared((self, rows.tobytes()), lambda: self._pieces(rows))

    def _pieces(self, rows: Rows) -> PackedPieces:
        ends, lows = self.starts[1:], rows * self.length
        firsts = ends.searchsorted(lows, "right")
        counts = ends.searchsorted(lows + self.length) - firsts + 1
        heads = counts.cumsum() - counts
        documents = np.arange(len(lows := lows.repeat(counts))) + (firsts - heads).repeat(counts)
        starts = self.starts[documents]
        begins = np.maximum(starts, lows)
        sizes = np.minimum(ends[documents], lows + self.length) - begins
        numbers = (sizes > 0).cumsum()  # an empty document is no segment
        segments = (numbers - numbers[heads].repeat(counts) + 1) * (documents < len(ends) - 1)
        parts = [documents, begins - starts, sizes, segments, begins - lows]
        documents, offsets, sizes, segments, places = parts if sizes.all() else (part[sizes > 0] for part in parts)
        return PackedPieces(documents, offsets, sizes, segments, places, not segments.all())


class PackedTokens(DerivedColumn):
    """The packed rows of a column of documents."""

    def __init__(self, documents: Column, layout: PackedLayout) -> None:
        field = documents.field
        packed = field.replace(shape=(layout.length, *field.shape[1:]), padding=None)
        super().__init__(
            [documents], packed.replace(kind="array") if field.kind == "image" else packed, count=layout.count
        )
        self.item_shape: tuple[Any, ...] = field.shape[1:]
        self.layout, self.filler = layout, (field.padding.value if field.padding else field.filler) or 0

    def read(self, rows: Rows, keys: Keys) -> NDArray[Any]:
        if not len(rows):
            return np.asarray(collate.blank(0, self.field))
        pieces = self.layout.pieces(rows)
        if not pieces.has_padding:
            return self._tokens(*pieces[:3]).reshape(len(rows), self.layout.length, *self.item_shape)
        is_real = pieces.segments > 0
        batch = np.full((len(rows), self.layout.length, *self.item_shape), self.filler, self.field.dtype)
        tokens = self._tokens(*(part[is_real] for part in pieces[:3]))
        batch[is_real.repeat(pieces.sizes).reshape(len(rows), -1)] = tokens
        return batch

    def input_rows(self, source: Column, rows: Rows) -> Rows:
        return self.layout.starts[1:].searchsorted(rows * self.layout.length, "right")

    def _tokens(self, documents: Rows, offsets: Rows, sizes: Rows) -> NDArray[Any]:
        """The pieces end to end."""

        def excerpts(part: SourceRows) -> Values:
            slots = slice(None) if part.slots is None else part.slots
            found = read_excerpts(part.column, part.rows, offsets[slots], sizes[slots])
            return found or self._cut(part, documents[slots], offsets[slots], sizes[slots])

        field = self.field.replace(shape=(None, *self.item_shape))
        values = read_sources(self.inputs[0], documents, fixed_keys(len(documents)), field, excerpts)
        return values.packed().data if isinstance(values, Ragged) else np.concatenate(values)

    def _cut(self, part: SourceRows, documents: Rows, offsets: Rows, sizes: Rows) -> Values:
        """Pieces of documents that can only be read whole."""
        _, firsts, slots = np.unique(documents, return_index=True, return_inverse=True)  # a long one fills many rows
        values, starts = part.column.read(part.rows[firsts], part.keys[firsts]), self.layout.starts
        if (collate.lengths_of(values)[slots] != starts[documents + 1] - starts[documents]).any():
            raise Error("A document's length has changed since bl.pack measured it. Its function must be repeatable.")
        if isinstance(values, Ragged):
            return Ragged(values.data, (begins := values.starts[slots] + offsets), begins + sizes)
        spans = zip(slots.tolist(), offsets.tolist(), (offsets + sizes).tolist(), strict=True)
        return [values[slot][start:stop] for slot, start, stop in spans]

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
        places = np.where(pieces.segments > 0, pieces.places, self.layout.length).astype(NUMBERS)
        positions = places.repeat(pieces.sizes).reshape(-1, self.layout.length)
        np.subtract(np.arange(self.layout.length, dtype=NUMBERS), positions, out=positions)
        return positions.clip(0) if pieces.has_padding else positions
