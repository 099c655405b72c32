"""Iterators over files, with MXNet's arguments."""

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
from batchline.ops.array import Cast, Reshape
from batchline.ops.base import Op
from batchline.ops.decode import Decode
from batchline.ops.functions.apply import Apply
from batchline.ops.image.colour import ColorJitter
from batchline.ops.image.fields import ImageSize
from batchline.ops.image.geometry import RandomCrop, RandomFlip, RandomResizedCrop, Resize
from batchline.ops.image.plan import Plans
from batchline.ops.image.values import ChannelsFirst, Normalize
from batchline.ops.image.warping import RandomAffine

FilePath = str | os.PathLike[str]
# Accepted and not used: they tune MXNet's own machinery, or choose the filler of a last batch.
HARMLESS = (
    "round_batch",
    "prefetch_buffer",
    "ctx",
    "device_id",
    "silent",
    "verbose",
    "shuffle_chunk_size",
    "shuffle_chunk_seed",
)
# ImageRecordIter's other arguments, with their defaults.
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


class FileIter(LoaderIter):
    """The base of iterators over files, which give one input and one label from all the rows or a part of them."""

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


class MNISTIter(FileIter):
    """Gives IDX images as `(N, 1, H, W)`, divided by 256. A short last batch is dropped.

    Args:
        image: The file of images, plain or compressed.
        label: The file of labels.
        batch_size: The rows in a batch.
        shuffle: Whether each epoch has a new random order.
        flat: Whether batches are `(N, H * W)`.
        seed: The seed of the shuffle.
        num_parts: Into how many runs of rows the data is cut.
        part_index: Which of them is read.
        dtype: The dtype of the data, if not float32.
        data_name: The name of the input in `provide_data`.
        label_name: The name of the label in `provide_label`.

    >>> bl.dataiter.MNISTIter("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz", 100)  # doctest: +SKIP
    """

    def __init__(
        self,
        image: FilePath = "./train-images-idx3-ubyte",
        label: FilePath = "./train-labels-idx1-ubyte",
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
        steps: list[Op] = [Normalize(0, 256 / 255), Reshape(-1) if flat else ChannelsFirst()]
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


class CSVIter(FileIter):
    """Gives the lines of numeric CSV files that have no header. It reads them into memory.

    Args:
        data_csv: A file, or a folder of files.
        data_shape: The shape of one line's numbers.
        label_csv: The same as `data_csv`, for labels. Without it, they are 0.
        label_shape: The shape of one label.
        batch_size: The rows in a batch.
        dtype: The dtype of the data, if not float32.
        data_name: The name of the input in `provide_data`.
        label_name: The name of the label in `provide_label`.

    >>> bl.dataiter.CSVIter("pixels.csv", (1, 28, 28), "labels.csv", batch_size=100)  # doctest: +SKIP
    """

    def __init__(
        self,
        data_csv: FilePath,
        data_shape: int | Sequence[int],
        label_csv: FilePath | None = None,
        label_shape: int | Sequence[int] = (1,),
        batch_size: int = 1,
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


def _numbers(location: Any, shape: int | Sequence[int], dtype: DTypeLike | None) -> Any:
    shape = shape if isinstance(shape, Sequence) else (shape,)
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


class ImageRecordIter(FileIter):
    """Gives the pictures of a RecordIO pack as `(N, C, H, W)`, augmented by MXNet's arguments.

    Args:
        path_imgrec: The `.rec` file.
        data_shape: `(channels, height, width)`, with 1, 3 or 4 channels.
        batch_size: The rows in a batch.
        path_imgidx: The `.idx` file, which is not needed.
        label_width: How many numbers each label has.
        shuffle: Whether each epoch has a new random order.
        seed: The seed of the shuffle and the augmentation.
        num_parts: Into how many runs of rows the data is cut.
        part_index: Which of them is read.
        preprocess_threads: The Loader's `threads`.
        dtype: The dtype of the data, if not float32.
        data_name: The name of the input in `provide_data`.
        label_name: The name of the label in `provide_label`.
        augmentation: `resize`, `rand_crop`, `rand_mirror`, `mean_r`, `std_r` and the others that the manual lists.
            Means and deviations are on the scale of 0 to 255.

    >>> bl.dataiter.ImageRecordIter("train.rec", (3, 224, 224), 64, resize=256, rand_crop=True)  # doctest: +SKIP
    """

    def __init__(
        self,
        path_imgrec: FilePath,
        data_shape: Sequence[int],
        batch_size: int,
        *,
        path_imgidx: FilePath | None = None,
        label_width: int = 1,
        shuffle: bool = False,
        seed: int = 0,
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


def _augmentation(data_shape: Sequence[int], given: dict[str, Any], *, as_bytes: bool) -> list[Op]:
    channels, size = data_shape[0], (data_shape[1], data_shape[2])
    interpolation = "bicubic" if given["inter_method"] in (2, 4) else "bilinear"
    steps: list[Op] = [] if channels == 3 else [Decode("gray" if channels == 1 else "rgba")]
    if given["resize"] > 0:
        steps.append(Resize(given["resize"], interpolation))
    if given["max_rotate_angle"]:
        steps.append(RandomAffine(given["max_rotate_angle"], interpolation="bilinear", fill=given["fill_value"]))
    if given["random_resized_crop"]:
        low, high = given["min_aspect_ratio"], given["max_aspect_ratio"]
        ratio = (1 - high, 1 + high) if low is None else (low, high)
        area = given["min_random_area"], given["max_random_area"]
        steps.append(RandomResizedCrop(size, area, ratio, interpolation))
    else:
        pad, fill = given["pad"], given["fill_value"]
        if given["resize"] < max(size):
            steps.append(_Enlarge([max(1, side - 2 * pad) for side in size], interpolation))
        steps.append((RandomCrop if given["rand_crop"] else _MiddleCrop)(size, padding=pad, fill=fill))
    if given["brightness"] or given["contrast"] or given["saturation"]:
        steps.append(ColorJitter(given["brightness"], given["contrast"], given["saturation"]))
    if given["mirror"] or given["rand_mirror"]:
        steps.append(RandomFlip(1 if given["mirror"] else 0.5))
    if not as_bytes:
        mean, std = (np.array([given[f"{name}_{c}"] for c in "rgba"[:channels]]) for name in ("mean", "std"))
        if ((mean > 0) & (mean < 1) & (std < 1)).any():
            raise Error("mean_r, std_r and the others are on the scale of 0 to 255. Multiply these by 255.")
        steps.append(Normalize(mean / 255, std / 255 / given["scale"]))
    return [*steps, ChannelsFirst()]


class _Enlarge(Resize):
    """Scale up, in proportion, only the pictures that are smaller than `size`."""

    def new_size(self, height: int | None, width: int | None) -> ImageSize:
        return None, None

    def move(self, plans: Plans, seeds: None) -> None:
        from batchline.ops.image.kernels.planning import resize

        least, sizes = np.array(self.size), plans["length"].astype(np.int64)
        factors = (least / sizes).max(axis=1, keepdims=True, initial=1)
        for at, (height, width) in enumerate(np.maximum(sizes * factors, least).astype(int).tolist()):
            resize(plans[at : at + 1], height, width, 0, 0)


class _MiddleCrop(RandomCrop):
    """Pad, and keep the middle. Unlike torchvision, MXNet always leaves an odd pixel over at the end."""

    is_random = draws_position = False

    def move(self, plans: Plans, seeds: None) -> None:
        from batchline.ops.image.kernels.planning import center_crop

        odd = (plans["length"] > self.size) * ((plans["length"] - self.size) % 2)
        for at in np.flatnonzero(odd.any(axis=1)).tolist():
            center_crop(plans[at : at + 1], *(plans["length"][at] - odd[at]).tolist())
        center_crop(plans, *self.size)


def _labels(ds: Dataset, width: int) -> Column:
    shape = ds.fields["label"].shape
    if shape == (() if width == 1 else (width,)):
        return ds["label"]
    if shape == (1,) and width == 1:
        return ds.map(label=Apply(np.ravel, batched=True, pure=True))["label"]
    raise Error(f"label_width is {width}, but the pack's labels have the shape {shape}.")
