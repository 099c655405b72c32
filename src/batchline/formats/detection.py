"""Telling what a file is: a document by its name, and a format's data, an archive or a fault by its content."""

import os
import posixpath
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from batchline.codecs.media import unread_format
from batchline.core.errors import Error
from batchline.formats import registry
from batchline.formats.split_names import name_pattern
from batchline.storage.compression import ARCHIVES, TAR, UNREAD, StreamError, Unpacked, codec_of, packing_of, plain_name
from batchline.storage.files import DiskFile, File, Slice
from batchline.storage.paths import END, pack
from batchline.storage.trees import Tree

HEAD_BYTES = 1024
DEEPEST_NESTING = 4  # of compression and archives, counted together
TABLE_FORMATS = ("parquet", "arrow", "table")
METADATA_NAMES = ("metadata.jsonl", "metadata.csv")  # Hugging Face's tables that describe a folder of media
ARCHIVE_SUFFIXES = (".tar", ".zip")
UNFINISHED_SUFFIXES = (".part", ".partial", ".crdownload", ".download", ".incomplete")

_DOCUMENT_SUFFIX = re.compile(
    r"\.(md|rst|txt|pdf|docx?|html?|xml|json|ya?ml|toml|cfg|ini|log|lock|py|ipynb|sh|m|md5|sha256|crc|lst|names|meta|"
    r"bak|orig|bib|cff)"
)
_DOCUMENT_NAME = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation|makefile|(md|sha)\d+sums|_success|_(common_)?metadata|"
    r"_batchline\.index|_(started|committed)_\w+|\w*submission\w*)(\..*)?|.*~"
)
_ILLUSTRATION = re.compile(r"(preview|cover|banner|logo|thumbnail|teaser|overview|screenshot|samples|examples)\.\w+")
_WEB_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<!doctype html|<html[\s>]|<head[\s>]|<\?xml[^>]*>\s*<(error|html|!doc))", re.I
)
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"

# Formats that hold data and are not read: by the offset and bytes of their magic, or else by suffix.
_UNREAD_MAGIC = {
    "LMDB": (16, b"\xde\xc0\xef\xbe"),
    "SQLite": (0, b"SQLite format 3\0"),
    "Avro": (0, b"Obj\x01"),
    "DICOM": (128, b"DICM"),
    "NIfTI": (344, b"n+1\0"),
    "NetCDF": (0, b"CDF\x01"),
    "FITS": (0, b"SIMPLE  ="),
}
_UNREAD_SUFFIXES = {
    suffix: name
    for name, suffixes in {
        "HEIF": ".heic .heif",
        "JPEG XL": ".jxl",
        "JPEG 2000": ".jp2 .j2k",
        "OpenEXR": ".exr",
        "camera raw": ".dng .cr2 .cr3 .nef .arw",
        "SVG": ".svg",
        "DICOM": ".dcm",
        "NIfTI": ".nii",
        "Excel": ".xls .xlsx",
        "ORC": ".orc",
        "LevelDB": ".ldb",
        "Lance": ".lance",
        "Mosaic Data Shard": ".mds",
        "FFCV": ".beton",
        "ArrayRecord": ".array_record",
    }.items()
    for suffix in suffixes.split()
}
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_NUMBER = re.compile("[0-9]{3,}")
_blank_pattern = lru_cache(256)(name_pattern)
_MODEL_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".keras")  # some of these are zips inside


class ListedFile(NamedTuple):
    """A file that has been listed but not looked into."""

    tree: Tree
    path: str
    rank: int = 0  # the place in the source of the item that it comes from
    is_named: bool = False  # the user named this very file, so it cannot be left out
    depth: int = 0  # the layers of packing around it

    @property
    def folder(self) -> str:
        return self.path[: self.path.rfind("/") + 1]

    @property
    def name(self) -> str:
        return self.path[self.path.rfind("/") + 1 :]


class DetectedFile(NamedTuple):
    """A file with its format."""

    listed: ListedFile
    file: File  # unpacked
    kind: str | None  # a format's name, or one of ARCHIVES
    depth: int
    fault: Error | None = None  # what is plainly wrong with it


def suffix_of(path: str) -> str:
    """The extension under any compression suffix, without a shard's number: ".tfrecord" for x.tfrecord-01-of-04.gz."""
    suffix = posixpath.splitext(plain_name(path))[1].lower()
    return re.sub(r"-\d+(-of-\d+)?$", "", suffix) if "-" in suffix else suffix


