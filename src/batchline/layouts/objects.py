"""What the layouts of annotated pictures share: fields with one entry an object, and folders that go in pairs."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.image.frames import OnPictures, turn_to_fit
from batchline.codecs.image.pixels import UPRIGHT, Orientation
from batchline.codecs.media import kind_by_name
from batchline.core.column import Column
from batchline.core.errors import Error
from batchline.core.field import Field, Link
from batchline.core.hashing import digest
from batchline.core.memory import ArrayColumn, RaggedColumn
from batchline.core.ragged import Ragged
from batchline.core.rows import Keys, Rows
from batchline.core.views import Retyped
from batchline.dataset.dataset import Dataset
from batchline.formats.split_names import evident_splits, sole_split
from batchline.layouts.base import FileView
from batchline.storage.paths import without_extension

BOXES = Field("boxes", np.dtype(np.float32), (None, 4))
PER_BOX = Link(boxes="boxes")
INSTANCE_MASKS = Field("mask", np.dtype(np.uint8), (None, None, None), link=PER_BOX)
CLASS_LISTS = ("classes.txt", "labels.txt", "obj.names", "classes.names", "_darknet.labels")
PICTURE_FOLDER = re.compile(r"(?i)(jpeg|png|rgb)?[-_ ]?(images?|imgs?|img_dir)/")


def labels_field(classes: Sequence[str] | None) -> Field:
    """The field of one class number a box."""
    return Field("class", np.dtype(np.int64), (None,), list(classes) if classes else None, filler=-1, link=PER_BOX)


def points_field(count: int, mirrored: tuple[int, ...] | None) -> Field:
    """The field of `count` keypoints a box, and which take each other's places in a mirror."""
    return Field("points", np.dtype(np.float32), (None, count, 3), link=PER_BOX._replace(mirrored=mirrored))


def per_object(values: NDArray[Any], counts: Rows, field: Field | None = None) -> Column:
    """A column from the values of all objects in order, of which each picture has `counts`."""
    return RaggedColumn(Ragged.end_to_end(values, counts), field or Field("array", values.dtype, (None,), link=PER_BOX))


def stored_labels(labels: Rows, counts: Rows, classes: Sequence[str]) -> Column:
    """The class numbers of all objects in order. Its fingerprint covers them all."""
    numbers = RaggedColumn(
        Ragged.end_to_end(labels, counts), Field("array", labels.dtype, (None,)), digest(labels, counts)
    )
    return Retyped(numbers, labels_field(classes))


class Placed(OnPictures):
    """Boxes, points or instance masks on the upright picture. `sizes` holds the height and width they were made for."""

    def __init__(self, values: Column, sizes: NDArray[Any], pictures: Column) -> None:
        super().__init__([values, ArrayColumn(sizes), pictures], values.field)

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        return self.inputs[0].lengths(rows, keys)

    def read(self, rows: Rows, keys: Keys) -> list[NDArray[Any]]:
        values, sizes, _ = self.inputs
        placed = []
        for own, size, file in zip(values.read(rows, keys), sizes.read(rows, keys), self.pictures(rows), strict=True):
            height, width = own.shape[1:] if self.field.kind == "mask" else size.tolist()
            declared = (height, width) if height > 0 and width > 0 else None
            needs_frame = len(own) or (declared and self.field.kind == "mask")
            turn = turn_to_fit(file, declared, "its annotations were") if needs_frame else UPRIGHT
            placed.append(self._turned(own, turn, height, width) if any(turn) else own)
        return placed

    def _turned(self, values: NDArray[Any], turn: Orientation, height: int, width: int) -> NDArray[Any]:
        if self.field.kind == "mask":
            flipped = values[:, :: -1 if turn.flips_rows else 1, :: -1 if turn.flips_columns else 1]
            return np.ascontiguousarray(flipped.swapaxes(1, 2) if turn.transposes else flipped)
        places = values.reshape(-1, 2, 2) if self.field.kind == "boxes" else values[..., :2]
        moved = np.where([turn.flips_columns, turn.flips_rows], np.array([width, height], np.float32) - places, places)
        moved = moved[..., ::-1] if turn.transposes else moved
        if self.field.kind == "boxes":
            return np.sort(moved, 1).reshape(-1, 4)
        return np.concatenate([np.where(values[..., 2:] > 0, moved, places), values[..., 2:]], -1)


class FolderPair(NamedTuple):
    """One split's folder of pictures, and the folder of their annotations if it has one."""

    pictures: str
    annotations: str | None


