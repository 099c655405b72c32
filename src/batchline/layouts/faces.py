"""CelebA, LFW and VGGFace2."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from batchline.core.column import Column
from batchline.core.errors import Error, unknown_name
from batchline.core.field import Field
from batchline.core.memory import ArrayColumn, TextColumn
from batchline.core.views import Take
from batchline.dataset.dataset import Dataset
from batchline.formats.labels import class_labels, shared_classes
from batchline.formats.split_names import plain_split
from batchline.layouts import picture_lists as lists
from batchline.layouts.base import BuiltSplit, FileView, LayoutMatch, by_key

PARTITION, ATTRIBUTES, IDENTITIES = "list_eval_partition", "list_attr_celeba", "identity_CelebA"
CELEBA_SPLITS = ("train", "val", "test")
CELEBA_FOLDERS = {"img_align_celeba": ".jpg", "img_align_celeba_png": ".png", "img_celeba": ".jpg"}
LFW_SPLITS = {"train": "DevTrain", "test": "DevTest", "10fold": ""}
VGG_FLAGS = {"train": "1", "test": "0"}
_VGG_LINE = re.compile(r"(\w+) *[,;\t](.*)[,;\t] *\d+ *[,;\t] *([01]) *[,;\t] *([a-z]\w*)")


def _chosen_pictures(files: FileView, folders: dict[str, str], images: str | None) -> str:
    """Which of the versions of a dataset's pictures to use. `folders` has their paths by their names."""
    if images is not None and images not in folders:
        raise unknown_name("folder of pictures", images, folders)
    if images is None and len(folders) > 1:
        choices = " or ".join(f"images={name!r}" for name in folders)
        raise Error(f"{files.location()} holds {len(folders)} versions of its pictures. Choose one with {choices}.")
    return images or next(iter(folders))


def find_celeba(files: FileView, *, images: str | None = None) -> LayoutMatch | None:
    """CelebA, with its lists at the top or in Anno/ and Eval/. `images` chooses among its folders of pictures."""
    paths = {
        stem: path
        for stem in (PARTITION, ATTRIBUTES, IDENTITIES)
        for end in ("csv", "txt")
        for home in ("Anno/", "Eval/", "")
        if files.exists(path := f"{home}{stem}.{end}")
    }
    folders = {name: home + name + "/" for home in ("Img/", "") for name in _celeba_folders(files, home)}
    if not folders and ATTRIBUTES in paths and files.exists("images/"):
        folders = {"images": "images/"}
    if not paths or not folders:
        return None
    numbers: dict[str | None, int] = {None: 0}
    if PARTITION in paths:
        numbers = {split: number for number, split in enumerate(CELEBA_SPLITS)}
    first, build = next(iter(paths.values())), partial(_celebrities, files, paths, folders, images)
    splits = {split: BuiltSplit(partial(build, number), [first]) for split, number in numbers.items()}
    known = ["Anno/", "Eval/", "Img/", "list_*", "identity_*", *folders.values()]
    return LayoutMatch(f"{first} lists its pictures", splits, known)


def _celeba_folders(files: FileView, home: str) -> list[str]:
    return [name for name in CELEBA_FOLDERS if f"{name}/" in files.names(home)]


def _celeba_list(files: FileView, stem: str, path: str) -> tuple[dict[str, int], dict[str, Any]]:
    """The line of each picture, and the other columns."""
    has_header = stem == ATTRIBUTES or path.endswith(".csv")
    columns = lists.read_list(files, path, None if has_header else ["image", "number"])
    names = columns.pop("image_id" if "image_id" in columns else next(iter(columns)))
    if stem == PARTITION and "partition" in columns:
        columns = {"partition": columns["partition"]}
    are_whole = (isinstance(each, np.ndarray) and (each == np.rint(each)).all() for each in columns.values())
    if not (columns and isinstance(names, list) and all(are_whole)):
        raise Error(f"{files.location(path)} must have a picture's name and whole numbers on each line. Mend it.")
    return by_key(files, path, names, range(len(names))), columns


