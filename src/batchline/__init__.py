"""Open a machine-learning dataset where it lies, look at it, export it, and feed it to any framework."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Modules load at first use, so that a program pays only for what it calls.
_HOMES = {
    "core.column": "Column",
    "core.errors": "Error RecordError",
    "core.field": "Field",
    "dataset.dataset": "Dataset",
    "dataset.combine": "concat join pair",
    "exporting.api": "export",
    "formats.registry": "register_format",
    "integrations.names": "check_inputs",
    "loader.loader": "Loader",
    "opening.api": "open splits",
    "ops.array": "Cast OneHot Pad Reshape",
    "ops.audio": "MelSpectrogram Mono RandomClip Resample",
    "ops.decode": "Decode",
    "ops.image": "CenterCrop ChannelsFirst ColorJitter Grayscale Invert Normalize RandomAffine RandomCrop "
    "RandomErasing RandomFlip RandomResizedCrop Resize",
    "ops.python": "Apply",
    "order.buckets": "Buckets",
    "report.sheet": "show",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_MODULES)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "dataiter":
            return importlib.import_module(f"{__name__}.dataiter")
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
