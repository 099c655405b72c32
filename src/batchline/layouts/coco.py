"""COCO's JSON files and their pictures: as the project ships them, and as Roboflow and labelling tools export them."""

import json
import posixpath
import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from batchline.codecs.media import kind_by_name
from batchline.core.errors import Error, unknown_name
from batchline.dataset.dataset import Dataset
from batchline.formats.detection import has_document_name
from batchline.formats.split_names import in_order, sole_split, split_in, usual_names
from batchline.layouts import split_lists
from batchline.layouts.base import BuiltSplit, FileView, LayoutMatch
from batchline.storage.paths import without_extension

ROBOFLOW = "_annotations.coco.json"
TASKS = ("instances", "person_keypoints", "captions", "image_info", "stuff", "panoptic")  # in order of preference
PICTURE_FOLDERS = ("images/", "jpegimages/", "imgs/", "data/")
HEAD_BYTES = 1 << 16
LONG_HEAD_BYTES = 1 << 24
FILES_TRIED = 24
PICTURES_TRIED = 8
_OFFICIAL = re.compile(rf"({'|'.join(TASKS)})_(.+)\.json")
_SIGNATURE = re.compile(rb'"(?:images|annotations|categories)"\s*:\s*\[\s*\{')
_KEYS = re.compile(rb'"(?:file_name|category_id|supercategory)"\s*:')
_PREFACE = re.compile(rb'"(?:info|licenses)"\s*:')
_PICTURE = re.compile(rb'"file_name"\s*:\s*("[^"]+")')


class CocoFile(NamedTuple):
    """One annotation file, by what its name and its first bytes tell."""

    path: str
    task: str
    split: str | None
    folders: list[str]  # where its pictures may lie, the likeliest first
    home: str | None  # the one that holds its first pictures, or else a guess; None if they are not there


def find(files: FileView, *, masks: bool = False, annotations: str | None = None) -> LayoutMatch | None:
    """`annotations` chooses among a split's files, and `masks` adds each object's mask."""
    if not any(_may_be_dataset_or_split(files, target) for target in files.targets):
        return None
    found = [_coco_file(files, path) for path in _annotation_files(files)]
    if not found:
        return None
    named = [file for file in found if file.path in files.targets]
    tasks = sorted({file.task for file in found}, key=TASKS.index)
    if annotations is not None and annotations not in tasks:
        raise unknown_name("value of annotations=,", annotations, tasks)
    wanted = named or [file for file in found if annotations in (None, file.task)]
    wanted = [file for file in wanted if file.home is not None or named] or wanted  # a split may not be downloaded
    best = {file.split: file.task for file in sorted(wanted, key=lambda file: -TASKS.index(file.task))}
    chosen = [file for file in wanted if best[file.split] == file.task]
    splits: dict[str | None, BuiltSplit] = {}
    for file in chosen:
        is_ambiguous = any(other is not file and (other.split == file.split or not file.split) for other in chosen)
        build = partial(_dataset, files, file, found, bool(masks))
        name = file.path.removesuffix(".json") if is_ambiguous else file.split
        splits[name] = BuiltSplit(build, [file.path, *filter(None, [file.home])])
    if None not in splits:
        homes = [file.home for file in found if file.home]
        for folder in files.glob("*/") + (files.glob("images/*/") if "images/" not in homes else []):
            name = posixpath.basename(folder[:-1])
            is_annotated = name in splits or any(home.startswith(folder) for home in homes)
            if re.fullmatch(r"(train|val|valid|test|unlabeled)(20\d\d)?", name) and not is_annotated:
                splits[name] = BuiltSplit(partial(_pictures_alone, files, name, folder), [folder])
    known = [file.path for file in found] + ["**" if file.home == "" else file.home or file.path for file in found]
    match = LayoutMatch(f"{chosen[0].path} lists its pictures and their annotations", splits, known)
    return match if named else split_lists.divided(files, match, chosen[0].home or "")


def _may_be_dataset_or_split(files: FileView, target: str) -> bool:
    """Whether the path that the user opened may be COCO's. If not, the JSON files near it are left unread."""
    top, is_folder, _ = target.partition("/")
    if not is_folder or split_in(top) or f"{top.lower()}/" in PICTURE_FOLDERS or split_lists.LIST_FOLDER.match(target):
        return True
    named_alike = (name for name in files.names() if top in name.replace("-dev", ""))
    return any(name.endswith(".json") for name in named_alike) or bool(files.glob("[Aa]nnotations*/"))


def _annotation_files(files: FileView) -> list[str]:
    def among(*patterns: str) -> list[str]:
        paths = [path for pattern in patterns for path in files.glob(pattern)]
        paths.sort(key=lambda path: (path not in files.targets, not _OFFICIAL.fullmatch(posixpath.basename(path))))
        has_coco = any(_is_coco(files, path) for path in paths[:FILES_TRIED])
        blank = [path for path in paths[:FILES_TRIED] if _is_empty_annotation_file(files, path, has_coco)]
        return sorted({*blank, *(path for path in paths if has_coco and _is_coco(files, path))})

    folders = [name for name in files.names() if name.endswith("/") and split_in(name)]
    return (
        among("[Aa]nnotations*/*.json", "annotations*/annotations/*.json")  # before any folder of pictures is listed
        or [folder + ROBOFLOW for folder in folders if files.exists(folder + ROBOFLOW)]
        or among("*.json")
        or among(*(f"{folder}*.json" for folder in folders))
    )


