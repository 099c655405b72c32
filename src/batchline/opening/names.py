"""What the names of files and folders tell: their order, their likeness and their split."""

import functools
import posixpath
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from batchline.formats.split_names import SPLITS, split_in, words
from batchline.storage.compression import plain_name

ARCHIVE_SUFFIXES = (".tar", ".zip")
UNFINISHED_SUFFIXES = (".part", ".partial", ".crdownload", ".download", ".incomplete")
_DOCUMENT_SUFFIX = re.compile(
    r"\.(md|rst|txt|pdf|html?|xml|json|ya?ml|toml|cfg|ini|log|lock|py|ipynb|sh|m|md5|sha256|lst|names|meta|bak|orig)"
)
DOCUMENT_NAMES = ("readme", "license", "licence", "copying", "notice", "changelog", "citation", "makefile", "_success")
# Words that can stand beside a split's word without making it part of some other name.
_FILLER = re.compile(r"split|set|data|dataset|batch|part|shard|chunk|of|x|y|images?|imgs?|labels?|audio|idx|ubyte|\d+")
_NUMBERED = re.compile(r"(.*?)(\d+)-of-(\d{1,9})(\D*)")


def suffix(path: str) -> str:
    """The extension under any compression suffix, without a shard's number: ".tfrecord" for x.tfrecord-01-of-04.gz."""
    return re.sub(r"-\d+(-of-\d+)?$", "", posixpath.splitext(plain_name(path))[1].lower())


def is_document(path: str) -> bool:
    name = posixpath.basename(path).lower()
    return (
        bool(_DOCUMENT_SUFFIX.fullmatch(suffix(name))) or name.partition(".")[0] in DOCUMENT_NAMES or name[-1:] == "~"
    )


def natural(path: str) -> list[tuple[int, str]]:
    """A sort key that puts shard 2 before shard 10."""
    parts = re.split("([0-9]+)", plain_name(path))
    return [(len(digits := part.lstrip("0")), digits) if i % 2 else (0, part) for i, part in enumerate(parts)]


def original(path: str) -> str:
    """The path without the mark that a browser or a file manager gives a copy."""
    return re.sub(r"(?: ?\(\d+\)| copy(?: \d+)?| - Copy)(?=(?:\.[^/ ]+)?$)", "", path)


def twin_key(path: str) -> str:
    """The same for a compressed file and its unpacked copy, which archivers may rename or give a folder of its own."""
    folder, _, name = plain_name(path).replace(".idx", "-idx").rpartition("/")
    return folder if folder.rpartition("/")[2] == name else f"{folder}/{name}" if folder else name


def pattern(path: str) -> str:
    """The same for names that differ only in their numbers and their split."""
    name = plain_name(posixpath.basename(path)).replace("test_batch", "data_batch")
    return " ".join(word for word in words(name) if word not in SPLITS and not word.isdigit())


def missing_shard(paths: Collection[str]) -> str | None:
    """A name that files called 00001-of-00003 promise and lack."""
    groups: dict[tuple[str, int, str, str], set[int]] = {}
    for path in paths:
        if "-of-" in path and (match := _NUMBERED.fullmatch(path)):
            groups.setdefault((match[1], len(match[2]), match[3], match[4]), set()).add(int(match[2]))
    for (start, width, total, end), numbers in groups.items():
        if len(numbers) < int(total):
            first = 1 if int(total) in numbers else 0
            number = next(number for number in range(first, int(total) + 1) if number not in numbers)
            return f"{start}{number:0{width}}-of-{total}{end}"
    return None


def missing_batch(paths: Collection[str]) -> str | None:
    """The one of CIFAR-10's five batches that is missing before the last. Fewer are a deliberate selection."""
    numbers = {match[1] for path in paths if (match := re.search(r"data_batch_([1-5])(\.bin)?$", path))}
    return f"data_batch_{(set('1234') - numbers).pop()}" if len(numbers) == 4 and "5" in numbers else None


def plain_split(name: str) -> str | None:
    """The split of a name that says nothing else: "Split-eval" and "train2017", but not "test_tube"."""
    telling = _telling_words(name)
    return SPLITS.get(telling[0]) if len(telling) == 1 else None


