"""One value as a picture that a person can read: normalisation undone, views side by side, sound as a graph."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from batchline.codecs.audio import Clip
from batchline.core.column import Column, inputs_of
from batchline.core.field import Field
from batchline.dataset.lineage import ops_of
from batchline.ops.image.fields import AxisOrder, black_and_white

WAVE_SIZE = 256, 128
WAVE_COLOUR, WAVE_PAPER = (40, 100, 190), (236, 241, 248)
HEAT_COLOURS = np.array([(8, 8, 32), (70, 20, 110), (175, 50, 100), (245, 130, 50), (252, 245, 180)])
WINDOW, DECIBELS = 512, 80  # of a spectrogram: the samples in a column, and the range that is shown
CHECK_SIDE, CHECK_SHADES = 8, (255, 215)
OVERSAMPLING = 4  # of a large picture, only so many pixels are looked at along each one of its thumbnail
MOST_VIEWS, VIEW_GAP = 16, 2


def picture_of(value: Any, field: Field, steps: Sequence[Column] = (), side: int | None = None) -> Image.Image:
    """An RGB picture, no longer than `side`. `steps` are the columns that the value came through, the last first."""
    if isinstance(value, Clip):
        return waveform(value.stored)
    if not value.size:
        return waveform(value)
    if is_features(field):
        picture = _heat_map(_log_scaled(value if field.channels_first else value.T))
    elif value.ndim > 1:
        pictures = _channels_last(value, picture_field(field, steps))
        step = max(1, max(pictures.shape[1:3]) // (OVERSAMPLING * side)) if side else 1
        picture = _side_by_side(_undone(pictures[:, ::step, ::step], steps))
    elif field.shape[0] == (width := math.isqrt(len(value))) * width:  # pixel columns of a table
        picture = Image.fromarray(_as_bytes(value.reshape(width, width)))
    else:
        return waveform(value)
    if side:
        picture = shrunk(picture, side, Image.Resampling.LANCZOS)
    return _on_checks(picture) if picture.has_transparency_data else picture.convert("RGB")


def shrunk(picture: Image.Image, side: int, resampling: Image.Resampling) -> Image.Image:
    """The picture, made to fit a square if it is larger. `Image.thumbnail` can leave a thin one with no pixels."""
    scale = min(1, side / max(picture.size))
    width, height = (max(1, round(length * scale)) for length in picture.size)
    return picture.resize((width, height), resampling, reducing_gap=2.0)


def is_features(field: Field) -> bool:
    """Whether rows are bands of sound over time. Whisper's have their bands first."""
    return field.kind == "array" and len(field.shape) == 2 and bool(field.frame_rate or field.channels_first)


def picture_field(field: Field, steps: Sequence[Column]) -> Field:
    """The field of one picture, where a row may hold several views or frames."""
    if field.kind == "video":
        return field.replace(kind="image", shape=field.shape[1:])
    inner = (step.field for step in steps if step.field.kind == "image" and step.field.shape == field.shape[1:])
    return field if field.kind == "image" else next(inner, field.replace(shape=field.shape[-3:]))


def pixels_of(frames: NDArray[Any], field: Field, steps: Sequence[Column]) -> NDArray[np.uint8]:
    """A clip as (frames, height, width, channels) bytes."""
    return _undone(_channels_last(frames, picture_field(field, steps)), steps)


def _channels_last(array: NDArray[Any], field: Field) -> NDArray[Any]:
    """As (pictures, height, width, channels). Of more than four channels, the first stands for all."""
    if len(field.shape) == 2:
        return array.reshape(-1, *array.shape[-2:], 1)
    pictures, order = array.reshape(-1, *array.shape[-3:]), AxisOrder.if_clear(field)
    first, _, last = pictures.shape[1:]
    if order.channels_first if order else first < last > 4:
        pictures = pictures.transpose(0, 2, 3, 1)
    return pictures if pictures.shape[3] <= 4 else pictures[..., :1]


def _undone(pictures: NDArray[Any], steps: Sequence[Column]) -> NDArray[np.uint8]:
    """As bytes, on the scale that the values had before any `Normalize`."""
    if pictures.dtype.kind != "f" or not steps:
        return _as_bytes(pictures)
    from batchline.ops.image.values import Normalize

    levels = None
    for step in steps:
        for op in (op for op in reversed(ops_of(step)) if isinstance(op, Normalize)):
            if max(np.size(op.mean), np.size(op.std)) not in (1, pictures.shape[3]):
                return _as_bytes(pictures)
            mean, std = (np.asarray(values, np.float32) for values in (op.mean, op.std))
            pictures, given = pictures * std + mean, inputs_of(step)[0].field
            # Wider integers seldom fill their type, so they are stretched, as they are when stored.
            levels = (0, 1) if given.dtype == np.uint8 else black_and_white(given) if given.dtype.kind == "f" else None
    return _as_bytes(pictures, levels)


