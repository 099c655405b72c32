"""The page in a real browser, used as a person would."""

import base64
import io
import shutil
import time

import numpy as np
import pytest
import soundfile
from browser import PATIENCE_SECONDS
from PIL import Image

import batchline as bl

MARKUP = '<img src=x onerror="document.title=`run`"><b>bold</b>'
NAMES = ["cat", "dog", "émeu"]


def photo(seed, size=(160, 120)):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


@pytest.fixture
def pets(tmp_path):
    """Two splits of three classes, with 10, 20 and 30 pictures each in train."""
    for number, (split, name, count) in enumerate(
        (split, name, 10 * (at + 1) if split == "train" else 2)
        for split in ("train", "test")
        for at, name in enumerate(NAMES)
    ):
        (folder := tmp_path / "pets" / split / name).mkdir(parents=True)
        for file in range(count):
            photo(100 * number + file).save(folder / f"{file:02}.png")
    return tmp_path / "pets"


def splits_of(folder):
    return {split: bl.open(folder, split=split) for split in ("train", "test")}


def pixels_of(address):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))))


def test_filters_live_in_the_address(page, pets):
    page = page(splits_of(pets))
    assert page.rows()[:3] == [0, 1, 2]
    page.until(
        "$$('#classes .choice').map((bar) => bar.innerText.split(/\\s/))",
        [["cat", "10"], ["dog", "20"], ["émeu", "30"]],
    )
    page.click("#classes [value='1']")
    page.says("#count", "20 of 60 rows")
    assert page.rows()[0] == 10
    page.click("#search")
    page.press("G/1")
    page.says("#count", "10 of 60 rows")
    assert page.rows() == list(range(20, 30))
    page.driver.refresh()
    assert page.rows() == list(range(20, 30))
    assert page.run("$('#search').value") == "G/1"
    page.driver.back()
    page.says("#count", "20 of 60 rows")
    page.click("#splits [value=test]")
    page.until("$('#count').innerText", "6 rows in test")
    page.click("#search")
    page.press("zebra")
    page.says("#message", "No row matches")
    page.click("#message button")
    assert page.rows() == list(range(6))


def test_a_row_by_keyboard_alone(page, pets):
    page = page(ds := bl.open(pets, split="train"))
    page.rows()
    page.press("g", "41", "ENTER")
    page.until("document.activeElement.id", "list")
    page.press("ARROW_RIGHT", "ENTER")
    page.says("#values", ds.ids[42])
    assert "émeu" in page.text("#values") and "12.png" in page.text("#values")
    assert np.array_equal(pixels_of(page.run("$('#stage image').href.baseVal")), np.asarray(photo(212)))
    page.press("ARROW_LEFT", "ARROW_LEFT")
    page.says("#values", ds.ids[40])
    page.driver.refresh()
    page.says("#values", ds.ids[40])
    page.press("ESCAPE")
    page.until("!$('#detail').open && !location.hash.includes('row=')")
    page.driver.back()
    page.until("$('#detail').open")
    page.press("ESCAPE")
    page.until("!$('#detail').open")
    page.press("g", "60", "ENTER")
    page.says("#alert", "no row 60")
    page.press("ESCAPE", "/")
    assert page.run("document.activeElement.id") == "search"


def test_keys_work_before_any_click_and_tab_passes_the_classes_in_one_step(page, pets):
    page = page(ds := bl.open(pets, split="train"))
    page.rows()
    page.press("END", "ENTER")
    page.says("#values", ds.ids[59])
    page.press("ESCAPE")
    page.until("!$('#detail').open && ($('#classes .bar').focus(), document.activeElement.title)", "cat")
    page.press("ARROW_DOWN", "ENTER")
    page.says("#count", "20 of 60")
    page.press("TAB")
    assert page.run("document.activeElement.id") == "search"


def test_a_filter_chosen_right_after_escape_does_not_reopen_the_row(page, pets):
    page = page(ds := bl.open(pets, split="train"), "#row=59")
    page.says("#values", ds.ids[59])
    page.until("$('#classes .bar').title", "cat")
    page.run("[$('#detail').requestClose(), $('#classes .bar').click()]")  # Esc and a click, before the next frame
    page.says("#count", "10 of 60")
    assert not page.run("$('#detail').open")


