"""The content of a COCO file: parsed once into flat arrays, which the cache keeps."""

import os
import posixpath
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from batchline.codecs.encoded import stored_bytes
from batchline.codecs.image import EncodedImages
from batchline.codecs.image.frames import OnPictures
from batchline.codecs.image.masks import polygon_mask, run_length_mask
from batchline.codecs.image.pixels import UndecodableError, check_size
from batchline.core.column import Column
from batchline.core.errors import Error, RecordError
from batchline.core.field import Field, mirrored_points
from batchline.core.memory import ArrayColumn, TextColumn
from batchline.core.ragged import RaggedBytes
from batchline.core.rows import Keys, Rows, stable_order
from batchline.core.system import is_absolute, slashed
from batchline.core.views import Take
from batchline.dataset.dataset import Dataset
from batchline.layouts.base import FileView
from batchline.layouts.objects import BOXES, INSTANCE_MASKS, PER_BOX, Placed, per_object, points_field, stored_labels
from batchline.storage.cache import Arrays
from batchline.storage.files import File
from batchline.storage.paths import PathIds, Paths, pack
from batchline.storage.trees import DiskTree

PICTURES_TRIED = 8
CATEGORY_IDS = Field("array", np.dtype(np.int64), (None,), filler=-1, link=PER_BOX)
S = TypeVar("S", bound=msgspec.Struct)


class _CocoImage(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    height: int | None = None
    width: int | None = None


class _CocoCategory(msgspec.Struct, gc=False):
    id: int
    name: str | int
    supercategory: Any = None
    keypoints: Any = None  # their names


class _CocoAnnotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | None = None
    bbox: tuple[float, float, float, float] | None = None
    iscrowd: int | bool | None = False
    keypoints: tuple[float, ...] | None = None
    caption: str | None = None
    segmentation: msgspec.Raw = msgspec.Raw()  # most of the file, which is left unparsed


class _CocoCategories(msgspec.Struct):
    categories: list[_CocoCategory] = []


class _CocoDocument(_CocoCategories, kw_only=True):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation] | None = None


def dataset(
    files: FileView, path: str, folders: Sequence[str], splits: Sequence[str], captions: str | None, masks: bool
) -> Dataset:
    """One row for each picture of the file at `path`.

    Args:
        folders: Where the pictures may lie.
        splits: The files of all splits, whose classes are numbered together.
        captions: The file with the captions of the same pictures.
    """
    found = _arrays(files, path, masks)
    ds = _pictures(files, _picture_paths(files, folders, found["names"]))
    ids = found["image_id"]
    columns = {"image": ds["image"]}
    if "counts" in found:
        pictures, counts, sizes = stored_bytes(ds["image"]), found["counts"], found["sizes"]
        assert pictures is not None
        classes, labels = _numbering(files, path, found, splits)
        columns["boxes"] = Placed(per_object(found["boxes"], counts, BOXES), sizes, pictures)
        columns["labels"] = stored_labels(labels[found["category"]], counts, classes)
        columns["category_id"] = per_object(found["category_id"][found["category"]], counts, CATEGORY_IDS)
        columns["crowd"] = per_object(found["crowd"], counts)
        if "points" in found:
            points = per_object(
                found["points"],
                counts,
                points_field(found["points"].shape[1], tuple(found["mirrored"].tolist()) or None),
            )
            columns["points"] = Placed(points, sizes, pictures)
        if masks:
            spans = per_object(found["spans"], counts, Field("array", np.dtype(np.int64), (None, 2)))
            columns["masks"] = Placed(_Segmentations(files.file(path), spans, sizes, pictures), sizes, pictures)
    texts = found if "captions" in found or not captions else _arrays(files, captions, False)
    if "captions" in texts:
        columns["captions"] = _captions(texts, ids)
    columns["image_id"] = ArrayColumn(ids) if ids.dtype.kind == "i" else TextColumn(ids.tolist())
    return Dataset(columns, ids=ds.ids)


def _arrays(files: FileView, path: str, masks: bool) -> Arrays:
    return files.cached("coco 2", [path], lambda: _parse(files.file(path), masks), masks)


