import base64
import io
import re
import tracemalloc

import numpy as np
import pytest
import soundfile
from PIL import Image

import batchline as bl
from batchline.core.field import class_field
from batchline.core.memory import ArrayColumn
from batchline.report.check import Inspection
from batchline.report.sheet import font_for
from batchline.report.stats import dataset_stats
from batchline.report.tiles import chosen_rows, tiles

IMAGES = np.random.default_rng(0).integers(0, 256, (300, 9, 14, 3), np.uint8)
IMAGES[:, 0, :2] = [[0], [255]]
IMAGES[..., 1] //= 2


def labelled(labels, classes):
    return bl.Dataset({"image": IMAGES[: len(labels)], "label": ArrayColumn(np.array(labels), class_field(classes))})


def fields_of(ds):
    return dataset_stats({None: ds})["splits"][0]["fields"]


def test_the_sheet_holds_the_pixels_enlarged(tmp_path):
    sheet = bl.show(labelled([0], ["cat"]), tmp_path / "sheet.png")
    saved = np.asarray(Image.open(tmp_path / "sheet.png"))
    np.testing.assert_array_equal(saved, sheet)
    np.testing.assert_array_equal(saved[16 : 16 + 9 * 6, 16 : 16 + 14 * 6], IMAGES[0].repeat(6, 0).repeat(6, 1))
    assert saved[16 + 9 * 6 :].min() < 100  # the caption


@pytest.mark.parametrize("ops", [[bl.Normalize()], [bl.Normalize(0.5, 0.2), bl.ChannelsFirst()], [bl.Cast("int32")]])
def test_transformed_pictures_look_as_before(ops):
    (tile,) = tiles(bl.Dataset({"image": IMAGES}).map(image=ops), np.array([3]))
    np.testing.assert_array_equal(tile.pictures[0], IMAGES[3])


@pytest.mark.parametrize(
    "values",
    [
        np.full((2, 4, 5), np.nan),
        np.zeros((2, 784), np.uint8),
        np.ones((2, 30)),
        np.ones((2, 3, 4, 5, 6), bool),
        np.ones((2, 1, 3000, 4), np.uint8),
        [np.zeros((0, 3)), np.ones((40, 3))],
        [IMAGES[0], IMAGES[1, :2]],
    ],
)
def test_odd_values_are_drawn(values, tmp_path):
    assert min(bl.show(bl.Dataset({"x": values}), tmp_path / "sheet.jpg").size) > 32


def test_rows_sorted_by_class_are_taken_from_all_over():
    assert chosen_rows(labelled([0] * 50 + [1] * 50, None), 4).tolist() == [0, 25, 50, 75]
    assert chosen_rows(labelled([1, 0] * 50, None), 4).tolist() == [0, 1, 2, 3]


def test_a_script_without_a_font_is_told():
    assert font_for("cat", 12) is not None
    assert font_for("\U000e1000", 12) is None


def test_names_stay_text(capsys):
    name = '<script>[bold]\x1b[2J"'
    ds = labelled([0], [name]).rename(image=name)
    page = ds._repr_html_()
    assert "<script>" not in page
    assert page.count("&lt;script&gt;") == 3
    assert Image.open(io.BytesIO(base64.b64decode(re.search('base64,([^"]+)', page)[1]))).width == 96
    bl.show(ds)
    assert "<script>[bold]\\x1b[2J" in capsys.readouterr().out


def test_a_notebook_summary_survives_a_bad_record(tmp_path):
    Image.fromarray(IMAGES[0]).save(tmp_path / "a.png")
    (tmp_path / "b.png").write_bytes((tmp_path / "a.png").read_bytes()[:60])
    assert "b.png" in bl.open(tmp_path)._repr_html_()


@pytest.mark.parametrize("ops", [[], [bl.Normalize(), bl.ChannelsFirst()]])
def test_mean_and_std_match_numpy(ops):
    image = fields_of(bl.Dataset({"image": IMAGES}).map(image=ops))["image"]
    np.testing.assert_allclose(image["mean"], (IMAGES / 255).mean((0, 1, 2)), 1e-6)
    np.testing.assert_allclose(image["std"], (IMAGES / 255).std((0, 1, 2)), 1e-6)
    assert (image["height"]["max"], image["width"]["min"]) == (9, 14)


def test_std_survives_a_large_offset():
    values = 1e9 + np.random.default_rng(0).random(5000)
    assert fields_of(bl.Dataset({"x": values}))["x"]["std"] == pytest.approx([values.std()])


def test_balance_lists_unused_classes():
    classes = fields_of(labelled([2, 0, 2, -1], ["a", "b", "c"]))["label"]["classes"]
    assert [(entry["name"], entry["rows"]) for entry in classes] == [("-1", 1), ("a", 1), ("b", 0), ("c", 2)]


def test_clips_of_several_rates_are_measured_and_drawn(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(4000), 8000)
    soundfile.write(tmp_path / "b.wav", np.zeros((32000, 2)), 16000)
    ds = bl.open(tmp_path)
    audio = fields_of(ds)["audio"]
    assert audio["seconds"] == {"min": 0.5, "mean": 1.25, "max": 2}
    assert audio["rates"] == {8000: 1, 16000: 1}
    assert [tile.note for tile in tiles(ds, np.arange(2))] == ["#0, 0.5 s", "#1, 2 s"]
    assert not list(Inspection().problems(ds))


def test_a_pass_keeps_no_records_in_memory(tmp_path):
    with open(tmp_path / "records", "wb") as file:
        file.truncate(1 << 27)
    ds = bl.open(tmp_path / "records", layout="x:u1[256]")
    tracemalloc.start()
    try:
        assert not list(Inspection().problems(ds))
        assert tracemalloc.get_traced_memory()[1] < 1 << 26
    finally:
        tracemalloc.stop()


def test_check_finds_labels_without_a_class():
    assert [problem.row for problem in Inspection().problems(labelled([0, 2, -1, 1, -2], ["a", "b"]))] == [1, 4]


def test_check_reports_a_changed_file_once_and_reads_the_others(tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(bytes(400))
    ds = bl.open([tmp_path / "a", tmp_path / "b"], layout="x:u1[4]")
    (tmp_path / "a").unlink()
    assert [(tmp_path / "a").as_posix() in problem.cause for problem in Inspection().problems(ds)] == [True]
