"""Checking a loader's fields against a model's inputs."""

import difflib
import inspect
from collections.abc import Mapping
from typing import Any

from batchline.core.errors import Error, listed
from batchline.loader.loader import Loader


def check_inputs(loader: Loader, model: Any) -> list[str]:
    """Check that a loader's batches have the inputs that `model` takes, and return their names.

    It raises if an input is missing or looks misspelt.

    `model` is a PyTorch module, a Keras model with named inputs, or a function. No data is read.

    >>> loader = bl.Loader(bl.Dataset({"face": [1], "voice": [2], "label": [0]}), 1)
    >>> bl.check_inputs(loader, lambda face, voice: face + voice)
    ['face', 'voice']
    """
    inputs, takes_any = _inputs(model)
    names = loader.names
    spare = {name.lower(): name for name in names if name not in inputs}
    problems = []
    for name, is_required in inputs.items():
        if name in names:
            continue
        # An optional input is often left out on purpose, so only a near miss counts against it.
        if close := difflib.get_close_matches(name.lower(), spare, n=1, cutoff=0.6 if is_required else 0.85):
            field = spare[close[0]]
            fix = f'ds.rename({field}="{name}")' if field in loader.dataset.fields else f"call the input {field!r}"
            problems.append(f"{name!r} is missing; if {field!r} is meant, {fix}")
        elif is_required:
            problems.append(f"{name!r} is missing")
    if problems:
        raise Error(f"The model takes {listed(inputs)}, and a batch has {listed(names)}: {'. '.join(problems)}.")
    return [name for name in names if takes_any or name in inputs]


def _inputs(model: Any) -> tuple[dict[str, bool], bool]:
    """Whether each input is required, and whether the model takes other names too."""
    if any(base.__module__.startswith("keras.") for base in type(model).__mro__):
        if not getattr(model, "inputs", None):
            raise Error("This Keras model has no named inputs. Build it from keras.Input(..., name=...).")
        given = getattr(model, "input", None)
        names = given if isinstance(given, Mapping) else [tensor.name for tensor in model.inputs]
        return dict.fromkeys(names, True), False
    # DistributedDataParallel and torch.compile wrap a model in a `forward(*args, **kwargs)` of their own.
    while type(model).__module__.startswith("torch.") and hasattr(model, "named_children"):
        inner = [child for name, child in model.named_children() if name in ("module", "_orig_mod")]
        if not inner:
            break
        model = inner[0]
    if not callable(model):
        raise Error(f"check_inputs takes a loader and then a model or function, not {model!r:.80}.")
    parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
    named = {p.name: p.default is p.empty for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    return named, any(p.kind == p.VAR_KEYWORD for p in parameters)