def test_selecting_text_does_not_close_a_row(page, pets):
    from selenium.webdriver import ActionChains

    page = page(bl.open(pets, split="train"), "#row=0")
    page.says("#values", "00.png")
    drag = ActionChains(page.driver).click_and_hold(page.driver.find_element("css selector", "#values dd"))
    drag.move_by_offset(180, 0).release().perform()
    assert page.run("$('#detail').open")
    ActionChains(page.driver).click().perform()
    page.until("!$('#detail').open")


@pytest.mark.parametrize("shape", [(), (4, 4)], ids=["table", "pictures"])
def test_a_million_rows(page, shape):
    page = page(bl.Dataset({"x": np.broadcast_to(np.uint8(7), (1_000_000, *shape))}))
    page.rows()
    page.press("g", "654,321", "ENTER")
    page.until("location.hash.includes('at=6543')")
    before = page.rows()
    assert 654_321 in before[:12]
    # Though the scrollbar is scaled, a turn of the wheel passes over no row.
    page.run("$('#list').scrollBy(0, 300)")
    page.until(f"!location.hash.includes('at={before[0]}') && !location.hash.includes('at=654321')")
    after = page.rows()
    assert before[0] < after[0] <= before[-1] and after == list(range(after[0], after[-1] + 1))
    page.driver.refresh()
    assert abs(page.rows()[0] - after[0]) < 12
    page.run("$('#list').scrollTo(0, 1e9)")
    page.until("$('#card-999999')")
    assert page.rows()[-1] == 999_999
    assert page.run("$$('.slot').length") < 300
    page.run("$('#list').focus()")
    page.press("HOME")
    page.until("$('#card-0')")
    assert page.rows()[0] == 0


def test_coco(page, samples):
    page = page(ds := bl.open(samples / "coco", masks=True), "#row=3")
    row = ds[3]
    drawn = page.until("$$('#stage rect').map((box) => ['x', 'y', 'width', 'height'].map((a) => +box.getAttribute(a)))")
    sizes = np.hstack([row["boxes"][:, :2], row["boxes"][:, 2:] - row["boxes"][:, :2]])
    assert np.allclose(sorted(drawn), sorted(sizes.tolist()), atol=1e-3)
    names = [ds.fields["labels"].classes[label] for label in row["labels"]]
    assert sorted(page.run("$$('#stage text').map((text) => text.textContent)")) == sorted(names)
    tint = pixels_of(page.run("$('[data-layer=masks] image').href.baseVal"))
    assert np.array_equal(tint[..., 3] > 0, row["masks"].any(0))
    page.click("#layers [name=boxes]")
    page.press("ARROW_RIGHT")
    page.says("#values", ds.ids[4])
    assert page.run("$$('#stage g').map((g) => getComputedStyle(g).display)") == ["inline", "none"]
    page.press("ESCAPE")
    page.click("#classes [title=bus]")
    bus = ds.fields["labels"].classes.index("bus")
    page.says("#count", " of 50 rows")
    assert page.rows() == [number for number, labels in enumerate(ds["labels"]) if bus in labels]


def test_points_and_a_pair(page):
    faces = bl.Dataset(
        {"image": np.zeros((2, 20, 30), np.uint8), "joints": [[[3, 4, 2], [9, 9, 0]]] * 2, "label": [0, 1]}
    )
    others = bl.Dataset({"other": np.uint8([10, 20]).repeat(9).reshape(2, 3, 3), "label": [1, 0]})
    page = page(bl.pair(faces.annotate(points="joints"), others), "#row=0")
    page.until("$$('#stage figcaption').map((name) => name.innerText)", ["image", "other"])
    assert page.run("$$('circle').map((point) => [point.cx.baseVal.value, point.cy.baseVal.value])") == [[3, 4]]
    assert (pixels_of(page.run("$$('#stage svg > image')[1].href.baseVal")) == 20).all()


