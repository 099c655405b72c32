"""From the answers of a well-known layout to splits, and to the files that it leaves unexplained."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NoReturn, TypeVar

from batchline.core.errors import Error
from batchline.dataset.dataset import Dataset
from batchline.formats import registry
from batchline.formats.detection import FormatDetector, explain, is_document, is_illustration
from batchline.formats.file_index import FileIndex, ListedRun
from batchline.formats.labels import shared_classes
from batchline.formats.split_names import canonical, plain_split
from batchline.layouts.base import BuiltSplit, FileView, LayoutMatch, StoredSplit, glob_regex
from batchline.layouts.finding import FoundLayout
from batchline.layouts.table import MANIFEST_SUFFIXES
from batchline.opening.classify import FEW_MEDIA, lone_wrapper
from batchline.opening.fields import renumbered
from batchline.opening.sources import ExpandedSource
from batchline.opening.splitting import DataSplit, folder_places
from batchline.storage.compression import ARCHIVES, plain_name
from batchline.storage.trees import DiskTree

FILES_TRIED = 8
_Split = TypeVar("_Split")


def layout_splits(source: ExpandedSource, found: Sequence[FoundLayout]) -> dict[str | None, DataSplit | BuiltSplit]:
    """The splits by their stored names. Several datasets are one only if their folders are its splits."""
    matches = {each.files.root: each.answer for each in found if isinstance(each.answer, LayoutMatch)}
    places = folder_places(dict.fromkeys(matches, False))
    names = {root: place.split for root, place in places.items()}
    are_splits = all(list(match.splits) == [None] for match in matches.values()) and len(matches) == len(found)
    are_splits = are_splits and len(set(names.values()) - {None}) == len(found)
    if len(found) > 1 and not (are_splits or (len(matches) == len(found) and _are_downloads(matches))):
        calls = " or ".join(f"bl.open({_location(each.files)!r})" for each in found[:4])
        raise Error(f"{source.name} holds {len(found)} datasets, or versions of one. Open one: {calls}.")
    splits: dict[str | None, DataSplit | BuiltSplit] = {}
    for each in found:
        own = each.files.location().rpartition("/")[2]
        unnamed = names[each.files.root] or (own if plain_split(own) else None)
        for name, split in matches[each.files.root].splits.items():
            splits[name or unnamed] = split if isinstance(split, BuiltSplit) else _data_split(each.files, name, split)
    built = {name: split for name, split in splits.items() if len(found) > 1 and isinstance(split, BuiltSplit)}
    return splits | {
        name: replace(split, build=partial(_numbered_together, split, built.values())) for name, split in built.items()
    }


def _are_downloads(matches: Mapping[str, LayoutMatch]) -> bool:
    """Whether each has other splits in a folder of the same name, as VOC2007's two downloads have."""
    names = [name and canonical(name) for match in matches.values() for name in match.splits]
    is_named_by_split = all(
        any(re.search("train|val|test", step.lower()) for step in root.split("/")) for root in matches
    )
    has_one_name = len({root.split("/")[-2] for root in matches if root}) == 1
    return has_one_name and is_named_by_split and None not in names and len(set(names)) == len(names)


def _numbered_together(split: BuiltSplit, splits: Iterable[BuiltSplit]) -> Dataset:
    """Each split is a dataset of its own to the layout, which has numbered only the classes that it saw there."""
    ds = split.build()
    columns, others = dict(ds.columns), []
    named = {name: field.classes for name, field in ds.fields.items() if field.classes}
    for other in (other for other in splits if named and other is not split):
        with suppress(Error):  # which comes up when that split is opened
            others.append(other.build().fields)
    for name, own in named.items():
        theirs = [each[name].classes or [] for each in others if name in each]
        classes = shared_classes(own, theirs)
        if any(each != own and classes.intersection(each) for each in theirs):
            columns[name] = renumbered(ds[name], sorted(classes))
    return Dataset(columns, ids=ds.ids)


def with_manifest_spans(index: FileIndex, split: _Split) -> _Split | DataSplit:
    """A split of listed or globbed files, with its clips cut if those are NeMo's manifests."""
    if not isinstance(split, DataSplit) or split.format != "table" or index.detector.format or split.finish:
        return split
    if not (split.data and all(found.listed.name.endswith(MANIFEST_SUFFIXES) for found in split.data)):
        return split
    from batchline.layouts import audio_lists

    tree = split.data[0].listed.tree
    files = FileView(FileIndex(index.detector, tree, lambda path: False) if isinstance(tree, DiskTree) else index)
    paths = [found.listed.path for found in split.data]
    if not all(audio_lists.is_manifest(files, path) for path in paths):
        return split
    return replace(split, options=audio_lists.MANIFEST_OPTIONS, finish=partial(audio_lists.with_spans, files, paths))


