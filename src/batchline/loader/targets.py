"""Handing batches to a framework, and to one of its devices."""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from batchline.core.errors import Error, require, unknown_name
from batchline.core.field import Field
from batchline.loader.tensor_formats import TensorFormat


class HasBatches(Protocol):
    """The result of one task."""

    batches: list[Any]


T = TypeVar("T", bound=HasBatches)


class Target:
    """Where batches go. This one is NumPy, which needs nothing done. `fields` are those of the batches."""

    spans_processes = False  # whether the ranks' batches become one array, so that they must have one shape

    def __init__(self, device: Any, fields: Mapping[str, Field]) -> None:
        if device is not None:
            raise Error('device= needs to="torch" or to="jax".')

    def set_format(self, fields: Mapping[str, Field], dtype: Any, memory_format: Any) -> None:
        """Take the Loader's `dtype` and `memory_format`."""
        if dtype is not None or memory_format is not None:
            raise Error('dtype= and memory_format= need to="torch". For NumPy\'s own types, use bl.Cast.')

    def bind(self, world_size: int) -> None:
        """Take note of the user's thread and job, before any `convert`."""

    def convert(self, name: str, array: NDArray[Any]) -> Any:
        """The work on one field of a batch that a worker thread can do."""
        return array

    def deliver(self, results: Iterator[T], names: list[str]) -> Iterator[T]:
        """The work that the consumer's thread must do. `names` says what each batch holds."""
        return results


class TorchTarget(Target):
    """PyTorch tensors. For a GPU, workers copy into pinned memory, and a side stream copies on from there."""

    format: TensorFormat | None = None

    def __init__(self, device: Any, fields: Mapping[str, Field]) -> None:
        torch = require("torch", "torch")
        try:
            self.device = torch.device("cpu" if device is None else device)
        except (RuntimeError, TypeError) as error:
            raise Error(f"{device!r} is not a device that PyTorch knows: {error}") from error
        self.on_host, self.on_cuda = self.device.type == "cpu", self.device.type == "cuda"
        self.from_numpy = torch.from_numpy
        if self.on_cuda and not torch.cuda.is_available():
            raise Error(f"device={device!r} needs a GPU, and PyTorch finds none. Leave device out to stay on the CPU.")
        if self.on_cuda and (self.device.index or 0) >= (count := torch.cuda.device_count()):
            raise Error(f"There is no device {device!r}: PyTorch finds {count} GPUs, numbered from 0.")
        if not (self.on_host or self.on_cuda):
            self._try_device(np.dtype(np.uint8), "Leave device out to stay on the CPU.")
            for name, field in fields.items():
                if field.is_numeric:
                    self._try_device(field.dtype, f'Convert the field, as in ds.map({name}=bl.Cast("float32")).')

    def _try_device(self, dtype: np.dtype[Any], remedy: str) -> None:
        try:
            self.from_numpy(np.zeros(1, dtype)).to(self.device)
        except Exception as error:  # each backend has its own
            cause = str(error).partition("\n")[0]
            raise Error(f"PyTorch cannot put {dtype} on the device '{self.device}' ({cause:.200}). {remedy}") from error

    def set_format(self, fields: Mapping[str, Field], dtype: Any, memory_format: Any) -> None:
        if dtype is not None or memory_format is not None:
            self.format = TensorFormat(fields, dtype, memory_format)

    def bind(self, world_size: int) -> None:
        if self.on_cuda:
            import torch

            # Each thread has its own current device, which on any but the user's is GPU 0.
            self.gpu = torch.cuda.current_device() if self.device.index is None else self.device.index

    def convert(self, name: str, array: NDArray[Any]) -> Any:
        if self.format is None:
            return self._tensor(name, array)
        return self.format.view(name, self._tensor(name, self.format.pack(name, array)))

    def _tensor(self, name: str, array: NDArray[Any]) -> Any:
        try:
            tensor = self.from_numpy(array)
        except TypeError as error:
            raise Error(f"PyTorch has no {array.dtype} for the field {name!r}. Add a bl.Cast.") from error
        if not self.on_cuda:
            return tensor
        import torch

        # The pinned memory is PyTorch's, because its allocator knows when a copy has finished with it.
        with torch.cuda.device(self.gpu):
            pinned = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)
        pinned.numpy()[...] = array  # PyTorch's own copy would start a team of OpenMP threads for each worker
        return pinned

    def deliver(self, results: Iterator[T], names: list[str]) -> Iterator[T]:
        if self.on_cuda:
            return self._one_ahead(results)
        return results if self.on_host else (_moved(result, self.device, non_blocking=False) for result in results)

    def _one_ahead(self, results: Iterator[T]) -> Iterator[T]:
        import torch

        side = torch.cuda.Stream(self.gpu)

        def start_copy() -> T | None:
            if (result := next(results, None)) is None:
                return None
            with torch.cuda.stream(side):
                return _moved(result, side.device, non_blocking=True)

        ahead = start_copy()
        while (result := ahead) is not None:
            current = torch.cuda.current_stream(self.gpu)
            current.wait_stream(side)  # before the next copy is queued, which the consumer need not wait for
            for batch in result.batches:  # their memory belongs to the side stream, which would reuse it too soon
                _each_tensor(batch, operator.methodcaller("record_stream", current))
            ahead = start_copy()
            yield result


