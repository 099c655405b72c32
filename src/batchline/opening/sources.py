"""From what the user typed to the files and folders that it names."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from batchline.core import system
from batchline.core.errors import Error
from batchline.storage.remote.urls import is_url
from batchline.storage.trees import DiskTree, Run, Tree, contact_sheets, is_hidden, runs_of

PathLike = str | os.PathLike[str]
SourcePaths = PathLike | Iterable[PathLike]

_BRACES = re.compile(r"\{(?:(\d{1,18})\.\.(\d{1,18})|([^{}]*,[^{}]*))\}")
CALLS_SHOWN = 4
WILDCARD = re.compile(r"[*?\[]")


class SourceItem(NamedTuple):
    """One file, folder or glob of a source."""

    tree: Tree
    paths: list[str]  # in the tree; a folder's is empty or ends in a slash
    is_named: bool  # one file that the user named, which can therefore not be left out

    def runs(self) -> Iterator[Run]:
        for folder, names in runs_of(self.paths):
            yield from [Run(folder, names)] if names[0] else self.tree.walk(folder)


class ExpandedSource(NamedTuple):
    """The files and folders that a source names."""

    name: str  # for messages
    items: list[SourceItem]
    is_file_list: bool = False  # files that the user listed one by one, which are one dataset whatever their splits
    is_whole: bool = False  # a single folder or file, and not a selection

    def below(self, path: str) -> str:
        """The whole path or URL of one of its files or folders, for messages."""
        return system.join(self.items[0].tree.name, path).rstrip("/")

    def call(self, **arguments: object) -> str:
        """The call that opens it with these arguments, for messages."""
        return call_text(... if len(self.items) > 1 else self.name, arguments)

    def locations(self) -> list[str]:
        """The files that were named, and the folders in which the others lie."""
        places = (
            system.join(item.tree.name, path if item.is_named else path[: path.rfind("/") + 1])
            for item in self.items
            for path in item.paths
        )
        return list(map(system.normal_path, dict.fromkeys(places)))


class Advisor(NamedTuple):
    """Finds the calls that a message can show."""

    source: ExpandedSource
    attempt: Callable[..., str | None]  # tries `bl.open(location, **options)`; gives the call's text if it works

    def first(self, candidates: Iterable[tuple[str, Mapping[str, Any]]]) -> str | None:
        """The first call that works."""
        return next(filter(None, (self.attempt(location, **options) for location, options in candidates)), None)

    def each(self, folders: Sequence[str]) -> str:
        """The calls that open each of these folders alone."""
        return " or ".join(filter(None, (self.attempt(self.source.below(each)) for each in folders[:CALLS_SHOWN])))

    def refusal(self, problem: str, ways: Mapping[str, str | None], as_folders: str | None) -> Error:
        """`ways` has the call for each reading, and `as_folders` introduces that with format="folder"."""
        if as_folders:
            ways = {**ways, as_folders: self.attempt(self.source.name, format="folder")}
        shown = [f"{reading}: {call}." for reading, call in ways.items() if call]
        return Error(" ".join([problem, *(shown or ["Open one folder alone, or describe the paths with files=."])]))


def call_text(source: object, arguments: Mapping[str, object]) -> str:
    """A call of `bl.open`, as a user would type it."""
    typed = "..." if source is ... else repr(source)
    return f"bl.open({', '.join([typed, *(f'{name}={value!r}' for name, value in arguments.items())])})"


def absolute(source: SourcePaths) -> str | list[str]:
    """The source as text that means the same from any working directory."""
    if isinstance(source, str | bytes | os.PathLike):
        return _absolute(source)
    if not isinstance(source, Iterable) or not (entries := list(source)):
        raise Error(f"A source is a path, a glob or a list of one or more paths, not {source!r:.80}.")
    return _absolute(entries[0]) if len(entries) == 1 else [_absolute(entry) for entry in entries]


def _absolute(entry: object) -> str:
    if not isinstance(entry, str | bytes | os.PathLike) or not (text := os.fsdecode(entry)) or "\0" in text:
        raise Error(f"{entry!r:.80} is not a path. To wrap arrays, use bl.Dataset.")
    if text.startswith("file://"):
        text = text.removeprefix("file://")
        text = text[1:] if os.path.splitdrive(text[1:])[0] else text  # file:///C:/data
    if is_url(text):
        return text
    parts = [text] if os.path.lexists(text) else text.split("::")  # how WebDataset joins brace ranges
    return "::".join(_from_root(system.slashed(os.path.expanduser(part))) for part in parts)


def _from_root(path: str) -> str:
    # Dropping "link/.." as text would lead somewhere else than following it.
    return system.real_path(path) if ".." in path.split("/") and os.path.exists(path) else system.absolute_path(path)


def expand(source: str | list[str]) -> ExpandedSource:
    """The files and folders that local paths name. `source` is what `absolute` gives."""
    entries = [source] if isinstance(source, str) else source
    found = [match for entry in entries for match in _matches(entry)]
    if len(drives := {os.path.splitdrive(match.root)[0].lower() for match in found}) > 1:
        raise Error(
            f"The paths lie on several drives ({', '.join(sorted(drives))}). Open those of each drive, and join the "
            "datasets with bl.concat."
        )
    root = system.slashed(os.path.commonpath(list({match.root for match in found})))
    tree, start = DiskTree(root), len(system.join(root, ""))
    items = [SourceItem(tree, [location[start:] for location in match.locations], match.is_named) for match in found]
    return ExpandedSource(
        entries[0] if len(entries) == 1 else f"{entries[0]} and {len(entries) - 1:,} more",
        items,
        is_file_list=isinstance(source, list) and len(found) == len(source) and all(item.is_named for item in items),
        is_whole=len(found) == 1 and os.path.exists(entries[0]),
    )


class _Match(NamedTuple):
    root: str
    locations: list[str]
    is_named: bool


def _matches(entry: str) -> Iterator[_Match]:
    if os.path.isfile(entry):
        yield _Match(os.path.dirname(entry), [entry], True)
    elif os.path.isdir(entry):
        yield _Match(entry, [system.join(entry, "")], False)
    elif os.path.exists(entry):
        raise Error(f"{entry} is a pipe or a device, which cannot be read at any offset. Save it to a file first.")
    elif "::" in entry:
        for part in entry.split("::"):
            yield from _matches(part)
    elif _BRACES.search(entry, len(root := _existing_folder(entry))):
        for variant in expand_braces(entry[len(root) :]):
            yield from _matches(root + variant)
    elif WILDCARD.search(entry):
        yield _glob(entry)
    else:
        raise Error(f"{entry} does not exist. Check the path.")


def expand_braces(text: str) -> Iterator[str]:
    """As a shell does: x-{08..10} and {a,b}."""
    if not (match := _BRACES.search(text)):
        yield text
        return
    first, last, choices = match.groups()
    if choices is None:
        step = 1 if int(first) <= int(last) else -1
        width = max(len(first), len(last)) if re.search(r"\b0\d", match[0]) else 0
        values: Iterable[str] = (f"{number:0{width}}" for number in range(int(first), int(last) + step, step))
    else:
        values = choices.split(",")
    for value in values:
        yield from expand_braces(text[: match.start()] + value + text[match.end() :])


def _existing_folder(path: str) -> str:
    """The longest start of `path` that is a folder. It is meant literally, brackets and all."""
    while not os.path.isdir(path) and path != os.path.dirname(path):  # a drive may be missing
        path = os.path.dirname(path)
    return system.join(path, "")


def _glob(pattern: str) -> _Match:
    root = _existing_folder(pattern)
    matches = {path.rstrip("/") for path in _globbed(root, "", pattern[len(root) :])}
    matches -= _sheets_in(root, {path[: path.rfind("/") + 1] for path in matches})
    locations: list[str] = []
    for path in sorted(path + "/" if os.path.isdir(root + path) else path for path in matches):
        is_covered = bool(locations) and locations[-1].endswith("/") and (root + path).startswith(locations[-1])
        if not is_covered and not any(map(is_hidden, path.split("/"))):
            locations.append(root + path)
    if not locations:
        raise Error(f"No file matches {pattern}. Check the pattern.")
    return _Match(system.normal_path(root), locations, False)


def _sheets_in(root: str, folders: Iterable[str]) -> set[str]:
    """The paths of the contact sheets that `bl.show` saved in these folders."""
    sheets: set[str] = set()
    for folder in folders:
        with suppress(OSError):  # a folder that may be entered, but not listed
            hidden = [name for name in os.listdir(root + folder) if name[0] == "."]
            sheets.update(folder + name for name in contact_sheets(root + folder, hidden))
    return sheets


def _globbed(root: str, folder: str, pattern: str) -> Iterator[str]:
    """Like a recursive `glob.iglob` in `folder`, except that ** does not go round loops of links."""
    import glob

    before, is_recursive, after = f"/{pattern}/".partition("/**/")
    if not is_recursive:
        yield from (folder + system.slashed(path) for path in glob.iglob(pattern, root_dir=root + folder))
        return
    for top in _globbed(root, folder, f"{before[1:]}/") if before else [folder]:
        leaves = {run.folder for run in DiskTree(root).walk(top)}
        below = {leaf[: end + 1] for leaf in leaves for end in range(len(top), len(leaf)) if leaf[end] == "/"}
        for each in {top, *below}:
            yield from _globbed(root, each, after[:-1] or "*")
