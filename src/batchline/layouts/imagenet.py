"""ImageNet (ILSVRC2012), as its own tars and as Kaggle has it, and Tiny ImageNet.

Classes are numbered in the order of their WordNet ids, as torchvision does, and not by the devkit's numbers.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from batchline.core.errors import Error, require
from batchline.dataset.dataset import Dataset
from batchline.formats.arrays import isolated
from batchline.formats.file_index import ListedRun
from batchline.formats.labels import class_labels
from batchline.formats.split_names import plain_split
from batchline.layouts import picture_lists as lists
from batchline.layouts.base import BuiltSplit, FileView, LayoutMatch, by_key, keyed_lines
from batchline.storage.files import File
from batchline.storage.paths import without_extension

MAPPING, SOLUTION = "LOC_synset_mapping.txt", "LOC_val_solution.csv"
META, TRUTH = "data/meta.mat", "data/ILSVRC2012_validation_ground_truth.txt"
WNIDS, WORDS, ANNOTATIONS = "wnids.txt", "words.txt", "val/val_annotations.txt"
_OFFICIAL_FOLDER = re.compile(r"ILSVRC2012_(?:img_)?(train|val|test)(?:_v\d+)?/")
_OWN_NAME = re.compile(r"n\d+/|ILSVRC2012_(val|test)_\d+\.\w+")
_CLASS_FOLDER = re.compile(r"(?:^|/)(n\d+)/")


class _Synsets(NamedTuple):
    """A list of WordNet ids: by picture for the labels of val, or with their words for the classes."""

    path: str
    values: dict[str, str]


class _ImageNetCopy(NamedTuple):
    """Where one copy keeps its parts. Its lists are read only when a split is."""

    files: FileView
    folders: dict[str, list[str]]  # by split; there are several where an archive lies beside a rearranged copy
    classes: Callable[[], _Synsets | None]
    truth: Callable[[], _Synsets | None]
    wnids: bool
    train_list: str = ""
    home: str = ""  # which holds the splits' folders, and is val's own if its tar was unpacked in place

    def splits(self, own_lists: dict[str, Sequence[str]]) -> dict[str | None, BuiltSplit]:
        return {
            split: BuiltSplit(partial(self.rows, split), [*sorted({*folders} - {self.home}), *own_lists.get(split, ())])
            for split, folders in self.folders.items()
        }

    def rows(self, split: str) -> Dataset:
        files, (folder, runs) = self.files, self.pictures(split)
        rows = partial(lists.folder_rows, files, folder, runs, split)
        sorted_into, counts = _class_folders(runs, len(files.root + folder)), [run.length for run in runs]
        truth = self.truth() if split == "val" else None
        if truth:
            used, counts = self.checked_truth(truth, folder, runs, sorted_into), [1] * sum(counts)
        elif split != "train" and not any(sorted_into):
            return rows()
        elif all(sorted_into):
            used = sorted_into
        else:
            stray = runs[sorted_into.index("")]
            location = files.index.location(stray.first)
            raise Error(f"{location} lies in no class folder, so it has no label. Move it into one, or away.")
        path, words = self.classes() or _Synsets("", {wnid: wnid for wnid in {*used, *self.train_classes()}})
        if split == "train":
            for wnid in sorted(words.keys() - used)[:1]:
                raise lists.incomplete(files, folder, f"the class {wnid}", path)
            if self.train_list and files.exists(self.train_list):
                lists.check_all_there(files, folder, runs, self.train_list)
            _check_boxed(files, folder, runs, sorted_into)
        words = dict(sorted(words.items()))
        labels = lists.looked_up(files, path, {wnid: label for label, wnid in enumerate(words)}, used)
        names = list(words) if self.wnids else lists.distinct_names(words)
        return rows(label=class_labels(np.repeat(labels, counts), names))

    def pictures(self, split: str) -> tuple[str, list[ListedRun]]:
        """The fullest of a split's copies, with its pictures."""
        files = self.files
        copies = {folder: lists.picture_runs(files, folder) for folder in self.folders[split]}
        if self.home in copies:
            copies[self.home] = [run for run in copies[self.home] if run.folder == files.root + self.home]
        best = max(copies, key=lambda folder: sum(run.length for run in copies[folder]))
        if not copies[best]:
            raise Error(f"{files.location(best)} holds no pictures. Unpack or download them.")
        for other in copies.keys() - {best}:
            if not _names(copies[other]) <= _names(copies[best]):
                raise Error(
                    f"{files.location(best)} and {files.location(other)} hold different pictures for the split "
                    f'{split!r}. Move one away, or open one by its folders alone with format="folder".'
                )
        return best, copies[best]

    def train_classes(self) -> set[str]:
        """The classes of a copy that has no list of them."""
        names = (name for folder in self.folders.get("train", ()) for name in self.files.names(folder))
        return {name[:-1] for name in names if _CLASS_FOLDER.fullmatch(name)}

    def checked_truth(self, truth: _Synsets, folder: str, runs: list[ListedRun], sorted_into: list[str]) -> list[str]:
        """The class of each val picture. The list must name them all and no others, and agree with their folders."""
        stems = [name.rpartition(".")[0] for run in runs for name in run.names]
        found = lists.looked_up(self.files, truth.path, truth.values, stems)
        for stem in sorted(truth.values.keys() - stems)[:1]:
            raise lists.incomplete(self.files, folder, stem, truth.path)
        if len(stems) > len(truth.values):
            raise Error(
                f"{self.files.location(folder)} holds {len(stems):,} pictures for the {len(truth.values):,} that "
                f"{truth.path} names, so some are there twice. Remove the copies."
            )
        homes = (wnid for run, wnid in zip(runs, sorted_into, strict=True) for _ in range(run.length))
        for stem, home, wnid in zip(stems, homes, found, strict=True):
            if home and home != wnid:
                raise Error(
                    f"{stem} lies in the class folder {home} of {self.files.location(folder)}, and {truth.path} gives "
                    f'it the class {wnid}. Sort the pictures again, or trust the folders with format="folder".'
                )
        return found


