"""Reading one split, after checking that none of its files is missing, damaged or part of another dataset."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from batchline.codecs.media import MEDIA
from batchline.core.errors import Error, listed, unknown_name
from batchline.core.threads import in_parallel
from batchline.dataset.dataset import Dataset
from batchline.formats import description, folder, registry
from batchline.formats.base import Source, option_names
from batchline.formats.detection import HEAD_BYTES, DetectedFile, explain, file_pattern, shapes, stub_fault
from batchline.formats.file_index import ListedRun, Neighbours
from batchline.formats.split_names import name_pattern, plain_split
from batchline.opening.sources import Advisor, ExpandedSource, call_text
from batchline.opening.splitting import FIELD_FILE_FORMATS, NUMBERED_SHARD, VERSION, DataSplit
from batchline.opening.twins import COPY_MARK
from batchline.storage.compression import Unpacked, plain_name
from batchline.storage.files import File

SINGLE_DATASET_FORMATS = ("idx", "cifar", "stl10", "svhn")  # whose datasets all use the same file names
KEYS_TRIED = 32
_DIGITS = re.compile("[0-9]+")
MOST_VERSIONS = 16  # more names than this in a folder are those of parts


class StoredRows(NamedTuple):
    """A split as it is stored, before its classes are named and its fields renamed."""

    ds: Dataset
    files: Sequence[File]  # all that were looked into
    is_export: bool = False


def check_options(format: str, options: Mapping[str, Any]) -> None:
    """Raise for an option that the format does not take."""
    known = option_names(registry.get(format).open)
    for name in options:
        if name not in known:
            raise unknown_name(f"option of the {format} format", name, known)


def read_media(media: Sequence[ListedRun], name: str, wrapper: str) -> StoredRows:
    """The media files as rows without labels."""
    _check_downloaded(media)
    trees = dict.fromkeys(run.tree for run in media)
    return StoredRows(folder.open(media, name, wrapper), [tree.source for tree in trees if tree.source])


def _check_downloaded(media: Sequence[ListedRun]) -> None:
    """Refuse media that begin and end with a pointer or web page. One among good files fails only its own row."""
    faults = []
    for run, path in ((media[0], media[0].first), (media[-1], media[-1].last)):
        file = run.tree.file(path)
        try:
            if not file or not (head := file.head(HEAD_BYTES)) or not (fault := stub_fault(file, head)):
                return
        except Error:
            return
        faults.append(fault)
    raise faults[0]


def read_data(split: DataSplit, options: Mapping[str, Any], about: Mapping[str, Any]) -> StoredRows:
    """Hand the files to their format. `about` holds the attributes of the Source that the user chose."""
    for found in split.suspects:
        if found.fault or not split.data:
            raise explain(found, like=split.format)
    files, beside = [found.file for found in split.data], Neighbours(split.data)
    if beside.file(files[0], description.UNFINISHED):
        raise description.unfinished(posixpath.dirname(files[0].name))
    packed = [file for file in files if isinstance(file, Unpacked) and file.copy is None]
    if len(packed) > 2 and not files[0].outermost.exceeds_bound:
        in_parallel(lambda file: file.size, packed)  # unpacks them
    source = Source(files, beside=beside.file, blobs_beside=beside.blobs, **about)
    if files[0].is_remote:
        from batchline.formats import export_index

        export_index.attach(source)
    ds = registry.get(split.format).open(source, **{**split.options, **options})
    for found in split.suspects:
        if found.file.name not in beside.given:
            raise explain(found, like=split.format)
    described = description.restore(ds, source)
    if described is None and split.format == "table" and not (source.format or split.finish):
        _check_whole_clips(ds, files[0])
    return StoredRows(ds if described is None else described, [*files, *beside.given.values()], described is not None)


def _check_whole_clips(ds: Dataset, table: File) -> None:
    """Raise if a table's rows are spans of the recordings that they name, since a row would be the whole file."""
    has_time = any(field.kind in ("audio", "video") for field in ds.fields.values())
    if has_time and "offset" in ds and ("duration" in ds or "audio_filepath" in ds):
        raise Error(
            f"The rows of {table.name} have an offset, so they seem to be parts of the files that they name. "
            f"To get the whole files beside those columns: bl.open({table.name!r}, format='table')."
        )


