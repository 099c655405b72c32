"""Open a machine-learning dataset where it lies, look at it, export it, and feed it to any framework."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Modules load at first use, so that a program pays only for what it calls.
_HOMES = {
    "core.column": "Column",
    "core.errors": "Error RecordError",
    "core.field": "Field",
    "dataset.combine": "concat join pair",
    "dataset.dataset": "Dataset",
    "dataset.packing": "pack",
    "exporting.api": "export",
    "formats.registry": "register_format",
    "integrations.names": "check_inputs",
    "integrations.torch_datasets": "from_torch",
    "loader.loader": "Loader",
    "opening.api": "open splits",
    "ops.array": "Cast OneHot Pad Reshape",
    "ops.audio.augment": "AddNoise SpecAugment Speed",
    "ops.audio.mel": "MelSpectrogram",
    "ops.audio.speech": "Fbank WhisperMel",
    "ops.audio.waveform": "Mono RandomClip Resample",
    "ops.base": "Op",
    "ops.choice": "RandomApply RandomChoice",
    "ops.decode": "Decode",
    "ops.functions.apply": "Apply",
    "ops.image.colour": "ColorJitter GaussianBlur RandomAdjustSharpness RandomAutocontrast RandomEqualize "
    "RandomGrayscale RandomPosterize RandomSolarize",
    "ops.image.detection": "Letterbox PadIfSmaller RandomIoUCrop RandomResize RandomShortestSize RandomZoomOut "
    "SanitizeBoundingBoxes ScaleJitter",
    "ops.image.geometry": "CenterCrop RandomCrop RandomFlip RandomHorizontalFlip RandomResizedCrop RandomVerticalFlip "
    "Resize",
    "ops.image.policies": "AutoAugment RandAugment TrivialAugmentWide",
    "ops.image.values": "Axes ChannelsFirst Grayscale Invert Normalize RandomErasing",
    "ops.image.warping": "RandomAffine RandomPerspective RandomRotation",
    "ops.mixing": "CutMix MixUp",
    "ops.video.clip": "VideoClip",
    "order.buckets": "Buckets",
    "order.sampling": "Blocks Mix PerClass Repeat",
    "report.sheet": "show",
    "viewer.server": "view",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_MODULES)

# PyTorch's names that a newcomer tries first.
_INSTEAD = {
    "Compose": "Write a list: ds.map(image=[op, op]).",
    "DataLoader": "Write bl.Loader(ds, batch_size).",
    "ImageFolder": "Write bl.open(path).",
    "ToTensor": 'Write the ops bl.Normalize(), bl.ChannelsFirst(), and give the Loader to="torch".',
}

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
    from batchline.ops.audio.augment import AddNoise as AddNoise
    from batchline.ops.audio.augment import SpecAugment as SpecAugment
    from batchline.ops.audio.augment import Speed as Speed
    from batchline.ops.audio.mel import MelSpectrogram as MelSpectrogram
    from batchline.ops.audio.speech import Fbank as Fbank
    from batchline.ops.audio.speech import WhisperMel as WhisperMel
    from batchline.ops.audio.waveform import Mono as Mono
    from batchline.ops.audio.waveform import RandomClip as RandomClip
    from batchline.ops.audio.waveform import Resample as Resample
    from batchline.ops.base import Op as Op
    from batchline.ops.choice import RandomApply as RandomApply
    from batchline.ops.choice import RandomChoice as RandomChoice
    from batchline.ops.decode import Decode as Decode
    from batchline.ops.functions.apply import Apply as Apply
    from batchline.ops.image.colour import ColorJitter as ColorJitter
    from batchline.ops.image.colour import GaussianBlur as GaussianBlur
    from batchline.ops.image.colour import RandomAdjustSharpness as RandomAdjustSharpness
    from batchline.ops.image.colour import RandomAutocontrast as RandomAutocontrast
    from batchline.ops.image.colour import RandomEqualize as RandomEqualize
    from batchline.ops.image.colour import RandomGrayscale as RandomGrayscale
    from batchline.ops.image.colour import RandomPosterize as RandomPosterize
    from batchline.ops.image.colour import RandomSolarize as RandomSolarize
    from batchline.ops.image.detection import Letterbox as Letterbox
    from batchline.ops.image.detection import PadIfSmaller as PadIfSmaller
    from batchline.ops.image.detection import RandomIoUCrop as RandomIoUCrop
    from batchline.ops.image.detection import RandomResize as RandomResize
    from batchline.ops.image.detection import RandomShortestSize as RandomShortestSize
    from batchline.ops.image.detection import RandomZoomOut as RandomZoomOut
    from batchline.ops.image.detection import SanitizeBoundingBoxes as SanitizeBoundingBoxes
    from batchline.ops.image.detection import ScaleJitter as ScaleJitter
    from batchline.ops.image.geometry import CenterCrop as CenterCrop
    from batchline.ops.image.geometry import RandomCrop as RandomCrop
    from batchline.ops.image.geometry import RandomFlip as RandomFlip
    from batchline.ops.image.geometry import RandomHorizontalFlip as RandomHorizontalFlip
    from batchline.ops.image.geometry import RandomResizedCrop as RandomResizedCrop
    from batchline.ops.image.geometry import RandomVerticalFlip as RandomVerticalFlip
    from batchline.ops.image.geometry import Resize as Resize
    from batchline.ops.image.policies import AutoAugment as AutoAugment
    from batchline.ops.image.policies import RandAugment as RandAugment
    from batchline.ops.image.policies import TrivialAugmentWide as TrivialAugmentWide
    from batchline.ops.image.values import Axes as Axes
    from batchline.ops.image.values import ChannelsFirst as ChannelsFirst
    from batchline.ops.image.values import Grayscale as Grayscale
    from batchline.ops.image.values import Invert as Invert
    from batchline.ops.image.values import Normalize as Normalize
    from batchline.ops.image.values import RandomErasing as RandomErasing
    from batchline.ops.image.warping import RandomAffine as RandomAffine
    from batchline.ops.image.warping import RandomPerspective as RandomPerspective
    from batchline.ops.image.warping import RandomRotation as RandomRotation
    from batchline.ops.mixing import CutMix as CutMix
    from batchline.ops.mixing import MixUp as MixUp
    from batchline.ops.video.clip import VideoClip as VideoClip
    from batchline.order.buckets import Buckets as Buckets
    from batchline.order.sampling import Blocks as Blocks
    from batchline.order.sampling import Mix as Mix
    from batchline.order.sampling import PerClass as PerClass
    from batchline.order.sampling import Repeat as Repeat
    from batchline.report.sheet import show as show
    from batchline.viewer.server import view as view
else:

    def __getattr__(name: str) -> Any:
        if name == "dataiter":
            return importlib.import_module(f"{__name__}.dataiter")
        if name not in _MODULES:
            hint = f". {_INSTEAD[name]}" if name in _INSTEAD else ""
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}{hint}")
        globals()[name] = value = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