def _celebrities(
    files: FileView, paths: dict[str, str], folders: dict[str, str], images: str | None, number: int
) -> Dataset:
    version = _chosen_pictures(files, folders, images)
    found = {stem: _celeba_list(files, stem, path) for stem, path in paths.items()}
    first = next(iter(paths))
    names = list(found[first][0])
    for lines, _ in found.values():
        lists.looked_up(files, paths[first], found[first][0], lines)
    if first == PARTITION:
        parts = next(iter(found.pop(PARTITION)[1].values()))
        if not np.isin(parts, range(len(CELEBA_SPLITS))).all():
            raise Error(f"{files.location(paths[first])} has a partition other than 0, 1 and 2. Mend it.")
        names = list(compress(names, parts == number))
    values = {}
    for stem, (lines, columns) in found.items():
        rows = np.array(lists.looked_up(files, paths[stem], lines, names), np.int64)
        values[stem] = {name: column[rows] for name, column in columns.items()}
    fields: dict[str, Column] = {}
    if IDENTITIES in values:
        fields["identity"] = class_labels(next(iter(values[IDENTITIES].values())), None)
    if attributes := values.get(ATTRIBUTES):
        table, whole = np.stack([column > 0 for column in attributes.values()], 1), np.dtype(np.int64)
        fields["attributes"] = ArrayColumn(table, Field("array", whole, table.shape[1:]))
        fields |= {name: ArrayColumn(table[:, at], Field("array", whole)) for at, name in enumerate(attributes)}
    names = [name.replace(".jpg", CELEBA_FOLDERS.get(version, ".jpg")) for name in names]
    return lists.listed_rows(files, lists.undoubled(files, folders[version]), names, paths[first], **fields)


def find_lfw(files: FileView, *, pairs: bool = False, images: str | None = None) -> LayoutMatch | None:
    """Labeled Faces in the Wild. With `pairs`, or where a list of pairs is named, a row is two pictures."""
    inner = [name for name in files.names() if name.lower().startswith("lfw") and name.endswith("/")]
    candidates = {name[:-1]: lists.undoubled(files, name) for name in inner} or {".": ""}
    if not (folders := {name: folder for name, folder in candidates.items() if _holds_people(files, folder)}):
        return None
    pairs = pairs or any("pairs" in target for target in files.targets)
    splits: dict[str | None, BuiltSplit] = {}
    for split, part in LFW_SPLITS.items():
        stem = ("pairs" if pairs else "people") + part
        forms = [f"{stem}.txt"], [f"{stem}.csv"], [f"match{stem}.csv", f"mismatch{stem}.csv"]
        if paths := next((own for own in forms if any(map(files.exists, own))), None):
            build = partial(_pairs if pairs else _people, files, folders, images, paths, not part)
            splits[split] = BuiltSplit(build, paths)
    if pairs and not splits:
        raise Error(f"{files.location()} has no list of pairs. Put pairs.txt or pairsDevTrain.txt there.")
    splits = splits or {None: BuiltSplit(partial(_people, files, folders, images, [], False))}
    known = ["*people*.csv", "*pairs*.csv", "lfw_*.csv", *(folder or "*/" for folder in folders.values())]
    return LayoutMatch("its lists lie beside a folder for each person", splits, known)


def _holds_people(files: FileView, folder: str) -> bool:
    first = next((name[:-1] for name in files.names(folder) if name.endswith("/")), None)
    if first is None or plain_split(first):
        return False
    return any(re.fullmatch(rf"{re.escape(first)}_0\d{{3}}\.\w+", name) for name in files.names(f"{folder}{first}/"))


def _lfw_lines(files: FileView, path: str) -> list[list[str]]:
    """The cells of each line but a CSV file's header."""
    lines = [cells for line in files.lines(path) if (cells := re.findall(r'[^\s,;"]+', line))]
    return lines[1:] if lines and path.endswith(".csv") and not any(map(str.isdecimal, lines[0])) else lines


