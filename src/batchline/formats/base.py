"""The interface of a format.

A format is a module, or any object, with:

- `sniff(file) -> bool`: whether `file` is a data file of this format, judged by its content. Never raises.
- `open(source, *, <options>) -> Dataset`: one split's rows, under their stored field names.
- `splits(source, *, <options>) -> list[str]`, asked of one file at a time, only where splits lie inside files,
  as in an .npz.
- `write(ds, out)`, only where the format can be exported to.

Expanding sources, unpacking, naming splits, `label=`, `classes=` and the renaming of lone fields are
done once for all formats, in `opening`.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol

from batchline.core.ragged import Values
from batchline.storage.blobs import Blobs
from batchline.storage.files import File

if TYPE_CHECKING:
    from batchline.dataset.dataset import Dataset


@dataclass(frozen=True)
class Source:
    """What a format is asked to open."""

    files: Sequence[File]  # the split's data files, in order, already unpacked
    split: str | None = None
    fill: Mapping[str, Any] = field(default_factory=dict)  # by stored field name, for missing values
    label: str | None = None  # the stored name of the class field, where the user chose one
    # The file at a path relative to a data file's folder, if there is one: labels, class names, an index.
    beside: Callable[[File, str], File | None] = lambda file, path: None
    # The same for very many paths, as a lazy bytes column in which a missing file is a RecordError.
    blobs_beside: Callable[[File, Sequence[str]], Blobs] | None = None
    format: str | None = None  # as the user typed it, where they named one


class Destination(Protocol):
    """Where `write` puts one split. Nothing in it is visible until the whole export has succeeded."""

    split: str | None
    shard_bytes: int  # start a new shard before one grows past this

    def batches(self, ds: "Dataset", *, encoded: bool) -> Iterator[dict[str, Values]]:
        """The rows in order, read ahead on threads, with a progress bar.

        With `encoded`, each image and audio field is a list of whole files' bytes: those stored, if it is
        stored that way, or else a lossless PNG or WAV.
        """

    def create(self, name: str) -> BinaryIO:
        """A new file to write, under a plain name."""


class Format(Protocol):
    """What every format has."""

    def sniff(self, file: File) -> bool: ...

    @property
    def open(self) -> Callable[..., "Dataset"]: ...


@lru_cache(256)
def option_names(function: Callable[..., object]) -> Sequence[str]:
    """The options of a format or a layout, which are its keyword-only parameters."""
    return [name for name, each in inspect.signature(function).parameters.items() if each.kind is each.KEYWORD_ONLY]
