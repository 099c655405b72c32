"""A Loader as a Keras `PyDataset`."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from batchline.core.errors import Error, require, unknown_name
from batchline.loader.batches import MASK
from batchline.loader.loader import Loader

Names = str | Sequence[str]
PyDataset: Any = require("keras", "keras").utils.PyDataset


class LoaderDataset(PyDataset):  # type: ignore[misc]
    """Keras asks for batches by number, in any order and more than once, so its own threads make them."""

    def __init__(self, loader: Loader, x: Names, y: Names | None) -> None:
        super().__init__(workers=max(1, loader.threads))
        if loader.last == "roll_over":
            raise Error('Keras needs the same number of steps in every epoch. Use last="keep", "pad" or "discard".')
        for names in (x, y or []):
            for name in [names] if isinstance(names, str) else names:
                if name not in loader.names:
                    raise unknown_name("field", name, loader.names)
        self.loader, self.x, self.y = loader, x, y
        self._epoch: Callable[[int], Any] | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.loader)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        with self._lock:
            epoch = self._epoch = self._epoch or self.loader.indexed_epoch()
        batch = epoch(index)
        if isinstance(batch, tuple):
            batch = dict(zip(self.loader.names, batch, strict=True))
        if self.y is None:
            return (_pick(batch, self.x),)
        weights = [batch[MASK] * 1.0] if MASK in batch else []  # filler rows count for nothing
        return _pick(batch, self.x), _pick(batch, self.y), *weights

    def on_epoch_end(self) -> None:
        self._epoch = None


def _pick(batch: dict[str, Any], names: Names) -> Any:
    return batch[names] if isinstance(names, str) else {name: batch[name] for name in names}
