"""Photos with masks, as in Pascal VOC, and with boxes, as in COCO."""

import json
import os
from pathlib import Path

from PIL import Image, ImageDraw

from benchmarks.data import Data, Random, grainy, view_of

COCO_SIZES = ((640, 480), (640, 480), (640, 427), (480, 640))


def segmented(data: Data, out: Path, rng: Random) -> None:
    """Some of `photos`, each with a palette mask of four shapes that have outlines of 255."""
    for folder in "images", "masks":
        (out / folder).mkdir()
    for path in sorted(data.need("photos").glob("*/*.jpg"))[::2]:
        os.link(path, out / "images" / path.name)
        with Image.open(path) as photo:
            mask = Image.new("P", photo.size)
        mask.putpalette([level for level in range(256) for _ in range(3)])
        for _ in range(4):
            corners = rng.uniform(0, 1, 2) * mask.size + rng.normal(0, 70, (7, 2))
            ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), int(rng.integers(1, 21)), 255, 3)
        mask.save(out / "masks" / f"{path.stem}.png")


def boxed(data: Data, out: Path, rng: Random) -> None:
    """JPEGs like COCO's, of about 160 KB, with seven boxes each on average."""
    for folder in "train2017", "annotations":
        (out / folder).mkdir()
    images, objects = [], []
    for number in range(512):
        size, name = COCO_SIZES[rng.integers(4)], f"{number:012}.jpg"
        grainy(view_of(data.originals, size, 0.8, rng), rng).save(out / "train2017" / name, quality=96, subsampling=0)
        images.append({"id": number, "file_name": name, "width": size[0], "height": size[1]})
        for _ in range(rng.integers(1, 14)):
            box = [*(rng.uniform(0, 0.6, 2) * size).round(2), *(rng.uniform(0.05, 0.39, 2) * size).round(2)]
            objects.append({"id": len(objects), "image_id": number, "category_id": int(rng.integers(80)), "bbox": box})
    categories = [{"id": number, "name": f"thing{number}"} for number in range(80)]
    document = {"images": images, "annotations": objects, "categories": categories}
    (out / "annotations/instances_train2017.json").write_text(json.dumps(document))
