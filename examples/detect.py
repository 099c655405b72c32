"""Train torchvision's SSDlite on a COCO, YOLO or Pascal VOC dataset.

python examples/detect.py coco/ --split train
"""

import argparse
from collections.abc import Iterator

import torch
from torchvision.models.detection import ssdlite320_mobilenet_v3_large

import batchline as bl


def train(ds: bl.Dataset, size: int = 320, epochs: int = 10, batch_size: int = 8) -> Iterator[float]:
    """The mean loss of each epoch."""
    # The boxes follow the image, and one that is cut off takes its label with it.
    geometry = [bl.RandomIoUCrop(), bl.RandomHorizontalFlip(), bl.Letterbox(size), bl.SanitizeBoundingBoxes()]
    ds = ds.map(image=[*geometry, bl.Normalize(), bl.ChannelsFirst()])
    fields = "image", "boxes", "labels"
    loader = bl.Loader(ds, batch_size, shuffle=True, seed=0, to="torch", ragged="list", unpack=fields)

    # torchvision keeps class 0 for the background.
    model = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=len(ds.fields["labels"].classes) + 1)
    model.transform.fixed_size = size, size
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for _ in range(epochs):
        total = 0.0
        for images, boxes, labels in loader:
            targets = [{"boxes": own, "labels": classes + 1} for own, classes in zip(boxes, labels, strict=True)]
            loss = sum(model(list(images), targets).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        yield total / len(loader)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--split")
    parser.add_argument("--epochs", type=int, default=10)
    arguments = parser.parse_args()
    for epoch, mean_loss in enumerate(
        train(bl.open(arguments.source, split=arguments.split), epochs=arguments.epochs), 1
    ):
        print(f"epoch {epoch}: loss {mean_loss:.3f}")