def _bad_line(files: FileView, path: str, cells: Sequence[str]) -> Error:
    return Error(f"{files.location(path)} has the line {' '.join(cells)!r:.80}, which names no pictures. Mend it.")


def _check_count(files: FileView, path: str, promised: int, count: int) -> None:
    if path.endswith(".txt") and promised and count != promised:
        raise Error(f"{files.location(path)} has {count:,} where its own count says {promised:,}. Download it again.")


def _portrait(person: str, number: int | str) -> str:
    return f"{person}/{person}_{int(number):04}.jpg"


def _people(files: FileView, folders: dict[str, str], images: str | None, paths: list[str], has_folds: bool) -> Dataset:
    folder = folders[_chosen_pictures(files, folders, images)]
    fields = {}
    if not paths:
        says, names = folder, [path[len(folder) :] for path in files.paths(folder, "image")]
    else:
        says, folds = paths[0], _people_by_fold(files, paths[0])
        names = [name for fold in folds for name in fold]
        if has_folds:
            fields["fold"] = np.repeat(np.arange(1, len(folds) + 1), list(map(len, folds)))
    if class_list := next(filter(files.exists, ("lfw-names.txt", "lfw_allnames.csv")), ""):
        lines = _lfw_lines(files, class_list)
        if bad := next((cells for cells in lines if len(cells) != 2 or not cells[1].isdecimal()), None):
            raise _bad_line(files, class_list, bad)
        classes = [person for person, _ in lines]
    else:
        classes = sorted({name[:-1] for name in files.names(folder) if name.endswith("/")} | set(_persons(names)))
    places = by_key(files, class_list, classes, range(len(classes)))
    label = class_labels(lists.looked_up(files, class_list, places, _persons(names)), classes)
    if not paths:
        for person in sorted(places.keys() - _persons(names))[: bool(class_list)]:
            raise lists.incomplete(files, folder, person, class_list)
        for name in (name for name in names if "/" not in name):
            raise Error(f"{files.location(folder + name)} lies in no person's folder. Move it into one, or away.")
    return lists.listed_rows(files, folder, names, says, label=label, **fields)


def _persons(names: list[str]) -> list[str]:
    return [name.partition("/")[0] for name in names]


def _people_by_fold(files: FileView, path: str) -> list[list[str]]:
    """A line has a person and a count of pictures. A lone number counts the people of the fold that it begins."""
    folds: list[list[list[str]]] = [[]]
    counts, fold_count = [0], 0
    for cells in _lfw_lines(files, path):
        if len(cells) > 2 or not re.fullmatch(r"[0-9]{1,5}", cells[-1]):
            raise _bad_line(files, path, cells)
        if len(cells) == 2:
            folds[-1].append(cells)
        elif folds[-1]:
            folds, counts = [*folds, []], [*counts, int(cells[0])]
        else:
            fold_count, counts[-1] = counts[-1], int(cells[0])
    _check_count(files, path, fold_count, len(folds))
    for promised, fold in zip(counts, folds, strict=True):
        _check_count(files, path, promised, len(fold))
    return [[_portrait(person, at + 1) for person, count in fold for at in range(int(count))] for fold in folds]


def _pairs(files: FileView, folders: dict[str, str], images: str | None, paths: list[str], has_folds: bool) -> Dataset:
    """A line has a person and two numbers, or two of each. In each fold, the first kind comes first."""
    folder = folders[_chosen_pictures(files, folders, images)]
    rows = []
    for path in paths:
        lines = _lfw_lines(files, path)
        if lines and all(map(str.isdecimal, lines[0])):
            promised = 2 * int(np.prod([float(cell) for cell in lines.pop(0)]))
            _check_count(files, path, promised, len(lines))
        for cells in lines:
            if not (match := re.fullmatch(r"(\S+) (\d+) (?:(\S+) )?(\d+)", " ".join(cells))):
                raise _bad_line(files, path, cells)
            rows.append((_portrait(match[1], match[2]), _portrait(match[3] or match[1], match[4]), not match[3]))
    sides = [row[0] for row in rows], [row[1] for row in rows]
    one, other = (lists.listed_images(files, folder, names, paths[0]) for names in sides)
    same = np.array([row[2] for row in rows], np.int64)
    fields = {"image": one, "other_image": other, "label": class_labels(same, ["different", "same"])}
    folds = {"fold": np.cumsum(np.diff(same, prepend=0) == 1)} if has_folds else {}
    return Dataset({**fields, **folds})


