"""Handing arrays to a framework."""

import operator
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from batchline.core.errors import Error, require, unknown_name


class Bundle(Protocol):
    """The batches of one task."""

    batches: list[Any]


T = TypeVar("T", bound=Bundle)


class Target:
    """NumPy, which needs nothing done."""

    def __init__(self, device: Any) -> None:
        if device is not None:
            raise Error('device= needs to="torch" or to="jax".')

    def convert(self, name: str, array: NDArray[Any]) -> Any:
        """Runs on a worker thread."""
        return array

    def deliver(self, bundles: Iterator[T]) -> Iterator[T]:
        """Runs on the consumer's thread, and is called before any `convert`."""
        return bundles


class Torch(Target):
    def __init__(self, device: Any) -> None:
        torch = require("torch", "torch")
        try:
            self.device = torch.device("cpu" if device is None else device)
        except (RuntimeError, TypeError) as error:
            raise Error(f"{device!r} is not a device that PyTorch knows: {error}") from error
        if self.device.type == "cuda" and not torch.cuda.is_available():
            raise Error(f"device={device!r} needs a GPU, and PyTorch finds none. Leave device out to stay on the CPU.")
        if self.device.type == "cuda" and (self.device.index or 0) >= (count := torch.cuda.device_count()):
            raise Error(f"There is no device {device!r}: PyTorch finds {count} GPUs, numbered from 0.")
        self.on_host, self.on_cuda = self.device.type == "cpu", self.device.type == "cuda"
        self.from_numpy = torch.from_numpy

    def convert(self, name: str, array: NDArray[Any]) -> Any:
        try:
            tensor = self.from_numpy(array)
        except TypeError as error:
            raise Error(f"PyTorch has no {array.dtype} for the field {name!r}. Add a bl.Cast.") from error
        if not self.on_cuda:
            return tensor
        import torch

        # Pinning makes a context on the thread's own device, which would be GPU 0 on every rank. The pinned
        # memory is PyTorch's, because its allocator knows when a copy has finished with it.
        with torch.cuda.device(self.gpu):
            return tensor.pin_memory()

    def deliver(self, bundles: Iterator[T]) -> Iterator[T]:
        if not self.on_cuda:
            return bundles if self.on_host else (_moved(bundle, self.device, non_blocking=False) for bundle in bundles)
        import torch

        self.gpu = torch.cuda.current_device() if self.device.index is None else self.device.index
        return self._one_ahead(bundles)

    def _one_ahead(self, bundles: Iterator[T]) -> Iterator[T]:
        import torch

        side = torch.cuda.Stream(self.gpu)

        def start_copy() -> T | None:
            if (bundle := next(bundles, None)) is None:
                return None
            with torch.cuda.stream(side):
                return _moved(bundle, side.device, non_blocking=True)

        ahead = start_copy()
        while (bundle := ahead) is not None:
            current = torch.cuda.current_stream(self.gpu)
            current.wait_stream(side)  # before the next copy is queued, which the consumer need not wait for
            for batch in bundle.batches:  # their memory belongs to the side stream, which would reuse it too soon
                _each_tensor(batch, operator.methodcaller("record_stream", current))
            ahead = start_copy()
            yield bundle


def _moved(bundle: T, device: Any, *, non_blocking: bool) -> T:
    move = operator.methodcaller("to", device, non_blocking=non_blocking)
    bundle.batches = [_each_tensor(batch, move) for batch in bundle.batches]
    return bundle


def _each_tensor(batch: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(batch, dict):
        return {name: _each_tensor(value, function) for name, value in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_each_tensor(value, function) for value in batch)
    return batch if isinstance(batch, list) else function(batch)


class Jax(Target):
    def __init__(self, device: Any) -> None:
        jax = require("jax", "jax")
        try:
            self.device = jax.local_devices(backend=device)[0] if isinstance(device, str) else device
        except RuntimeError as error:
            raise Error(f"JAX has no device {device!r}: {error}") from error

    def convert(self, name: str, array: NDArray[Any]) -> Any:
        import jax

        with np.errstate(over="ignore"):
            narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
        if narrow is not array:
            lost = narrow != array if array.dtype.kind in "iu" else np.isinf(narrow) != np.isinf(array)
            if lost.any():
                raise Error(
                    f"The field {name!r} holds {array[lost][0]}, which JAX would truncate to {narrow.dtype}. "
                    'Turn on 64 bits with jax.config.update("jax_enable_x64", True), or leave the field out.'
                )
        return jax.device_put(narrow, self.device)


def target_for(to: str, device: Any) -> Target:
    targets = {"numpy": Target, "torch": Torch, "jax": Jax}
    if to not in targets:
        raise unknown_name("target", to, targets)
    return targets[to](device)