def _telling_words(name: str) -> list[str]:
    return [word for word in words(name) if not _FILLER.fullmatch(word)]


def _named_splits(names: Collection[str]) -> dict[str, str]:
    """The names that are plainly a split's, or that have a counterpart, as seg_train has in seg_test."""
    worded = {name: split for name in names if (split := split_in(name))}
    alike: dict[str, set[str]] = {}
    for name, split in worded.items():
        alike.setdefault(pattern(name), set()).add(split)
    return {name: split for name, split in worded.items() if plain_split(name) or len(alike[pattern(name)]) > 1}


def file_splits(paths: Collection[str]) -> dict[str, str | None]:
    """The split that each data file's own name gives."""
    blank = functools.partial(re.compile(r"(?<!t)(?<!t1)[0-9]+").sub, "0")  # so that shards are judged once
    names = {path: blank(plain_name(posixpath.basename(path))) for path in paths}
    distinct = set(names.values())
    splits = _named_splits(distinct)
    any_word_counts = bool(splits) or all(map(split_in, distinct))
    for name in distinct - splits.keys():
        last_word = "".join(_telling_words(posixpath.splitext(name)[0])[-1:])
        if split := split_in(name if any_word_counts else last_word):
            splits[name] = split
    return {path: splits.get(name) for path, name in names.items()}


class Place(NamedTuple):
    split: str | None
    label: str | None  # the first folder below the split


def folder_places(folders: Mapping[str, bool], top: str = "") -> dict[str, Place]:
    """Each folder's split and class. `folders` tells of each whether it holds media, and not data files.

    `top` is the name of the folder that holds them all.
    """
    has_media = any(folders.values())
    parts = _without_repeats({folder: [top, *folder.split("/")[:-1]] for folder in folders})
    for depth in range(max(map(len, parts.values()), default=0)):
        nested: dict[str, bool] = {}  # whether each name has more below it than a class would
        for folder, own in parts.items():
            if len(own) > depth:
                nested[own[depth]] = nested.get(own[depth], False) or len(own) > depth + 1 or not folders[folder]
        splits = _named_splits(nested)
        if not splits:
            continue
        is_within_a_class = (  # as cat/extra/ is, beside dog/
            has_media and len(set(splits.values())) == 1 and len({own[0] for own in parts.values() if own[:depth]}) > 1
        )
        if not is_within_a_class and _are_splits(splits, nested, has_media):
            classes_above = depth > 0 and len({own[0] for own in parts.values() if len(own) > depth}) > 1
            return {folder: _place(own, depth, splits, classes_above) for folder, own in parts.items()}
    return {folder: Place(None, own[0] if own else None) for folder, own in parts.items()}


def _without_repeats(paths: dict[str, list[str]]) -> dict[str, list[str]]:
    """The paths less their top, and less each folder that is all its parent holds and has the same name.

    Archivers make those, when they unpack flowers.zip to flowers/flowers/.
    """
    if all(len(set(path)) == len(path) for path in paths.values()):
        return {folder: path[1:] for folder, path in paths.items()}
    held: dict[tuple[str, ...], set[str]] = {}
    for path in paths.values():
        for depth in range(1, len(path)):
            held.setdefault(tuple(path[:depth]), set()).add(path[depth])
    return {
        folder: [path[depth] for depth in range(1, len(path)) if held[tuple(path[:depth])] != {path[depth - 1]}]
        for folder, path in paths.items()
    }


def _are_splits(splits: dict[str, str], nested: dict[str, bool], has_media: bool) -> bool:
    """Tell train/ and test/ from the classes car/, plane/ and train/."""
    others = [is_nested for name, is_nested in nested.items() if name not in splits]
    are_several = len(set(splits.values())) > 1
    if not has_media or not others or (are_several and len(splits) > len(others)):
        return True
    return any(nested[name] for name in splits) and (are_several or not any(others))


def _place(parts: list[str], depth: int, splits: dict[str, str], classes_above: bool) -> Place:
    if len(parts) <= depth:
        return Place(None, None)
    label = parts[depth + 1] if len(parts) > depth + 1 else parts[depth - 1] if classes_above else None
    return Place(splits.get(parts[depth], parts[depth]), label)