def check_shard(split: DataSplit, ds: Dataset, advisor: Advisor) -> None:
    """Raise if a lone tar whose members pair up as a shard's do has folders that may be its classes or splits."""
    file, kinds = split.data[0].file, {field.kind for field in ds.fields.values()}
    is_numbered = re.search(r"(?<!\d)0\d*\.", posixpath.basename(file.path))
    if len(split.data) > 1 or is_numbered or kinds.isdisjoint(MEDIA) or not len(ds):
        return
    rows = {*range(0, len(ds), len(ds) // KEYS_TRIED + 1), len(ds) - 1}
    folders = sorted({posixpath.dirname(ds.ids[row]) for row in rows})
    has_splits = len({plain_split(step) for each in folders for step in each.split("/")} - {None}) > 1
    if len(folders) > 1 and (has_splits or not ("class" in kinds or "label" in ds)):
        raise advisor.refusal(
            f"{file.name} has members that pair up as a WebDataset shard's do, but in folders such as "
            f"{listed(folders[:3])}, which may be classes or splits.",
            {"If it is a shard": advisor.attempt(advisor.source.name, format="webdataset")},
            "To go by the folders",
        )


def check_complete(split: DataSplit, source: ExpandedSource) -> None:
    """Raise if a whole folder or archive lacks one of a split's shards."""
    paths = [found.file.path for found in (*split.data, *split.suspects)]
    if missing := _missing_shard(paths) or _missing_batch(paths):
        raise Error(
            f"{source.name} is incomplete: it lacks {missing}. Download that too, or open the shards that are there "
            "with a glob."
        )
    if split.data:
        description.check_complete(Source([found.file for found in split.data], beside=Neighbours(split.data).file))


def _missing_shard(paths: Collection[str]) -> str | None:
    """A name that files called 00001-of-00003 promise and lack."""
    sets: dict[tuple[str, int, str], dict[int, str]] = {}
    for path in paths:
        if "-of-" in path and (match := NUMBERED_SHARD.fullmatch(path)):
            sets.setdefault((match[1], len(match[2]), match[3]), {})[int(match[2])] = match[4]
    for (start, width, total), ends in sets.items():
        if len(ends) < int(total):
            first = 1 if int(total) in ends else 0
            number = next(number for number in range(first, int(total) + 1) if number not in ends)
            return f"{start}{number:0{width}}-of-{total}{min(ends.values()) if len({*ends.values()}) == 1 else '*'}"
    return None


def _missing_batch(paths: Collection[str]) -> str | None:
    """The one of CIFAR-10's five batches that is missing before the last. Fewer are a deliberate selection."""
    numbers = {
        match[1]
        for path in paths
        if "data_batch_" in path and (match := re.search(r"data_batch_([1-5])(\.bin)?$", path))
    }
    return f"data_batch_{(set('1234') - numbers).pop()}" if len(numbers) == 4 and "5" in numbers else None


def check_one_dataset(split: DataSplit, source: ExpandedSource) -> None:
    """Raise if the files of a split belong to two configs, versions or generations of shards."""
    paths = [found.listed.path for found in split.data]
    folders = dict.fromkeys(path.rpartition("/")[0] for path in paths)
    form, *others = {*shapes(paths)} or {""}
    if len(folders) == 1 and not (others or "-of-" in form or VERSION.search(form) or len({*paths}) < len(paths)):
        return  # one series of shards
    if len(folders) > 1 and len(set(map(file_pattern, paths))) == 1 and paths[0].endswith(".npy"):
        raise Error(
            f"{source.name} holds .npy files in the folders {listed(folders)}. If each is one sample, wrap them in a "
            "bl.Dataset. If they are shards whose rows follow each other, open them with a glob."
        )
    if globs := _rival_folders(split, paths) or _rival_shards(split, paths):
        calls = " or ".join(f"bl.open({source.below(glob)!r})" for glob in globs[:4])
        raise Error(
            f"{source.name} holds more than one dataset, or more than one version of it. Open one: {calls}. "
            "To add up their rows, open them with a glob or a list."
        )
    if split.format not in FIELD_FILE_FORMATS and (globs := _rival_names(split)):
        calls = " or ".join(call_text(source.below(glob), {}) for glob in globs[:4])
        together = call_text([source.below(glob) for glob in globs], {})
        is_packed = any(found.listed.tree.source for found in split.data)
        raise Error(
            f"{listed(globs)} in {source.name} seem to be versions of one dataset. "
            + (f"Unpack the archive, and open one: {calls}." if is_packed else f"Open one: {calls}.")
            + f" To add up their rows: {together}."
        )


def _rival_names(split: DataSplit) -> list[str]:
    """Globs for files of which one is named after another, as data_cleaned.csv is after data.csv, or begins like it."""
    series: dict[str, list[DetectedFile]] = {}
    for found in split.data:
        series.setdefault(_DIGITS.sub("[0-9]*", found.listed.path), []).append(found)
    if not 1 < len(series) <= MOST_VERSIONS:
        return []
    firsts = [own[0] for own in series.values()]
    if any(_is_version(one, other) for one in firsts for other in firsts if one is not other):
        return [glob if len(own) > 1 else own[0].listed.path for glob, own in series.items()]
    return []


def _is_version(found: DetectedFile, original: DetectedFile) -> bool:
    if found.listed.folder != original.listed.folder:
        return False
    own, base = _name_words(found.listed.name), _name_words(original.listed.name)
    if (base and base < own) or COPY_MARK.sub("", found.listed.name) == original.listed.name:
        return True
    if found.kind != "table" or base == own or base.isdisjoint(own):
        return False
    one, other = (set(each.file.head(16 * HEAD_BYTES).splitlines()[1:]) for each in (found, original))
    return 2 * len(one & other) > len(one)


def _name_words(name: str) -> set[str]:
    """Leave out the suffixes, the numbers and the hashes."""
    parts = re.split(r"[\W_]+", posixpath.splitext(plain_name(name))[0].lower())
    return {_DIGITS.sub("", part) for part in parts if not re.fullmatch("[0-9a-f]{4,}|of", part)} - {""}


def _rival_folders(split: DataSplit, paths: list[str]) -> list[str]:
    """The folders of different datasets. Those of one differ only in their numbers, or are partitions."""
    if split.format in FIELD_FILE_FORMATS:
        homes: dict[str, list[str]] = {}
        for path in paths if split.format in SINGLE_DATASET_FORMATS else ():
            homes.setdefault(posixpath.basename(path).removesuffix(".bin"), []).append(path)
        twice = next((own for own in homes.values() if len(own) > 1), [])
        return [posixpath.dirname(path) if len(set(map(posixpath.dirname, twice))) > 1 else path for path in twice]
    by_kind: dict[tuple[str, ...], str] = {}
    for place in dict.fromkeys(map(posixpath.dirname, paths)):
        steps = [step.partition("=")[0] for step in place.split("/")]
        by_kind.setdefault((*map(name_pattern, steps), *VERSION.findall("/".join(steps))), place)
    if len(by_kind) < 2:
        return []
    common = posixpath.commonpath(list(by_kind.values()))
    tops = (place[len(common) :].lstrip("/").partition("/")[0] for place in by_kind.values())
    return [posixpath.join(common, top or f"*{posixpath.splitext(paths[0])[1]}") for top in dict.fromkeys(tops)]


def _rival_shards(split: DataSplit, paths: list[str]) -> list[str]:
    """Globs for sets of shards that are each whole by their own count, and for versions of one file."""
    sets: dict[tuple[str, ...], str] = {}
    seen: dict[tuple[str, ...], str] = {}
    for path in paths:
        home, name = posixpath.split(path)
        if match := NUMBERED_SHARD.fullmatch(name):
            own = match[1] if split.format in FIELD_FILE_FORMATS else ""
            if seen.setdefault((home, match[1], match[2], match[3]), path) != path:
                return [seen[home, match[1], match[2], match[3]], path]
            sets.setdefault((home, own, match[3]), posixpath.join(home, f"{match[1]}*-of-{match[3]}*"))
        elif split.format not in FIELD_FILE_FORMATS:
            sets.setdefault((home, "", *VERSION.findall(name)), path)
    by_home: dict[tuple[str, ...], list[str]] = {}
    for key, glob in sets.items():
        by_home.setdefault(key[:2], []).append(glob)
    return next((globs for globs in by_home.values() if len(globs) > 1), [])