def _moved(result: T, device: Any, *, non_blocking: bool) -> T:
    move = operator.methodcaller("to", device, non_blocking=non_blocking)
    result.batches = [_each_tensor(batch, move) for batch in result.batches]
    return result


def _each_tensor(batch: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(batch, dict):
        return {name: _each_tensor(value, function) for name, value in batch.items()}
    if isinstance(batch, tuple | list):
        return type(batch)(_each_tensor(value, function) for value in batch)
    return batch if isinstance(batch, str | bytes) else function(batch)


class JaxTarget(Target):
    """JAX arrays. They are made on the consumer's thread, since JAX's settings, such as 64 bits, are kept by thread."""

    def __init__(self, device: Any, fields: Mapping[str, Field]) -> None:
        jax = require("jax", "jax")
        try:
            self.device = jax.local_devices(backend=device)[0] if isinstance(device, str) else device
        except RuntimeError as error:
            raise Error(f"JAX has no device {device!r}: {error}") from error
        self.spans_processes = isinstance(device, jax.sharding.Sharding) and not device.is_fully_addressable

    def bind(self, world_size: int) -> None:
        self.world_size = world_size

    def deliver(self, results: Iterator[T], names: list[str]) -> Iterator[T]:
        for result in results:
            for number, batch in enumerate(result.batches):
                values = tuple(map(self._on_device, names, batch.values() if isinstance(batch, dict) else batch))
                result.batches[number] = dict(zip(names, values, strict=True)) if isinstance(batch, dict) else values
            yield result

    def _on_device(self, name: str, values: Any) -> Any:
        import jax

        if isinstance(values, list):
            return [row if isinstance(row, str | bytes) else self._on_device(name, row) for row in values]
        with np.errstate(over="ignore"):
            narrow = values.astype(jax.dtypes.canonicalize_dtype(values.dtype), copy=False)
        if narrow is not values:
            lost = narrow != values if values.dtype.kind in "iu" else np.isinf(narrow) != np.isinf(values)
            if lost.any():
                raise Error(
                    f"The field {name!r} holds {values[lost][0]}, which JAX would truncate to {narrow.dtype}. "
                    'Turn on 64 bits with jax.config.update("jax_enable_x64", True), or leave the field out.'
                )
        try:
            if not self.spans_processes:
                return jax.device_put(narrow, self.device)
            array = jax.make_array_from_process_local_data(self.device, narrow)
        except ValueError as error:
            raise Error(
                f"JAX cannot place the field {name!r}, of shape {narrow.shape}: {error} For a Sharding, choose a "
                'batch size that the devices divide, and last="pad" or "discard".'
            ) from error
        if len(array) != len(narrow) * self.world_size:
            raise Error(
                f"The Sharding makes {len(array) // len(narrow)} parts of a batch, and the Loader {self.world_size}. "
                "Use shard=True where it divides the first axis among the processes, and shard=False where it does not."
            )
        return array


def target_for(to: str, device: Any, fields: Mapping[str, Field]) -> Target:
    """The target for the Loader's `to` and `device`."""
    targets = {"numpy": Target, "torch": TorchTarget, "jax": JaxTarget}
    if to not in targets:
        raise unknown_name("target", to, targets)
    return targets[to](device, fields)
