"""Columns whose rows are stored as whole encoded files."""

from typing import Any

from batchline.core.column import Column, DerivedColumn
from batchline.core.errors import RecordError
from batchline.core.field import BYTES
from batchline.core.views import SwappedSources, sources
from batchline.storage.blobs import Blobs

MOST_SAMPLES = 1 << 30  # three hours of stereo at 48 kHz, and 4 GiB as floats


class DamagedError(Exception):
    """Why a file cannot be decoded. Whoever knows the file's name makes a RecordError of it."""


class UnreadFormatError(DamagedError):
    """A file that may well be whole is in a format that is not read. The message goes after the file's name."""


def check_size(samples: float) -> None:
    """Raise if one clip would have too many samples."""
    if samples > MOST_SAMPLES:
        raise DamagedError(f"it has more than the {MOST_SAMPLES:,} samples that one clip may have")


class Encoded(DerivedColumn):
    """Decodes the files in `blobs`. Each kind of media has a subclass, which sets the field."""

    def __init__(self, blobs: Blobs) -> None:
        super().__init__([blobs], BYTES, frees_gil=True)
        self.blobs = blobs

    def bad_record(self, row: int, error: DamagedError) -> RecordError:
        """The same error, with the name of the row's file."""
        where = self.blobs.where(row)
        if isinstance(error, UnreadFormatError):
            return RecordError(f"{where} {error}")
        return RecordError(f"{where} cannot be decoded as {self.field.kind}: {error}. Replace or remove it.")


class CheckedColumn(DerivedColumn):
    """Gives its one input's values unchanged, after checking them. It is no view, since reads pass through those."""


def stored_bytes(column: Column) -> Column | None:
    """The files behind a column's rows, if all are stored encoded and no op has changed them."""
    return SwappedSources(column, _files) if all(_files(source) is not None for source in sources(column)) else None


def _files(source: Column) -> Any:
    if isinstance(source, CheckedColumn):
        return stored_bytes(source.inputs[0])
    is_turned = getattr(source, "exif", True)  # as whoever opens the files will turn them
    return source.blobs if isinstance(source, Encoded) and is_turned else None
