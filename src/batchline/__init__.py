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
    "dataset.packing": "pack",
    "exporting.api": "export",
    "formats.registry": "register_format",
    "integrations.names": "check_inputs",
    "integrations.torch_datasets": "from_torch",
    "loader.loader": "Loader",
    "opening.api": "open splits",
    "ops.array": "Cast OneHot Pad Reshape",
    "ops.audio": "AddNoise Fbank MelSpectrogram Mono RandomClip Resample SpecAugment Speed WhisperMel",
    "ops.decode": "Decode",
    "ops.image": "Axes CenterCrop ChannelsFirst ColorJitter Grayscale Invert Letterbox Normalize PadIfSmaller "
    "RandomAffine RandomCrop RandomErasing RandomFlip RandomHorizontalFlip RandomIoUCrop "
    "RandomPerspective RandomResize RandomResizedCrop RandomRotation RandomShortestSize "
    "RandomVerticalFlip RandomZoomOut Resize SanitizeBoundingBoxes ScaleJitter",
    "ops.choice": "RandomApply RandomChoice",
    "ops.image.colour": "GaussianBlur RandomAdjustSharpness RandomAutocontrast RandomEqualize "
    "RandomGrayscale RandomPosterize RandomSolarize",
    "ops.image.policies": "AutoAugment RandAugment TrivialAugmentWide",
    "ops.mixing": "CutMix MixUp",
    "ops.base": "Op",
    "ops.functions.apply": "Apply",
    "ops.video.clip": "VideoClip",
    "order.buckets": "Buckets",
    "order.sampling": "Blocks Mix PerClass Repeat",
    "report.sheet": "show",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_MODULES)

if TYPE_CHECKING:
    from batchline import dataiter as dataiter
    from batchline.core.column import Column as Column
    from batchline.core.errors import Error as Error
    from batchline.core.errors import RecordError as RecordError
    from batchline.core.field import Field as Field
    from batchline.dataset.combine import concat as concat
    from batchline.dataset.combine import join as join
    from batchline.dataset.combine import pair as pair
    from batchline.dataset.dataset import Dataset as Dataset
    from batchline.dataset.packing import pack as pack
    from batchline.exporting.api import export as export
    from batchline.formats.registry import register_format as register_format
    from batchline.integrations.names import check_inputs as check_inputs
    from batchline.integrations.torch_datasets import from_torch as from_torch
    from batchline.loader.loader import Loader as Loader
    from batchline.opening.api import open as open
    from batchline.opening.api import splits as splits
    from batchline.ops.array import Cast as Cast
    from batchline.ops.array import OneHot as OneHot
    from batchline.ops.array import Pad as Pad
    from batchline.ops.array import Reshape as Reshape
    from batchline.ops.audio import AddNoise as AddNoise
    from batchline.ops.audio import Fbank as Fbank
    from batchline.ops.audio import MelSpectrogram as MelSpectrogram
    from batchline.ops.audio import Mono as Mono
    from batchline.ops.audio import RandomClip as RandomClip
    from batchline.ops.audio import Resample as Resample
    from batchline.ops.audio import SpecAugment as SpecAugment
    from batchline.ops.audio import Speed as Speed
    from batchline.ops.audio import WhisperMel as WhisperMel
    from batchline.ops.base import Op as Op
    from batchline.ops.choice import RandomApply as RandomApply
    from batchline.ops.choice import RandomChoice as RandomChoice
    from batchline.ops.decode import Decode as Decode
    from batchline.ops.functions.apply import Apply as Apply
    from batchline.ops.image import Axes as Axes
    from batchline.ops.image import CenterCrop as CenterCrop
    from batchline.ops.image import ChannelsFirst as ChannelsFirst
    from batchline.ops.image import ColorJitter as ColorJitter
    from batchline.ops.image import Grayscale as Grayscale
    from batchline.ops.image import Invert as Invert
    from batchline.ops.image import Letterbox as Letterbox
    from batchline.ops.image import Normalize as Normalize
    from batchline.ops.image import PadIfSmaller as PadIfSmaller
    from batchline.ops.image import RandomAffine as RandomAffine
    from batchline.ops.image import RandomCrop as RandomCrop
    from batchline.ops.image import RandomErasing as RandomErasing
    from batchline.ops.image import RandomFlip as RandomFlip
    from batchline.ops.image import RandomHorizontalFlip as RandomHorizontalFlip
    from batchline.ops.image import RandomIoUCrop as RandomIoUCrop
    from batchline.ops.image import RandomPerspective as RandomPerspective
    from batchline.ops.image import RandomResize as RandomResize
    from batchline.ops.image import RandomResizedCrop as RandomResizedCrop
    from batchline.ops.image import RandomRotation as RandomRotation
    from batchline.ops.image import RandomShortestSize as RandomShortestSize
    from batchline.ops.image import RandomVerticalFlip as RandomVerticalFlip
    from batchline.ops.image import RandomZoomOut as RandomZoomOut
    from batchline.ops.image import Resize as Resize
    from batchline.ops.image import SanitizeBoundingBoxes as SanitizeBoundingBoxes
    from batchline.ops.image import ScaleJitter as ScaleJitter
    from batchline.ops.image.colour import GaussianBlur as GaussianBlur
    from batchline.ops.image.colour import RandomAdjustSharpness as RandomAdjustSharpness
    from batchline.ops.image.colour import RandomAutocontrast as RandomAutocontrast
    from batchline.ops.image.colour import RandomEqualize as RandomEqualize
    from batchline.ops.image.colour import RandomGrayscale as RandomGrayscale
    from batchline.ops.image.colour import RandomPosterize as RandomPosterize
    from batchline.ops.image.colour import RandomSolarize as RandomSolarize
    from batchline.ops.image.policies import AutoAugment as AutoAugment
    from batchline.ops.image.policies import RandAugment as RandAugment
    from batchline.ops.image.policies import TrivialAugmentWide as TrivialAugmentWide
    from batchline.ops.mixing import CutMix as CutMix
    from batchline.ops.mixing import MixUp as MixUp
    from batchline.ops.video.clip import VideoClip as VideoClip
    from batchline.order.buckets import Buckets as Buckets
    from batchline.order.sampling import Blocks as Blocks
    from batchline.order.sampling import Mix as Mix
    from batchline.order.sampling import PerClass as PerClass
    from batchline.order.sampling import Repeat as Repeat
    from batchline.report.sheet import show as show
else:

    def __getattr__(name: str) -> Any:
        if name == "dataiter":
            return importlib.import_module(f"{__name__}.dataiter")
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
