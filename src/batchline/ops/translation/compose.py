"""Turning a list of steps into ops, while keeping track of what torchvision would be holding between them."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

import batchline as bl  # for the ops that hold others, which translate them in turn
from batchline.core.column import Column
from batchline.core.errors import Error
from batchline.core.field import Field
from batchline.core.hashing import RandomStep
from batchline.core.views import Retyped
from batchline.ops.array import Cast
from batchline.ops.base import Op
from batchline.ops.functions.apply import as_op
from batchline.ops.image.fields import AxisOrder
from batchline.ops.image.geometry import CenterCrop, Resize
from batchline.ops.image.values import ChannelsFirst, Normalize
from batchline.ops.translation.equivalents import equivalent, library_name, resizing
from batchline.ops.translation.functions import TorchFunction, step_name
from batchline.ops.translation.wrappers import TracedImage, is_translated, traced

TO_TENSOR = ("ToImage", "PILToTensor", "timm.MaybePILToTensor")
TO_SCALED_TENSOR = ("ToTensor", "timm.MaybeToTensor")
ALWAYS_SO = ("ToPureTensor", "ClampBoundingBoxes")  # of arrays, and of boxes after any op
NEED_TENSORS = ("GaussianNoise", "LinearTransformation", "ToDtype", "ConvertImageDtype", "timm.RandomErasing")
IGNORE_COLOURS = "Resize|Crop|Pad|Flip|Rotation|Affine|Perspective|Tensor|ToImage"
REFUSED = {
    "UniformTemporalSubsample": "Choose the frames with bl.VideoClip(frames, stride) instead.",
    "ConvertBoundingBoxFormat": "Boxes are always left, top, right, bottom. Convert them last, in a function.",
    "SanitizeKeyPoints": "Leave it out: a point that leaves the picture becomes invisible.",
    "ClampKeyPoints": "Leave it out: a point that leaves the picture becomes invisible.",
    **dict.fromkeys(
        ("timm.Mixup", "timm.FastCollateMixup"),
        "Write bl.Loader(..., batch_ops=[bl.RandomChoice([bl.MixUp(mixup_alpha), bl.CutMix(cutmix_alpha)])]), "
        "and give label_smoothing to the loss.",
    ),
    "SetClampingMode": "Leave it out: boxes are always clipped to the picture.",
}


class NotedOps(list[Op]):
    """Ops, with `notes` that say what became of each step that they stand for."""

    def __init__(self) -> None:
        self.notes: list[str] = []


class Translation:
    """Gathers the ops for some steps. `processes` is as in `TorchFunction`."""

    def __init__(self, *, processes: bool = False, on_pillow: bool = True) -> None:
        self.ops = NotedOps()
        self.notes = self.ops.notes
        self.processes, self.on_pillow = processes, on_pillow
        # These two wait as long as they can, to fuse with a Normalize and to leave the other ops their best layout.
        self.owes_layout = False
        self.scaling: Any = None  # the step that scales to floats from 0 to 1

    @classmethod
    def of_list(cls, transforms: Sequence[Any]) -> NotedOps:
        """The ops for a user's own list, in which a plain function takes NumPy arrays."""
        return cls()._of([each if is_translated(each) else as_op(each) for each in transforms])

    @classmethod
    def of_steps(cls, steps: Sequence[Any]) -> NotedOps:
        """The ops for the steps that a PyTorch dataset would call in its DataLoader's workers."""
        return cls(processes=True)._of(steps)

    def _of(self, steps: Sequence[Any]) -> NotedOps:
        for step in steps:
            self._add(step)
        self._settle()
        return self.ops

    def _add(self, step: Any) -> None:
        if isinstance(step, Op):
            return self._add_op(step)
        if (inner := _inner_steps(step)) is not None:
            for each in inner:
                self._add(each)
            return None
        if not callable(step):
            raise Error(f"A step of a Compose must be callable, not {step!r:.80}.")
        name = library_name(step)
        if name in ("MixUp", "CutMix") and _has_own_function(step):
            raise Error(f'A labels_getter cannot run here. Name the field: bl.{name}({step.alpha}, label="...").')
        if self.on_pillow and not re.search(IGNORE_COLOURS, name):
            self._require_rgb(step)
        if self._add_conversion(step, name) or self._add_choice(step, name):
            return None
        if name in REFUSED:
            raise Error(f"{name} cannot run here. {REFUSED[name]}")
        if (ops := equivalent(step, on_pillow=self.on_pillow)) is None:
            return self._add_function(step)
        self._settle_scaling()
        self.ops += ops
        is_function = any(isinstance(op, bl.Apply) for outer in ops for op in getattr(outer, "ops", ()))
        return self._note(step, is_function)

    def _require_rgb(self, step: Any) -> None:
        """Between ops an image is an array, which has lost Pillow's mode."""
        for place, op in enumerate(self.ops):
            if isinstance(op, TorchFunction) and not op.colour_step:
                self.ops[place] = replace(op, colour_step=step_name(step))

    def _add_op(self, op: Op) -> None:
        self._settle()
        self.ops.append(op)
        self.on_pillow &= not isinstance(op, ChannelsFirst | Normalize)
        self.notes.append(f"{op.name} (Python function)" if isinstance(op, bl.Apply) else type(op).__name__)

    def _add_function(self, step: Any) -> None:
        if library_name(step) in NEED_TENSORS:
            self._to_tensor()
        self._settle()
        self.on_pillow |= library_name(step) == "ToPILImage"
        last = self.ops[-1] if self.ops else None
        before = self.ops.pop().steps if isinstance(last, TorchFunction) else ()  # type: ignore[attr-defined]
        self.ops.append(TorchFunction((*before, step), self.processes))
        self._note(step, is_function=True)

    def _add_conversion(self, step: Any, name: str) -> bool:
        """Add a step that changes the type or the scale, if it is one that ops can do."""
        if name in TO_TENSOR + TO_SCALED_TENSOR:
            self._to_tensor()
            self.scaling = step if name in TO_SCALED_TENSOR else self.scaling
        elif name in ("ToDtype", "ConvertImageDtype"):
            if not self._add_dtype(step, getattr(step, "scale", True)):
                return False
        elif name == "Normalize":
            self._to_tensor()
            self.ops.append(_ScaleAndNormalize(self.scaling, step, self.processes))
            self.scaling = None
        elif name == "ToPILImage" and step.mode is None and self._holds_bytes():
            self.owes_layout, self.on_pillow = False, True
            self.ops.append(_UnlessAlready(_is_pillow_array, TorchFunction((step,))))
        elif name == "RGB":
            self._settle_scaling()
            self.ops.append(_UnlessAlready(_has_three_channels, TorchFunction((step,))))
        elif name == "ImageClassification":  # what a pretrained model's `weights.transforms()` gives
            self._settle_scaling()
            options = resizing(step.interpolation, self.on_pillow, step.antialias)
            self.ops += [Resize(step.resize_size[0], **options), CenterCrop(step.crop_size[0])]
            self._to_tensor()
            self.ops.append(_ScaleAndNormalize(step, step, self.processes))
        elif name not in ALWAYS_SO and not (name == "ConvertBoundingBoxFormat" and "XYXY" in str(step.format)[-4:]):
            return False
        self._note(step)
        return True

    def _add_dtype(self, step: Any, scales: bool) -> bool:
        by_kind = step.dtype if isinstance(step.dtype, dict) else {"Image": step.dtype}
        by_kind = {getattr(kind, "__name__", kind): dtype for kind, dtype in by_kind.items()}
        by_kind = {kind: dtype and str(dtype).removeprefix("torch.") for kind, dtype in by_kind.items()}
        dtype = by_kind.get("Image", by_kind.get("Tensor", by_kind.get("others")))
        if dtype == "bfloat16":
            raise Error('NumPy has no bfloat16. Write torch.float32 here, and bl.Loader(..., dtype="bfloat16").')
        if by_kind.get("others") or by_kind.keys() - {"Image", "Tensor", "Video", "Mask", "others"}:
            return False
        is_for_bytes = scales and dtype == "uint8" and self._holds_bytes()
        if dtype and not (dtype.startswith("float") or is_for_bytes):
            return False
        if mask_dtype := by_kind.get("Mask"):
            self.ops.append(_CastMasks(mask_dtype))
        if dtype is None:
            return True
        self._to_tensor()
        if is_for_bytes:
            self.ops.append(_UnlessAlready(_is_bytes, TorchFunction((step,))))
        elif scales:
            self.scaling = step
        if not is_for_bytes and not (scales and dtype == "float32"):
            self._settle_scaling()
            self.ops.append(Cast(dtype))
        return True

    def _holds_bytes(self) -> bool:
        """Unless the field itself is of another type."""
        return self.scaling is None and not any(isinstance(op, _ScaleAndNormalize | Cast) for op in self.ops)

    def _add_choice(self, step: Any, name: str) -> bool:
        if name not in ("RandomApply", "RandomChoice"):
            return False
        branches = [list(step.transforms)] if name == "RandomApply" else [[each] for each in step.transforms]
        ops = [Translation(processes=self.processes, on_pillow=self.on_pillow)._of(steps) for steps in branches]
        has_function = any(isinstance(op, TorchFunction) for branch in ops for op in branch)
        if has_function and (TorchFunction((step,)).takes_annotations or TorchFunction((step,)).moves_pixels):
            return False  # only as a whole can it be given the annotations
        if not any(ops):
            return False
        if any(op == _LAYOUT for branch in ops for op in branch):  # the rows of the other branches must match
            self._to_tensor()
            self._settle()
        elif has_function:
            self._settle()
        self._settle_scaling()
        self.ops.append(bl.RandomApply(ops[0], step.p) if name == "RandomApply" else bl.RandomChoice(ops, step.p))
        self.notes.append(f"{name}({', '.join(note for branch in ops for note in branch.notes)})")
        return True

    def _to_tensor(self) -> None:
        self.owes_layout, self.on_pillow = True, False

    def _settle_scaling(self) -> None:
        if self.scaling is not None:
            self.ops.append(_ScaleAndNormalize(self.scaling, None, self.processes))
        self.scaling = None

    def _settle(self) -> None:
        self._settle_scaling()
        if self.owes_layout:
            # It fuses with a Normalize only if it comes next to that, and not after a RandomErasing.
            is_normalize = [isinstance(op, _ScaleAndNormalize) for op in self.ops]
            place = len(is_normalize) - is_normalize[::-1].index(True) if any(is_normalize) else len(self.ops)
            is_safe = not any(isinstance(op, TorchFunction | bl.Apply | _UnlessAlready) for op in self.ops[place:])
            self.ops.insert(place if is_safe else len(self.ops), _LAYOUT)
        self.owes_layout = False

    def _note(self, step: Any, is_function: bool = False) -> None:
        self.notes.append(step_name(step) + " (Python function)" * is_function)


