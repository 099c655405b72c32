"""A Loader's place, and its saved form, which every later release must load."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from batchline.core.column import Column, inputs_of, walk
from batchline.core.errors import Error
from batchline.core.hashing import digest
from batchline.core.recovery import read_around_errors
from batchline.core.rows import fixed_keys
from batchline.core.views import View
from batchline.dataset.dataset import Dataset
from batchline.order.schedule import Position

VERSION = 2


class Fingerprints(NamedTuple):
    """Digests of what must stay the same for a state to resume."""

    data: str
    order: str
    labels: str = ""  # empty where they are costly to read


class SavedState(NamedTuple):
    """What `Loader.state_dict` gives, in a form that is the same for all versions."""

    epoch: int
    rows: int
    seed: int
    fingerprints: Fingerprints
    step: int | None = None  # only where an epoch is a number of steps

    @classmethod
    def parse(cls, state: Mapping[str, Any]) -> "SavedState":
        match state:
            case {"version": int(version)} if version > VERSION:
                raise Error(f"This loader state has version {version}, from a later batchline. Upgrade to load it.")
            case {"version": 1}:  # holds no seed, and 0 was the default
                return cls.parse({**state, "version": 2, "seed": 0})
            case {"version": 2, "epoch": int(epoch), "rows": int(rows), "seed": int(seed), "fingerprint": str(text)}:
                if epoch >= 0 and text.count("-") in (1, 2) and isinstance(step := state.get("step"), int | None):
                    return cls(epoch, rows, seed, Fingerprints(*text.split("-")), step)
        raise Error(f"This is not a state from Loader.state_dict(): {state!r:.200}")

    def as_dict(self) -> dict[str, Any]:
        fingerprint = "-".join(filter(None, self.fingerprints))
        return {
            "version": VERSION,
            "epoch": self.epoch,
            "rows": self.rows,
            "seed": self.seed,
            "fingerprint": fingerprint,
        } | ({} if self.step is None else {"step": self.step})

    def position(self, now: Fingerprints) -> Position:
        """The place to go on from. Raises unless the state fits a Loader that has `now`."""
        saved = self.fingerprints
        if saved.data != now.data or (saved.labels and now.labels and saved.labels != now.labels):
            raise Error(
                f"This loader state was saved with other {'data' if saved.data != now.data else 'labels'}. "
                "Open the same files, split and fields, or start an epoch afresh with set_epoch."
            )
        if saved.order != now.order:
            raise Error(
                "This loader state was saved with another seed or ordering. seed, shuffle, order, steps, weights, "
                'buckets and the use of last="roll_over" must be as they were. With buckets, so must last, the global '
                "batch size (with a budget, batch_size) and the ops that set the lengths. With PerClass, so must a "
                "batch_size that takes over a third of the classes. Or start an epoch afresh with set_epoch."
            )
        return Position(self.epoch, self.rows, self.step or 0, is_chosen=True)


def labels_digest(ds: Dataset) -> str:
    """A digest of every stored label, since the data's fingerprint is only a sample. Empty if that would be costly."""

    def is_stored_labels(column: Column) -> bool:
        return column.field.kind == "class" and not isinstance(column, View) and not column.traits.calls_user

    parts = walk(*ds.columns.values(), inputs=lambda column: () if is_stored_labels(column) else inputs_of(column))
    columns = list(filter(is_stored_labels, parts))
    if not columns or any(column.traits.is_costly_to_scan for column in columns):
        return ""
    return digest(sorted({_digest_of_all(column) for column in columns}))


def _digest_of_all(column: Column) -> str:
    def read(part: slice) -> str:
        values = column.read(np.arange(part.start, part.stop), fixed_keys(part.stop - part.start))
        return digest(values) if isinstance(values, np.ndarray) else digest(*values)

    parts = read_around_errors(read, len(column), most=1 << 16)
    return digest([None if isinstance(outcome, Error) else outcome for _, outcome in parts])
