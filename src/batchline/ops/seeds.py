"""Draws from rows' seeds, and seeds for the ops that another op holds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.hashing import GOLDEN, RandomStep, mix, seed_of, to_unit
from batchline.core.rows import Keys, Rows


def unit_draws(seeds: Any, count: int) -> NDArray[np.float64]:
    """`count` numbers for each seed, uniform in [0, 1)."""
    return np.asarray(to_unit(mix(seeds[:, None] + np.arange(count, dtype=np.uint64) * GOLDEN)))


def inner_seeds(seeds: Keys, number: int) -> Any:
    """The seeds of an op's inner op of this number, which say nothing about any of its own draws."""
    return mix(seeds - np.uint64((number + 1) * int(GOLDEN) % 2**64))


@dataclass(frozen=True)
class InnerStep(RandomStep):
    """The step of an op that another holds. Equal ones stand for one step."""

    outer: RandomStep
    number: int

    @property
    def salt(self) -> int:  # type: ignore[override]
        return seed_of(self.outer.salt, self.number)

    def seeds(self, rows: Rows, keys: Keys) -> Any:
        return inner_seeds(self.outer.seeds(rows, keys), self.number)