def _inner_steps(step: Any) -> Sequence[Any] | None:
    if library_name(step) == "Compose":
        return list(step.transforms)
    if type(step).__module__.startswith("torch.nn") and type(step).__name__ in ("Sequential", "Identity"):
        return list(step) if type(step).__name__ == "Sequential" else []
    result = None if library_name(step) else traced(step)
    if isinstance(result, list):
        _refuse_views(step, result)
    return None if result is None else [call.transform for call in result.calls]


def _has_own_function(step: Any) -> bool:
    held = [value for value in vars(step).values() if callable(value)]
    return any(not getattr(inspect.getmodule(value), "__name__", "").startswith("torch") for value in held)


def _refuse_views(step: Any, results: list[TracedImage]) -> NoReturn:
    chains = [", ".join(f"transform.{call.attribute}" for call in result.calls) for result in results]
    counted = {f"[{chain}]" if ", " in chain else chain: chains.count(chain) for chain in chains}
    stacks = [f"({count}, {chain})" if count > 1 else chain for chain, count in counted.items()]
    views = [f"view{number}={stack}" for number, stack in enumerate(stacks)]
    raise Error(f'{step_name(step)} makes {len(results)} views. Write ds.views("image", {", ".join(views)}).')


def _is_no_picture(field: Field) -> bool:
    return field.kind != "image" and AxisOrder.if_clear(field) is None


