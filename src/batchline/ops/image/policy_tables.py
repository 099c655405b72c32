"""The changes that the augmentation policies choose from, and their strengths."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchline.ops.image import changes

KINDS = {
    "identity": changes.NOTHING,
    "shear_x": changes.SHEAR_X,
    "shear_y": changes.SHEAR_Y,
    "translate_x": changes.TRANSLATE_X,
    "translate_y": changes.TRANSLATE_Y,
    "rotate": changes.ROTATE,
    "brightness": changes.BRIGHTNESS,
    "color": changes.SATURATION,
    "contrast": changes.CONTRAST,
    "sharpness": changes.SHARPNESS,
    "posterize": changes.POSTERIZE,
    "solarize": changes.SOLARIZE,
    "autocontrast": changes.AUTOCONTRAST,
    "equalize": changes.EQUALIZE,
    "invert": changes.INVERT,  # last, since only AutoAugment has it
}

# From Cubuk and others, "AutoAugment: Learning Augmentation Strategies from Data" (2019). A rule has two changes, each
# with its probability, and its strength from 0 to 9.
SUB_POLICIES = {
    "imagenet": """
        posterize 0.4 8, rotate 0.6 9; solarize 0.6 5, autocontrast 0.6; equalize 0.8, equalize 0.6;
        posterize 0.6 7, posterize 0.6 6; equalize 0.4, solarize 0.2 4; equalize 0.4, rotate 0.8 8;
        solarize 0.6 3, equalize 0.6; posterize 0.8 5, equalize 1; rotate 0.2 3, solarize 0.6 8;
        equalize 0.6, posterize 0.4 6; rotate 0.8 8, color 0.4 0; rotate 0.4 9, equalize 0.6;
        equalize 0, equalize 0.8; invert 0.6, equalize 1; color 0.6 4, contrast 1 8; rotate 0.8 8, color 1 2;
        color 0.8 8, solarize 0.8 7; sharpness 0.4 7, invert 0.6; shear_x 0.6 5, equalize 1;
        color 0.4 0, equalize 0.6; equalize 0.4, solarize 0.2 4; solarize 0.6 5, autocontrast 0.6;
        invert 0.6, equalize 1; color 0.6 4, contrast 1 8; equalize 0.8, equalize 0.6
    """,
    "cifar10": """
        invert 0.1, contrast 0.2 6; rotate 0.7 2, translate_x 0.3 9; sharpness 0.8 1, sharpness 0.9 3;
        shear_y 0.5 8, translate_y 0.7 9; autocontrast 0.5, equalize 0.9; shear_y 0.2 7, posterize 0.3 7;
        color 0.4 3, brightness 0.6 7; sharpness 0.3 9, brightness 0.7 9; equalize 0.6, equalize 0.5;
        contrast 0.6 7, sharpness 0.6 5; color 0.7 7, translate_x 0.5 8; equalize 0.3, autocontrast 0.4;
        translate_y 0.4 3, sharpness 0.2 6; brightness 0.9 6, color 0.2 8; solarize 0.5 2, invert 0;
        equalize 0.2, autocontrast 0.6; equalize 0.2, equalize 0.6; color 0.9 9, equalize 0.6;
        autocontrast 0.8, solarize 0.2 8; brightness 0.1 3, color 0.7 0; solarize 0.4 5, autocontrast 0.9;
        translate_y 0.9 9, translate_y 0.7 9; autocontrast 0.9, solarize 0.8 3; equalize 0.8, invert 0.1;
        translate_y 0.7 9, autocontrast 0.9
    """,
    "svhn": """
        shear_x 0.9 4, invert 0.2; shear_y 0.9 8, invert 0.7; equalize 0.6, solarize 0.6 6;
        invert 0.9, equalize 0.6; equalize 0.6, rotate 0.9 3; shear_x 0.9 4, autocontrast 0.8;
        shear_y 0.9 8, invert 0.4; shear_y 0.9 5, solarize 0.2 6; invert 0.9, autocontrast 0.8;
        equalize 0.6, rotate 0.9 3; shear_x 0.9 4, solarize 0.3 3; shear_y 0.8 8, invert 0.7;
        equalize 0.9, translate_y 0.6 6; invert 0.9, equalize 0.6; contrast 0.3 3, rotate 0.8 4;
        invert 0.8, translate_y 0 2; shear_y 0.7 6, solarize 0.4 8; invert 0.6, rotate 0.8 4;
        shear_y 0.3 7, translate_x 0.9 3; shear_x 0.1 6, invert 0.6; solarize 0.7 2, translate_y 0.6 7;
        shear_y 0.8 4, invert 0.8; shear_x 0.7 9, translate_y 0.8 3; shear_y 0.8 5, autocontrast 0.7;
        shear_x 0.7 2, invert 0.1
    """,
}

# timm's names, each with its kind, and its amount for a strength (1 is the usual highest) and a random sign.
TIMM_CHANGES: dict[str, tuple[int, Callable[[Any, Any], Any]]] = {
    "AutoContrast": (changes.AUTOCONTRAST, lambda level, sign: level),
    "Equalize": (changes.EQUALIZE, lambda level, sign: level),
    "Invert": (changes.INVERT, lambda level, sign: level),
    "Rotate": (changes.ROTATE, lambda level, sign: 30 * level * sign),
    "ShearX": (changes.SHEAR_X, lambda level, sign: 0.3 * level * sign),
    "ShearY": (changes.SHEAR_Y, lambda level, sign: 0.3 * level * sign),
    "TranslateXRel": (changes.TRANSLATE_X, lambda level, sign: level * sign),
    "TranslateYRel": (changes.TRANSLATE_Y, lambda level, sign: level * sign),
    "Posterize": (changes.POSTERIZE, lambda level, sign: np.minimum(np.floor(4 * level), 8)),
    "PosterizeIncreasing": (changes.POSTERIZE, lambda level, sign: np.maximum(4 - np.floor(4 * level), 0)),
    "Solarize": (changes.SOLARIZE, lambda level, sign: np.floor(256 * level)),
    "SolarizeIncreasing": (changes.SOLARIZE, lambda level, sign: 256 - np.floor(256 * level)),
    "SolarizeAdd": (changes.SOLARIZE_ADD, lambda level, sign: np.minimum(np.floor(110 * level), 128)),
}
for _name in ("Color", "Contrast", "Brightness", "Sharpness"):
    _kind = KINDS[_name.lower()]
    TIMM_CHANGES[_name] = _kind, lambda level, sign: 1.8 * level + 0.1
    TIMM_CHANGES[f"{_name}Increasing"] = _kind, lambda level, sign: np.maximum(1 + 0.9 * level * sign, 0.1)


def strengths(bins: int, *, is_wide: bool = False) -> NDArray[np.float64]:
    """torchvision's change for each of `KINDS`, each strength and both signs. A shift is in pixels only if wide."""
    shear, shift, angle, factor, lost_bits = (0.99, 32, 135, 0.99, 6) if is_wide else (0.3, 150 / 331, 30, 0.9, 4)
    levels = np.arange(bins)[:, None] / (bins - 1)
    signed = levels * [1, -1]
    amounts = {
        **dict.fromkeys(["shear_x", "shear_y"], shear * signed),
        **dict.fromkeys(["translate_x", "translate_y"], _linspace(0, shift, bins) * [1, -1]),
        **dict.fromkeys(["brightness", "color", "contrast", "sharpness"], 1 + factor * signed),
        "rotate": angle * signed,
        "posterize": np.rint(8 - lost_bits * levels),
        "solarize": 255 * _linspace(1, 0, bins),
    }
    table = np.zeros((len(KINDS), bins, 2, 4))
    for own, (name, kind) in zip(table, KINDS.items(), strict=True):
        own[..., changes.KIND], own[..., changes.AMOUNT] = kind, amounts.get(name, 0)
    return table


def _linspace(start: float, end: float, count: int) -> NDArray[np.float64]:
    """A column of numbers with torch's rounding, which decides on which side of a whole level or pixel they fall."""
    step, places = float(np.float32(end - start) / np.float32(count - 1)), np.arange(count)[:, None]
    values = np.where(places < count // 2, start + step * places, end - step * places[::-1])
    return values.astype(np.float32).astype(float)


@functools.cache
def sub_policies(policy: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each of AutoAugment's rules and both its turns: the change with either sign, and its probability."""
    table = dict(zip(KINDS, strengths(10), strict=True))
    turns = [[*turn.split(), "0"] for turn in SUB_POLICIES[policy].replace(";", ",").split(",")]
    drawn = np.array([table[name][int(strength)] for name, _, strength, *_ in turns])
    return drawn.reshape(-1, 2, 2, 4), np.array([float(turn[1]) for turn in turns]).reshape(-1, 2)
