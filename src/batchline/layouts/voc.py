"""Pascal VOC: an XML file of objects for each picture, and masks. Also as Roboflow and labelImg write it."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import cast

import numpy as np

from batchline.codecs.image.frames import row_files
from batchline.codecs.image.masks import EncodedMasks
from batchline.core.column import Column
from batchline.core.errors import Error, listed, unknown_name
from batchline.core.hashing import digest
from batchline.core.ragged import Ragged
from batchline.core.views import sources
from batchline.dataset.dataset import Dataset
from batchline.formats.split_names import SPLITS
from batchline.layouts import objects, split_lists
from batchline.layouts.base import BuiltSplit, FileView, LayoutMatch
from batchline.layouts.objects import FolderPair, Placed, per_object
from batchline.storage import cache
from batchline.storage.blobs import Blobs
from batchline.storage.paths import without_extension

CLASSES = (
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person pottedplant "
    "sheep sofa train tvmonitor"
)
PICTURES, MASKS = "JPEGImages/", "SegmentationClass/"
LISTS = {"detection": "ImageSets/Main/", "segmentation": "ImageSets/Segmentation/"}
FILES_TRIED = 4
_ANNOTATIONS = re.compile("(?i)(annotations?|annots|xmls?|labels)/")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def find(files: FileView, *, annotations: str | None = None) -> LayoutMatch | None:
    """`annotations` is "detection" or "segmentation", which have different splits."""
    beside = {name: FolderPair(folder, folder) for name, folder in objects.folders_by_split(files).items()}
    readings = [*objects.paired_folders(files, _ANNOTATIONS), beside]
    pairs = next((each for each in readings if any(_has_xml(files, pair) for pair in each.values())), {})
    lists = {task: _lists(files, folder) for task, folder in LISTS.items()}
    tasks = ["detection"] * bool(pairs) + ["segmentation"] * ({PICTURES, MASKS} <= set(files.names()))
    if not tasks:
        return None
    if annotations is not None and annotations not in tasks:
        raise unknown_name("value of annotations=,", annotations, tasks)
    is_named = any(target.startswith(LISTS["segmentation"]) for target in files.targets)
    task = annotations or (tasks[-1] if is_named or (lists["segmentation"] and not lists["detection"]) else tasks[0])
    if task == "segmentation":
        pairs = {None: FolderPair(PICTURES, MASKS)}
    build = partial(_detection, files, pairs) if task == "detection" else partial(_segmentation, files)
    splits: Mapping[str | None, BuiltSplit]
    if None in pairs and lists[task]:
        splits = {
            name: BuiltSplit(partial(build, name, pairs[None], path), [path]) for name, path in lists[task].items()
        }
    else:
        splits = {
            name: BuiltSplit(partial(build, name, pair, None), [pair.pictures] if pair.pictures else [])
            for name, pair in pairs.items()
        }
    known = ["**/*.xml", "ImageSets/", "Segmentation*/", *(pair.pictures or "*" for pair in pairs.values())]
    match = LayoutMatch(f"its pictures have Pascal VOC's files for {task}", splits, known)
    return split_lists.divided(files, match, pairs[None].pictures) if None in pairs else match


def _has_xml(files: FileView, pair: FolderPair) -> bool:
    if (folder := pair.annotations) is None:
        return False
    names = files.names(folder)
    documents = [name for name in names if name.endswith(".xml")]
    if not documents:
        return False
    if folder == pair.pictures and not {name[:-4] for name in documents} & {
        without_extension(name) for name in names if not name.endswith(".xml")
    }:
        return False
    return any(re.search(rb"<annotation[\s>]", files.head(folder + name, 1024)) for name in documents[:FILES_TRIED])


def _lists(files: FileView, folder: str) -> dict[str | None, str]:
    """The lists of splits, which lie among those of single classes such as train_val.txt."""
    return {name[:-4]: folder + name for name in files.names(folder) if name[:-4] in (*SPLITS, "trainval")}


def _by_stem(files: FileView, folder: str) -> dict[str, str]:
    return objects.by_stem(files, files.paths(folder, "image"), folder)


def _members(files: FileView, pictures: Mapping[str, str], path: str) -> list[str]:
    """The stems that a list names. Some tools write file names or paths."""
    if not (lines := files.lines(path)):
        raise Error(f"{files.location(path)} is empty, so its split has no pictures. Mend it, or download it again.")
    stems = [
        line if line in pictures else without_extension(posixpath.basename(line.replace("\\", "/"))) for line in lines
    ]
    if missing := [line for line, stem in zip(lines, stems, strict=True) if stem not in pictures]:
        raise Error(
            f"{files.location(path)} lists {len(missing):,} pictures that are not there, such as {missing[0]!r}. "
            "Fetch them, or mend the list."
        )
    return stems


def _lacking(files: FileView, split: str | None, pictures: list[str], missing: list[str], what: str) -> Dataset:
    """The challenge withholds the answers of most of a test split, but not of all."""
    if (split == "test" and 2 * len(missing) > len(pictures)) or len(missing) == len(pictures):
        return objects.unannotated(files, split, pictures, what)
    raise Error(f"{files.location()} lacks {len(missing):,} {what}, such as that of {missing[0]!r}. Fetch those too.")


def _segmentation(files: FileView, split: str | None, pair: FolderPair, path: str | None) -> Dataset:
    by_stem, masks = _by_stem(files, PICTURES), _by_stem(files, MASKS)
    stems = _members(files, by_stem, path) if path else list(by_stem)
    pictures = [by_stem[stem] for stem in stems]
    if missing := [stem for stem in stems if stem not in masks]:
        return _lacking(files, split, pictures, missing, "masks")
    mask_files = files.media([masks[stem] for stem in stems], "bytes")
    return files.dataset(pictures, mask=EncodedMasks(mask_files, files.media(pictures, "bytes")))


def _detection(
    files: FileView, pairs: Mapping[str | None, FolderPair], split: str | None, pair: FolderPair, path: str | None
) -> Dataset:
    folders = [each.annotations for each in pairs.values() if each.annotations is not None]
    documents = [each for folder in folders for each in files.paths(folder) if each.endswith(".xml")]
    places = {document: place for place, document in enumerate(documents)}
    by_stem = _by_stem(files, pair.pictures)
    stems = _members(files, by_stem, path) if path else list(by_stem)
    pictures = [by_stem[stem] for stem in stems]
    # Without a list, a picture with no file has no objects, as labelling tools leave it.
    rows = np.array([places.get(f"{pair.annotations}{stem}.xml", len(documents)) for stem in stems], np.int64)
    missing = [stem for stem, row in zip(stems, rows.tolist(), strict=True) if row == len(documents)]
    if missing and (path or len(missing) == len(stems)):
        return _lacking(files, split, pictures, missing, "XML files")
    for row in () if path else sorted(set(range(len(documents))).difference(rows.tolist())):
        if pair.annotations is not None and documents[row].startswith(pair.annotations):
            raise Error(f"{files.location(documents[row])} has no picture. Add the picture, or move that file away.")
    found = _parsed(files, documents)
    chosen = Ragged.end_to_end(np.arange(len(found["names"])), found["counts"]).take(rows).packed()
    own, counts = chosen.data, chosen.lengths
    names, codes = np.unique(found["names"], return_inverse=True)
    classes = _classes(files, names.tolist(), bool(found["is_official"]))
    labels = np.array([classes.index(name) for name in names.tolist()], np.int64)[codes[own]]
    boxes = per_object(found["boxes"][own], counts, objects.BOXES)
    return files.dataset(
        pictures,
        boxes=Placed(boxes, found["sizes"][rows], files.media(pictures, "bytes")),
        labels=objects.stored_labels(labels, counts, classes),
        difficult=per_object(found["difficult"][own], counts),
    )


def _classes(files: FileView, names: list[str], is_official: bool) -> list[str]:
    """A list of the dataset's own, or the challenge's twenty, or else the names found in all splits."""
    if own := objects.listed_classes(files, [""]):
        if unknown := set(names).difference(own[1]):
            raise Error(f"{files.location(own[0])} lacks the classes {listed(sorted(unknown))}. Add them.")
        return own[1]
    return CLASSES.split() if is_official and set(names) <= set(CLASSES.split()) else names


def _parsed(files: FileView, documents: Sequence[str]) -> cache.Arrays:
    column = files.media(documents, "bytes")
    parts = [cast(Blobs, part) for part in sources(column)]
    versions = [part.versions(np.arange(len(part))) for part in parts]
    key = digest(list(documents), [part.identity for part in parts], *versions)
    return cache.arrays("voc", key, partial(_parse, column), source=files.location(), slot="objects")


def _parse(documents: Column) -> cache.Arrays:
    """The objects of all files end to end. A last, empty row stands for a picture that has no file."""
    from xml.etree import ElementTree

    sizes, counts, names, boxes, difficult, is_official = [], [], [], [], [], False
    for file in row_files(documents, np.arange(len(documents))):
        try:
            root = ElementTree.fromstring(bytes(file.read()).strip())
            sizes.append([int(float(root.findtext(f"size/{side}") or 0)) for side in ("height", "width")])
            is_official |= bool(
                re.search(r"VOC ?20\d\d", f"{root.findtext('folder')} {root.findtext('source/database')}")
            )
            counts.append(len(found := root.findall("object")))  # a person's head and hands lie deeper
            for each in found:
                name, *corners = (
                    each.findtext(tag, "").strip() for tag in ("name", *(f"bndbox/{c}" for c in _CORNERS))
                )
                if not (name and all(corners)):
                    raise ValueError("an object lacks its name or a side of its bndbox")
                names.append(name)
                boxes.append(list(map(float, corners)))
                difficult.append(each.findtext("difficult", "").strip().lower() in ("1", "true"))
        except (ElementTree.ParseError, ValueError, OverflowError, LookupError) as error:
            raise Error(f"{file.name} cannot be read as Pascal VOC's XML: {error}. Mend it.") from error
    return {
        "sizes": np.array([*sizes, (0, 0)], np.int64),
        "counts": np.array([*counts, 0], np.int64),
        "names": np.array(names, np.str_),
        "boxes": np.sort(np.array(boxes, np.float32).reshape(-1, 2, 2), 1).reshape(-1, 4),
        "difficult": np.array(difficult, bool),
        "is_official": np.array(is_official),
    }