def _is_bytes(field: Field) -> bool:
    return bool(field.dtype == np.uint8)


def _is_pillow_array(field: Field) -> bool:
    return _is_bytes(field) and not field.channels_first


def _has_three_channels(field: Field) -> bool:
    return AxisOrder.of(field).split(field.shape, 1)[2] == 3


@dataclass(frozen=True, repr=False)
class _UnlessAlready(Op):
    """An op for the fields that need it."""

    is_done: Callable[[Field], bool]
    op: Op

    takes_pictures = True

    def attach(self, column: Column, step: RandomStep) -> Column:
        return column if self.is_done(column.field) else self.op.attach(column, step)

    def __repr__(self) -> str:
        return repr(self.op)


_LAYOUT = _UnlessAlready(_is_no_picture, ChannelsFirst())


@dataclass(frozen=True, repr=False)
class _ScaleAndNormalize(Op):
    """A step that scales to floats, a Normalize, or both at once."""

    scaling: Any
    normalize: Any
    processes: bool

    takes_pictures = True

    def attach(self, column: Column, step: RandomStep) -> Column:
        field, steps = column.field, tuple(each for each in (self.scaling, self.normalize) if each is not None)
        if _is_no_picture(field):  # such as a stack of crops
            return TorchFunction(steps, self.processes).attach(column, step)
        mean, std = (np.ravel(getattr(self.normalize, *pair)).astype(float) for pair in (("mean", 0), ("std", 1)))
        is_wide = field.dtype.kind in "iu" and field.dtype != np.uint8
        if is_wide and self.scaling is not None and library_name(self.scaling) not in TO_SCALED_TENSOR:
            mean, std = mean * np.iinfo(field.dtype).max, std * np.iinfo(field.dtype).max
        if self.normalize is None and field.dtype.kind == "f":
            return Cast("float32").attach(column, step)
        return Normalize(mean, std).attach(column, step)

    def __repr__(self) -> str:
        return step_name(self.scaling if self.normalize is None else self.normalize)


@dataclass(frozen=True)
class _CastMasks(Op):
    """Leaves an image as it is, and casts the masks that follow it."""

    dtype: str

    takes_annotations = True

    def attach(self, column: Column, step: RandomStep) -> Column:
        return column

    def attach_annotated(self, columns: Mapping[str, Column], step: RandomStep) -> dict[str, Column]:
        masks = {name: column for name, column in columns.items() if column.field.kind == "mask"}
        cast = {name: Cast(self.dtype).attach(column, step) for name, column in masks.items()}
        return {name: Retyped(cast[name], masks[name].field.replace(dtype=np.dtype(self.dtype))) for name in masks}
