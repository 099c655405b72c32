"""What a newcomer tries first raises an error that shows what to type."""

import re

import numpy as np
import pytest

import batchline as bl


@pytest.mark.parametrize(
    ("code", "error", "shown"),
    [
        ("bl.Compose", AttributeError, "ds.map(image=[op, op])"),
        ("bl.DataLoader", AttributeError, "bl.Loader(ds, batch_size)"),
        ("bl.ImageFolder", AttributeError, "bl.open(path)"),
        ("bl.ToTensor", AttributeError, "bl.Normalize(), bl.ChannelsFirst()"),
        ("bl.open('pets', transform=abs)", bl.Error, ".map(image=transform)"),
        ("ds.map([bl.Resize(4)])", bl.Error, "ds.map(image=[op, op])"),
        ("bl.Loader(ds.split(train=0.5, val=0.5), 2)", bl.Error, 'parts["train"]'),
        ("train, val = ds.split(train=0.5, val=0.5); bl.Loader(train, 2)", bl.Error, 'parts["train"]'),
    ],
)
def test_the_error_shows_the_way(code, error, shown):
    ds = bl.Dataset({"image": np.zeros((4, 8, 8, 3), np.uint8)})
    with pytest.raises(error, match=re.escape(shown)):
        exec(code, {"bl": bl, "ds": ds})
