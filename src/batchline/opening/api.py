"""`bl.open` and `bl.splits`."""

import os
from collections.abc import Iterable
from typing import Any

from batchline.core.column import Column
from batchline.core.errors import Error, unknown_name
from batchline.dataset.dataset import Dataset
from batchline.formats.labels import shared_classes
from batchline.formats.split_names import in_order, usual_names
from batchline.opening import fields
from batchline.opening.discovery import find_catalog
from batchline.opening.recipe import recipes
from batchline.opening.splitting import chosen_split


def open(
    source: Any,
    *,
    split: str | None = None,
    format: str | None = None,
    classes: Iterable[object] | None = None,
    label: str | None = None,
    **options: Any,
) -> Dataset:
    """Open a dataset in place, from files, an archive, a URL or a table in memory.

    If its files can be read in two ways, this raises, and the message shows the call for each.

    Args:
        source: A file, folder, archive, glob, brace range or URL, or a list of files to read in that order. Also a
            Hugging Face `Dataset` or `DatasetDict`, an Arrow table or a pandas DataFrame.
        split: The split to open. It is needed where the source holds several.
        format: The name of a format, in place of recognising it by content. With "folder", folders are classes.
        classes: The names of the classes, in the order of their labels.
        label: The stored field that holds the class.
        **options: The options of the format or layout, such as `delimiter=` or `config=`. Two work for any source.
            `fill={"age": 0}` gives a value where one is missing. `files={"image": "{label}.{number}.jpg"}` is a
            template for paths: a table's columns fill it in, or else each placeholder becomes a field.

    >>> import pyarrow as pa
    >>> ds = bl.open(pa.table({"size": [4, 30], "animal": ["cat", "dog"]}), label="animal")
    >>> ds.fields["label"].classes
    ['cat', 'dog']
    >>> train = bl.open("flowers.zip", split="train")  # doctest: +SKIP
    """
    if callable(options.get("transform")):
        raise Error("A transform goes to the opened dataset: bl.open(path).map(image=transform).")
    if _is_object(source):
        return _open_object(source, split, format, classes, label, **options)
    return find_catalog(source, format, **options).open(split, classes, label)


def splits(source: Any, *, format: str | None = None, **options: Any) -> list[str]:
    """The names of the splits that a source holds, with train, val and test first. Empty if it has none.

    Args:
        source: Anything that `bl.open` takes.
        format: As in `bl.open`.
        **options: As in `bl.open`.

    >>> import pyarrow as pa
    >>> bl.splits(pa.table({"n": [1, 2, 3], "split": ["validation", "train", "train"]}))
    ['train', 'val']
    """
    if _is_object(source):
        return in_order(set(_object_splits(source).values()))
    return [split for split in find_catalog(source, format, **options).splits if split is not None]


def source_paths(ds: Dataset) -> list[str]:
    """The local files and folders that any view of an opened dataset reads from."""
    return [path for recipe in recipes(ds) for path in recipe.paths]


def _is_object(source: object) -> bool:
    if isinstance(source, str | bytes | os.PathLike | list | tuple):
        return False
    from batchline.formats.tables import objects

    return objects.is_table_object(source)


def _object_splits(table: object) -> dict[str, str]:
    """The name that each stored split goes by."""
    from batchline.formats.tables import objects

    return usual_names(objects.splits(table))


def _open_object(
    table: object,
    split: str | None,
    format: str | None,
    classes: Iterable[object] | None,
    label: str | None,
    **options: Any,
) -> Dataset:
    from batchline.formats.tables import objects

    class_names = fields.checked_classes(classes)
    fill = fields.fill_by_stored_name(options.pop("fill", None), fields.checked_label(label))
    for name in (options.keys() - {"files"}) | ({"format"} if format else set()):
        raise unknown_name(f"option for a {type(table).__name__}", name, ["split", "classes", "label", "fill", "files"])
    names = _object_splits(table)
    usual = chosen_split(f"This {type(table).__name__}", split, in_order(set(names.values())) or [None], names)
    chosen = next((stored for stored, name in names.items() if name == usual), None)
    ds = objects.open(table, split=chosen, fill=fill, label=label, **options)

    def labels(field: str) -> Column:
        if ds[field].field.is_numeric:
            return fields.from_numbers(ds[field], class_names)
        codes = fields.named_codes(ds[field])
        others = (objects.open(table, split=name).columns.get(field) for name in names if name != chosen)
        found = (set(fields.named_codes(each)["names"].tolist()) for each in others if each is not None)
        return fields.from_names(ds[field], codes, shared_classes(codes["names"].tolist(), found), class_names)

    return fields.with_classes(ds, label, class_names, fill, labels)
