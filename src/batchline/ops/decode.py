"""Choosing how encoded images decode."""

from dataclasses import dataclass

from batchline.codecs.image import MODES, EncodedImages
from batchline.codecs.image.masks import EncodedMasks
from batchline.core.column import Column, DerivedColumn, sampled_digest
from batchline.core.errors import Error, unknown_name
from batchline.core.hashing import RandomStep
from batchline.core.rows import Rows, fixed_keys
from batchline.core.views import SwappedSources
from batchline.ops.base import Op
from batchline.storage.blobs import Blobs


class _GivenBlobs(DerivedColumn, Blobs):
    """Files that come from a list, a container or a function of the user's."""

    def __init__(self, column: Column) -> None:
        super().__init__([column], column.field)

    def fetch(self, rows: Rows, most: int | None = None) -> list[bytes]:
        return list(self.inputs[0].read(rows, fixed_keys(len(rows))))

    def where(self, row: int) -> str:
        return f"the file given as bytes in row {row}"

    @property
    def identity(self) -> str:
        return sampled_digest(self.inputs[0])


@dataclass(frozen=True)
class Decode(Op):
    """Choose how a field's image files are decoded. It must be the field's first op, and also works on bytes.

    `mode` is "rgb", "gray", "rgba", or "native" for the channels and depth that the files hold. With
    `exif=False`, pixels stay as they are stored, and annotations are taken to have been made on those.

    >>> bl.open("scans/").map(image=bl.Decode("gray"))  # doctest: +SKIP
    """

    mode: str = "rgb"
    exif: bool = True

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise unknown_name("image mode", self.mode, MODES)

    def attach(self, column: Column, step: RandomStep | None = None) -> Column:
        decoded = SwappedSources(column, self._decoder)
        first, *others = (decoder.field for decoder in decoded.swapped.values())
        for field in others:
            if field != first:
                raise Error(f"its parts decode to {first} and to {field}. Choose another mode.")
        return decoded

    def _decoder(self, source: Column) -> Column:
        if isinstance(source, EncodedImages):
            return EncodedImages(source.blobs, self.mode, self.exif)
        if isinstance(source, EncodedMasks):
            return self.attach(source.inputs[0])
        if isinstance(source, Blobs):
            return EncodedImages(source, self.mode, self.exif)
        if source.field.kind == "bytes" and not source.traits.is_random:
            return EncodedImages(_GivenBlobs(source), self.mode, self.exif)
        if source.field.kind == "bytes":
            raise Error("the bytes must be the same in every epoch. Declare that with bl.Apply(function, pure=True).")
        raise Error("it must be the first op on a field of encoded files. For stored pixels, use bl.Grayscale.")
