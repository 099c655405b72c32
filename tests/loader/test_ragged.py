import numpy as np
import pytest

import batchline as bl

TOKENS = [np.arange(length) for length in (3, 0, 7, 1, 400, 2, 5)]
IMAGES = [np.full((4 + row, 9 - row, 3), row, np.uint8) for row in range(7)]


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("options", [{}, {"last": "pad"}, {"buckets": bl.Buckets("tokens")}])
def test_fields_that_vary_come_as_lists(threads, options):
    ds = bl.Dataset({"tokens": TOKENS, "image": IMAGES, "text": list("abcdefg")}).with_index()
    for _ in range(2):  # writing to a row must not reach the dataset
        seen = set()
        for batch in bl.Loader(ds, 3, shuffle=True, ragged="list", threads=threads, **options):
            assert list(batch)[:4] == ["tokens", "image", "text", "index"] and "tokens_length" not in batch
            assert type(batch["tokens"]) is type(batch["image"]) is list
            for tokens, image, row in zip(batch["tokens"], batch["image"], batch["index"], strict=True):
                assert tokens.tolist() == list(range(len(TOKENS[row]))) and image.shape == (4 + row, 9 - row, 3)
                assert (image == row).all()
                tokens[:], image[:] = -1, 99
                seen.add(row)
        assert len(seen) == 7


def test_a_field_that_is_padded_to_one_length_stays_an_array():
    ds = bl.Dataset({"a": TOKENS, "b": TOKENS}).map(a=bl.Pad(400), b=bl.Pad())
    batch = bl.Loader(ds, 2, ragged="list").peek()
    assert batch["a"].shape == (2, 400) and batch["a_length"].tolist() == [3, 0]
    assert [row.tolist() for row in batch["b"]] == [[0, 1, 2], []]


def test_unequal_images_name_the_option():
    with pytest.raises(bl.Error, match='ragged="list"'):
        bl.Loader(bl.Dataset({"image": IMAGES}), 3).peek()
    with pytest.raises(bl.Error, match="Did you mean 'list'"):
        bl.Loader(bl.Dataset({"image": IMAGES}), 3, ragged="lists")
