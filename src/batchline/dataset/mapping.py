"""`Dataset.map` for ops on fields. Annotations follow the geometric ops of their image, or it raises."""

from collections.abc import Mapping, Sequence

from batchline.core.column import Column
from batchline.core.errors import Error, listed, unknown_name
from batchline.core.field import ANNOTATIONS
from batchline.dataset import draws, links, strays
from batchline.dataset.links import NamedColumns
from batchline.dataset.strays import OpTurn
from batchline.ops.base import Op, attach_ops
from batchline.ops.functions.apply import Apply, Transform
from batchline.ops.translation import as_ops

Transforms = Transform | Sequence[Transform]
OpGroups = Mapping[tuple[str, ...], Sequence[Op]]


def op_groups(
    columns: NamedColumns, given: Sequence[tuple[str | tuple[str, ...], Transforms]]
) -> dict[tuple[str, ...], list[Op]]:
    """What the user gave to `map`, as a list of ops for each tuple of known fields."""
    groups = [((key,) if isinstance(key, str) else key, steps) for key, steps in given]
    if not all(isinstance(names, tuple) and names for names, _ in groups):
        raise Error('map takes a dict from tuples of field names to ops, as in ds.map({("a", "b"): ops}).')
    names = [name for group, _ in groups for name in group]
    listed_ops = {group: as_ops(steps) for group, steps in groups}
    added = {name for ops in listed_ops.values() for op in ops for name in op.added_fields}
    for name in names:
        if name not in columns and name not in added:
            raise unknown_name("field", name, columns)
        if names.count(name) > 1:
            raise Error(f"The field {name!r} is named twice, so the order of its ops is unclear. Call map twice.")
    return listed_ops


def added_fields(columns: NamedColumns, groups: OpGroups) -> set[str]:
    """The fields that the ops add, none of which may take the place of another."""
    added: set[str] = set()
    for names, op in ((names, op) for names, ops in groups.items() for op in ops):
        for name in op.added_fields:
            if name in columns or name in added or name in names or len(names) > 1:
                raise Error(
                    f"{op!r} adds the field {name!r}, and there would be two. Move the other away first: "
                    f'ds.rename({name}="other_{name}"), or leave it out with select. Map one field at a time.'
                )
            added.add(name)
    return added


def mapped(columns: NamedColumns, groups: OpGroups) -> dict[str, Column]:
    """The columns after each group's ops, with the annotations moved along."""
    columns = links.with_mask(columns) if any(map(strays.moving, groups.values())) else dict(columns)
    images, turns = links.images_of(columns), _turns(columns, groups)
    strays.refuse_strays(columns, turns)
    draws.refuse_unaligned(columns, {names: ops for names, ops in turns if names[0] not in images})
    for name, image in strays.left_behind_by(columns, turns).items():
        columns[name] = links.linked(columns[name], stayed_behind=image)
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
    strays.refuse_strays(columns, [((name,), ops)])
    marks = [mark for mark, image in links.images_of(columns).items() if name in (mark, image)]
    marks += [mark for mark, image in strays.left_behind_by(columns, [((name,), ops)]).items() if image]
    if marks and (moving := strays.moving(ops)):
        others = ", ".join(repr(other) for other in columns if other not in marks)
        raise Error(
            f"{moving[0]!r} would move the pixels of {name!r}, and {listed(marks)} cannot follow into a view. Leave "
            f"them out, with ds.select({others}). Or map the dataset once for each view, rename, and use bl.join."
        )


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
        moving, rest = strays.moving(ops), []
        for name in names:
            leading = ops_of.get(images[name] or "", ())
            is_same = list(ops) == list(leading) or (bool(moving) and repr(ops) == repr(leading))
            is_annotation = columns[name].field.kind in ANNOTATIONS
            if is_same and (moving or (is_annotation and not any(isinstance(op, Apply) for op in ops))):
                continue
            if not moving or not (images[name] or is_annotation):
                rest.append(name)
            elif list(map(draws.placement, moving)) == list(map(draws.placement, strays.moving(leading))):
                start = next(at for at, op in enumerate(ops) if op.moves_pixels)
                first.append(((name,), ops[:start]))
                last.append(((name,), [op for op in ops[start:] if not op.moves_pixels]))
            elif (
                columns[name].field.kind == "mask"
                and not strays.moving(leading)
                and not any(op.is_random for op in moving)
            ):
                turns.append(((name,), ops))
            else:
                raise Error(
                    f"{moving[0]!r} would move {name!r} apart from its image. Annotations follow by themselves, so "
                    f"give the ops to the image alone: ds.map({images[name] or 'image'}=ops)."
                )
        turns += [(tuple(rest), ops)] if rest else []
    return first + turns + last
