"""Putting ops on an image, and on its masks, boxes and points what it takes for them to follow."""

from collections.abc import Sequence

from batchline.codecs.image.frames import with_exif
from batchline.core.column import Column
from batchline.core.errors import Error, listed
from batchline.core.hashing import RandomStep
from batchline.dataset import links
from batchline.dataset.links import NamedColumns
from batchline.ops.base import Op, attach_ops
from batchline.ops.decode import Decode
from batchline.ops.image.fields import dimensions
from batchline.ops.image.following import ChosenWindows, KeptEntries, MovedBoxes, MovedPoints, Moves
from batchline.ops.image.mask_ops import fitted, moved_masks, with_fill
from batchline.ops.image.sizes import measurable
from batchline.ops.video.framewise import is_image_op, is_video


def attach_with_annotations(columns: NamedColumns, names: Sequence[str], ops: Sequence[Op]) -> dict[str, Column]:
    """As `attach_ops` on the named columns. The result also has the fields that followed them."""
    images = {name: _Annotations(columns, name) for name in names if name in links.images_of(columns).values()}

    def attach(name: str, op: Op, column: Column, step: RandomStep) -> Column | None:
        if name in images:
            return images[name].attach(op, column, step)
        if not (op.moves_pixels and column.field.kind == "mask"):
            return None
        _refuse_opaque(op, [name])
        return moved_masks(with_fill(column), op, step, dimensions(op.attach(column, step).field)[:2])

    results = attach_ops({name: columns[name] for name in names}, ops, attach)
    for annotations in images.values():
        results = annotations.finish() | results
    return results


def _refuse_opaque(op: Op, names: Sequence[str]) -> None:
    if not hasattr(op, "motions"):
        raise Error(
            f"it does not say where it puts pixels, so {listed(names)} cannot follow. Use one of batchline's own "
            "geometric ops, or change the fields together in a function on whole samples: ds.map(function)."
        )
    for inner in getattr(op, "ops", ()):
        if inner.moves_pixels:
            _refuse_opaque(inner, names)


class _Annotations:
    """The annotations of one image, while ops are put on it."""

    def __init__(self, columns: NamedColumns, image: str) -> None:
        self.columns = columns
        self.marks = {name: columns[name] for name, own in links.images_of(columns).items() if own == image}
        self.moves: list[Moves] = []
        self.masks_fit = False

    def attach(self, op: Op, images: Column, step: RandomStep) -> Column | None:
        """The images after a geometric op, which their annotations follow. None for any other op."""
        if isinstance(op, Decode):
            self.marks = {name: with_exif(column, op.exif) for name, column in self.marks.items()}
        if not op.moves_pixels:
            self.masks_fit &= is_image_op(op)  # a function may change the size
            return None
        _refuse_opaque(op, list(self.marks))
        if is_video(images.field):
            raise Error(f"{listed(self.marks)} cannot follow the frames of a clip. Leave them out with ds.select.")
        images, boxes = measurable(images), self._named("boxes")
        draw: RandomStep | Column = step
        if getattr(op, "needs_boxes", False) and boxes:
            draw = ChosenWindows(images, MovedBoxes(self.marks[boxes[0]], self.moves), op, step)  # type: ignore[arg-type]
        result = op.attach(images, draw)  # type: ignore[arg-type]
        self.moves.append(Moves(images, op, draw))
        if result is not images:
            for name in self._named("mask"):
                masks = self.marks[name] if self.masks_fit else fitted(with_fill(self.marks[name]), images)
                self.marks[name] = moved_masks(masks, op, draw, dimensions(result.field)[:2])
            self.masks_fit = True
        return result

    def finish(self) -> dict[str, Column]:
        """The fields that changed."""
        changed = {name: column for name, column in self.marks.items() if column is not self.columns[name]}
        for name in self._named("points") if self.moves else ():
            changed[name] = MovedPoints(self.marks[name], self.moves)
        for name in self._named("boxes") if self.moves else ():
            changed[name] = boxes = MovedBoxes(self.marks[name], self.moves)
            for entry in self._entries(name):
                changed[entry] = links.linked(KeptEntries(changed.get(entry, self.columns[entry]), boxes), boxes=name)
        return changed

    def _named(self, kind: str) -> list[str]:
        return [name for name, column in self.marks.items() if column.field.kind == kind]

    def _entries(self, boxes: str) -> list[str]:
        """Raises for a field that seems to have an entry for each box, and does not say so."""
        entries, field = links.entries_of(self.columns, boxes), self.columns[boxes].field
        others = [name for name, column in self.columns.items() if name not in entries and column.field.kind != "mask"]
        for name in links.as_long_as(self.columns, boxes, others if field.link.boxes is None else ()):
            raise Error(
                f"{name!r} seems to have an entry for each of {boxes!r}, and would keep those of dropped boxes. "
                f"Name all such fields, as in ds.annotate(per_box={(*entries, name)}), with or without it."
            )
        return entries
