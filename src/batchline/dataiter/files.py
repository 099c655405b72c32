"""Iterators over files, with MXNet's arguments."""

import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from batchline.core.column import Column
from batchline.core.errors import Error, whole_number
from batchline.dataiter.arrays import LoaderIter, renamed
from batchline.dataiter.protocol import refuse_unknown
from batchline.dataset.dataset import Dataset
from batchline.loader.loader import Loader
from batchline.opening import api as opening
from batchline.ops import image as ops
from batchline.ops.array import Cast, Reshape
from batchline.ops.base import Step
from batchline.ops.decode import Decode
from batchline.ops.python import Apply

Location = str | os.PathLike[str]
# These tune MXNet's own machinery, and change no row.
HARMLESS = ("prefetch_buffer", "ctx", "device_id", "silent", "verbose", "shuffle_chunk_size", "shuffle_chunk_seed")


class _FileIter(LoaderIter):
    def __init__(
        self,
        data: Column,
        label: Column | NDArray[Any],
        *,
        batch_size: int,
        names: tuple[str, str],
        dtype: DTypeLike | None,
        part: tuple[int, int] = (0, 1),
        **loading: Any,
    ) -> None:
        ds = Dataset({"x": data, "y": label})
        index, parts = whole_number("part_index", part[0]), whole_number("num_parts", part[1], 1)
        if index >= parts:
            raise Error(f"part_index must be below num_parts, and they are {index} and {parts}.")
        ds = ds[len(ds) * index // parts : len(ds) * (index + 1) // parts]
        if dtype is not None:
            ds = ds.map(x=Cast(dtype))
        super().__init__(Loader(ds, batch_size, shard=False, **loading), "x", "y")
        self.provide_data = renamed(self.provide_data, [names[0]])
        self.provide_label = renamed(self.provide_label, [names[1]])


class MNISTIter(_FileIter):
    """IDX images as float32 `(N, 1, H, W)`, or `(N, H * W)` if `flat`. A short last batch is dropped."""

    def __init__(
        self,
        image: Location = "./train-images-idx3-ubyte",
        label: Location = "./train-labels-idx1-ubyte",
        batch_size: int = 128,
        shuffle: bool = True,
        flat: bool = False,
        seed: int = 0,
        *,
        num_parts: int = 1,
        part_index: int = 0,
        dtype: DTypeLike | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        **unknown: Any,
    ) -> None:
        refuse_unknown(self, unknown, HARMLESS)
        images, labels = (opening.open(path, format="idx") for path in (image, label))
        # MXNet divides by 256, and models trained on its values expect that.
        steps: list[Step] = [ops.Normalize(0, 256 / 255), Reshape(-1) if flat else ops.ChannelsFirst()]
        super().__init__(
            images.map(image=steps)["image"],
            labels["label" if "label" in labels.fields else "data"],
            batch_size=batch_size,
            names=(data_name, label_name),
            dtype=dtype,
            part=(part_index, num_parts),
            shuffle=shuffle,
            seed=seed,
            last="discard",
        )


class CSVIter(_FileIter):
    """Headerless numeric CSV files, or folders of them, read into memory. Without `label_csv`, labels are 0."""

    def __init__(
        self,
        data_csv: Location,
        data_shape: Sequence[int],
        label_csv: Location | None = None,
        label_shape: Sequence[int] = (1,),
        batch_size: int = 1,
        round_batch: bool = True,
        *,
        dtype: DTypeLike | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        **unknown: Any,
    ) -> None:
        refuse_unknown(self, unknown, HARMLESS)
        data = _numbers(data_csv, data_shape, dtype)
        has_labels = label_csv is not None and label_csv != "NULL"
        labels = _numbers(label_csv, label_shape, dtype) if has_labels else np.zeros((len(data), 1), data.dtype)
        super().__init__(
            data,
            labels[:, 0] if labels.shape[1:] == (1,) else labels,
            batch_size=batch_size,
            names=(data_name, label_name),
            dtype=None,
            last="pad",
        )


def _numbers(location: Any, shape: Sequence[int], dtype: DTypeLike | None) -> Any:
    parts = []
    for path in sorted(Path(location).glob("[!.]*")) if Path(location).is_dir() else [Path(location)]:
        try:
            part = np.loadtxt(path, dtype or np.float32, delimiter=",", ndmin=2, encoding="utf-8-sig", quotechar='"')
        except (OSError, ValueError) as error:
            raise Error(
                f"{path} cannot be read as numbers between commas: {error} bl.open reads other tables."
            ) from error
        if part.shape[1] != math.prod(shape):
            raise Error(f"{path} has {part.shape[1]:,} numbers a line, which cannot take the shape {tuple(shape)}.")
        parts.append(part.reshape(len(part), *shape))
    if not parts:
        raise Error(f"The folder {location} has no files.")
    return np.concatenate(parts)


class ImageRecordIter(_FileIter):
    """A RecordIO pack of pictures as float32 `(N, C, H, W)`, with means and deviations on the scale of 0 to 255."""

    def __init__(
        self,
        path_imgrec: Location,
        data_shape: Sequence[int],
        batch_size: int,
        *,
        path_imgidx: Location | None = None,
        label_width: int = 1,
        shuffle: bool = False,
        seed: int = 0,
        round_batch: bool = True,
        num_parts: int = 1,
        part_index: int = 0,
        preprocess_threads: int | None = None,
        dtype: DTypeLike | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        **augmentation: Any,
    ) -> None:
        if len(data_shape) != 3 or data_shape[0] not in (1, 3, 4):
            raise Error(f"data_shape must be (channels, height, width), with 1, 3 or 4 channels, not {data_shape}.")
        if path_imgidx and not os.path.isfile(path_imgidx):
            raise Error(f"{path_imgidx} does not exist. Leave path_imgidx out: the pack is indexed without it.")
        refuse_unknown(self, augmentation, (*HARMLESS, *AUGMENTATION))
        ds = opening.open(path_imgrec, format="recordio")
        steps = _augmentation(
            data_shape, AUGMENTATION | augmentation, as_bytes=dtype is not None and np.dtype(dtype) == np.uint8
        )
        super().__init__(
            ds.map(image=steps)["image"],
            _labels(ds, label_width),
            batch_size=batch_size,
            names=(data_name, label_name),
            dtype=dtype,
            part=(part_index, num_parts),
            shuffle=shuffle,
            seed=seed,
            last="pad",
            threads=preprocess_threads,
        )


AUGMENTATION: dict[str, Any] = {
    "resize": -1,
    "inter_method": 1,
    "pad": 0,
    "fill_value": 255,
    "rand_crop": False,
    "random_resized_crop": False,
    "min_random_area": 1,
    "max_random_area": 1,
    "min_aspect_ratio": None,
    "max_aspect_ratio": 0,
    "max_rotate_angle": 0,
    "brightness": 0,
    "contrast": 0,
    "saturation": 0,
    "mirror": False,
    "rand_mirror": False,
    "scale": 1,
    **{f"mean_{channel}": 0 for channel in "rgba"},
    **{f"std_{channel}": 1 for channel in "rgba"},
}


def _augmentation(data_shape: Sequence[int], given: dict[str, Any], *, as_bytes: bool) -> list[Step]:
    channels, size = data_shape[0], (data_shape[1], data_shape[2])
    interpolation = "bicubic" if given["inter_method"] in (2, 4) else "bilinear"
    steps: list[Step] = [] if channels == 3 else [Decode("gray" if channels == 1 else "rgba")]
    if given["resize"] > 0:
        steps.append(ops.Resize(given["resize"], interpolation))
    if given["max_rotate_angle"]:
        steps.append(ops.RandomAffine(given["max_rotate_angle"], interpolation="bilinear", fill=given["fill_value"]))
    if given["random_resized_crop"]:
        low, high = given["min_aspect_ratio"], given["max_aspect_ratio"]
        ratio = (1 - high, 1 + high) if low is None else (low, high)
        area = given["min_random_area"], given["max_random_area"]
        steps.append(ops.RandomResizedCrop(size, area, ratio, interpolation))
    elif given["rand_crop"]:
        steps.append(ops.RandomCrop(size, padding=given["pad"], pad_if_needed=True, fill=given["fill_value"]))
    else:
        steps.append(ops.CenterCrop(size))
    if given["brightness"] or given["contrast"] or given["saturation"]:
        steps.append(ops.ColorJitter(given["brightness"], given["contrast"], given["saturation"]))
    if given["mirror"] or given["rand_mirror"]:
        steps.append(ops.RandomFlip(1 if given["mirror"] else 0.5))
    if not as_bytes:
        mean = [given[f"mean_{channel}"] / 255 for channel in "rgba"[:channels]]
        std = [given[f"std_{channel}"] / 255 / given["scale"] for channel in "rgba"[:channels]]
        steps.append(ops.Normalize(mean, std))
    return [*steps, ops.ChannelsFirst()]


def _labels(ds: Dataset, width: int) -> Column:
    shape = ds.fields["label"].shape
    if shape == (() if width == 1 else (width,)):
        return ds["label"]
    if shape == (1,) and width == 1:
        return ds.map(label=Apply(functools.partial(np.squeeze, axis=1), batched=True, pure=True))["label"]
    raise Error(f"label_width is {width}, but the pack's labels have the shape {shape}.")
