"""Train a small convolutional network on Fashion-MNIST, straight from its four .gz files.

    python examples/fashion_mnist.py FOLDER

`batchline download fashion-mnist` prints such a folder, and Debian's dataset-fashion-mnist installs one.
"""

import argparse

import torch
from torch import nn

import batchline as bl

TO_TENSOR = [bl.Normalize(0.286, 0.353), bl.ChannelsFirst()]


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.BatchNorm2d(outputs), nn.ReLU())


def main(folder: str, epochs: int) -> None:
    train = bl.open(folder, split="train").map(image=[bl.RandomFlip(), *TO_TENSOR])
    test = bl.open(folder, split="test").map(image=TO_TENSOR)
    loader = bl.Loader(train, 128, shuffle=True, to="torch")

    torch.manual_seed(0)
    model = nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=epochs * len(loader))

    for epoch in range(1, epochs + 1):
        model.train()
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["image"]), batch["label"]).backward()
            optimizer.step()
            schedule.step()

        model.eval()
        with torch.no_grad():
            batches = bl.Loader(test, 1000, to="torch", unpack=("image", "label"))
            right = sum((model(images).argmax(1) == labels).sum().item() for images, labels in batches)
        print(f"epoch {epoch}: test accuracy {right / len(test):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--epochs", type=int, default=2)
    main(**vars(parser.parse_args()))
