"""YOLO: a text file of objects for each picture, as Ultralytics and Darknet read them and Roboflow exports them."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.codecs.image.frames import OnPictures, RowFile, row_files
from batchline.codecs.image.masks import polygon_mask
from batchline.core.column import Column
from batchline.core.errors import Error, RecordError
from batchline.core.field import Field
from batchline.core.rows import Keys, Rows
from batchline.dataset.dataset import Dataset
from batchline.formats.detection import has_document_name
from batchline.formats.split_names import SPLITS, sole_split
from batchline.layouts import objects, split_lists
from batchline.layouts.base import BuiltSplit, FileView, LayoutMatch
from batchline.layouts.objects import CLASS_LISTS, FolderPair
from batchline.storage.paths import without_extension

FILES_TRIED = 16
HEAD_BYTES = 1 << 16
MOST_STRAY_LABELS = 0.05  # Ultralytics' own coco128 has a few whose pictures are not in it
OVERHANG = 0.5  # of the picture's size. Numbers further outside are in other units.
_LABELS = re.compile("(?i)labels/")
_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\d+(\.0*)?([ \t]+-?[\d.]+([eE][-+]?\d+)?){4}")


class YoloSettings(NamedTuple):
    """What holds for all splits."""

    classes: list[str] | None
    keypoints: tuple[int, int] | None  # how many an object has, and how many numbers each takes
    masks: bool
    mirrored: tuple[int, ...] | None = None  # `flip_idx`


def find(files: FileView, *, masks: bool = False) -> LayoutMatch | None:
    """`masks` adds each object's mask, where the labels are polygons."""
    pairs = next(objects.paired_folders(files, _LABELS), None) or _side_by_side(files)
    if not any(_could_be_part(files, target, pairs) for target in files.targets):
        return None
    path, config = _config(files)
    sources: dict[str | None, list[str]] = {
        name: own for name in config if name in SPLITS and (own := _sources(files, config, config[name]))
    }
    folders = [pair.annotations for pair in pairs.values()]
    if sources and not pairs:  # the YAML file lies beside the dataset's folder
        folders = [_label_folder(each, pairs) for own in sources.values() for each in own if each.endswith("/")]
    if not any(_has_labels(files, folder, is_declared=bool(path)) for folder in folders if folder is not None):
        return None
    listed = tuple(each for own in sources.values() for each in own)
    has_lists = any(each.endswith(".txt") for each in listed)
    for name, pair in pairs.items():  # also those that the YAML file lacks, or names by a wrong path
        is_known = any(sole_split(name or "") == sole_split(known or "") for known in sources)
        is_used = any(each.startswith(pair.pictures) or pair.pictures.startswith(each) for each in listed)
        if not listed or (name and not is_known and not pair.pictures.startswith(listed)):
            sources[name] = [pair.pictures]
        elif name and not is_used and (not has_lists or pair.pictures in files.targets):
            sources[pair.pictures[:-1] if pair.pictures[:-1] not in sources else pair.pictures] = [pair.pictures]
    settings = partial(_settings, files, path, config, ["", *folders], bool(masks))
    labelled = {pair.pictures: pair.annotations for pair in pairs.values()}
    splits = {
        name: BuiltSplit(
            partial(_dataset, files, name, own, pairs, settings),
            list(filter(None, [*own, path, *map(labelled.get, own)])),
        )
        for name, own in sources.items()
    }
    known = [
        "**/*.cache",
        "**/*.names",
        "**/*.labels",
        "*.data",
        "*.yaml",
        "*.yml",
        "**/*.txt",
        *([f"{each}**" for each in labelled] if has_lists or "" in labelled else []),
    ]
    match = LayoutMatch(
        f"{path} names its splits and classes" if path else "its pictures have YOLO labels", splits, known
    )
    return split_lists.divided(files, match, sources[None][0]) if None in sources else match


def _could_be_part(files: FileView, target: str, pairs: Mapping[str | None, FolderPair]) -> bool:
    """Whether what the user named may be the dataset or a split, so that a stray YAML file spoils nothing else."""
    if not target:
        return bool(pairs) or any(files.exists(f"{name}labels/") for name in files.glob("*/")[:FILES_TRIED])
    top = "".join(target.partition("/")[:2])
    if target.endswith((".yaml", ".yml")) or (pairs and target.endswith(".txt")):
        return True
    return any(folder and folder.startswith(top) for pair in pairs.values() for folder in pair) or (
        target.endswith("/") and "labels/" in files.names(top)
    )


def _side_by_side(files: FileView) -> dict[str | None, FolderPair]:
    """Darknet and labelImg keep labels beside their pictures, with a list of classes."""
    folders = objects.folders_by_split(files)
    if any(files.exists(folder + name) for folder in {"", *folders.values()} for name in CLASS_LISTS):
        return {name: FolderPair(folder, folder) for name, folder in folders.items()}
    return {}


def _label_files(paths: Sequence[str]) -> list[str]:
    texts = (path for path in paths if path.endswith(".txt"))
    return [path for path in texts if posixpath.basename(path) not in CLASS_LISTS]


