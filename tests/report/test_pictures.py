"""What a value looks like after its ops."""

import numpy as np
import pytest

import batchline as bl
from batchline.report.tiles import tiles

# Dull, so that stretching them would show.
IMAGES = np.random.default_rng(0).integers(90, 160, (2, 6, 8, 3), np.uint8)
DS = bl.Dataset({"image": IMAGES})
NORMALIZE = bl.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4))


def drawn(ds, row=0):
    return [np.asarray(picture) for picture in tiles(ds, np.array([row]))[0].pictures]


@pytest.mark.parametrize(
    "ops",
    [
        [NORMALIZE],
        [bl.ChannelsFirst(), NORMALIZE, bl.Cast("float16")],
        [bl.Normalize(), NORMALIZE, lambda image: image + 0],
        [bl.Cast("float32"), bl.Normalize(127, 60)],
    ],
)
def test_normalisation_is_undone(ops):
    assert np.array_equal(drawn(DS.map(image=ops))[0], IMAGES[0])


def test_each_part_of_a_concat_has_its_own_normalisation():
    ds = bl.concat([DS.map(image=NORMALIZE), DS.map(image=bl.Normalize(0.1, 0.9))])
    assert np.array_equal([drawn(ds, row)[0] for row in range(4)], [*IMAGES, *IMAGES])


def test_views_lie_side_by_side():
    many, one = drawn(DS.views("image", many=(2, [NORMALIZE, bl.ChannelsFirst()]), one=[]), 1)
    assert np.array_equal([many[:, :8], many[:, -8:], one], [IMAGES[1]] * 3)


@pytest.mark.parametrize("op", [bl.MelSpectrogram(log=False), bl.Fbank(), bl.WhisperMel()], ids=lambda op: repr(op)[:5])
def test_features_have_time_across_and_low_notes_below(op):
    low = np.sin(np.arange(16_000, dtype=np.float32) / 10) * (np.arange(16_000) < 8000)
    (picture,) = drawn(bl.Dataset({"audio": low[None]}).map(audio=[bl.Resample(16_000, source_rate=16_000), op]))
    y, x = np.unravel_index(picture.sum(2).argmax(), picture.shape[:2])
    assert y > 0.75 * picture.shape[0] and x <= 0.5 * picture.shape[1]
