"""Columns whose rows are stored as whole encoded files."""

from batchline.core.column import Column, Piece, merge_pieces
from batchline.core.field import BYTES
from batchline.core.rows import Keys, Rows, Values
from batchline.storage.blobs import Blobs


class Encoded(Column):
    """Decodes the files in `blobs`. Images and audio each have a subclass."""

    def __init__(self, blobs: Blobs) -> None:
        self.blobs = blobs
        self.inputs = (blobs,)

    def __len__(self) -> int:
        return len(self.blobs)


class _StoredBytes(Column):
    field = BYTES

    def __init__(self, column: Column) -> None:
        self.inputs = (column,)

    def __len__(self) -> int:
        return len(self.inputs[0])

    def read(self, rows: Rows, keys: Keys) -> Values:
        return merge_pieces(self.inputs[0].pieces(rows, keys), BYTES, self._read_piece)

    @staticmethod
    def _read_piece(piece: Piece) -> Values:
        assert isinstance(piece.column, Encoded)
        return piece.column.blobs.read(piece.rows, piece.keys)


def stored_bytes(column: Column) -> Column | None:
    """The files behind a column's rows, if all are stored encoded and no op has changed them."""
    return _StoredBytes(column) if all(isinstance(leaf, Encoded) for leaf in column.leaves()) else None
