"""Parsing a text table into an Arrow file a block at a time, in memory that does not grow with the file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchline.core.errors import Error
from batchline.core.machine import usable_cores
from batchline.core.progress import progress
from batchline.core.threads import Prefetcher, stop_if_cancelled
from batchline.storage.files import File

BLOCK_BYTES = 1 << 22
LONGEST_ROW_BYTES = 1 << 24
MOST_THREADS = 3  # each holds a block and its cells


class TextBlock(NamedTuple):
    """Whole rows of a file."""

    data: bytes
    offset: int
    line: int  # the first one's number

    def line_at(self, position: int) -> int:
        """The number of the line that a byte of `data` is in."""
        return self.line + _count_lines(self.data[:position])


class BlockParser(ABC):
    """Parses the blocks of one UTF-8 file. A column's type depends on all of them, so it is learnt on the way."""

    def __init__(self, file: File) -> None:
        self.file = file

    @abstractmethod
    def blocks(self) -> Iterator[TextBlock]:
        """The blocks that hold the rows; at least one."""

    @abstractmethod
    def parse(self, block: TextBlock) -> Any:
        """A block's cells. Several threads call this, once the first block has been learnt from."""

    @abstractmethod
    def learn(self, cells: Any) -> None:
        """Take in what the next block shows about the columns."""

    @abstractmethod
    def types(self, *, is_final: bool = False) -> Any:
        """The columns' types so far. Once they are final, a doubt about them raises."""

    @abstractmethod
    def table(self, cells: Any, types: Any) -> Any:
        """A block as an Arrow table of these types."""

    def write(self, path: Path) -> None:
        """Write the Arrow file. The text is read a second time only if a later block changes a column's type."""
        if self._write_pass(path, None) != (final := self.types(is_final=True)):
            self._write_pass(path, final)

    def _write_pass(self, path: Path, final: Any) -> Any:
        """Returns the types that the whole file was written in, or None if they changed on the way."""
        import pyarrow as pa

        types, writer, is_steady = final, None, True
        with pa.OSFile(str(path), "wb") as out, closing(self._parsed_blocks()) as blocks:
            for cells in blocks:
                if final is None:
                    self.learn(cells)
                    types = self.types() if writer is None else types
                    is_steady = is_steady and self.types() == types
                if is_steady:
                    table = self.table(cells, types)
                    writer = writer or pa.ipc.new_file(out, table.schema)
                    writer.write_table(table)
            assert writer is not None
            writer.close()
        return types if is_steady else None

    def _parsed_blocks(self) -> Any:
        blocks, threads = self.blocks(), min(usable_cores(), MOST_THREADS)
        yield self.parse(next(blocks))
        ahead: Prefetcher[Any] = Prefetcher(threads)
        with closing(ahead), progress("Parsing", self.file.size) as advance:
            for block in blocks:
                stop_if_cancelled()
                ahead.submit(partial(self.parse, block))
                advance(len(block.data))
                if len(ahead.pending) > threads:
                    yield ahead.take()
            while ahead.pending:
                yield ahead.take()


def read_blocks(
    file: File, start: int = 0, whole_rows: Callable[[TextBlock, bool], int] | None = None
) -> Iterator[TextBlock]:
    """The file from `start`, cut at ends of lines.

    Where a row can take several lines, `whole_rows` gives the bytes that a block's whole rows take. It is told
    whether the block can grow no further.
    """
    line, size = 1 + _count_lines(file.read(0, start)), BLOCK_BYTES
    while True:
        data = file.read(start, min(size, file.size - start))
        if b"\0" in data:
            raise not_text(file, "utf-8", "it holds zero bytes")
        is_last = start + len(data) == file.size
        block = TextBlock(data if is_last else data[: line_start(data, len(data))], start, line)
        if whole_rows and block.data:
            block = block._replace(data=block.data[: whole_rows(block, is_last or size >= LONGEST_ROW_BYTES)])
        if data and not block.data:
            if size >= LONGEST_ROW_BYTES:
                raise Error(f"{file.name}, line {line:,} is longer than 16 MB, which is more than a row may take.")
            size *= 2
            continue
        yield block
        start, line, size = start + len(block.data), line + _count_lines(block.data), BLOCK_BYTES
        if start == file.size:
            return


def line_start(data: bytes, position: int) -> int:
    """Where the line that holds `position` begins."""
    return data.rfind(newline(data), 0, position) + 1


def newline(data: bytes) -> bytes:
    """The byte that ends the lines."""
    return b"\n" if b"\n" in data else b"\r"


def decoded_text(block: TextBlock, file: File) -> str:
    """The block as text."""
    try:
        return block.data.decode()
    except UnicodeDecodeError as error:
        raise not_text(file, "utf-8", f"{error.reason} in line {block.line_at(error.start):,}") from error


def not_text(file: File, encoding: str, cause: object) -> Error:
    """The error for bytes that the encoding does not allow."""
    return Error(
        f"{file.name} is not {encoding} text: {cause}. "
        'Save it as UTF-8, or name its encoding, such as encoding="cp1252" or encoding="utf-16".'
    )


def _count_lines(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(newline(data))))
