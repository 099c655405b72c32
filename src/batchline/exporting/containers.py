"""Exports that a format's own `write` lays out."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, BinaryIO, cast

from batchline.codecs.audio import states_rates
from batchline.codecs.media import MEDIA
from batchline.core.errors import Error
from batchline.core.ragged import Values
from batchline.core.rows import fixed_keys
from batchline.core.scan import scan
from batchline.dataset.dataset import Dataset
from batchline.exporting.media import ChangedFiles, MediaFiles, as_storable
from batchline.formats import registry
from batchline.formats.description import Description, Entry

CONTAINERS = ("idx", "npz", "tfrecord", "recordio", "webdataset", "parquet")
ARRAYS_ONLY = ("idx", "npz")


def is_container(name: str) -> bool:
    """Whether the format can be written: it is one of ours that can, or a user's own with a `write`."""
    return name != "npy" and name in registry.names() and hasattr(registry.get(name), "write")


def write_container(
    ds: Dataset, folder: Path, split: str | None, to: str, shard_bytes: int, quality: int | None
) -> Description:
    """Write the rows of `ds` into `folder` in the format `to`."""
    for name, column in ds.columns.items():
        if column.field.kind == "audio" and to not in ARRAYS_ONLY and not states_rates(column):
            raise Error(
                f"The field {name!r} is audio of an unknown rate, which {to} would keep only as an array. After a "
                "function, state the rate of its results, as in bl.Apply(function, rate=16000). Or export to npz."
            )
    storable = Dataset({name: as_storable(ds[name]) for name in ds.fields}, ids=ds.ids)
    with ExitStack() as cleanup:
        out = _ExportFolder(folder, split, shard_bytes, quality, cleanup)
        stored_as = cast(Any, registry.get(to)).write(storable, out) or {}
    files = sorted(path.name for path in folder.iterdir() if path.name in out.created)
    return Description(files, {name: Entry(field, stored_as.get(name, name)) for name, field in ds.fields.items()})


class _ExportFolder:
    """What a format's `write` is given: the rows to write, and a place for its files."""

    def __init__(
        self, folder: Path, split: str | None, shard_bytes: int, quality: int | None, cleanup: ExitStack
    ) -> None:
        self.folder, self.shard_bytes, self.quality, self.cleanup = folder, shard_bytes, quality, cleanup
        self.split = split if split and split.isidentifier() else None  # formats put it into file names
        self.created: set[str] = set()

    def batches(self, ds: Dataset, *, encoded: bool) -> Iterator[dict[str, Values]]:
        media = [name for name, field in ds.fields.items() if encoded and field.kind in MEDIA]
        files = {
            name: MediaFiles(ds[name], None, self.quality if isinstance(ds[name], ChangedFiles) else None)
            for name in media
        }
        wanted = Dataset({**ds.columns, **files}, ids=ds.ids)
        batches: Generator[dict[str, Any], None, None] = scan(
            ds,
            lambda rows: wanted.read(rows, fixed_keys(len(rows))),
            description=f"Exporting {self.split or 'rows'}",
        )
        return self.cleanup.enter_context(closing(batches))

    def create(self, name: str) -> BinaryIO:
        if Path(name).name != name:
            raise Error(f"A format writes files under plain names, not {name!r}.")
        self.created.add(name)
        return self.cleanup.enter_context((self.folder / name).open("xb"))
