"""The built-in op that does what one of torchvision's or timm's steps does, where there is one."""

import copy
import inspect
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageFilter, ImageOps

import batchline as bl  # for the ops that hold others, which translate them in turn
from batchline.core.errors import Error
from batchline.core.field import Field
from batchline.ops.base import Op
from batchline.ops.functions.apply import Apply
from batchline.ops.image.detection import PadImage
from batchline.ops.image.fields import AxisOrder
from batchline.ops.image.policies import TimmRandAugment
from batchline.ops.image.policy_tables import TIMM_CHANGES

SAME_NAMES = """AutoAugment CenterCrop ColorJitter CutMix GaussianBlur Grayscale MixUp RandAugment RandomAdjustSharpness
    RandomAffine RandomAutocontrast RandomCrop RandomEqualize RandomErasing RandomGrayscale RandomHorizontalFlip
    RandomIoUCrop RandomPerspective RandomPosterize RandomResize RandomResizedCrop RandomRotation RandomShortestSize
    RandomSolarize RandomVerticalFlip RandomZoomOut Resize SanitizeBoundingBoxes ScaleJitter TrivialAugmentWide"""


class NoEquivalentError(Error):
    """The step has an argument that the op has not."""


def library_name(step: Any) -> str:
    """The name of torchvision's own class, "timm." and that of timm's, or "" for any other, subclasses included."""
    kind = type(step)
    if kind.__module__.startswith("timm.data"):
        return f"timm.{kind.__name__}"
    return kind.__name__ if kind.__module__.startswith("torchvision.transforms") else ""


def equivalent(step: Any, *, on_pillow: bool) -> list[Op] | None:
    """The ops for a step, or None. `on_pillow` is whether the step would get a Pillow image, and not a tensor."""
    name = library_name(step)
    try:
        if name == "Pad" or name in SAME_NAMES.split():
            return [_with_same_arguments(step, name, on_pillow)]
        if name == "timm.RandomResizedCropAndInterpolation":
            modes = step.interpolation if isinstance(step.interpolation, list | tuple) else [step.interpolation]
            crops = [bl.RandomResizedCrop(step.size, step.scale, step.ratio, **resizing(m, on_pillow)) for m in modes]
            return [crops[0] if len(crops) == 1 else bl.RandomChoice(crops)]
        translate = _BY_NAME.get(name) if name else _RECIPES_OWN.get(type(step).__name__)
        return translate(step) if translate else None
    except Error:  # such as an interpolation that only the library has
        return None


def _with_same_arguments(step: Any, name: str, on_pillow: bool) -> Op:
    kind: Any = PadImage if name == "Pad" else getattr(bl, name)
    given = {key: getattr(step, key, None) for key in inspect.signature(type(step)).parameters}
    given.pop("labels_getter", None)  # every entry of a dropped box goes with it, and mixing finds the labels by itself
    if "antialias" in given:
        given |= resizing(step.interpolation, on_pillow, step.antialias)
    if name == "RandomCrop":
        padding: Any = step.padding or 0
        is_v2 = ".v2." in type(step).__module__  # which holds left, right, top, bottom
        given["padding"] = [padding[side] for side in (0, 2, 1, 3)] if padding and is_v2 else padding
    elif name == "RandomErasing" and step.value is None:
        given["value"] = "random"
    elif name == "RandomIoUCrop":
        given["sampler_options"] = step.options
    elif name == "AutoAugment":  # whose table of policies may have been edited
        _require(*([v for v in vars(each).values() if isinstance(v, list)] for each in (step, type(step)(**given))))
    _require(given.keys() - inspect.signature(kind).parameters.keys(), set())
    op: Op = kind(**given)
    return op


def _require(found: Any, wanted: Any) -> None:
    if found != wanted:
        raise NoEquivalentError


def resizing(interpolation: Any, on_pillow: bool, antialias: bool | None = True) -> dict[str, Any]:
    """Pillow always antialiases, and its nearest neighbour is PyTorch's exact one."""
    mode = getattr(interpolation, "value", interpolation)
    mode = "nearest" if mode == 0 else mode
    return {
        "interpolation": "nearest-exact" if on_pillow and mode == "nearest" else mode,
        "antialias": on_pillow or bool(antialias),
    }


@dataclass(frozen=True)
class RandomChannelPermutation(Op):
    """Put each image's channels in a random order."""

    is_random = keeps_lengths = takes_pictures = True

    def apply(self, batch: Any, field: Field, seeds: Any) -> Any:
        for pixels, seed in zip(AxisOrder.of(field).channels_last(batch), seeds, strict=True):
            planes = np.moveaxis(pixels, -1, 0)
            for plane, values in zip(planes, planes[np.random.default_rng(seed).permutation(len(planes))], strict=True):
                plane[...] = values
        return batch


