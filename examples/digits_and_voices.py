"""Train a model with two named inputs: a handwritten digit, and a recording of someone saying it.

    python examples/digits_and_voices.py MNIST_IMAGES RECORDINGS

MNIST_IMAGES is an IDX image file with its labels beside it. RECORDINGS is a folder of clips whose names
begin with their digit, as in the Free Spoken Digit Dataset (7_jackson_32.wav).
"""

import argparse
from pathlib import PurePath

import torch
from torch import nn

import batchline as bl


class TwoInputs(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.see = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 64), nn.ReLU())
        self.hear = nn.Sequential(nn.BatchNorm1d(32), nn.Conv1d(32, 64, 5, padding=2), nn.ReLU())
        self.decide = nn.Linear(128, 10)

    def forward(self, image: torch.Tensor, voice: torch.Tensor, voice_length: torch.Tensor) -> torch.Tensor:
        frames = self.hear(voice.transpose(1, 2))
        is_real = torch.arange(frames.shape[2]) < voice_length[:, None, None]  # leave the padding out of the mean
        heard = (frames * is_real).sum(2) / voice_length[:, None]
        return self.decide(torch.cat([self.see(image), heard], 1))


def open_voices(folder: str) -> bl.Dataset:
    clips = bl.open(folder)
    digits = [int(PurePath(name).name[0]) for name in clips.ids]
    voices = bl.Dataset({"voice": clips["audio"], "label": digits})
    return voices.map(voice=[bl.Mono(), bl.Resample(8000), bl.MelSpectrogram(n_mels=32, log=True)])


def main(mnist_images: str, recordings: str, epochs: int) -> None:
    # Split each side first, so that no picture or clip of the test pairs is trained on.
    digits = bl.open(mnist_images).map(image=[bl.Normalize()]).split(train=0.8, test=0.2, stratify="label")
    voices = open_voices(recordings).split(train=0.8, test=0.2, stratify="label")
    train = bl.pair(digits["train"], voices["train"], on="label")
    test = bl.pair(digits["test"], voices["test"], on="label", redraw=False)
    loader = bl.Loader(train, 64, shuffle=True, buckets=bl.Buckets("voice"), to="torch")

    torch.manual_seed(0)
    model = TwoInputs()
    inputs = bl.check_inputs(loader, model)
    optimizer = torch.optim.Adam(model.parameters(), 0.003)

    def predict(batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return model(**{name: batch[name] for name in inputs})

    for epoch in range(1, epochs + 1):
        model.train()
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(predict(batch), batch["label"]).backward()
            optimizer.step()

        model.eval()
        with torch.no_grad():
            batches = bl.Loader(test, 256, to="torch")
            right = sum((predict(batch).argmax(1) == batch["label"]).sum().item() for batch in batches)
        print(f"epoch {epoch}: test accuracy {right / len(test):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mnist_images")
    parser.add_argument("recordings")
    parser.add_argument("--epochs", type=int, default=2)
    main(**vars(parser.parse_args()))
