"""Choosing how encoded images decode."""

from dataclasses import dataclass

from batchline.codecs.image import MODES, EncodedImages
from batchline.core.column import Column, Piece, merge_pieces
from batchline.core.errors import Error, unknown_name
from batchline.core.rows import Keys, Rows, Values
from batchline.ops.base import Op
from batchline.storage.blobs import Blobs


@dataclass(frozen=True)
class Decode(Op):
    """Decode images as "rgb", "gray", "rgba", or "native" for the channels and depth that the files hold."""

    mode: str = "rgb"

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise unknown_name("image mode", self.mode, MODES)

    def on(self, column: Column, salt: int) -> Column:
        decoders = {leaf: self._decoder(leaf) for leaf in column.leaves()}
        decoded = decoders[column] if column in decoders else _Redecoded(column, decoders)
        decoded.origin = self.on, (column, salt)  # a view that pickles by source comes back with new leaves
        return decoded

    def _decoder(self, leaf: Column) -> EncodedImages:
        if isinstance(leaf, EncodedImages):
            return EncodedImages(leaf.blobs, self.mode)
        if isinstance(leaf, Blobs):
            return EncodedImages(leaf, self.mode)
        raise Error("it must be the first op on a field of encoded files. For stored pixels, use bl.Grayscale.")


class _Redecoded(Column):
    """A view of encoded images, with other decoders in place of those behind it."""

    def __init__(self, view: Column, decoders: dict[Column, EncodedImages]) -> None:
        self.inputs, self.decoders = (view,), decoders
        self.field = next(iter(decoders.values())).field
        for decoder in decoders.values():
            if decoder.field != self.field:
                raise Error(f"its parts decode to {self.field} and to {decoder.field}. Choose another mode.")

    def __len__(self) -> int:
        return len(self.inputs[0])

    def read(self, rows: Rows, keys: Keys) -> Values:
        return merge_pieces(
            self.pieces(rows, keys), self.field, lambda piece: piece.column.read(piece.rows, piece.keys)
        )

    def pieces(self, rows: Rows, keys: Keys) -> list[Piece]:
        return [piece._replace(column=self.decoders[piece.column]) for piece in self.inputs[0].pieces(rows, keys)]

    def leaves(self) -> list[Column]:
        return list(self.decoders.values())
