"""Take the screenshots of the viewer into docs/images.

pip install scikit-image   # for its photos, which are CC0 or in the public domain
python -m docsite.screenshots FASHION_MNIST_FOLDER
"""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image
from skimage import data

import batchline as bl
from docsite.pictures import OUT
from tests.browser import Page

CLOTHES = ["T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
PHOTOS = {"cat": data.chelsea, "coffee": data.coffee, "person": data.astronaut}


def screenshot(ds: object, address: str, height: int) -> Image.Image:
    page = Page("--hide-scrollbars")
    try:
        with bl.view(ds, browser=False, block=False) as viewer:
            page.resize(1120, height, scale=1.5)
            page.open(viewer.url + address)
            page.until("$('.bar') && $('.slot') && !$('.slot:empty') && $$('img').every((image) => image.complete)")
            return Image.open(io.BytesIO(page.driver.get_screenshot_as_png())).convert("RGB")
    finally:
        page.driver.quit()


def rows(fashion: str) -> Image.Image:
    splits = {split: bl.open(fashion, split=split, classes=CLOTHES) for split in ("train", "test")}
    return screenshot(splits, "#class=3,7,8", 600)


def pipeline(folder: Path) -> Image.Image:
    for name, photo in PHOTOS.items():
        (folder / name).mkdir(parents=True)
        Image.fromarray(photo()).save(folder / name / "photo.png")
    ops = [
        bl.RandomResizedCrop(224, scale=(0.2, 1)),
        bl.RandomFlip(),
        bl.TrivialAugmentWide(),
        bl.Normalize(0.45, 0.22),
    ]
    return screenshot(bl.open(folder).map(image=[*ops, bl.ChannelsFirst()]), "#tab=pipeline", 772)


if __name__ == "__main__":
    rows(sys.argv[1]).quantize(256).save(OUT / "viewer-rows.png", optimize=True)
    with tempfile.TemporaryDirectory() as scratch:
        pipeline(Path(scratch, "photos")).save(OUT / "viewer.jpg", quality=85, optimize=True)
