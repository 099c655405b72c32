"""`Dataset.map` beside annotations: they follow the geometric ops of their image, or it raises."""

import re
from collections.abc import Mapping, Sequence

from batchline.core.column import Column
from batchline.core.errors import Error, listed
from batchline.core.field import ANNOTATIONS
from batchline.dataset import draws, links
from batchline.dataset.links import NamedColumns
from batchline.ops.base import Op, attach_ops
from batchline.ops.functions.apply import Apply

OpGroups = Mapping[tuple[str, ...], Sequence[Op]]
OpTurn = tuple[tuple[str, ...], Sequence[Op]]


def mapped(columns: NamedColumns, groups: OpGroups) -> dict[str, Column]:
    """The columns after each group's ops, with the annotations moved along."""
    columns = links.with_mask(columns) if any(map(_moving, groups.values())) else dict(columns)
    images, turns = links.images_of(columns), _turns(columns, groups)
    _refuse_strays(columns, turns)
    draws.refuse_unaligned(columns, {names: ops for names, ops in turns if names[0] not in images})
    for names, ops in turns:
        given = {name: columns[name] for name in names}
        if {*images, *images.values()}.isdisjoint(names):
            results = attach_ops(given, ops)
        else:
            from batchline.dataset.annotations import attach_with_annotations

            results = attach_with_annotations(columns, names, ops)
        draws.refuse_unseeded_group(names, results[names[0]], given[names[0]])
        columns |= links.relinked(given, results)
    return columns


def refuse_stranded(columns: NamedColumns, name: str, ops: Sequence[Op]) -> None:
    """For where annotations cannot follow: raise if the ops would move the field apart from them or their image."""
    columns = links.with_mask(columns)
    _refuse_strays(columns, [((name,), ops)])
    marks = [mark for mark, image in links.images_of(columns).items() if name in (mark, image)]
    if marks and (moving := _moving(ops)):
        others = ", ".join(repr(other) for other in columns if other not in marks)
        raise Error(
            f"{moving[0]!r} would move the pixels of {name!r}, and {listed(marks)} cannot follow into a view. Leave "
            f"them out, with ds.select({others}). Or map the dataset once for each view, rename, and use bl.join."
        )


def _moving(ops: Sequence[Op]) -> list[Op]:
    return [op for op in ops if op.moves_pixels]


def _turns(columns: NamedColumns, groups: OpGroups) -> list[OpTurn]:
    """The groups in the order in which they run, less the ops that annotations only repeat from their image."""
    images = links.images_of(columns)
    images |= {
        name: images.get(column.field.link.boxes or "") for name, column in columns.items() if name not in images
    }
    ops_of = {name: ops for names, ops in groups.items() for name in names}
    first: list[OpTurn] = []
    turns: list[OpTurn] = []
    last: list[OpTurn] = []
    for names, ops in groups.items():
        moving, rest = _moving(ops), []
        for name in names:
            leading = ops_of.get(images[name] or "", ())
            is_same = list(ops) == list(leading) or (bool(moving) and repr(ops) == repr(leading))
            is_annotation = columns[name].field.kind in ANNOTATIONS
            if is_same and (moving or (is_annotation and not any(isinstance(op, Apply) for op in ops))):
                continue
            if not moving or not (images[name] or is_annotation):
                rest.append(name)
            elif list(map(draws.placement, moving)) == list(map(draws.placement, _moving(leading))):
                start = next(at for at, op in enumerate(ops) if op.moves_pixels)
                first.append(((name,), ops[:start]))
                last.append(((name,), [op for op in ops[start:] if not op.moves_pixels]))
            elif columns[name].field.kind == "mask" and not _moving(leading) and not any(op.is_random for op in moving):
                turns.append(((name,), ops))
            else:
                raise Error(
                    f"{moving[0]!r} would move {name!r} apart from its image. Annotations follow by themselves, so "
                    f"give the ops to the image alone: ds.map({images[name] or 'image'}=ops)."
                )
        turns += [(tuple(rest), ops)] if rest else []
    return first + turns + last


def _refuse_strays(columns: NamedColumns, turns: Sequence[OpTurn]) -> None:
    """Raise where an image moves beside a field that may mark places in it, and would stay behind."""
    images = links.images_of(columns)
    moved = {name for names, ops in turns if _moving(ops) for name in names}
    for names, ops in turns:
        if not (moving := _moving(ops)) or names[0] in images:
            continue
        for name, column in columns.items():
            kind = column.field.kind if name in images else _kind_by_name(name, len(column.field.shape))
            # Fixed ops may be given to a mask in a later call, and still fit.
            if not kind and name not in moved and any(op.is_random for op in moving):
                kind = "mask" if _seems_mask(name, column, columns[names[0]]) else None
            if kind and name not in names and images.get(name) not in columns:
                hint = 'box_format="xyxy", per_box=("labels",), ' if kind == "boxes" and name not in images else ""
                others = ", ".join(repr(other) for other in columns if other != name)
                raise Error(
                    f"{moving[0]!r} would move the pixels of {names[0]!r}, and {name!r} cannot follow until it is "
                    f"annotated: ds.annotate({kind}={name!r}, {hint}"
                    f"of={names[0]!r}). Or leave it out: ds.select({others})."
                )


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _seems_mask(name: str, column: Column, image: Column) -> bool:
    """Whether it is named like labels, and has them for each pixel of an image that no op has moved it with."""
    field = column.field
    is_named = {"mask", "masks", "seg", "segmentation", "annotation", "label", "labels"}.intersection(_words(name))
    plane = field.shape[:2] if field.kind == "image" and not field.channels_first else field.shape[-2:]
    is_as_large = len(plane) == 2 and plane in (image.field.shape[:2], image.field.shape[-2:])
    may_be = image.field.kind == "image" and (plane == (None, None) or field.kind == "image")
    return bool(is_named) and (is_as_large or may_be) and not links.has_moved(column)


def _kind_by_name(name: str, rank: int) -> str | None:
    """What a field's name suggests. One value a row, such as a count of points, must be named more plainly."""
    words = _words(name)
    if {"num", "count", "n", "has", "length"}.intersection(words):
        return None
    if {"bbox", "bboxes", "bndbox", "boxes", *["box"] * rank}.intersection(words) or re.fullmatch(
        "[xy](min|max)", "".join(words)
    ):
        return "boxes"
    points = {"keypoints", "keypoint", "landmarks", "kpts", "kps", *["points", "joints", "landmark"] * rank}
    return "points" if points.intersection(words) else None
