"""Seeing through a user's class that only passes its input on to the transforms that it holds, as presets do."""

import dis
import inspect
import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from batchline.ops.base import Op

LIBRARIES = ("torchvision.transforms", "timm.data")


class TracedCall(NamedTuple):
    """One transform that a wrapper calls, and the attribute that holds it."""

    attribute: str
    transform: Any


class TracedImage:
    """Stands for an image, and lists what it has been through."""

    def __init__(self, *calls: TracedCall) -> None:
        self.calls = calls

    def __bool__(self) -> bool:
        raise TypeError


_TARGET = TracedImage()


def is_from_library(transform: Any) -> bool:
    """Whether the class of this object is torchvision's or timm's, or derives from one of theirs."""
    return any(base.__module__.startswith(LIBRARIES) for base in type(transform).__mro__)


def takes_target(transform: Any) -> bool:
    """Whether it is called as `transform(image, target)`, as in torchvision's detection and segmentation scripts."""
    try:
        second = list(inspect.signature(getattr(transform, "forward", transform)).parameters.values())[1]
    except (TypeError, ValueError, IndexError):
        return False
    is_required = second.default is second.empty and second.kind == second.POSITIONAL_OR_KEYWORD
    return is_required or second.name in ("target", "targets", "mask")


def traced(wrapper: Any) -> TracedImage | list[TracedImage] | None:
    """The transforms behind a wrapper's result, or behind each of its results. None if it does anything else."""
    method = getattr(type(wrapper), "forward", None) or getattr(type(wrapper), "__call__", None)  # noqa: B004
    if not isinstance(method, FunctionType) or method.__closure__ or not _uses_only_self(method.__code__):
        return None
    has_target = takes_target(wrapper)
    try:
        result = method(_Attributes(wrapper), TracedImage(), *[_TARGET] * has_target)
        if has_target:
            result, target = result
            if target is not _TARGET:
                return None
    except Exception:  # it did something with the image
        return None
    images = list(result) if isinstance(result, list | tuple) else [result]
    if not images or not all(isinstance(image, TracedImage) and _begins_with_transform(image) for image in images):
        return None
    return images if isinstance(result, list | tuple) else images[0]


def _begins_with_transform(image: TracedImage) -> bool:
    """Any other callable may want the NumPy array that it gets today."""
    first = image.calls[0].transform if image.calls else None
    return first is not None and (is_from_library(first) or takes_target(first))


def _uses_only_self(code: CodeType) -> bool:
    """Code that can reach nothing else cannot toss a coin, so one call shows what every call does."""
    return all(
        not (step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval != "range")
        and step.opname not in ("IMPORT_NAME", "STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR")
        for step in dis.get_instructions(code)
    ) and all(_uses_only_self(inner) for inner in code.co_consts if isinstance(inner, CodeType))


class _Attributes:
    """Stands for the wrapper. It has its whole numbers, and a recorder for each of its transforms."""

    def __init__(self, wrapper: Any) -> None:
        self.__wrapper = wrapper

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__wrapper, name)
        if isinstance(value, list | tuple):
            return [_recorder(f"{name}[{number}]", item) for number, item in enumerate(value)]
        return value if value is None or type(value) is int else _recorder(name, value)


def _recorder(attribute: str, transform: Any) -> Callable[..., Any]:
    def record(image: TracedImage, *target: Any) -> Any:
        if image is _TARGET or any(item is not _TARGET for item in target):
            raise TypeError
        result = TracedImage(*image.calls, TracedCall(attribute, transform))
        return (result, *target) if target else result

    if not callable(transform) or inspect.ismethod(transform):
        raise TypeError
    return record


def is_translated(transform: Any) -> bool:
    """Whether this is one of torchvision's or timm's transforms, or a plain holder of some."""
    if "torchvision" not in sys.modules or isinstance(transform, Op):
        return False
    if type(transform).__name__ == "Sequential" and type(transform).__module__.startswith("torch."):
        return any(map(is_translated, transform))
    return is_from_library(transform) or traced(transform) is not None
