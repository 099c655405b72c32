"""Ops and callables named on the command line."""

import ast
import importlib
import os
import re
import runpy
import sys
from collections.abc import Callable
from typing import Any

import batchline
from batchline.codecs.media import MEDIA
from batchline.core.errors import Error, unknown_name
from batchline.core.field import main_field
from batchline.dataset.dataset import Dataset
from batchline.ops.base import Op

PHOTO_SIZE, SPEECH_RATE, CLIP_FRAMES = 224, 16_000, 16


def with_ops(ds: Dataset, texts: list[str]) -> Dataset:
    """Apply each `[field=]Op(arguments)` or `[field=]file.py:function` in turn."""
    usual = next(filter(None, (main_field(ds.fields, kind.name) for kind in MEDIA.values())), next(iter(ds.fields)))
    for text in texts:
        named = re.fullmatch(r"([^=(]+)=(.*)", text)
        field, step = (part.strip() for part in (named.groups() if named else (usual, text)))
        ds = ds.map(**{field: [load_function(step) if re.fullmatch(r"[^(]+:\w+", step) else _op(step)]})
    return ds


def batching_ops(ds: Dataset) -> list[str]:
    """Ops that make rows of any size, rate and channel count fit one batch."""
    ops = []
    for name, field in ds.fields.items():
        if field.kind == "image" and not field.is_dense:
            ops.append(f"{name}=Resize(({PHOTO_SIZE}, {PHOTO_SIZE}))")
        elif field.kind == "video" and not field.is_dense:
            ops += [f"{name}=VideoClip({CLIP_FRAMES})", f"{name}=Resize(({PHOTO_SIZE}, {PHOTO_SIZE}))"]
        elif field.kind == "audio":
            ops += [f"{name}=Mono()", f"{name}=Resample({SPEECH_RATE})"]
    return ops


def load_pipeline(text: str | None) -> Callable[[Dataset], Dataset]:
    """The function that `--pipeline` names. Without one, a dataset stays as it is."""
    if not text:
        return lambda ds: ds
    function = load_function(text)

    def prepare(ds: Dataset) -> Dataset:
        if not isinstance(prepared := function(ds), Dataset):
            raise Error(f"The function of --pipeline must return a Dataset, not {prepared!r:.60}.")
        return prepared

    return prepare


def load_function(text: str) -> Callable[..., Any]:
    """The user's own `file.py:function` or `module:function`."""
    place, _, name = text.rpartition(":")
    try:
        sys.path.insert(0, os.path.dirname(os.path.abspath(place)))  # as when Python runs a script
        names = runpy.run_path(place) if place.endswith(".py") else vars(importlib.import_module(place))
    except (OSError, ImportError, ValueError) as error:
        raise Error(f"{text!r} cannot be loaded: {error}. Name a function as file.py:name or module:name.") from error
    functions: dict[str, Callable[..., Any]] = {key: value for key, value in names.items() if callable(value)}
    if name not in functions:
        raise unknown_name(f"function in {place},", name, functions)
    return functions[name]


def _op(text: str) -> Op:
    text = text.removeprefix("bl.")
    name = text.partition("(")[0]
    if not _is_op(name):
        raise unknown_name("op", name, filter(_is_op, batchline.__all__))
    try:
        call = ast.parse(text if "(" in text else f"{text}()", mode="eval").body
        if not isinstance(call, ast.Call):
            raise ValueError("it is not one call")
        keywords = {keyword.arg or "": ast.literal_eval(keyword.value) for keyword in call.keywords}
        op: Op = getattr(batchline, name)(*map(ast.literal_eval, call.args), **keywords)
    except (SyntaxError, ValueError, TypeError) as error:
        raise Error(
            f"{text!r} is not an op with plain arguments, such as 'RandomCrop(32, padding=4)': {error}"
        ) from error
    return op


def _is_op(name: str) -> bool:
    value = getattr(batchline, name, None)
    return isinstance(value, type) and issubclass(value, Op)
