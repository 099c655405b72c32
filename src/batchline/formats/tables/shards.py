"""The files of a table, and the columns in them. Importing this does not import pyarrow."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchline.core.cache_folder import cache_folder
from batchline.core.errors import Error
from batchline.core.field import Shape
from batchline.core.hashing import digest
from batchline.core.rows import Rows, Segments
from batchline.core.system import make_hollow, path_of
from batchline.storage import cache
from batchline.storage.cached_file import CachedFile
from batchline.storage.files import DiskFile, File

# One row for each value: its offset, its size in bytes, and the lengths of its varying axes where it has several.
ValueIndex = NDArray[np.int64]
MISSING, MISSHAPEN = -1, -2  # in place of a size

# Names that the parsers of text tables use, and that no column of the user's can have.
STRAYS = "\0strays"  # ends the name of a column that lists the stray words in a column of numbers
LINE = "\0line"  # the column with the offset and size of each row's line in a JSONL file
AS_WRITTEN = "\0json"  # the only member of a struct that stands for JSON to be taken from that line

FETCHED_BYTES = 1 << 26  # at a time

PIXELS = "data"  # the field that numbered columns merge into
FEWEST_BARE_NUMBERS = 16  # fewer headings that are bare numbers are likelier years or grades than pixels
_PIXEL = re.compile(r"(?:(?:pixel|pix|px)[ _.-]?|(\d+)x)(\d+)", re.IGNORECASE)


class DamagedShardError(Error):
    """The fault lies in the file's content, so trying again would not help."""


class Leaf(NamedTuple):
    """A column, or a member of a struct column: what becomes one field."""

    path: tuple[str, ...]
    form: Literal["number", "text", "bytes", "null", "json", "list of files"]
    dtype: str = "object"
    shape: Shape = ()
    classes: list[str] | None = None
    # For the bytes of a struct of `bytes` and `path`: "image", "audio", or "file" where the schema does not say.
    media: str | None = None
    pixels: Sequence[str] = ()  # the stored columns, for an array that has one for each item

    @property
    def name(self) -> str:
        return ".".join(self.path[:-1] if self.media else self.path)

    @property
    def index_width(self) -> int:
        varying = self.shape.count(None)
        return 2 + varying if varying > 1 else 2


class TableShard(ABC):
    """One file of a table. Arrays and schemas are pyarrow's, which has no type annotations."""

    is_in_memory = False

    def __init__(self, file: File) -> None:
        self.file = file

    @property
    def identity(self) -> str:
        """A cache key for the rows."""
        return self.file.identity

    @abstractmethod
    def outline(self) -> tuple[int, Any]:
        """The number of rows, and the schema."""

    @abstractmethod
    def arrays(self, path: tuple[str, ...]) -> Generator[Any, None, None]:
        """A leaf's values in order, a bounded number at a time. They are null where the file lacks the leaf."""

    @abstractmethod
    def batches(self, names: Sequence[str]) -> Iterator[Any]:
        """Record batches of a bounded size, with those of these columns that the file has."""

    def cached(
        self, kind: str, build: Callable[[], cache.Arrays], key: str = "", *, recorded_as: str | None = None
    ) -> cache.Arrays:
        """What `build` gives, kept for as long as the file stays the same, and by an export if it has a name there."""
        if self.is_in_memory:
            return build()
        recorded = None if recorded_as is None else self.file.outermost.recall(recorded_as, build)
        return cache.arrays(kind, self.identity + key, build, source=self.file.name) if recorded is None else recorded

    def value_index(self, leaf: Leaf) -> ValueIndex | None:
        """`in_place`, found once."""

        def locate() -> cache.Arrays:
            with self.decoding():
                index = None if leaf.pixels else self.in_place(leaf)
            return {} if index is None else {"index": index}

        kind, name = f"column-index-{digest(leaf)[:12]}", f"column-index {digest(leaf.path, leaf.form)}"
        return self.cached(kind, locate, recorded_as=name).get("index")

    @abstractmethod
    def in_place(self, leaf: Leaf) -> ValueIndex | None:
        """Where a leaf's values lie in the file, if they can be read from there as they are."""

    @abstractmethod
    def mentions(self, name: str) -> bool:
        """False if it is plain, without pyarrow, that no column has this lower-case name in any letter case."""

    @contextmanager
    def decoding(self) -> Iterator[None]:
        """Report what a decoder refuses as this file's fault."""
        import pyarrow as pa

        try:
            yield
        except (
            pa.ArrowException,
            OSError,
            ValueError,
            LookupError,
            OverflowError,
            MemoryError,
            RecursionError,
        ) as error:
            raise self.damaged(str(error).strip() or type(error).__name__) from error

    def damaged(self, cause: str) -> Error:
        """The error for a fault in the file's content."""
        return DamagedShardError(f"{self.file.name} is damaged or incomplete: {cause:.300}. Download or copy it again.")


