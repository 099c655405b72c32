"""A Loader's place, and its saved form, which every later release must load."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from batchline.core.errors import Error

VERSION = 1


@dataclass
class Position:
    epoch: int
    rows: int = 0  # delivered in this epoch by all ranks; below 0 while rows that rolled over are still to come
    is_taken: bool = False  # a `for` has begun here, so the next one is the next epoch


def dump_state(position: Position, fingerprints: tuple[str, str]) -> dict[str, Any]:
    return {"version": VERSION, "epoch": position.epoch, "rows": position.rows, "fingerprint": "-".join(fingerprints)}


def load_state(state: Mapping[str, Any], fingerprints: tuple[str, str], count: int, *, rolls: bool) -> Position:
    match state:
        case {"version": int(version)} if version > VERSION:
            raise Error(f"This loader state has version {version}, from a later batchline. Upgrade to load it.")
        case {"version": 1, "epoch": int(epoch), "rows": int(rows), "fingerprint": str(fingerprint)} if epoch >= 0:
            data, _, order = fingerprint.partition("-")
        case _:
            raise Error(f"This is not a state from Loader.state_dict(): {state!r:.200}")
    if data != fingerprints[0]:
        raise Error(
            "This loader state was saved with other data, so rows would be lost or repeated. Open the same "
            "files, split and fields, or start an epoch afresh with set_epoch."
        )
    if order != fingerprints[1]:
        raise Error(
            "This loader state was saved with another seed or ordering. seed, shuffle, weights, buckets and the use of "
            'last="roll_over" must be as they were and, with buckets, so must last, the global batch size and '
            "the ops that set the lengths."
        )
    if not (-epoch * count if rolls else 0) <= rows <= count:
        raise Error(f"This loader state is damaged: it is at row {rows:,} of {count:,}.")
    return Position(epoch, rows)
