"""What a file is, judged by its content: a format's data, an archive, a medium, or a fault to explain."""

import posixpath
import re
from typing import NamedTuple

from batchline.core.errors import Error
from batchline.formats import registry
from batchline.opening import names
from batchline.storage import compression
from batchline.storage.compression import StreamError, Unpacked
from batchline.storage.files import File
from batchline.storage.trees import Tree

HEAD_BYTES = 1024
DEEPEST_NESTING = 4  # of compression and archives, counted together
TAR, ZIP = "tar archive", "zip archive"
ARCHIVES = (TAR, ZIP)

_WEB_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*(<!doctype html|<html[\s>]|<head[\s>]|<\?xml[^>]*>\s*<(error|html|!doc))", re.I
)
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_UNSUPPORTED = {b"\x28\xb5\x2f\xfd": "Zstandard", b"7z\xbc\xaf": "7-Zip", b"Rar!": "RAR", b"\x04\x22\x4d\x18": "LZ4"}


class Stored(NamedTuple):
    """A file that has been listed but not looked at."""

    tree: Tree
    path: str
    rank: int  # the place in the source of the item that it comes from
    is_named: bool
    depth: int  # the layers of packing around it

    @property
    def folder(self) -> str:
        return self.path[: self.path.rfind("/") + 1]


class Verdict(NamedTuple):
    stored: Stored
    file: File  # unpacked
    kind: str | None  # a format's name, or one of ARCHIVES
    depth: int
    fault: Error | None = None  # what is plainly wrong with it


class Recogniser:
    def __init__(self, format: str | None = None) -> None:
        """`format` is the only one to try, where the user chose one."""
        self.format = format
        self.order = registry.sniffing_order() if format is None else [format]
        self.by_pattern: dict[str, str] = {}

    def judge_all(self, files: list[Stored]) -> list[Verdict]:
        """A tar that is named like WebDataset shards is one, even if its own first samples do not show it."""
        return [
            found._replace(kind="webdataset")
            if found.kind == TAR and self.by_pattern.get(names.pattern(found.stored.path)) == "webdataset"
            else found
            for found in list(map(self.judge, files))
        ]

    def judge(self, stored: Stored) -> Verdict:
        if (file := stored.tree.file(stored.path)) is None:
            raise Error(f"{posixpath.join(stored.tree.name, stored.path)} is a broken link. Mend or remove it.")
        try:
            file, head, depth = self.unpack(file, stored.depth)
            if fault := stub_fault(file, head):
                return Verdict(stored, file, None, depth, fault)
            kind = self._kind(file, head)
        except Error as error:
            return Verdict(stored, file, None, stored.depth, error)
        if stored.is_named and self.format != "folder":
            kind = kind or self.format
        elif self.format == "layout" and names.is_document(stored.path):
            kind = None
        return Verdict(stored, file, kind, depth)

    def unpack(self, file: File, depth: int = 0) -> tuple[File, bytes, int]:
        """The content under any compression, its first bytes, and its depth."""
        stored_path, file.path = file.path, compression.plain_name(file.path)
        while depth <= DEEPEST_NESTING:
            head = file.head(HEAD_BYTES)
            codec = compression.codec_of(head)
            if codec is None or self._only_looks_packed(file, codec, is_named_so=stored_path != file.path):
                return file, head, depth
            file, depth = Unpacked(file, codec), depth + 1
        raise Error(
            f"{file.name} lies under more than {DEEPEST_NESTING} layers of archives and compression. "
            "Unpack the outer ones yourself."
        )

    def _only_looks_packed(self, file: File, codec: str, is_named_so: bool) -> bool:
        """Whether data that begins like a compressed stream does so by chance."""
        could_be_a_length = not any(file.head(8)[4:])
        if could_be_a_length and self.format in (None, "tfrecord") and registry.get("tfrecord").sniff(file):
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
        pattern = names.pattern(file.path)
        usual = self.by_pattern.get(pattern)
        # The shards of one set are judged once; the format checks each as it opens it.
        if usual and (_is_tar(head) if usual == "webdataset" else registry.get(usual).sniff(file)):
            return usual
        archive = ZIP if head.startswith((b"PK\3\4", b"PK\5\6")) else TAR if _is_tar(head) else None
        if self.format == "layout":
            return archive if archive == TAR or (archive and _is_zip(file)) else self.format
        if kind := self._sniffed(file, archive):
            self.by_pattern[pattern] = kind
        return kind or archive

    def _sniffed(self, file: File, archive: str | None = None) -> str | None:
        if self.format == "webdataset" and archive == TAR:
            return self.format
        for name in self.order:
            if name != "folder" and not (archive and name in registry.GUESSED) and registry.get(name).sniff(file):
                return name
        return None


def _is_tar(head: bytes) -> bool:
    if len(head) < 512 or not head[148:156].strip(b" \0").isdigit():  # the checksum; spares most files the import
        return False
    from batchline.storage import tar

    return tar.is_tar(head)


def _is_zip(file: File) -> bool:
    import zipfile

    return names.suffix(file.path) == ".zip" or zipfile.is_zipfile(file.stream())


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


def explain(verdict: Verdict, like: str | None = None) -> Error:
    """Why a file cannot be opened. `like` is the format of the files that it is named like."""
    file = verdict.file
    if verdict.fault:
        return verdict.fault
    head = file.head(16)
    if packer := _UNSUPPORTED.get(head[:4]):
        return Error(f"{file.name} is packed with {packer}, which batchline does not read. Unpack it first.")
    if like:
        return Error(
            f"{file.name} is named like the {like} files beside it, but is not one: it is incomplete, damaged or "
            "something else. Download it again, or move it away."
        )
    return Error(
        f"{file.name} is in an unknown format, or is incomplete or damaged ({file.size:,} bytes, beginning "
        f"{head.hex(' ')}). Download it again, name its format with format=, or describe its records with layout=."
    )