def _class_folders(runs: list[ListedRun], start: int) -> list[str]:
    return [match[1] if (match := _CLASS_FOLDER.search(run.folder[start:])) else "" for run in runs]


def _check_boxed(files: FileView, folder: str, runs: list[ListedRun], sorted_into: list[str]) -> None:
    """Raise if a class lacks a picture that its list of boxes names. Only Tiny ImageNet has such lists."""
    by_class: dict[str, list[ListedRun]] = {}
    for run, wnid in zip(runs, sorted_into, strict=True):
        by_class.setdefault(wnid, []).append(run)
    for wnid, own in by_class.items():
        if files.exists(path := f"{folder}{wnid}/{wnid}_boxes.txt"):
            lacking = {line.split()[0] for line in files.lines(path)} - _names(own)
            stems = set(map(without_extension, _names(own))) if lacking else ()  # a copy may have been converted
            for name in sorted(name for name in lacking if without_extension(name) not in stems):
                raise lists.incomplete(files, f"{folder}{wnid}/", name, path)


def _names(runs: list[ListedRun]) -> set[str]:
    return set().union(*(run.names for run in runs))


def _split_folders(files: FileView, home: str) -> dict[str, list[str]]:
    """Each split's folders, with the plainest name first."""
    found: dict[str, list[str]] = {}
    for name in sorted((name for name in files.names(home) if name.endswith("/")), key=len):
        if split := match[1] if (match := _OFFICIAL_FOLDER.fullmatch(name)) else plain_split(name):
            found.setdefault(split, []).append(home + name)
    return found


def find(files: FileView, *, wnids: bool = False) -> LayoutMatch | None:
    """ImageNet. With `wnids`, classes are named by their WordNet ids in place of their words."""
    kaggle = next((top for top in ("ILSVRC/", "") if files.exists(f"{top}Data/CLS-LOC/")), None)
    home = "" if kaggle is None else f"{kaggle}Data/CLS-LOC/"
    folders = _split_folders(files, home)
    loose = list(filter(_OWN_NAME.fullmatch, files.names(home)))
    if any("_val_" in name for name in loose):
        folders.setdefault("val", []).append(home)
    everyone = [folder for own in folders.values() for folder in own]
    if not any(
        home or _OFFICIAL_FOLDER.fullmatch(folder) or any(map(_OWN_NAME.fullmatch, files.names(folder)))
        for folder in everyone
    ):
        return None
    devkit = next((path.removesuffix(META) for path in _devkit_files(files)), None)
    truth = partial(_truth, files, devkit, None if kaggle is None else f"{kaggle}Annotations/CLS-LOC/val/")
    train_list = "" if kaggle is None else f"{kaggle}ImageSets/CLS-LOC/train_cls.txt"
    copy = _ImageNetCopy(files, folders, partial(_classes, files, devkit), truth, wnids, train_list, home)
    splits = copy.splits({"val": [SOLUTION]})
    if stray := next((name for name in loose if "_val_" not in name), None):
        splits = {name: BuiltSplit(partial(_refuse_stray, files, home + stray)) for name in splits}
    known = ["LOC_*", "ILSVRC2012_devkit*/", "ILSVRC2012_bbox*/", "meta.bin", "meta/", "**/Annotations/", "**/devkit/"]
    known.append(f"{home}ILSVRC2012_val_*")
    reason = "its pictures lie in Data/CLS-LOC" if home else "it has ILSVRC2012's downloads, or Kaggle's lists"
    return LayoutMatch(reason, splits, known)


