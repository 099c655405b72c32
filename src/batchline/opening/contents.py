"""Sorting a source's files into the data, the media and what is left out, through any archives."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Mapping

from batchline.core.errors import Error, listed
from batchline.formats import description, folder
from batchline.formats.folder import Group
from batchline.formats.split_names import split_in
from batchline.opening import names
from batchline.opening.mounting import mount
from batchline.opening.previews import are_previews, side_exports
from batchline.opening.recognition import ARCHIVES, HEAD_BYTES, Recogniser, Stored, Verdict, explain
from batchline.opening.sources import Listing
from batchline.storage.paths import Paths
from batchline.storage.trees import Run, Tree

COMPARED_BYTES = 1 << 20
METADATA_NAMES = ("metadata.jsonl", "metadata.csv")


class Contents:
    """Either `data` is set, all of one format, or `media` and any `metadata` tables that describe them."""

    def __init__(self, listing: Listing, format: str | None) -> None:
        self.listing, self.format, self.recogniser = listing, format, Recogniser(format)
        self.takes_media = format in (None, "folder")
        self.media: list[Group] = []
        self.metadata: list[Verdict] = []
        self.data: list[Verdict] = []
        self.rest: list[Verdict] = []  # looked at, and no data
        self.exports: set[str] = set()  # the folders that an export wrote
        self.left_out: Counter[str] = Counter()
        self.trees = dict.fromkeys(item.tree for item in listing.items)
        self.title = posixpath.basename(listing.items[0].tree.name)  # of the folder or archive that holds it all
        self.waiting: list[Stored] = []
        for rank, item in enumerate(listing.items):
            self._add(item.tree, item.runs(), rank, item.is_named, depth=0)
        if self.exports and listing.is_whole:
            self._leave_out_side_exports()
        while archives := self._sort_out(self._worth_a_look()):
            self._open_archives(archives)
        self._choose()
        self.left_out["hidden"] = sum(tree.hidden for tree in self.trees)

    @property
    def media_count(self) -> int:
        return sum(group.length for group in self.media)

    def _add(self, tree: Tree, runs: Iterable[Run], rank: int, is_named: bool, depth: int) -> None:
        for parent, run in runs:
            by_kind = folder.names_by_kind(run) if self.takes_media or not is_named else {None: run}
            for name in by_kind.pop(None, ()):
                if name == description.UNFINISHED:
                    raise description.unfinished(posixpath.join(tree.name, parent))
                if name == description.NAME:
                    self.exports.add(parent)
                else:
                    self.waiting.append(Stored(tree, parent + name, rank, is_named, depth))
            self.media += [folder.group(tree, parent, kind, own) for kind, own in by_kind.items() if kind]

    def _leave_out_side_exports(self) -> None:
        folders = side_exports(self.exports, self.media, self.waiting, self.recogniser.judge)
        before = self.media_count + len(self.waiting)
        self.exports -= set(folders)
        self.media = [group for group in self.media if not group.folder.startswith(folders)]
        self.waiting = [stored for stored in self.waiting if not stored.folder.startswith(folders)]
        self.left_out["other"] += before - self.media_count - len(self.waiting)

    def _worth_a_look(self) -> list[Stored]:
        """Take the waiting files, less those that cannot matter. Beside media, nearly none can."""
        files, self.waiting = self._without_twins(self.waiting), []
        if self.format is None:
            files = [stored for stored in files if not self._takes_as_metadata(stored)]
        if (
            self.media
            and not self.metadata
            and (not self.takes_media or are_previews(self.media, files, self.recogniser.judge))
        ):
            self._leave_out_media()
        if self.media or self.metadata:
            chosen = [stored for stored in files if stored.is_named or self._is_another_split(stored)]
        else:
            indexes = {stored.path[:-4] + ".idx" for stored in files if stored.path.endswith(".rec")}  # RecordIO's
            chosen = [stored for stored in files if stored.path not in indexes]
        self.left_out["other"] += len(files) - len(chosen)
        return chosen

    def _sort_out(self, files: list[Stored]) -> list[Verdict]:
        """Add each file to the data or the rest, but give back the archives that are to be opened."""
        judged = self.recogniser.judge_all(files)
        self.data += [found for found in judged if found.kind not in (None, *ARCHIVES)]
        lacks_data = not self.media and all(found.kind == "table" for found in self.data)
        archives = []
        for found in (found for found in judged if found.kind in (None, *ARCHIVES)):
            is_archive = found.kind or names.suffix(found.stored.path) in names.ARCHIVE_SUFFIXES
            if not (is_archive and (found.stored.is_named or lacks_data or self._is_another_split(found.stored))):
                self.rest.append(found)
            elif found.kind:
                archives.append(found)
            else:
                raise explain(found)
        return archives

    def _without_twins(self, files: list[Stored]) -> list[Stored]:
        plainest: dict[tuple[Tree, str], str] = {}
        keys = [(stored.tree, names.twin_key(stored.path)) for stored in files]
        for key, stored in zip(keys, files, strict=True):
            plainest[key] = min(plainest.get(key, stored.path), stored.path, key=len)
        kept = [stored for key, stored in zip(keys, files, strict=True) if plainest[key] == stored.path]
        kept = [stored for stored in kept if not _is_copy(stored, plainest)]
        self.left_out["twins"] += len(files) - len(kept)
        return kept

    def _takes_as_metadata(self, stored: Stored) -> bool:
        if stored.is_named or stored.path[len(stored.folder) :].lower() not in METADATA_NAMES:
            return False
        verdict = self.recogniser.judge(stored)
        if verdict.fault:
            raise verdict.fault
        if b"file_name" not in verdict.file.head(64 * HEAD_BYTES).replace(b"\0", b"").lower():
            return False
        self.metadata.append(verdict._replace(kind="table"))
        return True

    def _is_another_split(self, stored: Stored) -> bool:
        """Whether this is a test.zip beside an unpacked train/."""
        if names.suffix(stored.path) not in names.ARCHIVE_SUFFIXES:
            return False
        unpacked = {group.folder for group in self.media} | {found.stored.path for found in self.data}
        splits = {split_in(path) for path in unpacked} - {None}
        return bool(splits) and split_in(posixpath.basename(stored.path)) not in (None, *splits)

    def _open_archives(self, archives: list[Verdict]) -> None:
        tables = {posixpath.basename(found.file.path) for found in self.data}
        stems = set()
        for found in sorted(archives, key=lambda found: (found.stored.rank, found.stored.path)):
            stem = posixpath.splitext(found.file.path)[0]
            is_alone = len(archives) == 1 and not self.data and not self.media
            archive = mount(found, is_alone)
            is_unpacked = bool(tables) and any(posixpath.basename(path) in tables for path in archive.visible)
            if not found.stored.is_named and (is_unpacked or stem in stems):
                self.left_out["twins"] += 1
                continue
            stems.add(stem)
            if is_alone:
                self.title = posixpath.basename(stem)
            self.trees[archive] = None
            self._add(archive, archive.walk(), found.stored.rank, False, found.depth + 1)

    def _choose(self) -> None:
        if self.takes_media and not self.data and not self.metadata:
            self._take_unnamed_media()
        if self.media or any(found.kind != "table" for found in self.data):
            self._leave_out_tables()
        self._check_one_format()
        if self.data:
            self._leave_out_media()
        for found in self.rest:
            if found.stored.is_named and (found.fault or not self.data):
                raise explain(found)
        if not (self.data or self.media or self.metadata):
            raise self._nothing_found()
        self.data.sort(key=lambda found: (found.stored.rank, names.natural(found.stored.path)))

    def _take_unnamed_media(self) -> None:
        """Images and clips that lack a telling extension."""
        rest, self.rest = self.rest, []
        for found in rest:
            stored = found.stored
            is_plain = not found.fault and found.depth == stored.depth
            if is_plain and (kind := folder.kind_by_content(found.file.head(folder.HEAD_BYTES))):
                self.media.append(folder.group(stored.tree, stored.folder, kind, [stored.path[len(stored.folder) :]]))
            else:
                self.rest.append(found)
        if self.listing.is_file_list and len(self.rest) < len(rest):
            ranks = {item.paths[0]: rank for rank, item in enumerate(self.listing.items)}
            self.media.sort(key=lambda group: ranks.get(Paths(group.paths)[0], len(ranks)))

    def _leave_out_media(self) -> None:
        self.left_out["other"] += self.media_count
        self.media = []

    def _leave_out_tables(self) -> None:
        kept = [found for found in self.data if found.kind != "table" or found.stored.is_named]
        self.left_out["other"] += len(self.data) - len(kept)
        self.data = kept

    def _check_one_format(self) -> None:
        examples = {found.kind: found.file.path for found in reversed(self.data)}
        if self.media and self.listing.is_file_list and self.data:
            examples["folder"] = Paths(self.media[0].paths)[0]
        if len(examples) > 1:
            raise Error(
                f"{self.listing.name} holds files of several formats: {listed(examples)}, such as "
                f"{listed(examples.values())}. Choose one with format=, or name the files."
            )

    def _nothing_found(self) -> Error:
        candidates = [found for found in self.rest if not names.is_document(found.stored.path)]
        if fault := next((verdict.fault for verdict in candidates if verdict.fault), None):
            return fault
        if candidates and self.format is None:
            return explain(candidates[0])
        wanted = "dataset files, images or audio" if self.takes_media else f"{self.format} files"
        return Error(f"{self.listing.name} holds no {wanted}. Check the path{' and format=' if self.format else ''}.")


def _is_copy(stored: Stored, paths: Mapping[tuple[Tree, str], str]) -> bool:
    """Whether this is a second download, "x (1).bin", of the "x.bin" beside it."""
    name = names.original(stored.path)
    original = name != stored.path and not stored.is_named and paths.get((stored.tree, names.twin_key(name)))
    if not original:
        return False
    one, other = stored.tree.file(stored.path), stored.tree.file(original)
    if one is None or other is None or one.size != other.size:
        return False
    return one.head(COMPARED_BYTES) == other.head(COMPARED_BYTES)
