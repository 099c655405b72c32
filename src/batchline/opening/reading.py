"""Handing one split to its format, after checking that none of its files is missing or damaged."""

import posixpath
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from batchline.core.errors import Error, unknown_name
from batchline.core.hashing import digest
from batchline.core.machine import usable_cores
from batchline.dataset.dataset import Dataset
from batchline.formats import description, folder, registry
from batchline.formats.base import Source
from batchline.opening import names
from batchline.opening.neighbours import Neighbours
from batchline.opening.parts import Part, option_names
from batchline.opening.recognition import HEAD_BYTES, explain, stub_fault
from batchline.storage.compression import Unpacked
from batchline.storage.files import File
from batchline.storage.paths import Paths

SINGLE_DATASET_FORMATS = ("idx", "cifar", "stl10", "svhn")  # whose datasets all use the same file names


class Opened(NamedTuple):
    ds: Dataset  # under its stored field names
    is_export: bool
    signature: str  # changes whenever the files do


def check_options(format: str, options: Mapping[str, Any]) -> None:
    known = option_names(registry.get(format).open)
    for name in options:
        if name not in known:
            raise unknown_name(f"option of the {format} format", name, known)


def open_media(part: Part, classes: Iterable[str], name: str, options: Mapping[str, Any]) -> Opened:
    _check_downloaded(part.media)
    ds = folder.open(part.media, classes, name, **options)
    trees = dict.fromkeys(group.tree for group in part.media)
    return Opened(ds, False, digest([tree.identity for tree in trees], ds.ids.fingerprint()))


def _check_downloaded(groups: list[folder.Group]) -> None:
    """Refuse media that begin and end with a pointer or web page. One among good files fails only its own row."""
    faults = []
    for group, last in ((groups[0], False), (groups[-1], True)):
        file = group.tree.file(Paths(group.paths)[group.length - 1 if last else 0])
        try:
            if not file or not (head := file.head(HEAD_BYTES)) or not (fault := stub_fault(file, head)):
                return
        except Error:
            return
        faults.append(fault)
    raise faults[0]


def open_data(part: Part, options: Mapping[str, Any], **about: Any) -> Opened:
    """`about` holds the attributes of the Source that do not come from the part."""
    for found in part.suspects:
        if found.verdict.fault or not part.data:
            raise explain(found.verdict, like=part.format)
    files, beside = [found.file for found in part.data], Neighbours(part.data)
    if beside.file(files[0], description.UNFINISHED):
        raise description.unfinished(posixpath.dirname(files[0].name))
    _unpack_all(files)
    source = Source(files, beside=beside.file, blobs_beside=beside.blobs, **about)
    ds = registry.get(part.format).open(source, **options)
    for found in part.suspects:
        if found.file.name not in beside.given:
            raise explain(found.verdict, like=part.format)
    described = description.restore(ds, source)
    signature = digest([file.identity for file in (*files, *beside.given.values())])
    return Opened(ds if described is None else described, described is not None, signature)


def check_whole(part: Part, name: str) -> None:
    """A whole folder or archive must hold one dataset, and all of it."""
    files = [found.file for found in part.data]
    if missing := names.missing_shard([found.file.path for found in part.data + part.suspects]):
        raise Error(
            f"{name} is incomplete: it lacks {missing}. Download that too, or open the shards that are there "
            "with a glob."
        )
    if files:
        description.check_complete(Source(files, beside=Neighbours(part.data).file))
    seen: dict[str, File] = {}
    for file in files if part.format in SINGLE_DATASET_FORMATS else ():
        other = seen.setdefault(posixpath.basename(file.path).removesuffix(".bin"), file)
        if other is not file:
            raise Error(f"{name} holds more than one dataset: {other.name} and {file.name}. Open one of them.")


def _unpack_all(files: list[File]) -> None:
    """Unpack many shards on all cores."""
    packed = [file for file in files if isinstance(file, Unpacked) and file.copy is None]
    if len(packed) > 2:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(usable_cores()) as pool:
            list(pool.map(lambda file: file.size, packed))