def split_folders(files: FileView, folder: str = "") -> list[str]:
    """The names of the folders in `folder` that are splits, without their slashes."""
    return list(evident_splits([name[:-1] for name in files.names(folder) if name.endswith("/")]))


def folders_by_split(files: FileView) -> dict[str | None, str]:
    """The folder of each split, or else the root."""
    folders: dict[str | None, str] = {name: f"{name}/" for name in split_folders(files)}
    return folders or {None: ""}


def paired_folders(files: FileView, annotations: re.Pattern[str]) -> Iterator[dict[str | None, FolderPair]]:
    """Each reading of the root as folders of pictures beside folders with names like `annotations`, by split.

    The splits may lie inside the two folders, or around them. Beside those with usual names, any pair is one.
    """
    for pictures in filter(PICTURE_FOLDER.fullmatch, files.names()):
        for other in filter(annotations.fullmatch, files.names()):
            inner, annotated = split_folders(files, pictures), files.names(other)
            partnered = set(files.names(pictures)).intersection(annotated) if inner else ()
            inner += sorted({name[:-1] for name in partnered if name.endswith("/")}.difference(inner))
            if not inner:
                yield {None: FolderPair(pictures, other)}
                continue
            _check_none_outside(files, pictures, other)
            yield {
                name: FolderPair(f"{pictures}{name}/", f"{other}{name}/" if f"{name}/" in annotated else None)
                for name in inner
            }
    inside = {name: files.names(f"{name}/") for name in split_folders(files)}
    for other in sorted({name for names in inside.values() for name in filter(annotations.fullmatch, names)}):
        beside = {name[:-1]: files.names(name) for name in files.glob("*/") if other in files.names(name)}
        unusual = {name: names for name, names in beside.items() if any(map(PICTURE_FOLDER.fullmatch, names))}
        yield {
            name: FolderPair(
                f"{name}/{next(filter(PICTURE_FOLDER.fullmatch, names), '')}",
                f"{name}/{other}" if other in names else None,
            )
            for name, names in (inside | unusual).items()
        }


def _check_none_outside(files: FileView, pictures: str, annotations: str) -> None:
    """Raise if an annotated picture lies beside the folders of the splits."""
    stems = {without_extension(name) for name in files.names(annotations) if not name.endswith("/")}
    for name in files.names(pictures) if "" in files.targets else ():
        if kind_by_name(name) == "image" and without_extension(name) in stems:
            raise Error(
                f"{files.location(pictures + name)} lies outside the folders of the splits. Move it and its "
                "annotations into one, or open one split by its folder."
            )


def by_stem(files: FileView, paths: Sequence[str], folder: str = "") -> dict[str, str]:
    """Pictures by their paths from `folder`, less the suffix. Raises if two would have one annotation."""
    found = {without_extension(path[len(folder) :]): path for path in paths}
    for path in set(paths).difference(found.values()):
        raise Error(f"{files.location(path)} has the name of another picture, so both fit one annotation. Move one.")
    return found


def unannotated(files: FileView, split: str | None, pictures: Sequence[str], lacking: str) -> Dataset:
    """The pictures alone, for a split whose answers are withheld. Any other split must have its annotations."""
    if sole_split((split or "").replace("-dev", "")) in ("test", "unlabeled") or not pictures:
        return files.dataset(pictures)
    folder = files.location(pictures[0].rpartition("/")[0])
    raise Error(
        f"{files.location()} is incomplete: the split {split!r} has pictures and no {lacking}. Fetch those too, or "
        f'open the pictures alone with bl.open({folder!r}, format="folder").'
    )


def listed_classes(files: FileView, folders: Sequence[str | None]) -> tuple[str, list[str]] | None:
    """The longest list of class names in `folders`, with its path. All must agree."""
    lists: dict[str, list[str]] = {}
    for folder in (folder for folder in folders if folder is not None):
        if path := next((folder + name for name in CLASS_LISTS if files.exists(folder + name)), None):
            lists[path] = [line.strip() for line in files.text(path).rstrip().splitlines()]
    if not lists:
        return None
    longest = max(lists, key=lambda path: len(lists[path]))
    for path, names in lists.items():
        if names != lists[longest][: len(names)]:
            raise Error(
                f"{files.location(path)} and {longest} list different classes, so a number has two meanings. Renumber "
                "the labels by one list and remove the other, or move the splits apart and join them with bl.concat."
            )
    if "" in lists[longest]:
        raise Error(f"{files.location(longest)} has an empty line, which may or may not be a class. Name or remove it.")
    return longest, lists[longest]
