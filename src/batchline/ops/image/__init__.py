"""Image ops, with torchvision's arguments and defaults."""

from batchline.ops.image.augment import ColorJitter, RandomAffine, RandomErasing
from batchline.ops.image.geometry import CenterCrop, RandomCrop, RandomFlip, RandomResizedCrop, Resize
from batchline.ops.image.values import ChannelsFirst, Grayscale, Invert, Normalize

__all__ = [
    "CenterCrop",
    "ChannelsFirst",
    "ColorJitter",
    "Grayscale",
    "Invert",
    "Normalize",
    "RandomAffine",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomResizedCrop",
    "Resize",
]
