"""Guards for users' functions that call PyTorch or torchvision. Imported only if the program has imported PyTorch."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from batchline.core.errors import Error
from batchline.core.hashing import RandomStep
from batchline.core.rows import Keys, Rows

_FUNCTIONS = "rand randn randint randperm normal bernoulli binomial multinomial poisson"
_METHODS = "uniform_ normal_ random_ bernoulli_ exponential_ log_normal_ cauchy_ geometric_ bernoulli multinomial"
_RANDOM = {getattr(torch, name) for name in _FUNCTIONS.split()} | {getattr(torch.Tensor, n) for n in _METHODS.split()}
# PRIVATE API: torch.distributions draws Gamma, Beta and Dirichlet through these. Without them, `trial` raises.
_RANDOM |= {getattr(torch, name) for name in ("_standard_gamma", "_sample_dirichlet") if hasattr(torch, name)}
_RANDOM_LIKE = {torch.rand_like: torch.Tensor.uniform_, torch.randn_like: torch.Tensor.normal_}


class OwnGenerator(TorchFunctionMode):  # type: ignore[misc]
    """While active on a thread, PyTorch's random functions there draw from a generator seeded for the row in hand.

    They would otherwise use up the training loop's own generator, at moments that differ from run to run.
    """

    def __init__(self, step: RandomStep, rows: Rows, keys: Keys) -> None:
        super().__init__()
        self.step, self.rows, self.keys = step, rows, keys
        self.slot = 0  # the row in hand, which the caller moves on
        self._seeded_slot, self._seeds = -1, list[int]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not _uses_global_generator(func, args, kwargs):
            return func(*args, **kwargs)
        if func in _RANDOM_LIKE:
            kwargs.pop("generator", None)
            return _RANDOM_LIKE[func](torch.empty_like(*args, **kwargs), generator=self._generator())
        return func(*args, **kwargs | {"generator": self._generator()})

    def _generator(self) -> Any:
        if not self._seeds:
            self._seeds, self._own = self.step.seeds(self.rows, self.keys).tolist(), torch.Generator()
        if self._seeded_slot != self.slot:
            self._seeded_slot = self.slot
            self._own.manual_seed(self._seeds[self.slot])
        return self._own


def _uses_global_generator(func: Any, args: Any, kwargs: Mapping[str, Any]) -> bool:
    if (func not in _RANDOM and func not in _RANDOM_LIKE) or kwargs.get("generator") is not None:
        return False
    device = kwargs.get("device") or next((arg.device for arg in args if isinstance(arg, torch.Tensor)), "cpu")
    return bool(torch.device(device).type == "cpu")


def trial(call: Callable[[], Any], name: str) -> Any:
    """Make a function's first call, and raise for uses of PyTorch that would go wrong in silence. Undoes its draws."""
    for _ in range(2):  # a first call may build a model, whose initial weights are drawn only once
        with torch.random.fork_rng(devices=[]), refusing_arrays():
            with _GeneratorWatch() as watch:
                result = call()
            if watch.is_undisturbed():
                return result
    raise Error(
        f"{name} sets PyTorch's global generator, or draws from it in a way that takes no other, as dropout does. It "
        "belongs to the training loop. Use torch.rand and its like with no seeding: they follow the Loader's seed. "
        'To give two fields the same draws, write ds.map({("a", "b"): bl.Apply(transform, pil=True)}).'
    )


class _GeneratorWatch(TorchFunctionMode):  # type: ignore[misc]
    """Sees whether the global generator changes other than by the draws that `OwnGenerator` would take over."""

    def __init__(self) -> None:
        super().__init__()
        torch.rand(1, device="cpu")  # so that even the seed that it was last given makes a change
        self.state, self.has_changed = torch.get_rng_state(), False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not _uses_global_generator(func, args, kwargs):
            return func(*args, **kwargs)
        self.has_changed = not self.is_undisturbed()
        result = func(*args, **kwargs)
        self.state = torch.get_rng_state()
        return result

    def is_undisturbed(self) -> bool:
        return not self.has_changed and bool(torch.equal(self.state, torch.get_rng_state()))


def refusing_arrays() -> Any:
    """A context in which a torchvision transform raises if it is given a NumPy array, and passes over it."""
    return torch.nn.modules.module.register_module_forward_hook(_refuse_untouched_array)


def _refuse_untouched_array(module: Any, inputs: Any, output: Any) -> None:
    kind = type(module)
    is_transform = kind.__module__.startswith("torchvision.transforms") and not kind.__name__.startswith(
        ("To", "PILTo")
    )
    if is_transform and {*map(id, _pictures(inputs))} & {*map(id, _pictures(output))}:
        raise Error(
            f"torchvision's {kind.__name__} was given a NumPy array, which it returns untouched. Write "
            "bl.Apply(transform, pil=True), or convert the array first with torchvision.transforms.v2.ToImage()."
        )


def _pictures(value: Any) -> Iterator[Any]:
    if isinstance(value, np.ndarray) and value.ndim > 1:
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _pictures(item)