def _location(files: FileView) -> str:
    """The dataset's folder, or the archive that it lies in."""
    tree = files.index.trees(files.root)[0]
    return f"{tree.source.outermost.name} (unpack it, and open {files.root})" if tree.source else files.location()


def _data_split(files: FileView, name: str | None, split: StoredSplit) -> DataSplit | BuiltSplit:
    """A split with a missing or bad file raises when it is opened, and so spoils no other."""
    listed = [files.index.locate(files.root + path) for path in split.files]
    if not listed or None in listed:
        lacking = split.files[listed.index(None)] if listed else f"the files of the split {name!r}"
        return BuiltSplit(
            partial(_fail, Error(f"{files.location()} is incomplete: it lacks {lacking}. Fetch that too."))
        )
    detector = FormatDetector(registry.resolve(split.format)) if split.format else files.index.detector
    # A format that the layout states is trusted as for a named file. The check for missing shards must still be made.
    detected = detector.detect_all(each._replace(is_named=bool(split.format)) for each in filter(None, listed))
    detected = [found._replace(listed=found.listed._replace(is_named=False)) for found in detected]
    if not (kinds := [found.kind for found in detected if found.kind not in (None, *ARCHIVES)]):
        return BuiltSplit(partial(_fail, explain(detected[0])))
    typed = files.targets[0] or lone_wrapper(files.index, {found.listed.tree for found in detected})
    for found in detected:
        found.file.path = plain_name(found.listed.path).removeprefix(typed)  # ids count from what the user named
    data, suspects = ([found for found in detected if (found.kind == kinds[0]) is fits] for fits in (True, False))
    return DataSplit(str(kinds[0]), data, suspects, split.options, split.classes, split.finish)


def _fail(error: Error) -> NoReturn:
    raise error


def check_nothing_else(source: ExpandedSource, index: FileIndex, found: Sequence[FoundLayout]) -> None:
    """Raise if the source holds other data outside the folders of the datasets that were found."""
    roots = tuple(each.files.root for each in found)
    if found[0].files.index is not index or "" in roots:
        return
    outside = [run for run in index.walk() if not run.folder.startswith(roots)]
    media = list(_could_be_data([run for run in outside if run.kind]))
    files = [file for run in outside if not run.kind for file in run.files() if not is_document(file.path)]
    data = (file.path for file in files[:FILES_TRIED] if index.detector.detect(file).kind)
    if other := media[0] if len(media) > FEW_MEDIA else next(data, None):
        raise Error(
            f"{source.name} holds a dataset ({found[0].name}) beside other data, such as {other}. Open that dataset "
            f"with bl.open({_location(found[0].files)!r}), or the other data by its own folder or a glob."
        )


def unaccounted(index: FileIndex, found: Sequence[FoundLayout]) -> Iterator[str]:
    """The source's files that could be data, and that are in no split and unknown to the layout."""
    first = found[0].files
    matches = {each.files.root: each.answer for each in found if isinstance(each.answer, LayoutMatch)}
    known = "|".join(f"{re.escape(root)}(?:{_known_regex(match)})" for root, match in matches.items())
    own: set[str] = set()
    for root, match in matches.items():
        paths = (split.files if isinstance(split, StoredSplit) else split.paths for split in match.splits.values())
        own.update(root + path for path in chain(*paths, match.listed()))
    folders, is_known = tuple(path for path in own if path.endswith("/")), re.compile(known).fullmatch
    targets = [""] if first.index is index else [target for target in first.targets if target[-1:] in ("", "/")]
    for target in targets:
        for path in _could_be_data([run for run in first.index.walk(target) if not run.folder.startswith(folders)]):
            if path not in own and not is_known(path):
                yield path.removeprefix(target)


def _known_regex(match: LayoutMatch) -> str:
    return "|".join(glob_regex(glob + "**" * glob.endswith("/")) for glob in match.accounts_for) or "\0"


def _could_be_data(runs: Sequence[ListedRun]) -> Iterator[str]:
    for run in runs:
        is_note = is_illustration if run.kind else is_document
        yield from (run.folder + name for name in run.names if not is_note(name))