def file_pattern(path: str) -> str:
    """The same for files whose names differ only in their numbers, their split and their compression."""
    return _blank_pattern(_LONG_NUMBER.sub("0", plain_name(path.rpartition("/")[2])))  # shards are judged once


def shapes(paths: Iterable[str]) -> list[str]:
    """The paths with a zero for each digit, which leaves few different ones of thousands of shards."""
    return os.fsdecode(pack(paths).translate(_ZEROS)).split(END)[:-1]


def is_document(path: str) -> bool:
    """Whether the name or the suffix is that of a note about data, which need not be in any row."""
    return bool(_DOCUMENT_SUFFIX.fullmatch(suffix_of(path))) or has_document_name(path)


def has_document_name(path: str) -> bool:
    """Whether a file is a README or the like, whatever its suffix and content."""
    return bool(_DOCUMENT_NAME.fullmatch(posixpath.basename(path).lower()))


def is_illustration(path: str) -> bool:
    """Whether a picture is named as those that go with a README are."""
    return bool(_ILLUSTRATION.fullmatch(posixpath.basename(path).lower()))


def natural_order(path: str) -> list[tuple[int, str]]:
    """A sort key that puts shard 2 before shard 10."""
    parts = re.split("([0-9]+)", plain_name(path))
    return [(len(digits := part.lstrip("0")), digits) if i % 2 else (0, part) for i, part in enumerate(parts)]


class FormatDetector:
    """Finds the formats of files, looking into each once. `format` is the only one to try, if the user chose one."""

    def __init__(self, format: str | None = None, *, among: Iterable[str] | None = None) -> None:
        self.format = format
        self._order = [format] if format else registry.sniffing_order() if among is None else list(among)
        self._by_pattern: dict[str, str] = {}
        self._known: dict[ListedFile, DetectedFile] = {}

    def detect_all(self, files: Iterable[ListedFile]) -> list[DetectedFile]:
        """A tar that is named like WebDataset shards is one, even if its own first samples do not show it."""
        detected = list(map(self.detect, files))
        for at, found in enumerate(detected):
            if found.kind == TAR and self._by_pattern.get(file_pattern(found.listed.path)) == "webdataset":
                detected[at] = self._known[found.listed] = found._replace(kind="webdataset")
        return detected

    def detect(self, listed: ListedFile) -> DetectedFile:
        if (found := self._known.get(listed)) is None:
            found = self._known[listed] = self._detect(listed)
        return found

    def _detect(self, listed: ListedFile) -> DetectedFile:
        if (file := listed.tree.file(listed.path)) is None:
            raise Error(f"{posixpath.join(listed.tree.name, listed.path)} is a broken link. Mend or remove it.")
        try:
            file, head, depth = self._unpack(file, listed.depth)
            if fault := stub_fault(file, head):
                return DetectedFile(listed, file, None, depth, fault)
            kind = self._kind(file, head)
        except Error as error:
            return DetectedFile(listed, file, None, listed.depth, error)
        if listed.is_named and self.format != "folder":
            kind = kind or self.format
        elif self.format == "layout" and is_document(listed.path):
            kind = None
        return DetectedFile(listed, file, kind, depth)

    def _unpack(self, file: File, depth: int = 0) -> tuple[File, bytes, int]:
        """The content under any compression, its first bytes, and its depth."""
        stored_path, file.path = file.path, plain_name(file.path)
        while depth <= DEEPEST_NESTING:
            head = file.head(HEAD_BYTES)
            codec = codec_of(head)
            if codec is None or self._only_looks_packed(file, codec, is_named_so=stored_path != file.path):
                return file, head, depth
            file, depth = Unpacked(file, codec), depth + 1
        raise Error(
            f"{file.name} lies under more than {DEEPEST_NESTING} layers of archives and compression. "
            "Unpack the outer ones yourself."
        )

    def content(self, stored: File) -> File:
        """A side file, such as a list of classes, under any compression. Raises for what a failed download leaves."""
        file, head, _ = self._unpack(stored)
        if head and (fault := stub_fault(file, head)):
            raise fault
        return file

    def _only_looks_packed(self, file: File, codec: str, is_named_so: bool) -> bool:
        """Whether data that begins like a compressed stream does so by chance."""
        could_be_a_length = not any(file.head(8)[4:])
        if could_be_a_length and "tfrecord" in self._order and registry.get("tfrecord").sniff(file):
            return True
        if is_named_so:
            return False
        content = Unpacked(file, codec)
        try:
            content.head(HEAD_BYTES)
            if codec == "zlib":  # two bytes of magic, and much that inflates for a while
                _ = content.size
        except StreamError:
            return self.format == "layout" or self._sniffed(file) is not None
        return False

    def _kind(self, file: File, head: bytes) -> str | None:
        pattern, packing = file_pattern(file.path), packing_of(head)
        usual = self._by_pattern.get(pattern)
        # The shards of one set are judged once; the format checks each as it opens it.
        if usual and (packing == TAR if usual == "webdataset" else registry.get(usual).sniff(_with_head(file, head))):
            return usual
        archive = packing if packing in ARCHIVES else None
        if self.format == "layout":
            return archive if archive == TAR or (archive and _is_zip(file)) else self.format
        if archive and suffix_of(file.path) in (*_UNREAD_SUFFIXES, *_MODEL_SUFFIXES, ".docx"):
            archive = None
        if kind := self._sniffed(file, archive):
            self._by_pattern[pattern] = kind
        return kind or archive

    def _sniffed(self, file: File, archive: str | None = None) -> str | None:
        if self.format == "webdataset" and archive == TAR:
            return self.format
        for name in self._order:
            if name != "folder" and not (archive and name in registry.GUESSED) and registry.get(name).sniff(file):
                return name
        return None


