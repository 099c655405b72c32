"""CUB-200, Food-101 and Oxford Pets: one folder of pictures, and lists that give their splits and classes."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from batchline.core.errors import Error
from batchline.dataset.dataset import Dataset
from batchline.formats.labels import class_labels
from batchline.layouts import picture_lists as lists
from batchline.layouts.base import BuiltSplit, FileView, LayoutMatch, keyed_lines

CUB_SPLITS = {"train": "1", "test": "0"}
CUB_FLAGS, CUB_LABELS = "train_test_split.txt", "image_class_labels.txt"
SPECIES = ["Cat", "Dog"]
_PETS_LINE = re.compile(rb"^\W*[A-Za-z_]+_\d+\s+\d+\s+[12]\s+\d+\s*$", re.MULTILINE)
_FOOD_START = re.compile(rb'(\xef\xbb\xbf)?\s*([\w-]+/\w+[ \t]*([\r\n]|$)|\{\s*"([\w-]+)"\s*:\s*\[\s*"\4/\w+")')


def find_cub(files: FileView) -> LayoutMatch | None:
    """CUB-200-2011. Its masks come in a download of their own, which unpacks beside its folder."""
    home = "CUB_200_2011/" if files.exists("segmentations/") and files.exists("CUB_200_2011/") else ""
    if not all(files.exists(home + name) for name in ("images.txt", CUB_FLAGS)):
        return None
    splits: dict[str | None, BuiltSplit] = {
        name: BuiltSplit(partial(_birds, files, home, flag), [home + CUB_FLAGS]) for name, flag in CUB_SPLITS.items()
    }

    def listed() -> list[str]:
        return [f"{home}images/{name}" for name in _numbered(files, f"{home}images.txt").values()]

    return LayoutMatch(f"images.txt and {CUB_FLAGS} list its pictures", splits, ["**/segmentations/"], listed)


def _numbered(files: FileView, path: str) -> dict[str, str]:
    """Lines of a number and what it stands for."""
    found = keyed_lines(files, path)
    for key in (key for key, value in found.items() if not value):
        raise Error(f"{files.location(path)} has nothing after {key!r} on its line. Mend it, or download it again.")
    return found


def _birds(files: FileView, home: str, flag: str) -> Dataset:
    paths = [home + name for name in ("images.txt", CUB_FLAGS, CUB_LABELS, "classes.txt")]
    pictures, flags, labels, classes = (_numbered(files, path) for path in paths)
    lists.looked_up(files, paths[0], pictures, flags)
    for other in set(lists.looked_up(files, paths[1], flags, pictures)) - set(CUB_SPLITS.values()):
        raise Error(f"{files.location(paths[1])} has {other!r}, where 1 stands for train and 0 for test. Mend it.")
    keys = [key for key in pictures if flags[key] == flag]
    classes = {key: classes[key] for key in sorted(classes, key=lambda key: (len(key), key))}
    places = {key: place for place, key in enumerate(classes)}
    numbers = lists.looked_up(files, paths[3], places, lists.looked_up(files, paths[2], labels, keys))
    label = class_labels(numbers, lists.distinct_names(classes))
    return lists.listed_rows(files, f"{home}images/", [pictures[key] for key in keys], paths[0], label=label)


def find_food(files: FileView) -> LayoutMatch | None:
    """Food-101. Each split is listed twice, as JSON and as text."""
    meta = lists.undoubled(files, "meta/")
    found = {
        split: own
        for split in ("train", "test")
        if (own := [path for end in ("json", "txt") if files.exists(path := f"{meta}{split}.{end}")])
    }
    starts = (files.head(path, 256) for own in found.values() for path in own)
    if not any(map(_FOOD_START.match, starts)) or not files.exists("images/"):
        return None
    splits: dict[str | None, BuiltSplit] = {
        split: BuiltSplit(partial(_dishes, files, meta, found, split), own) for split, own in found.items()
    }

    def listed() -> list[str]:
        return [f"images/{name}.jpg" for own in found.values() for name in _dish_names(files, own[0])]

    return LayoutMatch(f"the lists in {meta} name its pictures", splits, [], listed)


def _dish_names(files: FileView, path: str) -> list[str]:
    if path.endswith(".txt"):
        return files.lines(path)
    by_class = files.json(path)
    if not isinstance(by_class, dict) or not all(isinstance(own, list) for own in by_class.values()):
        raise Error(f"{files.location(path)} must hold a list of pictures for each class. Download it again.")
    return [str(name) for own in by_class.values() for name in own]


def _dishes(files: FileView, meta: str, found: dict[str, list[str]], split: str) -> Dataset:
    """Classes are in string order, as torchvision has them. classes.txt differs from that at "cheesecake"."""
    path, *twins = found[split]
    names = _dish_names(files, path)
    for twin in twins:
        for name in sorted(set(names).symmetric_difference(_dish_names(files, twin)))[:1]:
            raise Error(f"{files.location(path)} and {twin} differ: only one names {name}. Move the wrong one away.")
    if files.exists(class_list := f"{meta}classes.txt"):
        classes = set(files.lines(class_list))
    else:
        classes = {name.partition("/")[0] for own in found.values() for name in _dish_names(files, own[0])}
    places = {name: place for place, name in enumerate(sorted(classes))}
    numbers = lists.looked_up(files, class_list, places, (name.partition("/")[0] for name in names))
    label = class_labels(numbers, list(places))
    return lists.listed_rows(files, "images/", [f"{name}.jpg" for name in names], path, label=label)


def find_pets(files: FileView) -> LayoutMatch | None:
    """Oxford-IIIT Pet. As downloaded, it has 41 pictures and three .mat files that are in no list."""
    home = lists.undoubled(files, "annotations/")
    paths = {split: path for split in ("trainval", "test") if files.exists(path := f"{home}{split}.txt")}
    if not any(_PETS_LINE.search(files.head(path, 1024)) for path in paths.values()):
        return None
    splits: dict[str | None, BuiltSplit] = {
        split: BuiltSplit(partial(_pets, files, path, [*paths.values(), f"{home}list.txt"]), [path])
        for split, path in paths.items()
    }
    return LayoutMatch(f"the lists in {home} give its pictures' breeds", splits, ["images/", "annotations/"])


def _pet_lines(files: FileView, path: str) -> Iterator[tuple[str, int, int]]:
    """Each picture with its class and species, counted from 0."""
    for line in files.lines(path):
        if match := re.fullmatch(r"(\S+)\s+([1-9]\d{0,3})\s+([12])\s+\d+", line):
            yield match[1], int(match[2]) - 1, int(match[3]) - 1
        elif not line.startswith("#"):
            raise Error(f"{files.location(path)} has {line!r:.80}, and not a picture with three numbers. Mend it.")


def _pets(files: FileView, path: str, all_lists: list[str]) -> Dataset:
    breeds: dict[int, str] = {}
    for each in filter(files.exists, all_lists):
        for name, number, _ in _pet_lines(files, each):
            breed = name.rpartition("_")[0].replace("_", " ").title()
            if breeds.setdefault(number, breed) != breed:
                raise Error(
                    f"{files.location(each)} gives {name} the class {number + 1}, which is {breeds[number]}. Mend it."
                )
    lines = list(_pet_lines(files, path))
    numbers = np.array([line[1:] for line in lines], np.int64).reshape(-1, 2)
    classes = [breeds.get(number, str(number)) for number in range(max(breeds, default=-1) + 1)]
    label, species = class_labels(numbers[:, 0], classes), class_labels(numbers[:, 1], SPECIES)
    names = [f"{line[0]}.jpg" for line in lines]
    return lists.listed_rows(files, lists.undoubled(files, "images/"), names, path, label=label, species=species)