def _head(files: FileView, path: str) -> bytes:
    """Enough of a file to show its lists, which may follow a long info or many licenses."""
    head = files.head(path, HEAD_BYTES)
    return files.head(path, LONG_HEAD_BYTES) if _PREFACE.search(head) and not _KEYS.search(head) else head


def _is_coco(files: FileView, path: str) -> bool:
    if re.fullmatch(
        rf"(instances|person_keypoints)_(default|(train|val)\d*)\.json|{ROBOFLOW}", posixpath.basename(path)
    ):
        return True  # by its name alone, so that a damaged one raises and is not passed over
    head = _head(files, path).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    is_one_object = not head.startswith(b"[") and not re.match(rb"[^\n]*\}\s*\n\s*\{", head)
    return is_one_object and bool(_SIGNATURE.search(head) and _KEYS.search(head))


def _is_empty_annotation_file(files: FileView, path: str, has_others: bool) -> bool:
    """Whether an empty file lies where the annotations of some pictures would, and is not one picture's own."""
    folder, name = path[: path.rfind("/") + 1], posixpath.basename(path)
    if files.head(path, 64).strip() or has_document_name(path):
        return False
    if has_others:
        return bool(split_in(name) or split_in(folder))
    if "" not in files.targets:
        return False
    places = _coco_file(files, path).folders
    for other in files.names():  # any other data may be what describes the pictures
        is_own = any(own.startswith(other) for own in (path, *places)) or (other.endswith("/") and split_in(other))
        if not (is_own or other.endswith(".json") or kind_by_name(other) or has_document_name(other)):
            return False
    pictures = (each for place in places for each in files.names(place) if kind_by_name(each) == "image")
    stems = set(map(without_extension, pictures))
    return bool(stems) and without_extension(name) not in stems


def _coco_file(files: FileView, path: str) -> CocoFile:
    folder, name = path[: path.rfind("/") + 1], posixpath.basename(path)
    task, stem = official.groups() if (official := _OFFICIAL.fullmatch(name)) else (TASKS[0], name[: -len(".json")])
    is_in_split = bool(folder) and not folder.lower().startswith("annotations")
    split = folder[:-1] if is_in_split else stem if split_in(stem) or "val" in stem else None
    own = [folder, f"{folder}images/", f"{folder}data/"] if is_in_split else []
    for place in () if is_in_split else ("", "images/"):
        names = [name[:-1] for name in files.names(place) if name.endswith("/")]
        alike = [name for name in names if name == stem.replace("-dev", "")]
        alike += [name for name in names if not alike and sole_split(name) and sole_split(name) == sole_split(stem)]
        own += [f"{place}{name}/{inner}" for name in alike for inner in ("", f"{name}/", "images/")]
        if own:
            break
    shared = [name for name in files.names() if name.lower() in PICTURE_FOLDERS]
    folders, head = [*own, *shared, ""], _head(files, path)
    pictures = list(filter(None, map(_unescaped, _PICTURE.findall(head)[:PICTURES_TRIED])))
    guess = next(iter(own), None if pictures else next(iter(shared), None))
    home = next((place for picture in pictures for place in folders if files.exists(place + picture)), guess)
    return CocoFile(path, task, split, folders, home)


def _unescaped(text: bytes) -> str:
    try:
        return str(json.loads(text)).replace("\\", "/")
    except ValueError:  # which is reported when the file is parsed
        return ""


def _pictures_alone(files: FileView, split: str, folder: str) -> Dataset:
    from batchline.layouts.objects import unannotated

    return unannotated(files, split, files.paths(folder, "image"), "annotation file")


def _dataset(files: FileView, file: CocoFile, found: Sequence[CocoFile], masks: bool) -> Dataset:
    from batchline.layouts import coco_json  # slow, and `find` runs for any folder with a JSON file

    if files.is_blank(file.path):
        raise Error(f"{files.location(file.path)} is empty. Export or download it again, or move it away.")
    names = usual_names({each.split or "" for each in found})
    order = in_order(set(names.values()))
    alike = sorted(
        (each for each in found if each.task == file.task), key=lambda each: order.index(names[each.split or ""])
    )
    captions = next((each.path for each in found if (each.task, each.split) == ("captions", file.split)), None)
    folders = [*([] if file.home is None else [file.home]), *file.folders]
    ds = coco_json.dataset(
        files, file.path, folders, [each.path for each in alike if each.split or each is file], captions, masks
    )
    if masks and "masks" not in ds:
        raise Error(f"{files.location(file.path)} has no objects, and so no masks. Leave out masks=True.")
    return ds