def _devkit_files(files: FileView) -> list[str]:
    return files.glob(f"ILSVRC2012_devkit_t12/{META}") or files.glob(f"ILSVRC2012_devkit_t12/*/{META}")


def _refuse_stray(files: FileView, path: str) -> Dataset:
    raise Error(f"{files.location(path)} lies outside the folders of the splits. Move it into train/, val/ or test/.")


def _classes(files: FileView, devkit: str | None) -> _Synsets | None:
    if files.exists(MAPPING):
        return _words(files, MAPPING)
    return None if devkit is None else _Synsets(devkit + META, dict(_devkit_classes(files, devkit).values()))


def _words(files: FileView, path: str) -> _Synsets:
    """Lines of a WordNet id and its words."""
    return _Synsets(path, {wnid: words or wnid for wnid, words in keyed_lines(files, path).items()})


def _truth(files: FileView, devkit: str | None, boxes: str | None) -> _Synsets | None:
    if files.exists(SOLUTION):
        columns = {name.lower(): values for name, values in lists.read_list(files, SOLUTION).items()}
        stems, objects = columns.get("imageid"), columns.get("predictionstring")
        if not isinstance(stems, list) or not isinstance(objects, list):
            raise Error(f"{files.location(SOLUTION)} must have the columns ImageId and PredictionString. Mend it.")
        return _Synsets(SOLUTION, by_key(files, SOLUTION, stems, (text.partition(" ")[0] for text in objects)))
    if devkit is not None:
        found = lists.looked_up(files, devkit + META, _devkit_classes(files, devkit), files.lines(devkit + TRUTH))
        return _Synsets(devkit + TRUTH, {f"ILSVRC2012_val_{row:08}": wnid for row, (wnid, _) in enumerate(found, 1)})
    if boxes and (paths := files.glob(f"{boxes}*.xml")):
        matches = (re.search(rb"<name>\s*(n\d+)", text) for text in files.media(paths, "bytes")[:])
        pairs = zip(paths, matches, strict=True)
        return _Synsets(boxes, {path[len(boxes) : -4]: match[1].decode() for path, match in pairs if match})
    return None


def _devkit_classes(files: FileView, devkit: str) -> dict[str, list[str]]:
    """The WordNet id and the words of each of the devkit's class numbers."""

    def parse() -> dict[str, np.ndarray]:
        require("scipy", "mat")
        return {"json": np.frombuffer(b"".join(isolated.output(_leaf_synsets, files.file(devkit + META))), np.uint8)}

    return dict(json.loads(files.cached("imagenet-classes", [devkit + META], parse)["json"].tobytes()))


def _leaf_synsets(file: File) -> Iterator[bytes]:
    """A synset is its number, id, words, gloss and count of children, and more. Those without children are classes."""
    synsets = np.ravel(require("scipy.io", "mat").loadmat(file.stream(), squeeze_me=True)["synsets"]).tolist()
    yield json.dumps({int(row[0]): [str(row[1]), str(row[2])] for row in synsets if not any(row[4:5])}).encode()


def find_tiny(files: FileView, *, wnids: bool = False) -> LayoutMatch | None:
    """Tiny ImageNet. `wnids` is as for ImageNet."""
    folders = _split_folders(files, "")
    has_truth = bool(re.match(rb"\W*\S+\s+n\d+\s", files.head(ANNOTATIONS, 256)))
    if not folders or not (has_truth or any(map(_CLASS_FOLDER.fullmatch, files.names(folders.get("train", [""])[0])))):
        return None
    copy = _ImageNetCopy(files, folders, partial(_tiny_classes, files), partial(_tiny_truth, files), wnids)
    splits = copy.splits({"val": [ANNOTATIONS, "val/images/"], "test": ["test/images/"]})
    return LayoutMatch(f"it has {ANNOTATIONS if has_truth else WNIDS}", splits)


def _tiny_classes(files: FileView) -> _Synsets | None:
    if not files.exists(WNIDS):
        return None
    wnids = list(_words(files, WNIDS).values)
    words = lists.looked_up(files, WORDS, _words(files, WORDS).values, wnids) if files.exists(WORDS) else wnids
    return _Synsets(WNIDS, dict(zip(wnids, words, strict=True)))


def _tiny_truth(files: FileView) -> _Synsets | None:
    if not files.exists(ANNOTATIONS):
        return None
    lines = [[*line.split(), ""] for line in files.lines(ANNOTATIONS)]
    if bad := next((line for line in lines if not re.fullmatch(r"n\d+", line[1])), None):
        raise Error(f"{files.location(ANNOTATIONS)} has no WordNet id after {bad[0]}. Mend it, or download it again.")
    stems = [line[0].rpartition(".")[0] for line in lines]
    return _Synsets(ANNOTATIONS, by_key(files, ANNOTATIONS, stems, [line[1] for line in lines]))
