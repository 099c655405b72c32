"""Fine-tune a pretrained ResNet-18 on a folder of pictures, with TrivialAugment, erasing, and MixUp or CutMix.

    python examples/fine_tune.py FOLDER

The folder has a folder for each class. The transforms are torchvision's own, and batchline runs them as its ops.
"""

import argparse

import timm
import torch
from torchvision.transforms import v2

import batchline as bl

MODEL = "resnet18.a1_in1k"


def main(folder: str, epochs: int, size: int, batch_size: int) -> None:
    parts = bl.open(folder).split(train=0.8, val=0.2, stratify="label")
    torch.manual_seed(0)
    model = timm.create_model(MODEL, pretrained=True, num_classes=len(parts["train"].fields["label"].classes))

    mean, std = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    to_tensor = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(mean, std)]
    augment = [
        v2.RandomResizedCrop(size, scale=(0.5, 1)),
        v2.RandomHorizontalFlip(),
        v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR),
    ]
    train = parts["train"].map(image=v2.Compose([*augment, *to_tensor, v2.RandomErasing(0.1)]))
    val = parts["val"].map(image=v2.Compose([v2.Resize(size), v2.CenterCrop(size), *to_tensor]))
    print(train)

    options = {"to": "torch", "memory_format": torch.channels_last, "unpack": ("image", "label")}
    mixing = bl.RandomChoice([bl.MixUp(0.2), bl.CutMix(1.0)])
    loader = bl.Loader(train, batch_size, shuffle=True, last="discard", batch_ops=[mixing], **options)

    model = model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.002, total_steps=epochs * len(loader))
    for epoch in range(1, epochs + 1):
        model.train()
        for images, soft_labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), soft_labels, label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()

        model.eval()
        with torch.no_grad():
            batches = bl.Loader(val, batch_size, **options)
            right = sum((model(images).argmax(1) == labels).sum().item() for images, labels in batches)
        print(f"epoch {epoch}: validation accuracy {right / len(val):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=32)
    main(**vars(parser.parse_args()))