def test_a_pipeline_beside_the_original(page, pets):
    ops = [bl.RandomCrop(64), bl.Normalize((0.5, 0.4, 0.3), (0.2, 0.3, 0.4)), bl.ChannelsFirst()]
    page = page(bl.open(pets, split="test").map(image=ops), "#tab=pipeline")
    page.says("#ops", "RandomCrop")
    drawn = "$$('#card-0 [data-key] img').map((image) => image.src)"
    first = page.until(f"{drawn}.length && {drawn}")
    assert len(set(first)) == len(first) > 2
    page.click("#redraw")
    assert not set(first) & set(page.until(f"{drawn}.length && {drawn}[0] !== '{first[0]}' && {drawn}"))
    crop = pixels_of(page.run(f"{drawn}[1]"))
    windows = np.lib.stride_tricks.sliding_window_view(np.asarray(photo(300)), crop.shape)
    assert any(np.array_equal(window, crop) for line in windows for (window,) in line)
    page.click("#card-0 .tile:nth-child(3)")
    page.says("#values", "shape (3, 64, 64)")
    assert np.array_equal(pixels_of(page.run("$('#stage image').href.baseVal")), crop)
    page.click("#draws [value='0']")
    page.says("#values", "shape (120, 160, 3)")


def test_a_draw_is_named_and_drawn_like_its_original(page, tmp_path):
    def unchanged(image):
        return image

    photo(0, (32, 32)).save(tmp_path / "small.png")
    page = page(bl.open(tmp_path).map(image=unchanged), "#tab=pipeline")
    page.says("#ops", "unchanged")
    looks = "$$('#card-0 img').map((image) => `${getComputedStyle(image).imageRendering} ${image.width}`)"
    page.until(f"new Set({looks}).size === 1 && {looks}[1].startsWith('pixelated')")
    page.open(f"{page.client.url}#row=0&seed=1&key=15")
    page.says("#detail-title", "draw 7")
    page.says("#draws [aria-pressed=true]", "draw 7")
    page.open(f"{page.client.url}#row=1")
    page.says("#stage", "no row 1")
    page.until("$('#draws').innerText", "")


def test_a_draw_says_how_long_it_is(page, tmp_path):
    soundfile.write(tmp_path / "tone.wav", np.sin(np.arange(16000)) / 2, 8000)
    page = page(bl.open(tmp_path).map(audio=bl.RandomClip(0.5)), "#tab=pipeline")
    notes = "$$('#card-0 .faint').slice(0, 2).map((note) => note.innerText)"
    page.until(notes, ["#0, original, 2 s", "draw 1, 0.5 s"])


def test_sound_plays(page, tmp_path):
    for seconds in 1, 2:
        soundfile.write(tmp_path / f"{seconds}.flac", np.sin(np.arange(seconds * 8000) * np.pi / 2) / 2, 8000)
    page = page(bl.open(tmp_path))
    page.says("#card-1", "2 s")
    page.click("#card-1")
    page.until("$('audio').duration", 2)
    page.click(".graph img")
    page.until("Math.abs($('audio').currentTime - 1) < 0.1")
    page.run("$('audio').play()")
    page.until("$('audio').currentTime > 1.1")
    page.click(".switches button:nth-child(2)")
    levels = pixels_of(page.run("$('.graph img').src")).sum((1, 2))
    assert levels.argmax() == len(levels) // 2  # a quarter of the rate


@pytest.mark.parametrize(("name", "is_copy"), [("plain.mp4", False), ("mpeg4.avi", True)])
def test_video_plays(page, tmp_path, name, is_copy):
    from video_files import made

    shutil.copy(made(name), tmp_path)
    page = page(bl.open(tmp_path))
    page.until("$('#card-0 img').naturalWidth", 64)
    page.click("#card-0")
    page.until("$('video').videoWidth", 64)
    assert page.run("$('video').duration") == pytest.approx(3, abs=0.15)
    page.run("($('video').currentTime = 2, $('video').play())")
    page.until("$('video').getVideoPlaybackQuality().totalVideoFrames > 5 && $('video').webkitAudioDecodedByteCount")
    assert ("plays a copy" in page.text("#stage")) == is_copy


