"""One split as the page lists it: its description, and a card for each row."""

import base64
import io
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from batchline.core.errors import Error, printable
from batchline.core.field import Field
from batchline.dataset.dataset import Dataset
from batchline.formats.tables.shards import PIXELS
from batchline.opening.recipe import recipes
from batchline.report.pictures import is_features
from batchline.report.summary import described
from batchline.report.tiles import LARGEST_SIDE, RowPainter, drawn_fields, value_text
from batchline.viewer.abandon import stop_if_abandoned
from batchline.viewer.originals import op_names, original_of
from batchline.viewer.search import RowSearch

Json = dict[str, Any]

MOST_CELLS, CELL_LENGTH = 40, 200
LARGE_SIDE = 1500  # above which pictures are asked for one by one
TINY_SIDE = 96  # up to which pictures are sent exactly, and shown with square pixels


class CardMaker:
    """Makes a dataset's rows into cards: thumbnails with a caption or, where nothing can be drawn, a table's cells."""

    def __init__(self, ds: Dataset) -> None:
        self.ds = ds
        self.is_table = all(_is_sequence(name, ds[name].field) for name in drawn_fields(ds))
        self.texts = [name for name, field in ds.fields.items() if self.is_table or field.kind == "text"]
        self.texts = self.texts[:MOST_CELLS] if self.is_table else sorted(self.texts, key=_caption_rank)[:1]
        self.has_negatives = "same" in ds and ds["same"].field == Field("array", np.dtype(bool))  # of pairs
        self.painter = RowPainter(ds, self.texts + ["same"] * self.has_negatives)

    def layout(self, side: int) -> Json:
        """What the page must know to make room for cards, and to ask for them, if pictures are about this long."""
        if self.is_table:
            return {"columns": [{"name": name, "isText": self.ds[name].field.kind == "text"} for name in self.texts]}
        kinds = [_drawn_as(self.ds[name].field) for name in self.painter.names]
        is_tiny = side <= TINY_SIDE and set(kinds).isdisjoint(["sound", "features", "video"])
        at_once = 48 if is_tiny else 1 if side > LARGE_SIDE or "video" in kinds else 4
        return {"pictures": kinds, "isTiny": is_tiny, "atOnce": at_once}

    def usual_side(self, *, may_read: bool) -> int:
        """How long the pictures are, by their fields or else by the first row."""
        names = [name for name in self.painter.names if self.ds[name].field.kind != "audio"]
        shapes = [self.ds[name].field.shape for name in names]
        if may_read and len(self.ds) and any(None in shape for shape in shapes):
            with suppress(Exception):  # shown on the row's own card
                sample = self.painter.read(0)
                shapes = [np.shape(sample[name]) for name in names]
        sides = [size or LARGEST_SIDE for shape in shapes for size in (shape if len(shape) > 1 else [_root(shape[0])])]
        return max(sides, default=LARGEST_SIDE)

    def card(self, row: int, key: int, marked: bool) -> Json:
        """A row that cannot be read, or that a function of the user's fails on, has its `error` instead."""
        stop_if_abandoned()
        try:
            sample = self.painter.read(row, key)
            texts = [value_text(sample[name], self.ds[name].field, CELL_LENGTH) for name in self.texts]
            if self.is_table:
                return {"row": row, "cells": texts}
            tile = self.painter.tile(sample, row, key, marked=marked)
        except Exception as error:
            return {"row": row, "error": message_of(error)}
        caption = tile.caption
        if tile.label is None and texts and _caption_rank(self.texts[0]) == 0:
            caption = texts[0]
        elif self.painter.label and not self.ds[self.painter.label].field.classes:
            caption = f"class {caption}"
        return {
            "row": row,
            "pictures": [data_url(picture, TINY_SIDE**2, 85) for picture in tile.pictures],
            "caption": caption,
            "note": f"{tile.note}, {'same' if sample['same'] else 'not same'}" if self.has_negatives else tile.note,
        }


class ViewedSplit:
    """A split before its ops, and after them. The page calls a key of 0 the original, and any other a draw."""

    def __init__(self, name: str | None, ds: Dataset) -> None:
        self.name, self.original = name, original_of(ds)
        self.search = RowSearch(self.original)
        self.originals = CardMaker(self.original)
        self.draws = None if self.original is ds else CardMaker(ds)

    def maker(self, key: int) -> CardMaker:
        """That of the rows that a key stands for."""
        return self.draws if key and self.draws else self.originals

    def checked(self, row: int) -> int:
        if not 0 <= row < len(self.original):
            raise Error(f"There is no row {row:,}: they are numbered from 0 to {len(self.original) - 1:,}.")
        return row

    def description(self) -> Json:
        return {
            "fields": {printable(name): described(column) for name, column in self.original.columns.items()},
            "classFields": self.search.class_fields,
            "hasAnnotations": bool(self.originals.painter.images),
            "isRemote": any(recipe.remote for recipe in recipes(self.original)),
            "card": self.originals.layout(self.originals.usual_side(may_read=True)),
            "pipeline": self.draws and self._pipeline(self.draws),
        }

    def cards(self, rows: Iterable[int], keys: Sequence[int] = (), *, marked: bool = True) -> list[Json]:
        """Each row's card, with one among its `draws` for each key. Annotations are drawn if it is to be `marked`."""
        cards = [self.originals.card(int(row), 0, marked) for row in rows]
        if self.draws and keys:
            for card in cards:
                card["draws"] = [self.draws.card(card["row"], key, marked) | {"key": key} for key in keys]
        return cards

    def _pipeline(self, draws: CardMaker) -> Json:
        card = draws.layout(draws.usual_side(may_read=False))  # running the ops may compile for seconds
        return {"ops": op_names(draws.ds), "isRandom": draws.ds.traits.is_random, "card": card}


def data_url(picture: Image.Image, exact_pixels: int, quality: int = 95) -> str:
    """A PNG up to so many pixels, and above that a JPEG, which is many times faster to make."""
    if picture.mode != "RGB" or np.prod(picture.size) <= exact_pixels or max(picture.size) > 65_000:
        picture.save(file := io.BytesIO(), kind := "png", compress_level=1)
    else:
        picture.save(file := io.BytesIO(), kind := "jpeg", quality=quality, subsampling=0)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def message_of(error: Exception) -> str:
    """What the page says of an error."""
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def _is_sequence(name: str, field: Field) -> bool:
    """Tokens and other lists read better as numbers than as a curve. 784 bytes are a picture, and 1024 tokens none."""
    if field.kind != "array" or len(field.shape) != 1:
        return False
    side, may_be_tokens = _root(field.shape[0]), field.dtype.kind in "iu" and field.dtype.itemsize > 1
    return side < 8 or side**2 != field.shape[0] or (may_be_tokens and name != PIXELS)


def _root(count: int | None) -> int:
    return math.isqrt(count or 0)


def _drawn_as(field: Field) -> str:
    return "sound" if field.kind == "audio" else "features" if is_features(field) else field.kind


def _caption_rank(name: str) -> int:
    return int(not any(word in name.lower() for word in ("text", "caption", "sentence", "transcri")))