def _as_bytes(array: NDArray[Any], levels: tuple[float, float] | None = None) -> NDArray[np.uint8]:
    """Without the levels of black and white, values in [0, 1] fill the range and all others are stretched to it."""
    if array.dtype == np.uint8:
        return array
    values = array.astype(np.result_type(array.dtype, np.float32))
    if levels is None:
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
        levels = (0, 1) if low >= 0 and high <= 1 else (low, high)
    scaled = np.nan_to_num((values - levels[0]) / ((levels[1] - levels[0]) or 1)).clip(0, 1)
    return np.asarray(np.rint(scaled * 255), np.uint8)


def _side_by_side(pictures: NDArray[np.uint8]) -> Image.Image:
    chosen = np.linspace(0, len(pictures) - 1, min(len(pictures), MOST_VIEWS)).astype(int)
    first, *others = (
        Image.fromarray(pictures[at, ..., 0] if pictures.shape[3] == 1 else pictures[at]) for at in chosen
    )
    if not others:
        return first
    across, step = math.ceil(math.sqrt(len(chosen))), np.add(first.size, VIEW_GAP)
    size = step * (across, math.ceil(len(chosen) / across)) - VIEW_GAP
    sheet = Image.new(first.mode, size.tolist(), "gray")
    for number, picture in enumerate([first, *others]):
        sheet.paste(picture, (step * (number % across, number // across)).tolist())
    return sheet


def _on_checks(picture: Image.Image) -> Image.Image:
    down, across = np.ogrid[: picture.height, : picture.width]
    shades = np.array(CHECK_SHADES, np.uint8)[(down // CHECK_SIDE + across // CHECK_SIDE) % 2]
    return Image.alpha_composite(Image.fromarray(shades).convert("RGBA"), picture.convert("RGBA")).convert("RGB")


def waveform(clip: NDArray[Any], size: tuple[int, int] = WAVE_SIZE) -> Image.Image:
    """Each column spans the lowest to the highest value of its stretch of the clip, scaled to the clip's peak."""
    width, height = size
    frames = clip.reshape(len(clip), -1) if clip.size else np.zeros((1, 1))
    starts = np.arange(width) * len(frames) // width
    ends = [extreme.reduce(extreme.reduceat(frames, starts), 1) for extreme in (np.fmin, np.fmax)]
    lows, highs = spans = np.nan_to_num(np.array(ends, np.float64))
    spans /= np.abs(spans).max() or 1
    levels = np.linspace(1.1, -1.1, height)[:, None]
    is_ink = (levels >= lows - 2.2 / height) & (levels <= highs + 2.2 / height)
    return Image.fromarray(np.array([WAVE_PAPER, WAVE_COLOUR], np.uint8)[is_ink.view(np.uint8)])


def spectrogram(clip: NDArray[Any], width: int) -> Image.Image:
    """Evenly spread windows of the clip, from 0 Hz at the bottom to half its sample rate at the top."""
    frames = clip.reshape(len(clip), -1) if clip.size else np.zeros((1, 1))
    places = np.arange(width)[:, None] * len(frames) // width + np.arange(WINDOW) - WINDOW // 2
    is_inside = (places >= 0) & (places < len(frames))
    windows = np.nan_to_num(frames[places.clip(0, len(frames) - 1)].mean(2)) * is_inside * np.hanning(WINDOW)
    return _heat_map(_log_scaled(np.abs(np.fft.rfft(windows)).T ** 2))


def _log_scaled(bands: NDArray[Any]) -> NDArray[Any]:
    """Powers as logarithms. Bands that go below zero are logarithms already."""
    if not (bands.min() >= 0 and (peak := float(bands.max())) > 0):
        return bands
    return np.asarray(np.log10(np.maximum(bands, peak * 10 ** (-DECIBELS / 10), dtype=np.float64) / peak) - 1)


def _heat_map(bands: NDArray[Any]) -> Image.Image:
    stops = np.linspace(0, 255, len(HEAT_COLOURS))
    colours = np.stack([np.interp(np.arange(256), stops, channel) for channel in HEAT_COLOURS.T], 1).astype(np.uint8)
    return Image.fromarray(colours[_as_bytes(bands[::-1])])
