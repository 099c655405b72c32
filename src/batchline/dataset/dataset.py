"""The Dataset: an immutable table of named columns, read lazily."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from batchline.core import collate, scope
from batchline.core.collate import MismatchError
from batchline.core.column import Column, Traits, fingerprints, gains_from_threads, inputs_of, pickle_call, walk
from batchline.core.errors import Error, WorkerError, listed, printable, unknown_name
from batchline.core.field import TEXT, Field
from batchline.core.hashing import digest
from batchline.core.memory import RowNumbers
from batchline.core.ragged import Ragged, Values
from batchline.core.recovery import bad_slots
from batchline.core.rows import Keys, Rows, checked_row, checked_rows, fixed_keys, sample_keys
from batchline.core.scan import scan
from batchline.core.views import Take
from batchline.dataset import draws, links, strays
from batchline.dataset.cached import cached_columns
from batchline.dataset.filtering import filtered, measured
from batchline.dataset.habits import hint_for
from batchline.dataset.mapping import Transforms, added_fields, op_groups
from batchline.dataset.pairing import Partners
from batchline.dataset.sources import as_column, as_columns
from batchline.dataset.splitting import split_rows
from batchline.dataset.translated import map_fields, notes_of
from batchline.ops.functions.apply import Transform, as_op
from batchline.ops.functions.samples import map_samples
from batchline.ops.translation import is_translated

T = TypeVar("T")
Sample = dict[str, Any]

SHALLOW = 50  # a chain of columns that `pickle` can follow by itself


class Dataset:
    """An immutable table of named columns of equal length. A row is read only when it is asked for.

    `ds[i]` is one sample as a dict, `ds["name"]` is a Column, and a slice, row numbers or a mask give a Dataset.

    Args:
        columns: Each field's values: an array, a memmap, an h5py dataset, a Column, or anything with `len` and `[i]`.
        ids: A text that names each row. By default, its number.

    >>> ds = bl.Dataset({"x": np.zeros((4, 3)), "label": [0, 1, 0, 1]})
    >>> ds[2:]
    Dataset(2 rows; x: array float64 (3,); label: class int64)
    """

    def __init__(self, columns: Mapping[str, Any], *, ids: Any = None) -> None:
        if not isinstance(columns, Mapping) or not columns or not all(isinstance(name, str) for name in columns):
            raise Error(f'A Dataset takes named columns, as in bl.Dataset({{"x": array}}), not {columns!r:.80}.')
        self.columns = draws.with_separate_draws(links.with_stored_mask(as_columns(columns)))
        links.refuse_left_behind(self.columns)
        self._left_behind = strays.left_behind_in(self.fields)
        self.traits = Traits().after(list(self.columns.values()))
        counts = {name: len(column) for name, column in self.columns.items()}
        self._count = next(iter(counts.values()))
        self.ids: Column = _NumberIds(self._count) if ids is None else as_column("ids", ids)
        if len(self.ids) != self._count:
            counts["ids"] = len(self.ids)
        if len(set(counts.values())) > 1:
            sizes = ", ".join(f"{name!r} has {count:,} rows" for name, count in counts.items())
            raise Error(
                f"The columns differ in length, so row {min(counts.values())} is incomplete: {sizes}. "
                "To match rows by id or by label, use bl.join or bl.pair."
            )

    def __len__(self) -> int:
        return self._count

    @property
    def fields(self) -> dict[str, Field]:
        """The type of each column, by name."""
        return {name: column.field for name, column in self.columns.items()}

    @overload
    def __getitem__(self, index: str) -> Column: ...
    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Sample: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | NDArray[Any]) -> "Dataset": ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            rows, keys = checked_row(index, self._count), self._sample_keys(1)
            return self.read_with(lambda _, column: column.read(rows, keys)[0], rows, keys)
        if isinstance(index, str):
            if index not in self.columns:
                raise unknown_name("field", index, self.columns)
            return self.columns[index]
        if getattr(index, "shape", None) == ():  # such as an element of torch.randperm
            return self[index.item()]
        return self._take(range(self._count)[index] if isinstance(index, slice) else checked_rows(index, self._count))

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        """Several samples in one read, which PyTorch's DataLoader prefers."""
        rows = checked_rows(list(indices), self._count)
        return list(self._samples(rows, self._sample_keys(len(rows))))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.columns

    def __iter__(self) -> Iterator[Sample]:
        key = self._sample_keys(1)[0]

        def samples(rows: Rows) -> Iterator[Sample]:
            if len(rows) > 1 and not self.traits.needs_whole_batches:
                with suppress(Exception):  # raised again at its own row, unless the rows only failed to share a batch
                    return self._samples(rows, np.full(len(rows), key))
            return (sample for row in rows[:, None] for sample in self._samples(row, np.full(1, key)))

        for run in scan(self, samples, threaded=gains_from_threads(*self.columns.values())):
            yield from run

    def select(self, *names: str) -> "Dataset":
        """Keep only these fields, in this order. The others are never read.

        >>> bl.Dataset({"x": [1], "y": [2]}).select("y")
        Dataset(1 rows; y: array int64)
        """
        if not names or not all(isinstance(name, str) for name in names):
            raise Error(f'select takes field names, as in select("image", "label"); there are {listed(self.columns)}.')
        return self._with(links.selected(self.columns, {name: self[name] for name in names}))

    def rename(self, /, **new_names: str) -> "Dataset":
        """Rename fields, each given as `old="new"`.

        >>> bl.Dataset({"x": [1]}).rename(x="age")
        Dataset(1 rows; age: array int64)
        """
        for old in new_names:
            if old not in self.columns:
                raise unknown_name("field", old, self.columns)
        names = [new_names.get(name, name) for name in self.columns]
        if clashes := {name for name in names if names.count(name) > 1}:
            raise Error(
                f"Two fields would be named {listed(clashes)}. Rename the other too, or leave it out with select."
            )
        return self._with(links.renamed(self.columns, new_names))

    def assign(self, /, **values: Any) -> "Dataset":
        """Add or replace fields. Each takes one value a row, in any form that `Dataset` does, or one for all rows.

        >>> bl.Dataset({"x": [1, 2]}).assign(weight=[0.5, 2.0])[1]
        {'x': np.int64(2), 'weight': np.float64(2.0)}
        """
        for name, value in values.items():
            if callable(value):
                raise Error(
                    "assign takes values. For a function, write "
                    f"ds.map(lambda row: {{**row, {name!r}: function(row)}})."
                )
            if np.isscalar(value):
                values[name] = [value] * len(self) if isinstance(value, str | bytes) else np.full(len(self), value)
        return self._with(links.pinned(self.columns) | values)

    def filter(self, function: Callable[[Any], Any] | None = None, /, **wanted: Any) -> "Dataset":
        """Keep the rows that pass a test. They are found at once, by reading only the fields that the test uses.

        Args:
            function: Takes a sample, and returns whether to keep it.
            wanted: For a field, the values to keep, or a function of its value. Of a class field only the listed
                classes remain, and they are numbered in the order of the list.

        >>> ds = bl.Dataset({"x": [5, 6, 7, 8], "label": [0, 1, 2, 1]})
        >>> kept = ds.filter(lambda row: row["x"] > 6, label=[1, 2])
        >>> np.asarray(kept["x"]), np.asarray(kept["label"])
        (array([7, 8]), array([1, 0]))
        """
        return filtered(self, function, wanted)

    def lengths(self, name: str) -> NDArray[np.int64]:
        """Each row's length in a field after its ops, such as its samples or tokens, from headers where possible.

        >>> bl.Dataset({"tokens": [[7], [8, 9]]}).lengths("tokens")
        array([1, 2])
        """
        return measured(self, name)

    def with_index(self) -> "Dataset":
        """Add the row numbers as the field `index`.

        >>> np.asarray(bl.Dataset({"x": [7, 8, 9]}).with_index()[1:]["index"])
        array([1, 2])
        """
        if "index" in self.columns:
            raise Error('There is already a field named "index". Rename it first: ds.rename(index="...").')
        return self._with({**self.columns, "index": RowNumbers(self._count)})

    def split(
        self, *, seed: int = 0, shuffle: bool = True, stratify: Any = None, group: Any = None, **shares: float
    ) -> dict[str, "Dataset"]:
        """Divide the rows into disjoint parts, which are the same in every run.

        Args:
            seed: Chooses among the random divisions.
            shuffle: With False, the first rows go to the first part, and so on.
            stratify: A field's name or an array, whose values are spread evenly over the parts.
            group: A field's name or an array, each of whose values stays in one part.
            shares: Each part's name with its share or its row count. The default is `train=0.9, val=0.1`.

        >>> parts = bl.Dataset({"x": np.arange(10)}).split(train=0.8, test=0.2, shuffle=False)
        >>> np.asarray(parts["test"]["x"])
        array([8, 9])
        """
        partners = [part for part in walk(*self.columns.values()) if isinstance(part, Partners)]
        if any(part.choice.negatives for part in partners):
            raise Error("Negatives come from all rows, so they would leak between the parts. Split before bl.pair.")
        if group is None and partners:
            raise Error(
                "Every part would draw its partners from the same rows, so they would leak from one into another. "
                'Split before bl.pair, or keep each key in one part: split(group="label").'
            )
        strata, groups = (self[by] if isinstance(by, str) else by for by in (stratify, group))
        shares = shares or {"train": 0.9, "val": 0.1}
        parts = split_rows(self._count, shares, seed=seed, shuffle=shuffle, strata=strata, groups=groups)
        return {name: self._take(rows) for name, rows in parts.items()}

    def map(
        self, function: Transform | Mapping[str | tuple[str, ...], Transforms] | None = None, /, **ops: Transforms
    ) -> "Dataset":
        """Transform fields or whole samples. Ops are checked now, and run as rows are read.

        Args:
            function: A function from a sample to a sample, or a dict from a tuple of field names to their ops.
                The fields of one tuple get the same random draws.
            ops: For each field, an op, a function, a torchvision or timm transform, or a list of them.

        >>> ds = bl.Dataset({"noisy": np.zeros((5, 9, 9), np.uint8), "clean": np.zeros((5, 9, 9), np.uint8)})
        >>> ds.map({("noisy", "clean"): bl.RandomCrop(4)}).map(noisy=bl.Normalize())
        Dataset(5 rows; noisy: image float32 (4, 4); clean: image uint8 (4, 4))
        """
        if is_translated(function):
            if not (images := tuple(name for name, field in self.fields.items() if field.kind in ("image", "video"))):
                raise Error(f"No field is an image, so name the transform's: ds.map({next(iter(self.columns))}=...).")
            return self.map({images: function}).map(**ops)  # type: ignore[dict-item]
        if function is not None and not isinstance(function, Mapping):
            return self._with(links.relinked(self.columns, map_samples(self.columns, as_op(function)))).map(**ops)
        groups = op_groups(self.columns, [*(function or {}).items(), *ops.items()])
        added = added_fields(self.columns, groups)
        if later := {names: groups.pop(names) for names in list(groups) if not added.isdisjoint(names)}:
            return self.map(dict(groups.items())).map(dict(later.items()))
        return self._with(map_fields(self.columns, groups))

    def annotate(
        self,
        *,
        mask: str | None = None,
        boxes: str | None = None,
        points: str | None = None,
        of: str | None = None,
        box_format: str = "xyxy",
        relative: bool = False,
        per_box: str | Sequence[str] | None = None,
        point_names: Sequence[str] | None = None,
        mask_fill: float | None = None,
    ) -> "Dataset":
        """Name the fields that mark places in an image, so that they follow its geometric ops. They keep their names.

        Args:
            mask: A field of (height, width) labels, or of (objects, height, width).
            boxes: A field of (objects, 4) or (4,). It becomes float32 left, top, right and bottom, in pixels.
            points: A field of (objects, points, 3) or (points, 3): x, y and, if it is there, visibility.
            of: The image's field, if there are several.
            box_format: How boxes are stored: "xyxy", "xywh", "cxcywh" or "yxyx".
            relative: Whether boxes and points are stored as shares of the image's width and height.
            per_box: The fields that have one entry for each box. An entry is dropped when its box is.
            point_names: A name for each point. A flip swaps those like "left_eye" and "right_eye".
            mask_fill: The mask's value beyond the image, in place of 255.

        >>> ds = bl.Dataset({"image": np.zeros((1, 8, 10), np.uint8), "bbox": [[[1, 2, 3, 4]]]})
        >>> ds.annotate(boxes="bbox", box_format="xywh").map(image=bl.RandomFlip(p=1))[0]["bbox"]
        array([[6., 2., 9., 6.]], dtype=float32)
        """
        from batchline.dataset.annotating import Annotating

        marks = {
            kind: name for kind, name in [("mask", mask), ("boxes", boxes), ("points", points)] if name is not None
        }
        return self._with(
            Annotating(marks, of, box_format, relative, per_box, point_names, mask_fill).applied(self.columns)
        )

    def views(self, field: str, /, **views: Transforms | tuple[int, Transforms]) -> "Dataset":
        """Replace a field with several independently augmented copies. Each row is read and decoded only once.

        Args:
            field: The field's name.
            views: Each new field's name with its ops, or with `(count, ops)` to stack that many along a new first axis.

        >>> ds = bl.Dataset({"image": np.zeros((5, 90, 90, 3), np.uint8)})
        >>> ds.views("image", small=(8, bl.RandomResizedCrop(32)), plain=bl.Resize(64))
        Dataset(5 rows; small: array uint8 (8, 32, 32, 3); plain: image uint8 (64, 64, 3))
        """
        from batchline.dataset.multiview import view_columns

        if field not in self:
            raise unknown_name("field", field, self.columns)
        return self._with(view_columns(self.columns, field, views))

    def cache(self, max_bytes: int | None = None) -> "Dataset":
        """Keep rows in memory as they are first read, up to `max_bytes` (by default a quarter of the memory).

        >>> ds = bl.Dataset({"image": np.zeros((5, 90, 90), np.uint8)})
        >>> ds.map(image=bl.Resize(40)).cache().map(image=bl.RandomCrop(32))
        Dataset(5 rows; image: image uint8 (32, 32))
        """
        return self._with(cached_columns(self.columns, max_bytes))

    def to_ray(self, *, seed: int | None = None, blocks: int | None = None) -> Any:
        """Turn this into a Ray Data dataset. Each of `blocks` tasks opens the source and reads its own run of rows.

        Its rows equal `ds[i]`; a `seed` gives random ops other draws.

        >>> bl.open("photos/").map(image=bl.Resize((224, 224))).to_ray().take_batch(8)  # doctest: +SKIP
        """
        from batchline.integrations.ray import to_ray

        return to_ray(self, seed, blocks)

    def read(self, rows: Rows, keys: Keys) -> dict[str, NDArray[Any] | list[Any]]:
        """Each field's values for `rows`, as an array or a list. `keys` are as in `Column.read`."""
        batch = self.read_with(lambda _, column: column.read(rows, keys), rows, keys)
        return {name: list(values) if isinstance(values, Ragged) else values for name, values in batch.items()}

    def read_with(self, read: Callable[[str, Column], T], rows: Rows, keys: Keys) -> dict[str, T]:
        """Call `read` with each name and column, as one batch: they share work, and errors name their row."""
        if self._left_behind:
            raise Error(self._left_behind)
        batch = {}
        outer, scope.current.results = scope.current.results, {}
        try:
            for name, column in self.columns.items():
                batch[name] = read(name, column)
        except Error as error:
            scope.current.results = None  # lets go of what the batch has read
            raise self._located(error, name, rows, keys) from error.__cause__
        finally:
            scope.current.results = outer
        return batch

    def fingerprint(self) -> str:
        """A cheap digest of the stored rows, whatever their folder, their names and the ops on single fields."""
        return digest(self._count, sorted(set(fingerprints(*self.columns.values()))))

    def _located(self, error: Error, name: str, rows: Rows, keys: Keys) -> Error:
        """The error of the first bad row, which names that row and the field."""
        where = ""
        if isinstance(error, MismatchError) and error.slot < len(rows):
            error.row = int(rows[error.slot])
            where = f" ({self.ids[error.row]})" if not isinstance(self.ids, _NumberIds) else ""
        elif len(rows) == 1:
            error.row = int(rows[0])
        elif len(rows) and not isinstance(error, WorkerError):
            search = bad_slots(lambda part: self.columns[name].read(rows[part], keys[part]), len(rows), Error)
            if first := next(search, None):
                error, error.row = first[1], int(rows[first[0]])
        if error.field is None:
            row = "Field" if error.row is None else f"Row {error.row}{where}, field"
            error.field, error.args = name, (f"{row} {name!r}: {error}",)
        return error

    def _sample_keys(self, count: int) -> Keys:
        if not self.traits.draws:
            return fixed_keys(count)
        # A wrapper may read a row twice, for two views or for two fields. With one random field, it can only be views.
        return sample_keys(count, is_fresh=sum(column.traits.is_random for column in self.columns.values()) == 1)

    def _samples(self, rows: Rows, keys: Keys) -> Iterator[Sample]:
        batch = self.read_with(lambda _, column: _own_rows(column.read(rows, keys)), rows, keys)
        return collate.samples(batch)

    def _take(self, rows: Rows | range) -> "Dataset":
        repeats = draws.repeated(rows, self._count) if self.traits.is_random and not isinstance(rows, range) else None
        columns = {name: Take(column, rows, repeats) for name, column in self.columns.items()}
        return Dataset(columns, ids=Take(self.ids, rows))

    def _with(self, columns: Mapping[str, Column]) -> "Dataset":
        return Dataset(columns, ids=self.ids)

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name: str) -> NoReturn:
            hint = hint_for(name, vars(self).get("columns", ()))  # there are none yet while it is unpickled
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{hint}", name=name, obj=self)

    def __getstate__(self) -> dict[str, Any]:
        if self.traits.depth < SHALLOW:
            return vars(self)
        # `pickle` recurses, so a long chain is listed from its far end first.
        chain = walk(*self.columns.values(), self.ids, inputs=lambda part: () if pickle_call(part) else inputs_of(part))
        return {"_chain": list(chain)} | vars(self)

    def __repr__(self) -> str:
        fields = "; ".join(f"{printable(name)}: {field}" for name, field in self.fields.items())
        notes = {name: ", ".join(notes_of(column)) for name, column in self.columns.items()}
        lines = [printable(f"  {name}: {text}") for name, text in notes.items() if text]
        return "\n".join([f"Dataset({self._count:,} rows; {fields})", *lines])

    def _repr_html_(self) -> str:
        from batchline.report.sheet import dataset_html

        return dataset_html(self)


def _own_rows(values: Values) -> Any:
    """Rows that share a buffer are copied, or keeping a few would keep their whole batches."""
    if isinstance(values, Ragged):
        return values.take(np.arange(len(values)))
    return map(np.ndarray.copy, values) if getattr(values, "ndim", 1) > 1 else values


class _NumberIds(Column):
    """The ids of rows that have no names: their numbers, as text."""

    field, traits = TEXT, Traits()

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def read(self, rows: Rows, keys: Keys) -> list[str]:
        return list(map(str, rows.tolist()))
