"""torchvision and albumentations on the jobs on annotated photos."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.contenders.augmentation_peers import _albumentations
from benchmarks.contenders.pictures_in_memory import pictures
from benchmarks.measures import rates
from benchmarks.workloads import MEAN, STD, Feed, Figures


def albumentations_segment(data: Path) -> Feed:
    from benchmarks.contenders.torch_data import Samples, _feed

    ops, cv2 = _albumentations()
    geometry = ops.RandomResizedCrop((384, 384), (0.25, 1)), ops.HorizontalFlip()
    augment = ops.Compose([*geometry, ops.Normalize(MEAN, STD), ops.ToTensorV2()])

    def load(path: Path) -> Any:
        mask = np.asarray(Image.open(data / "segmented/masks" / f"{path.stem}.png"))
        return augment(image=cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), mask=mask)

    paths = sorted(data.glob("segmented/images/*.jpg"))
    feed = _feed(Samples(paths, [0] * len(paths), load), 16)
    return lambda: ((batch["image"], batch["mask"]) for batch, _ in feed())


def albumentations_detect(data: Path, jitters: bool) -> Feed:
    ops, cv2 = _albumentations()
    geometry = (
        ops.HorizontalFlip(),
        *[ops.RandomScale(0.5, p=1)] * jitters,
        ops.LongestMaxSize(640),
        ops.PadIfNeeded(640, 640),
    )
    steps = [*geometry, ops.Normalize(MEAN, STD), ops.ToTensorV2()]
    augment = ops.Compose(steps, bbox_params=ops.BboxParams("pascal_voc", ["labels"]))

    def load(path: str, boxes: Any, labels: Any) -> Any:
        sample = augment(image=cv2.imread(path, cv2.IMREAD_COLOR_RGB), bboxes=boxes, labels=labels)
        return sample["image"], sample["bboxes"], sample["labels"]

    return _detections(data, load)


def torchvision_detect(data: Path, jitters: bool) -> Feed:
    from torchvision import io, tv_tensors
    from torchvision.transforms import v2

    from benchmarks.contenders.torch_data import _normalised

    scale = [v2.ScaleJitter((640, 640), (0.5, 1.5))] * jitters
    augment = v2.Compose([v2.RandomHorizontalFlip(), *scale, v2.Resize(None, max_size=640), v2.CenterCrop(640)])

    def load(path: str, boxes: Any, labels: Any) -> Any:
        image = io.decode_jpeg(io.read_file(path), io.ImageReadMode.RGB)
        image, boxes = augment(image, tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=image.shape[1:]))
        return _normalised(image), boxes.numpy(), labels

    return _detections(data, load)


def _detections(data: Path, load: Callable[..., Any]) -> Feed:
    from torch.utils.data import default_collate

    from benchmarks.contenders.torch_data import Samples, _feed

    document = json.loads((data / "boxed/annotations/instances_train2017.json").read_text())
    rows = []
    for image in document["images"]:
        own = [each for each in document["annotations"] if each["image_id"] == image["id"]]
        boxes = np.array([each["bbox"] for each in own], np.float32).reshape(-1, 2, 2).cumsum(1).reshape(-1, 4)
        rows.append((str(data / "boxed/train2017" / image["file_name"]), boxes, [each["category_id"] for each in own]))

    def collate(samples: list[Any]) -> Any:
        return default_collate([sample[0] for sample, _ in samples]), [sample[1:] for sample, _ in samples]

    return _feed(Samples(rows, [0] * len(rows), lambda row: load(*row)), 16, collate_fn=collate)


def single_ops(data: Path, *names: str) -> Figures:
    _albumentations()
    return rates(partial(_one_op, pictures(data)), names)


def _one_op(images: Any, name: str) -> Feed:
    """The results are not even put together into batches."""
    ops, cv2 = _albumentations()
    boxes = {"bboxes": np.array([[40, 50, 160, 180, 0]], np.float32)} if name == "RandomIoUCrop" else {}
    op = {
        "RandomHorizontalFlip": ops.HorizontalFlip(p=1),
        "RandomVerticalFlip": ops.VerticalFlip(p=1),
        "RandomRotation": ops.Rotate(30, cv2.INTER_NEAREST, p=1),
        "RandomRotation, bilinear": ops.Rotate(30, p=1),
        "RandomPerspective": ops.Perspective(p=1),
        "RandomShortestSize": ops.SmallestMaxSize([160, 256, 320]),
        "ScaleJitter": ops.RandomScale(0.5, p=1),
        "RandomZoomOut": ops.PadIfNeeded(448, 448, position="random"),
        "RandomIoUCrop": ops.Compose([ops.BBoxSafeRandomCrop()], bbox_params=ops.BboxParams("pascal_voc")),
        "Letterbox": ops.Compose([ops.LongestMaxSize(256), ops.PadIfNeeded(256, 320)]),
    }[name]
    return lambda: ((np.ascontiguousarray(op(image=image, **boxes)["image"])[None], None) for image in images)
