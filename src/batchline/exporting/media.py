"""Media fields as the bytes of whole files."""

from abc import abstractmethod

import numpy as np

from batchline.codecs.audio import states_rates, with_clips
from batchline.codecs.encoded import stored_bytes
from batchline.codecs.image import EncodedImages
from batchline.codecs.image.masks import EncodedMasks
from batchline.codecs.media import MEDIA
from batchline.codecs.video.column import VIDEO, Filmstrips
from batchline.core.column import Column, DerivedColumn, walk
from batchline.core.errors import Error
from batchline.core.field import ANNOTATIONS, BYTES, NO_IMAGE, Field
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows
from batchline.core.views import Retyped, sources

LOSSY = ("jpg", "webp")
_ENDINGS = {"image": (b"\xff\xd9", b"IEND\xaeB`\x82")}  # of a whole JPEG and PNG
_DECODED: dict[str, Field] = {"image": Field("image", np.dtype(np.uint8), (None, None, 3)), "video": VIDEO}


class ChangedFiles(DerivedColumn):
    """The values of its first input, which were changed from stored files that it knows how to write again."""

    def read(self, rows: Rows, keys: Keys) -> Values:
        return self.inputs[0].read(rows, keys)

    @abstractmethod
    def files(self, rows: Rows, keys: Keys, to: str | None, quality: int | None) -> list[bytes]:
        """Each row as a file of the type `to`, or else of one like that of its stored file."""


class MediaFiles(DerivedColumn):
    """Each row as a file of the type `to`: a copy if it is stored as one.

    With no `to`, a stored file of any type is copied, and other rows become PNG, WAV or MP4. A stored video is always
    copied, since converting it would lose its sound and timing.
    """

    def __init__(self, column: Column, to: str | None = None, quality: int | None = None) -> None:
        super().__init__(list(with_clips({"": column}).values()), BYTES)
        self.kind, self.to, self.quality = MEDIA[column.field.kind], to, quality
        self.suffix, self.given = self.kind.sniff, column
        self.decoded_field = _DECODED.get(column.field.kind, column.field)
        self.checked = Filmstrips(column) if column.field.kind == "video" else self.inputs[0]
        is_converted = any(
            isinstance(leaf, EncodedImages) and leaf.mode in ("gray", "rgba") for leaf in sources(column)
        )
        self.stored = None if is_converted or quality is not None else stored_bytes(column)

    def read(self, rows: Rows, keys: Keys) -> list[bytes]:
        if self.stored is None:
            return self._encode(rows, keys)
        files = list(self.stored.read(rows, keys))
        others = []
        for slot, data in enumerate(files):
            if not self._can_copy(data):
                others.append(slot)
            elif not data.endswith(_ENDINGS.get(self.kind.name, ())):
                self.checked.read(rows[[slot]], keys[[slot]])  # raises, so that a file cut short is not passed on
        for slot, data in zip(others, self._encode(rows[others], keys[others]) if others else [], strict=True):
            files[slot] = data
        return files

    def _can_copy(self, data: bytes) -> bool:
        suffix = self.suffix(data)
        return suffix == f".{self.to}" if self.to and self.kind.name != "video" else suffix is not None

    def _encode(self, rows: Rows, keys: Keys) -> list[bytes]:
        if isinstance(self.given, ChangedFiles):
            return self.given.files(rows, keys, self.to, self.quality)
        file_type = self.to or self.kind.file_types[0]
        return self.kind.encode(self.inputs[0].read(rows, keys), self.given.field, file_type, self.quality)


def check_exact(name: str, column: Column, to: str) -> None:
    """Refuse a field whose values files of the type `to` would change."""
    field = column.field
    if field.kind == "audio" and not _fits_wav(column):
        raise Error(
            f"The field {name!r} ({field}) cannot become WAV files, which need float32 samples and a known rate. "
            "After a function, state the rate of its results, as in bl.Apply(function, rate=16000). For arrays, use "
            "bl.Resample(16000, source_rate=16000). Or export to npz."
        )
    if field.kind == "video" and (field.dtype != np.uint8 or field.shape[1 if field.channels_first else -1] != 3):
        raise Error(
            f"The field {name!r} ({field}) cannot become MP4 files, which hold uint8 RGB frames. "
            "Export before Normalize, Cast or Grayscale, or to a container, such as npz or parquet."
        )
    if field.kind == "image" and field.dtype != np.uint8 and not (to == "png" and field.dtype == np.uint16):
        raise Error(
            f"The field {name!r} holds {field.dtype} pixels, which {to} cannot hold exactly. "
            "Export before Normalize or Cast, or to a container, such as npz or parquet."
        )


def fits_a_file(column: Column) -> bool:
    """Whether the rows can be kept as media files, and decoded to the same values."""
    field = column.field
    if field.kind == "audio":
        return _fits_wav(column)
    if field.kind == "video":
        return field.dtype == np.uint8 and field.shape[3:] == (3,) and not field.channels_first
    channels = field.shape[2:]
    fits_png = (
        channels in [(), (1,), (3,), (4,)] if field.dtype == np.uint8 else field.dtype == np.uint16 and not channels
    )
    return field.kind == "image" and (stored_bytes(column) is not None or (fits_png and not field.channels_first))


def _fits_wav(column: Column) -> bool:
    return column.field.dtype == np.float32 and states_rates(column)


def mask_as_picture(column: Column) -> Column:
    """A field of masks as pictures, where PNG files hold them exactly. Any other field stays as it is."""
    field = column.field
    if field.kind != "mask" or len(field.shape) != 2:
        return column
    picture = field.replace(kind="image", link=NO_IMAGE)
    if field.dtype == np.int32 and any(isinstance(part, EncodedMasks) and part.has_colors for part in walk(column)):
        return _ColourMasks([column], picture.replace(dtype=np.dtype(np.uint8), shape=(*field.shape, 3)))
    return Retyped(column, picture) if field.dtype in (np.uint8, np.uint16) else column


class _ColourMasks(DerivedColumn):
    """Masks of the numbers 0xRRGGBB, as the colours that they were read from."""

    def read(self, rows: Rows, keys: Keys) -> Values:
        masks = self.inputs[0].read(rows, keys)
        if any((mask >> 24).any() for mask in masks):
            raise Error("A mask of colours now holds numbers that are no colours. Cast it to uint8 before the export.")
        pictures = [(mask[..., None] >> np.array([16, 8, 0], np.int32)).astype(np.uint8) for mask in masks]
        return np.array(pictures) if self.field.is_dense else pictures


def as_storable(column: Column) -> Column:
    """The column as a container's writer gets it: media that no file holds exactly become plain arrays."""
    field = (column := mask_as_picture(column)).field
    is_array = field.kind in ANNOTATIONS or (field.kind in MEDIA and not fits_a_file(column))
    return Retyped(column, Field("array", field.dtype, field.shape, link=NO_IMAGE)) if is_array else column
