"""Train a small network to label each pixel.

    python examples/segment.py data/ --classes 21

The folder holds images/ and masks/, or is any dataset that opens with the fields `image` and `mask`.
"""

import argparse
from collections.abc import Iterator

import torch
from torch import nn

import batchline as bl

VOID = 255  # the label of padding, and of pixels that nobody labelled


def network(classes: int) -> nn.Module:
    def halving(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())

    scores = nn.Conv2d(64, classes, 3, padding=1)
    return nn.Sequential(halving(3, 16), halving(16, 32), halving(32, 64), scores, nn.Upsample(scale_factor=8))


def train(source: str, classes: int, size: int = 256, epochs: int = 10) -> Iterator[float]:
    """The mean loss of each epoch. `size` is a multiple of 8."""
    # The ops are given to the image alone, and the mask follows.
    geometry = [
        bl.RandomResize(size // 2, size * 2),
        bl.RandomCrop(size, pad_if_needed=True),
        bl.RandomHorizontalFlip(),
    ]
    ds = bl.open(source).map(image=[*geometry, bl.Normalize(0.45, 0.25), bl.ChannelsFirst()])
    loader = bl.Loader(ds, 8, shuffle=True, seed=0, to="torch", unpack=("image", "mask"))

    model = network(classes)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(epochs):
        total = 0.0
        for images, masks in loader:
            loss = nn.functional.cross_entropy(model(images), masks.long(), ignore_index=VOID)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        yield total / len(loader)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("--classes", type=int, required=True)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=10)
    for epoch, mean_loss in enumerate(train(**vars(parser.parse_args())), 1):
        print(f"epoch {epoch}: loss {mean_loss:.3f}")
