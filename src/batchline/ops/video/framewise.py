"""Image ops on video. They are put on a column of pictures, through which each clip's frames are read as rows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from batchline.core import buffers, collate
from batchline.core.column import AddressableColumn, Column, DerivedColumn, RowAddresses, inputs_of, walk
from batchline.core.errors import Error
from batchline.core.field import Field
from batchline.core.hashing import RandomStep
from batchline.core.ragged import Values
from batchline.core.rows import Keys, Rows

if TYPE_CHECKING:
    from batchline.ops.base import Op


def is_video(field: Field) -> bool:
    """Whether rows are runs of pictures. Stored arrays are, if they are (T, H, W, 3) bytes."""
    return field.kind == "video" or (field.kind == "array" and field.dtype == np.uint8 and field.shape[3:] == (3,))


def is_image_op(op: object) -> bool:
    """Whether an op is about one picture. All others, users' functions among them, get a whole clip."""
    is_built_in = any(kind.__module__.startswith("batchline.ops.image") for kind in type(op).__mro__)
    return getattr(op, "takes_pictures", is_built_in)


def on_frames(column: Column, op: "Op", step: RandomStep) -> Column:
    """Put an image op on every frame of a video column. Neighbours join one chain, so that they fuse."""
    if isinstance(column, Framewise):
        videos, before = column.inputs[0], column.chain
        if column.steps != column.chain_steps or column.first_frames.inputs[0] is not videos:
            before = column.relinked(_FirstFrames(videos), column.steps)
    else:
        videos, before = column, _FirstFrames(column)
    after = op.attach(before, step)
    for part in set(walk(after, inputs=_inputs_in_chain)) - set(walk(before, inputs=_inputs_in_chain)):
        if getattr(part, "steps", ()) and not getattr(part, "repeats_its_draws", lambda: True)():
            raise Error(
                "it draws from a generator of its own, so the frames of a clip cannot get the same draws. "
                "Use batchline's own op, or a function, which gets the whole clip."
            )
    return Framewise(videos, after)


class _FirstFrames(DerivedColumn):
    """Where a chain of image ops begins. It is read only to try a function out."""

    def __init__(self, videos: Column) -> None:
        super().__init__([videos], videos.field.replace(kind="image", shape=videos.field.shape[1:]))

    def read(self, rows: Rows, keys: Keys) -> Values:
        frames = [video[0].copy() for video in self.inputs[0].read(rows, keys)]
        return collate.stack(frames, self.field) if self.field.is_dense else frames


def _inputs_in_chain(column: Column) -> tuple[Column, ...]:
    return () if isinstance(column, _FirstFrames) else inputs_of(column)


class _ClipFrames(AddressableColumn):
    """The frames of one clip, one a row."""

    def __init__(self, field: Field, frames: NDArray[Any]) -> None:
        self.field, self.frames = field.replace(shape=frames.shape[1:]), np.ascontiguousarray(frames)

    def __len__(self) -> int:
        return len(self.frames)

    def read(self, rows: Rows, keys: Keys) -> Values:
        """Copies, since ops may work in place, and a frame may be read twice."""
        return self.frames[rows]

    def locate(self, rows: Rows) -> RowAddresses:
        return RowAddresses(self.frames.ctypes.data + rows * self.frames.strides[0], self.frames.strides[1:], self)


class _ClipStep(RandomStep):
    """Gives every frame the seed that `step` has for their clip."""

    def __init__(self, step: RandomStep, row: Rows, key: Keys) -> None:
        self.salt, self.replaces, self.seed = step.salt, None, step.seeds(row, key)

    def seeds(self, rows: Rows, keys: Keys) -> Keys:
        return self.seed.repeat(len(rows))


class Framewise(DerivedColumn):
    """Videos whose frames have gone through `chain`, a column of pictures. A clip's frames share every draw."""

    def __init__(self, videos: Column, chain: Column) -> None:
        self.chain = chain
        self.first_frames, *self.links = cast(Iterator[DerivedColumn], walk(chain, inputs=_inputs_in_chain))
        self.chain_steps = tuple(dict.fromkeys(step for link in self.links for step in link.steps))
        field = chain.field.replace(
            kind="video" if chain.field.kind == "image" else "array",
            shape=(videos.field.shape[0], *chain.field.shape),
        )
        draws, calls_user = chain.traits.draws - self.first_frames.traits.draws, chain.traits.calls_user
        super().__init__([videos], field, steps=self.chain_steps, draws=draws, calls_user=calls_user, frees_gil=True)

    def relinked(self, frames: Column, steps: Any) -> Column:
        """A copy of the chain that begins at `frames`, and draws from these steps."""
        copies: dict[Column, Column] = {self.first_frames: frames}
        new_steps = dict(zip(self.chain_steps, steps, strict=True))
        for link in self.links:
            inputs = tuple(copies[part] for part in link.inputs)
            copies[link] = link.replace(inputs=inputs, steps=tuple(new_steps[step] for step in link.steps))
        return copies[self.chain]

    def read(self, rows: Rows, keys: Keys) -> Values:
        """A clip at a time, so that only one is ever held at its full size."""
        batch, videos = collate.blank(len(rows), self.field), self.inputs[0]
        # A user's function must see the rows as the other fields ask for them, or it would run again.
        whole = videos.read(rows, keys) if videos.traits.calls_user else None
        for slot in range(len(rows)):
            row, key = rows[slot : slot + 1], keys[slot : slot + 1]
            frames = videos.read(row, key)[0] if whole is None else whole[slot]
            steps = [_ClipStep(step, row, key) for step in self.steps]
            chain = self.relinked(_ClipFrames(self.first_frames.field, frames), steps)
            numbers, shared_keys = np.arange(len(frames)), key.repeat(len(frames))
            if chain.traits.calls_user or not (len(frames) and hasattr(chain, "read_into")):
                batch[slot] = collate.stack(chain.read(numbers, shared_keys), chain.field)
                continue
            if not self.field.is_dense:  # one frame shows the size of all
                shape = len(frames), *chain.read(numbers[:1], key)[0].shape
                batch = _with_room(batch, slot, shape, self.field)
            chain.read_into(batch[slot], numbers, shared_keys)
        return batch

    def lengths(self, rows: Rows, keys: Keys) -> Rows:
        return self.inputs[0].lengths(rows, keys)


def _with_room(batch: Any, slot: int, shape: tuple[int, ...], field: Field) -> Any:
    """The batch, with room for a clip in `slot`. It is one array while clips are alike, which spares stacking them."""
    if slot == 0 and field.shape[0] is not None:
        return buffers.empty((len(batch), *shape), field.dtype)
    if isinstance(batch, np.ndarray) and batch.shape[1:] == shape:
        return batch
    batch = list(batch)
    batch[slot] = buffers.empty(shape, field.dtype)
    return batch
