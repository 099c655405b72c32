"""Attributes that other libraries' datasets have, and what to write in their place."""

from collections.abc import Container

_INSTEAD = {
    "classes class_names": 'ds.fields["label"].classes',
    "num_classes": 'len(ds.fields["label"].classes)',
    "class_to_idx": 'ds.fields["label"].classes.index(name)',
    "targets labels": 'np.asarray(ds["label"])',
    "data images": 'np.asarray(ds["image"])',
    "samples imgs file_paths": 'ds.ids for the names of the rows, and ds["label"] for their labels',
    "shuffle": "bl.Loader(ds, batch_size, shuffle=True)",
    "batch batched padded_batch prefetch": "bl.Loader(ds, batch_size)",
    "repeat": "bl.Loader(ds, batch_size, steps=n)",
    "shard": "bl.Loader(ds, batch_size, shard=True)",
    "with_format set_format": 'bl.Loader(ds, batch_size, to="torch")',
    "take head": "ds[:n]",
    "skip": "ds[n:]",
    "transform set_transform with_transform": "ds = ds.map(image=transform)",
    "train_test_split random_split": "ds.split(train=0.9, test=0.1)",
    "features column_names element_spec": "ds.fields",
    "num_rows cardinality shape": "len(ds)",
    "select_columns remove_columns": "ds.select(*names_to_keep)",
    "rename_column rename_columns": 'ds.rename(old="new")',
    "add_column": "ds.assign(name=values)",
    "concat concatenate": "bl.concat([a, b])",
    "save save_to_disk export": 'bl.export(ds, path, to="parquet")',
}


def hint_for(name: str, fields: Container[str]) -> str:
    """A sentence to follow "has no attribute", or "" for a name that is no known habit."""
    instead = next((code for names, code in _INSTEAD.items() if name in names.split()), None)
    if name in fields:
        instead = f"ds[{name!r}]"
    return f". Write {instead}." if instead else ""