def _photometric_distortion(step: Any) -> list[Op]:
    brightness, contrast, saturation, hue = (
        bl.RandomApply([bl.ColorJitter(**{name: getattr(step, name)})], step.p)
        for name in ("brightness", "contrast", "saturation", "hue")
    )
    orders = bl.RandomChoice([[contrast, saturation, hue], [saturation, hue, contrast]])
    return [brightness, orders, bl.RandomApply([RandomChannelPermutation()], step.p)]


def _timm_erasing(step: Any) -> list[Op]:
    _require((step.min_count, step.max_count, step.rand_color), (1, 1, False))
    ratio = [math.exp(bound) for bound in step.log_aspect_ratio]
    return [
        bl.RandomErasing(step.probability, (step.min_area, step.max_area), ratio, "random" if step.per_pixel else 0)
    ]


def _timm_rand_augment(step: Any) -> list[Op]:
    def settings(op: Any) -> dict[str, Any]:
        resample = op.kwargs["resample"]
        is_random = isinstance(resample, list | tuple) and sorted(resample) == [2, 3]  # bilinear or bicubic
        return {
            "magnitude": op.magnitude,
            "magnitude_std": op.magnitude_std,
            "magnitude_max": op.magnitude_max,
            "p": op.prob,
            "interpolation": "random" if is_random else "nearest" if resample == 0 else resample,
            "fill": op.kwargs["fillcolor"],
            "translate_pct": op.hparams.get("translate_pct", 0.45),
        }

    _require(step.choice_weights is None and len(step.ops) > 0, True)
    for op in step.ops:
        _require(library_name(op) == "timm.AugmentOp" and op.name in TIMM_CHANGES, True)
        _require(settings(op), settings(step.ops[0]))
    return [TimmRandAugment([op.name for op in step.ops], num_layers=step.num_layers, **settings(step.ops[0]))]


_BY_NAME: dict[str, Callable[[Any], list[Op]]] = {
    "RandomInvert": lambda step: [bl.RandomApply([bl.Invert()], step.p)],
    "RandomChannelPermutation": lambda _: [RandomChannelPermutation()],
    "RandomPhotometricDistort": _photometric_distortion,
    "timm.RandomErasing": _timm_erasing,
    "timm.RandAugment": _timm_rand_augment,
}


# Well-known recipes define these classes themselves, and users copy them. A name proves nothing, so each is tried.

_PROBE = (np.arange(5 * 7 * 3) * 37 % 256).astype(np.uint8).reshape(5, 7, 3)


def _require_result(step: Any, attributes: dict[str, Any], expected: Any) -> None:
    """Raise unless a copy of the step with these attributes, which must be all that it has, gives that picture."""
    _require(vars(step).keys(), attributes.keys())
    vars(trial := copy.copy(step)).update(attributes)
    state = random.getstate()
    try:
        results = [np.asarray(trial(Image.fromarray(_PROBE))) for _ in range(8)]
    except Exception as error:
        raise NoEquivalentError from error
    finally:
        random.setstate(state)
    _require(all(np.array_equal(result, expected) for result in results), True)


def _dino_solarization(step: Any) -> list[Op]:
    _require_result(step, {"p": 0}, _PROBE)
    _require_result(step, {"p": 1}, ImageOps.solarize(Image.fromarray(_PROBE)))
    return [bl.RandomSolarize(128, step.p)]


@dataclass(frozen=True)
class PillowBlur:
    """Pillow's blur is made of boxes, so `bl.GaussianBlur` is not the same. This is seeded, and thread-safe."""

    least: float
    most: float

    def __call__(self, picture: Image.Image, rng: np.random.Generator) -> Image.Image:
        return picture.filter(ImageFilter.GaussianBlur(rng.uniform(self.least, self.most)))


def _dino_blur(step: Any) -> list[Op]:
    radii = {"radius_min": 0.75, "radius_max": 0.75}
    _require_result(step, {"prob": -1} | radii, _PROBE)
    _require_result(step, {"prob": 1} | radii, Image.fromarray(_PROBE).filter(ImageFilter.GaussianBlur(0.75)))
    blur = Apply(PillowBlur(step.radius_min, step.radius_max), pil=True, rng=True, threads=True)
    return [bl.RandomApply([blur], step.prob)]


def _pad_if_smaller(step: Any) -> list[Op]:
    _require({name for name in vars(step) if name[0] != "_"}, {"training", "size", "fill"})
    _require(isinstance(step.fill, dict), True)
    trial = copy.copy(step)
    trial.size, trial.fill = 6, {"others": [9.0]}
    _require_result(trial, vars(trial), np.pad(_PROBE, [(0, 1), (0, 0), (0, 0)], constant_values=9))
    return [bl.PadIfSmaller(step.size, step.fill)]


_RECIPES_OWN = {"Solarization": _dino_solarization, "GaussianBlur": _dino_blur, "PadIfSmaller": _pad_if_smaller}
