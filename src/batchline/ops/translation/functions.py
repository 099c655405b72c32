"""The steps that no built-in op does, run as functions on what they expect: Pillow images, tensors or tv_tensors."""

import functools
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from batchline.core.column import Column
from batchline.core.errors import Error, listed
from batchline.core.field import Field
from batchline.core.hashing import RandomStep
from batchline.ops.base import Op
from batchline.ops.functions.apply import RANDOM_GEOMETRY, Apply, FunctionColumn, trials
from batchline.ops.functions.samples import map_samples
from batchline.ops.image.fields import AxisOrder
from batchline.ops.image.values import ChannelsFirst
from batchline.ops.translation.equivalents import library_name
from batchline.ops.translation.wrappers import is_from_library, takes_target

SIZE_TRIALS = 8
GEOMETRY = f"{RANDOM_GEOMETRY}|Resize|Crop|Pad|ScaleJitter|ShortestSize|TrimBorder"


def step_name(step: Any) -> str:
    """What messages and `repr` call a step."""
    step = step.func if isinstance(step, functools.partial) else step
    return getattr(step, "__name__", type(step).__name__)


def nested_steps(step: Any) -> Iterator[Any]:
    """A step and all those that it holds."""
    yield step
    for inner in getattr(step, "transforms", ()) if is_from_library(step) else ():
        yield from nested_steps(inner)


def is_v2(step: Any) -> bool:
    """Whether it is one of torchvision's v2 transforms or derives from one, and so takes annotations too."""
    return any(base.__module__.startswith("torchvision.transforms.v2") for base in type(step).__mro__)


@dataclass(frozen=True, repr=False)
class TorchFunction(Op):
    """Calls steps one after another. With `processes`, those that may not be thread-safe run in workers."""

    steps: tuple[Any, ...]
    processes: bool = False
    colour_step: str = ""  # a later step that reads the result's colours, and would take an array to be RGB

    takes_pictures = True

    @property
    def draws_position(self) -> bool:  # type: ignore[override]
        return any(re.search(RANDOM_GEOMETRY, name) for name in self._library_names)

    @property
    def moves_pixels(self) -> bool:  # type: ignore[override]
        return any(map(_is_geometric, self._nested))

    @property
    def takes_annotations(self) -> bool:
        """Whether it must be given an image's annotations, and moves them itself."""
        may_move = [step for step in self.steps if any(map(_may_move, nested_steps(step)))]
        return bool(may_move) and all(is_v2(step) or takes_target(step) for step in may_move)

    def attach(self, column: Column, step: RandomStep) -> Column:
        column = _as_expected(column, step)
        call = _StepCalls(self, column.field)
        function = FunctionColumn(column, self._apply(call), step)
        if len(column):
            results = [values[0] for values in islice(trials(len(column), function.values), SIZE_TRIALS)]
            function.field = self._field_of(results, column.field, function.field)
        return function

    def attach_annotated(self, columns: Mapping[str, Column], step: RandomStep) -> dict[str, Column]:
        """The results for an image, which is the first of the columns, and for its annotations and their entries."""
        image, *others = columns
        if points := [name for name in others if columns[name].field.kind == "points"]:
            raise Error(f"it has no built-in op, so {listed(points)} cannot follow. Leave that out with ds.select.")
        columns = {**columns, image: _as_expected(columns[image], step)}
        fields = {name: column.field for name, column in columns.items()}
        results = map_samples(columns, self._apply(_AnnotatedCalls(self, fields)))
        for name, column in results.items():
            given, found = fields[name], column.field
            if name == image:
                column.field = _of_any_size(found)
            else:
                sized = 0 if given.kind == "mask" else len(given.shape) - 1  # axes whose size no step changes
                shape = (*[None] * (len(given.shape) - sized), *given.shape[len(given.shape) - sized :])
                column.field = given.replace(dtype=found.dtype, shape=shape)
        return results

    def _apply(self, call: "_StepCalls") -> Apply:
        names = list(map(library_name, self._nested))
        # These draw from Python's global generator, which only a worker process can seed.
        is_unseeded = any(re.match(r"timm\..*(Rand|Aug)", name) or name == "RandomOrder" for name in names)
        is_safe = not is_unseeded and all(name not in ("", "Lambda") for name in names)
        return Apply(call, threads=is_safe, processes=is_unseeded or (self.processes and not is_safe))

    def _field_of(self, results: list[Any], given: Field, found: Field) -> Field:
        shapes = {np.shape(result) for result in results}
        if found.kind != "image" or len(shapes) > 1:
            return _of_any_size(found) if found.kind == "image" else found
        shape = shapes.pop()
        size = AxisOrder.of(found).split(shape, 1)[:2]
        is_stated = bool(library_name(last := self.steps[-1])) and np.array_equal(getattr(last, "size", ()), size)
        return found.replace(shape=shape) if is_stated else found

    @property
    def _nested(self) -> list[Any]:
        return [inner for step in self.steps for inner in nested_steps(step)]

    @property
    def _library_names(self) -> list[str]:
        return [type(step).__name__ for step in self._nested if is_from_library(step)]

    def __repr__(self) -> str:
        return "+".join(map(step_name, self.steps))