class ShardedTable:
    """Shards laid end to end. `counts` gives the rows of each."""

    def __init__(self, shards: Sequence[TableShard], counts: Sequence[int]) -> None:
        self.shards, self.counts, self.segments = shards, counts, Segments(counts)

    def __len__(self) -> int:
        return self.segments.total

    @cached_property
    def identity(self) -> str:
        """A cache key for all the rows."""
        return digest([shard.identity for shard in self.shards])

    @cached_property
    def is_local(self) -> bool:
        """Whether no shard has to be fetched."""
        return all(shard.is_in_memory or isinstance(shard.file.outermost, DiskFile) for shard in self.shards)

    def empty(self, shape: Sequence[Any], dtype: Any) -> NDArray[Any]:
        """Room for a value of each row."""
        try:
            return np.empty((len(self), *shape), dtype)
        except MemoryError:
            raise Error(
                f"The table that begins with {self.shards[0].file.name} declares {len(self):,} rows, which is more "
                "than this machine's memory can index. Open fewer shards, or check that none is damaged."
            ) from None

    def check(self, rows: Rows) -> None:
        """Raise if a shard that holds any of `rows` has changed."""
        for number in set(self.segments.numbers(rows).tolist()) if len(self.shards) > 1 else [0]:
            self.shards[number].file.check()

    def where(self, row: int) -> str:
        """A row's file and its place there, for messages."""
        number, place = self.segments.locate(row)
        return f"{self.shards[number].file.name}, row {place}"


def pixel_columns(names: Sequence[str], has_header: bool = True) -> list[str]:
    """Those of `names` that number the items of one array, in its order."""
    places = {name: (int(match[1] or 0), int(match[2])) for name in names if (match := _PIXEL.fullmatch(name))}
    if len(places) > 1:
        return sorted(places, key=places.__getitem__)
    bare = [name for name in names if name.isdecimal()]
    return sorted(bare, key=int) if len(bare) >= min(FEWEST_BARE_NUMBERS, len(names)) or not has_header else []


# Arrow's threads can outlive a call, and abort the process if they free a Python object while it exits.
# So its readers get only what these two make.


def arrow_bytes(*parts: bytes) -> Any:
    """A reader of a copy of these bytes in Arrow's own memory."""
    import pyarrow as pa

    buffer = pa.allocate_buffer(sum(map(len, parts)))
    with pa.FixedSizeBufferWriter(buffer) as out:
        for part in parts:
            out.write(part)
    return pa.BufferReader(buffer)


@contextmanager
def arrow_file(file: File, needed: Callable[[], Rows] | None = None) -> Iterator[Any]:
    """The file as one of Arrow's own. Arrow cannot seek in a part of a file, so an archive's member is copied first.

    `needed` gives the offsets and sizes of all that will be read, which may then be all that is fetched.
    """
    import pyarrow as pa

    with ExitStack() as stack:
        holder = file.place[0]
        if needed and holder.is_remote and holder.prefers_ranges((ranges := needed())[:, 1].tolist()):
            stream = stack.enter_context(_with_holes(file, ranges))
            path = path_of(stream.fileno())
        else:
            if not isinstance(file, DiskFile | CachedFile) and file.outermost is not file:
                file = _Extracted(file, "member")
            path = path_of(stack.enter_context(file.opened()).descriptor) or _place_on_disk(file)
            stream = file.stream()
        yield stack.enter_context(pa.OSFile(path) if path else pa.PythonFile(stream, "r"))


def _place_on_disk(file: File) -> str | None:
    """The path of a file that has been opened, or of its copy while that is still in the cache."""
    if isinstance(file, CachedFile) and file.copy and Path(file.copy[0]).exists():
        return file.copy[0]
    return file.location if isinstance(file, DiskFile) else None


@contextmanager
def _with_holes(file: File, ranges: Rows) -> Iterator[IO[bytes]]:
    """A temporary file that has these ranges of `file`, and nothing between them."""
    import tempfile

    from batchline.storage.ranges import RangeReader

    reader = RangeReader([file])
    with ExitStack() as stack:
        try:
            copy = stack.enter_context(tempfile.TemporaryFile(dir=cache_folder("partial")))
            make_hollow(copy.fileno(), file.size)
            for part in np.split(ranges, np.flatnonzero(np.diff(ranges[:, 1].cumsum() // FETCHED_BYTES)) + 1):
                chunks = reader.read(np.zeros(len(part), np.int64), part[:, 0], part[:, 1])
                for offset, chunk in zip(part[:, 0].tolist(), chunks, strict=True):
                    copy.seek(offset)
                    copy.write(chunk)
            copy.flush()
        except OSError as error:
            raise cache.no_room(file.name, error.strerror or str(error)) from error
        yield copy


class _Extracted(CachedFile):
    def build(self, path: Path) -> None:
        import shutil

        with path.open("wb") as out:
            shutil.copyfileobj(self.source.stream(), out, 1 << 20)
