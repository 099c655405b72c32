"""Refusing, before its first batch, an epoch that would fetch remote files over and over."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from batchline.core.column import Column, StoredIn, inputs_of, stored_in, walk
from batchline.core.errors import Error
from batchline.core.views import stored_rows
from batchline.dataset.dataset import Dataset
from batchline.dataset.pairing import Partners
from batchline.order.epoch import Epoch
from batchline.storage.files import File

REPLAYED_BATCHES = 4096
MOST_PASSES = 1.5
USUAL_BLOCK = 8  # files


class TransferCheck:
    """Knows which of a dataset's files must lie whole in the cache to be read, and whether they all fit."""

    def __init__(self, ds: Dataset) -> None:
        self.ds = ds

    def __reduce__(self) -> tuple[Any, ...]:
        return TransferCheck, (self.ds,)

    def check(self, one_pass: Callable[[], Epoch]) -> None:
        """Replay the start of one pass against the cache's bound. Raises if files would come back too often."""
        if not (homes := self._remote_homes):
            return
        from batchline.storage.remote import size_limit
        from batchline.storage.remote.files import count_together

        files = {file.outermost for home in homes.values() for file in home.files}
        count_together(files, with_others=True)
        if any(file.exceeds_bound for file in files):
            room, bound = _room_needed(homes.values()), size_limit.limit()
            if sum(room.values()) > bound:
                bound = size_limit.limit_for_blocks()
                if _refetches(self._files_by_batch(one_pass()), room, bound):
                    partners = (part for part in walk(*self.ds.columns.values()) if isinstance(part, Partners))
                    raise _refusal(room, bound, has_partners=not homes.keys().isdisjoint(walk(*partners)))

    @property
    def waits_for_server(self) -> bool:
        """Whether rows are fetched in every epoch."""
        return any(home.files[0].outermost.exceeds_bound for home in self._remote_homes.values())

    @cached_property
    def _remote_homes(self) -> dict[Column, StoredIn]:
        stored = (column for column in walk(*self.ds.columns.values()) if not inputs_of(column))
        homes = {column: home for column in stored if (home := stored_in(column)) and home.files}
        return {column: home for column, home in homes.items() if home.files[0].outermost.is_remote}

    def _files_by_batch(self, epoch: Epoch) -> Iterator[set[File]]:
        for planned in epoch.blocks():
            batches: list[set[File]] = [set() for _ in planned.rows]
            numbers = np.arange(len(batches)).repeat(list(map(len, planned.rows)))
            for column in self.ds.columns.values():
                for part in stored_rows(column, np.concatenate(planned.rows), np.concatenate(planned.keys)):
                    if home := self._remote_homes.get(part.column):
                        pairs = numbers[part.slots] * len(home.files) + home.numbers(part.rows)
                        for pair in np.unique(pairs).tolist():
                            batches[pair // len(home.files)].add(home.files[pair % len(home.files)].outermost)
            yield from batches


def _room_needed(homes: Iterable[StoredIn]) -> Counter[File]:
    """The bytes that each remote file takes in the cache while its rows are read. What is read by ranges takes none."""
    whole, decoded = dict[File, dict[File, int]](), Counter[File]()
    for home in homes:
        holders = [file.place[0] for file in home.files]
        copies = [holder for holder in holders if not holder.allows_ranges()]
        for holder in copies:
            whole.setdefault(holder.outermost, {})[holder] = holder.size
        if not copies and (share := home.decoded_share()):
            decoded.update({file.outermost: round(share * file.size) for file in home.files})
    return decoded | Counter({file: sum(sizes.values()) for file, sizes in whole.items()})


def _refetches(batches: Iterator[set[File]], room: Counter[File], bound: int) -> bool:
    """Files leave in the order of their last use. One more than fits can stay, since it is still open."""
    cached: dict[File, None] = {}
    seen, fetched, distinct, held, bound = set[File](), 0, 0, 0, bound + max(room.values())
    for _, files in zip(range(REPLAYED_BATCHES), batches, strict=False):
        for file in sorted(files, key=lambda file: (file not in cached, file.name)):
            if cached.pop(file, True):
                fetched, held = fetched + room[file], held + room[file]
                distinct += 0 if file in seen else room[file]
                seen.add(file)
            cached[file] = None
        while held > bound:
            held -= room[oldest := next(iter(cached))]
            del cached[oldest]
        if fetched > MOST_PASSES * distinct:
            return True
    return False


def _refusal(room: Counter[File], bound: int, *, has_partners: bool) -> Error:
    from batchline.storage.remote.size_limit import LIMIT_VARIABLE

    ((file, largest),), total = room.most_common(1), sum(room.values())
    block = min(max(bound // (2 * largest), 1), USUAL_BLOCK)  # where two blocks meet, both are in use
    cause = (
        "its rows are compressed or encoded together"
        if file.allows_ranges()
        else "its server gives no byte ranges, or no ETag or date to check them by"
    )
    remedy = (
        "bl.pair draws partners from all files, so no order helps. Pair within a few files at a time"
        if has_partners
        else f"Shuffle a few files at a time, with bl.Loader(..., order=bl.Blocks({block}))"
    )
    return Error(
        f"This order would fetch the same files over and over. {file.name} and the others must lie whole in the cache, "
        f"since {cause}. They take {total / 1e6:,.1f} MB, and it has room for {bound / 1e6:,.1f} MB. "
        f"{remedy}, or raise {LIMIT_VARIABLE}."
    )
