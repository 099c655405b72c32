"""`bl.export`: write a dataset as picture, sound or video files, or in a container format."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from batchline.codecs.media import KIND_OF_FILE_TYPE
from batchline.core.errors import Error, unknown_name, whole_number
from batchline.core.field import main_field
from batchline.core.system import real_path
from batchline.dataset.dataset import Dataset
from batchline.dataset.parts import Splits, by_split
from batchline.dataset.strays import left_behind_in
from batchline.exporting.containers import ARRAYS_ONLY, CONTAINERS, is_container, write_container
from batchline.exporting.folders import folder_names, media_fields, write_folder
from batchline.exporting.media import LOSSY
from batchline.exporting.names import KeptNames, source_root
from batchline.exporting.staging import staged
from batchline.formats import description, export_index
from batchline.opening.api import source_paths
from batchline.opening.recipe import files_read

SHARD_BYTES = 500_000_000


def export(
    ds: Dataset | Mapping[str, Dataset] | Splits,
    out: str | os.PathLike[str],
    to: str | None = None,
    *,
    limit: int | None = None,
    resize: int | Sequence[int] | None = None,
    keep_names: bool = False,
    quality: int | None = None,
    invert: bool = False,
    shard_size: int = SHARD_BYTES,
    overwrite: bool = False,
) -> Path:
    """Write a dataset into a folder, which `bl.open` then opens with the same rows, labels and class names.

    Args:
        ds: A Dataset, or `{split: Dataset}`. Rows are written in order, after their ops.
        out: A new or empty folder. The export appears in it whole or not at all.
        to: png, jpg, webp, wav or mp4, to write one file for each row, in class folders. Or a container: idx, npz,
            tfrecord, recordio, webdataset or parquet. If left out, it is png, or with `keep_names` each file's own.
        limit: Write only this many first rows of each split.
        resize: The shorter side, or `(height, width)`, of every picture and video, as `bl.Resize` takes it. Masks,
            boxes and points follow.
        keep_names: Give each file the path and name that it has in the source, in place of its class and row number.
        quality: From 1 to 100, for jpg and webp.
        invert: Swap light and dark in images.
        shard_size: The most bytes in a file, for formats that have shards.
        overwrite: Replace an earlier export in `out`. Files that it did not write are kept.

    Returns:
        The path of `out`.

    >>> import tempfile
    >>> ds = bl.Dataset({"image": np.zeros((4, 8, 8, 3), np.uint8), "label": [0, 1, 0, 1]})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     len(bl.open(bl.export(ds, folder, to="png")))
    4
    """
    to = _checked_target(to, quality, resize is not None, keep_names)
    whole_number("shard_size", shard_size, least=1)
    out = Path(out).expanduser()
    given = by_split(ds, "bl.export")
    splits = {name: _prepared(part, name, to, limit, invert, resize) for name, part in given.items()}
    folders = folder_names([str(name) for name in splits]) if len(splits) > 1 else [""]
    sources = _sources(given) if overwrite and os.path.exists(out) else set()
    root = source_root((part, media_fields(part, to)) for part in splits.values()) if keep_names else None
    with staged(out, folders, overwrite=overwrite, sources=sources) as staging:
        kept = None if root is None else KeptNames(root, staging)
        for (split, part), name in zip(splits.items(), folders, strict=True):
            folder = staging / name
            folder.mkdir(exist_ok=True)
            if to is None or to in KIND_OF_FILE_TYPE:
                written = write_folder(part, folder, split, to, quality, kept)
            else:
                written = write_container(part, folder, split, to, shard_size, quality)
            written = dataclasses.replace(written, rows=len(part), is_split=bool(name), id_folder=name if kept else "")
            (folder / description.NAME).write_bytes(written.encode())
            export_index.write(folder, to or "", written)
    return out


def _checked_target(to: str | None, quality: int | None, resizes: bool, keep_names: bool) -> str | None:
    """None stands for the type that each file has."""
    to = str(to).lower().replace("jpeg", "jpg") if to is not None else None if keep_names else "png"
    if to is not None and to not in KIND_OF_FILE_TYPE and not is_container(to):
        raise unknown_name("export format", to, [*KIND_OF_FILE_TYPE, *CONTAINERS])
    is_files = to is None or to in KIND_OF_FILE_TYPE
    if keep_names and not is_files:
        raise Error(f"{to} holds records, and --keep-names (keep_names=True) is for files. Leave out that, or --to.")
    if quality is not None and to not in (None, *LOSSY) and (is_files or to in ARRAYS_ONLY or not resizes):
        raise Error(f"quality applies to {' and '.join(LOSSY)}; {to} is written exactly. Leave it out.")
    if quality is not None and whole_number("quality", quality, least=1) > 100:
        raise Error(f"quality goes from 1 to 100, not {quality}.")
    return to


def _sources(splits: Splits) -> set[str]:
    paths = [*(path for ds in splits.values() for path in source_paths(ds)), *files_read(splits.values())]
    return {*paths, *map(real_path, paths)}


def _prepared(
    ds: Dataset, split: str | None, to: str | None, limit: int | None, invert: bool, resize: int | Sequence[int] | None
) -> Dataset:
    if message := left_behind_in(ds.fields):  # the fields are read one by one, or in other forms
        raise Error(message)
    if not len(ds):
        raise Error(f"{f'The split {split!r}' if split else 'The dataset'} has no rows, so there is nothing to export.")
    for name, field in ds.fields.items():
        if field.shape and not field.is_numeric:
            raise Error(
                f"The field {name!r} ({field}) has a list of strings in each row, which no export holds. "
                "Join them with ds.map, or leave it out with --fields or ds.select."
            )
    if (KIND_OF_FILE_TYPE.get(to or "") == "image" or resize is not None) and not main_field(ds.fields, "image"):
        ds = _with_square_pictures(ds)
    if limit is not None:
        ds = ds[: whole_number("limit", limit, least=1)]
    if invert:
        from batchline.ops.image.values import Invert

        images = [name for name, field in ds.fields.items() if field.kind == "image"]
        if not images:
            raise Error("invert applies to images, and the dataset has none. Leave it out.")
        ds = ds.map(**{name: [Invert()] for name in images})
    if resize is not None:
        from batchline.exporting.resizing import resized

        ds = resized(ds, resize)
    return ds


def _with_square_pictures(ds: Dataset) -> Dataset:
    """A table's pixel columns, such as 784 of them, as the pictures that `show` draws."""
    field = ds.fields.get("data")
    side = math.isqrt(field.shape[0] or 0) if field and field.dtype == np.uint8 and field.shape else 0
    if not field or field.shape != (side * side,) or "image" in ds.fields:
        return ds
    from batchline.ops.array import Reshape

    return ds.rename(data="image").map(image=[Reshape((side, side))])