def test_a_table_whose_text_stays_text(page, tmp_path):
    lines = [f'"{MARKUP.replace(chr(34), chr(34) * 2)}",{n}.5,{NAMES[n % 2]}<i>' for n in range(3)]
    (tmp_path / "t.csv").write_text("\n".join(["<u>review,score,label", *lines, "Plain words,9,cat<i>"]), "utf-8")
    page = page(bl.open(tmp_path / "t.csv"))
    assert page.rows() == [0, 1, 2, 3]
    assert page.text(".heading").split() == ["row", "<u>review", "score", "label"]
    assert page.text("#card-1").split("\n") == ["#1", MARKUP, "1.5", "dog<i>"]
    page.says("#classes", "cat<i>")
    page.press("/", "plain W")
    page.says("#count", "1 of 4 rows")
    page.driver.back()
    page.until("$('#count').innerText", "4 rows")
    page.click("#card-0")
    page.says("#values", MARKUP)
    assert page.run("$$('b, i, u, img').length") == 0


def test_problems_are_found_and_saved(page, pets, tmp_path):
    shutil.copy(pets / "train/cat/03.png", pets / "test/dog/copy.png")
    photo(205).resize((120, 90)).save(pets / "test/émeu/smaller.jpg", quality=85)
    (pets / "train/dog/05.png").write_bytes((pets / "train/dog/05.png").read_bytes()[:999])
    before = {file: file.read_bytes() for file in pets.rglob("*.*")}
    page = page(splits := splits_of(pets))
    page.says("#card-15", "cut short")
    page.click("[data-tab=problems]")
    page.says("#progress-text", "Checked 68 rows")
    assert page.run("$$('#groups .choice').map((group) => group.innerText.split('\\n'))") == [
        ["Bad records", "1"],
        ["Duplicates of rows in train", "1"],
        ["Duplicates of rows in train with another label", "1"],
        ["Near-duplicates of rows in train", "1"],
    ]
    page.says(".cause", "05.png")
    page.click("#groups [value='near/test/train']")
    page.click(".pair .tile:nth-child(2)")
    page.says("#values", splits["train"].ids[35])
    page.press("ESCAPE")
    page.driver.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    page.click("#save")
    saved, deadline = tmp_path / "test-near-duplicates-of-rows-in-train.txt", time.monotonic() + PATIENCE_SECONDS
    while not (saved.exists() and saved.stat().st_size) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert saved.read_text("utf-8") == f"{splits['test'].ids[7]}\n"
    assert {file: file.read_bytes() for file in pets.rglob("*.*")} == before


def test_the_arrows_visit_both_rows_of_each_pair(page):
    page = page(bl.Dataset({"text": ["same", "other", "same", "same"]}), "#tab=problems")
    page.says("#count", "Duplicates: 2 rows")
    page.press("ENTER")
    for key, row in zip(["ARROW_RIGHT"] * 3 + ["ARROW_LEFT"] * 2 + ["ESCAPE"], [2, 0, 3, 0, 3, 0], strict=True):
        page.until("$('#detail-title').innerText", f"Row {row}")
        page.press(key)


def test_it_says_why_a_view_is_empty(page):
    ds = bl.Dataset({"image": np.arange(64, dtype=np.uint8).reshape(4, 4, 4)})
    page = page({"train": ds, "test": ds[:0]}, "#split=test")
    page.says("#message", "no rows")
    page.click("[data-tab=pipeline]")
    page.says("#message", "--op")
    page.click("[data-tab=problems]")
    page.says("#message", "No bad records")
    page.open(f"{page.client.url}#split=tset")
    page.says("#message", "Did you mean 'test'")
    page.click("#message button")
    assert page.rows() == [0, 1, 2, 3]
    with bl.view(ds, browser=False, block=False) as viewer:
        page.open(viewer.url)
        page.rows()
    page.click("#card-0")
    page.says("#stage", "The viewer has stopped")
    page.press("ESCAPE")
    page.until("!$('#detail').open")
    page.press("/", "1")
    page.says("#message", "Try again")
    page.open(page.client.url)


def test_a_narrow_window_in_the_dark(page, pets):
    page = page(splits_of(pets))
    page.resize(360, 640)
    page.prefer("dark")
    try:
        page.until("getComputedStyle(document.body).backgroundColor", "rgb(20, 22, 27)")
        page.click("#side-toggle")
        page.click("#classes [value='2']")
        page.says("#count", "30 of 60")
        assert page.rows()[0] == 30
        assert page.run("document.documentElement.scrollWidth") == 360
        page.click("#side-toggle")
        page.click("[data-tab=problems]")
        page.says("#progress-text", "Checked 66 rows")
    finally:
        page.prefer("light")