def _is_geometric(step: Any) -> bool:
    return bool(re.search(f"{GEOMETRY}|AugMix|Flip|Rotat|Affine|Perspective", step_name(step), re.IGNORECASE))


def _may_move(step: Any) -> bool:
    """A user's own class may do anything to what it is given."""
    is_users = not library_name(step) or library_name(step) == "Lambda"
    return _is_geometric(step) or (is_users and (is_v2(step) or takes_target(step)))


def _is_for_pillow(field: Field) -> bool:
    order = AxisOrder.if_clear(field)
    return order is not None and field.dtype == np.uint8 and not order.channels_first


def _as_expected(column: Column, step: RandomStep) -> Column:
    """Pictures that Pillow cannot hold become tensors, whose channels come first."""
    field = column.field
    if not field.is_numeric:
        raise Error("it needs images. For files that are still encoded, put bl.Decode() first.")
    return ChannelsFirst().attach(column, step) if field.kind == "image" and not _is_for_pillow(field) else column


def _of_any_size(field: Field) -> Field:
    order = AxisOrder.of(field)
    return field.replace(shape=order.join(None, None, order.split(field.shape, 1)[2]))


def _as_array(value: Any, colour_step: str) -> Any:
    if colour_step and isinstance(value, Image.Image) and value.mode in ("HSV", "YCbCr", "LAB", "CMYK"):
        raise Error(
            f"it gives a {value.mode} image, which {colour_step} would take to be RGB. Keep the steps that work in "
            f"{value.mode} together, as one function: transforms.Lambda(transforms.Compose([...]))."
        )
    if isinstance(value, Image.Image) and value.mode in ("P", "1"):  # as an array it would be the palette's indices
        value = value.convert("RGB" if value.mode == "P" else "L")
    if not isinstance(value, list | tuple):
        return np.asarray(value)
    arrays = list(map(np.asarray, value))
    if len({array.shape for array in arrays}) > 1:
        raise Error('it gives pictures of several sizes. Make each a field: ds.views("image", big=..., small=...).')
    return np.stack(arrays)


class _StepCalls:
    """A function from an array of the field `image` to the result of the steps."""

    def __init__(self, op: TorchFunction, image: Field) -> None:
        self.steps, self.colour_step, self.is_for_pillow = op.steps, op.colour_step, _is_for_pillow(image)
        self.__name__ = repr(op)

    def __call__(self, pixels: Any) -> Any:
        value = self._image(pixels)
        for step in self.steps:
            value = step(value, None)[0] if takes_target(step) else step(value)
        return _as_array(value, self.colour_step)

    def _image(self, pixels: Any) -> Any:
        if self.is_for_pillow:
            return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
        return sys.modules["torch"].from_numpy(pixels)


class _AnnotatedCalls(_StepCalls):
    """The same on a sample of an image and its annotations. The target is a lone mask, or else a dict."""

    def __init__(self, op: TorchFunction, fields: Mapping[str, Field]) -> None:
        self.image, *self.names = fields
        super().__init__(op, fields[self.image])
        self.kinds = {name: field.kind for name, field in fields.items()}
        self.is_lone_mask = [(fields[name].kind, len(fields[name].shape)) for name in self.names] == [("mask", 2)]

    def __call__(self, sample: Any) -> Any:
        import torch
        from torchvision import tv_tensors

        pixels = sample[self.image]
        image, target = self._image(pixels), {}
        size = pixels.shape[:2] if self.is_for_pillow else pixels.shape[1:]
        for name in self.names:
            values = torch.from_numpy(sample[name]) if isinstance(sample[name], np.ndarray) else sample[name]
            if self.kinds[name] == "boxes":
                values = tv_tensors.BoundingBoxes(values, format="XYXY", canvas_size=size)
            target[name] = tv_tensors.Mask(values) if self.kinds[name] == "mask" else values
        entries = {name: values for name, values in target.items() if type(values) is torch.Tensor}
        if "labels" in entries:
            target["labels"] = entries.pop("labels").as_subclass(_traced_labels())
            target["labels"].places = torch.arange(len(target["labels"]))
        given: Any = target[self.names[0]] if self.is_lone_mask else target
        if self.is_lone_mask and self.is_for_pillow and not any(map(is_v2, self.steps)):
            given = Image.fromarray(mask if (mask := given.numpy()).dtype == np.uint8 else mask.astype(np.int32))
        for step in self.steps:
            image, given = step(image, given) if is_v2(step) or takes_target(step) else (step(image), given)
        target = {self.names[0]: given} if self.is_lone_mask else given
        if (places := getattr(target.get("labels"), "places", None)) is not None:
            target |= {name: values[places] for name, values in entries.items() if target.get(name, values) is values}
        return {self.image: _as_array(image, self.colour_step)} | {
            name: np.asarray(target[name]) for name in self.names
        }


@functools.cache
def _traced_labels() -> Any:
    """Detection scripts drop only the labels with a box. These show which are left, so that other entries follow."""
    import torch

    class TracedLabels(torch.Tensor):  # type: ignore[misc]
        places: Any = None

        def __getitem__(self, index: Any) -> Any:
            kept: Any = super().__getitem__(index)
            kept.places = None if self.places is None or self.ndim != 1 else self.places[index]
            return kept

    return TracedLabels
