"""The field of a function's results, inferred from one value that it was given and what it returned."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.core.collate import MismatchError
from batchline.core.errors import Error
from batchline.core.field import ANNOTATIONS, Field, class_field, image_field
from batchline.core.inferred import evident_range, field_of


def result_field(given: Field, before: Any, after: Any, rate: Any = None) -> Field:
    """The field of `after`, which a function made from the value `before` of the field `given`.

    One example cannot show which axes vary, so those of the input are taken to. `rate` is the one that the user stated.
    """
    found = field_of([after])
    dtype, shape = found.dtype, found.shape
    if rate is not None:
        if dtype.kind != "f" or len(shape) not in (1, 2):
            raise Error(f"rate= is for audio, which is floats of shape (frames,) or (frames, channels), not {found}.")
        shape = shape if given.is_dense else (None, *shape[1:])
        return Field("audio", np.dtype(np.float32), shape, rate=int(rate), padding=given.padding)
    if not found.is_numeric:
        return found
    if not shape:
        # The function may have renumbered the classes, so their names are dropped.
        return class_field() if given.kind == "class" and dtype.kind in "iu" else found
    if given.kind in ANNOTATIONS and len(shape) == len(given.shape):
        axes = zip(given.shape, shape, strict=True)
        return given.replace(dtype=dtype, shape=tuple(None if old is None else new for old, new in axes))
    if given.kind == "video" and len(shape) == 4:
        return with_evident_range(_video_result(given, found), given, after)
    if given.kind == "image" or found.kind == "image":
        return with_evident_range(_image_result(given, found), given, after)
    shape = shape if given.is_dense else (None, *shape[1:])
    if given.kind == "audio" and dtype == given.dtype and len(shape) <= len(given.shape):
        return given.replace(shape=shape, rate=given.rate if keeps_rate(before, after) else None, value_range=None)
    if given.padding is not None and not given.padding.fits(dtype):
        raise Error(f"{dtype} cannot hold the {given.padding.value} that bl.Pad pads with. Put Pad after the function.")
    field = Field("array", dtype, shape, padding=given.padding, filler=_filler(given, before, np.asarray(after)))
    return with_evident_range(field, given, after)


def with_evident_range(field: Field, given: Field, value: Any) -> Field:
    """The field of a function's `value`, with the scale of its input `given` if the value shows that it still holds."""
    known = (0, 255) if given.kind in ("image", "video") and given.dtype == np.uint8 else given.value_range
    return field.replace(value_range=evident_range(value, known) if known else None)


def _filler(given: Field, before: Any, after: NDArray[Any]) -> float | None:
    """What silence has become on a function's own scale is not known, so None lets the lowest value stand for it."""
    if after.dtype.kind != "f" or is_slice(before, after):
        return given.filler if after.dtype == given.dtype else 0
    return 0 if given.filler == 0 and not (given.is_ragged and _is_logarithm(before, after)) else None


def _is_logarithm(before: NDArray[Any], after: NDArray[Any]) -> bool:
    """Whether a function has taken a spectrogram's energies to a log scale."""
    if before.ndim != 2 or before.shape != after.shape or not before.size or not after.min() < 0 <= before.min():
        return False
    with np.errstate(all="ignore"):
        linear, logarithmic = np.corrcoef([after.ravel(), before.ravel(), np.log(before.ravel() + 1e-10)])[0, 1:]
    return bool(logarithmic > max(linear, 0.9))


def _image_result(given: Field, found: Field) -> Field:
    dtype, shape = found.dtype, found.shape
    field = given.replace(dtype=dtype, value_range=None) if shape == given.shape else image_field(dtype, shape)
    if given.is_dense or field.kind != "image":
        return field
    return field.replace(shape=(shape[0], None, None) if field.channels_first else (None, None, *shape[2:]))


def _video_result(given: Field, found: Field) -> Field:
    """Still a video if its frames are pictures, and otherwise an array, such as (C, T, H, W)."""
    frame = _image_result(given.replace(kind="image", shape=given.shape[1:]), found.replace(shape=found.shape[1:]))
    if frame.kind != "image":
        return found if given.shape[0] else found.replace(shape=(None, *found.shape[1:]))
    return frame.replace(kind="video", shape=(given.shape[0] and found.shape[0], *frame.shape))


def of_any_length(field: Field) -> Field:
    """The field of a function that has given both an empty result and others."""
    return field.replace(shape=(None, *field.shape[1:])) if field.shape else field


def is_empty(value: Any) -> bool:
    """Whether a result holds no numbers at all, as the token ids of an empty text do."""
    return not isinstance(value, str | bytes) and 0 in field_of([value]).shape


def is_slice(before: Any, after: Any) -> bool:
    """Whether `after` is a run of the items of `before`, in the same memory."""
    are_arrays = isinstance(before, np.ndarray) and isinstance(after, np.ndarray) and before.ndim and after.ndim
    return bool(are_arrays and abs(after.strides[0]) == abs(before.strides[0]) and np.may_share_memory(before, after))


def keeps_rate(before: Any, after: Any) -> bool:
    """Whether a clip plainly has not been resampled: it is as long as it was, or was only cut or padded."""
    after = np.asarray(after)
    if after.shape[:1] in (before.shape[:1], (0,)) or is_slice(before, after):
        return True
    common = min(len(before), len(after)) if after.ndim else 0
    return np.array_equal(before[:common], after[:common]) if common else not len(before)


def check_rate(name: str, rate: int, given: Any, results: Any) -> None:
    """Raise if a function that kept the first clip's rate may have changed that of any of these."""
    for slot, (before, after) in enumerate(zip(given, results, strict=True)):
        if not keeps_rate(before, after):
            raise MismatchError(
                f"{name} changed the length of this clip, so it may have resampled it. "
                f"State the rate of its results: bl.Apply(function, rate={rate}) if that is unchanged.",
                slot,
            )