def _has_labels(files: FileView, folder: str, is_declared: bool) -> bool:
    is_nested = _LABELS.search(folder) or files.exists(f"{folder}obj.names")
    paths = _label_files(files.paths(folder) if is_nested else [folder + name for name in files.names(folder)])
    tried = paths[:: len(paths) // FILES_TRIED + 1]
    return bool(paths) and (is_declared or any(_OBJECT.match(files.head(path, 256)) for path in tried))


def _config(files: FileView) -> tuple[str | None, dict[Any, Any]]:
    """The YAML file that names the classes. All its values are text, so that a class "no" is not False."""
    names = [name for name in files.names() if name.endswith((".yaml", ".yml"))]
    names = [name for name in names if re.search(rb"(?m)^\W{0,4}(names|nc)\W?\s*:", files.head(name, HEAD_BYTES))]
    names = (
        [name for name in names if name in files.targets] or [name for name in names if name == "data.yaml"] or names
    )
    if not names:
        return None, {}
    import yaml

    if len(names) > 1:
        calls = " or ".join(f"bl.open({files.location(name)!r})" for name in names[:4])
        raise Error(f"{files.location()} has {len(names)} YAML files that each describe a dataset. Open one: {calls}.")
    try:
        return names[0], dict(yaml.load(files.text(names[0]), yaml.BaseLoader))
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        raise Error(
            f"{files.location(names[0])} is not valid YAML: {' '.join(str(error).split())}. Mend it."
        ) from error


def _sources(files: FileView, config: Mapping[str, Any], entries: Any) -> list[str]:
    """A split's folders and lists of pictures. Empty if it has not been downloaded."""
    entries, found = entries if isinstance(entries, list) else [entries], []
    for entry in filter(None, entries):
        # What is left must still tell the split: "valid/images" is not "images".
        own = split_lists.tails(str(entry))
        tails = [
            tail
            for tail in split_lists.tails(f"{config.get('path', '')}/{entry}")
            if own and (tail == own[0] or not objects.PICTURE_FOLDER.fullmatch(f"{tail}/"))
        ]
        found += [path for tail in tails for path in (f"{tail}/", tail) if files.exists(path)][:1]
    if 0 < len(found) < len(entries):
        raise Error(f"{files.location()} is incomplete: of {entries}, it has only {found}. Fetch the rest too.")
    return found


def _settings(
    files: FileView, path: str | None, config: Mapping[str, Any], folders: Sequence[str | None], masks: bool
) -> YoloSettings:
    if path is None:
        listed = objects.listed_classes(files, [*folders, "labels/"])
        return YoloSettings(listed[1] if listed else None, None, masks)
    try:
        names, shape = config.get("names") or [], config.get("kpt_shape")
        if isinstance(names, dict):
            by_number = {int(number): name for number, name in names.items()}
            names = [by_number[number] for number in range(len(names))]
        if not isinstance(names, list) or (names and int(config.get("nc") or len(names)) != len(names)):
            raise ValueError
        count, size = map(int, shape or (0, 2))
        mirrored = tuple(map(int, config.get("flip_idx") or ())) if count else ()
        if size not in (2, 3) or count < 0 or (mirrored and sorted(mirrored) != list(range(count))):
            raise ValueError
    except (ValueError, KeyError, TypeError) as error:
        raise Error(
            f"{files.location(path)} must have one of its `names` for each class from 0 to `nc` - 1, and any "
            "`kpt_shape` must be like [17, 3], with each keypoint once in any `flip_idx`. Mend it."
        ) from error
    return YoloSettings(list(map(str, names)) or None, (count, size) if count else None, masks, mirrored or None)


def _listed_pictures(files: FileView, path: str) -> list[str]:
    lines, folder = [line.replace("\\", "/") for line in files.lines(path)], path[: path.rfind("/") + 1]
    for tail in split_lists.tails(lines[0]) if lines else ():
        for start in (folder, ""):
            if files.exists(start + tail) and lines[0].endswith(tail):
                return [start + line.removeprefix(lines[0].removesuffix(tail)) for line in lines]
    if lines:
        raise Error(
            f"{files.location(path)} lists {lines[0]}, which is not there. Fetch the pictures, or mend the list."
        )
    return []


def _label_folder(folder: str, pairs: Mapping[str | None, FolderPair]) -> str:
    for pair in pairs.values():
        if pair.annotations is not None and folder.startswith(pair.pictures):
            return pair.annotations + folder.removeprefix(pair.pictures)
    before, images, after = f"/{folder}".rpartition("/images/")
    return f"{before}/labels/{after}"[1:] if images else folder


def _dataset(
    files: FileView,
    split: str | None,
    sources: Sequence[str],
    pairs: Mapping[str | None, FolderPair],
    read_settings: Callable[[], YoloSettings],
) -> Dataset:
    settings = read_settings()
    are_folders = [source.endswith("/") or not source for source in sources]
    pictures = [
        path
        for source, is_folder in zip(sources, are_folders, strict=True)
        for path in (files.paths(source, "image") if is_folder else _listed_pictures(files, source))
    ]
    objects.by_stem(files, pictures)
    parts = [(path[:start], path[start:]) for path in pictures for start in [path.rfind("/") + 1]]
    homes = {folder: _label_folder(folder, pairs) for folder in {folder for folder, _ in parts}}
    labels = [f"{homes[folder]}{without_extension(name)}.txt" for folder, name in parts]
    present = set(_label_files([home + name for home in set(homes.values()) for name in files.names(home)]))
    has_label = np.fromiter(map(present.__contains__, labels), bool, len(labels))
    stray = sorted(path for path in present.difference(labels) if not has_document_name(path))
    stray = [path for path in stray if _OBJECT.match(files.head(path, 256))] if all(are_folders) else []
    if len(stray) > MOST_STRAY_LABELS * len(present):
        raise Error(
            f"{len(stray):,} label files have no picture, such as {files.location(stray[0])}, so the dataset is "
            "incomplete. Add the pictures, or move these files away."
        )
    if not has_label.any():
        return objects.unannotated(files, split, pictures, "label files")
    fields = {"boxes": objects.BOXES, "labels": objects.labels_field(settings.classes)}
    fields |= {"points": objects.points_field(settings.keypoints[0], settings.mirrored)} if settings.keypoints else {}
    fields |= {"masks": objects.INSTANCE_MASKS} if settings.masks else {}
    inputs = files.media(labels, "bytes"), files.media(pictures, "bytes")
    return files.dataset(
        pictures, **{name: _YoloColumn(inputs, has_label, settings, each) for name, each in fields.items()}
    )


class _YoloColumn(OnPictures):
    """One field of the label files. Their numbers are shares of the upright picture's width and height."""

    def __init__(
        self, inputs: Sequence[Column], has_label: NDArray[np.bool_], settings: YoloSettings, field: Field
    ) -> None:
        super().__init__(inputs, field)
        self.has_label, self.settings = has_label, settings

    def read(self, rows: Rows, keys: Keys) -> list[NDArray[Any]]:
        labels = row_files(self.inputs[0], rows)
        pictures = row_files(self.inputs[1], rows) if self.field.kind == "class" else self.pictures(rows)
        return [
            self._value(self._objects(label) if is_there else [], label, picture)
            for label, picture, is_there in zip(labels, pictures, self.has_label[rows].tolist(), strict=True)
        ]

    def _value(self, lines: list[NDArray[np.float64]], label: RowFile, picture: RowFile) -> NDArray[Any]:
        if self.field.kind == "class":
            return np.array([line[0] for line in lines], np.int64)
        height, width = picture.frame().size
        scale, keypoints = np.array([width, height]), self.settings.keypoints
        if keypoints and self.field.kind == "points":
            points = np.array([line[5:] for line in lines]).reshape(-1, *keypoints)
            seen = points[..., 2:] if keypoints[1] == 3 else (points >= 0).all(-1, keepdims=True)
            return np.concatenate([points[..., :2] * scale, seen], -1).astype(np.float32)
        outlines = [None if keypoints or len(line) == 5 else line[1:].reshape(-1, 2) * scale for line in lines]
        if self.field.kind == "mask":
            if any(outline is None for outline in outlines):
                raise RecordError(f"{label.name} has an object with a box and no polygon. Leave out masks=True.")
            masks = [polygon_mask([outline], height, width) for outline in outlines]
            return np.array(masks, np.uint8).reshape(-1, height, width)
        boxes = [
            ((line[1:3] - line[3:5] / 2) * scale, (line[1:3] + line[3:5] / 2) * scale)
            if outline is None
            else (outline.min(0), outline.max(0))
            for line, outline in zip(lines, outlines, strict=True)
        ]
        return np.array(boxes, np.float32).reshape(-1, 4)

    def _objects(self, file: RowFile) -> list[NDArray[np.float64]]:
        found = []
        for number, line in enumerate(bytes(file.read()).decode("utf-8-sig", "replace").splitlines(), 1):
            try:
                found += [self._numbers(words)] if (words := line.split()) else []
            except ValueError as error:
                raise RecordError(f"{file.name}, line {number}: {error}. Mend that line: {line[:80]!r}") from error
        return found

    def _numbers(self, words: list[str]) -> NDArray[np.float64]:
        classes, keypoints, *_ = self.settings
        line = np.array(words, np.float64)
        if keypoints and len(line) != 5 + keypoints[0] * keypoints[1]:
            raise ValueError(f"{len(line)} numbers are not a class, a box and the keypoints of kpt_shape {keypoints}")
        if not keypoints and (len(line) < 5 or len(line) % 2 == 0):
            raise ValueError(f"{len(line)} numbers are not a class with a box or polygon (keypoints need kpt_shape)")
        if not (line[0].is_integer() and 0 <= line[0] < len(classes or range(1 << 31))):
            raise ValueError(
                f"{words[0]} is no class" + (f" among the {len(classes)} that are named" if classes else "")
            )
        is_box = bool(keypoints) or len(line) == 5
        places = line[1:5] if is_box else line[1:]
        if not (np.abs(places - 0.5) <= 0.5 + OVERHANG).all() or (is_box and places[2:].min() < 0):
            raise ValueError("places and sizes must be shares of the picture, from 0 to 1")
        return line
