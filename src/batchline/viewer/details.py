"""One row in full: every field with its file, and each picture with its masks, boxes and points as layers."""

from typing import Any

import numpy as np
from PIL import Image

from batchline.codecs.audio import Clip
from batchline.codecs.encoded import stored_bytes
from batchline.core.column import Column, stored_in
from batchline.core.field import Field, class_name
from batchline.core.views import stored_rows
from batchline.dataset.dataset import Dataset, Sample
from batchline.report.overlays import COLOURS, Mark, colour_of, mask_numbers
from batchline.report.pictures import is_features, spectrogram, waveform
from batchline.report.tiles import RowPainter, value_text
from batchline.storage.blobs import Blobs
from batchline.viewer.playback import CONVERTED_SECONDS, PLAYED_SECONDS, played_part
from batchline.viewer.split import Json, data_url, message_of

EXACT_PIXELS = 1 << 21
GRAPH_SIZE = 1200, 240
TEXT_LENGTH, NUMBERS_LENGTH = 100_000, 2000
LISTED_VALUES = 40


def row_details(ds: Dataset, row: int, key: int, *, is_table: bool) -> Json:
    """All of it comes from one read, so a function with a generator of its own cannot part a mask from its picture."""
    painter = RowPainter(ds, ds.fields)
    try:
        sample, error = painter.read(row, key), None
    except Exception as found:
        sample, error = _readable_fields(ds, row, key), message_of(found)
    fields, files = [], set[str]()
    for name, column in painter.ds.columns.items():
        # A file is named once. Annotations also read their picture, for its size.
        new_files = [file for file in _files(column, row, key) if file not in files]
        files.update(new_files)
        text = _text(sample[name], column.field) if name in sample else None
        fields.append({"name": name, "type": str(column.field), "text": text, "files": new_files})
    shown = [] if error or is_table else [_media(painter, sample, name, row, key) for name in painter.names]
    return {"row": row, "id": str(ds.ids[row]), "error": error, "fields": fields, "media": shown}


def _readable_fields(ds: Dataset, row: int, key: int) -> Sample:
    sample: Sample = {}
    for name in ds.fields:
        try:
            sample |= RowPainter(ds.select(name), [name]).read(row, key)
        except Exception:  # the row's error is shown once
            continue
    return sample


def _text(value: Any, field: Field) -> str:
    if isinstance(value, Clip):
        shape = f"{len(value.stored):,} samples" + "".join(f", {n} channels" for n in value.stored.shape[1:])
        return f"{value_text(value, field, 40)} at {value.rate} Hz, {shape}" if value.rate else shape
    if field.kind == "video":  # of which one frame was read
        return f"frames of shape {value.shape[1:]}"
    is_large = isinstance(value, np.ndarray) and value.ndim > 1 and field.kind != "boxes" and value.size > 64
    if is_large and value.dtype.kind != "c":
        return f"shape {value.shape}, from {value.min().item():.5g} to {value.max().item():.5g}"
    return value_text(value, field, TEXT_LENGTH if field.kind == "text" else NUMBERS_LENGTH)


def _files(column: Column, row: int, key: int) -> list[str]:
    """Where a value is stored, if in a file."""
    files = []
    for source, rows, _, _ in stored_rows(column, np.array([row]), np.array([key], np.uint64)):
        if isinstance(source, Blobs):
            files.append(source.where(int(rows[0])))
        elif shards := stored_in(source):
            files.append(shards.files[shards.numbers(rows)[0]].name)
    return list(dict.fromkeys(files))


def _media(painter: RowPainter, sample: Sample, name: str, row: int, key: int) -> Json:
    value, column = sample[name], painter.ds[name]
    if isinstance(value, Clip):
        played = played_part(value)
        return {
            "name": name,
            "kind": "sound",
            "rate": value.rate,
            "note": f"The first {PLAYED_SECONDS // 60} minutes." if len(played) < len(value.stored) else "",
            "waveform": data_url(waveform(played, GRAPH_SIZE), EXACT_PIXELS),
            "spectrogram": data_url(spectrogram(played, GRAPH_SIZE[0]), 0),
        }
    picture = painter.picture(sample, name, row, key)
    kind = "video" if column.field.kind == "video" else "features" if is_features(column.field) else "picture"
    media: Json = {"name": name, "kind": kind, "size": picture.size, "picture": data_url(picture, EXACT_PIXELS)}
    if kind == "video":
        return media | {"isStored": stored_bytes(column) is not None, "convertedSeconds": CONVERTED_SECONDS}
    layers = [_layer(painter, mark, own) for mark, own in painter.marks(sample, name).items()]
    return media | {"layers": sorted(layers, key=lambda layer: layer["kind"] != "mask")}


def _layer(painter: RowPainter, name: str, mark: Mark) -> Json:
    value, field, _ = mark
    layer: Json = {"name": name, "kind": field.kind}
    if field.kind == "mask":
        return layer | _mask_layer(mask_numbers(mark).astype(np.int64), field)
    value = np.nan_to_num(value.astype(np.float64), posinf=1e9, neginf=-1e9)
    if field.kind == "points":
        return layer | {"points": value[value[..., 2] > 0][:, :2].tolist()}
    boxes = value.reshape(-1, 4).tolist()
    if mark.classes is None:
        return layer | {"boxes": [{"sides": sides, "name": "", "colour": colour_of(0)} for sides in boxes]}
    classes = painter.ds[painter.box_classes[name]].field
    labels = mark.classes.tolist()
    return layer | {
        "boxes": [{"sides": sides} | _legend(classes, label) for sides, label in zip(boxes, labels, strict=True)],
        "legend": [_legend(classes, label) for label in sorted(set(labels))[:LISTED_VALUES]],
    }


def _legend(field: Field, number: int) -> Json:
    return {"name": class_name(field, number), "colour": colour_of(number)}


def _mask_layer(numbers: Any, field: Field) -> Json:
    """The layer keeps the mask's own size, so that one which does not fit its picture shows."""
    if not numbers.size:
        return {"legend": []}
    tint = Image.fromarray(np.dstack([COLOURS[numbers % len(COLOURS)], (numbers != 0) * np.uint8(255)]))
    values = [] if field.holds_instances else np.unique(numbers[numbers != 0])[:LISTED_VALUES].tolist()
    return {"size": tint.size, "picture": data_url(tint, 0), "legend": [_legend(field, number) for number in values]}
