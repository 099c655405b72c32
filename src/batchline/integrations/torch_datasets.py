"""PyTorch's map-style datasets as Datasets: in place where their files and labels are known, or else row by row."""

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from batchline.codecs.image import EncodedImages
from batchline.core import system
from batchline.core.column import Column
from batchline.core.errors import Error, listed
from batchline.core.field import Field, class_field, image_field
from batchline.core.hashing import digest
from batchline.core.inferred import field_of
from batchline.core.labels import LabelColumn
from batchline.core.memory import ArrayColumn, RowNumbers
from batchline.core.rows import fixed_keys
from batchline.core.views import Retyped
from batchline.dataset.combine import concat
from batchline.dataset.dataset import Dataset
from batchline.ops.decode import Decode
from batchline.ops.functions.apply import Apply, trials
from batchline.ops.functions.samples import SampleField, SampleFunction
from batchline.ops.translation.compose import Translation
from batchline.ops.translation.wrappers import traced
from batchline.storage.loose_files import LooseFiles
from batchline.storage.paths import PathIds, Paths, pack

PROBED_ROWS = 12


def from_torch(dataset: Any, names: Sequence[str] = ("image", "label")) -> Dataset:
    """Turn a PyTorch dataset into a Dataset with the same rows, labels and transforms.

    torchvision's folder, MNIST and CIFAR datasets are read in place, also inside `Subset` and `ConcatDataset`, and
    their transforms become built-in ops. Any other is copied to worker processes, and called once a row.

    Args:
        dataset: Anything with a length and `[i]`.
        names: A name for each item of the tuple that `dataset[i]` gives. A dict's entries keep their own.

    >>> bl.from_torch([(np.zeros(3), 0), (np.ones(3), 1)], names=("x", "label"))
    Dataset(2 rows; x: array float64 (3,); label: class int64)
    """
    names = (names,) if isinstance(names, str) else tuple(names)
    if not names or len(set(names)) < len(names) or not all(isinstance(name, str) for name in names):
        raise Error(f'names must be distinct field names, such as ("image", "label"), not {names!r:.80}.')
    if isinstance(dataset, Dataset):
        return dataset
    bases = {base.__name__ for base in type(dataset).__mro__}
    if "DataLoader" in bases:
        raise Error("This is a DataLoader, whose place a Loader takes. Write bl.from_torch(loader.dataset).")
    if "IterableDataset" in bases or not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise Error(f"from_torch needs a dataset with a length and [i], and {type(dataset).__name__} has not both.")
    if isinstance(dataset, str | bytes):
        raise Error(f"from_torch takes a dataset. For a path, write bl.open({dataset!r:.80}).")
    if not len(dataset):
        raise Error(f"This {type(dataset).__name__} has no rows, so its fields cannot be known.")
    with suppress(Error):  # what cannot be done in place, the dataset itself still can
        if (ds := _in_place(dataset, names)) is not None:
            return ds
    return _row_by_row(dataset, names)


def _reads_like(dataset: Any, module: str, *classes: str) -> bool:
    """Whether it is one of these classes, or a subclass that reads its rows in the same way."""
    kinds = [getattr(sys.modules[module], name) for name in classes] if module in sys.modules else []
    methods = "__getitem__", "__getitems__", "__len__"
    return any(all(getattr(type(dataset), m, None) is getattr(kind, m, None) for m in methods) for kind in kinds)


def _in_place(dataset: Any, names: tuple[str, ...]) -> Dataset | None:
    if isinstance(dataset, Dataset):
        return dataset
    if _reads_like(dataset, "torch.utils.data", "Subset"):
        whole = _in_place(dataset.dataset, names)
        return None if whole is None else whole[np.asarray(dataset.indices).astype(np.int64)]
    if _reads_like(dataset, "torch.utils.data", "ConcatDataset"):
        parts = [part for each in dataset.datasets if (part := _in_place(each, names)) is not None]
        return _joined(parts) if len(parts) == len(dataset.datasets) else None
    if len(names) != 2:
        return None
    if _reads_like(dataset, "torchvision.datasets", "MNIST", "CIFAR10"):
        pixels = np.asarray(dataset.data)
        is_plain = pixels.dtype == np.uint8 and pixels.shape[3:] in ((), (3,))
        return _transformed(dataset, names, pixels, np.asarray(dataset.targets)[: len(pixels)]) if is_plain else None
    if _reads_like(dataset, "torchvision.datasets", "DatasetFolder"):
        folder = sys.modules["torchvision.datasets.folder"]
        if dataset.loader in (folder.default_loader, folder.pil_loader):
            root = system.join(os.fspath(dataset.root), "")
            files = [system.slashed(os.fspath(path)) for path, _ in dataset.samples]
            root = root if all(path.startswith(root) for path in files) else ""
            paths = Paths(pack(path[len(root) :] for path in files))
            images = EncodedImages(LooseFiles(system.absolute_path(root), paths))
            labels = np.array([label for _, label in dataset.samples])
            return _transformed(dataset, names, Decode(exif=False).attach(images), labels, PathIds(paths))
    return None


