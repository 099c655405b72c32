"""The rows of the manual's performance page and of the README's chart."""

from enum import StrEnum


class Headline(StrEnum):
    """In the order in which they are shown. Of the rows that share one, that with the fastest peer is shown."""

    MNIST = "MNIST"
    CIFAR = "CIFAR, crop and flip"
    PHOTOS = "JPEG photos, random crop"
    FIRST_EPOCH = "JPEG photos, first epoch"
    MODERN = "TrivialAugment and MixUp"
    SEGMENT = "Photos with masks"
    DETECT = "Photos with boxes"
    REMOTE = "Photos over HTTP"
    PAIRS = "Faces with voices"
    MEL = "WAV to log-mel"
    VIDEO = "Video clips with sound"
    TOKENS = "Packed tokens"
