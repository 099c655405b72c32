"""The size and orientation of pictures, from their headers, and the columns whose annotations must fit these."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np

from batchline.codecs.image.column import image_suffix, open_picture
from batchline.codecs.image.pixels import UPRIGHT, Orientation, UndecodableError
from batchline.core import scope
from batchline.core.column import Column, DerivedColumn, inputs_of, walk
from batchline.core.errors import RecordError
from batchline.core.rows import Rows, fixed_keys
from batchline.core.views import source_rows
from batchline.storage.blobs import Blobs, Buffer

HEAD_BYTES = 1 << 13  # holds the header of most JPEG files


class PictureFrame(NamedTuple):
    """A picture's height and width once it is upright, and the steps that make it so."""

    size: tuple[int, int]
    orientation: Orientation


class RowFile(NamedTuple):
    """The file behind one row."""

    blobs: Blobs
    row: int
    exif: bool = True  # whether a picture is turned as its EXIF orientation says

    @property
    def name(self) -> str:
        return self.blobs.where(self.row)

    def read(self) -> Buffer:
        return self.blobs.fetch(np.array([self.row]))[0]

    def frame(self) -> PictureFrame:
        """That of the picture in this file. Within a batch, its header is read once."""
        known = _known_frames(self.blobs)
        if self.row not in known:
            try:
                known[self.row] = _frame_of(self.read())
            except UndecodableError as error:
                raise RecordError(f"{self.name} {error}") from error
        size, orientation = frame = known[self.row]
        return frame if self.exif else PictureFrame(orientation.upright_size(size), UPRIGHT)


def row_files(files: Column, rows: Rows, *, exif: bool = True) -> Iterator[RowFile]:
    """The file of each row, for any view of stored files."""
    found = {}
    for part in source_rows(files, rows, fixed_keys(len(rows))):
        slots = range(len(rows)) if part.slots is None else part.slots.tolist()
        for slot, row in zip(slots, part.rows.tolist(), strict=True):
            found[slot] = RowFile(cast(Blobs, part.column), row, exif)
    return map(found.__getitem__, range(len(rows)))


def picture_files(files: Column, rows: Rows, *, exif: bool = True) -> Iterator[RowFile]:
    """As `row_files`. Within a batch it reads the starts of all the files at once, for their frames."""
    for source, own, _, _ in (
        source_rows(files, rows, fixed_keys(len(rows))) if scope.current.results is not None else ()
    ):
        blobs = cast(Blobs, source)
        known = _known_frames(blobs)
        new = [row for row in own.tolist() if row not in known]
        with suppress(RecordError), scope.stage("read"):  # a bad file is met again, and named, by `frame`
            for row, head in zip(new, blobs.fetch(np.array(new), HEAD_BYTES) if new else (), strict=True):
                if image_suffix(head) == ".jpg":
                    with suppress(UndecodableError):
                        known[row] = _frame_of(head)
    return row_files(files, rows, exif=exif)


def _known_frames(blobs: Blobs) -> dict[int, PictureFrame]:
    return scope.shared((PictureFrame, blobs), dict)


def _frame_of(data: Buffer) -> PictureFrame:
    picture: Any = open_picture(data)
    return PictureFrame(picture.size, picture.orientation)


def turn_to_fit(file: RowFile, size: tuple[int, int] | None, what: str, turned: Orientation = UPRIGHT) -> Orientation:
    """The steps that bring annotations made for a picture of `size` onto the upright picture. Raises if in doubt.

    `turned` is the orientation that they have been given already.
    """
    try:
        upright, orientation = file.frame()
    except RecordError:  # which the picture's own field reports
        return UPRIGHT
    stored = orientation.upright_size(upright)
    if size not in (None, upright, stored):
        raise RecordError(
            f"{file.name} has {upright[1]} x {upright[0]} pixels, and {what} made for {size[1]} x {size[0]}. "
            "Use the pictures that were annotated, or scale the annotations to these."
        )
    if orientation == UPRIGHT or (orientation == turned and size == upright):
        return UPRIGHT
    if size is None or stored == upright:
        raise RecordError(
            f"{file.name} is turned by its EXIF orientation, and nothing tells whether {what} made before or after "
            "that. If after, save it upright with PIL.ImageOps.exif_transpose. If before, use bl.Decode(exif=False)."
        )
    return UPRIGHT if size == upright else orientation


class OnPictures(DerivedColumn):
    """Annotations that are read against the files of their pictures, which are the last input."""

    exif = True

    def pictures(self, rows: Rows) -> Iterator[RowFile]:
        return picture_files(self.inputs[-1], rows, exif=self.exif)


def with_exif(column: Column, exif: bool) -> Column:
    """The same annotations, for pictures that are turned by their EXIF orientation, or are not."""
    rebuilt: dict[Column, Column] = {}
    for part in walk(column):
        inputs = tuple(rebuilt.get(source, source) for source in inputs_of(part))
        if isinstance(part, OnPictures) and part.exif != exif:
            rebuilt[part] = part.replace(inputs=inputs, exif=exif)
        elif isinstance(part, DerivedColumn) and inputs != part.inputs:
            rebuilt[part] = part.replace(inputs=inputs)
    return rebuilt.get(column, column)
