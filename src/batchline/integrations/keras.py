"""A Loader as a Keras `PyDataset`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchline.core.errors import Error, require, unknown_name
from batchline.core.locks import ForkSafeLock
from batchline.loader.batches import MASK
from batchline.loader.loader import Loader
from batchline.loader.ranks import ALONE

FieldNames = str | Sequence[str]
PyDataset: Any = require("keras", "keras").utils.PyDataset


class LoaderDataset(PyDataset):  # type: ignore[misc]
    """The batches of a Loader, for Keras, which asks for them by number, in any order and on threads of its own.

    `next_epoch` uses up one of the Loader's epochs, and gives a function from a batch's number to the batch.
    """

    def __init__(
        self, loader: Loader, next_epoch: Callable[[], Callable[[int], Any]], x: FieldNames, y: FieldNames | None
    ) -> None:
        super().__init__(workers=max(1, loader.threads))
        if loader.last == "roll_over" and not loader.steps:
            raise Error('Keras needs the same number of steps in every epoch. Use last="keep", "pad" or "discard".')
        for names in (x, y or []):
            for name in [names] if isinstance(names, str) else names:
                if name not in loader.names:
                    raise unknown_name("field", name, loader.names)
        self.loader, self.next_epoch, self.x, self.y = loader, next_epoch, x, y
        self._epoch: Callable[[int], Any] | None = None
        self._lock = ForkSafeLock()

    def __len__(self) -> int:
        return len(self.loader)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        with self._lock:
            epoch = self._epoch = self._epoch or self.next_epoch()
        batch = epoch(index)
        if isinstance(batch, tuple):
            batch = dict(zip(self.loader.names, batch, strict=True))
        if self.y is None:
            # Predictions must line up with rows, so only the padding at the epoch's end is cut off.
            left = len(self.loader.dataset) - index * self.loader.batch_size
            is_lined_up = self.loader.shard == ALONE and not (self.loader.steps or self.loader.order)
            return (_pick(batch, self.x, slice(left) if is_lined_up else slice(None)),)
        if MASK not in batch:
            return _pick(batch, self.x), _pick(batch, self.y)
        # Keras's metrics count rows of weight 0 too, so filler is cut out where that leaves a usable batch.
        real = np.flatnonzero(batch[MASK].tolist())
        rows = real if len(real) and self.loader.shard == ALONE else slice(None)
        return _pick(batch, self.x, rows), _pick(batch, self.y, rows), batch[MASK][rows] * 1.0

    def on_epoch_end(self) -> None:
        self._epoch = None


def _pick(batch: dict[str, Any], names: FieldNames, rows: Any = slice(None)) -> Any:
    if not isinstance(names, str):
        return {name: _pick(batch, name, rows) for name in names}
    return np.array(batch[names], object)[rows] if isinstance(batch[names], list) else batch[names][rows]
