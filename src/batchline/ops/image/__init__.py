"""Image ops, with torchvision's arguments and defaults."""

from batchline.ops.image.colour import ColorJitter
from batchline.ops.image.detection import (
    Letterbox,
    PadIfSmaller,
    RandomIoUCrop,
    RandomResize,
    RandomShortestSize,
    RandomZoomOut,
    SanitizeBoundingBoxes,
    ScaleJitter,
)
from batchline.ops.image.geometry import (
    CenterCrop,
    RandomCrop,
    RandomFlip,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from batchline.ops.image.values import Axes, ChannelsFirst, Grayscale, Invert, Normalize, RandomErasing
from batchline.ops.image.warping import RandomAffine, RandomPerspective, RandomRotation

__all__ = [
    "Axes",
    "CenterCrop",
    "ChannelsFirst",
    "ColorJitter",
    "Grayscale",
    "Invert",
    "Letterbox",
    "Normalize",
    "PadIfSmaller",
    "RandomAffine",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomHorizontalFlip",
    "RandomIoUCrop",
    "RandomPerspective",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "SanitizeBoundingBoxes",
    "ScaleJitter",
]