def find_vggface2(files: FileView) -> LayoutMatch | None:
    """VGGFace2. Its splits share no person, so each numbers its own from 0."""
    meta = "meta/" if files.exists("meta/identity_meta.csv") else ""
    if b"Class_ID" not in files.head(f"{meta}identity_meta.csv", 64):
        return None
    homes = ["", *files.glob("data/"), *files.glob("vggface2_*/"), *files.glob("data/vggface2_*/")]
    folders = {
        split: lists.undoubled(files, home + name)
        for home in homes
        for name in files.names(home)
        if name.endswith("/") and (split := plain_split(name.removeprefix("vggface2_")))
    }
    if not any(re.fullmatch(r"n\d+/", name) for folder in folders.values() for name in files.names(folder)):
        return None
    splits: dict[str | None, BuiltSplit] = {
        split: BuiltSplit(
            partial(_identities, files, meta, folders, split), [folder, f"{meta}{split}_list.txt", f"{split}_list.txt"]
        )
        for split, folder in folders.items()
    }
    known = ["meta/", "*.csv", "bb_landmark/", "samples/", "samples_0/", "dev/"]
    return LayoutMatch("identity_meta.csv lies beside a folder for each person", splits, known)


def _identities(files: FileView, meta: str, folders: dict[str, str], split: str) -> Dataset:
    folder, path = folders[split], f"{meta}identity_meta.csv"
    if not (runs := lists.picture_runs(files, folder)):
        raise Error(f"{files.location(folder)} holds no pictures. Unpack or download them.")
    persons = _persons(lists.inner_folders(files, folder, runs))
    if "" in persons:
        raise Error(f"{files.location(folder)} has pictures in no person's folder. Move them into one, or away.")
    for own in filter(files.exists, {f"{meta}{split}_list.txt": 0, f"{split}_list.txt": 0}):
        lists.check_all_there(files, folder, runs, own)
    about = _vgg_persons(files, path)
    others = [{name[:-1] for name in files.names(each) if name.endswith("/")} for each in folders.values()]
    there = set[str]().union(*others)
    for person in (person for person, cells in about.items() if cells[2] == VGG_FLAGS.get(split)):
        if person not in there:
            raise lists.incomplete(files, folder, person, path)
    classes = sorted(shared_classes(persons, others))
    places = {person: place for place, person in enumerate(classes)}
    labels = np.repeat([places[person] for person in persons], [run.length for run in runs])
    known = lists.looked_up(files, path, about, classes)
    name, gender = (Take(TextColumn(cells[at] for cells in known), labels) for at in (0, 1))
    label = class_labels(labels, classes)
    return lists.folder_rows(files, folder, runs, split, label=label, name=name, gender=gender)


def _vgg_persons(files: FileView, path: str) -> dict[str, tuple[str, str, str]]:
    """Each person's name, gender and split. A name may hold a comma, and a blank before its quote defeats CSV rules."""
    persons, about = [], []
    for line in files.lines(path)[1:]:
        if not (match := _VGG_LINE.match(line.replace('"', ""))):
            raise Error(f"{files.location(path)} has the line {line!r:.80}, which lacks its five columns. Mend it.")
        persons.append(match[1])
        about.append((match[2].strip(" ,"), match[4], match[3]))
    return by_key(files, path, persons, about)
