"""Choosing how encoded images decode."""

from dataclasses import dataclass

from batchline.codecs.image import MODES, EncodedImages
from batchline.codecs.image.masks import EncodedMasks
from batchline.core.column import Column
from batchline.core.errors import Error, unknown_name
from batchline.core.hashing import RandomStep
from batchline.core.views import SwappedSources
from batchline.ops.base import Op
from batchline.storage.blobs import Blobs


@dataclass(frozen=True)
class Decode(Op):
    """As a field's first op, choose how its image files decode. It also takes a field of bytes.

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
        raise Error("it must be the first op on a field of encoded files. For stored pixels, use bl.Grayscale.")