def _pictures(files: FileView, paths: list[str]) -> Dataset:
    """Pictures that lie on the disk are opened without listing their folder, which would take longer than all else."""
    packed, tried = pack(paths), paths[:: len(paths) // PICTURES_TRIED + 1]
    tree = files.index.tree
    is_plain = not (b"./" in packed or b"\0/" in packed or b":/" in packed or packed.startswith(b"/"))
    if not (is_plain and isinstance(tree, DiskTree) and all(tree.file(files.root + path) for path in tried)):
        return files.dataset(paths)
    blobs = tree.blobs(Paths(pack(paths, files.root) if files.root else packed))
    return Dataset({"image": EncodedImages(blobs)}, ids=PathIds(Paths(packed)))


def _picture_paths(files: FileView, folders: Sequence[str], packed: NDArray[np.uint8]) -> list[str]:
    """Tools store bare names, paths from the root, or paths on the machine that they ran on."""
    names = slashed(os.fsdecode(packed.tobytes())).split("\0")[:-1]
    tried = names[:: len(names) // PICTURES_TRIED + 1]
    for shorten in (str, posixpath.basename):
        for folder in folders:
            if any(files.exists(posixpath.join(folder, shorten(name))) for name in tried):
                names = names if shorten is str else list(map(shorten, names))
                if shorten is not str and len(set(names)) < len(names):
                    raise Error(f"The folders that the annotations name are not in {files.location()}. Restore them.")
                return [name if is_absolute(name) else folder + name for name in names]
    return [folders[0] + name for name in names]


def _numbering(files: FileView, path: str, found: Arrays, splits: Sequence[str]) -> tuple[list[str], Rows]:
    """The classes, and the label of each of the file's categories. Splits that share a name are numbered together."""
    own, labels = _counted(found["classes"].tolist()), dict[tuple[str, int], int]()
    for other in splits:
        names = own if other == path else []
        if other != path:
            with suppress(Error):  # which comes up when that split is opened
                parse = partial(_class_names, files, other)
                names = _counted(files.cached("coco-classes", [other], parse)["classes"].tolist())
        for name in names if set(names) & set(own) else ():
            labels.setdefault(name, len(labels))
    return [name for name, _ in labels], np.array([labels[name] for name in own], np.int64)


def _counted(names: list[str]) -> list[tuple[str, int]]:
    """Two categories with one name stay two classes."""
    return [(name, names[:place].count(name)) for place, name in enumerate(names)]


def _class_names(files: FileView, path: str) -> Arrays:
    file = files.file(path)
    categories = _in_label_order(_decode(file, file.read(), _CocoCategories).categories, ())
    return {"classes": np.array([str(category.name) for category in categories], np.str_)}


def _in_label_order(categories: list[_CocoCategory], used: Iterable[int | None]) -> list[_CocoCategory]:
    """By id. Roboflow adds a category 0 for the whole project, which is no class unless an object has it."""
    categories = sorted(categories, key=attrgetter("id"))
    if len(categories) < 2 or (categories[0].id, categories[0].supercategory) != (0, "none"):
        return categories
    project, *others = categories
    if any(category.supercategory != project.name for category in others):
        return categories
    return [*others, project] if 0 in used else others


def _captions(found: Arrays, ids: NDArray[Any]) -> Column:
    """Those of the pictures with these ids. A picture that the file of captions lacks has none."""
    column = TextColumn(RaggedBytes.end_to_end(found["captions"], np.append(found["caption_sizes"], 0)))
    if np.array_equal(found["image_id"], ids):
        return Take(column, range(len(ids)))
    rows = {key: row for row, key in enumerate(found["image_id"].tolist())}
    return Take(column, np.array([rows.get(key, len(rows)) for key in ids.tolist()], np.int64))


class _Segmentations(OnPictures):
    """Each object's mask, from its span of the JSON file."""

    def __init__(self, file: File, spans: Column, sizes: NDArray[Any], pictures: Column) -> None:
        super().__init__([spans, ArrayColumn(sizes), pictures], INSTANCE_MASKS)
        self.file = file

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        return self.inputs[0].lengths(rows, keys)

    def read(self, rows: Rows, keys: Keys) -> list[NDArray[np.uint8]]:
        spans, sizes, _ = self.inputs
        values = []
        for own, size, picture in zip(spans.read(rows, keys), sizes.read(rows, keys), self.pictures(rows), strict=True):
            height, width = size.tolist() if size.min() > 0 else picture.frame().size
            try:
                check_size(height, width)
                masks = [self._mask(start, length, height, width) for start, length in own.tolist()]
            except (ValueError, TypeError, KeyError, OverflowError, UndecodableError) as error:
                raise RecordError(
                    f"{self.file.name} has a bad outline for {picture.name}: {error}. Mend it, or leave out masks=."
                ) from error
            values.append(np.array(masks, np.uint8, order="C").reshape(-1, height, width))
        return values

    def _mask(self, start: int, length: int, height: int, width: int) -> NDArray[np.uint8]:
        shape = msgspec.json.decode(self.file.read(start, length)) if length else None
        if not shape:
            raise ValueError("an object has a box and no outline")
        if isinstance(shape, list):
            return polygon_mask(shape if isinstance(shape[0], list) else [shape], height, width)
        if shape["size"] != [height, width]:
            raise ValueError(f"its size is {shape['size']}, and that of the picture is {[height, width]}")
        return run_length_mask(shape["counts"], height, width)


def _decode(file: File, data: bytes, schema: type[S]) -> S:
    try:
        return msgspec.json.decode(memoryview(data)[3 * data.startswith(b"\xef\xbb\xbf") :], type=schema, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Error(
            f"{file.name} cannot be read as COCO's JSON in UTF-8: {error}. Mend it, or download it again."
        ) from error


def _parse(file: File, masks: bool) -> Arrays:
    data = file.read()
    document = _decode(file, data, _CocoDocument)
    try:
        return _flattened(document, data if masks else None)
    except (ValueError, OverflowError) as error:
        raise Error(f"{file.name} cannot be opened as COCO: {error}.") from error


def _flattened(document: _CocoDocument, data: bytes | None) -> Arrays:
    images, annotations = document.images, document.annotations
    ids = [image.id for image in images]
    found: Arrays = {
        "names": np.frombuffer(pack(image.file_name.replace("\\", "/") for image in images), np.uint8),
        "sizes": np.array([(image.height or 0, image.width or 0) for image in images], np.int32).reshape(-1, 2),
        "image_id": np.array(ids, np.int64 if all(isinstance(key, int) for key in ids) else np.str_),
    }
    if annotations is None:
        return found
    rows = _places(ids, map(attrgetter("image_id"), annotations), "image")
    if annotations and all(each.caption is not None and each.bbox is None for each in annotations):
        lines: list[list[str]] = [[] for _ in images]
        for row, each in zip(rows.tolist(), annotations, strict=True):
            lines[row].append(" ".join((each.caption or "").split()))
        texts = RaggedBytes.of(["\n".join(own).encode() for own in lines])
        return found | {"captions": texts.data, "caption_sizes": texts.lengths}
    objects = _objects(annotations, document.categories, data)
    order = stable_order(rows)
    categories = {name: objects.pop(name) for name in ("classes", "category_id", "mirrored") if name in objects}
    counts = np.bincount(rows, minlength=len(images))
    return found | categories | {"counts": counts} | {name: values[order] for name, values in objects.items()}


def _objects(annotations: list[_CocoAnnotation], categories: list[_CocoCategory], data: bytes | None) -> Arrays:
    """The categories, and each object's values in the order of the file."""
    count, corners = len(annotations), [each.bbox for each in annotations]
    if None in corners:
        raise ValueError(f"annotations[{corners.index(None)}] has no bbox. Only boxes, keypoints and captions are read")
    boxes = np.fromiter(chain.from_iterable(filter(None, corners)), np.float64, 4 * count).reshape(-1, 2, 2)
    used = [each.category_id for each in annotations]
    categories = _in_label_order(categories, used)
    category_ids = [category.id for category in categories]
    found = {
        "classes": np.array([str(category.name) for category in categories], np.str_),
        "category_id": np.array(category_ids, np.int64),
        "category": _places(category_ids, used, "category").astype(np.min_scalar_type(len(categories))),
        # A box that was drawn from right to left has a negative width.
        "boxes": np.sort(boxes.cumsum(1), 1).astype(np.float32).reshape(-1, 4),
        "crowd": np.fromiter(map(attrgetter("iscrowd"), annotations), bool, count),
    }
    if most := max(map(len, filter(None, map(attrgetter("keypoints"), annotations))), default=0):
        points = np.zeros((count, most), np.float32)
        for number, each in enumerate(annotations):
            if len(own := each.keypoints or ()) % 3:
                raise ValueError(f"the keypoints of annotations[{number}] are not triples of x, y and visibility")
            points[number, : len(own)] = own
        found["points"] = points.reshape(count, -1, 3)
        found["mirrored"] = _mirrored(categories, most // 3)
    if data is not None:
        spans, at = [], 0
        for each in annotations:  # any text that equals an object's own serves as well
            at = data.index(each.segmentation, at)
            spans.append((at, len(each.segmentation)))
        found["spans"] = np.array(spans, np.int64).reshape(-1, 2)
    return found


def _mirrored(categories: list[_CocoCategory], count: int) -> Rows:
    """Each keypoint's twin in a mirror. It is empty if none are named, and -1 where the categories disagree."""
    lists = [
        each.keypoints for each in categories if isinstance(each.keypoints, list) and 0 < len(each.keypoints) <= count
    ]
    twins = {(*mirrored_points(names), *range(len(names), count)) for names in lists}
    return np.array(twins.pop() if len(twins) == 1 else [-1] * count * bool(twins), np.int64)


def _places(known: Sequence[object], wanted: Iterable[object], noun: str) -> Rows:
    """The place of each wanted id among the known ones."""
    places = {key: place for place, key in enumerate(known)}
    if len(places) < len(known):
        repeated = next(key for place, key in enumerate(known) if places[key] != place)
        raise ValueError(f"it lists the {noun} id {repeated!r} twice. Give each {noun} an id of its own")
    try:
        return np.fromiter(map(places.__getitem__, wanted), np.int64)
    except KeyError as error:
        raise ValueError(f"an annotation has the {noun}_id {error}, which the file does not list. Mend that") from None
