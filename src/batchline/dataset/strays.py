"""Fields that seem to mark places in an image, but are not annotated, and so cannot follow its geometric ops.

Boxes and points never fit afterwards, so `map` raises beside them. A field with a value for each pixel may get ops of
its own in a later call. So it is only marked, and the dataset raises if it is read like that.
"""

import re
from collections.abc import Mapping, Sequence

from batchline.core.column import Column, walk
from batchline.core.errors import Error
from batchline.core.field import ANNOTATIONS, Field, Shape
from batchline.dataset import draws, links
from batchline.dataset.links import NamedColumns
from batchline.ops.base import Op

OpTurn = tuple[tuple[str, ...], Sequence[Op]]  # fields, and the ops that they get together

MASK_WORDS = {"mask", "masks", "seg", "segmentation", "annotation", "label", "labels"}
PIXEL_WORDS = MASK_WORDS | {
    *("target", "targets", "gt", "truth", "depth", "disparity", "flow", "normal", "normals"),
    *("alpha", "matte", "trimap", "heatmap", "heatmaps", "saliency", "semantic", "panoptic", "segmap"),
}
LEAST_SIDE = 16  # of an array that is taken to cover an image of unknown size


def refuse_strays(columns: NamedColumns, turns: Sequence[OpTurn]) -> None:
    """Raise where an image moves beside a field that plainly marks places in it, and would stay behind."""
    images = links.images_of(columns)
    moved = {name for names, ops in turns if moving(ops) for name in names}
    for names, ops in turns:
        if not (moves := moving(ops)) or names[0] in images:
            continue
        for name, column in columns.items():
            kind = column.field.kind if name in images else _kind_by_name(name, len(column.field.shape))
            if not kind and name not in moved and any(op.is_random for op in moves):
                kind = "mask" if _seems_mask(name, column, columns[names[0]]) else None
            if kind and name not in names and images.get(name) not in columns:
                hint = 'box_format="xyxy", per_box=("labels",), ' if kind == "boxes" and name not in images else ""
                others = ", ".join(repr(other) for other in columns if other != name)
                raise Error(
                    f"{moves[0]!r} would move the pixels of {names[0]!r}, and {name!r} cannot follow until it is "
                    f"annotated: ds.annotate({kind}={name!r}, {hint}"
                    f"of={names[0]!r}). Or leave it out: ds.select({others})."
                )


def left_behind_by(columns: NamedColumns, turns: Sequence[OpTurn]) -> dict[str, str | None]:
    """For each field that these ops leave behind, the name of its image. None for each field that they move."""
    moved = dict[str, str | None]((name, None) for names, ops in turns if moving(ops) for name in names)
    shifted = [name for names, ops in turns if not all(map(_keeps_scene, moving(ops))) for name in names]
    return moved | {
        name: image
        for image in shifted
        for name, column in columns.items()
        if name not in moved and covers(name, column, columns[image])
    }


def left_behind_in(fields: Mapping[str, Field]) -> str | None:
    """The message for a dataset of these fields, if one of them has stayed behind."""
    for name, field in fields.items():
        if (image := field.link.stayed_behind) in fields:
            others = ", ".join(repr(other) for other in fields if other != name)
            return (
                f"Geometric ops have moved the pixels of {image!r}, and {name!r}, which seems to have a value for each "
                f"of them, has stayed behind. To move both, write ds.annotate(mask={name!r}, of={image!r}) before map, "
                f"or for two pictures ds.map({{({image!r}, {name!r}): ops}}). Or leave it out: ds.select({others}). "
                f"If it is meant to stay, write ds.map({image}=ops).assign({name}=ds[{name!r}])."
            )
    return None


def moving(ops: Sequence[Op]) -> list[Op]:
    """The geometric ones."""
    return [op for op in ops if op.moves_pixels]


def _keeps_scene(op: Op) -> bool:
    """After a mere resize, a target still fits: for super-resolution, or for a score at full size."""
    from batchline.ops.image.geometry import Resize

    return isinstance(op, Resize)


def covers(name: str, column: Column, image: Column) -> bool:
    """Whether it seems to have a value for each pixel of the image, as that is now or was before earlier ops."""
    field, own = column.field, _plane(column.field)
    if len(own) < 2 or not field.is_numeric or {field.kind, image.field.kind}.intersection(ANNOTATIONS):
        return False
    planes = {_plane(part.field) for part in walk(image)}
    is_as_large = None not in own and not planes.isdisjoint([own, field.shape[:2]])
    if PIXEL_WORDS.intersection(name_words(name)):
        is_wide = all(side is not None and side >= LEAST_SIDE for side in own)
        fits = is_as_large or own == (None, None) or (is_wide and (None, None) in planes)
    else:  # an unrelated second picture would have the image's channels
        fits = is_as_large and _has_one_channel(field) and not _has_one_channel(image.field)
    is_ahead = len(links.moves_behind(column)) > len(links.moves_behind(image))
    return fits and not is_ahead and not draws.plainly_apart(column, image)


def _plane(field: Field) -> Shape:
    """The height and width, if the field holds pictures."""
    is_channels_last = len(field.shape) > 2 and not field.channels_first and field.shape[-1] in (1, 2, 3, 4)
    return field.shape[-3:-1] if is_channels_last else field.shape[-2:]


def _has_one_channel(field: Field) -> bool:
    return tuple(side for side in field.shape if side != 1) == _plane(field)


def name_words(name: str) -> list[str]:
    """The words in a field's name, in lower case."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _seems_mask(name: str, column: Column, image: Column) -> bool:
    """Whether it is named like labels, and has them for each pixel of an image that no op has moved it with."""
    field = column.field
    is_named = MASK_WORDS.intersection(name_words(name))
    plane = field.shape[:2] if field.kind == "image" and not field.channels_first else field.shape[-2:]
    is_as_large = len(plane) == 2 and plane in (image.field.shape[:2], image.field.shape[-2:])
    may_be = image.field.kind == "image" and (plane == (None, None) or field.kind == "image")
    return bool(is_named) and (is_as_large or may_be) and not links.has_moved(column)


def _kind_by_name(name: str, rank: int) -> str | None:
    """What a field's name suggests. One value a row, such as a count of points, must be named more plainly."""
    words = name_words(name)
    if {"num", "count", "n", "has", "length"}.intersection(words):
        return None
    if {"bbox", "bboxes", "bndbox", "boxes", *["box"] * rank}.intersection(words) or re.fullmatch(
        "[xy](min|max)", "".join(words)
    ):
        return "boxes"
    points = {"keypoints", "keypoint", "landmarks", "kpts", "kps", *["points", "joints", "landmark"] * rank}
    return "points" if points.intersection(words) else None
