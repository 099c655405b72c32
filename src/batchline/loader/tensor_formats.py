"""Half precision and channels-last memory for PyTorch's batches.

PyTorch's own conversions would start a team of OpenMP threads for each of the Loader's, so kernels make them.
"""

import sys
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers
from batchline.core.errors import Error, unknown_name
from batchline.core.field import Field
from batchline.core.jit import kernel, routine

DTYPES = ("bfloat16", "float16", "float32")
MEMORY_FORMATS = ("channels_last", "contiguous_format")

FloatBitPlanes = Annotated[NDArray[np.uint32], (np.uint32, 3, False)]  # images, channels, pixels
OutFloatBits = Annotated[NDArray[np.uint32], (np.uint32, 2, True)]
OutHalfBits = Annotated[NDArray[np.uint16], (np.uint16, 2, True)]


class TensorFormat:
    """The Loader's `dtype` and `memory_format`, for batches of these fields."""

    def __init__(self, fields: Mapping[str, Field], dtype: Any, memory_format: Any) -> None:
        self.dtypes = _dtypes_by_field(fields, dtype)
        self.channels_first: dict[str, bool] = {}  # for each field that goes channels-last, how it is now
        if memory_format is not None and _known("memory_format", memory_format, MEMORY_FORMATS) == "channels_last":
            pictures = {name: field for name, field in fields.items() if _is_picture(field) and len(field.shape) > 2}
            self.channels_first = {name: field.channels_first for name, field in pictures.items()}
            if not self.channels_first:
                raise Error("channels_last is for images with a channel axis, and no field is one.")

    def pack(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        """The field's memory as the tensor will have it. NumPy has no bfloat16, so that is uint16."""
        dtype, interleaves = self.dtypes.get(name), self.channels_first.get(name, False)
        if dtype is None and not interleaves:
            return array
        source = np.moveaxis(array, -3, -1) if interleaves else array
        packed = buffers.empty(source.shape, np.uint16 if dtype == "bfloat16" else dtype or array.dtype)
        if array.size and (dtype == "bfloat16" or (interleaves and packed.dtype == array.dtype == np.float32)):
            shape = (-1, array.shape[-3], array.shape[-2] * array.shape[-1]) if interleaves else (1, 1, -1)
            planes = np.ascontiguousarray(array, np.float32).view(np.uint32).reshape(shape)
            out = packed.view(f"u{packed.itemsize}").reshape(len(planes), -1)
            (_interleave_as_bfloat16 if dtype == "bfloat16" else _interleave)(planes, out)
        else:
            packed[...] = source
        return packed

    def view(self, name: str, tensor: Any) -> Any:
        """The tensor over packed memory, with its dtype and its axes."""
        if self.dtypes.get(name) == "bfloat16":
            tensor = tensor.view(sys.modules["torch"].bfloat16)
        return tensor.movedim(-1, -3) if name in self.channels_first else tensor


def _dtypes_by_field(fields: Mapping[str, Field], dtype: Any) -> dict[str, str]:
    if dtype is None:
        return {}
    if not isinstance(dtype, Mapping):  # boxes, labels and other targets would lose too much
        names = [name for name, field in fields.items() if _is_picture(field) and field.dtype.kind == "f"]
        if not names:
            raise Error(
                "dtype= converts images of floats, and no field is one. Add bl.Normalize() to the ops, or name the "
                f"fields: dtype={{{next(iter(fields))!r}: {dtype!r}}}."
            )
        dtype = dict.fromkeys(names, dtype)
    for name in dtype:
        if name not in fields:
            raise unknown_name("field in dtype=,", name, fields)
        if fields[name].dtype.kind != "f":
            raise Error(f"dtype= converts floats, and {name!r} is {fields[name]}. Add bl.Normalize() or bl.Cast.")
    return {name: _known("dtype", value, DTYPES) for name, value in dtype.items()}


def _known(what: str, value: Any, names: tuple[str, ...]) -> str:
    if (name := getattr(value, "__name__", str(value)).removeprefix("torch.")) not in names:
        raise unknown_name(what, value, names)
    return name


def _is_picture(field: Field) -> bool:
    """An image or a video, or a stack of views of one, which keeps the marks of what it holds."""
    is_stack = field.kind == "array" and len(field.shape) > 3
    has_pixels = field.channels_first or (field.shape[-1:] in ((1,), (3,)) and field.value_range is not None)
    return field.kind in ("image", "video") or (is_stack and has_pixels)


@routine
def _stored(bits: Any, rounds: bool) -> Any:
    """A float32's bits or, if it `rounds`, their upper half: to nearest, with ties to even. NaN stays NaN."""
    if not rounds:
        return bits
    is_nan = np.uint32(bits & 0x7FFFFFFF) > np.uint32(0x7F800000)
    return np.uint16(0x7FC0) if is_nan else np.uint16(np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16)


@routine(forceinline=True)
def _write_interleaved(planes: FloatBitPlanes, out: NDArray[Any], rounds: bool) -> None:
    """The loops for a known number of channels are the ones that vectorise."""
    count, channels, pixels = planes.shape
    for image in range(count):
        source, target = planes[image], out[image]
        if channels == 1:
            for pixel in range(pixels):
                target[pixel] = _stored(source[0, pixel], rounds)
        elif channels == 3:
            for pixel in range(pixels):
                for channel in range(3):
                    target[3 * pixel + channel] = _stored(source[channel, pixel], rounds)
        else:
            for pixel in range(pixels):
                for channel in range(channels):
                    target[channels * pixel + channel] = _stored(source[channel, pixel], rounds)


@kernel()
def _interleave_as_bfloat16(planes: FloatBitPlanes, out: OutHalfBits) -> None:
    _write_interleaved(planes, out, True)


@kernel()
def _interleave(planes: FloatBitPlanes, out: OutFloatBits) -> None:
    _write_interleaved(planes, out, False)
