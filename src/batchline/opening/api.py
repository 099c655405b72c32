"""`bl.open` and `bl.splits`."""

from collections.abc import Iterable
from typing import Any

from batchline.dataset.dataset import Dataset
from batchline.opening.recipe import recipes
from batchline.opening.sources import Sources
from batchline.opening.survey import Survey


def open(
    source: Sources,
    *,
    split: str | None = None,
    format: str | None = None,
    classes: Iterable[object] | None = None,
    label: str | None = None,
    **format_options: Any,
) -> Dataset:
    """Open a dataset where it lies.

    `source` is a file, folder, archive, glob or brace range, or a list of files to read in that order.
    `split` is needed where it holds several. `format` overrides recognition by content. `label` picks the class
    field, and `classes` fixes the names and order of its classes. `fill={"name": value}` covers missing values.
    """
    return Survey(source, format, **format_options).open(split, classes, label)


def splits(source: Sources, *, format: str | None = None, **format_options: Any) -> list[str]:
    """The splits that `source` holds: train, val and test first. Empty if it has none."""
    return [split for split in Survey(source, format, **format_options).parts if split is not None]


def source_paths(ds: Dataset) -> list[str]:
    """The local files and folders that any view of an opened dataset reads from."""
    return [path for recipe in recipes(ds) for path in recipe.paths]