def _transformed(dataset: Any, names: tuple[str, ...], images: Any, labels: Any, ids: Any = None) -> Dataset | None:
    if labels.ndim != 1 or labels.dtype.kind not in "iu":
        return None
    classes = list(map(str, getattr(dataset, "classes", ())))
    has_names = len(labels) > 0 and labels.min() >= 0 and labels.max() < len(classes)
    image, label = names
    ds = Dataset({image: images, label: LabelColumn(ArrayColumn(labels), classes if has_names else None)}, ids=ids)
    if dataset.target_transform is not None:
        ds = ds.map({label: _TargetTransform(dataset.target_transform)})
    if dataset.transform is None:
        return ds
    if not isinstance(views := traced(dataset.transform), list):
        return ds.map({image: Translation.of_steps([dataset.transform])})
    chains = [[call.transform for call in view.calls] for view in views]
    if all(chain == chains[0] for chain in chains):
        return ds.views(image, **{image: (len(chains), Translation.of_steps(chains[0]))})
    return ds.views(image, **{f"{image}_{number}": Translation.of_steps(chain) for number, chain in enumerate(chains)})


@dataclass(frozen=True)
class _TargetTransform:
    transform: Callable[[int], Any]

    __name__ = "target_transform"

    def __call__(self, label: Any) -> Any:
        return self.transform(int(label))


def _joined(parts: list[Dataset]) -> Dataset:
    """`concat` would renumber the labels of parts whose classes differ, so those lose their names."""
    for name, field in parts[0].fields.items():
        if any(part[name].field.classes != field.classes for part in parts):
            parts = [part.assign(**{name: Retyped(part[name], class_field())}) for part in parts]
    return concat(parts)


class _TorchRowReader:
    """A function from a row's number to its fields."""

    def __init__(self, dataset: Any, names: tuple[str, ...]) -> None:
        self.dataset, self.names, self.__name__ = dataset, names, type(dataset).__name__

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        items = self.dataset[int(sample["row"])]
        if type(items) is tuple and len(items) == len(self.names) and not any(map(_is_nested, map(type, items))):
            return dict(zip(self.names, items))  # noqa: B905 - the usual case, in which every microsecond shows
        if isinstance(items, Mapping):
            return dict(items)
        items = items if isinstance(items, tuple | list) and (type(items) is not list or self.names[1:]) else (items,)
        if len(items) != len(self.names):
            example = tuple(f"name{number}" for number in range(len(items)))
            raise Error(f"{self.__name__} gives {len(items)} items a row. Name each: names={example}.")
        fields: list[tuple[str, Any]] = []
        for name, item in zip(self.names, items, strict=True):
            is_views = isinstance(item, list | tuple) and len({getattr(view, "shape", ()) for view in item}) > 1
            if is_views:
                item = {f"{name}_{number}": view for number, view in enumerate(item)}
            fields += item.items() if isinstance(item, Mapping) else [(name, item)]
        if len(result := dict(fields)) < len(fields):
            raise Error(f"Two of the fields {listed(name for name, _ in fields)} share a name. Give other names=.")
        return result


@functools.cache
def _is_nested(kind: type) -> bool:
    return issubclass(kind, Mapping | list | tuple)


class _TorchSamples(SampleFunction):
    def _digest(self, inputs: list[str]) -> str:
        reader: Any = self.op.fn
        return _outline(reader.dataset)


def _outline(dataset: Any) -> str:
    """A digest of what can be known without reading rows, whose values may be random, or paths, which may move."""
    if _reads_like(dataset, "torch.utils.data", "Subset"):
        return digest(_outline(dataset.dataset), np.asarray(dataset.indices).astype(np.int64))
    if _reads_like(dataset, "torch.utils.data", "ConcatDataset"):
        return digest(*map(_outline, dataset.datasets))
    return digest(type(dataset).__name__, len(dataset))


def _row_by_row(dataset: Any, names: tuple[str, ...]) -> Dataset:
    count = len(dataset)
    samples = _TorchSamples({"row": RowNumbers(count)}, Apply(_TorchRowReader(dataset, names), processes=True))
    probes = [next(trials(count, samples.trial))[1]]
    for row in np.unique(np.linspace(0, count - 1, PROBED_ROWS).astype(np.int64))[1:, None]:
        with suppress(Exception):  # a bad row is reported when it is read
            probes.append(samples.trial(row, fixed_keys(1))[1])
    examples = {name: [probe[name][0] for probe in probes] for name in samples.result_names}
    columns: dict[str, Column] = {}
    for name in examples:
        try:
            columns[name] = SampleField(samples, name, _field(name, examples), None)
        except Error as error:
            raise Error(f"The field {name!r} of {type(dataset).__name__} cannot be used: {error}") from error
    return Dataset(columns)


def _field(name: str, examples: Mapping[str, list[Any]]) -> Field:
    field = field_of(values := examples[name])
    if name == "label" and field.dtype.kind in "iu" and not field.shape:
        return class_field()
    if isinstance(values[0], Image.Image):  # such files may have any size, though those that were read agree
        return image_field(field.dtype, (None, None, *field.shape[2:]))
    counts = [np.shape(boxes)[:1] for boxes in examples.get("boxes", ())]
    if field.shape and name != "image" and counts == [np.shape(value)[:1] for value in values]:  # one entry a box
        return field.replace(kind="array", shape=(None, *field.shape[1:]))
    return image_field(field.dtype, field.shape) if len(field.shape) == 3 else field