class _FileWithHead(Slice):
    """A whole file whose first bytes need not be read again."""

    def __init__(self, file: File, head: bytes) -> None:
        super().__init__(file, 0, file.size, name=file.name, path=file.path)
        self._head = head

    @property
    def identity(self) -> str:
        return self.parent.identity

    def head(self, size: int) -> bytes:
        return self._head[:size] if size <= len(self._head) else self.parent.head(size)


def _with_head(file: File, head: bytes) -> File:
    return _FileWithHead(file, head) if type(file) is DiskFile else file  # the size of others may be costly


def _is_zip(file: File) -> bool:
    import zipfile

    return suffix_of(file.path) == ".zip" or zipfile.is_zipfile(file.stream())


def stub_fault(file: File, head: bytes) -> Error | None:
    """The error for what a failed download leaves in a dataset's place."""
    if not head:
        return Error(f"{file.name} is empty, so its download or copy is incomplete. Download or copy it again.")
    if head.startswith(_LFS_POINTER):
        return Error(f"{file.name} is a Git LFS pointer, not the data itself. Fetch the data with `git lfs pull`.")
    if _WEB_PAGE.match(head):
        return Error(
            f"{file.name} is a web page (HTML), not data: its download probably gave a login or error page. "
            "Download it again from a direct link."
        )
    return None


def unread_reason(found: DetectedFile) -> str | None:
    """For a sound file of data in a format that is not read: what to say after its name."""
    if found.kind or found.fault:
        return None
    head = found.file.head(HEAD_BYTES)
    if (packing := packing_of(head)) in UNREAD:
        return f"is packed with {packing}, which batchline does not read. Unpack it first"
    by_magic = (name for name, (offset, magic) in _UNREAD_MAGIC.items() if head.startswith(magic, offset))
    if name := next(by_magic, None) or _UNREAD_SUFFIXES.get(suffix_of(found.listed.path)):
        return f"is in the {name} format, which batchline does not read. Convert it first"
    return unread_format(found.file.path)


def explain(found: DetectedFile, like: str | None = None) -> Error:
    """Why a file cannot be opened. `like` is the format of the files that it is named like."""
    file = found.file
    if found.fault:
        return found.fault
    if reason := unread_reason(found):
        return Error(f"{file.name} {reason}.")
    if like:
        return Error(
            f"{file.name} is named like the {like} files beside it, but is not one: it is incomplete, damaged or "
            "something else. Download it again, or move it away."
        )
    head, suffix = file.head(16), suffix_of(file.path)
    if suffix in _MODEL_SUFFIXES or (suffix in (".pkl", ".pickle") and head[:1] == b"\x80"):
        return Error(
            f"{file.name} is a pickle or a file of tensors, which batchline does not read. Load it with the library "
            "that wrote it, and wrap its arrays in bl.Dataset."
        )
    if suffix == ".json" and head.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in (b"{", b"["):
        return Error(
            f"{file.name} is one JSON document in no known layout, and tables are read as JSON Lines. Save it with one "
            "object a line, or load it and wrap its columns in bl.Dataset."
        )
    if _DOCUMENT_SUFFIX.fullmatch(suffix):
        return Error(f'{file.name} is text in no known format. If it is a table, pass format="csv" and delimiter=.')
    return Error(
        f"{file.name} is in an unknown format, or is incomplete or damaged ({file.size:,} bytes, beginning "
        f"{head.hex(' ')}). Check the file, name its format with format=, or describe its records with layout=."
    )
