"""Draw the pictures of the tutorial and the guides into docs/images.

pip install scikit-image   # for its CC0 photo of a cat
python -m docsite.pictures
"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw, ImageFont, ImageOps

import batchline as bl
from batchline.cli.shapes import SHAPES, write_shapes
from docsite import ROOT

OUT = ROOT / "docs/images"
FONT, INK, GAP, MARGIN = ImageFont.load_default(15), (30, 34, 40), 6, 16


def labelled_rows(rows: dict[str, list[Image.Image]]) -> Image.Image:
    left = round(max(FONT.getlength(line) for name in rows for line in name.splitlines())) + 2 * MARGIN
    width = max(sum(picture.width + GAP for picture in row) for row in rows.values()) - GAP
    height = sum(row[0].height + GAP for row in rows.values()) - GAP
    sheet, y = Image.new("RGB", (left + width + MARGIN, height + 2 * MARGIN), "white"), MARGIN
    for name, row in rows.items():
        ImageDraw.Draw(sheet).text((MARGIN, y + row[0].height / 2), name, INK, FONT, anchor="lm")
        x = left
        for picture in row:
            sheet.paste(picture, (x, y))
            x += picture.width + GAP
        y += row[0].height + GAP
    return sheet


def tutorial() -> Image.Image:
    with tempfile.TemporaryDirectory() as folder:
        write_shapes(Path(folder))
        ops = [bl.RandomCrop(32, padding=4, padding_mode="edge"), bl.RandomFlip()]
        return bl.show(bl.open(folder, split="train").map(image=ops), Path(folder, "sheet.png"), count=16, columns=8)


def augmenting() -> Image.Image:
    from skimage import data

    cat, side = bl.Dataset({"image": data.chelsea()[None]})[[0] * 5], 112
    square = cat.map(image=[bl.Resize(side), bl.CenterCrop(side)])
    results = {
        "RandomResizedCrop(112)": cat.map(image=bl.RandomResizedCrop(side)),
        "RandomRotation(30)": square.map(image=bl.RandomRotation(30)),
        "ColorJitter(0.4, 0.4, 0.4, 0.1)": square.map(image=bl.ColorJitter(0.4, 0.4, 0.4, 0.1)),
        "TrivialAugmentWide()": square.map(image=bl.TrivialAugmentWide()),
        "RandomErasing(p=1)": square.map(image=bl.RandomErasing(p=1)),
    }
    batches = {name: bl.Loader(ds, 5, seed=seed).peek() for seed, (name, ds) in enumerate(results.items())}
    return labelled_rows({name: list(map(Image.fromarray, batch["image"])) for name, batch in batches.items()})


def masks_and_boxes() -> Image.Image:
    down, across = np.indices((96, 128))
    image, mask, boxes = np.full((96, 128, 3), (226, 232, 240), np.uint8), np.zeros((96, 128), np.uint8), []
    for number, (shape, x, y, radius) in enumerate(
        [("star", 30, 32, 24), ("moon", 100, 30, 20), ("heart", 72, 70, 20)]
    ):
        inside = SHAPES[shape]((across - x) / radius, (down - y) / radius) < 0
        image[inside], mask[inside] = 150, number + 1
        boxes.append([across[inside].min(), down[inside].min(), across[inside].max() + 1, down[inside].max() + 1])
    ds = bl.Dataset({"image": image[None], "mask": mask[None], "boxes": np.float32([boxes])}).annotate(boxes="boxes")
    results = {
        "as stored": ds,
        "crop and resize": ds.map(image=[bl.CenterCrop((60, 80)), bl.Resize((96, 128))]),
        "flip": ds.map(image=bl.RandomFlip(p=1)),
        "rotation": ds.map(image=bl.RandomRotation((25, 25))),
        "letterbox": ds.map(image=bl.Letterbox(96, fill=114)),
    }
    with tempfile.TemporaryDirectory() as folder:
        rows = bl.concat(list(results.values())).assign(label=bl.open(pa.table({"label": list(results)}))["label"])
        return bl.show(rows, Path(folder, "sheet.png"))


def speech() -> Image.Image:
    # Four made-up vowels: the harmonics of a gliding pitch, loudest near two resonances.
    time, vowels = np.arange(8000) / 16000, []
    for number, resonances in enumerate([(700, 1200), (300, 2300), (500, 900), (450, 1900)]):
        pitch = np.arange(1, 30)[:, None] * (170 + 40 * np.sin(5 * time + 2 * number))
        loudness = 0.01 + sum(np.exp(-(((pitch - centre) / 180) ** 2)) for centre in resonances)
        vowels.append((loudness * np.sin(2 * np.pi * pitch.cumsum(1) / 16000)).sum(0) * np.sin(2 * np.pi * time) ** 2)
    clip = np.concatenate(vowels) / 5 + np.random.default_rng(0).normal(0, 0.001, 32000)
    bands = bl.Dataset({"audio": np.float32([clip])}).map(audio=[bl.Resample(16000, source_rate=16000), bl.Fbank(80)])

    wave = Image.new("RGB", (594, 80), "white")
    ImageDraw.Draw(wave).line([(594 * at / len(clip), 40 - 50 * value) for at, value in enumerate(clip)], "#33558b")
    rows = {"The sound": [wave]}
    for name, ds in {"Fbank(80)": bands, "SpecAugment()": bands.map(audio=bl.SpecAugment())}.items():
        levels = np.interp(bl.Loader(ds, 1, seed=3).peek()["audio"][0].T[::-1], (8, 26), (0, 255))
        picture = Image.fromarray(np.uint8(levels)).resize((594, 160), Image.Resampling.NEAREST)
        rows[name] = [ImageOps.colorize(picture, "#10102c", "#fff3b0", "#c8437a")]
    return labelled_rows(rows)


def ranks() -> Image.Image:
    ds, colours, rows = bl.Dataset({"row": np.arange(16)}), ["#bcd9f7", "#fbd9a8", "#c4e8c2"], {}
    for count in 1, 2, 3:
        loaders = [bl.Loader(ds, 6 // count, shuffle=True, seed=0, shard=(rank, count)) for rank in range(count)]
        strips = []
        for step in zip(*loaders, strict=True):
            cells = [(rank, row) for rank, batch in enumerate(step) for row in batch["row"]]
            strips.append(strip := Image.new("RGB", (34 * len(cells) + 14, 34), "white"))
            draw = ImageDraw.Draw(strip)
            for place, (rank, row) in enumerate(cells):
                draw.rectangle((34 * place, 0, 34 * place + 31, 33), colours[rank])
                draw.text((34 * place + 16, 17), str(row), INK, FONT, anchor="mm")
            if count == 1:
                rows.setdefault(" ", []).append(heading := Image.new("RGB", (strip.width, 20), "white"))
                ImageDraw.Draw(heading).text((0, 0), f"step {len(strips)}", INK, FONT)
        rows[f"{count} rank{'s' * (count > 1)}, batch size {6 // count}"] = strips
    return labelled_rows(rows)


if __name__ == "__main__":
    augmenting().save(OUT / "augmenting.jpg", quality=82, subsampling=0)
    for figure in tutorial, masks_and_boxes, speech, ranks:
        figure().quantize(256).save(OUT / f"{figure.__name__.replace('_', '-')}.png", optimize=True)
