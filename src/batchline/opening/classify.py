"""Sorting a source's files into data, media and what is left out. What could be data is never left out unseen."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby

from batchline.codecs.media import kind_by_head
from batchline.core.errors import Error, listed
from batchline.formats import description
from batchline.formats.detection import (
    ARCHIVE_SUFFIXES,
    HEAD_BYTES,
    METADATA_NAMES,
    UNFINISHED_SUFFIXES,
    DetectedFile,
    FormatDetector,
    ListedFile,
    explain,
    file_pattern,
    has_document_name,
    is_document,
    is_illustration,
    natural_order,
    shapes,
    suffix_of,
    unread_reason,
)
from batchline.formats.file_index import FileIndex, ListedRun, paths_of
from batchline.formats.split_names import name_pattern, plain_split, split_in
from batchline.opening.sources import ExpandedSource
from batchline.opening.twins import refuse_repacked, twin_key, without_inner_copy, without_twins
from batchline.storage.compression import ARCHIVES, plain_name
from batchline.storage.trees import Tree, common_folder

FEW_MEDIA = 3
SUFFIXES_TRIED = 16  # beside media, one file of each of the commonest suffixes is looked into
LIST_SUFFIXES = (".csv", ".tsv", ".jsonl", ".txt", ".lst")
ANY_ARRAYS = ("npy", "hdf5", "svhn")  # beside class folders, these hold features, weights or annotations
_BOOKKEEPING = re.compile(r"(?:^|/)(_delta_log|_change_data|_temporary|_spark_metadata)/")


@dataclass(frozen=True, eq=False, repr=False)
class SourceContents:
    """Either `data`, all of one format, or `media` and any `metadata` tables that describe them."""

    data: Sequence[DetectedFile] = ()
    suspects: Sequence[DetectedFile] = ()  # named like the data, but not recognised
    media: Sequence[ListedRun] = ()
    metadata: Sequence[DetectedFile] = ()
    lists: Sequence[ListedFile] = ()  # text beside the media, which may name them
    exports: frozenset[str] = frozenset()  # the folders that an export wrote
    exported_media: Sequence[ListedRun] = ()  # that these name, and that lie beside them
    wrapper: str = ""  # the folders around all of a lone archive, which ids leave out
    left_out: Counter[str] = field(default_factory=Counter)  # how many files, by reason
    unexplained: Sequence[str] = ()  # those of them that are not known to be something other than data


def classify(source: ExpandedSource, index: FileIndex, runs: Sequence[ListedRun], wants_table: bool) -> SourceContents:
    """What `runs`, the files of `source`, hold. With `wants_table`, media are only there for a table to name."""
    detector = index.detector
    media, files, exports = _by_name(runs, detector.format)
    media, exported_media = _apart_from_exported(media, exports, runs)
    count = _count(media) + len(files)
    files = _without_bookkeeping(files)
    if exports and source.is_whole:
        side = _side_exports(exports, media, files, detector)
        exports -= set(side)
        media = [run for run in media if not run.folder.startswith(side)]
        files = [file for file in files if not file.folder.startswith(side)]
    if source.is_whole:
        media = _without_illustrations(media, has_other_files=any(not is_document(file.path) for file in files))
    if wants_table or detector.format not in (None, "folder"):
        media = []
    known = count - _count(media) - len(files)
    media, files = without_inner_copy(media), without_twins(files, detector)
    twins = count - known - _count(media) - len(files) + sum(each is None for each in index.archives.values())
    is_open = detector.format is None and not wants_table
    metadata = [found for file in files if is_open and (found := _as_metadata(file, detector))]
    described = {found.listed for found in metadata}
    files = [file for file in files if file not in described]
    contents = _with_media(source, media, metadata, files, detector) if media or metadata else None
    contents = contents or _with_data(source, media, files, detector)
    contents.left_out.update(other=known, twins=twins, hidden=index.hidden)
    if contents.media and source.is_whole:
        refuse_repacked(contents.media)
    trees = {run.tree for run in contents.media} | {found.listed.tree for found in (*contents.data, *metadata)}
    contents = replace(contents, exports=exports, exported_media=exported_media, wrapper=lone_wrapper(index, trees))
    return _in_order(contents, source)


def _count(media: Iterable[ListedRun]) -> int:
    return sum(run.length for run in media)


def _by_name(runs: Sequence[ListedRun], format: str | None) -> tuple[list[ListedRun], list[ListedFile], frozenset[str]]:
    """The media, the other files, and the exported folders."""
    media, files, exports = [], [], set()
    for run in runs:
        if run.kind and (format in (None, "folder") or not run.is_named):
            media.append(run)
            continue
        if description.UNFINISHED in run.names:
            raise description.unfinished(posixpath.join(run.tree.name, run.folder))
        if description.NAME in run.names:
            exports.add(run.folder)
        if description.NAME in run.names or description.INDEX in run.names:
            run = run.with_names([name for name in run.names if name not in (description.NAME, description.INDEX)])
        files += run.files()
    return media, files, frozenset(exports)


def _apart_from_exported(
    media: list[ListedRun], exports: frozenset[str], runs: Sequence[ListedRun]
) -> tuple[list[ListedRun], list[ListedRun]]:
    """The media that are data in their own right, and those that splits with kept names have outside their folders."""
    inside, claimed, above = tuple(exports), list[str](), set[str]()
    if not exports or all(run.folder.startswith(inside) for run in media):
        return media, []
    for run in runs:
        if run.folder in exports and not run.kind and (file := run.tree.file(run.folder + description.NAME)):
            parent = run.folder[: run.folder.rfind("/", 0, -1) + 1]
            with suppress(Error):  # which comes up when that split is opened
                beside = description.read(file).beside if run.folder else ()
                claimed += [parent + folder for folder in beside]
                above |= {parent} if "./" in beside else set()
    parts: tuple[list[ListedRun], list[ListedRun]] = [], []
    for run in media:
        parts[run.folder in above or run.folder.startswith(tuple(claimed))].append(run)
    return parts


def _without_bookkeeping(files: list[ListedFile]) -> list[ListedFile]:
    """Leave out the folders in which Spark and Delta keep their logs and their uncommitted work."""
    folders = set(filter(_BOOKKEEPING.search, {file.folder for file in files}))
    return [file for file in files if file.is_named or file.folder not in folders] if folders else files


def _side_exports(
    exports: frozenset[str], media: list[ListedRun], files: list[ListedFile], detector: FormatDetector
) -> tuple[str, ...]:
    """The exported folders that lie inside another dataset, and not where one of its splits would."""
    inside = tuple(exports)
    media = [run for run in media if not run.folder.startswith(inside)]
    files = [file for file in files if not file.folder.startswith(inside)]
    kinds = (detector.detect(own[0]).kind for own in _by_suffix(files) if own[0].tree.file(own[0].path))
    if _are_few(media) and all(kind in (None, "table") for kind in kinds):
        return ()
    own = {run.folder for run in media} | {file.folder for file in files}

    def is_split(export: str) -> bool:
        parent, name = posixpath.split(export.rstrip("/"))
        return plain_split(name) is not None and any(folder.startswith(posixpath.join(parent, "")) for folder in own)

    return tuple(export for export in exports if not is_split(export))


def _are_few(media: Sequence[ListedRun]) -> bool:
    return len({run.folder for run in media}) <= 1 and _count(media) <= FEW_MEDIA


def _by_suffix(files: Iterable[ListedFile]) -> list[list[ListedFile]]:
    """The commonest first, without documents."""
    groups: dict[str, list[ListedFile]] = {}
    for file in files:
        groups.setdefault(suffix_of(file.path), []).append(file)
    wanted = (own for suffix, own in groups.items() if not is_document(f"file{suffix}"))
    found = ([file for file in own if not has_document_name(file.path)] for own in wanted)
    return sorted(filter(None, found), key=len, reverse=True)[:SUFFIXES_TRIED]


def _without_illustrations(media: list[ListedRun], has_other_files: bool) -> list[ListedRun]:
    """Leave out such pictures as preview.png, where they lie above all other media."""
    top = common_folder([run.folder for run in media])
    above = [run for run in media if run.folder == top]
    is_apart = len(above) < len(media) or has_other_files
    if is_apart and _count(above) <= FEW_MEDIA and all(map(is_illustration, paths_of(above).all())):
        return [run for run in media if run.folder != top]
    return media


def _as_metadata(file: ListedFile, detector: FormatDetector) -> DetectedFile | None:
    if file.is_named or file.name.lower() not in METADATA_NAMES:
        return None
    if (found := detector.detect(file)).fault:
        raise found.fault
    names_files = b"file_name" in found.file.head(64 * HEAD_BYTES).replace(b"\0", b"").lower()
    return found._replace(kind="table") if names_files else None


def _with_media(
    source: ExpandedSource,
    media: list[ListedRun],
    metadata: list[DetectedFile],
    files: list[ListedFile],
    detector: FormatDetector,
) -> SourceContents | None:
    """The media as the data, or None if they only lie beside it."""
    named = [file for file in files if file.is_named]
    groups = [[file] for file in named] + _by_suffix(file for file in files if not file.is_named)
    unexplained, more = [], []
    for alike in groups:
        if not alike[0].tree.file(alike[0].path):  # a broken link
            unexplained += alike
            continue
        first = detector.detect(alike[0])
        if not first.listed.is_named and all(accompanies(file.path, media) for file in (alike[0], alike[-1])):
            unexplained += alike
        elif first.kind is None and (runs := _media_by_content(detector.detect_all(alike) if _kind_of(first) else [])):
            taken = set(paths_of(runs).all())
            more += runs
            unexplained += [file for file in alike if file.path not in taken]
        elif first.listed.is_named:
            raise _mixed(source, {first.kind: first.file.path}, media) if first.kind else explain(first)
        elif not metadata and _outranks_media(source, first, len(alike), media):
            return None
        else:
            _refuse_unread(source, first, "folder", detector)
            unexplained += alike
    lists = [file for file in files if file.path.lower().endswith(LIST_SUFFIXES) and not has_document_name(file.path)]
    return SourceContents(
        media=_sorted(media + more, source) if more else media,
        metadata=metadata,
        lists=lists,
        left_out=Counter(other=len(files) - _count(more)),
        unexplained=[] if detector.format else [file.path for file in unexplained],
    )


def accompanies(path: str, media: Sequence[ListedRun]) -> bool:
    """Whether a file is named like a picture or a clip, as its embedding, its caption or its original is."""
    stem = posixpath.splitext(posixpath.basename(plain_name(path)))[0].encode(errors="surrogateescape")
    starts = (stem + b".", stem + b"\0")
    return any(
        run.paths.startswith(start) or b"/" + start in run.paths or b"\0" + start in run.paths
        for run in media
        for start in starts
    )


def _kind_of(found: DetectedFile) -> str | None:
    """The kind of media of a file that lacks a telling suffix."""
    is_plain = not found.fault and found.depth == found.listed.depth
    is_plain = is_plain and not found.listed.path.endswith(UNFINISHED_SUFFIXES)
    return kind_by_head(found.file.head(64)) if is_plain else None


def _media_by_content(files: Iterable[DetectedFile]) -> list[ListedRun]:
    kinds = ((found.listed, _kind_of(found)) for found in files)
    return [ListedRun.of(file.tree, file.folder, kind, [file.name]) for file, kind in kinds if kind]


def _sorted(media: list[ListedRun], source: ExpandedSource) -> list[ListedRun]:
    """In the order of their paths, or of the list that named them."""
    ranks = {item.paths[0]: rank for rank, item in enumerate(source.items)} if source.is_file_list else {}
    files = sorted(
        (ranks.get(path, len(ranks)), path, number)
        for number, run in enumerate(media)
        for path in paths_of([run]).all()
    )
    runs = []
    for number, own in groupby(files, lambda file: file[2]):
        run = media[number]
        runs.append(run.with_names([path[len(run.folder) :] for _, path, _ in own]))
    return runs


def _outranks_media(source: ExpandedSource, rival: DetectedFile, count: int, media: list[ListedRun]) -> bool:
    """Whether `count` files like `rival` are the data. Raises if either could be."""
    if rival.kind in (None, *ARCHIVES):
        return False
    if rival.kind == "table":
        sample = media[0].tree.file(media[0].first)
        return _are_few(media) and sample is not None and rival.file.size * count > sample.size * _count(media)
    if _are_few(media):
        return True
    if rival.kind in ANY_ARRAYS and len({run.folder for run in media}) > 1:
        return False
    raise _mixed(source, {rival.kind: rival.file.path}, media)


def _mixed(source: ExpandedSource, examples: dict[str | None, str], media: Sequence[ListedRun] = ()) -> Error:
    examples = examples | ({"folder": media[0].first} if media else {})
    calls = " or ".join(source.call(format=format) for format in examples)
    return Error(
        f"{source.name} holds files of several formats: {listed(examples)}, such as {listed(examples.values())}. "
        f"Name the files, or choose a format: {calls}."
    )


def _refuse_unread(source: ExpandedSource, found: DetectedFile, format: str | None, detector: FormatDetector) -> None:
    """Raise for a file beside the data that is plainly more data, and cannot be read."""
    path = found.listed.path
    if found.kind in ARCHIVES:
        raise Error(f"{found.file.name} is a {found.kind} without that suffix. Open it by name, rename or move it.")
    if found.kind or detector.format:
        return
    if suffix_of(path) in ARCHIVE_SUFFIXES or (format == "folder" and path.endswith(UNFINISHED_SUFFIXES)):
        raise found.fault or Error(f"{found.file.name} is incomplete or damaged. Download it again, or move it away.")
    if reason := unread_reason(found):
        raise Error(f"{found.file.name} {reason}. To open the other files without it: {source.call(format=format)}.")


def _with_data(
    source: ExpandedSource, media: list[ListedRun], files: list[ListedFile], detector: FormatDetector
) -> SourceContents:
    """`media` are the few that lie beside the data."""
    indexes = {file.path[:-4] + ".idx" for file in files if file.path.endswith(".rec")}  # RecordIO's
    detected = detector.detect_all(file for file in files if file.path not in indexes)
    data = [found for found in detected if found.kind not in (None, *ARCHIVES)]
    if any(map(has_document_name, {*shapes(found.listed.path for found in data)})):
        data = [found for found in data if found.listed.is_named or not has_document_name(found.listed.path)]
    if not data and detector.format in (None, "folder") and (runs := _media_by_content(detected)):
        taken = set(paths_of(runs).all())
        rest = [file for file in files if file.path not in taken]
        if contents := _with_media(source, _sorted(runs, source), [], rest, detector):
            return contents
    if {found.kind for found in data} > {"table"}:
        data = _without_side_tables(data)
    if len(examples := {found.kind: found.file.path for found in reversed(data)}) > 1:
        raise _mixed(source, examples)
    chosen = {found.listed for found in data} if len(data) < len(detected) else None
    others = [found for found in detected if chosen is not None and found.listed not in chosen]
    for found in others:
        if found.listed.is_named and (found.fault or not data):
            raise explain(found)
    if not data:
        raise _nothing_found(source, others, detector.format)
    suspects = _suspects(data, [found for found in others if found.kind is None], detector.format)
    doubted = {found.listed for found in suspects}
    others = [found for found in others if found.listed not in doubted and not is_document(found.listed.path)]
    for found in others:
        _refuse_unread(source, found, data[0].kind, detector)
    unexplained = [found.listed.path for found in others] + (paths_of(media).all() if data[0].kind != "table" else [])
    return SourceContents(
        data=data,
        suspects=suspects,
        left_out=Counter(other=len(files) + _count(media) - len(data) - len(suspects)),
        unexplained=[] if detector.format else unexplained,
    )


def _without_side_tables(data: list[DetectedFile]) -> list[DetectedFile]:
    """Beside data of another format, a table is more data only if it is named like one more shard or split."""
    stems = {posixpath.splitext(found.file.path)[0] for found in data if found.kind != "table"}
    patterns = {name_pattern(posixpath.basename(stem)) for stem in stems}

    def is_data(found: DetectedFile) -> bool:
        stem = posixpath.splitext(found.file.path)[0]
        is_alike = stem not in stems and name_pattern(posixpath.basename(stem)) in patterns
        return found.kind != "table" or found.listed.is_named or (is_alike and not is_document(found.file.path))

    return list(filter(is_data, data))


def _suspects(data: list[DetectedFile], unknown: list[DetectedFile], format: str | None) -> list[DetectedFile]:
    """The files that may be damaged parts of the dataset."""
    if not unknown:
        return []
    patterns = {file_pattern(found.listed.path) for found in data}
    suffixes = {suffix_of(found.listed.path) for found in data} - {""}
    paths = {found.file.path for found in data}

    def is_suspect(found: DetectedFile) -> bool:
        path = found.listed.path
        if path.endswith(UNFINISHED_SUFFIXES):
            path = posixpath.splitext(path)[0]
            if twin_key(path) in paths:
                return False
        if found.listed.is_named or format == "layout":
            return not is_document(path)
        if is_document(path) and not (file_pattern(path) in patterns and any(map(str.isdigit, path))):
            return False
        is_idx = data[0].kind == "idx" and re.search(r"idx\d-\w+$", plain_name(path)) is not None
        is_alike = is_idx or file_pattern(path) in patterns or suffix_of(path) in suffixes
        return is_alike or (found.fault is not None and not suffix_of(path) and split_in(path) is not None)

    return list(filter(is_suspect, unknown))


def _nothing_found(source: ExpandedSource, others: list[DetectedFile], format: str | None) -> Error:
    candidates = [found for found in others if not is_document(found.listed.path)]
    if telling := next((found for found in candidates if found.fault or unread_reason(found)), None):
        return explain(telling)
    if candidates and format is None:
        return explain(candidates[0])
    wanted = "dataset files, images or audio" if format in (None, "folder") else f"{format} files"
    return Error(f"{source.name} holds no {wanted}. Check the path{' and format=' if format else ''}.")


def lone_wrapper(index: FileIndex, trees: Iterable[Tree]) -> str:
    """The folders around all that an archive holds, if `trees`, which hold the rows, are all inside one."""
    outermost = [archive for listed, archive in index.archives.items() if archive and not listed.tree.source]
    if len(outermost) != 1 or not all(tree.source for tree in trees):
        return ""
    return index.wrappers[outermost[0]]


def _in_order(contents: SourceContents, source: ExpandedSource) -> SourceContents:
    for found in (*contents.data, *contents.metadata):
        found.file.path = plain_name(found.listed.path).removeprefix(contents.wrapper)  # for ids
    order = str if len(set(shapes(found.listed.path for found in contents.data))) == 1 else natural_order
    data = sorted(contents.data, key=lambda found: (found.listed.rank, order(found.listed.path)))
    is_mixed = source.is_whole and len({run.tree for run in contents.media}) > 1
    return replace(contents, data=data, media=_sorted(list(contents.media), source) if is_mixed else contents.media)
